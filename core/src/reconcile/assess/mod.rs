//! How an app's objects are doing. Health is worked out first, as an input to every other concern.

mod concern;
mod drift;
mod object;
mod postponed;
mod silence;

pub use concern::{Assessment, Concern, watch_concern};
use drift::drift_concern;
use object::{hook_concern, live_concern, object_concern};

use super::view::AppView;
use super::world::{App, Desired, WatchState};
use crate::api::LiveObject;
use crate::health::is_builtin;
use crate::manifest::ObjectId;
use crate::record::{Content, Entry, HookRun, Outcome, Role};
use crate::status::{Health, Problem, Reason, list};
use crate::step::{foreign_problem, hooks_of};

pub fn assess(view: &AppView) -> Assessment {
    let (app, mut health) = (view.app, Assessment::default());
    if view.is_suspended() {
        return health;
    }
    if let Some(current) = app.record.current.as_ref().filter(|_| !app.is_removed()) {
        assess_content(view, current, &mut health);
    }
    health.postponed = view.focus.is_none().then(|| postponed::drifted(view)).flatten();
    let runs = app.record.hook_run.as_ref().zip(view.running_content()).into_iter().chain(app.record.failure());
    for entry in runs.flat_map(|(run, content)| running_hooks(view, run, content)) {
        let concern = hook_concern(view, entry, &mut health);
        health.hooks.extend(concern.map(|concern| (entry.id.clone(), concern)));
    }
    let applied = app.target().filter(|_| view.is_writer()).into_iter().flat_map(|target| &target.entries);
    for entry in applied.filter(|entry| entry.definition().is_some() && view.is_applied(entry)) {
        let failing = object_concern(view, entry, &mut health).filter(|concern| concern.is_failing);
        health.failing_crd = health.failing_crd.take().or(failing.map(|concern| concern.problem));
    }
    health
}

fn running_hooks<'a>(view: &AppView, run: &HookRun, content: &'a Content) -> Vec<&'a Entry> {
    let is_running = |entry: &&Entry| {
        let item = view.app.record.inventory.get(&entry.id);
        item.is_some_and(|item| run.has_started(entry.digest, item) && item.outcome.is_none())
    };
    hooks_of(content, run.phase, run.event).into_iter().map(|(_, entry)| entry).filter(is_running).collect()
}

/// Assesses the objects of `content`, except those in sync waves that are not open yet.
pub fn assess_content(view: &AppView, content: &Content, health: &mut Assessment) {
    let mut silent = Vec::new();
    let all = 0..if view.focus.is_some() { 0 } else { content.entries.len() };
    let entries = view.focus.iter().flatten().copied().chain(all).filter_map(|it| Some((it, content.entries.get(it)?)));
    for (index, entry) in entries.filter(|(_, entry)| entry.is_lasting() && !view.app.record.awaits_wave(entry)) {
        let before = health.findings() + view.triggers_noted() + silent.len();
        let (id, concern) = (&entry.id, entry_concern(view, content, index, health));
        match view
            .world
            .live
            .get(id)
            .map(|live| &live.verdict)
            .filter(|it| concern.is_none() && it.health == Health::Unknown)
        {
            Some(verdict) if is_builtin(&id.kind) => {
                health.unverified += 1;
                health.notes.push(format!("{}: {}", id.spoken(), verdict.message));
            }
            Some(_) => silent.push(id.spoken()),
            None => {}
        }
        health.concerns.extend(concern);
        // What is said of a Namespace or a CRD also depends on the other apps that declare it.
        if health.findings() + view.triggers_noted() + silent.len() != before || id.kind.is_foundation() {
            health.to_recheck.push(index);
        }
    }
    health.unverified += silent.len();
    if !silent.is_empty() {
        health.notes.push(format!("no health is reported by {}", list(silent)));
    }
    if view.app.record.wave.is_none() {
        expectations(view, health);
    }
    silence::await_first_statuses(view, health);
}

fn entry_concern(view: &AppView, content: &Content, index: usize, health: &mut Assessment) -> Option<Concern> {
    let entry = &content.entries[index];
    let (id, item) = (&entry.id, view.app.record.inventory.get(&entry.id));
    let other_owner = if item.is_some() { view.new_owner(id) } else { view.other_owner(id) };
    let has_moved = other_owner.is_some();
    // A restore from backup has brought back the owner's record, and git may no longer have that app.
    let is_unexamined = |owner: &App| matches!(owner.asked(), Desired::Unknown) && !owner.is_passive();
    if view.app.desired_content().is_some() && !id.kind.is_foundation() && other_owner.is_some_and(is_unexamined) {
        view.requeue_on_other_apps();
        health.pending_check(id, "may be another app's");
    }
    let Some(item) = item.filter(|item| item.applied == Some(entry.digest) && !has_moved) else {
        let is_replaced = !view.app.is_up_to_date() && item.is_some_and(|item| item.applied.is_some());
        // A reader cannot see that a blocked app has declared this Namespace or CRD, and so has taken it over.
        let only_needs_to_exist = id.kind.is_foundation()
            && (item.is_none() || entry.role == Role::Implied || !view.is_writer() && view.app.record.is_proven)
            && view.world.live.get(id).is_some();
        return match () {
            _ if view.has_run_before(entry) => None,
            _ if only_needs_to_exist || view.is_managed_elsewhere(entry) || view.would_downgrade(entry) => {
                managed_elsewhere_concern(view, entry, health)
            }
            _ if is_replaced => None,
            // The app needs its Namespace, whichever app is to make it.
            _ if has_moved && !id.kind.is_foundation() => contested_concern(view, id),
            _ => {
                if has_moved {
                    view.requeue_on_other_apps();
                }
                // A reader cannot see that the app waits for another to make a Namespace or CRD again.
                let is_failing = !view.is_writer()
                    && view.app.record.is_proven
                    && id.kind.is_foundation()
                    && view.world.live.is_current(&id.kind);
                Some(Concern {
                    is_failing,
                    ..Concern::waiting(Problem::new(Reason::NotReady, "it has not been applied yet").about(id))
                })
            }
        };
    };
    match (&item.outcome, view.world.live.get(id)) {
        (Some(Outcome::Succeeded), _) => None,
        // Deleting a failed Job by hand is how one asks for another try.
        (Some(Outcome::Failed { problem, expires }), live) if *expires || live.is_some() => {
            Some(Concern::failed((**problem).clone()))
        }
        // Git asks only that an implied Namespace exists, so labels that people add are not drift.
        (_, Some(_)) if entry.role == Role::Implied => existence_concern(view, entry, health),
        // Two installations made the object at the same moment, and their repairs would undo each other for ever.
        (_, Some(live @ LiveObject { other_installation: Some(other), .. })) => match id.kind.is_foundation() {
            true => existence_concern(view, entry, health),
            false => {
                drift::poll_unwatched(view, content, index, live, health);
                Some(Concern::failing(foreign_problem(id, other)))
            }
        },
        _ => unseen_concern(view, entry, health)
            .or_else(|| drift_concern(view, content, index, item, health))
            .or_else(|| object_concern(view, entry, health)),
    }
}

/// An app is not Healthy while it declares and lists an object that another app owns. The concern names no cause,
/// because only the writer can tell a conflict from a move.
fn contested_concern(view: &AppView, id: &ObjectId) -> Option<Concern> {
    let record = &view.app.record;
    let is_claimed = view.app.is_up_to_date() && record.rollback.is_none() && record.inventory.contains_key(id);
    is_claimed.then(|| Concern::waiting(Problem::new(Reason::NotReady, "another app lists it too").about(id)))
}

/// Why an applied object cannot be judged.
fn unseen_concern(view: &AppView, entry: &Entry, health: &mut Assessment) -> Option<Concern> {
    let (catalog, id) = (&view.world.catalog, &entry.id);
    if !catalog.kinds.contains_key(&id.kind) {
        let (reason, what) = match catalog.stale.contains(id.kind.group()) {
            true => (Reason::ApiUnavailable, "does not answer"),
            false => (Reason::UnknownKind, "is no longer served"),
        };
        return Some(Concern::failing(Problem::new(reason, format!("the API of {} {what}", id.kind)).about(id)));
    }
    let concern = watch_concern(view.world, id)?;
    if !concern.is_failing {
        health.pending_check(id, "is being listed");
    }
    Some(Concern { is_final: false, ..concern })
}

/// Checks only that a Namespace or CRD exists and works. It is assumed to be fine if trueup may not watch its kind.
fn existence_concern(view: &AppView, entry: &Entry, health: &mut Assessment) -> Option<Concern> {
    if matches!(view.world.live.state(&entry.id.kind), Some(WatchState::Forbidden(_))) {
        return None;
    }
    unseen_concern(view, entry, health).or_else(|| object_concern(view, entry, health))
}

fn managed_elsewhere_concern(view: &AppView, entry: &Entry, health: &mut Assessment) -> Option<Concern> {
    let (id, live) = (&entry.id, &view.world.live);
    let Some(owner) = view.other_owner(id) else { return existence_concern(view, entry, health) };
    let applied = owner.record.inventory.get(id).and_then(|item| item.applied);
    if entry.role != Role::Implied && applied.is_some_and(|digest| digest != entry.digest) {
        health.notes.push(format!(
            "{} is applied as the app {} declares it, which may differ",
            id.spoken(),
            owner.name
        ));
    }
    if live.get(id).is_some() || !live.is_current(&id.kind) {
        return existence_concern(view, entry, health);
    }
    view.requeue_on_other_apps();
    let message = format!("it does not exist, and the app {} owns it", owner.name);
    let concern = Concern::waiting(Problem::new(Reason::WaitingForApp, message).about(id));
    Some(Concern { is_failing: view.app.record.is_proven, ..concern })
}

fn expectations(view: &AppView, health: &mut Assessment) {
    let (world, settings) = (view.world, view.app.settings());
    let hint = "read the logs of the Job or the operator that should make it, or correct `expect`";
    let missing = |message: String| Problem::new(Reason::ExpectedObjectMissing, message).with_hint(hint);
    for expected in &settings.expect {
        let Some(id) = world.expected_id(settings, expected) else {
            let message = format!("it expects {} {}, but the cluster has no such kind", expected.kind, expected.name);
            health.concerns.push(Concern::waiting(missing(message)));
            continue;
        };
        let concern = match world.live.expected.get(&id) {
            Some(Some(live)) => {
                live_concern(view, &id, live, false, health).map(|it| Concern { is_final: false, ..it })
            }
            Some(None) => {
                let problem = missing("it is expected, but does not exist".into()).about(&id);
                Some(Concern { is_failing: view.app.record.is_proven, ..Concern::waiting(problem) })
            }
            None => {
                health.pending_check(&id, "is being looked for");
                None
            }
        };
        health.concerns.extend(concern);
    }
}
