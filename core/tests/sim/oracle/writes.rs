//! The invariants about any write to an app's object.

use serde_json::Value;

use super::knowledge::Knowledge;
use super::truth::{Truth, is_foundation, is_owned_by};
use super::violation::{Invariant, Verdict};
use crate::api_server::{JOB, Key, Request, items};
use crate::git::{Commit, is_delete_hook, is_hook, stamp};
use crate::story::Site;

impl Truth {
    /// As the request leaves its sender.
    pub fn check_sending(&self, sender: &Knowledge, key: &Key, request: &Request) -> Verdict {
        let (own, claimants) = (self.site(sender.site), sender.claimants(key));
        // Whoever asks to forget an app asks for its label to be removed.
        let is_unlabelling = request.body["metadata"]["labels"].get(sender.site.label()).is_some_and(Value::is_null);
        let is_stopped =
            |app: &&String| own.holds.is_suspended(app) && !(is_unlabelling && own.holds.forgotten.contains(*app));
        if !claimants.is_empty() && claimants.iter().all(is_stopped) {
            return Invariant::WroteWhileSuspended.broken(format!("{key} was written for the suspended {claimants:?}"));
        }
        if !request.is_apply() {
            return Ok(());
        }
        if sender.holders(key).next().is_none() && own.records.values().all(|record| record.item(key).is_none()) {
            return Invariant::WroteBeforeRecording.broken(format!("no stored record lists {key}"));
        }
        self.check_apply_is_admitted(sender.site, key, stamp(&request.body))?;
        self.check_stage(sender.site, key, stamp(&request.body))?;
        let is_from = |digest: &String| {
            own.repository.versions[digest].manifests.get(key).map(stamp) == Some(stamp(&request.body))
        };
        // Until a rollback can begin, what is live is still repaired.
        let is_repair = |app: &String| {
            let record = sender.records.get(app).filter(|record| record.rollback.is_some());
            record.is_some_and(|it| it.current.iter().chain(it.before_waves()).any(|live| is_from(&live.digest)))
        };
        // So is what has left the app, until its new owner's gates open.
        let is_moving = |app: &String, digest: &String| {
            !own.repository.versions[digest].manifests.contains_key(key)
                && sender.holders(key).any(|(holder, _)| holder == app)
                && sender.records.iter().any(|(other, it)| other != app && self.waits_with(sender.site, it, key))
        };
        // A rollback leaves Namespaces and CRDs as git has them.
        if let Some(app) = claimants.first().filter(|_| claimants.len() == 1 && !is_foundation(key))
            && let Some(digest) = own.holds.rolled_back_to(app)
            && !is_from(digest)
            && !is_repair(app)
            && !is_moving(app, digest)
        {
            return Invariant::UndidRollback.broken(format!("{key} is not written as {app} was rolled back to"));
        }
        Ok(())
    }

    /// As the app's record has just been stored.
    pub fn check_requests(&self, site: Site, app: &str) -> Verdict {
        let own = self.site(site);
        let log = own.records.get(app).map_or(&[][..], |record| items(&record.controls["log"]));
        let done = log.iter().filter(|request| request["action"] == "rollback").count();
        if done > own.holds.apps.get(app).map_or(0, |hold| hold.rollbacks_asked) {
            return Invariant::RolledBackTwice.broken(format!("{app} has been rolled back more often than was asked"));
        }
        Ok(())
    }

    /// As an apply that was sent at `sent_at` takes effect, with the object as it was just before.
    pub fn check_applied(&mut self, sender: &Knowledge, sent_at: u64, key: &Key, before: Option<&Value>) -> Verdict {
        // Nothing may be left to say that this kind was ever written.
        if self.site(sender.site).lost_all_at.is_some_and(|at| sent_at <= at) {
            self.site_mut(sender.site).untracked.insert(key.clone());
        }
        let (site, own) = (sender.site, self.site(sender.site));
        // The other installation may take an object between a dry run and the apply, but here it was there first.
        if before.is_some_and(|it| is_owned_by(it, site.other()) && !is_owned_by(it, site) && !is_foundation(key))
            && self.site(site.other()).labelled_at.get(key) < own.declared_at.get(key)
        {
            return Invariant::OverwroteAnothersObject.broken(format!("{key} belongs to {:?}", site.other()));
        }
        // The promise about Jobs holds only while their record lasts.
        if own.lost_memory_at.is_some_and(|at| sent_at < at) && own.untracked.contains(key) {
            return Ok(());
        }
        let mark = |job: &Value| job["metadata"]["annotations"]["trueup/run"].clone();
        if before.zip(self.live(key)).is_some_and(|(before, after)| mark(before) != mark(after)) {
            self.site_mut(site).runs.0.entry(key.clone()).and_modify(|run| run.is_unmarked |= sent_at <= run.began_at);
            return Ok(());
        }
        let Some(job) = self.live(key).filter(|_| key.kind == JOB && before.is_none()).cloned() else { return Ok(()) };
        let commit = sender.commit.as_ref().map(|commit| commit.index);
        let newest = own.repository.history.last().unwrap();
        // A hook that has moved to another app is part of another release there, even if the old app starts it late.
        let declarers: Vec<_> = newest.declarers(key).map(|(name, _)| name).collect();
        // A delete hook that starts after its app has come back belongs to the removal that was given up.
        let has_returned = |name: &String| {
            newest.apps.contains_key(name) && sender.commit.as_ref().is_some_and(|it| !it.apps.contains_key(name))
        };
        let holders = || sender.holders(key).map(|(name, _)| name);
        let has_moved = !declarers.is_empty() && holders().all(|name| !declarers.contains(&name));
        let is_of_old_app = is_hook(&job) && has_moved || is_delete_hook(&job) && holders().any(has_returned);
        if let Some(run) = own.runs.0.get(key).filter(|run| run.stamp == stamp(&job) && run.is_known())
            && (is_of_old_app || !run.is_of_old_app)
            && run.finished_at.is_some_and(|at| at < sent_at)
            && is_declared_alike(&own.repository.history[run.commit.min(commit.unwrap_or(run.commit))..], key)
        {
            return Invariant::RanJobAgain.broken(format!("{key} had already finished as `{}`", run.stamp));
        }
        let now = self.now;
        self.site_mut(site).runs.start(key, &job, commit.unwrap_or(0), is_of_old_app, now);
        Ok(())
    }
}

/// Whichever app has it, every one of these commits says the same of the object.
fn is_declared_alike(commits: &[std::rc::Rc<Commit>], key: &Key) -> bool {
    let stamps = |commit: &Commit| -> Vec<String> {
        commit.declarers(key).map(|(_, app)| stamp(&app.manifests[key]).into()).collect()
    };
    commits.windows(2).all(|pair| stamps(&pair[0]) == stamps(&pair[1]))
}
