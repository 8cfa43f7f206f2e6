use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cluster::check_format;
use super::{Remote, is_commit_id, read_file};
use crate::manifest::Fault;

const FORMAT: u32 = 1;

/// What a remote source resolved to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The most permanent address that could be found for the source.
    pub address: String,
    /// `sha256:` and the hash of a download or an OCI manifest, or a git commit's id.
    pub digest: String,
    /// A chart's version, or the tag that a moving link stood for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// For each signer that cosign found, a digest of it and this pin, with spaces between. Only the lock holds them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified: Option<String>,
}

impl Pin {
    pub fn new(address: impl Into<String>, digest: impl Into<String>, version: Option<String>) -> Self {
        Self { address: address.into(), digest: digest.into(), version, verified: None }
    }

    pub fn marks(&self) -> impl Iterator<Item = &str> {
        self.verified.iter().flat_map(|marks| marks.split(' '))
    }

    /// Takes on the marks of another use of the same source.
    pub fn add_marks(&mut self, other: &Self) {
        let marks: BTreeSet<&str> = self.marks().chain(other.marks()).collect();
        self.verified = Some(Vec::from_iter(marks).join(" ")).filter(|marks| !marks.is_empty());
    }

    /// A short name for messages: the version, or else the start of the digest.
    pub fn label(&self) -> String {
        self.version.clone().unwrap_or_else(|| self.digest.trim_start_matches("sha256:").chars().take(12).collect())
    }

    /// Such as "1.4.2 → 1.4.3". A tag that has other bytes now gets its digests too.
    pub fn move_to(&self, new: &Self) -> String {
        let digest = |pin: &Self| Self { version: None, ..pin.clone() }.label();
        match self.version.as_ref().filter(|_| self.version == new.version) {
            Some(tag) => format!("{tag} {} → {}", digest(self), digest(new)),
            None => format!("{} → {}", self.label(), new.label()),
        }
    }

    /// Whether the text is a sha256 digest. The check is strict, because a digest is used as a file's name in the
    /// cache.
    pub fn is_digest(text: &str) -> bool {
        text.strip_prefix("sha256:")
            .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    /// The pin of a source whose address already names exact content, and so needs no lock entry.
    pub fn of(remote: &Remote) -> Option<Self> {
        let (address, digest) = match remote {
            Remote::Url { url, sha256: Some(hex) } => (url.as_str(), format!("sha256:{hex}")),
            Remote::Git { url, reference } if is_commit_id(reference) => (url.as_str(), reference.to_lowercase()),
            Remote::Oci { reference }
            | Remote::Chart { location: super::ChartLocation::Registry { repository: reference }, .. } => {
                let (name, digest) = reference.split_once('@').filter(|(_, digest)| Self::is_digest(digest))?;
                return Some(Self::new(format!("oci://{name}"), digest, None));
            }
            _ => return None,
        };
        Some(Self::new(address, digest, None))
    }
}

/// `trueup.lock`: pins by app, then by source.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lock {
    #[serde(rename = "version")]
    _version: u32,
    pub apps: BTreeMap<String, BTreeMap<String, Pin>>,
}

impl Lock {
    pub const FILE: &str = "trueup.lock";

    pub fn parse(text: &str) -> Result<Self, Fault> {
        if let Some(index) = text.lines().position(|line| line.starts_with("<<<<<<<")) {
            let message = "it has a merge conflict; `trueup lock` joins the two sides";
            return Err(Fault::at(index + 1, message).in_file(Self::FILE));
        }
        check_format(Self::FILE, text, FORMAT)?;
        let lock: Self = read_file(Self::FILE, text)?;
        let mut pins = lock.apps.values().flatten();
        match pins.find(|(_, pin)| !Pin::is_digest(&pin.digest) && !is_commit_id(&pin.digest)) {
            Some((source, _)) => {
                let message = format!("the digest of `{source}` is damaged; remove that entry and run `trueup lock`");
                Err(Fault::at(0, message).in_file(Self::FILE))
            }
            None => Ok(lock),
        }
    }

    /// Merges both sides of a lock file that has git conflict markers. Where they disagree, the first side wins.
    pub fn joined(text: &str) -> Option<Self> {
        let side = |opening: &str| {
            let mut marker = ">>>>>>>";
            let lines = text.lines().filter(|line| {
                let found = ["<<<<<<<", "|||||||", "=======", ">>>>>>>"].into_iter().find(|it| line.starts_with(it));
                marker = found.unwrap_or(marker);
                found.is_none() && [">>>>>>>", opening].contains(&marker)
            });
            Self::parse(&lines.collect::<Vec<_>>().join("\n")).ok()
        };
        text.lines().find(|line| line.starts_with("<<<<<<<"))?;
        let mut joined = side("=======")?;
        side("<<<<<<<")?.apps.into_iter().for_each(|(app, pins)| joined.apps.entry(app).or_default().extend(pins));
        Some(joined)
    }

    /// The app's own pin, else another app's for the same source, so that renaming an app keeps its pins.
    pub fn find(&self, app: &str, source: &str) -> Option<&Pin> {
        self.apps.get(app).into_iter().chain(self.apps.values()).find_map(|pins| pins.get(source))
    }

    /// The file's text. It is sorted and has a blank line between apps, so that git can merge two branches' changes.
    pub fn to_text(&self) -> String {
        let quoted = |text: &str| Value::from(text).to_string();
        let mut text = format!("# Written by `trueup lock`. Commit it.\nversion: {FORMAT}\napps:\n");
        for (app, pins) in self.apps.iter().filter(|(_, pins)| !pins.is_empty()) {
            let _ = writeln!(text, "\n  {}:", quoted(app));
            for (source, pin) in pins {
                let _ = writeln!(text, "    {}:\n      address: {}", quoted(source), quoted(&pin.address));
                if let Some(version) = &pin.version {
                    let _ = writeln!(text, "      version: {}", quoted(version));
                }
                let _ = writeln!(text, "      digest: {}", quoted(&pin.digest));
                if let Some(verified) = &pin.verified {
                    let _ = writeln!(text, "      verified: {}", quoted(verified));
                }
            }
        }
        text
    }
}
