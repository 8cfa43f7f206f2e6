//! The kinds that are served. Each has one version.

use std::rc::Rc;

use serde_json::Value;

use super::object::{is_terminating, text};
use super::storage::Key;

pub struct Kind {
    pub group: String,
    pub version: String,
    pub name: String,
    pub plural: String,
    pub is_namespaced: bool,
    pub has_generation: bool,
    /// Its CRD is being deleted.
    pub is_terminating: bool,
}

/// Group, kind, plural, whether it is namespaced, and whether it has a generation.
const BUILTIN: &[(&str, &str, &str, bool, bool)] = &[
    ("", "ConfigMap", "configmaps", true, false),
    ("", "Event", "events", true, false),
    ("", "Namespace", "namespaces", false, false),
    ("", "Node", "nodes", false, false),
    ("", "PersistentVolume", "persistentvolumes", false, false),
    ("", "PersistentVolumeClaim", "persistentvolumeclaims", true, false),
    ("", "Pod", "pods", true, true),
    ("", "Secret", "secrets", true, false),
    ("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions", false, true),
    ("apps", "Deployment", "deployments", true, true),
    ("apps", "ReplicaSet", "replicasets", true, true),
    ("batch", "Job", "jobs", true, true),
];

pub fn builtin() -> Vec<Rc<Kind>> {
    let kind = |&(group, name, plural, is_namespaced, has_generation): &(&str, &str, &str, bool, bool)| Kind {
        group: group.into(),
        version: "v1".into(),
        name: name.into(),
        plural: plural.into(),
        is_namespaced,
        has_generation,
        is_terminating: false,
    };
    BUILTIN.iter().map(kind).map(Rc::new).collect()
}

impl Kind {
    pub fn defined_by(crd: &Value) -> Self {
        let spec = &crd["spec"];
        Self {
            group: text(&spec["group"]).into(),
            version: text(&spec["versions"][0]["name"]).into(),
            name: text(&spec["names"]["kind"]).into(),
            plural: text(&spec["names"]["plural"]).into(),
            is_namespaced: spec["scope"] == "Namespaced",
            has_generation: true,
            is_terminating: is_terminating(crd),
        }
    }

    /// `Kind.group`, as in a [`Key`].
    pub fn qualified_name(&self) -> String {
        if self.group.is_empty() { self.name.clone() } else { format!("{}.{}", self.name, self.group) }
    }
}

/// What a path names: an object, or a collection if the key has no name.
pub struct Target {
    pub kind: Rc<Kind>,
    pub key: Key,
}
