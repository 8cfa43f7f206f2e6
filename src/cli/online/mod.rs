//! Commands that talk to a cluster.

pub mod adopt;
mod deliver;
pub mod diff;
pub mod install;
mod old_tool;
pub mod request;
pub mod run;
pub mod status;
pub mod sync;
pub mod uninstall;
