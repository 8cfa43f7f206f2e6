//! Whether what git asks of an app may reach it, and what the record says meanwhile.

use super::answer::Answer;
use super::linked::linked_gates;
use super::own::own_gates;
use crate::reconcile::proposal::{Intent, Proposal};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{Desired, Edit};
use crate::record::Waiting;

/// Asks the gates. This runs at every decision until the change has begun, so a gate that closes late still holds it.
pub fn admission(view: &AppView) -> Answer {
    let (commit, app) = (&view.world.commit, view.app);
    if !view.is_writer() || !app.has_change() {
        return Answer::default();
    }
    let own = own_gates(view);
    let answer = if own.closed.is_empty() { own.and(linked_gates(view)) } else { own };
    // What is withheld may be an earlier commit's, and the gates may be about to change.
    let is_outdated = commit.is_unexamined || app.is_rendering || commit.rechecking.contains(&app.name);
    if app.withheld.is_some() && is_outdated {
        view.requeue_on_other_apps();
        return Answer::pending();
    }
    answer
}

pub fn propose(view: &AppView, answer: &Answer) -> Option<Proposal> {
    let app = view.app;
    Intent::PassGates.edit(match (answer.is_open(), app.withheld.is_some()) {
        (false, false) => Edit::Withhold,
        (true, true) => Edit::Admit(answer.untried.clone()),
        _ => Edit::Wait(new_waiting(view, answer)?),
    })
}

/// The new value for the record's `waiting`, or None if the record is already right.
fn new_waiting(view: &AppView, answer: &Answer) -> Option<Option<Box<Waiting>>> {
    let (app, recorded) = (view.app, view.app.record.waiting.as_deref());
    let closed = answer.reported();
    if app.is_rendering || closed.is_none() && (recorded.is_none() || answer.is_pending) {
        return None;
    }
    if !app.has_change() {
        // An outage of git or of a source must not discard an approval. A waiting removal ends when the app is back in
        // git.
        let is_back = matches!(app.desired, Desired::Faulty(..)) && recorded.is_some_and(|it| it.content.is_none());
        return (is_back || matches!(app.desired, Desired::Content(_) | Desired::Removed)).then_some(None);
    }
    let digest = app.change_digest();
    let same = recorded.filter(|waiting| waiting.digest == digest);
    let waiting = Waiting {
        digest,
        content: app.asked_content().cloned(),
        settings: app.changed_keys(),
        keeps_objects: !app.asked_settings().prune,
        stamp: same.map_or_else(|| view.world.stamp(&app.name, view.now), |waiting| waiting.stamp.clone()),
        since: recorded.map_or(view.now.wall, |waiting| waiting.since),
        closed,
        approval: same.and_then(|waiting| waiting.approval.clone()),
    };
    (recorded != Some(&waiting)).then(|| Some(Box::new(waiting)))
}

pub fn end_pauses(view: &AppView) -> Option<Proposal> {
    let pauses = view.app.record.controls.pauses().chain(view.world.cluster.controls.pauses());
    let first = pauses.filter_map(|pause| pause.until).min()?;
    view.has_come(first).then(|| Intent::PassGates.edit(Edit::EndPauses))?
}
