//! Where an app's objects come from.

mod keys;
mod kustomize;

pub use keys::{Chart, ChartLocation, Remote, Signer, Source, is_commit_id};
pub use kustomize::{KustomizeEdits, Patch};
