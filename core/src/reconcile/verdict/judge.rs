//! Puts an app's blocker, state and report together.

use super::held::with_held_change;
use super::timeout::is_overdue;
use super::{blocker, report, state};
use crate::reconcile::assess::Assessment;
use crate::reconcile::gates;
use crate::reconcile::gates::Answer;
use crate::reconcile::phase::Phase;
use crate::reconcile::proposal::Blocker;
use crate::reconcile::view::AppView;
use crate::status::{AppReport, State};
use crate::time::Instant;

#[derive(Default)]
pub struct Verdict {
    /// None for an app that has left git.
    pub report: Option<AppReport>,
    pub blocker: Option<Blocker>,
    /// Something must be found out before the report can be relied on.
    pub is_undecided: bool,
    /// Something is wrong with what is live.
    pub is_unwell: bool,
    /// Waiting is of no use, or has gone on long enough.
    pub is_at_rest: bool,
    pub awaiting_status_since: Option<Instant>,
}

impl Verdict {
    pub fn state(&self) -> Option<State> {
        self.report.as_ref().map(|report| report.state)
    }
}

pub fn judge(view: &AppView, phase: &Phase, health: &Assessment, gates: &Answer) -> Verdict {
    if view.app.is_removed() && !matches!(phase, Phase::AwaitingInstall) {
        return Verdict { is_undecided: health.pending_check.is_some(), is_at_rest: true, ..Verdict::default() };
    }
    let blocker = blocker::blocker_of(view, phase);
    let judged = state::state_of(view, blocker.as_ref(), health);
    let is_undecided = judged.is_undecided
        || gates.is_pending
        || health.pending_check.is_some()
        || matches!(phase, Phase::Rendering)
        || matches!(phase, Phase::Waiting(_))
            && view.is_writer()
            && view.has_new_target()
            && gates::awaits_distribution(view);
    // Time that an app spends waiting for another app, or for renders, does not count towards its timeout.
    let is_excused =
        blocker.as_ref().is_some_and(|blocker| blocker.is_needs() || blocker.is_transient && view.awaits_renders());
    let is_at_rest = judged.is_final || !view.is_writer() || !is_excused && is_overdue(view);
    let is_unwell = judged.is_unwell;
    Verdict {
        report: Some(with_held_change(view, report::report(view, judged, health))),
        blocker,
        is_undecided,
        is_unwell,
        is_at_rest,
        awaiting_status_since: health.awaiting_status_since,
    }
}
