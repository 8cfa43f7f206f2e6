//! Recognises links whose content changes over time, and finds permanent ones for them.

use trueup_core::spec::is_commit_id;
use url::Url;

/// A link to a file at a git ref, on GitHub or GitLab.
#[derive(Debug, PartialEq)]
pub struct RawLink {
    pub repository: String,
    /// The link, up to the ref.
    prefix: String,
    /// The ref and the file's path. A branch's name may hold slashes, so only the refs tell where it ends.
    rest: String,
}

impl RawLink {
    pub fn parse(address: &str) -> Option<Self> {
        let url = Url::parse(address).ok()?;
        let parts: Vec<&str> = url.path_segments()?.collect();
        let (repository, prefix_length) = match (url.host_str()?, &parts[..]) {
            ("raw.githubusercontent.com", [owner, name, _, _, ..]) => (format!("https://github.com/{owner}/{name}"), 2),
            ("github.com", [owner, name, "raw", _, _, ..]) => (format!("https://github.com/{owner}/{name}"), 3),
            _ => (address.split_once("/-/raw/")?.0.into(), parts.iter().position(|part| *part == "-")? + 2),
        };
        let prefix = format!("{}/{}/", url.origin().ascii_serialization(), parts.get(..prefix_length)?.join("/"));
        let is_permanent = is_commit_id(parts.get(prefix_length)?);
        (!is_permanent).then(|| Self {
            repository: repository + ".git",
            prefix,
            rest: parts[prefix_length..].join("/"),
        })
    }

    /// The link at the commit that its ref names now, and that ref.
    pub fn at_commit(&self, refs: &[(String, String)]) -> Option<(String, String)> {
        let candidates = refs.iter().filter_map(|(full, commit)| {
            let short = full.strip_prefix("refs/heads/").or(full.strip_prefix("refs/tags/")).unwrap_or(full);
            let file = [full, short].iter().find_map(|name| self.rest.strip_prefix(name)?.strip_prefix('/'))?;
            Some((format!("{}{commit}/{file}", self.prefix), short.to_owned()))
        });
        candidates.max_by_key(|(_, name)| name.len())
    }
}

/// Where `releases/latest` led, and that release's tag.
pub fn release_behind(route: &[Url]) -> Option<(String, String)> {
    route.first().filter(|url| {
        url.path().contains("/releases/latest/download/") || url.path().contains("/releases/permalink/latest/")
    })?;
    route.iter().skip(1).find_map(|url| {
        let (_, rest) =
            url.path().split_once("/releases/download/").or_else(|| url.path().split_once("/-/releases/"))?;
        Some((url.to_string(), rest.split('/').next()?.to_owned()))
    })
}

/// Whether an address names something that its publisher moves.
pub fn looks_moving(address: &str) -> bool {
    let words = ["latest", "main", "master", "stable", "HEAD", "nightly", "current"];
    let path = Url::parse(address).map(|url| url.path().to_owned()).unwrap_or_default();
    path.split(['/', '.', '-', '_']).any(|word| words.contains(&word)) || !path.contains(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_in_a_github_link_becomes_its_commit_even_with_a_slash_in_its_name() {
        let refs =
            [("refs/heads/release", "a"), ("refs/heads/release/1.2", "b")].map(|(name, id)| (name.into(), id.into()));
        for (prefix, rest) in [
            ("https://raw.githubusercontent.com/acme/web/", "release/1.2/all.yaml"),
            ("https://raw.githubusercontent.com/acme/web/", "refs/heads/release/1.2/all.yaml"),
            ("https://github.com/acme/web/raw/", "release/1.2/all.yaml"),
        ] {
            let link = RawLink::parse(&format!("{prefix}{rest}")).unwrap();
            assert_eq!(link.repository, "https://github.com/acme/web.git");
            assert_eq!(link.at_commit(&refs), Some((format!("{prefix}b/all.yaml"), "release/1.2".into())));
        }
        assert_eq!(RawLink::parse(&format!("https://github.com/acme/web/raw/{}/all.yaml", "a".repeat(40))), None);
    }

    #[test]
    fn a_link_with_no_version_or_a_moving_word_looks_moving() {
        assert!(
            looks_moving("https://example.test/k8s/latest/all.yaml")
                && looks_moving("https://example.test/install.yaml")
        );
        assert!(!looks_moving("https://example.test/v1.2.3/install.yaml"));
    }
}
