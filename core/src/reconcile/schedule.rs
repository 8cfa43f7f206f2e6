//! Which apps to decide again and when, and the tasks for the steps that they choose.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::decide::{Decision, Plan, decide};
use super::interface::{Budget, Command, Job, Task, Ticket};
use super::slots::Slots;
use super::world::{App, Aspect, Extent, Lane, World, edit, effects};
use crate::api::RequestClass;
use crate::spec::AppName;
use crate::status::AppReport;
use crate::step::{AppContext, Effect, Step};
use crate::store::{Draft, Store};
use crate::time::{Instant, Now};

pub struct Schedule {
    store: Arc<Store>,
    wakes: BTreeSet<(Instant, AppName)>,
    wake_of: BTreeMap<AppName, Instant>,
    /// Apps that wait for something in another app.
    waiting_on_others: BTreeSet<AppName>,
    /// The slots of each lane, indexed by `Lane`.
    slots: [Slots; 4],
    /// The next sweep is no sooner than this.
    sweep_at: Instant,
}

impl Schedule {
    pub fn new(store: Arc<Store>) -> Self {
        let (wakes, wake_of, waiting_on_others, sweep_at) = Default::default();
        Self { store, wakes, wake_of, waiting_on_others, slots: Lane::ALL.map(Slots::new), sweep_at }
    }

    pub fn next_wake(&self, world: &World, is_ready: bool) -> Option<Instant> {
        let marked = (!world.changes.apps.is_empty()).then(Instant::default);
        let waiting = self.slots.iter().filter_map(Slots::next_wake).chain(self.wakes.first().map(|(at, _)| *at));
        let apps = waiting.chain(marked).filter(|_| is_ready);
        apps.chain(world.changes.wants_sweep().then_some(self.sweep_at)).min()
    }

    /// Nothing is under way but diagnoses, and nothing is left to decide.
    pub fn is_quiet(&self, world: &World) -> bool {
        let is_idle = |lane: Lane| lane == Lane::Diagnose || self.slots[lane as usize].is_empty();
        Lane::ALL.into_iter().all(is_idle) && world.changes.apps.is_empty() && !world.changes.wants_sweep()
    }

    /// Says whether a sweep is due. If so, the apps that wait on others are marked.
    pub fn begin_sweep(&mut self, world: &mut World, now: Now) -> bool {
        if !world.changes.wants_sweep() || now.monotonic < self.sweep_at {
            return false;
        }
        if world.changes.take(Aspect::OtherApps) {
            world.changes.apps.extend(self.waiting_on_others.iter().cloned());
        }
        // The gap is about ten times a sweep's cost, so that sweeps take at most a tenth of the time.
        let micros = 20 * world.active_count() + 300 * self.waiting_on_others.len();
        // While rollouts queue for a slot, a sweep can only make the queue longer.
        let micros = if self.slots[Lane::Change as usize].has_queue() { 5 * micros } else { micros };
        self.sweep_at = now.monotonic + Duration::from_micros(micros.clamp(10_000, 1_000_000) as u64);
        true
    }

    pub fn decide_apps(&mut self, world: &mut World, now: Now, budget: Budget, commands: &mut Vec<Command>) {
        while let Some((_, name)) = self.wakes.first().filter(|(at, _)| *at <= now.monotonic).cloned() {
            self.set_wake(&name, None);
            world.changes.apps.insert(name);
        }
        for _ in 0..budget.decisions {
            let admit =
                || self.slots.iter_mut().find_map(|slots| Some((slots.admit(now.monotonic)?, Extent::Anything)));
            let Some((name, extent)) = world.changes.apps.pop_first().or_else(admit) else { break };
            world.changes.mark(Aspect::Sweep);
            match world.apps.get(&name).map(|app| decide(world, app, &extent, now)) {
                Some(Decision::Edit(edit)) => {
                    tracing::trace!(app = %name, ?edit);
                    edit::apply(world, &name, edit, now);
                }
                Some(Decision::Act(plan)) => self.act(world, &name, plan, now, commands),
                None => {
                    self.set_wake(&name, None);
                    self.waiting_on_others.remove(&name);
                    world.changes.pod_watches.push((name, Vec::new()));
                }
            }
        }
    }

    fn act(&mut self, world: &mut World, name: &AppName, plan: Plan, now: Now, commands: &mut Vec<Command>) {
        let Plan { choice, status, triggers, pods } = plan;
        let Some(app) = world.apps.get_mut(name) else { return };
        let headline = |report: &Arc<AppReport>| (report.state, report.reason, report.revision.clone());
        let has_changed = |report: &&Arc<AppReport>| app.status.report.as_ref().map(headline) != Some(headline(report));
        commands.extend(status.report.as_ref().filter(has_changed).cloned().map(Command::Announce));
        app.lanes.cancel(|_| choice.cancels_writes);
        if app.lanes.clear_errors_but(&choice.wanted) {
            world.changes.apps.insert(name.clone());
        }
        world.set_status(name, status, now);
        world.changes.pod_watches.push((name.clone(), pods));
        if triggers.wants_distribution {
            world.changes.mark(Aspect::Distributions);
        }
        match triggers.requeues_on_other_apps {
            true => self.waiting_on_others.insert(name.clone()),
            false => self.waiting_on_others.remove(name),
        };
        self.set_wake(name, triggers.wake_at);
        commands
            .extend(choice.steps.into_iter().filter_map(|step| self.start(world, name, step, now)).map(Command::Run));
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

    /// Starts a step, or gives None if it must wait for a slot. The app is decided again once a slot is free.
    fn start(&mut self, world: &mut World, name: &AppName, step: Step, now: Now) -> Option<Task> {
        let (lane, began) = (Lane::of(&step), world.live.tick());
        let slots = &mut self.slots[lane as usize];
        if !slots.has_room(now.monotonic) {
            slots.enqueue(name, matches!(step, Step::Preflight(_)), began);
            return None;
        }
        let app = world.apps.get_mut(name)?;
        slots.take(began, now.monotonic);
        let cancellation = app.lanes.start(&step, now.monotonic);
        if step.may_delete() {
            world.commit.deleting.insert(name.clone());
        }
        if let Step::Diagnose(request) = &step {
            for (id, _) in &request.objects {
                app.memos.diagnoses.get_mut(id).into_iter().for_each(|diagnosis| diagnosis.is_outdated = false);
            }
        }
        let class = match lane {
            Lane::Change => RequestClass::Change,
            Lane::Repair => RequestClass::Repair,
            Lane::Save => RequestClass::Record,
            Lane::Diagnose => RequestClass::Read,
        };
        let job = self.job(world, &world.apps[name], Ticket { app: name.clone(), lane, began }, step);
        Some(Task::new(class, job).cancelled_by(cancellation))
    }

    fn job(&self, world: &World, app: &App, ticket: Ticket, step: Step) -> Job {
        let store = self.store.clone();
        match step {
            Step::Save => {
                // Content loaded from the record has its manifests only in chunks, which the save must keep while git
                // asks for it.
                let desired = app.asked_content().filter(|content| content.manifests.bytes.is_none());
                Job::SaveApp { ticket, store, draft: Draft::new(&app.record, desired), changes: app.saving.changes }
            }
            Step::Erase => Job::EraseApp(ticket, store),
            step => {
                let (catalog, identity) = (world.catalog.clone(), world.identity.clone());
                let (account, current) = (app.settings().service_account.clone(), app.record.current.clone());
                let may_be_refused = matches!(step, Step::Preflight(_) | Step::Apply(_));
                let held = app.record.inventory.keys().filter(|_| may_be_refused).cloned().collect();
                Job::Step(
                    ticket,
                    AppContext {
                        store,
                        catalog,
                        identity,
                        app: app.name.clone(),
                        account,
                        trust: app.settings().trust(),
                        current,
                        held,
                    },
                    step,
                )
            }
        }
    }

    pub fn finish(&mut self, world: &mut World, ticket: Ticket, effects: Vec<Effect>, now: Now) {
        self.slots[ticket.lane as usize].give_back(ticket.began);
        effects::absorb(world, &ticket.app, ticket.lane, ticket.began, effects, now);
    }
}
