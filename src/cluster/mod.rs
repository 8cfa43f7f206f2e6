//! All talk with Kubernetes: discovery, apply, watch, evidence, the record store and the Lease.

mod api;
mod apply;
mod connect;
mod discovery;
mod error;
mod events;
mod evidence;
mod explain;
mod guards;
mod lease;
mod mailbox;
mod preflight;
mod prune;
mod refusal;
mod store;
mod verify;
mod watch;
mod worker;

pub use api::{Api, Call, Paths};
pub use connect::{Target, run_plugin};
pub use discovery::discover;
pub use error::{ApiError, OrMissing};
pub use events::announce;
pub use lease::{Attempt, Contender, Lease};
pub use mailbox::Mailbox;
pub use store::{Store, StoreError};
pub use watch::{Query, WatchEvent, watch};
pub use worker::Worker;
