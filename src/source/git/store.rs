use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use git2::{Oid, Repository, TreeEntry};
use trueup_core::manifest::Digest;

use super::{Mirror, Mirrors, is_local};
use crate::source::files::{Kind, MAX_FILE, Store, check_size, join, split};
use crate::source::{Outcome, Vendor, fetch_failed, locked};

const FOLDER: i32 = 0o040_000;
const LINK: i32 = 0o120_000;
const SUBMODULE: i32 = 0o160_000;
const MOST_LISTINGS: usize = 64;
/// Past this many, comparing two commits costs about as much as reading one.
const MOST_CHANGES: usize = 5000;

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
    /// The entries' names, end to end. A folder may have many thousands, and is listed again for each commit.
    names: String,
    /// In order of name.
    entries: Vec<(Range<usize>, i32, Oid)>,
}

impl Listing {
    fn read(module: &Arc<Module>, repository: &Repository, id: Oid) -> Result<Self, git2::Error> {
        let (tree, mut names) = (repository.find_object(id, None)?.peel_to_tree()?, String::new());
        let entry = |it: TreeEntry| {
            let start = names.len();
            names.push_str(&String::from_utf8_lossy(it.name_bytes()));
            (start..names.len(), it.filemode(), it.id())
        };
        let mut entries: Vec<_> = tree.iter().map(entry).collect();
        entries.sort_by_key(|(name, ..)| &names.as_bytes()[name.clone()]);
        entries.dedup_by_key(|(name, ..)| &names.as_bytes()[name.clone()]);
        Ok(Self { module: module.clone(), id, names, entries })
    }

    fn iter(&self) -> impl Iterator<Item = (&str, (i32, Oid))> {
        self.entries.iter().map(|(name, mode, id)| (&self.names[name.clone()], (*mode, *id)))
    }

    fn get(&self, name: &str) -> Option<(i32, Oid)> {
        let found = self.entries.binary_search_by_key(&name, |(name, ..)| &self.names[name.clone()]).ok();
        found.map(|index| (self.entries[index].1, self.entries[index].2))
    }

    /// The names that only one of the two has, or that differ.
    fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let (mut others, mut names) = (other.iter().peekable(), Vec::new());
        for (name, entry) in self.iter() {
            names.extend(std::iter::from_fn(|| others.next_if(|(other, _)| *other < name)).map(|(other, _)| other));
            if others.next_if(|(other, _)| *other == name).is_none_or(|(_, other)| other != entry) {
                names.push(name);
            }
        }
        names.into_iter().chain(others.map(|(other, _)| other)).collect()
    }
}

impl Module {
    fn list(self: &Arc<Self>, id: Oid) -> Outcome<Listing> {
        self.mirror.read(self.commit, |repository| Listing::read(self, repository, id))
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
            .and_then(|listing| listing.get(name).map(|(mode, id)| (listing.module.clone(), mode, id))))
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
        if folders.len() > MOST_LISTINGS {
            let is_large = |listing: &Arc<Listing>| listing.entries.len() > MOST_LISTINGS;
            folders.retain(|path, listing| !path.contains('/') || listing.as_ref().is_some_and(is_large));
        }
        folders.insert(path.into(), listing.clone());
        Ok(listing)
    }

    /// A folder of this commit's own repository, unless that would take a fetch.
    fn listing_at_hand(&self, path: &str, id: Oid) -> Option<Arc<Listing>> {
        let known = locked(&self.folders).get(path).cloned().flatten();
        known.or_else(|| self.top.mirror.read_at_hand(|it| Listing::read(&self.top, it, id)).ok().map(Arc::new))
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
        let is_plain = |name: &&str| !matches!(*name, "" | "." | "..") && !name.contains('/');
        let listing = self.listing(folder)?;
        Ok(listing.iter().flat_map(|it| it.iter()).map(|(name, _)| name).filter(is_plain).map(Into::into).collect())
    }

    fn changes_since(&self, earlier: &dyn Store) -> Option<BTreeSet<String>> {
        let earlier = (earlier as &dyn Any).downcast_ref::<Self>()?;
        let tops = (self.listing("").ok()??, earlier.listing_at_hand("", earlier.top.commit)?);
        let (mut changed, mut pending) = (BTreeSet::new(), vec![(String::new(), tops)]);
        for _ in 0..MOST_CHANGES {
            let Some((folder, (new, old))) = pending.pop() else { return Some(changed) };
            for name in new.differences(&old) {
                let path = join(&folder, name);
                let both = match (new.get(name), old.get(name)) {
                    (Some((FOLDER, _)), Some((FOLDER, id))) => {
                        self.listing(&path).ok().flatten().zip(earlier.listing_at_hand(&path, id))
                    }
                    _ => None,
                };
                match both {
                    Some(both) => pending.push((path, both)),
                    None => drop(changed.insert(path)),
                }
                if changed.len() + pending.len() > MOST_CHANGES {
                    return None;
                }
            }
        }
        None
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
