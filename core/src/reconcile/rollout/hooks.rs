//! Helm's hooks and trueup's own. Their progress is in the record, so a restart runs none twice.

use std::sync::Arc;

use super::readiness::{ApplyReadiness, obstruction};
use crate::deletion::{Deletion, Purpose, Ruling, rule};
use crate::health::{is_builtin, later};
use crate::manifest::{Digest, ObjectId};
use crate::reconcile::assess::{Assessment, Concern};
use crate::reconcile::proposal::{Action, Blocker, Intent, Progress, Proposal};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, Desired, Edit, ObjectRelation};
use crate::record::{Content, Entry, Hook, HookEvent, HookPhase, HookRun, Item, Obstacle, Outcome};
use crate::spec::AppName;
use crate::status::{Health, Problem, Reason, State, short_revision};
use crate::step::{DeleteCheck, ObjectTask, Pruning, Step, hooks_of};

fn hook_event(view: &AppView, content: &Content) -> HookEvent {
    match &view.app.record {
        record if record.rollback.is_some() => HookEvent::Rollback,
        record if record.released.is_some() || content.chart.as_ref().is_some_and(|it| it.is_upgrade) => {
            HookEvent::Upgrade
        }
        _ => HookEvent::Install,
    }
}

/// Whether `content` has hooks of Helm's in this phase that are still to run.
pub fn has_chart_hooks(view: &AppView, content: &Content, phase: HookPhase) -> bool {
    // A renamed app finds its release installed under the old name.
    let has_installed = |app: &App| app.record.released == content.release();
    let is_past =
        phase == HookPhase::Pre && view.app.record.current.as_ref().is_some_and(|it| it.release() == content.release());
    content.chart.is_some()
        && (content.adoption.is_none() || view.app.record.rollback.is_some())
        && !is_past
        && !has_installed(view.app)
        && hooks_of(content, phase, hook_event(view, content)).iter().any(|(_, entry)| entry.own_hook().is_none())
        && !view.world.apps.values().any(|app| app.is_absent_from_git() && has_installed(app))
}

/// Runs Helm's hooks of this phase, if they are due. The app's own pre hooks run together with Helm's.
pub fn run_chart_hooks(
    view: &AppView,
    content: &Arc<Content>,
    phase: HookPhase,
    health: &Assessment,
) -> Option<Progress> {
    has_chart_hooks(view, content, phase).then(|| run_hooks(view, content, phase, hook_event(view, content), health))?
}

/// The hooks of a phase that may run now.
fn due_hooks<'a>(view: &AppView, content: &'a Content, phase: HookPhase, event: HookEvent) -> Vec<(usize, &'a Entry)> {
    let (record, mut hooks) = (&view.app.record, hooks_of(content, phase, event));
    // A failure hook that the rollout's hook run has started too is skipped, or each run would keep restarting it.
    let is_of_rollout = |entry: &Entry| {
        let mark = record.hook_run.as_ref().map(|run| run.mark(entry.digest));
        mark.is_some() && record.inventory.get(&entry.id).is_some_and(|item| item.applied == mark)
    };
    hooks.retain(|(_, entry)| match event {
        HookEvent::Failure => !is_of_rollout(entry),
        _ => phase != HookPhase::During || !record.awaits_wave(entry),
    });
    hooks
}

/// Advances the hooks of one phase. Gives None once they have all succeeded and been cleaned up.
pub fn run_hooks(
    view: &AppView,
    content: &Arc<Content>,
    phase: HookPhase,
    event: HookEvent,
    health: &Assessment,
) -> Option<Progress> {
    let (record, hooks) = (&view.app.record, due_hooks(view, content, phase, event));
    if hooks.is_empty() && event != HookEvent::Delete {
        return None;
    }
    let has_own = event != HookEvent::Delete && hooks.iter().any(|(_, entry)| entry.own_hook().is_some());
    let release = if has_own { content.digest } else { content.release()? };
    let working =
        |next: Option<Action>| Progress::working(&format!("its {} hooks are running", phase.name(event)), next);
    let mut runs = record.hook_run.iter().chain(record.failure_run.as_deref());
    let Some(run) = runs.find(|run| (run.release, run.event, run.phase) == (release, event, phase)) else {
        let next = (phase == HookPhase::Pre && event != HookEvent::Delete).then(|| content.clone());
        let run = HookRun::new(release, event, phase, view.now.wall);
        return Some(working(Some(Action::Edit(Edit::StartHooks { run, next }))));
    };
    // The app's own hooks may need each other until the whole rollout ends.
    let is_cleaned_now =
        |entry: &&Entry| entry.own_hook().is_none() || [HookEvent::Delete, HookEvent::Failure].contains(&event);
    let clean = |hooks: &[(usize, &Entry)], has_succeeded: bool| {
        clean_up(view, content, hooks.iter().map(|(_, entry)| *entry).filter(is_cleaned_now), has_succeeded)
    };
    // A lasting hook object that has gone is made again at once, because live pods may mount it.
    let is_lost = |(_, entry): &&(usize, &Entry)| {
        let (live, has_run) = (&view.world.live, outcome(view, run, entry) == Some(&Outcome::Succeeded));
        entry.is_lasting() && has_run && live.is_current(&entry.id.kind) && live.get(&entry.id).is_none()
    };
    if let Some(next) =
        hooks.iter().filter(is_lost).find_map(|(index, it)| start_hook(view, content, *index, run.mark(it.digest)).1)
    {
        return Some(working(Some(next)));
    }
    let wave = |entry: &Entry| entry.own_hook().map(|hook| hook.weight);
    let mut finished = 0;
    for group in hooks.chunk_by(|(_, one), (_, other)| wave(one).is_some() && wave(one) == wave(other)) {
        let unfinished = group.iter().filter_map(|hook| {
            let (concern, next) = advance(view, content, hook.0, run, health)?;
            let has_failed = matches!(outcome(view, run, hook.1), Some(Outcome::Failed { .. }));
            let cleaning = || clean(&hooks[..finished], true).or_else(|| clean(&[*hook], false));
            Some((concern, if has_failed { cleaning() } else { next }))
        });
        let unfinished: Vec<(Option<Concern>, Option<Action>)> = unfinished.collect();
        // Which hook is reported must not depend on which is due for another try.
        let concerns = unfinished.iter().filter_map(|(concern, _)| concern.as_ref());
        let worst = concerns.min_by_key(|it| (!it.is_final, !it.is_failing)).cloned();
        let urgency = |(concern, next): &(Option<Concern>, Option<Action>)| {
            let is = |test: fn(&Concern) -> bool| concern.as_ref().is_some_and(test);
            (!is(|it| it.is_final), next.is_none(), !is(|it| it.is_failing))
        };
        match (unfinished.into_iter().min_by_key(urgency), worst) {
            (Some((Some(_), next)), Some(worst)) => {
                return Some(Progress { blocker: hook_blocker(view, worst, run), next });
            }
            (Some((_, next)), _) => return Some(working(next)),
            (None, _) => finished += group.len(),
        }
    }
    clean(&hooks, true).map(|next| working(Some(next)))
}

/// Waits, up to the timeout, for a running hook of an earlier revision. A migration that is killed half way may leave a
/// database that no revision can use.
pub fn await_earlier_hooks(view: &AppView, content: &Content, health: &Assessment) -> Option<Blocker> {
    let (record, earlier) = (&view.app.record, view.running_content().filter(|it| it.digest != content.digest)?);
    let run = record.hook_run.as_ref().filter(|run| run.phase != HookPhase::Post && record.rollback.is_none())?;
    let is_running = |entry: &&Entry| {
        let (id, live) = (&entry.id, &view.world.live);
        let is_unfinished = health.hooks.get(id).is_some_and(|concern| !concern.is_failing);
        entry.own_hook().is_some()
            && id.kind.runs_to_an_end()
            && is_unfinished
            && (live.get(id).is_some() || !live.is_current(&id.kind))
    };
    let hook = earlier.entries.iter().find(is_running).filter(|_| !has_timed_out(view, run))?;
    let message = format!(
        "this hook of {} is still running, and the newer revision waits for it",
        short_revision(&earlier.revision)
    );
    Some(Blocker::waiting(
        Problem::new(Reason::NotReady, message).about(&hook.id).with_hint("delete it to go on at once"),
    ))
}

fn has_timed_out(view: &AppView, run: &HookRun) -> bool {
    view.has_come(later(run.waiting_since(), view.world.timeout_of(view.app)))
}

/// The hook's item, if this run has started it.
fn started<'a>(view: &AppView<'a>, run: &HookRun, entry: &Entry) -> Option<&'a Item> {
    view.app.record.inventory.get(&entry.id).filter(|item| run.has_started(entry.digest, item))
}

fn outcome<'a>(view: &AppView<'a>, run: &HookRun, entry: &Entry) -> Option<&'a Outcome> {
    started(view, run, entry)?.outcome.as_ref()
}

/// What one hook waits for, and what is to be done. None once it has succeeded.
fn advance(
    view: &AppView,
    content: &Arc<Content>,
    index: usize,
    run: &HookRun,
    health: &Assessment,
) -> Option<(Option<Concern>, Option<Action>)> {
    let entry = &content.entries[index];
    let (id, item, concern) = (&entry.id, started(view, run, entry), health.hooks.get(&entry.id));
    let live = view.world.live.get(id).filter(|live| item.is_some_and(|it| it.uid.as_deref() == Some(&live.uid)));
    let finish = |outcome: Outcome| (None, Some(Action::Edit(Edit::Finished(id.clone(), outcome))));
    // Helm waits only for Jobs and Pods.
    let is_well = entry.own_hook().is_none() || live.is_some() && concern.is_none();
    // A custom resource, such as an Argo Workflow, can fail for good as a Job does.
    let has_failed = !is_builtin(&id.kind) && live.is_some_and(|live| live.verdict.health == Health::Failed);
    Some(match (item.map(|item| &item.outcome), concern) {
        (Some(Some(Outcome::Succeeded)), _) => return None,
        // A delete hook whose object another app now owns is skipped, because no commit can fix a removed app.
        _ if run.event == HookEvent::Delete && view.other_owner(id).is_some() => return None,
        // Two removed apps take turns, or each would replace the other's Job.
        (None, _) if let Some(other) = earlier_remover(view, id) => {
            let message = format!("the app {other} is running a hook of the same name");
            (Some(Concern::waiting(Problem::new(Reason::NotReady, message).about(id))), None)
        }
        (Some(Some(Outcome::Failed { problem, .. })), _) => (Some(Concern::failed((**problem).clone())), None),
        (Some(None), _) if !id.kind.runs_to_an_end() && is_well => finish(Outcome::Succeeded),
        (Some(None), Some(concern)) if has_failed => {
            finish(Outcome::Failed { problem: view.masked(concern.problem.clone()).into(), expires: false })
        }
        (Some(None), _) if live.is_some() || !view.world.live.is_current(&id.kind) => {
            let unfinished = || Concern::waiting(Problem::new(Reason::NotReady, "it has not finished").about(id));
            (Some(concern.cloned().unwrap_or_else(unfinished)), None)
        }
        _ => start_hook(view, content, index, run.mark(entry.digest)),
    })
}

/// Another removed app that is running a delete hook with this object, which this removed app has yet to start.
fn earlier_remover<'a>(view: &AppView<'a>, id: &'a ObjectId) -> Option<&'a AppName> {
    let is_removing = |app: &App| {
        let is_running = app.record.inventory.get(id).is_some_and(|item| item.outcome.is_none());
        app.is_removed() && app.record.hook_run.is_some() && is_running
    };
    let mut holders = view.world.related(id, ObjectRelation::Holds, &view.app.name);
    let is_later = view.app.is_removed() && !view.app.record.inventory.contains_key(id);
    holders.find(|name| is_later && view.world.apps.get(*name).is_some_and(|app| is_removing(app)))
}

/// For a reader: the hook that the record says is running, as it is now.
pub fn running_hook_blocker(view: &AppView, health: &Assessment) -> Option<Blocker> {
    let (run, content) = view.app.record.hook_run.as_ref().zip(view.running_content())?;
    let running = content.entries.iter().filter(|entry| health.hooks.contains_key(&entry.id));
    let concerns = running.filter_map(|entry| started(view, run, entry).and(health.hooks.get(&entry.id)));
    let stands = |Obstacle { state, problem, is_final }: &Obstacle| match problem.reason {
        // Another hook of the wave may have failed already.
        Reason::HookFailed => content.has_own_hooks(),
        Reason::ApiUnavailable if *state == State::Degraded => true,
        // A recorded block still applies if the writer has gone on to a newer revision, and that was refused.
        _ => {
            *state == State::Blocked
                && (*is_final || problem.object.as_ref().is_none_or(|id| !health.hooks.contains_key(id)))
        }
    };
    let concern = concerns
        .min_by_key(|concern| !concern.is_failing)
        .filter(|_| !view.app.record.obstacle.as_ref().is_some_and(stands))?;
    Some(hook_blocker(view, concern.clone(), run))
}

fn hook_blocker(view: &AppView, concern: Concern, run: &HookRun) -> Blocker {
    let Concern { mut problem, is_failing, is_final, .. } = concern;
    problem.message = format!("the {} hook: {}", run.phase.name(run.event), problem.message);
    // Another app owns the hook's object, so the hook has not run and `trueup resume` would not help.
    if problem.reason == Reason::OwnedByAnotherApp && is_failing {
        return Blocker::blocked(problem, is_final);
    }
    if is_final {
        problem.reason = Reason::HookFailed;
        problem.hint = Some(format!("commit a fix, or run the hooks again with `trueup resume {}`", view.app.name));
    }
    if !is_failing && has_timed_out(view, run) {
        problem.hint.get_or_insert("the app's `timeout` has passed; raise it if the hook needs longer".into());
    }
    let mut blocker = if is_failing { Blocker::blocked(problem, is_final) } else { Blocker::waiting(problem) };
    if is_failing && run.phase != HookPhase::Pre {
        blocker.obstacle.state = State::Degraded;
    }
    blocker
}

fn is_also_lasting(content: &Content, entry: &Entry) -> bool {
    content.lasting().any(|(_, other)| other.id == entry.id)
}

/// Another app that lists the object and still wants it, or may. A hook of that name would delete it.
fn rival_holder<'a>(view: &AppView<'a>, id: &'a ObjectId) -> Option<&'a AppName> {
    let world = view.world;
    let has_written = |app: &App| app.record.inventory.get(id).is_some_and(|item| item.uid.is_some());
    let declares = |app: &App| {
        // A rollback does not take back what git has since moved.
        let content = if app.record.rollback.is_some() { app.asked_content() } else { app.target() };
        content.is_some_and(|it| it.lasting().any(|(_, it)| it.id == *id && it.hook().is_none()))
    };
    let may_declare = |app: &App| match app.asked() {
        Desired::Faulty(..) => true,
        Desired::Unknown => !app.is_removed() && !app.is_passive(),
        _ => app.is_rendering || world.relations.has(id, ObjectRelation::DeclaresBehindGate, &app.name),
    };
    let is_rival = |app: &App| declares(app) || has_written(app) && !has_written(view.app) && may_declare(app);
    let mut holders = world.related(id, ObjectRelation::Holds, &view.app.name).filter(|name| **name != view.app.name);
    holders.find(|name| world.apps.get(*name).is_some_and(|app| is_rival(app)))
}

fn start_hook(view: &AppView, content: &Arc<Content>, index: usize, mark: Digest) -> (Option<Concern>, Option<Action>) {
    let entry = &content.entries[index];
    match obstruction(view, entry) {
        Some(ApplyReadiness::Blocked { problem, is_final }) => {
            return (Some(Concern { is_final, ..Concern::failing(problem) }), None);
        }
        Some(ApplyReadiness::HoldsWholeApp(problem) | ApplyReadiness::Deferred(problem)) => {
            return (Some(Concern::waiting(problem)), None);
        }
        _ => {}
    }
    if let Some(other) = rival_holder(view, &entry.id) {
        view.requeue_on_other_apps();
        let message = format!("the app {other} has it, and may still declare it");
        return (Some(Concern::waiting(Problem::new(Reason::OwnedByAnotherApp, message).about(&entry.id))), None);
    }
    let refusal = view.refusal(entry);
    let next = if !view.app.record.inventory.contains_key(&entry.id) {
        Some(Action::Edit(Edit::Track(vec![(entry.id.clone(), mark)])))
    } else {
        // An old Job that is left in place would count as this run, and the hook would never run again.
        let must_be_new = entry.id.kind.runs_to_an_end() || entry.hook().is_some_and(Hook::is_deleted_before);
        let may_replace = must_be_new && !is_also_lasting(content, entry);
        let task = ObjectTask { may_replace, withholds_ttl: true, ignored: Vec::new(), ..view.task(content, index) };
        let is_due = refusal.is_none() || view.is_retry_due(entry);
        is_due.then(|| Action::Step(Step::StartHook(view.batch(content, [task]), mark)))
    };
    let concern = refusal
        .map(|it| if it.is_wait { Concern::waiting(it.problem.clone()) } else { Concern::failed(it.problem.clone()) });
    (concern, next)
}

/// Deletes the hooks whose policy asks for it.
fn clean_up<'a>(
    view: &AppView,
    content: &Content,
    hooks: impl Iterator<Item = &'a Entry>,
    has_succeeded: bool,
) -> Option<Action> {
    let mut deletions = Vec::new();
    for entry in hooks {
        let is_due =
            entry.hook().is_some_and(|hook| hook.is_deleted_after(has_succeeded)) && !is_also_lasting(content, entry);
        let recorded_uid = view.app.record.inventory.get(&entry.id).and_then(|item| item.uid.clone());
        if !is_due || recorded_uid.is_none() || view.other_owner(&entry.id).is_some() {
            continue;
        }
        let deletion = Deletion { recorded_uid, ..Deletion::new(&entry.id, Purpose::CleanUpHook) };
        match view.app.memos.deletions.get(&entry.id).map(|memo| &memo.check) {
            None => deletions.push(deletion),
            Some(DeleteCheck::Refused(_)) => {}
            Some(DeleteCheck::Facts(facts)) => match rule(&deletion, facts) {
                Ruling::Gone | Ruling::Foreign(_) | Ruling::Terminating(_) => {
                    return Some(Action::Edit(Edit::HookDeleted(entry.id.clone())));
                }
                Ruling::Permit(_) | Ruling::Lacks(_) => deletions.push(deletion),
                Ruling::Keep(..) => {}
            },
        }
    }
    (!deletions.is_empty()).then(|| Action::Step(Step::Delete(Pruning { deletions, leaving: Vec::new() })))
}

/// Deletes the app's own hooks that have ended, as their policies ask once the whole rollout has succeeded or failed.
pub fn clean_up_rollout(view: &AppView, content: &Content, has_succeeded: bool) -> Option<Action> {
    let has_ended = |entry: &&Entry| {
        let is_of_rollout = |hook: &Hook| ["pre", "sync", "post"].iter().any(|event| hook.has_event(event));
        entry.own_hook().is_some_and(is_of_rollout)
            && view.app.record.inventory.get(&entry.id).is_some_and(|item| item.outcome.is_some())
    };
    clean_up(view, content, content.entries.iter().filter(has_ended), has_succeeded)
}

/// The `failure` hooks get one timeout, and nothing waits for them.
pub fn run_failure_hooks(view: &AppView, health: &Assessment) -> Option<Proposal> {
    let (run, content) = view.app.record.failure().filter(|_| view.is_writer() && !view.is_suspended())?;
    let progress = run_hooks(view, content, HookPhase::Post, HookEvent::Failure, health);
    let is_running = progress.as_ref().is_some_and(|progress| progress.blocker.obstacle.state == State::Progressing);
    let action = progress.and_then(|progress| progress.next);
    let action = action.or_else(|| if is_running { None } else { clean_up_rollout(view, content, false) });
    if action.is_none() && !is_running || has_timed_out(view, run) {
        return None;
    }
    view.mark_work_due();
    Some(Proposal { intent: Intent::RunFailureHooks, action: action? })
}
