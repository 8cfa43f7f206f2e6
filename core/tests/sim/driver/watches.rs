//! Watches, as `src/cluster/watch.rs` runs them: a list, then a stream until it breaks.

use std::cell::RefCell;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use trueup_core::api::{ApiError, Query, WatchEvent};
use trueup_core::reconcile::{Event, WatchId};

use super::port::request_of;
use super::state::{Ending, Input, Pid, Simulation, Watcher, log};
use crate::api_server::{self, Key, Request, items, text};
use crate::story::Ask;

fn request_for(query: &Query) -> Request {
    Request { is_metadata_only: query.is_metadata_only, ..request_of(&query.call()) }
}

impl Simulation {
    /// Gives the task that lists.
    pub fn start_watch(&mut self, pid: Pid, id: WatchId, query: Query) -> LocalBoxFuture<'static, Ending> {
        self.process(pid).watchers.insert(id, Watcher { query: query.clone(), stream: None, is_due: false });
        let port = self.port.clone();
        async move {
            let events = RefCell::new(Vec::new());
            let tell = |event| {
                events.borrow_mut().push(event);
                ready(())
            };
            let version = query.list(&*port, tell).await;
            Ending::Listed(id, events.into_inner(), version)
        }
        .boxed_local()
    }

    pub fn take_list(&mut self, pid: Pid, id: WatchId, mut events: Vec<WatchEvent>, version: Result<String, ApiError>) {
        let Some(query) = self.process(pid).watchers.get(&id).map(|watcher| watcher.query.clone()) else { return };
        let (request, server) = (request_for(&query), &mut self.truth.server);
        let mut from = version.map(|version| version.parse().unwrap());
        // A watch from the version 0 starts with what there is.
        if query.skips_list {
            let list = server.handle(&request).body;
            events.extend(items(&list["items"]).iter().map(|it| WatchEvent::Present(query.typed(it.clone()))));
            from = Ok(server.storage.version());
        }
        let stream = from.and_then(|from| Ok((server.watch(&request).ok_or_else(not_served)?, from)));
        events.into_iter().for_each(|event| self.pass_on(pid, id, event));
        match stream {
            Ok(stream) => {
                self.process(pid).watchers.insert(id, Watcher { query, stream: Some(stream), is_due: true });
                let at = self.soon();
                self.tell(pid, at, Input::Deliver(id));
            }
            Err(error) => self.end_watch(pid, id, error),
        }
    }

    pub fn deliver(&mut self, pid: Pid, id: WatchId) {
        let (now, server, process) = (self.truth.now, &self.truth.server, self.processes.get_mut(&pid).unwrap());
        let Some(Watcher { query, stream: Some((watch, version)), is_due }) = process.watchers.get_mut(&id) else {
            return;
        };
        let lags = ["", &*query.kind].map(|kind| process.lags.get(kind).copied().unwrap_or(0));
        let behind_until = lags[0].max(lags[1]).max(process.cut_off_until);
        if behind_until > now {
            return self.tell(pid, behind_until, Input::Deliver(id));
        }
        if self.outage_until > now {
            return self.end_watch(pid, id, ApiError::unanswered("connection refused"));
        }
        let Some(events) = server.events_after(watch, *version) else { return self.end_watch(pid, id, expired()) };
        (*version, *is_due) = (server.storage.version().max(*version), false);
        let is_served = server.key_of(&query.path).is_some();
        let convert = |event: api_server::WatchEvent| match event.kind {
            "DELETED" => WatchEvent::Gone(query.typed(event.object)),
            _ => WatchEvent::Present(query.typed(event.object)),
        };
        events.into_iter().map(convert).collect::<Vec<_>>().into_iter().for_each(|event| self.pass_on(pid, id, event));
        if !is_served {
            self.end_watch(pid, id, ApiError::unanswered("the watch was closed early"));
        }
    }

    fn pass_on(&mut self, pid: Pid, id: WatchId, event: WatchEvent) {
        if let WatchEvent::Present(object) | WatchEvent::Gone(object) = &event {
            let (site, metadata) = (self.process(pid).knowledge.site, &object["metadata"]);
            let gone = if matches!(event, WatchEvent::Gone(_)) { " gone" } else { "" };
            log!(self, "{site:?}{pid} sees {}{gone} at {}", Key::of(object), text(&metadata["resourceVersion"]));
            self.notice_letter(pid, text(&metadata["name"]));
        }
        self.handle(pid, Event::Watch(id, event));
    }

    /// A request to resume or roll back runs hooks again once it reaches a writer.
    fn notice_letter(&mut self, pid: Pid, name: &str) {
        let site = self.process(pid).knowledge.site;
        let late = self.replicas(site).given_up.extract_if(.., |letter| letter.name == name).next();
        let letter = self.replicas(site).letter.as_ref().filter(|letter| letter.name == name).or(late.as_ref());
        if letter.is_some_and(|letter| matches!(letter.ask, Ask::Resume(_) | Ask::Rollback(_))) {
            self.truth.site_mut(site).runs.allow_retries();
        }
    }

    fn end_watch(&mut self, pid: Pid, id: WatchId, error: ApiError) {
        if let Some(watcher) = self.process(pid).watchers.remove(&id) {
            log!(self, "{pid}: the watch of {} ends: {error}", watcher.query.path);
            self.handle(pid, Event::Watch(id, WatchEvent::Failed(error)));
        }
    }

    /// Each stream of the process ends, once word of that can reach it.
    pub fn break_watches(&mut self, pid: Pid, error: &ApiError) {
        let process = self.process(pid);
        let cut_off_until = process.cut_off_until;
        let streams: Vec<_> = process.watchers.extract_if(.., |_, watcher| watcher.stream.is_some()).collect();
        for (id, _) in streams {
            let at = self.soon().max(cut_off_until);
            self.tell(pid, at, Input::Event(Box::new(Event::Watch(id, WatchEvent::Failed(error.clone())))));
        }
    }
}

pub fn expired() -> ApiError {
    ApiError { code: 410, ..ApiError::unanswered("too old resource version") }
}

fn not_served() -> ApiError {
    ApiError { code: 404, ..ApiError::unanswered("the server could not find the requested resource") }
}
