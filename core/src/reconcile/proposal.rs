//! The edits and steps that the parts of a decision propose to the arbiter. A proposal does nothing until chosen.

use super::world::Edit;
use crate::record::Obstacle;
use crate::status::{Problem, Reason, State};
use crate::step::Step;

pub enum Action {
    Edit(Edit),
    Step(Step),
}

/// What an action is for. The arbiter's table ranks these, and says what access each needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    /// Withhold a change, or let it through.
    PassGates,
    TakeInGit,
    RecordOutcome,
    RunFailureHooks,
    RollOut,
    /// Namespaces and CRDs that other apps wait for.
    ApplyFoundations,
    /// Prove the current revision, or roll it back.
    Judge,
    Repair,
    ReleaseTtl,
    Prune,
    ListKept,
    Forget,
    RecordObstacle,
    Read,
    Save,
}

pub struct Proposal {
    pub intent: Intent,
    pub action: Action,
}

impl Intent {
    pub fn edit(self, edit: Edit) -> Option<Proposal> {
        Some(Proposal { intent: self, action: Action::Edit(edit) })
    }

    pub fn step(self, step: Step) -> Option<Proposal> {
        Some(Proposal { intent: self, action: Action::Step(step) })
    }
}

/// Why what should be live is not all applied.
#[derive(Clone, Debug)]
pub struct Blocker {
    pub obstacle: Obstacle,
    /// The blocker is likely to end in a moment, and so is not worth recording.
    pub is_transient: bool,
}

impl Blocker {
    pub fn recorded(obstacle: Obstacle) -> Self {
        Self { obstacle, is_transient: false }
    }

    pub fn blocked(problem: Problem, is_final: bool) -> Self {
        Self::recorded(Obstacle { state: State::Blocked, problem, is_final })
    }

    pub fn waiting(problem: Problem) -> Self {
        Self::recorded(Obstacle { state: State::Progressing, problem, is_final: false })
    }

    pub fn working(what: &str) -> Self {
        Self { is_transient: true, ..Self::waiting(Problem::new(Reason::NotReady, what)) }
    }

    /// Whether the blocker comes from the app's `needs`, rather than from one object's wait for another app.
    pub fn is_needs(&self) -> bool {
        self.obstacle.problem.reason == Reason::WaitingForApp && self.obstacle.problem.object.is_none()
    }
}

/// Where unfinished work stands.
pub struct Progress {
    pub blocker: Blocker,
    /// None while there is only waiting to do.
    pub next: Option<Action>,
}

impl Progress {
    pub fn blocked(blocker: Blocker) -> Self {
        Self { blocker, next: None }
    }

    pub fn working(what: &str, next: Option<Action>) -> Self {
        Self { blocker: Blocker::working(what), next }
    }
}
