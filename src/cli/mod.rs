//! A file per command, and the terminal output.

mod arguments;
mod context;
mod differences;
mod ending;
mod offline;
mod online;
mod output;
mod show;

use anyhow::Result;
pub use arguments::{Cli, Command};
pub use ending::Ending;
use offline::{add, check, explain, graph, health, init, lock, reference, render};
use online::{diff, install, request, run, status, sync, uninstall};
pub use output::{ClosedPipe, start_logging};
use tokio::signal::unix::{SignalKind, signal};
use trueup_core::record::Request;

use crate::process::remove_scratch;
use crate::render::Pinning;

/// For commands that render, and that a signal may otherwise end at once.
fn tidy_up_on_signals() -> Result<()> {
    // SAFETY: it only swaps the disposition, and no handler of ours is installed yet.
    let is_under_nohup = unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) } == libc::SIG_IGN;
    let hangup = (!is_under_nohup).then(SignalKind::hangup);
    for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
        let mut signal = signal(kind)?;
        tokio::spawn(async move {
            signal.recv().await;
            remove_scratch();
            std::process::exit(128 + kind.as_raw_value());
        });
    }
    Ok(())
}

pub async fn execute(Cli { global, command }: Cli) -> Result<Ending> {
    global.check_format(&command)?;
    use Command::{Add, Check, Diff, Graph, Import, Render};
    if matches!(command, Add(_) | Import(_) | Check { .. } | Diff { .. } | Graph { .. } | Render { .. }) {
        tidy_up_on_signals()?;
    }
    match command {
        Command::Sync { repo, apps, timeout } => sync::sync(&global, &repo, &apps, timeout.map(|span| span.0)).await,
        Command::Run { repo, poll, listen, page } => run::run(global, repo, poll, listen, page).await,
        Command::Status { app, watch } => status::status(&global, app.as_deref(), watch).await,
        Command::History { app } => status::history(&global, &app).await,
        Command::Diff { repo, apps, base: None, .. } => diff::against_cluster(&global, &repo, &apps).await,
        Command::Diff { repo, apps, base: Some(base), offline } => {
            offline::diff::against_base(&global, &repo, &apps, &base, &offline)
        }
        Command::Check { repo, apps, offline } => check::check(&global, &repo, &apps, &offline),
        Command::Explain { app, repo, offline } => explain::explain(&global, app, &repo, &offline),
        Command::Render { repo, apps, offline, show_secrets } => {
            render::render(&global, &repo, &apps, &offline, show_secrets)
        }
        Command::Graph { repo, offline } => graph::graph(&global, &repo, &offline),
        Command::Lock { repo, offline } => {
            lock::lock(&global, &repo, &offline, Pinning::AddMissing, &Default::default())
        }
        Command::Update(options) => tokio::task::block_in_place(|| lock::update(&global, &options)),
        Command::Vendor { repo, offline } => lock::vendor(&global, &repo, &offline),
        Command::Init { folder } => init::init(&folder),
        Command::Import(options) => tokio::task::block_in_place(|| offline::import::import(&global, &options)),
        Command::Adopt(options) => online::adopt::adopt(&global, options).await,
        Command::Add(new) => add::add(&global, &new),
        Command::Suspend(it) => {
            request::ask(&global, Request::Suspend { app: it.which.app, span: it.span }, it.why).await
        }
        Command::Resume(it) => request::ask(&global, Request::Resume { app: it.which.app }, it.why).await,
        Command::Hold(it) => request::ask(&global, Request::Hold { app: it.which.app, span: it.span }, it.why).await,
        Command::Unhold(it) => request::ask(&global, Request::Unhold { app: it.which.app }, it.why).await,
        Command::Approve { app, revision, why } => request::approve(&global, &app, revision.as_deref(), why).await,
        Command::Rollback { app, to, why } => {
            request::ask(&global, Request::Rollback { app: app.into(), to }, why).await
        }
        Command::Forget { app, why } => request::ask(&global, Request::Forget { app: app.into() }, why).await,
        Command::Promote { revision, repo, why } => request::promote(&global, revision, repo, why).await,
        Command::Prune { app, yes, why } => request::prune(&global, app.map(Into::into), yes, why).await,
        Command::Health { file, app } => health::health(&global, &file, app),
        Command::Install(options) => install::install(&global, &options).await,
        Command::Uninstall => uninstall::uninstall(&global).await,
        Command::Schema { file } => reference::schema(file),
        Command::Completions { shell } => reference::completions(shell),
        Command::Man { folder } => reference::man(&folder),
        Command::Plugin { program, arguments } => {
            crate::cluster::run_plugin(&program, &arguments).await.map(Ending::of)
        }
    }
}
