//! What the cluster itself says against deleting an object.

use std::collections::HashSet;

use serde_json::Value;

use super::DeleteCheck;
use super::worker::Worker;
use crate::api::{ApiError, Call, OrMissing};
use crate::manifest::{GroupKind, Json, ObjectId, asks_to_stay};
use crate::status::{Kept, list};

const CLAIM: &str = "PersistentVolumeClaim";
const VOLUME: &str = "PersistentVolume";
const MAX_OWNER_DEPTH: usize = 5;

pub fn terminating(object: &Value) -> DeleteCheck {
    let finalizers = object.list("/metadata/finalizers").iter().chain(object.list("/spec/finalizers"));
    DeleteCheck::Held(Kept::Terminating { finalizers: finalizers.map(|name| name.text("").to_owned()).collect() })
}

/// What Kubernetes puts in every Namespace, or leaves behind in one.
fn is_system_created(kind: &GroupKind, name: &str) -> bool {
    match kind.as_str() {
        "ServiceAccount" => name == "default",
        "ConfigMap" => matches!(name, "kube-root-ca.crt" | "openshift-service-ca.crt" | "istio-ca-root-cert"),
        kind => matches!(kind, "Event" | "Event.events.k8s.io" | "Lease.coordination.k8s.io" | "Endpoints"),
    }
}

/// `leaving` are objects that are deleted first, and so do not count.
pub async fn guard(
    worker: &Worker<'_>,
    id: &ObjectId,
    live: &Value,
    leaving: &[ObjectId],
) -> Result<DeleteCheck, ApiError> {
    let kept = match id.kind.as_str() {
        _ if live.has("/metadata/deletionTimestamp") => return Ok(terminating(live)),
        _ if asks_to_stay(live) => Some(Kept::Annotated),
        _ if is_own_installation(worker, id, live) => Some(Kept::OwnInstallation),
        CLAIM | VOLUME => Some(Kept::HoldsData { claims: Vec::new() }),
        GroupKind::CRD => instances(worker, live, leaving).await?,
        GroupKind::NAMESPACE => residents(worker, id, leaving).await?,
        _ => owned_data(worker, id, live.text("/metadata/uid")).await?,
    };
    Ok(kept.map_or(DeleteCheck::Deletable, DeleteCheck::Held))
}

fn is_own_installation(worker: &Worker<'_>, id: &ObjectId, live: &Value) -> bool {
    let namespace = worker.context.identity.namespace.as_str();
    match id.kind.kind() {
        GroupKind::NAMESPACE => *id.name == *namespace,
        "ClusterRoleBinding" | "RoleBinding" => {
            live.list("/subjects").iter().any(|subject| subject["namespace"] == namespace)
        }
        "ClusterRole" => id.name.starts_with("trueup"),
        _ => *id.namespace == *namespace,
    }
}

async fn metadata_of(worker: &Worker<'_>, kind: &GroupKind, namespace: &str) -> Result<Vec<Value>, ApiError> {
    worker.api.list(Call::get(worker.context.catalog.collection(kind, "", namespace)?).metadata_list()).await
}

async fn instances(worker: &Worker<'_>, crd: &Value, leaving: &[ObjectId]) -> Result<Option<Kept>, ApiError> {
    let kind = GroupKind::new(crd.text("/spec/group"), crd.text("/spec/names/kind"));
    if !worker.context.catalog.kinds.contains_key(&kind) {
        return Ok(crd
            .is_true("Established")
            .then(|| Kept::Unverified(format!("{kind} is not served, so its instances cannot be counted"))));
    }
    let is_staying =
        |item: &&Value| !leaving.contains(&ObjectId::new(kind.clone(), item.text("/metadata/namespace"), item.name()));
    let count = metadata_of(worker, &kind, "").await?.iter().filter(is_staying).count();
    Ok((count > 0).then_some(Kept::HasInstances { count }))
}

/// What keeps a Namespace from being deleted.
pub async fn residents(
    worker: &Worker<'_>,
    namespace: &ObjectId,
    leaving: &[ObjectId],
) -> Result<Option<Kept>, ApiError> {
    let stored = worker
        .context
        .catalog
        .kinds
        .iter()
        .filter(|(kind, served)| served.is_namespaced && served.is_stored && !is_system_created(kind, ""));
    let kinds: Vec<&GroupKind> = stored.map(|(kind, _)| kind).collect();
    let lists = futures::future::join_all(
        kinds.iter().map(|kind| metadata_of(worker, kind, &namespace.name)).collect::<Vec<_>>(),
    )
    .await;
    let mut residents = Vec::new();
    for (kind, items) in kinds.into_iter().zip(lists) {
        for item in items.or_missing()?.unwrap_or_default() {
            let id = ObjectId::new(kind.clone(), &namespace.name, item.name());
            if asks_to_stay(&item) {
                return Ok(Some(Kept::NamespaceProtectedBy(format!("{}, which asks to be kept", id.spoken()))));
            }
            // An object with an owner here goes with that owner, which is itself listed if it remains.
            let has_owner_here = item
                .list("/metadata/ownerReferences")
                .iter()
                .any(|owner| !worker.context.catalog.is_cluster_scoped(&GroupKind::of(owner)));
            let is_transient =
                has_owner_here && !id.is(CLAIM) || item.has("/metadata/deletionTimestamp") || leaving.contains(&id);
            residents.extend(
                (!is_transient && !is_system_created(kind, &id.name)).then(|| format!("{} {}", kind.kind(), id.name)),
            );
        }
    }
    residents.sort();
    residents.truncate(20);
    let unseen = || {
        Kept::Unverified(format!(
            "the API {} does not answer, so it cannot be known to be empty",
            list(&worker.context.catalog.stale)
        ))
    };
    Ok(if residents.is_empty() {
        (!worker.context.catalog.stale.is_empty()).then(unseen)
    } else {
        Some(Kept::NamespaceInUse { by: residents })
    })
}

/// The claims and volumes that the garbage collector would delete after the object `uid`.
async fn owned_data(worker: &Worker<'_>, id: &ObjectId, uid: &str) -> Result<Option<Kept>, ApiError> {
    let mut holders = metadata_of(worker, &GroupKind::parse(CLAIM), &id.namespace).await?;
    if id.namespace.is_empty() {
        holders.extend(metadata_of(worker, &GroupKind::parse(VOLUME), "").await?);
    }
    let (mut claims, mut strangers, mut doomed) = (Vec::new(), HashSet::new(), HashSet::new());
    if id.namespace.is_empty() && !holders.is_empty() {
        for namespace in metadata_of(worker, &GroupKind::parse(GroupKind::NAMESPACE), "").await? {
            if descends_from(worker, &namespace, uid, &mut strangers).await? {
                doomed.insert(namespace.name().to_owned());
            }
        }
    }
    for holder in &holders {
        let goes_with_its_namespace = doomed.contains(holder.text("/metadata/namespace"));
        if goes_with_its_namespace || descends_from(worker, holder, uid, &mut strangers).await? {
            claims.push(holder.name().to_owned());
        }
    }
    Ok((!claims.is_empty()).then_some(Kept::HoldsData { claims }))
}

/// A StatefulSet's claims, which by default it does not own.
pub async fn templated_data(worker: &Worker<'_>, id: &ObjectId, live: &Value) -> Result<DeleteCheck, ApiError> {
    let templates = live.list("/spec/volumeClaimTemplates");
    if templates.is_empty() || !id.is("StatefulSet.apps") {
        return Ok(DeleteCheck::Deletable);
    }
    let stems: Vec<String> = templates.iter().map(|template| format!("{}-{}", template.name(), id.name)).collect();
    let is_its = |name: &&str| {
        name.rsplit_once('-').is_some_and(|(stem, pod)| pod.parse::<u32>().is_ok() && stems.contains(&stem.into()))
    };
    let all = metadata_of(worker, &GroupKind::parse(CLAIM), &id.namespace).await?;
    let claims: Vec<String> = all.iter().map(Json::name).filter(is_its).map(String::from).collect();
    Ok(if claims.is_empty() { DeleteCheck::Deletable } else { DeleteCheck::Held(Kept::UsesData { claims }) })
}

/// `strangers` are owners already known not to. A Pod's own claim is scratch space, so no chain passes through one.
async fn descends_from(
    worker: &Worker<'_>,
    object: &Value,
    uid: &str,
    strangers: &mut HashSet<String>,
) -> Result<bool, ApiError> {
    let (mut owners, mut visited) = (object.list("/metadata/ownerReferences").to_vec(), Vec::new());
    for _ in 0..MAX_OWNER_DEPTH {
        for owner in std::mem::take(&mut owners) {
            if owner["kind"] == "Pod" || strangers.contains(owner.text("/uid")) {
                continue;
            }
            if owner["uid"] == uid {
                return Ok(true);
            }
            visited.push(owner.text("/uid").to_owned());
            let found = worker
                .get(&ObjectId::new(GroupKind::of(&owner), object.text("/metadata/namespace"), owner.text("/name")), "")
                .await?;
            owners.extend(found.iter().flat_map(|found| found.list("/metadata/ownerReferences")).cloned());
        }
    }
    strangers.extend(visited);
    Ok(false)
}
