//! The order within an app, and between apps.

use std::collections::BTreeSet;

use serde::Serialize;

use super::World;
use super::ties::{ObjectRelation, kind_key};
use crate::manifest::ObjectId;
use crate::spec::AppName;

/// `app` waits for `on`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Edge {
    pub app: AppName,
    pub on: AppName,
    pub reason: String,
}

impl World {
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
                    self.owner(&namespace).filter(|owner| self.ties.has(&namespace, ObjectRelation::Declares, owner)),
                    namespace.spoken(),
                );
                match self.definition(&id.kind) {
                    Some((provider, _)) => add(Some(&provider.name), format!("CRD of {}", id.kind)),
                    None => add(
                        self.ties.apps(&kind_key(&id.kind), ObjectRelation::Provides).next(),
                        format!("provides {}", id.kind),
                    ),
                }
            }
        }
        edges
    }
}
