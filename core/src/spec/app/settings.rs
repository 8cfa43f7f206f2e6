//! The keys that control reconciling.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gates::Gates;
use crate::manifest::{GroupKind, Json, ObjectId};
use crate::spec::generator::PREVIEW_BINDING;
use crate::spec::{AppName, Generated, Imposed, Trust};

/// They are recorded, so they apply even while git is unreachable.
///
/// An approval names a digest of their JSON. A new field must be skipped at its default, or an upgrade voids approvals.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub namespace: String,
    /// The account, as NAMESPACE/NAME.
    pub service_account: Option<String>,
    pub needs: Vec<AppName>,
    pub provides: Vec<GroupKind>,
    pub requires: Requires,
    pub expect: Vec<Expected>,
    pub health: Vec<HealthRule>,
    pub ignore: Vec<Ignore>,
    pub timeout: Duration,
    pub settle: Duration,
    pub on_failure: OnFailure,
    pub recreate: Vec<String>,
    pub prune: bool,
    pub drift: Drift,
    pub suspend: bool,
    pub disposable: bool,
    pub gates: Gates,
    pub generated: Option<Box<Generated>>,
    /// The app is a folder with no spec, and nothing else sets `prune`.
    #[serde(skip)]
    pub inherits_prune: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: "default".into(),
            service_account: None,
            needs: Vec::new(),
            provides: Vec::new(),
            requires: Requires::default(),
            expect: Vec::new(),
            health: Vec::new(),
            ignore: Vec::new(),
            timeout: Duration::from_secs(300),
            settle: Duration::from_secs(5),
            on_failure: OnFailure::Hold,
            recreate: Vec::new(),
            prune: true,
            drift: Drift::Repair,
            suspend: false,
            disposable: false,
            gates: Gates::default(),
            generated: None,
            inherits_prune: false,
        }
    }
}

impl Settings {
    /// Takes the recorded `prune` if no spec sets it, so `prune: false` survives the removal of its spec.
    pub fn inheriting(self, prune: bool) -> Self {
        Self { prune: if self.inherits_prune { prune } else { self.prune }, inherits_prune: false, ..self }
    }

    pub fn under(self, imposed: &Imposed) -> Self {
        Self {
            service_account: Some(imposed.service_account.clone()),
            suspend: self.suspend || imposed.suspends,
            prune: self.prune && !imposed.forbids_pruning,
            ..self
        }
    }

    /// These settings, with those that no gate holds back taken from `new`.
    pub fn with_controls_of(&self, new: &Self) -> Self {
        Self { gates: new.gates.clone(), suspend: new.suspend, ..self.clone() }
    }

    /// The keys that differ in `new`, of those that gates hold back.
    pub fn keys_changed_in(&self, new: &Self) -> Vec<String> {
        if self == new {
            return Vec::new();
        }
        let [old, new] = [&self.with_controls_of(new), new].map(|it| serde_json::to_value(it).unwrap_or_default());
        new.members("").filter(|(key, value)| old[key] != **value).map(|(key, _)| key.clone()).collect()
    }

    pub fn trust(&self) -> Trust {
        self.generated.as_ref().map_or(Trust::Platform, |generated| generated.trust)
    }

    /// The RoleBinding that a preview's account needs before it can write anything.
    pub fn preview_binding(&self) -> Option<ObjectId> {
        let kind = || GroupKind::new("rbac.authorization.k8s.io", "RoleBinding");
        (self.trust() == Trust::Preview).then(|| ObjectId::new(kind(), &self.namespace, PREVIEW_BINDING))
    }

    /// The kinds that `health`, `ignore` and `recreate` name.
    pub fn named_kinds(&self) -> impl Iterator<Item = &String> {
        let ignored = self.ignore.iter().filter_map(|rule| rule.kind.as_ref());
        self.health.iter().map(|rule| &rule.kind).chain(ignored).chain(&self.recreate)
    }

    pub fn ignored_paths(&self, id: &ObjectId) -> impl Iterator<Item = &String> {
        let fits = |wanted: &Option<String>, actual: &str| wanted.as_deref().is_none_or(|wanted| wanted == actual);
        let applies = move |rule: &&Ignore| {
            rule.kind.as_ref().is_none_or(|kind| id.kind.is_named(kind))
                && fits(&rule.name, &id.name)
                && fits(&rule.namespace, &id.namespace)
        };
        self.ignore.iter().filter(applies).flat_map(|rule| &rule.paths)
    }

    pub fn health_rule(&self, kind: &GroupKind) -> Option<&HealthRule> {
        self.health.iter().find(|rule| kind.is_named(&rule.kind))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Hold,
    Rollback,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Drift {
    Repair,
    Report,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Requires {
    /// A version range, such as ">=1.30".
    pub kubernetes: Option<String>,
    /// Any one of these: talos, k3s, rke2, eks, gke, aks, openshift, ...
    pub distribution: Vec<String>,
    /// All of these: GROUP/VERSION or GROUP/VERSION/Kind.
    pub apis: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HealthRule {
    /// Kind or Kind.group.
    pub kind: String,
    /// CEL over `self`. While it is not true, the object is Progressing.
    pub healthy: String,
    /// CEL over `self`. It is tried before `healthy`.
    pub failed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ignore {
    pub kind: Option<String>,
    pub name: Option<String>,
    pub namespace: Option<String>,
    /// JSON pointers, such as /spec/replicas. A step may be `*`, or `[name=sidecar]` for an item of a list.
    pub paths: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub struct Expected {
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl TryFrom<String> for Expected {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts: Vec<&str> = text.split('/').collect();
        let (kind, namespace, name) = match parts[..] {
            [kind, name] if !parts.contains(&"") => (kind, None, name),
            [kind, namespace, name] if !parts.contains(&"") => (kind, Some(namespace.into()), name),
            _ => return Err(format!("`{text}` must be KIND/NAME or KIND/NAMESPACE/NAME")),
        };
        Ok(Self { kind: kind.into(), namespace, name: name.into() })
    }
}

impl From<Expected> for String {
    fn from(expected: Expected) -> Self {
        [Some(expected.kind), expected.namespace, Some(expected.name)]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("/")
    }
}

impl HealthRule {
    pub fn compile(source: &str) -> Result<cel::Program, String> {
        if source.len() > 4096 {
            return Err("it is past the limit of 4,096 characters".into());
        }
        cel::Env::stdlib()
            .compile(source)
            .map_err(|errors| errors.to_string().lines().next().unwrap_or_default().into())
    }
}
