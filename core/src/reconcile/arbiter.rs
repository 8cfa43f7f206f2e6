//! Whether an app may be written, and which of its proposals go ahead.

use std::mem::discriminant;

use super::gates;
use super::gates::Answer;
use super::proposal::{Action, Blocker, Intent, Proposal};
use super::view::AppView;
use super::world::{Desired, Edit, Lane, Role, StepKind};
use crate::status::{Problem, Reason};
use crate::step::Step;

/// What may be done to an app now.
pub enum Access {
    /// The app's target may be rolled out. Under a rollback, the target is the restored revision and not git's.
    Change,
    /// What is live is still repaired, but nothing new is applied.
    Repair(Wait),
    ReadOnly(Stop),
}

pub enum Wait {
    Render,
    Gate(Blocker),
    Needs(Blocker),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// This process is not the app's writer.
    Reader,
    /// The Lease has lapsed, or the process is ending.
    Paused,
    Suspended,
}

/// The only place that decides whether an app may be written.
pub fn access(view: &AppView) -> Access {
    let (process, app, record) = (&view.world.process, view.app, &view.app.record);
    if !view.is_writer() {
        return Access::ReadOnly(Stop::Reader);
    }
    if process.is_lease_lapsed || process.is_closing {
        return Access::ReadOnly(Stop::Paused);
    }
    if view.is_suspended() {
        return Access::ReadOnly(Stop::Suspended);
    }
    if app.is_rendering {
        return Access::Repair(Wait::Render);
    }
    // Going back to the current content would forget the hooks that have begun, and so run them again.
    if record.next.is_some()
        && record.rollback.is_none()
        && !app.is_removed()
        && (view.is_without_git() || matches!(app.desired, Desired::Faulty(..)))
    {
        let problem = Problem::new(Reason::NotReady, "its hooks wait for the repository");
        return Access::Repair(Wait::Gate(Blocker::waiting(problem)));
    }
    // A rollback passes every gate, and so does content that the record already has as current.
    if record.rollback.is_some() || !view.has_new_target() {
        return Access::Change;
    }
    let wait = gates::requirements(view).map(Wait::Gate).or_else(|| gates::needs(view).map(Wait::Needs));
    wait.map_or(Access::Change, Access::Repair)
}

/// The gates' answer to the change that git asks for, and the edit that enforces it. That edit has the highest rank, so
/// nothing acts on a change that a gate holds back.
pub fn admit(view: &AppView) -> (Answer, Option<Proposal>) {
    let answer = gates::admission(view);
    let proposal = gates::end_pauses(view).or_else(|| gates::propose(view, &answer));
    (answer, proposal)
}

/// The least access that an intent needs.
#[derive(Clone, Copy)]
enum Need {
    Read,
    /// To store the record as it is.
    Lease,
    /// To change the record.
    Record,
    Repair,
    Change,
}

/// Every intent, with the most urgent first.
const RANKS: [(Intent, Need); 15] = [
    (Intent::PassGates, Need::Record),
    (Intent::TakeInGit, Need::Record),
    (Intent::RecordOutcome, Need::Record),
    (Intent::RunFailureHooks, Need::Repair),
    (Intent::RollOut, Need::Change),
    (Intent::ApplyFoundations, Need::Repair),
    (Intent::Judge, Need::Repair),
    (Intent::Repair, Need::Repair),
    (Intent::ReleaseTtl, Need::Repair),
    // The deletion policy has its own reasons to wait, which a person may waive.
    (Intent::Prune, Need::Repair),
    (Intent::ListKept, Need::Record),
    (Intent::Forget, Need::Record),
    (Intent::RecordObstacle, Need::Record),
    (Intent::Read, Need::Read),
    (Intent::Save, Need::Lease),
];

fn permits(view: &AppView, access: &Access, need: Need) -> bool {
    match (need, access) {
        (Need::Read, _) => !view.world.process.is_closing,
        (Need::Lease, _) => view.world.role == Role::Writer && !view.world.process.is_lease_lapsed,
        (Need::Record, Access::ReadOnly(stop)) => *stop == Stop::Suspended,
        (Need::Repair | Need::Change, Access::ReadOnly(_)) | (Need::Change, Access::Repair(_)) => false,
        (Need::Record | Need::Repair | Need::Change, _) => true,
    }
}

#[derive(Default)]
pub struct Choice {
    /// At most one for each lane.
    pub steps: Vec<Step>,
    /// Every step that is wanted, now or later. The errors of all other steps are dropped.
    pub wanted: Vec<StepKind>,
    /// Writes that are under way must be withdrawn.
    pub cancels_writes: bool,
    /// An edit waits for a step to end.
    pub has_waiting_edit: bool,
    /// An edit, or a step other than a diagnosis, is to be done now or later.
    pub has_work: bool,
}

/// An `Err` is an edit to make before anything else.
pub fn choose(view: &AppView, access: &Access, proposals: impl Iterator<Item = Proposal>) -> Result<Choice, Edit> {
    let rank = |proposal: Proposal| {
        let (rank, (_, need)) = RANKS.iter().enumerate().find(|(_, (intent, _))| *intent == proposal.intent)?;
        permits(view, access, *need).then_some((rank, proposal.action))
    };
    let mut actions: Vec<(usize, Action)> = proposals.filter_map(rank).collect();
    actions.sort_by_key(|(rank, _)| *rank);
    let cancels_writes = matches!(access, Access::ReadOnly(Stop::Suspended)) && !view.is_forgotten();
    let (mut choice, mut steps) = (Choice { cancels_writes, ..Choice::default() }, Vec::new());
    for (_, action) in actions {
        match action {
            Action::Edit(edit) if may_edit(view, &edit) => return Err(edit),
            Action::Edit(_) => (choice.has_waiting_edit, choice.has_work) = (true, true),
            Action::Step(step) => steps.push(step),
        }
    }
    choice.wanted = steps.iter().map(discriminant).collect();
    choice.has_work |= steps.iter().any(|step| Lane::of(step) != Lane::Diagnose);
    steps.retain(|step| view.app.lanes.error_of(step).is_none_or(|error| view.has_passed(error.at, error.pause())));
    for lane in Lane::ALL {
        let Some(step) = steps.iter().position(|step| Lane::of(step) == lane).map(|index| steps.remove(index)) else {
            continue;
        };
        if may_start(view, &choice, &step) {
            choice.steps.push(step);
        }
    }
    Ok(choice)
}

fn may_edit(view: &AppView, edit: &Edit) -> bool {
    let lanes = &view.app.lanes;
    let waits_for_change = edit.conflicts_with_change_lane() && lanes.is_busy(Lane::Change);
    !waits_for_change && !edit.objects().into_iter().any(|id| lanes.is_writing(id))
}

fn may_start(view: &AppView, choice: &Choice, step: &Step) -> bool {
    let (lanes, lane) = (&view.app.lanes, Lane::of(step));
    if lanes.is_busy(lane) {
        return false;
    }
    let (writes, chosen) = (step.writes(), choice.steps.iter().flat_map(Step::writes).collect::<Vec<_>>());
    let is_free = !writes.iter().any(|id| lanes.is_writing(id) || chosen.contains(id));
    match step {
        Step::Erase => !lanes.may_be_writing(),
        // A repair may make the object again just after the check has found it gone.
        Step::CheckDelete(pruning) if pruning.deletions.iter().any(|it| lanes.is_writing(&it.id)) => false,
        // The record lists an object before it is written, so that a crash leaves no orphan.
        _ if lane == Lane::Change => {
            is_free && !choice.has_waiting_edit && (writes.is_empty() || !view.app.saving.is_urgent())
        }
        _ => is_free,
    }
}
