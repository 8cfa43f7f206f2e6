//! Takes in what finished steps report.

use std::time::Duration;

use super::app::{App, Check, DeleteMemo, Diagnosis, Lane, Management, Memos, stored_fingerprint};
use super::changes::Aspect;
use super::live::{Observation, Source, Tick};
use super::observe::put;
use super::obstruction;
use super::process::Role;
use super::relations::ObjectRelation;
use super::state::World;
use crate::api::LiveObject;
use crate::deletion::Lookup;
use crate::health::Finding;
use crate::manifest::{Digest, ObjectId};
use crate::record::{HookRun, Item, Past, Record};
use crate::spec::AppName;
use crate::status::{Problem, Reason};
use crate::step::{DeleteCheck, Drift, Effect, Passed, Refusal, RefusalCause};
use crate::time::{Instant, Now};

/// The server takes a moment to put a new schema or new rights in force.
const SERVER_LAG: Duration = Duration::from_secs(3);

/// In a record with more objects than this, a daemon does not save for a repair's fingerprint alone. Until the next
/// save, a reader checks that object once more.
const LARGE_RECORD: usize = 200;

/// Takes in the effects of a step that began at the tick `began`, and frees its lane.
pub fn absorb(world: &mut World, name: &AppName, lane: Lane, began: Tick, effects: Vec<Effect>, now: Now) {
    let Some(app) = world.apps.get_mut(name) else { return };
    let errors =
        effects.iter().filter_map(|it| if let Effect::TransientError(problem) = it { Some(problem) } else { None });
    // The order of the replies must not change what is reported.
    let error = errors.min_by_key(|problem| &problem.object).cloned();
    if let Some(problem) = app.lanes.finish(lane, error, now.monotonic) {
        tracing::warn!(app = %name, "{}; trying again", problem.sentence());
    }
    match lane {
        Lane::Repair | Lane::Diagnose => world.changes.apps.insert_for(name, None),
        Lane::Change | Lane::Save => world.changes.apps.insert(name.clone()),
    }
    let mut step = FinishedStep { world, name, began, now };
    effects.into_iter().for_each(|effect| step.absorb(effect));
}

/// Notes that recorded manifests cannot be read. Those that git still has are rendered again.
pub fn lose_manifests(world: &mut World, name: &AppName, digest: Digest, now: Now) {
    let (is_writer, app) = (world.role == Role::Writer, world.app_mut(name));
    if app.memos.lost_manifests.contains(&digest) {
        return;
    }
    app.memos.lost_manifests.push(digest);
    let newest = app.record.last_desired().map(|content| content.digest);
    let is_useless = |past: &mut Past| past.content.manifests.digest == digest && Some(past.content.digest) != newest;
    if is_writer {
        app.record.history.retain_mut(|past| !is_useless(past));
        // A reader now needs the newest fingerprints, because it cannot dry-run the objects.
        app.saving.touch(true, now.monotonic);
    }
    world.changes.mark(Aspect::Contents);
}

/// Notes the UID and fingerprint of an object that matches what the app declares.
fn note_checked(item: &mut Item, live: &LiveObject, ignored: &[String]) {
    // A waiver was given for one object, and does not pass to a later one of that name.
    if item.uid.as_deref() != Some(&live.uid) {
        item.waived = Box::default();
    }
    (item.uid, item.fingerprint) = (Some(live.uid.to_string()), stored_fingerprint(live, ignored));
    item.rewrite_check = live.rewrite_check();
}

/// The digest under which an object's refusal is kept. A hook is applied under its run's mark instead.
fn entry_digest(record: &Record, id: &ObjectId, applied: Digest) -> Digest {
    let of_run = |run: &HookRun| {
        let mut entries = record.contents().flat_map(|content| &content.entries);
        entries.find(|it| it.hook().is_some() && it.id == *id && run.mark(it.digest) == applied).map(|it| it.digest)
    };
    record.hook_run.iter().chain(record.failure_run.as_deref()).find_map(of_run).unwrap_or(applied)
}

struct FinishedStep<'a> {
    world: &'a mut World,
    name: &'a AppName,
    began: Tick,
    now: Now,
}

impl FinishedStep<'_> {
    fn absorb(&mut self, effect: Effect) {
        let (name, now) = (self.name, self.now.monotonic);
        let is_lasting = self.world.process.is_lasting();
        let Some(app) = self.world.apps.get_mut(name) else { return };
        match effect {
            Effect::Checked { id, digest, result } => self.checked(&id, digest, result),
            Effect::Applied { id, digest, live, ignored, warnings, withheld_ttl } => {
                let was_listed = app.record.inventory.contains_key(&id);
                let item = app.record.inventory.entry(id.clone()).or_default();
                // The timeout is for what has been applied. A crash or an outage in mid-rollout must not use it up.
                let mut current = app.record.current.iter().flat_map(|it| &it.entries);
                if item.applied.is_none() && !app.record.is_proven && current.any(|it| it.digest == digest) {
                    app.record.applied_at = Some(self.now.wall);
                }
                let is_same_object = item.uid.as_deref() == Some(&live.uid);
                if !is_same_object {
                    item.outcome = None;
                }
                let is_repair = is_same_object && (item.applied, item.withheld_ttl) == (Some(digest), withheld_ttl);
                (item.applied, item.withheld_ttl) = (Some(digest), withheld_ttl);
                note_checked(item, &live, &ignored);
                let earlier = match warnings.is_empty() {
                    true => app.record.warnings.remove(&id),
                    false => app.record.warnings.insert(id.clone(), warnings.clone()),
                };
                app.memos.checks.remove(&entry_digest(&app.record, &id, digest));
                app.memos.deletions.remove(&id);
                let has_only_fingerprint = is_repair && earlier.unwrap_or_default() == warnings;
                if !(has_only_fingerprint && is_lasting && app.record.inventory.len() > LARGE_RECORD) {
                    app.saving.touch(false, now);
                }
                if !is_repair {
                    self.world.changes.apps.insert(name.clone());
                }
                if !was_listed {
                    self.world.reindex(name);
                }
                self.written(&id, live);
            }
            Effect::Repaired { id, drift } => {
                app.memos.drifts.entry(id).or_default().note_repair(drift.managers, now);
                self.world.counts.repairs += 1;
            }
            Effect::Verified { id, live, ignored, drift } => self.verified(&id, live, &ignored, drift),
            Effect::Unverifiable { id, live, ignored } => {
                app.memos.drifts.entry(id.clone()).or_default().is_unverifiable = true;
                self.verified(&id, Some(live), &ignored, None);
            }
            // No watch reports the end of an object that has lost its label.
            Effect::Missing(id) if self.world.live.get(&id).is_some_and(|live| !live.is_ours) => {
                put(self.world, &id, Observation::Absent(None), Source::Step(self.began), self.now)
            }
            Effect::DeleteChecked(id, check) => self.delete_checked(id, check),
            Effect::Diagnosed { id, live, finding } => self.diagnosed(&id, live, finding),
            Effect::Masker(digest, masker) => app.memos.masker = Some((digest, masker)),
            Effect::ManifestsLost(digest) => lose_manifests(self.world, name, digest, self.now),
            Effect::TtlReleased(id) => {
                app.record.inventory.entry(id).and_modify(|item| item.withheld_ttl = None);
                app.saving.touch(false, now);
            }
            Effect::Unlabelled(id) => {
                app.record.inventory.remove(&id);
                let is_still_in_git = app.management != Management::Forgotten;
                self.world.live.disown(&id, self.began);
                if is_still_in_git {
                    self.world.app_mut(name).saving.touch(true, now);
                    self.world.reindex(name);
                }
            }
            Effect::Saved(changes) => {
                app.saving.done(changes, now);
                self.world.changes.mark(Aspect::OtherApps);
            }
            Effect::Erased if app.is_removed() && !app.is_rendering && app.withheld.is_none() => {
                self.world.remove_app(name)
            }
            // The app has come back to git meanwhile.
            Effect::Erased => {
                app.management = Management::Managed;
                app.saving.touch(true, now);
                self.world.reindex(name);
            }
            Effect::Missing(_) | Effect::TransientError(_) => {}
        }
    }

    /// Gives the app, and marks it to look at this object again.
    fn app_for(&mut self, id: &ObjectId) -> Option<&mut App> {
        self.world.changes.apps.insert_for(self.name, Some(id));
        self.world.apps.get_mut(self.name).map(|app| &mut **app)
    }

    /// Takes in an object that is as this app declares it.
    fn confirm(&mut self, id: &ObjectId, live: LiveObject) {
        self.app_for(id).and_then(|app| app.memos.drifts.get_mut(id)).into_iter().for_each(|memo| memo.seen = None);
        // If the object has moved to another app meanwhile, that app must check it again.
        let is_owner = self.world.owner(id, self.name).is_none_or(|owner| owner == self.name);
        let source = if is_owner { Source::Check(self.began) } else { Source::Step(self.began) };
        put(self.world, id, Observation::Present(Box::new(live)), source, self.now);
    }

    fn written(&mut self, id: &ObjectId, live: LiveObject) {
        if id.kind.group() == "rbac.authorization.k8s.io" {
            self.world.counts.rights_changed_at = Some(self.now.monotonic);
        }
        self.note_cleared(id);
        self.world.counts.writes += 1;
        self.world.changes.mark(Aspect::OtherApps);
        self.confirm(id, live);
    }

    /// Notes when an object that blocked another was written or deleted.
    fn note_cleared(&mut self, id: &ObjectId) {
        let now = self.now.monotonic;
        if let Some(app) = self.app_for(id).filter(|app| app.memos.is_awaited(id)) {
            app.memos.cleared.insert(id.clone(), now);
        }
    }

    fn verified(&mut self, id: &ObjectId, live: Option<LiveObject>, ignored: &[String], drift: Option<Drift>) {
        let now = self.now.monotonic;
        let Some(app) = self.app_for(id) else { return };
        if live.as_ref().is_some_and(LiveObject::is_unwatched) {
            app.memos.drifts.entry(id.clone()).or_default().polled_at = Some(now);
        }
        match (drift, live) {
            (None, Some(live)) => {
                // This is not worth a save: a new process only checks once more.
                if let Some(item) = app.record.inventory.get_mut(id) {
                    note_checked(item, &live, ignored);
                }
                self.confirm(id, live);
            }
            (drift, live) => {
                let fingerprint = live.as_ref().map(|live| stored_fingerprint(live, ignored));
                app.memos.drifts.entry(id.clone()).or_default().seen = drift.map(|drift| (fingerprint, drift));
                let seen = live.map_or(Observation::Absent(None), |live| Observation::Present(Box::new(live)));
                put(self.world, id, seen, Source::Step(self.began), self.now);
            }
        }
    }

    fn delete_checked(&mut self, id: ObjectId, check: DeleteCheck) {
        let facts = if let DeleteCheck::Facts(facts) = &check { Some(facts) } else { None };
        let is_absent = facts.is_some_and(|facts| matches!(facts.object, Lookup::Absent));
        let is_terminating = facts.is_some_and(|facts| facts.is_terminating());
        if is_absent {
            self.note_cleared(&id);
            self.world.counts.deletions += 1;
            self.world.counts.writes += 1;
            // Until the watch catches up, the deleted object must not be reported as untracked.
            // A late apply may have made another of that name, so the UID must be the recorded or the checked one.
            let app = &self.world.apps[self.name];
            let checked = || Some(&app.memos.deletions.get(&id)?.check.object()?.uid);
            let deleted = app.record.inventory.get(&id).and_then(|item| item.uid.as_ref()).or_else(checked);
            if self.world.live.get(&id).zip(deleted).is_some_and(|(live, uid)| **uid == *live.uid) {
                self.world.live.disown(&id, self.began);
            }
        }
        if is_absent || is_terminating {
            self.world.changes.mark(Aspect::OtherApps);
        }
        let (deletions, version) = (self.world.counts.deletions, self.world.live.get(&id).map(|live| live.version));
        let memos = &mut self.world.app_mut(self.name).memos.deletions;
        let times_terminating =
            if is_terminating { memos.get(&id).map_or(0, |it| it.times_terminating) + 1 } else { 0 };
        memos.insert(id, DeleteMemo { check, at: self.now, deletions, times_terminating, version });
    }

    fn diagnosed(&mut self, id: &ObjectId, live: LiveObject, finding: Finding) {
        let at = self.now;
        let Some(diagnoses) = self.app_for(id).map(|app| &mut app.memos.diagnoses) else { return };
        let old = diagnoses.get(id).filter(|old| old.generation == live.generation);
        let (rounds, is_outdated) = old.map_or((1, false), |old| (old.rounds + 1, old.is_outdated));
        let (uid, version, generation) = (live.uid.clone(), live.version, live.generation);
        diagnoses.insert(id.clone(), Diagnosis { finding, at, uid, version, generation, rounds, is_outdated });
        if let Some(Some(known)) = self.world.live.expected.get_mut(id)
            && known.version <= version
        {
            *known = live.clone();
        }
        if self.world.live.get(id).is_some() && self.world.relations.has(id, ObjectRelation::Holds, self.name) {
            put(self.world, id, Observation::Present(Box::new(live)), Source::Step(self.began), self.now);
        }
    }

    fn checked(&mut self, id: &ObjectId, digest: Digest, result: Result<Passed, Refusal>) {
        let result = result.map_err(|refusal| self.as_wait(id, &refusal).unwrap_or(refusal));
        let (at, writes) = (self.now.monotonic, self.world.counts.writes);
        let Memos { checks, once_awaited, .. } = &mut self.world.app_mut(self.name).memos;
        once_awaited.extend(result.as_ref().err().into_iter().flat_map(Refusal::awaited).cloned());
        let failures = checks.get(&digest).map_or(0, |check| check.failures) + u32::from(result.is_err());
        checks.insert(digest, Check { result, at, writes, failures });
    }

    /// Turns a refusal into a wait, if its cause is about to end.
    fn as_wait(&self, id: &ObjectId, refusal: &Refusal) -> Option<Refusal> {
        let (world, app) = (&*self.world, self.world.apps.get(self.name)?);
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| self.now.monotonic.since(at) < SERVER_LAG);
        let is_to_come = |words: &[String]| {
            let mut others =
                app.target().into_iter().flat_map(|it| &it.entries).map(|it| &it.id).filter(|it| *it != id);
            let is_unapplied = |other: &ObjectId| app.record.inventory.get(other).is_none_or(|item| item.uid.is_none());
            others.any(|other| words.iter().any(|word| *word == *other.name) && is_unapplied(other))
        };
        let crd_change = world.catalog.crd_of(&id.kind).and_then(|crd| world.live.crd_changes.get(&crd).copied());
        let problem = match &refusal.cause {
            _ if refusal.is_wait => return None,
            RefusalCause::MissingObject(words) if is_to_come(words) => refusal.problem.clone(),
            RefusalCause::Obstructed(by) => {
                let wait = obstruction::wait_for(world, app, id, refusal, by);
                let lag = || {
                    Refusal::waiting(
                        Problem::new(Reason::NotReady, "the cluster's rules have only just changed").about(id),
                    )
                };
                return wait.or_else(|| by.iter().any(|it| is_recent(app.memos.cleared.get(it).copied())).then(lag));
            }
            _ if is_recent(crd_change) => Problem::new(Reason::WaitingForKind, "its CRD has only just changed"),
            RefusalCause::Forbidden if is_recent(world.counts.rights_changed_at) => {
                Problem::new(Reason::NotReady, "rights have only just changed")
            }
            _ => return None,
        };
        Some(Refusal::waiting(problem.about(id)))
    }
}
