use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::convert::stored_enum;
use crate::spec;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Generated {
    generator: Arc<str>,
    trust: Trust,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pull_request: Option<PullRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inner: Option<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
struct PullRequest {
    forge: Forge,
    repo: String,
    number: u64,
    commit: String,
    branch: String,
}

stored_enum! {
    #[serde(rename_all = "lowercase")]
    Trust for spec::Trust { Platform, Team, Preview }
}

stored_enum! {
    #[serde(rename_all = "lowercase")]
    Forge for spec::Forge { Slack, Teams, Webhook, Github, Gitlab, Gitea }
}

impl From<&spec::Generated> for Generated {
    fn from(generated: &spec::Generated) -> Self {
        let spec::Generated { generator, trust, pull_request, inner } = generated.clone();
        let stored = |spec::PullRequest { forge, repo, number, commit, branch }| PullRequest {
            forge: forge.into(),
            repo,
            number,
            commit,
            branch,
        };
        Self { generator, trust: trust.into(), pull_request: pull_request.map(stored), inner }
    }
}

impl From<Generated> for spec::Generated {
    fn from(generated: Generated) -> Self {
        let Generated { generator, trust, pull_request, inner } = generated;
        let loaded = |PullRequest { forge, repo, number, commit, branch }| spec::PullRequest {
            forge: forge.into(),
            repo,
            number,
            commit,
            branch,
        };
        Self { generator, trust: trust.into(), pull_request: pull_request.map(loaded), inner }
    }
}
