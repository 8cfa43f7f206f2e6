//! From an app's phase and health to one state, one cause and a next step.

mod cause;
mod hold;
mod report;
mod state;
mod timeout;

pub use report::detail;
pub use timeout::is_overdue;

use super::assess::Assessment;
use super::gates;
use super::phase::Phase;
use super::proposal::{Hold, Intent, Proposal};
use super::view::AppView;
use super::world::Edit;
use crate::spec::OnFailure;
use crate::status::{AppReport, Reason, State};
use crate::time::Instant;

#[derive(Default)]
pub struct Verdict {
    /// None for an app that has left git.
    pub report: Option<AppReport>,
    pub hold: Option<Hold>,
    /// Something must be found out before the report can be relied on.
    pub is_undecided: bool,
    /// Something is wrong with what is live.
    pub is_unwell: bool,
    /// Waiting is of no use, or has gone on long enough.
    pub is_at_rest: bool,
    pub listening_since: Option<Instant>,
}

impl Verdict {
    pub fn state(&self) -> Option<State> {
        self.report.as_ref().map(|report| report.state)
    }
}

pub fn judge(view: &AppView, phase: &Phase, health: &Assessment) -> Verdict {
    if view.app.is_removed() {
        return Verdict { is_undecided: health.pending_check.is_some(), is_at_rest: true, ..Verdict::default() };
    }
    let hold = hold::hold_of(view, phase);
    let judged = state::state_of(view, hold.as_ref(), health);
    let is_undecided = judged.is_undecided
        || health.pending_check.is_some()
        || matches!(phase, Phase::Rendering)
        || matches!(phase, Phase::Waiting(_))
            && view.is_writer()
            && view.has_new_target()
            && gates::awaits_distribution(view);
    // Time that an app spends waiting for another app, or for renders, is not held against it.
    let is_excused = hold.as_ref().is_some_and(|hold| hold.is_needs() || hold.is_transient && view.awaits_renders());
    let is_at_rest = judged.is_final || !view.is_writer() || !is_excused && is_overdue(view);
    let is_unwell = judged.is_unwell;
    Verdict {
        report: Some(report::report(view, judged, health)),
        hold,
        is_undecided,
        is_unwell,
        is_at_rest,
        listening_since: health.listening_since,
    }
}

/// A revision that is all applied is proved once it is Healthy. One that fails first may be rolled back.
pub fn prove_or_roll_back(view: &AppView, phase: &Phase, health: &Assessment, verdict: &Verdict) -> Option<Proposal> {
    let (app, record) = (view.app, &view.app.record);
    let is_on_trial = matches!(phase, Phase::AwaitingHealth | Phase::RollingOut(..)) && !view.has_new_target();
    if !is_on_trial || record.is_proven || verdict.is_undecided {
        return None;
    }
    if matches!(phase, Phase::AwaitingHealth) && health.concerns.is_empty() {
        return Intent::Judge.edit(Edit::Prove);
    }
    let may_roll_back =
        app.settings().on_failure == OnFailure::Rollback && record.rollback.is_none() && !app.lanes.has_error();
    let past = record.previous().filter(|_| may_roll_back)?;
    verdict.report.as_ref().filter(|it| it.state == State::Degraded && it.reason != Some(Reason::Drifted))?;
    let cause = cause::cause(view, verdict.hold.as_ref(), health)?;
    let is_certain = cause.is_final || cause.is_persistent || timeout::is_late(view);
    let cause = Box::new(view.masked(cause.problem));
    (is_certain && !view.wants_masker())
        .then(|| Intent::Judge.edit(Edit::RollBack { to: past.content.clone(), cause }))?
}
