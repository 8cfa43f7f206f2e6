//! An app's state. It is Healthy only with nothing in its way, nothing wrong and no check pending.

use super::cause::cause;
use super::timeout::{is_late, is_late_on_record, lateness};
use crate::reconcile::assess::Assessment;
use crate::reconcile::gates::explain_needs;
use crate::reconcile::proposal::Blocker;
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, Lane};
use crate::record::{Controls, Pause};
use crate::status::{Problem, Reason, State, list};

pub struct Judged {
    pub state: State,
    pub problem: Option<Problem>,
    pub note: Option<String>,
    /// Waiting is of no use.
    pub is_final: bool,
    pub is_unwell: bool,
    pub is_undecided: bool,
}

impl Judged {
    fn new(state: State, problem: Problem, is_final: bool) -> Self {
        Self { state, problem: Some(problem), note: None, is_final, is_unwell: false, is_undecided: false }
    }
}

pub fn state_of(view: &AppView, blocker: Option<&Blocker>, health: &Assessment) -> Judged {
    let (app, record) = (view.app, &view.app.record);
    if view.is_suspended() {
        return Judged::new(State::Suspended, suspension(view), true);
    }
    if let Some(error) = app.lanes.worst_error(&[Lane::Save, Lane::Diagnose]).filter(|error| error.count > 1) {
        let state = if is_late(view) { State::Degraded } else { State::Progressing };
        return Judged { is_unwell: true, ..Judged::new(state, error.problem.clone(), false) };
    }
    let is_unapplied = record.next.is_some() || app.target().is_none() || view.has_new_target();
    match blocker {
        // The server keeps failing a request.
        Some(Blocker { obstacle, .. })
            if (obstacle.state, obstacle.problem.reason) == (State::Degraded, Reason::ApiUnavailable) =>
        {
            let judged = Judged::new(State::Degraded, obstacle.problem.clone(), false);
            Judged { note: live_failure(view, health), is_unwell: true, ..judged }
        }
        Some(blocker) if is_unapplied || blocker.obstacle.state == State::Blocked => {
            Judged { note: live_failure(view, health), ..blocked(view, blocker) }
        }
        _ => live(view, blocker, health),
    }
}

fn suspension(view: &AppView) -> Problem {
    let (app, record) = (view.app, &view.app.record);
    let resume = format!("`trueup resume {}` goes on", app.name);
    let terms = |controls: &Controls| {
        let end = |it: &Pause| {
            if it.has_ended(view.now.wall) { "; that has passed, and the next sync resumes it" } else { "" }
        };
        controls.suspension.as_ref().map(|it| it.terms() + end(it)).unwrap_or_default()
    };
    let (message, hint) = match (app.settings().suspend, record.controls.is_suspended()) {
        (true, _) => ("its spec says `suspend: true`".into(), "remove that line to go on".to_owned()),
        (_, true) if record.was_damaged && record.current.is_none() => {
            ("it was suspended or rolled back when its record was damaged".into(), resume)
        }
        (_, true) => (format!("it is suspended on request{}", terms(&record.controls)), resume),
        _ => (
            format!("the whole cluster is suspended on request{}", terms(&view.world.cluster.controls)),
            "`trueup resume --all` goes on".to_owned(),
        ),
    };
    Problem::new(Reason::Suspended, message).with_hint(hint)
}

fn live_failure(view: &AppView, health: &Assessment) -> Option<String> {
    let failure = view.masked(cause(view, None, health).filter(|cause| cause.is_failing)?.problem);
    Some(format!("what is live is failing too ({}): {}", failure.reason, failure.sentence()))
}

/// The state of an app whose target is held back.
fn blocked(view: &AppView, blocker: &Blocker) -> Judged {
    if blocker.is_needs() {
        let (problem, root) = explain_needs(view);
        let (is_final, is_undecided) = match root {
            // A reader that has given up on the needed app will never judge it.
            Ok(Some(App { status, .. })) => {
                (status.is_at_rest, !status.is_judged && !status.is_at_rest && !view.is_writer())
            }
            Ok(None) => (!view.is_writer() || view.is_without_git(), false),
            Err(_) => (true, false),
        };
        return Judged { is_undecided, ..Judged::new(State::Blocked, problem, is_final) };
    }
    let is_blocked = blocker.obstacle.state != State::Progressing || !blocker.is_transient && is_late(view);
    Judged::new(
        if is_blocked { State::Blocked } else { State::Progressing },
        blocker.obstacle.problem.clone(),
        blocker.obstacle.is_final,
    )
}

/// The state of an app whose target is its current content.
fn live(view: &AppView, blocker: Option<&Blocker>, health: &Assessment) -> Judged {
    let Some(cause) = cause(view, blocker, health) else {
        return match &health.pending_check {
            Some(pending_check) => Judged::new(State::Progressing, Problem::new(Reason::NotReady, pending_check), true),
            None => Judged {
                state: State::Healthy,
                problem: None,
                note: None,
                is_final: true,
                is_unwell: false,
                is_undecided: false,
            },
        };
    };
    let mut problem = cause.problem;
    let others = health.concerns.iter().filter_map(|other| other.problem.object.as_ref());
    let others: Vec<String> =
        others.filter(|other| Some(*other) != problem.object.as_ref()).map(|id| id.spoken()).collect();
    let note = (!others.is_empty()).then(|| format!("also not ready: {}", list(others)));
    // The app may have recovered since the record was written, so that counts only once every check has ended.
    let has_timed_out = || is_late(view) || health.pending_check.is_none() && is_late_on_record(view);
    let is_late = !cause.is_failing && !blocker.is_some_and(|blocker| blocker.is_transient) && has_timed_out();
    problem.evidence.extend(is_late.then(|| lateness(view)));
    let state = if cause.is_failing || is_late { State::Degraded } else { State::Progressing };
    Judged { note, is_unwell: true, ..Judged::new(state, problem, cause.is_final) }
}
