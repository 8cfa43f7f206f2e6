//! The memory that one app's render may use, so that a small input which expands blocks only its own app.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

const BYTES: usize = 512 << 20;
const TRIAL_BYTES: usize = 64 << 20;

/// Its clones draw on the same bytes.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    spent: Arc<AtomicUsize>,
    /// For a trial: whether it, or any fork of it, has run out.
    trial: Option<Arc<AtomicBool>>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the app expands past its limit of {} MiB; look for a variable, an alias or an archive that multiplies, or split the app", .0 >> 20
)]
pub struct OverBudget(usize);

impl Budget {
    /// Call this before the memory is allocated.
    pub fn spend(&self, bytes: usize) -> Result<(), OverBudget> {
        self.spent.fetch_add(bytes.min(BYTES + 1), Ordering::Relaxed);
        if self.is_exhausted() { Err(OverBudget(self.limit())) } else { Ok(()) }
    }

    pub fn refund(&self, bytes: usize) {
        self.spent.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn limit(&self) -> usize {
        if self.trial.is_some() { TRIAL_BYTES } else { BYTES }
    }

    pub fn is_exhausted(&self) -> bool {
        let is_over = self.spent.load(Ordering::Relaxed) > self.limit();
        self.trial.iter().filter(|_| is_over).for_each(|has_run_out| has_run_out.store(true, Ordering::Relaxed));
        is_over
    }

    /// A budget of its own, that starts with what this one has left.
    pub fn fork(&self) -> Self {
        Self { spent: Arc::new(self.spent.load(Ordering::Relaxed).into()), trial: self.trial.clone() }
    }

    /// A fork with a limit so low that many may be spent at once.
    pub fn trial(&self) -> Self {
        Self { trial: Some(Arc::default()), ..self.fork() }
    }

    pub fn has_failed_trial(&self) -> bool {
        self.trial.as_ref().is_some_and(|has_run_out| has_run_out.load(Ordering::Relaxed))
    }

    /// A fork with the whole limit.
    pub fn whole(&self) -> Self {
        Self { trial: None, ..self.fork() }
    }
}
