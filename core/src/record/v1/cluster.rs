use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::convert::list;
use super::id::{Id, Kind};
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
            is_suspended,
            abandoned,
            notes,
            written_kinds,
            untracked,
        } = record;
        Self {
            cluster: cluster.clone(),
            repository: repository.clone(),
            revision: revision.clone(),
            proved: proved.clone(),
            unproved: unproved.clone(),
            promoted: promoted.clone(),
            is_suspended: *is_suspended,
            abandoned: abandoned.clone(),
            notes: notes.clone(),
            written_kinds: list(written_kinds),
            untracked: list(untracked),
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
            abandoned,
            notes,
            written_kinds,
            untracked,
        } = record;
        Self {
            cluster,
            repository,
            revision,
            proved,
            unproved,
            promoted,
            is_suspended,
            abandoned,
            notes: list(notes),
            written_kinds: written_kinds.into_iter().map(Into::into).collect(),
            untracked: untracked.into_iter().map(Into::into).collect(),
        }
    }
}
