//! What `helm install` and `helm upgrade` do to a chart's objects, and `helm template` does not.

use serde_json::Value;
use trueup_core::manifest::{GroupKind, set_pointer};
use trueup_core::record::Hook;

use super::gather::ROOT;
use crate::render::exec::StagingArea;
use crate::source::Outcome;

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
