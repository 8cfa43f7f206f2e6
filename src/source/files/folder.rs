use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::{fs, io};

use trueup_core::manifest::Digest;
use trueup_core::status::Problem;

use super::tree::{Kind, MAX_FILE, Store, check_size, join};
use crate::source::{Outcome, locked, render_failed};

/// Files on disk, as they are.
pub struct Folder {
    root: PathBuf,
    identities: Mutex<HashMap<String, Digest>>,
    /// Every path is resolved a folder at a time.
    folders: Mutex<HashSet<String>>,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self { root, identities: Mutex::default(), folders: Mutex::default() }
    }
}

fn unreadable(path: &str) -> impl Fn(io::Error) -> Problem {
    move |error| render_failed(format!("{path} cannot be read: {error}"))
}

impl Store for Folder {
    fn kind(&self, path: &str) -> Outcome<Option<Kind>> {
        if locked(&self.folders).contains(path) {
            return Ok(Some(Kind::Folder));
        }
        match fs::symlink_metadata(self.root.join(path)) {
            Ok(found) if found.is_dir() => {
                locked(&self.folders).insert(path.into());
                Ok(Some(Kind::Folder))
            }
            Ok(found) if found.is_symlink() => Ok(Some(Kind::Link)),
            Ok(found) => Ok(found.is_file().then_some(Kind::File)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(unreadable(path)(error)),
        }
    }

    fn names(&self, folder: &str) -> Outcome<Vec<String>> {
        let entries = fs::read_dir(self.root.join(folder)).map_err(unreadable(folder))?;
        entries.map(|entry| Ok(entry.map_err(unreadable(folder))?.file_name().to_string_lossy().into())).collect()
    }

    fn read(&self, path: &str, limit: u64) -> Outcome<Vec<u8>> {
        let file = self.root.join(path);
        let found = fs::symlink_metadata(&file).map_err(unreadable(path))?;
        check_size(path, found.len(), limit)?;
        let bytes = if found.is_symlink() {
            fs::read_link(file).map(|to| to.into_os_string().into_vec())
        } else {
            fs::read(file)
        };
        bytes.map_err(unreadable(path))
    }

    fn identity(&self, path: &str) -> Outcome<Digest> {
        if let Some(known) = locked(&self.identities).get(path) {
            return Ok(*known);
        }
        let identity = match self.kind(path)? {
            None => Digest::default(),
            Some(Kind::Folder) => {
                let mut names = self.names(path)?;
                names.retain(|name| name != ".git");
                names.sort();
                Digest::of(&names.iter().map(|name| (name, self.identity(&join(path, name)).ok())).collect::<Vec<_>>())
            }
            Some(kind) => Digest::of(&(kind == Kind::Link, Digest::of_bytes(&self.read(path, MAX_FILE)?))),
        };
        locked(&self.identities).insert(path.into(), identity);
        Ok(identity)
    }
}
