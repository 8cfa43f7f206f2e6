//! Deletes, their preconditions, finalizers, and what a delete takes with it.

use std::rc::Rc;

use serde_json::{Value, json};

use super::http::{Answer, Refusal, Request, Response};
use super::kinds::{Kind, Target};
use super::object::{CRD, NAMESPACE, is_owned_by, is_terminating, items, uid};
use super::server::ApiServer;
use super::storage::Key;

pub const CRD_CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

/// It was deleted, and no finalizer holds it any more. A Namespace has finalizers in its spec too.
pub fn is_released(object: &Value) -> bool {
    is_terminating(object) && ["metadata", "spec"].iter().all(|part| items(&object[part]["finalizers"]).is_empty())
}

impl ApiServer {
    pub(super) fn delete(&mut self, target: &Target, request: &Request) -> Answer {
        let old = self.existing(target)?;
        for field in ["uid", "resourceVersion"] {
            let wanted = &request.body["preconditions"][field];
            if !wanted.is_null() && *wanted != old["metadata"][field] {
                return Err(Refusal::conflict(target, &format!("the {field} in the precondition does not match")));
            }
        }
        let remaining = if request.is_dry_run() { None } else { self.begin_deletion(&target.key) };
        let gone = || json!({"apiVersion": "v1", "kind": "Status", "status": "Success", "details": {"uid": uid(&old)}});
        Ok(Response::ok(remaining.unwrap_or_else(|| gone().into())))
    }

    /// Gives the object, if finalizers hold it.
    pub(super) fn begin_deletion(&mut self, key: &Key) -> Option<Rc<Value>> {
        let old = self.storage.get(key)?;
        if is_terminating(old) {
            return Some(old.clone());
        }
        let mut new = Value::clone(old);
        new["metadata"]["deletionTimestamp"] = self.time_text();
        match (key.kind.as_str(), old["metadata"]["generation"].as_i64()) {
            (NAMESPACE, _) => new["status"]["phase"] = "Terminating".into(),
            (CRD, _) => {
                new["metadata"]["finalizers"] =
                    [items(&old["metadata"]["finalizers"]), &[CRD_CLEANUP.into()]].concat().into()
            }
            (_, Some(generation)) => new["metadata"]["generation"] = (generation + 1).into(),
            (_, None) => {}
        }
        if is_released(&new) {
            self.storage.remove(key);
            return None;
        }
        Some(self.storage.put(key, new))
    }

    /// What is in a Namespace, or the instances of a CRD.
    pub fn contents(&self, key: &Key) -> Vec<Key> {
        match (key.kind.as_str(), self.storage.get(key)) {
            (NAMESPACE, _) => {
                self.storage.all().map(|it| it.0).filter(|it| it.namespace == key.name).cloned().collect()
            }
            (CRD, Some(crd)) => {
                self.storage.of_kind(&Kind::defined_by(crd).qualified_name(), "").map(|it| it.0.clone()).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn dependents(&self, owner_uid: &str) -> Vec<Key> {
        self.storage.all().filter(|(_, object)| is_owned_by(object, owner_uid)).map(|(key, _)| key.clone()).collect()
    }

    /// Everything that the controllers would delete after this object, at any depth.
    pub fn cascade(&self, key: &Key) -> Vec<Key> {
        let (mut found, mut unvisited) = (Vec::new(), vec![key.clone()]);
        while let Some(parent) = unvisited.pop() {
            let Some(object) = self.storage.get(&parent) else { continue };
            for child in self.contents(&parent).into_iter().chain(self.dependents(uid(object))) {
                if !found.contains(&child) {
                    found.push(child.clone());
                    unvisited.push(child);
                }
            }
        }
        found
    }
}
