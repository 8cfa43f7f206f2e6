//! What etcd does: objects, one counter of versions, a log of changes, and snapshots.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use serde_json::Value;

use super::object::text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// `Kind.group`, or `Kind` in the core group.
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
        let kind = match text(&object["apiVersion"]).split_once('/') {
            Some((group, _)) => format!("{kind}.{group}"),
            None => kind.into(),
        };
        Self { kind, namespace: text(&metadata["namespace"]).into(), name: text(&metadata["name"]).into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, slash) = (self.kind.split('.').next().unwrap(), if self.namespace.is_empty() { "" } else { "/" });
        write!(f, "{kind} {}{slash}{}", self.namespace, self.name)
    }
}

#[derive(Clone)]
pub struct Change {
    pub version: u64,
    pub key: Key,
    pub before: Option<Rc<Value>>,
    pub after: Option<Rc<Value>>,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    objects: BTreeMap<Key, Rc<Value>>,
    version: u64,
}

#[derive(Default)]
pub struct Storage {
    current: Snapshot,
    /// One change for each version after `compacted_at`.
    log: Vec<Rc<Change>>,
    compacted_at: u64,
    /// Changes that [`Storage::take_changes`] has yet to give out.
    untaken: Vec<Rc<Change>>,
}

impl Storage {
    pub fn version(&self) -> u64 {
        self.current.version
    }

    pub fn get(&self, key: &Key) -> Option<&Rc<Value>> {
        self.current.objects.get(key)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Key, &Rc<Value>)> {
        self.current.objects.iter()
    }

    /// An empty namespace is every namespace.
    pub fn of_kind<'a>(&'a self, kind: &'a str, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a Rc<Value>)> {
        let from_first = self.current.objects.range(Key::new(kind, namespace, "")..);
        from_first.take_while(move |(key, _)| key.kind == kind && (namespace.is_empty() || key.namespace == namespace))
    }

    pub(super) fn put(&mut self, key: &Key, mut object: Value) -> Rc<Value> {
        object["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        let object = Rc::new(object);
        let before = self.current.objects.insert(key.clone(), object.clone());
        self.record(key, before, Some(object.clone()));
        object
    }

    pub(super) fn remove(&mut self, key: &Key) {
        if let Some(before) = self.current.objects.remove(key) {
            self.record(key, Some(before), None);
        }
    }

    fn record(&mut self, key: &Key, before: Option<Rc<Value>>, after: Option<Rc<Value>>) {
        self.current.version += 1;
        let change = Rc::new(Change { version: self.version(), key: key.clone(), before, after });
        self.log.push(change.clone());
        self.untaken.push(change);
    }

    /// None if the log no longer reaches back so far. A version that is yet to come has no changes.
    pub(super) fn changes_after(&self, version: u64) -> Option<&[Rc<Change>]> {
        let skipped = version.checked_sub(self.compacted_at)?;
        Some(self.log.get(skipped as usize..).unwrap_or_default())
    }

    /// The changes since the last call, for controllers and for whoever checks on the cluster.
    pub fn take_changes(&mut self) -> Vec<Rc<Change>> {
        std::mem::take(&mut self.untaken)
    }

    /// Forgets the log, so that a watch which is behind expires.
    pub fn compact(&mut self) {
        self.log.clear();
        self.compacted_at = self.version();
    }

    pub fn snapshot(&self) -> Snapshot {
        self.current.clone()
    }

    /// The version goes back too, and a watch from a later one stays silent until the count catches up.
    pub fn restore(&mut self, snapshot: Snapshot) {
        self.current = snapshot;
        self.untaken.clear();
        self.compact();
    }
}
