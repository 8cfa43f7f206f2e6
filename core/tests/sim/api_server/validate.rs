//! The few defaults and rules of validation that trueup's decisions turn on.

use serde_json::{Value, json};

use super::http::Cause;
use super::object::{CLAIM, DEPLOYMENT, JOB, NAMESPACE, is_terminating, items, uid};
use super::storage::Key;

pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
const IMMUTABLE: &str = "Invalid value: {}: field is immutable";

/// What the server adds to a new object, which no manager owns.
pub fn initialise(key: &Key, object: &mut Value) {
    match key.kind.as_str() {
        NAMESPACE => {
            object["spec"] = json!({"finalizers": ["kubernetes"]});
            object["status"] = json!({"phase": "Active"});
        }
        CLAIM => {
            object["metadata"]["finalizers"] = json!([CLAIM_PROTECTION]);
            object["status"] = json!({"phase": "Pending"});
        }
        JOB => object["spec"]["selector"] = json!({"matchLabels": {"batch.kubernetes.io/controller-uid": uid(object)}}),
        _ => {}
    }
}

/// What the server fills in at every write.
pub fn set_defaults(key: &Key, object: &mut Value) {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|_, member| member.as_object().is_none_or(|map| !map.is_empty()));
    }
    match key.kind.as_str() {
        NAMESPACE => object["metadata"]["labels"]["kubernetes.io/metadata.name"] = key.name.as_str().into(),
        "Secret" if object["type"].is_null() => object["type"] = "Opaque".into(),
        DEPLOYMENT if object["spec"]["replicas"].is_null() => object["spec"]["replicas"] = 1.into(),
        _ => {}
    }
}

pub fn faults(key: &Key, old: Option<&Value>, new: &Value) -> Vec<Cause> {
    let mut causes = Vec::new();
    let mut check = |is_wrong: bool, field, message| causes.extend(is_wrong.then_some(Cause { field, message }));
    let is_negative = key.kind == DEPLOYMENT && new["spec"]["replicas"].as_i64() < Some(0);
    check(is_negative, "spec.replicas", "Invalid value: -1: must be greater than or equal to 0");
    let Some(old) = old else { return causes };
    let changes = |field: &str| old["spec"][field] != new["spec"][field];
    check(uid(old) != uid(new), "metadata.uid", IMMUTABLE);
    match key.kind.as_str() {
        JOB => check(changes("template"), "spec.template", IMMUTABLE),
        DEPLOYMENT => check(changes("selector"), "spec.selector", IMMUTABLE),
        CLAIM => check(changes("accessModes"), "spec", "Forbidden: spec is immutable after creation"),
        "ConfigMap" | "Secret" => {
            let is_frozen = old["immutable"] == true && old["data"] != new["data"];
            check(is_frozen, "data", "Forbidden: field is immutable when `immutable` is set");
        }
        _ => {}
    }
    let (had, has) = (items(&old["metadata"]["finalizers"]), items(&new["metadata"]["finalizers"]));
    check(
        is_terminating(old) && has.iter().any(|finalizer| !had.contains(finalizer)),
        "metadata.finalizers",
        "Forbidden: no new finalizers can be added if the object is being deleted",
    );
    causes
}
