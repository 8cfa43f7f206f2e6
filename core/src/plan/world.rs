//! All that is known of one cluster and its apps.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::ties::{ObjectRelation, Relations, kind_key, ties_of};
use super::{App, Catalog, Desired, HealthPolicy, Identity, LiveObject, PodWatch};
use crate::api::ApiError;
use crate::health::StatusHint;
use crate::manifest::{GroupKind, ObjectId, is_builtin_cluster_scoped};
use crate::record::{ClusterRecord, Content, Record};
use crate::spec::{AppName, Expected, Settings};
use crate::store::Loaded;
use crate::time::Now;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Writer,
    /// Judges what the records say is live.
    Observer,
    /// Finds out what a writer would do.
    Rehearsal,
}

/// How well a kind's objects are known. A kind with none has not been listed yet.
#[derive(Clone, Debug, PartialEq)]
pub enum WatchState {
    Current,
    /// Its watch has broken, so what is known may be out of date.
    Relisting,
    Forbidden(String),
    Failed(String),
}

#[derive(Clone)]
pub struct Options {
    pub role: Role,
    /// Where the records are.
    pub namespace: String,
    /// It runs until stopped, rather than until every app is at rest.
    pub is_lasting: bool,
    /// In place of every app's.
    pub timeout: Option<Duration>,
    /// The only apps to act on; None for all.
    pub only: Option<BTreeSet<AppName>>,
}

/// What has changed since it was last acted on.
#[derive(Default)]
pub struct Changes {
    /// Apps to decide again.
    pub apps: BTreeSet<AppName>,
    /// Something that an app may be waiting for in another.
    pub news: bool,
    /// Which kinds and objects to watch.
    pub interests: bool,
    /// Something else that a sweep looks at.
    pub sweep: bool,
    pub report: bool,
    pub pod_watches: Vec<(AppName, Vec<PodWatch>)>,
    pub wants_distributions: bool,
    pub reexamine: bool,
}

impl Changes {
    pub fn wants_sweep(&self) -> bool {
        self.sweep || self.news || self.interests
    }
}

pub struct World {
    pub role: Role,
    pub identity: Identity,
    pub cluster: ClusterRecord,
    pub stored_cluster: Option<ClusterRecord>,
    only: Option<BTreeSet<AppName>>,
    is_lease_held: bool,
    has_lease_lapsed: bool,
    pub catalog: Arc<Catalog>,
    pub distributions: Option<Vec<String>>,
    pub apps: BTreeMap<AppName, Box<App>>,
    /// For a run that ends: its start, from which every timeout counts afresh.
    pub started_at: Option<Timestamp>,
    /// In place of every app's.
    pub timeout: Option<Duration>,
    /// The process is ending, so no save is put off.
    pub is_closing: bool,
    pub changes: Changes,
    pub repairs: u64,
    pub(super) sights: HashMap<GroupKind, WatchState>,
    pub(super) hints: HashMap<GroupKind, StatusHint>,
    /// An `Err` is the resourceVersion at which the object went, so that a late reply cannot bring it back.
    pub(super) live: BTreeMap<ObjectId, Result<Box<LiveObject>, u64>>,
    /// Objects that apps `expect`, once they have been looked for.
    pub(super) expected: HashMap<ObjectId, Option<LiveObject>>,
    pub(super) ties: Relations,
    pub(super) crd_changes: HashMap<ObjectId, Timestamp>,
    /// When trueup last wrote a role or a binding.
    pub(super) rights_changed_at: Option<Timestamp>,
    /// Counts writes, any of which may end another app's refusal.
    pub(super) epoch: u64,
    pub(super) deletions: u64,
    pub(super) rendering: BTreeSet<AppName>,
    pub(super) faulty: BTreeSet<AppName>,
    /// Apps whose wish is not yet their current content.
    pub(super) unapplied: BTreeSet<AppName>,
    /// Apps that the newest commit added.
    pub(super) arrivals: BTreeSet<AppName>,
}

impl World {
    pub fn new(role: Role, identity: Identity, cluster: ClusterRecord, catalog: Arc<Catalog>) -> Self {
        let (apps, changes, sights, hints, live, expected, ties, crd_changes, rendering, faulty) = Default::default();
        let (distributions, started_at, timeout, is_closing, repairs, epoch, deletions) = Default::default();
        Self {
            role,
            identity,
            cluster,
            catalog,
            distributions,
            apps,
            started_at,
            timeout,
            is_closing,
            changes,
            stored_cluster: None,
            only: None,
            is_lease_held: true,
            has_lease_lapsed: false,
            repairs,
            sights,
            hints,
            live,
            expected,
            ties,
            crd_changes,
            epoch,
            deletions,
            rendering,
            faulty,
            rights_changed_at: None,
            unapplied: BTreeSet::new(),
            arrivals: BTreeSet::new(),
        }
    }

    pub(crate) fn load(options: Options, catalog: Arc<Catalog>, loaded: Loaded, now: Now) -> Self {
        let identity = Identity::new(&options.namespace);
        let mut world = Self::new(options.role, identity, loaded.cluster, catalog);
        (world.stored_cluster, world.only) = (loaded.stored_cluster, options.only);
        (world.started_at, world.timeout) = ((!options.is_lasting).then_some(now.wall), options.timeout);
        loaded.apps.into_iter().for_each(|(name, record)| world.set_record(&name, record));
        world.rescope_all();
        (world.changes.interests, world.changes.report) = (true, true);
        world
    }

    pub fn is_lasting(&self) -> bool {
        self.started_at.is_none()
    }

    pub fn has_records(&self) -> bool {
        self.stored_cluster.is_some() || !self.apps.is_empty()
    }

    pub fn is_lease_held(&self) -> bool {
        self.is_lease_held
    }

    pub fn set_lease_held(&mut self, is_held: bool) {
        (self.is_lease_held, self.has_lease_lapsed, self.changes.interests) = (is_held, true, true);
        self.changes.apps.extend(self.apps.keys().cloned());
    }

    /// A run that ends trusts its records to stay, unless its Lease has not.
    pub fn watches_records(&self) -> bool {
        self.is_lasting() || self.has_lease_lapsed
    }

    pub fn lose_manifests(&mut self, name: &AppName, digest: crate::manifest::Digest, now: Timestamp) {
        let is_writer = self.role == Role::Writer;
        let app = self.app_mut(name);
        if app.lost_manifests.contains(&digest) {
            return;
        }
        app.lost_manifests.push(digest);
        let newest = app.record.last_desired().map(|content| content.digest);
        let is_useless = |past: &mut crate::record::Past| {
            past.content.manifests.digest == digest && Some(past.content.digest) != newest
        };
        if is_writer && app.record.history.extract_if(.., is_useless).count() > 0 {
            app.saving.touch(true, now);
        }
        self.changes.reexamine = true;
    }

    pub fn close(&mut self) {
        self.is_closing = true;
        self.changes.apps.extend(self.apps.keys().cloned());
    }

    pub fn change_cluster_record(&mut self, change: impl FnOnce(&mut ClusterRecord)) {
        let before = self.cluster.clone();
        change(&mut self.cluster);
        if self.cluster != before {
            (self.changes.report, self.changes.sweep) = (true, true);
        }
    }

    pub fn set_distributions(&mut self, found: Result<Vec<String>, ApiError>) {
        let unknown =
            |error: ApiError| self.distributions.clone().unwrap_or_else(|| vec![format!("unknown ({error})")]);
        self.distributions = Some(found.unwrap_or_else(unknown));
        let concerned = self.apps.values().filter(|app| !app.settings().requires.distribution.is_empty());
        self.changes.apps.extend(concerned.map(|app| app.name.clone()));
    }

    pub fn app_mut(&mut self, name: &AppName) -> &mut App {
        self.changes.apps.insert(name.clone());
        let is_passive = self.only.as_ref().is_some_and(|only| !only.contains(name));
        self.apps
            .entry(name.clone())
            .or_insert_with(|| Box::new(App { name: name.clone(), is_passive, ..App::default() }))
    }

    pub fn set_record(&mut self, name: &AppName, record: Record) {
        let app = self.app_mut(name);
        (app.record, app.is_judged) = (record, false);
        self.changes.interests = true;
        self.retie(name);
    }

    pub fn remove_app(&mut self, name: &AppName) {
        let app = self.app_mut(name);
        (app.record, app.desired, app.new_settings) = (Record::default(), Desired::Removed, None);
        self.retie(name);
        self.apps.remove(name);
        self.changes.news = true;
    }

    pub fn begin_rendering(&mut self, name: &AppName) {
        let app = self.app_mut(name);
        (app.is_rendering, app.is_acknowledged) = (true, false);
        self.rendering.insert(name.clone());
    }

    pub fn is_rendering(&self) -> bool {
        !self.rendering.is_empty()
    }

    pub fn set_desired(&mut self, name: &AppName, wish: Desired, settings: Option<Settings>, now: Timestamp) {
        let wish = match wish {
            Desired::Content(content) => Desired::Content(self.rescoped(&content).unwrap_or(content)),
            other => other,
        };
        self.rendering.remove(name);
        if matches!(wish, Desired::Faulty(_)) {
            self.faulty.insert(name.clone())
        } else {
            self.faulty.remove(name)
        };
        let app = self.app_mut(name);
        let is_same =
            matches!((&app.desired, &wish), (Desired::Content(old), Desired::Content(new)) if old.digest == new.digest);
        let settings = settings.map(|settings| settings.after(&app.record.settings));
        let new_settings = settings.filter(|settings| *settings != app.record.settings).map(Box::new);
        if !is_same || new_settings.is_some() {
            (app.changed_at, app.is_judged, app.is_acknowledged) = (now, false, false);
            app.checks.clear();
            app.confirmed.retain(|_, _| matches!(wish, Desired::Removed));
        }
        (app.desired, app.new_settings, app.is_rendering) = (wish, new_settings, false);
        self.retie(name);
        (self.changes.interests, self.changes.report) = (true, true);
        self.changes.news = true;
    }

    /// A kind's scope may be learnt after the render, from the cluster or from another app's CRD.
    fn rescoped(&self, content: &Content) -> Option<Arc<Content>> {
        content.rescoped(|kind| self.is_cluster_scoped(kind)).map(Arc::new)
    }

    pub fn is_cluster_scoped(&self, kind: &GroupKind) -> bool {
        match self.catalog.kinds.get(kind) {
            Some(served) => !served.is_namespaced,
            None => {
                is_builtin_cluster_scoped(kind)
                    || self
                        .definition(kind)
                        .and_then(|(_, entry)| entry.definition())
                        .is_some_and(|it| !it.is_namespaced)
            }
        }
    }

    pub fn rescope_all(&mut self) {
        for name in self.apps.keys().cloned().collect::<Vec<_>>() {
            let app = &self.apps[&name];
            let fix = |content: Option<&Arc<Content>>| content.and_then(|content| self.rescoped(content));
            let (wished, current) = (fix(app.desired_content()), fix(app.record.current.as_ref()));
            if wished.is_none() && current.is_none() {
                continue;
            }
            let catalog = self.catalog.clone();
            let app = self.app_mut(&name);
            app.desired = wished.map_or_else(|| app.desired.clone(), Desired::Content);
            app.record.current = current.or(app.record.current.take());
            app.record.inventory.retain(|id, _| id.namespace.is_empty() || !catalog.is_cluster_scoped(&id.kind));
            self.retie(&name);
        }
    }

    pub fn set_catalog(&mut self, catalog: Arc<Catalog>) {
        let is_known = |kind: &GroupKind| catalog.kinds.contains_key(kind) || catalog.stale.contains(kind.group());
        self.sights.retain(|kind, _| catalog.kinds.contains_key(kind));
        self.live.retain(|id, _| is_known(&id.kind));
        (self.catalog, self.changes.interests) = (catalog, true);
        self.rescope_all();
        self.changes.apps.extend(self.apps.keys().cloned());
    }

    pub(super) fn retie(&mut self, name: &AppName) {
        let Some(app) = self.apps.get_mut(name) else { return };
        match app.desired_content().is_some_and(|wished| !app.is_current(wished)) && app.record.rollback.is_none() {
            true => self.unapplied.insert(name.clone()),
            false => self.unapplied.remove(name),
        };
        let new = ties_of(app);
        if new == app.ties {
            return;
        }
        let old = std::mem::replace(&mut app.ties, new.clone());
        for (ties, others, is_tied) in [(&old, &new, false), (&new, &old, true)] {
            for (id, tie) in ties.iter().filter(|tie| others.binary_search(tie).is_err()) {
                self.ties.set(id, *tie, name, is_tied);
                if matches!(
                    tie,
                    ObjectRelation::Holds | ObjectRelation::Declares | ObjectRelation::Implies | ObjectRelation::Scales
                ) {
                    self.touch(id);
                }
                if *tie == ObjectRelation::Holds && !is_tied && self.live.get(id).is_some_and(Result::is_err) {
                    self.live.remove(id);
                }
            }
        }
    }

    /// Marks the apps that an object's change concerns.
    pub(super) fn touch(&mut self, id: &ObjectId) {
        let concerned = self
            .ties
            .apps(id, ObjectRelation::Holds)
            .chain(self.ties.apps(id, ObjectRelation::Declares).take(64))
            .chain(self.ties.apps(id, ObjectRelation::Implies).take(1));
        self.changes.apps.extend(concerned.cloned());
    }

    pub fn live(&self, id: &ObjectId) -> Option<&LiveObject> {
        self.live.get(id)?.as_deref().ok()
    }

    pub fn sight(&self, kind: &GroupKind) -> Option<&WatchState> {
        self.sights.get(kind)
    }

    /// Of several apps that declare an object, the one that has it keeps it. Then one with trueup's own rights, then the first by name.
    pub fn owner(&self, id: &ObjectId) -> Option<&AppName> {
        [ObjectRelation::Declares, ObjectRelation::Implies].into_iter().find_map(|tie| {
            let incumbent = self.ties.apps(id, ObjectRelation::Holds).find(|app| self.ties.has(id, tie, app));
            let is_able = |name: &&AppName| {
                self.apps.get(*name).is_some_and(|app| !app.is_passive && app.settings().service_account.is_none())
            };
            incumbent
                .or_else(|| self.ties.apps(id, tie).take(64).find(is_able))
                .or_else(|| self.ties.apps(id, tie).next())
        })
    }

    /// The app that owns this kind's CRD, and its entry for it.
    pub(super) fn definition(&self, kind: &GroupKind) -> Option<(&App, &crate::record::Entry)> {
        let entry_in = |name: &AppName| {
            let app = self.apps.get(name)?;
            let mut entries =
                app.desired_content().into_iter().chain(app.target()).flat_map(|content| &content.entries);
            Some((&**app, entries.find(|entry| entry.definition().is_some_and(|definition| definition.kind == *kind))?))
        };
        let first = self.ties.apps(&kind_key(kind), ObjectRelation::Defines).find_map(entry_in)?;
        self.owner(&first.1.id).and_then(entry_in).or(Some(first))
    }

    pub fn health_policy(&self, settings: &Settings, kind: &GroupKind) -> HealthPolicy {
        HealthPolicy {
            rule: settings.health_rule(kind).cloned(),
            hint: self.hints.get(kind).copied().unwrap_or_default(),
        }
    }

    /// The object that an entry of `expect` means, if its kind is served.
    pub fn expected_id(&self, settings: &Settings, expected: &Expected) -> Option<ObjectId> {
        let kind = self.catalog.named(&expected.kind)?;
        let namespace = if self.catalog.is_cluster_scoped(kind) {
            ""
        } else {
            expected.namespace.as_deref().unwrap_or(&settings.namespace)
        };
        Some(ObjectId::new(kind.clone(), namespace, &expected.name))
    }

    /// The kinds to watch, each in a version that is served, and the objects to watch by name.
    pub fn interests(&self) -> (BTreeMap<GroupKind, String>, BTreeSet<ObjectId>) {
        let (mut kinds, mut named) = (BTreeMap::new(), BTreeSet::new());
        for app in self.apps.values() {
            let contents = app.target().into_iter().chain(&app.record.current);
            let declared =
                contents.flat_map(|content| &content.entries).map(|entry| (&entry.id.kind, entry.version.as_str()));
            for (kind, version) in declared.chain(app.record.inventory.keys().map(|id| (&id.kind, ""))) {
                if let (false, Some(served)) = (kinds.contains_key(kind), self.catalog.kinds.get(kind)) {
                    let version = served
                        .versions
                        .iter()
                        .find(|it| *it == version && !crate::health::is_builtin(kind))
                        .or(served.versions.first());
                    kinds.extend(version.map(|version| (kind.clone(), version.clone())));
                }
            }
            named
                .extend(app.settings().expect.iter().filter_map(|expected| self.expected_id(app.settings(), expected)));
        }
        (kinds, named)
    }

    pub(super) fn timeout_of(&self, app: &App) -> Duration {
        self.timeout.unwrap_or(app.settings().timeout)
    }
}
