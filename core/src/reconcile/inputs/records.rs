//! Keeps the stored records and the world alike. A writer stores what it knows, and a reader loads what is stored.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::api::{RequestClass, WatchEvent};
use crate::manifest::Json;
use crate::plan::{Role, World};
use crate::reconcile::command::Command;
use crate::reconcile::event::StoreResult;
use crate::reconcile::task::{Job, Task};
use crate::record::ClusterRecord;
use crate::store::{Store, StoreError};
use crate::time::{Instant, Now};

const RETRY: Duration = Duration::from_secs(1);
/// A run that ends gives up on the cluster's record after this many tries.
const MAX_FAILURES: u32 = 60;

/// Of the cluster's own record.
#[derive(PartialEq)]
enum Saving {
    Idle,
    Running,
    RetryAt(Instant),
}

pub struct Records {
    store: Arc<Store>,
    saving: Saving,
    failures: u32,
    to_run: Vec<Job>,
}

impl Records {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, saving: Saving::Idle, failures: 0, to_run: Vec::new() }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn next_wake(&self) -> Option<Instant> {
        if let Saving::RetryAt(at) = self.saving { Some(at) } else { None }
    }

    /// Whether the cluster's own record is stored as it is known.
    pub fn is_settled(&self, world: &World) -> bool {
        let is_stored = match &world.stored_cluster {
            Some(stored) => *stored == world.cluster,
            None => world.cluster == ClusterRecord::default(),
        };
        world.role != Role::Writer || is_stored && self.saving != Saving::Running
    }

    /// `revision` is the commit that every app has been rendered at, if there is one.
    pub fn sweep(&mut self, world: &mut World, revision: Option<&str>) {
        if let Some(revision) = revision.filter(|_| world.role == Role::Writer) {
            world.note_revision(revision);
        }
    }

    pub fn poll(&mut self, world: &World, is_sweep: bool, now: Now, commands: &mut Vec<Command>) {
        let is_retry = self.next_wake().is_some_and(|at| at <= now.monotonic);
        if is_retry {
            self.saving = Saving::Idle;
        }
        if (is_sweep || is_retry) && self.saving == Saving::Idle && world.is_lease_held() && !self.is_settled(world) {
            self.saving = Saving::Running;
            self.to_run.push(Job::SaveCluster(self.store.clone(), world.cluster.clone()));
        }
        commands.extend(self.to_run.drain(..).map(|job| Command::Run(Task::new(RequestClass::Record, job))));
    }

    pub fn take_result(&mut self, world: &mut World, result: StoreResult, now: Now) -> Result<(), String> {
        match result {
            StoreResult::ClusterSaved(Ok(record)) => {
                (world.stored_cluster, self.saving, self.failures) = (Some(record), Saving::Idle, 0);
            }
            StoreResult::ClusterSaved(Err(StoreError::Api(error)))
                if world.is_lasting() || error.is_transient() && self.failures < MAX_FAILURES =>
            {
                tracing::warn!("the cluster's record cannot be saved: {error}");
                (self.saving, self.failures) = (Saving::RetryAt(now.monotonic + RETRY), self.failures + 1);
            }
            StoreResult::AppLoaded(name, Ok(Some(record))) => world.set_record(&name, record),
            StoreResult::AppLoaded(name, Ok(None)) => world.remove_app(&name),
            StoreResult::ClusterLoaded(Ok(record)) => {
                world.cluster = record.unwrap_or_default();
                world.changes.apps.extend(world.apps.keys().cloned());
            }
            StoreResult::ClusterSaved(Err(error))
            | StoreResult::AppLoaded(_, Err(error))
            | StoreResult::ClusterLoaded(Err(error)) => return Err(error.to_string()),
        }
        Ok(())
    }

    pub fn take_watch_event(&mut self, world: &mut World, event: WatchEvent, now: Now) {
        match (world.role, event) {
            (Role::Writer, WatchEvent::Gone(secret)) => self.restore(world, &secret, now),
            (Role::Writer, _) => {}
            (_, WatchEvent::Present(secret)) if self.store.knows(&secret) => {}
            (_, WatchEvent::Present(secret) | WatchEvent::Gone(secret)) => match Store::app_of(&secret) {
                Some(app) => self.to_run.push(Job::LoadApp(self.store.clone(), app)),
                None if secret.name() == "cluster" => self.to_run.push(Job::LoadCluster(self.store.clone())),
                None => {}
            },
            _ => {}
        }
    }

    /// A record that someone deletes under a running writer is written again.
    fn restore(&mut self, world: &mut World, secret: &Value, now: Now) {
        self.store.forget_chunk(secret.name());
        let app = Store::app_of(secret).and_then(|name| world.apps.get(&name));
        match app.filter(|app| !app.is_removed() || !app.record.inventory.is_empty() && !app.is_forgotten) {
            Some(app) => world.app_mut(&app.name.clone()).saving.touch(true, now.wall),
            None if secret.name() == "cluster" => (world.stored_cluster, world.changes.sweep) = (None, true),
            None => {}
        }
    }
}
