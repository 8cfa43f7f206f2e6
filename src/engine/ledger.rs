//! The cluster's own record, and the requests that people send.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use trueup_core::api::WatchEvent;
use trueup_core::manifest::Json;
use trueup_core::plan::Role;
use trueup_core::record::{ClusterRecord, Request};
use trueup_core::store::{Mailbox, Store, StoreError};

use super::{Done, Engine};

pub struct Ledger {
    saved: Option<ClusterRecord>,
    is_saving: bool,
    failures: u32,
    pub retry_at: Option<Instant>,
    /// Requests that are being carried out, by their letter's name.
    open: Vec<(String, Request)>,
}

impl Ledger {
    pub fn new(saved: Option<ClusterRecord>) -> Self {
        Self { saved, is_saving: false, failures: 0, retry_at: None, open: Vec::new() }
    }

    pub fn has_record(&self) -> bool {
        self.saved.is_some()
    }

    pub fn saved(&self) -> Option<&ClusterRecord> {
        self.saved.as_ref()
    }
}

impl Engine {
    pub(super) fn is_ledger_settled(&self) -> bool {
        let is_saved = self
            .ledger
            .saved
            .as_ref()
            .map_or(self.world.cluster == ClusterRecord::default(), |saved| *saved == self.world.cluster);
        self.options.role != Role::Writer || is_saved && !self.ledger.is_saving
    }

    pub(super) fn keep_ledger(&mut self) {
        if self.options.role != Role::Writer {
            return;
        }
        self.release_removals();
        if let Some(revision) = self.rendering.settled_revision().filter(|revision| {
            self.world.cluster.proved.as_deref() != Some(revision)
                || self.world.cluster.revision.as_deref() != Some(revision)
        }) {
            let before = self.world.cluster.revision.clone();
            self.world.note_revision(&revision);
            self.has_changed |= before != self.world.cluster.revision;
        }
        if !self.is_ledger_settled() && !self.ledger.is_saving && self.ledger.retry_at.is_none() {
            self.ledger.is_saving = true;
            let (api, store, record) = (self.api.clone(), self.store.clone(), self.world.cluster.clone());
            self.tasks
                .spawn(async move { Done::ClusterSaved(store.save_cluster(&*api, &record).await.map(|()| record)) });
        }
        if self.is_ledger_settled() && self.world.dirty.is_empty() {
            for (letter, _) in
                self.ledger.open.extract_if(.., |(_, request)| self.world.has_carried_out(request)).collect::<Vec<_>>()
            {
                self.reply(letter, Some(Ok(())));
            }
        }
    }

    pub(super) fn take_cluster_saved(&mut self, saved: Result<ClusterRecord, StoreError>) -> Result<()> {
        self.ledger.is_saving = false;
        match saved {
            Ok(record) => (self.ledger.saved, self.ledger.failures) = (Some(record), 0),
            Err(StoreError::Api(error))
                if self.options.is_lasting || error.is_transient() && self.ledger.failures < 60 =>
            {
                tracing::warn!("the cluster's record cannot be saved: {error}");
                self.ledger.failures += 1;
                self.ledger.retry_at = Some(Instant::now() + Duration::from_secs(1));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Why a newer commit is not in force.
    pub fn set_notes(&mut self, notes: Vec<String>) {
        if self.world.cluster.notes != notes {
            self.world.cluster.notes = notes;
            (self.has_changed, self.schedule.is_sweep_wanted) = (true, true);
        }
    }

    pub fn carry_out(&mut self, request: &Request) -> Result<(), String> {
        (self.has_changed, self.schedule.is_sweep_wanted, self.watches.is_stale) = (true, true, true);
        self.is_fetch_wanted |= matches!(request, Request::Fetch | Request::Promote { .. });
        if *request == Request::Fetch { Ok(()) } else { self.world.carry_out(request, Timestamp::now()) }
    }

    /// With no answer, the letter is removed.
    fn reply(&mut self, letter: String, answer: Option<Result<(), String>>) {
        let mailbox = self.mailbox.clone();
        self.tasks.spawn(async move {
            let Some(answer) = answer else {
                mailbox.discard(&letter).await;
                return Done::Nothing;
            };
            while mailbox.answer(&letter, &answer).await.is_err_and(|error| error.is_transient()) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Done::Nothing
        });
    }

    pub(super) fn take_record_sighting(&mut self, sighting: WatchEvent) {
        match (self.options.role, sighting) {
            (Role::Writer, WatchEvent::Present(secret)) => self.open_letter(&secret),
            (Role::Writer, WatchEvent::Gone(secret)) => self.restore(&secret),
            (_, WatchEvent::Present(secret)) if self.store.knows(&secret) => {}
            (_, WatchEvent::Present(secret) | WatchEvent::Gone(secret)) => {
                let (api, store) = (self.api.clone(), self.store.clone());
                match Store::app_of(&secret) {
                    Some(app) => drop(
                        self.tasks.spawn(async move { Done::Reloaded(app.clone(), store.load_app(&*api, &app).await) }),
                    ),
                    None if secret.name() == "cluster" => {
                        drop(self.tasks.spawn(async move { Done::ClusterReloaded(store.load_cluster(&*api).await) }))
                    }
                    None => {}
                }
            }
            _ => {}
        }
    }

    fn open_letter(&mut self, secret: &Value) {
        let letter = secret.name().to_owned();
        match Mailbox::read(secret) {
            _ if self.ledger.open.iter().any(|(open, _)| *open == letter) => {}
            _ if Mailbox::is_expired(secret, Timestamp::now()) => self.reply(letter, None),
            None => {}
            Some(request) => match request.and_then(|request| self.carry_out(&request).map(|()| request)) {
                Ok(Request::Fetch) => self.reply(letter, None),
                Ok(request) => {
                    tracing::info!("carrying out a request: {}", serde_json::json!(request));
                    self.ledger.open.push((letter, request));
                }
                Err(why) => self.reply(letter, Some(Err(why))),
            },
        }
    }

    /// A record that someone deletes under a running writer is written again.
    fn restore(&mut self, secret: &Value) {
        self.store.forget_chunk(secret.name());
        match Store::app_of(secret).filter(|app| {
            self.world
                .apps
                .get(app)
                .is_some_and(|app| !app.is_removed() || !app.record.inventory.is_empty() && !app.is_forgotten)
        }) {
            Some(app) => self.world.app_mut(&app).saving.touch(true, Timestamp::now()),
            None if secret.name() == "cluster" => (self.ledger.saved, self.schedule.is_sweep_wanted) = (None, true),
            None => {}
        }
    }
}
