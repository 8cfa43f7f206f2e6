//! Checks an artifact's signature with the real `cosign`.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::process::Command;
use trueup_core::spec::{Config, Pin, Signer};
use trueup_core::status::{Problem, Reason};
use url::Position;

use super::Registry;
use crate::process::{
    self, Limits, NETWORK_VARIABLES, Scratch, command_with_cleared_environment, inherit, scratch_parent,
};
use crate::source::network::DOCKER_HUB;
use crate::source::{Outcome, cache_folder};

const DEADLINE: Duration = Duration::from_secs(60);

/// A `config.json` with what the registry has just accepted from trueup, so cosign needs no login of its own.
fn docker_config(registry: &Registry, pin: &Pin) -> Outcome<Value> {
    registry.digest(&pin.digest)?;
    let (base, Some(proof)) = (&registry.auth.base, registry.auth.proof()?) else { return Ok(json!({})) };
    let entry = match (&proof.username, proof.secret_for(base)?) {
        (Some(name), password) => json!({"auth": BASE64_STANDARD.encode(format!("{name}:{password}"))}),
        (None, token) => json!({"registrytoken": token}),
    };
    let host = &base[Position::BeforeHost..Position::AfterPort];
    let hub = DOCKER_HUB.contains(&host).then(|| format!("https://{}/v1/", DOCKER_HUB[1]));
    let auths = hub.into_iter().chain([host.into()]).map(|name| (name, entry.clone()));
    Ok(json!({"auths": auths.collect::<serde_json::Map<_, _>>()}))
}

/// The files last as long as the folder that this gives.
fn add_files(command: &mut Command, docker_config: &Value, signer: &Signer) -> std::io::Result<Scratch> {
    let folder = Scratch::new(&scratch_parent(cfg!(target_os = "linux")))?;
    folder.write("config.json", docker_config.to_string())?;
    command.env("DOCKER_CONFIG", folder.path());
    match signer {
        // The key is the whole of the trust. The public log would need the network, and private artifacts are not in it.
        Signer::Key(text) => command.arg("--insecure-ignore-tlog").arg("--key").arg(folder.write("key.pub", text)?),
        Signer::Keyless { identity, issuer } => {
            command.args([format!("--certificate-identity={identity}"), format!("--certificate-oidc-issuer={issuer}")])
        }
    };
    Ok(folder)
}

pub fn verify(config: &Config, registry: &Registry, pin: &Pin, signer: &Signer) -> Outcome<()> {
    let reference = format!("{}@{}", pin.address.trim_start_matches("oci://"), pin.digest);
    let not_verified = |why: String| Problem::new(Reason::NotVerified, format!("{reference} is not verified: {why}"));
    let mut command = command_with_cleared_environment("cosign");
    command.env("TUF_ROOT", cache_folder().join("sigstore")).arg("verify");
    inherit(&mut command, &[NETWORK_VARIABLES, &["SIGSTORE_", "TUF_"]].concat());
    command.envs(config.ca_file.iter().map(|file| ("SSL_CERT_FILE", file)));
    command.args((registry.auth.base.scheme() == "http").then_some("--allow-http-registry"));
    let folder = add_files(&mut command, &docker_config(registry, pin)?, signer)
        .map_err(|error| not_verified(format!("cosign's files cannot be written: {error}")))?;
    let output =
        process::run(command.args(["--", &reference]), b"", Limits { deadline: DEADLINE, ..Limits::of_helper() })
            .map_err(|failure| {
                not_verified(format!("cosign {failure}")).with_hint("`verify` needs cosign 3 where trueup runs")
            })?;
    if output.status.success() {
        return Ok(());
    }
    let errors = output.stderr.replace(&format!("{}/", folder.path().display()), "");
    let cause = errors.lines().find_map(|line| line.strip_prefix("Error: "));
    Err(not_verified(format!("cosign says: {}", cause.map_or_else(|| output.status.to_string(), String::from)))
        .with_hint("have its publisher sign it, or correct `verify`"))
}
