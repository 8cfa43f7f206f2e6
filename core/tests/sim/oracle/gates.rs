//! Nothing that a gate holds is begun, applied or deleted, and an approval passes only what was approved.

use std::rc::Rc;

use super::holds::CLUSTER;
use super::knowledge::Knowledge;
use super::records::Record;
use super::truth::Truth;
use super::violation::{Invariant, Verdict};
use crate::api_server::Key;
use crate::git::{App, Commit, SOAK, stamp};
use crate::story::{Gate, Site};

/// The cluster `staging` takes each commit so many milliseconds after it was made.
pub const STAGING_LAG: u64 = 8000;
const MINUTE: u64 = 60_000;

/// The earliest commits that an app's stored content, and its stored gate, can have come from. What earlier commits
/// were allowed to do no longer counts.
#[derive(Clone, Copy, Default)]
pub struct Floor {
    content: usize,
    gate: usize,
}

fn digest_of(app: &App) -> String {
    app.content.digest.to_string()
}

fn stored_gate(record: &Record) -> Gate {
    match &record.settings.gates {
        gates if gates["approval"] == true => Gate::Approval,
        gates if !gates["after"].is_null() => Gate::AfterStaging,
        gates if gates["windows"][0]["denies"] == true => Gate::OddMinutes,
        gates if gates["windows"][0]["denies"] == false => Gate::BerlinNight,
        _ => Gate::Open,
    }
}

impl Truth {
    /// Whether what `commit` has for the app could have passed `gate` at any time since.
    fn has_been_open(&self, site: Site, name: &str, commit: &Commit, gate: Gate) -> bool {
        let (holds, app, since) = (&self.site(site).holds, commit.apps.get(name), commit.made_at);
        let is_on_hold = [name, CLUSTER].iter().any(|it| holds.on_hold.get(*it).is_some_and(|at| *at < since));
        let is_approved = holds
            .approvals
            .iter()
            .any(|(it, digest, at)| it == name && *digest == app.map(|it| digest_of(it)) && *at >= since);
        let is_open = match gate {
            Gate::Open => true,
            Gate::Approval => false,
            Gate::OddMinutes => since / MINUTE % 2 == 1 || self.now / MINUTE > since / MINUTE,
            Gate::BerlinNight => self.now >= 15 * MINUTE,
            Gate::AfterStaging => {
                since + STAGING_LAG + SOAK.as_millis() as u64 <= self.now && !app.is_some_and(|app| app.is_hopeless())
            }
        };
        !is_on_hold && (is_approved || is_open)
    }

    /// The first commit that can have brought this content, or else the removal, through the app's gates.
    fn admitting_commit(&self, site: Site, name: &str, digest: Option<&String>) -> Option<usize> {
        let (own, floor) = (self.site(site), self.site(site).floors.get(name).copied().unwrap_or_default());
        let history = &own.repository.history;
        let has_passed = |commit: &&Rc<Commit>| match (commit.apps.get(name), digest) {
            // A later commit may only change the gate, and what came before it has soaked meanwhile.
            (Some(app), Some(digest)) if digest_of(app) == *digest => {
                let gates = history[commit.index..]
                    .iter()
                    .filter_map(|it| it.apps.get(name))
                    .filter(|it| digest_of(it) == *digest);
                gates.into_iter().any(|it| self.has_been_open(site, name, commit, it.spec.gate))
            }
            // A removed app keeps the gate that it had.
            (None, None) => {
                let mut gates =
                    history[floor.gate.min(commit.index)..commit.index].iter().filter_map(|it| it.apps.get(name));
                gates.any(|it| self.has_been_open(site, name, commit, it.spec.gate))
            }
            _ => false,
        };
        history[floor.content..].iter().find(has_passed).map(|commit| commit.index)
    }

    /// Whether the content that waits in this record has the object.
    pub fn waits_with(&self, site: Site, record: &Record, key: &Key) -> bool {
        let content = record.waiting.as_ref().and_then(|waiting| waiting.content.as_ref());
        content.is_some_and(|it| self.site(site).repository.versions[&it.digest].manifests.contains_key(key))
    }

    pub fn has_gates(&self, site: Site) -> bool {
        let own = self.site(site);
        let mut apps = own.repository.history.iter().flat_map(|commit| commit.apps.values());
        !own.holds.on_hold.is_empty() || apps.any(|app| app.spec.gate != Gate::Open)
    }

    /// Once a writer's save has replaced the stored record `old`.
    pub fn check_saved(&mut self, site: Site, name: &str, old: Option<&Record>) -> Verdict {
        let Some(new) = self.site(site).records.get(name).cloned() else { return Ok(()) };
        let mut floor = self.site(site).floors.get(name).copied().unwrap_or_default();
        let is_news = old.is_some_and(|old| old.begun() != new.begun())
            || old.is_none() && new.begun().is_some_and(|it| !self.site(site).begun.contains(it));
        // A rollout that git has taken back, and a rollback that has ended, leave what is live as the newest.
        // An automatic rollback to what git asks for begins and ends in one save.
        let is_live = |digest: &String| {
            old.is_some_and(|old| old.contents().chain(old.fallback()).any(|it| it.digest == *digest))
        };
        // An app that returns is marked so before its new content is on record.
        if old.is_some_and(|old| old.has_left_git) && !new.has_left_git && self.has_gates(site) {
            let mut versions = self.site(site).repository.history.iter().filter_map(|commit| commit.apps.get(name));
            // A return that does not render has no content for its approval to name.
            let is_approved_unrendered = |commit: &Rc<Commit>| {
                let mut approvals = self.site(site).holds.approvals.iter();
                commit.apps.contains_key(name)
                    && approvals.any(|(it, digest, at)| it == name && digest.is_none() && *at >= commit.made_at)
            };
            if !versions.any(|app| self.admitting_commit(site, name, Some(&digest_of(app))).is_some())
                && !self.site(site).repository.history[floor.content..].iter().any(is_approved_unrendered)
            {
                return Invariant::BeganWhatIsHeld.broken(format!("{name} has returned"));
            }
        }
        if is_news && !new.begun().is_some_and(is_live) && (new.begun().is_some() || new.has_left_git) {
            match self.admitting_commit(site, name, new.begun()) {
                Some(index) => floor.content = index,
                None if self.has_gates(site) => {
                    return Invariant::BeganWhatIsHeld.broken(format!("{name} has begun {:?}", new.begun()));
                }
                None => {}
            }
        }
        let has_gate = |commit: &&Rc<Commit>| commit.apps.get(name).is_some_and(|it| it.spec.gate == stored_gate(&new));
        let own = self.site_mut(site);
        floor.gate = own.repository.history[floor.gate..].iter().find(has_gate).map_or(floor.gate, |it| it.index);
        own.floors.insert(name.into(), floor);
        own.begun.extend(new.contents().map(|content| content.digest.clone()));
        Ok(())
    }

    /// Foundations and hooks are applied before the record has their content.
    pub fn check_apply_is_admitted(&self, site: Site, key: &Key, written: &str) -> Verdict {
        let own = self.site(site);
        let has_it = |app: &App| app.manifests.get(key).is_some_and(|manifest| stamp(manifest) == written);
        let has_begun = own.begun.iter().any(|digest| has_it(&own.repository.versions[digest]));
        let mut apps = own.repository.history.iter().flat_map(|commit| &commit.apps);
        let is_admitted = |(name, app): (&String, &Rc<App>)| {
            has_it(app) && self.admitting_commit(site, name, Some(&digest_of(app))).is_some()
        };
        match has_begun || !self.has_gates(site) || apps.any(is_admitted) {
            true => Ok(()),
            false => Invariant::AppliedWhatIsHeld.broken(format!("{key} is written as `{written}`")),
        }
    }

    /// Whether a change of the app that lacks the object has passed its gates.
    pub fn has_dropped(&self, site: Site, name: &str, key: &Key) -> bool {
        self.site(site).repository.history.iter().any(|commit| {
            let app = commit.apps.get(name);
            app.is_none_or(|app| !app.manifests.contains_key(key))
                && self.admitting_commit(site, name, app.map(|it| digest_of(it)).as_ref()).is_some()
        })
    }

    /// What an app's live content has stays, until some change that drops it has passed the gates.
    pub fn check_delete_is_admitted(&self, sender: &Knowledge, key: &Key) -> Verdict {
        let own = self.site(sender.site);
        for (name, record) in sender.holders(key).filter(|(_, it)| it.rollback.is_none() && self.has_gates(sender.site))
        {
            let Some(live) = record.begun().map(|digest| &own.repository.versions[digest]) else { continue };
            if live.lasting().any(|(it, _)| it == key) && !self.has_dropped(sender.site, name, key) {
                return Invariant::DeletedWhatIsHeld.broken(format!("{key} of {name}"));
            }
        }
        Ok(())
    }
}
