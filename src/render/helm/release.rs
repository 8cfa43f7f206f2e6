//! What `helm install` and `helm upgrade` do to a chart's objects, and `helm template` does not.

use serde_json::Value;
use trueup_core::manifest::{Digest, GroupKind, Json, Node, set_pointer};
use trueup_core::record::Hook;

use super::gather::ROOT;
use crate::render::exec::StagingArea;
use crate::source::Outcome;

/// The server keeps this much of a `generateName`, and adds five characters.
const MAX_PREFIX: usize = 58;
const POLICY: &str = "/metadata/annotations/helm.sh~1hook-delete-policy";

/// Sets `.Release.Revision`, for which `helm template` has no flag. All templates share the one `.Release`, and helm
/// runs the one with the most folders in its path first.
pub fn set_revision(staging: &mut StagingArea, revision: u32) -> Outcome<()> {
    let depth = staging.files.keys().map(|path| path.matches('/').count()).max().unwrap_or(0);
    let path = format!("{ROOT}/templates/{}revision.yaml", "z/".repeat(depth));
    staging.add(path, format!(r#"{{{{ $_ := set .Release "Revision" {revision} }}}}"#).into())
}

/// Adds the marks by which Helm, and a chart's own `lookup`, tell that a release owns an object. Hooks get none.
/// Neither do Namespaces and CRDs, which several apps may share.
pub fn mark_as_owned(body: &mut Value, name: &str, namespace: &str) {
    if Hook::of_chart(body).is_none() && !GroupKind::of(body).is_foundation() {
        set_pointer(body, "/metadata/labels/app.kubernetes.io~1managed-by", "Helm".into());
        set_pointer(body, "/metadata/annotations/meta.helm.sh~1release-name", name.into());
        set_pointer(body, "/metadata/annotations/meta.helm.sh~1release-namespace", namespace.into());
    }
}

/// Names a hook that has only a `generateName`. The name is the same at each render, so each run replaces the last.
/// `taken` counts the prefixes of the release so far.
pub fn name_hook(document: &mut Node, release: &str, taken: &mut Vec<String>) {
    let Some(metadata) = document.get("metadata").filter(|it| it.get("name").is_none_or(Node::is_null)) else { return };
    let Ok(metadata) = metadata.clone().into_json() else { return };
    let prefix = metadata.text("/generateName");
    if prefix.is_empty() || !metadata.has("/annotations/helm.sh~1hook") {
        return;
    }
    let suffix = Digest::of(&(release, taken.iter().filter(|other| *other == prefix).count())).to_string();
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
