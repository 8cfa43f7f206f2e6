//! Differences between two forms of an object, safe to show.

use std::time::Duration;

use serde_json::Value;

use super::{GroupKind, Json, MASK, Masker, remove_pointer, yaml};

const NOT_COMPARED: &[&str] = &[
    "/status",
    "/metadata/creationTimestamp",
    "/metadata/generation",
    "/metadata/managedFields",
    "/metadata/resourceVersion",
    "/metadata/uid",
    "/metadata/annotations/deprecated.daemonset.template.generation",
    // This annotation holds a copy of the whole object, including a Secret's values.
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration",
];

/// Removes the fields that the server maintains, which are not compared.
pub fn comparable(mut object: Value) -> Value {
    for pointer in NOT_COMPARED {
        remove_pointer(&mut object, pointer);
    }
    if object.members("/metadata/annotations").next().is_none() {
        remove_pointer(&mut object, "/metadata/annotations");
    }
    object
}

/// The paths of the fields that differ, such as `spec.template.spec.containers[0].image`. Values are never included.
pub fn changed_fields(old: &Value, new: &Value) -> Vec<String> {
    fn walk(old: &Value, new: &Value, path: String, found: &mut Vec<String>) {
        match (old, new) {
            _ if old == new => {}
            (Value::Object(before), Value::Object(after)) => {
                for key in before.keys().chain(after.keys().filter(|key| !before.contains_key(*key))) {
                    walk(&old[key], &new[key], format!("{path}.{key}"), found);
                }
            }
            (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
                (0..before.len()).for_each(|index| walk(&old[index], &new[index], format!("{path}[{index}]"), found));
            }
            _ => found.push(path.trim_start_matches('.').into()),
        }
    }
    let mut found = Vec::new();
    walk(old, new, String::new(), &mut found);
    found
}

/// A unified diff of the two objects as YAML. Null stands for an object that does not exist.
pub fn unified(mut old: Value, mut new: Value, masker: &Masker) -> String {
    let fields = changed_fields(&old, &new);
    let is_secret = [&old, &new].iter().any(|object| GroupKind::of(object).as_str() == "Secret");
    let changed: Vec<String> = new
        .members("/data")
        .filter(|(key, value)| old["data"].get(key).is_some_and(|was| was != *value))
        .map(|(key, _)| key.clone())
        .collect();
    for (object, when) in [(&mut old, "before"), (&mut new, "after")] {
        masker.object(object);
        for (key, value) in
            object.get_mut("data").and_then(Value::as_object_mut).filter(|_| is_secret).into_iter().flatten()
        {
            *value = if changed.contains(key) { format!("{MASK} ({when})") } else { MASK.into() }.into();
        }
    }
    let [old, new] = [old, new].map(|object| if object.is_null() { String::new() } else { yaml::to_text(&object) });
    let lines = similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&old, &new);
    match lines.unified_diff().context_radius(3).to_string() {
        text if text.is_empty() && !fields.is_empty() => format!("  # a masked value changes: {}\n", fields.join(", ")),
        text => text,
    }
}
