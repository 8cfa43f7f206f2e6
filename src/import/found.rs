//! The old tool's objects, and what becomes of them.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use trueup_core::manifest::{GroupKind, Json};

/// An object that a cluster's files, or some unit, gave.
#[derive(Clone, Default)]
pub struct Found {
    pub body: Value,
    /// As it was before Flux's variables were replaced.
    pub written: Value,
    pub file: String,
    /// The unit that applies it.
    pub parent: Option<usize>,
    pub member: Option<Member>,
}

/// Says which item of an ApplicationSet an Application is for.
#[derive(Clone)]
pub struct Member {
    pub set: String,
    /// The spec's `each` that might give the same items. It is null if none can, and a list is still empty.
    pub each: Value,
    pub keys: BTreeMap<String, String>,
}

impl Found {
    pub fn new(body: Value, file: String, parent: Option<usize>) -> Self {
        Self { written: body.clone(), body, file, parent, member: None }
    }

    pub fn kind(&self) -> &str {
        self.body.text("/kind")
    }

    pub fn namespace(&self) -> &str {
        self.body.text("/metadata/namespace")
    }

    pub fn id(&self) -> String {
        id_of(self.kind(), self.namespace(), self.body.name())
    }

    /// The id of the object that a reference in this one names. It may leave out its kind and its namespace.
    pub fn referred(&self, reference: &Value, kind: &str) -> String {
        let or = |pointer: &str, default| {
            Some(reference.text(pointer)).filter(|it| !it.is_empty()).unwrap_or(default).to_owned()
        };
        id_of(&or("/kind", kind), &or("/namespace", self.namespace()), reference.text("/name"))
    }
}

pub fn id_of(kind: &str, namespace: &str, name: &str) -> String {
    format!("{kind}/{namespace}/{name}")
}

pub fn is_fluxs(object: &Value) -> bool {
    let kind = GroupKind::of(object);
    kind.group().ends_with(".fluxcd.io") || kind.group() == "fluxcd.controlplane.io"
}

/// Argo's other projects share the group.
pub const ARGO_KINDS: [&str; 3] = ["Application.argoproj.io", "ApplicationSet.argoproj.io", "AppProject.argoproj.io"];

pub fn is_argos(object: &Value) -> bool {
    ARGO_KINDS.contains(&GroupKind::of(object).as_str())
}

/// One thing that the old tool reconciles: a Kustomization, a HelmRelease or an Application.
#[derive(Clone, Default)]
pub struct Unit {
    pub from: Found,
    pub cluster: String,
    /// Its app's keys. None if it has no objects but the old tool's, or cannot come over.
    pub spec: Option<Value>,
    /// The ids of the units that it waits for.
    pub after: Vec<String>,
    /// The ids of the units that must be ready before it is.
    pub awaits: Vec<String>,
    /// The ids of the image policies that its files have markers for.
    pub policies: Vec<String>,
    /// Among the units of its parent, if it is an Application.
    pub wave: Option<i64>,
}

/// Something that is not carried over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lost {
    pub object: String,
    pub field: String,
    pub message: String,
    pub file: String,
    /// The app would deploy other objects than the old tool does.
    pub changes_deployment: bool,
}
