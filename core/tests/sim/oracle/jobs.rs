//! The runs of Jobs, hooks included.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api_server::{Key, has_condition, uid};
use crate::git::{is_hook, stamp};

pub struct Run {
    pub uid: String,
    pub stamp: String,
    pub is_hook: bool,
    /// It is a hook that git had moved to another app, or whose removed app had returned, before this run began.
    pub is_of_old_app: bool,
    /// The index of the commit that its maker had been given.
    pub commit: usize,
    pub began_at: u64,
    pub finished_at: Option<u64>,
    pub has_failed: bool,
    /// A late apply of an earlier run has overwritten the mark by which a writer would know this one.
    pub is_unmarked: bool,
    /// A stored record has had its outcome.
    pub is_end_recorded: bool,
}

impl Run {
    /// Whether a writer has any means to know of it.
    pub fn is_known(&self) -> bool {
        !self.is_unmarked || self.is_end_recorded
    }
}

/// The last run of each Job that one installation made.
#[derive(Default)]
pub struct Runs(pub BTreeMap<Key, Run>);

impl Runs {
    pub fn start(&mut self, key: &Key, job: &Value, commit: usize, is_of_old_app: bool, now: u64) {
        let (uid, stamp) = (uid(job).into(), stamp(job).into());
        let is_hook = is_hook(job);
        self.0.insert(
            key.clone(),
            Run {
                uid,
                stamp,
                is_hook,
                is_of_old_app,
                commit,
                began_at: now,
                finished_at: None,
                has_failed: false,
                is_unmarked: false,
                is_end_recorded: false,
            },
        );
    }

    pub fn observe(&mut self, key: &Key, job: &Value, now: u64) {
        let Some(run) = self.0.get_mut(key).filter(|run| run.uid == uid(job)) else { return };
        run.has_failed = has_condition(job, "Failed");
        if run.has_failed || has_condition(job, "Complete") {
            run.finished_at.get_or_insert(now);
        }
    }

    /// `resume` and a rollback run hooks and failed Jobs again, as the manual says.
    pub fn allow_retries(&mut self) {
        self.0.retain(|_, run| !run.is_hook && !run.has_failed && !run.stamp.contains("Fails"));
    }
}
