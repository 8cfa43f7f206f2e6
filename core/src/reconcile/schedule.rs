//! Which apps to decide again and when, and which of their steps have room to run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::command::{Budget, Command};
use super::event::Ticket;
use super::task::{Job, Task};
use crate::api::RequestClass;
use crate::plan::{App, Decision, Lane, World, decide};
use crate::spec::AppName;
use crate::step::{AppContext, Effect, Step};
use crate::store::{Draft, Store};
use crate::time::{Instant, Now};

/// Twice the bound on requests, so that a step between two requests leaves none unused.
const MAX_STEPS: usize = 64;
const MAX_DIAGNOSES: usize = 16;

pub struct Schedule {
    store: Arc<Store>,
    wakes: BTreeSet<(Instant, AppName)>,
    wake_of: BTreeMap<AppName, Instant>,
    /// Apps that wait for something in another app.
    followers: BTreeSet<AppName>,
    /// Apps that have a step, but no free slot.
    queue: VecDeque<AppName>,
    queued: BTreeSet<AppName>,
    steps: usize,
    diagnoses: usize,
    serial: u64,
    /// The next sweep is no sooner than this.
    sweep_at: Instant,
}

impl Schedule {
    pub fn new(store: Arc<Store>) -> Self {
        let (wakes, wake_of, followers, queue, queued, steps, diagnoses, serial, sweep_at) = Default::default();
        Self { store, wakes, wake_of, followers, queue, queued, steps, diagnoses, serial, sweep_at }
    }

    pub fn next_wake(&self, world: &World, is_ready: bool) -> Option<Instant> {
        let has_work = is_ready && !world.changes.apps.is_empty();
        let sweep = world.changes.wants_sweep().then_some(self.sweep_at);
        let app = self.wakes.first().filter(|_| is_ready).map(|(at, _)| *at);
        [has_work.then(Instant::default), sweep, app].into_iter().flatten().min()
    }

    pub fn is_quiet(&self, world: &World) -> bool {
        self.steps == 0 && self.queue.is_empty() && world.changes.apps.is_empty() && !world.changes.wants_sweep()
    }

    /// Says whether a sweep is due. If so, the apps that follow news are marked.
    pub fn begin_sweep(&mut self, world: &mut World, now: Now) -> bool {
        if !world.changes.wants_sweep() || now.monotonic < self.sweep_at {
            return false;
        }
        world.changes.sweep = false;
        if std::mem::take(&mut world.changes.news) {
            world.changes.apps.extend(self.followers.iter().cloned());
        }
        // About ten times what the sweep costs.
        let micros = 10 * world.apps.len() + 300 * self.followers.len();
        self.sweep_at = now.monotonic + Duration::from_micros(micros.clamp(10_000, 1_000_000) as u64);
        true
    }

    pub fn decide_apps(&mut self, world: &mut World, now: Now, budget: Budget, commands: &mut Vec<Command>) {
        while let Some((_, name)) = self.wakes.first().filter(|(at, _)| *at <= now.monotonic).cloned() {
            self.set_wake(&name, None);
            world.changes.apps.insert(name);
        }
        // Apps under way come before the queue, so that each is finished soon after it is begun.
        let mut waiting = self.queue.len();
        for _ in 0..budget.decisions {
            let name = match world.changes.apps.pop_first() {
                Some(name) => name,
                None if waiting > 0 && self.steps < MAX_STEPS && self.diagnoses < MAX_DIAGNOSES => {
                    waiting -= 1;
                    let Some(name) = self.queue.pop_front() else { break };
                    self.queued.remove(&name);
                    name
                }
                None => break,
            };
            self.decide_app(world, &name, now, commands);
        }
    }

    fn decide_app(&mut self, world: &mut World, name: &AppName, now: Now, commands: &mut Vec<Command>) {
        let mut decision = world.apps.get(name).map(|app| decide(world, app, now.wall)).unwrap_or_default();
        if let Some(edit) = decision.edit.take() {
            tracing::trace!(app = %name, ?edit);
            return world.edit(name, edit, now.wall);
        }
        let before = world.apps.get(name).and_then(|app| app.report.clone());
        world.conclude(name, &mut decision, now.wall);
        if let Some(after) = world.apps.get(name).and_then(|app| app.report.as_ref()) {
            world.changes.report |= before.as_ref().is_none_or(|before| !Arc::ptr_eq(before, after));
            if before
                .is_none_or(|it| (it.state, it.reason, &it.revision) != (after.state, after.reason, &after.revision))
            {
                commands.push(Command::Announce(after.clone()));
            }
        }
        self.remember(world, name, &mut decision, now);
        let has_no_slot = decision.step.is_some() && self.steps >= MAX_STEPS
            || decision.inquiry.is_some() && self.diagnoses >= MAX_DIAGNOSES;
        if has_no_slot && self.queued.insert(name.clone()) {
            self.queue.push_back(name.clone());
        }
        if let Some(step) = decision.step.filter(|_| self.steps < MAX_STEPS) {
            commands.extend(self.start_step(world, name, step).map(Command::Run));
        }
        if let Some(request) = decision.inquiry.filter(|_| self.diagnoses < MAX_DIAGNOSES) {
            world.begin_inquiry(name, &request);
            self.diagnoses += 1;
            let job = Job::Diagnose(self.ticket(name, Lane::Diagnose), self.context(world, &world.apps[name]), request);
            commands.push(Command::Run(Task::new(RequestClass::Read, job)));
        }
    }

    fn set_wake(&mut self, name: &AppName, at: Option<Instant>) {
        if let Some(old) = self.wake_of.remove(name) {
            self.wakes.remove(&(old, name.clone()));
        }
        if let Some(at) = at {
            self.wake_of.insert(name.clone(), at);
            self.wakes.insert((at, name.clone()));
        }
    }

    fn remember(&mut self, world: &mut World, name: &AppName, decision: &mut Decision, now: Now) {
        self.set_wake(name, decision.wake_at.map(|at| now.instant_of(at)));
        if decision.follows_news {
            self.followers.insert(name.clone());
        } else {
            self.followers.remove(name);
        }
        world.changes.sweep = true;
        world.changes.pod_watches.push((name.clone(), std::mem::take(&mut decision.pods)));
        world.changes.wants_distributions |= decision.wants_distribution;
    }

    fn ticket(&mut self, name: &AppName, lane: Lane) -> Ticket {
        self.serial += 1;
        Ticket { app: name.clone(), lane, serial: self.serial }
    }

    fn context(&self, world: &World, app: &App) -> AppContext {
        AppContext {
            store: self.store.clone(),
            catalog: world.catalog.clone(),
            identity: world.identity.clone(),
            app: app.name.clone(),
            account: app.settings().service_account.clone(),
            current: app.record.current.clone(),
        }
    }

    fn start_step(&mut self, world: &mut World, name: &AppName, step: Step) -> Option<Task> {
        world.apps.get_mut(name)?.is_busy = true;
        self.steps += 1;
        let (app, ticket, store) = (&world.apps[name], self.ticket(name, Lane::Change), self.store.clone());
        Some(match step {
            Step::Save => {
                // Content that came from the record has its manifests only in chunks, which must outlive its rollback.
                let desired = app.desired_content().filter(|content| content.manifests.bytes.is_none());
                let (draft, changes) = (Draft::new(&app.record, desired), app.saving.changes);
                Task::new(RequestClass::Record, Job::SaveApp { ticket, store, draft, changes })
            }
            Step::Erase => Task::new(RequestClass::Record, Job::EraseApp(ticket, store)),
            step => Task::new(RequestClass::Change, Job::Step(ticket, self.context(world, app), step)),
        })
    }

    pub fn finish(&mut self, world: &mut World, ticket: Ticket, effects: Vec<Effect>, now: Now) {
        tracing::trace!(app = %ticket.app, "step {} has ended", ticket.serial);
        let app = world.apps.get_mut(&ticket.app);
        if ticket.lane == Lane::Diagnose {
            self.diagnoses -= 1;
            app.into_iter().for_each(|app| app.is_inquiring = false);
        } else {
            self.steps -= 1;
            app.into_iter().for_each(|app| app.is_busy = false);
        }
        if let Some(Effect::TransientError(problem)) = effects.iter().find(|it| matches!(it, Effect::TransientError(_)))
        {
            tracing::warn!(app = %ticket.app, "{}; trying again", problem.sentence());
        }
        world.absorb(&ticket.app, effects, now.wall);
    }
}
