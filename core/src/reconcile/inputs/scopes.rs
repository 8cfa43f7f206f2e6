//! What to watch, and what each watch's events mean to the world.

use std::collections::BTreeMap;

use crate::api::{Query, WatchEvent};
use crate::health::{has_status, is_builtin};
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::world::{PodWatch, Role, World, observe};
use crate::spec::AppName;
use crate::time::Now;

/// Objects of these kinds matter whoever made them, so nothing is decided until they are listed.
const SHARED_KINDS: [&str; 4] =
    [GroupKind::NAMESPACE, GroupKind::CRD, GroupKind::API_SERVICE, "HorizontalPodAutoscaler.autoscaling"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Kind(GroupKind),
    /// An object that some app expects.
    Named(ObjectId),
    /// The pods of one of an app's workloads.
    Pods(AppName, ObjectId),
    Records,
}

pub fn is_shared(kind: &GroupKind) -> bool {
    SHARED_KINDS.contains(&kind.as_str())
}

pub fn has_listed_shared_kinds(world: &World) -> bool {
    let is_known = |kind: GroupKind| world.live.state(&kind).is_some() || !world.catalog.kinds.contains_key(&kind);
    SHARED_KINDS.into_iter().map(GroupKind::parse).all(is_known)
}

fn query(world: &World, kind: &GroupKind, version: &str, namespace: &str) -> Option<Query> {
    let catalog = &world.catalog;
    // Health rules read a built-in kind in its preferred version.
    let served = &catalog.kinds.get(kind)?.versions;
    let version = served.iter().find(|it| *it == version && !is_builtin(kind)).or(served.first())?;
    let crd = catalog.crd_of(kind).filter(|_| !is_builtin(kind));
    Some(Query {
        path: catalog.collection(kind, version, namespace).ok()?,
        api_version: kind.api_version(version),
        kind: kind.kind().into(),
        is_metadata_only: !has_status(kind) || kind.as_str() == GroupKind::CRD,
        crd: crd.map(|crd| (crd.name.clone(), world.live.get(&crd).map_or(0, |live| live.generation))),
        ..Query::default()
    })
}

/// The kinds that are watched by the owner label, each with the version that some app declares it in.
fn own_kinds(world: &World) -> BTreeMap<&GroupKind, &str> {
    let mut kinds = BTreeMap::new();
    for app in world.apps.values() {
        for entry in app.target().into_iter().chain(&app.record.current).flat_map(|content| &content.entries) {
            kinds.entry(&entry.id.kind).or_insert(&*entry.version);
        }
    }
    let held = world.apps.values().flat_map(|app| app.record.inventory.keys()).map(|id| &id.kind);
    for kind in held.chain(world.cluster.written_kinds.iter().filter(|_| world.role == Role::Writer)) {
        kinds.entry(kind).or_default();
    }
    kinds
}

/// Every watch but those on pods.
pub fn wanted(world: &World) -> BTreeMap<Scope, Query> {
    let mut wanted = BTreeMap::new();
    let mut add = |scope: Scope, query: Option<Query>, selector: Option<(&'static str, String)>| {
        wanted.extend(query.map(|query| (scope, Query { selector, ..query })));
    };
    // A custom kind's query has its CRD's generation in it, so it waits for the CRDs to be listed.
    let knows_crds = has_listed_shared_kinds(world);
    for (kind, version) in own_kinds(world).into_iter().filter(|(kind, _)| is_builtin(kind) || knows_crds) {
        let ours = ("labelSelector", world.identity.label.clone());
        add(Scope::Kind(kind.clone()), query(world, kind, version, ""), Some(ours));
    }
    for kind in SHARED_KINDS.map(GroupKind::parse) {
        add(Scope::Kind(kind.clone()), query(world, &kind, "", ""), None);
    }
    let settings = world.apps.values().map(|app| app.settings());
    for id in settings.flat_map(|it| it.expect.iter().filter_map(|expected| world.expected_id(it, expected))) {
        let name = id.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let by_name = ("fieldSelector", format!("metadata.name={name}"));
        add(Scope::Named(id.clone()), query(world, &id.kind, "", &id.namespace), Some(by_name));
    }
    if follows_changes(world) {
        let records = if world.process.watches_records() { "trueup/record" } else { "trueup/record=request" };
        let secrets = query(world, &GroupKind::parse("Secret"), "", &world.identity.namespace);
        add(Scope::Records, secrets, Some(("labelSelector", records.into())));
    }
    wanted
}

/// False for a reader that looks once.
pub fn follows_changes(world: &World) -> bool {
    world.role == Role::Writer || world.process.is_lasting()
}

pub fn pods_query(pods: &PodWatch) -> Query {
    Query {
        path: format!("/api/v1/namespaces/{}/pods", pods.workload.namespace),
        selector: Some(pods.selector.clone()),
        is_metadata_only: true,
        skips_list: true,
        ..Query::default()
    }
}

pub fn absorb_watch_event(world: &mut World, scope: Scope, event: WatchEvent, now: Now) {
    use WatchEvent::{Failed, Gone, Hint, Listed, Present};
    match (scope, event) {
        (Scope::Kind(kind), Hint(hint)) => observe::hint(world, &kind, hint),
        (Scope::Named(id), Hint(hint)) => observe::hint(world, &id.kind, hint),
        (Scope::Kind(_), Present(object)) => observe::present(world, &object, now),
        (Scope::Kind(_), Gone(object)) => observe::gone(world, &object, now),
        (Scope::Kind(kind), Listed(version, listed)) => observe::listed(world, &kind, version, &listed, now),
        (Scope::Named(id), Present(object)) => observe::expected(world, &id, Some(&object)),
        (Scope::Named(id), Gone(_)) => observe::expected(world, &id, None),
        (Scope::Named(id), Listed(_, listed)) if listed.is_empty() => observe::expected(world, &id, None),
        (Scope::Pods(app, workload), Present(_) | Gone(_)) => observe::pod_changed(world, &app, &workload),
        (_, Present(_) | Gone(_) | Listed(..) | Hint(_) | Failed(_)) => {}
    }
}
