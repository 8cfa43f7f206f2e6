//! People's requests to the holder of the Lease, and its answers.

use crate::api::{RequestClass, WatchEvent};
use crate::manifest::Json;
use crate::plan::{Role, World};
use crate::reconcile::command::Command;
use crate::reconcile::task::{Job, Task};
use crate::record::Request;
use crate::store::Mailbox;
use crate::time::Now;

pub struct Inbox {
    mailbox: Mailbox,
    /// Requests that are being carried out, by the name of their Secret.
    open: Vec<(String, Request)>,
    outgoing: Vec<Command>,
}

impl Inbox {
    pub fn new(namespace: &str) -> Self {
        Self { mailbox: Mailbox::new(namespace), open: Vec::new(), outgoing: Vec::new() }
    }

    fn carry_out(&mut self, world: &mut World, request: &Request, now: Now) -> Result<(), String> {
        if matches!(request, Request::Fetch | Request::Promote { .. }) {
            self.outgoing.push(Command::Fetch);
        }
        if *request == Request::Fetch { Ok(()) } else { world.carry_out(request, now.wall) }
    }

    pub fn take_own(&mut self, world: &mut World, request: &Request, now: Now) -> Result<(), String> {
        self.carry_out(world, request, now)?;
        if matches!(request, Request::Prune { .. }) {
            world.leave_alone_all_but_prunings();
        }
        Ok(())
    }

    pub fn take_watch_event(&mut self, world: &mut World, event: &WatchEvent, now: Now) {
        let (WatchEvent::Present(secret), Role::Writer) = (event, world.role) else { return };
        let name = secret.name().to_owned();
        match Mailbox::read(secret) {
            _ if self.open.iter().any(|(open, _)| *open == name) => {}
            _ if Mailbox::is_expired(secret, now.wall) => self.answer(name, None),
            None => {}
            Some(request) => match request.and_then(|request| self.carry_out(world, &request, now).map(|()| request)) {
                Ok(Request::Fetch) => self.answer(name, None),
                Ok(request) => {
                    tracing::info!("carrying out a request: {}", serde_json::json!(request));
                    self.open.push((name, request));
                }
                Err(why) => self.answer(name, Some(Err(why))),
            },
        }
    }

    /// With no answer, the request is removed.
    fn answer(&mut self, name: String, answer: Option<Result<(), String>>) {
        let job = Job::Answer(self.mailbox.clone(), name, answer);
        self.outgoing.push(Command::Run(Task::new(RequestClass::Record, job)));
    }

    /// A request is answered once all that it changed is stored.
    pub fn sweep(&mut self, world: &World, is_cluster_saved: bool) {
        if is_cluster_saved && world.changes.apps.is_empty() {
            for (name, _) in self.open.extract_if(.., |(_, it)| world.has_carried_out(it)).collect::<Vec<_>>() {
                self.answer(name, Some(Ok(())));
            }
        }
    }

    pub fn poll(&mut self, commands: &mut Vec<Command>) {
        commands.append(&mut self.outgoing);
    }
}
