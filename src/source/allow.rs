//! Where a team's app or a preview may fetch from.

use percent_encoding::percent_decode_str;
use trueup_core::manifest::Digest;
use trueup_core::status::{Problem, Reason};
use url::Url;

use super::network::{DOCKER_HUB, parse_address};
use super::{Outcome, shown};

/// An address, in the parts that are compared.
#[derive(PartialEq)]
struct Place {
    scheme: String,
    host: String,
    port: Option<u16>,
    segments: Vec<String>,
}

impl Place {
    /// None for a place on this machine, or for a path that a server might read as leading elsewhere.
    fn of(address: &str) -> Option<Self> {
        let url = parse_address(address)?;
        let decoded =
            url.path().split('/').filter(|it| !it.is_empty()).map(|it| percent_decode_str(it).decode_utf8_lossy());
        let mut segments: Vec<String> = decoded.map(|it| it.trim_end_matches(".git").into()).collect();
        if segments.iter().any(|it| it.contains(['/', '\\', '%']) || it.starts_with("..")) {
            return None;
        }
        if let Some(last) = segments.last_mut().filter(|_| url.scheme() == "oci") {
            last.truncate(last.find([':', '@']).unwrap_or(last.len()));
        }
        let host = url.host_str()?.to_lowercase();
        let host = if DOCKER_HUB.contains(&host.as_str()) { DOCKER_HUB[0].into() } else { host };
        let port = url.port().filter(|port| (url.scheme(), *port) != ("ssh", 22));
        Some(Self { scheme: url.scheme().into(), host, port, segments })
    }

    fn covers(&self, other: &Self) -> bool {
        (&self.scheme, &self.host, self.port) == (&other.scheme, &other.host, other.port)
            && other.segments.starts_with(&self.segments)
    }

    /// Whether `request` goes to this registry's API, for its root or for a repository under this place.
    fn covers_request(&self, request: &Self) -> bool {
        let Some((_, name)) = request.segments.split_first().filter(|(first, _)| *first == "v2") else { return false };
        let is_same_registry = self.scheme == "oci" && (&self.host, self.port) == (&request.host, request.port);
        is_same_registry && (name.is_empty() || name.starts_with(&self.segments))
    }
}

pub struct AllowList {
    entries: Vec<String>,
}

impl AllowList {
    pub fn new(entries: &[String]) -> Self {
        let mut entries = entries.to_vec();
        entries.sort();
        entries.dedup();
        Self { entries }
    }

    pub fn check_entries<'a>(mut entries: impl Iterator<Item = &'a String>) -> Result<(), String> {
        let advice =
            "write the start of an address, such as https://charts.example.com/ or oci://registry.example.com/shop/";
        let wrong = entries.find(|entry| entry.contains('*') || Place::of(entry).is_none());
        wrong.map_or(Ok(()), |entry| Err(format!("`{}` in `allowSources` allows nothing; {advice}", shown(entry))))
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.entries)
    }

    fn verdict(&self, address: &str, covers: impl Fn(&Place, &Place) -> bool) -> Outcome<()> {
        let is_covered =
            |place: Place| self.entries.iter().filter_map(|it| Place::of(it)).any(|entry| covers(&entry, &place));
        if self.entries.iter().any(|entry| entry == address) || Place::of(address).is_some_and(is_covered) {
            return Ok(());
        }
        // A signed address has its secret in the query.
        let address = shown(address.split('?').next().unwrap_or_default());
        Err(Problem::new(Reason::NotAllowed, format!("{address} is not under `allowSources`"))
            .with_hint("use an allowed source, or ask the platform to add this one to the generator's `allowSources`"))
    }

    /// For the address of a source, of a pin or of a submodule.
    pub fn check(&self, address: &str) -> Outcome<()> {
        self.verdict(address, Place::covers)
    }

    /// For each request, the redirected ones too.
    pub fn check_request(&self, url: &Url) -> Outcome<()> {
        self.verdict(url.as_str(), |entry, request| entry.covers(request) || entry.covers_request(request))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scheme_host_port_and_whole_segments_must_match() {
        let list = AllowList::new(
            &["https://git.test/shop/", "git@git.test:shop/deploy.git", "oci://r.test:5000/shop"].map(String::from),
        );
        for address in [
            "https://git.test/shop/web.git",
            "https://GIT.test:443/shop",
            "ssh://git@git.test:22/shop/deploy",
            "oci://r.test:5000/shop:1",
            "oci://r.test:5000/shop/web@sha256:00",
        ] {
            assert_eq!(list.check(address), Ok(()), "{address}");
        }
        for address in [
            "http://git.test/shop/web",
            "https://git.test:8443/shop/web",
            "https://git.test/shopping/web",
            "https://git.test/shop/../bank/web",
            "https://git.test/shop/%2e%2e/bank",
            "https://git.test/shop/..%2fbank",
            "https://git.test/shop/..;/bank",
            "https://git.test@other.test/shop/web",
            "git@git.test:shop/deploy/../../bank/web",
            "oci://r.test:5000/bank",
            "https://r.test:5000/v2/shop/tags/list",
            "file:///srv/shop",
            "../shop",
        ] {
            assert!(list.check(address).is_err(), "{address}");
        }
        let request = |address: &str| list.check_request(&address.parse().unwrap()).is_ok();
        assert!(request("https://r.test:5000/v2/shop/web/tags/list") && request("https://r.test:5000/v2/"));
        assert!(!request("https://r.test:5000/v2/bank/tags/list"));
    }
}
