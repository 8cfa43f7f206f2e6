//! The stages of a rollout. Each has a condition that ends it, and the first whose condition does not hold is the
//! one that the rollout is in.

use std::sync::Arc;
use std::time::Duration;

use super::hooks::{await_earlier_hooks, clean_up_rollout, has_chart_hooks, run_chart_hooks, run_hooks};
use super::pending::{Pending, apply, dry_run, first_problem, pending, refusals};
use super::readiness::ApplyReadiness;
use crate::health::later;
use crate::reconcile::assess::Assessment;
use crate::reconcile::gates;
use crate::reconcile::proposal::{Action, Blocker, Intent, Progress, Proposal};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, Edit, ObjectRelation};
use crate::record::{Content, Entry, HookEvent, HookPhase};
use crate::status::{Problem, Reason, State};
use crate::step::hooks_of;

/// A wait for another app or the server is recorded once it has lasted this long.
const RECORD_WAIT_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Ends when no migration that an earlier revision began is still running.
    EarlierHooks,
    /// Ends when every object that can be checked has passed.
    DryRun,
    /// Ends when the Namespaces and CRDs are established, and whatever refuses the rest has had its change.
    Foundations,
    /// Ends when the hooks have finished.
    PreHooks,
    /// Ends when the record has the content as current.
    Record,
    /// Ends when the objects of the open waves are applied.
    Objects,
    /// Ends when the `sync` hooks of the open waves have finished.
    WaveHooks,
    /// Ends when the open waves are healthy, if another follows.
    WaveHealth,
    /// Opens the next wave, which takes the rollout back to its dry run.
    NextWave,
    /// Ends when Helm's post hooks have finished. They do not wait for health.
    PostHooks,
    /// Ends when the objects are healthy, if smoke tests follow.
    Health,
    /// Ends when the app's own `post` hooks have finished, and all of its hooks are cleaned up.
    SmokeTests,
}

const STAGES: [Stage; 12] = [
    Stage::EarlierHooks,
    Stage::DryRun,
    Stage::Foundations,
    Stage::PreHooks,
    Stage::Record,
    Stage::Objects,
    Stage::WaveHooks,
    Stage::WaveHealth,
    Stage::NextWave,
    Stage::PostHooks,
    Stage::Health,
    Stage::SmokeTests,
];

impl Stage {
    /// Whether the stage waits only for health, so that the assessment explains the wait.
    pub fn awaits_health(self) -> bool {
        matches!(self, Self::WaveHealth | Self::Health)
    }
}

struct Rollout<'a> {
    view: &'a AppView<'a>,
    content: &'a Arc<Content>,
    health: &'a Assessment,
    pending: Vec<Pending<'a>>,
    /// The record does not have the content as current yet.
    is_new: bool,
}

/// The stage that the rollout of `content` is in. None once it is all rolled out.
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
    let is_new = !view.app.is_current(content);
    pending.retain(|it| is_new || !view.app.record.awaits_wave(it.entry));
    let rollout = Rollout { view, content, health, pending, is_new };
    let (stage, mut progress) = STAGES.into_iter().find_map(|stage| Some((stage, rollout.unfinished(stage)?)))?;
    // What is ready goes ahead of another try at what was refused.
    progress.next = progress.next.or_else(|| dry_run(view, content, &rollout.pending).map(Action::Step));
    Some((stage, progress))
}

/// Whether an app that has left git had proved this very content, so that its migrations have run.
fn is_renamed(view: &AppView, content: &Content) -> bool {
    let had_it = |app: &App| {
        // An app that has left git counts as rendering until its removal may be stored.
        (app.is_absent_from_git() || app.is_rendering)
            && app.record.is_proven
            && app.is_current(content)
            && view.world.can_affect(&view.app.name, &app.name)
    };
    // The name may be that of an app whose objects are all pruned, but whose record is not erased yet.
    let is_new =
        || view.app.record.current.is_none() || view.app.record.inventory.keys().all(|id| id.kind.is_foundation());
    content.has_own_hooks() && is_new() && view.world.apps.values().any(|app| had_it(app))
}

fn is_unproven(view: &AppView) -> bool {
    !view.app.record.is_proven && view.app.record.rollback.is_none()
}

/// Whether the current `content` has yet to pass `post` hooks of its own.
pub fn has_smoke_tests(view: &AppView, content: &Content) -> bool {
    is_unproven(view)
        && !view.app.record.inherits_hooks(content)
        && content.has_own_hooks()
        && !hooks_of(content, HookPhase::Post, HookEvent::Sync).is_empty()
}

impl Rollout<'_> {
    fn unfinished(&self, stage: Stage) -> Option<Progress> {
        match stage {
            Stage::EarlierHooks => await_earlier_hooks(self.view, self.content, self.health).map(Progress::blocked),
            Stage::DryRun => self.dry_run(),
            Stage::Foundations => self.foundations(),
            Stage::PreHooks => self.is_new.then(|| self.pre_hooks())?,
            Stage::Record => self.record(),
            Stage::Objects => self.objects(),
            Stage::WaveHooks => self.view.app.record.wave.and_then(|_| self.own_hooks(HookPhase::During)),
            Stage::WaveHealth => self.next_wave().and_then(|_| self.health()),
            Stage::NextWave => {
                let open = |_| Action::Edit(Edit::OpenWave(self.next_wave()));
                Some(Progress::working("its next wave is opening", Some(self.view.app.record.wave.map(open)?)))
            }
            Stage::PostHooks => self.post_hooks(),
            Stage::Health => {
                (has_smoke_tests(self.view, self.content) && !self.is_smoke_testing()).then(|| self.health())?
            }
            Stage::SmokeTests => is_unproven(self.view).then(|| self.smoke_tests())?,
        }
    }

    fn dry_run(&self) -> Option<Progress> {
        if self.pending.iter().any(Pending::is_unchecked) {
            return Some(Progress::working("it is being checked", None));
        }
        let mut blocker = refusals(&self.pending)?;
        blocker.obstacle.state = if self.is_new { State::Blocked } else { State::Degraded };
        Some(Progress::blocked(blocker))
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
            let again = || Blocker::working("it is rendered again once its kinds are served");
            return Some(Progress::blocked(self.whole_app_wait().or_else(|| self.deferred()).unwrap_or_else(again)));
        }
        self.is_new.then(|| self.whole_app_wait())?.map(Progress::blocked)
    }

    /// Runs the app's own hooks. A rollback runs none, because it must not repeat an old migration.
    fn own_hooks(&self, phase: HookPhase) -> Option<Progress> {
        let record = &self.view.app.record;
        let runs = record.rollback.is_none() && self.content.has_own_hooks() && !record.inherits_hooks(self.content);
        runs.then(|| run_hooks(self.view, self.content, phase, HookEvent::Sync, self.health))?
    }

    fn pre_hooks(&self) -> Option<Progress> {
        let (view, content) = (self.view, self.content);
        let progress = match has_chart_hooks(view, content, HookPhase::Pre) {
            true => run_chart_hooks(view, content, HookPhase::Pre, self.health),
            false if is_renamed(view, content) => None,
            false => self.own_hooks(HookPhase::Pre),
        }?;
        let has_begun = view.app.record.next.as_ref().is_some_and(|next| next.digest == content.digest);
        let is_lacked = |it: &&Pending| {
            let mut hooks = content.entries.iter().filter_map(Entry::hook);
            view.world.live.get(&it.entry.id).is_none() && hooks.any(|hook| hook.prerequisites.contains(&it.entry.id))
        };
        Some(match has_begun.then(|| apply(view, content, self.pending.iter().filter(is_lacked))).flatten() {
            Some(action) => Progress::working("what its pre hooks refer to is made first", Some(action)),
            None => progress,
        })
    }

    fn record(&self) -> Option<Progress> {
        let record = &self.view.app.record;
        if !self.is_new {
            // Git has come back to this content in the middle of its waves, or after a newer one's hooks were given up.
            let end = Action::Edit(Edit::EndHooks(record.released));
            return (record.next.is_some() && (record.wave.is_some() || record.hook_run.is_none()))
                .then(|| Progress::working("it goes on", Some(end)));
        }
        let first_wave = self.content.first_wave().filter(|_| record.rollback.is_none());
        // A tenant's record lists nothing that its account has not passed the dry run for.
        let is_tenant = self.view.app.settings().trust().is_tenant();
        let is_listed = |it: &&Pending| {
            !is_tenant
                || matches!(it.readiness, ApplyReadiness::Ready(_))
                || self.view.app.record.inventory.contains_key(&it.entry.id)
        };
        let first = self.pending.iter().filter(|it| first_wave.is_none() || it.entry.wave() <= first_wave);
        let (content, pending) = (self.content.clone(), first.filter(is_listed).map(Pending::key).collect());
        let is_released = !has_chart_hooks(self.view, self.content, HookPhase::Post);
        let begin = Action::Edit(Edit::Begin {
            content,
            pending,
            is_released,
            is_renamed: is_renamed(self.view, self.content),
        });
        Some(Progress::working("it is being applied", Some(begin)))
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
        self.deferred().or_else(|| self.whole_app_wait()).map(Progress::blocked)
    }

    fn post_hooks(&self) -> Option<Progress> {
        let (record, release) = (&self.view.app.record, self.content.release());
        let end = || Progress::working("its hooks are done", Some(Action::Edit(Edit::EndHooks(release))));
        run_chart_hooks(self.view, self.content, HookPhase::Post, self.health)
            .or_else(|| (record.released != release || record.hook_run.is_some() && !self.is_smoke_testing()).then(end))
            .or_else(|| self.deferred().map(Progress::blocked))
    }

    fn next_wave(&self) -> Option<i32> {
        self.content.wave_after(self.view.app.record.wave?)
    }

    fn health(&self) -> Option<Progress> {
        (!self.health.is_well()).then(|| Progress::working("it is not Healthy yet", None))
    }

    fn is_smoke_testing(&self) -> bool {
        let own = (self.content.digest, HookPhase::Post, HookEvent::Sync);
        let run = self.view.app.record.hook_run.as_ref();
        is_unproven(self.view) && run.is_some_and(|run| (run.release, run.phase, run.event) == own)
    }

    fn smoke_tests(&self) -> Option<Progress> {
        self.own_hooks(HookPhase::Post).or_else(|| {
            let action = self.health.concerns.is_empty().then(|| clean_up_rollout(self.view, self.content, true))??;
            Some(Progress::working("its hooks are being deleted", Some(action)))
        })
    }

    fn deferred(&self) -> Option<Blocker> {
        first_problem(&self.pending, |it| if let ApplyReadiness::Deferred(why) = it { Some(why) } else { None })
            .map(Blocker::waiting)
    }

    fn whole_app_wait(&self) -> Option<Blocker> {
        let problem =
            first_problem(
                &self.pending,
                |it| if let ApplyReadiness::HoldsWholeApp(why) = it { Some(why) } else { None },
            )?;
        let has_lasted = self.view.has_come(later(self.view.app.changed_at, RECORD_WAIT_AFTER));
        Some(match &self.health.failing_crd {
            Some(failure) => Blocker::blocked(failure.clone(), false),
            None if self.view.awaits_renders() => Blocker::working("it waits for other apps to render"),
            None if has_lasted => Blocker::waiting(problem),
            None => Blocker::working(&problem.sentence()),
        })
    }
}

/// An app that is held back still applies the missing Namespaces and CRDs that it has applied before. If it
/// `awaits_needs`, it also applies those that a needed app may be waiting for.
pub fn apply_foundations_for_others(view: &AppView, awaits_needs: bool) -> Option<Proposal> {
    let (world, content) = (view.world, view.app.target().filter(|_| view.has_new_target())?);
    let is_awaited = |entry: &Entry| {
        let is_used_by_others = || {
            let users =
                [ObjectRelation::ResidesIn, ObjectRelation::Declares].map(|it| world.relations.apps(&entry.id, it));
            users.into_iter().flatten().any(|app| *app != view.app.name)
        };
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
    unmet.or_else(|| refusals(&pending(view, content))).map(|blocker| blocker.obstacle.problem.bounded())
}
