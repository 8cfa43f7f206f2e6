//! A deterministic model of the Kubernetes API server, at the level of HTTP requests.
//!
//! It knows only what trueup depends on, and uses none of trueup's code. `tests/e2e/model.rs` sends the same
//! requests to it and to a real cluster, and compares the answers: add a script there for each new behaviour.

mod controllers;
mod delete;
mod fields;
mod http;
mod kinds;
mod object;
mod read;
mod route;
mod server;
mod storage;
mod validate;
mod write;

pub use controllers::Controllers;
pub use http::{Request, Response};
pub use object::{
    CLAIM, CRD, DEPLOYMENT, JOB, NAMESPACE, POD, REPLICA_SET, WIDGET, has_condition, is_terminating, items, text, uid,
};
pub use read::{Watch, WatchEvent};
pub use server::ApiServer;
pub use storage::{Change, Key, Snapshot};
