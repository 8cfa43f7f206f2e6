//! The repository that trueup is pointed at.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use trueup_core::manifest::Digest;

use super::files::Folder;
use super::git::{GitStore, Mirror, is_local, may_be_commit_id, parse_commit_id, signature};
use super::{Fetcher, Outcome, Tree, Vendor, fetch_failed};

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
fn work_tree(folder: &Path) -> Option<(PathBuf, PathBuf)> {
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
        Self { fetcher: fetcher.clone(), place, reference, root: repo.path.clone().unwrap_or_default() }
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
        signature::check(&self.fetcher.config.repo, &mirror, commit)?;
        let tree = Tree::new(GitStore::new(self.fetcher.mirrors.clone(), Vendor::default(), mirror, commit));
        Ok(Checkout { revision: commit.to_string(), tree: tree.under(&prefix.join(&self.root).to_string_lossy())? })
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
