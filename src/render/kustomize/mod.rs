//! Builds kustomizations, and applies an app's patches.

mod build;
pub mod patches;
mod references;

pub use build::{FILES, build};
