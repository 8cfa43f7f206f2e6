//! Sessions live in an encrypted cookie, so every replica knows them and none stores them.

use anyhow::{Result, ensure};
use cookie::{Cookie, CookieJar, Key, SameSite};
use http::request::Parts;
use http::{StatusCode, header};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use trueup_core::spec::{Config, ConsoleLogin};
use trueup_core::store::SigningKey;

use super::replies::{Answer, with_header};
use crate::serve::access::Viewer;
use crate::serve::page::notice;
use crate::serve::secret;
use crate::serve::server::Reply;

pub const SESSION: &str = "session";
pub const SESSION_LIFE: SignedDuration = SignedDuration::from_hours(1);
const SHORTEST_KEY: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct Person {
    pub name: String,
    /// Roles are looked up at each request, so that one which is taken away ends at once.
    pub groups: Vec<String>,
}

/// A browser could keep a cookie for longer than it is told to.
#[derive(Serialize, Deserialize)]
struct Dated<T> {
    ends: Timestamp,
    content: T,
}

pub struct Cookies<'a> {
    login: &'a ConsoleLogin,
    key: Key,
}

async fn read_key(login: &ConsoleLogin) -> Result<String> {
    let (key, file) = (secret::read(&login.session_key_file).await?, login.session_key_file.display());
    ensure!(key.len() >= SHORTEST_KEY, "{file} holds fewer than {SHORTEST_KEY} characters; use `openssl rand -hex 32`");
    Ok(key)
}

/// What a replica signs a person's request with, for the holder of the Lease.
pub async fn signing_key(config: &Config) -> Result<Option<SigningKey>> {
    let Some(login) = &config.login else { return Ok(None) };
    Ok(Some(SigningKey(Sha256::digest(format!("request {}", read_key(login).await?)).into())))
}

/// The prefix keeps a neighbouring subdomain from planting a session of its own. The suffix tells apart two consoles on one host.
fn cookie(login: &ConsoleLogin, name: &str, value: String, life: SignedDuration) -> Cookie<'static> {
    let is_secure = login.url.to_ascii_lowercase().starts_with("https:");
    let name = format!(
        "{}trueup-{name}-{}",
        if is_secure { "__Host-" } else { "" },
        hex::encode(&Sha256::digest(&login.url)[..4])
    );
    let cookie = Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Lax).secure(is_secure);
    cookie.max_age(cookie::time::Duration::seconds(life.as_secs())).build()
}

pub fn without_cookie(reply: Reply, login: &ConsoleLogin, name: &str) -> Reply {
    with_header(reply, header::SET_COOKIE, &cookie(login, name, String::new(), SignedDuration::ZERO).to_string())
}

impl<'a> Cookies<'a> {
    pub async fn of(login: &'a ConsoleLogin) -> Result<Self> {
        // Another provider's groups would mean other people.
        let material = format!("cookie {} {}", login.oidc.issuer, read_key(login).await?);
        Ok(Self { login, key: Key::from(&Sha512::digest(material)) })
    }

    pub fn set(&self, mut reply: Reply, name: &str, content: impl Serialize, life: SignedDuration) -> Result<Reply> {
        let (mut jar, dated) = (CookieJar::new(), Dated { ends: Timestamp::now().checked_add(life)?, content });
        jar.private_mut(&self.key).add(cookie(self.login, name, serde_json::to_string(&dated)?, life));
        for sealed in jar.delta() {
            ensure!(sealed.value().len() < 3900, "there is more to remember than a cookie holds");
            reply.headers_mut().append(header::SET_COOKIE, sealed.to_string().try_into()?);
        }
        Ok(reply)
    }

    pub fn get<T: DeserializeOwned>(&self, head: &Parts, name: &str) -> Option<T> {
        let (jar, wanted) = (CookieJar::new(), cookie(self.login, name, String::new(), SignedDuration::ZERO));
        let lines = head.headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut sent = lines.flat_map(Cookie::split_parse).flatten().filter(|it| it.name() == wanted.name());
        let opened = sent.find_map(|sealed| jar.private(&self.key).decrypt(sealed.into_owned()))?;
        let dated: Dated<T> = serde_json::from_str(opened.value()).ok()?;
        (Timestamp::now() < dated.ends).then_some(dated.content)
    }
}

pub enum Refusal {
    NoSession,
    NoRole(String),
    Unavailable,
}

impl Refusal {
    /// `query` is the view to come back to.
    pub fn page(&self, query: &str) -> Answer {
        let page = match self {
            Self::NoSession => notice::sign_in("Your session has ended", query),
            Self::NoRole(name) => notice::no_role(name),
            Self::Unavailable => notice::failure("No one can sign in", self.message()),
        };
        Answer::html(self.status(), page)
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoSession => StatusCode::UNAUTHORIZED,
            Self::NoRole(_) => StatusCode::FORBIDDEN,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn message(&self) -> &'static str {
        match self {
            Self::NoSession => "sign in first",
            Self::NoRole(_) => "none of your groups has a role",
            Self::Unavailable => "the `sessionKeyFile` cannot be used; the daemon's log says why",
        }
    }
}

pub async fn identify(config: &Config, head: &Parts) -> Result<Viewer, Refusal> {
    let Some(login) = &config.login else { return Ok(Viewer::Anonymous) };
    let cookies = Cookies::of(login).await.map_err(|error| {
        tracing::error!("{error:#}");
        Refusal::Unavailable
    })?;
    let Person { name, groups } = cookies.get(head, SESSION).ok_or(Refusal::NoSession)?;
    match Viewer::person(name, &groups, &login.roles) {
        Viewer::Person { name, roles } if roles.is_empty() => Err(Refusal::NoRole(name)),
        viewer => Ok(viewer),
    }
}

pub fn end(login: &ConsoleLogin) -> Reply {
    without_cookie(Answer::html(StatusCode::OK, notice::sign_in("Signed out", "")).into_reply(), login, SESSION)
}
