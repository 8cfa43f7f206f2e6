//! Finds the login for an address: in a file, or from a command, a credential helper or a GitHub App.

mod cache;
mod configured;
mod docker;
mod git_helper;
mod github_app;
mod helper;
mod secret;

pub use configured::{download, find, from_config};
pub use docker::from_docker;
pub use git_helper::from_git_helper;
pub use github_app::github_api;
pub use secret::Login;
