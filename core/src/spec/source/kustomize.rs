//! Kustomize's patches, and the edits that a source makes to its kustomization.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A strategic merge patch or a JSON patch, given as `patch` or in the file at `path`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    pub path: Option<String>,
    pub patch: Option<Value>,
    pub target: Option<Target>,
    pub options: Option<Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Target {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    pub namespace: String,
    pub label_selector: String,
    pub annotation_selector: String,
}

impl Patch {
    pub fn check(&self) -> Result<(), String> {
        if self.path.is_some() == self.patch.is_some() {
            Err("a patch needs either `patch` or `path`".into())
        } else {
            Ok(())
        }
    }
}

/// Edits to the source's kustomization, or to one that is made of its files. Paths start at its folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct KustomizeEdits {
    pub namespace: Option<String>,
    pub name_prefix: Option<String>,
    pub name_suffix: Option<String>,
    pub labels: Vec<Labels>,
    /// Each is merged into the kustomization's own entry of that name.
    pub images: Vec<Image>,
    // Records hold a digest of the source, which these two must not change for one that does not use them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub common_annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<Replicas>,
    pub components: Vec<String>,
    pub patches: Vec<Patch>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Labels {
    pairs: BTreeMap<String, String>,
    include_selectors: bool,
    include_templates: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Image {
    pub name: String,
    new_name: Option<String>,
    #[schemars(extend("type" = ["string", "number", "null"]))]
    new_tag: Option<String>,
    digest: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replicas {
    name: String,
    count: u32,
}
