//! Bounds the memory of all renders together. Many small ones run at once, but only one large one.

use std::cell::{Cell, OnceCell};
use std::sync::Mutex;

use trueup_core::api::Reservation;
use trueup_core::spec::Vars;

use super::facts::Live;
use crate::source::locked;

/// Parsed, this much YAML takes about two megabytes.
const LARGE_TEXT: usize = 128 << 10;

/// A large render for a cluster takes turns with other such renders, and with the writes of large objects.
#[derive(Default)]
pub struct Room {
    parsed: Cell<usize>,
    reservation: OnceCell<Reservation>,
}

impl Room {
    pub fn make(&self, bytes: usize, live: &dyn Live) {
        self.parsed.update(|parsed| parsed + bytes);
        if self.parsed.get() > LARGE_TEXT {
            self.reservation.get_or_init(|| live.reserve(usize::MAX));
        }
    }
}

/// Does `work` on a small budget. If that runs out, it waits its turn and does it again on the whole one.
pub fn budgeted<T>(vars: &Vars, is_tenant: bool, work: impl Fn(&Vars) -> T) -> T {
    /// The platform never waits for a tenant.
    static LARGE: [Mutex<()>; 2] = [Mutex::new(()), Mutex::new(())];
    let trial = vars.with_budget(vars.budget.trial());
    if let Some(result) = Some(work(&trial)).filter(|_| !trial.budget.has_failed_trial()) {
        return result;
    }
    let _turn = locked(&LARGE[usize::from(is_tenant)]);
    work(&vars.with_budget(vars.budget.whole()))
}
