//! Order, drift, pruning and hooks: an app's next step. Pure.
//!
//! [`World`] holds all that is known. [`decide`] reads it and names a [`Step`]; whoever carries the
//! step out hands back [`Effect`]s, which the world absorbs.

mod absorb;
mod app;
mod assess;
mod catalog;
mod caution;
mod decide;
mod drift;
mod edit;
mod gate;
mod hooks;
mod live;
mod order;
mod preview;
mod prune;
mod report;
mod requests;
mod rollout;
mod standing;
mod step;
#[cfg(test)]
mod tests;
mod ties;
mod world;

pub use app::{App, Desired};
pub use catalog::{Catalog, Served, distributions};
pub use decide::{Decision, decide};
pub use live::{DEFAULT_NAMESPACE, HealthPolicy, Identity, LiveObject};
pub use order::stage;
pub use preview::{Action, AppPreview, Change};
pub use step::{
    Batch, DeleteCheck, DiagnoseRequest, Difference, Drift, Effect, Method, ObjectTask, Passed, PodWatch, Pruning,
    Refusal, Step,
};
pub use world::{Role, WatchState, World};
