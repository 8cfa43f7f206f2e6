//! Keeps one watch for each thing that the world cares about, and discovery up to date.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::mpsc::Sender;
use tokio::task::AbortHandle;
use trueup_core::api::{Api, ApiError, Call, Catalog, LiveObject, Query, WatchEvent, discover, distributions};
use trueup_core::health::{has_status, is_builtin};
use trueup_core::manifest::{GroupKind, ObjectId};
use trueup_core::plan::{PodWatch, Role, WatchState};
use trueup_core::spec::AppName;

use super::{Done, Engine};
use crate::cluster::watch;

/// These matter whoever made them.
const UNFILTERED: [&str; 4] =
    [GroupKind::NAMESPACE, GroupKind::CRD, GroupKind::API_SERVICE, "HorizontalPodAutoscaler.autoscaling"];
/// Each is a connection. Past this, workloads are looked at on a timer alone.
const MAX_POD_WATCHES: usize = 100;
/// Discovery trails a CRD's change by a varying time, so it is read at each of these delays, in milliseconds.
const DISCOVERY_DELAYS: [u64; 4] = [50, 300, 1000, 3000];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Kind(GroupKind),
    Named(ObjectId),
    Pods(AppName, ObjectId),
    Records,
}

struct Running(AbortHandle);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub struct Watches {
    sender: Sender<(Scope, WatchEvent)>,
    running: HashMap<Scope, (Query, Running)>,
    pods: HashMap<AppName, Vec<(PodWatch, Running)>>,
    /// What the world cares about may have changed.
    pub is_stale: bool,
    discoveries: VecDeque<Instant>,
    is_discovery_running: bool,
    /// When the nodes were last asked for.
    nodes_read: Option<Instant>,
}

impl Watches {
    pub fn new(sender: Sender<(Scope, WatchEvent)>) -> Self {
        let (running, pods, discoveries) = Default::default();
        Self { sender, running, pods, is_stale: true, discoveries, is_discovery_running: false, nodes_read: None }
    }

    pub fn next_discovery(&self) -> Option<Instant> {
        self.discoveries.front().copied().filter(|_| !self.is_discovery_running)
    }

    pub fn is_discovering(&self) -> bool {
        self.is_discovery_running || !self.discoveries.is_empty()
    }

    fn cue_discovery(&mut self) {
        let soonest = self.discoveries.front().copied();
        self.discoveries = DISCOVERY_DELAYS.map(|delay| Instant::now() + Duration::from_millis(delay)).into();
        // A stream of cues must not put the first read off for ever.
        if let (Some(soonest), Some(first)) = (soonest, self.discoveries.front_mut()) {
            *first = soonest.min(*first);
        }
    }
}

impl Engine {
    pub(super) fn has_base_sight(&self) -> bool {
        UNFILTERED
            .iter()
            .map(|name| GroupKind::parse(name))
            .all(|kind| self.world.has_sight(&kind) || !self.world.catalog.kinds.contains_key(&kind))
    }

    fn query(&self, kind: &GroupKind, version: &str, namespace: &str) -> Option<Query> {
        let catalog = &self.world.catalog;
        let version = if version.is_empty() { catalog.kinds.get(kind)?.versions.first()? } else { version };
        let crd = catalog.crd_of(kind).filter(|_| !is_builtin(kind));
        Some(Query {
            path: catalog.collection(kind, version, namespace).ok()?,
            api_version: kind.api_version(version),
            kind: kind.kind().into(),
            is_metadata_only: !has_status(kind) || kind.as_str() == GroupKind::CRD,
            crd: crd.map(|crd| (crd.name.clone(), self.world.live(&crd).map_or(0, |live| live.generation))),
            ..Query::default()
        })
    }

    fn wanted_watches(&self) -> HashMap<Scope, Query> {
        let (kinds, named) = self.world.interests();
        let mut wanted = HashMap::new();
        // A custom kind's query has its CRD's generation in it, so it waits for the CRDs to be listed.
        for (kind, version) in kinds.iter().filter(|(kind, _)| is_builtin(kind) || self.has_base_sight()) {
            let selector = Some(("labelSelector", self.world.identity.label.clone()));
            wanted.extend(
                self.query(kind, version, "").map(|query| (Scope::Kind(kind.clone()), Query { selector, ..query })),
            );
        }
        for kind in UNFILTERED.map(GroupKind::parse) {
            wanted.extend(self.query(&kind, "", "").map(|query| (Scope::Kind(kind), query)));
        }
        for id in named {
            let selector = Some((
                "fieldSelector",
                format!("metadata.name={}", id.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")),
            ));
            wanted.extend(
                self.query(&id.kind, "", &id.namespace).map(|query| (Scope::Named(id), Query { selector, ..query })),
            );
        }
        if self.options.role == Role::Writer || self.options.is_lasting {
            let selector = Some((
                "labelSelector",
                if self.options.is_lasting { "trueup/record" } else { "trueup/record=request" }.into(),
            ));
            wanted.extend(
                self.query(&GroupKind::parse("Secret"), "", &self.options.namespace)
                    .map(|query| (Scope::Records, Query { selector, ..query })),
            );
        }
        wanted
    }

    fn spawn_watch(&self, scope: Scope, query: Query) -> Running {
        Running(tokio::spawn(watch(self.api.clone(), query, scope, self.watches.sender.clone())).abort_handle())
    }

    pub(super) fn align_watches(&mut self) {
        if !std::mem::take(&mut self.watches.is_stale) {
            return;
        }
        let wanted = self.wanted_watches();
        for (scope, _) in
            self.watches.running.extract_if(|scope, (query, _)| wanted.get(scope) != Some(query)).collect::<Vec<_>>()
        {
            match scope {
                Scope::Kind(kind) => self.world.set_sight(&kind, None),
                Scope::Named(id) => self.world.stop_expecting(&id),
                _ => {}
            }
        }
        for (scope, query) in wanted {
            if !self.watches.running.contains_key(&scope) {
                let running = self.spawn_watch(scope.clone(), query.clone());
                self.watches.running.insert(scope, (query, running));
            }
        }
    }

    pub(super) fn watch_pods(&mut self, app: &AppName, wanted: &[PodWatch]) {
        let mut running = self.watches.pods.remove(app).unwrap_or_default();
        running.retain(|(known, _)| wanted.contains(known));
        let is_watching = self.options.role == Role::Writer || self.options.is_lasting;
        for pods in wanted.iter().filter(|_| is_watching) {
            let total = running.len() + self.watches.pods.values().map(Vec::len).sum::<usize>();
            if total < MAX_POD_WATCHES && !running.iter().any(|(known, _)| known == pods) {
                let path = format!("/api/v1/namespaces/{}/pods", pods.workload.namespace);
                let query = Query {
                    path,
                    selector: Some(pods.selector.clone()),
                    is_metadata_only: true,
                    skips_list: true,
                    ..Query::default()
                };
                running.push((pods.clone(), self.spawn_watch(Scope::Pods(app.clone(), pods.workload.clone()), query)));
            }
        }
        if !running.is_empty() {
            self.watches.pods.insert(app.clone(), running);
        }
    }

    pub(super) fn take_sighting(&mut self, scope: Scope, sighting: WatchEvent) {
        let now = Timestamp::now();
        // An event may outlive its watch in the channel.
        if !matches!(scope, Scope::Pods(..)) && !self.watches.running.contains_key(&scope) {
            return;
        }
        match (scope, sighting) {
            (Scope::Pods(app, workload), WatchEvent::Present(_) | WatchEvent::Gone(_)) => {
                self.world.cue(&app, &workload)
            }
            (Scope::Records, sighting) => self.take_record_sighting(sighting),
            (Scope::Kind(kind) | Scope::Named(ObjectId { kind, .. }), WatchEvent::Hint(hint)) => {
                self.world.set_hint(&kind, hint)
            }
            (Scope::Named(id), WatchEvent::Present(object)) => self.world.see_expected(&id, Some(&object)),
            (Scope::Named(id), WatchEvent::Gone(_) | WatchEvent::Failed(_)) => self.world.see_expected(&id, None),
            (Scope::Named(id), WatchEvent::Listed(_, listed)) if listed.is_empty() => {
                self.world.see_expected(&id, None)
            }
            (Scope::Kind(kind), sighting) => {
                let shapes_the_api = matches!(kind.as_str(), GroupKind::CRD | GroupKind::API_SERVICE);
                if shapes_the_api
                    && self.world.has_sight(&kind)
                    && !matches!(&sighting, WatchEvent::Failed(error) if error.code == 403)
                {
                    self.watches.cue_discovery();
                }
                self.watches.is_stale |=
                    shapes_the_api || matches!(sighting, WatchEvent::Listed(..) | WatchEvent::Failed(_));
                self.schedule.is_sweep_wanted |= self.watches.is_stale;
                match sighting {
                    WatchEvent::Present(object) => self.world.see(&object, now),
                    WatchEvent::Gone(object) => {
                        self.world.see_gone(&ObjectId::of(&object), LiveObject::version_of(&object), now)
                    }
                    WatchEvent::Listed(version, listed) => self.world.see_all(&kind, version, &listed, now),
                    // These four must be known before anything is decided, so an outage only delays them.
                    WatchEvent::Failed(error)
                        if error.code != 403 && !self.world.has_sight(&kind) && UNFILTERED.contains(&kind.as_str()) =>
                    {
                        tracing::warn!("{kind} cannot be listed: {error}");
                        if !self.options.is_lasting {
                            self.tasks.spawn(async move { Done::Fatal(error.to_string()) });
                        }
                    }
                    WatchEvent::Failed(error) => {
                        let sight = if error.code == 403 { WatchState::Forbidden } else { WatchState::Failed };
                        self.world.set_sight(&kind, Some(sight(error.to_string())));
                    }
                    WatchEvent::Hint(_) | WatchEvent::Interrupted => {}
                }
            }
            _ => {}
        }
    }

    pub(super) fn discover_if_due(&mut self) {
        if self.watches.next_discovery().is_some_and(|at| at <= Instant::now()) {
            self.watches.discoveries.retain(|at| *at > Instant::now());
            self.watches.is_discovery_running = true;
            let api = self.api.clone();
            self.tasks.spawn(async move { Done::Catalog(discover(&*api).await) });
        }
    }

    pub(super) fn take_catalog(&mut self, catalog: Result<Catalog, ApiError>) {
        self.watches.is_discovery_running = false;
        match catalog {
            Ok(catalog) if catalog == *self.world.catalog => {}
            Ok(catalog) => {
                self.world.set_catalog(Arc::new(catalog));
                self.watches.is_stale = true;
                self.note_new_facts();
            }
            Err(_) => self.watches.discoveries.push_back(Instant::now() + Duration::from_secs(5)),
        }
    }

    pub(super) fn read_distributions(&mut self) {
        if self.watches.nodes_read.is_some_and(|at| at.elapsed() < Duration::from_secs(30)) {
            return;
        }
        self.watches.nodes_read = Some(Instant::now());
        let (api, catalog) = (self.api.clone(), self.world.catalog.clone());
        self.tasks.spawn(async move {
            let nodes = api.json(Call::get("/api/v1/nodes").with("limit", "5")).await;
            Done::Distributions(
                nodes.map(|nodes| distributions(&catalog, trueup_core::manifest::Json::list(&nodes, "/items"))),
            )
        });
    }

    pub(super) fn take_distributions(&mut self, found: Result<Vec<String>, ApiError>) {
        let unknown =
            |error: ApiError| self.world.distributions.clone().unwrap_or_else(|| vec![format!("unknown ({error})")]);
        self.world.distributions = Some(found.unwrap_or_else(unknown));
        self.world.dirty.extend(
            self.world
                .apps
                .values()
                .filter(|app| !app.settings().requires.distribution.is_empty())
                .map(|app| app.name.clone()),
        );
    }
}
