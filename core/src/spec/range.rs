//! Version ranges as Helm reads them, which differs from Cargo: a bare `1.2.3` is exact and `1.2` is `1.2.x`.

use std::cmp::Ordering;

use semver::{BuildMetadata, Prerelease, Version};

/// Alternatives, each a list of comparisons that must all hold.
#[derive(Debug)]
pub struct Range(Vec<Vec<Comparison>>);

#[derive(Debug)]
struct Comparison {
    operator: &'static str,
    version: Version,
    /// How many of major, minor and patch were given.
    given: usize,
}

/// Longer operators come first, because some start with a shorter one.
const OPERATORS: &[&str] = &[">=", "=>", "<=", "=<", "!=", "~>", ">", "<", "=", "~", "^"];

/// Parses a version, and accepts a leading `v` and a missing minor or patch number.
pub fn parse_version(text: &str) -> Option<Version> {
    partial(text).filter(|(_, given)| *given > 0).map(|(version, _)| version)
}

fn partial(text: &str) -> Option<(Version, usize)> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (text, build) = text.split_once('+').unwrap_or((text, ""));
    let (numbers, pre) = text.split_once('-').unwrap_or((text, ""));
    let given = numbers.split('.').take_while(|part| !matches!(*part, "x" | "X" | "*"));
    let given: Vec<u64> = given.map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let part = |index: usize| given.get(index).copied().unwrap_or(0);
    let (pre, build) = (Prerelease::new(pre).ok()?, BuildMetadata::new(build).ok()?);
    (given.len() <= 3).then(|| (Version { major: part(0), minor: part(1), patch: part(2), pre, build }, given.len()))
}

impl Range {
    pub fn parse(text: &str) -> Result<Self, String> {
        let alternatives = text.split("||").map(comparisons).collect::<Option<_>>();
        alternatives
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a version or a range; write it like 1.2.3, 1.2.x or \">=1.2 <2\""))
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.0.iter().any(|all| {
            let takes_prereleases = all.iter().any(|comparison| !comparison.version.pre.is_empty());
            (version.pre.is_empty() || takes_prereleases) && all.iter().all(|comparison| comparison.allows(version))
        })
    }

    /// The highest of `candidates` in the range. Those that are not versions are passed over.
    pub fn newest<T>(&self, candidates: impl IntoIterator<Item = T>, version: impl Fn(&T) -> String) -> Option<T> {
        let versions =
            candidates.into_iter().filter_map(|candidate| Some((parse_version(&version(&candidate))?, candidate)));
        versions
            .filter(|(version, _)| self.allows(version))
            .max_by(|a, b| a.0.cmp(&b.0))
            .map(|(_, candidate)| candidate)
    }
}

fn comparisons(text: &str) -> Option<Vec<Comparison>> {
    let mut all: Vec<Comparison> = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let (operator, after) = if let Some(after) = rest.strip_prefix("- ") {
            all.last_mut()?.operator = ">=";
            ("<=", after)
        } else {
            OPERATORS.iter().find_map(|operator| Some((*operator, rest.strip_prefix(operator)?))).unwrap_or(("=", rest))
        };
        let after = after.trim_start();
        let (word, after) = after.split_once([' ', ',']).unwrap_or((after, ""));
        let (version, given) = partial(word)?;
        all.push(Comparison { operator, version, given });
        rest = after.trim_start_matches([' ', ',']);
    }
    (!all.is_empty()).then_some(all)
}

impl Comparison {
    fn allows(&self, version: &Version) -> bool {
        let parts = |version: &Version| [version.major, version.minor, version.patch];
        let (theirs, ours) = (parts(version), parts(&self.version));
        let shares = |count: usize| theirs[..count] == ours[..count];
        let at_least = version.cmp_precedence(&self.version) != Ordering::Less;
        let order = if self.given == 3 {
            version.cmp_precedence(&self.version)
        } else {
            theirs[..self.given].cmp(&ours[..self.given])
        };
        match self.operator {
            ">" => order.is_gt(),
            "<" => !at_least,
            ">=" | "=>" => at_least,
            "<=" | "=<" => order.is_le(),
            "!=" => order.is_ne(),
            "~" | "~>" => at_least && shares(self.given.min(2)),
            "^" => {
                at_least && shares(ours.iter().position(|part| *part > 0).map_or(3, |first| first + 1).min(self.given))
            }
            _ => order.is_eq() && (self.version.build.is_empty() || self.version.build == version.build),
        }
    }
}
