//! People's requests to the holder of the Lease, and its answers.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::api::{RequestClass, WatchEvent};
use crate::manifest::Json;
use crate::reconcile::interface::{Command, Job, Task};
use crate::reconcile::world::{Role, World, requests};
use crate::record::Request;
use crate::status::Attribution;
use crate::store::{Mailbox, SigningKey};
use crate::time::Now;

pub struct Inbox {
    mailbox: Mailbox,
    /// The names of the Secrets that have been read, as a watch may show one again before its answer lands.
    read: BTreeSet<String>,
    /// Requests that are being carried out, by the name of their Secret.
    open: Vec<(String, Request)>,
    outgoing: Vec<Command>,
}

impl Inbox {
    pub fn new(namespace: &str) -> Self {
        Self { mailbox: Mailbox::new(namespace), read: BTreeSet::new(), open: Vec::new(), outgoing: Vec::new() }
    }

    pub fn set_key(&mut self, key: Option<SigningKey>) {
        self.mailbox.key = key;
    }

    fn carry_out(
        &mut self,
        world: &mut World,
        request: &Request,
        asked: Attribution,
        name: Option<&str>,
        now: Now,
    ) -> Result<(), String> {
        if matches!(request, Request::Fetch | Request::Promote { .. }) {
            self.outgoing.push(Command::Fetch);
        }
        if *request == Request::Fetch { Ok(()) } else { requests::carry_out(world, request, asked, name, now) }
    }

    pub fn take_own(
        &mut self,
        world: &mut World,
        request: &Request,
        asked: Attribution,
        name: Option<&str>,
        now: Now,
    ) -> Result<(), String> {
        self.carry_out(world, request, asked, name, now)?;
        if matches!(request, Request::Prune { .. }) {
            requests::do_nothing_but_prune(world);
        }
        Ok(())
    }

    pub fn take_watch_event(&mut self, world: &mut World, event: &WatchEvent, now: Now) {
        match event {
            WatchEvent::Present(secret) if world.role == Role::Writer => self.take_secret(world, secret, now),
            WatchEvent::Gone(secret) => drop(self.read.remove(secret.name())),
            _ => {}
        }
    }

    fn take_secret(&mut self, world: &mut World, secret: &Value, now: Now) {
        let name = secret.name().to_owned();
        if Mailbox::is_expired(secret, now.wall) {
            return self.answer(name, None);
        }
        let Some(request) = Mailbox::read(secret).filter(|_| self.read.insert(name.clone())) else { return };
        let asked = self.mailbox.attribution(secret);
        let carried_out = request.and_then(|request| {
            requests::check_basis(world, &request, Mailbox::basis(secret), &name)?;
            self.carry_out(world, &request, asked, Some(&name), now).map(|()| request)
        });
        match carried_out {
            Ok(Request::Fetch) => self.answer(name, None),
            Ok(request) => {
                tracing::info!("carrying out a request: {}", request.encode());
                self.open.push((name, request));
            }
            Err(why) => self.answer(name, Some(Err(why))),
        }
    }

    /// Writes the answer to a request's Secret, or deletes the Secret if `answer` is None.
    fn answer(&mut self, name: String, answer: Option<Result<(), String>>) {
        let job = Job::Answer(self.mailbox.clone(), name, answer);
        self.outgoing.push(Command::Run(Task::new(RequestClass::Record, job)));
    }

    /// A request is answered once all that it changed is stored.
    pub fn sweep(&mut self, world: &World, is_cluster_saved: bool) {
        if is_cluster_saved && world.changes.apps.is_empty() {
            for (name, request) in
                self.open.extract_if(.., |(_, it)| requests::is_carried_out(world, it)).collect::<Vec<_>>()
            {
                let outcome = requests::outcome(world, &request, &name);
                self.answer(name, Some(outcome));
            }
        }
    }

    pub fn poll(&mut self, commands: &mut Vec<Command>) {
        commands.append(&mut self.outgoing);
    }
}
