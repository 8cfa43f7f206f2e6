use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use git2::Oid;
use trueup_core::manifest::Digest;

use super::{Mirror, Mirrors, is_local};
use crate::source::files::{Kind, MAX_FILE, Store, check_size, join, split};
use crate::source::{Outcome, Vendor, fetch_failed, locked};

const FOLDER: i32 = 0o040_000;
const LINK: i32 = 0o120_000;
const SUBMODULE: i32 = 0o160_000;

/// The files of a commit. Folders are listed, and submodules fetched, only when something looks inside.
pub struct GitStore {
    mirrors: Arc<Mirrors>,
    vendor: Vendor,
    top: Arc<Module>,
    folders: Mutex<HashMap<String, Option<Arc<Listing>>>>,
}

/// A repository at a commit, and where in the store it is.
struct Module {
    mirror: Arc<Mirror>,
    commit: Oid,
    path: String,
}

struct Listing {
    module: Arc<Module>,
    id: Oid,
    entries: HashMap<String, (i32, Oid)>,
}

impl Module {
    fn list(self: &Arc<Self>, id: Oid) -> Outcome<Listing> {
        let entries = self.mirror.read(self.commit, |repository| {
            let tree = repository.find_object(id, None)?.peel_to_tree()?;
            Ok(tree
                .iter()
                .map(|it| (String::from_utf8_lossy(it.name_bytes()).into(), (it.filemode(), it.id())))
                .collect())
        })?;
        Ok(Listing { module: self.clone(), id, entries })
    }
}

impl GitStore {
    pub fn new(mirrors: Arc<Mirrors>, vendor: Vendor, mirror: Arc<Mirror>, commit: Oid) -> Self {
        Self {
            mirrors,
            vendor,
            top: Arc::new(Module { mirror, commit, path: String::new() }),
            folders: Mutex::default(),
        }
    }

    fn entry(&self, path: &str) -> Outcome<Option<(Arc<Module>, i32, Oid)>> {
        let (folder, name) = split(path);
        Ok(self
            .listing(folder)?
            .and_then(|listing| listing.entries.get(name).map(|(mode, id)| (listing.module.clone(), *mode, *id))))
    }

    fn listing(&self, path: &str) -> Outcome<Option<Arc<Listing>>> {
        if let Some(known) = locked(&self.folders).get(path) {
            return Ok(known.clone());
        }
        let listing =
            match if path.is_empty() { Some((self.top.clone(), FOLDER, self.top.commit)) } else { self.entry(path)? } {
                Some((module, FOLDER, id)) => Some(Arc::new(module.list(id)?)),
                Some((parent, SUBMODULE, commit)) => {
                    let mirror =
                        self.mirrors.with_commit(&self.submodule_address(&parent, path)?, commit, &self.vendor)?;
                    Some(Arc::new(Arc::new(Module { mirror, commit, path: path.into() }).list(commit)?))
                }
                _ => None,
            };
        // An app's own folders are read once, and keeping them all would cost memory for nothing.
        let mut folders = locked(&self.folders);
        if folders.len() > 64 {
            folders.retain(|path, _| !path.contains('/'));
        }
        folders.insert(path.into(), listing.clone());
        Ok(listing)
    }

    fn submodule_address(&self, parent: &Module, path: &str) -> Outcome<String> {
        let text = self.read(&join(&parent.path, ".gitmodules"), MAX_FILE)?;
        let (text, inner) = (String::from_utf8_lossy(&text), path[parent.path.len()..].trim_start_matches('/'));
        let value = |section: &str, key: &str| {
            let mut pairs = section.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().trim_matches('"').to_owned())
        };
        let section = text.split("[submodule").find(|section| value(section, "path").as_deref() == Some(inner));
        let address = section.and_then(|section| value(section, "url"));
        let address = address.ok_or_else(|| fetch_failed(format!("the submodule {path} has no url in .gitmodules")))?;
        let address = relative_to(&parent.mirror.url, &address);
        if is_local(&address) && !is_local(&parent.mirror.url) {
            return Err(fetch_failed(format!(
                "the submodule {path} names a folder on this machine, which a remote repository may not"
            )));
        }
        Ok(address)
    }
}

fn relative_to(parent: &str, address: &str) -> String {
    if !address.starts_with("./") && !address.starts_with("../") {
        return address.into();
    }
    let (mut base, mut rest) = (format!("{}/", parent.trim_end_matches('/')), address.trim_start_matches("./"));
    while let Some(after) = rest.strip_prefix("../") {
        base.pop();
        base.truncate(base.rfind(['/', ':']).map_or(0, |end| end + 1));
        rest = after;
    }
    base + rest
}

impl Store for GitStore {
    fn kind(&self, path: &str) -> Outcome<Option<Kind>> {
        Ok(self.entry(path)?.map(|(_, mode, _)| match mode {
            FOLDER | SUBMODULE => Kind::Folder,
            LINK => Kind::Link,
            _ => Kind::File,
        }))
    }

    fn names(&self, folder: &str) -> Outcome<Vec<String>> {
        let is_plain = |name: &&String| !matches!(name.as_str(), "" | "." | "..") && !name.contains('/');
        Ok(self
            .listing(folder)?
            .map(|listing| listing.entries.keys().filter(is_plain).cloned().collect())
            .unwrap_or_default())
    }

    fn read(&self, path: &str, limit: u64) -> Outcome<Vec<u8>> {
        let Some((module, _, id)) = self.entry(path)? else { return Ok(Vec::new()) };
        module.mirror.read(module.commit, |repository| {
            let (size, _) = repository.odb()?.read_header(id)?;
            match check_size(path, size as u64, limit) {
                Ok(()) => Ok(Ok(repository.find_blob(id)?.content().to_vec())),
                Err(problem) => Ok(Err(problem)),
            }
        })?
    }

    fn identity(&self, path: &str) -> Outcome<Digest> {
        let found = if path.is_empty() {
            self.listing("")?.map(|top| (FOLDER, top.id))
        } else {
            self.entry(path)?.map(|(_, mode, id)| (mode, id))
        };
        Ok(found.map(|(mode, id)| Digest::of_bytes(&[&mode.to_le_bytes(), id.as_bytes()].concat())).unwrap_or_default())
    }
}
