//! An app's keys, and the spec that they come to.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::gates::{Gates, MAX_WINDOWS};
use super::images::Image;
use super::settings::{Drift, Expected, HealthRule, Ignore, OnFailure, Requires, Settings};
use super::warning::WarningCode;
use crate::manifest::stages::Dialect;
use crate::manifest::{Digest, Fault, GroupKind};
use crate::spec::de::{self, Skipped};
use crate::spec::source::Update;
use crate::spec::{AppName, Each, Merged, Patch, Range, Signer, Source, Span, Vars, VarsFrom, is_dns_label};

/// An app. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "trueup app")]
pub struct AppKeys {
    #[schemars(with = "Option<Each>")]
    each: Option<Skipped>,
    /// With `each`: the name of each app, such as "web-${each.name}". Default: the spec's name, `-` and the item's.
    name: Option<String>,
    /// For objects that name none. Created if missing.
    namespace: Option<String>,
    /// Where the objects come from. The folder `apps/<name>/` is read after these.
    sources: Option<Vec<Source>>,
    /// Values for `${vars.NAME}`.
    #[serde(rename = "vars")]
    #[schemars(with = "Option<Map<String, Value>>")]
    _vars: Option<Skipped>,
    /// Secrets and ConfigMaps in the cluster whose keys become variables.
    #[serde(rename = "varsFrom")]
    _vars_from: Option<Vec<VarsFrom>>,
    /// Container images to pin in the lock.
    images: Option<Vec<Image>>,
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
    /// What each change must pass. What is live is still repaired.
    gates: Option<Gates>,
    /// True: neither apply nor repair.
    suspend: Option<bool>,
    /// True: it may render nothing, and what it had is then pruned.
    allow_empty: Option<bool>,
    /// True: when it leaves git, its claims and its own Namespace go too, with no `prune --yes`. Default: only previews.
    disposable: Option<bool>,
    /// Read the hook, wave and apply annotations of this tool.
    dialect: Option<Dialect>,
    /// True: roll a workload when a ConfigMap or a Secret of this app that it reads has changed.
    restart_on_change: Option<bool>,
    /// Whether objects that Flux, Argo CD or Helm manages wait for `trueup adopt`. Default: automatic.
    adopt: Option<Adopt>,
    /// Warnings to silence.
    allow: Option<Vec<WarningCode>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Adopt {
    #[default]
    Automatic,
    Manual,
}

/// An app as one cluster sees it.
#[derive(Clone, Debug)]
pub struct AppSpec {
    pub sources: Vec<Source>,
    pub patches: Vec<Patch>,
    pub images: Vec<Image>,
    pub settings: Settings,
    pub vars: Vars,
    pub allows_empty: bool,
    pub dialect: Option<Dialect>,
    pub restarts_on_change: bool,
    pub adopt: Adopt,
    pub allowed_warnings: Vec<WarningCode>,
    /// For a team's app or a preview.
    pub confinement: Option<Confinement>,
}

/// What the platform lets other people's input fetch.
#[derive(Clone, Debug, Serialize)]
pub struct Confinement {
    pub allow_sources: Vec<String>,
    /// A key is given by its text.
    pub verify: Option<Signer>,
}

impl AppSpec {
    /// `vars` are those that its files will see.
    pub fn read(merged: &Merged, vars: Vars) -> Result<Self, Fault> {
        let read = |node| de::read::<AppKeys>(node).map_err(|fault| merged.locate(fault));
        merged.replaced.iter().try_for_each(|node| read(node).map(drop))?;
        let keys = read(&merged.keys)?;
        keys.check().map_err(|(key, message)| merged.fault_at(key, message))?;
        let usual = Settings::default();
        let namespace = keys.namespace.unwrap_or(usual.namespace);
        let in_full = |account: String| if account.contains('/') { account } else { format!("{namespace}/{account}") };
        let settings = Settings {
            service_account: keys.service_account.map(in_full),
            namespace,
            needs: keys.needs.unwrap_or_default(),
            provides: keys.provides.iter().flatten().map(|kind| GroupKind::parse(kind)).collect(),
            requires: keys.requires.unwrap_or_default(),
            expect: keys.expect.unwrap_or_default(),
            health: keys.health.unwrap_or_default(),
            ignore: keys.ignore.unwrap_or_default(),
            timeout: keys.timeout.map_or(usual.timeout, |span| span.0),
            settle: keys.settle.map_or(usual.settle, |span| span.0),
            on_failure: keys.on_failure.unwrap_or(usual.on_failure),
            recreate: keys.recreate.unwrap_or_default(),
            prune: keys.prune.unwrap_or(usual.prune),
            drift: keys.drift.unwrap_or(usual.drift),
            suspend: keys.suspend.unwrap_or(usual.suspend),
            disposable: keys.disposable.unwrap_or(usual.disposable),
            gates: keys.gates.unwrap_or_default(),
            generated: None,
            inherits_prune: false,
        };
        Ok(Self {
            sources: keys.sources.unwrap_or_default(),
            patches: keys.patches.unwrap_or_default(),
            images: keys.images.unwrap_or_default(),
            settings,
            vars,
            allows_empty: keys.allow_empty.unwrap_or(false),
            dialect: keys.dialect,
            restarts_on_change: keys.restart_on_change.unwrap_or(false),
            adopt: keys.adopt.unwrap_or_default(),
            allowed_warnings: keys.allow.unwrap_or_default(),
            confinement: None,
        })
    }

    /// The digest of what a render reads: this spec, the files at `paths`, and the values of `vars`.
    ///
    /// Records store it, so a change to what is hashed makes every app render again after an upgrade.
    pub fn inputs_digest(&self, paths: &BTreeMap<&str, Digest>, vars: &BTreeSet<String>) -> Digest {
        let settings = (&self.settings.namespace, &self.settings.service_account);
        let digest = Digest::of(&(&self.sources, &self.patches, settings, paths, self.vars.digest(vars)));
        let digest = match (self.dialect, self.restarts_on_change) {
            (None, false) => digest,
            later_keys => Digest::of(&(digest, later_keys)),
        };
        let digest = if self.adopt == Adopt::Manual { Digest::of(&(digest, "manual")) } else { digest };
        let digest = if self.images.is_empty() { digest } else { Digest::of(&(digest, &self.images)) };
        match (self.allows_empty, &self.allowed_warnings[..], &self.confinement) {
            (false, [], None) => digest,
            // A tenant's render checks that its account may read what it expects.
            later_keys => Digest::of(&(digest, later_keys, &self.settings.expect)),
        }
    }
}

impl AppKeys {
    /// An error names the invalid key, and says what is wrong with it.
    fn check(&self) -> Result<(), (&'static str, String)> {
        if self.each.is_some() {
            return Err(("each", "`each` goes only in an app's own spec, apps/NAME.yaml".into()));
        }
        if self.name.is_some() {
            return Err(("name", "`name` goes only with `each`; any other app is named after its file".into()));
        }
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
        let gates = self.gates.as_ref();
        if gates.and_then(|gates| gates.after.as_ref()).is_some_and(|after| after.clusters.is_empty()) {
            return Err(("gates", "`after` names no cluster; list some, or write `after: null`".into()));
        }
        if gates.is_some_and(|gates| gates.windows.len() > MAX_WINDOWS) {
            return Err(("gates", format!("it is past the limit of {MAX_WINDOWS} windows")));
        }
        self.patches.iter().flatten().try_for_each(Patch::check).map_err(|message| ("patches", message))?;
        for rule in self.health.iter().flatten() {
            for source in [Some(&rule.healthy), rule.failed.as_ref()].into_iter().flatten() {
                HealthRule::compile(source)
                    .map_err(|why| ("health", format!("the rule for {} is not valid CEL: {why}", rule.kind)))?;
            }
        }
        Ok(())
    }
}

impl AppSpec {
    pub fn has_automatic_updates(&self) -> bool {
        self.sources
            .iter()
            .map(|source| source.update)
            .chain(self.images.iter().map(|image| image.update))
            .any(|it| it == Update::Auto)
    }
}
