//! Image policies, as `images` of the apps whose files have their markers.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};
use trueup_core::manifest::Json;

use crate::import::found::id_of;
use crate::import::reading::Reading;
use crate::import::values::merged;
use crate::import::walk::Walk;

static MARKER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""\$imagepolicy":\s*"([^:"]+):([^:"]+)"#).expect("it is valid"));

/// The ids of the policies that a file's comments name.
pub fn markers(text: &str) -> impl Iterator<Item = String> {
    MARKER.captures_iter(text).map(|found| id_of("ImagePolicy", &found[1], &found[2]))
}

/// A pattern whose first group is what Flux sorts by.
fn pattern(filter: &Value) -> Option<String> {
    let (pattern, key) = (filter.text("/pattern"), filter.text("/extract").trim_matches(['$', '{', '}']));
    let compiled = Regex::new(pattern).ok()?;
    match key {
        "" if compiled.captures_len() == 1 => Some(pattern.into()),
        "" => Some(format!("(.*(?:{pattern}).*)")),
        _ => (key == "1" || compiled.capture_names().nth(1) == Some(Some(key))).then(|| pattern.into()),
    }
}

fn selector(spec: &Value) -> Option<Value> {
    let (policy, filter) = (&spec["policy"], &spec["filterTags"]);
    match policy["semver"]["range"].as_str() {
        Some(range) => (!filter.has("/extract")).then(|| json!({"version": range})),
        None if policy.members("").any(|(_, keys)| keys["order"] == "desc") => None,
        None => Some(json!({"match": pattern(filter)?})),
    }
}

fn carry_over(walk: &mut Walk, policy: &Reading) -> Result<(), &'static str> {
    let repository = walk.objects.get(&policy.found.referred(policy.peek("/imageRepositoryRef"), "ImageRepository"));
    let name = repository.ok_or("its ImageRepository is not in git")?.body.text("/spec/image").to_owned();
    let entry = merged(
        json!({"name": name, "update": "auto"}),
        selector(policy.peek("")).ok_or("`images` cannot choose a tag in this way")?,
    );
    let (last, mut outcome) = (name.rsplit('/').next().unwrap_or_default(), Err("no container's image has its marker"));
    for marked in
        (0..walk.units.len()).filter(|unit| walk.units[*unit].policies.contains(&policy.found.id())).collect::<Vec<_>>()
    {
        let sources =
            |unit: usize| walk.units[unit].spec.as_ref().map(|spec| spec["sources"].to_string()).unwrap_or_default();
        let releases = || {
            (0..walk.units.len()).filter(|it| {
                walk.units[*it].from.parent == Some(marked) && walk.units[*it].from.kind() == "HelmRelease"
            })
        };
        if releases().any(|unit| sources(unit).contains(&format!("oci://{name}\""))) {
            return Err("it moves a chart; give that source a range and `update: auto`");
        }
        let mut users: Vec<usize> = releases().filter(|unit| sources(*unit).contains(last)).collect();
        if users.is_empty() {
            users = if walk.units[marked].spec.is_some() { vec![marked] } else { releases().collect() };
        }
        for unit in users {
            let Some(spec) = &mut walk.units[unit].spec else { continue };
            (spec["images"], outcome) = ([spec.list("/images"), std::slice::from_ref(&entry)].concat().into(), Ok(()));
        }
    }
    outcome
}

pub fn apply_image_policies(walk: &mut Walk) {
    let policies: Vec<Reading> =
        walk.objects.values().filter(|found| found.kind() == "ImagePolicy").map(Reading::new).collect();
    for mut policy in policies {
        carry_over(walk, &policy).unwrap_or_else(|why| policy.note("", format!("its tag no longer moves: {why}")));
        walk.lost.extend(policy.give_up());
    }
}
