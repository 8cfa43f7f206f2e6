//! Where an app's objects come from.

mod image;
mod keys;
mod kustomize;

pub use image::{Reference, Selector, Update};
pub use keys::{Chart, ChartLocation, Remote, Signer, Source, is_commit_id};
pub use kustomize::{KustomizeEdits, Patch};
