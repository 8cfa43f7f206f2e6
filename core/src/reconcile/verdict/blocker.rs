//! Why an app's target is not all applied. The writer records this, so that a reader comes to the same verdict.

use super::timeout::is_late;
use crate::reconcile::phase::Phase;
use crate::reconcile::proposal::Blocker;
use crate::reconcile::view::AppView;
use crate::reconcile::world::{Desired, Lane};
use crate::status::{Problem, Reason, State};

pub fn blocker_of(view: &AppView, phase: &Phase) -> Option<Blocker> {
    let own = match phase {
        Phase::Rendering => return Some(Blocker::working("it is being rendered")),
        // This shows only for an app that has come back to git. It is applied afresh once its objects are released.
        Phase::Forgetting => return Some(Blocker::working("it is being forgotten")),
        Phase::AwaitingInstall => return None,
        Phase::Suspended => {
            let problem =
                Problem::new(Reason::NotReady, "it changed in git while suspended, and that is not applied yet");
            (!view.app.is_up_to_date()).then(|| Blocker::waiting(problem))
        }
        Phase::Waiting(blocker) => Some(blocker.clone()),
        Phase::RollingOut(stage, _) if stage.awaits_health() => None,
        Phase::RollingOut(_, progress) => Some(progress.blocker.clone()),
        Phase::AwaitingHealth | Phase::Proven | Phase::Removing => None,
    };
    let blocker = if view.is_writer() { from_git(view, phase, own.is_some()).or(own) } else { own };
    let is_only_waiting = blocker.as_ref().is_none_or(|blocker| blocker.obstacle.state == State::Progressing);
    match view.app.lanes.worst_error(&[Lane::Change, Lane::Repair]).filter(|error| error.count > 1 && is_only_waiting) {
        Some(error) => Some(once_late(view, Blocker::waiting(error.problem.clone()), State::Degraded)),
        None if is_only_waiting && view.has_new_target() && !view.is_suspended() => {
            blocker.map(|it| once_late(view, it, State::Blocked))
        }
        None => blocker,
    }
}

/// The fault in git or, where git has not been read, the obstacle that the last writer found.
fn from_git(view: &AppView, phase: &Phase, is_blocked: bool) -> Option<Blocker> {
    let (app, record, is_suspended) = (view.app, &view.app.record, matches!(phase, Phase::Suspended));
    match &app.desired {
        _ if record.rollback.is_some() && !is_suspended => None,
        Desired::Faulty(problem, _) => Some(Blocker::blocked((**problem).clone(), true)),
        // The obstacle may be about content that this process has never seen, so it stays. An outage is detected
        // afresh.
        Desired::Unknown => {
            let obstacle = record.obstacle.clone()?;
            let is_outage = obstacle.problem.reason == Reason::ApiUnavailable && obstacle.state != State::Blocked;
            let stands = is_blocked || obstacle.problem.object.is_none() || obstacle.state == State::Blocked;
            (is_suspended || stands && !is_outage).then(|| Blocker::recorded(obstacle))
        }
        Desired::Content(_) | Desired::Removed => None,
    }
}

/// A wait takes on `state` once the app's timeout has passed, and keeps it through a restart.
fn once_late(view: &AppView, mut blocker: Blocker, state: State) -> Blocker {
    let was_late =
        view.app.record.obstacle.as_ref().is_some_and(|it| it.state == state && it.problem == blocker.obstacle.problem);
    if !blocker.is_transient && (was_late || is_late(view)) {
        blocker.obstacle.state = state;
    }
    blocker
}
