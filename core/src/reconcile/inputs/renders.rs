//! From a commit to what each app should be. Only apps whose inputs have changed are rendered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::readers::Readers;
use crate::manifest::Digest;
use crate::reconcile::interface::{
    Command, Commit, CommitChanges, Earlier, Examination, Examined, Freshness, KnownApp, RenderRequest, Rendered,
    Unrendered,
};
use crate::reconcile::world::{App, Aspect, Desired, Role, World, revisions};
use crate::record::Content;
use crate::spec::{AppName, Gates, Settings};
use crate::status::Reason;
use crate::time::{Instant, Now, backoff};

/// New kinds are a reason to try a failed render again only this many times.
const TRIES_ON_NEW_FACTS: u32 = 4;

/// Why apps are examined. Each variant covers more apps than the one before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// Followed sources and `varsFrom` may have moved, and a failed fetch may work now.
    Poll,
    /// The cluster's version or APIs have changed.
    Facts,
    Commit,
}

struct Retry {
    at: Instant,
    failures: u32,
}

#[derive(Default)]
pub struct Renders {
    has_begun: bool,
    offered: Option<Arc<Commit>>,
    /// What the commits since the last examined one have changed. None if any app may have changed.
    unexamined: Option<CommitChanges>,
    readers: Readers,
    /// Some new content has a CRD, which may show that another app's objects are cluster-scoped.
    has_new_crds: bool,
    wanted: Option<Cause>,
    examining: Option<(Cause, Arc<Commit>)>,
    gates_of_removed: BTreeMap<AppName, Gates>,
    variables: Digest,
    facts_due: Option<Instant>,
    /// The last change of rights for which failed renders have been tried again.
    rights_seen: Option<Instant>,
    serial: u64,
    /// The serial of each render under way.
    running: BTreeMap<AppName, u64>,
    retries: BTreeMap<AppName, Retry>,
    /// Apps that have left git, until `cluster.abandoned` is stored.
    removals: Vec<AppName>,
    outgoing: Vec<Command>,
}

fn reads_facts(app: &App) -> bool {
    let chart = app.asked_content().and_then(|content| content.chart.as_ref());
    chart.is_some_and(|chart| chart.is_provisional || chart.groups.is_some())
}

fn is_worth_retrying(app: &App) -> bool {
    let may_pass = |reason: Reason| {
        matches!(reason, Reason::FetchFailed | Reason::RenderFailed | Reason::DigestMismatch | Reason::NotVerified)
    };
    matches!(app.asked(), Desired::Faulty(problem, _) if may_pass(problem.reason))
}

fn faulty(Unrendered { problem, inputs }: Unrendered) -> Desired {
    Desired::Faulty(Box::new(problem.bounded()), inputs)
}

/// The settings of an app whose spec cannot be read: those on record, with the generator that it has now.
fn without_spec(world: &World, name: &AppName) -> Option<Settings> {
    let recorded = world.apps.get(name).map(|app| app.record.settings.clone()).unwrap_or_default();
    let generated = world.commit.generators.apps.get(name).cloned().map(Box::new);
    // What a tenant had applied must not become the platform's, or another tenant's, by a faulty spec.
    let has_content = world.apps.get(name).is_some_and(|app| app.record.current.is_some());
    let is_same_trust = generated.as_ref().map(|it| it.trust).unwrap_or_default() == recorded.trust();
    (is_same_trust || !has_content).then_some(Settings { generated, ..recorded })
}

fn last_rendered(app: &App) -> Option<&Arc<Content>> {
    app.asked_content().or(app.record.waiting_content()).or(app.record.last_desired())
}

fn earlier(app: &App, content: Option<&Arc<Content>>) -> Option<Earlier> {
    let is_recorded =
        app.record.begun_contents().any(|recorded| content.is_some_and(|it| it.digest == recorded.digest));
    Some(Earlier { content: content?.clone(), is_released: app.record.released.is_some(), is_recorded })
}

impl Renders {
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    fn is_examining(&self) -> bool {
        self.wanted.is_some() || self.examining.is_some() || !self.removals.is_empty()
    }

    /// Whether a platform app is rendering. Tenants' renders do not count, so that a slow one delays nothing.
    fn has_own_renders(&self, world: &World) -> bool {
        self.running.keys().any(|name| !world.is_tenant(name))
    }

    pub fn is_idle(&self) -> bool {
        !self.is_examining() && self.running.is_empty() && self.facts_due.is_none()
    }

    /// Notes in the cluster's record what follows once every app has been rendered.
    pub fn sweep(&self, world: &mut World, now: Now) {
        if world.role == Role::Writer && self.has_begun && !self.is_examining() && !self.has_own_renders(world) {
            if let Some(revision) = world.commit.revision.clone() {
                revisions::note_faults(world);
                revisions::note_revision(world, &revision);
                revisions::note_accounted(world, now);
                // Idle apps stay active until the commit is recorded, so that those it changed are noted as unproved.
                if world.cluster.revision == Some(revision) {
                    world.forget_idle_apps();
                }
            }
            revisions::note_untracked(world);
        }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.facts_due
    }

    pub fn offer(&mut self, world: &mut World, mut commit: Commit) -> Result<(), String> {
        commit.check(&world.cluster).map_err(|problem| problem.to_string())?;
        world.change_cluster_record(|it| {
            (it.cluster, it.repository) = (commit.cluster.clone(), commit.repository.clone())
        });
        world.note_listed(&commit.apps);
        self.unexamined = self.unexamined.take().zip(commit.changes.take()).map(|(earlier, later)| earlier.and(later));
        (self.offered, world.commit.is_unexamined) = (Some(Arc::new(commit)), true);
        world.cancel_deletions();
        self.want(Cause::Commit);
        Ok(())
    }

    pub fn go_without_git(&mut self) {
        self.has_begun |= self.offered.is_none();
    }

    pub fn poll_sources(&mut self) {
        self.want(Cause::Poll);
    }

    fn want(&mut self, cause: Cause) {
        // One examination serves both causes, and must cover every app: paths do not show which charts read the
        // cluster.
        if matches!((self.wanted, cause), (Some(Cause::Facts), Cause::Commit) | (Some(Cause::Commit), Cause::Facts)) {
            self.unexamined = None;
        }
        self.wanted = self.wanted.max(Some(cause)).filter(|_| self.offered.is_some());
    }

    pub fn note_new_facts(&mut self, world: &World, now: Now) {
        let apps = || world.apps.values();
        // CRDs come in bursts, and each render of a large chart takes seconds.
        let is_urgent = apps().any(|app| app.asked_content().is_some_and(|content| content.is_provisional()));
        if !self.running.is_empty()
            || self.examining.is_some()
            || apps().any(|app| reads_facts(app) || is_worth_retrying(app))
        {
            self.facts_due = Some(now.monotonic + Duration::from_millis(if is_urgent { 500 } else { 2000 }));
        }
    }

    /// A team's chart may have failed in a `lookup`, for want of a right that another app has since granted.
    fn note_new_rights(&mut self, world: &World, now: Now) {
        if !self.has_own_renders(world) && self.rights_seen != world.counts.rights_changed_at {
            self.rights_seen = world.counts.rights_changed_at;
            let mut failed = self.retries.keys().filter_map(|name| world.apps.get(name));
            if failed.any(|app| is_worth_retrying(app) && app.account().is_some()) {
                self.facts_due.get_or_insert(now.monotonic + Duration::from_secs(1));
            }
        }
    }

    pub fn poll(&mut self, world: &mut World, now: Now, commands: &mut Vec<Command>) {
        commands.append(&mut self.outgoing);
        self.release_removals(world, now);
        self.note_new_rights(world, now);
        if world.changes.take(Aspect::Contents) {
            self.unexamined = None;
            self.want(Cause::Commit);
        }
        if self.facts_due.take_if(|at| *at <= now.monotonic).is_some() {
            self.want(Cause::Facts);
        }
        if self.examining.is_none()
            && let Some((cause, commit)) = self.wanted.take().zip(self.offered.clone())
            && let Some(examination) = self.examination(world, cause, &commit, now)
        {
            self.examining = Some((cause, commit));
            commands.push(Command::Examine(examination));
        }
    }

    fn is_due(&self, app: &App, cause: Cause, now: Now) -> bool {
        let retry = self.retries.get(&app.name);
        match cause {
            Cause::Commit => true,
            _ if self.running.contains_key(&app.name) => false,
            Cause::Facts => {
                reads_facts(app) || is_worth_retrying(app) && retry.is_none_or(|it| it.failures < TRIES_ON_NEW_FACTS)
            }
            Cause::Poll => {
                is_worth_retrying(app) && retry.is_none_or(|it| it.at <= now.monotonic)
                    || last_rendered(app).is_some_and(|content| content.follows_a_source())
            }
        }
    }

    /// None if no app can have changed.
    fn examination(&mut self, world: &World, cause: Cause, commit: &Commit, now: Now) -> Option<Examination> {
        if cause == Cause::Facts && !self.running.is_empty() {
            // A render that is under way has the old facts, and is looked at once it has ended.
            self.facts_due = Some(now.monotonic + Duration::from_secs(1));
        }
        let changes = if cause == Cause::Commit { self.unexamined.replace(CommitChanges::default()) } else { None };
        let is_due =
            |name: &AppName| world.apps.get(name).map_or(cause == Cause::Commit, |it| self.is_due(it, cause, now));
        let names: BTreeSet<AppName> = match changes {
            _ if commit.reads_variables => (*commit.apps).clone(),
            Some(changes) => self.readers.concerned(&changes, &commit.apps),
            None => commit.apps.iter().filter(|name| is_due(name)).cloned().collect(),
        };
        if cause != Cause::Commit && names.is_empty() {
            return None;
        }
        let known = |name: &AppName| {
            let app = world.apps.get(name).map(|app| &**app);
            let is_in_force =
                |app: &&App| app.asked_content().is_some() && !app.is_rendering && !self.running.contains_key(name);
            let settings = app.filter(is_in_force).map(|app| Digest::of(app.asked_settings()));
            // Recorded content that awaits adoption was built from live objects, which the old tool may have changed
            // since.
            let is_outdated = |app: &App, content: &Content| {
                content.adoption.is_some() && app.record.current.is_none() && app.asked_content().is_none()
            };
            let content =
                app.and_then(|app| last_rendered(app).filter(|it| !app.has_lost(it) && !is_outdated(app, it)).cloned());
            KnownApp { name: name.clone(), is_due: is_due(name), content, settings }
        };
        // An app may have been renamed from one that has left.
        let examined = names.iter().filter_map(|name| world.apps.get(name)).map(|app| &**app);
        let chunk_owners = world.apps_outside(&commit.apps).into_iter().chain(examined).flat_map(|app| {
            app.record
                .contents()
                .filter(|it| it.manifests.bytes.is_none())
                .map(|it| (it.manifests.digest, app.name.clone()))
        });
        Some(Examination {
            revision: commit.revision.clone(),
            apps: names.iter().map(known).collect(),
            variables: self.variables,
            catalog: world.catalog.clone(),
            chunk_owners: chunk_owners.collect(),
        })
    }

    /// Takes in an examination for all apps at once, so that an object moving between apps is never left undeclared.
    pub fn take_examined(&mut self, world: &mut World, examined: Examined, now: Now) {
        let Some((cause, commit)) = self.examining.take() else { return };
        (self.has_begun, self.variables) = (true, examined.variables);
        world.commit.is_unexamined &= cause != Cause::Commit || self.wanted == Some(Cause::Commit);
        world.changes.mark(Aspect::OtherApps);
        if cause == Cause::Commit {
            (world.commit.revision, world.commit.generators) =
                (Some(commit.revision.clone()), commit.generators.clone());
            self.note_removals(world, &commit);
            for (name, imposed) in &commit.generators.imposed {
                let Some(app) = world.apps.get(name).filter(|app| !app.is_rendering) else { continue };
                let settings = app.asked_settings().clone().under(imposed);
                if settings != *app.asked_settings() {
                    world.set_desired(name, app.asked().clone(), Some(settings), now);
                }
            }
        }
        let may_be_renamed =
            |app: &&App| app.record.current.as_ref().is_some_and(|it| it.chart.is_some() || it.restarts.is_some());
        let departed = world.apps_outside(&commit.apps).into_iter().filter(may_be_renamed);
        let renamed: Vec<(AppName, Earlier)> =
            departed.filter_map(|app| Some((app.name.clone(), earlier(app, app.record.last_desired())?))).collect();
        for (name, freshness) in examined.apps {
            self.cancel(&name);
            match freshness {
                Freshness::Fresh(content, settings) => {
                    self.set_desired(world, &name, Desired::Content(content), Some(*settings), now)
                }
                Freshness::Faulty(unrendered) => {
                    let settings = without_spec(world, &name);
                    self.set_desired(world, &name, faulty(unrendered), settings, now)
                }
                Freshness::Stale { unless_moved, is_remote } => {
                    // An earlier render holds secrets, so it is never shared with another tenant, or between tenant and
                    // platform.
                    let is_same_tenant = |old: &AppName| world.can_affect(old, &name) && world.can_affect(&name, old);
                    let renamed: Vec<Earlier> =
                        renamed.iter().filter(|(old, _)| is_same_tenant(old)).map(|it| it.1.clone()).collect();
                    let app = world.app_mut(&name);
                    let newest = app.asked_content().or(app.record.waiting_content());
                    let own = [newest, app.record.last_desired()].map(|content| earlier(app, content));
                    let earlier = own.into_iter().flatten().chain(renamed).collect();
                    // A faulty app stays faulty, and a followed one keeps its content, until the render ends.
                    if !matches!(app.asked(), Desired::Faulty(..))
                        && (unless_moved.is_none() || app.asked_content().is_none())
                    {
                        world.begin_rendering(&name);
                    }
                    if cause == Cause::Commit {
                        world.commit.rechecking.insert(name.clone());
                        // Until the render ends, the commit may have changed a faulty app too.
                        world.commit.faulty.get_mut(&name).into_iter().for_each(|inputs| *inputs = None);
                    }
                    self.serial += 1;
                    self.running.insert(name.clone(), self.serial);
                    let (serial, revision) = (self.serial, commit.revision.clone());
                    let request = RenderRequest { app: name, serial, revision, unless_moved, earlier, is_remote };
                    self.outgoing.push(Command::Render(request));
                }
            }
        }
        self.release_removals(world, now);
    }

    fn note_removals(&mut self, world: &mut World, commit: &Commit) {
        let mut unlisted = world.unlisted_apps();
        // An app that left before its generator's list became unknown has still left, unless its return waits at a gate.
        let had_left = |app: &App| app.is_removed() && !app.awaits_install();
        unlisted.retain(|name| !had_left(&world.apps[name]) && !self.removals.contains(name));
        let staying = if unlisted.is_empty() { commit.apps.clone() } else { Arc::new(&unlisted | &commit.apps) };
        revisions::note_apps_in_git(world, &staying);
        self.gates_of_removed.clone_from(&commit.gates_of_removed);
        let has_new_gates = |app: &App| {
            app.has_change()
                && self.removal_settings(world, &app.name).is_some_and(|it| it.gates != app.settings().gates)
        };
        let has_left = |app: &&App| app.is_rendering || !matches!(app.asked(), Desired::Removed) || has_new_gates(app);
        self.removals = world.apps_outside(&staying).into_iter().filter(has_left).map(|app| app.name.clone()).collect();
        for name in self.removals.clone() {
            self.cancel(&name);
            world.begin_rendering(&name);
        }
    }

    /// A crash must not leave an app marked as removed unless `cluster.abandoned` has it too.
    fn release_removals(&mut self, world: &mut World, now: Now) {
        let abandoned = &world.cluster.abandoned;
        let is_stored = || world.stored_cluster.as_ref().is_some_and(|it| it.abandoned.is_superset(abandoned));
        if !self.removals.is_empty() && (abandoned.is_empty() || world.role != Role::Writer || is_stored()) {
            for name in std::mem::take(&mut self.removals) {
                self.retries.remove(&name);
                world.set_desired(&name, Desired::Removed, self.removal_settings(world, &name), now);
            }
        }
    }

    /// A removed app keeps its gates, and meets those that came with its removal or while it did not render.
    fn removal_settings(&self, world: &World, name: &AppName) -> Option<Settings> {
        let (recorded, more) = (&world.apps.get(name)?.record.settings, self.gates_of_removed.get(name)?);
        Some(Settings { gates: recorded.gates.clone().and(more), inherits_prune: true, ..recorded.clone() })
    }

    fn set_desired(
        &mut self,
        world: &mut World,
        name: &AppName,
        desired: Desired,
        settings: Option<Settings>,
        now: Now,
    ) {
        if let (Desired::Content(content), Some(settings)) = (&desired, &settings) {
            self.has_new_crds |= content.entries.iter().any(|entry| entry.definition().is_some());
            // An app that follows a source or is a tenant's can change with no commit here, so it is always examined.
            if !content.follows_a_source() && !settings.trust().is_tenant() {
                self.readers.insert(name, content, &settings.needs);
            }
        }
        world.set_desired(name, desired, settings, now);
    }

    /// Cancels the app's render and forgets its inputs, because its content is out of date.
    fn cancel(&mut self, name: &AppName) {
        self.readers.remove(name);
        self.outgoing.extend(self.running.remove(name).map(Command::CancelRender));
    }

    pub fn take_rendered(&mut self, world: &mut World, rendered: Rendered, now: Now) {
        let Rendered { app, serial, result, settings } = rendered;
        if self.running.get(&app) != Some(&serial) {
            return;
        }
        self.running.remove(&app);
        let failures = self.retries.remove(&app).map_or(0, |retry| retry.failures) + 1;
        if result.is_err() {
            let at = now.monotonic + backoff(Duration::from_secs(5), failures, Duration::from_secs(320));
            self.retries.insert(app.clone(), Retry { at, failures });
        }
        let desired = result.map_or_else(faulty, Desired::Content);
        let settings = settings.or_else(|| without_spec(world, &app));
        self.set_desired(world, &app, desired, settings, now);
        if !self.has_own_renders(world) && std::mem::take(&mut self.has_new_crds) {
            world.rescope_all();
        }
    }
}
