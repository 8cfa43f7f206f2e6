//! Short procedures that carry out one app's steps, by requests to an [`Api`](crate::api::Api).

mod apply;
mod delete;
mod diagnose;
mod dry_run;
mod effect;
mod explain;
mod input;
mod order;
mod perform;
mod preflight;

mod refusal;
mod verify;
mod worker;

pub use apply::KEPT_REPLICAS;
pub use delete::delete;
pub use diagnose::diagnose;
pub use effect::{DeleteCheck, Difference, Drift, Effect, Passed, Refusal, RefusalCause};
pub use input::{BATCH, Batch, DiagnoseRequest, Method, ObjectTask, Pruning, Scaling, Step};
pub use order::{CUSTOM_RANK, grants_rights, hooks_of, kind_rank};
pub use perform::perform;
pub use refusal::foreign_problem;
pub use worker::{AppContext, Worker};
