//! The invariants about a delete, as `docs/deleting.md` states them.

use std::rc::Rc;

use serde_json::Value;

use super::knowledge::Knowledge;
use super::records::Record;
use super::truth::{Truth, is_annotated, is_applied_by, is_foundation, is_owned_by, is_subset};
use super::violation::{Invariant, Verdict, Violation};
use crate::api_server::{CLAIM, CRD, Key, NAMESPACE, POD, REPLICA_SET, is_terminating, uid};
use crate::git::{App, Commit, is_hook};
use crate::story::{Gate, Hook};

/// No precondition covers another object, so a delete may rest on a look at others that is this old.
const FACT_AGE: u64 = 10_000;

impl Truth {
    /// Just before a delete that was sent at `sent_at` takes effect.
    pub fn check_delete(&mut self, sender: &Knowledge, sent_at: u64, key: &Key) -> Verdict {
        let (site, live) = (sender.site, self.live(key).unwrap().clone());
        if is_owned_by(&live, site.other()) {
            return Invariant::DeletedAnothersObject.broken(format!("{key} belongs to {:?}", site.other()));
        }
        if is_annotated(&live) {
            return Invariant::DeletedWhatIsAnnotated.broken(key.to_string());
        }
        let mut reasons = self.check_cascade(sender, sent_at, key, &live)?;
        reasons.extend((key.kind == CLAIM).then_some("HoldsData"));
        reasons.extend((key.namespace == site.namespace()).then_some("OwnInstallation"));
        // What git declares is adopted, so a person's object of that name may be replaced too.
        if !self.is_hook_replacement(sender, key, &live) && !self.is_recreation(sender, key) {
            // A `forget` that was cut short has not let go of what the record still lists.
            let is_listed = sender.holders(key).any(|(_, it)| it.item(key).unwrap().uid.as_deref() == Some(uid(&live)));
            // A labelled copy that is just what git declared is adopted with no write.
            let is_copy = |app: &Rc<App>| app.manifests.get(key).is_some_and(|it| is_subset(it, &live));
            let repository = &self.site(site).repository;
            // The record may not have been saved since.
            let in_force = repository.history.iter().rfind(|it| it.made_at < self.protected_at[key]);
            let is_adopted = self.site(site).adopted.contains(uid(&live))
                || !live["metadata"]["labels"][site.label()].is_null()
                    && repository.versions.values().any(is_copy)
                    && (is_listed || in_force.is_some_and(|commit| commit.declarers(key).next().is_some()));
            if !is_adopted || self.forgotten.contains(uid(&live)) && !is_listed {
                return Invariant::DeletedAnothersObject.broken(format!("{key} is a person's"));
            }
            self.check_undeclared(sender, key, uid(&live))?;
            self.check_delete_is_admitted(sender, key)?;
            // What a restore has brought back was rightly pruned before.
            let is_first_time = self.pruned.insert(uid(&live).into());
            reasons.extend((is_first_time && self.may_have_moved(sender, key)).then_some("AwaitsRender"));
            // A reason counts only if it holds for every app that could have sent the delete.
            let each = sender.holders(key).map(|(name, record)| self.reasons_of_app(sender, name, record, key));
            reasons.extend(each.reduce(|a, b| a.into_iter().filter(|it| b.contains(it)).collect()).unwrap_or_default());
        }
        match reasons.into_iter().find(|reason| !self.site(site).holds.is_waived(uid(&live), reason)) {
            Some(reason) => Invariant::DeletedWithoutWaiver(reason).broken(key.to_string()),
            None => Ok(()),
        }
    }

    /// Whether an app that the sender has not rendered has changed since any other app last had the object.
    fn may_have_moved(&self, sender: &Knowledge, key: &Key) -> bool {
        let Some(commit) = &sender.commit else { return false };
        let history = &self.site(sender.site).repository.history[..=commit.index];
        let has_it = |commit: &Commit| {
            let mut known =
                commit.apps.iter().filter(|(name, _)| !sender.unrendered.contains(*name)).map(|(_, app)| app);
            known.any(|app| app.manifests.contains_key(key) || key.kind == NAMESPACE && app.spec.home == key.name)
        };
        // A writer may have seen any one of the commits that last had it, and none of the others.
        let mut last: Vec<_> = history.iter().rev().skip_while(|it| !has_it(it)).take_while(|it| has_it(it)).collect();
        last.extend(last.is_empty().then_some(&history[0]));
        let inputs = |commit: &Commit, name: &String| commit.apps.get(name).map(|app| app.content.trace.inputs);
        let is_teams = |name: &String| history.iter().any(|it| it.apps.get(name).is_some_and(|app| app.spec.is_teams));
        // Nothing moves between a team and the platform.
        let is_kin = |name: &&String| is_teams(name) == sender.holders(key).any(|(holder, _)| is_teams(holder));
        sender
            .unrendered
            .iter()
            .filter(is_kin)
            .any(|name| last.iter().all(|last| inputs(last, name) != inputs(commit, name)))
    }

    /// `waived` is the UID of the object that the delete names.
    fn check_undeclared(&self, sender: &Knowledge, key: &Key, waived: &str) -> Verdict {
        let own = self.site(sender.site);
        let has = |digest: &String| own.repository.versions[digest].manifests.contains_key(key);
        // What goes with a Namespace or a CRD was listed as a reason to keep that.
        let is_named = self.live(key).is_some_and(|live| uid(live) == waived);
        let reasons =
            if is_named { &["AwaitsRender"][..] } else { &["AwaitsRender", "NamespaceInUse", "HasInstances"] };
        let declarer = match &sender.commit {
            // Without git, the records say what is declared.
            None => sender.records.iter().find_map(|(name, record)| {
                // A suspended app has no claim to what it has handed over.
                let has_let_go = record.is_suspended && record.rollback.is_none() && record.item(key).is_none();
                (!record.has_left_git && !has_let_go && record.current.as_ref().is_some_and(|it| has(&it.digest)))
                    .then_some(name)
            }),
            Some(commit) => commit.apps.iter().find_map(|(name, app)| {
                // A team's app that had left may come back while its list cannot be read.
                let had_left = || {
                    let mut since = own.repository.history.iter().skip_while(|it| !it.apps.contains_key(name));
                    since.any(|it| it.apps.get(name).is_none_or(|app| !app.spec.is_teams))
                        && sender.records.get(name).is_some_and(|record| record.has_left_git)
                };
                let is_unknown = sender.unrendered.contains(name)
                    && match app.spec.is_teams {
                        true => had_left(),
                        false => {
                            reasons.iter().any(|it| own.holds.is_waived(waived, it))
                                || !self.may_have_moved(sender, key)
                        }
                    };
                // A delete hook does not exist until its app leaves.
                let hook = app.spec.objects.get(key).and_then(|it| it.hook);
                let is_dormant = matches!(hook, Some(Hook::PreDelete | Hook::PostDelete));
                let is_in_git = app.manifests.contains_key(key) && !is_unknown && !is_dormant;
                let record = sender.records.get(name).filter(|_| !sender.ending_rollbacks.contains(name));
                // The save that ends the rollback may wait behind a slow one.
                let is_overtaken =
                    record.and_then(|it| it.begun()).is_some_and(|it| *it != app.content.digest.to_string());
                let may_have_ended = sender.is_saving(name)
                    && own.holds.rolled_back_to(name).is_none()
                    && (own.holds.may_be_held(name) || is_overtaken);
                match record.and_then(|record| record.rollback.as_ref()) {
                    Some(rollback) => {
                        has(&rollback.to.digest) && (is_in_git || !may_have_ended) || is_in_git && is_foundation(key)
                    }
                    None => is_in_git,
                }
                .then_some(name)
            }),
        };
        declarer.map_or(Ok(()), |app| Invariant::DeletedWhatIsDeclared.broken(format!("{app} declares {key}")))
    }

    /// Gives the reasons that what would go with the object are to keep it.
    fn check_cascade(
        &self,
        sender: &Knowledge,
        sent_at: u64,
        key: &Key,
        live: &Value,
    ) -> Result<Vec<&'static str>, Violation> {
        let mut reasons = Vec::new();
        for victim in self.server.cascade(key) {
            let object = self.live(&victim).unwrap();
            let is_systems = [POD, REPLICA_SET].contains(&victim.kind.as_str()) || victim.name == "kube-root-ca.crt";
            if is_systems || is_terminating(object) {
                continue;
            }
            // An app that had not rendered when the delete was sent may have made the object since.
            let declarers: Vec<_> = sender.commit.iter().flat_map(|commit| commit.declarers(&victim)).collect();
            let is_unrendered = !declarers.is_empty() && declarers.iter().all(|it| sender.unrendered.contains(it.0));
            if !is_unrendered || self.protected_at[&victim] < sent_at {
                self.check_undeclared(sender, &victim, uid(live))?;
            }
            if self.protected_at[&victim] + FACT_AGE >= sent_at {
                continue;
            }
            if is_annotated(object) {
                Invariant::DeletedWhatIsAnnotated.broken(format!("{victim} goes with {key}"))?;
            }
            reasons.push(match key.kind.as_str() {
                NAMESPACE => "NamespaceInUse",
                CRD => "HasInstances",
                _ => "HoldsData",
            });
        }
        Ok(reasons)
    }

    /// Each app's versions that the sender may be working towards.
    fn versions<'a>(&'a self, sender: &'a Knowledge) -> impl Iterator<Item = (&'a String, &'a Rc<App>)> {
        let all = &self.site(sender.site).repository.versions;
        let recorded = sender.records.iter().flat_map(|(name, it)| it.contents().map(move |content| (name, content)));
        sender.commit.iter().flat_map(|it| &it.apps).chain(recorded.map(|(name, it)| (name, &all[&it.digest])))
    }

    /// A hook makes way for its next run, or is cleaned up. It never displaces what another app owns and declares.
    fn is_hook_replacement(&self, sender: &Knowledge, key: &Key, live: &Value) -> bool {
        let is_lasting = is_applied_by(live, sender.site) && !is_hook(live);
        let is_holder = |name: &String| sender.holders(key).any(|(holder, _)| holder == name);
        let declarers = || sender.commit.iter().flat_map(|commit| commit.declarers(key));
        // An app that once dropped the object, in git or by a rollback, may have lost it to the hook's app.
        let has_let_go = |name: &String| {
            let repository = &self.site(sender.site).repository;
            let restored = sender.records.get(name).and_then(|record| record.rollback.as_ref());
            restored.is_some_and(|it| !repository.versions[&it.to.digest].manifests.contains_key(key))
                || repository.history.iter().map(|it| declares(it, name, key)).skip_while(|has| !has).any(|has| !has)
        };
        let is_anothers = |own: &String| {
            declarers().any(|(name, app)| name != own && !app.is_hook(key) && is_holder(name) && !has_let_go(name))
        };
        self.versions(sender).any(|(name, app)| app.is_hook(key) && !(is_lasting && is_anothers(name)))
    }

    /// `recreate` is allowed, and immutability is the server's sole objection to the new manifest.
    fn is_recreation(&mut self, sender: &Knowledge, key: &Key) -> bool {
        let recreates = |name: &String| {
            sender.commit.as_ref().and_then(|it| it.apps.get(name)).is_some_and(|app| app.spec.recreates)
                || sender.records.get(name).is_some_and(|record| !record.settings.recreate.is_empty())
        };
        let all = &self.site(sender.site).repository.versions;
        let postponed =
            sender.records.iter().flat_map(|(name, it)| it.before_waves().map(move |it| (name, &all[&it.digest])));
        let allowed = self.versions(sender).chain(postponed).filter(|(name, _)| recreates(name));
        let manifests: Vec<Value> = allowed.filter_map(|(_, app)| app.manifests.get(key).cloned()).collect();
        manifests.iter().any(|manifest| {
            let objections = self.objections(key, manifest, sender.site);
            !objections.is_empty() && objections.iter().all(|is_immutable| *is_immutable)
        })
    }

    /// Why the app `name` may not prune the object.
    fn reasons_of_app(&self, sender: &Knowledge, name: &str, record: &Record, key: &Key) -> Vec<&'static str> {
        let app = sender.commit.as_ref().and_then(|commit| commit.apps.get(name));
        let keeps_objects = match app.filter(|_| !sender.unrendered.contains(name)) {
            Some(app) => app.spec.keeps_objects,
            None => record.settings.prune == Some(false),
        };
        let mut reasons = Vec::from_iter(keeps_objects.then_some("PruneOff"));
        let Some(commit) = &sender.commit else { return reasons };
        let history = &self.site(sender.site).repository.history[..=commit.index];
        reasons.extend(left_with_all(history, name).then_some("NoAppRemains"));
        // While later commits wait at a gate, the app goes by the last one that began.
        let is_begun = |commit: &Rc<Commit>| {
            commit.apps.get(name).is_some_and(|app| record.begun() == Some(&app.content.digest.to_string()))
        };
        let is_gated = |commit: &Rc<Commit>| commit.apps.get(name).is_some_and(|app| app.spec.gate != Gate::Open);
        let may_wait = record.waiting.is_some() || history.iter().any(is_gated);
        let begun = history.iter().rposition(is_begun).filter(|_| may_wait);
        let has_worked =
            |last: usize| !declares(&history[last], name, key) && !never_worked_without(&history[..=last], name, key);
        // The object was laid for a revision that never went live, and no newer one renders.
        let versions = &self.site(sender.site).repository.versions;
        let lacks_it = |digest: &String| !versions[digest].manifests.contains_key(key);
        let is_unrendered = app.is_some_and(|app| app.fault().is_some() || sender.unrendered.contains(name));
        let is_unneeded = is_unrendered && record.proven().is_some_and(lacks_it);
        let awaits_health = never_worked_without(history, name, key) && !begun.is_some_and(has_worked) && !is_unneeded;
        reasons.extend((record.rollback.is_none() && awaits_health).then_some("AwaitsHealth"));
        let is_data = |claim: Key| {
            let Some(live) = self.live(&claim).filter(|_| claim.kind == CLAIM) else { return false };
            record.item(&claim).unwrap().uid.as_deref() == Some(uid(live))
                && !is_terminating(live)
                && !is_owned_by(live, sender.site.other())
                && sender.claimants(&claim).len() == 1
                && !self.versions(sender).any(|(other, app)| other != name && app.manifests.contains_key(&claim))
                && !sender.records.values().any(|it| self.waits_with(sender.site, it, &claim))
                && !self.site(sender.site).holds.is_waived(uid(live), "HoldsData")
        };
        let holds_data_itself = self.site(sender.site).holds.is_waived(uid(self.live(key).unwrap()), "HoldsData");
        // While its removal waits at a gate, the app still prunes as any other does.
        let app_holds_data = app.is_none()
            && record.has_left_git
            && !is_foundation(key)
            && !holds_data_itself
            && record.keys().any(is_data);
        reasons.extend(app_holds_data.then_some("AppHoldsData"));
        reasons
    }
}

/// The app was in git without a break, until a commit left git with no app at all.
fn left_with_all(history: &[Rc<Commit>], name: &str) -> bool {
    let since_added = history.iter().skip_while(|commit| !commit.apps.contains_key(name));
    let mut since_left = since_added.skip_while(|commit| commit.apps.contains_key(name)).peekable();
    since_left.peek().is_some() && since_left.all(|commit| commit.apps.is_empty())
}

fn declares(commit: &Commit, name: &str, key: &Key) -> bool {
    commit.apps.get(name).is_some_and(|app| app.manifests.contains_key(key))
}

/// Since the app last declared the object, each of its revisions has had something that cannot work.
fn never_worked_without(history: &[Rc<Commit>], name: &str, key: &Key) -> bool {
    let is_hopeless = |app: &Rc<App>| {
        app.spec.objects.iter().any(|(key, it)| it.hook.is_none() && !is_foundation(key) && it.is_hopeless(key))
    };
    let since =
        history.iter().rposition(|commit| declares(commit, name, key)).map_or(&[][..], |last| &history[last + 1..]);
    !since.is_empty() && since.iter().all(|commit| commit.apps.get(name).is_some_and(is_hopeless))
}
