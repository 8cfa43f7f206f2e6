//! Gives a custom resource's controller time to write a first status, since having no status does not mean healthy.

use std::time::Duration;

use super::concern::{Assessment, Concern};
use crate::health::{Doubt, StatusHint, later};
use crate::manifest::ObjectId;
use crate::reconcile::view::AppView;
use crate::status::{Problem, Reason, State};

/// How long a kind that may have a controller gets for its first status.
const FIRST_STATUS: Duration = Duration::from_secs(30);

fn waiting(id: &ObjectId, message: &str) -> Concern {
    Concern::waiting(Problem::new(Reason::NotReady, message).about(id))
}

/// A wait that is only a precaution ends with the app's timeout, so it never makes the app Degraded.
fn is_within_first_timeout(view: &AppView) -> bool {
    let applied_at = view.app.record.applied_at.filter(|_| !view.app.record.is_proven);
    applied_at.is_some_and(|at| !view.has_come(later(at, view.world.timeout_of(view.app))))
}

pub fn missing_status_concern(view: &AppView, id: &ObjectId, doubt: Doubt, health: &mut Assessment) -> Option<Concern> {
    match (doubt, view.world.live.hints.get(&id.kind)) {
        (Doubt::Silent, Some(StatusHint::Expected)) => Some(waiting(id, "no controller has written its status")),
        (Doubt::Silent, Some(StatusHint::Possible)) if !view.world.cluster.silent_kinds.contains(&id.kind) => {
            health.without_status.extend((!view.app.record.is_proven).then(|| id.clone()));
            None
        }
        (Doubt::Silent, _) => None,
        (Doubt::Undated(changed_at), _) => {
            // The server's times are whole seconds.
            let ends_at = later(changed_at, view.app.settings().settle + Duration::from_secs(1));
            (!view.has_come(ends_at) && is_within_first_timeout(view))
                .then(|| waiting(id, "its status may be from before the change"))
        }
    }
}

/// Waits for first statuses. The wait counts only once all else is healthy, as the controller may still be starting.
pub fn await_first_statuses(view: &AppView, health: &mut Assessment) {
    if health.without_status.is_empty() {
        return;
    }
    view.requeue_on_other_apps();
    let is_provider_starting = |id: &ObjectId| {
        let provider =
            view.world.definition(&id.kind, &view.app.name).map(|(app, _)| app).filter(|app| app.name != view.app.name);
        provider.is_some_and(|app| {
            !app.record.is_proven
                && app.state() == Some(State::Progressing)
                && app.status.awaiting_status_since.is_none()
        })
    };
    let is_awaiting_status = health.concerns.is_empty() && !health.without_status.iter().any(is_provider_starting);
    health.awaiting_status_since =
        is_awaiting_status.then(|| view.app.status.awaiting_status_since.unwrap_or(view.now.monotonic));
    if is_within_first_timeout(view)
        && !health.awaiting_status_since.is_some_and(|since| view.has_passed(since, FIRST_STATUS))
    {
        health.concerns.extend(health.without_status.iter().map(|id| waiting(id, "it may yet be given a status")));
    } else if is_awaiting_status {
        health.silent_kind = health.without_status.first().map(|id| id.kind.clone());
    }
}
