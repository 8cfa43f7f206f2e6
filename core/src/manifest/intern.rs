//! Shares one allocation between equal values. Each identity is held by the inventory, the live summary, the indexes
//! and every revision.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

pub struct Interner<T: ?Sized>(Mutex<HashSet<Arc<T>>>);

impl<T: ?Sized + Eq + Hash> Interner<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, value: &T, copy: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = known.get(value) {
            return found.clone();
        }
        if known.len() == known.capacity() {
            known.retain(|value| Arc::strong_count(value) > 1);
            // Spare capacity keeps the removal of unused values rare.
            let spare = known.len() / 2;
            known.reserve(spare);
        }
        let new = copy();
        known.insert(new.clone());
        new
    }
}

pub fn interned(text: &str) -> Arc<str> {
    static KNOWN: LazyLock<Interner<str>> = LazyLock::new(Interner::new);
    KNOWN.get(text, || text.into())
}
