//! Everything that a simulation holds. The other files of this folder act on it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use trueup_core::api::{ApiError, Call, Query, RequestClass, WatchEvent};
use trueup_core::reconcile::{Event, Reconciler, Role, WatchId};

use super::port::{Answer, Port, time_at};
use crate::api_server::{ApiServer, Controllers, Key, Request, Snapshot, Watch};
use crate::git::Commit;
use crate::oracle::{Knowledge, Steps, Suspicions, Truth};
use crate::story::{Aim, Ask, Mishap, Site, Webhook};

/// Times are in milliseconds from the start.
pub const SECOND: u64 = 1000;

pub type Pid = u64;

/// Adds a line to the log, if one is kept.
macro_rules! log {
    ($simulation:expr, $($words:tt)*) => {
        if $simulation.log.is_some() {
            let line = format!("{:8.3} {}", $simulation.truth.now as f64 / 1000.0, format_args!($($words)*));
            $simulation.log.get_or_insert_default().push(line);
        }
    };
}
pub(super) use log;

/// What is due at some time.
pub enum Due {
    /// A process takes none of these while it is frozen, or once it is dead.
    Process(Pid, Input),
    /// A request reaches the API server, whatever has become of its sender.
    Arrival(Box<Flight>),
    /// A replica tries for the Lease.
    Campaign(Site),
    Fetch(Site),
    /// The person stops waiting for the answer to this request.
    GiveUp(Site, String),
    /// This object of this app should have been repaired by now.
    Repair(Site, String, Key, u64),
}

pub enum Input {
    Poll,
    Event(Box<Event>),
    /// The event gives these apps' objects, as of this commit.
    Rendered(Box<Event>, Rc<Commit>, Vec<String>),
    PollSources,
    /// A request has waited for a slot, or to be tried again.
    Send(Box<Exchange>),
    Reply(Box<Exchange>, Answer),
    Alarm(u64, oneshot::Sender<()>),
    Deliver(WatchId),
    /// The Lease is due for renewal, or its term may have run out.
    Renew,
    Audit,
    Exit,
}

/// A call, until its task has the answer.
pub struct Exchange {
    pub id: u64,
    pub task: u64,
    pub call: Call,
    pub answer: oneshot::Sender<Answer>,
    pub attempts: u32,
    pub began_at: u64,
}

/// A request on its way to the API server.
pub struct Flight {
    pub pid: Pid,
    pub sender: Rc<Knowledge>,
    pub sent_at: u64,
    pub request: Request,
    pub is_write: bool,
    pub mishap: Option<Mishap>,
    /// None if the sender no longer waits.
    pub exchange: Option<Box<Exchange>>,
    pub is_admitted: bool,
}

/// What a task ends with.
pub enum Ending {
    Loaded(Result<Box<Reconciler>, String>),
    Event(Box<Event>),
    Listed(WatchId, Vec<WatchEvent>, Result<String, ApiError>),
}

pub struct Watcher {
    pub query: Query,
    /// With the version that it has reached. None while it lists.
    pub stream: Option<(Watch, u64)>,
    pub is_due: bool,
}

pub struct Process {
    pub role: Role,
    /// None while it loads.
    pub reconciler: Option<Box<Reconciler>>,
    pub knowledge: Rc<Knowledge>,
    pub tasks: BTreeMap<u64, LocalBoxFuture<'static, Ending>>,
    pub steps: Steps,
    pub watchers: BTreeMap<WatchId, Watcher>,
    /// The class of each request in flight, and when it took its slot.
    pub slots: BTreeMap<u64, (RequestClass, u64)>,
    pub examined: Option<Rc<Commit>>,
    /// When it was last given a commit.
    pub given_at: u64,
    /// How many of the team's apps it was last offered, if not all.
    pub team_listed: Option<u8>,
    pub cancelled_renders: BTreeSet<u64>,
    pub poll_at: Option<u64>,
    /// How many polls in a row have asked for nothing but another poll.
    pub idle_polls: u32,
    pub is_closing: bool,
    pub started_at: u64,
    /// Writes stop at this time, unless the Lease is renewed.
    pub fence: u64,
    /// It has been told that the Lease has lapsed.
    pub has_lapsed: bool,
    pub frozen_until: u64,
    pub cut_off_until: u64,
    /// Until when the watches of each kind are behind. The empty kind is every kind.
    pub lags: BTreeMap<&'static str, u64>,
    /// Until then the cluster may change with no sign that reaches it.
    pub blind_until: u64,
    pub suspicions: Suspicions,
    pub is_audit_due: bool,
}

pub struct Lease {
    pub holder: Pid,
    pub renewed_at: u64,
    /// It is not as its holder last wrote it.
    pub is_disturbed: bool,
}

/// A request in the mailbox.
pub struct Letter {
    pub name: String,
    pub ask: Ask,
    pub commit: usize,
}

/// Stored state that a fault has taken, and that only the writer's memory still has.
#[derive(Default)]
pub struct Loss {
    pub objects: BTreeSet<Key>,
    /// After a rename, only the new name's record says that these have run, though it may not list them yet.
    pub hooks: BTreeSet<Key>,
    pub holds: BTreeSet<String>,
}

/// The replicas of one installation, and the faults that they are under.
#[derive(Default)]
pub struct Replicas {
    pub lease: Option<Lease>,
    pub is_campaigning: bool,
    pub letter: Option<Letter>,
    /// Requests that no one waits for any longer. A watch that is behind may yet deliver them.
    pub given_up: Vec<Letter>,
    pub armed: Vec<(Aim, u8, Mishap)>,
    pub loss: Option<Loss>,
    pub slow_renders_until: u64,
    pub failing_renders_until: u64,
    pub git_away_until: u64,
    /// How many of the team's apps are listed, and until when.
    pub team_away: (u8, u64),
    pub slow_team_until: u64,
    /// Until then some fault may be holding the writer up.
    pub disturbed_until: u64,
    pub last_abort: String,
}

pub struct Simulation {
    pub truth: Truth,
    pub controllers: Controllers,
    pub rng: Rng,
    pub port: Arc<Port>,
    pub agenda: BTreeMap<(u64, u64), Due>,
    pub processes: BTreeMap<Pid, Process>,
    pub replicas: [Replicas; 2],
    /// The longest that a message takes.
    pub latency: u64,
    pub outage_until: u64,
    pub webhooks: BTreeMap<Key, (Webhook, u64)>,
    pub backup: Option<(Snapshot, u64)>,
    /// How often people have touched each object.
    pub meddlings: BTreeMap<Key, u32>,
    /// When the story last did something that could hold up a repair.
    pub stirred_at: u64,
    /// When the server last accepted a reconciler's write, and which.
    pub last_write: (u64, String),
    /// The dry runs and writes so far, and when each was sent.
    pub requests: Vec<(u64, String)>,
    pub log: Option<Vec<String>>,
    pub events: u64,
    serial: u64,
}

impl Simulation {
    pub fn new(seed: u64, keeps_log: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            truth: Truth::new(ApiServer::new(time_at(0).wall)),
            controllers: Controllers::default(),
            latency: [3, 10, 10, 100][rng.usize(..4)],
            rng,
            port: Arc::default(),
            agenda: BTreeMap::new(),
            processes: BTreeMap::new(),
            replicas: Default::default(),
            outage_until: 0,
            webhooks: BTreeMap::new(),
            backup: None,
            meddlings: BTreeMap::new(),
            stirred_at: 0,
            last_write: (0, String::new()),
            requests: Vec::new(),
            log: keeps_log.then(Vec::new),
            events: 0,
            serial: 0,
        }
    }

    pub fn now(&self) -> u64 {
        self.truth.now
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// When a message that leaves now arrives.
    pub fn soon(&mut self) -> u64 {
        self.now() + self.rng.u64(1..=self.latency)
    }

    pub fn schedule(&mut self, at: u64, due: Due) {
        let serial = self.next_serial();
        self.agenda.insert((at.max(self.now()), serial), due);
    }

    pub fn tell(&mut self, pid: Pid, at: u64, input: Input) {
        self.schedule(at, Due::Process(pid, input));
    }

    pub fn process(&mut self, pid: Pid) -> &mut Process {
        self.processes.get_mut(&pid).unwrap()
    }

    pub fn replicas(&mut self, site: Site) -> &mut Replicas {
        &mut self.replicas[site as usize]
    }

    /// The newest process that took the Lease, if it lives.
    pub fn writer(&self, site: Site) -> Option<Pid> {
        let is_its = |process: &Process| process.role == Role::Writer && process.knowledge.site == site;
        self.processes.iter().rev().find(|(_, process)| is_its(process)).map(|(pid, _)| *pid)
    }

    pub fn reconciler(&self, site: Site) -> Option<&Reconciler> {
        self.processes[&self.writer(site)?].reconciler.as_deref()
    }

    pub fn disturb(&mut self, site: Site, until: u64) {
        let replicas = self.replicas(site);
        replicas.disturbed_until = replicas.disturbed_until.max(until);
    }

    /// The process polls its reconciler at `at`, unless it will sooner.
    pub fn poll_by(&mut self, pid: Pid, at: u64) {
        let (at, process) = (at.max(self.now()), self.process(pid));
        if process.poll_at.is_none_or(|planned| at < planned) {
            process.poll_at = Some(at);
            self.tell(pid, at, Input::Poll);
        }
    }

    /// Events that come close together share one poll, as in the program.
    pub fn handle(&mut self, pid: Pid, event: Event) {
        let now = self.now();
        if let Some(reconciler) = &mut self.process(pid).reconciler {
            reconciler.handle(event, time_at(now));
            let at = now + self.rng.u64(..3);
            self.poll_by(pid, at);
        }
    }

    /// The report or the cluster has changed, so they are compared again.
    pub fn audit_soon(&mut self, pid: Pid) {
        if !std::mem::replace(&mut self.process(pid).is_audit_due, true) {
            self.tell(pid, self.now() + SECOND / 2, Input::Audit);
        }
    }
}
