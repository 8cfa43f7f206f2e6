//! The Kubernetes API as plain values: requests, replies, errors, served kinds and live objects.

mod call;
mod catalog;
mod client;
mod discovery;
mod error;
mod live;
mod watch;

pub use call::{Call, Cancellation, HttpMethod, Reply, RequestClass};
pub use catalog::{Catalog, Served, distributions, escape};
pub use client::{Api, Pages, Reservation, Stamped};
pub use discovery::discover;
pub use error::{ApiError, OrMissing};
pub use live::{DEFAULT_NAMESPACE, HealthPolicy, Identity, LiveObject};
pub use watch::{Query, WatchEvent};
