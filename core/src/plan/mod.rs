//! Order, drift, pruning and hooks: an app's next step. Pure.
//!
//! [`World`] holds all that is known. [`decide`] reads it and names a [`Step`]; whoever carries the
//! step out hands back [`Effect`]s, which the world absorbs.

mod absorb;
mod app;
mod assess;
mod caution;
mod decide;
mod drift;
mod edit;
mod gate;
mod hooks;
mod order;
mod preview;
mod prune;
mod report;
mod requests;
mod rollout;
mod standing;
#[cfg(test)]
mod tests;
mod ties;
mod world;

pub use app::{App, Desired, Lane};
pub use decide::{Decision, PodWatch, decide};
pub use preview::{Action, AppPreview, Change};
pub use world::{Options, Role, WatchState, World};

use crate::api::{Catalog, HealthPolicy, Identity, LiveObject};
use crate::step::{
    Batch, DeleteCheck, DiagnoseRequest, Drift, Effect, Method, ObjectTask, Passed, Pruning, Refusal, Step, stage,
};
