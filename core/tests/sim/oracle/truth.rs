//! What is so, whatever any process believes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::Value;
use trueup_core::status::KeptObject;

use super::gates::Floor;
use super::holds::{CLUSTER, Holds};
use super::jobs::Runs;
use super::records::{Record, is_record};
use crate::api_server::{
    ApiServer, CRD, Change, DEPLOYMENT, JOB, Key, NAMESPACE, Request, has_condition, items, text, uid,
};
use crate::git::{App, Repository, key_of, stamp};
use crate::story::{Ask, Site};

#[derive(Default)]
pub struct Installation {
    pub repository: Repository,
    /// Those that are stored and can be read.
    pub records: BTreeMap<String, Rc<Record>>,
    pub holds: Holds,
    pub runs: Runs,
    pub floors: BTreeMap<String, Floor>,
    /// Every content that a stored record has begun.
    pub begun: BTreeSet<String>,
    /// When each object was first declared, and when it last got this installation's label.
    pub declared_at: BTreeMap<Key, u64>,
    pub labelled_at: BTreeMap<Key, u64>,
    /// Objects whose record is lost for good, which the manual says are no longer tracked.
    pub untracked: BTreeSet<Key>,
    /// When every record was last lost, the cluster's own included.
    pub lost_all_at: Option<u64>,
    /// When a new writer last began without some record that was lost.
    pub lost_memory_at: Option<u64>,
    /// The UIDs of all that it has applied. A restore may undo an adoption, and no precondition can tell.
    pub adopted: BTreeSet<String>,
}

pub struct Truth {
    /// In milliseconds.
    pub now: u64,
    pub server: ApiServer,
    pub sites: [Installation; 2],
    /// When each object was made, or last got or lost its annotation.
    pub protected_at: BTreeMap<Key, u64>,
    /// The Jobs that have succeeded, each with its stamp.
    pub succeeded: BTreeSet<(Key, String)>,
    /// The stamp with which each Job was created, by UID.
    first_stamps: BTreeMap<String, String>,
    /// The versions of objects that have ever been ready.
    pub ready: BTreeSet<(Key, String)>,
    /// The UIDs of objects that `forget` has let go.
    pub forgotten: BTreeSet<String>,
    /// The UIDs of objects that have been pruned.
    pub pruned: BTreeSet<String>,
}

pub fn is_foundation(key: &Key) -> bool {
    key.kind == NAMESPACE || key.kind == CRD
}

pub fn is_annotated(object: &Value) -> bool {
    object["metadata"]["annotations"]["trueup/prune"] == "false"
}

pub fn is_applied_by(object: &Value, site: Site) -> bool {
    let is_its = |entry: &Value| entry["manager"] == site.manager() && entry["operation"] == "Apply";
    items(&object["metadata"]["managedFields"]).iter().any(is_its)
}

pub fn is_owned_by(object: &Value, site: Site) -> bool {
    !object["metadata"]["labels"][site.label()].is_null() && is_applied_by(object, site)
}

/// Whether `live` has every field of `manifest`, with the same value. A Job's TTL is set only once it has ended.
pub fn is_subset(manifest: &Value, live: &Value) -> bool {
    let Value::Object(fields) = manifest else { return manifest == live };
    fields.iter().all(|(name, value)| name == "ttlSecondsAfterFinished" || is_subset(value, &live[name]))
}

impl Truth {
    pub fn new(server: ApiServer) -> Self {
        let (sites, protected_at, succeeded, first_stamps, ready, forgotten, pruned) = Default::default();
        Self { now: 0, server, sites, protected_at, succeeded, first_stamps, ready, forgotten, pruned }
    }

    pub fn site(&self, site: Site) -> &Installation {
        &self.sites[site as usize]
    }

    pub fn site_mut(&mut self, site: Site) -> &mut Installation {
        &mut self.sites[site as usize]
    }

    pub fn live(&self, key: &Key) -> Option<&Rc<Value>> {
        self.server.storage.get(key)
    }

    /// A wave is only an annotation, so it does not change what a Job has run.
    pub fn has_succeeded(&self, key: &Key, manifest: &Value) -> bool {
        let is_same = |ran: &str| ran.split(" in wave").next() == stamp(manifest).split(" in wave").next();
        self.succeeded.iter().any(|(job, ran)| job == key && is_same(ran))
    }

    /// Says whether there were edits to commit.
    pub fn commit(&mut self, site: Site) -> bool {
        let (now, own) = (self.now, self.site_mut(site));
        if !own.repository.commit(now) {
            return false;
        }
        let commit = own.repository.history.last().unwrap();
        for key in commit.apps.values().flat_map(|app| app.manifests.keys()) {
            own.declared_at.entry(key.clone()).or_insert(now);
        }
        // A rollback ends when its app leaves git.
        let departed = own.holds.apps.iter_mut().filter(|(name, _)| !commit.apps.contains_key(*name));
        departed.for_each(|(_, hold)| hold.rolled_back_to = None);
        own.forget_moved_hooks();
        true
    }

    /// The fields for which the server would refuse to apply the manifest, and whether each is only immutable.
    pub fn objections(&mut self, key: &Key, manifest: &Value, site: Site) -> Vec<bool> {
        let Some(path) = self.server.path_of(key) else { return Vec::new() };
        let answer = self.server.handle(&Request::apply(&path, manifest.clone(), site.manager()).with("dryRun", "All"));
        items(&answer.body["details"]["causes"]).iter().map(|it| text(&it["message"]).contains("immutable")).collect()
    }

    /// `author` is the installation whose request made the change, if any did.
    pub fn observe(&mut self, change: &Change, author: Option<Site>) {
        let (key, now) = (&change.key, self.now);
        let [before, after] = [&change.before, &change.after].map(|it| it.as_deref().unwrap_or(&Value::Null));
        if change.before.is_none() || is_annotated(before) != is_annotated(after) {
            self.protected_at.insert(key.clone(), now);
        }
        if change.after.is_some() && (key.kind != DEPLOYMENT || has_condition(after, "Available")) && key.kind != JOB {
            self.ready.insert((key.clone(), stamp(after).into()));
        }
        if key.kind == JOB && change.after.is_some() {
            // A stray apply may change the stamp, but not what the Job runs.
            let first = self.first_stamps.entry(uid(after).into()).or_insert_with(|| stamp(after).into());
            if has_condition(after, "Complete") {
                self.succeeded.extend([first.clone(), stamp(after).into()].map(|stamp| (key.clone(), stamp)));
            }
        }
        for site in Site::ALL {
            match (is_owned_by(before, site), is_owned_by(after, site)) {
                (false, true) => {
                    self.site_mut(site).labelled_at.insert(key.clone(), now);
                    self.site_mut(site).adopted.insert(uid(after).into());
                    self.forgotten.remove(uid(after));
                }
                (true, false) if author == Some(site) && change.after.is_some() => {
                    self.forgotten.insert(uid(after).into());
                }
                _ => {}
            }
            if key.kind == JOB {
                self.site_mut(site).observe_job(change, author == Some(site), now);
            } else if let Some(app) = Record::app_of(key).filter(|_| is_record(site, key)) {
                self.site_mut(site).observe_record(app, change.after.as_deref(), author.is_some());
            }
        }
    }

    /// etcd has gone back to what it held at the time `backed_up_at`.
    pub fn observe_restore(&mut self, backed_up_at: u64) {
        let now = self.now;
        self.protected_at = self.server.storage.all().map(|(key, _)| (key.clone(), now)).collect();
        for site in Site::ALL {
            let secrets = self.server.storage.of_kind("Secret", site.namespace());
            let read =
                |(key, secret): (&Key, &Rc<Value>)| Some((Record::app_of(key)?.into(), Record::read(secret)?.into()));
            let own = &mut self.sites[site as usize];
            own.records = secrets.filter_map(read).collect();
            own.runs.0.clear();
            own.floors.clear();
            own.holds.on_hold.retain(|_, since| *since < backed_up_at);
            own.labelled_at.values_mut().for_each(|at| *at = now);
            own.holds.apps.values_mut().filter(|it| it.changed_at >= backed_up_at).for_each(|it| it.make_unsure());
        }
        self.forgotten.clear();
    }

    pub fn observe_request(&mut self, site: Site, ask: Ask) {
        let (now, own) = (self.now, self.site_mut(site));
        match ask {
            // A record may be lost before the answer comes.
            Ask::Hold(app) => _ = own.holds.of(app),
            Ask::HoldAll => _ = own.holds.of(CLUSTER),
            Ask::Unhold(app) => _ = own.holds.on_hold.remove(app),
            Ask::UnholdAll => _ = own.holds.on_hold.remove(CLUSTER),
            Ask::Approve(app) => {
                let content = own.records[app].waiting.as_ref().and_then(|it| it.content.as_ref());
                own.holds.approvals.push((app.into(), content.map(|it| it.digest.clone()), now));
            }
            _ => {}
        }
        let Some(app) = subject(ask) else { return };
        own.holds.forgotten.extend(matches!(ask, Ask::Forget(_)).then(|| app.into()));
        own.holds.forgetting.extend(matches!(ask, Ask::Forget(_)).then(|| app.into()));
        let hold = own.holds.of(app);
        hold.changed_at = now;
        hold.rollbacks_asked += usize::from(matches!(ask, Ask::Rollback(_)));
        match ask {
            Ask::Suspend(_) | Ask::SuspendAll => hold.may_be_held = true,
            Ask::Rollback(_) => (hold.rolled_back_to, hold.may_be_held) = (None, true),
            _ => hold.make_unsure(),
        }
    }

    /// `is_done` is None if the person gave up. `commit` is the index of the commit in force when they asked.
    pub fn observe_answer(&mut self, site: Site, ask: Ask, is_done: Option<bool>, commit: usize) {
        let (now, own) = (self.now, self.site_mut(site));
        match (ask, is_done) {
            (Ask::Hold(app), Some(true)) if own.records.contains_key(app) => {
                _ = own.holds.on_hold.entry(app.into()).or_insert(now)
            }
            (Ask::Forget(app), Some(_)) => _ = own.holds.forgetting.remove(app),
            (Ask::HoldAll, Some(true)) => _ = own.holds.on_hold.entry(CLUSTER.into()).or_insert(now),
            _ => {}
        }
        let Some(app) = subject(ask) else { return };
        let has_stayed = own.repository.history[commit..].iter().all(|commit| commit.apps.contains_key(app));
        let (record, hold) = (own.records.get(app), own.holds.of(app));
        hold.changed_at = now;
        match (ask, is_done) {
            (Ask::Suspend(_), Some(true)) => hold.is_suspended = record.is_some(),
            (Ask::SuspendAll, Some(true)) => hold.is_suspended = true,
            (Ask::Rollback(_), Some(true)) if has_stayed => {
                hold.rolled_back_to = record.and_then(|it| Some(it.rollback.as_ref()?.to.digest.clone()));
            }
            (Ask::Resume(_) | Ask::ResumeAll, Some(_)) => hold.may_be_held = false,
            _ => {}
        }
    }

    /// `prune --yes` waives the reasons that the report lists.
    pub fn waive(&mut self, site: Site, app: Option<&str>, kept: &[KeptObject]) {
        for kept in kept.iter().filter(|kept| kept.prunable && app.is_none_or(|app| *app == *kept.app)) {
            let waiver = self.live(&key_of(&kept.object)).map(|live| (uid(live).to_owned(), kept.reason));
            self.site_mut(site).holds.waivers.extend(waiver);
            // The promise about Jobs holds only while their record lasts, and the person has asked to end that.
            self.site_mut(site).runs.0.remove(&key_of(&kept.object));
        }
    }
}

/// Whose hold a request changes.
fn subject(ask: Ask) -> Option<&'static str> {
    match ask {
        Ask::Suspend(app) | Ask::Resume(app) | Ask::Rollback(app) | Ask::Forget(app) => Some(app),
        Ask::SuspendAll | Ask::ResumeAll => Some(CLUSTER),
        _ => None,
    }
}

impl Installation {
    /// In another app, a hook is part of another release. Only a rename hands a release over, and only a whole one.
    fn forget_moved_hooks(&mut self) {
        let [.., old, new] = &self.repository.history[..] else { return };
        let is_released = |name: &str| {
            self.records.get(name).is_some_and(|it| it.is_released(&old.apps[name].content.digest.to_string()))
        };
        let is_handed_over = |name: &String| !new.apps.contains_key(name) && is_released(name);
        let has_returned = new.apps.keys().any(|name| !old.apps.contains_key(name) && self.records.contains_key(name));
        self.runs.0.retain(|key, run| {
            let stays = |name: &String| new.apps.get(name).is_some_and(|app| app.is_hook(key));
            // To an app that was there already, a hook of trueup's own comes as part of a change.
            let is_merged = |(name, app): (&String, &Rc<App>)| {
                app.spec.has_own_hooks && old.apps.get(name).is_some_and(|old| !old.is_hook(key))
            };
            !run.is_hook
                || !has_returned
                    && !new.declarers(key).any(is_merged)
                    && old.declarers(key).all(|(name, _)| stays(name) || is_handed_over(name))
        });
    }

    fn observe_job(&mut self, change: &Change, is_own_doing: bool, now: u64) {
        let key = &change.key;
        match (&change.before, &change.after) {
            (_, Some(job)) => self.runs.observe(key, job, now),
            (Some(job), None) if !is_own_doing && job["spec"]["ttlSecondsAfterFinished"].is_null() => {
                // Someone else deleted it: before its end was stored, which no one can then know, or to have a
                // failed Job tried again.
                let is_stored = self.records.values().any(|it| it.has_outcome(key, uid(job)));
                if !is_stored || !has_condition(job, "Complete") {
                    self.runs.0.remove(key);
                }
            }
            _ => {}
        }
    }

    fn observe_record(&mut self, app: &str, secret: Option<&Value>, is_own_doing: bool) {
        let old = match secret.and_then(Record::read) {
            Some(new) => self.records.insert(app.into(), new.into()),
            None => self.records.remove(app),
        };
        let new = self.records.get(app);
        let target = |record: &Rc<Record>| Some(record.rollback.as_ref()?.to.digest.clone());
        if old.as_ref().and_then(target) != new.and_then(target) {
            self.runs.allow_retries();
        }
        if new.is_none() && is_own_doing {
            self.holds.end_with_record(app);
        }
        match new {
            None if is_own_doing && !self.holds.forgetting.remove(app) => {}
            // The promise about Jobs holds only while their record lasts, and a person may end it with `forget`.
            None => self.runs.0.retain(|key, _| old.as_ref().is_none_or(|old| old.item(key).is_none())),
            Some(new) => {
                for (key, run) in &mut self.runs.0 {
                    run.is_end_recorded |= new.has_outcome(key, &run.uid);
                }
            }
        }
    }
}
