//! Until when the Lease lets this process write.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use trueup_core::reconcile::LeaseState;

#[derive(Clone, Copy, Default)]
struct Terms {
    /// None for a process that has never held the Lease.
    until: Option<Instant>,
    /// How often the Lease has been found changed or gone.
    conflicts: u64,
}

#[derive(Default)]
pub struct Fence(watch::Sender<Terms>);

impl Fence {
    pub fn open_until(&self, until: Instant) {
        self.0.send_modify(|terms| terms.until = Some(until));
    }

    pub fn close(&self) {
        self.0.send_modify(|terms| {
            let now = Instant::now();
            *terms = Terms { until: Some(terms.until.unwrap_or(now).min(now)), conflicts: terms.conflicts + 1 }
        });
    }

    /// For how long writes have been stopped.
    pub fn closed_for(&self) -> Option<Duration> {
        Instant::now().checked_duration_since(self.0.borrow().until?)
    }

    pub fn monitor(&self) -> LeaseMonitor {
        LeaseMonitor { terms: self.0.subscribe(), told: LeaseState::Held, conflicts: self.0.borrow().conflicts }
    }
}

/// Turns the fence's changes into the reconciler's events, and misses no lapse however short.
pub struct LeaseMonitor {
    terms: watch::Receiver<Terms>,
    told: LeaseState,
    conflicts: u64,
}

impl LeaseMonitor {
    /// Ends when [`LeaseMonitor::take_change`] may have something.
    pub async fn changed(&mut self) {
        let until = self.terms.borrow().until.filter(|_| self.told == LeaseState::Held);
        match until {
            Some(until) => drop(tokio::time::timeout_at(until.into(), self.terms.changed()).await),
            None => drop(self.terms.changed().await),
        }
    }

    pub fn take_change(&mut self) -> Option<LeaseState> {
        let terms = *self.terms.borrow_and_update();
        let had_conflict = std::mem::replace(&mut self.conflicts, terms.conflicts) != terms.conflicts;
        let has_lapsed = had_conflict || terms.until.is_some_and(|until| until <= Instant::now());
        let state = if has_lapsed { LeaseState::Lapsed } else { LeaseState::Held };
        (std::mem::replace(&mut self.told, state) != state).then_some(state)
    }
}
