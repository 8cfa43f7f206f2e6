//! Fetches git repositories into the cache, and reads their commits.

mod gpg;
mod mirror;
mod mirrors;
mod push;
pub mod signature;
mod store;
mod transport;

pub use mirror::{Mirror, configure_git, is_local, may_be_commit_id, parse_commit_id};
pub use mirrors::Mirrors;
pub use push::{NewCommit, Pushed};
pub use store::GitStore;
