//! Which objects have left git, and what the deletion policy says of each.

use std::collections::HashSet;
use std::time::Duration;

use super::objections::objections;
use crate::deletion::{Deletion, Facts, Purpose, Ruling, rule};
use crate::manifest::stages::ApplyMode;
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, DeleteMemo, ObjectRelation, Role};
use crate::record::{Content, Entry, HookEvent, HookPhase, Item, Outcome, Record};
use crate::spec::{AppName, Trust};
use crate::status::{Health, Kept};
use crate::step::{DeleteCheck, hooks_of};

/// A deletion check is repeated this often, because what blocks a deletion, such as a CRD's instance, is not watched.
const CHECK_LIFE: Duration = Duration::from_secs(600);
/// An object that pods use is checked again sooner, because pods come and go quickly.
const IN_USE_LIFE: Duration = Duration::from_secs(15);
const CHECK_GAP: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq)]
pub enum PruneAction {
    /// The object leaves the record with no deletion, because it is gone or another app has taken it.
    Release {
        has_moved: bool,
    },
    /// The object is kept, for all of these reasons.
    Keep(Vec<Kept>),
    Unchecked,
    Delete,
}

pub struct PruneCandidate<'a> {
    pub item: &'a Item,
    pub deletion: Deletion,
    pub action: PruneAction,
}

impl PruneCandidate<'_> {
    /// The reason that is shown.
    pub fn kept(&self) -> Option<&Kept> {
        if let PruneAction::Keep(reasons) = &self.action { reasons.first() } else { None }
    }

    pub fn is_foundation(&self) -> bool {
        self.deletion.id.kind.is_foundation()
    }

    fn holds_data(&self) -> bool {
        let PruneAction::Keep(reasons) = &self.action else { return false };
        let is_volume = self.deletion.id.kind.kind().starts_with("PersistentVolume");
        let has_moved = reasons.iter().any(|kept| matches!(kept, Kept::MovedTo(_)));
        let shows_data = |kept: &Kept| match kept {
            Kept::Annotated | Kept::Unverified(_) => is_volume,
            // The object is not checked until this reason is waived, and a person may have waived it only for others.
            Kept::NoAppRemains => !has_moved && (is_volume || self.deletion.id.is("StatefulSet.apps")),
            kept => matches!(kept, Kept::HoldsData { .. } | Kept::UsesData { .. }),
        };
        reasons.iter().any(shows_data)
    }
}

fn delete_hooks(content: &Content) -> impl Iterator<Item = &Entry> {
    let phases = [HookPhase::Pre, HookPhase::Post].into_iter();
    phases.flat_map(|phase| hooks_of(content, phase, HookEvent::Delete)).map(|(_, entry)| entry)
}

pub fn has_delete_hooks(view: &AppView) -> bool {
    let record = &view.app.record;
    let Some(content) = record.current.as_ref().filter(|it| delete_hooks(it).next().is_some()) else { return false };
    // An app with the same release declares the chart's objects, so no other app needs a look.
    let has_successor = |entry: &Entry| {
        let apps = [ObjectRelation::Declares, ObjectRelation::DeclaresBehindGate]
            .map(|it| view.world.relations.apps(&entry.id, it));
        apps.into_iter().flatten().any(|name| inherits_release(view, name))
    };
    // A preview's delete hooks never run, because they come from an untrusted pull request.
    view.app.settings().trust() != Trust::Preview
        && record.released.is_some()
        && !(view.app.is_removed() && record.hook_run.is_none() && content.entries.iter().any(has_successor))
}

/// Whether this app has left git, and the app `name` is its Helm release under a new name.
fn inherits_release(view: &AppView, name: &AppName) -> bool {
    let release = || view.world.apps.get(name).and_then(|other| other.asked_content()?.release());
    view.app.is_removed()
        && *name != view.app.name
        && view.world.can_affect(name, &view.app.name)
        && release().is_some_and(|release| Some(release) == view.app.record.released)
}

/// The objects that are marked to be neither applied nor deleted.
pub fn unmanaged(record: &Record) -> impl Iterator<Item = &ObjectId> {
    let entries = record.current.iter().flat_map(|content| &content.entries);
    entries.filter(|entry| entry.marks.apply == ApplyMode::Never).map(|entry| &entry.id)
}

/// The objects that the app still needs, and so must not prune.
fn still_declared<'a>(view: &AppView<'a>) -> HashSet<&'a ObjectId> {
    let (app, record) = (view.app, &view.app.record);
    if app.is_removed() {
        let hooks = record.current.iter().filter(|_| has_delete_hooks(view)).flat_map(|content| delete_hooks(content));
        return hooks.map(|entry| &entry.id).chain(unmanaged(record)).collect();
    }
    let live = record.current.as_ref().filter(|_| view.world.role != Role::Rehearsal);
    let in_use = app
        .target()
        .into_iter()
        .chain(live)
        .chain(&record.next)
        .chain(app.withheld_content())
        .flat_map(|content| &content.entries)
        .map(|entry| &entry.id);
    // A rollback leaves the Namespaces and CRDs that git still asks for, and the Jobs that `resume` must not run again.
    let live_objects = &view.world.live;
    let has_succeeded = |id: &ObjectId| match record.inventory.get(id).map(|item| &item.outcome) {
        Some(Some(outcome)) => *outcome == Outcome::Succeeded,
        // The Job may have ended before its outcome could be recorded.
        Some(None) if id.is(GroupKind::JOB) => {
            // No watch covers a Job that has lost its label, so only its deletion check shows how it ended.
            let checked = app.memos.deletions.get(id).and_then(|memo| memo.check.object());
            !live_objects.is_current(&id.kind)
                || live_objects.get(id).is_some_and(|job| job.verdict.health == Health::Healthy)
                || checked.is_some_and(|job| job.has_succeeded)
        }
        _ => false,
    };
    let desired = app.desired_content().or(record.last_desired()).into_iter().flat_map(|content| &content.entries);
    let desired = desired.map(|entry| &entry.id).filter(|id| id.kind.is_foundation() || has_succeeded(id));
    let failure_hooks = record.failure().into_iter().flat_map(|(run, it)| hooks_of(it, run.phase, run.event));
    in_use.chain(desired).chain(made_by_hooks(record)).chain(failure_hooks.map(|(_, entry)| &entry.id)).collect()
}

/// The objects that hooks made and that stay, as in Helm, when a later render lacks the hook. A Job or a Pod stays only
/// while a recorded revision has it, so that hooks named after their revision do not pile up.
fn made_by_hooks(record: &Record) -> impl Iterator<Item = &ObjectId> {
    let is_hook =
        |id: &ObjectId| record.contents().flat_map(|it| &it.entries).any(|it| it.id == *id && it.hook().is_some());
    // Apart from Jobs and Pods, only a hook's object has an outcome.
    let ended = record.inventory.iter().filter(|(_, item)| item.outcome.is_some() && item.uid.is_some());
    ended.map(|(id, _)| id).filter(move |id| !id.kind.runs_to_an_end() || is_hook(id))
}

fn is_namespace_of(app: &App, id: &ObjectId) -> bool {
    id.is(GroupKind::NAMESPACE) && *id.name == *app.settings().namespace
}

/// What a person has waived, and what `disposable` waives once the app has left git.
fn waivers(app: &App, id: &ObjectId, item: &Item) -> Box<[String]> {
    if !app.is_removed() || !app.settings().disposable {
        return item.waived.clone();
    }
    let namespace = is_namespace_of(app, id).then(|| Kept::NamespaceInUse { by: Vec::new() });
    let standing = [Kept::HoldsData { claims: Vec::new() }].into_iter().chain(namespace);
    standing.map(|kept| kept.waiver()).chain(item.waived.iter().cloned()).collect()
}

/// What the record lists and the app no longer declares, each with what is to be done.
pub fn candidates<'a>(view: &AppView<'a>) -> Vec<PruneCandidate<'a>> {
    let (app, record, declared) = (view.app, &view.app.record, still_declared(view));
    let is_own_namespace = |id: &ObjectId| is_namespace_of(app, id) && !app.is_leaving();
    // With no commit read, only what the last writer listed is known to have left.
    let has_no_git = view.is_without_git() && !app.is_removed();
    let has_left = |(id, item): &(&ObjectId, &Item)| {
        (!declared.contains(id) && !is_own_namespace(id) || view.new_owner(id).is_some())
            && (!has_no_git || item.kept.is_some())
    };
    let is_in_git = |id: &ObjectId| {
        app.desired_content().or(record.last_desired()).is_some_and(|it| it.entries.iter().any(|it| it.id == *id))
    };
    let purpose = |id: &ObjectId| match () {
        _ if app.is_leaving() => Purpose::RemoveApp,
        _ if id.is(GroupKind::JOB) && record.rollback.is_some() && is_in_git(id) => Purpose::AbandonJob,
        _ => Purpose::Prune,
    };
    let candidate = |(id, item): (&ObjectId, &'a Item)| {
        let (recorded_uid, objections, waived) = (item.uid.clone(), objections(view, id, item), waivers(app, id, item));
        let deletion = Deletion { id: id.clone(), purpose: purpose(id), recorded_uid, objections, waived };
        PruneCandidate { item, action: action(view, &deletion), deletion }
    };
    let mut candidates: Vec<PruneCandidate> = record.inventory.iter().filter(has_left).map(candidate).collect();
    // A removed app's hooks are no candidates, but they wait for other apps too.
    if !candidates.is_empty() || app.is_removed() {
        view.requeue_on_other_apps();
    }
    if app.is_leaving() && candidates.iter().any(PruneCandidate::holds_data) {
        for candidate in &mut candidates {
            let would_go = candidate.action == PruneAction::Delete
                || candidate.action == PruneAction::Unchecked && candidate.is_foundation();
            if would_go && !candidate.deletion.waived.iter().any(|reason| reason == "HoldsData") {
                candidate.deletion.objections.push(Kept::AppHoldsData);
                candidate.action = action(view, &candidate.deletion);
            }
        }
    }
    candidates
}

/// Giving any object to `new_owner` ends this app's Helm release, so a renamed app waits until its successor has the release.
fn awaits_successor(view: &AppView, id: &ObjectId, new_owner: &App) -> bool {
    let (world, app) = (view.world, view.app);
    let has_release = app.is_removed() && app.record.released.is_some();
    // A faulty app that is already installed is not a new name of this one.
    let may_be_successor =
        |name: &AppName| world.apps.get(name).is_none_or(|it| it.is_rendering || it.record.current.is_none());
    let is_unknown = || {
        new_owner.record.released != app.record.released
            && world.unrendered_new_owners(id, &app.name).any(may_be_successor)
    };
    has_release && (view.is_without_git() || is_unknown())
        || world.commit.unapplied.iter().any(|name| inherits_release(view, name))
}

fn action(view: &AppView, deletion: &Deletion) -> PruneAction {
    let id = &deletion.id;
    let has_outcome_to_give = |theirs: &Item| {
        id.kind.runs_to_an_end() && view.app.record.inventory.get(id).is_some_and(|own| theirs.lacks_outcome_of(own))
    };
    let has_taken = |new_owner: &&App| {
        let theirs = new_owner.record.inventory.get(id);
        theirs.is_some_and(|item| (item.is_written() || deletion.recorded_uid.is_none()) && !has_outcome_to_give(item))
            && !new_owner.saving.is_urgent()
    };
    if view
        .other_owner(id)
        .filter(has_taken)
        .is_some_and(|it| id.kind.is_foundation() || !awaits_successor(view, id, it))
    {
        return PruneAction::Release { has_moved: !id.kind.is_foundation() };
    }
    if let Ruling::Keep(reasons) = rule(deletion, &Facts::default()) {
        return PruneAction::Keep(reasons);
    }
    let Some(memo) = view.app.memos.deletions.get(id) else { return PruneAction::Unchecked };
    let reasons = match &memo.check {
        DeleteCheck::Refused(_) if !view.app.settings().prune => PruneAction::Keep(vec![Kept::PruneOff]),
        DeleteCheck::Refused(why) => PruneAction::Keep(vec![Kept::Unverified(why.clone())]),
        DeleteCheck::Facts(facts) => match rule(deletion, facts) {
            Ruling::Gone | Ruling::Foreign(_) => return PruneAction::Release { has_moved: false },
            // This permit is too old to use. The step that deletes gathers the facts again.
            Ruling::Permit(_) => return PruneAction::Delete,
            Ruling::Lacks(_) => return PruneAction::Unchecked,
            Ruling::Keep(reasons) => PruneAction::Keep(reasons),
            Ruling::Terminating(finalizers) => PruneAction::Keep(vec![Kept::Terminating { finalizers }]),
        },
    };
    if is_outdated(view, id, memo) { PruneAction::Unchecked } else { reasons }
}

fn is_outdated(view: &AppView, id: &ObjectId, memo: &DeleteMemo) -> bool {
    // The watch may report an object gone before its deletion is answered.
    let may_have_gone = (1..=3).contains(&memo.times_terminating) && memo.version.is_none();
    let is_in_use = matches!(&memo.check, DeleteCheck::Facts(facts) if facts.dependents.as_ref().is_some_and(|it| it.user.is_some()));
    let has_changed = may_have_gone
        || memo.version != view.world.live.get(id).map(|live| live.version)
        || (id.kind.is_foundation() || is_in_use) && memo.deletions != view.world.counts.deletions;
    if has_changed {
        view.mark_work_due();
    }
    let at = memo.at.monotonic;
    let life = if is_in_use { IN_USE_LIFE } else { CHECK_LIFE };
    has_changed && view.has_passed(at, CHECK_GAP) || view.world.role == Role::Writer && view.has_passed(at, life)
}
