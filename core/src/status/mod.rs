//! States, reasons, and the report that every output shows. Pure.

mod board;
mod held;
mod kept;
mod problem;
mod report;
mod text;

pub use board::{Board, ClusterView, Duty, Refusal};
pub use held::{Attribution, HeldChange, PastRequest};
pub use kept::{Kept, KeptObject};
pub use problem::{Problem, Reason};
pub use report::{AppDetail, AppReport, Health, ObjectReport, PastRevision, Report, State};
pub use text::{count, list, one_line, printable, short_revision, spoken_time};
