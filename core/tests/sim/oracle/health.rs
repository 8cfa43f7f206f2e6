//! No app is Healthy against the evidence.

use std::collections::BTreeMap;

use trueup_core::status::{AppReport, Report, State};

use super::truth::{Truth, is_foundation, is_subset};
use super::violation::{Invariant, Verdict};
use crate::api_server::{DEPLOYMENT, JOB, Key, has_condition, is_terminating, text};
use crate::git::{App, Commit};
use crate::story::Site;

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
        app.fault().map(|problem| problem.message).or_else(|| self.object_flaw(app, |_| false))
    }

    fn object_flaw(&self, app: &App, has_moved: impl Fn(&Key) -> bool) -> Option<String> {
        app.lasting().filter(|(key, _)| !has_moved(key)).find_map(|(key, manifest)| {
            if self.has_succeeded(key, manifest) {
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
    pub fn check_health(&self, site: Site, commit: &Commit, report: &Report, suspicions: &mut Suspicions) -> Verdict {
        let earlier = std::mem::take(&mut suspicions.0);
        for AppReport { name, state, .. } in report.apps.iter().map(|app| &**app) {
            let (name, own) = (&**name, self.site(site));
            // Held says that what is live is healthy.
            let live = || {
                own.records
                    .get(name)
                    .filter(|it| it.waiting.is_some() && it.rollback.is_none())?
                    .begun()
                    .map(|it| &own.repository.versions[it])
            };
            let app = match state {
                State::Healthy => commit.apps.get(name),
                State::Held => live(),
                _ => None,
            };
            let Some(app) = app else { continue };
            // An object that has passed this app's gates on its way to another is that app's, though a newer change waits.
            let has_moved = |key: &Key| {
                let is_taken = |(other, _): (&String, _)| {
                    other != name && own.records.get(other).is_some_and(|it| it.item(key).is_some())
                };
                commit.declarers(key).any(is_taken) && self.has_dropped(site, name, key)
            };
            let flaw = if *state == State::Held { self.object_flaw(app, has_moved) } else { self.flaw(app) };
            let Some(flaw) = flaw.map(|flaw| format!("{flaw}, as of {}", commit.revision)) else { continue };
            let since = earlier.get(name).filter(|(known, _)| *known == flaw).map_or(self.now, |(_, since)| *since);
            if since + GRACE < self.now {
                return Invariant::HealthyAgainstEvidence.broken(format!("{name} is {state}, but {flaw}"));
            }
            suspicions.0.insert(name.into(), (flaw, since));
        }
        Ok(())
    }
}
