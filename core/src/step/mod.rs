//! Short procedures that carry out one app's steps, by requests to an [`Api`](crate::api::Api).

mod apply;
mod diagnose;
mod dry_run;
mod effect;
mod explain;
mod guards;
mod input;
mod order;
mod perform;
mod preflight;
mod prune;
mod refusal;
mod verify;
mod worker;

pub use diagnose::diagnose;
pub use effect::{DeleteCheck, Difference, Drift, Effect, Passed, Refusal};
pub use guards::residents;
pub use input::{Batch, DiagnoseRequest, Method, ObjectTask, Pruning, Step};
pub use order::stage;
pub use perform::perform;
pub use worker::{AppContext, Worker};
