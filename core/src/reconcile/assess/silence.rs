//! Silence is not health: gives a custom resource's controller time to answer.

use std::time::Duration;

use super::concern::{Assessment, Concern};
use crate::health::{Doubt, StatusHint, later};
use crate::manifest::ObjectId;
use crate::reconcile::view::AppView;
use crate::status::{Problem, Reason};

/// How long a kind that may have a controller gets for its first status.
const FIRST_STATUS: Duration = Duration::from_secs(30);

/// A wait that is only a precaution ends with the app's timeout, so it never makes the app Degraded.
pub fn doubt_concern(view: &AppView, id: &ObjectId, doubt: Doubt, health: &mut Assessment) -> Option<Concern> {
    let (world, record) = (view.world, &view.app.record);
    let waiting = |message: &str| Problem::new(Reason::NotReady, message).about(id);
    let hint = world.live.hints.get(&id.kind).copied().unwrap_or_default();
    if matches!(doubt, Doubt::Silent(_)) && hint == StatusHint::Expected {
        return Some(Concern::waiting(waiting("no controller has written its status")));
    }
    let applied_at = record.applied_at.filter(|_| !record.is_proven)?;
    let (ends_at, message) = match doubt {
        Doubt::Silent(_) if hint == StatusHint::Unlikely || world.cluster.silent_kinds.contains(&id.kind) => {
            return None;
        }
        Doubt::Silent(made_at) => (later(made_at.max(applied_at), FIRST_STATUS), "it may yet be given a status"),
        // The server's times are whole seconds.
        Doubt::Undated(changed_at) => (
            later(changed_at, view.app.settings().settle + Duration::from_secs(1)),
            "its status may be from before the change",
        ),
    };
    if view.has_come(ends_at) {
        health.silent_kinds.extend(matches!(doubt, Doubt::Silent(_)).then(|| id.kind.clone()));
        return None;
    }
    (!view.has_come(later(applied_at, world.timeout_of(view.app)))).then(|| Concern::waiting(waiting(message)))
}
