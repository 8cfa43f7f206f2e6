//! Bounds how many steps run at once in one lane, across all apps.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::world::{Lane, Tick};
use crate::spec::AppName;
use crate::time::Instant;

/// A step that takes longer is probably waiting in a webhook, and gives up its slot.
const SLOW: Duration = Duration::from_secs(2);
/// Including slow steps, a lane runs at most this many times its limit.
const OVERCOMMIT: usize = 8;

pub struct Slots {
    limit: usize,
    running: usize,
    /// The starts of the steps that have not turned out slow.
    quick: BTreeMap<Tick, Instant>,
    /// Apps that wait for a slot. Dry runs come last, so that rollouts under way finish before new ones begin.
    queue: BTreeSet<(bool, Tick, AppName)>,
    queued: BTreeSet<AppName>,
}

impl Slots {
    pub fn new(lane: Lane) -> Self {
        // The limit matches the request slots. Further steps would only hold their parsed objects while they wait.
        let limit = if lane == Lane::Diagnose { 16 } else { 32 };
        Self { limit, running: 0, quick: BTreeMap::new(), queue: BTreeSet::new(), queued: BTreeSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.running == 0 && self.queue.is_empty()
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn has_room(&mut self, now: Instant) -> bool {
        while self.quick.first_key_value().is_some_and(|(_, start)| *start + SLOW <= now) {
            self.quick.pop_first();
        }
        self.quick.len() < self.limit && self.running < self.limit * OVERCOMMIT
    }

    /// When a waiting app may get a slot, if no step ends first.
    pub fn next_wake(&self) -> Option<Instant> {
        let first_slow = self.quick.values().next().filter(|_| self.quick.len() >= self.limit);
        let may_start = !self.queue.is_empty() && self.running < self.limit * OVERCOMMIT;
        may_start.then(|| first_slow.map_or_else(Instant::default, |start| *start + SLOW))
    }

    pub fn take(&mut self, tick: Tick, now: Instant) {
        self.running += 1;
        self.quick.insert(tick, now);
    }

    pub fn give_back(&mut self, tick: Tick) {
        self.running -= 1;
        self.quick.remove(&tick);
    }

    pub fn enqueue(&mut self, app: &AppName, is_new_work: bool, tick: Tick) {
        if self.queued.insert(app.clone()) {
            self.queue.insert((is_new_work, tick, app.clone()));
        }
    }

    /// The next app that waits, if there is room for it.
    pub fn admit(&mut self, now: Instant) -> Option<AppName> {
        let (.., app) = self.has_room(now).then(|| self.queue.pop_first())??;
        self.queued.remove(&app);
        Some(app)
    }
}
