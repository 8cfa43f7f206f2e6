//! Runs real reconcilers against the model, on one thread and a virtual clock. It does what `src/engine` and
//! `src/cluster` do in the program, and plays a story's faults and people.

mod cluster;
mod faults;
mod lease;
mod network;
mod people;
mod play;
mod port;
mod process;
mod renders;
mod settle;
mod staging;
mod state;
mod watches;

pub use settle::{run, run_aloud};
