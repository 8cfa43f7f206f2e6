//! The APIs of GitHub, GitLab and Gitea.

mod address;
mod pull_requests;

pub use address::{authorization, project_url};
pub use pull_requests::{Forges, Proposal};
