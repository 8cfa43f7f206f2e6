//! The names of kinds, and the fields that every object has.

use serde_json::Value;

pub const CLAIM: &str = "PersistentVolumeClaim";
pub const CRD: &str = "CustomResourceDefinition.apiextensions.k8s.io";
pub const DEPLOYMENT: &str = "Deployment.apps";
pub const JOB: &str = "Job.batch";
pub const NAMESPACE: &str = "Namespace";
pub const POD: &str = "Pod";
pub const REPLICA_SET: &str = "ReplicaSet.apps";
/// The custom kind that stories use.
pub const WIDGET: &str = "Widget.example.test";

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn has_condition(object: &Value, name: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == name && it["status"] == "True")
}

pub fn is_owned_by(object: &Value, owner_uid: &str) -> bool {
    items(&object["metadata"]["ownerReferences"]).iter().any(|owner| owner["uid"] == owner_uid)
}

pub fn remove_member(map: &mut Value, key: &str) -> Option<Value> {
    map.as_object_mut()?.remove(key)
}
