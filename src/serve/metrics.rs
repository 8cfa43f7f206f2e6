//! Prometheus metrics. Most are computed from the [`Board`] at each scrape, so a removed app leaves no series behind.

use std::collections::HashMap;
use std::fmt;

use jiff::Timestamp;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use trueup_core::status::{Board, Duty, State, short_revision};

use super::{Sources, duty_name, is_authoritative};

const BUCKETS_IN_SECONDS: [f64; 12] = [0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 60.0, 120.0, 300.0, 600.0, 1800.0];

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge>;
type Counters = Family<Labels, Counter>;

/// The counters and histograms, which cannot be computed from the board. Clones share their counts.
#[derive(Clone)]
pub struct Metrics {
    started_at: Timestamp,
    push_to_healthy: Family<Labels, Histogram>,
    deliveries: Counters,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(BUCKETS_IN_SECONDS);
        Self {
            started_at: Timestamp::now(),
            push_to_healthy: Family::new_with_constructor(histogram),
            deliveries: Counters::default(),
        }
    }
}

impl Metrics {
    /// Times each commit from its fetch until every app is well. It runs until the board's sender is dropped.
    pub async fn track(self, mut sources: Sources) {
        let mut timer = RolloutTimer::default();
        loop {
            let board = sources.board.borrow_and_update().clone();
            for (cluster, seconds) in timer.finished(&board, Timestamp::now()) {
                self.push_to_healthy.get_or_create(&vec![("cluster", cluster)]).observe(seconds);
            }
            if sources.board.changed().await.is_err() {
                return;
            }
        }
    }

    pub(super) fn count_delivery(&self, is_accepted: bool) {
        let outcome = if is_accepted { "accepted" } else { "refused" };
        self.deliveries.get_or_create(&labels([("outcome", outcome)])).inc();
    }

    pub(super) fn encode(&self, board: &Board, now: Timestamp) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("trueup");
        register_apps(&mut registry, board);
        register_gates(&mut registry, board);
        register_clusters(&mut registry, board);
        self.register_daemon(&mut registry, board, now);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }

    fn register_daemon(&self, registry: &mut Registry, board: &Board, now: Timestamp) {
        let age = |since: Option<Timestamp>| ConstGauge::new(seconds_between(since.unwrap_or(self.started_at), now));
        let build = Gauges::default();
        build.get_or_create(&labels([("version", env!("CARGO_PKG_VERSION"))])).set(1);
        registry.register("build_info", "The running version", build);
        registry.register("fetch_failures", "Fetches that failed", ConstCounter::new(board.fetch.failures));
        let is_refused = ConstGauge::new(i64::from(board.is_config_refused));
        registry.register("config_refused", "1 if the last reload of the configuration was refused", is_refused);
        let has_refusal = board.clusters.values().any(|view| view.refusal.is_some());
        let is_failing = ConstGauge::new(i64::from(board.fetch.error.is_some() || has_refusal));
        registry.register("fetch_failing", "1 if the last fetch failed or its commit was refused", is_failing);
        registry.register("fetch_age_seconds", "Time since the last good fetch", age(board.fetch.succeeded_at));
        registry.register(
            "update_failures",
            "What the last pass of updates could not do",
            ConstGauge::new(board.update_failures.len() as i64),
        );
        let silence = age(board.heartbeat.or(Some(now)));
        registry.register("heartbeat_age_seconds", "Time since the slowest engine went round its loop", silence);
        let durations = self.push_to_healthy.clone();
        registry.register("push_to_healthy_seconds", "Time from fetching a commit until every app is well", durations);
        registry.register("webhook_deliveries", "Webhook deliveries", self.deliveries.clone());
    }
}

fn register_apps(registry: &mut Registry, board: &Board) {
    let (states, totals, kept) = (Gauges::default(), Gauges::default(), Gauges::default());
    for (cluster, view) in board.clusters.iter().filter(|(_, view)| view.duty == Duty::Driving) {
        let (cluster, apps) = (("cluster", cluster.as_str()), &view.report.apps);
        for app in apps {
            let (state, reason) = (app.state.to_string(), app.reason.map(|it| it.to_string()).unwrap_or_default());
            let series = [cluster, ("app", &*app.name), ("state", state.as_str()), ("reason", reason.as_str())];
            states.get_or_create(&labels(series)).set(1);
        }
        for state in State::ALL {
            let total = apps.iter().filter(|app| app.state == state).count();
            totals.get_or_create(&labels([cluster, ("state", state.to_string().as_str())])).set(total as i64);
        }
        kept.get_or_create(&labels([cluster])).set(view.report.kept.len() as i64);
    }
    registry.register("app_state", "1 for the state and reason that an app has now", states);
    registry.register("apps", "Apps in each state", totals);
    registry.register("kept_objects", "Objects that left git and were not deleted", kept);
}

fn register_gates(registry: &mut Registry, board: &Board) {
    let (since, until, approved) = (Gauges::default(), Gauges::default(), Gauges::default());
    for (cluster, view) in board.clusters.iter().filter(|(_, view)| view.duty == Duty::Driving) {
        for app in &view.report.apps {
            let (cluster, name) = (("cluster", cluster.as_str()), ("app", &*app.name));
            if let Some(held) = &app.held {
                let series = labels([
                    cluster,
                    name,
                    ("reason", &held.reason.to_string()),
                    ("revision", short_revision(&held.revision)),
                ]);
                since.get_or_create(&series).set(held.since.as_second());
                held.until.into_iter().for_each(|at| _ = until.get_or_create(&series).set(at.as_second()));
            }
            if let Some(approval) =
                app.held.as_ref().and_then(|held| held.approval.as_ref()).or(app.approval.as_deref())
            {
                approved
                    .get_or_create(&labels([cluster, name, ("approver", &approval.who())]))
                    .set(approval.at.as_second());
            }
        }
    }
    registry.register("app_held_since_timestamp_seconds", "Since when a change has waited at a gate", since);
    registry.register("app_held_until_timestamp_seconds", "When that gate opens by itself", until);
    registry.register("app_approved_timestamp_seconds", "When an app's last change was approved", approved);
}

fn register_clusters(registry: &mut Registry, board: &Board) {
    let (duties, behind, repairs) = (Gauges::default(), Gauges::default(), Counters::default());
    for (cluster, view) in &board.clusters {
        let cluster = ("cluster", cluster.as_str());
        duties.get_or_create(&labels([cluster, ("duty", duty_name(&view.duty))])).set(1);
        behind
            .get_or_create(&labels([cluster]))
            .set(i64::from(view.duty == Duty::Driving && !view.report.notes.is_empty()));
        repairs.get_or_create(&labels([cluster])).inc_by(view.repairs);
    }
    registry.register("cluster_duty", "1 for what this replica does for a cluster", duties);
    registry.register("cluster_behind", "1 while the newest commit is held back from a cluster", behind);
    registry.register("drift_repairs", "Repairs of drift", repairs);
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    // The encoder writes a value as it is, and an approver's name may hold anything.
    let escaped = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    pairs.into_iter().map(|(name, value)| (name, escaped(value))).collect()
}

fn seconds_between(earlier: Timestamp, later: Timestamp) -> f64 {
    later.duration_since(earlier).as_secs_f64().max(0.0)
}

/// Remembers which fetch was last timed on each cluster.
#[derive(Default)]
struct RolloutTimer(HashMap<String, Timestamp>);

impl RolloutTimer {
    /// The clusters on which a commit has just become Healthy, and the seconds that it took.
    fn finished(&mut self, board: &Board, now: Timestamp) -> Vec<(String, f64)> {
        let mut finished = Vec::new();
        for (cluster, view) in &board.clusters {
            let Some(fetched_at) = view.fetched_at else { continue };
            if is_authoritative(view) && self.0.get(cluster) != Some(&fetched_at) && view.report.is_well() {
                self.0.insert(cluster.clone(), fetched_at);
                // The time that a commit spends at a gate says nothing of its rollout.
                finished
                    .extend(view.report.is_converged().then(|| (cluster.clone(), seconds_between(fetched_at, now))));
            }
        }
        finished
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::fixtures::{board, crashing, healthy, starting};

    #[test]
    fn a_commit_is_timed_once_when_every_app_is_judged_well() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let fetched = |app, is_judged| {
            let mut board = board([app]);
            let view = board.clusters.get_mut("prod").unwrap();
            (view.fetched_at, view.is_judged) = (Some(at(10)), is_judged);
            board
        };
        let mut timer = RolloutTimer::default();
        assert!(timer.finished(&board([healthy("web")]), at(1)).is_empty());
        assert!(timer.finished(&fetched(healthy("web"), false), at(11)).is_empty());
        assert!(timer.finished(&fetched(starting("web"), true), at(12)).is_empty());
        assert_eq!(timer.finished(&fetched(healthy("web"), true), at(14)), [("prod".to_owned(), 4.0)]);
        assert!(timer.finished(&fetched(healthy("web"), true), at(15)).is_empty());
    }

    #[test]
    fn an_app_has_one_series_and_a_state_without_apps_reads_zero() {
        let text = Metrics::default().encode(&board([crashing("web")]), Timestamp::now()).unwrap();
        assert!(text.contains(r#"trueup_app_state{cluster="prod",app="web",state="Degraded",reason="CrashLoop"} 1"#));
        assert_eq!(text.matches("trueup_app_state{").count(), 1);
        assert!(text.contains(r#"trueup_apps{cluster="prod",state="Healthy"} 0"#));
    }
}
