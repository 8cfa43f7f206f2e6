//! Finds the workloads whose pods still use a ConfigMap, a Secret or a ServiceAccount.

use std::collections::{BTreeMap, BTreeSet};

use futures::lock::Mutex;
use serde_json::Value;

use crate::api::{ApiError, Call, Pages};
use crate::manifest::workload::references;
use crate::manifest::{GroupKind, Json, ObjectId};
use crate::step::worker::Worker;

const MAX_OWNER_DEPTH: usize = 5;

/// By the object that is used: the controller of each pod or Job that uses it, or that pod or Job if it has none.
type Uses = BTreeMap<ObjectId, BTreeSet<ObjectId>>;

/// A step lists each namespace's pods once, however many objects it deletes there.
#[derive(Default)]
pub struct Users(Mutex<BTreeMap<String, Uses>>);

impl Users {
    /// A workload that uses `id`, and that is neither being deleted nor among `leaving`.
    pub async fn of(
        &self,
        worker: &Worker<'_>,
        id: &ObjectId,
        leaving: &[ObjectId],
    ) -> Result<Option<ObjectId>, ApiError> {
        let mut known = self.0.lock().await;
        if !known.contains_key(&*id.namespace) {
            known.insert(id.namespace.to_string(), uses_in(worker, &id.namespace).await?);
        }
        let users = known[&*id.namespace].get(id).cloned().unwrap_or_default();
        drop(known);
        for user in users {
            if let Some(workload) = topmost(worker, user, leaving).await? {
                return Ok(Some(workload));
            }
        }
        Ok(None)
    }
}

fn controller_of(object: &Value, namespace: &str) -> Option<ObjectId> {
    let owner = object.list("/metadata/ownerReferences").iter().find(|owner| owner["controller"] == true)?;
    Some(ObjectId::new(GroupKind::of(owner), namespace, owner.text("/name")))
}

/// A Job that has not ended may start another pod, even if it has none now.
async fn uses_in(worker: &Worker<'_>, namespace: &str) -> Result<Uses, ApiError> {
    let mut uses = Uses::new();
    for (kind, spec) in [("Pod", "/spec"), (GroupKind::JOB, "/spec/template/spec")] {
        let kind = GroupKind::parse(kind);
        let mut pages = Pages::new(Call::get(worker.context.catalog.collection(&kind, "", namespace)?).bulky());
        // A 403 counts as no users, or pruning would never end without the right to list pods and Jobs.
        while let Some(items) =
            pages.next(worker.api).await.or_else(|it| if it.code == 403 { Ok(None) } else { Err(it) })?
        {
            for item in items {
                let object: Value = serde_json::from_slice(&item)?;
                let has_ended = matches!(object.text("/status/phase"), "Succeeded" | "Failed")
                    || ["Complete", "Failed"].iter().any(|condition| object.is_true(condition))
                    || object.has("/metadata/deletionTimestamp");
                let user = controller_of(&object, namespace)
                    .unwrap_or_else(|| ObjectId::new(kind.clone(), namespace, object.name()));
                for used in references(object.at(spec), namespace).into_iter().filter(|_| !has_ended) {
                    uses.entry(used).or_default().insert(user.clone());
                }
            }
        }
    }
    Ok(uses)
}

/// The top of the chain of controllers from `id`. None if any of them is being deleted, as its pods then go too.
async fn topmost(worker: &Worker<'_>, mut id: ObjectId, leaving: &[ObjectId]) -> Result<Option<ObjectId>, ApiError> {
    for _ in 0..MAX_OWNER_DEPTH {
        if worker.context.catalog.is_cluster_scoped(&id.kind) {
            id = id.without_namespace();
        }
        let object = match worker.get(&id, "").await {
            Ok(Some(object)) if !object.has("/metadata/deletionTimestamp") && !leaving.contains(&id) => object,
            Ok(_) => return Ok(None),
            Err(error) if error.code == 403 => break,
            Err(error) => return Err(error),
        };
        let Some(controller) = controller_of(&object, &id.namespace) else { break };
        id = controller;
    }
    Ok(Some(id))
}
