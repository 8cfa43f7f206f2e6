//! Runs `helm template`, and reads what `helm install` left behind.

use std::ffi::OsStr;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tokio::process::Command;
use trueup_core::manifest::{Json, normalise, objects_in, yaml};
use trueup_core::spec::{AppSpec, parse_version};

use crate::process::{NETWORK_VARIABLES, Scratch, command_with_cleared_environment, inherit, scratch_parent};
use crate::render::exec::{Program, StagingArea, program};
use crate::render::pass::fill_namespace;
use crate::render::{Facts, HelmAccess, Live};
use crate::source::{Outcome, render_failed};

pub struct Release<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub spec: &'a AppSpec,
    pub facts: &'a Facts,
    /// The cluster, if the chart is to read it.
    pub live: Option<&'a dyn Live>,
    pub flags: &'a [&'a str],
    /// The values as JSON. They go to helm through a pipe, because they may hold decrypted secrets.
    pub values: &'a [u8],
}

fn check_version() -> Outcome<()> {
    static IS_RECENT: AtomicBool = AtomicBool::new(false);
    if IS_RECENT.load(Ordering::Relaxed) {
        return Ok(());
    }
    let printed = Program::Helm.version()?.unwrap_or_else(|errors| errors);
    // Helm 3.17 added `--take-ownership`.
    if parse_version(printed.trim()).is_some_and(|version| (version.major, version.minor) < (3, 17)) {
        return Err(render_failed(format!("helm {} is too old", printed.trim())).with_hint("install Helm 4"));
    }
    IS_RECENT.store(true, Ordering::Relaxed);
    Ok(())
}

/// The file lasts as long as the folder that this gives.
fn use_kubeconfig(command: &mut Command, text: &str) -> Outcome<Scratch> {
    let mut write = || {
        let folder = Scratch::new(&scratch_parent(true))?;
        command.env("KUBECONFIG", folder.write("kubeconfig", text)?);
        Ok(folder)
    };
    write().map_err(|error: std::io::Error| render_failed(format!("helm's kubeconfig cannot be written: {error}")))
}

impl Release<'_> {
    /// Gives the output, and whether it is provisional: the chart reads the cluster, but had to be rendered without it.
    pub fn template(&self, staging: &StagingArea, reads_cluster: bool) -> Outcome<(String, bool)> {
        check_version()?;
        let folder = staging.write()?;
        let command = |runs_plugin: bool| {
            let mut command = command_with_cleared_environment("helm");
            // Neither the user's Helm plugins nor their choice of cluster may change the result.
            let is_for_plugin = |name: &OsStr| runs_plugin && !name.to_string_lossy().starts_with("HELM_");
            command.envs(std::env::vars_os().filter(|(name, _)| is_for_plugin(name)));
            command.envs(
                ["HELM_CONFIG_HOME", "HELM_CACHE_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"]
                    .map(|name| (name, folder.path().join("home"))),
            );
            command.args(["template", "--values=-", "--namespace", self.namespace]).args(self.flags);
            command
        };
        let run = |command: &mut Command| {
            program::run(
                command.args(["--", self.name]).arg(folder.path().join("chart")),
                self.values,
                self.spec.confinement.is_some(),
            )
        };
        let failure =
            |errors: String| program::failure(&format!("helm cannot render {}", self.name), &errors, folder.path());
        if let Some(live) = self.live {
            let HelmAccess { flags, kubeconfig, runs_plugin } =
                live.helm_access(self.spec.settings.service_account.as_deref());
            let mut command = command(runs_plugin);
            inherit(&mut command, &[NETWORK_VARIABLES, &["KUBECONFIG", "KUBERNETES_SERVICE_"]].concat());
            command.args(["--dry-run=server", "--take-ownership", "--disable-openapi-validation"]).args(flags);
            let _kept = kubeconfig.map(|text| use_kubeconfig(&mut command, &text)).transpose()?;
            match run(&mut command)? {
                Ok(output) => return Ok((output, false)),
                Err(errors) if errors.contains("no matches for kind") => {}
                Err(errors) => return Err(failure(errors)),
            }
        }
        let mut command = command(false);
        command.env("KUBECONFIG", "/dev/null").args(["--kube-version", &self.facts.version]);
        if reads_cluster {
            command.args(self.facts.apis.iter().map(|api| format!("--api-versions={api}")));
        }
        Ok((run(&mut command)?.map_err(failure)?, self.live.is_some()))
    }
}

pub fn has_remote_reference(schema: &[u8]) -> bool {
    let text = String::from_utf8_lossy(schema);
    text.split("\"$ref\"").skip(1).any(|rest| !rest.trim_start_matches([':', ' ', '\t', '\r', '\n']).starts_with("\"#"))
}

pub fn decode_release(encoded: &str) -> Option<Value> {
    let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    serde_json::from_str(&trueup_core::record::decompress(&packed).ok()?).ok()
}

/// The objects of a release that was installed with this version and these values.
pub fn released_objects(release: &Value, version: &str, values: &Value, namespace: &str) -> Option<Vec<Value>> {
    if release.text("/chart/metadata/version") != version || !release.members("/config").eq(values.members("")) {
        return None;
    }
    let documents = yaml::parse(release.text("/manifest")).ok()?.documents;
    let bodies =
        documents.into_iter().filter_map(|document| objects_in(document, "").ok()).flatten().map(|object| object.body);
    let prepared = bodies.filter_map(|mut body| {
        fill_namespace(&mut body, namespace);
        normalise(&mut body).ok().map(|()| body)
    });
    Some(prepared.collect())
}
