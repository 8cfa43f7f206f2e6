//! The invariants that hold once the faults have stopped.

use std::collections::BTreeSet;
use std::rc::Rc;

use trueup_core::status::{AppReport, Report, State};

use super::records::Record;
use super::truth::{Truth, is_annotated, is_foundation, is_owned_by, is_subset};
use super::violation::{Invariant, Verdict};
use crate::api_server::{CLAIM, CRD, JOB, Key, NAMESPACE, WIDGET, is_terminating};
use crate::git::{App, Commit, key_of, name_of};
use crate::story::{Hook, Quirk, Site};

fn find<'a>(report: &'a Report, name: &str) -> Option<&'a AppReport> {
    report.apps.iter().map(|app| &**app).find(|app| *app.name == *name)
}

fn describe(app: Option<&AppReport>) -> String {
    app.map_or("not reported".into(), |app| format!("{}: {}", app.verdict(), app.sentence()))
}

/// The Namespace and the CRD that an object stands on, and the object itself if it is one of those.
fn foundations(key: &Key) -> impl Iterator<Item = Key> {
    let namespace = (!key.namespace.is_empty()).then(|| Key::new(NAMESPACE, "", &key.namespace));
    let crd = (key.kind == WIDGET).then(|| Key::new(CRD, "", "widgets.example.test"));
    namespace.into_iter().chain(crd).chain(is_foundation(key).then(|| key.clone()))
}

impl Truth {
    pub fn check_outcome(&mut self, site: Site, report: &Report) -> Verdict {
        let commit = self.site(site).repository.history.last().unwrap().clone();
        let stuck = self.stuck_apps(site, &commit);
        for (name, app) in &commit.apps {
            let (found, holds) = (find(report, name), &self.site(site).holds);
            let state = found.map(|found| found.state);
            if holds.is_suspended(name) && state != Some(State::Suspended)
                || holds.rolled_back_to(name).is_some() && state == Some(State::Healthy)
            {
                return Invariant::HoldForgotten.broken(format!("{name} is {}", describe(found)));
            }
            if !stuck.contains(name) {
                if state != Some(State::Healthy) {
                    return Invariant::NotHealthy.broken(format!("{name} can work, but is {}", describe(found)));
                }
                self.check_equals_git(site, &commit, name, app)?;
            }
        }
        if let Some(gone) =
            report.apps.iter().find(|app| app.state == State::Healthy && !commit.apps.contains_key(&*app.name))
        {
            return Invariant::DiffersFromGit.broken(format!("{} is Healthy, but has left git", gone.name));
        }
        self.check_orphans(site, &commit, report)?;
        self.check_kept(site, &commit, report)
    }

    /// What `trueup status` says, against what the writer says.
    pub fn check_reader(writer: &Report, reader: &Report) -> Verdict {
        for name in writer.apps.iter().chain(&reader.apps).map(|app| &app.name) {
            let [writers, readers] = [writer, reader].map(|report| find(report, name));
            if writers.map(|app| app.state) != readers.map(|app| app.state) {
                let (writers, readers) = (describe(writers), describe(readers));
                return Invariant::ReaderDisagrees.broken(format!("{name} is {writers}; to a reader, {readers}"));
            }
        }
        Ok(())
    }

    fn is_held(&self, site: Site, name: &str) -> bool {
        let holds = &self.site(site).holds;
        holds.is_suspended(name) || holds.rolled_back_to(name).is_some()
    }

    /// The apps that no reconciler could make Healthy.
    fn stuck_apps(&mut self, site: Site, commit: &Commit) -> BTreeSet<String> {
        let is_stuck = |(name, app): &(&String, &Rc<App>)| {
            self.is_held(site, name)
                || app.fault().is_some()
                || app
                    .spec
                    .objects
                    .iter()
                    .any(|(key, it)| it.is_hopeless(key) || self.is_barred(site, commit, app, key))
        };
        let mut stuck: BTreeSet<String> = commit.apps.iter().filter(is_stuck).map(|(name, _)| name.clone()).collect();
        stuck.extend(self.site(site).records.keys().filter(|name| self.is_held(site, name)).cloned());
        while let Some(name) =
            commit.apps.keys().find(|it| !stuck.contains(*it) && self.waits(site, commit, it, &stuck))
        {
            stuck.insert(name.clone());
        }
        stuck
    }

    /// The object is contested, or has an immutable field that must change and may not be recreated.
    fn is_barred(&mut self, site: Site, commit: &Commit, app: &App, key: &Key) -> bool {
        if is_foundation(key) {
            return false;
        }
        let Some(live) = self.live(key).cloned() else { return commit.declarers(key).count() > 1 };
        let is_protected = is_annotated(&live)
            || key.namespace == site.namespace()
            || self.server.cascade(key).iter().chain([key]).any(|it| it.kind == CLAIM);
        let is_deleted_first = app.is_hook(key) && (key.kind == JOB || app.spec.objects[key].quirk != Quirk::Expires);
        let may_replace = (is_deleted_first || app.spec.recreates && !app.is_hook(key)) && !is_protected;
        commit.declarers(key).count() > 1
            || is_owned_by(&live, site.other())
            || !may_replace && (is_deleted_first || !self.objections(key, &app.manifests[key], site).is_empty())
    }

    /// It waits for one of the `stuck` apps, or for something that no app brings.
    fn waits(&self, site: Site, commit: &Commit, name: &str, stuck: &BTreeSet<String>) -> bool {
        let (app, records) = (&commit.apps[name], &self.site(site).records);
        let needs = std::iter::successors(app.spec.needs, |need| commit.apps.get(*need)?.spec.needs);
        let mut needs = needs.take(commit.apps.len());
        let versions = &self.site(site).repository.versions;
        // An app that does not render goes on with what it had begun, even where it has written nothing yet.
        let goes_on_with = |it: &String, record: &Record, key: &Key| {
            commit.apps.get(it).is_some_and(|app| app.fault().is_some())
                && record.begun().is_some_and(|digest| versions[digest].spec.objects.contains_key(key))
        };
        let is_held_by_stuck = |key: &Key| {
            let has = |it: &String, record: &Record| record.item(key).is_some() || goes_on_with(it, record, key);
            records.iter().any(|(it, record)| stuck.contains(it) && has(it, record))
        };
        let is_out_of_reach = |key: Key| {
            let declarers: Vec<_> = commit.declarers(&key).map(|(name, _)| name).collect();
            self.live(&key).is_none()
                && (declarers.is_empty() || declarers.iter().any(|it| stuck.contains(*it)) || is_held_by_stuck(&key))
        };
        // An app that does not render, is held or has rolled back may still mean to keep what its record lists or declares.
        let is_claimed = |key: &Key| {
            let keeps =
                |it: &String| self.is_held(site, it) || commit.apps.get(it).is_some_and(|it| it.fault().is_some());
            let has = |record: &Record| {
                record.item(key).is_some()
                    || record.contents().any(|it| versions[&it.digest].manifests.contains_key(key))
            };
            !is_foundation(key)
                && records
                    .iter()
                    .any(|(it, record)| (keeps(it) || record.rollback.is_some() && stuck.contains(it)) && has(record))
        };
        needs.any(|need| need == name || stuck.contains(need) || !commit.apps.contains_key(need))
            || app.manifests.keys().any(|key| is_claimed(key) || foundations(key).any(is_out_of_reach))
    }

    fn check_equals_git(&self, site: Site, commit: &Commit, name: &str, app: &App) -> Verdict {
        let has_skipped_hook = |key: &Key, hook| {
            matches!(hook, Some(Hook::Pre | Hook::Post))
                && key.kind == JOB
                && !self.has_succeeded(key, &app.manifests[key])
        };
        let is_sole_foundation_off = |key: &Key| {
            let is_off = |live: &Rc<_>| !is_owned_by(live, site.other()) && !is_subset(&app.manifests[key], live);
            let is_anothers = |(it, record): (&String, &Rc<Record>)| it != name && record.item(key).is_some();
            is_foundation(key)
                && commit.declarers(key).count() == 1
                && !self.site(site).records.iter().any(is_anothers)
                && self.live(key).is_some_and(is_off)
        };
        let off =
            app.spec.objects.iter().find(|(key, it)| has_skipped_hook(key, it.hook) || is_sole_foundation_off(key));
        match self.flaw(app).or(off.map(|(key, _)| format!("{key} is not applied"))) {
            Some(flaw) => Invariant::DiffersFromGit.broken(format!("{name} is Healthy, but {flaw}")),
            None => Ok(()),
        }
    }

    fn check_orphans(&self, site: Site, commit: &Commit, report: &Report) -> Verdict {
        let own = self.site(site);
        // While an app is not Healthy, the revision that is live is still declared, though git has moved on.
        let unwell =
            own.records.iter().filter(|(name, _)| find(report, name).is_some_and(|it| it.state != State::Healthy));
        let live_versions: Vec<_> =
            unwell.flat_map(|it| it.1.contents()).map(|it| &own.repository.versions[&it.digest]).collect();
        // A removed app needs its delete hooks for as long as the rest of it is kept.
        let awaits_removal = |key: &Key| {
            let kept = report.kept.iter().filter_map(|kept| own.records.get(&*kept.app)).filter(|it| it.has_left_git);
            let mut apps = kept.flat_map(|record| &record.current).map(|it| &own.repository.versions[&it.digest].spec);
            apps.any(|app| {
                app.objects.get(key).is_some_and(|it| matches!(it.hook, Some(Hook::PreDelete | Hook::PostDelete)))
            })
        };
        // A hook's Job stays for as long as its app remembers a revision that has it, and its other objects for good.
        let was_hook = |key: &Key| {
            let holders = own.records.values().filter(|record| record.item(key).is_some() && !record.has_left_git);
            if key.kind == "Secret"
                && holders.clone().filter_map(|record| record.item(key)).any(|it| it.outcome.is_some())
            {
                return true;
            }
            let contents = holders.flat_map(|record| {
                record
                    .contents()
                    .chain(record.history.iter().map(|past| &past.content))
                    .chain(&record.superseded)
                    .chain(record.rollback.iter().map(|it| &it.from))
            });
            contents
                .filter_map(|it| own.repository.versions[&it.digest].spec.objects.get(key))
                .any(|it| it.hook.is_some())
        };
        // No one can tell whether an app that does not render still declares what its record lists or waits with.
        let may_be_declared = |key: &Key| {
            let faulty = commit.apps.iter().filter(|(_, app)| app.fault().is_some());
            let mut records = faulty.filter_map(|(name, _)| own.records.get(name));
            let is_unlisted = own.records.values().all(|record| record.item(key).is_none());
            records.any(|record| record.item(key).is_some() || is_unlisted && self.waits_with(site, record, key))
        };
        for (key, _) in self.server.storage.all().filter(|(_, it)| is_owned_by(it, site) && !is_terminating(it)) {
            let is_accounted_for = commit.apps.values().chain(live_versions.iter().copied()).any(|it| it.manifests.contains_key(key))
                || key.kind == NAMESPACE && commit.apps.values().any(|app| app.spec.home == key.name)
                || report.kept.iter().any(|kept| kept.object == name_of(key))
                || own.untracked.contains(key)
                || awaits_removal(key)
                || was_hook(key)
                || may_be_declared(key)
                // With two owners, neither may delete it, and each takes it for the other's.
                || is_owned_by(self.live(key).unwrap(), site.other());
            if !is_accounted_for {
                return Invariant::Orphaned.broken(format!("{key} is neither declared nor listed as kept"));
            }
        }
        Ok(())
    }

    /// Whatever is kept only to wait for something has that something to wait for.
    fn check_kept(&self, site: Site, commit: &Commit, report: &Report) -> Verdict {
        let is_healthy = |name: &str| find(report, name).is_some_and(|app| app.state == State::Healthy);
        let names_blocked_app = |message: &str| {
            let mut blocked = report.apps.iter().filter(|app| app.state == State::Blocked);
            blocked.any(|app| message.contains(&format!("the app {} is Blocked", app.name)))
        };
        for kept in &report.kept {
            let is_baseless = match kept.reason {
                "AwaitsRender" => commit.apps.values().all(|app| app.fault().is_none()),
                "AwaitsHealth" => is_healthy(&kept.app),
                "AwaitsApply" | "MovedTo" => {
                    commit.apps.keys().all(|name| is_healthy(name))
                        && !self.site(site).records.keys().any(|name| self.is_held(site, name))
                }
                "Suspended" => {
                    let says_so = find(report, &kept.app).is_some_and(|app| app.state == State::Suspended);
                    let holds = &self.site(site).holds;
                    !(holds.is_suspended(&kept.app) || holds.may_be_held(&kept.app) && says_so)
                }
                "Annotated" => self.live(&key_of(&kept.object)).is_none_or(|live| !is_annotated(live)),
                "Terminating" => self.live(&key_of(&kept.object)).is_none_or(|live| !is_terminating(live)),
                "Unverified" => !kept.message.contains("hook") && !names_blocked_app(&kept.message),
                _ => false,
            };
            if is_baseless {
                let (object, app) = (&kept.object, &kept.app);
                return Invariant::KeptForNoReason.broken(format!("{object} of {app} is kept, as {}", kept.message));
            }
        }
        Ok(())
    }
}
