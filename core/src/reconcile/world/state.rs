//! The world itself, and the questions that are asked of it.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::app::{App, Desired, Management, Status};
use super::changes::{Aspect, Changes};
use super::live::LiveCache;
use super::process::{Lifetime, Options, Process, Role};
use super::relations::{ObjectRelation, Relations, kind_key};
use crate::api::{Catalog, HealthPolicy, Identity, LiveObject};
use crate::manifest::{Digest, GroupKind, ObjectId, interned, is_builtin_cluster_scoped};
use crate::record::{ClusterRecord, Content, Record};
use crate::spec::{AppName, Expected, Generated, Imposed, Settings};
use crate::status::{Kept, KeptObject, PastRequest, Reason, Report, State};
use crate::store::{Loaded, PeerRecords};
use crate::time::{Instant, Now};

/// Of the apps that declare one object, only this many are told of its changes.
pub(super) const MAX_DECLARERS: usize = 64;

pub struct World {
    pub role: Role,
    pub identity: Identity,
    pub cluster: ClusterRecord,
    pub apps: BTreeMap<AppName, Box<App>>,
    pub counts: Counts,
    /// Every app that is not idle, and some that are. Work that follows each commit visits only these.
    active: BTreeSet<AppName>,
    /// The newest commit's apps, and the known apps that are not among them. This is cached, as few commits change it.
    listed: (Arc<BTreeSet<AppName>>, BTreeSet<AppName>),
    /// The cluster's record as it is known to be stored.
    pub(crate) stored_cluster: Option<ClusterRecord>,
    pub(crate) process: Process,
    pub catalog: Arc<Catalog>,
    pub(crate) distributions: Option<Vec<String>>,
    pub(crate) live: LiveCache,
    pub(crate) relations: Relations,
    /// Live objects that this installation applied, and that no record lists.
    pub(crate) unheld: BTreeSet<ObjectId>,
    /// What the clusters that `gates.after` names have on record.
    pub(crate) peers: BTreeMap<String, Peer>,
    pub(crate) commit: CommitProgress,
    pub(crate) changes: Changes,
}

/// Another cluster's records, as they were last read.
pub struct Peer {
    /// An `Err` is why they cannot be read.
    pub records: Result<PeerRecords, String>,
    /// From this time on, the records are too old to open a gate.
    pub stale_at: Instant,
}

/// What this process has done.
#[derive(Default)]
pub struct Counts {
    pub repairs: u64,
    /// Counts events that may end another app's refusal: writes, deletions, CRD changes and apps becoming Healthy.
    pub(crate) writes: u64,
    pub(crate) deletions: u64,
    /// When a role or a binding was last written.
    pub(crate) rights_changed_at: Option<Instant>,
}

/// A commit's generators.
#[derive(Clone, Debug, Default)]
pub struct Generators {
    pub all: BTreeSet<AppName>,
    /// The generators whose full list is not known. None of their apps counts as removed.
    pub unknown: BTreeSet<AppName>,
    /// The apps that the generators have made.
    pub apps: BTreeMap<AppName, Generated>,
    /// The settings that the platform imposes on teams' apps that are on record, but in no known list.
    pub imposed: BTreeMap<AppName, Imposed>,
    /// For each tenant whose list has been read, its own commit or a digest of its pull requests.
    pub versions: BTreeMap<AppName, String>,
}

/// How far the apps have come with the newest commit.
#[derive(Default)]
pub struct CommitProgress {
    /// The commit that the apps' desired states come from.
    pub revision: Option<String>,
    /// The newest commit has not been examined yet, so any app may be about to declare anything.
    pub is_unexamined: bool,
    pub generators: Arc<Generators>,
    pub rendering: BTreeSet<AppName>,
    /// Apps that keep an earlier commit's content, or its fault, until their render has ended.
    pub rechecking: BTreeSet<AppName>,
    /// Apps whose change waits at a gate.
    pub withheld: BTreeSet<AppName>,
    /// Apps that do not render, each with the digest of what git has for it, once that is known.
    pub faulty: BTreeMap<AppName, Option<Digest>>,
    /// Apps whose desired content is not yet their current content.
    pub unapplied: BTreeSet<AppName>,
    /// Apps that the newest commit added, or that an earlier one added and that are still to be applied.
    pub arrivals: BTreeSet<AppName>,
    /// Apps that have started a step that may delete, since deletions were last cancelled.
    pub deleting: BTreeSet<AppName>,
}

/// The `names` that are not in `others`, both sorted. Pointers are compared first, because names are usually interned.
pub(crate) fn difference<'a, 'b>(
    names: impl Iterator<Item = &'a AppName>,
    others: impl Iterator<Item = &'b AppName>,
) -> impl Iterator<Item = &'a AppName> {
    let mut others = others.peekable();
    names.filter(move |name| {
        while let Some(other) = others.peek() {
            match if Arc::ptr_eq(other, name) { Ordering::Equal } else { other.cmp(name) } {
                Ordering::Less => others.next(),
                Ordering::Equal => return others.next().is_none(),
                Ordering::Greater => break,
            };
        }
        true
    })
}

fn concerned_by<'a>(relations: &'a Relations, id: &ObjectId) -> impl Iterator<Item = &'a AppName> {
    let apps = |relation: ObjectRelation| relations.apps(id, relation);
    let declarers = apps(ObjectRelation::Declares).take(MAX_DECLARERS).chain(apps(ObjectRelation::Implies).take(1));
    apps(ObjectRelation::Holds).chain(declarers)
}

impl World {
    /// A world with no cluster, for commands that only read git.
    pub fn offline() -> Self {
        Self::new(Role::Rehearsal, "", Arc::default())
    }

    fn new(role: Role, namespace: &str, catalog: Arc<Catalog>) -> Self {
        Self {
            role,
            identity: Identity::new(namespace),
            cluster: ClusterRecord::default(),
            apps: BTreeMap::new(),
            counts: Counts::default(),
            active: BTreeSet::new(),
            listed: Default::default(),
            stored_cluster: None,
            process: Process::default(),
            catalog,
            distributions: None,
            live: LiveCache::default(),
            relations: Relations::default(),
            unheld: BTreeSet::new(),
            peers: BTreeMap::new(),
            commit: CommitProgress::default(),
            changes: Changes::default(),
        }
    }

    pub(crate) fn load(options: Options, catalog: Arc<Catalog>, loaded: Loaded, now: Now) -> Self {
        let mut world = Self::new(options.role, &options.namespace, catalog);
        let lifetime = if options.is_lasting { Lifetime::Lasting } else { Lifetime::UntilAtRest(now.wall) };
        world.process = Process { lifetime, timeout: options.timeout, only: options.only, ..Process::default() };
        (world.cluster, world.stored_cluster) = (loaded.cluster, loaded.stored_cluster);
        for (name, record) in loaded.apps {
            world.app_mut(&name).management = world.management(&name, record.settings.generated.as_deref());
            world.set_record(&name, record);
        }
        world.rescope_all();
        world.changes.mark(Aspect::WatchSet);
        world
    }

    pub fn has_records(&self) -> bool {
        self.stored_cluster.is_some() || !self.apps.is_empty()
    }

    /// The apps that may have work to do, in order of name. An app that is left out [is idle](App::is_idle).
    pub(crate) fn active_apps(&self) -> impl Iterator<Item = &App> + Clone {
        // After a large commit most apps are active, and the next in order is then found with no search.
        let mut later = self.apps.range::<AppName, _>(..);
        self.active.iter().filter_map(move |name| {
            let is_named = |(other, _): &(&AppName, _)| *other == name;
            let found = later.next().filter(is_named).or_else(|| {
                later = self.apps.range::<AppName, _>(name..);
                later.next().filter(is_named)
            });
            Some(&**found?.1)
        })
    }

    pub(crate) fn active_count(&self) -> usize {
        self.active.len()
    }

    pub(crate) fn forget_idle_apps(&mut self) {
        let (apps, commit) = (&self.apps, &self.commit);
        self.active.retain(|name| apps.get(name).is_some_and(|app| !app.is_idle()) || commit.rechecking.contains(name));
    }

    /// The apps that are known here, and are not among `names`.
    pub fn apps_outside(&self, names: &BTreeSet<AppName>) -> Vec<&App> {
        let ((listed, outside), compared) = (&self.listed, difference(self.apps.keys(), names.iter()));
        if !std::ptr::eq(names, &**listed) {
            return compared.map(|name| &*self.apps[name]).collect();
        }
        debug_assert!(compared.eq(outside));
        outside.iter().map(|name| &*self.apps[name]).collect()
    }

    pub(crate) fn note_listed(&mut self, names: &Arc<BTreeSet<AppName>>) {
        if !Arc::ptr_eq(names, &self.listed.0) {
            self.listed = (names.clone(), difference(self.apps.keys(), names.iter()).cloned().collect());
        }
    }

    /// The report of every app, or of those that `--app` chose.
    pub(crate) fn report(&self) -> Report {
        let apps = self.apps.values().filter(|app| !app.is_passive());
        let kept = self.active_apps().filter(|app| !app.is_passive()).flat_map(|app| {
            let inventory = app.record.inventory.iter();
            inventory.filter_map(|(id, item)| item.as_kept(&app.name, id))
        });
        let untracked = self.cluster.untracked.iter().filter(|_| self.process.only.is_none());
        Report {
            cluster: self.cluster.cluster.clone(),
            revision: self.cluster.revision.clone(),
            apps: apps.filter_map(|app| app.status.report.clone()).collect(),
            kept: kept.chain(untracked.map(|id| KeptObject::new(&AppName::default(), id, &Kept::Untracked))).collect(),
            notes: self.cluster.notes.clone(),
        }
    }

    /// What has been asked of the app or of the whole cluster, newest first.
    pub fn requests(&self, app: &App) -> Vec<PastRequest> {
        let mut all = [&*app.record.controls.log, &*self.cluster.controls.log].concat();
        all.sort_by_key(|request| std::cmp::Reverse(request.asked.at));
        all
    }

    pub fn declarers(&self, id: &ObjectId) -> impl Iterator<Item = &AppName> {
        self.relations.apps(id, ObjectRelation::Declares)
    }

    pub(crate) fn timeout_of(&self, app: &App) -> Duration {
        self.process.timeout.unwrap_or(app.settings().timeout)
    }

    fn is_cluster_scoped(&self, kind: &GroupKind) -> bool {
        let definers = self.relations.apps(&kind_key(kind), ObjectRelation::Defines).filter_map(|it| self.apps.get(it));
        let own = definers.filter(|app| !app.settings().trust().is_tenant());
        let mut entries = own.filter_map(|app| app.definition_of(kind)?.definition());
        match self.catalog.kinds.get(kind) {
            Some(served) => !served.is_namespaced,
            None => is_builtin_cluster_scoped(kind) || entries.next().is_some_and(|it| !it.is_namespaced),
        }
    }

    pub(crate) fn health_policy(&self, settings: Option<&Settings>, kind: &GroupKind) -> HealthPolicy {
        let rule = settings.and_then(|settings| settings.health_rule(kind)).cloned();
        HealthPolicy { rule, hint: self.live.hints.get(kind).copied().unwrap_or_default() }
    }

    /// The object that an entry of `expect` means, if its kind is served.
    pub(crate) fn expected_id(&self, settings: &Settings, expected: &Expected) -> Option<ObjectId> {
        self.catalog.expected_id(expected, &settings.namespace)
    }

    fn management(&self, name: &AppName, generated: Option<&Generated>) -> Management {
        let is_chosen =
            |only: &BTreeSet<AppName>| only.contains(name) || generated.is_some_and(|it| only.contains(&it.generator));
        if self.process.only.as_ref().is_none_or(is_chosen) { Management::Managed } else { Management::Passive }
    }

    /// The app, which is marked to be decided again. One that is not known yet is added.
    pub(crate) fn app_mut(&mut self, name: &AppName) -> &mut App {
        self.changes.apps.insert(name.clone());
        self.active.insert(name.clone());
        let management = self.management(name, self.commit.generators.apps.get(name));
        // Names are interned, so that each commit can compare them with the repository's by pointer.
        let is_new = !self.apps.contains_key(name);
        let name = if is_new { interned(name) } else { name.clone() };
        if is_new && !self.listed.0.contains(&name) {
            self.listed.1.insert(name.clone());
        }
        self.apps.entry(name.clone()).or_insert_with(|| Box::new(App { name, management, ..App::default() }))
    }

    pub(crate) fn decide_all_again(&mut self) {
        self.changes.apps.extend(self.apps.keys().cloned());
    }

    pub(crate) fn set_lease_lapsed(&mut self, is_lapsed: bool) {
        self.process.is_lease_lapsed = is_lapsed;
        self.process.has_lease_ever_lapsed |= is_lapsed;
        self.changes.mark(Aspect::WatchSet);
        self.decide_all_again();
    }

    /// Marks the apps that a change in an object's relations concerns.
    pub(super) fn touch(&mut self, id: &ObjectId) {
        self.changes.apps.extend(concerned_by(&self.relations, id).cloned());
    }

    /// Marks the apps that a change in the live object concerns.
    pub(super) fn touch_live(&mut self, id: &ObjectId) {
        // A rollout's own write is judged when its step ends, together with the rest of the batch.
        let is_applying =
            |app: &App| app.lanes.is_writing(id) && app.record.inventory.get(id).is_some_and(|it| it.applied.is_none());
        for name in
            concerned_by(&self.relations, id).filter(|name| !self.apps.get(*name).is_some_and(|app| is_applying(app)))
        {
            self.changes.apps.insert_for(name, Some(id));
        }
    }

    pub(crate) fn change_cluster_record(&mut self, change: impl FnOnce(&mut ClusterRecord)) {
        let before = self.cluster.clone();
        change(&mut self.cluster);
        if self.cluster != before {
            self.changes.mark(Aspect::Report);
            self.changes.mark(Aspect::Sweep);
        }
    }

    pub(crate) fn set_record(&mut self, name: &AppName, record: Record) {
        let app = self.app_mut(name);
        (app.record, app.status.is_judged) = (record, false);
        self.changes.mark(Aspect::WatchSet);
        self.reindex(name);
    }

    pub(crate) fn remove_app(&mut self, name: &AppName) {
        let app = self.app_mut(name);
        app.record = Record::default();
        (app.desired, app.new_settings, app.withheld) = (Desired::Removed, None, None);
        self.reindex(name);
        self.apps.remove(name);
        self.active.remove(name);
        self.listed.1.remove(name);
        self.commit.rechecking.remove(name);
        self.changes.mark(Aspect::OtherApps);
    }

    /// Cancels the running deletions, because they rest on what git and the records said when they began.
    pub(crate) fn cancel_deletions(&mut self) {
        for name in std::mem::take(&mut self.commit.deleting) {
            self.apps.get(&name).into_iter().for_each(|app| app.lanes.cancel(|running| running.may_delete));
        }
    }

    pub(crate) fn begin_rendering(&mut self, name: &AppName) {
        let app = self.app_mut(name);
        (app.is_rendering, app.status.is_acknowledged) = (true, false);
        self.commit.rendering.insert(name.clone());
        self.cancel_deletions();
    }

    pub fn set_desired(&mut self, name: &AppName, desired: Desired, settings: Option<Settings>, now: Now) {
        let desired = match desired {
            Desired::Content(content) => Desired::Content(self.rescoped(&content).unwrap_or(content)),
            other => other,
        };
        self.commit.rendering.remove(name);
        match desired {
            Desired::Faulty(_, inputs) => self.commit.faulty.insert(name.clone(), Some(inputs)),
            _ => self.commit.faulty.remove(name),
        };
        self.commit.rechecking.remove(name);
        let (is_writer, is_cluster_held) = (self.role == Role::Writer, self.cluster.controls.hold.is_some());
        let app = self.app_mut(name);
        let is_same = matches!((app.asked(), &desired), (Desired::Content(old), Desired::Content(new)) if old.digest == new.digest);
        let (was_withheld, earlier, watched) = (app.withheld.is_some(), app.asked_settings().clone(), app.watched());
        app.ask(desired, settings);
        app.is_rendering = false;
        let has_changed = !is_same || *app.settings() != earlier;
        // No other app may see the change before its gates have answered. An app with none takes it at once.
        let is_gated = is_cluster_held
            || app.record.controls.hold.is_some()
            || !app.settings().gates.is_empty()
            || app.adoption().is_some();
        if is_writer && (was_withheld || is_gated && has_changed) {
            if app.has_change() {
                app.withhold();
            } else if is_gated && matches!(app.desired, Desired::Faulty(..)) {
                app.postpone_settings();
            }
        }
        let needs_other_watches = app.watched() != watched;
        if has_changed {
            (app.changed_at, app.status.is_judged, app.status.is_acknowledged) = (now.wall, false, false);
            app.memos.checks.clear();
            self.cancel_deletions();
        }
        self.reindex(name);
        let aspects =
            [Aspect::OtherApps, Aspect::Report].into_iter().chain(needs_other_watches.then_some(Aspect::WatchSet));
        aspects.for_each(|aspect| self.changes.mark(aspect));
    }

    /// A kind's scope may be learnt after the render, from the cluster or from another app's CRD.
    fn rescoped(&self, content: &Content) -> Option<Arc<Content>> {
        content.rescoped(|kind| self.is_cluster_scoped(kind)).map(Arc::new)
    }

    pub fn rescope_all(&mut self) {
        for name in self.apps.keys().cloned().collect::<Vec<_>>() {
            let app = &self.apps[&name];
            let contents = app.asked_content().into_iter().chain(&app.record.current);
            let fixed: Vec<_> = contents.filter_map(|old| Some((old.clone(), self.rescoped(old)?))).collect();
            if fixed.is_empty() {
                continue;
            }
            let catalog = self.catalog.clone();
            let app = self.app_mut(&name);
            for content in app.asked_contents_mut() {
                if let Some((_, new)) = fixed.iter().find(|(old, _)| Arc::ptr_eq(old, content)) {
                    *content = new.clone();
                }
            }
            app.record.inventory.retain(|id, _| id.namespace.is_empty() || !catalog.is_cluster_scoped(&id.kind));
            self.reindex(&name);
        }
    }

    /// Brings the indexes up to date after a change to the app's record or desired state.
    pub(super) fn reindex(&mut self, name: &AppName) {
        let Some(app) = self.apps.get_mut(name) else { return };
        app.follow_record();
        match app.withheld.is_some() {
            true => self.commit.withheld.insert(name.clone()),
            false => self.commit.withheld.remove(name),
        };
        match app.asked_content().is_some_and(|desired| !app.is_current(desired)) && app.record.rollback.is_none() {
            true => self.commit.unapplied.insert(name.clone()),
            false => self.commit.unapplied.remove(name),
        };
        for (id, relation) in self.relations.update(app) {
            use ObjectRelation::{DeclaredEarlier, Declares, DeclaresBehindGate, Holds, Implies, ResidesIn, Scales};
            if matches!(relation, Holds | Declares | DeclaredEarlier | Implies | Scales | DeclaresBehindGate) {
                self.touch(&id);
            }
            // `touch` tells only the first app that implies a Namespace, which may not be its owner.
            if id.is(GroupKind::NAMESPACE) && relation != ResidesIn {
                self.changes.apps.extend(self.owner(&id, name).cloned());
            }
            // Once no app has a Namespace, any that implies it may be the one to make it.
            let is_claimed = || self.relations.any(&id, Holds) || self.relations.any(&id, Declares);
            if matches!(relation, Holds | Declares) && id.is(GroupKind::NAMESPACE) && !is_claimed() {
                self.changes.apps.extend(self.relations.apps(&id, Implies).cloned());
            }
            if relation == Holds {
                self.note_holding(&id);
            }
        }
    }

    /// Updates `unheld` after a change to an object, or to the records that list it.
    pub(super) fn note_holding(&mut self, id: &ObjectId) {
        let is_held = self.relations.any(id, ObjectRelation::Holds);
        let is_lasting = |live: &LiveObject| live.is_ours && live.deleted_at.is_none();
        let has_changed = match !is_held && self.live.get(id).is_some_and(is_lasting) {
            true => self.unheld.insert(id.clone()),
            false => self.unheld.remove(id),
        };
        if has_changed {
            self.changes.mark(Aspect::Sweep);
        }
        if !is_held {
            self.live.forget_if_gone(id);
        }
    }

    /// Keeps what a decision concluded, and tells the apps that wait for this one.
    pub(crate) fn set_status(&mut self, name: &AppName, status: Status, now: Now) {
        let Some(app) = self.apps.get_mut(name) else { return };
        self.active.insert(name.clone());
        let verdict = |status: &Status| status.report.as_ref().map(|report| (report.state, report.reason));
        let old = std::mem::replace(&mut app.status, status);
        let (before, after, is_healthy) =
            (verdict(&old), verdict(&app.status), app.state().is_some_and(State::claims_health));
        if is_healthy && app.status.is_judged {
            app.memos.masker = None;
            (app.memos.once_awaited, app.memos.cleared) = Default::default();
            // An object that waits to move is still repaired, and that repair backs off by its refusal.
            let is_kept = |id: &ObjectId| app.record.inventory.get(id).is_some_and(|item| item.kept.is_some());
            app.memos.checks.retain(|_, check| {
                check.result.as_ref().is_err_and(|it| it.problem.object.as_ref().is_some_and(is_kept))
            });
            app.memos.checks.shrink_to_fit();
        }
        // Time spent waiting for another app does not count towards this app's timeout.
        if before == Some((State::Blocked, Some(Reason::WaitingForApp))) && app.state() == Some(State::Progressing) {
            app.changed_at = now.wall;
        }
        self.counts.writes += u64::from(before != after && is_healthy);
        if before != after || (old.is_judged, old.is_at_rest) != (app.status.is_judged, app.status.is_at_rest) {
            self.changes.mark(Aspect::OtherApps);
        }
        if old.report.as_ref().map(Arc::as_ptr) != app.status.report.as_ref().map(Arc::as_ptr) {
            self.changes.mark(Aspect::Report);
        }
    }
}
