//! Renders files into objects, with Helm, Kustomize, variables, patches and SOPS. It blocks, like `source`.

mod app;
mod chart;
mod cluster_reads;
mod content;
mod facts;
mod helm;
mod kustomization;
mod kustomize;
mod patches;
mod pool;
mod program;
mod random;
mod renderer;
mod repository;
mod scratch;
mod sops;
mod stage;
mod unread;

pub use facts::{Facts, Live};
pub use pool::Pool;
pub use renderer::{Pinning, Renderer};
pub use repository::{Cluster, Repository};
pub use scratch::remove_scratch;
use trueup_core::manifest::Fault;
use trueup_core::reconcile::Earlier;
use trueup_core::status::{Problem, Reason};

fn unrenderable(fault: Fault) -> Problem {
    Problem::from_fault(Reason::RenderFailed, fault)
}
