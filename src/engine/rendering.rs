//! From a revision to each app's wish. Only apps whose inputs changed are rendered.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, spawn_blocking};
use trueup_core::manifest::Digest;
use trueup_core::plan::{App, Desired, Role};
use trueup_core::record::Content;
use trueup_core::spec::{AppName, AppSpec, IMPLICIT_CLUSTER, Settings};
use trueup_core::status::{Problem, Reason};

use super::{Done, Engine, live_facts};
use crate::render::{Cluster, Earlier, Pool, Renderer};
use crate::source::{Fetcher, Outcome};

/// For all clusters. Apps that read only the repository have their own, so no slow server delays them.
static REMOTE_TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(12));
static LOCAL_TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(4));

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Cause {
    /// Followed sources and `varsFrom` may have moved, and a failed fetch may work now.
    Poll,
    /// The cluster's version or APIs have changed.
    Facts,
    Revision,
}

#[derive(Default)]
pub struct Rendering {
    pub has_begun: bool,
    pub facts_due: Option<Instant>,
    offer: Option<(Arc<Cluster>, Arc<Fetcher>)>,
    /// The daemon's. Without one, each survey starts afresh.
    pool: Option<Pool>,
    /// The revision that the wishes come from.
    surveyed: Option<String>,
    vars: Digest,
    is_surveying: bool,
    next_survey: Option<Cause>,
    serial: u64,
    running: HashMap<AppName, (u64, AbortHandle)>,
    /// When a faulty app is tried again, and how often it has failed.
    retries: HashMap<AppName, (Instant, u32)>,
    /// Apps that have left git, until the mark of abandonment is stored.
    removals: Vec<AppName>,
}

impl Rendering {
    pub fn is_idle(&self) -> bool {
        !self.is_surveying && self.running.is_empty() && self.facts_due.is_none() && self.removals.is_empty()
    }

    pub fn settled_revision(&self) -> Option<String> {
        self.surveyed.clone().filter(|_| !self.is_surveying && self.running.is_empty() && self.removals.is_empty())
    }
}

enum Finding {
    Fresh(Arc<Content>, Box<Settings>),
    Faulty(Problem),
    /// With the content that is fresh unless a followed source has moved.
    Stale(Option<Arc<Content>>, bool),
}

pub struct Surveyed {
    cluster: Arc<Cluster>,
    cause: Cause,
    vars: Digest,
    renderer: Option<Arc<Renderer>>,
    findings: Vec<(AppName, Finding)>,
}

pub struct Rendered {
    app: AppName,
    serial: u64,
    result: Outcome<Arc<Content>>,
    settings: Option<Settings>,
}

fn follows(content: &Content) -> bool {
    content.trace.pins.iter().any(|pinned| pinned.followed)
}

fn reads_facts(app: &App) -> bool {
    let chart = app.desired_content().and_then(|content| content.chart.as_ref());
    chart.is_some_and(|chart| chart.is_provisional || chart.groups.is_some())
}

fn is_worth_retrying(app: &App) -> bool {
    matches!(&app.desired, Desired::Faulty(problem) if matches!(problem.reason, Reason::FetchFailed | Reason::RenderFailed | Reason::DigestMismatch))
}

/// What the survey needs to know of an app.
struct Known {
    content: Option<Arc<Content>>,
    /// Its settings, if that content is its wish already.
    wished: Option<Digest>,
}

fn examine(renderer: &Renderer, name: &str, known: &Known) -> Option<Finding> {
    let spec: AppSpec = match renderer.spec(name) {
        Ok(spec) => spec,
        Err(problem) => return Some(Finding::Faulty(problem)),
    };
    let is_remote = spec.sources.iter().any(|source| source.remote.is_some());
    match known.content.clone().filter(|content| renderer.is_fresh(name, &spec, content)) {
        Some(content) if follows(&content) => Some(Finding::Stale(Some(content), true)),
        Some(_) if known.wished == Some(Digest::of(&spec.settings)) => None,
        Some(content) => Some(Finding::Fresh(content, Box::new(spec.settings))),
        None => Some(Finding::Stale(None, is_remote)),
    }
}

impl Engine {
    /// Makes a revision the one to converge on, unless the records belong to another repository or cluster.
    pub fn offer(&mut self, cluster: Arc<Cluster>, fetcher: Arc<Fetcher>) -> Outcome<()> {
        let (record, repository) = (&mut self.world.cluster, &cluster.repository);
        let refuse = |message: String| {
            let hint = "check the kubeconfig's context and `--cluster`; two repositories share a cluster by using different `--state-namespace`s; \
                        after a deliberate rename, delete the Secret `cluster` in the state namespace";
            Err(Problem::new(Reason::InvalidSpec, message).with_hint(hint))
        };
        if ![cluster.name.as_str(), IMPLICIT_CLUSTER, ""].contains(&record.cluster.as_str()) {
            return refuse(format!(
                "the records here are those of the cluster {}, not {}",
                record.cluster, cluster.name
            ));
        }
        if let Some(recorded) = record.repository.as_ref().filter(|recorded| repository.name.as_ref() != Some(recorded))
        {
            return refuse(format!(
                "the records here are those of the repository {recorded}, but this one is {}",
                repository.name.as_deref().unwrap_or("unnamed")
            ));
        }
        (record.cluster, record.repository) = (cluster.name.clone(), repository.name.clone());
        self.rendering.offer = Some((cluster, fetcher));
        self.survey(Cause::Revision);
        Ok(())
    }

    pub fn share_work(&mut self, pool: Pool) {
        self.rendering.pool = Some(pool);
    }

    pub fn offered(&self) -> Option<&str> {
        self.rendering.offer.as_ref().map(|(cluster, _)| cluster.repository.revision.as_str())
    }

    /// Works from the records alone.
    pub fn go_without_git(&mut self) {
        self.rendering.has_begun |= self.rendering.offer.is_none();
    }

    /// Asks again whatever may move without a commit.
    pub fn poll_sources(&mut self) {
        self.survey(Cause::Poll);
    }

    pub(super) fn note_new_facts(&mut self) {
        let is_provisional = |app: &App| app.desired_content().is_some_and(|content| content.is_provisional());
        // CRDs come in bursts, and each render of a large chart takes seconds.
        let delay = if self.world.apps.values().any(|app| is_provisional(app)) { 500 } else { 2000 };
        if !self.rendering.running.is_empty()
            || self.world.apps.values().any(|app| reads_facts(app) || is_worth_retrying(app))
        {
            self.rendering.facts_due = Some(Instant::now() + Duration::from_millis(delay));
        }
    }

    pub(super) fn survey(&mut self, cause: Cause) {
        let Some((cluster, fetcher)) = self.rendering.offer.clone() else { return };
        if self.rendering.is_surveying {
            self.rendering.next_survey = self.rendering.next_survey.filter(|queued| *queued > cause).or(Some(cause));
            return;
        }
        if cause == Cause::Facts && !self.rendering.running.is_empty() {
            // A render that is under way has the old facts, and is looked at once it has ended.
            self.rendering.facts_due = Some(Instant::now() + Duration::from_secs(1));
        }
        let rendering = &self.rendering;
        let is_due = |name: &AppName| {
            let Some(app) = self.world.apps.get(name).filter(|_| !rendering.running.contains_key(name)) else {
                return false;
            };
            let is_retry_due =
                is_worth_retrying(app) && rendering.retries.get(name).is_none_or(|(at, _)| *at <= Instant::now());
            match cause {
                Cause::Facts => {
                    reads_facts(app)
                        || is_worth_retrying(app)
                            && rendering.retries.get(name).is_none_or(|(_, failures)| *failures < 4)
                }
                _ => {
                    is_retry_due
                        || app.desired_content().or(app.record.last_wished()).is_some_and(|content| follows(content))
                }
            }
        };
        let due: Vec<bool> = cluster.apps.iter().map(|name| cause == Cause::Revision || is_due(name)).collect();
        if !due.contains(&true) && cluster.spec.vars_from.is_empty() && cause != Cause::Revision {
            return;
        }
        let known = |name: &AppName| {
            let app = self.world.apps.get(name);
            let is_wished = |app: &&App| {
                app.desired_content().is_some() && !app.is_rendering && !rendering.running.contains_key(name)
            };
            let content = app.and_then(|app| app.desired_content().or(app.record.last_wished()).cloned());
            Known { content, wished: app.map(|app| &**app).filter(is_wished).map(|app| Digest::of(app.settings())) }
        };
        let apps: Vec<(AppName, Known, bool)> =
            cluster.apps.iter().zip(due).map(|(name, is_due)| (name.clone(), known(name), is_due)).collect();
        let charts = self.world.apps.values().flat_map(|app| {
            app.record.contents().filter(|it| it.chart.is_some()).map(|it| (it.manifests.digest, app.name.clone()))
        });
        let facts = Arc::new(live_facts::facts(&self.api, &self.store, &self.world.catalog, charts.collect()));
        let (api, catalog, old_vars) = (self.api.clone(), self.world.catalog.clone(), rendering.vars);
        let pool = rendering.pool.clone().unwrap_or_default();
        self.rendering.is_surveying = true;
        self.tasks.spawn(async move {
            let (vars, digest) = live_facts::variables(&api, &catalog, &cluster).await;
            let survey = move || {
                let renderer = vars
                    .map(|vars| Arc::new(Renderer { pool, ..Renderer::new(cluster.clone(), vars, facts, fetcher) }));
                let find = |(name, known, _): (AppName, Known, bool)| {
                    let finding = renderer.as_ref().map_or_else(
                        |problem| Some(Finding::Faulty(problem.clone())),
                        |renderer| examine(renderer, &name, &known),
                    );
                    Some((name, finding?))
                };
                let findings =
                    apps.into_iter().filter(|(.., is_due)| *is_due || digest != old_vars).filter_map(find).collect();
                Surveyed { cluster, cause, vars: digest, renderer: renderer.ok(), findings }
            };
            spawn_blocking(survey).await.map_or_else(|error| Done::Fatal(error.to_string()), Done::Survey)
        });
    }

    /// All wishes change at one moment, so that no object is ever declared by no one.
    pub(super) fn take_survey(&mut self, Surveyed { cluster, cause, vars, renderer, findings }: Surveyed) {
        let now = Timestamp::now();
        (self.rendering.is_surveying, self.rendering.has_begun, self.rendering.vars) = (false, true, vars);
        if cause == Cause::Revision {
            self.rendering.surveyed = Some(cluster.repository.revision.clone());
            self.world.note_apps_in_git(&cluster.apps);
            let has_left = |app: &&App| !cluster.apps.contains(&app.name) && !matches!(app.desired, Desired::Removed);
            self.rendering.removals =
                self.world.apps.values().map(|app| &**app).filter(has_left).map(|app| app.name.clone()).collect();
            for name in self.rendering.removals.clone() {
                self.stop_render(&name);
                self.world.begin_rendering(&name);
            }
        }
        let has_chart = |app: &&App| {
            !cluster.apps.contains(&app.name)
                && app.record.current.as_ref().is_some_and(|content| content.chart.is_some())
        };
        let earlier = |app: &App| {
            app.record
                .last_wished()
                .map(|content| Earlier { content: content.clone(), is_released: app.record.released.is_some() })
        };
        let renamed: Vec<Earlier> =
            self.world.apps.values().map(|app| &**app).filter(has_chart).filter_map(earlier).collect();
        for (name, finding) in findings {
            self.stop_render(&name);
            let app = self.world.app_mut(&name);
            app.is_passive = self.options.only.as_ref().is_some_and(|only| !only.contains(&name));
            match (finding, &renderer) {
                (Finding::Fresh(content, settings), _) => {
                    self.world.set_desired(&name, Desired::Content(content), Some(*settings), now)
                }
                (Finding::Faulty(problem), _) => {
                    self.world.set_desired(&name, Desired::Faulty(Box::new(problem)), None, now)
                }
                (Finding::Stale(unless_moved, is_remote), Some(renderer)) => {
                    let wished = app.desired_content().map(|content| Earlier {
                        content: content.clone(),
                        is_released: app.record.released.is_some(),
                    });
                    let earlier = wished.into_iter().chain(earlier(app)).chain(renamed.iter().cloned()).collect();
                    // A faulty app stays faulty, and a followed one keeps its content, until there is news.
                    if !matches!(app.desired, Desired::Faulty(_))
                        && (unless_moved.is_none() || app.desired_content().is_none())
                    {
                        self.world.begin_rendering(&name);
                    }
                    self.start_render(name, renderer.clone(), unless_moved, earlier, is_remote);
                }
                (Finding::Stale(..), None) => {}
            }
        }
        self.release_removals();
        self.watches.is_stale = true;
        if let Some(cause) = self.rendering.next_survey.take() {
            self.survey(cause);
        }
    }

    pub(super) fn release_removals(&mut self) {
        let is_marked =
            self.ledger.saved().is_some_and(|saved| saved.abandoned.is_superset(&self.world.cluster.abandoned));
        if is_marked || self.world.cluster.abandoned.is_empty() || self.options.role != Role::Writer {
            for name in std::mem::take(&mut self.rendering.removals) {
                self.rendering.retries.remove(&name);
                self.world.set_desired(&name, Desired::Removed, None, Timestamp::now());
            }
        }
    }

    fn stop_render(&mut self, name: &AppName) {
        self.rendering.running.remove(name).into_iter().for_each(|(_, task)| task.abort());
    }

    fn start_render(
        &mut self,
        app: AppName,
        renderer: Arc<Renderer>,
        unless_moved: Option<Arc<Content>>,
        earlier: Vec<Earlier>,
        is_remote: bool,
    ) {
        self.rendering.serial += 1;
        let (serial, name) = (self.rendering.serial, app.clone());
        let task = self.tasks.spawn(async move {
            let turn = if is_remote { &REMOTE_TURNS } else { &LOCAL_TURNS }.acquire().await;
            let render = move || {
                let _turn = turn;
                let spec = renderer.spec(&app);
                let result = spec.as_ref().map_err(Clone::clone).and_then(|spec| match unless_moved {
                    Some(content) if !renderer.has_moved(&app, &content)? => Ok(content),
                    _ => renderer.render(&app, spec, &earlier).map(Arc::new),
                });
                Rendered { app, serial, result, settings: spec.ok().map(|spec| spec.settings) }
            };
            spawn_blocking(render).await.map_or_else(|error| Done::Fatal(error.to_string()), Done::Render)
        });
        self.rendering.running.insert(name, (serial, task));
    }

    pub(super) fn take_render(&mut self, Rendered { app, serial, result, settings }: Rendered) {
        if self.rendering.running.get(&app).is_none_or(|(running, _)| *running != serial) {
            return;
        }
        self.rendering.running.remove(&app);
        let failures = self.rendering.retries.remove(&app).map_or(0, |(_, failures)| failures);
        if result.is_err() {
            let pause = Duration::from_secs(5 << failures.min(6));
            self.rendering.retries.insert(app.clone(), (Instant::now() + pause, failures + 1));
        }
        let wish = result.map_or_else(|problem| Desired::Faulty(Box::new(problem.bounded())), Desired::Content);
        self.world.set_desired(&app, wish, settings, Timestamp::now());
        if self.rendering.running.is_empty() {
            self.rendering.running.shrink_to_fit();
            self.world.rescope_all();
        }
        self.watches.is_stale = true;
    }
}
