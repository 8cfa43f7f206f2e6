//! The repository that trueup is pointed at.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use git2::Oid;
use jiff::Timestamp;
use trueup_core::manifest::{Digest, yaml};
use trueup_core::spec::{Credential, Lock};
use trueup_core::status::{Problem, short_revision};

use super::files::Folder;
use super::git::signature::Vouches;
use super::git::{GitStore, Mirror, NewCommit, Pushed, is_local, may_be_commit_id, parse_commit_id, signature};
use super::{Fetcher, Outcome, Tree, Vendor, fetch_failed, locked, parse_address};

/// How far back a revert of a pin is looked for.
const COMMITS_REMEMBERED: usize = 5000;
const LOCKS_REMEMBERED: usize = 300;

/// One revision's files.
#[derive(Clone)]
pub struct Checkout {
    pub revision: String,
    pub tree: Tree,
}

pub struct Origin {
    fetcher: Arc<Fetcher>,
    place: Place,
    reference: String,
    root: String,
    /// The last commit of `updates` that was accepted, and the person's commit beneath it.
    vouched: Mutex<Option<(Oid, Oid)>>,
}

enum Place {
    Folder(PathBuf),
    /// Only `after`, `promote` and `--base` look past the tip, so the history is fetched for them alone.
    Git {
        tip: Arc<Mirror>,
        history: Arc<Mirror>,
    },
}

/// The top of the git repository that holds `folder`, and the path from there to it.
pub fn work_tree(folder: &Path) -> Option<(PathBuf, PathBuf)> {
    let top = git2::Repository::discover(folder).ok()?.workdir()?.canonicalize().ok()?;
    let prefix = folder.canonicalize().ok()?.strip_prefix(&top).ok()?.to_owned();
    Some((top, prefix))
}

impl Origin {
    /// The origin that `repo` names in the fetcher's configuration.
    pub fn new(fetcher: &Arc<Fetcher>) -> Self {
        let repo = &fetcher.config.repo;
        let address = repo.url.as_deref().unwrap_or(".");
        let path =
            url::Url::parse(address).ok().and_then(|url| url.to_file_path().ok().filter(|_| url.scheme() == "file"));
        let is_bare = Path::new(address).join("objects").is_dir() && Path::new(address).join("HEAD").is_file();
        let place = match path {
            None if !is_local(address) => {
                Place::Git { tip: fetcher.mirrors.shallow(address), history: fetcher.mirrors.get(address) }
            }
            None if repo.reference.is_none() && !is_bare => Place::Folder(address.into()),
            path => {
                let mirror = fetcher.mirrors.in_place(path.unwrap_or_else(|| address.into()));
                Place::Git { tip: mirror.clone(), history: mirror }
            }
        };
        let reference = repo.reference.clone().unwrap_or_else(|| "HEAD".into());
        Self {
            fetcher: fetcher.clone(),
            place,
            reference,
            root: repo.path.clone().unwrap_or_default(),
            vouched: Mutex::default(),
        }
    }

    /// The repository's root on disk, if it is a folder.
    pub fn folder(&self) -> Option<PathBuf> {
        if let Place::Folder(folder) = &self.place { Some(folder.join(&self.root)) } else { None }
    }

    pub fn fetch(&self) -> Outcome<Checkout> {
        let Place::Folder(folder) = &self.place else { return self.at(&self.reference) };
        let repo = &self.fetcher.config.repo;
        let keys = [("allowedSignersFile", &repo.allowed_signers_file), ("gpgKeysFile", &repo.gpg_keys_file)];
        if let Some((key, _)) = keys.iter().find(|(_, file)| file.is_some()) {
            return Err(fetch_failed(format!(
                "`{key}` needs commits, but the repository is a folder; give its git address"
            )));
        }
        if !folder.is_dir() {
            return Err(fetch_failed(format!("{} is not a folder or a git address", folder.display())));
        }
        let (top, prefix) = work_tree(folder).unwrap_or_else(|| (folder.clone(), PathBuf::new()));
        let tree = Tree::new(Folder::new(top)).under(&prefix.join(&self.root).to_string_lossy())?;
        let identity = |path: &str| tree.resolve(path).and_then(|(path, _)| tree.identity(&path)).ok();
        let revision = Digest::of(&["trueup.yaml", "trueup.yml", "trueup.lock", "clusters", "apps"].map(identity));
        Ok(Checkout { revision: revision.to_string(), tree })
    }

    /// Checks out any revision. If the origin is a folder, the revision comes from the git repository that holds it.
    pub fn at(&self, reference: &str) -> Outcome<Checkout> {
        let (mirror, prefix) = match &self.place {
            Place::Git { tip, .. } if reference == self.reference && !may_be_commit_id(reference) => {
                (tip.clone(), PathBuf::new())
            }
            Place::Git { history, .. } => (history.clone(), PathBuf::new()),
            Place::Folder(folder) => {
                let outside = || fetch_failed(format!("{} is not in a git repository", folder.display()));
                let (top, prefix) = work_tree(folder).ok_or_else(outside)?;
                (self.fetcher.mirrors.in_place(top), prefix)
            }
        };
        let commit = mirror.fetch(reference)?;
        if signature::check(&self.fetcher.config, &mirror, commit)? == Vouches::ForPins {
            let history = if let Place::Git { history, .. } = &self.place { history } else { &mirror };
            self.check_beneath(history, commit, &prefix)?;
        }
        let tree = Tree::new(GitStore::new(self.fetcher.mirrors.clone(), Vendor::default(), mirror, commit));
        Ok(Checkout { revision: commit.to_string(), tree: tree.under(&prefix.join(&self.root).to_string_lossy())? })
    }

    /// A commit of `updates` counts only if it changes nothing but pins, and lies on a commit that counts.
    fn check_beneath(&self, history: &Mirror, top: Oid, prefix: &Path) -> Outcome<()> {
        let (root, known) = (self.in_git(prefix, ""), *locked(&self.vouched));
        let is_pins = |path: &Path| {
            path.strip_prefix(&root).is_ok_and(|it| {
                it == Path::new(Lock::FILE)
                    || it.strip_prefix("vendor").is_ok_and(|name| Vendor::is_copy(&name.to_string_lossy()))
            })
        };
        let mut commit = history.fetch(&top.to_string())?;
        loop {
            let parent = history.read(commit, |repository| {
                let own = repository.find_commit(commit)?;
                let Some(parent) = own.parents().next().filter(|_| own.parent_count() == 1) else { return Ok(None) };
                let changes = repository.diff_tree_to_tree(Some(&parent.tree()?), Some(&own.tree()?), None)?;
                Ok(changes.deltas().all(|it| it.new_file().path().is_some_and(is_pins)).then(|| parent.id()))
            })?;
            let short = short_revision(&commit.to_string()).to_owned();
            let refusal = || {
                fetch_failed(format!(
                    "commit {short} is refused, as the key of `updates` counts only for the lock and vendor/"
                ))
            };
            commit = known
                .filter(|(known, _)| *known == commit)
                .map(|(_, beneath)| beneath)
                .or(parent)
                .ok_or_else(refusal)?;
            if signature::check(&self.fetcher.config, history, commit)? == Vouches::ForAll {
                *locked(&self.vouched) = Some((top, commit));
                return Ok(());
            }
        }
    }

    /// The path from the top of the git repository to `file` in its root.
    fn in_git(&self, prefix: &Path, file: &str) -> PathBuf {
        prefix
            .join(self.root.trim_start_matches('/'))
            .join(file)
            .components()
            .filter(|it| *it != Component::CurDir)
            .collect()
    }

    /// The lock's text in each of the last commits that changed it, newest first, with the time of that commit. Those
    /// of merged branches come last. Of the older ones, it gives only those that have one of `digests`.
    pub fn lock_history(&self, revision: &str, digests: &[&str]) -> Outcome<Vec<(Timestamp, String)>> {
        let (history, prefix) = match (&self.place, self.folder().and_then(|folder| work_tree(&folder))) {
            (Place::Git { history, .. }, _) => (history.clone(), self.in_git(Path::new(""), Lock::FILE)),
            (_, Some((top, prefix))) => (self.fetcher.mirrors.in_place(top), prefix.join(Lock::FILE)),
            _ => return Ok(Vec::new()),
        };
        let head = match self.folder() {
            None => history.fetch(revision)?,
            // A work tree may have no commit yet.
            Some(_) => match history.fetch("HEAD") {
                Ok(head) => head,
                Err(_) => return Ok(Vec::new()),
            },
        };
        history.read(head, |repository| {
            if repository.is_shallow() {
                tracing::warn!(
                    "this clone is shallow, so a version that was reverted may come back; fetch its history"
                );
            }
            let mut pending = VecDeque::from([head]);
            let (mut seen, mut versions) = (HashSet::new(), Vec::<(i64, Oid)>::new());
            while let Some(id) = pending.pop_front().filter(|_| seen.len() < COMMITS_REMEMBERED) {
                let Some(commit) = seen.insert(id).then(|| repository.find_commit(id).ok()).flatten() else { continue };
                let Ok(entry) = commit.tree()?.get_path(&prefix) else { continue };
                versions.pop_if(|(_, newer)| *newer == entry.id());
                versions.push((commit.time().seconds(), entry.id()));
                pending.extend(commit.parent_ids().skip(1));
                commit.parent_ids().take(1).for_each(|first| pending.push_front(first));
            }
            let mut texts = Vec::new();
            for (index, (at, blob)) in versions.into_iter().enumerate() {
                let text: String = yaml::decode(repository.find_blob(blob)?.content()).into();
                if index < LOCKS_REMEMBERED
                    || texts.len() < 2 * LOCKS_REMEMBERED && digests.iter().any(|it| text.contains(it))
                {
                    texts.push((Timestamp::from_second(at).unwrap_or_default(), text));
                }
            }
            Ok(texts)
        })
    }

    /// The branch that is followed.
    pub fn branch(&self) -> Outcome<String> {
        let mirror = self.fetcher.mirrors.get(self.address());
        let (name, refs) = (self.reference.trim_start_matches("refs/heads/"), mirror.refs()?);
        let branch = if name == "HEAD" { mirror.default_branch()? } else { name.to_owned() };
        match refs.iter().any(|(full, _)| full.strip_prefix("refs/heads/") == Some(&branch)) {
            true => Ok(branch),
            false => {
                Err(fetch_failed(format!("`{name}` is no branch, so there is nowhere to push to; name one by `ref`")))
            }
        }
    }

    fn address(&self) -> &str {
        self.fetcher.config.repo.url.as_deref().unwrap_or(".")
    }

    /// Commits `files`, whose paths start at the repository's root, on top of `revision`.
    pub fn push(&self, revision: &str, files: BTreeMap<String, Option<Vec<u8>>>, message: String) -> Outcome<Pushed> {
        let (mut config, deployed) = ((*self.fetcher.config).clone(), self.branch()?);
        let updates = config.updates.clone().unwrap_or_default();
        let default = || self.fetcher.mirrors.get(self.address()).default_branch().ok();
        if let Some(branch) = updates.branch.as_ref().filter(|it| **it == deployed || Some(*it) == default().as_ref()) {
            return Err(fetch_failed(format!(
                "{branch} is the deployed or the default branch, which is never replaced; name another, or none"
            )));
        }
        let host = parse_address(self.address()).and_then(|url| url.host_str().map(String::from)).unwrap_or_default();
        if let Some(credential) = &updates.credential {
            config.credentials = vec![Credential { host, ..credential.clone() }];
        }
        let commit = NewCommit {
            parent: parse_commit_id(revision).ok_or_else(|| fetch_failed("only a commit can be built on"))?,
            files: files
                .into_iter()
                .map(|(path, bytes)| (self.in_git(Path::new(""), &path).to_string_lossy().into(), bytes))
                .collect(),
            message,
            author: updates.author().map_err(fetch_failed)?,
            key: signature::updates_key(&config)?,
        };
        let mirror = Fetcher::new(config.into()).mirrors.get(self.address());
        let pushed = mirror.push(&commit, updates.branch.as_ref().unwrap_or(&deployed), updates.branch.is_some());
        pushed.map_err(|problem| Problem {
            message: problem.message.replace("cannot be fetched", "cannot be pushed to"),
            ..problem
        })
    }

    /// Whether `commit` is a descendant of `ancestor`. It is false for a folder, which has no history.
    pub fn descends(&self, commit: &str, ancestor: &str) -> Outcome<bool> {
        let (Place::Git { history, .. }, Some(ancestor)) = (&self.place, parse_commit_id(ancestor)) else {
            return Ok(false);
        };
        let commit = history.fetch(commit)?;
        history.read(commit, |repository| Ok(repository.graph_descendant_of(commit, ancestor).unwrap_or(false)))
    }
}
