//! The steps that an app has under way, and what is left to save.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use crate::api::Cancellation;
use crate::manifest::ObjectId;
use crate::status::Problem;
use crate::step::Step;
use crate::time::{Instant, backoff};

/// Each lane runs one step at a time, so a slow rollout delays no repair and no save.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Change,
    Repair,
    Save,
    Diagnose,
}

impl Lane {
    pub const ALL: [Self; 4] = [Self::Change, Self::Repair, Self::Save, Self::Diagnose];

    pub fn of(step: &Step) -> Self {
        match step {
            Step::Verify(_) => Self::Repair,
            Step::Save | Step::Erase => Self::Save,
            Step::Diagnose(_) => Self::Diagnose,
            _ => Self::Change,
        }
    }
}

/// Each kind of step backs off by itself, so one that keeps failing starves no other.
pub type StepKind = Discriminant<Step>;

pub struct Running {
    kind: StepKind,
    pub since: Instant,
    /// The objects that the step may write. No other lane touches them.
    pub writes: Vec<ObjectId>,
    pub may_delete: bool,
    pub cancellation: Cancellation,
}

/// Failures in a row that say nothing of the app, such as lost connections.
pub struct TransientError {
    lane: Lane,
    kind: StepKind,
    pub problem: Problem,
    /// When the first failure came, and the last.
    since: Instant,
    pub at: Instant,
    pub count: u32,
}

impl TransientError {
    pub fn pause(&self) -> Duration {
        backoff(Duration::from_millis(200), self.count, Duration::from_secs(15))
    }
}

#[derive(Default)]
pub struct Lanes {
    running: [Option<Box<Running>>; 4],
    errors: Vec<TransientError>,
}

impl Lanes {
    pub fn running(&self, lane: Lane) -> Option<&Running> {
        self.running[lane as usize].as_deref()
    }

    pub fn is_busy(&self, lane: Lane) -> bool {
        self.running(lane).is_some()
    }

    /// Whether a step may be writing the app's objects.
    pub fn may_be_writing(&self) -> bool {
        self.is_busy(Lane::Change) || self.is_busy(Lane::Repair)
    }

    pub fn is_writing(&self, id: &ObjectId) -> bool {
        self.running.iter().flatten().any(|running| running.writes.contains(id))
    }

    pub fn error_of(&self, step: &Step) -> Option<&TransientError> {
        self.errors.iter().find(|error| error.kind == discriminant(step))
    }

    /// The repeated error that has lasted longest in these lanes. Two that are tried in turns keep their order.
    pub fn worst_error(&self, lanes: &[Lane]) -> Option<&TransientError> {
        let errors = self.errors.iter().filter(|error| lanes.contains(&error.lane));
        errors.min_by_key(|error| (error.count == 1, error.since, error.lane))
    }

    pub fn has_failed(&self, times: u32) -> bool {
        self.errors.iter().any(|error| error.count >= times)
    }

    pub fn has_error(&self) -> bool {
        !self.errors.is_empty()
    }

    /// Forgets the errors of steps that are neither `wanted` nor running. Says whether there were any.
    pub fn clear_errors_but(&mut self, wanted: &[StepKind]) -> bool {
        let is_running = |kind: StepKind| self.running.iter().flatten().any(|running| running.kind == kind);
        self.errors.extract_if(.., |error| !wanted.contains(&error.kind) && !is_running(error.kind)).count() > 0
    }

    pub fn start(&mut self, step: &Step, now: Instant) -> Cancellation {
        let cancellation = Cancellation::default();
        let running = Running {
            kind: discriminant(step),
            since: now,
            writes: step.writes(),
            may_delete: step.may_delete(),
            cancellation: cancellation.clone(),
        };
        self.running[Lane::of(step) as usize] = Some(Box::new(running));
        cancellation
    }

    /// Frees the lane, and records and gives the step's error. A cancelled step's error is ignored.
    pub fn finish(&mut self, lane: Lane, error: Option<Problem>, now: Instant) -> Option<&Problem> {
        let Running { kind, cancellation, .. } = *self.running[lane as usize].take()?;
        let earlier = self.errors.extract_if(.., |error| error.kind == kind).last();
        let (since, count) = earlier.map_or((now, 1), |earlier| (earlier.since, earlier.count + 1));
        let problem = error.filter(|_| !cancellation.is_cancelled())?;
        self.errors.push(TransientError { lane, kind, problem, since, at: now, count });
        self.errors.last().map(|error| &error.problem)
    }

    /// Whether the change lane's step has been cancelled, but has not ended yet.
    pub fn is_change_cancelled(&self) -> bool {
        self.running(Lane::Change).is_some_and(|running| running.cancellation.is_cancelled())
    }

    pub fn cancel_change(&self) {
        self.running(Lane::Change).into_iter().for_each(|running| running.cancellation.cancel());
    }

    pub fn cancel_repair(&self) {
        self.running(Lane::Repair).into_iter().for_each(|running| running.cancellation.cancel());
    }

    /// Withdraws the writes to the app's objects that have not been sent yet.
    pub fn cancel(&self, pick: impl Fn(&Running) -> bool) {
        let writers = [Lane::Change, Lane::Repair].into_iter().filter_map(|lane| self.running(lane));
        writers.filter(|running| pick(running)).for_each(|running| running.cancellation.cancel());
    }
}

/// Counts changes to the record, so that a change made during a save is not mistaken for saved.
#[derive(Default)]
pub struct Saving {
    pub changes: u64,
    saved: u64,
    urgent: u64,
    /// When the oldest unsaved change was made.
    pub since: Instant,
}

impl Saving {
    /// The change lane writes no object until an urgent change is saved.
    pub fn touch(&mut self, is_urgent: bool, now: Instant) {
        if self.is_clean() {
            self.since = now;
        }
        self.changes += 1;
        if is_urgent {
            self.urgent = self.changes;
        }
    }

    pub fn done(&mut self, changes: u64, now: Instant) {
        (self.saved, self.since) = (changes, now);
    }

    pub fn is_clean(&self) -> bool {
        self.saved == self.changes
    }

    pub fn is_urgent(&self) -> bool {
        self.saved < self.urgent
    }
}
