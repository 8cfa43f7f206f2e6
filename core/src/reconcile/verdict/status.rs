//! What a decision leaves behind: the report to show, and whether more is expected of the app.

use std::sync::Arc;
use std::time::Duration;

use super::judge::Verdict;
use super::timeout::is_overdue;
use crate::reconcile::arbiter::Choice;
use crate::reconcile::view::AppView;
use crate::reconcile::world::{Lane, Role, Status};
use crate::status::AppReport;
use crate::time::Instant;

/// A Healthy report is kept for this long while a check is pending, so that a routine relist or repair changes no
/// state.
const GRACE: Duration = Duration::from_secs(3);
/// A run that ends gives up on an app after this many transient errors in a row.
const TRIES: u32 = 4;

pub fn conclude(view: &AppView, verdict: Verdict, choice: &Choice, is_pruning: bool) -> Status {
    let (app, old) = (view.app, &view.app.status);
    let is_judged = !verdict.is_undecided && !view.wants_masker();
    let unjudged_since = (!is_judged).then(|| old.unjudged_since.unwrap_or(view.now.monotonic));
    let keeps_report = unjudged_since.is_some_and(|since| is_routine_check(view, since))
        || old.report.as_deref() == verdict.report.as_ref();
    let report: Option<Arc<AppReport>> = if keeps_report { old.report.clone() } else { verdict.report.map(Arc::new) };
    // A transient blocker is not stored, so the record does not yet show that git has asked for a change.
    let is_recorded = (verdict.blocker.is_none_or(|blocker| !blocker.is_transient) || app.is_up_to_date())
        && app.is_withholding_recorded();
    let unwell_since = match (app.record.is_proven && verdict.is_unwell, is_judged) {
        (true, _) => old.unwell_since.or(Some(view.now.wall)),
        (false, true) => None,
        (false, false) => old.unwell_since,
    };
    Status {
        report,
        is_judged,
        is_acknowledged: is_recorded && !choice.has_waiting_edit && !app.saving.is_urgent() && !app.is_rendering,
        is_at_rest: has_given_up(view) || verdict.is_at_rest && is_judged && is_idle(view, choice),
        is_pruning: is_pruning || view.has_work_due() || app.is_rendering,
        unwell_since,
        unjudged_since,
        awaiting_status_since: verdict.awaiting_status_since,
        to_recheck: None,
    }
}

/// Whether the last report may stand during a check that has been pending since `since`.
fn is_routine_check(view: &AppView, since: Instant) -> bool {
    let app = view.app;
    let is_steady = app.is_up_to_date() && app.record.is_proven && !app.lanes.has_error();
    is_steady && app.state().is_some_and(|state| !state.claims_health() || !view.has_passed(since, GRACE))
}

fn is_idle(view: &AppView, choice: &Choice) -> bool {
    let app = view.app;
    let is_busy = choice.has_work || app.lanes.may_be_writing() || app.lanes.is_busy(Lane::Save);
    !is_busy && !view.has_work_due() && !app.is_rendering && !view.world.process.is_lease_lapsed
}

/// A reader gives up on a step that keeps failing. A writer goes on until the app's timeout.
fn has_given_up(view: &AppView) -> bool {
    view.app.lanes.has_failed(TRIES) && (view.world.role != Role::Writer || is_overdue(view))
}
