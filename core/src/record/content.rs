use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use litemap::LiteMap;
use serde_json::Value;

use super::{Hook, HookEvent, HookPhase, Packed};
use crate::manifest::stages::{ApplyMode, Marks};
use crate::manifest::{Digest, GroupKind, Json, ObjectId, Owner, interned, remove_pointer, set_pointer};
use crate::spec::{Pin, Remote};

/// The wave of the `post` hooks that last.
pub const LAST_WAVE: i32 = i32::MAX;

/// What one revision of an app renders to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    /// The digest of the objects. Two contents with equal digests need no rollout.
    pub digest: Digest,
    /// The commit that last changed the objects.
    pub revision: String,
    pub entries: Vec<Entry>,
    pub manifests: Packed,
    pub trace: Trace,
    pub chart: Option<Box<ChartTrace>>,
    /// The images by `Kind/name container`, kept to report which ones changed.
    pub images: LiteMap<Arc<str>, Arc<str>>,
    pub warnings: Vec<String>,
    /// Under `restartOnChange`.
    pub restarts: Option<Box<Restarts>>,
    /// It is the app's first, and takes its objects over from another tool.
    pub adoption: Option<Box<Adoption>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Adoption {
    pub owners: Vec<Owner>,
    /// Why it would be more than a change of hands.
    pub refusal: Option<String>,
}

/// What each render hands to the next, so that equal values always give a workload the same mark.
#[derive(Clone, Debug, PartialEq)]
pub struct Restarts {
    /// It is random, so that the mark tells a reader nothing of a secret.
    pub salt: Digest,
    /// What each workload read when it was first seen. It has no mark while it reads that.
    pub baselines: BTreeMap<ObjectId, Digest>,
}

/// What a render read. While none of it changes, the app need not be rendered again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// The digest of the spec, and of the files and variables that the fields below name.
    pub inputs: Digest,
    pub paths: Box<[Arc<str>]>,
    pub vars: BTreeSet<String>,
    pub pins: Vec<Pinned>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pinned {
    pub remote: Remote,
    pub pin: Pin,
    pub followed: bool,
}

impl Pinned {
    pub fn describe(&self) -> String {
        format!("{} → {}", self.remote, self.pin.label())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChartTrace {
    /// The digest of the charts' files and values.
    pub inputs: Digest,
    /// The digest of `inputs` and the charts' objects. Hooks run when it changes.
    pub release: Digest,
    /// Versions by `namespace/release`.
    pub versions: BTreeMap<String, String>,
    /// A digest of each value by its path, to say which ones changed.
    pub values: BTreeMap<String, Digest>,
    pub is_upgrade: bool,
    /// `.Release.Revision` by `namespace/release`. Content from before it was counted has none, and has no marks of
    /// ownership either.
    pub revisions: BTreeMap<String, u32>,
    /// The API groups that the charts mention, if they read the cluster's capabilities at all.
    pub groups: Option<BTreeSet<String>>,
    /// The digest of the cluster's version, and of the APIs that it served in `groups`.
    pub facts: Digest,
    /// The charts were rendered without the cluster, because it did not serve some kinds yet. The result is used only
    /// to find the CRDs to apply first.
    pub is_provisional: bool,
}

/// An object, without its body.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub id: ObjectId,
    pub version: Arc<str>,
    pub digest: Digest,
    pub role: Role,
    pub marks: Marks,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Plain,
    /// The Namespace that `namespace:` names, which is made only if missing.
    Implied,
    Hook(Box<Hook>),
    /// A CRD.
    Defines(Box<Definition>),
    /// An autoscaler, and its target.
    Scales(Box<ObjectId>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub kind: GroupKind,
    pub is_namespaced: bool,
    pub served_versions: Vec<String>,
}

impl Role {
    /// A hook that is a Namespace or a CRD is applied like any other object, and is never deleted and created again.
    pub fn of(object: &Value, is_from_chart: bool) -> Self {
        let kind = GroupKind::of(object);
        let hook = match Hook::own(object) {
            // Unless it must come first, a hook that lasts is an object like any other.
            Some(own) => (own.has_event("pre") || !own.is_lasting(&kind)).then_some(own),
            None => Hook::of_chart(object).filter(|_| is_from_chart),
        };
        if let Some(hook) = hook.filter(|_| !kind.is_foundation() && Marks::of(object).apply != ApplyMode::Never) {
            return Self::Hook(hook.into());
        }
        match kind.as_str() {
            GroupKind::CRD => {
                let served = object.list("/spec/versions").iter().filter(|version| version["served"] == true);
                Self::Defines(Box::new(Definition {
                    kind: GroupKind::new(object.text("/spec/group"), object.text("/spec/names/kind")),
                    is_namespaced: object.text("/spec/scope") != "Cluster",
                    served_versions: served.map(|version| version.text("/name").into()).collect(),
                }))
            }
            "HorizontalPodAutoscaler.autoscaling" | "ScaledObject.keda.sh" => {
                let target = object.at("/spec/scaleTargetRef");
                let kind = match (target.has("/apiVersion"), target["kind"].as_str()) {
                    (true, Some(_)) => GroupKind::of(target),
                    (_, kind) => GroupKind::new("apps", kind.unwrap_or("Deployment")),
                };
                Self::Scales(ObjectId::new(kind, object.text("/metadata/namespace"), target.text("/name")).into())
            }
            _ => Self::Plain,
        }
    }
}

impl Entry {
    pub fn new(object: &Value, role: Role) -> Self {
        let version = interned(object.text("/apiVersion").rsplit('/').next().unwrap_or_default());
        let mut marks = Marks::of(object);
        if !matches!(role, Role::Hook(_)) && Hook::own(object).is_some_and(|it| !it.has_event("sync")) {
            marks.wave = LAST_WAVE;
        }
        Self { id: ObjectId::of(object), version, digest: Digest::of(object), role, marks }
    }

    /// Whether it is kept in the cluster as it is declared.
    pub fn is_lasting(&self) -> bool {
        self.marks.apply != ApplyMode::Never && self.hook().is_none_or(|hook| hook.is_lasting(&self.id.kind))
    }

    /// None for what goes before every wave.
    pub fn wave(&self) -> Option<i32> {
        let is_in_wave = self.hook().is_none_or(|hook| hook.runs(HookPhase::During, HookEvent::Sync));
        (is_in_wave && !self.id.kind.is_foundation() && self.marks.apply != ApplyMode::Never).then_some(self.marks.wave)
    }

    pub fn own_hook(&self) -> Option<&Hook> {
        self.hook().filter(|hook| hook.is_own)
    }

    pub fn hook(&self) -> Option<&Hook> {
        if let Role::Hook(hook) = &self.role { Some(hook) } else { None }
    }

    pub fn definition(&self) -> Option<&Definition> {
        if let Role::Defines(definition) = &self.role { Some(definition) } else { None }
    }

    /// Removes the namespace if the object is cluster-scoped. Every manifest is stored with a namespace, because a
    /// kind's scope may become known only later.
    pub fn scoped(&self, mut manifest: Value) -> Value {
        if self.id.namespace.is_empty() {
            remove_pointer(&mut manifest, "/metadata/namespace");
        } else {
            set_pointer(&mut manifest, "/metadata/namespace", (*self.id.namespace).into());
        }
        manifest
    }
}

impl Content {
    /// The entries that stay in the cluster, with their positions.
    pub fn lasting(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.entries.iter().enumerate().filter(|(_, entry)| entry.is_lasting())
    }

    /// The lowest wave above `wave`.
    pub fn wave_after(&self, wave: i32) -> Option<i32> {
        self.entries.iter().filter_map(Entry::wave).filter(|other| *other > wave).min()
    }

    /// None if it is all applied at once.
    pub fn first_wave(&self) -> Option<i32> {
        // What is adopted runs already, and a later wave must not be left with no manager.
        let first = self.entries.iter().filter_map(Entry::wave).min().filter(|_| self.adoption.is_none())?;
        let has_sync_hook = self.entries.iter().any(|entry| entry.hook().is_some() && entry.wave().is_some());
        (has_sync_hook || self.wave_after(first).is_some()).then_some(first)
    }

    pub fn has_own_hooks(&self) -> bool {
        self.entries.iter().any(|entry| entry.own_hook().is_some())
    }

    /// A copy in which cluster-scoped objects have lost their namespace, if any had one.
    pub fn rescoped(&self, is_cluster_scoped: impl Fn(&GroupKind) -> bool) -> Option<Self> {
        let is_wrong = |entry: &Entry| !entry.id.namespace.is_empty() && is_cluster_scoped(&entry.id.kind);
        let mut copy = self.entries.iter().any(is_wrong).then(|| self.clone())?;
        copy.entries
            .iter_mut()
            .filter(|entry| is_wrong(entry))
            .for_each(|entry| entry.id = entry.id.without_namespace());
        Some(copy)
    }

    pub fn is_provisional(&self) -> bool {
        self.chart.as_ref().is_some_and(|chart| chart.is_provisional)
    }

    pub fn follows_a_source(&self) -> bool {
        self.trace.pins.iter().any(|pinned| pinned.followed)
    }

    /// What Helm's hooks, and any delete hooks, belong to.
    pub fn release(&self) -> Option<Digest> {
        let own = || self.has_own_hooks().then_some(self.digest);
        self.chart.as_ref().map(|chart| chart.release).or_else(own)
    }

    pub fn sources(&self) -> Vec<String> {
        self.trace.pins.iter().map(Pinned::describe).collect()
    }
}
