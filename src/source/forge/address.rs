//! Where a repository is in its forge's API. Pure.

use anyhow::{Context, Result, anyhow, bail};
use trueup_core::spec::Forge;
use url::Url;

use crate::source::login::github_api;
use crate::source::network::parse_address;

/// The address of `route` under the repository, in its forge's API.
pub fn project_url(forge: Forge, api_url: Option<&str>, repository: &str, route: &[&str]) -> Result<Url> {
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
    let start = match forge {
        Forge::Gitlab => vec!["projects", gitlab_project(&url, &remote, project)],
        _ => vec!["repos", *owner, *name],
    };
    url.path_segments_mut()
        .map_err(|()| anyhow!("`apiUrl` is not an HTTP address"))?
        .pop_if_empty()
        .extend(start)
        .extend(route);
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
