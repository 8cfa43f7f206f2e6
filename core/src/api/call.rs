//! One request to the API server, and its reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::error::ApiError;
use crate::manifest::yaml;
use crate::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HttpMethod {
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

/// What a request is for. Each class has room that the others cannot take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestClass {
    /// It neither queues nor stops when the Lease has lapsed.
    Lease,
    Record,
    Repair,
    /// Lists, discovery and diagnoses.
    Read,
    /// Rollouts and deletions.
    Change,
}

/// Lets the reconciler withdraw the writes that a task has not sent yet.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Clone)]
pub struct Call {
    pub method: HttpMethod,
    pub path: String,
    pub query: Vec<(&'static str, String)>,
    /// The content type and the bytes, which are always JSON.
    pub body: Option<(&'static str, Bytes)>,
    pub accept: &'static str,
    /// The user to impersonate.
    pub user: Option<String>,
    pub deadline: Duration,
    pub class: RequestClass,
    pub(super) cancellation: Option<Cancellation>,
    /// It must not be sent after this.
    pub(super) expires_at: Option<Instant>,
    pub closes_connection: bool,
}

impl Call {
    /// Longer than the 30 s that the server gives a webhook, so that its message about one arrives.
    pub const DEADLINE: Duration = Duration::from_secs(35);

    fn new(method: HttpMethod, path: impl Into<String>, body: Option<(&'static str, &Value)>) -> Self {
        Self {
            method,
            path: path.into(),
            query: Vec::new(),
            body: body.map(|(kind, body)| (kind, yaml::json(body).into())),
            accept: "application/json",
            user: None,
            deadline: Self::DEADLINE,
            class: RequestClass::Read,
            cancellation: None,
            expires_at: None,
            closes_connection: false,
        }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(HttpMethod::Get, path, None)
    }

    pub fn post(path: impl Into<String>, body: &Value) -> Self {
        Self::new(HttpMethod::Post, path, Some(("application/json", body)))
    }

    pub fn put(path: impl Into<String>, body: &Value) -> Self {
        Self::new(HttpMethod::Put, path, Some(("application/json", body)))
    }

    /// Only [`Permit`](crate::deletion::Permit) calls this.
    pub(crate) fn delete_object(path: String, uid: &str, version: &str, expires_at: Instant) -> Self {
        let options =
            json!({"propagationPolicy": "Background", "preconditions": {"uid": uid, "resourceVersion": version}});
        Self {
            expires_at: Some(expires_at),
            ..Self::new(HttpMethod::Delete, path, Some(("application/json", &options)))
        }
    }

    /// Deletes one of trueup's own records, chunks or requests.
    pub(crate) fn delete_record(path: String) -> Self {
        Self::new(HttpMethod::Delete, path, None)
    }

    /// The server refuses it with a 409 unless the record has this resourceVersion.
    pub(crate) fn delete_record_at(path: String, version: u64) -> Self {
        let options = json!({"preconditions": {"resourceVersion": version.to_string()}});
        Self::new(HttpMethod::Delete, path, Some(("application/json", &options)))
    }

    pub fn merge(path: impl Into<String>, patch: &Value) -> Self {
        Self::new(HttpMethod::Patch, path, Some(("application/merge-patch+json", patch)))
    }

    pub fn apply(path: impl Into<String>, manifest: &Value, manager: &str) -> Self {
        Self::new(HttpMethod::Patch, path, Some(("application/apply-patch+yaml", manifest)))
            .with("force", "true")
            .strict(manager)
    }

    pub fn strict(self, manager: &str) -> Self {
        self.with("fieldManager", manager).with("fieldValidation", "Strict")
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.query.push((name, value.into()));
        self
    }

    pub fn dry_run(self) -> Self {
        self.with("dryRun", "All")
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn metadata_only(self) -> Self {
        self.accepting("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
    }

    pub fn metadata_list(self) -> Self {
        self.accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json")
    }

    /// With the rights of a ServiceAccount, given as NAMESPACE/NAME.
    pub fn acting_as(self, account: Option<&str>) -> Self {
        Self { user: account.map(|account| format!("system:serviceaccount:{}", account.replace('/', ":"))), ..self }
    }

    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// For a large answer: a connection keeps the buffer that it grew for as long as it lives.
    pub fn bulky(self) -> Self {
        Self { closes_connection: true, ..self }
    }

    pub fn for_lease(self) -> Self {
        Self { class: RequestClass::Lease, deadline: Duration::from_secs(5), ..self }
    }

    /// Why a write must no longer be sent, if it has waited past its cancellation or its expiry.
    pub fn withdrawal(&self, now: Instant) -> Option<ApiError> {
        let is_cancelled = self.cancellation.as_ref().is_some_and(Cancellation::is_cancelled);
        let is_withdrawn = self.is_write() && (is_cancelled || self.expires_at.is_some_and(|at| at < now));
        is_withdrawn.then(|| ApiError::unanswered("the request was withdrawn before it was sent"))
    }

    pub fn is_write(&self) -> bool {
        self.method != HttpMethod::Get && !self.query.iter().any(|(name, _)| *name == "dryRun")
    }
}

pub struct Reply {
    pub body: Bytes,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn json(&self) -> Result<Value, ApiError> {
        Ok(serde_json::from_slice(&self.body)?)
    }
}
