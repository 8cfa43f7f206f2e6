//! Commit statuses, as each forge's API wants them. Pure.

use anyhow::Result;
use serde_json::{Value, json};
use trueup_core::spec::Forge;
use trueup_core::status::one_line;
use url::Url;

use super::changes::{CommitStatus, Outcome};
use crate::source::forge::project_url;

/// This is GitHub's limit, which is the lowest of the forges'.
const MAX_DESCRIPTION: usize = 140;

pub fn status_url(forge: Forge, api_url: Option<&str>, repository: &str, commit: &str) -> Result<Url> {
    project_url(forge, api_url, repository, &["statuses", commit])
}

pub fn status_body(forge: Forge, status: &CommitStatus) -> Value {
    let state = match (status.outcome, forge) {
        (Outcome::Pending, Forge::Gitlab) => "running",
        (Outcome::Superseded, Forge::Gitlab) => "canceled",
        (Outcome::Pending | Outcome::Held | Outcome::Superseded, _) => "pending",
        (Outcome::Success, _) => "success",
        (Outcome::Failure, Forge::Gitlab) => "failed",
        (Outcome::Failure, _) => "failure",
    };
    // GitHub refuses characters outside the Basic Multilingual Plane.
    let description = one_line(&status.description.replace(|it: char| it.len_utf8() == 4, "?"), MAX_DESCRIPTION);
    let key = if forge == Forge::Gitlab { "name" } else { "context" };
    json!({"state": state, key: format!("trueup/{}", status.cluster), "description": description})
}
