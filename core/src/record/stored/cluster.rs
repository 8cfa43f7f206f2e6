use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::controls::Controls;
use super::convert::list;
use super::id::{Id, Kind};
use super::waiting::Stamp;
use crate::manifest::Digest;
use crate::record;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterRecord {
    cluster: String,
    repository: Option<String>,
    revision: Option<String>,
    proved: Option<String>,
    unproved: BTreeSet<Arc<str>>,
    promoted: Option<String>,
    is_suspended: bool,
    abandoned: BTreeSet<Arc<str>>,
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    written_kinds: Vec<Kind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    untracked: Vec<Id>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    faults: BTreeMap<Arc<str>, RenderFault>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    silent_kinds: Vec<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    controls: Option<Controls>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    requests: Vec<Digest>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    accounted: BTreeMap<Arc<str>, Vec<Stamp>>,
}

#[derive(Serialize, Deserialize)]
pub struct RenderFault {
    inputs: Digest,
    departures: Vec<Id>,
}

impl From<&record::RenderFault> for RenderFault {
    fn from(fault: &record::RenderFault) -> Self {
        let record::RenderFault { inputs, departures } = fault;
        Self { inputs: *inputs, departures: list(departures) }
    }
}

impl From<RenderFault> for record::RenderFault {
    fn from(fault: RenderFault) -> Self {
        let RenderFault { inputs, departures } = fault;
        Self { inputs, departures: departures.into_iter().map(Into::into).collect() }
    }
}

impl From<&record::ClusterRecord> for ClusterRecord {
    fn from(record: &record::ClusterRecord) -> Self {
        let record::ClusterRecord {
            cluster,
            repository,
            revision,
            proved,
            unproved,
            promoted,
            abandoned,
            notes,
            written_kinds,
            untracked,
            faults,
            silent_kinds,
            controls,
            accounted,
        } = record;
        Self {
            cluster: cluster.clone(),
            repository: repository.clone(),
            revision: revision.clone(),
            proved: proved.clone(),
            unproved: unproved.clone(),
            promoted: promoted.clone(),
            is_suspended: controls.is_suspended(),
            controls: Controls::of(controls),
            requests: controls.marks.to_vec(),
            accounted: accounted.iter().map(|(name, stamps)| (name.clone(), list(stamps))).collect(),
            abandoned: abandoned.clone(),
            notes: notes.clone(),
            written_kinds: list(written_kinds),
            untracked: list(untracked),
            faults: faults.iter().map(|(app, fault)| (app.clone(), fault.into())).collect(),
            silent_kinds: list(silent_kinds),
        }
    }
}

impl From<ClusterRecord> for record::ClusterRecord {
    fn from(record: ClusterRecord) -> Self {
        let ClusterRecord {
            cluster,
            repository,
            revision,
            proved,
            unproved,
            promoted,
            is_suspended,
            requests,
            abandoned,
            notes,
            written_kinds,
            untracked,
            faults,
            silent_kinds,
            controls,
            accounted,
        } = record;
        Self {
            cluster,
            repository,
            revision,
            proved,
            unproved,
            promoted,
            controls: Controls::load(controls, is_suspended, requests),
            accounted: accounted.into_iter().map(|(name, stamps)| (name, list(stamps))).collect(),
            abandoned,
            notes: list(notes),
            written_kinds: written_kinds.into_iter().map(Into::into).collect(),
            untracked: untracked.into_iter().map(Into::into).collect(),
            faults: faults.into_iter().map(|(app, fault)| (app, fault.into())).collect(),
            silent_kinds: silent_kinds.into_iter().map(Into::into).collect(),
        }
    }
}
