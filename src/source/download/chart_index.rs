//! A Helm repository's `index.yaml`.

use trueup_core::manifest::{Node, yaml};
use trueup_core::spec::{Range, unknown_name};
use trueup_core::status::list;
use url::Url;

use crate::source::{Outcome, fetch_failed};

pub struct IndexEntry {
    pub version: String,
    pub address: String,
}

pub fn newest<T>(name: &str, range: &str, candidates: Vec<T>, version: impl Fn(&T) -> String) -> Outcome<T> {
    let mut known: Vec<String> = candidates.iter().map(&version).collect();
    known.sort_by_key(|text| std::cmp::Reverse(trueup_core::spec::parse_version(text)));
    let found = Range::parse(range).map_err(fetch_failed)?.newest(candidates, version);
    found.ok_or_else(|| {
        fetch_failed(format!("the chart {name} has no version in `{range}`"))
            .with_hint(format!("it has {}", list(known)))
    })
}

pub fn choose(repo: &str, index: &[u8], name: &str, range: &str) -> Outcome<IndexEntry> {
    let unreadable = |why: String| fetch_failed(format!("{repo}/index.yaml is not a chart index: {why}"));
    let index = yaml::parse_one(&yaml::decode(index)).map_err(|fault| unreadable(fault.message))?;
    let charts = index.get("entries").ok_or_else(|| unreadable("it has no `entries`".into()))?;
    let names = charts.entries().iter().filter_map(|(name, _)| name.as_text());
    let versions =
        charts.get(name).ok_or_else(|| fetch_failed(format!("in {repo}: {}", unknown_name("chart", name, names))))?;
    let base = Url::parse(&format!("{repo}/")).map_err(|error| unreadable(error.to_string()))?;
    let published = |entry: &Node| {
        let address = base.join(entry.get("urls")?.items().first()?.as_text()?).ok()?.into();
        Some(IndexEntry { version: entry.get("version")?.as_text()?.into(), address })
    };
    newest(name, range, versions.items().iter().filter_map(published).collect(), |it| it.version.clone())
}
