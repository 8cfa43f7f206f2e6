//! Kubernetes Events about apps' records. They are only a courtesy, so they yield to other requests, and a failure is only
//! logged.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use trueup_core::api::{Api, Call};
use trueup_core::status::{AppReport, one_line};
use trueup_core::store::Head;

use super::connection::Connection;

/// With this many Events unsent, further Normal ones are dropped. Warnings have as much room again.
const BACKLOG: usize = 1000;
/// How many are sent together while no other request is under way.
const AT_ONCE: usize = 8;

/// An app's new report, and when it was made.
type Change = (Arc<AppReport>, Timestamp);

pub struct EventRecorder(Sender<Change>);

impl EventRecorder {
    pub fn start(api: Arc<Connection>, namespace: String) -> Self {
        let (recorder, mut unsent) = Self::new();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while unsent.recv_many(&mut batch, if api.is_idle() { AT_ONCE } else { 1 }).await > 0 {
                join_all(batch.drain(..).map(|change| send(&api, &namespace, change))).await;
            }
        });
        recorder
    }

    fn new() -> (Self, Receiver<Change>) {
        let (sender, unsent) = channel(2 * BACKLOG);
        (Self(sender), unsent)
    }

    pub fn record(&self, report: Arc<AppReport>) {
        if !report.state.is_well() || self.0.capacity() > BACKLOG {
            let _ = self.0.try_send((report, Timestamp::now()));
        }
    }
}

async fn send(api: &Connection, namespace: &str, (report, at): Change) {
    let (head, at) = (Head::App(report.name.clone()).name(), at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": format!("{head}-")},
        "involvedObject": {"apiVersion": "v1", "kind": "Secret", "namespace": namespace, "name": head},
        "type": if report.state.is_well() { "Normal" } else { "Warning" },
        "reason": report.reason.map_or_else(|| report.state.to_string(), |reason| reason.to_string()),
        "message": one_line(&format!("{} is {}: {}", report.name, report.state, report.sentence()), 1000),
        "source": {"component": "trueup"}, "firstTimestamp": at, "lastTimestamp": at, "count": 1,
    });
    if let Err(error) = api.send(Call::post(format!("/api/v1/namespaces/{namespace}/events"), &event)).await {
        tracing::debug!("an Event was not recorded: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::fixtures::{crashing, healthy};

    #[test]
    fn a_warning_is_not_lost_behind_the_events_of_a_large_rollout() {
        let (recorder, mut unsent) = EventRecorder::new();
        (0..3 * BACKLOG).for_each(|_| recorder.record(healthy("web").into()));
        recorder.record(crashing("db").into());
        let names: Vec<_> = std::iter::from_fn(|| unsent.try_recv().ok()).map(|it| it.0.name.clone()).collect();
        assert_eq!((names.len(), &*names[BACKLOG]), (BACKLOG + 1, "db"));
    }
}
