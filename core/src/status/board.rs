use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::Report;

/// All that a daemon knows, for the page, the metrics and notifications.
#[derive(Clone, Debug, Default)]
pub struct Board {
    /// The repository's address, without any password.
    pub repository: String,
    pub fetch: Fetching,
    /// The last reload was refused, so the daemon is not using what the configuration file now says.
    pub is_config_refused: bool,
    /// What the last pass of `updates` could not do.
    pub update_failures: Vec<String>,
    pub clusters: BTreeMap<String, ClusterView>,
    /// The oldest of the times at which each engine last completed its loop.
    pub heartbeat: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct Fetching {
    pub failures: u64,
    pub succeeded_at: Option<Timestamp>,
    /// Why the last fetch failed or its commit was refused.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    pub duty: Duty,
    /// Empty unless this replica drives the cluster, or stands by for it and serves the page.
    pub report: Arc<Report>,
    /// Every app has been judged at `report.revision`. Until then, states may be placeholders.
    pub is_judged: bool,
    /// A newer commit than `report.revision` is under way, and the apps' states may be of either.
    pub is_between_commits: bool,
    pub refusal: Option<Refusal>,
    /// When `report.revision` was first fetched; None if it was already in force at start.
    pub fetched_at: Option<Timestamp>,
    pub repairs: u64,
}

/// A commit that cannot be read as a whole, and so is applied to no app.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub commit: String,
    pub why: String,
}

/// What this replica does for a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", tag = "duty", content = "why")]
pub enum Duty {
    #[default]
    Starting,
    Driving,
    /// Another replica holds the Lease, or this one is at `maxClusters`.
    StandingBy(String),
    Observing,
    /// The cluster is unreachable, or refuses this replica.
    Failing(String),
}

impl Duty {
    /// The Lease is free, and this replica may drive no more clusters.
    pub const AT_MAX_CLUSTERS: &str = "this replica is at `maxClusters`";

    /// Why no replica is known to drive the cluster, if none is.
    pub fn neglect(&self) -> Option<&str> {
        match self {
            Self::Failing(why) => Some(why),
            Self::StandingBy(why) if why == Self::AT_MAX_CLUSTERS => Some(why),
            _ => None,
        }
    }
}
