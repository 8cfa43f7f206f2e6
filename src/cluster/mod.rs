//! The connection to a real cluster: requests, watches, Events and the Lease.

mod clock;
mod connect;
mod connection;
mod events;
mod fence;
mod lease;
mod memory;
mod slots;
mod watch;

pub use clock::now;
pub use connect::{Target, run_plugin};
pub use connection::Connection;
pub use events::EventRecorder;
pub use fence::LeaseMonitor;
pub use lease::{Attempt, Contender, Lease};
pub use watch::{await_trigger, watch};
