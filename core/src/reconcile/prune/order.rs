//! The order of deletion: the pre-delete hooks, the objects from the last wave and kind to the first, the post-delete hooks,
//! and then the Namespaces and CRDs.

use std::collections::HashMap;
use std::time::Duration;

use super::candidates::{PruneAction, PruneCandidate, has_delete_hooks};
use crate::health::{is_builtin, later};
use crate::manifest::workload::is_read_by_pods;
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::assess::Assessment;
use crate::reconcile::proposal::Action;
use crate::reconcile::rollout::run_hooks;
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, Edit, Lifetime, ObjectRelation};
use crate::record::{HookEvent, HookPhase, HookRun, Item};
use crate::spec::AppName;
use crate::status::{Kept, State};
use crate::step::{BATCH, CUSTOM_RANK, Pruning, Step, grants_rights, kind_rank};

/// How long lower ranks wait for an object to finish terminating. A custom resource gets the app's timeout.
const GRACE: Duration = Duration::from_secs(15);

pub enum Next {
    Act(Action),
    Wait,
    /// Deletion waits for the given reason, and that may take long.
    Blocked(String),
    /// A delete hook has failed, or has not ended in time.
    Failed(String),
}

pub fn pruning<'a>(
    candidates: impl Iterator<Item = &'a PruneCandidate<'a>>,
    leaving: Vec<ObjectId>,
) -> Option<Pruning> {
    let deletions: Vec<_> = candidates.take(BATCH).map(|candidate| candidate.deletion.clone()).collect();
    (!deletions.is_empty()).then_some(Pruning { deletions, leaving })
}

/// The next deletion check of objects other than Namespaces and CRDs. Objects that pods read are checked last, since
/// the pods of a workload that is pruned with them do not count as users.
pub fn next_check(candidates: &[PruneCandidate]) -> Option<Pruning> {
    let unchecked = |is_read: bool| {
        let all = candidates.iter().filter(|it| it.action == PruneAction::Unchecked && !it.is_foundation());
        all.filter(move |it| is_read_by_pods(&it.deletion.id.kind) == is_read)
    };
    let may_go = |it: &&PruneCandidate| it.kept().is_none_or(Kept::yields_to_confirmation);
    let leaving = || candidates.iter().filter(may_go).map(|it| it.deletion.id.clone()).collect();
    pruning(unchecked(false), Vec::new()).or_else(|| pruning(unchecked(true), leaving()))
}

pub fn next_deletion(view: &AppView, candidates: &[PruneCandidate], health: &Assessment) -> Next {
    let runs_hooks = view.app.is_removed() && has_delete_hooks(view);
    if view.is_suspended() || candidates.is_empty() && !runs_hooks {
        return Next::Wait;
    }
    if view.world.commit.is_unexamined {
        view.requeue_on_other_apps();
        view.mark_work_due();
        return Next::Wait;
    }
    let of = |action: PruneAction, foundations: bool| {
        candidates.iter().filter(move |it| it.action == action && it.is_foundation() == foundations)
    };
    let act = |step: Step| Next::Act(Action::Step(step));
    if let Some(pruning) = next_check(candidates) {
        return act(Step::CheckDelete(pruning));
    }
    // A render that is under way may show a move or a rename, even if a person has waived the wait for a faulty app.
    if view.awaits_renders() && (runs_hooks || candidates.iter().any(|it| it.action == PruneAction::Delete)) {
        view.requeue_on_other_apps();
        view.mark_work_due();
        return Next::Wait;
    }
    let is_held = |it: &PruneCandidate| {
        it.kept().is_some_and(|kept| !matches!(kept, Kept::Annotated | Kept::InUse(_) | Kept::Terminating { .. }))
    };
    if runs_hooks
        && (candidates.iter().any(|it| !it.is_foundation() && is_held(it)) || foundations_hold_hooks(view, candidates))
    {
        return Next::Blocked("the app's delete hooks wait until all of it can go".into());
    }
    let is_past_pre = view
        .app
        .record
        .hook_run
        .as_ref()
        .is_some_and(|it| (it.event, it.phase) == (HookEvent::Delete, HookPhase::Post));
    if let Some(next) = (runs_hooks && !is_past_pre).then(|| delete_hooks(view, HookPhase::Pre, health)).flatten() {
        return next;
    }
    if let Some(other) = of(PruneAction::Delete, false).find_map(|it| other_app_in_pre_delete(view, &it.deletion.id)) {
        return Next::Blocked(format!("the app {other} has it too, and its pre-delete hooks come first"));
    }
    let waves = waves(view);
    let rank_of = |candidate: &PruneCandidate| {
        let id = &candidate.deletion.id;
        Some((waves.get(id).copied().unwrap_or(0), kind_rank(&id.kind))).filter(|_| !id.kind.is_foundation())
    };
    let rank = of(PruneAction::Delete, false).filter_map(rank_of).max();
    let awaited = app_still_deleting(view).filter(|_| rank.is_none_or(|(_, kind)| kind < CUSTOM_RANK));
    if let Some(other) = awaited.filter(|other| other.state() == Some(State::Blocked)) {
        return Next::Blocked(format!("the app {} is Blocked, and has yet to delete its custom resources", other.name));
    }
    let revokes = of(PruneAction::Delete, false).any(|it| rank_of(it) == rank && grants_rights(&it.deletion.id.kind));
    let earlier = candidates.iter().filter(|it| rank_of(it) > rank || rank.is_none());
    if awaits_termination(view, earlier) || awaited.is_some() || revokes && holds_rights_in_use(view) {
        view.mark_work_due();
        return Next::Wait;
    }
    if let Some(pruning) = pruning(of(PruneAction::Delete, false).filter(|it| rank_of(it) == rank), Vec::new()) {
        return act(Step::Delete(pruning));
    }
    if runs_hooks {
        return delete_hooks(view, HookPhase::Post, health).unwrap_or(Next::Act(Action::Edit(Edit::EndHooks(None))));
    }
    let check = pruning(of(PruneAction::Unchecked, true), Vec::new()).map(Step::CheckDelete);
    check.or_else(|| pruning(of(PruneAction::Delete, true), Vec::new()).map(Step::Delete)).map_or(Next::Wait, act)
}

/// A chart may have nothing but hooks, Namespaces and CRDs. Only those then show that its removal is in doubt.
fn foundations_hold_hooks(view: &AppView, candidates: &[PruneCandidate]) -> bool {
    let is_in_doubt = |kept: &Kept| matches!(kept, Kept::NoAppRemains | Kept::AwaitsRender(_) | Kept::PruneOff);
    view.app.record.hook_run.is_none()
        && candidates.iter().all(PruneCandidate::is_foundation)
        && candidates
            .iter()
            .flat_map(|it| it.deletion.unwaived(it.deletion.objections.iter().cloned()))
            .any(|it| is_in_doubt(&it))
}

/// Another removed app that lists the object, and has begun its pre-delete hooks. Of two such apps, neither waits.
fn other_app_in_pre_delete<'a>(view: &AppView<'a>, id: &'a ObjectId) -> Option<&'a AppName> {
    let is_in_pre_delete = |app: &App| {
        app.record.hook_run.as_ref().is_some_and(|it| (it.event, it.phase) == (HookEvent::Delete, HookPhase::Pre))
    };
    let mut holders = view.world.related(id, ObjectRelation::Holds, &view.app.name);
    holders
        .find(|name| !is_in_pre_delete(view.app) && view.world.apps.get(*name).is_some_and(|app| is_in_pre_delete(app)))
}

/// Runs the delete hooks of one phase. Gives None once they have finished.
fn delete_hooks(view: &AppView, phase: HookPhase, health: &Assessment) -> Option<Next> {
    let record = &view.app.record;
    let progress = run_hooks(view, record.current.as_ref()?, phase, HookEvent::Delete, health)?;
    if let Some(action) = progress.next {
        return Some(Next::Act(action));
    }
    let (obstacle, started) =
        (progress.blocker.obstacle, record.hook_run.as_ref().map_or(view.now.wall, HookRun::waiting_since));
    if obstacle.state != State::Progressing || view.has_come(later(started, view.world.timeout_of(view.app))) {
        return Some(Next::Failed(view.masked(obstacle.problem).sentence()));
    }
    view.mark_work_due();
    Some(Next::Wait)
}

/// The wave in which each object was last declared.
fn waves<'a>(view: &AppView<'a>) -> HashMap<&'a ObjectId, i32> {
    let mut waves = HashMap::new();
    for entry in view.app.record.contents().flat_map(|content| &content.entries) {
        waves.entry(&entry.id).or_insert(if entry.marks.is_pruned_last { i32::MIN } else { entry.marks.wave });
    }
    waves
}

/// Whether any candidate is terminating, and its deadline has not passed yet.
fn awaits_termination<'a>(view: &AppView, candidates: impl Iterator<Item = &'a PruneCandidate<'a>>) -> bool {
    let is_hurried = view.world.process.lifetime == Lifetime::UntilPruned && !view.app.is_removed();
    let deadline = |candidate: &PruneCandidate| {
        let id = &candidate.deletion.id;
        candidate.kept().filter(|kept| matches!(kept, Kept::Terminating { .. }))?;
        let seen_at = || view.app.memos.deletions.get(id).map(|memo| memo.at.wall);
        let since = view.world.live.get(id).and_then(|live| live.deleted_at).or_else(seen_at)?;
        Some(later(since, if is_builtin(&id.kind) || is_hurried { GRACE } else { view.world.timeout_of(view.app) }))
    };
    candidates.filter_map(deadline).max().is_some_and(|deadline| !view.has_come(deadline))
}

/// Whether another removed app is still deleting with an account whose rights this app may hold. An app with its own
/// account waits only if it holds the other's, so that two teams do not wait for each other.
fn holds_rights_in_use(view: &AppView) -> bool {
    let (world, app) = (view.world, view.app);
    let may_rely_on_it =
        |account: ObjectId| app.account().is_none() || world.relations.has(&account, ObjectRelation::Holds, &app.name);
    let is_deleting = |other: &App| {
        let is_leaving = |item: &Item| item.kept.is_none() || !item.waived.is_empty();
        other.is_removed()
            && !world.is_active_tenant(&other.name)
            && !other.status.is_at_rest
            && other.record.inventory.values().any(is_leaving)
    };
    world
        .apps
        .values()
        .any(|other| other.name != app.name && is_deleting(other) && other.account().is_some_and(may_rely_on_it))
}

/// Another app that is still deleting custom resources of this removed app's kinds. Their operator must outlive them.
fn app_still_deleting<'a>(view: &AppView<'a>) -> Option<&'a App> {
    let (world, app) = (view.world, view.app);
    if !app.is_removed() {
        return None;
    }
    let defined =
        app.record.current.iter().flat_map(|content| &content.entries).filter_map(|it| Some(&it.definition()?.kind));
    let kinds: Vec<&GroupKind> = defined.chain(&app.settings().provides).collect();
    let is_deleting = |other: &App| {
        let is_leaving = |(id, item): (&ObjectId, &Item)| {
            kinds.contains(&&id.kind)
                && matches!(item.kept, None | Some(Kept::Terminating { .. }))
                && !world.relations.has(id, ObjectRelation::Declares, &other.name)
        };
        // A rollout that keeps failing is tried for ever, and prunes nothing meanwhile.
        let is_stuck = other.state() == Some(State::Degraded) && !other.is_up_to_date();
        other.name != app.name
            && !other.status.is_at_rest
            && !is_stuck
            && !world.is_active_tenant(&other.name)
            && other.record.inventory.iter().any(is_leaving)
    };
    kinds.first().and_then(|_| world.apps.values().map(|other| &**other).find(|other| is_deleting(other)))
}
