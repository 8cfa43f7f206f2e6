//! Chooses a chart's version as Helm does. Pure.

use trueup_core::spec::{Range, parse_version};
use trueup_core::status::list;

use crate::source::{Outcome, fetch_failed};

/// The version whose text is `wanted`, or else the newest that is in `wanted` as a range.
pub fn choose<'a>(name: &str, wanted: &str, versions: &[&'a str]) -> Outcome<&'a str> {
    let range = Range::parse(wanted).map_err(fetch_failed)?;
    let exact = versions.iter().find(|version| **version == wanted);
    exact.or_else(|| range.newest(versions, ToString::to_string)).copied().ok_or_else(|| {
        let mut known = versions.to_vec();
        known.sort_by_key(|text| std::cmp::Reverse(parse_version(text)));
        fetch_failed(format!("the chart {name} has no version in `{wanted}`"))
            .with_hint(format!("it has {}", list(known)))
    })
}

/// A repository often holds images beside the chart, under tags such as `v1.2.3` and `20240101`. So a tag that is not
/// strict SemVer counts only if it is asked for, or if no strict one will do.
pub fn choose_tag(name: &str, wanted: &str, tags: &[String]) -> Outcome<String> {
    // A tag cannot hold `+`, so Helm writes `_`.
    let versions: Vec<String> = tags.iter().map(|tag| tag.replace('_', "+")).collect();
    let all: Vec<&str> = versions.iter().map(String::as_str).collect();
    let is_likely = |version: &&str| {
        semver::Version::parse(version).is_ok() || *version == wanted && wanted.matches('.').count() >= 2
    };
    let likely: Vec<&str> = all.iter().copied().filter(is_likely).collect();
    choose(name, wanted, &likely).or_else(|_| choose(name, wanted, &all)).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_version_wins_and_a_range_prefers_strict_tags() {
        for (tags, wanted, expected) in [
            ("1.2.3 v1.2.3", "1.2.3", "1.2.3"),
            ("1.2.3 v1.2.3", "v1.2.3", "v1.2.3"),
            ("1.2.3 v1.9.0", "1.x", "1.2.3"),
            ("1.2.3 1.2.3_up9", "1.2.3", "1.2.3"),
            ("1.2.3 1.2.3_up9", "1.2.3+up9", "1.2.3+up9"),
            ("1.2.3 20240101 latest", "*", "1.2.3"),
            ("1.2.3 1.2", "1.2", "1.2.3"),
            ("v1.2.3 v1.9.0", "1.x", "v1.9.0"),
        ] {
            let tags: Vec<String> = tags.split(' ').map(String::from).collect();
            assert_eq!(choose_tag("demo", wanted, &tags).unwrap(), expected, "{wanted} of {tags:?}");
        }
        assert_eq!(choose("demo", "1.2.3", &["1.2.3", "1.2.3+up9"]).unwrap(), "1.2.3");
    }
}
