//! The pull side of the OCI distribution protocol.

use std::sync::Mutex;

use serde_json::Value;
use trueup_core::manifest::Json;
use trueup_core::spec::Config;
use url::{Host, Url};

use super::http::{Http, Reply};
use crate::source::{Outcome, credentials, fetch_failed, locked};

const MANIFESTS: &str =
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json";
const MAX_TAG_PAGES: usize = 100;

/// Splits `host/name:tag` into its repository and its tag.
pub fn split_tag(reference: &str) -> (&str, &str) {
    reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((reference, "latest"))
}

pub struct Registry<'a> {
    http: &'a Http,
    /// The repository's API address, which ends in `/v2/NAME/`.
    base: Url,
    login: Option<String>,
    token: Mutex<Option<String>>,
}

impl<'a> Registry<'a> {
    pub fn new(http: &'a Http, config: &Config, reference: &str) -> Outcome<Self> {
        let invalid = || fetch_failed(format!("`{reference}` is not an OCI reference; write it as host/name:tag"));
        let (host, name) = split_tag(reference.trim_start_matches("oci://")).0.split_once('/').ok_or_else(invalid)?;
        let mut base = Url::parse(&format!("https://{host}/v2/{name}/")).map_err(|_| invalid())?;
        let is_loopback = match base.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            other => other == Some(Host::Domain("localhost")),
        };
        if is_loopback {
            let _ = base.set_scheme("http");
        }
        let login = credentials::authorization(config, &base)?.or_else(|| credentials::docker_authorization(host));
        // Docker Hub serves its API under another host name.
        if host == "docker.io" {
            let _ = base.set_host(Some(&format!("registry-1.{host}")));
        }
        Ok(Self { http, base, login, token: Mutex::default() })
    }

    fn get(&self, path: &str, accept: &str) -> Outcome<Reply> {
        let url =
            self.base.join(path).map_err(|error| fetch_failed(format!("{path} is not a valid address: {error}")))?;
        let ask = || {
            let authorization = locked(&self.token).clone().or_else(|| self.login.clone());
            self.http.request(url.as_str(), accept, |hop| {
                Ok(authorization.clone().filter(|_| hop.origin() == self.base.origin()))
            })
        };
        let reply = ask()?;
        match reply.header("www-authenticate").strip_prefix("Bearer ") {
            Some(challenge) if reply.status == 401 && reply.route.len() == 1 => {
                *locked(&self.token) = Some(self.exchange_login(challenge)?);
                ask()?.ok()
            }
            _ => reply.ok(),
        }
    }

    /// Exchanges the login for a token, at the service that the registry names. No other host is sent the login.
    fn exchange_login(&self, challenge: &str) -> Outcome<String> {
        let field = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let realm = field("realm").and_then(|realm| Url::parse(realm).ok());
        let realm = realm.filter(|realm| realm.scheme() == "https" || self.base.scheme() == "http");
        let mut realm = realm.ok_or_else(|| fetch_failed(format!("{} names no HTTPS token service", self.base)))?;
        realm.query_pairs_mut().extend_pairs(["service", "scope"].iter().filter_map(|name| Some((name, field(name)?))));
        let login = |hop: &Url| Ok(self.login.clone().filter(|_| hop.origin() == realm.origin()));
        let granted: Value =
            serde_json::from_slice(&self.http.request(realm.as_str(), "application/json", login)?.ok()?.body)
                .unwrap_or_default();
        Ok(format!("Bearer {}", granted["token"].as_str().unwrap_or(granted.text("/access_token"))))
    }

    pub fn manifest(&self, tag_or_digest: &str) -> Outcome<Vec<u8>> {
        Ok(self.get(&format!("./manifests/{tag_or_digest}"), MANIFESTS)?.body)
    }

    pub fn blob(&self, digest: &str) -> Outcome<Vec<u8>> {
        Ok(self.get(&format!("./blobs/{digest}"), "*/*")?.body)
    }

    pub fn tags(&self) -> Outcome<Vec<String>> {
        let (mut tags, mut page) = (Vec::new(), "tags/list".to_owned());
        for _ in 0..MAX_TAG_PAGES {
            let reply = self.get(&page, "application/json")?;
            let list: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
            tags.extend(list.list("/tags").iter().map(|tag| tag.text("").to_owned()));
            match reply.header("link").strip_prefix('<').and_then(|link| link.split_once('>')) {
                Some((next, _)) => page = next.into(),
                None => break,
            }
        }
        Ok(tags)
    }
}
