//! Finds the fields that have left git, but that an apply alone would leave in the cluster.

use serde_json::Value;

use super::fields::{entries, items_not_declared};
use super::{GroupKind, Json};

const POD_TEMPLATES: [&str; 2] = ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];
/// The server copies each of these into the other, and no manager owns the copy.
const ACCOUNT_FIELDS: [&str; 2] = ["serviceAccountName", "serviceAccount"];

fn field_set<'a>(entry: &'a Value, pointer: &str) -> &'a Value {
    entry["fieldsV1"].at(&pointer.replace('/', "/f:"))
}

fn is_owned(object: &Value, pointer: &str) -> bool {
    entries(object).iter().any(|entry| !field_set(entry, pointer).is_null())
}

/// The copies that have given a pod template another account than `manifest` names. `result` is a dry run's.
pub fn stale_aliases(manifest: &Value, result: &Value) -> Vec<String> {
    let is_workload = matches!(GroupKind::of(manifest).group(), "" | "apps" | "batch");
    let stale_in = |template: &&str| {
        let pointers = ACCOUNT_FIELDS.map(|field| format!("{template}/{field}"));
        let named = pointers.iter().map(|pointer| manifest.text(pointer)).find(|name| !name.is_empty());
        let is_stale = result.text(&pointers[0]) != named.unwrap_or_default() && !is_owned(result, &pointers[0]);
        pointers.into_iter().filter(move |pointer| is_stale && !is_owned(result, pointer))
    };
    POD_TEMPLATES.iter().filter(|_| is_workload).flat_map(stale_in).collect()
}

/// Whether a Service stays headless only because it was. The server fills in the old address where git has none.
pub fn stays_headless(manifest: &Value, result: &Value) -> bool {
    const ADDRESS: &str = "/spec/clusterIP";
    GroupKind::of(manifest).as_str() == "Service"
        && result.text(ADDRESS) == "None"
        && !["/spec/clusterIP", "/spec/clusterIPs"].iter().any(|it| manifest.has(it) || is_owned(result, it))
}

/// The fields at or under `pointer` that `live` has and `manifest` lacks. Those under it count only if no one owns
/// them, as with the server's defaults.
pub fn undeclared(manifest: &Value, live: &Value, pointer: &str) -> Vec<String> {
    if manifest.pointer(pointer).is_none() {
        return Vec::from_iter(live.has(pointer).then(|| pointer.to_owned()));
    }
    let below =
        live.members(pointer).map(|(key, _)| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")));
    let is_candidate =
        |it: &String| !["/metadata", "/status"].contains(&it.as_str()) && (manifest.has(it) || !is_owned(live, it));
    below.filter(is_candidate).flat_map(|pointer| undeclared(manifest, live, &pointer)).collect()
}

/// Whether some manager owns fields of a list's item that no manager has declared. That is what remains of an item
/// that has left git after someone else changed a field of it.
pub fn has_orphaned_item(result: &Value) -> bool {
    let sets: Vec<&Value> =
        entries(result).iter().filter(|it| !it.has("/subresource")).map(|it| &it["fieldsV1"]).collect();
    sets.iter().any(|set| !items_not_declared(set, &Value::Null, &sets, "").is_empty())
}
