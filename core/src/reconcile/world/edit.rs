//! Every way in which a decision changes a record.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::app::{App, Desired};
use super::changes::Aspect;
use super::relations::ObjectRelation;
use super::state::World;
use crate::manifest::{Digest, GroupKind, ObjectId};
use crate::record::{
    ChartTrace, Content, Entry, HookEvent, HookPhase, HookRun, Item, Obstacle, Outcome, Past, Record, Rollback, Soak,
    Waiting,
};
use crate::spec::AppName;
use crate::status::{Kept, Problem};
use crate::time::Now;

const HISTORY: usize = 4;
const MAX_SUPERSEDED: usize = 4;

#[derive(Debug)]
pub enum Edit {
    /// Holds back the change that git asks for, because a gate is not open.
    Withhold,
    /// Lets the withheld change through, and notes the pins that no earlier cluster has tried.
    Admit(Vec<String>),
    Wait(Option<Box<Waiting>>),
    /// Ends the holds and suspensions whose time is up, the cluster's too.
    EndPauses,
    Soak(Soak),
    UnwellSince(Option<Timestamp>),
    /// Fills in the commit of a record that settled before git had been read.
    Restamp,
    TakeSettings,
    LeftGit(bool),
    Defer(Option<Arc<Content>>),
    /// Stores the new inputs of a render that gave the same objects.
    UpdateInputs(Arc<Content>),
    /// Lists these objects in the inventory before they are written, so that a crash leaves no orphan.
    Track(Vec<(ObjectId, Digest)>),
    /// This content is now the current one. `is_released` if it has no post hooks to run.
    Begin {
        content: Arc<Content>,
        pending: Vec<(ObjectId, Digest)>,
        is_released: bool,
        is_renamed: bool,
    },
    /// Opens this sync wave. None means that every wave is done.
    OpenWave(Option<i32>),
    StartFailureHooks(HookRun),
    StartHooks {
        run: HookRun,
        next: Option<Arc<Content>>,
    },
    /// Ends the hook run, and records the release that is now installed.
    EndHooks(Option<Digest>),
    HookDeleted(ObjectId),
    /// Takes over another app's item for an object that has moved here.
    Inherit(ObjectId, Box<Item>),
    Finished(ObjectId, Outcome),
    Prove,
    RollBack {
        to: Arc<Content>,
        cause: Box<Problem>,
    },
    EndRollback,
    /// Git asks for the revision that a rollback has restored, so its Jobs are due.
    ConfirmRestored,
    Obstacle(Option<Box<Obstacle>>),
    /// Each object's reasons to be kept, which are none if it has come back to git.
    Keep(Vec<(ObjectId, Vec<Kept>)>),
    /// The cluster's record must list these kinds, so that they stay watched.
    NoteKinds(BTreeSet<GroupKind>),
    /// Stops waiting for objects of this kind to get a first status, until one of them has a status.
    NoteSilence(GroupKind),
    /// Drops these objects from the record, because they are gone or are another app's.
    Release {
        objects: Vec<ObjectId>,
        have_moved: bool,
    },
}

impl Edit {
    /// Whether the edit must wait for the change lane's running step, which could contradict it.
    pub fn conflicts_with_change_lane(&self) -> bool {
        !matches!(
            self,
            Self::Withhold
                | Self::Admit(_)
                | Self::Wait(_)
                | Self::Defer(_)
                | Self::EndPauses
                | Self::Soak(_)
                | Self::UnwellSince(_)
                | Self::Restamp
                | Self::TakeSettings
                | Self::UpdateInputs(_)
                | Self::Finished(..)
                | Self::Obstacle(_)
                | Self::NoteKinds(_)
                | Self::NoteSilence(_)
        )
    }

    /// The objects whose inventory items the edit resets or removes.
    pub fn objects(&self) -> Vec<&ObjectId> {
        match self {
            Self::Track(pending) | Self::Begin { pending, .. } => pending.iter().map(|(id, _)| id).collect(),
            Self::HookDeleted(id) | Self::Inherit(id, _) | Self::Finished(id, _) => vec![id],
            Self::Release { objects, .. } => objects.iter().collect(),
            _ => Vec::new(),
        }
    }
}

pub fn apply(world: &mut World, name: &AppName, edit: Edit, now: Now) {
    match &edit {
        Edit::NoteKinds(kinds) => {
            world.app_mut(name);
            return note_kinds(world, kinds.iter());
        }
        Edit::NoteSilence(kind) => {
            world.change_cluster_record(|cluster| cluster.silent_kinds.extend([kind.clone()]));
            return world.decide_all_again();
        }
        Edit::Track(pending) | Edit::Begin { pending, .. } => track(world, name, pending),
        Edit::Withhold | Edit::Admit(_) => return pass_gate(world, name, edit, now),
        Edit::EndPauses => end_cluster_pauses(world, now),
        Edit::StartHooks { run, .. } if run.event == HookEvent::Delete => {
            let skipping = apps_that_skip_delete_hooks(world, name);
            for other in &skipping {
                let app = world.app_mut(other);
                app.record.released = None;
                app.saving.touch(true, now.monotonic);
            }
            if skipping.contains(name) {
                return;
            }
        }
        Edit::Wait(_) => world.changes.mark(Aspect::OtherApps),
        _ => {}
    }
    let stamp = world.stamp(name, now);
    let app = world.app_mut(name);
    if matches!(edit, Edit::Begin { .. } | Edit::LeftGit(true)) {
        // A running repair would bring back content that is no longer wanted.
        app.lanes.cancel_repair();
    }
    let can_wait = matches!(edit, Edit::UpdateInputs(_) | Edit::HookDeleted(_)) && app.memos.lost_manifests.is_empty();
    app.saving.touch(!can_wait, now.monotonic);
    let is_in_line = app.record.is_settled() && !matches!(edit, Edit::TakeSettings | Edit::Restamp);
    let approval = app.has_change().then(|| app.approval().cloned());
    // The start or the end of a rollback changes the app's target.
    let may_need_watches = app.record.rollback.is_some() || matches!(edit, Edit::RollBack { .. });
    change_record(app, edit, now);
    // An approval is spent in the same save that begins its change.
    if let Some(approval) = approval.filter(|_| !app.has_change()) {
        (app.record.approval, app.record.waiting, app.record.before_change) = (approval.map(Box::new), None, None);
    }
    if !is_in_line && app.record.is_settled() {
        app.record.settled = Some(Box::new(stamp));
    }
    if may_need_watches {
        world.changes.mark(Aspect::WatchSet);
    }
    world.reindex(name);
}

/// In the middle of a rename, two apps have one release. If both then leave git, only the first runs its delete hooks.
/// Gives the apps that must skip theirs, now that the app `name` is about to begin.
fn apps_that_skip_delete_hooks(world: &World, name: &AppName) -> Vec<AppName> {
    // A default digest means that the release's post hooks have not ended.
    let Some(app) = world.apps.get(name).filter(|app| app.record.released.is_some_and(|it| it != Digest::default()))
    else {
        return Vec::new();
    };
    let hooks = |app: &App| -> Vec<Digest> {
        let entries = app.record.current.iter().flat_map(|content| &content.entries);
        entries.filter(|entry| entry.hook().is_some()).map(|entry| entry.digest).collect()
    };
    let has_it_too = |other: &&App| {
        other.record.released == app.record.released
            && other.name != *name
            && other.is_removed()
            && !other.is_passive()
            && world.can_affect(name, &other.name)
            && hooks(other) == hooks(app)
    };
    let others = world.active_apps().filter(has_it_too);
    // The other app may have begun just before a crash, which lost this app's save.
    let has_begun = |app: &App| app.record.hook_run.as_ref().is_some_and(|run| run.event == HookEvent::Delete);
    if !has_begun(app) && others.clone().any(has_begun) {
        return vec![name.clone()];
    }
    others.filter(|other| other.record.hook_run.is_none()).map(|other| other.name.clone()).collect()
}

/// Withholds or admits a change. No save is needed, because the record is saved when the rollout begins.
fn pass_gate(world: &mut World, name: &AppName, edit: Edit, now: Now) {
    let app = world.app_mut(name);
    if let Edit::Admit(untried) = edit {
        app.admit();
        app.record.untried = untried.into();
    } else {
        app.withhold();
        app.lanes.cancel_change();
    }
    (app.changed_at, app.status.is_judged, app.status.is_acknowledged) = (now.wall, false, false);
    world.cancel_deletions();
    world.reindex(name);
    [Aspect::OtherApps, Aspect::WatchSet, Aspect::Report].into_iter().for_each(|aspect| world.changes.mark(aspect));
}

pub(super) fn end_cluster_pauses(world: &mut World, now: Now) {
    if world.cluster.controls.pauses().any(|pause| pause.has_ended(now.wall)) {
        world.change_cluster_record(|cluster| cluster.controls.end_pauses(now.wall));
        for name in world.apps.keys().cloned().collect::<Vec<_>>() {
            world.app_mut(&name).changed_at = now.wall;
        }
    }
}

fn change_record(app: &mut App, edit: Edit, now: Now) {
    let record = &mut app.record;
    match edit {
        Edit::Wait(waiting) => record.waiting = waiting,
        Edit::EndPauses => {
            record.controls.end_pauses(now.wall);
            app.changed_at = now.wall;
        }
        Edit::Soak(soak) => record.soak = soak,
        Edit::UnwellSince(since) => record.unwell_since = since,
        Edit::TakeSettings => app.take_settings(),
        Edit::LeftGit(has_left) => {
            (record.has_left_git, record.obstacle, record.rollback, record.hook_run) = (has_left, None, None, None);
            record.failure_run = None;
            record.inventory.iter_mut().for_each(|(_, item)| item.waived = Box::default());
        }
        Edit::Defer(content) => record.deferred = content,
        Edit::UpdateInputs(new) => update_inputs(app, new),
        Edit::Withhold
        | Edit::Admit(_)
        | Edit::Restamp
        | Edit::Track(_)
        | Edit::NoteKinds(_)
        | Edit::NoteSilence(_) => {}
        Edit::Begin { content, is_released, is_renamed, .. } => {
            record.was_renamed = is_renamed;
            begin(app, content, is_released, now);
        }
        Edit::OpenWave(wave) => open_wave(app, wave, now),
        Edit::StartFailureHooks(run) => record.failure_run = Some(run.into()),
        Edit::StartHooks { run, next } => {
            if (run.phase, run.event) == (HookPhase::Post, HookEvent::Sync) {
                record.applied_at = Some(now.wall);
            }
            record.failure_run.take_if(|_| record.rollback.is_none());
            (record.hook_run, record.next) = (Some(run), next);
        }
        Edit::EndHooks(released) => (record.released, record.hook_run, record.next) = (released, None, None),
        Edit::HookDeleted(id) => {
            app.memos.deletions.remove(&id);
            record.inventory.entry(id).and_modify(|item| (item.uid, item.withheld_ttl) = (None, None));
        }
        Edit::Inherit(id, mut item) => {
            set_kept(&mut item, Vec::new());
            record.inventory.insert(id, *item);
        }
        Edit::Finished(id, outcome) => {
            if outcome == Outcome::Succeeded {
                restart_timeout(record, &id, now);
            }
            record.inventory.entry(id).and_modify(|item| item.outcome = Some(outcome));
        }
        Edit::Prove => {
            (record.is_proven, record.hook_run) = (true, None);
            // After a rollback, the soak time starts again, because the app was not Healthy in between.
            record.soak = if record.rollback.is_some() { Soak::Since(now.wall) } else { Soak::Unbroken };
            if let (Some(content), None) = (record.current.clone(), &record.rollback) {
                record.history.retain(|past| past.content.digest != content.digest);
                record.history.insert(0, Past { content, healthy_at: now.wall, approval: record.approval.clone() });
                record.history.truncate(HISTORY);
            }
        }
        Edit::RollBack { to, cause } => {
            record.rollback = record.current.clone().map(|from| Rollback { to, from, cause: Some(*cause) });
            record.obstacle = None;
        }
        Edit::EndRollback => (record.rollback, record.failure_run) = (None, None),
        Edit::ConfirmRestored => record.was_restored = false,
        Edit::Obstacle(obstacle) => record.obstacle = obstacle.map(|obstacle| *obstacle),
        Edit::Keep(objects) => {
            for (id, reasons) in objects {
                record.inventory.entry(id).and_modify(|item| set_kept(item, reasons));
            }
        }
        Edit::Release { objects, have_moved } => {
            for id in &objects {
                record.inventory.remove(id);
                record.warnings.remove(id);
                app.memos.deletions.remove(id);
                app.memos.diagnoses.remove(id);
            }
            // The release lives on under another name, so its delete hooks must not run.
            if have_moved && record.has_left_git {
                (record.released, record.hook_run) = (None, None);
            }
        }
    }
}

/// Gives the next hook the whole timeout, if the object that has succeeded is a hook of the run under way.
fn restart_timeout(record: &mut Record, id: &ObjectId, now: Now) {
    let applied = record.inventory.get(id).and_then(|item| item.applied);
    let mut entries = record.next.iter().chain(&record.current).flat_map(|content| &content.entries);
    let is_its_hook = |run: &&mut HookRun| entries.any(|it| it.id == *id && applied == Some(run.mark(it.digest)));
    let Some(run) = record.hook_run.as_mut().filter(is_its_hook) else { return };
    run.advanced = Some(now.wall);
    if run.phase == HookPhase::Post && run.event != HookEvent::Delete {
        record.applied_at = Some(now.wall);
    }
}

/// A waiver ends when its object comes back to git.
fn set_kept(item: &mut Item, reasons: Vec<Kept>) {
    let mut reasons = reasons.into_iter();
    (item.kept, item.also_kept) = (reasons.next(), reasons.collect());
    if item.kept.is_none() {
        item.waived = Box::default();
    }
}

fn update_inputs(app: &mut App, new: Arc<Content>) {
    for content in app.record.contents_mut().filter(|content| content.digest == new.digest) {
        let chart = new
            .chart
            .clone()
            .map(|chart| ChartTrace { release: content.release().unwrap_or(chart.release), ..*chart }.into());
        *content = Arc::new(Content { revision: content.revision.clone(), chart, ..(*new).clone() });
    }
    app.memos.masker = None;
    app.desired = Desired::Content(app.record.last_desired().cloned().unwrap_or(new));
}

fn begin(app: &mut App, content: Arc<Content>, is_released: bool, now: Now) {
    let record = &mut app.record;
    if is_released {
        (record.released, record.hook_run) = (content.release(), None);
    } else {
        // Something is installed, but until its post hooks end it is neither the old release nor the new.
        record.released = record.released.map(|_| Digest::default());
    }
    let declared: HashSet<_> = content.entries.iter().map(|entry| &entry.id).collect();
    for (id, item) in record.inventory.iter_mut() {
        // Waivers end with a new revision, because the person who gave them had not seen it.
        item.waived = Box::default();
        if declared.contains(id) {
            set_kept(item, Vec::new());
        }
    }
    record.was_damaged &= record.current.is_none();
    record.was_restored = record.rollback.is_some();
    // A rollback ignores waves.
    record.wave = content.first_wave().filter(|_| record.rollback.is_none());
    record.failure_run.take_if(|_| record.rollback.is_none());
    let mut superseded = std::mem::take(&mut record.superseded);
    superseded.splice(0..0, record.current.take().filter(|_| !record.is_proven));
    let is_live = |entry: &Entry| record.inventory.get(&entry.id).is_some_and(|it| it.applied == Some(entry.digest));
    superseded.retain(|old| record.wave.is_some() && old.digest != content.digest && old.entries.iter().any(is_live));
    record.superseded = superseded.into_iter().take(MAX_SUPERSEDED).collect();
    (record.current, record.next, record.obstacle) = (Some(content), None, None);
    (record.applied_at, record.is_proven) = (Some(now.wall), false);
    (record.unwell_since, app.status.unwell_since) = (None, None);
    app.memos.deletions.clear();
    app.memos.drifts.clear();
}

fn open_wave(app: &mut App, wave: Option<i32>, now: Now) {
    let record = &mut app.record;
    record.wave = wave;
    if wave.is_some() {
        record.applied_at = Some(now.wall);
        // The wave is dry-run again, because the earlier waves have changed the cluster since its first dry run.
        app.memos.checks.clear();
    } else {
        record.superseded.clear();
        record.hook_run.take_if(|run| run.phase == HookPhase::During);
    }
}

fn note_kinds<'a>(world: &mut World, kinds: impl Iterator<Item = &'a GroupKind>) {
    for kind in kinds {
        if !world.cluster.written_kinds.contains(kind) {
            world.cluster.written_kinds.insert(kind.clone());
            world.changes.mark(Aspect::WatchSet);
        }
    }
}

fn track(world: &mut World, name: &AppName, pending: &[(ObjectId, Digest)]) {
    note_kinds(world, pending.iter().map(|(id, _)| &id.kind));
    for (id, digest) in pending {
        // A finished Job that moves between apps must not run again.
        let item_of = |other: &AppName| world.apps.get(other).filter(|_| other != name)?.record.inventory.get(id);
        let is_finished = |item: &&Item| item.applied == Some(*digest) && item.outcome.is_some();
        let finished = world.relations.apps(id, ObjectRelation::Holds).filter_map(item_of).find(is_finished).cloned();
        let app = world.app_mut(name);
        app.memos.deletions.remove(id);
        let item = app.record.inventory.entry(id.clone()).or_default();
        match finished {
            Some(finished) => *item = finished,
            None => (item.applied, item.outcome) = (None, None),
        }
        set_kept(item, Vec::new());
    }
}
