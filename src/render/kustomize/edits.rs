//! A source's `kustomize:` keys, as edits to its kustomization.

use serde_json::{Value, json};
use trueup_core::manifest::{Node, Shape, yaml};
use trueup_core::spec::KustomizeEdits;

use super::references::FILES;
use crate::render::helm::chart;
use crate::render::pass::{Place, is_manifest};
use crate::source::{Kind, Outcome, render_failed, split};

/// What a kustomization of the files at `path` would list. None if it has its own.
fn resources(place: &Place, path: &str, edits: &KustomizeEdits) -> Outcome<Option<Vec<String>>> {
    let refuse_chart = |path: &str| {
        Err(render_failed(format!("{} is a chart, which `kustomize` cannot edit", place.name(path)))
            .with_hint("use the app's `patches`"))
    };
    match place.tree.kind(path)? {
        Some(Kind::File) if path.ends_with(".tgz") => return refuse_chart(path),
        Some(Kind::File) => return Ok(Some(vec![split(path).1.into()])),
        _ if place.tree.find(path, FILES)?.is_some() => return Ok(None),
        _ => {}
    }
    let mut found = Vec::new();
    place.tree.walk(path, |inner, kind| {
        let below = inner[path.len()..].trim_start_matches('/');
        let mut inputs = edits.components.iter().chain(edits.patches.iter().flat_map(|patch| &patch.path));
        let is_input = inputs.any(|input| input.trim_start_matches("./").trim_end_matches('/') == below);
        let is_resource = match kind {
            _ if is_input || split(inner).1.starts_with('.') => return Ok(false),
            Kind::Folder => place.tree.find(inner, FILES)?.is_some(),
            _ => is_manifest(inner),
        };
        found.extend(is_resource.then(|| below.to_owned()));
        Ok(kind == Kind::Folder && !is_resource)
    })?;
    if found.iter().any(|file| split(file).1 == chart::FILE) { refuse_chart(path) } else { Ok(Some(found)) }
}

/// The edits in Kustomize's own notation.
pub fn as_keys(edits: &KustomizeEdits, place: &Place, path: &str) -> Outcome<Node> {
    let mut keys = json!(edits);
    for patch in keys["patches"].as_array_mut().into_iter().flatten() {
        if !matches!(patch["patch"], Value::String(_) | Value::Null) {
            patch["patch"] = yaml::json(&patch["patch"]).into();
        }
    }
    keys["resources"] = json!(resources(place, path, edits)?);
    let mut keys = Node::from_json(&keys, 0);
    keys.visit(&mut |node| {
        if let Shape::Map(entries) = &mut node.shape {
            entries.retain(|(_, value)| !value.is_null());
        }
    });
    Ok(keys)
}

/// An image's keys replace those of the entry with its name. A tag and a digest replace each other.
fn set_image(kustomization: &mut Node, image: &Node) {
    let name_of = |image: &Node| image.get("name").and_then(Node::as_text).map(str::to_owned);
    let images = kustomization.get_mut("images").map(Node::items_mut).unwrap_or_default();
    let Some(known) = images.iter_mut().find(|known| name_of(known) == name_of(image)) else {
        return kustomization.append("images", Node::list([image.clone()]));
    };
    if image.has("newTag") || image.has("digest") {
        ["newTag", "digest"].into_iter().for_each(|key| drop(known.take(key)));
    }
    known.merge(image.clone());
}

/// Texts replace, and lists are added to.
pub fn apply(edits: Node, kustomization: &mut Node) {
    for (key, value) in edits.entries() {
        let key = key.as_text().unwrap_or_default();
        match &value.shape {
            Shape::List(items) if items.is_empty() => {}
            Shape::List(images) if key == "images" => images.iter().for_each(|it| set_image(kustomization, it)),
            Shape::List(_) => kustomization.append(key, value.clone()),
            Shape::Map(_) if kustomization.get(key).is_some_and(|own| !own.is_null()) => {
                kustomization.get_mut(key).into_iter().for_each(|own| own.merge(value.clone()));
            }
            _ => kustomization.set(key, value.clone()),
        }
    }
}
