//! Decides for each app that needs it, and starts what was decided.

use jiff::Timestamp;
use trueup_core::plan::{Decision, decide};
use trueup_core::record;
use trueup_core::spec::AppName;
use trueup_core::step::{DiagnoseRequest, Effect, Step, Worker};
use trueup_core::store::StoreError;

use super::{Done, Engine};

/// Twice the bound on requests, so that a step between two requests leaves none unused.
const MAX_STEPS: usize = 64;
const MAX_INQUIRIES: usize = 16;
/// After this many decisions the loop looks up, so that it stays responsive.
const DECISIONS_PER_TURN: usize = 2000;

impl Engine {
    pub(super) fn plan(&mut self) {
        if !self.is_ready() {
            return;
        }
        // Apps under way come before the queue, so that each is finished soon after it is begun.
        let mut waiting = self.schedule.queue.len();
        for _ in 0..DECISIONS_PER_TURN {
            let name = match self.world.dirty.pop_first() {
                Some(name) => name,
                None if waiting > 0 && self.schedule.steps < MAX_STEPS && self.schedule.inquiries < MAX_INQUIRIES => {
                    waiting -= 1;
                    let Some(name) = self.schedule.queue.pop_front() else { break };
                    self.schedule.queued.remove(&name);
                    name
                }
                None => break,
            };
            self.plan_app(&name);
        }
    }

    fn plan_app(&mut self, name: &AppName) {
        let now = Timestamp::now();
        let mut decision = self.world.apps.get(name).map(|app| decide(&self.world, app, now)).unwrap_or_default();
        if let Some(edit) = decision.edit.take() {
            tracing::trace!(app = %name, ?edit);
            return self.world.edit(name, edit, now);
        }
        let step = decision.step.take();
        let before = self.world.apps.get(name).and_then(|app| app.report.clone());
        self.world.conclude(name, &mut decision, now);
        if let Some(after) = self.world.apps.get(name).and_then(|app| app.report.as_ref()) {
            self.has_changed |= before.as_ref().is_none_or(|before| !std::sync::Arc::ptr_eq(before, after));
            if before.is_none_or(|before| {
                (before.state, before.reason, &before.revision) != (after.state, after.reason, &after.revision)
            }) {
                self.changes.push(after.clone());
            }
        }
        self.remember(name, &decision);
        let has_no_slot = step.is_some() && self.schedule.steps >= MAX_STEPS
            || decision.inquiry.is_some() && self.schedule.inquiries >= MAX_INQUIRIES;
        if has_no_slot && self.schedule.queued.insert(name.clone()) {
            self.schedule.queue.push_back(name.clone());
        }
        if let Some(step) = step.filter(|_| self.schedule.steps < MAX_STEPS) {
            self.start_step(name, step);
        }
        if let Some(inquiry) = decision.inquiry.filter(|_| self.schedule.inquiries < MAX_INQUIRIES) {
            self.start_inquiry(name, inquiry);
        }
    }

    fn remember(&mut self, name: &AppName, decision: &Decision) {
        let schedule = &mut self.schedule;
        if let Some(old) = schedule.wake_of.remove(name) {
            schedule.wakes.remove(&(old, name.clone()));
        }
        if let Some(at) = decision.wake_at {
            schedule.wake_of.insert(name.clone(), at);
            schedule.wakes.insert((at, name.clone()));
        }
        if decision.follows_news {
            schedule.followers.insert(name.clone())
        } else {
            schedule.followers.remove(name)
        };
        schedule.is_sweep_wanted = true;
        self.watch_pods(name, &decision.pods);
        if decision.wants_distribution {
            self.read_distributions();
        }
    }

    fn worker(&self, name: &AppName) -> Worker {
        let app = self.world.apps.get(name);
        Worker {
            api: self.api.clone(),
            store: self.store.clone(),
            catalog: self.world.catalog.clone(),
            identity: self.world.identity.clone(),
            app: name.clone(),
            account: app.and_then(|app| app.settings().service_account.clone()),
            current: app.and_then(|app| app.record.current.clone()),
        }
    }

    fn start_step(&mut self, name: &AppName, step: Step) {
        let (worker, name) = (self.worker(name), name.clone());
        let Some(app) = self.world.apps.get_mut(&name) else { return };
        tracing::debug!(app = %name, "{}", step.name());
        app.is_busy = true;
        self.schedule.steps += 1;
        let stored = move |name: AppName, result: Result<Effect, StoreError>| match result {
            Ok(effect) => Done::Step(name, vec![effect]),
            Err(StoreError::Api(error)) => {
                let problem = error.problem();
                Done::Step(
                    name,
                    vec![Effect::TransientError(trueup_core::status::Problem {
                        message: format!("its record cannot be saved: {}", problem.message),
                        ..problem
                    })],
                )
            }
            Err(StoreError::Unusable(why)) => Done::Fatal(why),
        };
        match step {
            Step::Save => {
                let (changes, encoded) = (app.saving.changes, record::encode(&app.record));
                // A wish that came from the record has its manifests only in chunks, which must outlive its rollback.
                let wished = app.desired_content().filter(|content| content.manifests.bytes.is_none());
                let manifests: Vec<_> =
                    app.record.contents().chain(wished).map(|content| content.manifests.clone()).collect();
                self.tasks.spawn(async move {
                    stored(
                        name,
                        worker
                            .store
                            .save(&*worker.api, &worker.app, &encoded, &manifests)
                            .await
                            .map(|()| Effect::Saved(changes)),
                    )
                })
            }
            Step::Erase => self.tasks.spawn(async move {
                stored(
                    name,
                    worker.store.erase(&*worker.api, &worker.app).await.map(|()| Effect::Erased).map_err(Into::into),
                )
            }),
            step => self.tasks.spawn(async move { Done::Step(name, Box::pin(worker.perform(step)).await) }),
        };
    }

    fn start_inquiry(&mut self, name: &AppName, inquiry: DiagnoseRequest) {
        let (worker, name) = (self.worker(name), name.clone());
        self.world.begin_inquiry(&name, &inquiry);
        self.schedule.inquiries += 1;
        self.tasks.spawn(async move { Done::DiagnoseRequest(name, worker.diagnose(inquiry).await) });
    }
}
