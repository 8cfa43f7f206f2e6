//! The plan as `diff` shows it: a rollout's dry runs and prune checks, with nothing written.

use serde::Serialize;

use super::gates;
use super::proposal::{Intent, Proposal};
use super::prune::{PruneAction, PruneCandidate, candidates, next_check, pruning};
use super::rollout::{self, ApplyReadiness, Pending};
use super::verdict::Verdict;
use super::view::AppView;
use super::world::{App, Desired, Lane};
use crate::manifest::ObjectId;
use crate::record::{Entry, HookEvent, HookPhase, Role};
use crate::spec::AppName;
use crate::status::{Kept, Problem, Reason, list};
use crate::step::{Method, Step, hooks_of};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Change,
    Recreate,
    Prune,
    Keep,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub action: Action,
    pub object: String,
    pub diff: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The entry to show, for an object that the server could not dry-run.
    #[serde(skip)]
    pub unchecked: Option<usize>,
    #[serde(skip)]
    pub restarts_pods: bool,
}

/// When an object that has left git is deleted.
#[derive(Clone, Copy)]
pub enum PruneTime {
    AtOnce,
    First,
    OnceHealthy,
}

impl PruneTime {
    fn of(app: &App, id: &ObjectId) -> Self {
        match () {
            _ if app.memos.is_awaited(id) => Self::First,
            _ if app.is_removed() || app.record.is_proven && app.is_up_to_date() => Self::AtOnce,
            _ => Self::OnceHealthy,
        }
    }
}

impl Change {
    pub fn new(action: Action, id: &ObjectId, diff: String) -> Self {
        Self {
            action,
            object: id.to_string(),
            diff,
            reason: None,
            message: None,
            unchecked: None,
            restarts_pods: false,
        }
    }

    pub fn pruned(id: &ObjectId, time: PruneTime) -> Self {
        let (reason, message) = match time {
            PruneTime::AtOnce => (None, None),
            PruneTime::First => (None, Some("first, as it stands in the way of what replaces it".into())),
            PruneTime::OnceHealthy => (Some(Kept::AwaitsHealth.reason()), Some("once the app is Healthy".into())),
        };
        Self { reason, message, ..Self::new(Action::Prune, id, String::new()) }
    }

    pub fn kept(id: &ObjectId, kept: &Kept) -> Self {
        Self {
            reason: Some(kept.reason()),
            message: Some(kept.to_string()),
            ..Self::new(Action::Keep, id, String::new())
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct AppPreview {
    pub name: AppName,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "shown")]
    pub problem: Option<Problem>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

fn shown<S: serde::Serializer>(problem: &Option<Problem>, serializer: S) -> Result<S::Ok, S::Error> {
    problem.as_ref().map(Problem::to_json).serialize(serializer)
}

/// Dry-runs every object, and then checks every object that has left git.
pub fn rehearse(view: &AppView) -> (Option<Proposal>, Verdict) {
    let (world, mut is_undecided, mut step) = (view.world, view.awaits_renders(), None);
    view.requeue_on_other_apps();
    if let Some(content) = view.app.target().filter(|_| !is_undecided) {
        gates::requirements(view);
        let pending = rollout::pending(view, content);
        let is_unlisted = |it: &Pending| {
            world.catalog.kinds.contains_key(&it.entry.id.kind) && world.live.is_listing(&it.entry.id.kind)
        };
        is_undecided = gates::awaits_distribution(view) || pending.iter().any(is_unlisted);
        step = rollout::dry_run(view, content, &pending);
    }
    if step.is_none() && !is_undecided {
        let candidates = candidates(view);
        let foundations = || {
            let leaving =
                candidates.iter().filter(|it| it.action == PruneAction::Delete).map(|it| it.deletion.id.clone());
            pruning(candidates.iter().filter(|it| it.action == PruneAction::Unchecked), leaving.collect())
        };
        step = next_check(&candidates).or_else(foundations).map(Step::CheckDelete);
    }
    (step.and_then(|step| Intent::Read.step(step)), Verdict { is_undecided, is_at_rest: true, ..Verdict::default() })
}

pub fn preview(view: &AppView) -> AppPreview {
    let app = view.app;
    let mut preview = AppPreview { name: app.name.clone(), ..AppPreview::default() };
    if let Some(content) = app.target() {
        preview.problem = rollout::refusal(view);
        rollout::pending(view, content).iter().for_each(|pending| add_change(view, pending, &mut preview));
        if view.has_new_target()
            && [HookPhase::Pre, HookPhase::Post].iter().any(|it| rollout::has_chart_hooks(view, content, *it))
        {
            preview.warnings.push("its chart's hooks will run".into());
        }
        let is_known =
            |entry: &Entry| app.record.current.iter().flat_map(|it| &it.entries).any(|it| it.digest == entry.digest);
        for (index, entry) in content.entries.iter().enumerate() {
            if entry.own_hook().is_some() && !entry.is_lasting() && !is_known(entry) && content.adoption.is_none() {
                let change = Change::new(Action::Create, &entry.id, String::new());
                preview.changes.push(Change { message: Some("a hook".into()), unchecked: Some(index), ..change });
            }
        }
        let phases = [HookPhase::Pre, HookPhase::During, HookPhase::Post].into_iter();
        for phase in
            phases.filter(|_| view.has_new_target() && app.record.rollback.is_none() && content.adoption.is_none())
        {
            let hooks = list(hooks_of(content, phase, HookEvent::Sync).iter().map(|(_, entry)| entry.id.spoken()));
            let name = phase.name(HookEvent::Sync);
            preview.warnings.extend((!hooks.is_empty()).then(|| format!("its {name} hooks will run: {hooks}")));
        }
    }
    let is_frozen = view.is_suspended() || app.record.rollback.is_some();
    if is_frozen && app.desired_content().is_some_and(|desired| !app.is_current(desired)) {
        preview.warnings.push("it differs in git, but that is not applied until it is resumed".into());
    }
    let held = app.record.waiting.as_ref().and_then(|waiting| waiting.closed.as_ref()).filter(|_| app.has_change());
    preview.warnings.extend(held.map(|gate| format!("it is Held ({}): {}", gate.problem.reason, gate.problem.message)));
    if let Desired::Faulty(problem, _) = &app.desired {
        preview.problem = Some((**problem).clone());
    }
    if let Some(error) = app.lanes.worst_error(&[Lane::Change]) {
        preview.problem = Some(Problem { reason: Reason::ApiUnavailable, ..error.problem.clone() });
    }
    let pruned = |candidate: &PruneCandidate| match candidate.kept() {
        // The rollout is about to replace the pods that use the object, which can then be pruned.
        Some(Kept::InUse(user)) if view.has_new_target() && declares(view, user) => {
            Some(Change::pruned(&candidate.deletion.id, PruneTime::OnceHealthy))
        }
        Some(kept) => (candidate.item.kept.as_ref() != Some(kept)).then(|| Change::kept(&candidate.deletion.id, kept)),
        None => (candidate.action == PruneAction::Delete)
            .then(|| Change::pruned(&candidate.deletion.id, PruneTime::of(app, &candidate.deletion.id))),
    };
    preview.changes.extend(candidates(view).iter().filter_map(pruned));
    preview
}

fn declares(view: &AppView, spoken: &str) -> bool {
    view.app.target().is_some_and(|target| target.entries.iter().any(|entry| entry.id.spoken() == spoken))
}

fn add_change(view: &AppView, pending: &Pending, preview: &mut AppPreview) {
    let (entry, id) = (pending.entry, &pending.entry.id);
    let (exists, is_applied) = (view.world.live.get(id).is_some(), view.is_applied(entry));
    let has_finished = is_applied && view.app.record.inventory.get(id).is_some_and(|item| item.outcome.is_some());
    if has_finished || entry.role == Role::Implied && exists {
        return;
    }
    match (&pending.readiness, view.app.memos.checks.get(&entry.digest).map(|check| &check.result)) {
        (ApplyReadiness::Ready(method), Some(Ok(passed))) => {
            let Some(difference) = &passed.difference else { return };
            let action = match method {
                Method::Recreate => Action::Recreate,
                _ if difference.is_new => Action::Create,
                _ => Action::Change,
            };
            let restarts_pods = difference.restarts_pods;
            preview.changes.push(Change { restarts_pods, ..Change::new(action, id, difference.text.clone()) });
            preview.warnings.extend(passed.warnings.iter().map(|text| format!("{}: {text}", id.spoken())));
        }
        (ApplyReadiness::HoldsWholeApp(why) | ApplyReadiness::Deferred(why), _) if !is_applied || !exists => {
            let change = Change::new(if exists { Action::Change } else { Action::Create }, id, String::new());
            let message = Some(format!("not checked by the server: {}", why.message));
            preview.changes.push(Change { message, unchecked: Some(pending.index), ..change });
        }
        _ => {}
    }
}
