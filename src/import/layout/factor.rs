//! Splits what several clusters have into a spec and overrides that give each its own again.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use trueup_core::manifest::Json;

use crate::import::values::{compact, map_strings};

pub const CLUSTER: &str = "${vars.cluster}";

/// Each cluster's name, and its value if it has one.
pub type ByCluster<'a> = [(&'a str, Option<&'a Value>)];

#[derive(Default)]
pub struct Split {
    pub shared: Option<Value>,
    /// In the order of the clusters.
    pub own: Vec<Option<Value>>,
}

/// How an override combines with what is below it.
#[derive(Clone, Copy)]
enum Rule {
    Replace,
    Append,
    /// By key, at any depth.
    Merge,
    /// By key, each by the rule that its name has.
    Keys(fn(&str) -> Rule),
}

fn spec_rule(key: &str) -> Rule {
    match key {
        "patches" | "varsFrom" | "images" => Rule::Append,
        "vars" => Rule::Keys(|_| Rule::Replace),
        "gates" => Rule::Keys(|key| if key == "windows" { Rule::Append } else { Rule::Replace }),
        _ => Rule::Replace,
    }
}

fn source_rule(key: &str) -> Rule {
    match key {
        "values" => Rule::Merge,
        "valuesFiles" => Rule::Append,
        "kustomize" => Rule::Keys(|key| {
            if ["labels", "images", "replicas", "components", "patches"].contains(&key) {
                Rule::Append
            } else {
                Rule::Replace
            }
        }),
        _ => Rule::Replace,
    }
}

/// The one value that gives each cluster its own, with a variable where they differ only by their names.
fn for_all(all: &ByCluster) -> Option<Value> {
    let general = |(cluster, value): &(&str, Option<&Value>)| {
        let is_safe =
            |text: &str| !text.contains('$') || text.contains(CLUSTER) && !text.replace(CLUSTER, "").contains('$');
        let named = |text: &str| {
            text.split(CLUSTER).map(|part| part.replace(cluster, CLUSTER)).collect::<Vec<_>>().join(CLUSTER)
        };
        let value = (*value)?;
        (!value.is_object()).then(|| map_leaves(value, &|text| if is_safe(text) { named(text) } else { text.into() }))
    };
    let (first, others) = all.split_first()?;
    match others.iter().all(|(_, value)| *value == first.1) {
        true => first.1.cloned(),
        false => general(first).filter(|shared| others.iter().all(|other| general(other).as_ref() == Some(shared))),
    }
}

/// Keys stay as they are.
fn map_leaves(value: &Value, edit: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::Object(map) => map.iter().map(|(key, member)| (key.clone(), map_leaves(member, edit))).collect(),
        Value::Array(items) => items.iter().map(|item| map_leaves(item, edit)).collect(),
        leaf => map_strings(leaf, &mut |text| edit(text).into()),
    }
}

fn split(all: &ByCluster, rule: Rule) -> Split {
    if let Some(shared) = for_all(all) {
        return Split { shared: Some(shared), own: vec![None; all.len()] };
    }
    let are_all = |test: fn(&Value) -> bool| all.iter().all(|(_, value)| value.is_some_and(test));
    let values = || all.iter().map(|(_, value)| *value);
    match rule {
        Rule::Merge if are_all(Value::is_object) => by_key(all, |_| Rule::Merge),
        Rule::Keys(rule_of) if are_all(Value::is_object) => by_key(all, rule_of),
        Rule::Append if are_all(Value::is_array) => {
            let at = |index: usize| {
                let items: Vec<Option<Value>> = values().map(|list| Some(json!([list?.get(index)?]))).collect();
                let items: Vec<_> =
                    all.iter().zip(&items).map(|((cluster, _), item)| (*cluster, item.as_ref())).collect();
                Some(for_all(&items)?[0].take())
            };
            let shared: Vec<Value> = (0..).map_while(at).collect();
            let own = values()
                .map(|list| Some(json!(list?.as_array()?.get(shared.len()..).filter(|rest| !rest.is_empty())?)))
                .collect();
            Split { shared: (!shared.is_empty()).then(|| shared.into()), own }
        }
        _ => {
            // An override cannot take a key away, and a map would be merged with what it is to replace.
            let can_replace = are_all(|_| true)
                && (matches!(rule, Rule::Replace) || matches!(rule, Rule::Merge) && are_all(|it| !it.is_object()));
            let is_usual = |value: &Option<&Value>| 2 * values().filter(|other| other == value).count() > all.len();
            let shared = values().filter(|_| can_replace).find(is_usual).flatten();
            Split {
                shared: shared.cloned(),
                own: values().map(|value| value.filter(|it| Some(*it) != shared).cloned()).collect(),
            }
        }
    }
}

fn by_key(all: &ByCluster, rule_of: fn(&str) -> Rule) -> Split {
    let keys: BTreeSet<&String> =
        all.iter().filter_map(|(_, map)| *map).flat_map(|map| map.members("")).map(|(key, _)| key).collect();
    let mut maps = Split { shared: None, own: vec![None; all.len()] };
    for key in keys {
        let members: Vec<_> = all.iter().map(|(cluster, map)| (*cluster, map.and_then(|map| map.get(key)))).collect();
        let Split { shared, own } = split(&members, rule_of(key));
        for (map, member) in [&mut maps.shared].into_iter().chain(&mut maps.own).zip([shared].into_iter().chain(own)) {
            member.into_iter().for_each(|member| map.get_or_insert_default()[key] = member);
        }
    }
    maps
}

pub fn values(all: &ByCluster) -> Split {
    split(all, Rule::Merge)
}

fn kind_of(source: &Value) -> Option<&'static str> {
    ["repo", "chart", "git", "oci", "path"].into_iter().find(|key| source.get(key).is_some())
}

/// Sources that match one to one are edited by name. None if they do not, and the list must be replaced.
fn sources(all: &ByCluster) -> Option<(Vec<Value>, Vec<Value>)> {
    let kinds = |spec: Option<&Value>| spec.map(|it| it.list("/sources").iter().map(kind_of).collect::<Vec<_>>());
    let first =
        kinds(all.first()?.1).filter(|first| all.iter().all(|(_, spec)| kinds(*spec).as_ref() == Some(first)))?;
    let (mut shared, mut overrides) = (Vec::new(), vec![json!({}); all.len()]);
    for (index, kind) in first.iter().enumerate() {
        let each: Vec<_> =
            all.iter().map(|(cluster, spec)| (*cluster, spec.map(|spec| &spec["sources"][index]))).collect();
        let Split { shared: source, own } = by_key(&each, source_rule);
        let mut source = source.unwrap_or_else(|| json!({}));
        let is_chart = |kind: &Option<&str>| matches!(kind, Some("repo" | "chart"));
        let label = if is_chart(kind) { "chart" } else { "manifests" };
        let name = if first.iter().filter(|other| is_chart(other) == is_chart(kind)).count() > 1 {
            format!("{label}-{}", index + 1)
        } else {
            label.into()
        };
        // The short form needs the spec alone to show which source takes the key.
        let is_only_chart = name == "chart"
            && source.has("/chart")
            && (*kind == Some("chart") || source.has("/repo"))
            && first.iter().all(|other| other == kind || *other == Some("path"));
        for (cluster, own) in overrides.iter_mut().zip(own) {
            for (key, value) in own.iter().flat_map(|own| own.members("")) {
                if is_only_chart && ["values", "valuesFiles", "version"].contains(&key.as_str()) {
                    cluster[key] = value.clone();
                } else {
                    (cluster["sources"][&name][key], source["name"]) = (value.clone(), name.as_str().into());
                }
            }
        }
        shared.push(source);
    }
    Some((shared, overrides))
}

pub fn spec(all: &ByCluster) -> Split {
    let Some((shared, edits)) = sources(all) else { return by_key(all, spec_rule) };
    let without_sources = |spec: Option<&Value>| {
        Some(
            spec?
                .members("")
                .filter(|(key, _)| *key != "sources")
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        )
    };
    let rest: Vec<Option<Value>> = all.iter().map(|(_, spec)| without_sources(*spec)).collect();
    let mut split = by_key(
        &all.iter().zip(&rest).map(|((cluster, _), rest)| (*cluster, rest.as_ref())).collect::<Vec<_>>(),
        spec_rule,
    );
    split.shared.get_or_insert_default()["sources"] = shared.into();
    for (own, edits) in split.own.iter_mut().zip(edits) {
        compact(edits).members("").for_each(|(key, edit)| own.get_or_insert_default()[key] = edit.clone());
    }
    split
}
