//! The webhook, metrics, the status page and notifications. They only read the daemon's state, the [`Board`].

#[cfg(test)]
mod fixtures;
mod metrics;
mod notifications;
mod operations;
mod page;
mod secret;
mod server;
mod webhook;

use std::sync::Arc;

use futures::future::BoxFuture;
pub use metrics::Metrics;
pub use notifications::notify;
pub use operations::operations;
pub use page::page;
use tokio::sync::{Notify, watch};
use trueup_core::spec::Config;
use trueup_core::status::{AppReport, Board, ClusterView, Duty, Reason, State};

/// Gives the report of a cluster's app, with its `detail` filled.
type Detail = dyn Fn(String, String) -> BoxFuture<'static, Option<AppReport>> + Send + Sync;

/// The parts of the daemon that this module reads or signals.
#[derive(Clone)]
pub struct Sources {
    pub board: watch::Receiver<Board>,
    pub config: watch::Receiver<Arc<Config>>,
    pub fetch_now: Arc<Notify>,
    pub detail: Arc<Detail>,
}

impl Sources {
    /// Copies the board, which is cheap because reports are shared. Holding a borrow would block the engines.
    fn snapshot(&self) -> Board {
        self.board.borrow().clone()
    }
}

/// Whether this replica's states for the cluster can be trusted: it drives the cluster, and has judged every app.
fn is_authoritative(view: &ClusterView) -> bool {
    view.duty == Duty::Driving && view.is_judged
}

/// Whether the app has failed. Waiting for another app does not count: it is routine, or the other app is the cause.
fn is_in_trouble(app: &AppReport) -> bool {
    let is_stopped = matches!(app.state, State::Degraded | State::Blocked | State::RolledBack);
    is_stopped && app.reason != Some(Reason::WaitingForApp)
}

fn duty_name(duty: &Duty) -> &'static str {
    match duty {
        Duty::Starting => "Starting",
        Duty::Driving => "Driving",
        Duty::StandingBy(_) => "StandingBy",
        Duty::Observing => "Observing",
        Duty::Failing(_) => "Failing",
    }
}
