//! Scans a chart's text for what its output may depend on, besides its values.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::render::exec::StagingArea;

pub struct ClusterReads {
    pub looks_up: bool,
    pub checks_ownership: bool,
    pub reads_apis: bool,
    /// The chart may read `.Release.Revision`.
    pub reads_release: bool,
    /// The chart may generate passwords or keys, so two clusters must not share its output.
    pub generates: bool,
    /// The API groups that the chart mentions, if it reads `.Capabilities`.
    pub groups: Option<BTreeSet<String>>,
}

static LOOKUP: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\blookup\s+["$.(`]"#));
static API_VERSIONS: LazyLock<Regex> = LazyLock::new(|| pattern("APIVersions"));
static RELEASE: LazyLock<Regex> = LazyLock::new(|| pattern(r"Revision|\.Release[^.]"));
static OWNERSHIP: LazyLock<Regex> = LazyLock::new(|| pattern(r"meta\.helm\.sh/release-name"));
static CAPABILITIES: LazyLock<Regex> = LazyLock::new(|| pattern("Capabilities"));
static API_GROUP: LazyLock<Regex> = LazyLock::new(|| pattern("([a-z][a-z0-9.-]*)/v[0-9]"));
static ACTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{\{"));
static GENERATOR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(rand[A-Z]|gen(CA|Private|Self|Signed)|uuidv4|shuffle)"));

fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).unicode(false).build().unwrap_or_else(|_| unreachable!("{text} is a constant"))
}

pub fn cluster_reads(staging: &StagingArea, values: &[u8]) -> ClusterReads {
    // With `tpl`, any file or value can be a template.
    let is_prose = |path: &str| ["NOTES.txt", ".md", ".md.gotmpl"].iter().any(|ending| path.ends_with(ending));
    let code = staging
        .files
        .iter()
        .filter(|(path, bytes)| path.ends_with("/values.yaml") || !is_prose(path) && ACTION.is_match(bytes));
    let code: Vec<&[u8]> = code.map(|(_, bytes)| &bytes[..]).chain([values]).collect();
    let texts = || code.iter().copied();
    let uses = |name: &Regex| texts().any(|text| name.is_match(text));
    let groups = || {
        texts()
            .flat_map(|text| API_GROUP.captures_iter(text))
            .map(|found| String::from_utf8_lossy(&found[1]).into())
            .collect()
    };
    let generates = uses(&GENERATOR) || staging.files.values().any(|bytes| GENERATOR.is_match(bytes));
    ClusterReads {
        looks_up: uses(&LOOKUP),
        checks_ownership: uses(&LOOKUP) && uses(&OWNERSHIP),
        reads_apis: uses(&API_VERSIONS),
        reads_release: uses(&RELEASE),
        generates,
        groups: uses(&CAPABILITIES).then(groups),
    }
}
