//! Recognises a refusal that the same commit will end, by changing or removing the object that causes it.

use super::app::App;
use super::relations::ObjectRelation;
use super::state::World;
use crate::manifest::ObjectId;
use crate::record::{Entry, Item};
use crate::status::{Kept, Problem, Reason, list};
use crate::step::{Refusal, RefusalCause};

/// The refusal of the object `id` as a wait, if the app's target changes or removes some of `obstructors`.
pub fn wait_for(
    world: &World,
    app: &App,
    id: &ObjectId,
    refusal: &Refusal,
    obstructors: &[ObjectId],
) -> Option<Refusal> {
    let entry_of = |other: &ObjectId| Some(app.target()?.lasting().find(|(_, entry)| entry.id == *other)?.1);
    let will_change = |other: &&ObjectId| {
        let is_refused = |entry: &Entry| app.memos.checks.get(&entry.digest).is_some_and(|it| it.result.is_err());
        let applied = app.record.inventory.get(*other).and_then(|item| item.applied);
        entry_of(other).is_some_and(|entry| applied != Some(entry.digest) && !is_refused(entry))
            && !is_rival(id, other, refusal)
    };
    let changing: Vec<ObjectId> = obstructors.iter().filter(will_change).cloned().collect();
    let mut leaving: Vec<ObjectId> = obstructors.iter().filter(|other| is_leaving(world, other)).cloned().collect();
    // Pruning one object of the same kind frees enough quota for this one.
    leaving.truncate(if leaving.iter().any(|other| other.kind == id.kind) { 1 } else { leaving.len() });
    // The reason decides whether the whole app waits, or only this object.
    let (awaited, reason, what) = match () {
        _ if !changing.is_empty() => (changing, Reason::NotReady, "changes"),
        _ if !leaving.is_empty() => (leaving, Reason::Rejected, "removes"),
        _ => return None,
    };
    let message = format!("it waits for {}, which the same commit {what}", list(awaited.iter().map(ObjectId::spoken)));
    let problem = Problem::new(reason, message).about(id).with_evidence([refusal.problem.message.clone()]);
    Some(Refusal { cause: RefusalCause::Obstructed(awaited), ..Refusal::waiting(problem) })
}

/// Whether `other` competes with `id` for a quota's object count. Changing such an object frees no quota.
fn is_rival(id: &ObjectId, other: &ObjectId, refusal: &Refusal) -> bool {
    let RefusalCause::Obstructed(all) = &refusal.cause else { return false };
    other.kind == id.kind && all.iter().any(|it| it.is("ResourceQuota"))
}

/// Whether the object's app is about to prune it. Volumes and claims are never pruned early.
fn is_leaving(world: &World, id: &ObjectId) -> bool {
    let has_dropped = |holder: &App| {
        let is_declared = holder.target().is_some_and(|target| target.entries.iter().any(|entry| entry.id == *id));
        let stays = |item: &Item| {
            let is_from_hook = item.outcome.is_some() && !id.kind.runs_to_an_end();
            let is_transient =
                |kept: &Kept| matches!(kept, Kept::AwaitsHealth | Kept::AwaitsApply(_) | Kept::Terminating { .. });
            is_from_hook || !item.kept.as_ref().is_none_or(is_transient)
        };
        !is_declared
            && !holder.record.inventory.get(id).is_some_and(stays)
            && holder.settings().prune
            && world.owner(id, &holder.name).is_none_or(|owner| *owner == holder.name)
    };
    let mut holders = world.relations.apps(id, ObjectRelation::Holds).filter_map(|name| world.apps.get(name));
    !id.kind.kind().starts_with("PersistentVolume") && holders.any(|holder| has_dropped(holder))
}
