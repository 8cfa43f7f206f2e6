//! Keeps the stored records and the world in sync. A writer stores what it knows, and a reader loads what is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::api::{LiveObject, RequestClass, WatchEvent};
use crate::manifest::{Json, ObjectId};
use crate::reconcile::interface::{Command, Job, StoreResult, Task};
use crate::reconcile::world::{Aspect, Lane, Role, World, effects};
use crate::record::{ClusterRecord, Record};
use crate::spec::AppName;
use crate::store::{Head, Store, StoreError};
use crate::time::{Instant, Now};

const RETRY: Duration = Duration::from_secs(1);
/// A one-shot run gives up saving the cluster's record after this many tries.
const MAX_FAILURES: u32 = 60;

/// The state of saving the cluster's own record.
#[derive(PartialEq)]
enum Saving {
    Idle,
    /// `is_outdated` if the stored record was found missing or damaged after this save began.
    Running {
        is_outdated: bool,
    },
    RetryAt(Instant),
}

pub struct Records {
    store: Arc<Store>,
    saving: Saving,
    failures: u32,
    /// Records that may have changed in the cluster, each with the resourceVersion that the watch showed.
    to_reread: BTreeMap<Head, u64>,
    /// Records that are being read. One read at a time keeps an old answer from following a new one.
    reading: BTreeSet<Head>,
    read_after: Instant,
    /// The watch has not finished its list. A listed record may be older than the known one, after a restore.
    is_listing: bool,
}

fn is_being_saved(world: &World, cluster: &Saving, head: &Head) -> bool {
    match head {
        Head::Cluster => matches!(cluster, Saving::Running { .. }),
        Head::App(app) => world.apps.get(app).is_some_and(|app| app.lanes.is_busy(Lane::Save)),
    }
}

/// Forces a record to be read again, whatever resourceVersion is known.
const ANY_VERSION: u64 = u64::MAX;

impl Records {
    pub fn new(store: Arc<Store>, world: &mut World, now: Now) -> Self {
        let (to_reread, reading, read_after) = Default::default();
        let records =
            Self { store, saving: Saving::Idle, failures: 0, to_reread, reading, read_after, is_listing: true };
        if world.role == Role::Writer {
            records.restore_chunks(world, now);
        }
        records
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let save = if let Saving::RetryAt(at) = self.saving { Some(at) } else { None };
        save.into_iter().chain(Some(self.read_after).filter(|at| *at != Instant::default())).min()
    }

    /// Whether the cluster's own record is stored as it is known.
    pub fn is_settled(&self, world: &World) -> bool {
        let is_stored = match &world.stored_cluster {
            Some(stored) => *stored == world.cluster,
            None => world.cluster == ClusterRecord::default(),
        };
        world.role != Role::Writer || is_stored && !matches!(self.saving, Saving::Running { .. })
    }

    pub fn poll(&mut self, world: &World, is_sweep: bool, now: Now, commands: &mut Vec<Command>) {
        if !is_sweep && self.next_wake().is_none_or(|at| now.monotonic < at) {
            return;
        }
        let mut run = |job: Job| commands.push(Command::Run(Task::new(RequestClass::Record, job)));
        if matches!(self.saving, Saving::RetryAt(at) if at <= now.monotonic) {
            self.saving = Saving::Idle;
        }
        if self.saving == Saving::Idle && !world.process.is_lease_lapsed && !self.is_settled(world) {
            self.saving = Saving::Running { is_outdated: false };
            run(Job::SaveCluster(self.store.clone(), world.cluster.clone()));
        }
        if self.read_after <= now.monotonic {
            self.read_after = Instant::default();
            self.reads(world).into_iter().for_each(run);
        }
    }

    /// A save's own watch event may come before its answer, so a read waits until no save is under way.
    fn reads(&mut self, world: &World) -> Vec<Job> {
        let is_free = |head: &Head| !self.reading.contains(head) && !is_being_saved(world, &self.saving, head);
        let due: Vec<(Head, u64)> = self.to_reread.extract_if(.., |head, _| is_free(head)).collect();
        let mut jobs = Vec::new();
        for (head, _) in due.into_iter().filter(|(head, seen)| self.store.version(head) < Some(*seen)) {
            self.reading.insert(head.clone());
            let store = self.store.clone();
            jobs.push(match (world.role, head) {
                (Role::Writer, Head::App(app)) if !world.apps.contains_key(&app) => Job::LoadApp(store, app),
                (Role::Writer, head) => Job::CheckRecord(store, head),
                (_, Head::App(app)) => Job::LoadApp(store, app),
                (_, Head::Cluster) => Job::LoadCluster(store),
            });
        }
        jobs
    }

    pub fn take_result(&mut self, world: &mut World, result: StoreResult, now: Now) -> Result<(), String> {
        let (head, read) = match result {
            StoreResult::ClusterSaved(saved) => return self.take_saved(world, saved, now),
            StoreResult::AppLoaded(app, loaded) => (Head::App(app.clone()), loaded.map(|it| take_app(world, &app, it))),
            StoreResult::ClusterLoaded(loaded) => (Head::Cluster, loaded.map(|it| take_cluster(world, it))),
            StoreResult::Checked(head, Ok(false)) => {
                self.write_again(world, &head, now);
                (head, Ok(()))
            }
            StoreResult::Checked(head, checked) => (head, checked.map(drop).map_err(StoreError::from)),
        };
        self.reading.remove(&head);
        match read {
            Err(StoreError::Api(error)) if error.is_transient() => {
                self.to_reread.insert(head, ANY_VERSION);
                self.read_after = now.monotonic + RETRY;
                Ok(())
            }
            read => read.map_err(|error| error.to_string()),
        }
    }

    fn take_saved(
        &mut self,
        world: &mut World,
        saved: Result<ClusterRecord, StoreError>,
        now: Now,
    ) -> Result<(), String> {
        match saved {
            Ok(record) => {
                world.stored_cluster = Some(record).filter(|_| self.saving == Saving::Running { is_outdated: false });
                (self.saving, self.failures) = (Saving::Idle, 0);
                world.changes.mark(Aspect::OtherApps);
            }
            Err(StoreError::Api(error))
                if world.process.is_lasting() || error.is_transient() && self.failures < MAX_FAILURES =>
            {
                tracing::warn!("the cluster's record cannot be saved: {error}");
                // The write may have landed all the same.
                world.stored_cluster = None;
                (self.saving, self.failures) = (Saving::RetryAt(now.monotonic + RETRY), self.failures + 1);
            }
            Err(error) => return Err(error.to_string()),
        }
        Ok(())
    }

    /// Notes that the watch on the records is about to list them again.
    pub fn expect_list(&mut self) {
        self.is_listing = true;
    }

    pub fn take_watch_event(&mut self, world: &mut World, event: &WatchEvent, now: Now) {
        if !world.process.watches_records() {
            return;
        }
        world.changes.mark(Aspect::Sweep);
        match event {
            WatchEvent::Present(secret) => self.note_present(world, secret),
            WatchEvent::Gone(secret) => match Head::of(secret) {
                Some(head) => self.note_gone(world, head, now),
                None if self.store.forget_chunks(|name| name == secret.name()) => self.restore_chunks(world, now),
                None => {}
            },
            WatchEvent::Listed(_, listed) => self.note_listed(world, listed, now),
            WatchEvent::Failed(_) => self.expect_list(),
            WatchEvent::Hint(_) => {}
        }
    }

    fn note_present(&mut self, world: &World, secret: &Value) {
        let Some(head) = Head::of(secret) else { return };
        let version = LiveObject::version_of(secret);
        // A restore may also have undone a save whose answer has yet to come.
        let may_be_restored =
            self.is_listing && (self.store.has_gone_back(&head, secret) || is_being_saved(world, &self.saving, &head));
        let pending_check = self.to_reread.entry(head).or_default();
        *pending_check = if may_be_restored { ANY_VERSION } else { version.max(*pending_check) };
    }

    fn note_gone(&mut self, world: &mut World, head: Head, now: Now) {
        match world.role {
            Role::Writer => self.write_again(world, &head, now),
            _ => drop(self.to_reread.insert(head, ANY_VERSION)),
        }
    }

    fn note_listed(&mut self, world: &mut World, listed: &BTreeSet<ObjectId>, now: Now) {
        self.is_listing = false;
        let names: BTreeSet<&str> = listed.iter().map(|id| &*id.name).collect();
        // A record that the list lacks may have been written after the list, so it is read again.
        let all = world.apps.keys().cloned().map(Head::App).chain([Head::Cluster]);
        let unanswered = all.filter(|head| is_being_saved(world, &self.saving, head));
        let missing = self.store.heads().into_iter().chain(unanswered).filter(|head| !names.contains(&*head.name()));
        self.to_reread.extend(missing.map(|head| (head, ANY_VERSION)));
        if self.store.forget_chunks(|name| !names.contains(name)) {
            self.restore_chunks(world, now);
        }
    }

    /// A writer that finds a record lost or damaged writes it again from memory.
    fn write_again(&mut self, world: &mut World, head: &Head, now: Now) {
        match head {
            Head::App(name) if world.apps.contains_key(name) => world.app_mut(name).saving.touch(true, now.monotonic),
            Head::App(_) => {}
            Head::Cluster => {
                world.stored_cluster = None;
                if let Saving::Running { is_outdated } = &mut self.saving {
                    *is_outdated = true;
                }
            }
        }
    }

    /// Missing chunks are written again where their content is in memory, and rendered again where it is not.
    fn restore_chunks(&self, world: &mut World, now: Now) {
        let mut lacking = Vec::new();
        for app in world.apps.values() {
            let all = app.record.contents().chain(app.asked_content()).map(|content| &content.manifests);
            let missing = all.filter(|packed| self.store.lacks_chunks(&app.name, packed));
            lacking.extend(missing.map(|packed| (app.name.clone(), packed.digest, packed.bytes.is_some())));
        }
        for (name, digest, is_in_memory) in lacking {
            match is_in_memory {
                true => world.app_mut(&name).saving.touch(true, now.monotonic),
                false => effects::lose_manifests(world, &name, digest, now),
            }
        }
    }
}

fn take_app(world: &mut World, name: &AppName, record: Option<Record>) {
    match (world.role, record) {
        // A restore from backup has brought the record back, or an earlier writer's save has landed late.
        (Role::Writer, Some(record)) if world.apps.get(name).is_none_or(|app| app.record.inventory.is_empty()) => {
            world.change_cluster_record(|cluster| {
                cluster.abandoned.extend(record.is_abandoned().then(|| name.clone()));
                // The faults were noted without this record's objects, so they must be worked out again.
                cluster.faults.clear();
            });
            world.set_record(name, record);
            world.changes.mark(Aspect::Contents);
        }
        (Role::Writer, _) => {}
        (_, Some(record)) => world.set_record(name, record),
        (_, None) => world.remove_app(name),
    }
}

fn take_cluster(world: &mut World, record: Option<ClusterRecord>) {
    world.cluster = record.unwrap_or_default();
    world.decide_all_again();
}
