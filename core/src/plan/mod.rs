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

pub use app::{App, Wish};
pub use catalog::{Catalog, Served, distributions};
pub use decide::{Decision, decide};
pub use live::{DEFAULT_NAMESPACE, Identity, Lens, Live};
pub use order::stage;
pub use preview::{Action, AppPreview, Change};
pub use step::{
    Batch, Difference, Drift, Effect, Inquiry, Method, Passed, PodWatch, Pruning, Refusal, Step, Survey, Task,
};
pub use world::{Role, Sight, World};
