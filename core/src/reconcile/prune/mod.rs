//! What happens to objects that have left git. The deletion policy rules on each, and this puts them in order.

mod candidates;
mod objections;
mod order;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

pub use candidates::{PruneAction, PruneCandidate, candidates};
use candidates::{has_delete_hooks, unmanaged};
use order::{Next, next_deletion};
pub use order::{next_check, pruning};

use super::assess::Assessment;
use super::phase::Phase;
use super::proposal::{Action, Intent, Proposal};
use super::view::AppView;
use super::world::{Edit, Lane, ObjectRelation};
use crate::deletion::{Deletion, Purpose};
use crate::health::later;
use crate::manifest::{GroupKind, ObjectId};
use crate::status::{Kept, State};
use crate::step::{BATCH, Step};

/// Most rollouts are Healthy within this time, so their wait for health is not worth a save.
const USUAL_ROLLOUT: Duration = Duration::from_secs(10);

/// Proposes the next pruning step or edit. `state` is None for an app that has left git.
pub fn propose(view: &AppView, phase: &Phase, health: &Assessment, state: Option<State>) -> Option<Proposal> {
    let (app, record) = (view.app, &view.app.record);
    match phase {
        _ if !view.is_writer() => return None,
        Phase::Rendering | Phase::AwaitingInstall => return None,
        Phase::Forgetting => return forget(view),
        _ => {}
    }
    let let_go: Vec<_> =
        unmanaged(record).filter(|id| record.inventory.contains_key(*id)).take(BATCH).cloned().collect();
    if !let_go.is_empty() {
        return Intent::Prune.step(Step::Unlabel(let_go));
    }
    let mut candidates = candidates(view);
    let awaits_hooks = !record.inventory.is_empty() && has_delete_hooks(view) || record.hook_run.is_some();
    if candidates.is_empty() && app.is_removed() && !awaits_hooks {
        return Intent::Forget.step(Step::Erase);
    }
    if candidates.iter().any(|candidate| matches!(candidate.action, PruneAction::Release { .. })) {
        return release(view, &candidates);
    }
    match next_deletion(view, &candidates, health) {
        Next::Act(action) => {
            let error = if let Action::Step(step) = &action { app.lanes.error_of(step) } else { None };
            let listing = error.filter(|error| error.count > 1).and_then(|error| {
                let is_hook = matches!(action, Action::Step(Step::StartHook(..)));
                let what = if is_hook { "a delete hook cannot be started: " } else { "" };
                mark_unverified(view, &mut candidates, &format!("{what}{}", error.problem.sentence()), true);
                list_kept(view, &candidates, state)
            });
            return listing.or(Some(Proposal { intent: Intent::Prune, action }));
        }
        Next::Blocked(why) => {
            // A running hook is not listed, or `prune --yes` would take it for a stuck one.
            let has_only_hooks = candidates.is_empty() && record.inventory.values().all(|item| item.outcome.is_some());
            mark_unverified(view, &mut candidates, &why, has_only_hooks)
        }
        Next::Failed(why) => mark_unverified(view, &mut candidates, &why, true),
        Next::Wait if view.is_suspended() => {
            add_hooks(view, &mut candidates, &PruneAction::Keep(vec![Kept::Suspended]))
        }
        Next::Wait => {}
    }
    // Reasons change while a rollout is at work, so they are listed once it has stopped or got stuck.
    let is_at_work = phase.has_work() && app.lanes.worst_error(&[Lane::Change]).is_none();
    if is_at_work { None } else { list_kept(view, &candidates, state) }
}

/// Adds a removed app's hooks to the candidates when the removal is stuck, as they may be all that is left to report.
fn add_hooks<'a>(view: &AppView<'a>, candidates: &mut Vec<PruneCandidate<'a>>, action: &PruneAction) {
    let known: HashSet<ObjectId> = candidates.iter().map(|candidate| candidate.deletion.id.clone()).collect();
    let hooks = view.app.record.inventory.iter().filter(|(id, _)| view.app.is_removed() && !known.contains(id));
    candidates.extend(hooks.map(|(id, item)| PruneCandidate {
        item,
        deletion: Deletion::new(id, Purpose::RemoveApp),
        action: action.clone(),
    }));
}

/// Marks every candidate that waits to be deleted as kept, with `why` as the reason.
fn mark_unverified<'a>(view: &AppView<'a>, candidates: &mut Vec<PruneCandidate<'a>>, why: &str, with_hooks: bool) {
    if with_hooks {
        add_hooks(view, candidates, &PruneAction::Unchecked);
    }
    for candidate in
        candidates.iter_mut().filter(|it| matches!(it.action, PruneAction::Delete | PruneAction::Unchecked))
    {
        // Under `prune: false` the object stays whatever a check would show.
        let is_off = candidate.deletion.objections.contains(&Kept::PruneOff);
        candidate.action = PruneAction::Keep(vec![if is_off { Kept::PruneOff } else { Kept::Unverified(why.into()) }]);
    }
}

fn forget(view: &AppView) -> Option<Proposal> {
    if let Some(wait) = until_watched(view, Intent::Forget, view.app.record.inventory.keys()) {
        return wait;
    }
    let is_shared =
        |id: &&ObjectId| view.world.relations.apps(id, ObjectRelation::Holds).any(|other| *other != view.app.name);
    let own: Vec<_> = view.app.record.inventory.keys().filter(|id| !is_shared(id)).take(BATCH).cloned().collect();
    Intent::Forget.step(if own.is_empty() { Step::Erase } else { Step::Unlabel(own) })
}

/// Keeps objects in the record until their kinds are recorded as watched, because a late write may yet land. None means
/// that the objects may be dropped now.
fn until_watched<'a>(
    view: &AppView,
    intent: Intent,
    objects: impl Iterator<Item = &'a ObjectId>,
) -> Option<Option<Proposal>> {
    let world = view.world;
    let served = objects.map(|id| &id.kind).filter(|kind| world.catalog.kinds.contains_key(kind));
    let kinds: BTreeSet<GroupKind> = served.cloned().collect();
    if !kinds.is_subset(&world.cluster.written_kinds) {
        return Some(intent.edit(Edit::NoteKinds(kinds)));
    }
    if kinds.is_empty() || world.stored_cluster.as_ref().is_some_and(|stored| kinds.is_subset(&stored.written_kinds)) {
        return None;
    }
    view.requeue_on_other_apps();
    view.mark_work_due();
    Some(None)
}

fn release(view: &AppView, candidates: &[PruneCandidate]) -> Option<Proposal> {
    let released = || candidates.iter().filter(|candidate| matches!(candidate.action, PruneAction::Release { .. }));
    if let Some(wait) = until_watched(view, Intent::ListKept, released().map(|it| &it.deletion.id)) {
        return wait;
    }
    let have_moved = released().any(|candidate| candidate.action == PruneAction::Release { has_moved: true });
    Intent::ListKept.edit(Edit::Release { objects: released().map(|it| it.deletion.id.clone()).collect(), have_moved })
}

fn list_kept(view: &AppView, candidates: &[PruneCandidate], state: Option<State>) -> Option<Proposal> {
    let (world, app) = (view.world, view.app);
    let is_healing = || {
        let is_new = || app.record.applied_at.is_some_and(|at| !view.has_come(later(at, USUAL_ROLLOUT)));
        state == Some(State::Progressing) && (!world.process.is_lasting() || is_new())
    };
    let mut changes = Vec::new();
    for PruneCandidate { item, deletion, action } in candidates {
        let PruneAction::Keep(reasons) = action else { continue };
        let relates = |relation: ObjectRelation| world.relations.has(&deletion.id, relation, &app.name);
        let is_momentary = match reasons.first() {
            // A Namespace or CRD that the app still declares has not left git.
            Some(Kept::MovedTo(_))
                if !app.is_removed() && (relates(ObjectRelation::Declares) || relates(ObjectRelation::Implies)) =>
            {
                changes.extend(item.kept.as_ref().map(|_| (deletion.id.clone(), Vec::new())));
                true
            }
            _ if view.awaits_renders() => true,
            Some(Kept::AwaitsHealth) => item.kept.is_none() && is_healing(),
            _ => false,
        };
        if !is_momentary && !item.reasons_kept().eq(reasons) {
            changes.push((deletion.id.clone(), reasons.clone()));
        }
    }
    let left: HashSet<&ObjectId> = candidates.iter().map(|candidate| &candidate.deletion.id).collect();
    let returned = app.record.inventory.iter().filter(|(id, item)| item.kept.is_some() && !left.contains(id));
    // A removed app's hooks are not looked at during a render, so one that has failed stays listed.
    let awaits_git = app.is_removed() && view.awaits_commit();
    changes.extend(returned.filter(|_| !awaits_git).map(|(id, _)| (id.clone(), Vec::new())));
    if changes.is_empty() { None } else { Intent::ListKept.edit(Edit::Keep(changes)) }
}
