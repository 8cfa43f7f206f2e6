use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::{fs, io};

use trueup_core::manifest::Digest;
use trueup_core::status::Problem;

use super::tree::{ContentDigests, Kind, Store, check_size};
use crate::source::{Outcome, locked, render_failed};

/// Files on disk, as they are.
pub struct Folder {
    root: PathBuf,
    identities: ContentDigests,
    /// Every path is resolved a folder at a time.
    folders: Mutex<HashSet<String>>,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self { root, identities: ContentDigests::default(), folders: Mutex::default() }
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
        self.identities.of(self, path)
    }

    fn has_been_edited(&self, path: &str) -> bool {
        ContentDigests::default().of(self, path) != self.identity(path)
    }
}
