//! The invariants. They are judged from the model, the repositories and what each process was told, and never from a
//! reconciler's own state. An excuse covers only what no reconciler could know, or what the manual allows.

mod deletes;
mod gates;
mod health;
mod holds;
mod jobs;
mod knowledge;
mod outcome;
mod records;
mod stages;
mod steps;
mod truth;
mod violation;
mod writes;

pub use gates::STAGING_LAG;
pub use health::Suspicions;
pub use holds::CLUSTER;
pub use knowledge::Knowledge;
pub use records::{Record, is_record};
pub use steps::Steps;
pub use truth::{Truth, is_owned_by, is_subset};
pub use violation::{Invariant, Verdict, Violation};
