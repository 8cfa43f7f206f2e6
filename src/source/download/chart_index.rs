//! A Helm repository's `index.yaml`. It can be large, so each pass reads it once and keeps little of it.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::{Arc, Mutex, OnceLock};

use flate2::read::MultiGzDecoder;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, ETAG, IF_NONE_MATCH};
use serde::{Deserialize, Serialize};
use trueup_core::manifest::{Node, yaml};
use trueup_core::spec::unknown_name;
use url::Url;

use super::versions;
use crate::source::cache::Cache;
use crate::source::http::{Http, MAX_DOWNLOAD, Reply, Request};
use crate::source::{Outcome, fetch_failed, locked, login};

#[derive(Clone, Serialize, Deserialize)]
pub struct IndexEntry {
    pub version: String,
    pub address: String,
}

#[derive(Serialize, Deserialize)]
struct Index {
    etag: String,
    /// Their addresses are as written, and may be relative.
    charts: BTreeMap<String, Vec<IndexEntry>>,
}

type SharedIndex = Arc<OnceLock<Outcome<Index>>>;

/// The indexes that one pass has read, by repository.
#[derive(Default)]
pub struct Indexes(Mutex<HashMap<String, SharedIndex>>);

impl Indexes {
    pub(in crate::source) fn choose(
        &self,
        http: &Http,
        cache: &Cache,
        repo: &str,
        name: &str,
        wanted: &str,
    ) -> Outcome<IndexEntry> {
        let shared = locked(&self.0).entry(repo.into()).or_default().clone();
        let charts = &shared.get_or_init(|| fetch(http, cache, repo)).as_ref().map_err(Clone::clone)?.charts;
        let unknown =
            || fetch_failed(format!("in {repo}: {}", unknown_name("chart", name, charts.keys().map(String::as_str))));
        let entries = charts.get(name).ok_or_else(unknown)?;
        let version = versions::choose(name, wanted, &entries.iter().map(|it| &*it.version).collect::<Vec<_>>())?;
        let written = &entries.iter().find(|entry| entry.version == version).ok_or_else(unknown)?.address;
        let address = Url::parse(&format!("{repo}/")).and_then(|base| base.join(written));
        let address =
            address.map_err(|error| fetch_failed(format!("in {repo}: the address of {name} {version}: {error}")))?;
        Ok(IndexEntry { version: version.into(), address: address.into() })
    }
}

fn fetch(http: &Http, cache: &Cache, repo: &str) -> Outcome<Index> {
    let mut request = Request::get(&format!("{repo}/index.yaml"));
    let known = cache.get_summary(&request.address).and_then(|bytes| serde_json::from_slice::<Index>(&bytes).ok());
    request.headers.push((ACCEPT_ENCODING, "gzip".into()));
    request.headers.extend(known.iter().map(|index| (IF_NONE_MATCH, index.etag.clone())));
    let reply = login::download(http, &request)?;
    if let Some(known) = known.filter(|_| reply.status == 304) {
        return Ok(known);
    }
    let index =
        read(reply.ok()?).map_err(|why| fetch_failed(format!("{} is not a chart index: {why}", request.address)))?;
    if !index.etag.is_empty() {
        cache.put_summary(&request.address, &serde_json::to_vec(&index).unwrap_or_default());
        cache.trim();
    }
    Ok(index)
}

fn read(reply: Reply) -> Result<Index, String> {
    let (etag, is_packed) = (reply.header(ETAG).to_owned(), reply.header(CONTENT_ENCODING).contains("gzip"));
    let mut bytes = reply.body;
    if is_packed {
        let packed = std::mem::take(&mut bytes);
        let size = MultiGzDecoder::new(&packed[..]).take(MAX_DOWNLOAD + 1).read_to_end(&mut bytes);
        if size.map_err(|error| error.to_string())? as u64 > MAX_DOWNLOAD {
            return Err("it unpacks past the limit of 256 MiB for a download".into());
        }
    }
    // A version's map lies under the top, `entries` and its chart's list.
    let top = yaml::parse_pruned(&yaml::decode(&bytes), 3, &["version", "urls"]).map_err(|fault| fault.message)?;
    let published = |entry: &Node| {
        let address = entry.get("urls")?.items().first()?.as_text()?.into();
        Some(IndexEntry { version: entry.get("version")?.as_text()?.into(), address })
    };
    let chart = |(name, versions): &(Node, Node)| {
        Some((name.as_text()?.into(), versions.items().iter().filter_map(published).collect()))
    };
    Ok(Index {
        etag,
        charts: top.get("entries").ok_or("it has no `entries`")?.entries().iter().filter_map(chart).collect(),
    })
}
