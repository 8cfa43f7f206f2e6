use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use trueup_core::manifest::Digest;

use super::http::MAX_DOWNLOAD;
use super::{Outcome, Tree, fetch_failed, locked};

const FOLDER: &str = "vendor";

/// The repository's `vendor/`: pinned bytes in files named by their digest.
#[derive(Clone, Default)]
pub struct Vendor {
    tree: Option<Tree>,
    /// While `trueup vendor` runs: where to copy what is used, and the names copied.
    filling: Option<Arc<(PathBuf, Mutex<BTreeSet<String>>)>>,
}

impl Vendor {
    pub fn reading(tree: &Tree) -> Self {
        Self { tree: Some(tree.clone()), filling: None }
    }

    pub fn filling(tree: &Tree, root: &std::path::Path) -> Self {
        Self { filling: Some(Arc::new((root.join(FOLDER), Mutex::default()))), ..Self::reading(tree) }
    }

    pub fn digest(tree: &Tree) -> Outcome<Digest> {
        tree.content_digest(&tree.resolve(FOLDER)?.0)
    }

    /// A copy that never writes to `vendor/`. It is for followed sources, which change and so are not vendored.
    pub fn read_only(&self) -> Self {
        Self { filling: None, ..self.clone() }
    }

    /// As opposed to a file that people keep there.
    pub fn is_copy(name: &str) -> bool {
        let id = name.strip_prefix("sha256-").or(name.strip_prefix("git-")).unwrap_or_default();
        id.len() >= 40 && hex::decode(id).is_ok()
    }

    pub fn get(&self, name: &str) -> Option<Vec<u8>> {
        self.tree.as_ref()?.read_up_to(&format!("{FOLDER}/{name}"), MAX_DOWNLOAD).ok()
    }

    pub fn offer(&self, name: &str, bytes: impl FnOnce() -> Outcome<Vec<u8>>) -> Outcome<()> {
        let Some((folder, copied)) = self.filling.as_deref() else { return Ok(()) };
        if !locked(copied).insert(name.into()) {
            return Ok(());
        }
        let bytes = bytes()?;
        let write = || {
            fs::create_dir_all(folder)?;
            // Converted line endings would no longer match the digest.
            if !folder.join(".gitattributes").exists() {
                fs::write(folder.join(".gitattributes"), "sha256-* -text -diff\ngit-* -text -diff\n")?;
            }
            fs::write(folder.join(name), bytes)
        };
        write().map_err(|error| fetch_failed(format!("{} cannot be written: {error}", folder.join(name).display())))
    }

    /// Removes the copies that were not offered, and gives the names of those that were.
    pub fn sweep(&self) -> std::io::Result<BTreeSet<String>> {
        let Some((folder, copied)) = self.filling.as_deref() else { return Ok(BTreeSet::new()) };
        let copied = locked(copied).clone();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if Self::is_copy(&name) && !copied.contains(&name) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(copied)
    }
}
