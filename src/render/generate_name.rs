//! Names for hooks that leave theirs to the server.

use trueup_core::manifest::stages::{ARGO_HOOK, Dialect, HOOK};
use trueup_core::manifest::{Digest, Json, Node, set_pointer};
use trueup_core::spec::AppSpec;

/// The server keeps this much of a `generateName`, and adds five characters.
const MAX_PREFIX: usize = 58;
const POLICY: &str = "/metadata/annotations/helm.sh~1hook-delete-policy";

/// The annotations that make any of the app's objects a hook.
pub fn hook_annotations(spec: &AppSpec) -> &'static [&'static str] {
    if spec.dialect == Some(Dialect::Argocd) { &[HOOK, ARGO_HOOK] } else { &[HOOK] }
}

/// Names a hook that has only a `generateName`. The name is the same at each render, so each run replaces the last.
/// `taken` counts the prefixes in `scope` so far, and `marks` are the annotations that make a hook.
pub fn name_hook(document: &mut Node, scope: &str, marks: &[&str], taken: &mut Vec<String>) {
    let Some(metadata) = document.get("metadata").filter(|it| it.get("name").is_none_or(Node::is_null)) else { return };
    let Ok(metadata) = metadata.clone().into_json() else { return };
    let prefix = metadata.text("/generateName");
    if prefix.is_empty() || marks.iter().all(|key| metadata["annotations"][key].is_null()) {
        return;
    }
    let suffix = Digest::of(&(scope, taken.iter().filter(|other| *other == prefix).count())).to_string();
    taken.push(prefix.into());
    let name: String = prefix.chars().take(MAX_PREFIX).chain(suffix.chars().take(5)).collect();
    if let Ok(mut body) = document.clone().into_json() {
        set_pointer(&mut body, "/metadata/name", name.into());
        let policy = body.text(POLICY).to_owned();
        if !policy.is_empty() {
            set_pointer(&mut body, POLICY, format!("{policy},before-hook-creation").into());
        }
        *document = Node::from_json(&body, document.line);
    }
}
