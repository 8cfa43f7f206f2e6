//! Helm's hooks, by Helm's rules. Their progress is in the record, so a restart runs none twice.

use std::sync::Arc;

use super::assess::Concern;
use super::decide::{Hold, Planner};
use super::edit::Edit;
use super::standing::ApplyReadiness;
use super::{DeleteCheck, ObjectTask, Pruning, Step};
use crate::manifest::{Digest, GroupKind};
use crate::record::{Content, Entry, HookEvent, HookPhase, HookRun, Outcome};
use crate::status::{Problem, Reason, State};

/// In the order in which they run.
pub fn hooks_of(content: &Content, phase: HookPhase, event: HookEvent) -> Vec<(usize, &Entry)> {
    let runs = |entry: &Entry| entry.hook().is_some_and(|hook| hook.runs(phase, event));
    let is_also_lasting = |entry: &Entry| content.lasting().any(|(_, other)| other.id == entry.id);
    let mut hooks: Vec<_> = content.entries.iter().enumerate().filter(|(_, entry)| runs(entry)).collect();
    hooks.retain(|(_, entry)| phase == HookPhase::Pre || !is_also_lasting(entry));
    hooks
        .sort_by_key(|(_, entry)| (entry.hook().map(|hook| hook.weight), &entry.id.name, super::stage(&entry.id.kind)));
    hooks
}

impl<'a> Planner<'a> {
    fn event(&self, content: &Content) -> HookEvent {
        match &self.app.record {
            record if record.rollback.is_some() => HookEvent::Rollback,
            record if record.released.is_some() || content.chart.as_ref().is_some_and(|chart| chart.is_upgrade) => {
                HookEvent::Upgrade
            }
            _ => HookEvent::Install,
        }
    }

    pub fn has_hooks(&self, content: &Content, phase: HookPhase) -> bool {
        // A renamed app finds its release installed under the old name.
        let is_released = || {
            self.world
                .apps
                .values()
                .any(|app| app.record.released == content.release() && (app.is_removed() || app.name == self.app.name))
        };
        let is_past = phase == HookPhase::Pre
            && self.app.record.current.as_ref().is_some_and(|it| it.release() == content.release());
        content.release().is_some()
            && !is_past
            && !hooks_of(content, phase, self.event(content)).is_empty()
            && !is_released()
    }

    /// None once this phase is over.
    pub fn hooks(&mut self, content: &'a Arc<Content>, phase: HookPhase) -> Option<Hold> {
        let (record, event) = (&self.app.record, self.event(content));
        let hold = self.has_hooks(content, phase).then(|| self.run_hooks(content, phase, event)).flatten();
        if hold.is_none()
            && phase == HookPhase::Post
            && (record.released != content.release() || record.hook_run.is_some())
        {
            self.amend(Edit::EndHooks(content.release()));
            return Some(Hold::working("its hooks are done"));
        }
        hold
    }

    pub fn run_hooks(&mut self, content: &'a Arc<Content>, phase: HookPhase, event: HookEvent) -> Option<Hold> {
        let (release, name) = (content.release()?, phase.name(event));
        let working = || Some(Hold::working(&format!("its {name} hooks are running")));
        let is_this_run = |run: &&HookRun| run.release == release && run.event == event && run.phase == phase;
        let Some(run) = self.app.record.hook_run.as_ref().filter(is_this_run) else {
            let next = (phase == HookPhase::Pre && event != HookEvent::Delete).then(|| content.clone());
            self.amend(Edit::StartHooks { run: HookRun { release, event, phase, started: self.now }, next });
            return working();
        };
        let hooks = hooks_of(content, phase, event);
        for (position, (index, entry)) in hooks.iter().enumerate() {
            let mark = run.mark(entry.digest);
            let item = self.app.record.inventory.get(&entry.id);
            let started = item.filter(|item| item.applied == Some(mark));
            let runs_to_an_end = entry.id.is(GroupKind::JOB) || entry.id.is("Pod");
            let concern = match started.map(|item| &item.outcome) {
                Some(Some(Outcome::Succeeded)) => continue,
                Some(Some(Outcome::Failed { problem, .. })) => {
                    self.clean_up(content, &hooks[..position], true);
                    self.clean_up(content, &hooks[position..=position], false);
                    Concern { is_final: true, ..Concern::failing((**problem).clone()) }
                }
                Some(None) if !runs_to_an_end => {
                    self.amend(Edit::Finished(entry.id.clone(), Outcome::Succeeded));
                    return working();
                }
                Some(None) if self.world.live(&entry.id).is_some() || self.sight(&entry.id).is_some() => match self
                    .object_concern(entry)
                {
                    Some(concern) => concern,
                    None => Concern::waiting(Problem::new(Reason::NotReady, "it has not finished").about(&entry.id)),
                },
                _ => match self.start_hook(content, *index, mark) {
                    Some(concern) => concern,
                    None => return working(),
                },
            };
            return Some(self.hook_hold(concern, phase, event));
        }
        self.clean_up(content, &hooks, true).then(working).flatten()
    }

    fn hook_hold(
        &self,
        Concern { mut problem, is_failing, is_final, .. }: Concern,
        phase: HookPhase,
        event: HookEvent,
    ) -> Hold {
        problem.message = format!("the {} hook: {}", phase.name(event), problem.message);
        if is_final {
            problem.reason = Reason::HookFailed;
            problem.hint = Some(format!("commit a fix, or run the hooks again with `trueup resume {}`", self.app.name));
        }
        let mut hold = if is_failing { Hold::blocked(problem, is_final) } else { Hold::waiting(problem) };
        if is_failing && phase == HookPhase::Post {
            hold.obstacle.state = State::Degraded;
        }
        hold
    }

    /// For one who only watches: the hook that the record says is running, as it is now.
    pub fn hook_in_progress(&mut self) -> Option<Hold> {
        let record = &self.app.record;
        let (run, content) = (record.hook_run.as_ref()?, record.next.as_ref().or(record.current.as_ref())?);
        let is_running = |entry: &Entry| {
            record
                .inventory
                .get(&entry.id)
                .is_some_and(|item| item.applied == Some(run.mark(entry.digest)) && item.outcome.is_none())
        };
        let (_, entry) = hooks_of(content, run.phase, run.event).into_iter().find(|(_, entry)| is_running(entry))?;
        let concern = self.object_concern(entry)?;
        Some(self.hook_hold(concern, run.phase, run.event))
    }

    fn start_hook(&mut self, content: &Arc<Content>, index: usize, mark: Digest) -> Option<Concern> {
        let entry = &content.entries[index];
        match self.obstruction(entry) {
            Some(ApplyReadiness::Blocked { problem, is_final }) => {
                return Some(Concern { is_final, ..Concern::failing(problem) });
            }
            Some(ApplyReadiness::Imminent(problem) | ApplyReadiness::Deferred(problem)) => {
                return Some(Concern::waiting(problem));
            }
            _ => {}
        }
        let refusal = self.app.checks.get(&entry.digest).and_then(|check| check.result.as_ref().err());
        if !self.app.record.inventory.contains_key(&entry.id) {
            self.amend(Edit::Track(vec![(entry.id.clone(), mark)]));
        } else if refusal.is_none() || self.is_retry_due(entry) {
            let may_replace = !content.lasting().any(|(_, other)| other.id == entry.id);
            let task =
                ObjectTask { may_replace, withholds_ttl: true, ignored: Vec::new(), ..self.task(content, index) };
            self.propose(Step::StartHook(self.batch(content, [task]), mark));
        }
        refusal.map(|it| {
            if it.is_wait {
                Concern::waiting(it.problem.clone())
            } else {
                Concern { is_final: true, ..Concern::failing(it.problem.clone()) }
            }
        })
    }

    /// Deletes the hooks whose policy asks for it. Says whether any are left to delete.
    fn clean_up(&mut self, content: &Content, hooks: &[(usize, &Entry)], success: bool) -> bool {
        let mut objects = Vec::new();
        for (_, entry) in
            hooks.iter().filter(|(_, entry)| entry.hook().is_some_and(|hook| hook.is_deleted_after(success)))
        {
            let Some(uid) = self.app.record.inventory.get(&entry.id).and_then(|item| item.uid.clone()) else {
                continue;
            };
            match self.app.surveys.get(&entry.id).map(|memo| &memo.survey) {
                _ if content.lasting().any(|(_, other)| other.id == entry.id) => {}
                None | Some(DeleteCheck::Deletable) => objects.push((entry.id.clone(), Some(uid))),
                Some(DeleteCheck::Gone | DeleteCheck::Held(crate::status::Kept::Terminating { .. })) => {
                    self.amend(Edit::HookDeleted(entry.id.clone()))
                }
                Some(_) => {}
            }
        }
        let has_work = !objects.is_empty();
        if has_work {
            self.propose(Step::Delete(Pruning {
                objects,
                leaving: Vec::new(),
                confirmed: Vec::new(),
                is_whole_app: false,
            }));
        }
        has_work
    }
}
