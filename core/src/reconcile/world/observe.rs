//! Takes in what watches and discovery show of the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::changes::Aspect;
use super::live::{Observation, Source, WatchState};
use super::relations::ObjectRelation;
use super::state::World;
use crate::api::{ApiError, Catalog, LiveObject};
use crate::health::{StatusHint, is_builtin, speaks_for_its_kind};
use crate::manifest::{GroupKind, ObjectId};
use crate::spec::AppName;
use crate::time::Now;

pub fn present(world: &mut World, object: &Value, now: Now) {
    let id = ObjectId::of(object);
    if !is_builtin(&id.kind)
        && world.live.hints.get(&id.kind) != Some(&StatusHint::Expected)
        && speaks_for_its_kind(object)
    {
        hint(world, &id.kind, StatusHint::Expected);
    }
    let holder = world.relations.apps(&id, ObjectRelation::Holds).min_by_key(|name| world.is_tenant(name));
    let holder = holder.and_then(|name| world.apps.get(name));
    let policy = world.health_policy(holder.map(|app| app.settings()), &id.kind);
    let live = LiveObject::of(object, &world.identity, &policy);
    put(world, &id, Observation::Present(Box::new(live)), Source::Watch, now);
}

pub fn hint(world: &mut World, kind: &GroupKind, hint: StatusHint) {
    if world.live.hints.insert(kind.clone(), hint) != Some(hint) {
        decide_again_for(world, kind);
    }
    if hint == StatusHint::Expected && world.cluster.silent_kinds.contains(kind) {
        world.change_cluster_record(|cluster| cluster.silent_kinds.retain(|silent| silent != kind));
    }
}

fn decide_again_for(world: &mut World, kind: &GroupKind) {
    let concerned = world.apps.keys().filter(|name| world.relations.concern_kind(name, kind));
    world.changes.apps.extend(concerned.cloned());
}

pub fn gone(world: &mut World, object: &Value, now: Now) {
    put(world, &ObjectId::of(object), Observation::Absent(Some(LiveObject::version_of(object))), Source::Watch, now);
}

/// A list has ended: what is not in it, and not newer, is gone.
pub fn listed(world: &mut World, kind: &GroupKind, version: u64, listed: &BTreeSet<ObjectId>, now: Now) {
    for id in world.live.unlisted(kind, listed) {
        put(world, &id, Observation::Absent(Some(version)), Source::Watch, now);
    }
    watch_state(world, kind, Some(WatchState::Current));
}

pub fn watch_state(world: &mut World, kind: &GroupKind, state: Option<WatchState>) {
    if world.live.set_state(kind, state) {
        decide_again_for(world, kind);
        world.changes.mark(Aspect::OtherApps);
    }
}

pub(super) fn put(world: &mut World, id: &ObjectId, seen: Observation, source: Source, now: Now) {
    let Some(old) = world.live.put(id, seen, source) else { return };
    let (old, new) = (old.as_deref(), world.live.get(id));
    if matches!(source, Source::Watch) && old.is_some() && old == new {
        return;
    }
    let presence = |live: &LiveObject| (live.uid.clone(), live.generation, live.deleted_at);
    let targets = [old, new].map(|live| live.and_then(|live| live.scales.clone()));
    if id.kind.is_foundation() && old.map(presence) != new.map(presence) {
        world.changes.mark(Aspect::OtherApps);
        if id.is(GroupKind::CRD) && world.live.state(&id.kind).is_some() {
            world.live.crd_changes.insert(id.clone(), now.monotonic);
            world.counts.writes += 1;
        }
        if old.is_some() {
            world.changes.apps.extend(world.relations.apps(id, ObjectRelation::Implies).cloned());
        }
    }
    for (target, is_scaled) in targets.iter().zip([false, true]).filter(|_| targets[0] != targets[1]) {
        if let Some(target) = target {
            // The relation is stored under the autoscaler's full name, which no app can have.
            let name = id.to_string().into();
            world.relations.set(&target.id, ObjectRelation::Scales, &name, is_scaled);
            world.relations.set(&target.id, ObjectRelation::ScalesToZero, &name, is_scaled && target.reaches_zero);
            world.touch(&target.id);
        }
    }
    world.touch_live(id);
    world.note_holding(id);
}

fn apps_expecting(world: &World, id: &ObjectId) -> Vec<AppName> {
    let expects = |name: &&AppName| {
        let settings = world.apps[*name].settings();
        settings.expect.iter().any(|it| world.expected_id(settings, it).as_ref() == Some(id))
    };
    world.apps.keys().filter(expects).cloned().collect()
}

/// An object that some app expects, or its absence.
pub fn expected(world: &mut World, id: &ObjectId, object: Option<&Value>) {
    let names = apps_expecting(world, id);
    let policy = world.health_policy(names.first().map(|name| world.apps[name].settings()), &id.kind);
    world.live.expected.insert(id.clone(), object.map(|object| LiveObject::of(object, &world.identity, &policy)));
    world.changes.apps.extend(names);
}

/// An expected object is no longer watched.
pub fn expected_unknown(world: &mut World, id: &ObjectId) {
    world.live.expected.remove(id);
    let names = apps_expecting(world, id);
    world.changes.apps.extend(names);
}

pub fn pod_changed(world: &mut World, name: &AppName, workload: &ObjectId) {
    if let Some(diagnosis) = world.apps.get_mut(name).and_then(|app| app.memos.diagnoses.get_mut(workload)) {
        diagnosis.is_outdated = true;
        world.changes.apps.insert_for(name, Some(workload));
    }
}

pub fn catalog(world: &mut World, catalog: Catalog) {
    let is_served = |kind: &GroupKind| catalog.kinds.contains_key(kind);
    let may_return = |kind: &GroupKind| catalog.stale.contains(kind.group());
    world.live.retain_kinds(is_served, may_return);
    world.unheld.retain(|id| world.live.get(id).is_some());
    world.catalog = Arc::new(catalog);
    world.changes.mark(Aspect::WatchSet);
    world.rescope_all();
    world.decide_all_again();
}

pub fn distributions(world: &mut World, found: Result<Vec<String>, ApiError>) {
    let unknown = |error: ApiError| world.distributions.clone().unwrap_or_else(|| vec![format!("unknown ({error})")]);
    world.distributions = Some(found.unwrap_or_else(unknown));
    let concerned = world.apps.values().filter(|app| !app.settings().requires.distribution.is_empty());
    world.changes.apps.extend(concerned.map(|app| app.name.clone()));
}
