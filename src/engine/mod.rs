//! The loop that joins everything, one per cluster. `sync`, `run`, `status` and `diff` all turn it.

pub mod after;
mod jobs;
mod ledger;
mod live_facts;
mod rendering;
mod watches;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use trueup_core::api::{ApiError, Catalog, Identity, WatchEvent, discover};
use trueup_core::plan::{Role, World};
use trueup_core::record::{ClusterRecord, Record};
use trueup_core::spec::AppName;
use trueup_core::status::{AppReport, Reason, State};
use trueup_core::step::Effect;
use trueup_core::store::{Mailbox, Store, StoreError};

use crate::cluster::Connection;

/// Watch events wait here. It is small, as each is a parsed object.
const BACKLOG: usize = 32;
const SHORTEST_SWEEP_GAP: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Options {
    pub role: Role,
    pub namespace: String,
    /// It runs until stopped, rather than until every app is at rest.
    pub is_lasting: bool,
    pub timeout: Option<Duration>,
    /// The only apps to act on; None for all.
    pub only: Option<BTreeSet<AppName>>,
}

/// What a background task ended with.
enum Done {
    Step(AppName, Vec<Effect>),
    DiagnoseRequest(AppName, Vec<Effect>),
    Catalog(Result<Catalog, ApiError>),
    Distributions(Result<Vec<String>, ApiError>),
    Survey(rendering::Surveyed),
    Render(rendering::Rendered),
    ClusterSaved(Result<ClusterRecord, StoreError>),
    Reloaded(AppName, Result<Option<Record>, StoreError>),
    ClusterReloaded(Result<Option<ClusterRecord>, StoreError>),
    Fatal(String),
    Nothing,
}

pub struct Engine {
    pub world: World,
    pub api: Arc<Connection>,
    /// Apps whose state, reason or revision has changed, for the caller to take.
    pub changes: Vec<Arc<AppReport>>,
    /// Whether the report may differ from when this was last cleared.
    pub has_changed: bool,
    /// Someone asked for a fetch.
    pub is_fetch_wanted: bool,
    options: Options,
    store: Arc<Store>,
    mailbox: Mailbox,
    tasks: JoinSet<Done>,
    sightings: mpsc::Receiver<(watches::Scope, WatchEvent)>,
    watches: watches::Watches,
    rendering: rendering::Rendering,
    ledger: ledger::Ledger,
    schedule: Schedule,
}

/// Who is to be decided again, and when.
#[derive(Default)]
struct Schedule {
    wakes: BTreeSet<(Timestamp, AppName)>,
    wake_of: HashMap<AppName, Timestamp>,
    followers: BTreeSet<AppName>,
    /// Apps that have a step, but no free slot.
    queue: VecDeque<AppName>,
    queued: BTreeSet<AppName>,
    steps: usize,
    inquiries: usize,
    /// Work that visits every app is done no sooner than this, so that it takes a bounded share of the time.
    sweep_at: Option<Instant>,
    is_sweep_wanted: bool,
}

/// Logs a change of state, unless it is only a step on the way. Says whether it did.
pub fn log_change(report: &AppReport) -> bool {
    let line = format!("{} is {}: {}", report.name, report.verdict(), report.sentence());
    match (report.state, report.reason) {
        (State::Progressing, Some(Reason::NotReady)) if report.object.is_none() => return false,
        (State::Degraded | State::Blocked | State::RolledBack, _) => tracing::warn!("{line}"),
        _ => tracing::info!("{line}"),
    }
    true
}

impl Engine {
    /// Reads the records. Nothing is decided until [`Engine::offer`] or [`Engine::go_without_git`].
    pub async fn start(api: Arc<Connection>, options: Options) -> Result<Self> {
        let store = Store::new(&options.namespace, fastrand::u64(..));
        let (catalog, loaded) = tokio::join!(discover(&*api), store.load(&*api, options.role == Role::Writer));
        let (catalog, loaded) = (catalog?, loaded?);
        let mut world = World::new(
            options.role,
            Identity::new(&options.namespace),
            loaded.cluster.clone().unwrap_or_default(),
            Arc::new(catalog),
        );
        (world.started_at, world.timeout) = ((!options.is_lasting).then(Timestamp::now), options.timeout);
        for (name, record) in loaded.apps {
            world.app_mut(&name).is_passive = options.only.as_ref().is_some_and(|only| !only.contains(&name));
            world.set_record(&name, record);
        }
        world.rescope_all();
        let (sender, sightings) = mpsc::channel(BACKLOG);
        let mut engine = Self {
            mailbox: Mailbox::new(api.clone(), &options.namespace),
            watches: watches::Watches::new(sender),
            ledger: ledger::Ledger::new(loaded.cluster),
            rendering: rendering::Rendering::default(),
            schedule: Schedule::default(),
            tasks: JoinSet::new(),
            changes: Vec::new(),
            has_changed: true,
            is_fetch_wanted: false,
            world,
            api,
            options,
            store,
            sightings,
        };
        engine.align_watches();
        Ok(engine)
    }

    pub fn has_records(&self) -> bool {
        self.ledger.has_record() || !self.world.apps.is_empty()
    }

    /// Waits for something to happen, and acts on it. It may be cancelled at any time.
    pub async fn turn(&mut self) -> Result<()> {
        let pause = self.next_wake();
        tokio::select! {
            Some(done) = self.tasks.join_next() => self.finish(done)?,
            Some((scope, sighting)) = self.sightings.recv() => self.take_sighting(scope, sighting),
            () = tokio::time::sleep(pause) => {}
        }
        while let Some(done) = self.tasks.try_join_next() {
            self.finish(done)?;
        }
        for _ in 0..BACKLOG {
            let Ok((scope, sighting)) = self.sightings.try_recv() else { break };
            self.take_sighting(scope, sighting);
        }
        self.run_timers();
        self.plan();
        if self.wants_sweep() && self.schedule.sweep_at.is_none_or(|at| at <= Instant::now()) {
            self.sweep();
        }
        Ok(())
    }

    fn wants_sweep(&self) -> bool {
        self.schedule.is_sweep_wanted || self.world.has_news
    }

    /// Everything that looks at all apps.
    fn sweep(&mut self) {
        let began = Instant::now();
        self.schedule.is_sweep_wanted = false;
        self.align_watches();
        if std::mem::take(&mut self.world.has_news) {
            self.world.dirty.extend(self.schedule.followers.iter().cloned());
            self.plan();
        }
        self.keep_ledger();
        self.schedule.sweep_at =
            Some(Instant::now() + (began.elapsed() * 10).clamp(SHORTEST_SWEEP_GAP, Duration::from_secs(1)));
    }

    fn next_wake(&self) -> Duration {
        if !self.world.dirty.is_empty() && self.is_ready() {
            return Duration::ZERO;
        }
        let sweep = self.wants_sweep().then(|| self.schedule.sweep_at.unwrap_or_else(Instant::now));
        let instants = [sweep, self.watches.next_discovery(), self.rendering.facts_due, self.ledger.retry_at];
        let soonest = instants.into_iter().flatten().map(|at| at.saturating_duration_since(Instant::now()));
        let app = self
            .schedule
            .wakes
            .first()
            .map(|(at, _)| Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default());
        soonest.chain(app).min().unwrap_or(Duration::MAX).min(Duration::from_secs(3600))
    }

    fn run_timers(&mut self) {
        let now = Timestamp::now();
        while self.schedule.wakes.first().is_some_and(|(at, _)| *at <= now) {
            if let Some((_, name)) = self.schedule.wakes.pop_first() {
                self.schedule.wake_of.remove(&name);
                self.world.dirty.insert(name);
            }
        }
        self.discover_if_due();
        if self.rendering.facts_due.take_if(|at| *at <= Instant::now()).is_some() {
            self.survey(rendering::Cause::Facts);
        }
        self.schedule.is_sweep_wanted |= self.ledger.retry_at.take_if(|at| *at <= Instant::now()).is_some();
    }

    fn finish(&mut self, done: Result<Done, tokio::task::JoinError>) -> Result<()> {
        let now = Timestamp::now();
        match done {
            Err(error) if error.is_cancelled() => {}
            Err(error) => return Err(error).context("a task of the engine failed"),
            Ok(Done::Step(name, effects)) => {
                self.schedule.steps -= 1;
                self.world.apps.get_mut(&name).into_iter().for_each(|app| app.is_busy = false);
                self.absorb(&name, effects, now);
            }
            Ok(Done::DiagnoseRequest(name, effects)) => {
                self.schedule.inquiries -= 1;
                self.world.apps.get_mut(&name).into_iter().for_each(|app| app.is_inquiring = false);
                self.absorb(&name, effects, now);
            }
            Ok(Done::Catalog(catalog)) => self.take_catalog(catalog),
            Ok(Done::Distributions(found)) => self.take_distributions(found),
            Ok(Done::Survey(surveyed)) => self.take_survey(surveyed),
            Ok(Done::Render(rendered)) => self.take_render(rendered),
            Ok(Done::ClusterSaved(saved)) => self.take_cluster_saved(saved)?,
            Ok(Done::Reloaded(name, Ok(Some(record)))) => self.world.set_record(&name, record),
            Ok(Done::Reloaded(name, Ok(None))) => self.world.remove_app(&name),
            Ok(Done::ClusterReloaded(Ok(record))) => {
                self.world.cluster = record.unwrap_or_default();
                self.world.dirty.extend(self.world.apps.keys().cloned());
            }
            Ok(Done::Reloaded(_, Err(error)) | Done::ClusterReloaded(Err(error))) => return Err(error.into()),
            Ok(Done::Fatal(why)) => anyhow::bail!(why),
            Ok(Done::Nothing) => {}
        }
        self.schedule.is_sweep_wanted = true;
        self.watches.is_stale |= self.options.role == Role::Observer;
        self.has_changed = true;
        Ok(())
    }

    fn absorb(&mut self, name: &AppName, effects: Vec<Effect>, now: Timestamp) {
        if let Some(Effect::TransientError(problem)) =
            effects.iter().find(|effect| matches!(effect, Effect::TransientError(_)))
        {
            tracing::warn!(app = %name, "{}; trying again", problem.sentence());
        }
        self.world.absorb(name, effects, now);
    }

    /// Whether enough is known to decide anything.
    fn is_ready(&self) -> bool {
        self.rendering.has_begun && self.has_base_sight()
    }

    /// Every app has been judged at the revision on record.
    pub fn is_judged(&self) -> bool {
        self.is_ready() && self.world.apps.values().all(|app| app.report.is_some() || app.is_removed())
    }

    /// Nothing is under way, and nothing more is expected.
    pub fn is_at_rest(&self) -> bool {
        let is_quiet = self.schedule.steps == 0
            && self.schedule.queue.is_empty()
            && self.world.dirty.is_empty()
            && !self.wants_sweep();
        let is_done = || {
            self.world.apps.values().all(|app| app.is_at_rest) && self.rendering.is_idle() && self.is_ledger_settled()
        };
        // A kind that has just appeared may yet unblock an app.
        let awaits_kinds = || {
            self.watches.is_discovering()
                && self
                    .world
                    .apps
                    .values()
                    .any(|app| !app.is_passive && app.state().is_some_and(|state| !state.is_well()))
        };
        is_quiet && self.is_ready() && is_done() && !(self.options.role == Role::Writer && awaits_kinds())
    }

    /// Starts nothing new, and saves what is unsaved.
    pub async fn close(&mut self) {
        self.world.is_closing = true;
        self.world.dirty.extend(self.world.apps.keys().cloned());
        let drain = async {
            while self.is_ready()
                && (self.schedule.steps > 0 || !self.world.dirty.is_empty())
                && self.turn().await.is_ok()
            {}
        };
        let _ = tokio::time::timeout(Duration::from_secs(5), drain).await;
        self.tasks.abort_all();
    }
}
