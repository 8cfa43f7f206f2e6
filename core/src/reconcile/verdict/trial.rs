//! A revision is proved once it is all applied and Healthy. One that fails first may be rolled back.

use super::cause::cause;
use super::judge::Verdict;
use super::timeout::is_late;
use crate::reconcile::assess::Assessment;
use crate::reconcile::phase::Phase;
use crate::reconcile::proposal::{Intent, Proposal};
use crate::reconcile::rollout::Stage;
use crate::reconcile::view::AppView;
use crate::reconcile::world::Edit;
use crate::record::{HookEvent, HookPhase, HookRun};
use crate::spec::OnFailure;
use crate::status::{Problem, Reason, State};

fn is_unproven(view: &AppView, phase: &Phase, verdict: &Verdict) -> bool {
    matches!(phase, Phase::AwaitingHealth | Phase::RollingOut(..))
        && !view.has_new_target()
        && !view.app.record.is_proven
        && !verdict.is_undecided
}

/// Why the current content has failed, once that is certain.
fn failure(view: &AppView, phase: &Phase, health: &Assessment, verdict: &Verdict) -> Option<Problem> {
    if !is_unproven(view, phase, verdict) || view.app.record.rollback.is_some() || view.app.lanes.has_error() {
        return None;
    }
    verdict.report.as_ref().filter(|it| it.state == State::Degraded && it.reason != Some(Reason::Drifted))?;
    let cause = cause(view, verdict.blocker.as_ref(), health)?;
    // With no git, an object that is moving here looks as if both apps declared it.
    let may_be_moving = view.is_without_git()
        && cause.problem.reason == Reason::OwnedByAnotherApp
        && cause.problem.object.as_ref().is_some_and(|id| view.other_owner(id).is_some());
    let mut entries = view.app.record.current.iter().flat_map(|content| content.lasting());
    let needs_git = may_be_moving || entries.any(|(_, entry)| view.may_have_been_pruned(entry));
    (!needs_git && (cause.is_final || cause.is_persistent || is_late(view))).then_some(cause.problem)
}

/// Starts the `failure` hooks, once for each try at a revision.
pub fn note_failure(view: &AppView, phase: &Phase, health: &Assessment, verdict: &Verdict) -> Option<Proposal> {
    let record = &view.app.record;
    let may_fail = !matches!(phase, Phase::Proven) && record.failure().is_none();
    let content = view.running_content().filter(|it| may_fail && it.has_own_hooks())?;
    let has_failed = match (phase, &verdict.blocker) {
        (Phase::RollingOut(Stage::PreHooks, progress), Some(blocker)) => {
            let is_stuck = blocker.obstacle.state == State::Blocked && (blocker.obstacle.is_final || is_late(view));
            is_stuck && progress.next.is_none() && record.next.is_some() && record.rollback.is_none()
        }
        _ => failure(view, phase, health, verdict).is_some(),
    };
    let run = HookRun::new(content.digest, HookEvent::Failure, HookPhase::Post, view.now.wall);
    has_failed.then(|| Intent::RunFailureHooks.edit(Edit::StartFailureHooks(run)))?
}

pub fn prove_or_roll_back(view: &AppView, phase: &Phase, health: &Assessment, verdict: &Verdict) -> Option<Proposal> {
    if matches!(phase, Phase::AwaitingHealth) && is_unproven(view, phase, verdict) && health.concerns.is_empty() {
        return Intent::Judge.edit(Edit::Prove);
    }
    let past = view.app.record.previous().filter(|_| view.app.settings().on_failure == OnFailure::Rollback)?;
    let cause = Box::new(view.masked(failure(view, phase, health, verdict)?));
    (!view.wants_masker()).then(|| Intent::Judge.edit(Edit::RollBack { to: past.content.clone(), cause }))?
}
