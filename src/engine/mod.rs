//! Runs one cluster's reconciler: turns its commands into tasks, and their results into events.

mod freshness;
mod generators;
mod live_facts;
pub mod peers;
mod rendering;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use generators::{Generators, Reply};
use rendering::{Done, Rendering};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use trueup_core::api::WatchEvent;
use trueup_core::reconcile::{App, Budget, Command, Commit, Event, Options, Reconciler, WatchId, World};
use trueup_core::status::{AppReport, Reason, State};

use crate::cluster::{Connection, LeaseMonitor, now, watch};
use crate::render::Pool;
use crate::repository::{Cluster, Repository, Touched};
use crate::source::{Fetcher, Outcome};

/// The capacity of the watch events' channel. It is small, as each event holds a parsed object.
const BACKLOG: usize = 32;
/// Watch events are gathered for this many times as long as the last poll took, within these bounds.
const GATHERING_RATIO: u32 = 30;
const SHORTEST_GATHERING: Duration = Duration::from_millis(5);
const LONGEST_GATHERING: Duration = Duration::from_millis(200);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(5);

pub struct Engine {
    pub reconciler: Reconciler,
    pub api: Arc<Connection>,
    /// Apps whose state, reason or revision has changed, for the caller to take.
    pub changes: Vec<Arc<AppReport>>,
    /// Whether the report may differ from when this was last cleared.
    pub has_changed: bool,
    /// Someone asked for a fetch.
    pub is_fetch_wanted: bool,
    /// An event has been handled since the last poll.
    is_poll_due: bool,
    poll_took: Duration,
    tasks: JoinSet<Done>,
    watches: HashMap<WatchId, AbortHandle>,
    watch_sender: mpsc::Sender<(WatchId, WatchEvent)>,
    watch_events: mpsc::Receiver<(WatchId, WatchEvent)>,
    lease: LeaseMonitor,
    rendering: Rendering,
    generators: Generators,
    peers: peers::Peers,
}

/// Logs a change of state, except routine progress. Returns whether it logged.
pub fn log_change(report: &AppReport) -> bool {
    let line = format!("{} is {}: {}", report.name, report.verdict(), report.sentence());
    match (report.state, report.reason) {
        (State::Progressing, Some(Reason::NotReady)) if report.object.is_none() => return false,
        (State::Degraded | State::Blocked | State::RolledBack, _) => tracing::warn!("{line}"),
        _ => tracing::info!("{line}"),
    }
    true
}

fn commit_of(cluster: &Cluster, world: &World) -> Commit {
    let removed = world.apps_outside(&cluster.apps).into_iter().filter(|app| !app.record.has_left_git);
    let gates = |app: &App| {
        let generator = app.record.settings.generated.as_ref().map(|generated| &*generated.generator);
        Some((app.name.clone(), cluster.standing_gates(&app.name, generator)?))
    };
    Commit {
        revision: cluster.repository.revision.clone(),
        cluster: cluster.name.clone(),
        repository: cluster.repository.name.clone(),
        apps: cluster.apps.clone(),
        changes: None,
        generators: cluster.listed.clone(),
        reads_variables: cluster.repository.reads_variables(),
        gates_of_removed: removed.filter_map(gates).collect(),
    }
}

impl Engine {
    /// Reads the records. Nothing is decided until [`Engine::offer`] or [`Event::NoRepository`].
    pub async fn start(api: Arc<Connection>, options: Options) -> Result<Self> {
        let lease = api.fence.monitor();
        let reconciler = Reconciler::load(&*api, options, fastrand::u64(..)).await?;
        let (watch_sender, watch_events) = mpsc::channel(BACKLOG);
        let mut engine = Self {
            reconciler,
            api,
            changes: Vec::new(),
            has_changed: true,
            is_fetch_wanted: false,
            is_poll_due: false,
            poll_took: Duration::ZERO,
            tasks: JoinSet::new(),
            watches: HashMap::new(),
            watch_sender,
            watch_events,
            lease,
            rendering: Rendering::default(),
            generators: Generators::default(),
            peers: peers::Peers::default(),
        };
        engine.poll()?;
        Ok(engine)
    }

    pub fn world(&self) -> &World {
        self.reconciler.world()
    }

    pub fn handle(&mut self, event: Event) {
        self.reconciler.handle(event, now());
        self.is_poll_due = true;
    }

    /// Makes a revision the one to converge on, unless the records belong to another repository or cluster. `touched`
    /// is what has changed since the [offered](Engine::offered) revision, if that is known.
    pub fn offer(&mut self, cluster: Arc<Cluster>, fetcher: Arc<Fetcher>, touched: Option<Touched>) -> Outcome<()> {
        let (name, repository) = (cluster.name.clone(), cluster.repository.name.clone());
        Commit { cluster: name, repository, ..Commit::default() }.check(&self.world().cluster)?;
        self.generators.renew(&cluster);
        self.offer_with_answers(&cluster, fetcher, touched);
        self.ask_generators();
        Ok(())
    }

    fn offer_with_answers(&mut self, cluster: &Arc<Cluster>, fetcher: Arc<Fetcher>, touched: Option<Touched>) {
        let cluster = self.generators.complete(cluster, self.world());
        // A new configuration may allow other sources.
        let earlier = self.rendering.offered.take().filter(|(_, earlier)| Arc::ptr_eq(earlier, &fetcher));
        let changes = earlier.zip(touched).and_then(|((earlier, _), touched)| cluster.changes_since(&earlier, touched));
        let commit = Commit { changes, ..commit_of(&cluster, self.world()) };
        self.rendering.offered = Some((cluster, fetcher));
        self.handle(Event::Commit(commit));
    }

    /// Looks for changes that need no commit: in followed sources, variables, pull requests and teams' repositories.
    pub fn poll_sources(&mut self) {
        self.rendering.offered.iter().for_each(|(cluster, _)| self.generators.renew(cluster));
        self.ask_generators();
        self.handle(Event::PollSources);
    }

    fn ask_generators(&mut self) {
        let Some((cluster, fetcher)) = &self.rendering.offered else { return };
        let round = self.rendering.pool.clone().unwrap_or_default().round;
        self.generators.ask(cluster, self.reconciler.world(), fetcher, &round);
    }

    fn take_replies(&mut self, first: Result<Result<Reply, JoinError>, JoinError>) -> Result<()> {
        let (mut next, mut has_changed) = (Some(first), false);
        while let Some(reply) = next {
            has_changed |= self.generators.take(reply.and_then(|reply| reply).context("a generator failed")?);
            next = self.generators.replies.try_join_next();
        }
        if let Some((cluster, fetcher)) = self.rendering.offered.clone().filter(|_| has_changed) {
            self.offer_with_answers(&cluster, fetcher, Some(Touched::default()));
        }
        self.ask_generators();
        Ok(())
    }

    pub fn offered(&self) -> Option<&Arc<Repository>> {
        self.rendering.offered.as_ref().map(|(cluster, _)| &cluster.repository)
    }

    pub fn share_work(&mut self, pool: Pool) {
        self.rendering.pool = Some(pool);
    }

    pub fn is_at_rest(&self) -> bool {
        !self.is_poll_due && self.generators.replies.is_empty() && self.reconciler.is_at_rest()
    }

    /// Waits for something to happen, and acts on it. It may be cancelled at any time.
    pub async fn turn(&mut self) -> Result<()> {
        let wake = self.reconciler.next_wake().map_or(LONGEST_SLEEP, |at| at.since(now().monotonic));
        let pause = if self.is_poll_due { Duration::ZERO } else { wake.min(LONGEST_SLEEP) };
        let wakes_at = Instant::now() + pause;
        tokio::select! {
            Some(done) = self.tasks.join_next() => self.finish(done)?,
            Some(reply) = self.generators.replies.join_next() => self.take_replies(reply)?,
            Some((id, event)) = self.watch_events.recv() => {
                self.handle(Event::Watch(id, event));
                self.gather_events(wakes_at.min(Instant::now() + LONGEST_GATHERING.min(self.poll_took * GATHERING_RATIO))).await?;
            }
            () = self.lease.changed() => {}
            () = sleep_until(wakes_at) => {}
        }
        while let Some(state) = self.lease.take_change() {
            self.handle(Event::Lease(state));
        }
        while let Some(done) = self.tasks.try_join_next() {
            self.finish(done)?;
        }
        for _ in 0..BACKLOG {
            let Ok((id, event)) = self.watch_events.try_recv() else { break };
            self.handle(Event::Watch(id, event));
        }
        self.poll()
    }

    /// Collects watch events until `until`, the end of a task or a change of the Lease, so that one decision covers
    /// the burst of events from a large app's writes.
    async fn gather_events(&mut self, until: Instant) -> Result<()> {
        while Instant::now() + SHORTEST_GATHERING < until {
            tokio::select! {
                Some(done) = self.tasks.join_next() => return self.finish(done),
                Some((id, event)) = self.watch_events.recv() => self.handle(Event::Watch(id, event)),
                () = self.lease.changed() => break,
                () = sleep_until(until) => {}
            }
        }
        Ok(())
    }

    fn finish(&mut self, done: Result<Done, JoinError>) -> Result<()> {
        match done {
            Ok(done) => {
                let event = self.rendering.finish(done)?;
                self.handle(event);
            }
            Err(error) if error.is_cancelled() => {}
            Err(error) => return Err(error).context("a task of the engine failed"),
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        self.is_poll_due = false;
        let began = Instant::now();
        let commands = self.reconciler.poll(now(), Budget::default());
        self.poll_took = began.elapsed();
        for command in commands {
            self.run(command)?;
        }
        self.rendering.drop_renderer();
        Ok(())
    }

    fn run(&mut self, command: Command) -> Result<()> {
        let api = self.api.clone();
        match command {
            Command::Run(task) => {
                tracing::debug!("{}", task.name());
                self.tasks.spawn(async move { Done::Event(task.run(&*api).await) });
            }
            Command::StartWatch(id, query) => {
                let watch = tokio::spawn(watch(api, query, id, self.watch_sender.clone()));
                self.watches.insert(id, watch.abort_handle());
            }
            Command::StopWatch(id) => self.watches.remove(&id).into_iter().for_each(|watch| watch.abort()),
            Command::Examine(examination) => {
                self.rendering.examine(examination, api, &self.reconciler, &mut self.tasks)
            }
            Command::Render(request) => self.rendering.render(request, &mut self.tasks),
            Command::CancelRender(serial) => self.rendering.cancel(serial),
            Command::ReadPeer(read) => {
                let config =
                    self.rendering.offered.as_ref().map(|(_, fetcher)| fetcher.config.clone()).unwrap_or_default();
                let (peers, cluster) = (self.peers.clone(), read.cluster.clone());
                self.tasks
                    .spawn(async move { Done::Event(Event::Peer(cluster, Box::new(peers.read(&config, read).await))) });
            }
            Command::Fetch => self.is_fetch_wanted = true,
            Command::Announce(report) => self.changes.push(report),
            Command::ReportChanged => self.has_changed = true,
            Command::Abort(why) => bail!(why),
        }
        Ok(())
    }

    /// Starts nothing new, and saves what is unsaved.
    pub async fn close(&mut self) {
        self.handle(Event::Shutdown);
        let drain = async { while !self.reconciler.is_closed() && self.turn().await.is_ok() {} };
        let _ = tokio::time::timeout(LONGEST_SHUTDOWN, drain).await;
        self.tasks.abort_all();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.watches.values().for_each(AbortHandle::abort);
    }
}
