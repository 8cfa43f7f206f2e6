//! A request's way to the API server and back, with the rules of `src/cluster/connection.rs` and `slots.rs`.

use std::rc::Rc;

use serde_json::json;
use trueup_core::api::{ApiError, Call, HttpMethod, RequestClass};
use trueup_core::reconcile::Role;

use super::port::{Answer, answer_of, request_of, time_at};
use super::state::{Due, Exchange, Flight, Input, Pid, SECOND, Simulation, log};
use crate::api_server::{Key, Request, Response, is_terminating, text};
use crate::git::webhook_of;
use crate::oracle::{Invariant, Record, Verdict, Violation, is_record};
use crate::story::{Aim, Mishap, Site, Webhook};

const SHARED_SLOTS: usize = 32;
const RESERVED_SLOTS: usize = 4;
/// A request gives up its slot after this long.
const SLOW: u64 = 2 * SECOND;
const ATTEMPTS: u32 = 4;
const WEBHOOK_DELAY: u64 = 25 * SECOND;

fn failure(message: &str) -> Response {
    Response { code: 500, body: json!({"kind": "Status", "status": "Failure", "code": 500, "message": message}).into() }
}

fn describe(request: &Request, key: Option<&Key>) -> String {
    let verb = if request.is_apply() { "APPLY" } else { &request.method };
    let dry = if request.is_dry_run() { "dry " } else { "" };
    format!("{dry}{verb} {}", key.map_or(request.path.clone(), Key::to_string))
}

impl Simulation {
    /// The object that a request is about.
    fn target(&self, request: &Request) -> Option<Key> {
        let mut key = self.truth.server.key_of(&request.path)?;
        if request.method == "POST" {
            key.name = text(&request.body["metadata"]["name"]).into();
        }
        Some(key)
    }

    fn take_slot(&mut self, pid: Pid, exchange: &Exchange) -> bool {
        let (now, class) = (self.now(), exchange.call.class);
        let slots = &mut self.process(pid).slots;
        let taken = || slots.values().filter(|(_, since)| since + SLOW > now);
        let has_room = exchange.attempts > 0
            || taken().count() < SHARED_SLOTS
            || class != RequestClass::Change && taken().filter(|(other, _)| *other == class).count() < RESERVED_SLOTS;
        if has_room {
            slots.entry(exchange.id).or_insert((class, now));
        }
        has_room
    }

    fn take_mishap(&mut self, site: Site, request: &Request, is_write: bool, is_save: bool) -> Option<Mishap> {
        let own = match request.method.as_str() {
            _ if !is_write => Aim::Reads,
            _ if is_save => Aim::Saves,
            "DELETE" => Aim::Deletes,
            _ => Aim::Applies,
        };
        let (armed, applies) = (&mut self.replicas(site).armed, |aim: Aim| aim == own || aim == Aim::AnyRequest);
        let due = armed.iter().position(|(aim, skipped, _)| applies(*aim) && *skipped == 0).map(|it| armed.remove(it));
        armed.iter_mut().filter(|it| applies(it.0)).for_each(|(_, skipped, _)| *skipped = skipped.saturating_sub(1));
        due.map(|(.., mishap)| mishap)
    }

    pub fn send(&mut self, pid: Pid, mut exchange: Box<Exchange>) -> Verdict {
        let now = self.now();
        if !self.take_slot(pid, &exchange) {
            self.tell(pid, now + 100, Input::Send(exchange));
            return Ok(());
        }
        exchange.attempts += 1;
        let (process, is_write) = (&self.processes[&pid], exchange.call.is_write());
        let (sender, role) = (process.knowledge.clone(), process.role);
        if is_write && role != Role::Writer {
            return Invariant::ReaderWrote.broken(exchange.call.path);
        }
        let request = request_of(&exchange.call);
        let key = (request.method != "GET").then(|| self.target(&request)).flatten();
        let is_save = key.as_ref().is_some_and(|key| is_record(sender.site, key));
        if let Some(key) = key.as_ref().filter(|_| is_write && !is_save) {
            self.process(pid).steps.check_write(exchange.task, key)?;
        }
        let process = &self.processes[&pid];
        let error = exchange.call.withdrawal(time_at(now).monotonic).or_else(|| match () {
            () if is_write && process.fence <= now => Some(ApiError::unanswered("the Lease could not be renewed")),
            () if process.cut_off_until.max(self.outage_until) > now => {
                Some(ApiError::unanswered("connection refused"))
            }
            () => None,
        });
        if let Some(error) = error {
            log!(self, "{:?}{pid} does not send {}: {error}", sender.site, exchange.call.path);
            self.reply(pid, Some(exchange), Err(error), 0);
            return Ok(());
        }
        if request.method != "GET" {
            self.requests.push((now, describe(&request, key.as_ref())));
        }
        if let Some(app) = key.as_ref().filter(|_| is_write && is_save).and_then(Record::app_of) {
            Rc::make_mut(&mut self.process(pid).knowledge).note_sent(app, &request.body);
        }
        if is_write {
            key.filter(|_| !is_save).map_or(Ok(()), |key| self.truth.check_sending(&sender, &key, &request))?;
        }
        let mishap =
            (role == Role::Writer).then(|| self.take_mishap(sender.site, &request, is_write, is_save)).flatten();
        let exchange = Some(exchange);
        self.launch(Box::new(Flight {
            pid,
            sender,
            sent_at: now,
            request,
            is_write,
            mishap,
            exchange,
            is_admitted: false,
        }));
        Ok(())
    }

    fn launch(&mut self, mut flight: Box<Flight>) {
        let (pid, site, mut at) = (flight.pid, flight.sender.site, self.soon());
        if let Some(mishap) = flight.mishap {
            log!(self, "{site:?}{pid} {mishap:?} befalls {}", describe(&flight.request, None));
            // The process is restarted on its own host, or the standby waits for the Lease to run out.
            let pause = if self.rng.bool() { SECOND } else { 16 * SECOND };
            match mishap {
                Mishap::CrashBefore => return self.exit(pid, pause),
                Mishap::CrashAfter => self.exit(pid, pause),
                Mishap::ArrivesLate(seconds) => at += seconds * SECOND,
                Mishap::Strays(seconds) => {
                    self.reply(pid, flight.exchange.take(), Err(ApiError::unanswered("connection reset")), 0);
                    at += seconds * SECOND;
                }
                Mishap::OutlivesLease => {
                    self.process(pid).frozen_until = at + 40 * SECOND;
                    self.campaign_at(site, at);
                    at += 30 * SECOND;
                }
                Mishap::Refused | Mishap::ReplyLost | Mishap::ReplyLate(_) | Mishap::Raced(_) => {}
            }
            self.disturb(site, at);
        }
        self.schedule(at, Due::Arrival(flight));
    }

    fn webhook(&self, flight: &Flight, key: &Key) -> Option<Webhook> {
        let passing = self.webhooks.get(key).filter(|(_, until)| *until > self.now()).map(|(webhook, _)| *webhook);
        let is_subject = !flight.is_admitted && !["GET", "DELETE"].contains(&flight.request.method.as_str());
        is_subject.then(|| webhook_of(&flight.request.body).or(passing)).flatten()
    }

    pub fn arrive(&mut self, mut flight: Box<Flight>) -> Verdict {
        let (key, site) = (self.target(&flight.request), flight.sender.site);
        if let (Some(Mishap::Raced(hand)), Some(key)) = (flight.mishap, &key)
            && !key.name.is_empty()
            && !is_record(site, key)
            && !flight.is_admitted
        {
            self.meddle(hand, key);
        }
        let response = match key.as_ref().and_then(|key| self.webhook(&flight, key)) {
            _ if flight.mishap == Some(Mishap::Refused) => failure("etcdserver: leader changed"),
            Some(Webhook::Errors) => failure("admission webhook \"policy.example.test\" denied the request: it broke"),
            Some(Webhook::Unreachable) => {
                failure("Internal error occurred: failed calling webhook \"policy.example.test\": connection refused")
            }
            Some(Webhook::Hangs) => {
                flight.is_admitted = true;
                self.schedule(self.now() + WEBHOOK_DELAY, Due::Arrival(flight));
                return Ok(());
            }
            None => self.serve(&flight, key.as_ref())?,
        };
        let (answer, delay) = match flight.mishap {
            Some(Mishap::ReplyLost) => (Err(ApiError::unanswered("connection reset")), 0),
            Some(Mishap::ReplyLate(seconds)) => (answer_of(&response), seconds * SECOND),
            _ => (answer_of(&response), 0),
        };
        if delay > 0 {
            self.disturb(site, self.now() + delay);
        }
        if response.code == 500 {
            log!(self, "{site:?}{} {} -> 500", flight.pid, describe(&flight.request, key.as_ref()));
        }
        self.reply(flight.pid, flight.exchange, answer, delay);
        Ok(())
    }

    fn serve(&mut self, flight: &Flight, key: Option<&Key>) -> Result<Response, Violation> {
        let Flight { pid, sender, sent_at, request, .. } = flight;
        let written = key.filter(|key| flight.is_write && !is_record(sender.site, key));
        let before = written.and_then(|key| self.truth.live(key)).cloned();
        if request.method == "DELETE" && before.as_ref().is_some_and(|live| !is_terminating(live)) {
            let mut rehearsal = request.clone();
            rehearsal.body["dryRun"] = json!(["All"]);
            if self.truth.server.handle(&rehearsal).code == 200 {
                self.truth.check_delete(sender, *sent_at, written.unwrap())?;
            }
        }
        let saved = key.filter(|key| flight.is_write && is_record(sender.site, key)).and_then(Record::app_of);
        let old = saved.and_then(|app| self.truth.site(sender.site).records.get(app)).cloned();
        let response = self.truth.server.handle(request);
        let version = text(&response.body["metadata"]["resourceVersion"]);
        log!(self, "{:?}{pid} {} -> {} {version}", sender.site, describe(request, key), response.code);
        if flight.is_write && response.code < 300 {
            self.last_write = (self.now(), describe(request, key));
        }
        self.spread_changes(Some(sender.site));
        // A record that a fault has taken is erased all the same.
        let was_missing = request.method == "DELETE" && response.code == 404;
        if let Some(app) = saved.filter(|_| was_missing && flight.exchange.is_some()) {
            self.truth.site_mut(sender.site).holds.end_with_record(app);
        }
        if let Some(key) = key.filter(|key| is_record(sender.site, key) && (response.code < 300 || was_missing)) {
            // The sender of a stray write has given it up, and may have saved newer records since.
            if flight.exchange.is_some() {
                self.learn_records(*pid, key, request);
            }
            saved.map_or(Ok(()), |app| self.truth.check_requests(sender.site, app))?;
            saved.map_or(Ok(()), |app| self.truth.check_saved(sender.site, app, old.as_deref()))?;
        }
        if let Some(key) = written.filter(|_| request.is_apply() && response.code < 300) {
            self.truth.check_applied(sender, *sent_at, key, before.as_deref())?;
        }
        Ok(response)
    }

    /// A process knows the records that it loaded, and those that it has written since.
    fn learn_records(&mut self, pid: Pid, key: &Key, request: &Request) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if request.method == "GET" && process.reconciler.is_some() {
            return;
        }
        let stored = &self.truth.site(process.knowledge.site).records;
        let records = &mut Rc::make_mut(&mut process.knowledge).records;
        match Record::app_of(key) {
            _ if request.method == "GET" && request.is_metadata_only => {}
            Some(app) => match stored.get(app) {
                Some(record) => _ = records.insert(app.into(), record.clone()),
                None if request.method == "DELETE" => _ = records.remove(app),
                None => {}
            },
            None if key.name.is_empty() => records.extend(stored.clone()),
            None => {}
        }
    }

    fn reply(&mut self, pid: Pid, exchange: Option<Box<Exchange>>, mut answer: Answer, delay: u64) {
        let Some(exchange) = exchange else { return };
        let (mut at, deadline) = (self.soon() + delay, exchange.began_at + exchange.call.deadline.as_millis() as u64);
        if at > deadline && exchange.attempts == 1 {
            (at, answer) = (deadline, Err(ApiError::unanswered("the API server gave no answer in time")));
        }
        self.tell(pid, at, Input::Reply(exchange, answer));
    }

    /// Gives the task that can go on, unless a read is tried again first.
    pub fn take_reply(&mut self, pid: Pid, exchange: Box<Exchange>, answer: Answer) -> Option<u64> {
        let may_repeat = exchange.call.method == HttpMethod::Get
            && exchange.call.deadline >= Call::DEADLINE
            && exchange.attempts < ATTEMPTS
            && self.now() < exchange.began_at + Call::DEADLINE.as_millis() as u64 / 2;
        if may_repeat && answer.as_ref().is_err_and(ApiError::is_transient) {
            self.tell(pid, self.now() + (50 << exchange.attempts), Input::Send(exchange));
            return None;
        }
        self.process(pid).slots.remove(&exchange.id);
        exchange.answer.send(answer).ok().map(|()| exchange.task)
    }
}
