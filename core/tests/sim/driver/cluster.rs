//! Tells everyone concerned of each change in the model.

use super::state::{Input, Simulation, log};
use crate::api_server::{CRD, Change, NAMESPACE, Request, Response, is_terminating, text};
use crate::oracle::is_record;
use crate::story::Site;

impl Simulation {
    /// A request from a person, which no fault touches.
    pub fn by_hand(&mut self, request: &Request) -> Response {
        let response = self.truth.server.handle(request);
        self.spread_changes(None);
        response
    }

    pub fn spread_changes(&mut self, author: Option<Site>) {
        for change in self.truth.server.storage.take_changes() {
            if author.is_none() {
                let what = change.after.as_ref().map_or("is gone".into(), |it| format!("has status {}", it["status"]));
                log!(self, "cluster: {} {what:.100} (version {})", change.key, change.version);
            }
            self.controllers.notice(&self.truth.server, &change);
            self.truth.observe(&change, author);
            self.wake_watchers(&change);
            Site::ALL.into_iter().for_each(|site| self.notice_own(site, &change));
        }
    }

    fn wake_watchers(&mut self, change: &Change) {
        let (mut woken, may_end_watches) = (Vec::new(), change.key.kind == CRD && change.after.is_none());
        for (pid, process) in &mut self.processes {
            for (id, watcher) in process.watchers.iter_mut().filter(|(_, watcher)| !watcher.is_due) {
                if watcher.stream.as_ref().is_some_and(|(watch, _)| may_end_watches || watch.covers(&change.key)) {
                    watcher.is_due = true;
                    woken.push((*pid, *id));
                }
            }
        }
        for (pid, id) in woken {
            let at = self.soon();
            self.tell(pid, at, Input::Deliver(id));
        }
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            self.audit_soon(pid);
        }
    }

    /// The Lease goes with its namespace, and a person reads the answer to their request.
    fn notice_own(&mut self, site: Site, change: &Change) {
        let (key, after) = (&change.key, change.after.as_deref());
        if key.kind == NAMESPACE && key.name == site.namespace() && after.is_some_and(is_terminating) {
            self.replicas(site).lease.iter_mut().for_each(|lease| lease.is_disturbed = true);
        }
        // What was saved while the namespace was terminating is lost too.
        if key.kind == NAMESPACE && key.name == site.namespace() && after.is_none() {
            self.risk(site, None, true);
        }
        let answer = after.map_or("", |secret| text(&secret["metadata"]["annotations"]["trueup/answer"]));
        if is_record(site, key) && !answer.is_empty() {
            self.end_request(site, &key.name, Some(answer.contains("\"Ok\"")));
        }
    }

    /// `is_done` is None if no answer came. The person deletes the request either way.
    pub fn end_request(&mut self, site: Site, name: &str, is_done: Option<bool>) {
        if let Some(letter) = self.replicas(site).letter.take_if(|letter| letter.name == name) {
            log!(self, "person: {:?} is done: {is_done:?}", letter.ask);
            self.truth.observe_answer(site, letter.ask, is_done, letter.commit);
            self.replicas(site).given_up.extend(is_done.is_none().then_some(letter));
        }
        let path = format!("/api/v1/namespaces/{}/secrets/{name}", site.namespace());
        self.by_hand(&Request::delete(&path, serde_json::Value::Null));
    }
}
