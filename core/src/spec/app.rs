use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::de::{self, Raw};
use super::{Range, Source, Span, Vars, is_dns_label};
use crate::manifest::{Digest, Fault, GroupKind, Node, ObjectId, Shape};

pub type AppName = Arc<str>;

/// An app. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "trueup app")]
pub struct AppKeys {
    /// For objects that name none. Created if missing.
    namespace: Option<String>,
    /// Where the objects come from. The folder `apps/<name>/` is read after these.
    sources: Option<Vec<Source>>,
    /// Values for `${vars.NAME}`.
    #[schemars(with = "Option<Map<String, Value>>")]
    vars: Option<Raw>,
    /// Kustomize patches, over everything that the sources gave.
    patches: Option<Vec<Patch>>,
    /// Render and write with this account's rights: NAME or NAMESPACE/NAME.
    service_account: Option<String>,
    /// Change this app only while these apps are Healthy.
    needs: Option<Vec<AppName>>,
    /// Kinds, as Kind.group, whose CRDs this app creates at run time.
    provides: Option<Vec<String>>,
    /// Checked against the live cluster before anything is applied.
    requires: Option<Requires>,
    /// Objects that a Job or an operator makes, as KIND[.GROUP]/[NAMESPACE/]NAME. Each must exist and be healthy.
    expect: Option<Vec<Expected>>,
    /// CEL rules, for kinds that the built-in rules misjudge.
    health: Option<Vec<HealthRule>>,
    /// Fields that someone else may change.
    ignore: Option<Vec<Ignore>>,
    /// From apply to Healthy. Default: 5m.
    timeout: Option<Span>,
    /// How long a new pod with no readiness probe must stay up to count. Default: 5s.
    settle: Option<Span>,
    /// What to do when a change fails. Default: hold.
    on_failure: Option<OnFailure>,
    /// Kinds that may be deleted and made again when an immutable field changes.
    recreate: Option<Vec<String>>,
    /// False: never delete this app's objects, even once its spec is gone.
    prune: Option<bool>,
    /// What to do about changes made outside git. Default: repair.
    drift: Option<Drift>,
    /// True: neither apply nor repair.
    suspend: Option<bool>,
}

/// The keys that control reconciling. They are recorded, so they apply even while git is unreachable.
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
            inherits_prune: false,
        }
    }
}

impl Settings {
    /// Takes `prune` from the recorded settings if no spec sets it, so `prune: false` survives the removal of its spec.
    pub fn after(self, recorded: &Self) -> Self {
        Self { prune: if self.inherits_prune { recorded.prune } else { self.prune }, inherits_prune: false, ..self }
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
    /// JSON pointers, such as /spec/replicas.
    pub paths: Vec<String>,
}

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

/// App keys from one file: the defaults, the app's spec or a cluster's overrides.
#[derive(Clone, Debug)]
pub struct Layer {
    pub file: Arc<str>,
    pub text: Arc<str>,
    pub keys: Node,
}

impl Layer {
    pub fn locate(&self, fault: Fault) -> Fault {
        fault.quoting(&self.file, &self.text)
    }

    pub fn push_vars(&self, vars: &mut Vars) -> Result<(), Fault> {
        self.keys.get("vars").map_or(Ok(()), |map| vars.push_map(map)).map_err(|fault| self.locate(fault))
    }
}

/// An app as one cluster sees it.
#[derive(Clone, Debug)]
pub struct AppSpec {
    pub sources: Vec<Source>,
    pub patches: Vec<Patch>,
    pub settings: Settings,
    pub vars: Vars,
}

fn replace_in_keys(vars: &mut Vars, keys: &mut Node) -> Result<(), Fault> {
    let Shape::Map(entries) = &mut keys.shape else { return Ok(()) };
    entries.iter_mut().try_for_each(|(key, value)| match key.as_text() {
        Some("patches") => vars.replace_around_yaml(value, |key| key == "patch"),
        _ => vars.replace_in(value),
    })
}

impl AppSpec {
    /// Joins `layers`, of which later ones win. `vars` already holds all their variables.
    pub fn resolve(layers: &[&Layer], vars: Vars) -> Result<Self, Fault> {
        let mut spec = Self { sources: Vec::new(), patches: Vec::new(), settings: Settings::default(), vars };
        for layer in layers {
            let mut node = layer.keys.clone();
            node.take("vars");
            let keys = replace_in_keys(&mut spec.vars, &mut node).and_then(|()| de::read::<AppKeys>(&node));
            let keys = keys.map_err(|fault| layer.locate(fault))?;
            keys.check()
                .map_err(|(key, message)| layer.locate(Fault::at(node.get(key).map_or(0, |at| at.line), message)))?;
            spec.overlay(keys);
        }
        if let Some(account) = spec.settings.service_account.as_mut().filter(|account| !account.contains('/')) {
            *account = format!("{}/{account}", spec.settings.namespace);
        }
        Ok(spec)
    }

    /// The digest of what a render reads: this spec, the files at `paths`, and the values of `vars`.
    ///
    /// Records store it, so a change to what is hashed makes every app render again after an upgrade.
    pub fn inputs_digest(&self, paths: &BTreeMap<&String, Digest>, vars: &BTreeSet<String>) -> Digest {
        let settings = (&self.settings.namespace, &self.settings.service_account);
        Digest::of(&(&self.sources, &self.patches, settings, paths, self.vars.digest(vars)))
    }

    fn overlay(&mut self, keys: AppKeys) {
        fn set<T>(setting: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *setting = value;
            }
        }
        let AppKeys { vars: _already_in_scope, .. } = &keys;
        let settings = &mut self.settings;
        set(&mut self.sources, keys.sources);
        self.patches.extend(keys.patches.into_iter().flatten());
        set(&mut settings.namespace, keys.namespace);
        set(&mut settings.service_account, keys.service_account.map(Some));
        set(&mut settings.needs, keys.needs);
        set(
            &mut settings.provides,
            keys.provides.map(|kinds| kinds.iter().map(|kind| GroupKind::parse(kind)).collect()),
        );
        set(&mut settings.requires, keys.requires);
        set(&mut settings.expect, keys.expect);
        set(&mut settings.health, keys.health);
        set(&mut settings.ignore, keys.ignore);
        set(&mut settings.timeout, keys.timeout.map(|span| span.0));
        set(&mut settings.settle, keys.settle.map(|span| span.0));
        set(&mut settings.on_failure, keys.on_failure);
        set(&mut settings.recreate, keys.recreate);
        set(&mut settings.prune, keys.prune);
        set(&mut settings.drift, keys.drift);
        set(&mut settings.suspend, keys.suspend);
    }
}

impl AppKeys {
    /// An error names the invalid key, and says what is wrong with it.
    fn check(&self) -> Result<(), (&'static str, String)> {
        if let Some(namespace) = self.namespace.as_ref().filter(|namespace| !is_dns_label(namespace)) {
            return Err(("namespace", format!("`{namespace}` is not a namespace's name; use a-z, 0-9 and `-`")));
        }
        let is_account = |name: &&String| name.matches('/').count() < 2 && name.split(['/', '.']).all(is_dns_label);
        if let Some(account) = self.service_account.as_ref().filter(|name| !is_account(name)) {
            return Err(("serviceAccount", format!("`{account}` must be NAME or NAMESPACE/NAME")));
        }
        if let Some(kind) = self.provides.iter().flatten().find(|kind| !kind.contains('.')) {
            return Err(("provides", format!("`{kind}` needs its group, as in {kind}.example.com")));
        }
        if let Some(range) = self.requires.as_ref().and_then(|requires| requires.kubernetes.as_ref()) {
            Range::parse(range).map_err(|message| ("requires", message))?;
        }
        if let Some(path) =
            self.ignore.iter().flatten().flat_map(|rule| &rule.paths).find(|path| !path.starts_with('/'))
        {
            return Err(("ignore", format!("`{path}` must be a JSON pointer, such as /spec/replicas")));
        }
        if self.patches.iter().flatten().any(|patch| patch.path.is_some() == patch.patch.is_some()) {
            return Err(("patches", "a patch needs either `patch` or `path`".into()));
        }
        for rule in self.health.iter().flatten() {
            for source in [Some(&rule.healthy), rule.failed.as_ref()].into_iter().flatten() {
                HealthRule::compile(source)
                    .map_err(|why| ("health", format!("the rule for {} is not valid CEL: {why}", rule.kind)))?;
            }
        }
        Ok(())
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
