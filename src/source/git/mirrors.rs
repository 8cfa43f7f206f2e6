//! The git mirrors that a process has opened, so that its apps and clusters share them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use git2::Oid;

use super::Mirror;
use crate::source::cache::Cache;
use crate::source::http::Http;
use crate::source::{Outcome, Vendor, locked, shown};

pub struct Mirrors {
    http: Arc<Http>,
    cache: Cache,
    by_url: Mutex<HashMap<String, Arc<Mirror>>>,
}

impl Mirrors {
    pub fn new(http: Arc<Http>, cache: Cache) -> Self {
        Self { http, cache, by_url: Mutex::default() }
    }

    fn mirror(&self, url: &str, in_place: Option<PathBuf>) -> Mirror {
        Mirror::new(url, self.http.clone(), self.cache.clone(), in_place)
    }

    /// A mirror that fetches only the newest commit of a ref.
    pub fn shallow(&self, url: &str) -> Arc<Mirror> {
        Arc::new(self.mirror(url, None).shallow())
    }

    /// A repository on this machine, which is read where it is and not copied.
    pub fn in_place(&self, folder: PathBuf) -> Arc<Mirror> {
        Arc::new(self.mirror(&folder.display().to_string(), Some(folder)))
    }

    /// The mirror of a remote repository, with its whole history.
    pub fn get(&self, url: &str) -> Arc<Mirror> {
        let new = || Arc::new(self.mirror(url, None));
        locked(&self.by_url).entry(url.into()).or_insert_with(new).clone()
    }

    /// A mirror that holds `commit`. Git names objects by their content, so a vendored pack needs no other check.
    pub fn with_commit(&self, url: &str, commit: Oid, vendor: &Vendor) -> Outcome<Arc<Mirror>> {
        self.http.check_allowed(url)?;
        let (mirror, name) = (self.get(url), format!("git-{commit}"));
        let gives_commit = |pack: Vec<u8>| mirror.import(&pack, commit.object_format()).is_ok() && mirror.has(commit);
        if !mirror.has(commit) && !vendor.get(&name).is_some_and(gives_commit) {
            tracing::info!("fetching {}", shown(url));
            mirror.fetch(&commit.to_string())?;
        }
        vendor.offer(&name, || {
            mirror.read(commit, |repository| {
                let (mut builder, mut pack) = (repository.packbuilder()?, git2::Buf::new());
                builder.insert_commit(commit)?;
                builder.write_buf(&mut pack)?;
                Ok(pack.to_vec())
            })
        })?;
        Ok(mirror)
    }
}
