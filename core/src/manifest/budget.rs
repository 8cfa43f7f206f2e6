//! The memory that one app's render may use, so that a small input which expands blocks only its own app.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const BYTES: usize = 512 << 20;

/// Its clones draw on the same bytes.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    spent: Arc<AtomicUsize>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the app expands past its limit of 512 MiB; look for a variable, an alias or an archive that multiplies, or split the app"
)]
pub struct OverBudget;

impl Budget {
    /// Call this before the memory is allocated.
    pub fn spend(&self, bytes: usize) -> Result<(), OverBudget> {
        self.spent.fetch_add(bytes.min(BYTES + 1), Ordering::Relaxed);
        if self.is_exhausted() { Err(OverBudget) } else { Ok(()) }
    }

    pub fn refund(&self, bytes: usize) {
        self.spent.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent.load(Ordering::Relaxed) > BYTES
    }

    /// A budget of its own, that starts with what this one has left.
    pub fn fork(&self) -> Self {
        Self { spent: Arc::new(self.spent.load(Ordering::Relaxed).into()) }
    }
}
