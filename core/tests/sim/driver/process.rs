//! One process: a reconciler, its tasks, and the loop that joins them, as in `src/engine/mod.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use trueup_core::reconcile::{Budget, Command, Event, LeaseState, Options, Reconciler, Role};
use trueup_core::status::State;

use super::lease::TRUSTED_FOR;
use super::port::{Demand, time_at};
use super::state::{Due, Ending, Exchange, Input, Pid, Process, SECOND, Simulation, log};
use crate::oracle::{Invariant, Knowledge, Steps, Suspicions, Verdict, Violation};
use crate::story::Site;

const MOST_IDLE_POLLS: u32 = 20;
const SOURCE_POLL: u64 = 60 * SECOND;
/// Repairs do not wait longer than this for git.
const FIRST_FETCH: u64 = 5 * SECOND;
/// Room for a slow examination, and for one that was under way before it.
const LONGEST_EXAMINATION: u64 = 3 * SECOND;

impl Simulation {
    pub fn start(&mut self, site: Site, role: Role) -> Result<Pid, Violation> {
        let (pid, now) = (self.next_serial(), self.now());
        log!(self, "{site:?}{pid} starts as {role:?}");
        let process = Process {
            role,
            reconciler: None,
            knowledge: Rc::new(Knowledge::new(site)),
            tasks: BTreeMap::new(),
            steps: Steps::default(),
            watchers: BTreeMap::new(),
            slots: BTreeMap::new(),
            examined: None,
            given_at: 0,
            team_listed: None,
            cancelled_renders: BTreeSet::new(),
            poll_at: None,
            idle_polls: 0,
            is_closing: false,
            started_at: now,
            fence: now + TRUSTED_FOR,
            has_lapsed: false,
            frozen_until: 0,
            cut_off_until: 0,
            lags: BTreeMap::new(),
            blind_until: 0,
            suspicions: Suspicions::default(),
            is_audit_due: false,
        };
        self.processes.insert(pid, process);
        if role == Role::Writer {
            self.take_lease(site, pid);
        }
        let (namespace, is_lasting) = (site.namespace().into(), role == Role::Writer);
        let (port, options) = (self.port.clone(), Options { role, namespace, is_lasting, timeout: None, only: None });
        let load = async move {
            Ending::Loaded(Reconciler::load(&*port, options, pid).await.map(Box::new).map_err(|it| it.to_string()))
        };
        let serial = self.next_serial();
        self.spawn(pid, serial, load.boxed_local())?;
        Ok(pid)
    }

    pub fn take_input(&mut self, pid: Pid, input: Input) -> Verdict {
        let now = self.now();
        let Some(process) = self.processes.get_mut(&pid) else { return Ok(()) };
        if process.frozen_until > now {
            let at = process.frozen_until;
            self.tell(pid, at, input);
            return Ok(());
        }
        match input {
            Input::Poll if process.poll_at.take_if(|at| *at <= now).is_some() => return self.poll(pid),
            Input::Poll => {}
            Input::Event(event) => self.handle(pid, *event),
            Input::Rendered(event, commit, apps) => self.take_rendered(pid, *event, commit, &apps),
            Input::PollSources => {
                self.handle(pid, Event::PollSources);
                self.tell(pid, now + SOURCE_POLL, Input::PollSources);
            }
            Input::Send(exchange) => return self.send(pid, exchange),
            Input::Reply(exchange, answer) => {
                return self.take_reply(pid, exchange, answer).map_or(Ok(()), |task| self.advance(pid, task));
            }
            Input::Alarm(task, alarm) => return alarm.send(()).map_or(Ok(()), |()| self.advance(pid, task)),
            Input::Deliver(id) => self.deliver(pid, id),
            Input::Renew => self.renew(pid),
            Input::Audit => return self.audit(pid),
            Input::Exit => self.exit(pid, SECOND),
        }
        Ok(())
    }

    fn spawn(&mut self, pid: Pid, task: u64, future: LocalBoxFuture<'static, Ending>) -> Verdict {
        self.process(pid).tasks.insert(task, future);
        self.advance(pid, task)
    }

    fn advance(&mut self, pid: Pid, task: u64) -> Verdict {
        let (port, now) = (self.port.clone(), self.now());
        let Some(future) = self.process(pid).tasks.get_mut(&task) else { return Ok(()) };
        let (ending, demands) = port.advance(future.as_mut());
        for demand in demands {
            match demand {
                Demand::Send(call, answer) => {
                    let exchange =
                        Exchange { id: self.next_serial(), task, call: *call, answer, attempts: 0, began_at: now };
                    self.tell(pid, now, Input::Send(Box::new(exchange)));
                }
                Demand::Sleep(pause, alarm) => {
                    self.tell(pid, now + pause.as_millis() as u64, Input::Alarm(task, alarm))
                }
            }
        }
        let Some(ending) = ending else { return Ok(()) };
        self.process(pid).tasks.remove(&task);
        self.process(pid).steps.end(task);
        if self.process(pid).knowledge.saving.contains_key(&task) {
            Rc::make_mut(&mut self.process(pid).knowledge).saving.remove(&task);
        }
        match ending {
            Ending::Loaded(Ok(reconciler)) => self.begin(pid, reconciler),
            Ending::Loaded(Err(why)) => self.abort(pid, why),
            Ending::Event(event) => self.handle(pid, *event),
            Ending::Listed(id, events, version) => self.take_list(pid, id, events, version),
        }
        Ok(())
    }

    fn begin(&mut self, pid: Pid, reconciler: Box<Reconciler>) {
        let (now, process) = (self.now(), self.process(pid));
        process.reconciler = Some(reconciler);
        if process.role != Role::Writer {
            return self.handle(pid, Event::NoRepository);
        }
        let (site, gives_up_at) = (process.knowledge.site, process.started_at + FIRST_FETCH);
        if process.has_lapsed {
            self.handle(pid, Event::Lease(LeaseState::Lapsed));
        }
        self.poll_by(pid, now);
        self.tell(pid, gives_up_at, Input::Event(Box::new(Event::NoRepository)));
        self.tell(pid, now + SOURCE_POLL, Input::PollSources);
        let at = self.soon();
        self.schedule(at, Due::Fetch(site));
    }

    fn abort(&mut self, pid: Pid, why: String) {
        log!(self, "{pid} gives up: {why}");
        let site = self.process(pid).knowledge.site;
        self.replicas(site).last_abort = why;
        self.exit(pid, 4 * SECOND);
    }

    fn poll(&mut self, pid: Pid) -> Verdict {
        let (now, process) = (time_at(self.now()), self.process(pid));
        let (site, reconciler) = (process.knowledge.site, process.reconciler.as_mut().unwrap());
        let commands = reconciler.poll(now, Budget::default());
        let is_idle = commands.iter().all(|it| matches!(it, Command::ReportChanged | Command::Announce(_)))
            && reconciler.next_wake().is_some_and(|at| at <= now.monotonic);
        process.idle_polls = if is_idle { process.idle_polls + 1 } else { 0 };
        if process.idle_polls > MOST_IDLE_POLLS {
            return Invariant::Spins.broken("its decisions never come to an end");
        }
        if process.is_closing && reconciler.is_closed() {
            self.exit(pid, SECOND);
            return Ok(());
        }
        if let Some(at) = reconciler.next_wake() {
            self.poll_by(pid, at.0.as_nanos().div_ceil(1_000_000).min(u64::MAX.into()) as u64);
        }
        for command in commands {
            match command {
                Command::Run(task) => {
                    log!(self, "{site:?}{pid} runs {}", task.name());
                    let (serial, port, process) = (self.next_serial(), self.port.clone(), self.process(pid));
                    process.steps.begin(serial, &task, process.has_lapsed)?;
                    if let Some(app) = task.app().filter(|_| task.saves_record()) {
                        Rc::make_mut(&mut process.knowledge).saving.insert(serial, app.into());
                    }
                    let run = async move { Ending::Event(Box::new(task.run(&*port).await)) };
                    self.spawn(pid, serial, run.boxed_local())?;
                }
                Command::StartWatch(id, query) => {
                    let (list, serial) = (self.start_watch(pid, id, query), self.next_serial());
                    self.spawn(pid, serial, list)?;
                }
                Command::StopWatch(id) => _ = self.process(pid).watchers.remove(&id),
                Command::Examine(examination) => self.examine(pid, examination),
                Command::Render(request) => self.render(pid, request),
                Command::CancelRender(serial) => _ = self.process(pid).cancelled_renders.insert(serial),
                Command::ReadPeer(read) => self.read_staging(pid, read),
                Command::Fetch => self.schedule(self.now(), Due::Fetch(site)),
                Command::Announce(it) => {
                    log!(self, "{site:?}{pid} says {} is {}: {}", it.name, it.verdict(), it.sentence())
                }
                Command::ReportChanged => self.audit_soon(pid),
                Command::Abort(why) => {
                    self.abort(pid, why);
                    break;
                }
            }
        }
        Ok(())
    }

    /// The program shows no report while the Lease has lapsed.
    fn audit(&mut self, pid: Pid) -> Verdict {
        let (now, process) = (self.truth.now, self.processes.get_mut(&pid).unwrap());
        process.is_audit_due = false;
        let (Some(reconciler), Some(given)) = (&process.reconciler, &process.knowledge.commit) else { return Ok(()) };
        // A commit is in force once it has been examined, or should have been.
        let is_examining = process.examined.as_ref().is_none_or(|it| it.index != given.index)
            && now <= process.given_at.max(process.blind_until) + LONGEST_EXAMINATION;
        let commit = if is_examining { process.examined.as_ref() } else { Some(given) };
        let is_excused = process.fence <= now || process.blind_until > now || process.is_closing;
        if is_excused {
            process.suspicions = Suspicions::default();
        } else if let Some(commit) = commit {
            let mut report = reconciler.report();
            // The writer has not been given what git has for an app that its generator does not list.
            let teams = commit.apps.iter().filter(|(_, app)| app.spec.is_teams).map(|(name, _)| name);
            let unlisted: Vec<_> = teams.skip(process.team_listed.map_or(usize::MAX, usize::from)).collect();
            report.apps.retain(|app| !unlisted.iter().any(|name| ***name == *app.name));
            // Held is judged by the stored record.
            report.apps.retain(|app| app.state != State::Held || !process.knowledge.is_saving(&app.name));
            self.truth.check_health(process.knowledge.site, commit, &report, &mut process.suspicions)?;
        }
        if is_excused || is_examining || !process.suspicions.is_empty() {
            self.audit_soon(pid);
        }
        Ok(())
    }
}
