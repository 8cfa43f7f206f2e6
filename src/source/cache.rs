use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use sha2::{Digest as _, Sha256};
use trueup_core::manifest::Digest;

use super::{Outcome, fetch_failed};

const DEFAULT_SIZE: u64 = 2 << 30;

pub fn cache_folder() -> PathBuf {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    chosen.or_else(|| Some(std::env::home_dir()?.join(".cache"))).unwrap_or_else(std::env::temp_dir).join("trueup")
}

pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Downloads by digest, git mirrors and summaries. Several processes may share it, and damage to it is noticed.
#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    limit: u64,
    /// Starts each entry's name. A tenant could otherwise name, by its digest, what was fetched for someone else.
    scope: String,
}

impl Cache {
    pub fn new(limit: Option<u64>) -> Self {
        Self { root: cache_folder(), limit: limit.unwrap_or(DEFAULT_SIZE), scope: String::new() }
    }

    pub fn scoped(&self, scope: Digest) -> Self {
        Self { scope: format!("{scope}-"), ..self.clone() }
    }

    fn file_name(&self, key: &str) -> String {
        format!("{}{}", self.scope, key.replace(':', "-"))
    }

    fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.root.join(name);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        Ok(folder)
    }

    pub fn unusable(&self, error: impl std::fmt::Display) -> trueup_core::status::Problem {
        fetch_failed(format!("the cache in {} cannot be written: {error}", self.root.display()))
            .with_hint("free some space there, or point XDG_CACHE_HOME elsewhere")
    }

    pub fn get(&self, digest: &str) -> Option<Vec<u8>> {
        let path = self.root.join("blobs").join(self.file_name(digest));
        let bytes = fs::read(&path).ok().filter(|bytes| sha256(bytes) == digest)?;
        touch(&path);
        Some(bytes)
    }

    /// Stores a download, and ignores errors. The caller has the bytes, so a full disk costs only a later download.
    pub fn put(&self, digest: &str, bytes: &[u8]) {
        self.write(digest, bytes);
        self.trim();
    }

    fn write(&self, digest: &str, bytes: &[u8]) {
        let write = || -> io::Result<()> {
            let folder = self.folder("blobs")?;
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(bytes)?;
            file.persist(folder.join(self.file_name(digest)))?;
            Ok(())
        };
        if let Err(error) = write() {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| tracing::warn!("{}", self.unusable(error).message));
        }
    }

    /// What was kept of a download from `address`, or of a render that it names.
    pub fn get_summary(&self, address: &str) -> Option<Vec<u8>> {
        let path = self.root.join("blobs").join(self.file_name(&format!("summary-{}", Digest::of(&address))));
        let mut bytes = fs::read(&path).ok()?;
        let summary = bytes.split_off(bytes.iter().position(|byte| *byte == b'\n')? + 1);
        touch(&path);
        (bytes.trim_ascii_end() == checksum(address, &summary).as_bytes()).then_some(summary)
    }

    /// A checksum goes first, so that damage is noticed. Summaries come in thousands, so the caller trims afterwards.
    pub fn put_summary(&self, address: &str, summary: &[u8]) {
        let entry = [checksum(address, summary).as_bytes(), b"\n", summary].concat();
        self.write(&format!("summary-{}", Digest::of(&address)), &entry);
    }

    pub fn mirror_folder(&self, url: &str) -> Outcome<PathBuf> {
        let folder = self.folder("git").map_err(|error| self.unusable(error))?;
        let mirror = folder.join(self.file_name(&Digest::of(&url).to_string()));
        touch(&mirror);
        Ok(mirror)
    }

    /// Removes the least recently used entries. The newest mirror stays, because it is likely to be in use.
    pub fn trim(&self) {
        let entries = |name: &str| {
            let found = fs::read_dir(self.root.join(name)).into_iter().flatten().flatten();
            let found = found.filter(|entry| !entry.file_name().to_string_lossy().ends_with(".lock"));
            let mut found: Vec<_> = found
                .filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, size(&it.path()), it.path())))
                .collect();
            found.sort();
            found
        };
        let (mut all, mut mirrors) = (entries("blobs"), entries("git"));
        let mut total: u64 = all.iter().chain(&mirrors).map(|(_, size, _)| size).sum();
        mirrors.pop();
        all.extend(mirrors);
        all.sort();
        for (_, size, path) in all {
            if total <= self.limit {
                break;
            }
            let remove_idle_mirror = || {
                let lock = File::create(path.with_extension("lock"))?;
                lock.try_lock()?;
                fs::remove_dir_all(&path)
            };
            let _ = if path.is_dir() { remove_idle_mirror() } else { fs::remove_file(&path) };
            total -= size;
        }
    }
}

/// It covers the address, so that one entry cannot pass for another.
fn checksum(address: &str, summary: &[u8]) -> String {
    hex::encode(Sha256::new().chain_update(address).chain_update(b"\n").chain_update(summary).finalize())
}

fn touch(path: &Path) {
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |found| found.len()),
    }
}
