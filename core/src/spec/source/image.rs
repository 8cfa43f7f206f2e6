//! Container images that the lock pins.

use std::fmt;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::range::{Range, parse_version};

/// Which of an image's tags is meant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Selector {
    /// The newest version in a range.
    Version(String),
    /// The tag for which this pattern's first group is greatest.
    Match(String),
    Tag(String),
}

/// Where numbers compare as numbers, so that `build-10` comes after `build-9`.
fn natural(text: &str) -> Vec<(usize, &[u8])> {
    let runs = text.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    let number = |run: &'_ [u8]| run.iter().take_while(|digit| **digit == b'0').count();
    runs.map(
        |run| if run[0].is_ascii_digit() { (run.len() - number(run), &run[number(run)..]) } else { (usize::MAX, run) },
    )
    .collect()
}

impl Selector {
    /// Signatures and attestations are stored under tags too.
    pub fn greatest<'a>(&self, tags: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let mut tags = tags.into_iter().filter(|tag| !tag.starts_with("sha256-"));
        match self {
            // A date or a build number would pass for a version that is greater than all others.
            Self::Version(range) => {
                let is_version = |tag: &&str| {
                    tag.split('-').next().is_some_and(|it| it.matches('.').count() == 2) && parse_version(tag).is_some()
                };
                Range::parse(range).ok()?.newest(tags.filter(is_version), ToString::to_string)
            }
            Self::Match(pattern) => {
                let pattern = Regex::new(pattern).ok()?;
                let keyed = tags
                    .filter_map(|tag| Some((pattern.captures(tag)?.get(1).map_or(tag, |group| group.as_str()), tag)));
                keyed.max_by_key(|(key, tag)| (natural(key), *tag)).map(|(_, tag)| tag)
            }
            Self::Tag(own) => tags.find(|tag| tag == own),
        }
    }
}

/// This text is part of the pin's key in the lock, so it must not change between releases.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(range) => write!(f, "version {range}"),
            Self::Match(pattern) => write!(f, "match {pattern}"),
            Self::Tag(tag) => write!(f, "tag {tag}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Update {
    /// Only `trueup update` moves its pin.
    #[default]
    Manual,
    /// So do `trueup update --auto` and the daemon's `updates`.
    Auto,
}

/// `[HOST/]NAME[:TAG][@DIGEST]`, as a container has it.
#[derive(Debug, PartialEq)]
pub struct Reference<'a> {
    pub name: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        let tagged = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        Self { name: tagged.map_or(rest, |(name, _)| name), tag: tagged.map(|(_, tag)| tag), digest }
    }

    /// With the registry that a container runtime would ask.
    pub fn full_name(&self) -> String {
        let has_host = |(host, _): &(&str, &str)| host.contains(['.', ':']) || *host == "localhost";
        match self.name.split_once('/').filter(has_host).unwrap_or(("docker.io", self.name)) {
            ("docker.io" | "index.docker.io", path) if path.contains('/') => format!("docker.io/{path}"),
            ("docker.io" | "index.docker.io", path) => format!("docker.io/library/{path}"),
            _ => self.name.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greatest_tag_is_chosen_and_nothing_that_only_looks_like_one() {
        let tags =
            ["1.9.0", "v1.10.0", "1.11.0-rc.1", "1.12", "20270101", "2.0.0", "main-9-f", "main-010-a", "sha256-9.sig"];
        assert_eq!(Selector::Version("1.x".into()).greatest(tags), Some("v1.10.0"));
        assert_eq!(Selector::Version("*".into()).greatest(tags), Some("2.0.0"));
        assert_eq!(Selector::Match(r"^\w+-(\d+)".into()).greatest(tags), Some("main-010-a"));
        assert_eq!(Selector::Version("3.x".into()).greatest(tags), None);
    }

    #[test]
    fn a_name_is_completed_as_a_runtime_completes_it() {
        for (written, full) in [
            ("redis:7", "docker.io/library/redis"),
            ("shop/web@sha256:0", "docker.io/shop/web"),
            ("localhost:5000/web", "localhost:5000/web"),
        ] {
            assert_eq!(Reference::parse(written).full_name(), full);
        }
    }
}
