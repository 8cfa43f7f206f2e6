//! What a step is asked to do.

use std::sync::Arc;
use std::time::Duration;

use crate::api::HealthPolicy;
use crate::deletion::Deletion;
use crate::manifest::stages::ApplyMode;
use crate::manifest::{Digest, Masker, ObjectId};
use crate::record::{Content, Entry};

/// A step handles at most this many objects, so that a newer commit never waits long.
pub const BATCH: usize = 200;

/// Work for one of an app's lanes.
#[derive(Debug)]
pub enum Step {
    Save,
    Erase,
    Preflight(Batch),
    Apply(Batch),
    /// Reads and dry-runs objects that may have drifted, and repairs those whose task allows it.
    Verify(Batch),
    /// Starts a hook, and annotates it with the digest that marks this run.
    StartHook(Batch, Digest),
    /// Gives Jobs their TTL. Each is named with its UID.
    ReleaseTtl(Vec<(ObjectId, String, i64)>),
    CheckDelete(Pruning),
    Delete(Pruning),
    Unlabel(Vec<ObjectId>),
    Diagnose(DiagnoseRequest),
}

impl Step {
    /// For logs.
    pub fn name(&self) -> String {
        match self {
            Self::Save => "save".into(),
            Self::Erase => "erase".into(),
            Self::Preflight(batch) => format!("preflight {}", batch.tasks.len()),
            Self::Apply(batch) => format!("apply {}", batch.tasks.len()),
            Self::Verify(batch) => format!("verify {}", batch.tasks.len()),
            Self::StartHook(..) => "start a hook".into(),
            Self::ReleaseTtl(jobs) => format!("release the TTL of {}", jobs.len()),
            Self::CheckDelete(pruning) => format!("check {} for deletion", pruning.deletions.len()),
            Self::Delete(pruning) => format!("delete {}", pruning.deletions.len()),
            Self::Unlabel(objects) => format!("unlabel {}", objects.len()),
            Self::Diagnose(request) => format!("diagnose {}", request.objects.len()),
        }
    }

    /// Whether it prunes, or may delete an object to make it again.
    pub fn may_delete(&self) -> bool {
        match self {
            Self::Delete(_) => true,
            Self::Apply(batch) => batch.tasks.iter().any(|task| task.method == Method::Recreate),
            Self::Verify(batch) | Self::StartHook(batch, _) => {
                batch.tasks.iter().any(|task| task.may_write && task.may_replace)
            }
            _ => false,
        }
    }

    /// The objects that it may write or delete.
    pub fn writes(&self) -> Vec<ObjectId> {
        match self {
            Self::Apply(batch) | Self::Verify(batch) | Self::StartHook(batch, _) => {
                batch.tasks.iter().filter(|task| task.may_write).map(|task| batch.entry(task).id.clone()).collect()
            }
            Self::ReleaseTtl(jobs) => jobs.iter().map(|(id, ..)| id.clone()).collect(),
            Self::Delete(pruning) => pruning.deletions.iter().map(|deletion| deletion.id.clone()).collect(),
            Self::Unlabel(objects) => objects.clone(),
            Self::Save | Self::Erase | Self::Preflight(_) | Self::CheckDelete(_) | Self::Diagnose(_) => Vec::new(),
        }
    }
}

#[derive(Debug)]
pub struct Batch {
    pub content: Arc<Content>,
    pub tasks: Vec<ObjectTask>,
    /// For `diff`: say how each object would change.
    pub explains: bool,
}

#[derive(Clone, Debug)]
pub struct ObjectTask {
    /// The object's position in the content's entries.
    pub index: usize,
    pub health_policy: HealthPolicy,
    /// JSON pointers to the fields that others may change.
    pub ignored: Vec<String>,
    pub scaling: Scaling,
    pub method: Method,
    pub mode: ApplyMode,
    /// No apply of ours is on record, so an earlier tool's fields are taken over too.
    pub is_adopting: bool,
    /// Leaves out a Job's TTL, so that the Job cannot vanish before its outcome is on record.
    pub withholds_ttl: bool,
    pub may_replace: bool,
    pub may_write: bool,
    /// The UID of a Job that exists. An apply that names it cannot make the Job again, however late it arrives.
    pub job_uid: Option<Box<str>>,
}

impl Batch {
    pub fn entry(&self, task: &ObjectTask) -> &Entry {
        &self.content.entries[task.index]
    }
}

/// When git's count of replicas applies, although `spec.replicas` is among the ignored fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    Never,
    /// A HorizontalPodAutoscaler does nothing while its target is at zero.
    ToOrFromZero,
    /// An automatic rollback must not scale a StatefulSet down if that deletes claims.
    UnlessClaimsAreLost,
}

/// What must be done before an apply, for it to succeed.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Method {
    #[default]
    Plain,
    /// First take over the fields of kubectl and earlier tools, and the unowned fields at these JSON pointers.
    TakeOver(Vec<String>),
    /// First restate `managedFields` in the manifest's version.
    Convert,
    Recreate,
}

#[derive(Debug)]
pub struct Pruning {
    pub deletions: Vec<Deletion>,
    /// Objects that would be gone by the time that these are deleted.
    pub leaving: Vec<ObjectId>,
}

/// A look at pods, events and logs.
#[derive(Debug)]
pub struct DiagnoseRequest {
    pub objects: Vec<(ObjectId, HealthPolicy)>,
    pub settle: Duration,
    /// Whose secrets to mask, newest first. A pod may print an earlier revision's.
    pub contents: Vec<Arc<Content>>,
    pub masker: Option<Arc<Masker>>,
}
