//! Exchanges a GitHub App's private key for an installation token.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use reqwest::Method;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use trueup_core::manifest::{Digest, Json};
use trueup_core::spec::{Config, Forge, GithubApp};
use url::Url;

use super::secret::{Issuer, Login};
use super::{cache, helper};
use crate::source::http::{Http, Request};
use crate::source::network::parse_address;
use crate::source::{Outcome, fetch_failed, read_configured};

/// The API of the GitHub that serves this address, which may be an SSH one.
pub fn github_api(remote: &Url) -> Option<String> {
    let host = remote.host_str()?;
    Some(match host {
        "github.com" | "ssh.github.com" | "api.github.com" | "raw.githubusercontent.com" => {
            "https://api.github.com".into()
        }
        _ if host.ends_with(".ghe.com") => format!("https://api.{}", host.trim_start_matches("api.")),
        _ if remote.scheme().starts_with("http") => format!("{}/api/v3", remote.origin().ascii_serialization()),
        _ => format!("https://{host}/api/v3"),
    })
}

/// `apiUrl` under `notify` says where the API of the repository's own host is.
fn api_for(config: &Config, url: &Url) -> Option<String> {
    let own = config.repo.url.as_deref().and_then(parse_address).filter(|own| own.host_str() == url.host_str());
    let receivers = config.notify.iter().filter(|it| it.kind == Forge::Github && own.is_some());
    receivers.filter_map(|it| it.api_url.clone()).next().or_else(|| github_api(url))
}

/// The JSON Web Token by which the App proves who it is.
fn assertion(app: &GithubApp, now: Timestamp) -> Outcome<String> {
    let unusable = || {
        fetch_failed(format!("{} holds no RSA private key as PEM", app.key_file.display()))
            .with_hint("use the .pem file from the App's settings")
    };
    let key = match PrivateKeyDer::from_pem_slice(read_configured(&app.key_file)?.as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
        Ok(key) => RsaKeyPair::from_pkcs8(key.secret_der()),
        Err(_) => return Err(unusable()),
    };
    let key = key.map_err(|_| unusable())?;
    let issuer = app.id.parse::<u64>().map_or_else(|_| json!(app.id), Value::from);
    // GitHub allows ten minutes, and its clock may differ from this one.
    let claims = json!({"iss": issuer, "iat": now.as_second() - 60, "exp": now.as_second() + 480});
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).map_err(|_| unusable())?;
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

pub fn login(http: &Http, app: &GithubApp, url: &Url) -> Outcome<Option<Login>> {
    let Some(api) = api_for(&http.config, url) else { return Ok(None) };
    let address = format!("{}/app/installations/{}/access_tokens", api.trim_end_matches('/'), app.installation);
    let issuer = Issuer { name: format!("the GitHub App {}", app.id), key: Digest::of(&(&address, &app.id)) };
    issuer.check_destination(url)?;
    cache::issued(issuer.clone(), || {
        let proof = Login { issuer: Some(issuer.clone()), ..Login::new(None, assertion(app, Timestamp::now())?) };
        let request = Request::for_token(Method::POST, &address, Some(String::new()));
        let reply = http.send(&request, |url| proof.authorization(url).map(Some))?;
        let granted: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        if !reply.status.is_success() || !helper::is_token(granted.text("/token")) {
            return Err(fetch_failed(format!("{} got no token: {address} answers {}", issuer.name, reply.status))
                .with_hint(
                    "check `id`, `installation` and `keyFile`, that the App is installed, and this machine's clock",
                ));
        }
        let login = Login::new(Some("x-access-token".into()), granted.text("/token").into());
        Ok(Some(Login { expires: granted.text("/expires_at").parse().ok(), ..login }))
    })
}
