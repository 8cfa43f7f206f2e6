//! Takes in what watches and finished steps report.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::app::{Check, Diagnosis, SurveyMemo, TransientError};
use super::drift::{FIGHT_MEMORY, fight_pause, seal};
use super::ties::ObjectRelation;
use super::{Decision, DeleteCheck, Effect, HealthPolicy, LiveObject, Passed, Refusal, WatchState, World};
use crate::health::{StatusHint, later};
use crate::manifest::{Digest, GroupKind, ObjectId};
use crate::record::Outcome;
use crate::spec::AppName;
use crate::status::{Kept, Problem, Reason, State};

impl World {
    pub fn see(&mut self, object: &Value, now: Timestamp) {
        let id = ObjectId::of(object);
        let settings = self
            .ties
            .apps(&id, ObjectRelation::Holds)
            .next()
            .and_then(|name| self.apps.get(name))
            .map(|app| app.settings());
        let unheld = || HealthPolicy { rule: None, hint: self.hints.get(&id.kind).copied().unwrap_or_default() };
        let live = LiveObject::of(
            object,
            &self.identity,
            &settings.map_or_else(unheld, |settings| self.health_policy(settings, &id.kind)),
        );
        self.put_live(&id, Ok(live), now);
    }

    pub fn see_gone(&mut self, id: &ObjectId, version: u64, now: Timestamp) {
        self.put_live(id, Err(version), now);
    }

    /// A list has ended: what is not in it, and not newer, is gone.
    pub fn see_all(
        &mut self,
        kind: &GroupKind,
        version: u64,
        listed: &std::collections::BTreeSet<ObjectId>,
        now: Timestamp,
    ) {
        let absent = self.live.iter().filter(|(id, live)| id.kind == *kind && live.is_ok() && !listed.contains(id));
        for id in absent.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.put_live(&id, Err(version), now);
        }
        self.set_sight(kind, Some(WatchState::Current));
    }

    pub fn set_sight(&mut self, kind: &GroupKind, sight: Option<WatchState>) {
        if self.sights.get(kind) == sight.as_ref() {
            return;
        }
        let _ =
            if let Some(sight) = sight { self.sights.insert(kind.clone(), sight) } else { self.sights.remove(kind) };
        let concerned = self.apps.values().filter(|app| app.ties.iter().any(|(id, _)| id.kind == *kind));
        self.changes.apps.extend(concerned.map(|app| app.name.clone()));
        self.changes.news = true;
    }

    pub fn has_sight(&self, kind: &GroupKind) -> bool {
        self.sights.contains_key(kind)
    }

    pub fn set_hint(&mut self, kind: &GroupKind, hint: StatusHint) {
        self.hints.insert(kind.clone(), hint);
    }

    /// An object that some app expects, or its absence.
    pub fn see_expected(&mut self, id: &ObjectId, object: Option<&Value>) {
        let expects = |app: &&super::App| {
            app.settings().expect.iter().any(|it| self.expected_id(app.settings(), it).as_ref() == Some(id))
        };
        let apps: Vec<&super::App> = self.apps.values().map(|app| &**app).filter(expects).collect();
        let health_policy = apps.first().map(|app| self.health_policy(app.settings(), &id.kind)).unwrap_or_default();
        let names: Vec<AppName> = apps.iter().map(|app| app.name.clone()).collect();
        self.expected.insert(id.clone(), object.map(|object| LiveObject::of(object, &self.identity, &health_policy)));
        self.changes.apps.extend(names);
    }

    pub fn stop_expecting(&mut self, id: &ObjectId) {
        self.expected.remove(id);
        let expecting = self.apps.values().filter(|app| !app.settings().expect.is_empty());
        self.changes.apps.extend(expecting.map(|app| app.name.clone()));
    }

    /// One of a workload's pods has changed.
    pub fn cue(&mut self, name: &AppName, workload: &ObjectId) {
        if let Some(diagnosis) = self.apps.get_mut(name).and_then(|app| app.diagnoses.get_mut(workload)) {
            diagnosis.is_cued = true;
            self.changes.apps.insert(name.clone());
        }
    }

    pub fn begin_inquiry(&mut self, name: &AppName, inquiry: &super::DiagnoseRequest) {
        let Some(app) = self.apps.get_mut(name) else { return };
        app.is_inquiring = true;
        for (id, _) in &inquiry.objects {
            app.diagnoses.get_mut(id).into_iter().for_each(|diagnosis| diagnosis.is_cued = false);
        }
    }

    fn put_live(&mut self, id: &ObjectId, new: Result<LiveObject, u64>, now: Timestamp) {
        let version = new.as_ref().map_or_else(|version| *version, |live| live.version);
        let is_stale = match self.live.get(id) {
            Some(Ok(old)) => version < old.version,
            Some(Err(gone_at)) => version < *gone_at,
            None => false,
        };
        if is_stale && version != 0 {
            return;
        }
        let is_tracked = self.ties.apps(id, ObjectRelation::Holds).next().is_some();
        let old = if new.is_ok() || is_tracked {
            self.live.insert(id.clone(), new.map(Box::new))
        } else {
            self.live.remove(id)
        };
        let (old, new) = (old.and_then(Result::ok), self.live(id).cloned());
        let presence = |live: &LiveObject| (live.uid.clone(), live.generation, live.deleted_at);
        if id.kind.is_foundation() && old.as_deref().map(presence) != new.as_ref().map(presence) {
            self.changes.news = true;
            if id.is(GroupKind::CRD) && self.has_sight(&id.kind) {
                self.crd_changes.insert(id.clone(), now);
                self.epoch += 1;
            }
            if old.is_some() {
                self.changes.apps.extend(self.ties.apps(id, ObjectRelation::Implies).cloned());
            }
        }
        let targets = [old.and_then(|live| live.scales), new.and_then(|live| live.scales)];
        if targets[0] != targets[1] {
            for (target, is_tied) in
                targets.iter().zip([false, true]).filter_map(|(target, is_tied)| Some((target.as_ref()?, is_tied)))
            {
                // No app can have an autoscaler's full name, so this tie is the autoscaler's own.
                self.ties.set(target, ObjectRelation::Scales, &id.to_string().into(), is_tied);
                self.touch(target);
            }
        }
        self.touch(id);
    }

    pub fn absorb(&mut self, name: &AppName, effects: Vec<Effect>, now: Timestamp) {
        if !self.apps.contains_key(name) {
            return;
        }
        let earlier = self.app_mut(name).setback.take();
        for effect in effects {
            match effect {
                Effect::TransientError(problem) => {
                    let count = earlier.as_ref().map_or(0, |setback| setback.count) + 1;
                    self.app_mut(name).setback = Some(Box::new(TransientError { problem, at: now, count }));
                }
                effect => self.absorb_one(name, effect, now),
            }
        }
    }

    fn absorb_one(&mut self, name: &AppName, effect: Effect, now: Timestamp) {
        match effect {
            Effect::Checked { id, digest, result } => self.absorb_check(name, &id, digest, result, now),
            Effect::Applied { id, digest, live, ignored, warnings, withheld_ttl } => {
                let app = self.app_mut(name);
                let item = app.record.inventory.entry(id.clone()).or_default();
                if item.uid.as_deref() != Some(&live.uid) {
                    item.outcome = None;
                }
                (item.uid, item.applied, item.withheld_ttl) = (Some(live.uid.to_string()), Some(digest), withheld_ttl);
                item.fingerprint = seal(&live, &ignored);
                let _ = if warnings.is_empty() {
                    app.record.warnings.remove(&id)
                } else {
                    app.record.warnings.insert(id.clone(), warnings)
                };
                app.checks.remove(&digest);
                app.drifts.get_mut(&id).into_iter().for_each(|memo| memo.seen = None);
                app.saving.touch(false, now);
                if id.kind.group() == "rbac.authorization.k8s.io" {
                    self.rights_changed_at = Some(now);
                }
                self.epoch += 1;
                self.changes.news = true;
                self.put_live(&id, Ok(live), now);
            }
            Effect::Repaired { id, drift } => {
                self.repairs += 1;
                let memo = self.app_mut(name).drifts.entry(id).or_default();
                let goes_on = memo.managers == drift.managers
                    && now < later(memo.repaired_at, FIGHT_MEMORY + fight_pause(memo.repairs));
                (memo.repairs, memo.managers, memo.repaired_at) =
                    (if goes_on { memo.repairs + 1 } else { 1 }, drift.managers, now);
            }
            Effect::Verified { id, live, ignored, drift } => {
                let (app, sealed) = (self.app_mut(name), live.as_ref().map(|live| seal(live, &ignored)));
                match (drift, app.record.inventory.get_mut(&id), &live) {
                    (Some(drift), ..) => app.drifts.entry(id.clone()).or_default().seen = Some((sealed, drift)),
                    // This is not worth a write: a new process only checks once more.
                    (None, Some(item), Some(live)) => {
                        (item.fingerprint, item.uid) = (seal(live, &ignored), Some(live.uid.to_string()));
                        app.drifts.get_mut(&id).into_iter().for_each(|memo| memo.seen = None);
                    }
                    _ => {}
                }
                let known = self.live(&id).map_or(0, |live| live.version);
                self.put_live(&id, live.ok_or(known), now);
            }
            Effect::Unverifiable { id, live, ignored } => {
                self.absorb_one(name, Effect::Verified { id: id.clone(), live: Some(live), ignored, drift: None }, now);
                self.app_mut(name).drifts.entry(id).or_default().is_unverifiable = true;
            }
            Effect::Surveyed { id, survey } => {
                if matches!(survey, DeleteCheck::Gone | DeleteCheck::Held(Kept::Terminating { .. })) {
                    self.deletions += u64::from(survey == DeleteCheck::Gone);
                    self.changes.news = true;
                }
                let repeats = self.apps[name]
                    .surveys
                    .get(&id)
                    .filter(|memo| memo.survey == survey)
                    .map_or(0, |memo| memo.repeats + 1);
                let memo = SurveyMemo {
                    survey,
                    repeats,
                    at: now,
                    deletions: self.deletions,
                    version: self.live(&id).map(|live| live.version),
                };
                self.app_mut(name).surveys.insert(id, memo);
            }
            Effect::Diagnosed { id, live, finding } => {
                let diagnoses = &mut self.app_mut(name).diagnoses;
                let old = diagnoses.get(&id).filter(|old| old.generation == live.generation);
                let (rounds, is_cued) = old.map_or((0, false), |old| (old.rounds, old.is_cued));
                let (uid, version, generation) = (live.uid.clone(), live.version, live.generation);
                diagnoses.insert(
                    id.clone(),
                    Diagnosis { finding, at: now, uid, version, generation, rounds: rounds + 1, is_cued },
                );
                if let Some(Some(known)) = self
                    .expected
                    .get_mut(&id)
                    .filter(|known| known.as_ref().is_some_and(|it| it.version <= live.version))
                {
                    *known = live.clone();
                }
                if self.live(&id).is_some() && self.ties.has(&id, ObjectRelation::Holds, name) {
                    self.put_live(&id, Ok(live), now);
                }
            }
            Effect::ManifestsLost(digest) => self.lose_manifests(name, digest, now),
            Effect::Masker(digest, masker) => self.app_mut(name).masker = Some((digest, masker)),
            Effect::TtlReleased(id) => {
                let app = self.app_mut(name);
                app.record.inventory.entry(id).and_modify(|item| item.withheld_ttl = None);
                app.saving.touch(false, now);
            }
            Effect::Unlabelled(id) => drop(self.app_mut(name).record.inventory.remove(&id)),
            Effect::Saved(changes) => {
                self.app_mut(name).saving.done(changes);
                self.changes.news = true;
            }
            // The app may have come back to git meanwhile.
            Effect::Erased if self.apps[name].is_removed() && !self.apps[name].is_rendering => self.remove_app(name),
            Effect::Erased => {
                self.app_mut(name).is_forgotten = false;
                self.app_mut(name).saving.touch(true, now);
            }
            Effect::TransientError(_) => {}
        }
    }

    fn absorb_check(
        &mut self,
        name: &AppName,
        id: &ObjectId,
        digest: Digest,
        mut result: Result<Passed, Refusal>,
        now: Timestamp,
    ) {
        /// The server takes a moment to put a new schema or new rights in force.
        const SERVER_LAG: Duration = Duration::from_secs(3);
        if let Err(refusal) = &mut result {
            let (app, message) = (&self.apps[name], &refusal.problem.message);
            let words: HashSet<&str> = message
                .split(|c: char| !c.is_alphanumeric() && !"-.:".contains(c))
                .map(|word| word.trim_end_matches([':', '.']))
                .collect();
            let is_unapplied = |other: &ObjectId| app.record.inventory.get(other).is_none_or(|item| item.uid.is_none());
            let mut others = app
                .target()
                .into_iter()
                .flat_map(|content| &content.entries)
                .map(|entry| &entry.id)
                .filter(|other| *other != id);
            let names_absent =
                ["not found", "was found", "does not exist"].iter().any(|phrase| message.contains(phrase));
            refusal.is_wait |= names_absent && others.any(|other| words.contains(&*other.name) && is_unapplied(other));
            let is_recent = |at: Option<&Timestamp>| at.is_some_and(|at| now < later(*at, SERVER_LAG));
            let too_soon = if is_recent(self.catalog.crd_of(&id.kind).and_then(|crd| self.crd_changes.get(&crd))) {
                Some(Problem::new(Reason::WaitingForKind, "its CRD has only just changed"))
            } else {
                (message.contains("is forbidden: User") && is_recent(self.rights_changed_at.as_ref()))
                    .then(|| Problem::new(Reason::NotReady, "rights have only just changed"))
            };
            if let Some(problem) = too_soon.filter(|_| !refusal.is_wait) {
                *refusal = Refusal { problem: problem.about(id), is_wait: true };
            }
        }
        let epoch = self.epoch;
        let checks = &mut self.app_mut(name).checks;
        let failures = checks.get(&digest).map_or(0, |check| check.failures) + u32::from(result.is_err());
        checks.insert(digest, Check { result, at: now, epoch, failures });
    }

    /// Keeps what a decision found.
    pub fn conclude(&mut self, name: &AppName, decision: &mut Decision, now: Timestamp) {
        let Some(app) = self.apps.get_mut(name) else { return };
        let summary = |app: &super::App| {
            (app.is_judged, app.is_at_rest, app.report.as_ref().map(|report| (report.state, report.reason)))
        };
        let before = summary(app);
        (app.is_judged, app.is_at_rest, app.is_acknowledged) =
            (decision.is_judged, decision.is_at_rest, decision.is_acknowledged);
        // A check that takes a moment, such as after a scaling, should not make the state flicker.
        let is_a_moment = !decision.is_judged
            && app.is_up_to_date()
            && app.record.is_proven
            && app.setback.is_none()
            && app.report.is_some();
        if !is_a_moment && app.report.as_deref() != decision.report.as_ref() {
            app.report = decision.report.take().map(Arc::new);
        }
        if app.state() == Some(State::Healthy) && app.is_judged {
            (app.unwell_since, app.masker) = (None, None);
            app.checks.retain(|_, _| self.role == super::Role::Rehearsal);
            app.checks.shrink_to_fit();
        } else if app.record.is_proven && decision.is_unwell {
            app.unwell_since.get_or_insert(now);
        } else if decision.is_judged {
            app.unwell_since = None;
        }
        let after = summary(app);
        // Time spent waiting for another app is not this one's.
        if before.2 == Some((State::Blocked, Some(Reason::WaitingForApp)))
            && after.2.is_some_and(|(state, _)| state == State::Progressing)
        {
            app.changed_at = now;
        }
        self.changes.news |= before != after;
        self.epoch += u64::from(before.2 != after.2 && app.state() == Some(State::Healthy));
    }
}

/// The outcome that a live Job or Pod has reached by itself, if it needs no explaining.
pub fn success(live: &LiveObject) -> Option<Outcome> {
    (live.verdict.is_finished && !live.verdict.holds_app_back()).then_some(Outcome::Succeeded)
}
