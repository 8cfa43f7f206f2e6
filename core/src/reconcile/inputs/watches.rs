//! Keeps one watch running for each thing that the world cares about.
//!
//! A watch that breaks is never resumed. The server may have been restored from a backup meanwhile, and would then
//! accept the old resourceVersion and stay silent. Only a new list shows what is there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::scopes::{self, Scope};
use crate::api::{ApiError, Query, WatchEvent};
use crate::manifest::GroupKind;
use crate::reconcile::interface::{Command, WatchId};
use crate::reconcile::world::{Aspect, PodWatch, WatchState, World, observe};
use crate::spec::AppName;
use crate::time::{Instant, Now, backoff};

/// Each pod watch takes a connection. Beyond this many, workloads are diagnosed on a timer alone.
const MAX_POD_WATCHES: usize = 100;
/// A watch that has lasted this long has recovered from its earlier failures.
const STEADY: Duration = Duration::from_secs(5);
/// This many failures in a row are an outage, rather than a routine break.
const OUTAGE: u32 = 3;
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(15);

struct Watch {
    query: Query,
    /// None while the watch waits to be started.
    id: Option<WatchId>,
    listed_at: Option<Instant>,
    failures: u32,
}

#[derive(Default)]
pub struct Watches {
    watches: BTreeMap<Scope, Watch>,
    running: BTreeMap<WatchId, Scope>,
    to_start: BTreeSet<(Instant, Scope)>,
    to_stop: Vec<WatchId>,
    pods: BTreeMap<AppName, Vec<PodWatch>>,
    serial: u64,
}

impl Watches {
    pub fn next_wake(&self) -> Option<Instant> {
        self.to_start.first().map(|(at, _)| *at)
    }

    /// Whether some watch has neither been listed nor failed.
    pub fn is_listing(&self) -> bool {
        self.watches.values().any(|watch| watch.listed_at.is_none() && watch.failures == 0)
    }

    fn add(&mut self, scope: Scope, query: Query) {
        self.watches.insert(scope.clone(), Watch { query, id: None, listed_at: None, failures: 0 });
        self.to_start.insert((Instant::default(), scope));
    }

    fn stop(&mut self, scope: &Scope) {
        match self.watches.get_mut(scope).and_then(|watch| watch.id.take()) {
            Some(id) => {
                self.running.remove(&id);
                self.to_stop.push(id);
            }
            None => self.to_start.retain(|(_, other)| other != scope),
        }
    }

    fn remove(&mut self, scope: &Scope) {
        self.stop(scope);
        self.watches.remove(scope);
    }

    pub fn align(&mut self, world: &mut World) {
        if !world.changes.take(Aspect::WatchSet) {
            return;
        }
        let wanted = scopes::wanted(world);
        let is_outdated = |(scope, watch): &(&Scope, &Watch)| {
            !matches!(scope, Scope::Pods(..)) && wanted.get(scope) != Some(&watch.query)
        };
        for scope in self.watches.iter().filter(is_outdated).map(|(scope, _)| scope.clone()).collect::<Vec<_>>() {
            self.remove(&scope);
            match scope {
                Scope::Kind(kind) => observe::watch_state(world, &kind, None),
                Scope::Named(id) => observe::expected_unknown(world, &id),
                Scope::Pods(..) | Scope::Records => {}
            }
        }
        for (scope, query) in wanted {
            if !self.watches.contains_key(&scope) {
                self.add(scope, query);
            }
        }
    }

    fn align_pods(&mut self, app: AppName, wanted: Vec<PodWatch>) {
        let scope = |pods: &PodWatch| Scope::Pods(app.clone(), pods.workload.clone());
        let mut running = self.pods.remove(&app).unwrap_or_default();
        running.extract_if(.., |pods| !wanted.contains(pods)).for_each(|pods| self.remove(&scope(&pods)));
        for pods in wanted {
            let total = running.len() + self.pods.values().map(Vec::len).sum::<usize>();
            if total < MAX_POD_WATCHES && !self.watches.contains_key(&scope(&pods)) {
                self.add(scope(&pods), scopes::pods_query(&pods));
                running.push(pods);
            }
        }
        if !running.is_empty() {
            self.pods.insert(app, running);
        }
    }

    pub fn poll(&mut self, world: &mut World, now: Now, commands: &mut Vec<Command>) {
        for (app, wanted) in std::mem::take(&mut world.changes.pod_watches) {
            if scopes::follows_changes(world) {
                self.align_pods(app, wanted);
            }
        }
        commands.extend(self.to_stop.drain(..).map(Command::StopWatch));
        while self.to_start.first().is_some_and(|(at, _)| *at <= now.monotonic) {
            let Some((_, scope)) = self.to_start.pop_first() else { break };
            let Some(watch) = self.watches.get_mut(&scope) else { continue };
            self.serial += 1;
            let id = WatchId(self.serial);
            (watch.id, watch.listed_at) = (Some(id), watch.query.skips_list.then_some(now.monotonic));
            if let Scope::Kind(kind) = &scope {
                world.live.begin_watch(kind);
            }
            commands.push(Command::StartWatch(id, watch.query.clone()));
            self.running.insert(id, scope);
        }
    }

    /// Restarts every watch, because the connections may be dead or the cluster may have been restored from a backup.
    pub fn relist_all(&mut self, world: &mut World, now: Now) {
        for scope in self.running.values().cloned().collect::<Vec<_>>() {
            self.restart(world, scope, now.monotonic);
        }
    }

    fn restart(&mut self, world: &mut World, scope: Scope, at: Instant) {
        self.stop(&scope);
        match &scope {
            Scope::Kind(kind) if world.live.is_current(kind) => {
                observe::watch_state(world, kind, Some(WatchState::Relisting))
            }
            Scope::Named(id) => observe::expected_unknown(world, id),
            _ => {}
        }
        self.to_start.insert((at, scope));
    }

    /// Notes what an event says of its watch, and gives the watch's scope if it still runs.
    pub fn route(
        &mut self,
        world: &mut World,
        id: WatchId,
        event: &WatchEvent,
        now: Now,
    ) -> Result<Option<Scope>, String> {
        let Some(scope) = self.running.get(&id).cloned() else { return Ok(None) };
        match event {
            WatchEvent::Listed(..) => {
                self.watches.get_mut(&scope).into_iter().for_each(|it| it.listed_at = Some(now.monotonic))
            }
            WatchEvent::Failed(error) => self.fail(world, &scope, error, now)?,
            _ => {}
        }
        let is_crd = matches!(&scope, Scope::Kind(kind) if kind.as_str() == GroupKind::CRD);
        if is_crd || matches!(event, WatchEvent::Listed(..) | WatchEvent::Failed(_)) {
            world.changes.mark(Aspect::WatchSet);
        }
        Ok(Some(scope))
    }

    fn fail(&mut self, world: &mut World, scope: &Scope, error: &ApiError, now: Now) -> Result<(), String> {
        let Some(watch) = self.watches.get_mut(scope) else { return Ok(()) };
        let was_steady = watch.listed_at.is_some_and(|at| now.monotonic.since(at) >= STEADY);
        watch.failures = if was_steady { 1 } else { watch.failures + 1 };
        let (is_forbidden, is_outage) = (error.code == 403, watch.failures >= OUTAGE);
        let pause = backoff(Duration::from_millis(200), watch.failures, Duration::from_millis(6400));
        self.restart(world, scope.clone(), now.monotonic + if is_forbidden { FORBIDDEN_PAUSE } else { pause });
        match scope {
            Scope::Kind(kind) if is_forbidden => {
                observe::watch_state(world, kind, Some(WatchState::Forbidden(error.to_string())))
            }
            // An outage at startup only delays a daemon, but it ends a one-shot run.
            Scope::Kind(kind) if is_outage && scopes::is_shared(kind) && world.live.state(kind).is_none() => {
                tracing::warn!("{kind} cannot be listed: {error}");
                return if world.process.is_lasting() { Ok(()) } else { Err(error.to_string()) };
            }
            Scope::Kind(kind) if is_outage => {
                observe::watch_state(world, kind, Some(WatchState::Failed(error.to_string())))
            }
            Scope::Named(id) if is_forbidden || is_outage => observe::expected(world, id, None),
            _ => {}
        }
        Ok(())
    }
}
