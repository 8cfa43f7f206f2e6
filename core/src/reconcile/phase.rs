//! Where an app is in its life. The phase is worked out at each decision, and never stored.

use super::arbiter::{Access, Stop, Wait};
use super::assess::Assessment;
use super::proposal::{Blocker, Intent, Progress, Proposal};
use super::rollout::{self, Stage};
use super::view::AppView;
use crate::status::{Problem, Reason};

pub enum Phase {
    /// What git asks of the app is not known yet.
    Rendering,
    Suspended,
    /// The app's install waits at a gate, so none of its objects should be live.
    AwaitingInstall,
    /// The app's target is not all applied, and this process may not apply it now.
    Waiting(Blocker),
    RollingOut(Stage, Progress),
    /// The app's target is applied, but has not been Healthy yet.
    AwaitingHealth,
    /// The app's target is applied, and has been Healthy.
    Proven,
    /// The app has left git, so its objects are pruned.
    Removing,
    /// The app has left git, and `trueup forget` releases its objects without deleting them.
    Forgetting,
}

pub fn phase_of(view: &AppView, access: &Access, health: &Assessment) -> Phase {
    let app = view.app;
    let unfinished = match access {
        // A decision is focused only for a Proven app with nothing to prune, and no live object can change that phase.
        _ if view.focus.is_some() => Some(Phase::Proven),
        _ if view.is_forgotten() => Some(Phase::Forgetting),
        _ if app.is_rendering && view.is_writer() => Some(Phase::Rendering),
        _ if app.awaits_install() => Some(Phase::AwaitingInstall),
        _ if app.is_removed() => Some(Phase::Removing),
        _ if view.is_suspended() => Some(Phase::Suspended),
        Access::ReadOnly(Stop::Paused) if view.has_new_target() && app.record.obstacle.is_none() => {
            Some(Phase::Waiting(Blocker::working("it waits until this process may write")))
        }
        Access::ReadOnly(_) => recorded_blocker(view, health).map(Phase::Waiting),
        Access::Repair(Wait::Render) => Some(Phase::Rendering),
        Access::Repair(Wait::Gate(blocker) | Wait::Needs(blocker)) => Some(Phase::Waiting(blocker.clone())),
        Access::Change => match app.target() {
            Some(target) => rollout::progress(view, target, health).map(|(stage, it)| Phase::RollingOut(stage, it)),
            None => recorded_blocker(view, health).map(Phase::Waiting),
        },
    };
    unfinished.unwrap_or(if app.record.is_proven { Phase::Proven } else { Phase::AwaitingHealth })
}

/// What the record alone tells of why the app's target is not all applied.
fn recorded_blocker(view: &AppView, health: &Assessment) -> Option<Blocker> {
    let record = &view.app.record;
    let not_ready = |what: &str| Problem::new(Reason::NotReady, what);
    let awaits_hooks =
        record.hook_run.is_some() || record.released != record.current.as_ref().and_then(|it| it.release());
    let has_stages_left =
        record.wave.is_some() || record.current.as_ref().is_some_and(|it| rollout::has_smoke_tests(view, it));
    let blocker = match (&record.obstacle, &record.rollback) {
        (Some(obstacle), _) => Blocker::recorded(obstacle.clone()),
        (_, None) if has_stages_left && record.next.is_none() && health.hooks.is_empty() => {
            match health.concerns.is_empty() {
                true => Blocker::waiting(not_ready("its rollout has not finished")),
                false => return None,
            }
        }
        _ if awaits_hooks => Blocker::waiting(not_ready("its hooks have not finished")),
        _ if record.current.is_none() => Blocker::blocked(not_ready("it has not been applied"), true),
        (_, Some(_)) if !record.is_rolled_back() => Blocker::working("it is being rolled back"),
        _ => return None,
    };
    Some(rollout::running_hook_blocker(view, health).unwrap_or(blocker))
}

impl Phase {
    pub fn has_work(&self) -> bool {
        matches!(self, Self::RollingOut(_, Progress { next: Some(_), .. }))
    }

    pub fn into_proposal(self) -> Option<Proposal> {
        let Self::RollingOut(_, progress) = self else { return None };
        Some(Proposal { intent: Intent::RollOut, action: progress.next? })
    }
}
