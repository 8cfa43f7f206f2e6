//! Renders files into objects, with Helm, Kustomize, variables, patches and SOPS. It blocks, like `source`.

mod app;
mod cached;
mod content;
mod edits;
mod exec;
mod facts;
mod generate_name;
mod helm;
mod kustomize;
mod memory;
mod pass;
mod pool;
mod preview;
mod renderer;
mod sops;
mod sources;
mod unread;

pub use facts::{Facts, HelmAccess, Live};
pub use helm::chart::merge as merge_values;
pub use pool::{Pool, few_at_a_time, in_parallel};
pub use renderer::{Pinning, Reach, Renderer};
use trueup_core::manifest::Fault;
use trueup_core::status::{Problem, Reason};

fn unrenderable(fault: Fault) -> Problem {
    Problem::from_fault(Reason::RenderFailed, fault)
}
