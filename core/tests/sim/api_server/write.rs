//! Create, put, merge patch and server-side apply.

use std::rc::Rc;

use serde_json::{Value, json};

use super::fields::{Managers, merge};
use super::http::{Answer, Refusal, Request, Response};
use super::kinds::Target;
use super::object::{DEPLOYMENT, NAMESPACE, is_terminating, items, remove_member, text, uid};
use super::server::ApiServer;
use super::storage::Key;
use super::{delete, validate};

const MODIFIED: &str = "the object has been modified; please apply your changes to the latest version and try again";

impl ApiServer {
    pub(super) fn create(&mut self, mut target: Target, request: &Request) -> Answer {
        let mut new = request.body.clone();
        if let Some(prefix) = new["metadata"]["generateName"].as_str() {
            new["metadata"]["name"] = format!("{prefix}{}", self.storage.version()).into();
        }
        target.key.name = text(&new["metadata"]["name"]).into();
        validate::set_defaults(&target.key, &mut new);
        Managers::of(&new).update(&Value::Null, &mut new, request.manager(), self.time_text());
        self.store_new(&target, new, request)
    }

    pub(super) fn replace(&mut self, target: &Target, request: &Request) -> Answer {
        let old = self.existing(target)?;
        if ![uid(&old), ""].contains(&uid(&request.body)) {
            return Err(Refusal::conflict(target, "Precondition failed: UID in precondition"));
        }
        self.update(target, &old, request.body.clone(), request)
    }

    pub(super) fn merge_patch(&mut self, target: &Target, request: &Request) -> Answer {
        let old = self.existing(target)?;
        let mut new = Value::clone(&old);
        merge(&mut new, &request.body);
        self.update(target, &old, new, request)
    }

    pub(super) fn apply(&mut self, target: &Target, request: &Request) -> Answer {
        assert_eq!(request.parameter("force"), Some("true"), "the model does not know conflicts between managers");
        let old = self.storage.get(&target.key).cloned();
        let live = old.as_deref().unwrap_or(&Value::Null);
        let mut new = Managers::of(live).apply(live, &request.body, request.manager(), self.time_text());
        validate::set_defaults(&target.key, &mut new);
        match &old {
            Some(old) => self.store_changed(target, old, new, request),
            None if uid(&new).is_empty() => self.store_new(target, new, request),
            None => Err(Refusal::conflict(target, "uid mismatch: no existing object was found")),
        }
    }

    /// A request that carries `managedFields` rewrites them, and one empty entry clears them.
    fn update(&mut self, target: &Target, old: &Rc<Value>, mut new: Value, request: &Request) -> Answer {
        validate::set_defaults(&target.key, &mut new);
        match items(&new["metadata"]["managedFields"]) {
            [only] if *only == json!({}) => drop(remove_member(&mut new["metadata"], "managedFields")),
            sent => {
                let managers = Managers::of(if sent.is_empty() { old } else { &new });
                managers.update(old, &mut new, request.manager(), self.time_text());
            }
        }
        self.store_changed(target, old, new, request)
    }

    fn admit_new(&self, target: &Target) -> Result<(), Refusal> {
        let namespace = &target.key.namespace;
        if target.kind.is_terminating {
            return Err(Refusal::forbidden(
                target,
                "create not allowed while custom resource definition is terminating",
            ));
        }
        match self.storage.get(&Key::new(NAMESPACE, "", namespace)) {
            _ if !target.kind.is_namespaced => Ok(()),
            None => Err(Refusal::new(404, "NotFound", format!("namespaces \"{namespace}\" not found"))),
            Some(found) if is_terminating(found) => Err(Refusal::forbidden(
                target,
                &format!("unable to create new content in namespace {namespace} because it is being terminated"),
            )),
            Some(_) => Ok(()),
        }
    }

    /// The server checks a new object fully before it finds the name taken.
    fn store_new(&mut self, target: &Target, mut new: Value, request: &Request) -> Answer {
        self.admit_new(target)?;
        remove_member(&mut new, "status");
        let metadata = &mut new["metadata"];
        remove_member(metadata, "resourceVersion");
        (metadata["uid"], metadata["creationTimestamp"]) = (self.new_uid(), self.time_text());
        if target.kind.is_namespaced {
            metadata["namespace"] = target.key.namespace.as_str().into();
        }
        if target.kind.has_generation {
            metadata["generation"] = 1.into();
        }
        validate::initialise(&target.key, &mut new);
        check(target, None, &new)?;
        if self.storage.get(&target.key).is_some() {
            return Err(Refusal::already_exists(target));
        }
        let body = if request.is_dry_run() { new.into() } else { self.storage.put(&target.key, new) };
        Ok(Response { code: 201, body })
    }

    fn store_changed(&mut self, target: &Target, old: &Rc<Value>, mut new: Value, request: &Request) -> Answer {
        if ![text(&old["metadata"]["resourceVersion"]), ""].contains(&text(&new["metadata"]["resourceVersion"])) {
            return Err(Refusal::conflict(target, MODIFIED));
        }
        keep_server_fields(old, &mut new);
        let changes_annotations = old["metadata"]["annotations"] != new["metadata"]["annotations"];
        let is_new_generation = old["spec"] != new["spec"] || target.key.kind == DEPLOYMENT && changes_annotations;
        if let Some(generation) = old["metadata"]["generation"].as_i64().filter(|_| is_new_generation) {
            new["metadata"]["generation"] = (generation + 1).into();
        }
        check(target, Some(old), &new)?;
        if request.is_dry_run() || new == **old {
            return Ok(Response::ok(new));
        }
        if delete::is_released(&new) {
            self.storage.remove(&target.key);
            return Ok(Response::ok(new));
        }
        Ok(Response::ok(self.storage.put(&target.key, new)))
    }
}

fn check(target: &Target, old: Option<&Value>, new: &Value) -> Result<(), Refusal> {
    let causes = validate::faults(&target.key, old, new);
    if causes.is_empty() { Ok(()) } else { Err(Refusal::invalid(target, causes)) }
}

fn keep_server_fields(old: &Value, new: &mut Value) {
    if uid(new).is_empty() {
        new["metadata"]["uid"] = uid(old).into();
    }
    for field in ["namespace", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"] {
        if let Some(value) = old["metadata"].get(field) {
            new["metadata"][field] = value.clone();
        }
    }
    if let Some(status) = old.get("status") {
        new["status"] = status.clone();
    }
}
