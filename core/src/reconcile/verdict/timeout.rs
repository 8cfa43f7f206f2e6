//! When an app's timeout starts, and whether it has passed.

use jiff::Timestamp;

use crate::health::later;
use crate::reconcile::view::AppView;
use crate::reconcile::world::Lifetime;
use crate::record::HookRun;

/// From when the timeout counts.
fn since(view: &AppView) -> Timestamp {
    let (app, record) = (view.app, &view.app.record);
    let hooks_began = record.hook_run.as_ref().map(HookRun::waiting_since);
    match record.applied_at {
        _ if app.target().is_none() || view.has_new_target() => {
            hooks_began.map_or(app.changed_at, |at| at.max(app.changed_at))
        }
        _ if record.next.is_some() => hooks_began.unwrap_or(view.now.wall),
        Some(applied_at) if !record.is_proven => applied_at,
        _ => app.status.unwell_since.unwrap_or(view.now.wall),
    }
}

pub fn is_late(view: &AppView) -> bool {
    view.has_come(later(since(view), view.world.timeout_of(view.app)))
}

/// Whether the record shows that a proven app has been unwell for longer than its timeout.
pub fn is_late_on_record(view: &AppView) -> bool {
    view.app.record.unwell_since.is_some_and(|since| view.has_come(later(since, view.world.timeout_of(view.app))))
}

/// The evidence that is shown for an app that is late.
pub fn lateness(view: &AppView) -> String {
    format!("its timeout of {} has passed", humantime::format_duration(view.world.timeout_of(view.app)))
}

/// Whether a one-shot run should stop waiting for the app. Each app gets its whole timeout from the start of the run.
pub fn is_overdue(view: &AppView) -> bool {
    let app = view.app;
    match view.world.process.lifetime {
        Lifetime::Lasting => false,
        Lifetime::UntilPruned => true,
        Lifetime::UntilAtRest(started) => {
            let is_steady = app.record.is_proven && !view.has_new_target() && app.status.unwell_since.is_none();
            let since = if is_steady { app.changed_at } else { since(view) }.max(started);
            view.has_come(later(since, view.world.timeout_of(app)))
        }
    }
}
