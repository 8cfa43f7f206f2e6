use std::collections::{BTreeMap, BTreeSet};

use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use super::convert::{is_false, list, map, stored_enum, stored_struct};
use super::id::{Id, Kind};
use super::source::Pinned;
use crate::manifest::{Digest, interned, stages};
use crate::record;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Content {
    digest: Digest,
    revision: String,
    entries: Vec<Entry>,
    manifests: Packed,
    trace: Trace,
    chart: Option<ChartTrace>,
    #[serde(skip_serializing_if = "LiteMap::is_empty")]
    images: LiteMap<String, String>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    restarts: Option<Restarts>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adoption: Option<Adoption>,
}

#[derive(Serialize, Deserialize)]
struct Adoption {
    owners: Vec<Owner>,
    refusal: Option<String>,
}

stored_struct! { Owner for crate::manifest::Owner { kind: String, namespace: String, name: String } }

#[derive(Serialize, Deserialize)]
pub struct Restarts {
    salt: Digest,
    baselines: BTreeMap<Id, Digest>,
}

impl From<&record::Restarts> for Restarts {
    fn from(restarts: &record::Restarts) -> Self {
        let record::Restarts { salt, baselines } = restarts;
        Self { salt: *salt, baselines: baselines.iter().map(|(id, digest)| (id.into(), *digest)).collect() }
    }
}

impl From<Restarts> for record::Restarts {
    fn from(restarts: Restarts) -> Self {
        let Restarts { salt, baselines } = restarts;
        Self { salt, baselines: baselines.into_iter().map(|(id, digest)| (id.into(), digest)).collect() }
    }
}

impl From<&record::Content> for Content {
    fn from(content: &record::Content) -> Self {
        let record::Content {
            digest,
            revision,
            entries,
            manifests,
            trace,
            chart,
            images,
            warnings,
            restarts,
            adoption,
        } = content;
        Self {
            digest: *digest,
            revision: revision.clone(),
            entries: list(entries),
            manifests: manifests.into(),
            trace: trace.into(),
            chart: chart.as_deref().map(Into::into),
            images: images.iter().map(|(place, image)| (place.to_string(), image.to_string())).collect(),
            warnings: warnings.clone(),
            restarts: restarts.as_deref().map(Into::into),
            adoption: adoption.as_ref().map(|it| Adoption { owners: list(&it.owners), refusal: it.refusal.clone() }),
        }
    }
}

impl From<Content> for record::Content {
    fn from(content: Content) -> Self {
        let Content { digest, revision, entries, manifests, trace, chart, images, warnings, restarts, adoption } =
            content;
        Self {
            digest,
            revision,
            entries: list(entries),
            manifests: manifests.into(),
            trace: trace.into(),
            chart: chart.map(|it| Box::new(it.into())),
            images: map(images.len(), images.iter().map(|(place, image)| (interned(place), interned(image)))),
            warnings: list(warnings),
            restarts: restarts.map(|it| Box::new(it.into())),
            adoption: adoption
                .map(|Adoption { owners, refusal }| Box::new(record::Adoption { owners: list(owners), refusal })),
        }
    }
}

/// The manifests themselves are stored beside the record. Unlike the other keys, `has_secrets` is in snake case.
#[derive(Default, Serialize, Deserialize)]
pub struct Packed {
    digest: Digest,
    size: usize,
    has_secrets: bool,
}

impl From<&record::Packed> for Packed {
    fn from(packed: &record::Packed) -> Self {
        let record::Packed { digest, size, has_secrets, bytes: _ } = packed;
        Self { digest: *digest, size: *size, has_secrets: *has_secrets }
    }
}

impl From<Packed> for record::Packed {
    fn from(packed: Packed) -> Self {
        let Packed { digest, size, has_secrets } = packed;
        Self { digest, size, has_secrets, bytes: None }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    inputs: Digest,
    paths: Box<[String]>,
    vars: BTreeSet<String>,
    pins: Vec<Pinned>,
}

impl From<&record::Trace> for Trace {
    fn from(trace: &record::Trace) -> Self {
        let record::Trace { inputs, paths, vars, pins } = trace;
        Self {
            inputs: *inputs,
            paths: paths.iter().map(|it| it.to_string()).collect(),
            vars: vars.clone(),
            pins: list(pins),
        }
    }
}

impl From<Trace> for record::Trace {
    fn from(trace: Trace) -> Self {
        let Trace { inputs, paths, vars, pins } = trace;
        Self { inputs, paths: paths.iter().map(|it| interned(it)).collect(), vars, pins: list(pins) }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChartTrace {
    inputs: Digest,
    release: Digest,
    versions: BTreeMap<String, String>,
    values: BTreeMap<String, Digest>,
    is_upgrade: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    revisions: BTreeMap<String, u32>,
    groups: Option<BTreeSet<String>>,
    facts: Digest,
    is_provisional: bool,
}

impl From<&record::ChartTrace> for ChartTrace {
    fn from(trace: &record::ChartTrace) -> Self {
        let record::ChartTrace {
            inputs,
            release,
            versions,
            values,
            is_upgrade,
            revisions,
            groups,
            facts,
            is_provisional,
        } = trace;
        Self {
            inputs: *inputs,
            release: *release,
            versions: versions.clone(),
            values: values.clone(),
            is_upgrade: *is_upgrade,
            revisions: revisions.clone(),
            groups: groups.clone(),
            facts: *facts,
            is_provisional: *is_provisional,
        }
    }
}

impl From<ChartTrace> for record::ChartTrace {
    fn from(trace: ChartTrace) -> Self {
        let ChartTrace { inputs, release, versions, values, is_upgrade, revisions, groups, facts, is_provisional } =
            trace;
        Self { inputs, release, versions, values, is_upgrade, revisions, groups, facts, is_provisional }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    id: Id,
    version: String,
    digest: Digest,
    #[serde(default, skip_serializing_if = "Role::is_plain")]
    role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    marks: Option<Marks>,
}

impl From<&record::Entry> for Entry {
    fn from(entry: &record::Entry) -> Self {
        let record::Entry { id, version, digest, role, marks } = entry;
        Self {
            id: id.into(),
            version: version.to_string(),
            digest: *digest,
            role: role.into(),
            marks: (*marks != stages::Marks::default()).then(|| marks.into()),
        }
    }
}

impl From<Entry> for record::Entry {
    fn from(entry: Entry) -> Self {
        let Entry { id, version, digest, role, marks } = entry;
        Self {
            id: id.into(),
            version: interned(&version),
            digest,
            role: role.into(),
            marks: marks.map(Into::into).unwrap_or_default(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Marks {
    wave: i32,
    apply: ApplyMode,
    may_recreate: bool,
    awaits_kind: bool,
    is_pruned_last: bool,
}

stored_enum! {
    #[serde(rename_all = "lowercase")]
    ApplyMode for stages::ApplyMode { Always, Merge, Once, Never }
}

impl From<&stages::Marks> for Marks {
    fn from(marks: &stages::Marks) -> Self {
        let stages::Marks { wave, apply, may_recreate, awaits_kind, is_pruned_last } = *marks;
        Self { wave, apply: apply.into(), may_recreate, awaits_kind, is_pruned_last }
    }
}

impl From<Marks> for stages::Marks {
    fn from(marks: Marks) -> Self {
        let Marks { wave, apply, may_recreate, awaits_kind, is_pruned_last } = marks;
        Self { wave, apply: apply.into(), may_recreate, awaits_kind, is_pruned_last }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    #[default]
    Plain,
    Implied,
    Hook(Box<Hook>),
    Defines(Box<Definition>),
    Scales(Id),
}

impl From<&record::Role> for Role {
    fn from(role: &record::Role) -> Self {
        match role {
            record::Role::Plain => Self::Plain,
            record::Role::Implied => Self::Implied,
            record::Role::Hook(hook) => Self::Hook(Box::new(hook.as_ref().into())),
            record::Role::Defines(definition) => Self::Defines(Box::new(definition.as_ref().into())),
            record::Role::Scales(target) => Self::Scales(target.as_ref().into()),
        }
    }
}

impl From<Role> for record::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Plain => Self::Plain,
            Role::Implied => Self::Implied,
            Role::Hook(hook) => Self::Hook(Box::new((*hook).into())),
            Role::Defines(definition) => Self::Defines(Box::new((*definition).into())),
            Role::Scales(target) => Self::Scales(Box::new(target.into())),
        }
    }
}

impl Role {
    fn is_plain(&self) -> bool {
        matches!(self, Self::Plain)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    events: Vec<String>,
    weight: i64,
    policies: Vec<String>,
    #[serde(default, skip_serializing_if = "is_false")]
    is_own: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    prerequisites: Vec<Id>,
}

impl From<&record::Hook> for Hook {
    fn from(hook: &record::Hook) -> Self {
        let record::Hook { events, weight, policies, is_own, prerequisites } = hook;
        Self {
            events: events.clone(),
            weight: *weight,
            policies: policies.clone(),
            is_own: *is_own,
            prerequisites: list(prerequisites),
        }
    }
}

impl From<Hook> for record::Hook {
    fn from(hook: Hook) -> Self {
        let Hook { events, weight, policies, is_own, prerequisites } = hook;
        Self { events: list(events), weight, policies: list(policies), is_own, prerequisites: list(prerequisites) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    kind: Kind,
    is_namespaced: bool,
    served_versions: Vec<String>,
}

impl From<&record::Definition> for Definition {
    fn from(definition: &record::Definition) -> Self {
        let record::Definition { kind, is_namespaced, served_versions } = definition;
        Self { kind: kind.into(), is_namespaced: *is_namespaced, served_versions: served_versions.clone() }
    }
}

impl From<Definition> for record::Definition {
    fn from(definition: Definition) -> Self {
        let Definition { kind, is_namespaced, served_versions } = definition;
        Self { kind: kind.into(), is_namespaced, served_versions: list(served_versions) }
    }
}
