//! Why an app's target is not all applied. The writer records this, so that a reader comes to the same verdict.

use super::timeout::{is_late, lateness};
use crate::reconcile::phase::Phase;
use crate::reconcile::proposal::Hold;
use crate::reconcile::view::AppView;
use crate::reconcile::world::{Desired, Lane};
use crate::status::{Problem, Reason, State};

pub fn hold_of(view: &AppView, phase: &Phase) -> Option<Hold> {
    let own = match phase {
        Phase::Rendering => return Some(Hold::working("it is being rendered")),
        // This shows only for an app that has come back to git. It is applied afresh once its objects are released.
        Phase::Forgetting => return Some(Hold::working("it is being forgotten")),
        Phase::AwaitingInstall => return None,
        Phase::Suspended => {
            let problem =
                Problem::new(Reason::NotReady, "it changed in git while suspended, and that is not applied yet");
            (!view.app.is_up_to_date()).then(|| Hold::waiting(problem))
        }
        Phase::Waiting(hold) => Some(hold.clone()),
        Phase::RollingOut(stage, _) if stage.awaits_health() => None,
        Phase::RollingOut(_, progress) => Some(progress.hold.clone()),
        Phase::AwaitingHealth | Phase::Proven | Phase::Removing => None,
    };
    let hold = if view.is_writer() { from_git(view, phase, own.is_some()).or(own) } else { own };
    let is_only_waiting = hold.as_ref().is_none_or(|hold| hold.obstacle.state == State::Progressing);
    match view.app.lanes.worst_error(&[Lane::Change, Lane::Repair]).filter(|error| error.count > 1 && is_only_waiting) {
        Some(error) => Some(once_late(view, Hold::waiting(error.problem.clone()), State::Degraded)),
        None if is_only_waiting && view.has_new_target() && !view.is_suspended() => {
            hold.map(|it| once_late(view, it, State::Blocked))
        }
        // A reader does not know since when a proven app has waited.
        None if is_only_waiting && matches!(phase, Phase::RollingOut(..)) && view.app.record.is_proven => {
            hold.map(|hold| {
                let mut late = hold.clone();
                late.obstacle.problem.evidence.push(lateness(view));
                Some(once_late(view, late, State::Degraded))
                    .filter(|it| it.obstacle.state == State::Degraded)
                    .unwrap_or(hold)
            })
        }
        None => hold,
    }
}

/// The fault in git or, where git has not been read, the obstacle that the last writer found.
fn from_git(view: &AppView, phase: &Phase, is_held: bool) -> Option<Hold> {
    let (app, record, is_suspended) = (view.app, &view.app.record, matches!(phase, Phase::Suspended));
    match &app.desired {
        _ if record.rollback.is_some() && !is_suspended => None,
        Desired::Faulty(problem, _) => Some(Hold::blocked((**problem).clone(), true)),
        // The obstacle may be about content that this process has never seen, so it stays. An outage is detected
        // afresh.
        Desired::Unknown => {
            let obstacle = record.obstacle.clone()?;
            let is_outage = obstacle.problem.reason == Reason::ApiUnavailable && obstacle.state != State::Blocked;
            let stands = is_held || obstacle.problem.object.is_none() || obstacle.state == State::Blocked;
            (is_suspended || stands && !is_outage).then(|| Hold::recorded(obstacle))
        }
        Desired::Content(_) | Desired::Removed => None,
    }
}

/// A wait takes on `state` once the app's timeout has passed, and keeps it through a restart.
fn once_late(view: &AppView, mut hold: Hold, state: State) -> Hold {
    let was_late =
        view.app.record.obstacle.as_ref().is_some_and(|it| it.state == state && it.problem == hold.obstacle.problem);
    if !hold.is_transient && (was_late || is_late(view)) {
        hold.obstacle.state = state;
    }
    hold
}
