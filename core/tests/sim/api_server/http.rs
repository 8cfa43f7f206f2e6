//! Requests, responses, and the `Status` objects with which the server refuses.

use std::rc::Rc;

use serde_json::{Value, json};

use super::kinds::Target;

pub const JSON: &str = "application/json";
pub const MERGE: &str = "application/merge-patch+json";
pub const APPLY: &str = "application/apply-patch+yaml";

pub(super) type Answer = Result<Response, Refusal>;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub content_type: String,
    pub body: Value,
    /// The `Accept` header asks for `PartialObjectMetadata`, or a list of it.
    pub is_metadata_only: bool,
}

impl Request {
    fn new(method: &str, path: &str, content_type: &str, body: Value) -> Self {
        Self { method: method.into(), path: path.into(), content_type: content_type.into(), body, ..Self::default() }
    }

    pub fn post(path: &str, object: Value) -> Self {
        Self::new("POST", path, JSON, object)
    }

    pub fn apply(path: &str, manifest: Value, manager: &str) -> Self {
        Self::new("PATCH", path, APPLY, manifest).with("force", "true").with("fieldManager", manager)
    }

    pub fn merge(path: &str, patch: Value) -> Self {
        Self::new("PATCH", path, MERGE, patch)
    }

    pub fn delete(path: &str, preconditions: Value) -> Self {
        Self::new("DELETE", path, JSON, json!({"propagationPolicy": "Background", "preconditions": preconditions}))
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn is_apply(&self) -> bool {
        self.content_type == APPLY
    }

    /// A delete that has a body takes its options from there alone.
    pub fn is_dry_run(&self) -> bool {
        if self.method == "DELETE" { !self.body["dryRun"].is_null() } else { self.parameter("dryRun").is_some() }
    }

    /// Without the parameter, the server takes the name from the user agent.
    pub(super) fn manager(&self) -> &str {
        self.parameter("fieldManager").unwrap_or("trueup")
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    pub code: u16,
    /// A string stands for a body of plain text.
    pub body: Rc<Value>,
}

impl Response {
    pub(super) fn ok(body: impl Into<Rc<Value>>) -> Self {
        Self { code: 200, body: body.into() }
    }
}

pub(super) struct Refusal {
    code: u16,
    reason: &'static str,
    message: String,
    causes: Vec<Cause>,
}

/// An invalid field, and what is wrong with it.
pub(super) struct Cause {
    pub field: &'static str,
    pub message: &'static str,
}

impl Refusal {
    pub fn new(code: u16, reason: &'static str, message: String) -> Self {
        Self { code, reason, message, causes: Vec::new() }
    }

    pub fn not_found(target: &Target) -> Self {
        Self::new(404, "NotFound", format!("{} not found", spoken(target)))
    }

    pub fn already_exists(target: &Target) -> Self {
        Self::new(409, "AlreadyExists", format!("{} already exists", spoken(target)))
    }

    pub fn conflict(target: &Target, why: &str) -> Self {
        Self::new(409, "Conflict", format!("Operation cannot be fulfilled on {}: {why}", spoken(target)))
    }

    pub fn forbidden(target: &Target, why: &str) -> Self {
        Self::new(403, "Forbidden", format!("{} is forbidden: {why}", spoken(target)))
    }

    pub fn invalid(target: &Target, causes: Vec<Cause>) -> Self {
        let faults: Vec<_> = causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
        let message = format!("{} \"{}\" is invalid: {}", target.key.kind, target.key.name, faults.join(", "));
        Self { causes, ..Self::new(422, "Invalid", message) }
    }

    pub fn into_response(self) -> Response {
        let causes: Vec<_> = self.causes.iter().map(|it| json!({"field": it.field, "message": it.message})).collect();
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": self.code,
                            "reason": self.reason, "message": self.message, "details": {"causes": causes}});
        Response { code: self.code, body: status.into() }
    }
}

/// As the server's messages name an object: `jobs.batch "migrate"`.
fn spoken(Target { kind, key }: &Target) -> String {
    let dot = if kind.group.is_empty() { "" } else { "." };
    format!("{}{dot}{} \"{}\"", kind.plural, kind.group, key.name)
}
