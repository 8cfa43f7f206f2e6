//! The invariants about the steps that one process runs side by side.

use std::collections::{BTreeMap, BTreeSet};

use trueup_core::reconcile::Task;

use super::violation::{Invariant, Verdict};
use crate::api_server::Key;

struct Step {
    app: String,
    /// The process had been told that its Lease had lapsed.
    began_without_lease: bool,
    written: BTreeSet<Key>,
}

/// The apps' steps that are under way, by their task.
#[derive(Default)]
pub struct Steps(BTreeMap<u64, Step>);

impl Steps {
    pub fn begin(&mut self, serial: u64, task: &Task, has_lapsed: bool) -> Verdict {
        let Some(app) = task.app() else { return Ok(()) };
        if task.erases_record() && self.0.values().any(|other| other.app == app && !other.written.is_empty()) {
            return Invariant::ErasedWhileWriting.broken(app);
        }
        self.0.insert(serial, Step { app: app.into(), began_without_lease: has_lapsed, written: BTreeSet::new() });
        Ok(())
    }

    /// As a write to one of an app's objects leaves its task, before the connection can refuse it.
    pub fn check_write(&mut self, task: u64, key: &Key) -> Verdict {
        let Some(step) = self.0.get(&task) else { return Ok(()) };
        if step.began_without_lease {
            return Invariant::WroteWithoutLease.broken(key.to_string());
        }
        if self.0.iter().any(|(id, other)| *id != task && other.app == step.app && other.written.contains(key)) {
            return Invariant::WroteTwiceAtOnce.broken(key.to_string());
        }
        self.0.entry(task).and_modify(|step| _ = step.written.insert(key.clone()));
        Ok(())
    }

    pub fn end(&mut self, task: u64) {
        self.0.remove(&task);
    }
}
