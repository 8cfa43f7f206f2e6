//! An app's `patches`. Kustomize applies them, since only it merges lists exactly as Kustomize does.

use std::collections::{HashMap, HashSet};

use regex::Regex;
use serde_json::{Value, json};
use trueup_core::manifest::{Json, Node, ObjectId, remove_pointer, set_pointer, yaml};
use trueup_core::spec::{Patch, WarningCode};

use super::build;
use crate::render::exec::StagingArea;
use crate::render::pass::{Pass, Rendered, collect};
use crate::render::unrenderable;
use crate::source::{Outcome, render_failed};

const LOCAL_CONFIG: &str = "/metadata/annotations/config.kubernetes.io~1local-config";

fn documents(patch: &Patch, pass: &mut Pass) -> Outcome<Vec<Value>> {
    let (nodes, file) = match (&patch.path, &patch.patch) {
        (Some(path), _) => (pass.documents(&pass.own(), path)?, path.as_str()),
        (None, Some(Value::String(text))) => (
            yaml::parse_within(text, &pass.vars.budget)
                .map_err(|fault| unrenderable(fault.in_file("a patch")))?
                .documents,
            "a patch",
        ),
        (None, inline) => return Ok(inline.iter().cloned().collect()),
    };
    nodes.into_iter().map(|node| node.into_json().map_err(|fault| unrenderable(fault.in_file(file)))).collect()
}

/// The object that a patch with no `target` names. Unlike in Kustomize, it need not repeat the app's namespace.
fn implied_target(document: &Value, objects: &[Rendered]) -> Outcome<Value> {
    if document.is_array() {
        return Err(render_failed("a JSON patch needs a `target`"));
    }
    let id = ObjectId::of(document);
    let fits = |other: ObjectId| {
        other.kind == id.kind && other.name == id.name && (id.namespace.is_empty() || other.namespace == id.namespace)
    };
    if !objects.iter().any(|it| fits(ObjectId::of(&it.object.body))) {
        return Err(render_failed(format!("a patch names {}, which the app does not have", id.spoken())));
    }
    Ok(
        json!({"group": id.kind.group(), "kind": id.kind.kind(), "name": regex::escape(&id.name), "namespace": id.namespace}),
    )
}

/// A warning for a target that matches no object, which Kustomize ignores silently. Its kind and name are patterns.
fn missed_target(target: &Value, objects: &[Rendered]) -> Option<String> {
    let (kind, name) = (target.text("/kind"), target.text("/name"));
    let pattern = |text: &str| Regex::new(&format!("^(?:{})$", if text.is_empty() { ".*" } else { text })).ok();
    let (kinds, names) = (pattern(kind)?, pattern(name)?);
    let fits = |body: &Value| kinds.is_match(body.text("/kind")) && names.is_match(body.name());
    let is_missed = !objects.iter().any(|it| fits(&it.object.body));
    is_missed.then(|| format!("a patch is for {}, of which the app has none", format!("{kind} {name}").trim()))
}

pub fn apply(objects: Vec<Rendered>, pass: &mut Pass) -> Outcome<Vec<Rendered>> {
    if pass.spec.patches.is_empty() || objects.is_empty() {
        return Ok(objects);
    }
    let mut patches = Vec::new();
    for patch in &pass.spec.patches {
        for document in documents(patch, pass)? {
            let target = patch
                .target
                .as_ref()
                .map_or_else(|| implied_target(&document, &objects), |target| Ok(json!(target)))?;
            patches.push(json!({"patch": yaml::json(&document), "target": target, "options": patch.options}));
        }
    }
    let missed = |objects: &[Rendered]| -> Vec<String> {
        patches.iter().filter_map(|patch| missed_target(&patch["target"], objects)).collect()
    };
    let missed_before = missed(&objects);
    // Kustomize refuses two objects with one name. Hooks for different events may share one, so they go in separate
    // runs.
    let (mut waiting, mut patched) = (objects, Vec::new());
    while !waiting.is_empty() {
        let mut seen = HashSet::new();
        let batch = waiting.extract_if(.., |it| seen.insert(ObjectId::of(&it.object.body))).collect();
        patched.extend(run(batch, &patches, pass)?);
    }
    // One patch may rename an object for the next.
    let unused = missed(&patched).into_iter().filter(|warning| missed_before.contains(warning));
    unused.for_each(|message| pass.warn(WarningCode::UnusedPatch, message));
    Ok(patched)
}

fn run(objects: Vec<Rendered>, patches: &[Value], pass: &Pass) -> Outcome<Vec<Rendered>> {
    let (mut text, mut origins) = (String::new(), HashMap::new());
    for Rendered { mut object, is_from_chart } in objects {
        // Kustomize would leave out an object that has this annotation.
        let local = remove_pointer(&mut object.body, LOCAL_CONFIG);
        text += &format!("---\n{}", yaml::emit(&[Node::from_json(&object.body, 0)]));
        origins.insert(ObjectId::of(&object.body), (is_from_chart, object.file, object.line, local));
    }
    let mut staging = StagingArea::new(&pass.vars.budget);
    staging.is_secret = !pass.all_secrets().is_empty() || cfg!(target_os = "linux") && text.contains("kind: Secret");
    let kustomization = json!({"resources": ["objects.yaml"], "patches": patches, "sortOptions": {"order": "fifo"}});
    staging.add("kustomization.yaml".into(), yaml::json(&kustomization).into())?;
    staging.add("objects.yaml".into(), text.into())?;
    let mut patched = Vec::new();
    for document in build::run(pass, &staging, "", "the app's patches cannot be applied")? {
        collect(document, "the patched objects", pass.chart.is_some(), &mut patched)?;
    }
    for Rendered { object, is_from_chart } in &mut patched {
        let Some((was_from_chart, file, line, local)) = origins.remove(&ObjectId::of(&object.body)) else { continue };
        (*is_from_chart, object.file, object.line) = (was_from_chart, file, line);
        local.into_iter().for_each(|value| set_pointer(&mut object.body, LOCAL_CONFIG, value));
    }
    Ok(patched)
}
