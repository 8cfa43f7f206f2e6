//! Keeps an app's record up to date with git and with what has happened, and saves it.

use std::sync::Arc;
use std::time::Duration;

use super::assess::Assessment;
use super::phase::Phase;
use super::proposal::{Blocker, Intent, Proposal};
use super::rollout::Stage;
use super::verdict::Verdict;
use super::view::AppView;
use super::world::{Desired, Edit, Lane, ObjectRelation};
use crate::manifest::GroupKind;
use crate::record::{Content, Item, Obstacle, Soak};
use crate::status::State;
use crate::step::Step;

/// Fingerprints and UIDs can be found again, so their save may wait this long to be combined with another.
const LAZY_SAVE: Duration = Duration::from_secs(10);
/// A step that takes this long is recorded, so that `status` does not call the app Healthy meanwhile.
const SLOW_STEP: Duration = Duration::from_secs(10);

pub fn take_in_git(view: &AppView) -> Option<Proposal> {
    let (app, record) = (view.app, &view.app.record);
    if app.new_settings.is_some() {
        return Intent::TakeInGit.edit(Edit::TakeSettings);
    }
    if !matches!(app.desired, Desired::Unknown) && app.is_removed() != record.has_left_git {
        return Intent::TakeInGit.edit(Edit::LeftGit(app.is_removed()));
    }
    let is_going_on = record.rollback.is_none() && !app.is_rendering && !view.is_suspended();
    if record.was_restored && is_going_on && app.is_current_asked() {
        return Intent::TakeInGit.edit(Edit::ConfirmRestored);
    }
    let (desired, recorded) = app.desired_content().zip(record.last_desired())?;
    if desired.digest == recorded.digest && !Arc::ptr_eq(desired, recorded) && !desired.is_provisional() {
        return Intent::TakeInGit.edit(Edit::UpdateInputs(desired.clone()));
    }
    // A new commit ends an automatic rollback. Only `resume` ends one that was asked for.
    record.rollback.as_ref().filter(|it| it.cause.is_some() && it.from.digest != desired.digest)?;
    Intent::TakeInGit.edit(Edit::EndRollback)
}

/// Records the content that a `resume` would apply, because a standby replica has no render of its own to show.
pub fn record_deferred(view: &AppView) -> Option<Proposal> {
    let (app, record) = (view.app, &view.app.record);
    let is_stopped = record.controls.is_suspended() || record.rollback.is_some();
    if is_stopped && (app.is_rendering || matches!(app.desired, Desired::Unknown)) {
        return None;
    }
    let digest = |content: Option<&Arc<Content>>| content.map(|it| it.digest);
    let deferred = app.desired_content().filter(|it| is_stopped && digest(Some(it)) != digest(record.last_desired()));
    (digest(deferred) != digest(record.deferred.as_ref()))
        .then(|| Intent::RecordObstacle.edit(Edit::Defer(deferred.cloned())))?
}

/// Copies the inventory item of an object that has moved to this app without being applied. That happens to a hook that
/// is not due, and to a Namespace that another installation has too.
pub fn inherit(view: &AppView, phase: &Phase) -> Option<Proposal> {
    let (world, app) = (view.world, view.app);
    let is_rolled_out = matches!(phase, Phase::AwaitingHealth | Phase::Proven) && view.is_writer();
    let declared = app.record.current.as_ref().filter(|_| is_rolled_out)?.entries.iter().map(|entry| &entry.id);
    // An earlier revision may have listed the object, and been replaced before it wrote it.
    let mut unwritten = declared.filter(|id| !app.record.inventory.get(*id).is_some_and(Item::is_written));
    unwritten.find_map(|id| {
        let mut holders = world.relations.apps(id, ObjectRelation::Holds);
        let holder = holders.find(|holder| **holder != app.name && world.can_affect(&app.name, holder))?;
        let item = world.apps.get(holder)?.record.inventory.get(id)?;
        world.owner(id, &app.name).filter(|owner| **owner == app.name)?;
        if !item.is_written() && app.record.inventory.contains_key(id) {
            // The holder's write may be under way.
            view.requeue_on_other_apps();
            return None;
        }
        Intent::TakeInGit.edit(Edit::Inherit(id.clone(), Box::new(item.clone())))
    })
}

/// Copies the outcome of a Job from another app that lists it too. The Job may be gone, and would then run again.
pub fn inherit_outcome(view: &AppView) -> Option<Proposal> {
    let world = view.world;
    let unfinished =
        view.app.record.inventory.iter().filter(|(id, item)| item.outcome.is_none() && id.kind.runs_to_an_end());
    unfinished.filter(|(id, _)| world.relations.is_shared(id)).find_map(|(id, own)| {
        view.requeue_on_other_apps();
        let holders = world.relations.apps(id, ObjectRelation::Holds).filter_map(|name| world.apps.get(name));
        let mut items = holders.filter_map(|holder| holder.record.inventory.get(id));
        let outcome = items.find(|other| own.lacks_outcome_of(other))?.outcome.clone()?;
        Intent::RecordOutcome.edit(Edit::Finished(id.clone(), outcome))
    })
}

pub fn record_outcome(health: &Assessment) -> Option<Proposal> {
    let (id, outcome) = health.finished.first()?.clone();
    Intent::RecordOutcome.edit(Edit::Finished(id, outcome))
}

pub fn record_silence(health: &Assessment) -> Option<Proposal> {
    Intent::RecordOutcome.edit(Edit::NoteSilence(health.silent_kind.clone()?))
}

/// Other clusters' `gates.after` read from the record how long the app has been Healthy, and on which commit.
pub fn record_soak(view: &AppView, verdict: &Verdict) -> Option<Proposal> {
    let (world, app) = (view.world, view.app);
    let state = verdict.state().filter(|_| app.record.is_proven && !verdict.is_undecided)?;
    let has_no_commit =
        || app.record.is_settled() && app.record.settled.as_ref().is_some_and(|it| it.commit.is_empty());
    Intent::RecordObstacle.edit(match app.record.soak {
        Soak::Broken if state.claims_health() => Edit::Soak(Soak::Since(view.now.wall)),
        Soak::Unbroken | Soak::Since(_) if state == State::Degraded && !app.lanes.has_error() => {
            Edit::Soak(Soak::Broken)
        }
        _ if has_no_commit() && !world.stamp(&app.name, view.now).commit.is_empty() => Edit::Restamp,
        _ => return None,
    })
}

/// A reader or a new writer needs this time to tell that a proven app's timeout has passed.
pub fn record_unwell_since(view: &AppView, verdict: &Verdict) -> Option<Proposal> {
    let (app, recorded) = (view.app, view.app.record.unwell_since);
    let since = match verdict.state() {
        _ if verdict.is_undecided || app.lanes.has_error() => recorded,
        _ if !app.record.is_proven || !verdict.is_unwell => None,
        Some(State::Degraded) => recorded.or(app.status.unwell_since).or(Some(view.now.wall)),
        _ => recorded,
    };
    (since != recorded).then(|| Intent::RecordObstacle.edit(Edit::UnwellSince(since)))?
}

/// A Job gets its TTL only once its outcome is saved, so that it cannot vanish unrecorded.
pub fn release_ttls(view: &AppView) -> Option<Proposal> {
    let finished =
        view.app.record.inventory.iter().filter(|(id, item)| item.outcome.is_some() && id.is(GroupKind::JOB));
    let due: Vec<_> =
        finished.filter_map(|(id, item)| Some((id.clone(), item.uid.clone()?, item.withheld_ttl?))).collect();
    if due.is_empty() { None } else { Intent::ReleaseTtl.step(Step::ReleaseTtl(due)) }
}

/// Records what holds the app back, because readers have no repository from which to work that out.
pub fn record_obstacle(view: &AppView, blocker: Option<&Blocker>) -> Option<Proposal> {
    let is_slow = || {
        let running = view.app.lanes.running(Lane::Change);
        view.has_new_target() && running.is_some_and(|running| view.has_passed(running.since, SLOW_STEP))
    };
    if !view.is_writer() || blocker.is_some_and(|blocker| blocker.is_transient && !is_slow()) {
        return None;
    }
    let obstacle =
        blocker.map(|it| Obstacle { problem: view.masked(it.obstacle.problem.clone()), ..it.obstacle.clone() });
    if obstacle == view.app.record.obstacle || view.wants_masker() {
        return None;
    }
    Intent::RecordObstacle.edit(Edit::Obstacle(obstacle.map(Box::new)))
}

/// Proposes a save if one is due. `is_resting` means that nothing more is expected of the app.
pub fn save(view: &AppView, phase: &Phase, is_resting: bool) -> Option<Proposal> {
    let (process, record, saving) = (&view.world.process, &view.app.record, &view.app.saving);
    // A new app's record says nothing of use until its first dry run has ended.
    let is_premature = record.inventory.is_empty()
        && record.obstacle.is_none()
        && record.waiting.is_none()
        && matches!(phase, Phase::RollingOut(Stage::DryRun, _));
    let is_last_chance = process.is_closing || !process.is_lasting() && is_resting;
    let is_due = || saving.is_urgent() || is_last_chance || view.has_passed(saving.since, LAZY_SAVE);
    if saving.is_clean() || is_premature || !is_due() { None } else { Intent::Save.step(Step::Save) }
}
