//! Which apps have to do with which objects and kinds.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::app::{App, Desired};
use crate::manifest::stages::ApplyMode;
use crate::manifest::{GroupKind, ObjectId};
use crate::record::{Entry, Role};
use crate::spec::AppName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectRelation {
    /// The app's record lists the object.
    Holds,
    Declares,
    /// Only an earlier revision declares the object, under a rollback, a gate or a fault, and the record does not list it.
    DeclaredEarlier,
    /// Content that waits at a gate declares the object, or this kind's CRD.
    DeclaresBehindGate,
    /// The object is the Namespace that the app's `namespace:` names.
    Implies,
    /// The app declares something in this Namespace.
    ResidesIn,
    /// The app declares an autoscaler of this object.
    Scales,
    /// That autoscaler also scales it to and from zero, as KEDA does.
    ScalesToZero,
    /// The app declares this kind's CRD.
    Defines,
    /// The app makes this kind's CRD at run time.
    Provides,
    /// The app declares an object of this kind.
    Uses,
}

/// An identity that stands for a whole kind.
pub fn kind_key(kind: &GroupKind) -> ObjectId {
    ObjectId::new(kind.clone(), "", "")
}

#[derive(Default)]
pub struct Relations {
    index: BTreeSet<(ObjectId, ObjectRelation, AppName)>,
    /// Each app's relations. They are sorted, so that an update touches the index only where they differ.
    by_app: HashMap<AppName, Vec<(ObjectId, ObjectRelation)>>,
    /// The few objects that more than one app holds, declares or implies.
    shared: BTreeSet<ObjectId>,
}

impl Relations {
    /// The apps that have this relation to `id`, in order of name.
    pub fn apps(&self, id: &ObjectId, relation: ObjectRelation) -> impl Iterator<Item = &AppName> + use<'_> {
        let id = id.clone();
        let from = self.index.range((id.clone(), relation, AppName::default())..);
        from.take_while(move |(other, its_relation, _)| *its_relation == relation && *other == id).map(|(.., app)| app)
    }

    pub fn has(&self, id: &ObjectId, relation: ObjectRelation, app: &AppName) -> bool {
        self.index.contains(&(id.clone(), relation, app.clone()))
    }

    pub fn any(&self, id: &ObjectId, relation: ObjectRelation) -> bool {
        self.apps(id, relation).next().is_some()
    }

    pub fn is_shared(&self, id: &ObjectId) -> bool {
        self.shared.contains(id)
    }

    pub fn concern_kind(&self, app: &AppName, kind: &GroupKind) -> bool {
        self.by_app.get(app).is_some_and(|relations| relations.iter().any(|(id, _)| id.kind == *kind))
    }

    /// Gives the relations that have begun or ended.
    pub fn update(&mut self, app: &App) -> Vec<(ObjectId, ObjectRelation)> {
        let new = relations_of(app);
        if self.by_app.get(&app.name) == Some(&new) {
            return Vec::new();
        }
        let old = self.by_app.remove(&app.name).unwrap_or_default();
        let mut changed = Vec::new();
        for (these, others, is_related) in [(&old, &new, false), (&new, &old, true)] {
            for (id, relation) in these.iter().filter(|pair| others.binary_search(pair).is_err()) {
                self.set(id, *relation, &app.name, is_related);
                changed.push((id.clone(), *relation));
            }
        }
        if !new.is_empty() {
            self.by_app.insert(app.name.clone(), new);
        }
        changed
    }

    pub fn set(&mut self, id: &ObjectId, relation: ObjectRelation, app: &AppName, is_related: bool) {
        let entry = (id.clone(), relation, app.clone());
        if is_related {
            self.index.insert(entry)
        } else {
            self.index.remove(&entry)
        };
        let claims = [ObjectRelation::Holds, ObjectRelation::Declares, ObjectRelation::Implies];
        if claims.contains(&relation) {
            let mut apps = claims.into_iter().flat_map(|claim| self.apps(id, claim));
            let is_shared = apps.next().is_some_and(|first| apps.any(|other| other != first));
            drop(apps);
            if is_shared {
                self.shared.insert(id.clone())
            } else {
                self.shared.remove(id)
            };
        }
    }
}

/// A tenant's declared autoscaler counts only for its own workloads. For any other, it counts once it is live.
fn may_scale(app: &App, target: &ObjectId) -> bool {
    !app.settings().trust().is_tenant() || app.record.inventory.contains_key(target)
}

/// The app's relations, sorted. Content that is suspended, rolled back to or not yet replaced counts as declared.
fn relations_of(app: &App) -> Vec<(ObjectId, ObjectRelation)> {
    let mut relations: Vec<_> = app.record.inventory.keys().map(|id| (id.clone(), ObjectRelation::Holds)).collect();
    let frozen = app.record.current.as_ref().filter(|_| app.is_suspended() || app.is_passive() && !app.is_removed());
    let target = app.target().filter(|target| frozen.is_none_or(|frozen| frozen.digest != target.digest));
    let mut contents: Vec<_> = [target, app.desired_content()].into_iter().flatten().collect();
    contents.dedup_by_key(|content| content.digest);
    let (mut kinds, mut namespaces) = (BTreeSet::new(), BTreeSet::new());
    // The app has no claim to what it has already pruned or handed over.
    let frozen = frozen.into_iter().flat_map(|it| &it.entries).filter(|it| app.record.inventory.contains_key(&it.id));
    let entries = contents.iter().flat_map(|content| &content.entries).chain(frozen);
    let is_managed = |entry: &&Entry| entry.marks.apply != ApplyMode::Never;
    for entry in entries.filter(is_managed) {
        relations.push((
            entry.id.clone(),
            if entry.role == Role::Implied { ObjectRelation::Implies } else { ObjectRelation::Declares },
        ));
        kinds.insert(&entry.id.kind);
        namespaces.extend(Some(&entry.id.namespace).filter(|name| !name.is_empty()));
        match &entry.role {
            Role::Defines(definition) => relations.push((kind_key(&definition.kind), ObjectRelation::Defines)),
            Role::Scales(target) if may_scale(app, target) => {
                relations.push(((**target).clone(), ObjectRelation::Scales));
                relations.extend(
                    entry.id.is("ScaledObject.keda.sh").then(|| ((**target).clone(), ObjectRelation::ScalesToZero)),
                );
            }
            _ => {}
        }
    }
    if app.record.rollback.is_some() || app.withheld.is_some() || matches!(app.desired, Desired::Faulty(..)) {
        let asked: HashSet<_> = app.asked_content().into_iter().flat_map(|it| &it.entries).map(|it| &it.id).collect();
        // What a rollback has restored stays safe from pruning while the app is suspended.
        let restored = app.target().filter(|_| app.record.rollback.is_some());
        let earlier = restored.or(target).into_iter().flat_map(|it| &it.entries).filter(is_managed).map(|it| &it.id);
        for id in earlier.filter(|id| !app.record.inventory.contains_key(*id) && !asked.contains(id)) {
            relations.push((id.clone(), ObjectRelation::DeclaredEarlier));
            kinds.insert(&id.kind);
            namespaces.extend(Some(&id.namespace).filter(|name| !name.is_empty()));
        }
    }
    for entry in app.withheld_content().into_iter().flat_map(|content| &content.entries) {
        let defined = entry.definition().map(|definition| kind_key(&definition.kind));
        relations
            .extend([entry.id.clone()].into_iter().chain(defined).map(|id| (id, ObjectRelation::DeclaresBehindGate)));
        kinds.insert(&entry.id.kind);
        namespaces.extend(Some(&entry.id.namespace).filter(|name| !name.is_empty()));
    }
    // Hooks that have begun are live, though their revision no longer renders.
    for entry in app.record.next.iter().filter(|_| !app.is_removed()).flat_map(|content| &content.entries) {
        kinds.insert(&entry.id.kind);
        namespaces.extend(Some(&entry.id.namespace).filter(|name| !name.is_empty()));
    }
    relations.extend(
        kinds
            .into_iter()
            .filter(|kind| !crate::health::is_builtin(kind))
            .map(|kind| (kind_key(kind), ObjectRelation::Uses)),
    );
    relations.extend(namespaces.into_iter().map(|name| (ObjectId::of_namespace(name), ObjectRelation::ResidesIn)));
    relations.extend(
        app.settings()
            .provides
            .iter()
            .filter(|_| !app.is_removed())
            .map(|kind| (kind_key(kind), ObjectRelation::Provides)),
    );
    relations.sort();
    relations.dedup();
    relations.shrink_to_fit();
    relations
}
