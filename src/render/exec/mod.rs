//! Runs helm and kustomize on files in a private folder.

pub mod program;
mod scratch;
mod staging;

pub use scratch::remove_scratch;
pub use staging::StagingArea;
