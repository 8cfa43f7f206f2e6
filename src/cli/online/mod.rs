//! Commands that talk to a cluster.

mod deliver;
pub mod diff;
pub mod install;
pub mod request;
pub mod run;
pub mod status;
pub mod sync;
pub mod uninstall;
