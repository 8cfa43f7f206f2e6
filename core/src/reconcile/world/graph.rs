//! How apps depend on and collide with each other.

use std::collections::BTreeSet;

use serde::Serialize;

use super::app::App;
use super::relations::{ObjectRelation, kind_key};
use super::state::World;
use crate::manifest::ObjectId;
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
    pub fn ownership_problem(&self, app: &App, entry: &Entry) -> Option<Problem> {
        let owner = self.owner(&entry.id).filter(|owner| **owner != app.name && !entry.id.kind.is_foundation())?;
        let problem = Problem::new(Reason::OwnedByAnotherApp, format!("the app {owner} declares it too, and owns it"));
        Some(
            problem
                .about(&entry.id)
                .with_hint("remove it from one of the two; moving it in one commit deletes nothing"),
        )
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
                    self.owner(&namespace)
                        .filter(|owner| self.relations.has(&namespace, ObjectRelation::Declares, owner)),
                    namespace.spoken(),
                );
                match self.definition(&id.kind) {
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
