//! Secrets are read from their files at each use, so a rotated one needs no restart.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use trueup_core::manifest::{Json, yaml};
use trueup_core::spec::{Config, Credential};
use url::Url;

use super::{Outcome, fetch_failed};

/// Finds the credential for an address. An entry that names the port wins over one that does not.
pub fn find<'a>(config: &'a Config, url: &Url) -> Option<&'a Credential> {
    let host = url.host_str()?;
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or(22));
    [&with_port, host].iter().find_map(|name| config.credentials.iter().find(|it| it.host.eq_ignore_ascii_case(name)))
}

pub fn read_secret(file: &Path) -> Outcome<String> {
    let bytes =
        std::fs::read(file).map_err(|error| fetch_failed(format!("{} cannot be read: {error}", file.display())))?;
    Ok(yaml::decode(&bytes).trim().into())
}

/// The value of an Authorization header for this address.
pub fn authorization(config: &Config, url: &Url) -> Outcome<Option<String>> {
    let Some((credential, file)) = find(config, url).and_then(|it| Some((it, it.password_file.as_ref()?))) else {
        return Ok(None);
    };
    let password = read_secret(file)?;
    Ok(Some(credential.username.as_ref().map_or_else(|| format!("Bearer {password}"), |name| basic(name, &password))))
}

fn basic(username: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")))
}

/// The value of an Authorization header for a registry, from Docker's `config.json`.
pub fn docker_authorization(registry: &str) -> Option<String> {
    let folder =
        std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")))?;
    let config: Value = serde_json::from_str(&read_secret(&folder.join("config.json")).ok()?).ok()?;
    let names_it = |key: &str| {
        let host = key.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
        host.strip_prefix("index.").unwrap_or(host) == registry
    };
    let (_, entry) = config.members("/auths").find(|(key, _)| names_it(key))?;
    match entry.text("/auth") {
        "" => Some(basic(entry["username"].as_str()?, entry.text("/password"))),
        encoded => Some(format!("Basic {encoded}")),
    }
}
