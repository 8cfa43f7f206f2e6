//! What an assessment finds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::deletion::Deletion;
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::world::{PodWatch, WatchState, World};
use crate::record::{Content, Outcome};
use crate::status::{Problem, Reason};
use crate::step::ObjectTask;
use crate::time::Instant;

/// A reason that an app is not Healthy.
#[derive(Clone, Debug)]
pub struct Concern {
    pub problem: Problem,
    pub is_failing: bool,
    /// Waiting will not help.
    pub is_final: bool,
    /// The failure has repeated often enough to justify a rollback before the timeout.
    pub is_persistent: bool,
}

impl Concern {
    pub fn waiting(problem: Problem) -> Self {
        Self { problem, is_failing: false, is_final: false, is_persistent: false }
    }

    pub fn failing(problem: Problem) -> Self {
        Self { is_failing: true, ..Self::waiting(problem) }
    }

    pub fn failed(problem: Problem) -> Self {
        Self { is_final: true, ..Self::failing(problem) }
    }
}

#[derive(Default)]
pub struct Assessment {
    /// What keeps the current content from being Healthy.
    pub concerns: Vec<Concern>,
    pub notes: Vec<String>,
    /// How many objects say nothing of their health.
    pub unverified: usize,
    /// Objects with no status, of kinds that may or may not have a controller.
    pub without_status: Vec<ObjectId>,
    /// Since when the app has waited only for the objects in `without_status`.
    pub awaiting_status_since: Option<Instant>,
    /// A kind in `without_status` whose wait for a first status has run out.
    pub silent_kind: Option<GroupKind>,
    /// What must be found out before the app can be called Healthy.
    pub pending_check: Option<String>,
    /// The concerns of the hooks that the record says are running.
    pub hooks: BTreeMap<ObjectId, Concern>,
    /// A CRD that has been applied for the target, and that the server will not serve.
    pub failing_crd: Option<Problem>,
    /// Jobs and Pods whose outcome is not on record yet.
    pub finished: Vec<(ObjectId, Outcome)>,
    /// Objects of the current content that may have drifted.
    pub to_verify: Vec<ObjectTask>,
    /// Objects whose change is postponed and that may have drifted, with the content that they are repaired to.
    pub postponed: Option<(Arc<Content>, Vec<ObjectTask>)>,
    pub to_diagnose: BTreeSet<ObjectId>,
    pub pods: Vec<PodWatch>,
    /// Pods that keep a StatefulSet from its newest revision.
    pub stuck_pods: Vec<Deletion>,
    /// The positions of the objects that caused a finding or a trigger. A focused decision looks at these again.
    pub to_recheck: Vec<usize>,
    pub(super) pending_checks: usize,
}

impl Assessment {
    /// All that has been applied so far is healthy.
    pub fn is_well(&self) -> bool {
        self.concerns.is_empty() && self.pending_check.is_none()
    }

    /// `what` completes a sentence whose subject is the object.
    pub fn pending_check(&mut self, id: &ObjectId, what: &str) {
        self.pending_check.get_or_insert_with(|| format!("{} {what}", id.spoken()));
        self.pending_checks += 1;
    }

    /// Counts the findings, so that a caller can tell whether an object added any.
    pub(super) fn findings(&self) -> usize {
        let said =
            self.concerns.len() + self.notes.len() + self.unverified + self.without_status.len() + self.pending_checks;
        let to_do = self.finished.len() + self.to_verify.len() + self.to_diagnose.len() + self.stuck_pods.len();
        said + to_do + self.pods.len()
    }
}

/// Why the cached state of an object may be out of date. A list that is still under way is not a failure.
pub fn watch_concern(world: &World, id: &ObjectId) -> Option<Concern> {
    let problem = |reason: Reason, message: &str| Problem::new(reason, message).about(id);
    Some(match world.live.state(&id.kind) {
        Some(WatchState::Current) => return None,
        None | Some(WatchState::Relisting) => Concern::waiting(problem(Reason::NotReady, "its kind is being listed")),
        Some(WatchState::Failed(why)) => {
            Concern::failing(problem(Reason::ApiUnavailable, &format!("its kind cannot be listed: {why}")))
        }
        Some(WatchState::Forbidden(why)) => {
            Concern::failed(problem(Reason::Rejected, why).with_hint("grant trueup that verb on that resource"))
        }
    })
}
