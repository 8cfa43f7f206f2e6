//! Field managers. A field is a path through maps to anything else, so a list is owned as a whole.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::object::{items, remove_member, text};

/// The metadata that can have an owner.
const MANAGED_METADATA: [&str; 4] = ["annotations", "finalizers", "labels", "ownerReferences"];

/// A tree of field names, whose leaves are the fields in the set.
#[derive(Clone, Default, PartialEq)]
struct FieldSet(BTreeMap<String, FieldSet>);

struct Entry {
    manager: String,
    operation: String,
    time: Value,
    fields: FieldSet,
}

/// An object's `managedFields`.
pub struct Managers(Vec<Entry>);

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

impl FieldSet {
    fn parse(fields_v1: &Value) -> Self {
        let named = members(fields_v1).filter_map(|(key, below)| Some((key.strip_prefix("f:")?, below)));
        Self(named.map(|(name, below)| (name.into(), Self::parse(below))).collect())
    }

    fn print(&self) -> Value {
        self.0.iter().map(|(name, below)| (format!("f:{name}"), below.print())).collect::<Map<_, _>>().into()
    }

    /// The fields of `object` that `other` lacks, or has with another value.
    fn differing(object: &Value, other: &Value) -> Self {
        let mut set = Self::differing_below(object, other);
        set.0.retain(|name, _| !matches!(name.as_str(), "apiVersion" | "kind" | "status"));
        if let Some(metadata) = set.0.get_mut("metadata") {
            metadata.0.retain(|name, _| MANAGED_METADATA.contains(&name.as_str()));
        }
        set.0.retain(|name, below| name != "metadata" || !below.0.is_empty());
        set
    }

    fn differing_below(value: &Value, other: &Value) -> Self {
        let changed = members(value).filter(|(name, member)| **member != other[name]).filter_map(|(name, member)| {
            let below = Self::differing_below(member, &other[name]);
            (!member.is_object() || !below.0.is_empty()).then(|| (name.clone(), below))
        });
        Self(changed.collect())
    }

    fn add(&mut self, other: &Self) {
        for (name, below) in &other.0 {
            self.0.entry(name.clone()).or_default().add(below);
        }
    }

    fn subtract(&mut self, other: &Self) {
        self.0.retain(|name, below| {
            other.0.get(name).is_none_or(|other_below| {
                below.subtract(other_below);
                !below.0.is_empty()
            })
        });
    }

    /// Takes these fields out of `value`, along with each map that is left empty.
    fn remove_from(&self, value: &mut Value) {
        for (name, below) in &self.0 {
            let Some(member) = value.get_mut(name) else { continue };
            below.remove_from(member);
            if below.0.is_empty() || members(member).next().is_none() {
                remove_member(value, name);
            }
        }
    }
}

/// RFC 7386. With lists owned whole, an apply merges in the same way.
pub fn merge(into: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return *into = patch.clone() };
    if !into.is_object() {
        *into = json!({});
    }
    for (name, member) in patch {
        match member {
            Value::Null => drop(remove_member(into, name)),
            _ => merge(&mut into[name], member),
        }
    }
}

impl Managers {
    pub fn of(object: &Value) -> Self {
        let entry = |entry: &Value| Entry {
            manager: text(&entry["manager"]).into(),
            operation: text(&entry["operation"]).into(),
            time: entry["time"].clone(),
            fields: FieldSet::parse(&entry["fieldsV1"]),
        };
        Self(items(&object["metadata"]["managedFields"]).iter().map(entry).collect())
    }

    fn entry(&mut self, manager: &str, operation: &str) -> &mut Entry {
        let found = self.0.iter().position(|entry| entry.manager == manager && entry.operation == operation);
        let index = found.unwrap_or_else(|| {
            let (manager, operation) = (manager.into(), operation.into());
            self.0.push(Entry { manager, operation, time: Value::Null, fields: FieldSet::default() });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// A create, a put or a merge patch: the manager gains what it changed, and everyone else loses it.
    pub fn update(mut self, old: &Value, new: &mut Value, manager: &str, now: Value) {
        let (written, overwritten) = (FieldSet::differing(new, old), FieldSet::differing(old, new));
        for entry in &mut self.0 {
            entry.fields.subtract(&written);
            entry.fields.subtract(&overwritten);
        }
        if !written.0.is_empty() {
            let entry = self.entry(manager, "Update");
            entry.fields.add(&written);
            entry.time = now;
        }
        self.store_in(new);
    }

    /// A forced server-side apply. A field that the manager gives up goes, unless someone else owns it too.
    pub fn apply(mut self, old: &Value, manifest: &Value, manager: &str, now: Value) -> Value {
        let mut new = old.clone();
        merge(&mut new, manifest);
        let written = FieldSet::differing(&new, old);
        self.0.iter_mut().for_each(|entry| entry.fields.subtract(&written));
        let declared = FieldSet::differing(manifest, &Value::Null);
        let mut given_up = std::mem::replace(&mut self.entry(manager, "Apply").fields, declared);
        self.0.iter().for_each(|entry| given_up.subtract(&entry.fields));
        given_up.remove_from(&mut new);
        // The time moves only if a value does, and not for a change of owners.
        if new != *old {
            self.entry(manager, "Apply").time = now;
        }
        self.store_in(&mut new);
        new
    }

    fn store_in(mut self, object: &mut Value) {
        self.0.retain(|entry| !entry.fields.0.is_empty());
        self.0
            .sort_by(|a, b| (&a.operation, text(&a.time), &a.manager).cmp(&(&b.operation, text(&b.time), &b.manager)));
        let print = |entry: Entry| {
            let mut printed = json!({"manager": entry.manager, "operation": entry.operation,
                                     "apiVersion": object["apiVersion"], "fieldsType": "FieldsV1"});
            printed["fieldsV1"] = entry.fields.print();
            if !entry.time.is_null() {
                printed["time"] = entry.time;
            }
            printed
        };
        let entries: Vec<Value> = self.0.into_iter().map(print).collect();
        match entries.is_empty() {
            true => drop(remove_member(&mut object["metadata"], "managedFields")),
            false => object["metadata"]["managedFields"] = entries.into(),
        }
    }
}
