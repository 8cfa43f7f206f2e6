//! What users write: apps, clusters, the lock and the daemon's configuration. Pure.

mod app;
mod cluster;
mod config;
mod de;
mod lock;
mod range;
mod scalars;
mod source;
mod suggest;
#[cfg(test)]
mod tests;
mod vars;

pub use app::{
    AppKeys, AppName, AppSpec, Drift, Expected, HealthRule, Ignore, Layer, OnFailure, Patch, Requires, Settings,
};
pub use cluster::{ClusterSpec, IMPLICIT_CLUSTER, RepoSpec};
pub use config::{ClusterConfig, Config, Credential, Forge, GithubApp, Notify, RepoConfig};
pub use de::{read_document, read_file};
pub use lock::{Lock, Pin};
pub use range::{Range, parse_version};
pub use scalars::{Span, is_dns_label};
pub use source::{Chart, ChartLocation, Remote, Signer, Source, is_commit_id};
pub use suggest::{nearest, unknown_name};
pub use vars::{Var, Vars};
