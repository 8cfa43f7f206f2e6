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
    /// It has happened often enough to be no accident.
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
    /// Of the current content.
    pub concerns: Vec<Concern>,
    pub notes: Vec<String>,
    /// How many objects say nothing of their health.
    pub unverified: usize,
    /// Objects with no status, of kinds that may or may not have a controller.
    pub unheard: Vec<ObjectId>,
    /// Since when they are all that the app waits for.
    pub listening_since: Option<Instant>,
    /// A kind of theirs that has had its time.
    pub silent_kind: Option<GroupKind>,
    /// What must be found out before the app can be called Healthy.
    pub pending_check: Option<String>,
    /// Of the hooks that the record says are running.
    pub hooks: BTreeMap<ObjectId, Concern>,
    /// A CRD that has been applied for the target, and that the server will not serve.
    pub failing_crd: Option<Problem>,
    /// Jobs and Pods whose outcome is not on record yet.
    pub finished: Vec<(ObjectId, Outcome)>,
    /// Objects of the current content that may have drifted.
    pub to_verify: Vec<ObjectTask>,
    /// The same for objects that must stay as this content left them.
    pub postponed: Option<(Arc<Content>, Vec<ObjectTask>)>,
    pub to_diagnose: BTreeSet<ObjectId>,
    pub pods: Vec<PodWatch>,
    /// Pods that keep a StatefulSet from its newest revision.
    pub stuck_pods: Vec<Deletion>,
    /// The positions of the objects that gave rise to any of this, or to a trigger.
    pub noteworthy: Vec<usize>,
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

    /// It grows with all that an object can add to the assessment.
    pub(super) fn findings(&self) -> usize {
        let said = self.concerns.len() + self.notes.len() + self.unverified + self.unheard.len() + self.pending_checks;
        let to_do = self.finished.len() + self.to_verify.len() + self.to_diagnose.len() + self.stuck_pods.len();
        said + to_do + self.pods.len()
    }
}

/// Why what is known of an object may be out of date. It is not failing while its kind is only being listed.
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
