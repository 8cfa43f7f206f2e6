//! The reconciler: events go in, and commands come out.
//!
//! [`Reconciler::handle`] only absorbs an event into the world. [`Reconciler::poll`] reads the world and decides. No
//! call stack holds an app's progress, so a restart or a newer commit needs no path of its own. `decide.rs` has the
//! flow of one app's decision.

mod arbiter;
mod assess;
mod bookkeeping;
mod decide;
mod drift;
mod gates;
mod inputs;
mod interface;
mod phase;
mod preview;
mod proposal;
mod prune;
mod rollout;
mod schedule;
mod slots;
mod verdict;
mod view;
mod world;

use std::sync::Arc;

use inputs::{Discovery, Inbox, Peers, Records, Renders, Scope, Watches};
use interface::Finished;
pub use interface::{
    Budget, Command, Commit, CommitChanges, Earlier, Event, Examination, Examined, Freshness, KnownApp, LeaseState,
    PeerRead, RenderRequest, Rendered, Task, TaskResult, Unrendered, WatchId,
};
pub use preview::{Action, AppPreview, Change, PruneTime};
use schedule::Schedule;
use view::AppView;
pub use world::revisions::abandoned_apps;
pub use world::{App, Desired, Generators, Options, Role, World};
use world::{Aspect, observe};

use crate::api::{Api, WatchEvent, discover};
use crate::inspect::Subject;
use crate::status::{AppReport, Report};
use crate::store::{Store, StoreError};
use crate::time::{Instant, Now};

/// One for each cluster. The writer, `status` and `diff` differ only in their [`Role`].
pub struct Reconciler {
    world: World,
    schedule: Schedule,
    renders: Renders,
    watches: Watches,
    discovery: Discovery,
    records: Records,
    inbox: Inbox,
    peers: Peers,
    /// Why the reconciler must abort.
    failure: Option<String>,
}

impl Reconciler {
    /// Reads the records and the served kinds. Nothing is decided until [`Event::Commit`] or [`Event::NoRepository`].
    /// `seed` must differ from every other process's.
    pub async fn load(api: &dyn Api, options: Options, seed: u64) -> Result<Self, StoreError> {
        let store = Store::new(&options.namespace, seed);
        let (catalog, loaded) = futures::join!(discover(api), store.load(api, options.role == Role::Writer));
        let mut world = World::load(options, Arc::new(catalog?), loaded?, api.now());
        Ok(Self {
            inbox: Inbox::new(&world.identity.namespace),
            schedule: Schedule::new(store.clone()),
            records: Records::new(store, &mut world, api.now()),
            world,
            renders: Renders::default(),
            watches: Watches::default(),
            discovery: Discovery::default(),
            peers: Peers::default(),
            failure: None,
        })
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        if let Err(why) = self.absorb(event, now) {
            self.failure.get_or_insert(why);
        }
    }

    fn absorb(&mut self, event: Event, now: Now) -> Result<(), String> {
        let world = &mut self.world;
        match event {
            Event::Commit(commit) => self.renders.offer(world, commit)?,
            Event::NoRepository => self.renders.go_without_git(),
            Event::PollSources => self.renders.poll_sources(),
            Event::Examined(examined) => self.renders.take_examined(world, examined, now),
            Event::Rendered(rendered) => self.renders.take_rendered(world, rendered, now),
            Event::Notes(notes) => world.change_cluster_record(|cluster| cluster.notes = notes),
            Event::PromotionEnded => world.change_cluster_record(|cluster| cluster.promoted = None),
            Event::Peer(cluster, records) => self.peers.take(world, cluster, *records, now),
            Event::Request(request, asked, name) => {
                self.inbox.take_own(world, &request, asked, name.as_deref(), now)?
            }
            Event::ConsoleKey(key) => self.inbox.set_key(key),
            Event::Lease(state) => {
                world.set_lease_lapsed(state == LeaseState::Lapsed);
                if state == LeaseState::Lapsed {
                    self.watches.relist_all(world, now);
                    self.records.expect_list();
                }
            }
            Event::Shutdown => {
                world.process.is_closing = true;
                world.decide_all_again();
            }
            Event::Watch(id, event) => self.take_watch_event(id, event, now)?,
            Event::Finished(TaskResult(finished)) => self.take_finished(finished, now)?,
        }
        Ok(())
    }

    fn take_watch_event(&mut self, id: WatchId, event: WatchEvent, now: Now) -> Result<(), String> {
        let world = &mut self.world;
        // An event may outlive its watch.
        let Some(scope) = self.watches.route(world, id, &event, now)? else { return Ok(()) };
        self.discovery.notice(world, &scope, &event, now);
        match scope {
            Scope::Records => {
                self.inbox.take_watch_event(world, &event, now);
                self.records.take_watch_event(world, &event, now);
            }
            scope => inputs::absorb_watch_event(world, scope, event, now),
        }
        Ok(())
    }

    fn take_finished(&mut self, finished: Finished, now: Now) -> Result<(), String> {
        let world = &mut self.world;
        world.changes.mark(Aspect::Report);
        world.changes.mark(Aspect::Sweep);
        match finished {
            Finished::Step(ticket, effects) => self.schedule.finish(world, ticket, effects?, now),
            Finished::Discovered(catalog) => {
                if self.discovery.take_catalog(world, catalog, now) {
                    self.renders.note_new_facts(world, now);
                }
            }
            Finished::Distributions(found) => observe::distributions(world, found),
            Finished::Stored(stored) => self.records.take_result(world, *stored, now)?,
            Finished::Nothing => {}
        }
        Ok(())
    }

    pub fn poll(&mut self, now: Now, budget: Budget) -> Vec<Command> {
        if let Some(why) = &self.failure {
            return vec![Command::Abort(why.clone())];
        }
        let (is_ready, world, mut commands) = (self.is_ready(), &mut self.world, Vec::new());
        self.renders.poll(world, now, &mut commands);
        let is_sweep = self.schedule.begin_sweep(world, now);
        if is_ready {
            self.schedule.decide_apps(world, now, budget, &mut commands);
        }
        // Work that visits every app is done in sweeps, so that it takes a bounded share of the time.
        if is_sweep {
            self.watches.align(world);
            self.renders.sweep(world, now);
            self.peers.sweep(world);
            self.inbox.sweep(world, self.records.is_settled(world));
            world.changes.take(Aspect::Sweep);
        }
        self.watches.poll(world, now, &mut commands);
        self.discovery.poll(world, now, &mut commands);
        self.records.poll(world, is_sweep, now, &mut commands);
        self.peers.poll(world, is_sweep, now, &mut commands);
        self.inbox.poll(&mut commands);
        commands.extend(world.changes.take(Aspect::Report).then_some(Command::ReportChanged));
        commands
    }

    /// When to call [`Reconciler::poll`] again, if no event comes first.
    pub fn next_wake(&self) -> Option<Instant> {
        let apps = self.schedule.next_wake(&self.world, self.is_ready());
        let inputs = [
            self.renders.next_wake(),
            self.watches.next_wake(),
            self.discovery.next_wake(),
            self.records.next_wake(),
            self.peers.next_wake(),
        ];
        inputs.into_iter().chain([apps]).flatten().min()
    }

    pub fn report(&self) -> Report {
        self.world.report()
    }

    /// The app's report with its objects, sources and history.
    pub fn detailed_report(&self, app: &str, now: Now) -> Option<AppReport> {
        let app = self.world.apps.get(app)?;
        let detail = Some(Box::new(verdict::detail(&AppView::new(&self.world, app, now))));
        Some(AppReport { detail, ..app.status.report.as_deref()?.clone() })
    }

    /// A copy of what is known of an app, which may have left git.
    pub fn subject(&self, name: &str, now: Now) -> Option<Subject> {
        let (app, cluster) = (self.world.apps.get(name)?, &self.world.cluster);
        Some(Subject {
            name: app.name.clone(),
            record: app.record.clone(),
            report: self.detailed_report(name, now),
            catalog: self.world.catalog.clone(),
            cluster_controls: cluster.controls.clone(),
        })
    }

    /// What a writer would do to each app, as far as [`Role::Rehearsal`] has found out.
    pub fn preview(&self, now: Now) -> impl Iterator<Item = (&App, AppPreview)> {
        let apps = self.world.apps.values().filter(|app| !app.is_passive());
        apps.map(move |app| (&**app, preview::preview(&AppView::new(&self.world, app, now))))
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    /// Where the records are, for a render that needs earlier manifests.
    pub fn store(&self) -> &Arc<Store> {
        self.records.store()
    }

    /// Whether enough is known to decide anything.
    fn is_ready(&self) -> bool {
        self.renders.has_begun() && inputs::has_listed_shared_kinds(&self.world)
    }

    /// Every app has been judged at the revision on record.
    pub fn is_judged(&self) -> bool {
        self.is_ready() && self.world.active_apps().all(|app| app.state().is_some() || app.is_removed())
    }

    /// Nothing is under way, and nothing more is expected.
    pub fn is_at_rest(&self) -> bool {
        let (world, apps) = (&self.world, || self.world.active_apps());
        // A kind that has just appeared may yet unblock an app.
        let awaits_kinds = || {
            let is_unwell = |app: &App| !app.is_passive() && app.state().is_some_and(|state| !state.is_well());
            world.role == Role::Writer && self.discovery.is_pending() && apps().any(is_unwell)
        };
        self.failure.is_none()
            && self.schedule.is_quiet(world)
            && self.is_ready()
            && !self.watches.is_listing()
            && self.renders.is_idle()
            && self.records.is_settled(world)
            && apps().all(|app| app.status.is_at_rest)
            && !awaits_kinds()
    }

    /// After [`Event::Shutdown`]: every step has ended, and what can be saved is.
    pub fn is_closed(&self) -> bool {
        !self.is_ready() || self.schedule.is_quiet(&self.world) && self.records.is_settled(&self.world)
    }
}
