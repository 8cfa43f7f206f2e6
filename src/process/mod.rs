//! Runs other programs, with deadlines and bounds, and gives them private folders.

mod environment;
mod memory;
mod run;
mod scratch;

pub use environment::{NETWORK_VARIABLES, command_with_cleared_environment, inherit};
pub use memory::{release_startup_pages, return_free_memory};
pub use run::{Failure, Limits, Output, helper_deadline, run};
pub use scratch::{Scratch, remove_scratch, scratch_parent};
