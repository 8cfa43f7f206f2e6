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
    /// Its output may differ from one run to the next: by what it generates, the time, a salt or the order of a map.
    pub varies: bool,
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

static WHOLE_ACTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\{\{.*?\}\}"));
static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\{\{-?\s*/\*"));
static STRING: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?s)"(?:[^"\\]|\\.)*"|`[^`]*`"#));
static UNSTEADY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"[\s({|=](now|ago|date\w*|htmlDate\w*|durationRound|bcrypt|htpasswd|encryptAES|keys|values)\b")
});
static SORTED_KEYS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bkeys\b[^|()]*\|\s*sortAlpha"));

fn has_unsteady_function(text: &[u8]) -> bool {
    let mut actions = WHOLE_ACTION.find_iter(text).map(|found| found.as_bytes());
    let is_unsteady = |action: &[u8]| {
        // A string may hold a template of its own, or the braces that seem to end this action.
        let is_plain = !action[2..].contains(&b'{');
        let code = if is_plain { STRING.replace_all(action, &b""[..]) } else { action.into() };
        is_plain && code.contains(&b'"') || UNSTEADY.is_match(&SORTED_KEYS.replace_all(&code, &b""[..]))
    };
    UNSTEADY.is_match(text) && actions.any(|action| !COMMENT.is_match(action) && is_unsteady(action))
}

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
        varies: generates || texts().any(has_unsteady_function),
        groups: uses(&CAPABILITIES).then(groups),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_whose_result_varies_is_told_from_a_word_that_only_looks_like_one() {
        let varying = [
            "{{ now | date \"2006\" }}",
            "{{now}}",
            "{{ $x :=now }}",
            "{{- range (keys .Values.a) }}",
            "{{ htpasswd \"a\" \"b\"\n | b64enc }}",
            "{{ tpl \"{{ now }}\" . }}",
            "{{ printf \"}} %s\" now }}",
        ];
        let steady = [
            "# now or never\n{{ .Values.date }}",
            "{{/* the values of now */}}",
            "{{ required \"set the values now\" $keys }}",
            "{{ range keys .Values.a | sortAlpha }}",
        ];
        assert_eq!(varying.map(|text| has_unsteady_function(text.as_bytes())), [true; 7]);
        assert_eq!(steady.map(|text| has_unsteady_function(text.as_bytes())), [false; 4]);
    }
}
