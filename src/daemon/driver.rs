//! Looks after one cluster: stands by until its Lease is free, then turns its engine.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::Instrument;
use trueup_core::reconcile::{Event, Options, Role};
use trueup_core::record::Request;
use trueup_core::spec::{AppName, ClusterConfig, Config};
use trueup_core::status::{ClusterView, Duty, Reason, State};
use trueup_core::store::{Mailbox, SigningKey, Store};

use super::follow::Follower;
use super::publisher::{PUBLISH_GAP, Publisher};
use super::shared::Shared;
use super::standby;
use crate::cluster::{Attempt, Connection, Contender, EventRecorder, Lease, Target, now};
use crate::engine::{Engine, log_change};
use crate::process::{release_startup_pages, return_free_memory};
use crate::repository::after::Progress;
use crate::serve::{Contact, signing_key};
use crate::source::locked;

const STANDBY_POLL: Duration = Duration::from_secs(1);
/// A report lists every app, so this bounds the share of the time that goes to making them.
const PUBLISH_GAP_PER_APP: Duration = Duration::from_micros(200);
const RECONNECT_GAP: Duration = Duration::from_secs(5);
/// Repairs do not wait longer than this for a git server that hangs.
const FIRST_FETCH: Duration = Duration::from_secs(5);

struct Driver {
    shared: Arc<Shared>,
    cluster: ClusterConfig,
    publisher: Publisher,
    stopped: watch::Receiver<bool>,
}

/// One of `maxClusters`.
struct ClusterSlot(Arc<Shared>);

impl Drop for ClusterSlot {
    fn drop(&mut self) {
        *locked(&self.0.driving) -= 1;
    }
}

pub async fn drive(shared: Arc<Shared>, cluster: ClusterConfig, stopped: watch::Receiver<bool>) {
    let key = cluster.name.clone();
    let span = if key.is_empty() { tracing::Span::none() } else { tracing::info_span!("cluster", name = %key) };
    let driver = Driver { shared: shared.clone(), cluster, publisher: Publisher::new(shared.clone(), &key), stopped };
    // The heartbeat shares the engine's task, so it stops if the engine ever fails to yield.
    let heartbeat = async {
        loop {
            locked(&shared.heartbeats).insert(key.clone(), Timestamp::now());
            sleep(Duration::from_secs(5)).await;
        }
    };
    tokio::select! {
        () = driver.run().instrument(span) => {}
        () = heartbeat => {}
    }
    locked(&shared.heartbeats).remove(&key);
    driver.publisher.leave();
}

impl Driver {
    async fn run(&self) {
        let mut failures: u32 = 0;
        loop {
            let (began, mut stopped) = (Instant::now(), self.stopped.clone());
            let won = tokio::select! {
                won = self.stand_by() => won,
                _ = stopped.changed() => return,
            };
            let Err(error) = (match won {
                Ok((api, mut lease, _slot)) => {
                    let led = self.lead(api, &mut lease).await;
                    lease.release().await;
                    led
                }
                Err(error) => Err(error),
            }) else {
                return;
            };
            self.publisher.set_duty(Duty::Failing(format!("{error:#}")));
            self.publisher.set_proved(Err(format!("{error:#}")));
            failures = if began.elapsed() > Duration::from_secs(60) { 0 } else { failures + 1 };
            tokio::select! {
                () = sleep(Duration::from_millis(250 << failures.min(5))) => {}
                _ = stopped.changed() => return,
            }
        }
    }

    fn take_cluster_slot(&self) -> Option<ClusterSlot> {
        let (mut driving, most) = (locked(&self.shared.driving), self.shared.config.borrow().max_clusters);
        most.is_none_or(|most| *driving < most).then(|| (*driving += 1, ClusterSlot(self.shared.clone())).1)
    }

    /// For an observed cluster, this never ends.
    async fn stand_by(&self) -> Result<(Arc<Connection>, Lease, ClusterSlot)> {
        let api = Connection::connect(Target {
            kubeconfig: self.cluster.kubeconfig.clone(),
            context: self.cluster.context.clone(),
        })
        .await?;
        let contacted = watch::Sender::new(tokio::time::Instant::now());
        tokio::select! {
            won = self.contend(api.clone(), &contacted) => won,
            never = standby::observe(&self.shared, &self.publisher, api.clone(), contacted.subscribe()) => match never {},
        }
    }

    async fn contend(
        &self,
        api: Arc<Connection>,
        contacted: &watch::Sender<tokio::time::Instant>,
    ) -> Result<(Arc<Connection>, Lease, ClusterSlot)> {
        let namespace = &self.shared.namespace;
        let (store, mut contender, mut pushes) = (
            Store::new(namespace, fastrand::u64(..)),
            Contender::new(api.clone(), namespace, "run"),
            self.shared.pushes.subscribe(),
        );
        loop {
            let mut has_holder = false;
            let duty = match self.cluster.observe {
                true => Duty::Observing,
                // A slot is taken only once the Lease is known to be free, so that an unreachable cluster holds none.
                false => match contender.attempt(|| self.take_cluster_slot()).await? {
                    Attempt::Won(lease, slot) => return Ok((api, lease, slot)),
                    Attempt::Held { by, .. } if by.is_empty() => Duty::StandingBy(Duty::AT_MAX_CLUSTERS.into()),
                    Attempt::Held { by, .. } => {
                        has_holder = true;
                        Duty::StandingBy(format!("{by} holds the Lease"))
                    }
                },
            };
            if self.cluster.observe || self.shared.config.borrow().clusters.len() > 1 {
                self.publisher
                    .set_proved(Progress::of(&self.publisher.name(), store.load_cluster(&*api).await?.as_ref()));
            }
            // A Service hands a webhook to any replica.
            if pushes.borrow_and_update().has_changed() && has_holder {
                Mailbox::new(namespace)
                    .post(&*api, &Request::Fetch, &Default::default(), None, fastrand::u64(..))
                    .await?;
            }
            contacted.send_replace(tokio::time::Instant::now());
            self.publisher.set_duty(duty);
            let _ = tokio::time::timeout(
                if self.cluster.observe { STANDBY_POLL * 5 } else { STANDBY_POLL },
                pushes.clone().changed(),
            )
            .await;
        }
    }

    /// Ends well only when told to stop.
    async fn lead(&self, api: Arc<Connection>, lease: &mut Lease) -> Result<()> {
        let mut term = Term::new(Follower::new(self.shared.clone(), &self.cluster.name));
        self.shared.fetch_now.notify_one();
        self.publisher.forget_apps();
        let options = Options {
            role: Role::Writer,
            namespace: self.shared.namespace.clone(),
            is_lasting: true,
            timeout: None,
            only: None,
        };
        let mut stopped = self.stopped.clone();
        let mut engine = tokio::select! {
            engine = Engine::start(api.clone(), options) => engine?,
            _ = stopped.changed() => return Ok(()),
        };
        tracing::info!("driving {}", api.server);
        term.announced = engine
            .world()
            .apps
            .values()
            .filter(|app| app.record.is_proven)
            .map(|app| {
                (app.name.clone(), (State::Healthy, None, app.record.current.as_ref().map(|it| it.revision.clone())))
            })
            .collect();
        let (mut heads, mut proved) = (self.shared.head.subscribe(), self.shared.proved.subscribe());
        heads.mark_changed();
        let (contact, mut questions) = Contact::new(api.clone());
        let mut console_keys = std::pin::pin!(console_keys(self.shared.config.subscribe()));
        engine.handle(Event::ConsoleKey(console_keys.next().await.flatten()));
        release_startup_pages();
        let mut moved = std::pin::pin!(moved_away(api.clone()));
        let events = EventRecorder::start(api, self.shared.namespace.clone());
        loop {
            // A report is made a gap after the first change, so that one serves for a whole quick rollout.
            let publish_at =
                engine.has_changed.then(|| *term.changed_at.get_or_insert_with(Instant::now) + term.publish_gap);
            let pause = publish_at.map_or(Duration::from_secs(5), |at| at.saturating_duration_since(Instant::now()));
            tokio::select! {
                turned = engine.turn() => turned?,
                why = lease.lost() => return Err(anyhow!(why)),
                () = &mut moved => return Err(anyhow!("its kubeconfig names another server now")),
                _ = stopped.changed() => break,
                _ = heads.changed() => term.follower.follow(&mut engine, true),
                _ = proved.changed() => term.follower.follow(&mut engine, false),
                Some(key) = console_keys.next() => engine.handle(Event::ConsoleKey(key)),
                choice = term.follower.chosen() => term.follower.take_choice(&mut engine, choice?)?,
                Some((app, answer)) = questions.recv() => drop(answer.send(engine.reconciler.subject(&app, now()))),
                () = sleep(pause) => {}
            }
            if term.first_fetch_ends.take_if(|at| *at <= Instant::now()).is_some() {
                engine.handle(Event::NoRepository);
            }
            if std::mem::take(&mut engine.is_fetch_wanted) {
                self.shared.fetch_now.notify_one();
            }
            for report in std::mem::take(&mut engine.changes) {
                let summary = (report.state, report.reason, report.revision.clone());
                if log_change(&report)
                    && report.state != State::Progressing
                    && term.announced.insert(report.name.clone(), summary.clone()) != Some(summary)
                {
                    events.record(report);
                }
            }
            if engine.api.fence.closed_for().is_some() {
                // What was last seen of the apps may no longer be true.
                let why = format!("the Lease cannot be renewed at {}", engine.api.server);
                self.publisher.set_proved(Err(why.clone()));
                self.publisher.set_duty(Duty::Failing(why));
                (engine.has_changed, term.changed_at) = (true, None);
            } else if publish_at.is_some_and(|at| at <= Instant::now()) {
                self.publish(&mut engine, &mut term, &contact);
            }
        }
        engine.close().await;
        Ok(())
    }

    fn publish(&self, engine: &mut Engine, term: &mut Term, contact: &Contact) {
        (engine.has_changed, term.changed_at) = (false, None);
        let (report, repairs) = (Arc::new(engine.reconciler.report()), engine.world().counts.repairs);
        term.publish_gap = (PUBLISH_GAP_PER_APP * report.apps.len() as u32).clamp(PUBLISH_GAP, Duration::from_secs(1));
        let view = ClusterView {
            duty: Duty::Driving,
            is_judged: engine.reconciler.is_judged(),
            is_between_commits: engine
                .offered()
                .is_some_and(|offered| report.revision.as_ref() != Some(&offered.revision)),
            refusal: term.follower.refusal.clone(),
            fetched_at: report.revision.as_deref().and_then(|revision| term.follower.fetched_at(revision)),
            repairs: repairs - std::mem::replace(&mut term.repairs, repairs),
            report,
        };
        self.publisher.publish(view, contact);
        self.publisher.set_proved(Progress::of(&self.publisher.name(), Some(&engine.world().cluster)));
        if engine.is_at_rest() || term.trimmed.elapsed() > Duration::from_secs(2) {
            term.trimmed = Instant::now();
            if term.announced.len() > engine.world().apps.len() {
                term.announced.retain(|name, _| engine.world().apps.contains_key(name));
            }
            return_free_memory();
        }
    }
}

/// The key of the present configuration, and then of each new one. Without a key, people's requests are still carried
/// out, under claimed names.
fn console_keys(mut configs: watch::Receiver<Arc<Config>>) -> impl Stream<Item = Option<SigningKey>> {
    configs.mark_changed();
    let next = |mut configs: watch::Receiver<Arc<Config>>| async {
        configs.changed().await.ok()?;
        let config = configs.borrow_and_update().clone();
        Some((signing_key(&config).await.ok().flatten(), configs))
    };
    futures::stream::unfold(configs, next).fuse()
}

/// Reads the kubeconfig again while the Lease cannot be renewed. Ends if it names another server.
async fn moved_away(api: Arc<Connection>) {
    while api.fence.closed_for().is_none() || api.reconnect().await != Some(false) {
        sleep(RECONNECT_GAP).await;
    }
}

/// What lasts for as long as the Lease is held.
struct Term {
    first_fetch_ends: Option<Instant>,
    /// How many of the engine's repairs the board has counted.
    repairs: u64,
    /// When the first change came that the board does not show yet.
    changed_at: Option<Instant>,
    publish_gap: Duration,
    trimmed: Instant,
    follower: Follower,
    announced: HashMap<AppName, (State, Option<Reason>, Option<String>)>,
}

impl Term {
    fn new(follower: Follower) -> Self {
        let now = Instant::now();
        Self {
            first_fetch_ends: Some(now + FIRST_FETCH),
            repairs: 0,
            changed_at: None,
            publish_gap: PUBLISH_GAP,
            trimmed: now,
            follower,
            announced: HashMap::new(),
        }
    }
}
