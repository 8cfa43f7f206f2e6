//! Lists and watches, and the selectors that narrow them.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};

use super::http::{Answer, Refusal, Request, Response};
use super::kinds::Target;
use super::object::text;
use super::server::ApiServer;
use super::storage::{Change, Key};

/// The objects that a list or a watch is about.
#[derive(Clone)]
pub struct Watch {
    collection: Key,
    labels: Vec<Term>,
    fields: Vec<Term>,
    is_metadata_only: bool,
}

/// One term of a selector: `name=value`, or a bare `name` that must exist.
#[derive(Clone)]
struct Term {
    name: String,
    value: Option<String>,
}

pub struct WatchEvent {
    /// `ADDED`, `MODIFIED` or `DELETED`.
    pub kind: &'static str,
    pub object: Value,
}

fn parse_selector(selector: Option<&str>) -> Vec<Term> {
    let selector = selector.unwrap_or_default();
    assert!(!selector.contains(['!', '(']), "the model does not know the selector {selector}");
    let term = |term: &str| match term.split_once('=') {
        Some((name, value)) => Term { name: name.into(), value: Some(value.into()) },
        None => Term { name: term.into(), value: None },
    };
    selector.split(',').filter(|term| !term.is_empty()).map(term).collect()
}

impl Term {
    fn accepts(&self, found: &Value) -> bool {
        self.value.as_ref().map_or(!found.is_null(), |wanted| text(found) == wanted)
    }
}

pub fn metadata_only(object: &Value) -> Value {
    let mut partial = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"});
    partial["metadata"] = object["metadata"].clone();
    partial
}

impl Watch {
    fn new(target: &Target, request: &Request) -> Self {
        Self {
            collection: target.key.clone(),
            labels: parse_selector(request.parameter("labelSelector")),
            fields: parse_selector(request.parameter("fieldSelector")),
            is_metadata_only: request.is_metadata_only,
        }
    }

    pub fn covers(&self, key: &Key) -> bool {
        let Key { kind, namespace, .. } = &self.collection;
        key.kind == *kind && (namespace.is_empty() || key.namespace == *namespace)
    }

    fn selects(&self, object: &Value) -> bool {
        let field = |name: &str| name.split('.').fold(object, |value, step| &value[step]);
        self.labels.iter().all(|term| term.accepts(&object["metadata"]["labels"][&term.name]))
            && self.fields.iter().all(|term| term.accepts(field(&term.name)))
    }

    fn shown(&self, object: &Value) -> Value {
        if self.is_metadata_only { metadata_only(object) } else { object.clone() }
    }

    /// An object that stops matching the selector is reported as deleted, in its last matching state.
    fn event(&self, change: &Change) -> Option<WatchEvent> {
        if !self.covers(&change.key) {
            return None;
        }
        let [before, after] = [&change.before, &change.after].map(|it| it.as_ref().filter(|it| self.selects(it)));
        let (kind, object) = match (before, after) {
            (None, None) => return None,
            (None, Some(after)) => ("ADDED", after),
            (Some(_), Some(after)) => ("MODIFIED", after),
            (Some(before), None) => ("DELETED", before),
        };
        let mut object = self.shown(object);
        object["metadata"]["resourceVersion"] = change.version.to_string().into();
        Some(WatchEvent { kind, object })
    }
}

impl ApiServer {
    /// `request` is the list that the watch follows. None if the kind is not served.
    pub fn watch(&self, request: &Request) -> Option<Watch> {
        Some(Watch::new(&self.resolve(&request.path)?, request))
    }

    /// None if the version has expired, which a real server tells with a 410.
    pub fn events_after(&self, watch: &Watch, version: u64) -> Option<Vec<WatchEvent>> {
        Some(self.storage.changes_after(version)?.iter().filter_map(|change| watch.event(change)).collect())
    }

    /// Every page shows the version of the first. A token is that version and the number of items already given.
    pub(super) fn list(&self, target: &Target, request: &Request) -> Answer {
        let watch = Watch::new(target, request);
        let (version, given) = match request.parameter("continue").and_then(|token| token.split_once('/')) {
            Some((version, given)) => (version.parse().unwrap(), given.parse().unwrap()),
            None => (self.storage.version(), 0),
        };
        let expired = || Refusal::new(410, "Expired", "The provided continue parameter is too old".into());
        let later_changes = self.storage.changes_after(version).ok_or_else(expired)?;
        let mut objects: BTreeMap<&Key, &Rc<Value>> =
            self.storage.of_kind(&target.key.kind, &target.key.namespace).collect();
        for change in later_changes.iter().rev().filter(|change| watch.covers(&change.key)) {
            match &change.before {
                Some(before) => objects.insert(&change.key, before),
                None => objects.remove(&change.key),
            };
        }
        let limit = request.parameter("limit").map_or(usize::MAX, |limit| limit.parse().unwrap());
        let mut rest = objects.into_values().filter(|object| watch.selects(object)).skip(given);
        let page: Vec<Value> = rest.by_ref().take(limit).map(|object| watch.shown(object)).collect();
        let mut list = json!({"metadata": {"resourceVersion": version.to_string()}});
        if rest.next().is_some() {
            list["metadata"]["continue"] = format!("{version}/{}", given + page.len()).into();
        }
        list["items"] = page.into();
        Ok(Response::ok(list))
    }
}
