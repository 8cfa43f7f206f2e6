//! Short procedures that carry out one app's steps, by requests to an [`Api`](crate::api::Api).

mod apply;
mod diagnose;
mod effect;
mod explain;
mod guards;
mod input;
mod order;
mod preflight;
mod prune;
mod refusal;
mod verify;
mod worker;

pub use effect::{DeleteCheck, Difference, Drift, Effect, Passed, Refusal};
pub use input::{Batch, DiagnoseRequest, Method, ObjectTask, Pruning, Step};
pub use order::stage;
pub use worker::{AppContext, Worker};
