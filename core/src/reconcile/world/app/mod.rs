//! One app: its record, what git asks of it, and what this process has learnt and begun.

mod change;
mod lanes;
mod memos;
mod state;

pub use lanes::{Lane, StepKind};
pub use memos::{Check, DeleteMemo, Diagnosis, Memos, is_repair_loop, repair_backoff, stored_fingerprint};
pub use state::{App, Desired, Management, Status};
