//! The connection to a real cluster: requests, watches, Events and the Lease.

mod clock;
mod connect;
mod connection;
mod events;
mod lease;
mod watch;

pub use connect::{Target, run_plugin};
pub use connection::Connection;
pub use events::announce;
pub use lease::{Attempt, Contender, Lease};
pub use watch::watch;
