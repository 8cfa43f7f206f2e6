use serde_json::Value;

use super::{Fault, Json, Node, Shape, remove_pointer};

pub const NOT_AN_OBJECT: &str = "this is not a Kubernetes object";

/// A manifest, and where it was written.
#[derive(Clone, Debug)]
pub struct Object {
    pub body: Value,
    pub file: String,
    pub line: usize,
}

impl Object {
    pub fn origin(&self) -> String {
        if self.line == 0 { self.file.clone() } else { format!("{}:{}", self.file, self.line) }
    }
}

/// What an annotation or a label on an object forbids.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protection {
    /// Flux and Argo CD still replace a hook or an immutable object that has their mark.
    FromPruning,
    FromAnyDeletion,
}

const KEEP_MARKS: [(&str, &str); 2] = [("trueup/prune", "false"), ("helm.sh/resource-policy", "keep")];
const FLUX_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
pub const ARGO_OPTIONS: &str = "argocd.argoproj.io/sync-options";

pub fn protection(object: &Value) -> Option<Protection> {
    if KEEP_MARKS.iter().any(|(key, value)| object.annotation(key) == *value) {
        return Some(Protection::FromAnyDeletion);
    }
    let mut options = object.annotation(ARGO_OPTIONS).split(',').map(str::trim);
    let flux_marks = [object.annotation(FLUX_PRUNE), object.label(FLUX_PRUNE)];
    let has_mark = flux_marks.iter().any(|mark| mark.eq_ignore_ascii_case("disabled"))
        || options.any(|option| matches!(option.split_once('='), Some(("Prune" | "Delete", "false" | "confirm"))));
    has_mark.then_some(Protection::FromPruning)
}

pub fn remove_protection(object: &mut Value) {
    let keys = KEEP_MARKS.map(|(key, _)| key).into_iter().chain([FLUX_PRUNE, ARGO_OPTIONS]);
    for pointer in keys.map(annotation_pointer).chain([format!("/metadata/labels/{}", FLUX_PRUNE.replace('/', "~1"))]) {
        remove_pointer(object, &pointer);
    }
}

pub fn annotation_pointer(key: &str) -> String {
    format!("/metadata/annotations/{}", key.replace('/', "~1"))
}

/// The objects in a YAML document, with Lists flattened.
pub fn objects_in(mut document: Node, file: &str) -> Result<Vec<Object>, Fault> {
    let line = document.line;
    let text = |node: &Node, key: &str| node.get(key).and_then(Node::as_text).unwrap_or_default().to_owned();
    let kind = text(&document, "kind");
    if let Some(item_kind) = kind.strip_suffix("List")
        && let Some(items) = document.get("items")
        && (items.is_null() || matches!(items.shape, Shape::List(_)))
    {
        let inherited = [("apiVersion", text(&document, "apiVersion")), ("kind", item_kind.into())];
        let Some(Node { shape: Shape::List(items), .. }) = document.take("items") else { return Ok(Vec::new()) };
        let mut objects = Vec::new();
        for mut item in items.into_iter().filter(|item| !item.is_null()) {
            // The server leaves `apiVersion` and `kind` out of the items of a typed list.
            if let (None, Shape::Map(entries)) = (item.get("kind").map(drop), &mut item.shape) {
                entries.extend(inherited.iter().map(|(key, value)| (Node::text(*key), Node::text(value))));
            }
            objects.extend(objects_in(item, file)?);
        }
        return Ok(objects);
    }
    let body = document.into_json()?;
    check_identity(&body).map_err(|message| Fault::at(line, message))?;
    Ok(vec![Object { body, file: file.into(), line }])
}

/// Checks the fields that go into request paths, and refuses any value that could change a path's meaning.
pub fn check_identity(body: &Value) -> Result<(), String> {
    if let Some(missing) = ["apiVersion", "kind"].iter().find(|key| body[key].as_str().is_none_or(str::is_empty)) {
        return Err(format!("{NOT_AN_OBJECT}, as it has no `{missing}`"));
    }
    let (api_version, kind) = (body.text("/apiVersion"), body.text("/kind"));
    let is_word = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    let (group, version) = api_version.split_once('/').unwrap_or(("core", api_version));
    if !is_word(kind) || !is_word(version) || !group.split('.').all(is_word) {
        return Err(format!("`{api_version}` `{kind}` is not a valid apiVersion and kind"));
    }
    match (body.at("/metadata/name"), body.at("/metadata/namespace")) {
        (Value::Null, _) if body.has("/metadata/generateName") => Err(format!(
            "this {kind} has only a generateName, so it could not be tracked; give it a metadata.name, or mark it as a hook (Argo CD's hooks need `dialect: argocd`)"
        )),
        (Value::Null, _) => Err(format!("this {kind} has no metadata.name")),
        (Value::String(name), _) if matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '%']) => {
            Err(format!("`{name}` is not a valid name for a {kind}"))
        }
        (Value::String(_), Value::String(namespace)) if !namespace.is_empty() && !is_word(namespace) => {
            Err(format!("`{namespace}` is not a valid namespace"))
        }
        (Value::String(_), Value::String(_) | Value::Null) => Ok(()),
        _ => Err(format!("the name and namespace of this {kind} must be text; quote them")),
    }
}
