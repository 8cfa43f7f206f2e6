//! An app's own gates: a hold, `after`, `windows` and `approval`.

use std::time::Duration;

use super::after;
use super::answer::Answer;
use crate::reconcile::view::AppView;
use crate::reconcile::world::Desired;
use crate::record::{ClosedGate, Pause};
use crate::spec::{Trust, next_opening};
use crate::status::{Problem, Reason, list, short_revision, spoken_time};

/// A closed window is checked again this often, because timers are monotonic and the wall clock may be set meanwhile.
const LOOK_AGAIN: Duration = Duration::from_secs(300);

pub fn own_gates(view: &AppView) -> Answer {
    let (app, settings) = (view.app, view.app.asked_settings());
    // A preview's removal passes every gate, or a freeze would leave the code of a closed pull request running.
    if settings.trust() == Trust::Preview && matches!(app.asked(), Desired::Removed) {
        return Answer::default();
    }
    let hold = Answer { closed: Vec::from_iter(hold_gate(view)), ..Answer::default() };
    let is_approved = app.approval().is_some();
    let after = after::gate(view);
    match is_approved {
        true => hold.and(Answer { untried: after.untried, ..Answer::default() }),
        false if app.adoption().is_some() => hold.and(adoption(view)),
        false => hold.and(after).and(window(view)).and(approval(view)),
    }
}

/// The hold that lasts longest, of the app's and the cluster's.
pub fn hold_gate(view: &AppView) -> Option<ClosedGate> {
    let is_in_force = |hold: &&Pause| hold.until.is_none_or(|until| !view.has_come(until));
    let own = view.app.record.controls.hold.as_deref().filter(is_in_force);
    let (hold, subject, argument) = match (own, view.world.cluster.controls.hold.as_deref().filter(is_in_force)) {
        (Some(own), all) if all.is_none_or(|all| !all.outlasts(own)) => (own, "it", &*view.app.name),
        (_, all) => (all?, "the whole cluster", "--all"),
    };
    let message = format!("{subject} is on hold{}", hold.terms());
    let problem = Problem::new(Reason::OnHold, message).with_hint(format!("`trueup unhold {argument}` ends the hold"));
    Some(ClosedGate { problem, until: hold.until, app: None })
}

fn adoption(view: &AppView) -> Answer {
    let owners = list(view.app.adoption().iter().flat_map(|adoption| &adoption.owners));
    let hint = format!("`trueup adopt {}` shows what taking them over would do", view.app.name);
    Answer::closed(
        Problem::new(Reason::AwaitsAdoption, format!("its objects are still managed by {owners}")).with_hint(hint),
        None,
    )
}

fn window(view: &AppView) -> Answer {
    let windows = &view.app.asked_settings().gates.windows;
    let opening = next_opening(windows, view.now.wall);
    if opening == Some(view.now.wall) {
        return Answer::default();
    }
    view.has_passed(view.now.monotonic, LOOK_AGAIN);
    let message = match opening.filter(|at| !view.has_come(*at)) {
        Some(at) => format!("its windows allow no change until {}", spoken_time(at)),
        None => "its windows allow no change, and none of them is about to".into(),
    };
    let hint = format!("`trueup approve {} --reason TEXT` lets this change through now", view.app.name);
    Answer::closed(Problem::new(Reason::OutsideWindow, message).with_hint(hint), opening)
}

fn approval(view: &AppView) -> Answer {
    if !view.app.asked_settings().gates.approval {
        return Answer::default();
    }
    let name = &view.app.name;
    let digest = view.app.change_digest().to_string();
    let approve = format!("`trueup approve {name} --revision {}`", short_revision(&digest));
    let hint = format!("`trueup diff` shows the change, and {approve} lets it through");
    Answer::closed(Problem::new(Reason::AwaitsApproval, "it waits for approval").with_hint(hint), None)
}
