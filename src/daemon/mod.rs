//! Fetching, the fleet, reloading and systemd.

mod driver;
mod fetch;
mod follow;
mod publisher;
mod reload;
mod shared;
mod standby;
mod systemd;
mod updates;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
pub use reload::ConfigSource;
use shared::Shared;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, JoinSet};
use trueup_core::spec::{ClusterConfig, Config};

use crate::serve::{self, Metrics, Sources};
use crate::source::{locked, shown};

struct Daemon {
    shared: Arc<Shared>,
    sources: Sources,
    metrics: Metrics,
    drivers: Vec<(ClusterConfig, watch::Sender<bool>, JoinHandle<()>)>,
    /// The address and the server of `listen` and of `page`.
    servers: [Option<(String, JoinHandle<()>)>; 2],
}

pub async fn run(mut source: ConfigSource, namespace: &str) -> Result<()> {
    let (mut term, mut interrupt, mut hangup) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
    let config = Arc::new(source.load()?);
    let shared = Arc::new(Shared {
        namespace: namespace.into(),
        config: watch::Sender::new(config.clone()),
        board: watch::Sender::default(),
        head: watch::Sender::default(),
        fetch_now: Notify::new(),
        pushes: watch::Sender::default(),
        proved: watch::Sender::default(),
        driving: Mutex::default(),
        heartbeats: Mutex::default(),
        contacts: Arc::default(),
    });
    let mut daemon = Daemon {
        sources: sources(&shared),
        shared: shared.clone(),
        metrics: Metrics::default(),
        drivers: Vec::new(),
        servers: [None, None],
    };
    daemon.apply(config).await?;
    let mut tasks = JoinSet::new();
    tasks.spawn(fetch::keep_fetching(shared.clone()));
    tasks.spawn(daemon.metrics.clone().track(daemon.sources.clone()));
    tasks.spawn(updates::keep_updating(shared.clone()));
    tasks.spawn(serve::notify(daemon.sources.clone()));
    tasks.spawn(relay_pushes(daemon.sources.clone(), shared.clone()));
    let mut systemd = systemd::Systemd::ready();
    let mut tick = tokio::time::interval(systemd.tick());
    let failure = loop {
        let is_asked = tokio::select! {
            _ = term.recv() => break None,
            _ = interrupt.recv() => break None,
            Some(ended) = tasks.join_next() => break Some(ended.err().map_or_else(|| "it ended".into(), |error| error.to_string())),
            _ = hangup.recv() => true,
            _ = tick.tick() => false,
        };
        if is_asked || source.has_changed() {
            systemd.reloading();
            let reloaded = async { daemon.apply(Arc::new(source.load()?)).await }.await;
            shared.board.send_modify(|board| board.is_config_refused = reloaded.is_err());
            match reloaded {
                Ok(()) => tracing::info!("configuration reloaded"),
                Err(error) => tracing::error!("configuration refused, and the old one stays: {error:#}"),
            }
            systemd.reloaded();
        }
        daemon.beat();
        systemd.report(&shared.board.borrow());
    };
    systemd.stopping();
    daemon.stop_drivers(|_| true).await;
    failure.map_or(Ok(()), |why| Err(anyhow::anyhow!("a part of the daemon failed: {why}")))
}

fn sources(shared: &Arc<Shared>) -> Sources {
    Sources {
        board: shared.board.subscribe(),
        config: shared.config.subscribe(),
        fetch_now: Arc::default(),
        contacts: shared.contacts.clone(),
        state_namespace: shared.namespace.clone(),
    }
}

async fn relay_pushes(sources: Sources, shared: Arc<Shared>) {
    loop {
        sources.fetch_now.notified().await;
        shared.fetch_now.notify_one();
        shared.pushes.send_modify(|count| *count += 1);
    }
}

async fn bind(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("{address} cannot be listened on"))
}

impl Daemon {
    /// All that can fail comes first and is undone, so that a refused configuration changes nothing.
    async fn apply(&mut self, config: Arc<Config>) -> Result<()> {
        serve::signing_key(&config).await?;
        let before = self.servers.each_ref().map(|server| server.as_ref().map(|(address, _)| address.clone()));
        if let Err(error) = self.listen([config.listen.clone(), config.page.clone()]).await {
            return self.listen(before).await.and(Err(error));
        }
        self.shared.board.send_modify(|board| board.repository = shown(config.repo.url.as_deref().unwrap_or(".")));
        self.shared.config.send_replace(config.clone());
        self.stop_drivers(|cluster| !config.clusters.contains(cluster)).await;
        for cluster in &config.clusters {
            if !self.drivers.iter().any(|(known, ..)| known == cluster) {
                let (stop, stopped) = watch::channel(false);
                self.drivers.push((
                    cluster.clone(),
                    stop,
                    tokio::spawn(driver::drive(self.shared.clone(), cluster.clone(), stopped)),
                ));
            }
        }
        Ok(())
    }

    /// An old address is given up first, as the new one may overlap it.
    async fn listen(&mut self, addresses: [Option<String>; 2]) -> Result<()> {
        for (server, address) in self.servers.iter_mut().zip(&addresses) {
            if let Some((_, server)) = server.take_if(|(bound, _)| Some(&*bound) != address.as_ref()) {
                server.abort();
                let _ = server.await;
            }
        }
        for (index, address) in addresses.into_iter().enumerate() {
            let Some(address) = address.filter(|_| self.servers[index].is_none()) else { continue };
            let listener = bind(&address).await?;
            let bound = listener.local_addr().map_or_else(|_| address.clone(), |bound| bound.to_string());
            let server = if index == 0 {
                tracing::info!("listening on {bound}");
                tokio::spawn(serve::operations(listener, self.sources.clone(), self.metrics.clone()))
            } else {
                tracing::info!("status page on {bound}");
                tokio::spawn(serve::console(listener, self.sources.clone()))
            };
            self.servers[index] = Some((address, server));
        }
        Ok(())
    }

    async fn stop_drivers(&mut self, is_unwanted: impl Fn(&ClusterConfig) -> bool) {
        let stopping: Vec<_> = self.drivers.extract_if(.., |(cluster, ..)| is_unwanted(cluster)).collect();
        for (_, stop, _) in &stopping {
            stop.send_replace(true);
        }
        for (_, _stop, driver) in stopping {
            let _ = driver.await;
        }
    }

    fn beat(&self) {
        let oldest = locked(&self.shared.heartbeats).values().min().copied().unwrap_or_else(Timestamp::now);
        let is_news = |known: Timestamp| oldest.duration_since(known).unsigned_abs() >= Duration::from_secs(5);
        self.shared
            .board
            .send_if_modified(|board| board.heartbeat.is_none_or(is_news) && (board.heartbeat.replace(oldest), true).1);
    }
}
