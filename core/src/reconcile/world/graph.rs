//! How apps depend on and collide with each other.

use std::collections::BTreeSet;

use serde::Serialize;

use super::app::{App, Desired};
use super::relations::{ObjectRelation, kind_key};
use super::state::{MAX_DECLARERS, World};
use crate::manifest::{Digest, GroupKind, ObjectId};
use crate::record::Entry;
use crate::spec::AppName;
use crate::status::{Problem, Reason};

/// `app` waits for `on`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Edge {
    pub app: AppName,
    pub on: AppName,
    pub reason: String,
}

impl World {
    /// The owner of an object, as `app` sees it. Among the apps that declare it, one whose record lists it wins, then
    /// one with no ServiceAccount, and then the first by name. An app that only declared it earlier comes last of all.
    pub fn owner(&self, id: &ObjectId, app: &AppName) -> Option<&AppName> {
        let is_able = |name: &&AppName| {
            self.apps.get(*name).is_some_and(|app| !app.is_passive() && app.settings().service_account.is_none())
        };
        let is_in_git = |name: &&AppName| !self.relations.has(id, ObjectRelation::DeclaredEarlier, name);
        let owner = [ObjectRelation::Declares, ObjectRelation::Implies].into_iter().find_map(|relation| {
            let (mut holders, claimants) = (self.related(id, ObjectRelation::Holds, app), || {
                self.related(id, relation, app).take(MAX_DECLARERS).filter(is_in_git)
            });
            let incumbent = holders.find(|holder| self.relations.has(id, relation, holder));
            incumbent.or_else(|| claimants().find(is_able)).or_else(|| claimants().next())
        });
        let owner = owner.or_else(|| self.related(id, ObjectRelation::DeclaredEarlier, app).next());
        Some(self.apps.get_key_value(owner?)?.0)
    }

    /// The app that owns this kind's CRD as `app` sees it, and its entry for it.
    pub(crate) fn definition(&self, kind: &GroupKind, app: &AppName) -> Option<(&App, &Entry)> {
        let entry_in = |name: &AppName| self.apps.get(name).and_then(|it| Some((&**it, it.definition_of(kind)?)));
        let definers = self.relations.apps(&kind_key(kind), ObjectRelation::Defines);
        let first = definers.filter(|other| self.can_affect(other, app)).find_map(entry_in)?;
        self.owner(&first.1.id, app).and_then(entry_in).or(Some(first))
    }

    /// Another app that is to take the object over, once its own gates are open.
    pub(crate) fn held_new_owner(&self, id: &ObjectId, app: &AppName) -> Option<&AppName> {
        self.relations
            .apps(id, ObjectRelation::DeclaresBehindGate)
            .find(|other| *other != app && self.can_affect(other, app))
    }

    /// The apps that have not rendered, and to which an object of `app` may have moved.
    pub(crate) fn unrendered_new_owners<'a>(
        &'a self,
        id: &'a ObjectId,
        app: &'a AppName,
    ) -> impl Iterator<Item = &'a AppName> {
        let may_have_it = move |(name, inputs): &(&AppName, &Option<Digest>)| {
            let fault = self.cluster.faults.get(*name);
            fault.is_none_or(|fault| Some(fault.inputs) != **inputs || fault.departures.contains(id))
                || self.relations.has(id, ObjectRelation::Holds, name)
        };
        let faulty = self.commit.faulty.iter().filter(may_have_it).map(|(name, _)| name);
        self.commit.rendering.iter().chain(faulty).filter(move |other| self.can_affect(other, app))
    }

    /// A tenant may not take over an object from outside its team, or it could keep what is meant to be pruned.
    fn inheritance_problem(&self, app: &App, id: &ObjectId) -> Option<Problem> {
        let mut holders = self.related(id, ObjectRelation::Holds, &app.name);
        let is_new = self.is_tenant(&app.name) && !app.record.inventory.contains_key(id);
        let holder = holders.find(|holder| is_new && !self.can_affect(&app.name, holder))?;
        let hint = format!("wait until it is pruned, or have the platform release it with `trueup forget {holder}`");
        Some(Problem::new(Reason::OwnedByAnotherApp, format!("the app {holder} has it")).about(id).with_hint(hint))
    }

    pub fn ownership_problem(&self, app: &App, entry: &Entry) -> Option<Problem> {
        if entry.id.kind.is_foundation() {
            return None;
        }
        let Some(owner) = self.owner(&entry.id, &app.name).filter(|owner| **owner != app.name) else {
            return self.inheritance_problem(app, &entry.id);
        };
        if matches!(app.desired, Desired::Unknown) {
            let message = format!("the app {owner} has it too, and only git can tell whether it is moving");
            return Some(Problem::new(Reason::OwnedByAnotherApp, message).about(&entry.id));
        }
        let problem = Problem::new(Reason::OwnedByAnotherApp, format!("the app {owner} declares it too, and owns it"));
        let hint = match self.can_affect(&app.name, owner) {
            true => "remove it from one of the two; moving it in one commit deletes nothing".into(),
            false => format!("to hand it over, set `prune: false` on {owner}, remove that app, and `trueup forget` it"),
        };
        Some(problem.about(&entry.id).with_hint(hint))
    }

    pub fn cycle_problem(&self, app: &App) -> Option<Problem> {
        let message = format!("its `needs` lead back to it: {}", self.cycle(&app.name)?.join(" → "));
        let hint = "remove one of them; Namespaces and CRDs are awaited with no `needs`";
        Some(Problem::new(Reason::DependencyCycle, message).with_hint(hint))
    }

    /// A chain of `needs` that leads from `start` back to it.
    pub fn cycle(&self, start: &AppName) -> Option<Vec<AppName>> {
        let (mut visited, mut path) = (BTreeSet::new(), vec![(start, 0)]);
        while let Some((name, next)) = path.last_mut() {
            let need = self.apps.get(*name).and_then(|app| app.settings().needs.get(*next));
            *next += 1;
            match need {
                Some(need) if need == start => {
                    return Some(path.iter().map(|(name, _)| *name).chain([start]).cloned().collect());
                }
                Some(need) if visited.insert(need) => path.push((need, 0)),
                Some(_) => {}
                None => drop(path.pop()),
            }
        }
        None
    }

    pub fn edges(&self) -> BTreeSet<Edge> {
        let mut edges = BTreeSet::new();
        for (name, app) in &self.apps {
            let mut add = |on: Option<&AppName>, reason: String| {
                edges.extend(on.filter(|on| *on != name).map(|on| Edge { app: name.clone(), on: on.clone(), reason }));
            };
            app.settings().needs.iter().for_each(|need| add(Some(need), "needs".into()));
            for id in app.target().into_iter().flat_map(|content| &content.entries).map(|entry| &entry.id) {
                let namespace = ObjectId::of_namespace(&id.namespace);
                add(
                    self.owner(&namespace, name)
                        .filter(|owner| self.relations.has(&namespace, ObjectRelation::Declares, owner)),
                    namespace.spoken(),
                );
                match self.definition(&id.kind, name) {
                    Some((provider, _)) => add(Some(&provider.name), format!("CRD of {}", id.kind)),
                    None => add(
                        self.relations.apps(&kind_key(&id.kind), ObjectRelation::Provides).next(),
                        format!("provides {}", id.kind),
                    ),
                }
            }
        }
        edges
    }
}
