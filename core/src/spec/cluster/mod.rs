//! The repository's own settings, and its cluster files.

mod file;
mod pattern;
mod stack;

pub use file::{ClusterFile, ClusterSpec, IMPLICIT_CLUSTER, RepoSpec, check_format};
pub use stack::ClusterStack;
