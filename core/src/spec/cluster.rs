use std::collections::{BTreeMap, BTreeSet};

use globset::Glob;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::de::Raw;
use super::{AppKeys, AppName, Layer, read_document, read_file, unknown_name};
use crate::manifest::{Fault, GroupKind, Node, ObjectId};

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
    pub fn parse(file: &str, text: &str) -> Result<(Self, Layer), Fault> {
        check_format(file, text, FORMAT)?;
        let mut spec: Self = read_file(file, text)?;
        let keys = spec.defaults.take().map_or_else(Node::empty_map, |Raw(node)| node);
        Ok((spec, Layer { file: file.into(), text: text.into(), keys }))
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
    /// Names, or patterns such as "team-*". Default: every app.
    apps: Option<Vec<String>>,
    /// Values for `${vars.NAME}`.
    #[schemars(with = "Option<Map<String, Value>>")]
    vars: Option<Raw>,
    /// Secrets and ConfigMaps in the cluster whose keys become variables.
    pub vars_from: Vec<VarsFrom>,
    /// App keys for this cluster, by app: vars merge, patches add, others replace.
    #[schemars(with = "BTreeMap<String, AppKeys>")]
    overrides: BTreeMap<String, Raw>,
    /// Take a commit only once it has proved itself on this other cluster.
    pub after: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct VarsFromKeys {
    /// NAMESPACE/NAME. Its values are masked in all output.
    secret: Option<String>,
    /// NAMESPACE/NAME.
    config_map: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "VarsFromKeys")]
#[schemars(with = "VarsFromKeys")]
pub struct VarsFrom(pub ObjectId);

impl TryFrom<VarsFromKeys> for VarsFrom {
    type Error = &'static str;

    fn try_from(keys: VarsFromKeys) -> Result<Self, Self::Error> {
        let (kind, path) = match (keys.secret, keys.config_map) {
            (Some(path), None) => ("Secret", path),
            (None, Some(path)) => ("ConfigMap", path),
            _ => return Err("each entry of `varsFrom` takes either `secret` or `configMap`"),
        };
        let (namespace, name) = path.split_once('/').ok_or("an entry of `varsFrom` must be NAMESPACE/NAME")?;
        Ok(Self(ObjectId::new(GroupKind::parse(kind), namespace, name)))
    }
}

impl ClusterSpec {
    pub fn vars(&self) -> Option<&Node> {
        self.vars.as_ref().map(|Raw(node)| node)
    }

    pub fn overrides(&self, app: &str) -> Option<&Node> {
        self.overrides.get(app).map(|Raw(node)| node)
    }

    /// The apps that run here. A name that matches nothing is refused, as a typo would otherwise remove an app.
    pub fn select(&self, all: &BTreeSet<AppName>) -> Result<BTreeSet<AppName>, Fault> {
        let unknown = |name: &str| unknown_name("app", name, all.iter().map(|name| &**name));
        if let Some((name, Raw(node))) = self.overrides.iter().find(|(name, _)| !all.contains(name.as_str())) {
            return Err(Fault::at(node.line, format!("in `overrides`: {}", unknown(name))));
        }
        let Some(patterns) = &self.apps else { return Ok(all.clone()) };
        let mut selected = BTreeSet::new();
        for pattern in patterns {
            if let Some(name) = all.get(pattern.as_str()) {
                selected.insert(name.clone());
                continue;
            }
            let glob =
                Glob::new(pattern).map_err(|error| Fault::at(0, format!("in `apps`: {error}")))?.compile_matcher();
            let mut matches = all.iter().filter(|name| glob.is_match(&***name)).cloned().peekable();
            if matches.peek().is_none() {
                return Err(Fault::at(0, format!("an entry of `apps` matches no app: {}", unknown(pattern))));
            }
            selected.extend(matches);
        }
        Ok(selected)
    }
}
