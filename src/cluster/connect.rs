//! From a kubeconfig, or a pod's own credentials, to a client.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use kube::config::{AuthInfo, ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::process::helper_deadline;
use crate::render::HelmAccess;
use crate::source::error_chain;

/// Whom a kubeconfig's user acts as: its `as`, `as-uid`, `as-groups` and `as-user-extra`, as headers.
pub type Impersonation = Vec<(String, String)>;

/// A client that impersonates nobody by itself, so that a request for an app's account carries that name alone.
pub struct Session {
    pub client: Client,
    pub impersonation: Impersonation,
}

fn take_impersonation(user: &mut AuthInfo) -> Impersonation {
    let extra = user.impersonate_user_extra.take().into_iter().flatten().flat_map(|(key, values)| {
        let name = format!("impersonate-extra-{}", utf8_percent_encode(&key, NON_ALPHANUMERIC));
        values.into_iter().map(move |value| (name.clone(), value))
    });
    let groups = user.impersonate_groups.take().into_iter().flatten().map(|group| ("impersonate-group", group));
    let names = [("impersonate-user", user.impersonate.take()), ("impersonate-uid", user.impersonate_uid.take())];
    let names = names.into_iter().filter_map(|(header, value)| Some((header, value?)));
    names.chain(groups).map(|(header, value)| (header.into(), value)).chain(extra).collect()
}

/// Which cluster. With neither field, the one that kubectl would use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Target {
    fn read(&self) -> Result<Kubeconfig, kube::config::KubeconfigError> {
        self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)
    }

    /// helm adds the kubeconfig's `as-groups` to `--kube-as-user`, so for an account it gets a copy without them.
    pub fn helm_access(&self, account: Option<&str>) -> HelmAccess {
        let mut file = self.read().unwrap_or_default();
        let (mut impersonates, mut runs_plugin) = (false, false);
        let name = self.context.as_ref().or(file.current_context.as_ref());
        let context = file.contexts.iter().find(|it| Some(&it.name) == name).and_then(|it| it.context.as_ref());
        let users =
            file.auth_infos.iter_mut().filter(|it| context.is_some_and(|own| own.user.as_ref() == Some(&it.name)));
        for user in users.filter_map(|it| it.auth_info.as_mut()) {
            impersonates |= !take_impersonation(user).is_empty();
            runs_plugin |= user.exec.is_some() || user.auth_provider.is_some();
        }
        let kubeconfig = (impersonates && account.is_some()).then(|| serde_json::to_string(&file).unwrap_or_default());
        let path = self.kubeconfig.iter().filter(|_| kubeconfig.is_none());
        let mut flags: Vec<OsString> = path.flat_map(|file| ["--kubeconfig".into(), file.into()]).collect();
        flags.extend(self.context.iter().map(|name| format!("--kube-context={name}").into()));
        flags.extend(account.map(|it| format!("--kube-as-user=system:serviceaccount:{}", it.replace('/', ":")).into()));
        HelmAccess { flags, kubeconfig, runs_plugin }
    }

    async fn config(&self) -> Result<Config, String> {
        let name = self.kubeconfig.as_ref().map_or_else(|| "the kubeconfig".into(), |file| file.display().to_string());
        let is_in_a_pod = *self == Self::default() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        // The parser's own message quotes the file, which holds keys.
        let explain = |error: kube::config::KubeconfigError| match error {
            kube::config::KubeconfigError::Parse(_) => {
                format!("{name} is not a valid kubeconfig; `kubectl config view` says where")
            }
            error => {
                format!("{name} cannot be used: {}; give one with --kubeconfig or KUBECONFIG", error_chain(&error))
            }
        };
        let target = self.clone();
        match tokio::task::spawn_blocking(move || target.read()).await.map_err(|error| error.to_string())? {
            Ok(file) if !(is_in_a_pod && file.contexts.is_empty()) => {
                let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
                Config::from_custom_kubeconfig(file, &options).await.map_err(explain)
            }
            Err(error) if !is_in_a_pod => Err(explain(error)),
            _ => Config::incluster()
                .map_err(|error| format!("the pod's credentials cannot be read: {}", error_chain(&error))),
        }
    }

    /// Also gives the server's address.
    pub(super) async fn connect(&self) -> Result<(Session, String), String> {
        let mut config = self.config().await?;
        let impersonation = take_impersonation(&mut config.auth_info);
        (config.default_retry, config.connect_timeout) = (false, Some(Duration::from_secs(10)));
        // The client runs a plugin with no deadline, so it is made to run trueup, which runs the plugin with one.
        if let Some(exec) = &mut config.auth_info.exec
            && let Some(command) = exec.command.take()
        {
            exec.args = Some(
                ["plugin".into(), "--".into(), command]
                    .into_iter()
                    .chain(exec.args.take().unwrap_or_default())
                    .collect(),
            );
            let own = if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() };
            exec.command = own.ok().map(|path: PathBuf| path.display().to_string());
            if !std::io::stdin().is_terminal() {
                exec.interactive_mode = Some(ExecInteractiveMode::Never);
            }
        }
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client =
            tokio::task::spawn_blocking(|| Client::try_from(config)).await.map_err(|error| error.to_string())?;
        Ok((Session { client: client.map_err(|error| describe(&error))?, impersonation }, server))
    }
}

/// What a plugin printed on its output may be a credential, so it is left out.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Auth(kube::client::AuthError::AuthExecRun { out, .. }) => {
            format!("the kubeconfig's credential plugin failed: {}", String::from_utf8_lossy(&out.stderr).trim())
        }
        error => error_chain(error).replace("ServiceError: ", "").replace("client error (Connect): ", ""),
    }
}

/// Runs a kubeconfig's credential plugin, with a deadline. Says whether it succeeded.
pub async fn run_plugin(program: &str, arguments: &[String]) -> anyhow::Result<bool> {
    let deadline = helper_deadline();
    let child = tokio::process::Command::new(program).args(arguments).spawn();
    let mut child = child.map_err(|error| anyhow::anyhow!("{program} cannot be run: {error}"))?;
    if let Ok(status) = tokio::time::timeout(deadline, child.wait()).await {
        return Ok(status?.success());
    }
    child.kill().await?;
    anyhow::bail!("{program} gave no answer in {}", humantime::format_duration(deadline))
}
