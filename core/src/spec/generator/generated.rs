//! What is known of an app that a generator has made.

use serde::Serialize;

use crate::spec::config::Forge;
use crate::spec::scalars::AppName;

/// The RoleBinding that gives a preview's account its Namespace.
pub const PREVIEW_BINDING: &str = "trueup-preview";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Generated {
    /// The name of the spec that has `each`.
    #[serde(rename = "name")]
    pub generator: AppName,
    pub trust: Trust,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequest>,
    /// The generator in the team's repository, if one made the app there.
    #[serde(skip)]
    pub inner: Option<AppName>,
}

/// What the platform's spec says of a team's app. It holds even while the team's repository cannot be read.
#[derive(Clone, Debug)]
pub struct Imposed {
    pub service_account: String,
    pub suspends: bool,
    pub forbids_pruning: bool,
}

/// Whose input an app is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    #[default]
    Platform,
    Team,
    Preview,
}

impl Trust {
    /// Such an app is other people's input, and must not hold up any other.
    pub fn is_tenant(self) -> bool {
        self != Self::Platform
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PullRequest {
    pub forge: Forge,
    pub repo: String,
    pub number: u64,
    pub commit: String,
    pub branch: String,
}
