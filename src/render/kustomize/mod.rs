//! Builds kustomizations, and applies an app's patches.

mod build;
mod edits;
mod helm_charts;
pub mod patches;
mod references;

pub use build::build;
pub use references::FILES;
