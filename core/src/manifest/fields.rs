//! Reads and rewrites `metadata.managedFields`, the server's list of who owns which field.

use serde_json::{Map, Value, json};

use super::{Digest, Json, remove_pointer, set_pointer, wildcard};

/// The manager under which `trueup install` applies the daemon.
pub const INSTALLER: &str = "trueup-install";

/// Tools that an object may be adopted from.
const EARLIER_TOOLS: &[&str] = &[
    INSTALLER,
    "helm",
    "kustomize-controller",
    "helm-controller",
    "argocd-controller",
    "argocd-application-controller",
];

/// Fields that are never taken from their manager, because removing them would harm a running app.
const NEVER_TAKEN: &[&str] = &[
    "/f:metadata/f:finalizers",
    "/f:metadata/f:ownerReferences",
    "/f:metadata/f:annotations/f:trueup~1prune",
    "/f:metadata/f:annotations/f:helm.sh~1resource-policy",
    "/f:spec/f:template/f:metadata/f:annotations/f:kubectl.kubernetes.io~1restartedAt",
    "/f:spec/f:replicas",
    "/f:spec/f:volumeName",
    "/f:spec/f:claimRef",
    "/f:status",
];

pub(super) fn entries(object: &Value) -> &[Value] {
    object.list("/metadata/managedFields")
}

fn is_ours(entry: &Value, manager: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == "Apply"
}

fn is_manual_edit(entry: &Value) -> bool {
    let manager = entry.text("/manager");
    let is_kubectl = manager.starts_with("kubectl") && manager != "kubectl-rollout";
    !entry.has("/subresource") && (is_kubectl || matches!(manager, "before-first-apply" | "k9s"))
}

pub fn is_managed_by(object: &Value, manager: &str) -> bool {
    entries(object).iter().any(|entry| is_ours(entry, manager))
}

/// A digest that changes whenever anyone changes a field that `manager` owns, or adds a field by hand. Each entry's
/// time is included, because it reveals a new value under the same manager, such as an apply that a crash left
/// unrecorded.
pub fn fingerprint(object: &Value, manager: &str) -> Digest {
    let relevant = entries(object).iter().filter(|entry| is_ours(entry, manager) || is_manual_edit(entry));
    let mut sets: Vec<_> = relevant.map(|entry| (entry.text("/manager"), &entry["time"], &entry["fieldsV1"])).collect();
    sets.sort_by_key(|(manager, ..)| *manager);
    Digest::of(&(object.at("/metadata/uid"), object.at("/metadata/generation"), sets))
}

/// A digest of the labels and annotations that `manager` has applied.
pub fn own_metadata(object: &Value, manager: &str) -> Digest {
    let ours = entries(object).iter().find(|entry| is_ours(entry, manager)).unwrap_or(&Value::Null);
    let values = |section: &str| -> Vec<&Value> {
        let keys = ours["fieldsV1"]["f:metadata"][format!("f:{section}")].members("");
        keys.filter_map(|(key, _)| object["metadata"][section].get(key.strip_prefix("f:")?)).collect()
    };
    Digest::of(&["labels", "annotations"].map(values))
}

/// The managers that own a field in `live` which they would lose in `applied`.
pub fn displaced_managers(live: &Value, applied: &Value, manager: &str) -> Vec<String> {
    let kept = |entry: &Value| {
        let same = |after: &&Value| ["manager", "operation", "subresource"].iter().all(|key| after[key] == entry[key]);
        entries(applied).iter().find(same).is_some_and(|after| after["fieldsV1"] == entry["fieldsV1"])
    };
    let displaced = entries(live).iter().filter(|entry| !is_ours(entry, manager) && !kept(entry));
    displaced.map(|entry| entry.text("/manager").to_owned()).collect()
}

/// Fields to move into our entry, so that the next apply removes those that git does not declare.
pub struct Takeover {
    /// The new `managedFields`.
    pub entries: Vec<Value>,
    /// The managers that lose fields.
    pub from: Vec<String>,
    taken: Value,
}

pub struct Taking<'a> {
    pub manager: &'a str,
    /// What is about to be applied.
    pub manifest: &'a Value,
    /// Whether the tool that made the object gives up its fields too.
    pub adopting: bool,
    /// Whether the fields that were added by hand stay.
    pub keeps_manual_edits: bool,
    /// JSON pointers to fields that are someone else's to change.
    pub ignored: &'a [String],
    /// JSON pointers to fields that no manager owns, but that must be removed.
    pub leftovers: &'a [String],
}

impl Taking<'_> {
    pub fn over(&self, live: &Value) -> Option<Takeover> {
        let mut takeover = Takeover { entries: Vec::new(), from: Vec::new(), taken: json!({}) };
        let mut ours = json!({"manager": self.manager, "operation": "Apply", "apiVersion": live["apiVersion"],
                              "fieldsType": "FieldsV1", "fieldsV1": {}});
        let dropped = self.dropped_items(live);
        for mut entry in entries(live).iter().cloned() {
            if is_ours(&entry, self.manager) {
                ours = entry;
                continue;
            }
            let is_earlier_tool = !entry.has("/subresource") && EARLIER_TOOLS.contains(&entry.text("/manager"));
            if is_manual_edit(&entry) && !self.keeps_manual_edits || self.adopting && is_earlier_tool {
                let (taken, left) = self.divide(entry["fieldsV1"].take(), live);
                if !is_empty(&taken) {
                    takeover.from.push(entry.text("/manager").into());
                    union(&mut takeover.taken, &taken);
                }
                if is_empty(&left) {
                    continue;
                }
                entry["fieldsV1"] = left;
            }
            for path in &dropped {
                if let Some(fields) = entry.get_mut("fieldsV1").and_then(|set| remove_fields(set, path)) {
                    takeover.from.push(entry.text("/manager").into());
                    set_pointer(&mut takeover.taken, path, fields);
                }
            }
            takeover.entries.push(entry);
        }
        for pointer in self.leftovers {
            set_pointer(&mut takeover.taken, &field_path(pointer, &Value::Null, live), all_fields(live.at(pointer)));
        }
        union(&mut ours["fieldsV1"], &takeover.taken);
        takeover.entries.push(ours);
        (!is_empty(&takeover.taken)).then_some(takeover)
    }

    fn divide(&self, mut taken: Value, live: &Value) -> (Value, Value) {
        let mut left = json!({});
        let ignored = self.ignored.iter().flat_map(|pattern| wildcard::matches(pattern, live, self.manifest));
        let ignored: Vec<_> = ignored.map(|(pointer, _)| field_path(&pointer, &taken, live)).collect();
        for path in NEVER_TAKEN.iter().copied().chain(ignored.iter().map(String::as_str)) {
            if let Some(fields) = remove_fields(&mut taken, path) {
                set_pointer(&mut left, path, fields);
            }
        }
        (taken, left)
    }

    /// The items of lists that we alone had declared, and no longer do. Another manager's field would keep one alive.
    fn dropped_items(&self, live: &Value) -> Vec<String> {
        let (ours, others): (Vec<_>, Vec<_>) = entries(live).iter().partition(|entry| is_ours(entry, self.manager));
        let others: Vec<&Value> = others.into_iter().map(|entry| &entry["fieldsV1"]).collect();
        let Some(ours) = ours.first().map(|entry| &entry["fieldsV1"]) else { return Vec::new() };
        items_not_declared(ours, self.manifest, &others, "")
    }
}

impl Takeover {
    /// Leaves out the fields that have the same value in `live` and in `plain`, the object with only its defaults.
    pub fn without_defaults(mut self, live: &Value, plain: &Value) -> Self {
        remove_equal(&mut self.taken, live, plain);
        self
    }

    /// The fields that were taken over and that git does not declare, going by our entry in `applied`.
    pub fn additions(&self, applied: &Value, manager: &str) -> Vec<String> {
        let ours = entries(applied).iter().find(|entry| is_ours(entry, manager)).unwrap_or(&Value::Null);
        let mut paths = Vec::new();
        missing(&self.taken, &ours["fieldsV1"], "", &mut paths);
        paths
    }
}

fn remove_fields(set: &mut Value, mut path: &str) -> Option<Value> {
    let fields = remove_pointer(set, path)?;
    // In a field set an empty parent is a leaf, which would claim every field under it.
    while let Some((parent, _)) = path.rsplit_once('/')
        && !parent.is_empty()
        && set.members(parent).all(|(key, _)| key == ".")
    {
        remove_pointer(set, parent);
        path = parent;
    }
    Some(fields)
}

/// The entries of `live`, all in the version in which it was read. None if they are already. The server refuses an
/// apply if it cannot convert the object to the version of each entry.
pub fn in_one_version(live: &Value) -> Option<Vec<Value>> {
    entries(live).iter().find(|entry| entry["apiVersion"] != live["apiVersion"])?;
    let mut merged: Vec<Value> = Vec::new();
    for entry in entries(live) {
        let is_same = |it: &&mut Value| ["manager", "operation", "subresource"].iter().all(|key| it[key] == entry[key]);
        match merged.iter_mut().find(is_same) {
            Some(same) => same.get_mut("fieldsV1").into_iter().for_each(|set| union(set, &entry["fieldsV1"])),
            None => merged.push(entry.clone()),
        }
    }
    merged.iter_mut().for_each(|entry| set_pointer(entry, "/apiVersion", live["apiVersion"].clone()));
    Some(merged)
}

fn missing(taken: &Value, ours: &Value, path: &str, found: &mut Vec<String>) {
    for (key, below) in taken.members("").filter(|(key, _)| *key != ".") {
        let path = match key.split_at_checked(2) {
            Some(("f:", name)) => format!("{path}.{name}"),
            Some((_, item)) => format!("{path}[{}]", item.trim_matches(['{', '}']).replace('"', "").replace(':', "=")),
            None => continue,
        };
        if ours[key].is_null() && below.members("").all(|(key, _)| key == ".") {
            found.push(path.trim_start_matches('.').into());
        } else {
            missing(below, &ours[key], &path, found);
        }
    }
}

fn remove_equal(set: &mut Value, one: &Value, other: &Value) {
    let Value::Object(members) = set else { return };
    members.retain(|key, below| {
        let (Some(one), other) = (member(one, key), member(other, key)) else { return true };
        let (is_leaf, other) = (is_empty(below), other.unwrap_or(&Value::Null));
        remove_equal(below, one, other);
        one != other && (is_leaf || other.is_null() || below.members("").any(|(key, _)| key != "."))
    });
}

/// What a key of a field set stands for in `value`: a field, or the item of a list that has these fields.
fn member<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    if let Some(name) = key.strip_prefix("f:") {
        return value.get(name);
    }
    let fields: Map<String, Value> = serde_json::from_str(key.strip_prefix("k:")?).ok()?;
    value.list("").iter().find(|item| fields.iter().all(|(name, wanted)| item[name] == *wanted))
}

fn is_empty(set: &Value) -> bool {
    set.members("").next().is_none()
}

fn union(into: &mut Value, more: &Value) {
    let Value::Object(into) = into else { return };
    for (key, below) in more.members("") {
        union(into.entry(key).or_insert_with(|| Map::new().into()), below);
    }
}

fn all_fields(value: &Value) -> Value {
    let members = value.members("").map(|(key, below)| (format!("f:{key}"), all_fields(below)));
    let mut set: Map<String, Value> = members.collect();
    if !set.is_empty() {
        set.insert(".".into(), json!({}));
    }
    set.into()
}

/// Turns a pointer into `live` into a pointer into the field set `set`, which keys list items by their content.
fn field_path(pointer: &str, set: &Value, live: &Value) -> String {
    let (mut path, mut walked) = (String::new(), String::new());
    for segment in pointer.split('/').skip(1) {
        let parent = live.at(&walked);
        walked = format!("{walked}/{segment}");
        let identifies = |key: &&String| member(parent, key) == Some(live.at(&walked));
        let item = set.members(&path).map(|(key, _)| key).find(identifies).filter(|_| parent.is_array());
        let step = item.map_or_else(|| format!("f:{segment}"), |key| key.replace('~', "~0").replace('/', "~1"));
        path = format!("{path}/{step}");
    }
    path
}

/// The paths of the items in the field set `set` that `manifest` lacks, and that none of `sets` has declared.
pub(super) fn items_not_declared(set: &Value, manifest: &Value, sets: &[&Value], path: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (key, below) in set.members("").filter(|(_, below)| below.members("").next().is_some()) {
        let (path, declared) =
            (format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")), declared_member(manifest, key));
        if key.starts_with("k:") && declared.is_none() && !sets.iter().any(|set| set.at(&path).has("/.")) {
            found.push(path);
        } else {
            found.extend(items_not_declared(below, declared.unwrap_or(&Value::Null), sets, &path));
        }
    }
    found
}

/// As [`member`], for a manifest, which may leave a field of an item's key to its default.
fn declared_member<'a>(manifest: &'a Value, key: &str) -> Option<&'a Value> {
    member(manifest, key).or_else(|| {
        let fields: Map<String, Value> = serde_json::from_str(key.strip_prefix("k:")?).ok()?;
        let fits = |item: &&Value| fields.iter().all(|(name, wanted)| item[name].is_null() || item[name] == *wanted);
        manifest.list("").iter().find(fits)
    })
}
