//! An app in one commit, and the `Content` that the program would render from it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use trueup_core::manifest::Digest;
use trueup_core::record::{ChartTrace, Content, Entry, Packed, Role, Trace};
use trueup_core::spec::{Gates, Generated, OnFailure, Settings, Trust};
use trueup_core::status::{Problem, Reason};

use super::manifests::{Object, make_own_hook, manifest};
use crate::api_server::{Key, NAMESPACE};
use crate::story::Gate;

pub const TEAM: &str = "team";
pub const STAGING: &str = "staging";
pub const SOAK: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(40);
/// More than a record holds inline.
const LARGE: usize = 65 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub objects: BTreeMap<Key, Object>,
    pub home: &'static str,
    pub needs: Option<&'static str>,
    pub is_broken: bool,
    pub keeps_objects: bool,
    pub recreates: bool,
    pub rolls_back: bool,
    pub is_large: bool,
    pub is_reversed: bool,
    pub is_teams: bool,
    pub has_own_hooks: bool,
    pub gate: Gate,
}

pub struct App {
    pub spec: Spec,
    /// With the Namespace that `home` implies.
    pub manifests: BTreeMap<Key, Value>,
    /// With no revision yet.
    pub content: Content,
}

impl App {
    pub fn new(spec: Spec) -> Self {
        let release = Digest::of(&format!("{:?} {:?}", spec.objects, spec.has_own_hooks.then_some(spec.home)));
        let short = &release.to_string()[..6];
        let mut manifests: BTreeMap<Key, Value> =
            spec.objects.iter().map(|(key, object)| (key.clone(), manifest(key, *object, short))).collect();
        manifests.values_mut().filter(|_| spec.has_own_hooks).for_each(make_own_hook);
        if spec.objects.keys().any(|key| key.namespace == spec.home) {
            let implied = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": spec.home}});
            manifests.entry(Key::new(NAMESPACE, "", spec.home)).or_insert(implied);
        }
        Self { content: content(&spec, &manifests, release), spec, manifests }
    }

    /// Why it never renders.
    pub fn fault(&self) -> Option<Problem> {
        match &self.spec {
            spec if spec.is_broken => Some(Problem::new(Reason::RenderFailed, "its YAML is broken")),
            spec => spec.objects.is_empty().then(|| Problem::new(Reason::EmptyRender, "it renders no object")),
        }
    }

    /// No cluster could prove it.
    pub fn is_hopeless(&self) -> bool {
        self.fault().is_some() || self.spec.objects.iter().any(|(key, object)| object.is_hopeless(key))
    }

    pub fn is_hook(&self, key: &Key) -> bool {
        self.spec.objects.get(key).is_some_and(|object| object.hook.is_some())
    }

    /// What should stay in the cluster: all but hooks.
    pub fn lasting(&self) -> impl Iterator<Item = (&Key, &Value)> {
        self.manifests.iter().filter(|(key, _)| !self.is_hook(key))
    }

    pub fn settings(&self) -> Settings {
        let (spec, kinds) = (&self.spec, ["ConfigMap", "Deployment", "Job", "PersistentVolumeClaim", "Secret"]);
        Settings {
            namespace: spec.home.into(),
            needs: spec.needs.map(Into::into).into_iter().collect(),
            timeout: TIMEOUT,
            settle: Duration::from_secs(1),
            on_failure: if spec.rolls_back { OnFailure::Rollback } else { OnFailure::Hold },
            recreate: kinds.into_iter().filter(|_| spec.recreates).map(String::from).collect(),
            prune: !spec.keeps_objects,
            gates: gates(spec.gate),
            generated: spec.is_teams.then(|| {
                Box::new(Generated { generator: TEAM.into(), trust: Trust::Team, pull_request: None, inner: None })
            }),
            ..Settings::default()
        }
    }
}

fn gates(gate: Gate) -> Gates {
    let keys = match gate {
        Gate::Open => json!({}),
        Gate::Approval => json!({"approval": true}),
        Gate::OddMinutes => json!({"windows": [{"deny": "*/2 * * * *", "for": "1m"}]}),
        Gate::BerlinNight => json!({"windows": [{"allow": "5 3 * * *", "for": "20h", "zone": "Europe/Berlin"}]}),
        Gate::AfterStaging => json!({"after": {"clusters": [STAGING], "soak": format!("{}s", SOAK.as_secs())}}),
    };
    serde_json::from_value(keys).unwrap()
}

fn content(spec: &Spec, manifests: &BTreeMap<Key, Value>, release: Digest) -> Content {
    let mut ordered: Vec<_> = manifests.iter().collect();
    if spec.is_reversed {
        ordered.reverse();
    }
    let entry = |(key, manifest): &(&Key, &Value)| {
        Entry::new(manifest, if spec.objects.contains_key(key) { Role::of(manifest, true) } else { Role::Implied })
    };
    let entries: Vec<Entry> = ordered.iter().map(entry).collect();
    let mut digests: Vec<Digest> = entries.iter().map(|entry| entry.digest).collect();
    digests.sort();
    let mut packed = Packed::new(&[], ordered.iter().map(|(_, manifest)| *manifest));
    if spec.is_large {
        // A reader of gzip ignores what follows the stream, and padding costs no time to compress.
        let mut bytes = packed.bytes.unwrap().to_vec();
        bytes.resize(LARGE, 0);
        packed = Packed { digest: Digest::of_bytes(&bytes), size: LARGE, bytes: Some(bytes.into()), ..packed };
    }
    let is_chart = !spec.has_own_hooks && spec.objects.values().any(|object| object.hook.is_some());
    Content {
        digest: Digest::of(&digests),
        entries,
        manifests: packed,
        trace: Trace { inputs: Digest::of(&format!("{spec:?}")), ..Trace::default() },
        chart: is_chart.then(|| ChartTrace { inputs: release, release, ..ChartTrace::default() }.into()),
        ..Content::default()
    }
}
