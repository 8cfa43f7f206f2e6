//! No app is Healthy against the evidence.

use std::collections::BTreeMap;

use trueup_core::status::{Report, State};

use super::truth::{Truth, is_foundation, is_subset};
use super::violation::{Invariant, Verdict};
use crate::api_server::{DEPLOYMENT, JOB, has_condition, is_terminating, text};
use crate::git::{App, Commit, stamp};

/// 3 s for a routine relist or a repair under way, and time for the evidence to travel.
const GRACE: u64 = 4500;

/// For each app that is called Healthy, what speaks against that, and since when.
#[derive(Default)]
pub struct Suspicions(BTreeMap<String, (String, u64)>);

impl Suspicions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Truth {
    /// Why the app is not as git has it. It names the object's version, so each new change has a grace of its own.
    pub fn flaw(&self, app: &App) -> Option<String> {
        if let Some(problem) = app.fault() {
            return Some(problem.message);
        }
        app.lasting().find_map(|(key, manifest)| {
            if key.kind == JOB && self.succeeded.contains(&(key.clone(), stamp(manifest).into())) {
                return None;
            }
            let Some(live) = self.live(key) else { return Some(format!("{key} is missing")) };
            let flaw = match key.kind.as_str() {
                _ if is_terminating(live) => "is being deleted",
                // Several apps may declare one, and only one of them has its way.
                _ if is_foundation(key) => return None,
                _ if !is_subset(manifest, live) => "differs from git",
                DEPLOYMENT if !has_condition(live, "Available") => "is not available",
                JOB if !has_condition(live, "Complete") => "has not succeeded",
                _ => return None,
            };
            Some(format!("{key} {flaw} at version {}", text(&live["metadata"]["resourceVersion"])))
        })
    }

    /// For a writer that has been given `commit`, and whose watches are not silently behind.
    pub fn check_health(&self, commit: &Commit, report: &Report, suspicions: &mut Suspicions) -> Verdict {
        let earlier = std::mem::take(&mut suspicions.0);
        for name in report.apps.iter().filter(|app| app.state == State::Healthy).map(|app| &*app.name) {
            let Some(app) = commit.apps.get(name) else { continue };
            let Some(flaw) = self.flaw(app).map(|flaw| format!("{flaw}, as of {}", commit.revision)) else { continue };
            let since = earlier.get(name).filter(|(known, _)| *known == flaw).map_or(self.now, |(_, since)| *since);
            if since + GRACE < self.now {
                return Invariant::HealthyAgainstEvidence.broken(format!("{name} is Healthy, but {flaw}"));
            }
            suspicions.0.insert(name.into(), (flaw, since));
        }
        Ok(())
    }
}
