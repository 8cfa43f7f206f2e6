use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::scalars::Size;
use super::{Span, read_file};
use crate::manifest::Fault;

/// The daemon's configuration. A secret is always a file, never a value.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "trueup configuration")]
pub struct Config {
    pub repo: RepoConfig,
    /// For git, URLs, chart repositories and registries.
    pub credentials: Vec<Credential>,
    /// Default: the one that kubectl would use.
    pub clusters: Vec<ClusterConfig>,
    /// How many clusters one replica drives. Other replicas take the rest.
    pub max_clusters: Option<usize>,
    /// The age identities that decrypt SOPS files. Default: $SOPS_AGE_KEY_FILE.
    pub age_key_file: Option<PathBuf>,
    /// Certificate authorities to trust beside the system's, as PEM.
    pub ca_file: Option<PathBuf>,
    /// The bound on the download cache. Default: 2GiB.
    pub cache_size: Option<Size>,
    /// The address for POST /webhook and GET /metrics, /healthz and /readyz.
    pub listen: Option<String>,
    /// Without it there is no /webhook.
    pub webhook_secret_file: Option<PathBuf>,
    /// The address for the read-only status page and GET /api/status.
    pub page: Option<String>,
    pub notify: Vec<Notify>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RepoConfig {
    /// A git address, or a folder.
    pub url: Option<String>,
    /// A branch, tag or commit. Default: the remote's HEAD.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// The subfolder that is the repository's root.
    pub path: Option<String>,
    /// How often to fetch. Default: 30s.
    pub poll: Option<Span>,
    /// Refuse commits that these SSH keys did not sign.
    pub allowed_signers_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Credential {
    /// A host's name, with a port to match only that port.
    pub host: String,
    pub username: Option<String>,
    /// A password or token. With no `username`, downloads send it as a bearer token.
    pub password_file: Option<PathBuf>,
    pub ssh_key_file: Option<PathBuf>,
    /// Default: ~/.ssh/known_hosts.
    pub known_hosts_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterConfig {
    /// Its file in `clusters/`.
    pub name: String,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Only read this cluster, for another's `after`.
    #[serde(default)]
    pub observe: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Notify {
    #[serde(rename = "type")]
    pub kind: Forge,
    /// For slack and webhook: a file that holds the address.
    pub url_file: Option<PathBuf>,
    /// For github, gitlab and gitea.
    pub token_file: Option<PathBuf>,
    /// The forge's API, such as https://git.example.com/api/v4. Default: worked out from `repo.url`.
    pub api_url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Forge {
    Slack,
    Webhook,
    Github,
    Gitlab,
    #[serde(alias = "forgejo")]
    Gitea,
}

impl Notify {
    pub fn is_chat(&self) -> bool {
        matches!(self.kind, Forge::Slack | Forge::Webhook)
    }
}

impl Config {
    /// Parses the configuration. Relative paths in it start at the folder of `file`.
    pub fn parse(file: &Path, text: &str) -> Result<Self, Fault> {
        let name = file.display().to_string();
        let mut config: Self = read_file(&name, text)?;
        config.check().map_err(|message| Fault::at(0, message).in_file(&name))?;
        let folder = file.parent().unwrap_or(Path::new(""));
        for path in config.files_mut() {
            *path = folder.join(&path);
        }
        Ok(config)
    }

    /// Every file that the configuration names.
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let own = [
            &mut self.repo.allowed_signers_file,
            &mut self.age_key_file,
            &mut self.ca_file,
            &mut self.webhook_secret_file,
        ];
        let credentials = self.credentials.iter_mut();
        let credentials =
            credentials.flat_map(|it| [&mut it.password_file, &mut it.ssh_key_file, &mut it.known_hosts_file]);
        let notify = self.notify.iter_mut().flat_map(|it| [&mut it.url_file, &mut it.token_file]);
        let clusters = self.clusters.iter_mut().map(|cluster| &mut cluster.kubeconfig);
        own.into_iter().chain(credentials).chain(notify).chain(clusters).flatten()
    }

    fn check(&self) -> Result<(), String> {
        for (index, cluster) in self.clusters.iter().enumerate() {
            if self.clusters[..index].iter().any(|earlier| earlier.name == cluster.name) {
                return Err(format!("`clusters` lists {} twice", cluster.name));
            }
        }
        if let Some(credential) = self.credentials.iter().find(|credential| credential.host.contains('/')) {
            return Err(format!("the `host` {} must be a host's name, with no scheme or path", credential.host));
        }
        if self.max_clusters == Some(0) {
            return Err("`maxClusters` must be at least 1".into());
        }
        match self.notify.iter().find(|it| if it.is_chat() { it.url_file.is_none() } else { it.token_file.is_none() }) {
            Some(notify) if notify.is_chat() => Err("a slack or webhook entry of `notify` needs a `urlFile`".into()),
            Some(_) => Err("a github, gitlab or gitea entry of `notify` needs a `tokenFile`".into()),
            None => Ok(()),
        }
    }
}
