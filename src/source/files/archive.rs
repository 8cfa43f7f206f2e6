use std::collections::BTreeMap;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use tar::EntryType;
use trueup_core::manifest::{Budget, Digest};

use super::tree::{Kind, MAX_FILE, Store, check_size, split};
use crate::source::{Outcome, render_failed};

/// More than any budget allows. It bounds the tar headers, which the reader loads whole.
const MAX_STREAM: u64 = 640 << 20;
const MAX_ENTRIES: usize = 100_000;

/// Files in memory. Nothing from an archive is written to disk under a name that it chose unchecked.
pub struct Archive {
    entries: BTreeMap<String, (Kind, Vec<u8>)>,
    budget: Budget,
}

impl Archive {
    pub fn new(budget: &Budget) -> Self {
        Self { entries: BTreeMap::new(), budget: budget.clone() }
    }

    fn spend(&self, name: &str, size: u64) -> Outcome<()> {
        check_size(name, size, MAX_FILE)?;
        self.budget.spend(size as usize + name.len()).map_err(|over| render_failed(over.to_string()))
    }

    pub fn is_packed(bytes: &[u8]) -> bool {
        bytes.starts_with(&[0x1f, 0x8b]) || bytes.get(257..262) == Some(b"ustar")
    }

    pub fn add_file(&mut self, name: &str, bytes: Vec<u8>) -> Outcome<()> {
        self.spend(name, bytes.len() as u64)?;
        self.add(name, Kind::File, bytes)
    }

    fn add(&mut self, name: &str, kind: Kind, bytes: Vec<u8>) -> Outcome<()> {
        let path = clean(name)?;
        let mut folder = split(&path).0;
        while !folder.is_empty() && !self.entries.contains_key(folder) {
            self.entries.insert(folder.into(), (Kind::Folder, Vec::new()));
            folder = split(folder).0;
        }
        if !path.is_empty() {
            self.entries.insert(path, (kind, bytes));
        }
        Ok(())
    }

    /// Adds the content of a tar file, compressed with gzip or not.
    pub fn unpack(&mut self, bytes: &[u8]) -> Outcome<()> {
        let damaged = |error: std::io::Error| render_failed(format!("the archive is not a whole .tar.gz: {error}"));
        let plain: Box<dyn Read> =
            if bytes[..].starts_with(&[0x1f, 0x8b]) { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
        let mut archive = tar::Archive::new(plain.take(MAX_STREAM));
        for (index, entry) in archive.entries().map_err(damaged)?.enumerate() {
            let mut entry = entry.map_err(damaged)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            self.spend(&name, entry.size() + target.len() as u64)?;
            if index.max(self.entries.len()) >= MAX_ENTRIES {
                return Err(render_failed("the archive is past the limit of 100,000 entries; publish a smaller one"));
            }
            match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous => {
                    let mut content = Vec::with_capacity(entry.size() as usize);
                    entry.read_to_end(&mut content).map_err(damaged)?;
                    self.add(&name, Kind::File, content)?;
                }
                EntryType::Symlink => self.add(&name, Kind::Link, target.into())?,
                EntryType::Link => {
                    let to_root = "../".repeat(clean(&name)?.matches('/').count());
                    self.add(&name, Kind::Link, (to_root + &clean(&target)?).into())?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn clean(name: &str) -> Outcome<String> {
    let parts: Vec<&str> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if name.starts_with('/') || parts.contains(&"..") || name.len() > 4096 {
        return Err(render_failed(format!("the archive's entry {name} leads outside it, so the archive is refused")));
    }
    Ok(parts.join("/"))
}

impl Store for Archive {
    fn kind(&self, path: &str) -> Outcome<Option<Kind>> {
        Ok(self.entries.get(path).map(|(kind, _)| *kind))
    }

    fn names(&self, folder: &str) -> Outcome<Vec<String>> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let below = self.entries.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
        Ok(below.filter(|name| !name.contains('/')).map(String::from).collect())
    }

    fn read(&self, path: &str, _: u64) -> Outcome<Vec<u8>> {
        Ok(self.entries.get(path).map(|(_, bytes)| bytes.clone()).unwrap_or_default())
    }

    /// An archive never changes, and its pin identifies all of it, so every path has the same identity.
    fn identity(&self, _: &str) -> Outcome<Digest> {
        Ok(Digest::default())
    }
}
