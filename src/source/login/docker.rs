//! The logins that Docker's `config.json` holds, or names a credential helper for.

use std::path::PathBuf;
use std::sync::Once;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use trueup_core::manifest::{Digest, Json};
use trueup_core::status::Problem;

use super::secret::{Issuer, Login};
use super::{cache, helper};
use crate::process::Failure;
use crate::source::network::DOCKER_HUB;
use crate::source::read_configured;

/// The user name by which a helper says that its secret is an identity token.
const IDENTITY_TOKEN: &str = "<token>";

/// The registry that a key of `config.json` names.
fn registry_of(key: &str) -> &str {
    let host = key.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
    if DOCKER_HUB.contains(&host) { DOCKER_HUB[0] } else { host }
}

fn entry<'a>(config: &'a Value, section: &'a str, registry: &str) -> Option<(&'a String, &'a Value)> {
    let names_it = |key: &str| registry_of(key).eq_ignore_ascii_case(registry_of(registry));
    let entries = config.members(section).filter(|(key, _)| names_it(key));
    entries.min_by_key(|(key, _)| *key != registry)
}

/// Also gives the helper's failure, if it failed.
pub fn from_docker(registry: &str) -> (Option<Login>, Option<Problem>) {
    let folder = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let text = folder.and_then(|folder| read_configured(&folder.join("config.json")).ok());
    let config: Value = text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let stored = entry(&config, "/auths", registry).and_then(|(_, entry)| stored(entry));
    let named = entry(&config, "/credHelpers", registry).map(|(_, name)| name.text(""));
    let program = match named.unwrap_or(config.text("/credsStore")) {
        "" => return (stored, None),
        name => format!("docker-credential-{name}"),
    };
    // `docker login` files Docker Hub under the address of its first index.
    let is_hub = registry_of(registry) == DOCKER_HUB[0];
    let server = if is_hub { format!("https://{}/v1/", DOCKER_HUB[1]) } else { registry.into() };
    let issuer = Issuer { name: program.clone(), key: Digest::of(&(&program, &server)) };
    let issued = cache::issued(issuer, || match helper::run(&program, &["get"], &server) {
        // A `config.json` that was copied from a laptop names a store that is not here.
        Err(Failure::Missing) if named.is_none() => {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| tracing::warn!("{program} is not on PATH, so only the logins under `auths` are used"));
            Ok(None)
        }
        Err(failure) => Err(helper::failed(&program, failure)),
        Ok(output) if output.status.success() => printed(&output.stdout)
            .ok_or_else(|| helper::failed(&program, "printed no login; it must print JSON with Username and Secret")),
        Ok(output) => match String::from_utf8_lossy(&output.stdout) {
            said if said.contains("credentials not found") => Ok(None),
            said => Err(helper::exited(&program, &output, &format!("{}\n{said}", output.stderr))),
        },
    });
    // Docker stops at a helper's miss. A login under `auths` worked before trueup ran helpers, so it still does.
    (issued.clone().ok().flatten().or(stored), issued.err())
}

/// An entry under `auths`.
fn stored(entry: &Value) -> Option<Login> {
    let token = |key: &str| entry[key].as_str().filter(|token| !token.is_empty()).map(|it| Login::new(None, it.into()));
    if let Some(login) = token("identitytoken") {
        return Some(Login { is_identity_token: true, ..login });
    }
    let pair = match entry.text("/auth") {
        "" => entry["username"].as_str().map(|name| format!("{name}:{}", entry.text("/password"))),
        encoded => BASE64_STANDARD.decode(encoded).ok().map(|bytes| String::from_utf8_lossy(&bytes).into()),
    };
    let (name, password) = pair.as_ref()?.split_once(':')?;
    Some(Login::new(Some(name.into()), password.into()))
}

/// None if it is not a helper's answer. Some helpers report a miss by an empty secret.
fn printed(output: &[u8]) -> Option<Option<Login>> {
    let answer: Value = serde_json::from_slice(output).ok()?;
    let (name, secret) = (answer["Username"].as_str()?, answer["Secret"].as_str()?);
    let login = Login { is_identity_token: name == IDENTITY_TOKEN, ..Login::new(Some(name.into()), secret.into()) };
    Some(Some(login).filter(|_| !secret.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn docker_hubs_three_names_find_one_login() {
        let config = serde_json::json!({"auths": {"https://index.docker.io/v1/": 1, "index.example.test": 2}});
        for name in DOCKER_HUB {
            assert_eq!(entry(&config, "/auths", name).unwrap().1, 1);
        }
        assert_eq!(entry(&config, "/auths", "index.example.test").unwrap().1, 2);
        assert!(entry(&config, "/auths", "example.test").is_none());
    }
}
