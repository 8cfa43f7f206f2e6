//! `status` and `history`, which only read.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use trueup_core::reconcile::{App, Event, Options, Role};
use trueup_core::spec::unknown_name;
use trueup_core::status::Report;

use super::sync::{interrupted, print_report, settle};
use crate::cli::arguments::Global;
use crate::cli::output::{Display, Room, print, print_json};
use crate::cli::{Ending, show};
use crate::cluster::now;
use crate::engine::Engine;

/// An engine that has read the records, and judges by them alone.
pub async fn observer(global: &Global, is_lasting: bool) -> Result<Engine> {
    let mut engine =
        Engine::start(global.connect().await?, Options { is_lasting, ..global.engine_options(Role::Observer) }).await?;
    if !engine.world().has_records() && !is_lasting {
        let (namespace, server) = (&global.state_namespace, &engine.api.server);
        bail!(
            "trueup has no records in the namespace {namespace} at {server}; run `trueup sync` first, or check the context and --state-namespace"
        );
    }
    global.check_cluster(&engine.world().cluster.cluster)?;
    engine.handle(Event::NoRepository);
    Ok(engine)
}

pub fn find_app<'a>(engine: &'a Engine, name: &str) -> Result<&'a App> {
    let apps = &engine.world().apps;
    apps.get(name)
        .map(|app| &**app)
        .ok_or_else(|| anyhow::anyhow!(unknown_name("app", name, apps.keys().map(|name| &**name))))
}

fn report_on(engine: &Engine, app: Option<&str>) -> Report {
    let mut report = engine.reconciler.report();
    if let Some(name) = app {
        let detailed = engine.reconciler.detailed_report(name, now());
        report.apps = detailed.map(Arc::new).into_iter().collect();
        report.kept.retain(|kept| *kept.app == *name);
    }
    report
}

pub async fn status(global: &Global, app: Option<&str>, is_watching: bool) -> Result<Ending> {
    let mut engine = observer(global, is_watching).await?;
    app.map(|name| find_app(&engine, name)).transpose()?;
    if is_watching {
        return tokio::select! {
            failed = watch(global, &mut engine, app) => failed,
            () = interrupted() => Ok(Ending::Interrupted),
        };
    }
    settle(global, &mut engine).await?;
    let report = report_on(&engine, app);
    print_report(global, &report)?;
    Ok(Ending::of(report.is_well()))
}

/// Redraws a terminal. Into a pipe it writes what changes: lines of text, or a JSON document a line.
async fn watch(global: &Global, engine: &mut Engine, app: Option<&str>) -> Result<Ending> {
    let display = Display::new(!global.is_json() && console::Term::stdout().is_term());
    let (mut tick, mut shown) = (tokio::time::interval(Duration::from_millis(200)), None::<Report>);
    loop {
        tokio::select! {
            turned = engine.turn() => {
                turned?;
                engine.changes.clear();
                continue;
            }
            _ = tick.tick() => {}
        }
        if !engine.reconciler.is_judged() || !std::mem::take(&mut engine.has_changed) {
            continue;
        }
        let report = report_on(engine, app);
        match &shown {
            _ if display.is_live() && app.is_some() => {
                display.draw(|_| show::report(&report).lines().map(String::from).collect())
            }
            _ if display.is_live() => display.draw(|room| show::live(&report, room)),
            Some(shown) if *shown == report => {}
            _ if global.is_json() => print(&format!("{}\n", serde_json::to_string(&report)?))?,
            None => print(&show::report(&report))?,
            Some(shown) => {
                let (before, now) = (show::live(shown, Room::ENDLESS), show::live(&report, Room::ENDLESS));
                print(
                    &now.iter()
                        .filter(|line| !before.contains(line))
                        .map(|line| format!("{line}\n"))
                        .collect::<String>(),
                )?;
            }
        }
        shown = Some(report);
    }
}

pub async fn history(global: &Global, name: &str) -> Result<Ending> {
    let mut engine = observer(global, false).await?;
    let history = find_app(&engine, name)?.history();
    if global.is_json() {
        return print_json(&history).map(|()| Ending::Well);
    }
    // What waits is said in the light of holds and of the time, which takes a verdict.
    if find_app(&engine, name)?.record.waiting.is_some() {
        settle(global, &mut engine).await?;
    }
    let held = engine.reconciler.detailed_report(name, now()).and_then(|report| report.held);
    print(&show::history(held.as_deref(), &history, &engine.world().requests(find_app(&engine, name)?)))?;
    if history.is_empty() {
        tracing::info!("{name} has not been Healthy yet");
    }
    Ok(Ending::Well)
}
