//! Which apps have to do with which objects and kinds.

use std::collections::BTreeSet;

use super::App;
use crate::manifest::{GroupKind, ObjectId};
use crate::record::Role;
use crate::spec::AppName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectRelation {
    /// Its record lists the object.
    Holds,
    Declares,
    /// A Namespace, through `namespace:`.
    Implies,
    /// It declares something in this Namespace.
    ResidesIn,
    /// It declares an autoscaler of this object.
    Scales,
    /// It declares this kind's CRD.
    Defines,
    /// It makes this kind's CRD at run time.
    Provides,
    /// It declares an object of this kind.
    Uses,
}

/// Stands for a whole kind.
pub fn kind_key(kind: &GroupKind) -> ObjectId {
    ObjectId::new(kind.clone(), "", "")
}

#[derive(Default)]
pub struct Relations(BTreeSet<(ObjectId, ObjectRelation, AppName)>);

impl Relations {
    /// In order of name.
    pub fn apps(&self, id: &ObjectId, tie: ObjectRelation) -> impl Iterator<Item = &AppName> + use<'_> {
        let id = id.clone();
        let from = self.0.range((id.clone(), tie, AppName::default())..);
        from.take_while(move |(other, its_tie, _)| *its_tie == tie && *other == id).map(|(.., app)| app)
    }

    pub fn has(&self, id: &ObjectId, tie: ObjectRelation, app: &AppName) -> bool {
        self.0.contains(&(id.clone(), tie, app.clone()))
    }

    pub fn set(&mut self, id: &ObjectId, tie: ObjectRelation, app: &AppName, is_tied: bool) {
        let entry = (id.clone(), tie, app.clone());
        if is_tied {
            self.0.insert(entry)
        } else {
            self.0.remove(&entry)
        };
    }
}

/// Sorted. Content that is suspended, rolled back to or not yet replaced counts as declared.
pub fn ties_of(app: &App) -> Vec<(ObjectId, ObjectRelation)> {
    let mut ties: Vec<_> = app.record.inventory.keys().map(|id| (id.clone(), ObjectRelation::Holds)).collect();
    let frozen = app.record.current.as_ref().filter(|_| app.is_suspended() || app.is_passive && !app.is_removed());
    let mut contents: Vec<_> = [app.target(), app.desired_content(), frozen].into_iter().flatten().collect();
    contents.dedup_by_key(|content| content.digest);
    let (mut kinds, mut namespaces) = (BTreeSet::new(), BTreeSet::new());
    for entry in contents.iter().flat_map(|content| &content.entries) {
        ties.push((
            entry.id.clone(),
            if entry.role == Role::Implied { ObjectRelation::Implies } else { ObjectRelation::Declares },
        ));
        kinds.insert(&entry.id.kind);
        namespaces.extend(Some(&entry.id.namespace).filter(|name| !name.is_empty()));
        match &entry.role {
            Role::Defines(definition) => ties.push((kind_key(&definition.kind), ObjectRelation::Defines)),
            Role::Scales(target) => ties.push(((**target).clone(), ObjectRelation::Scales)),
            _ => {}
        }
    }
    ties.extend(
        kinds
            .into_iter()
            .filter(|kind| !crate::health::is_builtin(kind))
            .map(|kind| (kind_key(kind), ObjectRelation::Uses)),
    );
    ties.extend(namespaces.into_iter().map(|name| (ObjectId::of_namespace(name), ObjectRelation::ResidesIn)));
    ties.extend(
        app.settings()
            .provides
            .iter()
            .filter(|_| !app.is_removed())
            .map(|kind| (kind_key(kind), ObjectRelation::Provides)),
    );
    ties.sort();
    ties.dedup();
    ties.shrink_to_fit();
    ties
}
