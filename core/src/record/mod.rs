//! What is remembered of an app and a cluster, and its format. Pure.
//!
//! The public types are the in-memory ones, and may change freely. The types in `stored` define the JSON that is stored
//! in the cluster. Whatever a release wrote must open in every later one: add fields with defaults, and raise
//! [`FORMAT`] with a migration for anything else.

mod app;
mod blocks;
mod changes;
mod content;
mod controls;
mod format;
mod gates;
mod hook;
mod manifests;
mod request;
mod stored;
#[cfg(test)]
mod tests;

pub use app::{ClusterRecord, HookRun, Item, Obstacle, Outcome, Past, Record, RenderFault, Rollback};
pub use blocks::{compress, decompress};
pub use changes::{changes_between, moved_pins};
pub use content::{Adoption, ChartTrace, Content, Definition, Entry, LAST_WAVE, Pinned, Restarts, Role, Trace};
pub use controls::Controls;
pub use format::{FORMAT, Storable, Unreadable, decode, decode_attribution, encode, encode_attribution};
pub use gates::{ClosedGate, Pause, Soak, Stamp, Waiting};
pub use hook::{Hook, HookEvent, HookPhase};
pub use manifests::{Manifests, Packed};
pub use request::Request;
