//! What a process has been told. A request is judged by what its sender knew as it left.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::Value;

use super::records::Record;
use crate::api_server::Key;
use crate::git::Commit;
use crate::story::Site;

#[derive(Clone)]
pub struct Knowledge {
    pub site: Site,
    pub commit: Option<Rc<Commit>>,
    /// Apps of that commit whose objects it has not been given.
    pub unrendered: BTreeSet<String>,
    /// As it last read or wrote them. A record that a fault has taken is still here.
    pub records: BTreeMap<String, Rc<Record>>,
    /// The apps whose records it is saving, by task. It knows more of those than is stored.
    pub saving: BTreeMap<u64, String>,
    /// The apps whose stored record has a rollback, while the one that it last sent has none.
    pub ending_rollbacks: BTreeSet<String>,
}

impl Knowledge {
    pub fn new(site: Site) -> Self {
        let (unrendered, records, saving, ending_rollbacks) = Default::default();
        Self { site, commit: None, unrendered, records, saving, ending_rollbacks }
    }

    /// It has sent this Secret as the app's record.
    pub fn note_sent(&mut self, app: &str, secret: &Value) {
        let has_rollback = self.records.get(app).is_some_and(|record| record.rollback.is_some());
        match has_rollback && Record::read(secret).is_some_and(|record| record.rollback.is_none()) {
            true => self.ending_rollbacks.insert(app.into()),
            false => self.ending_rollbacks.remove(app),
        };
    }

    pub fn is_saving(&self, app: &str) -> bool {
        self.saving.values().any(|name| name == app)
    }

    fn is_current(&self, commit: &Commit, name: &str) -> bool {
        let known = self.commit.as_ref().and_then(|known| known.apps.get(name));
        known.is_some_and(|known| known.spec == commit.apps[name].spec)
    }

    pub fn take_commit(&mut self, commit: Rc<Commit>) {
        let is_unrendered = |name: &&String| self.unrendered.contains(*name) || !self.is_current(&commit, name);
        self.unrendered = commit.apps.keys().filter(is_unrendered).cloned().collect();
        self.commit = Some(commit);
    }

    /// It has been given an app's objects as of `commit`, which may not be the newest.
    pub fn take_render(&mut self, commit: &Commit, name: &str) {
        if self.is_current(commit, name) {
            self.unrendered.remove(name);
        }
    }

    /// The apps whose records list the object.
    pub fn holders<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = (&'a String, &'a Rc<Record>)> {
        self.records.iter().filter(move |(_, record)| record.item(key).is_some())
    }

    /// The apps on whose behalf the object could be written.
    pub fn claimants<'a>(&'a self, key: &'a Key) -> BTreeSet<&'a String> {
        let declarers = self.commit.iter().flat_map(|commit| commit.declarers(key)).map(|(name, _)| name);
        declarers.chain(self.holders(key).map(|(name, _)| name)).collect()
    }
}
