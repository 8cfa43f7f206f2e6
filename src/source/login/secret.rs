//! A login, and the rule for where it may be sent.

use std::collections::BTreeSet;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use trueup_core::manifest::Digest;
use trueup_core::status::Problem;
use url::Url;

use crate::source::network::is_private;
use crate::source::{Outcome, fetch_failed, locked};

/// It has no `Debug`, so that it cannot be logged by accident.
#[derive(Clone)]
pub struct Login {
    /// With none, the secret is a bearer token.
    pub username: Option<String>,
    pub secret: String,
    /// The secret is an OAuth refresh token, which only a registry's token service takes.
    pub is_identity_token: bool,
    pub expires: Option<Timestamp>,
    /// None if the secret was stored in a file, or by git.
    pub issuer: Option<Issuer>,
}

/// A command, a Docker credential helper or a GitHub App.
#[derive(Clone)]
pub struct Issuer {
    /// As messages name it.
    pub name: String,
    /// Tells it from every other issuer.
    pub key: Digest,
}

/// Warns, once for each host, if a stored secret is about to cross the network in the clear.
fn warn_if_exposed(url: &Url) {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let origin = url.origin().ascii_serialization();
    if !is_private(url) && locked(&WARNED).insert(origin.clone()) {
        tracing::warn!("the login for {origin} is sent over plain HTTP, where others can read it; use HTTPS");
    }
}

impl Issuer {
    pub fn check_destination(&self, url: &Url) -> Outcome<()> {
        if is_private(url) {
            return Ok(());
        }
        let origin = url.origin().ascii_serialization();
        Err(fetch_failed(format!("the login from {} is not sent to {origin}, as that is plain HTTP", self.name))
            .with_hint("use an https:// address, with `caFile` for a private authority"))
    }
}

impl Login {
    pub fn new(username: Option<String>, secret: String) -> Self {
        Self { username, secret, is_identity_token: false, expires: None, issuer: None }
    }

    /// The secret, if it may be sent to `url`.
    pub fn secret_for(&self, url: &Url) -> Outcome<&str> {
        match &self.issuer {
            Some(issuer) => issuer.check_destination(url)?,
            None => warn_if_exposed(url),
        }
        Ok(&self.secret)
    }

    /// The value of an Authorization header for `url`.
    pub fn authorization(&self, url: &Url) -> Outcome<String> {
        let secret = self.secret_for(url)?;
        Ok(match &self.username {
            Some(name) => format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{secret}"))),
            None => format!("Bearer {secret}"),
        })
    }

    /// Adds to a server's refusal whose login it was.
    pub fn blame(&self, refusal: Problem) -> Problem {
        let Some(Issuer { name, .. }) = &self.issuer else { return refusal };
        Problem { message: format!("{}: it refused the login from {name}", refusal.message), ..refusal }
            .with_hint("check that this identity may read it")
    }
}
