//! The stages of a rollout. Each has a condition that ends it, and the first whose condition does not hold is the
//! one that the rollout is in.

use std::sync::Arc;
use std::time::Duration;

use super::hooks::{has_hooks, hook_event, run_hooks};
use super::pending::{Pending, apply, dry_run, first_problem, pending, refusals};
use super::readiness::ApplyReadiness;
use crate::health::later;
use crate::reconcile::assess::Assessment;
use crate::reconcile::gates;
use crate::reconcile::proposal::{Action, Hold, Intent, Progress, Proposal};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{Edit, ObjectRelation};
use crate::record::{Content, Entry, HookPhase};
use crate::status::{Problem, Reason, State};

/// A wait for another app or the server is recorded once it has lasted this long.
const A_MOMENT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Ends when every object that can be checked has passed.
    DryRun,
    /// Ends when the Namespaces and CRDs are established, and whatever refuses the rest has had its change.
    Foundations,
    /// Ends when the hooks have finished.
    PreHooks,
    /// Ends when the record has the content as current.
    Record,
    /// Ends when the objects are applied.
    Objects,
    PostHooks,
}

const STAGES: [Stage; 6] =
    [Stage::DryRun, Stage::Foundations, Stage::PreHooks, Stage::Record, Stage::Objects, Stage::PostHooks];

struct Rollout<'a> {
    view: &'a AppView<'a>,
    content: &'a Arc<Content>,
    health: &'a Assessment,
    pending: Vec<Pending<'a>>,
    /// The record does not have the content as current yet.
    is_new: bool,
}

/// None once `content` is all rolled out.
pub fn progress(view: &AppView, content: &Arc<Content>, health: &Assessment) -> Option<(Stage, Progress)> {
    let mut pending = pending(view, content);
    if content.is_provisional() {
        // This render may be wrong about all but its CRDs, so only those are checked until the kinds are there.
        let is_applicable =
            |it: &Pending| it.is_foundation() && !matches!(it.readiness, ApplyReadiness::Blocked { .. });
        let has_foundations_left = pending.iter().any(is_applicable);
        let is_unserved = |it: &Pending| !view.world.catalog.serves(&it.entry.id.kind, &it.entry.version);
        pending.retain(|it| it.is_foundation() || !has_foundations_left && is_unserved(it));
    }
    let rollout = Rollout { view, content, health, pending, is_new: !view.app.is_current(content) };
    let (stage, mut progress) = STAGES.into_iter().find_map(|stage| Some((stage, rollout.unfinished(stage)?)))?;
    // What is ready goes ahead of another try at what was refused.
    progress.next = progress.next.or_else(|| dry_run(view, content, &rollout.pending).map(Action::Step));
    Some((stage, progress))
}

impl Rollout<'_> {
    fn unfinished(&self, stage: Stage) -> Option<Progress> {
        match stage {
            Stage::DryRun => self.dry_run(),
            Stage::Foundations => self.foundations(),
            Stage::PreHooks => self.is_new.then(|| self.hooks(HookPhase::Pre))?,
            Stage::Record => self.is_new.then(|| self.record()),
            Stage::Objects => self.objects(),
            Stage::PostHooks => self.post_hooks(),
        }
    }

    fn dry_run(&self) -> Option<Progress> {
        if self.pending.iter().any(Pending::is_unchecked) {
            return Some(Progress::working("it is being checked", None));
        }
        let mut hold = refusals(&self.pending)?;
        hold.obstacle.state = if self.is_new { State::Blocked } else { State::Degraded };
        Some(Progress::held(hold))
    }

    fn foundations(&self) -> Option<Progress> {
        if let Some(action) = apply(self.view, self.content, self.pending.iter().filter(|it| it.is_foundation())) {
            return Some(Progress::working("its Namespaces and CRDs are being laid", Some(action)));
        }
        let (app, binding) = (self.view.app, self.view.app.settings().preview_binding());
        let obstructors = self
            .pending
            .iter()
            .filter(|it| app.memos.is_awaited(&it.entry.id) || binding.as_ref() == Some(&it.entry.id));
        if let Some(action) = apply(self.view, self.content, obstructors) {
            return Some(Progress::working("what stands in the way of the rest is applied first", Some(action)));
        }
        if self.content.is_provisional() {
            let again = || Hold::working("it is rendered again once its kinds are served");
            return Some(Progress::held(self.whole_app_wait().or_else(|| self.deferred()).unwrap_or_else(again)));
        }
        self.is_new.then(|| self.whole_app_wait())?.map(Progress::held)
    }

    fn hooks(&self, phase: HookPhase) -> Option<Progress> {
        let (view, content) = (self.view, self.content);
        has_hooks(view, content, phase)
            .then(|| run_hooks(view, content, phase, hook_event(view, content), self.health))?
    }

    fn record(&self) -> Progress {
        // A tenant's record lists nothing that its account has not passed the dry run for.
        let is_tenant = self.view.app.settings().trust().is_tenant();
        let is_listed = |it: &&Pending| {
            !is_tenant
                || matches!(it.readiness, ApplyReadiness::Ready(_))
                || self.view.app.record.inventory.contains_key(&it.entry.id)
        };
        let (content, pending) =
            (self.content.clone(), self.pending.iter().filter(is_listed).map(Pending::key).collect());
        let is_released = !has_hooks(self.view, self.content, HookPhase::Post);
        Progress::working("it is being applied", Some(Action::Edit(Edit::Begin { content, pending, is_released })))
    }

    fn objects(&self) -> Option<Progress> {
        if let Some(action) = apply(self.view, self.content, self.pending.iter()) {
            return Some(Progress::working("it is being applied", Some(action)));
        }
        // A post hook often supplies the certificate that the app's own webhook lacks.
        let has_webhook = || self.content.lasting().any(|(_, it)| it.id.kind.kind().ends_with("WebhookConfiguration"));
        let awaits_webhook = |it: &Pending| matches!(&it.readiness, ApplyReadiness::Deferred(why) if why.reason == Reason::WebhookUnavailable);
        if self.pending.is_empty() || self.pending.iter().all(awaits_webhook) && has_webhook() {
            return None;
        }
        self.deferred().or_else(|| self.whole_app_wait()).map(Progress::held)
    }

    fn post_hooks(&self) -> Option<Progress> {
        let (record, release) = (&self.view.app.record, self.content.release());
        let end = || Progress::working("its hooks are done", Some(Action::Edit(Edit::EndHooks(release))));
        self.hooks(HookPhase::Post)
            .or_else(|| (record.released != release || record.hook_run.is_some()).then(end))
            .or_else(|| self.deferred().map(Progress::held))
    }

    fn deferred(&self) -> Option<Hold> {
        first_problem(&self.pending, |it| if let ApplyReadiness::Deferred(why) = it { Some(why) } else { None })
            .map(Hold::waiting)
    }

    fn whole_app_wait(&self) -> Option<Hold> {
        let problem =
            first_problem(
                &self.pending,
                |it| if let ApplyReadiness::HoldsWholeApp(why) = it { Some(why) } else { None },
            )?;
        let has_lasted = self.view.has_come(later(self.view.app.changed_at, A_MOMENT));
        Some(match &self.health.failing_crd {
            Some(failure) => Hold::blocked(failure.clone(), false),
            None if self.view.awaits_renders() => Hold::working("it waits for other apps to render"),
            None if has_lasted => Hold::waiting(problem),
            None => Hold::working(&problem.sentence()),
        })
    }
}

/// An app that is held back still applies the Namespaces and CRDs that other apps wait for. Those are the ones
/// that it has applied before and, if it `awaits_needs`, any that the app which it needs may be waiting for.
pub fn apply_foundations_for_others(view: &AppView, awaits_needs: bool) -> Option<Proposal> {
    let (world, content) = (view.world, view.app.target().filter(|_| view.has_new_target())?);
    let is_awaited = |entry: &Entry| {
        let is_used_by_others =
            || world.relations.apps(&entry.id, ObjectRelation::ResidesIn).any(|app| *app != view.app.name);
        let is_missing = entry.id.kind.is_foundation() && world.live.get(&entry.id).is_none();
        is_missing
            && (view.has_lost_foundation(&entry.id)
                || awaits_needs && (entry.definition().is_some() || is_used_by_others()))
    };
    if view.app.is_rendering || !content.entries.iter().any(is_awaited) {
        return None;
    }
    let mut pending = pending(view, content);
    pending.retain(|it| is_awaited(it.entry));
    let action = apply(view, content, pending.iter()).or_else(|| dry_run(view, content, &pending).map(Action::Step))?;
    Some(Proposal { intent: Intent::ApplyFoundations, action })
}

/// Why the app's target would not be applied, as far as it has been checked.
pub fn refusal(view: &AppView) -> Option<Problem> {
    let content = view.app.target()?;
    let unmet = view.has_new_target().then(|| gates::requirements(view)).flatten();
    unmet.or_else(|| refusals(&pending(view, content))).map(|hold| hold.obstacle.problem.bounded())
}
