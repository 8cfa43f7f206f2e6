//! One app: its record, what git asks of it, and what this process has learnt and begun.

mod lanes;
mod memos;
mod state;

pub use lanes::{Lane, StepKind};
pub use memos::{Check, DeleteMemo, Diagnosis, fight_pause, is_fight, seal};
pub use state::{App, Desired, Management, Status};
