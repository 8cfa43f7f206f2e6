//! Finds what would go with an object, or be stranded without it.

use std::collections::HashSet;

use serde_json::Value;

use crate::api::{ApiError, Call, OrMissing};
use crate::deletion::Dependents;
use crate::manifest::{GroupKind, Json, ObjectId, asks_to_stay};
use crate::status::list;
use crate::step::worker::Worker;

const CLAIM: &str = "PersistentVolumeClaim";
const VOLUME: &str = "PersistentVolume";
const MAX_OWNER_DEPTH: usize = 5;

/// What Kubernetes puts in every Namespace, or leaves behind in one.
fn is_system_created(kind: &GroupKind, name: &str) -> bool {
    match kind.as_str() {
        "ServiceAccount" => name == "default",
        "ConfigMap" => matches!(name, "kube-root-ca.crt" | "openshift-service-ca.crt" | "istio-ca-root-cert"),
        kind => matches!(kind, "Event" | "Event.events.k8s.io" | "Lease.coordination.k8s.io" | "Endpoints"),
    }
}

/// `leaving` are objects that are deleted first, and so do not count.
pub async fn gather(
    worker: &Worker<'_>,
    id: &ObjectId,
    live: &Value,
    leaving: &[ObjectId],
) -> Result<Dependents, ApiError> {
    let uid = live.text("/metadata/uid");
    let dependents = match id.kind.as_str() {
        GroupKind::CRD => instances(worker, live, leaving).await?,
        GroupKind::NAMESPACE => residents(worker, id, leaving).await?,
        _ => {
            let claims = metadata_of(worker, &GroupKind::parse(CLAIM), &id.namespace).await?;
            let templated_claims = templated_claims(id, live, &claims);
            Dependents {
                templated_claims,
                owned_claims: owned_claims(worker, id, uid, claims).await?,
                ..Dependents::default()
            }
        }
    };
    Ok(Dependents { owner: uid.into(), ..dependents })
}

async fn metadata_of(worker: &Worker<'_>, kind: &GroupKind, namespace: &str) -> Result<Vec<Value>, ApiError> {
    worker.api.list(Call::get(worker.context.catalog.collection(kind, "", namespace)?).metadata_list()).await
}

async fn instances(worker: &Worker<'_>, crd: &Value, leaving: &[ObjectId]) -> Result<Dependents, ApiError> {
    let kind = GroupKind::new(crd.text("/spec/group"), crd.text("/spec/names/kind"));
    if !worker.context.catalog.kinds.contains_key(&kind) {
        let unseen =
            crd.is_true("Established").then(|| format!("{kind} is not served, so its instances cannot be counted"));
        return Ok(Dependents { unseen, ..Dependents::default() });
    }
    let is_staying =
        |item: &&Value| !leaving.contains(&ObjectId::new(kind.clone(), item.text("/metadata/namespace"), item.name()));
    let instances = metadata_of(worker, &kind, "").await?.iter().filter(is_staying).count();
    Ok(Dependents { instances, ..Dependents::default() })
}

async fn residents(worker: &Worker<'_>, namespace: &ObjectId, leaving: &[ObjectId]) -> Result<Dependents, ApiError> {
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
    let (mut residents, mut protected_resident) = (Vec::new(), None);
    for (kind, items) in kinds.into_iter().zip(lists) {
        for item in items.or_missing()?.unwrap_or_default() {
            let id = ObjectId::new(kind.clone(), &namespace.name, item.name());
            if asks_to_stay(&item) {
                protected_resident.get_or_insert_with(|| id.spoken());
            }
            // An object with an owner here goes with that owner, which is itself listed if it remains.
            let has_owner_here = item
                .list("/metadata/ownerReferences")
                .iter()
                .any(|owner| !worker.context.catalog.is_cluster_scoped(&GroupKind::of(owner)));
            let is_going =
                has_owner_here && !id.is(CLAIM) || item.has("/metadata/deletionTimestamp") || leaving.contains(&id);
            residents.extend(
                (!is_going && !is_system_created(kind, &id.name)).then(|| format!("{} {}", kind.kind(), id.name)),
            );
        }
    }
    residents.sort();
    residents.truncate(20);
    let stale = &worker.context.catalog.stale;
    let unseen = (!stale.is_empty())
        .then(|| format!("the API {} does not answer, so it cannot be known to be empty", list(stale)));
    Ok(Dependents { residents, protected_resident, unseen, ..Dependents::default() })
}

/// The claims and volumes that the garbage collector would delete after the object `uid`.
async fn owned_claims(
    worker: &Worker<'_>,
    id: &ObjectId,
    uid: &str,
    mut holders: Vec<Value>,
) -> Result<Vec<String>, ApiError> {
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
    Ok(claims)
}

fn templated_claims(id: &ObjectId, live: &Value, all: &[Value]) -> Vec<String> {
    let templates = if id.is("StatefulSet.apps") { live.list("/spec/volumeClaimTemplates") } else { &[] };
    let stems: Vec<String> = templates.iter().map(|template| format!("{}-{}", template.name(), id.name)).collect();
    let is_its = |name: &&str| {
        name.rsplit_once('-').is_some_and(|(stem, pod)| pod.parse::<u32>().is_ok() && stems.contains(&stem.into()))
    };
    all.iter().map(Json::name).filter(is_its).map(String::from).collect()
}

/// `strangers` are owners already known not to descend from `uid`.
/// A Pod's own claim is scratch space, so no chain passes through one.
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
