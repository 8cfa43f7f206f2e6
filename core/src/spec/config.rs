use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::console::{ConsoleLogin, Names};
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
    pub sops: SopsConfig,
    /// Certificate authorities to trust beside the system's, as PEM.
    pub ca_file: Option<PathBuf>,
    /// The bound on the download cache. Default: 2GiB.
    pub cache_size: Option<Size>,
    /// The address for POST /webhook and GET /metrics, /healthz and /readyz.
    pub listen: Option<String>,
    /// Without it there is no /webhook.
    pub webhook_secret_file: Option<PathBuf>,
    /// The address for the page and GET /api/status.
    pub page: Option<String>,
    /// With it, the page needs a sign-in, and shows and does what `roles` grant. Without it, the page is read-only.
    pub login: Option<ConsoleLogin>,
    pub notify: Vec<Notify>,
    /// With it, the daemon moves the pins that say `update: auto`, and pushes them.
    pub updates: Option<Updates>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Updates {
    /// Default: 5m.
    pub every: Option<Span>,
    /// Keep this branch one commit ahead of the deployed one, for a pull request. Default: push to the deployed one.
    pub branch: Option<String>,
    /// As NAME <ADDRESS>. Default: trueup <trueup@localhost>.
    pub author: Option<String>,
    /// An SSH private key with no passphrase. It counts only for commits that change just the lock and vendor/.
    pub signing_key_file: Option<PathBuf>,
    /// A login that may push, for the repository's host. Default: the one under `credentials`.
    pub credential: Option<Credential>,
}

impl Updates {
    /// The name and the address.
    pub fn author(&self) -> Result<(&str, &str), String> {
        let author = self.author.as_deref().unwrap_or("trueup <trueup@localhost>");
        let parts = author
            .strip_suffix('>')
            .and_then(|rest| rest.split_once('<'))
            .map(|(name, address)| (name.trim(), address));
        parts
            .filter(|(name, address)| !name.is_empty() && !address.is_empty())
            .ok_or("write `updates.author` as NAME <ADDRESS>".into())
    }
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
    /// Refuse commits that these GPG public keys did not sign. Beside `allowedSignersFile`, either kind will do.
    pub gpg_keys_file: Option<PathBuf>,
}

/// For SOPS files that no age identity opens.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SopsConfig {
    /// The KMS keys, roles, Vault and Key Vault hosts, and PGP fingerprints that the sops program may use.
    pub allow: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Credential {
    /// A host's name, with a port to match only that port. Only `updates.credential` may leave it out.
    #[serde(default)]
    pub host: String,
    pub username: Option<String>,
    /// A password or token. With no `username`, downloads send it as a bearer token.
    pub password_file: Option<PathBuf>,
    /// A program and its arguments, run with no shell. It prints a password or token.
    pub command: Option<Vec<String>>,
    pub github_app: Option<GithubApp>,
    pub ssh_key_file: Option<PathBuf>,
    /// Default: ~/.ssh/known_hosts.
    pub known_hosts_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct GithubApp {
    /// The App's id, or its client id.
    #[schemars(extend("type" = ["string", "integer"]))]
    pub id: String,
    #[schemars(extend("type" = ["string", "integer"]))]
    pub installation: String,
    /// The App's private key, as PEM.
    pub key_file: PathBuf,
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
    /// For slack, teams and webhook: a file that holds the address.
    pub url_file: Option<PathBuf>,
    /// For github, gitlab and gitea. For github, the default is the `githubApp` of the repository's host.
    pub token_file: Option<PathBuf>,
    /// The forge's API, such as https://git.example.com/api/v4. Default: worked out from `repo.url`.
    pub api_url: Option<String>,
    /// For slack, teams and webhook. Default: every app.
    #[serde(default)]
    pub apps: Names,
    /// Default: every cluster.
    #[serde(default)]
    pub clusters: Names,
    /// For slack, teams and webhook. Default: failed, recovered and updated.
    pub events: Option<Vec<NotifyEvent>>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotifyEvent {
    Failed,
    Recovered,
    /// A change has begun to wait at a gate.
    Held,
    /// A new revision has become Healthy.
    Deployed,
    /// A new revision that moves pins has become Healthy.
    Updated,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Forge {
    Slack,
    Teams,
    Webhook,
    Github,
    Gitlab,
    #[serde(alias = "forgejo")]
    Gitea,
}

impl Credential {
    fn check(&self) -> Result<(), String> {
        let host = &self.host;
        if host.contains('/') {
            return Err(format!("the `host` {host} must be a host's name, with no scheme or path"));
        }
        let sources = [self.password_file.is_some(), self.command.is_some(), self.github_app.is_some()];
        if sources.into_iter().filter(|is_set| *is_set).count() > 1 {
            return Err(format!("the entry for {host} takes only one of `passwordFile`, `command` and `githubApp`"));
        }
        if self.command.as_ref().is_some_and(|words| words.first().is_none_or(String::is_empty)) {
            return Err(format!("the `command` for {host} is empty; write it like [gcloud, auth, print-access-token]"));
        }
        if self.github_app.as_ref().is_some_and(|app| app.installation.parse::<u64>().is_err()) {
            return Err(format!("the `installation` for {host} must be the number that ends its address on GitHub"));
        }
        Ok(())
    }
}

impl Notify {
    pub fn is_chat(&self) -> bool {
        matches!(self.kind, Forge::Slack | Forge::Teams | Forge::Webhook)
    }

    pub fn wants(&self, cluster: &str, app: &str, events: &[NotifyEvent]) -> bool {
        let usual = [NotifyEvent::Failed, NotifyEvent::Recovered, NotifyEvent::Updated];
        let wanted = self.events.as_deref().unwrap_or(&usual);
        self.clusters.has(cluster) && self.apps.has(app) && events.iter().any(|event| wanted.contains(event))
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
        let credentials =
            config.credentials.iter_mut().chain(config.updates.iter_mut().flat_map(|it| &mut it.credential));
        let programs = credentials.filter_map(|it| it.command.as_mut()?.first_mut());
        for program in programs.filter(|program| program.contains('/')) {
            *program = folder.join(&program).display().to_string();
        }
        Ok(config)
    }

    /// Every file that the configuration names.
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let own = [
            &mut self.repo.allowed_signers_file,
            &mut self.repo.gpg_keys_file,
            &mut self.age_key_file,
            &mut self.ca_file,
            &mut self.webhook_secret_file,
        ];
        let (key, pusher) = self.updates.as_mut().map(|it| (&mut it.signing_key_file, &mut it.credential)).unzip();
        let credentials = self.credentials.iter_mut().chain(pusher.into_iter().flatten()).flat_map(|it| {
            let files = [&mut it.password_file, &mut it.ssh_key_file, &mut it.known_hosts_file];
            files.into_iter().flatten().chain(it.github_app.as_mut().map(|app| &mut app.key_file))
        });
        let notify = self.notify.iter_mut().flat_map(|it| [&mut it.url_file, &mut it.token_file]);
        let clusters = self.clusters.iter_mut().map(|cluster| &mut cluster.kubeconfig);
        let login = self
            .login
            .iter_mut()
            .flat_map(|it| it.oidc.client_secret_file.iter_mut().chain([&mut it.session_key_file]));
        own.into_iter().chain(key).chain(notify).chain(clusters).flatten().chain(credentials).chain(login)
    }

    fn check(&self) -> Result<(), String> {
        for (index, cluster) in self.clusters.iter().enumerate() {
            if self.clusters[..index].iter().any(|earlier| earlier.name == cluster.name) {
                return Err(format!("`clusters` lists {} twice", cluster.name));
            }
        }
        if self.credentials.iter().any(|it| it.host.is_empty()) {
            return Err("each entry of `credentials` needs a `host`".into());
        }
        self.credentials
            .iter()
            .chain(self.updates.iter().flat_map(|it| &it.credential))
            .try_for_each(Credential::check)?;
        self.updates.as_ref().map(Updates::author).transpose()?;
        self.login.iter().try_for_each(ConsoleLogin::check)?;
        if self.notify.iter().any(|it| !it.is_chat() && (!it.apps.is_all() || it.events.is_some())) {
            return Err(
                "a commit's status covers all of its apps; remove `apps` and `events` from the forge's entry".into()
            );
        }
        if self.max_clusters == Some(0) {
            return Err("`maxClusters` must be at least 1".into());
        }
        let has_app = self.credentials.iter().any(|it| it.github_app.is_some());
        let has_login = |it: &Notify| it.token_file.is_some() || it.kind == Forge::Github && has_app;
        match self.notify.iter().find(|it| if it.is_chat() { it.url_file.is_none() } else { !has_login(it) }) {
            Some(notify) if notify.is_chat() => {
                Err("a slack, teams or webhook entry of `notify` needs a `urlFile`".into())
            }
            Some(_) => Err("a github, gitlab or gitea entry of `notify` needs a `tokenFile`".into()),
            None => Ok(()),
        }
    }
}
