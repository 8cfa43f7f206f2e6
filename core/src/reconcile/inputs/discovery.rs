//! Keeps the served kinds and the cluster's distribution up to date.

use std::collections::VecDeque;
use std::time::Duration;

use super::scopes::Scope;
use crate::api::{ApiError, Catalog, RequestClass, WatchEvent};
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::interface::{Command, Job, Task};
use crate::reconcile::world::{Aspect, World, observe};
use crate::time::{Instant, Now};

/// Discovery trails a CRD's change by a varying time, so it is read at each of these delays, in milliseconds.
const DELAYS: [u64; 4] = [50, 300, 1000, 3000];
const RETRY: Duration = Duration::from_secs(5);
const NODES_GAP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Discovery {
    due: VecDeque<Instant>,
    is_running: bool,
    nodes_read_at: Option<Instant>,
}

impl Discovery {
    pub fn next_wake(&self) -> Option<Instant> {
        self.due.front().copied().filter(|_| !self.is_running)
    }

    pub fn is_pending(&self) -> bool {
        self.is_running || !self.due.is_empty()
    }

    /// Any event about a CRD or an APIService, after their first list, may change what is served.
    pub fn notice(&mut self, world: &World, scope: &Scope, event: &WatchEvent, now: Now) {
        let Scope::Kind(kind) = scope else { return };
        let shapes_the_api = matches!(kind.as_str(), GroupKind::CRD | GroupKind::API_SERVICE);
        // A CRD may have come between the first discovery and the first list.
        let is_unserved = |id: &ObjectId| id.is(GroupKind::CRD) && world.catalog.kind_of_crd(&id.name).is_none();
        let has_missed = matches!(event, WatchEvent::Listed(_, listed) if listed.iter().any(is_unserved));
        if !shapes_the_api
            || world.live.state(kind).is_none() && !has_missed
            || matches!(event, WatchEvent::Failed(error) if error.code == 403)
        {
            return;
        }
        let soonest = self.due.front().copied();
        self.due = DELAYS.map(|delay| now.monotonic + Duration::from_millis(delay)).into();
        // A stream of changes must not put the first read off for ever.
        if let (Some(soonest), Some(first)) = (soonest, self.due.front_mut()) {
            *first = soonest.min(*first);
        }
    }

    pub fn poll(&mut self, world: &mut World, now: Now, commands: &mut Vec<Command>) {
        let mut run = |job: Job| commands.push(Command::Run(Task::new(RequestClass::Read, job)));
        if self.next_wake().is_some_and(|at| at <= now.monotonic) {
            self.due.retain(|at| *at > now.monotonic);
            self.is_running = true;
            run(Job::Discover);
        }
        if world.changes.take(Aspect::Distributions)
            && self.nodes_read_at.is_none_or(|at| now.monotonic.since(at) >= NODES_GAP)
        {
            self.nodes_read_at = Some(now.monotonic);
            run(Job::ReadDistributions(world.catalog.clone()));
        }
    }

    /// Says whether what is served has changed.
    pub fn take_catalog(&mut self, world: &mut World, catalog: Result<Catalog, ApiError>, now: Now) -> bool {
        self.is_running = false;
        match catalog {
            Ok(catalog) if catalog != *world.catalog => {
                observe::catalog(world, catalog);
                return true;
            }
            Ok(_) => {}
            Err(_) => self.due.push_back(now.monotonic + RETRY),
        }
        false
    }
}
