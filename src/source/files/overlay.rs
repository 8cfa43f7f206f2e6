//! A folder that exists only in memory, beside the files of another store.

use std::sync::Arc;

use trueup_core::manifest::Digest;

use super::archive::Archive;
use super::tree::{Kind, Store};
use crate::source::Outcome;

pub struct Overlay {
    /// They are used where `below` has nothing.
    pub files: Archive,
    pub below: Arc<dyn Store>,
}

impl Overlay {
    fn store_of(&self, path: &str) -> Outcome<&dyn Store> {
        let is_added = self.files.kind(path)?.is_some() && self.below.kind(path)?.is_none();
        Ok(if is_added { &self.files } else { &*self.below })
    }
}

impl Store for Overlay {
    fn kind(&self, path: &str) -> Outcome<Option<Kind>> {
        self.store_of(path)?.kind(path)
    }

    fn names(&self, folder: &str) -> Outcome<Vec<String>> {
        self.store_of(folder)?.names(folder)
    }

    fn read(&self, path: &str, limit: u64) -> Outcome<Vec<u8>> {
        self.store_of(path)?.read(path, limit)
    }

    /// Nothing that is rendered from it is kept, so nothing asks whether a file has changed.
    fn identity(&self, _: &str) -> Outcome<Digest> {
        Ok(Digest::default())
    }
}
