//! Runs helm and kustomize on files in a private folder.

pub mod program;
mod staging;

pub use staging::StagingArea;
