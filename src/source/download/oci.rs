//! The pull side of the OCI distribution protocol.

use reqwest::Method;
use serde_json::Value;
use trueup_core::manifest::Json;
use trueup_core::spec::Pin;
use url::Url;

use super::registry_auth::{RegistryAuth, Sessions};
use crate::source::http::{Http, Reply, Request};
use crate::source::network::{DOCKER_HUB, is_loopback};
use crate::source::{Outcome, fetch_failed};

const MANIFESTS: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";
const MAX_TAG_PAGES: usize = 2000;

/// Splits `host/name:tag` into its repository and its tag.
pub fn split_tag(reference: &str) -> (&str, &str) {
    reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((reference, "latest"))
}

/// The digest of the one manifest in an index that is no attestation. None if `manifest` is no index.
pub fn only_manifest<'a>(address: &str, manifest: &'a Value) -> Outcome<Option<&'a str>> {
    if !manifest["manifests"].is_array() {
        return Ok(None);
    }
    let entries = manifest.list("/manifests").iter().filter(|entry| entry.text("/platform/os") != "unknown");
    match entries.map(|entry| entry.text("/digest")).collect::<Vec<_>>()[..] {
        [only] if Pin::is_digest(only) => Ok(Some(only)),
        ref all => Err(fetch_failed(format!("{address} is an index of {} manifests, not one artifact", all.len()))
            .with_evidence(all.iter().copied())
            .with_hint("name the one to deploy, as `NAME@sha256:...`")),
    }
}

/// One repository of a registry.
pub struct Registry<'a> {
    pub(super) auth: RegistryAuth<'a>,
}

impl<'a> Registry<'a> {
    pub fn new(http: &'a Http, sessions: &Sessions, reference: &str) -> Outcome<Self> {
        let invalid = || fetch_failed(format!("`{reference}` is not an OCI reference; write it as host/name:tag"));
        let (host, name) = split_tag(reference.trim_start_matches("oci://")).0.split_once('/').ok_or_else(invalid)?;
        let host = if DOCKER_HUB.contains(&host) { DOCKER_HUB[2] } else { host };
        let mut base = Url::parse(&format!("https://{host}/v2/{name}/")).map_err(|_| invalid())?;
        if is_loopback(&base) {
            let _ = base.set_scheme("http");
        }
        Ok(Self { auth: RegistryAuth::new(http, sessions, base) })
    }

    fn send(&self, method: Method, path: &str, accept: &str) -> Outcome<Reply> {
        let url = self.auth.base.join(path);
        let url = url.map_err(|error| fetch_failed(format!("{path} is not a valid address: {error}")))?;
        self.auth.send(&Request::new(method, url.as_str(), accept))
    }

    fn get(&self, path: &str, accept: &str) -> Outcome<Reply> {
        self.send(Method::GET, path, accept)?.ok()
    }

    /// The digest that a tag has now, if the registry tells it. Unlike a GET, this does not count as a pull.
    pub fn digest(&self, tag: &str) -> Outcome<Option<String>> {
        let reply = self.send(Method::HEAD, &format!("./manifests/{tag}"), MANIFESTS)?;
        let digest = reply.header("docker-content-digest");
        Ok((reply.status == 200 && Pin::is_digest(digest)).then(|| digest.into()))
    }

    pub fn manifest(&self, tag_or_digest: &str) -> Outcome<Vec<u8>> {
        Ok(self.get(&format!("./manifests/{tag_or_digest}"), MANIFESTS)?.body)
    }

    pub fn blob(&self, digest: &str) -> Outcome<Vec<u8>> {
        Ok(self.get(&format!("./blobs/{digest}"), "*/*")?.body)
    }

    pub fn tags(&self) -> Outcome<Vec<String>> {
        let (mut tags, mut page) = (Vec::new(), "tags/list?n=1000".to_owned());
        for _ in 0..MAX_TAG_PAGES {
            let reply = self.get(&page, "application/json")?;
            let list: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
            tags.extend(list.list("/tags").iter().map(|tag| tag.text("").to_owned()));
            match reply.header("link").strip_prefix('<').and_then(|link| link.split_once('>')) {
                Some((next, _)) => page = next.into(),
                None => return Ok(tags),
            }
        }
        // The newest may be among those that are left.
        Err(fetch_failed(format!("{} lists its tags on more than {MAX_TAG_PAGES} pages", self.auth.base)))
    }
}
