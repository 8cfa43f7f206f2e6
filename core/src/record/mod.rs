//! What is remembered of an app and a cluster, and its format. Pure.
//!
//! These types are stored as JSON in the cluster. Whatever a release wrote must open in every later
//! one: add fields with defaults, and raise [`FORMAT`] with a migration for anything else.

mod app;
mod changes;
mod content;
mod format;
mod hook;
mod manifests;
mod request;
#[cfg(test)]
mod tests;

pub use app::{ClusterRecord, HookRun, Item, Obstacle, Outcome, Past, Record, Rollback};
pub use changes::changes_between;
pub use content::{ChartTrace, Content, Entry, Pinned, Role, Trace};
pub use format::{FORMAT, decode, encode};
pub use hook::{Hook, HookEvent, HookPhase};
pub use manifests::{Manifests, Packed, compress, decompress};
pub use request::Request;
