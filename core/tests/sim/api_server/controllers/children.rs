//! How controllers write, and the objects that they make for workloads.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::delete::is_released;
use super::super::object::{items, text, uid};
use super::super::server::ApiServer;
use super::super::storage::Key;

/// Controllers write straight to storage. Their fields have no manager, as trueup ignores such managers anyway.
impl ApiServer {
    pub(super) fn edit(&mut self, key: &Key, change: impl FnOnce(&mut Value)) {
        let Some(old) = self.storage.get(key) else { return };
        let mut new = Value::clone(old);
        change(&mut new);
        if is_released(&new) {
            self.storage.remove(key);
        } else if new != **old {
            self.storage.put(key, new);
        }
    }

    /// Creates the object unless it exists.
    pub(super) fn ensure(&mut self, mut object: Value) -> Key {
        let key = Key::of(&object);
        if self.storage.get(&key).is_none() {
            (object["metadata"]["uid"], object["metadata"]["creationTimestamp"]) = (self.new_uid(), self.time_text());
            self.storage.put(&key, object);
        }
        key
    }
}

/// An object that `owner` controls, with these labels and this spec.
pub(super) fn child(
    owner: &Value,
    (api_version, kind): (&str, &str),
    suffix: &str,
    labels: &Value,
    spec: &Value,
) -> Value {
    let (name, namespace) = (text(&owner["metadata"]["name"]), &owner["metadata"]["namespace"]);
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid(owner)});
    json!({"apiVersion": api_version, "kind": kind, "spec": spec,
           "metadata": {"name": format!("{name}-{suffix}"), "namespace": namespace, "labels": labels,
                        "ownerReferences": [reference]}})
}

pub(super) fn script(workload: &Value) -> &str {
    items(&workload["spec"]["template"]["spec"]["containers"][0]["command"]).last().map_or("", text)
}

pub(super) fn container_name(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]["name"]
}

pub(super) fn created_at(object: &Value) -> Timestamp {
    text(&object["metadata"]["creationTimestamp"]).parse().unwrap()
}
