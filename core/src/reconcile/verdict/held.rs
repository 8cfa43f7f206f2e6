//! What a report says of a change that waits at a gate. The state is Held only if what is live is healthy.

use std::collections::HashSet;

use crate::manifest::ObjectId;
use crate::reconcile::gates::hold_gate;
use crate::reconcile::view::AppView;
use crate::reconcile::world::Desired;
use crate::record::{ClosedGate, Waiting, changes_between};
use crate::status::{AppReport, HeldChange, Problem, Reason, State, list, one_line, short_revision, spoken_time};

pub fn with_held_change(view: &AppView, mut report: AppReport) -> AppReport {
    let (app, is_healthy) = (view.app, report.state == State::Healthy);
    let waiting = app.record.waiting.as_deref().filter(|_| app.is_withholding_recorded());
    let Some((waiting, ClosedGate { problem, until, .. })) = waiting.and_then(|it| Some((it, closed_gate(view, it)?)))
    else {
        report.notes.extend(hold_gate(view).map(|gate| format!("no change will go out: {}", gate.problem.message)));
        if is_healthy && (app.withheld.is_some() || app.awaits_install()) {
            let message =
                if app.withheld.is_some() { "its gates are being checked" } else { "it has not been applied" };
            (report.state, report.reason, report.message) =
                (State::Progressing, Some(Reason::NotReady), message.into());
        }
        return report;
    };
    let held = HeldChange {
        revision: waiting.revision().into(),
        digest: waiting.digest.to_string(),
        since: waiting.since,
        until,
        reason: problem.reason,
        message: problem.message.clone(),
        changes: changes(view, waiting).iter().map(|line| one_line(line, 400)).collect(),
        approval: waiting.approval.clone(),
    };
    if is_healthy {
        (report.state, report.reason, report.message) = (State::Held, Some(problem.reason), problem.message);
        (report.evidence, report.hint) = (problem.evidence, problem.hint);
    } else {
        let revision = short_revision(&held.revision);
        report.notes.insert(0, format!("its change of {revision} is held too ({}): {}", held.reason, held.message));
    }
    AppReport { held: Some(Box::new(held)), ..report }
}

/// The gate to report. With no repository it is the recorded one, updated for later holds, approvals and expiry.
fn closed_gate(view: &AppView, waiting: &Waiting) -> Option<ClosedGate> {
    let app = view.app;
    if view.is_writer() && !matches!(app.asked(), Desired::Unknown) {
        return waiting.closed.clone().filter(|_| app.withheld.is_some());
    }
    let recorded = waiting.closed.clone()?;
    let is_hold = recorded.problem.reason == Reason::OnHold;
    let since = match hold_gate(view) {
        Some(_) if is_hold => return Some(recorded),
        Some(hold) => return Some(hold),
        None if recorded.until.is_some_and(|until| view.has_come(until)) => {
            format!("it was held until {}", spoken_time(recorded.until?))
        }
        None if recorded.app.is_some() => return Some(recorded),
        None if is_hold => "its hold has ended".into(),
        None if waiting.approval.is_some() => "it is approved".into(),
        None => return Some(recorded),
    };
    let message = format!("{since}, and waits for the next sync");
    Some(ClosedGate { problem: Problem::new(recorded.problem.reason, message), until: None, app: None })
}

fn changes(view: &AppView, waiting: &Waiting) -> Vec<String> {
    let live = view.app.record.current.as_ref().filter(|_| !view.app.record.has_left_git);
    let mut lines = match (live, &waiting.content) {
        (None, Some(new)) if new.adoption.is_some() => vec!["its adoption".into()],
        (None, _) => vec!["its install".into()],
        (Some(_), None) => vec!["its removal".into()],
        (Some(live), Some(new)) => {
            let kept: HashSet<&ObjectId> = new.entries.iter().map(|entry| &entry.id).collect();
            let dropped =
                list(live.entries.iter().map(|entry| &entry.id).filter(|id| !kept.contains(id)).map(|id| id.spoken()));
            changes_between(live, new)
                .into_iter()
                .chain((!dropped.is_empty()).then(|| format!("the removal of {dropped}")))
                .collect()
        }
    };
    lines.extend((!waiting.settings.is_empty()).then(|| format!("the setting {}", list(&waiting.settings))));
    lines
}
