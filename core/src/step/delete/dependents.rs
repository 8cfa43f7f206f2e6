//! Finds what would go with an object, or be stranded without it.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use crate::api::{ApiError, Call, Catalog, OrMissing, discover};
use crate::deletion::Dependents;
use crate::manifest::{GroupKind, Json, ObjectId, protection};
use crate::status::list;
use crate::step::worker::Worker;

const CLAIM: &str = "PersistentVolumeClaim";
const VOLUME: &str = "PersistentVolume";
const MAX_OWNER_DEPTH: usize = 5;
const OWNERS_AT_ONCE: usize = 16;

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
    metadata_in(worker, &worker.context.catalog, kind, namespace).await
}

async fn metadata_in(
    worker: &Worker<'_>,
    catalog: &Catalog,
    kind: &GroupKind,
    namespace: &str,
) -> Result<Vec<Value>, ApiError> {
    worker.api.list(Call::get(catalog.collection(kind, "", namespace)?).metadata_list()).await
}

async fn instances(worker: &Worker<'_>, crd: &Value, leaving: &[ObjectId]) -> Result<Dependents, ApiError> {
    let kind = GroupKind::new(crd.text("/spec/group"), crd.text("/spec/names/kind"));
    if !worker.context.catalog.kinds.contains_key(&kind) {
        let unseen =
            crd.is_true("Established").then(|| format!("{kind} is not served, so its instances cannot be counted"));
        return Ok(Dependents { unseen, ..Dependents::default() });
    }
    let items = metadata_of(worker, &kind, "").await?;
    let id = |item: &Value| ObjectId::new(kind.clone(), item.text("/metadata/namespace"), item.name());
    let instances = items.iter().filter(|item| !leaving.contains(&id(item))).count();
    let protected_instance = items.iter().find(|item| protection(item).is_some()).map(|item| id(item).spoken());
    Ok(Dependents { instances, protected_instance, ..Dependents::default() })
}

async fn residents(worker: &Worker<'_>, namespace: &ObjectId, leaving: &[ObjectId]) -> Result<Dependents, ApiError> {
    // The known kinds lack a new CRD's if its watch is behind, and a server that is starting may leave some out.
    let mut catalog = discover(worker.api).await?;
    for (kind, served) in &worker.context.catalog.kinds {
        catalog.kinds.entry(kind.clone()).or_insert_with(|| served.clone());
    }
    let stored = catalog
        .kinds
        .iter()
        .filter(|(kind, served)| served.is_namespaced && served.is_stored && !is_system_created(kind, ""));
    let kinds: Vec<&GroupKind> = stored.map(|(kind, _)| kind).collect();
    let lists = futures::future::join_all(
        kinds.iter().map(|kind| metadata_in(worker, &catalog, kind, &namespace.name)).collect::<Vec<_>>(),
    )
    .await;
    let (mut residents, mut protected_resident) = (Vec::new(), None);
    for (kind, items) in kinds.into_iter().zip(lists) {
        for item in items.or_missing()?.unwrap_or_default() {
            let id = ObjectId::new(kind.clone(), &namespace.name, item.name());
            if protection(&item).is_some() {
                protected_resident.get_or_insert_with(|| id.spoken());
            }
            // An object with an owner here goes with that owner, which is itself listed if it remains.
            let has_owner_here = item
                .list("/metadata/ownerReferences")
                .iter()
                .any(|owner| !catalog.is_cluster_scoped(&GroupKind::of(owner)));
            let is_going =
                has_owner_here && !id.is(CLAIM) || item.has("/metadata/deletionTimestamp") || leaving.contains(&id);
            residents.extend(
                (!is_going && !is_system_created(kind, &id.name)).then(|| format!("{} {}", kind.kind(), id.name)),
            );
        }
    }
    residents.sort();
    residents.truncate(20);
    let stale = &catalog.stale;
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
    let mut namespaces = Vec::new();
    if id.namespace.is_empty() {
        holders.extend(metadata_of(worker, &GroupKind::parse(VOLUME), "").await?);
        if !holders.is_empty() {
            namespaces = metadata_of(worker, &GroupKind::parse(GroupKind::NAMESPACE), "").await?;
        }
    }
    let owned = owned_by(worker, uid, holders.iter().chain(&namespaces)).await?;
    let is_owned = |object: &&Value| owned.contains(object.text("/metadata/uid"));
    let owned_namespaces: HashSet<&str> = namespaces.iter().filter(is_owned).map(Json::name).collect();
    let goes = |holder: &&Value| is_owned(holder) || owned_namespaces.contains(holder.text("/metadata/namespace"));
    Ok(holders.iter().filter(goes).map(|holder| holder.name().to_owned()).collect())
}

fn templated_claims(id: &ObjectId, live: &Value, all: &[Value]) -> Vec<String> {
    let templates = if id.is("StatefulSet.apps") { live.list("/spec/volumeClaimTemplates") } else { &[] };
    let stems: Vec<String> = templates.iter().map(|template| format!("{}-{}", template.name(), id.name)).collect();
    let is_its = |name: &&str| {
        name.rsplit_once('-').is_some_and(|(stem, pod)| pod.parse::<u32>().is_ok() && stems.contains(&stem.into()))
    };
    all.iter().map(Json::name).filter(is_its).map(String::from).collect()
}

/// Each owner's UID and identity, with the UID of `object`. A Pod's own claim is scratch space, so Pods are left out.
fn owners_of(object: &Value) -> Vec<(String, ObjectId, String)> {
    let owners = object.list("/metadata/ownerReferences").iter().filter(|owner| owner["kind"] != "Pod");
    let id =
        |owner: &Value| ObjectId::new(GroupKind::of(owner), object.text("/metadata/namespace"), owner.text("/name"));
    owners.map(|owner| (owner.text("/uid").into(), id(owner), object.text("/metadata/uid").into())).collect()
}

/// The UIDs of those among `objects` and their owners that descend from the object `uid`.
async fn owned_by<'a>(
    worker: &Worker<'_>,
    uid: &str,
    objects: impl Iterator<Item = &'a Value>,
) -> Result<HashSet<String>, ApiError> {
    let (mut links, mut visited): (Vec<_>, _) =
        (objects.flat_map(owners_of).collect(), HashSet::from([uid.to_owned()]));
    for _ in 1..MAX_OWNER_DEPTH {
        let unvisited: Vec<_> =
            links.iter().filter(|(owner, ..)| visited.insert(owner.clone())).map(|(_, id, _)| id.clone()).collect();
        let read = |id: ObjectId| async move {
            Ok::<_, ApiError>(worker.get(&id, "").await?.iter().flat_map(owners_of).collect::<Vec<_>>())
        };
        links.extend(futures::stream::iter(unvisited).map(read).buffer_unordered(OWNERS_AT_ONCE).try_concat().await?);
    }
    let mut owned = HashSet::from([uid.to_owned()]);
    for _ in 0..MAX_OWNER_DEPTH {
        let children: Vec<String> =
            links.iter().filter(|(owner, ..)| owned.contains(owner)).map(|(.., it)| it.clone()).collect();
        owned.extend(children);
    }
    Ok(owned)
}
