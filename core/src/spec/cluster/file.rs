//! `trueup.yaml`, and one file of `clusters/`.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::pattern::Pattern;
use crate::manifest::{Budget, Fault, Node};
use crate::spec::de::{self, Raw, read_document_within};
use crate::spec::{AppKeys, Layer, LayerKind, Source, VarsFrom, read_document};

/// The one cluster of a repository that has no `clusters/`.
pub const IMPLICIT_CLUSTER: &str = "default";

const FORMAT: u32 = 1;

/// Settings for the whole repository.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "trueup.yaml")]
pub struct RepoSpec {
    /// Of this format. A newer one is refused.
    #[serde(rename = "version")]
    _version: Option<u32>,
    /// Recorded in the cluster, so that another repository is refused there.
    pub name: Option<String>,
    /// App keys for every app.
    #[schemars(with = "Option<AppKeys>")]
    defaults: Option<Raw>,
}

impl RepoSpec {
    pub fn parse(file: &str, text: &str, budget: &Budget) -> Result<(Self, Layer), Fault> {
        check_format(file, text, FORMAT)?;
        let read = read_document_within(text, budget).and_then(|document| de::read(&document));
        let mut spec: Self = read.map_err(|fault| fault.quoting(file, text))?;
        let keys = spec.defaults.take().map_or_else(Node::empty_map, |Raw(node)| node);
        Ok((spec, Layer { kind: LayerKind::Defaults, file: file.into(), text: text.into(), keys }))
    }
}

/// Refuses a newer format. This runs before the rest of the file is read, because a newer format may have other keys.
pub fn check_format(file: &str, text: &str, newest: u32) -> Result<(), Fault> {
    let document = read_document(text).map_err(|fault| fault.quoting(file, text))?;
    let Some(node) = document.get("version") else { return Ok(()) };
    match node.as_text().and_then(|text| text.parse::<u32>().ok()) {
        Some(version) if version > newest => {
            let message =
                format!("version {version} is newer than this trueup, which reads up to {newest}; upgrade trueup");
            Err(Fault::at(node.line, message).quoting(file, text))
        }
        _ => Ok(()),
    }
}

/// One cluster.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "trueup cluster")]
pub struct ClusterSpec {
    /// Files of `clusters/` to start from, by name. Later ones win, and this file wins over all.
    extends: Vec<String>,
    /// Names, patterns such as "team-*", and exclusions such as "!debug-*". The last that matches decides.
    apps: Option<Vec<String>>,
    /// Values for `${vars.NAME}`.
    #[serde(rename = "vars")]
    #[schemars(with = "Option<Map<String, Value>>")]
    _vars: Option<de::Skipped>,
    /// Secrets and ConfigMaps in the cluster whose keys become variables.
    #[serde(rename = "varsFrom")]
    _vars_from: Vec<VarsFrom>,
    /// App keys for this cluster, by name or pattern. vars and values merge, patches and valuesFiles add, others replace.
    #[serde(rename = "overrides")]
    #[schemars(schema_with = "overrides_schema")]
    _overrides: BTreeMap<String, de::Skipped>,
    /// Take a commit only once it has proved itself on this other cluster.
    after: Option<String>,
}

/// An app's keys, and those that go to one of its sources.
fn overrides_schema(generator: &mut SchemaGenerator) -> Schema {
    let (mut app, source) = (AppKeys::json_schema(generator).to_value(), Source::json_schema(generator).to_value());
    for key in ["values", "valuesFiles", "version", "ref"] {
        app["properties"][key] = source["properties"][key].clone();
    }
    app["type"] = json!(["object", "null"]);
    let sources = &mut app["properties"]["sources"];
    sources["type"] = json!(["array", "object", "null"]);
    sources["additionalProperties"] = generator.subschema_for::<Source>().to_value();
    schemars::json_schema!({"type": "object", "additionalProperties": app})
}

/// An entry of `apps`.
pub(super) struct Choice {
    pub pattern: Pattern,
    pub is_excluded: bool,
}

/// One file of `clusters/`, whether it is a cluster or only a layer.
pub struct ClusterFile {
    /// The file, with its `vars` and `varsFrom`.
    pub layer: Layer,
    pub(super) extends: Vec<String>,
    pub(super) apps: Option<Vec<Choice>>,
    pub(super) overrides: Vec<(Pattern, Layer)>,
    pub(super) after: Option<String>,
}

impl ClusterFile {
    pub fn parse(file: Arc<str>, text: Arc<str>, budget: &Budget) -> Result<Self, Fault> {
        let layer = Layer { kind: LayerKind::Defaults, file, text, keys: Node::empty_map() };
        Self::read(layer.clone(), budget).map_err(|fault| layer.locate(fault))
    }

    fn read(file: Layer, budget: &Budget) -> Result<Self, Fault> {
        let mut keys = read_document_within(&file.text, budget)?;
        let spec: ClusterSpec = de::read(&keys)?;
        let choice = |(entry, node): (String, &Node)| {
            let pattern = Pattern::new(entry.strip_prefix('!').unwrap_or(&entry), node.line)?;
            Ok(Choice { pattern, is_excluded: entry.starts_with('!') })
        };
        let entries = keys.get("apps").map(Node::items).unwrap_or_default();
        let apps = spec.apps.map(|apps| apps.into_iter().zip(entries).map(choice).collect::<Result<_, Fault>>());
        let apps = apps.transpose()?;
        let mut overrides = Vec::new();
        for (name, keys) in keys.take("overrides").iter().flat_map(Node::entries) {
            let pattern = Pattern::new(name.as_text().unwrap_or_default(), name.line)?;
            let kind = if pattern.is_exact() { LayerKind::Override } else { LayerKind::Pattern };
            overrides.push((pattern, Layer { kind, keys: keys.clone(), ..file.clone() }));
        }
        Ok(Self { layer: Layer { keys, ..file }, extends: spec.extends, apps, overrides, after: spec.after })
    }
}
