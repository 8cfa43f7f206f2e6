//! Commit statuses, as each forge's API wants them. Pure.

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};
use trueup_core::spec::Forge;
use trueup_core::status::one_line;
use url::Url;

use super::changes::{CommitStatus, Outcome};
use crate::source::login::github_api;
use crate::source::parse_address;

/// This is GitHub's limit, which is the lowest of the forges'.
const MAX_DESCRIPTION: usize = 140;

pub fn status_url(forge: Forge, api_url: Option<&str>, repository: &str, commit: &str) -> Result<Url> {
    let remote = parse_address(repository).context("the repository's address names no forge")?;
    let path = remote.path().trim_matches('/');
    let project = path.strip_suffix(".git").unwrap_or(path);
    let segments: Vec<&str> = project.split('/').collect();
    let [prefix @ .., owner, name] = segments.as_slice() else {
        bail!("the repository's address does not end in OWNER/NAME");
    };
    let api = match api_url {
        Some(api) => api.to_owned(),
        None => default_api(forge, &remote, prefix).context("the repository's address has no host: set `apiUrl`")?,
    };
    let mut url = Url::parse(&api).context("`apiUrl` is not a URL")?;
    let route = match forge {
        Forge::Gitlab => vec!["projects", gitlab_project(&url, &remote, project), "statuses", commit],
        _ => vec!["repos", *owner, *name, "statuses", commit],
    };
    url.path_segments_mut().map_err(|()| anyhow!("`apiUrl` is not an HTTP address"))?.pop_if_empty().extend(route);
    Ok(url)
}

/// The folder that GitLab is served under is in its HTTP addresses, but is no part of a project's path.
fn gitlab_project<'a>(api: &Url, remote: &Url, path: &'a str) -> &'a str {
    let folder = api.path().split("/api/v4").next().unwrap_or_default().trim_matches('/');
    let inner = path.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/'));
    inner.filter(|_| remote.scheme().starts_with("http")).unwrap_or(path)
}

/// `prefix` is what precedes OWNER/NAME: GitLab's groups, or the folder that Gitea is served under.
fn default_api(forge: Forge, remote: &Url, prefix: &[&str]) -> Option<String> {
    let host = remote.host_str()?;
    let is_web = matches!(remote.scheme(), "http" | "https");
    let origin = if is_web { remote.origin().ascii_serialization() } else { format!("https://{host}") };
    Some(match forge {
        Forge::Github => github_api(remote)?,
        Forge::Gitlab => format!("{origin}/api/v4"),
        _ => [&[origin.as_str()][..], prefix, &["api/v1"][..]].concat().join("/"),
    })
}

/// The value of the Authorization header.
pub fn authorization(forge: Forge, token: &str) -> String {
    if forge == Forge::Gitea { format!("token {token}") } else { format!("Bearer {token}") }
}

pub fn status_body(forge: Forge, status: &CommitStatus) -> Value {
    let state = match (status.outcome, forge) {
        (Outcome::Pending, Forge::Gitlab) => "running",
        (Outcome::Superseded, Forge::Gitlab) => "canceled",
        (Outcome::Pending | Outcome::Superseded, _) => "pending",
        (Outcome::Success, _) => "success",
        (Outcome::Failure, Forge::Gitlab) => "failed",
        (Outcome::Failure, _) => "failure",
    };
    // GitHub refuses characters outside the Basic Multilingual Plane.
    let description = one_line(&status.description.replace(|it: char| it.len_utf8() == 4, "?"), MAX_DESCRIPTION);
    let key = if forge == Forge::Gitlab { "name" } else { "context" };
    json!({"state": state, key: format!("trueup/{}", status.cluster), "description": description})
}
