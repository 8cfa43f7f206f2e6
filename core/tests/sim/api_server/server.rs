//! The server's state, and what it serves at which path.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::http::Refusal;
use super::kinds::{self, Kind, Target};
use super::object::{CRD, has_condition};
use super::storage::{Key, Storage};

pub struct ApiServer {
    pub storage: Storage,
    builtin_kinds: Vec<Rc<Kind>>,
    pub(super) now: Timestamp,
    /// A restore does not rewind this, so no two objects ever share a UID.
    uids_issued: u64,
}

impl ApiServer {
    pub fn new(now: Timestamp) -> Self {
        let mut server = Self { storage: Storage::default(), builtin_kinds: kinds::builtin(), now, uids_issued: 0 };
        let default = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "uid": "uid-0"},
                             "spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}});
        server.storage.put(&Key::of(&default), default.clone());
        server
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    /// The object that a path names, if its kind is served. A collection has an empty name.
    pub fn key_of(&self, path: &str) -> Option<Key> {
        self.resolve(path).map(|target| target.key)
    }

    pub(super) fn existing(&self, target: &Target) -> Result<Rc<Value>, Refusal> {
        self.storage.get(&target.key).cloned().ok_or_else(|| Refusal::not_found(target))
    }

    /// The server cuts the times in objects to the second.
    pub(super) fn time_text(&self) -> Value {
        Timestamp::from_second(self.now.as_second()).unwrap().to_string().into()
    }

    pub(super) fn new_uid(&mut self) -> Value {
        self.uids_issued += 1;
        format!("uid-{}", self.uids_issued).into()
    }

    fn custom_kinds(&self) -> impl Iterator<Item = Rc<Kind>> {
        let established = self.storage.of_kind(CRD, "").filter(|(_, crd)| has_condition(crd, "Established"));
        established.map(|(_, crd)| Rc::new(Kind::defined_by(crd)))
    }

    fn served_kinds(&self) -> impl Iterator<Item = Rc<Kind>> {
        self.builtin_kinds.iter().cloned().chain(self.custom_kinds())
    }

    /// The path of an object, or of a collection if the key has no name. None if its kind is not served.
    pub fn path_of(&self, key: &Key) -> Option<String> {
        let kind = self.served_kinds().find(|kind| kind.qualified_name() == key.kind)?;
        let mut path = if kind.group.is_empty() { "/api".into() } else { format!("/apis/{}", kind.group) };
        path += &format!("/{}", kind.version);
        if !key.namespace.is_empty() {
            path += &format!("/namespaces/{}", key.namespace);
        }
        Some(format!("{path}/{}/{}", kind.plural, key.name).trim_end_matches('/').into())
    }

    pub(super) fn resolve(&self, path: &str) -> Option<Target> {
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, plural, name) = match *rest {
            [plural] => ("", plural, ""),
            [plural, name] => ("", plural, name),
            ["namespaces", namespace, plural] => (namespace, plural, ""),
            ["namespaces", namespace, plural, name] => (namespace, plural, name),
            _ => return None,
        };
        let kind = self.served_kinds().find(|it| it.plural == plural && it.group == group && it.version == version)?;
        Some(Target { key: Key::new(&kind.qualified_name(), namespace, name), kind })
    }

    /// An `APIGroupDiscoveryList` of the core group, or of all the others.
    pub(super) fn discovery(&self, is_core: bool) -> Value {
        let mut groups = BTreeMap::<_, Vec<Value>>::new();
        for kind in self.served_kinds().filter(|kind| kind.group.is_empty() == is_core) {
            let scope = if kind.is_namespaced { "Namespaced" } else { "Cluster" };
            let resource = json!({"resource": kind.plural, "responseKind": {"kind": kind.name}, "scope": scope,
                                  "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"]});
            groups.entry((kind.group.clone(), kind.version.clone())).or_default().push(resource);
        }
        let groups = groups.into_iter().map(|((name, version), resources)| {
            json!({"metadata": {"name": name},
                   "versions": [{"version": version, "freshness": "Current", "resources": resources}]})
        });
        json!({"kind": "APIGroupDiscoveryList", "items": groups.collect::<Vec<_>>()})
    }
}
