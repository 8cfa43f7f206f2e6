//! Logs in to an OCI registry: asks with no login first, and answers the challenge that comes back.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use serde_json::Value;
use trueup_core::manifest::Json;
use trueup_core::status::Problem;
use url::{Position, Url};

use crate::source::http::{Http, Reply, Request};
use crate::source::login::{self, Login};
use crate::source::network::DOCKER_HUB;
use crate::source::{Outcome, fetch_failed, locked};

/// One to learn the challenge, one to answer it, and one with a new token or login.
const ATTEMPTS: usize = 3;

#[derive(Clone, PartialEq)]
enum Challenge {
    /// The login goes to the registry as it is.
    Basic,
    /// The login goes only to the token service at `realm`.
    Bearer { realm: String, service: String, scope: String },
}

#[derive(Default)]
struct Session {
    challenge: Option<Challenge>,
    token: Option<Login>,
}

/// What each repository of a registry has asked for, so that later requests need no refusal first.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Url, Arc<Mutex<Session>>>>);

pub struct RegistryAuth<'a> {
    http: &'a Http,
    /// The repository's API address, which ends in `/v2/NAME/`.
    pub base: Url,
    session: Arc<Mutex<Session>>,
    /// Why Docker's helper gave no login. It matters only if the registry turns out to need one.
    helper_failure: Mutex<Option<Problem>>,
}

impl Challenge {
    fn parse(header: &str) -> Option<Self> {
        static FIELD: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r#"(?-u:(\w+))=(?:"([^"]*)"|([^, ]*))"#).ok());
        let fields: Vec<_> = FIELD.as_ref()?.captures_iter(header).collect();
        let field = |name: &str| {
            let found = fields.iter().find(|field| field[1].eq_ignore_ascii_case(name));
            found.and_then(|field| field.get(2).or(field.get(3))).map_or("", |value| value.as_str()).to_owned()
        };
        match header.split(' ').next()?.to_lowercase().as_str() {
            "basic" => Some(Self::Basic),
            "bearer" => Some(Self::Bearer { realm: field("realm"), service: field("service"), scope: field("scope") }),
            _ => None,
        }
    }
}

impl<'a> RegistryAuth<'a> {
    pub fn new(http: &'a Http, sessions: &Sessions, base: Url) -> Self {
        let session = locked(&sessions.0).entry(base.clone()).or_default().clone();
        Self { http, session, base, helper_failure: Mutex::default() }
    }

    /// The address under which `credentials` has the registry, which for Docker Hub may be any of its names.
    fn configured_as(&self) -> Url {
        let aliases = DOCKER_HUB.iter().rev().filter(|_| self.base.host_str() == Some(DOCKER_HUB[2]));
        let mut aliases = aliases.filter_map(|host| Url::parse(&format!("https://{host}")).ok());
        aliases.find(|url| login::find(&self.http.config, url).is_some()).unwrap_or_else(|| self.base.clone())
    }

    fn login(&self) -> Outcome<Option<Login>> {
        Ok(login::from_config(self.http, &self.configured_as())?.or_else(|| {
            let (login, failure) = login::from_docker(&self.base[Position::BeforeHost..Position::AfterPort]);
            *locked(&self.helper_failure) = failure;
            login
        }))
    }

    /// A configured secret with no user name is a token already, and waits for no challenge.
    fn has_ready_token(&self) -> bool {
        let entry = login::find(&self.http.config, &self.configured_as());
        entry.is_some_and(|it| it.username.is_none() && (it.password_file.is_some() || it.command.is_some()))
    }

    /// What the registry is sent now, if anything.
    pub fn proof(&self) -> Outcome<Option<Login>> {
        let mut session = locked(&self.session);
        match session.challenge.clone() {
            None if !self.has_ready_token() => Ok(None),
            None | Some(Challenge::Basic) => Ok(self.login()?.filter(|login| !login.is_identity_token)),
            Some(Challenge::Bearer { realm, service, scope }) => {
                if session.token.as_ref().is_none_or(|token| token.expires <= Some(Timestamp::now())) {
                    session.token = Some(self.exchange(&realm, &service, &scope)?);
                }
                Ok(session.token.clone())
            }
        }
    }

    fn send_to(&self, origin: &Url, request: &Request, login: Option<&Login>) -> Outcome<Reply> {
        self.http.send(request, |hop| {
            login.filter(|_| hop.origin() == origin.origin()).map(|login| login.authorization(hop)).transpose()
        })
    }

    /// A server that a redirect leads to has no say in where the login goes.
    fn challenge_in(&self, reply: &Reply) -> Option<Challenge> {
        reply.route.last().filter(|url| reply.status == 401 && url.origin() == self.base.origin())?;
        let headers = reply.headers.get_all(WWW_AUTHENTICATE).iter();
        headers.filter_map(|header| Challenge::parse(header.to_str().ok()?)).max_by_key(|it| *it != Challenge::Basic)
    }

    /// Some registries hide a private repository behind a 403 or a 404, and challenge only at their root.
    fn challenge_at_root(&self) -> Option<Challenge> {
        let root = Request::get(self.base.join("/v2/").ok()?.as_str());
        Some(match self.challenge_in(&self.send_to(&self.base, &root, None).ok()?)? {
            // A scope that the root names is not this repository's.
            Challenge::Bearer { realm, service, .. } => Challenge::Bearer { realm, service, scope: String::new() },
            basic => basic,
        })
    }

    /// A refusal that remains is an error. Any other reply is given as it is.
    pub fn send(&self, request: &Request) -> Outcome<Reply> {
        let result = self.negotiate(request);
        if result.is_err() {
            *locked(&self.session) = Session::default();
        }
        let is_denied = result.as_ref().map_or(true, |reply| reply.status == 404);
        locked(&self.helper_failure).take().filter(|_| is_denied).map_or(result, Err)
    }

    fn negotiate(&self, request: &Request) -> Outcome<Reply> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let answered = locked(&self.session).challenge.clone();
            let proof = self.proof()?;
            let reply = self.send_to(&self.base, request, proof.as_ref())?;
            let may_be_hidden = answered.is_none() && proof.is_none() && matches!(reply.status.as_u16(), 403 | 404);
            if !reply.is_refusal() && !may_be_hidden {
                return Ok(reply);
            }
            let asked = if may_be_hidden { self.challenge_at_root() } else { self.challenge_in(&reply) };
            let asked = asked.or_else(|| answered.clone());
            // A token that is refused at once was made from a login that no longer gives access.
            let had_token = matches!(answered, Some(Challenge::Bearer { .. }));
            let refused = if had_token && attempt > 1 { self.login()? } else { proof.clone() };
            let is_renewable = attempt < ATTEMPTS && refused.is_some_and(|login| login.discard());
            let may_pass = asked != answered || had_token && attempt == 1 || is_renewable;
            // A ready-made token that was refused may only have expired, so the next goes the same way.
            let challenge = asked.filter(|_| answered.is_some() || !is_renewable || attempt > 1);
            *locked(&self.session) = Session { challenge, token: None };
            if attempt == ATTEMPTS || !may_pass {
                return reply.ok().map_err(|refusal| proof.iter().fold(refusal, |it, login| login.blame(it)));
            }
        }
    }

    /// Exchanges the login for a token, at the service that the registry names. No other host is sent the login.
    fn exchange(&self, realm: &str, service: &str, scope: &str) -> Outcome<Login> {
        let realm = Url::parse(realm).ok().filter(|realm| realm.scheme() == "https" || self.base.scheme() == "http");
        let realm = realm.ok_or_else(|| fetch_failed(format!("{} names no HTTPS token service", self.base)))?;
        let own_scope = format!("repository:{}:pull", self.base.path().replacen("/v2/", "", 1).trim_end_matches('/'));
        let fields = [("service", service), ("scope", if scope.is_empty() { &own_scope } else { scope })];
        let fields: Vec<_> = fields.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let attempt = || {
            let login = self.login()?;
            Outcome::Ok((self.ask_for_token(realm.clone(), &fields, login.as_ref())?, login))
        };
        let (reply, login) = match attempt()? {
            (reply, Some(login)) if reply.status.is_client_error() && login.discard() => attempt()?,
            first => first,
        };
        let reply = reply.ok().map_err(|refusal| login.iter().fold(refusal, |it, login| login.blame(it)))?;
        let granted: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let token =
            ["/token", "/access_token"].into_iter().map(|key| granted.text(key)).find(|token| !token.is_empty());
        let token = token.ok_or_else(|| fetch_failed(format!("the token service of {} gives no token", self.base)))?;
        let seconds = granted["expires_in"].as_i64().unwrap_or(60).clamp(0, 86_400);
        let expires = Timestamp::now().checked_add(SignedDuration::from_secs(seconds * 9 / 10)).ok();
        Ok(Login { expires, issuer: login.and_then(|login| login.issuer), ..Login::new(None, token.into()) })
    }

    fn ask_for_token(&self, mut realm: Url, fields: &[(&str, &str)], login: Option<&Login>) -> Outcome<Reply> {
        let Some(login) = login.filter(|login| login.is_identity_token) else {
            realm.query_pairs_mut().extend_pairs(fields);
            return self.send_to(&realm, &Request::for_token(Method::GET, realm.as_str(), None), login);
        };
        let grant =
            [("grant_type", "refresh_token"), ("client_id", "trueup"), ("refresh_token", login.secret_for(&realm)?)];
        let form =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(grant).extend_pairs(fields).finish();
        let mut request = Request::for_token(Method::POST, realm.as_str(), Some(form));
        request.headers.push((CONTENT_TYPE, "application/x-www-form-urlencoded".into()));
        self.send_to(&realm, &request, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_read_in_any_case_with_or_without_quotes() {
        let [realm, service, scope] = ["https://a.test/t?x=1", "b", "repository:c:pull,push"].map(String::from);
        let header = r#"bearer Service=b, realm="https://a.test/t?x=1",scope="repository:c:pull,push""#;
        assert!(Challenge::parse(header) == Some(Challenge::Bearer { realm, service, scope }));
        assert!(Challenge::parse(r#"Basic realm="x""#) == Some(Challenge::Basic));
        assert!(Challenge::parse("Negotiate").is_none());
    }
}
