//! What users write: apps, clusters, the lock and the daemon's configuration. Pure.

mod app;
mod cluster;
mod config;
mod console;
mod de;
mod generator;
mod layers;
mod lock;
mod range;
mod scalars;
mod source;
mod suggest;
#[cfg(test)]
mod tests;
mod vars;

pub use app::{
    Adopt, After, AppKeys, AppSpec, Confinement, Drift, Expected, Gates, HealthRule, Ignore, Image, OnFailure,
    Requires, Settings, Warning, WarningCode, Window, next_opening,
};
pub use cluster::{ClusterFile, ClusterSpec, ClusterStack, IMPLICIT_CLUSTER, RepoSpec};
pub use config::{ClusterConfig, Config, Credential, Forge, GithubApp, Notify, NotifyEvent, RepoConfig, Updates};
pub use console::{ConsoleLogin, ConsoleRole, Grant, Names, Oidc, is_confidential};
pub use de::{read, read_document, read_document_within, read_file};
pub use generator::{
    Claim, Each, Generated, Imposed, Items, Naming, PREVIEW_BINDING, PullRequest, PullRequests, Roster, TeamRepository,
    Trust,
};
pub use layers::{AppFolder, Layer, LayerKind, Merged};
pub use lock::{Lock, Pin};
pub use range::{Range, parse_version};
pub use scalars::{AppName, Span, is_app_name, is_dns_label};
pub use source::{
    Chart, ChartLocation, KustomizeEdits, Patch, Reference, Remote, Selector, Signer, Source, Update, is_commit_id,
};
pub use suggest::{nearest, unknown_name};
pub use vars::{Definitions, Var, Vars, VarsFrom, envsubst};
