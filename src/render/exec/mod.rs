//! Runs helm and kustomize on files in a private folder.

mod cache;
pub mod program;
mod staging;

pub use cache::RenderCache;
pub use program::Program;
pub use staging::StagingArea;
