//! Helm's hooks, by Helm's rules. Their progress is in the record, so a restart runs none twice.

use std::sync::Arc;

use super::readiness::{ApplyReadiness, obstruction};
use crate::deletion::{Deletion, Purpose, Ruling, rule};
use crate::manifest::Digest;
use crate::reconcile::assess::{Assessment, Concern};
use crate::reconcile::proposal::{Action, Hold, Progress};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, Edit};
use crate::record::{Content, Entry, Hook, HookEvent, HookPhase, HookRun, Item, Outcome};
use crate::status::{Problem, Reason, State};
use crate::step::{DeleteCheck, ObjectTask, Pruning, Step, hooks_of};

pub fn hook_event(view: &AppView, content: &Content) -> HookEvent {
    match &view.app.record {
        record if record.rollback.is_some() => HookEvent::Rollback,
        record if record.released.is_some() || content.chart.as_ref().is_some_and(|it| it.is_upgrade) => {
            HookEvent::Upgrade
        }
        _ => HookEvent::Install,
    }
}

/// Whether `content` has hooks of this phase that are still to run.
pub fn has_hooks(view: &AppView, content: &Content, phase: HookPhase) -> bool {
    // A renamed app finds its release installed under the old name.
    let has_installed = |app: &App| app.record.released == content.release();
    let is_past =
        phase == HookPhase::Pre && view.app.record.current.as_ref().is_some_and(|it| it.release() == content.release());
    content.release().is_some()
        && !is_past
        && !has_installed(view.app)
        && !hooks_of(content, phase, hook_event(view, content)).is_empty()
        && !view.world.apps.values().any(|app| app.is_removed() && has_installed(app))
}

/// None once they have all succeeded and been cleaned up.
pub fn run_hooks(
    view: &AppView,
    content: &Arc<Content>,
    phase: HookPhase,
    event: HookEvent,
    health: &Assessment,
) -> Option<Progress> {
    let (record, release) = (&view.app.record, content.release()?);
    let working =
        |next: Option<Action>| Progress::working(&format!("its {} hooks are running", phase.name(event)), next);
    let Some(run) =
        record.hook_run.as_ref().filter(|run| (run.release, run.event, run.phase) == (release, event, phase))
    else {
        let next = (phase == HookPhase::Pre && event != HookEvent::Delete).then(|| content.clone());
        let run = HookRun { release, event, phase, started: view.now.wall };
        return Some(working(Some(Action::Edit(Edit::StartHooks { run, next }))));
    };
    let hooks = hooks_of(content, phase, event);
    for (position, (index, entry)) in hooks.iter().enumerate() {
        let (id, mark) = (&entry.id, run.mark(entry.digest));
        let started = record.inventory.get(id).filter(|item| item.applied == Some(mark));
        let is_live = |item: &Item| view.world.live.get(id).is_some_and(|live| item.uid.as_deref() == Some(&live.uid));
        let (concern, next) = match started.map(|item| &item.outcome) {
            Some(Some(Outcome::Succeeded)) => continue,
            // No commit can mend an app that has left git, and the name is another app's now.
            _ if event == HookEvent::Delete && view.other_owner(id).is_some() => continue,
            Some(Some(Outcome::Failed { problem, .. })) => {
                let earlier = clean_up(view, content, &hooks[..position], true);
                let next = earlier.or_else(|| clean_up(view, content, &hooks[position..=position], false));
                (Some(Concern::failed((**problem).clone())), next)
            }
            Some(None) if !id.kind.runs_to_an_end() => {
                (None, Some(Action::Edit(Edit::Finished(id.clone(), Outcome::Succeeded))))
            }
            Some(None) if started.is_some_and(is_live) || !view.world.live.is_current(&id.kind) => {
                let unfinished = || Concern::waiting(Problem::new(Reason::NotReady, "it has not finished").about(id));
                (Some(health.hook.clone().unwrap_or_else(unfinished)), None)
            }
            _ => start_hook(view, content, *index, mark),
        };
        return Some(match concern {
            Some(concern) => Progress { hold: hook_hold(view, concern, run), next },
            None => working(next),
        });
    }
    clean_up(view, content, &hooks, true).map(|next| working(Some(next)))
}

/// For a reader: the hook that the record says is running, as it is now.
pub fn running_hook_hold(view: &AppView, health: &Assessment) -> Option<Hold> {
    Some(hook_hold(view, health.hook.clone()?, view.app.record.hook_run.as_ref()?))
}

fn hook_hold(view: &AppView, concern: Concern, run: &HookRun) -> Hold {
    let Concern { mut problem, is_failing, is_final, .. } = concern;
    problem.message = format!("the {} hook: {}", run.phase.name(run.event), problem.message);
    // The hook has not run, and running it again would not help.
    if problem.reason == Reason::OwnedByAnotherApp && is_failing {
        return Hold::blocked(problem, is_final);
    }
    if is_final {
        problem.reason = Reason::HookFailed;
        problem.hint = Some(format!("commit a fix, or run the hooks again with `trueup resume {}`", view.app.name));
    }
    let mut hold = if is_failing { Hold::blocked(problem, is_final) } else { Hold::waiting(problem) };
    if is_failing && run.phase == HookPhase::Post {
        hold.obstacle.state = State::Degraded;
    }
    hold
}

fn is_also_lasting(content: &Content, entry: &Entry) -> bool {
    content.lasting().any(|(_, other)| other.id == entry.id)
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
fn clean_up(view: &AppView, content: &Content, hooks: &[(usize, &Entry)], has_succeeded: bool) -> Option<Action> {
    let mut deletions = Vec::new();
    for (_, entry) in hooks {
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
