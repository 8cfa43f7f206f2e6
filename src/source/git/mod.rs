//! Fetches git repositories into the cache, and reads their commits.

mod host_keys;
mod mirror;
mod mirrors;
mod nagle;
pub mod signature;
mod store;

pub use mirror::{Mirror, configure_git, is_local, may_be_commit_id};
pub use mirrors::Mirrors;
pub use store::GitStore;
