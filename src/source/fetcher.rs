//! Turns a remote source into a pin, and a pin into files.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use serde_json::Value;
use trueup_core::manifest::{Budget, Digest, Json};
use trueup_core::spec::{ChartLocation, Config, Pin, PullRequest, PullRequests, Remote, Selector, Signer};
use trueup_core::status::{Problem, Reason, list};

use super::allow::AllowList;
use super::cache::{Cache, sha256};
use super::download::{
    Indexes, RawLink, Registry, Sessions, cosign, looks_moving, only_manifest, release_behind, split_tag, versions,
};
use super::forge::Forges;
use super::git::{GitStore, Mirrors, parse_commit_id};
use super::http::{Http, Reply, Request};
use super::round::{Resolution, Round};
use super::{Archive, Outcome, Tree, Vendor, fetch_failed, locked, login};

pub struct Fetcher {
    pub config: Arc<Config>,
    pub cache: Cache,
    http: Arc<Http>,
    registries: Sessions,
    pub(super) mirrors: Arc<Mirrors>,
    /// The downloads that are under way, by address and digest.
    downloads: Mutex<HashMap<String, Weak<Download>>>,
    /// What [`Fetcher::verify`] has given.
    verified: Mutex<HashSet<String>>,
    forges: Forges,
    /// One for each list of allowed sources.
    confined: Mutex<HashMap<Digest, Arc<Fetcher>>>,
}

type Download = OnceLock<Outcome<Vec<u8>>>;

#[derive(Clone)]
pub struct Fetched {
    pub tree: Tree,
    /// The file's name, if the download is one file and not an archive.
    pub file: Option<String>,
}

impl Fetcher {
    /// This must be called on the tokio runtime, which runs the downloads.
    pub fn new(config: Arc<Config>) -> Arc<Self> {
        Self::with(Cache::new(config.cache_size.map(|size| size.0)), Http::new(config))
    }

    fn with(cache: Cache, http: Arc<Http>) -> Arc<Self> {
        let (config, mirrors) = (http.config.clone(), Arc::new(Mirrors::new(http.clone(), cache.clone())));
        let (registries, downloads, verified, forges, confined) = Default::default();
        Arc::new(Self { config, cache, http, registries, mirrors, downloads, verified, forges, confined })
    }

    /// One that reaches only `allow_sources`, and shares no cached byte with those that reach more.
    pub fn confined(&self, allow_sources: &[String]) -> Arc<Self> {
        let allowed = AllowList::new(allow_sources);
        let scope = allowed.digest();
        let new = || Self::with(self.cache.scoped(scope), self.http.confined(allowed));
        locked(&self.confined).entry(scope).or_insert_with(new).clone()
    }

    pub fn check_allowed(&self, address: &str) -> Outcome<()> {
        self.http.check_allowed(address)
    }

    /// The pull requests that should have a preview. `running` are those that have one.
    pub fn pull_requests(
        &self,
        asked: &PullRequests,
        running: &[PullRequest],
        round: &Round,
    ) -> Outcome<Vec<PullRequest>> {
        let listed = round.pull_requests.get(Digest::of(asked), || self.forges.list(&self.http, asked))?;
        self.forges.wanted(&self.http, asked, listed, running)
    }

    fn get(&self, address: &str) -> Outcome<Reply> {
        login::download(&self.http, &Request::get(address))?.ok()
    }

    /// What `remote` stands for now, and a warning if that cannot be made permanent.
    pub fn resolve(&self, remote: &Remote, round: &Round) -> Resolution {
        let scope = self.http.allowed.as_ref().map(AllowList::digest);
        round.pins.get(Digest::of(&(scope, remote)), || self.resolve_now(remote, round))
    }

    fn indexes(&self, round: &Round) -> Arc<Indexes> {
        round.indexes.get(self.http.allowed.as_ref().map(AllowList::digest).unwrap_or_default(), Arc::default)
    }

    fn tags(&self, repository: &str, round: &Round) -> Outcome<Arc<Vec<String>>> {
        let scope = self.http.allowed.as_ref().map(AllowList::digest);
        round.tags.get(Digest::of(&(scope, repository)), || self.registry(repository)?.tags().map(Arc::new))
    }

    /// The version that a range or a pattern stands for now, found with no download. None for any other remote.
    pub fn version(&self, remote: &Remote, round: &Round) -> Outcome<Option<String>> {
        Ok(Some(match remote {
            Remote::Chart { location: ChartLocation::Registry { repository }, version } => {
                versions::choose_tag(repository, version, &self.tags(repository, round)?)?
            }
            Remote::Chart { location: ChartLocation::Index { repo, name }, version } => {
                self.indexes(round).choose(&self.http, &self.cache, repo, name, version)?.version
            }
            Remote::Image { name, selector: selector @ (Selector::Version(_) | Selector::Match(_)) } => {
                let tags = self.tags(name, round)?;
                let lacks = || {
                    fetch_failed(format!("the image {name} has no tag for `{selector}`"))
                        .with_hint(format!("it has {}", list(tags.iter().rev())))
                };
                selector.greatest(tags.iter().map(String::as_str)).ok_or_else(lacks)?.into()
            }
            _ => return Ok(None),
        }))
    }

    /// A multi-platform image's tag leads to its index. A HEAD does not count as a pull.
    fn pin_image(&self, name: &str, tag: String) -> Outcome<Pin> {
        let registry = self.registry(name)?;
        // A proxy in front of a registry that is down may answer 200 with a page of its own.
        let pulled = || match registry.manifest(&tag)? {
            bytes
                if serde_json::from_slice::<serde_json::Value>(&bytes).is_ok_and(|it| it["schemaVersion"].is_u64()) =>
            {
                Ok(sha256(&bytes))
            }
            _ => Err(fetch_failed(format!("the answer for {name}:{tag} is not an image's manifest"))),
        };
        let digest = registry.digest(&tag)?.map_or_else(pulled, Ok)?;
        Ok(Pin::new(format!("oci://{name}"), digest, Some(tag)))
    }

    fn resolve_now(&self, remote: &Remote, round: &Round) -> Resolution {
        let pin = match remote {
            Remote::Url { url, .. } => return self.resolve_url(url),
            Remote::Git { url, reference } => Pin::new(url, self.mirrors.get(url).fetch(reference)?.to_string(), None),
            Remote::Image { name, selector: Selector::Tag(tag) } => self.pin_image(name, tag.clone())?,
            Remote::Image { name, .. } => self.pin_image(name, self.version(remote, round)?.unwrap_or_default())?,
            Remote::Oci { reference } => self.pin_tag(split_tag(reference).0, split_tag(reference).1, None)?,
            Remote::Chart { location: ChartLocation::Registry { repository }, version } => {
                let version = versions::choose_tag(repository, version, &self.tags(repository, round)?)?;
                self.pin_tag(repository, &version.replace('+', "_"), Some(version))?
            }
            Remote::Chart { location: ChartLocation::Index { repo, name }, version } => {
                let chart = self.indexes(round).choose(&self.http, &self.cache, repo, name, version)?;
                match chart.address.strip_prefix("oci://").map(split_tag) {
                    Some((repository, tag)) => self.pin_tag(repository, tag, Some(chart.version))?,
                    None => Pin::new(&chart.address, self.keep(&self.get(&chart.address)?.body), Some(chart.version)),
                }
            }
        };
        Ok((pin, None))
    }

    fn resolve_url(&self, url: &str) -> Resolution {
        tracing::info!("fetching {url}");
        let at_commit =
            RawLink::parse(url).and_then(|link| link.at_commit(&self.mirrors.get(&link.repository).refs().ok()?));
        let reply = self.get(at_commit.as_ref().map_or(url, |(address, _)| address))?;
        let digest = self.keep(&reply.body);
        Ok(match (at_commit, release_behind(&reply.route)) {
            (Some((address, _)), _) => (Pin::new(address, digest, None), None),
            (None, Some((address, tag))) => (Pin::new(address, digest, Some(tag)), None),
            (None, None) => {
                let warning =
                    format!("{url} may move, and no permanent address is known for it; `trueup vendor` keeps a copy");
                (Pin::new(url, digest, None), looks_moving(url).then_some(warning))
            }
        })
    }

    fn registry(&self, reference: &str) -> Outcome<Registry<'_>> {
        Registry::new(&self.http, &self.registries, reference)
    }

    fn pin_tag(&self, repository: &str, tag: &str, version: Option<String>) -> Outcome<Pin> {
        let registry = self.registry(repository)?;
        let digest = match registry.digest(tag)?.filter(|digest| self.cache.get(digest).is_some()) {
            Some(known) => known,
            None => self.keep(&registry.manifest(tag)?),
        };
        Ok(Pin::new(format!("oci://{repository}"), digest, version))
    }

    /// Checks the pin's signature, unless the pin says that this was done. Gives what it says then.
    pub fn verify(&self, pin: &Pin, signer: &Signer) -> Outcome<String> {
        let mark = Digest::of(&(&pin.address, &pin.digest, signer)).to_string();
        // A tenant writes its own lock.
        let is_marked = self.http.allowed.is_none() && pin.marks().any(|known| known == mark);
        if !is_marked && !locked(&self.verified).contains(&mark) {
            cosign::verify(&self.config, &self.registry(&pin.address)?, pin, signer)?;
            locked(&self.verified).insert(mark.clone());
        }
        Ok(mark)
    }

    fn keep(&self, bytes: &[u8]) -> String {
        let digest = sha256(bytes);
        if self.cache.get(&digest).is_none() {
            self.cache.put(&digest, bytes);
        }
        digest
    }

    /// Joins the same download by another app or cluster, if one is under way.
    fn download_once(&self, key: String, download: impl FnOnce() -> Outcome<Vec<u8>>) -> Outcome<Vec<u8>> {
        let shared = {
            let mut downloads = locked(&self.downloads);
            downloads.retain(|_, download| download.strong_count() > 0);
            let shared = downloads.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            downloads.insert(key, Arc::downgrade(&shared));
            shared
        };
        shared.get_or_init(download).clone()
    }

    /// Reads from `vendor/`, else from the cache, else calls `download`. The digest is checked in each case.
    fn bytes(
        &self,
        address: &str,
        digest: &str,
        vendor: &Vendor,
        download: impl FnOnce() -> Outcome<Vec<u8>>,
    ) -> Outcome<Vec<u8>> {
        let mismatch = |place: &str, bytes: &[u8]| {
            Problem::new(Reason::DigestMismatch, format!("{place} holds other bytes than those pinned"))
                .with_evidence([format!("pinned: {digest}"), format!("found:  {}", sha256(bytes))])
                .with_hint("if the change is expected, run `trueup update` (or correct `sha256`) and review it with `trueup diff`")
        };
        let name = digest.replace(':', "-");
        let (vendored, spoiled) = match vendor.get(&name) {
            Some(bytes) if sha256(&bytes) == digest => (Some(bytes), None),
            other => (None, other.map(|bytes| mismatch(&format!("vendor/{name}"), &bytes))),
        };
        let cached_or_new = || {
            if let Some(bytes) = self.cache.get(digest) {
                return Ok(bytes);
            }
            tracing::info!("fetching {address}");
            let bytes = download().map_err(|problem| spoiled.unwrap_or(problem))?;
            if sha256(&bytes) != digest {
                return Err(mismatch(address, &bytes));
            }
            self.cache.put(digest, &bytes);
            Ok(bytes)
        };
        let bytes = vendored.map_or_else(|| self.download_once(format!("{address} {digest}"), cached_or_new), Ok)?;
        vendor.offer(&name, || Ok(bytes.clone()))?;
        Ok(bytes)
    }

    pub fn open(&self, pin: &Pin, vendor: &Vendor, budget: &Budget) -> Outcome<Fetched> {
        let (address, mut archive) = (pin.address.as_str(), Archive::new(budget));
        let name_source = |problem: Problem| Problem { message: format!("{address}: {}", problem.message), ..problem };
        if !Pin::is_digest(&pin.digest) {
            let commit = parse_commit_id(&pin.digest)
                .ok_or_else(|| fetch_failed(format!("{} is not a commit id", pin.digest)))?;
            let mirror = self.mirrors.with_commit(address, commit, vendor)?;
            let store = GitStore::new(self.mirrors.clone(), vendor.clone(), mirror, commit);
            return Ok(Fetched { tree: Tree::new(store), file: None });
        }
        if !address.starts_with("oci://") {
            let bytes = self.bytes(address, &pin.digest, vendor, || Ok(self.get(address)?.body))?;
            let file = (!Archive::is_packed(&bytes)).then(|| "download".to_owned());
            match &file {
                Some(name) => archive.add_file(name, bytes),
                None => archive.unpack(&bytes),
            }
            .map_err(name_source)?;
            return Ok(Fetched { tree: Tree::new(archive), file });
        }
        let registry = self.registry(address)?;
        let read = |digest: &str| {
            let bytes = self.bytes(address, digest, vendor, || registry.manifest(digest))?;
            Outcome::Ok(serde_json::from_slice::<Value>(&bytes).unwrap_or_default())
        };
        let pinned = read(&pin.digest)?;
        let manifest = only_manifest(address, &pinned)?.map(read).transpose()?.unwrap_or(pinned);
        let layers = manifest.list("/layers").iter().filter(|layer| !layer.text("/mediaType").contains("provenance"));
        for (index, layer) in layers.enumerate() {
            let digest = Some(layer.text("/digest")).filter(|digest| Pin::is_digest(digest));
            let digest = digest.ok_or_else(|| fetch_failed(format!("{address} has a layer with no sha256 digest")))?;
            let bytes = self.bytes(address, digest, vendor, || registry.blob(digest))?;
            let title = layer["annotations"]["org.opencontainers.image.title"]
                .as_str()
                .map_or_else(|| format!("layer-{index}.yaml"), String::from);
            if Archive::is_packed(&bytes) { archive.unpack(&bytes) } else { archive.add_file(&title, bytes) }
                .map_err(name_source)?;
        }
        Ok(Fetched { tree: Tree::new(archive), file: None })
    }
}
