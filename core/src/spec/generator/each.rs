//! The `each` key.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::generated::Trust;
use crate::manifest::Node;
use crate::spec::config::Forge;
use crate::spec::de::Raw;
use crate::spec::source::{Remote, Signer};

const DEFAULT_MAX: usize = 500;
const DEFAULT_MAX_PREVIEWS: usize = 20;

/// Makes this spec a template for several apps. Give one of `list`, `folders`, `files`, `pullRequests` and `repository`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct EachKeys {
    /// One app for each entry. Each needs a `name`.
    #[schemars(with = "Option<Vec<Map<String, Value>>>")]
    list: Option<Vec<Raw>>,
    /// One app for each folder that matches, such as services/*.
    folders: Option<String>,
    /// One app for each YAML file that matches, such as tenants/*.yaml.
    files: Option<String>,
    pull_requests: Option<PullRequests>,
    repository: Option<TeamRepository>,
    /// Where a team's apps or previews may fetch from, beside their own repository.
    allow_sources: Option<Vec<String>>,
    /// The signature that all that they fetch from a registry must have.
    verify: Option<Signer>,
    /// Past this many apps, new ones wait. Default: 500, or 20 for pull requests.
    max: Option<usize>,
}

/// One app for each open pull request that is not from a fork.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PullRequests {
    /// The repository's git address.
    pub repo: String,
    /// github, gitlab, gitea or forgejo.
    pub forge: Forge,
    /// A pull request needs all of these.
    #[serde(default)]
    pub labels: Vec<String>,
    /// The forge's API. Default: worked out from `repo`.
    pub api_url: Option<String>,
}

/// One app for each app in a team's own repository.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TeamRepository {
    pub git: String,
    /// A branch, tag or commit. Default: its HEAD.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// The folder that holds its `apps/`.
    #[serde(default)]
    pub path: String,
}

impl TeamRepository {
    pub fn remote(&self) -> Remote {
        Remote::Git { url: self.git.clone(), reference: self.reference.clone().unwrap_or_else(|| "HEAD".into()) }
    }
}

#[derive(Clone, Debug, Serialize)]
pub enum Items {
    List(Vec<Node>),
    Folders(String),
    Files(String),
    PullRequests(PullRequests),
    Repository(TeamRepository),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "EachKeys")]
#[schemars(with = "EachKeys")]
pub struct Each {
    pub items: Items,
    /// With the address of the team's or the pull requests' own repository.
    pub allow_sources: Vec<String>,
    pub verify: Option<Signer>,
    pub max: usize,
}

impl Items {
    pub fn trust(&self) -> Trust {
        match self {
            Self::List(_) | Self::Folders(_) | Self::Files(_) => Trust::Platform,
            Self::PullRequests(_) => Trust::Preview,
            Self::Repository(_) => Trust::Team,
        }
    }
}

impl TryFrom<EachKeys> for Each {
    type Error = String;

    fn try_from(keys: EachKeys) -> Result<Self, String> {
        let list = keys.list.map(|list| Items::List(list.into_iter().map(|Raw(node)| node).collect()));
        let local = [list, keys.folders.map(Items::Folders), keys.files.map(Items::Files)];
        let remote = [keys.pull_requests.map(Items::PullRequests), keys.repository.map(Items::Repository)];
        let mut given = local.into_iter().chain(remote).flatten();
        let (Some(items), None) = (given.next(), given.next()) else {
            return Err("`each` takes one of `list`, `folders`, `files`, `pullRequests` and `repository`".into());
        };
        let own = match &items {
            Items::PullRequests(PullRequests { forge: Forge::Slack | Forge::Teams | Forge::Webhook, .. }) => {
                return Err("`forge` must be github, gitlab, gitea or forgejo".into());
            }
            Items::PullRequests(PullRequests { repo: url, .. })
            | Items::Repository(TeamRepository { git: url, .. }) => {
                Remote::Git { url: url.clone(), reference: String::new() }.check_login()?;
                Some(url.clone())
            }
            _ if keys.allow_sources.is_some() || keys.verify.is_some() => {
                return Err("`allowSources` and `verify` go only with `pullRequests` or `repository`".into());
            }
            _ => None,
        };
        let max = keys.max.unwrap_or(if items.trust() == Trust::Preview { DEFAULT_MAX_PREVIEWS } else { DEFAULT_MAX });
        let allow_sources = own.into_iter().chain(keys.allow_sources.into_iter().flatten()).collect();
        Ok(Self { items, allow_sources, verify: keys.verify, max })
    }
}
