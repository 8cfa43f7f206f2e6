//! Stories that seeds have found. `SIM_LOG=1` prints their logs.

mod gates;
mod health;
mod hooks;
mod pruning;
mod restores;
mod teams;

use crate::driver::run_aloud;
use crate::story::Action;

/// Gives the dry runs and writes.
#[track_caller]
pub fn check(seed: u64, story: &[Action]) -> Vec<String> {
    let run = run_aloud(seed, story);
    run.verdict.unwrap();
    run.requests
}
