//! From an app's phase and health to one state, one cause and a next step.

mod blocker;
mod cause;
mod held;
mod judge;
mod report;
mod state;
mod status;
mod timeout;
mod trial;

pub use judge::{Verdict, judge};
pub use report::detail;
pub use status::conclude;
pub use trial::{note_failure, prove_or_roll_back};
