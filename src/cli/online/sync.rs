//! `sync`, and the loop that every command which turns the engine shares.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use trueup_core::reconcile::{Event, Options, PeerRead, Role};
use trueup_core::status::Report;

use crate::cli::arguments::{Apps, Global, LogFormat, Repo};
use crate::cli::context::Opened;
use crate::cli::output::{Display, print, print_json};
use crate::cli::{Ending, show};
use crate::cluster::{Attempt, Connection, Contender, Lease};
use crate::engine::peers::Peers;
use crate::engine::{Engine, log_change};
use crate::repository::after::{self, Allowed, Progress};

const REDRAW: Duration = Duration::from_millis(120);
/// A run that ends does not wait longer than this for an API server that has gone.
const LONGEST_OUTAGE: Duration = Duration::from_secs(90);

pub async fn interrupted() {
    let (Ok(mut interrupt), Ok(mut term)) = (signal(SignalKind::interrupt()), signal(SignalKind::terminate())) else {
        return std::future::pending().await;
    };
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = term.recv() => {}
    }
}

/// Turns the engine until it is at rest, showing progress if it writes.
pub async fn settle(global: &Global, engine: &mut Engine) -> Result<()> {
    let is_writer = engine.world().role == Role::Writer;
    let (display, mut drawn) = (Display::new(is_writer && global.log_format == LogFormat::Text), Instant::now());
    while !engine.is_at_rest() {
        if let Ok(turned) = tokio::time::timeout(REDRAW, engine.turn()).await {
            turned?;
        }
        for change in engine.changes.drain(..).filter(|_| is_writer && !display.is_live()) {
            log_change(&change);
        }
        if display.is_live() && drawn.elapsed() >= REDRAW {
            display.draw(|room| show::live(&engine.reconciler.report(), room));
            drawn = Instant::now();
        }
        if engine.api.fence.closed_for().is_some_and(|outage| outage > LONGEST_OUTAGE) {
            bail!("the API server at {} has not answered for {} s", engine.api.server, LONGEST_OUTAGE.as_secs());
        }
    }
    Ok(())
}

/// Starts a writing engine, has `prepare` give it work, settles it, and gives the Lease back. None if interrupted.
pub async fn write(
    global: &Global,
    api: Arc<Connection>,
    mut lease: Lease,
    options: Options,
    prepare: impl AsyncFnOnce(&mut Engine) -> Result<()>,
) -> Result<Option<Report>> {
    let mut started = None;
    let work = async {
        let engine = started.insert(Engine::start(api, options).await?);
        prepare(engine).await?;
        settle(global, engine).await?;
        Ok(Some(engine.reconciler.report()))
    };
    let result = tokio::select! {
        result = work => result,
        why = lease.lost() => return Err(anyhow::anyhow!(why)),
        () = interrupted() => Ok(None),
    };
    if let (Some(engine), Ok(_)) = (&mut started, &result) {
        engine.close().await;
        if matches!(result, Ok(None)) {
            tracing::warn!(
                "interrupted with {}; what was applied stays, and the next run goes on",
                engine.reconciler.report().tally()
            );
        }
    }
    lease.release().await;
    result
}

pub async fn is_daemon_in_charge(api: &Arc<Connection>, namespace: &str) -> Result<bool> {
    let attempt = Contender::new(api.clone(), namespace, "sync").attempt(|| None::<()>).await?;
    Ok(matches!(attempt, Attempt::Held { by, .. } if by.starts_with("run@")))
}

/// Says whether it had to wait.
async fn take_lease(api: &Arc<Connection>, namespace: &str) -> Result<(Lease, bool)> {
    let (mut contender, mut has_waited) = (Contender::new(api.clone(), namespace, "sync"), false);
    loop {
        match contender.attempt(|| Some(())).await? {
            Attempt::Won(lease, ()) => return Ok((lease, has_waited)),
            Attempt::Held { by, is_alive: true } if by.starts_with("run@") => {
                bail!(
                    "the daemon {by} is in charge of this cluster; push your commit and see `trueup status`, or stop the daemon first"
                )
            }
            Attempt::Held { by, .. } if !has_waited => tracing::info!("waiting for {by}, which holds the Lease"),
            Attempt::Held { .. } => {}
        }
        has_waited = true;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// The commit that this cluster may take, by its `after`.
async fn allowed(global: &Global, opened: &Opened, engine: &Engine) -> Result<Allowed> {
    let head = opened.cluster(global)?;
    let proved = match head.after() {
        None => Ok(Progress::default()),
        Some(earlier) => {
            let read =
                PeerRead { cluster: earlier.into(), namespace: global.state_namespace.clone(), apps: Vec::new() };
            let records = Peers::default().read(&opened.fetcher.config, read).await;
            records.and_then(|records| Progress::of(earlier, Some(&records.cluster)))
        }
    };
    Ok(tokio::task::block_in_place(|| after::allowed(&opened.origin, head, proved, &engine.world().cluster))?)
}

pub async fn sync(global: &Global, repo: &Repo, apps: &Apps, timeout: Option<Duration>) -> Result<Ending> {
    let Some((report, is_held_back)) = converge(global, repo, apps, timeout).await? else {
        return Ok(Ending::Interrupted);
    };
    print_report(global, &report)?;
    Ok(Ending::of(report.is_converged() && !is_held_back))
}

/// Gives the report, and whether `after` holds the commit back. None if it was interrupted.
pub async fn converge(
    global: &Global,
    repo: &Repo,
    apps: &Apps,
    timeout: Option<Duration>,
) -> Result<Option<(Report, bool)>> {
    let mut opened = global.open(repo)?;
    let head = opened.cluster(global)?;
    let options = Options { timeout, only: apps.on([&head])?, ..global.engine_options(Role::Writer) };
    let api = global.connect().await?;
    let (lease, has_waited) = take_lease(&api, &global.state_namespace).await?;
    let mut is_held_back = false;
    let prepare = async |engine: &mut Engine| {
        // The last holder may have applied a commit newer than the one fetched before the wait.
        if has_waited {
            opened = global.open(repo)?;
        }
        let Allowed { cluster, note, ends_promotion } = allowed(global, &opened, engine).await?;
        if ends_promotion {
            engine.handle(Event::PromotionEnded);
        }
        is_held_back = note.is_some();
        match cluster {
            Some(cluster) => engine.offer(cluster, opened.fetcher.clone(), None)?,
            None => engine.handle(Event::NoRepository),
        }
        engine.handle(Event::Notes(note.into_iter().collect()));
        Ok(())
    };
    let Some(mut report) = write(global, api, lease, options, prepare).await? else { return Ok(None) };
    report.cluster = head.name;
    if !is_held_back {
        report.revision = Some(opened.repository.revision.clone());
    }
    Ok(Some((report, is_held_back)))
}

pub fn print_report(global: &Global, report: &Report) -> Result<()> {
    if global.is_json() { print_json(report) } else { print(&show::report(report)) }
}
