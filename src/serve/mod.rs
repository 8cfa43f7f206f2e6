//! The webhook, metrics, the console and notifications. They read the daemon's state, the [`Board`].

mod access;
mod console;
#[cfg(test)]
pub mod fixtures;
mod metrics;
mod notifications;
mod operations;
mod page;
mod plan;
mod secret;
mod server;
mod webhook;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use console::{console, signing_key};
pub use metrics::Metrics;
pub use notifications::notify;
pub use operations::operations;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot, watch};
use trueup_core::inspect::Subject;
use trueup_core::spec::Config;
use trueup_core::status::{AppReport, Board, ClusterView, Duty, Reason, State};

use crate::cluster::Connection;
use crate::source::locked;

/// More would take request slots and memory that the reconciler needs.
const READINGS_AT_ONCE: usize = 4;

/// An app's name, and where to send what is known of it.
pub type Question = (String, oneshot::Sender<Option<Subject>>);

/// How a cluster on the board, and this replica's engine for it, are reached.
#[derive(Clone)]
pub struct Contact {
    api: Arc<Connection>,
    questions: mpsc::Sender<Question>,
    readings: Arc<Semaphore>,
}

impl Contact {
    pub fn new(api: Arc<Connection>) -> (Self, mpsc::Receiver<Question>) {
        let (questions, receiver) = mpsc::channel(16);
        (Self { api, questions, readings: Arc::new(Semaphore::new(READINGS_AT_ONCE)) }, receiver)
    }

    async fn subject(&self, app: &str) -> Option<Subject> {
        let (answer, answered) = oneshot::channel();
        self.questions.send((app.into(), answer)).await.ok()?;
        answered.await.ok()?
    }
}

/// The parts of the daemon that this module reads or signals.
#[derive(Clone)]
pub struct Sources {
    pub board: watch::Receiver<Board>,
    pub config: watch::Receiver<Arc<Config>>,
    pub fetch_now: Arc<Notify>,
    pub contacts: Arc<Mutex<HashMap<String, Contact>>>,
    pub state_namespace: String,
}

impl Sources {
    /// Copies the board, which is cheap because reports are shared. Holding a borrow would block the engines.
    fn snapshot(&self) -> Board {
        self.board.borrow().clone()
    }

    fn contact(&self, cluster: &str) -> Option<Contact> {
        locked(&self.contacts).get(cluster).cloned()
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
