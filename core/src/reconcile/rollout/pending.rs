//! The objects of a rollout that are not applied yet, and the steps that move them on.

use std::sync::Arc;

use super::readiness::{ApplyReadiness, obstruction, readiness};
use crate::health::{chain_position, is_builtin};
use crate::manifest::{Digest, ObjectId};
use crate::reconcile::proposal::{Action, Blocker};
use crate::reconcile::view::AppView;
use crate::reconcile::world::Edit;
use crate::record::{Content, Entry, HookEvent, HookPhase};
use crate::status::{Problem, Reason};
use crate::step::{ObjectTask, Step, hooks_of, kind_rank};

pub struct Pending<'a> {
    pub index: usize,
    pub entry: &'a Entry,
    pub readiness: ApplyReadiness,
}

impl Pending<'_> {
    pub fn key(&self) -> (ObjectId, Digest) {
        (self.entry.id.clone(), self.entry.digest)
    }

    pub fn is_foundation(&self) -> bool {
        self.entry.id.kind.is_foundation()
    }

    pub fn is_unchecked(&self) -> bool {
        matches!(self.readiness, ApplyReadiness::Unchecked)
    }
}

/// The objects of `content` that are not applied yet, in the order in which they are applied.
pub fn pending<'a>(view: &AppView, content: &'a Content) -> Vec<Pending<'a>> {
    let all = content.lasting().map(|(index, entry)| Pending { index, entry, readiness: readiness(view, entry) });
    let mut pending: Vec<_> = all.filter(|it| !matches!(it.readiness, ApplyReadiness::Done)).collect();
    defer_later_waves(view, content, &mut pending);
    pending.sort_by_key(|it| (kind_rank(&it.entry.id.kind), &it.entry.id));
    pending
}

/// An earlier wave or a hook may yet make the kind or the Namespace that an object lacks, as operators do.
fn defer_later_waves(view: &AppView, content: &Content, pending: &mut [Pending]) {
    let lacks = |it: &Pending| match &it.readiness {
        ApplyReadiness::Blocked { problem, .. } => {
            problem.reason == Reason::MissingReference
                || problem.reason == Reason::UnknownKind && !is_builtin(&it.entry.id.kind)
        }
        _ => false,
    };
    if !pending.iter().any(lacks) {
        return;
    }
    // Before the rollout begins, a wave with no changes and no hooks cannot make what is missing.
    let applied = content.entries.iter().filter(|entry| entry.hook().is_some() || view.app.is_current(content));
    let first = applied.chain(pending.iter().map(|it| it.entry)).filter_map(Entry::wave).min();
    let has_pre_hook = !hooks_of(content, HookPhase::Pre, HookEvent::Sync).is_empty();
    for it in pending.iter_mut().filter(|it| lacks(it)) {
        if let ApplyReadiness::Blocked { problem, .. } = &it.readiness
            && (has_pre_hook || it.entry.wave() > first || it.entry.marks.awaits_kind)
        {
            it.readiness = ApplyReadiness::Deferred(problem.clone());
        }
    }
}

/// The problem that is earliest in the chain of causes, with the others as its evidence.
pub fn first_problem(pending: &[Pending], pick: impl Fn(&ApplyReadiness) -> Option<&Problem>) -> Option<Problem> {
    let mut problems: Vec<&Problem> = pending.iter().filter_map(|it| pick(&it.readiness)).collect();
    // The order of the files must not change the report.
    problems.sort_by_key(|it| (chain_position(it.reason), it.object.as_ref().map(|id| (kind_rank(&id.kind), id))));
    Problem::first_of(problems.into_iter().cloned())
}

pub fn refusals(pending: &[Pending]) -> Option<Blocker> {
    let problem =
        first_problem(
            pending,
            |it| if let ApplyReadiness::Blocked { problem, .. } = it { Some(problem) } else { None },
        )?;
    let is_final = pending.iter().any(|it| matches!(it.readiness, ApplyReadiness::Blocked { is_final: true, .. }));
    Some(Blocker::blocked(problem, is_final))
}

/// Dry-runs the objects that have never been checked, and those that are due for another try.
pub fn dry_run(view: &AppView, content: &Arc<Content>, pending: &[Pending]) -> Option<Step> {
    let is_due = |it: &&Pending| {
        let was_refused = view.refusal(it.entry).is_some();
        it.is_unchecked() || was_refused && obstruction(view, it.entry).is_none() && view.is_retry_due(it.entry)
    };
    let batch = view.batch(content, pending.iter().filter(is_due).map(|it| view.task(content, it.index)));
    (!batch.tasks.is_empty()).then_some(Step::Preflight(batch))
}

/// Applies the objects that are ready, once the record lists them.
pub fn apply<'a>(
    view: &AppView,
    content: &Arc<Content>,
    pending: impl Iterator<Item = &'a Pending<'a>>,
) -> Option<Action> {
    let with_method =
        |it: &'a Pending| if let ApplyReadiness::Ready(method) = &it.readiness { Some((it, method)) } else { None };
    let ready: Vec<_> = pending.filter_map(with_method).collect();
    let is_tracked = |id: &ObjectId| view.app.record.inventory.get(id).is_some_and(|item| item.applied.is_none());
    if !ready.iter().all(|(it, _)| is_tracked(&it.entry.id)) {
        return Some(Action::Edit(Edit::Track(ready.iter().map(|(it, _)| it.key()).collect())));
    }
    let tasks =
        ready.iter().map(|(it, method)| ObjectTask { method: (*method).clone(), ..view.task(content, it.index) });
    (!ready.is_empty()).then(|| Action::Step(Step::Apply(view.batch(content, tasks))))
}
