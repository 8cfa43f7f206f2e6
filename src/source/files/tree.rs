//! Files in a folder, a commit or an archive, behind one interface that no path or link can leave.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use trueup_core::manifest::Digest;

use crate::source::{Outcome, locked, render_failed};

pub const MAX_FILE: u64 = 64 << 20;
const MAX_LINKS: usize = 40;
const MAX_WALKED: usize = 100_000;
const MAX_FOLDER_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    Folder,
    Link,
}

/// Paths given to a store are clean, and pass through no link.
pub trait Store: Any + Send + Sync {
    fn kind(&self, path: &str) -> Outcome<Option<Kind>>;
    fn names(&self, folder: &str) -> Outcome<Vec<String>>;
    /// A file's bytes, or a link's target.
    fn read(&self, path: &str, limit: u64) -> Outcome<Vec<u8>>;
    /// A digest that changes when anything at or under `path` does.
    fn identity(&self, path: &str) -> Outcome<Digest>;
    /// Paths at or under which is all that differs. None if that cannot be told without reading both.
    fn changes_since(&self, _earlier: &dyn Store) -> Option<BTreeSet<String>> {
        None
    }

    fn has_been_edited(&self, _path: &str) -> bool {
        false
    }
}

/// Digests of a store's files and folders, each worked out once. Records hold a folder's, so the formula must stay.
#[derive(Default)]
pub struct ContentDigests(Mutex<HashMap<String, Digest>>);

impl ContentDigests {
    pub fn of(&self, store: &dyn Store, path: &str) -> Outcome<Digest> {
        if let Some(known) = locked(&self.0).get(path) {
            return Ok(*known);
        }
        let digest = match store.kind(path)? {
            None => Digest::default(),
            Some(Kind::Folder) => {
                let mut names = store.names(path)?;
                names.retain(|name| name != ".git");
                names.sort();
                Digest::of(&names.iter().map(|name| (name, self.of(store, &join(path, name)).ok())).collect::<Vec<_>>())
            }
            Some(kind) => Digest::of(&(kind == Kind::Link, Digest::of_bytes(&store.read(path, MAX_FILE)?))),
        };
        locked(&self.0).insert(path.into(), digest);
        Ok(digest)
    }
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.starts_with('/') { name.into() } else { format!("{folder}/{name}") }
}

pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn check_size(path: &str, size: u64, limit: u64) -> Outcome<()> {
    if size > limit {
        return Err(render_failed(format!("{path} is past the limit of {} MiB for one file; split it", limit >> 20)));
    }
    Ok(())
}

/// Git LFS leaves a few lines of text in a commit, in place of the file.
pub fn refuse_lfs_pointer(path: &str, bytes: &[u8]) -> Outcome<()> {
    if bytes.len() < 1024 && bytes.starts_with(b"version https://git-lfs.github.com/spec/") {
        let message = format!("{path} is only a pointer to a file in Git LFS, which trueup does not fetch");
        return Err(render_failed(message).with_hint("commit the file itself, or serve it as a `url` or `oci` source"));
    }
    Ok(())
}

#[derive(Clone)]
pub struct Tree {
    store: Arc<dyn Store>,
    /// The folder that paths are relative to. `..` may leave this folder, but not the store.
    root: String,
    /// The identity of each path at the time that it was first used.
    used: Option<Arc<Mutex<BTreeMap<String, Digest>>>>,
    content_digests: Arc<ContentDigests>,
}

impl Tree {
    pub fn new(store: impl Store + 'static) -> Self {
        Self { store: Arc::new(store), root: String::new(), used: None, content_digests: Arc::default() }
    }

    pub fn under(&self, folder: &str) -> Outcome<Self> {
        match self.resolve(folder)? {
            (root, Some(Kind::Folder)) => Ok(Self { root, ..self.clone() }),
            _ => Err(render_failed(format!("there is no folder {folder}"))),
        }
    }

    /// A copy that records which paths are read through it.
    pub fn traced(&self) -> Self {
        Self { used: Some(Arc::default()), ..self.clone() }
    }

    pub fn trace(&self) -> BTreeMap<String, Digest> {
        self.used.as_ref().map(|used| locked(used).clone()).unwrap_or_default()
    }

    /// The current identity of a path that [`Tree::trace`] gave.
    pub fn identity(&self, traced: &str) -> Outcome<Digest> {
        self.store.identity(traced)
    }

    /// As [`Store::changes_since`] gives them.
    pub fn changes_since(&self, earlier: &Self) -> Option<BTreeSet<String>> {
        (self.root == earlier.root).then(|| self.store.changes_since(&*earlier.store))?
    }

    /// Whether it is a link, or else what is there. `folder` is as [`Tree::resolve`] gave it.
    pub fn entry_kind(&self, folder: &str, name: &str) -> Outcome<Option<Kind>> {
        self.store.kind(&join(folder, name))
    }

    /// Whether both have the same at a path that [`Tree::trace`] gave. Identities do not compare between kinds of store.
    pub fn has_same_files(&self, other: &Self, traced: &str) -> bool {
        let digest = |tree: &Self| tree.content_digest(traced).ok();
        digest(self).is_some_and(|own| Some(own) == digest(other))
    }

    /// The same for the same files, whatever the kind of store.
    pub fn content_digest(&self, traced: &str) -> Outcome<Digest> {
        self.content_digests.of(&*self.store, traced)
    }

    /// Whether a folder above a path that was traced in another tree is a link here. On disk it would be followed.
    pub fn is_behind_link(&self, traced: &str) -> bool {
        traced.match_indices('/').any(|(end, _)| self.store.kind(&traced[..end]) == Ok(Some(Kind::Link)))
    }

    /// Whether someone has edited what is at this path since its identity was taken.
    pub fn has_been_edited(&self, traced: &str) -> bool {
        self.store.has_been_edited(traced)
    }

    fn note(&self, path: &str) -> Outcome<()> {
        let Some(used) = &self.used else { return Ok(()) };
        let mut used = locked(used);
        let mut ancestors = path.match_indices('/').map(|(end, _)| &path[..end]).chain(["", path]);
        if !ancestors.any(|ancestor| used.contains_key(ancestor)) {
            used.insert(path.into(), self.store.identity(path)?);
        }
        Ok(())
    }

    /// The path in the store, with every link followed, and what is there.
    pub fn resolve(&self, path: &str) -> Outcome<(String, Option<Kind>)> {
        let leaves = || render_failed(format!("{path} leads outside the repository; keep paths and links inside it"));
        if path.starts_with('/') {
            return Err(leaves());
        }
        let mut pending: VecDeque<String> = path.split('/').map(String::from).collect();
        let (mut done, mut kind, mut links) = (self.root.clone(), Some(Kind::Folder), 0);
        while let Some(name) = pending.pop_front() {
            match name.as_str() {
                "" | "." => {}
                _ if kind != Some(Kind::Folder) => {
                    self.note(&done)?;
                    return Ok((done, None));
                }
                ".." if done.is_empty() => return Err(leaves()),
                ".." => done = split(&done).0.into(),
                _ => {
                    let next = join(&done, &name);
                    kind = if name == ".git" { None } else { self.store.kind(&next)? };
                    if kind != Some(Kind::Link) {
                        done = next;
                        continue;
                    }
                    self.note(&next)?;
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(render_failed(format!("{path} is a link that leads in a circle")));
                    }
                    let target = String::from_utf8_lossy(&self.store.read(&next, MAX_FILE)?).into_owned();
                    if target.starts_with('/') {
                        return Err(leaves());
                    }
                    target.rsplit('/').for_each(|part| pending.push_front(part.into()));
                    kind = Some(Kind::Folder);
                }
            }
        }
        if kind != Some(Kind::Folder) {
            self.note(&done)?;
        }
        Ok((done, kind))
    }

    /// Turns a path that starts with `/`, at the top of the store, into one that starts where the others do.
    pub fn relative(&self, path: &str) -> String {
        let Some(from_top) = path.strip_prefix('/').map(|path| path.trim_start_matches('/')) else {
            return path.into();
        };
        let inside = from_top.strip_prefix(&self.root).and_then(|rest| rest.strip_prefix('/'));
        let depth = self.root.split('/').filter(|part| !part.is_empty()).count();
        inside.map_or_else(|| "../".repeat(depth) + from_top, String::from)
    }

    /// The opposite of [`Tree::relative`].
    pub fn absolute(&self, mut path: &str) -> String {
        let mut folder = self.root.as_str();
        while let Some(rest) = path.strip_prefix("../") {
            (folder, path) = (split(folder).0, rest);
        }
        format!("/{}", join(folder, path))
    }

    /// The same files, with paths that start where [`Tree::resolve`]'s do.
    pub fn top(&self) -> Self {
        Self { root: String::new(), ..self.clone() }
    }

    pub fn kind(&self, path: &str) -> Outcome<Option<Kind>> {
        Ok(self.resolve(path)?.1)
    }

    /// The first of `names` that is a file in `folder`.
    pub fn find(&self, folder: &str, names: &[&str]) -> Outcome<Option<String>> {
        for path in names.iter().map(|name| join(folder, name)) {
            if self.kind(&path)? == Some(Kind::File) {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    pub fn read(&self, path: &str) -> Outcome<Vec<u8>> {
        let bytes = self.read_up_to(path, MAX_FILE)?;
        refuse_lfs_pointer(path, &bytes).map(|()| bytes)
    }

    /// Unlike [`Tree::read`], this gives a Git LFS pointer as it is.
    pub fn read_up_to(&self, path: &str, limit: u64) -> Outcome<Vec<u8>> {
        match self.resolve(path)? {
            (file, Some(Kind::File)) => self.store.read(&file, limit),
            _ => Err(render_failed(format!("there is no file {path}; check the path, and that it is committed"))),
        }
    }

    pub fn text(&self, path: &str) -> Outcome<String> {
        Ok(trueup_core::manifest::yaml::decode(&self.read(path)?).into())
    }

    /// The names in a folder, sorted. There are none if the folder does not exist.
    pub fn names(&self, folder: &str) -> Outcome<Vec<String>> {
        let (folder, Some(Kind::Folder)) = self.resolve(folder)? else { return Ok(Vec::new()) };
        self.note(&folder)?;
        let mut names = self.store.names(&folder)?;
        names.retain(|name| name != ".git");
        names.sort();
        Ok(names)
    }

    /// Visits everything under `folder`, in order, entering the folders for which `visit` says true.
    pub fn walk(&self, folder: &str, mut visit: impl FnMut(&str, Kind) -> Outcome<bool>) -> Outcome<()> {
        let children =
            |folder: &str| Ok(self.names(folder)?.iter().rev().map(|name| join(folder, name)).collect::<Vec<_>>());
        let mut pending: Vec<String> = children(folder)?;
        for _ in 0..MAX_WALKED {
            let Some(path) = pending.pop() else { return Ok(()) };
            if path.matches('/').count() > MAX_FOLDER_DEPTH {
                break;
            }
            // An editor's lock file is a hidden link whose target does not exist.
            let is_hidden = split(&path).1.starts_with('.');
            match self.kind(&path) {
                Ok(Some(kind)) if visit(&path, kind)? && kind == Kind::Folder => pending.extend(children(&path)?),
                Ok(Some(_)) => {}
                _ if is_hidden => {}
                Ok(None) => return Err(render_failed(format!("{path} is a link to nothing; correct or remove it"))),
                Err(problem) => return Err(problem),
            }
        }
        Err(render_failed(format!("{folder} is past the limit of 100,000 files or {MAX_FOLDER_DEPTH} nested folders")))
    }
}
