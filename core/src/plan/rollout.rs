//! From new content to applied objects: check everything, record the intent, lay foundations, apply.

use std::sync::Arc;
use std::time::Duration;

use super::decide::{Hold, Planner};
use super::edit::Edit;
use super::standing::ApplyReadiness;
use super::ties::ObjectRelation;
use super::{ObjectTask, Step, stage};
use crate::health::{chain_position, later};
use crate::manifest::{Digest, ObjectId};
use crate::record::{Content, Entry, HookPhase};
use crate::status::{Problem, Reason, State};

/// A wait for another app or the server is recorded once it has lasted this long.
const A_MOMENT: Duration = Duration::from_secs(5);

pub struct Pending<'a> {
    pub index: usize,
    pub entry: &'a Entry,
    pub standing: ApplyReadiness,
}

fn keys(pending: &[&Pending]) -> Vec<(ObjectId, Digest)> {
    pending.iter().map(|it| (it.entry.id.clone(), it.entry.digest)).collect()
}

fn first_problem(pending: &[Pending], pick: impl Fn(&ApplyReadiness) -> Option<&Problem>) -> Option<Problem> {
    let mut problems: Vec<&Problem> = pending.iter().filter_map(|it| pick(&it.standing)).collect();
    // The order of the files must not change the report.
    problems.sort_by_key(|problem| {
        (chain_position(problem.reason), problem.object.as_ref().map(|id| (stage(&id.kind), id)))
    });
    Problem::first_of(problems.into_iter().cloned())
}

pub fn refusals(pending: &[Pending]) -> Option<Hold> {
    let problem = first_problem(pending, |standing| {
        if let ApplyReadiness::Blocked { problem, .. } = standing { Some(problem) } else { None }
    })?;
    Some(Hold::blocked(
        problem,
        pending.iter().any(|it| matches!(it.standing, ApplyReadiness::Blocked { is_final: true, .. })),
    ))
}

impl<'a> Planner<'a> {
    pub fn pending(&mut self, content: &'a Content) -> Vec<Pending<'a>> {
        let all = content.lasting().map(|(index, entry)| Pending { index, entry, standing: self.standing(entry) });
        let mut pending: Vec<_> = all.filter(|it| !matches!(it.standing, ApplyReadiness::Done)).collect();
        pending.sort_by_key(|it| (stage(&it.entry.id.kind), &it.entry.id));
        pending
    }

    pub fn roll_out(&mut self, content: &'a Arc<Content>) -> Option<Hold> {
        let is_new = !self.app.is_current(content);
        let is_gated = is_new && self.app.record.rollback.is_none();
        if let Some(hold) = is_gated.then(|| self.gate()).flatten() {
            return Some(hold);
        }
        let mut pending = self.pending(content);
        if let Some(hold) = is_gated.then(|| self.needs()).flatten() {
            pending.retain(|it| self.is_awaited_by_others(it.entry));
            self.preflight(content, &pending);
            self.apply(content, &pending, true);
            return Some(hold);
        }
        if content.is_provisional() {
            // This render may be wrong about all but its CRDs, so only those are checked until the kinds are there.
            pending.retain(|it| {
                it.entry.id.kind.is_foundation() || !self.world.catalog.serves(&it.entry.id.kind, &it.entry.version)
            });
            if pending
                .iter()
                .any(|it| it.entry.id.kind.is_foundation() && !matches!(it.standing, ApplyReadiness::Blocked { .. }))
            {
                pending.retain(|it| it.entry.id.kind.is_foundation());
            }
        }
        let has_unchecked = self.preflight(content, &pending);
        if has_unchecked {
            return Some(Hold::working("it is being checked"));
        }
        if let Some(mut hold) = refusals(&pending) {
            hold.obstacle.state = if is_new { State::Blocked } else { State::Degraded };
            return Some(hold);
        }
        if self.apply(content, &pending, true) {
            return Some(Hold::working("its Namespaces and CRDs are being laid"));
        }
        let imminent = first_problem(&pending, |standing| {
            if let ApplyReadiness::Imminent(problem) = standing { Some(problem) } else { None }
        });
        let deferred = first_problem(&pending, |standing| {
            if let ApplyReadiness::Deferred(problem) = standing { Some(problem) } else { None }
        });
        let imminent = imminent.map(|problem| self.wait_a_moment(content, problem));
        if content.is_provisional() {
            let again = || Hold::working("it is rendered again once its kinds are served");
            return Some(imminent.or(deferred.map(Hold::waiting)).unwrap_or_else(again));
        }
        if is_new {
            if let Some(hold) = imminent.or_else(|| self.hooks(content, HookPhase::Pre)) {
                return Some(hold);
            }
            let (pending, is_released) =
                (keys(&pending.iter().collect::<Vec<_>>()), !self.has_hooks(content, HookPhase::Post));
            self.amend(Edit::Begin { content: content.clone(), pending, is_released });
            return Some(Hold::working("it is being applied"));
        }
        if self.apply(content, &pending, false) {
            return Some(Hold::working("it is being applied"));
        }
        // A post hook often supplies the certificate that the app's own webhook lacks.
        let has_webhook = || content.lasting().any(|(_, entry)| entry.id.kind.kind().ends_with("WebhookConfiguration"));
        let awaits_webhook = |it: &Pending| matches!(&it.standing, ApplyReadiness::Deferred(problem) if problem.reason == Reason::WebhookUnavailable);
        let may_run_hooks = pending.is_empty() || pending.iter().all(awaits_webhook) && has_webhook();
        may_run_hooks
            .then(|| self.hooks(content, HookPhase::Post))
            .flatten()
            .or(deferred.map(Hold::waiting))
            .or(imminent)
    }

    /// A missing CRD, or a missing Namespace that another app has objects in.
    fn is_awaited_by_others(&self, entry: &Entry) -> bool {
        let has_guests = || self.world.ties.apps(&entry.id, ObjectRelation::ResidesIn).any(|app| *app != self.app.name);
        entry.id.kind.is_foundation()
            && self.world.live(&entry.id).is_none()
            && (entry.definition().is_some() || has_guests())
    }

    fn wait_a_moment(&mut self, content: &Content, problem: Problem) -> Hold {
        let laid = content.entries.iter().filter(|entry| entry.definition().is_some() && self.is_applied(entry));
        for entry in laid.collect::<Vec<_>>() {
            if let Some(concern) = self.object_concern(entry).filter(|concern| concern.is_failing) {
                return Hold::blocked(concern.problem, false);
            }
        }
        match self.reached(later(self.app.changed_at, A_MOMENT)) {
            _ if self.world.is_rendering() => Hold::working("it waits for other apps to render"),
            true => Hold::waiting(problem),
            false => Hold::working(&problem.sentence()),
        }
    }

    /// Says whether some object has never been checked.
    pub fn preflight(&mut self, content: &Arc<Content>, pending: &[Pending]) -> bool {
        let is_unchecked = |it: &Pending| matches!(it.standing, ApplyReadiness::Unchecked);
        let mut due = Vec::new();
        for it in pending {
            if is_unchecked(it)
                || self.app.checks.contains_key(&it.entry.digest)
                    && self.obstruction(it.entry).is_none()
                    && self.is_retry_due(it.entry)
            {
                due.push(it.index);
            }
        }
        if !due.is_empty() {
            self.propose(Step::Preflight(self.batch(content, due.into_iter().map(|index| self.task(content, index)))));
        }
        pending.iter().any(is_unchecked)
    }

    /// Says whether there was anything to apply. Nothing is written before its record lists it.
    fn apply(&mut self, content: &Arc<Content>, pending: &[Pending], only_foundations: bool) -> bool {
        let is_ready = |it: &&Pending| {
            matches!(it.standing, ApplyReadiness::Ready(_)) && (!only_foundations || it.entry.id.kind.is_foundation())
        };
        let ready: Vec<&Pending> = pending.iter().filter(is_ready).collect();
        let is_tracked =
            |it: &&Pending| self.app.record.inventory.get(&it.entry.id).is_some_and(|item| item.applied.is_none());
        if !ready.iter().all(is_tracked) {
            self.amend(Edit::Track(keys(&ready)));
        } else if !ready.is_empty() {
            let task = |it: &&Pending| match &it.standing {
                ApplyReadiness::Ready(method) => ObjectTask { method: method.clone(), ..self.task(content, it.index) },
                _ => self.task(content, it.index),
            };
            // What is ready goes ahead of another try at what is deferred.
            self.decision.step = Some(Step::Apply(self.batch(content, ready.iter().map(task))));
        }
        !ready.is_empty()
    }
}
