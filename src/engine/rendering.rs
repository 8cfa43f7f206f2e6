//! Examines commits and renders apps for the reconciler, on blocking threads.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinError, JoinSet, spawn_blocking};
use trueup_core::manifest::Digest;
use trueup_core::reconcile::{
    Event, Examination, Examined, Freshness, KnownApp, Reconciler, RenderRequest, Rendered, Unrendered,
};

use super::live_facts;
use crate::cluster::Connection;
use crate::render::{Cluster, Pool, Renderer};
use crate::source::Fetcher;

/// For all clusters. Apps that read only the repository have their own, so no slow server delays them.
static REMOTE_TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(12));
static LOCAL_TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(4));

/// What a task of the engine ends with.
pub enum Done {
    Event(Event),
    /// With the renderer for the apps that it found stale.
    Examined(Examined, Option<Arc<Renderer>>),
    Panicked(JoinError),
}

#[derive(Default)]
pub struct Rendering {
    pub offered: Option<(Arc<Cluster>, Arc<Fetcher>)>,
    /// The daemon's. Without one, each examination starts afresh.
    pub pool: Option<Pool>,
    renderer: Option<Arc<Renderer>>,
    running: HashMap<u64, AbortHandle>,
}

/// None if the app is as it is known.
fn freshness(renderer: &Renderer, known: &KnownApp) -> Option<Freshness> {
    let spec = match renderer.spec(&known.name) {
        Ok(spec) => spec,
        Err(problem) => {
            return Some(Freshness::Faulty(Unrendered {
                problem,
                inputs: renderer.inputs(&known.name, known.content.as_deref()),
            }));
        }
    };
    let is_remote = spec.sources.iter().any(|source| source.remote.is_some());
    match known.content.clone().filter(|content| renderer.is_fresh(&known.name, &spec, content)) {
        Some(content) if content.follows_a_source() => {
            Some(Freshness::Stale { unless_moved: Some(content), is_remote: true })
        }
        Some(_) if known.settings == Some(Digest::of(&spec.settings)) => None,
        Some(content) => Some(Freshness::Fresh(content, Box::new(spec.settings))),
        None => Some(Freshness::Stale { unless_moved: None, is_remote }),
    }
}

fn render(renderer: &Renderer, request: RenderRequest) -> Rendered {
    let RenderRequest { app, serial, unless_moved, earlier, .. } = request;
    let spec = renderer.spec(&app);
    let result = spec.as_ref().map_err(Clone::clone).and_then(|spec| match unless_moved {
        Some(content) if !renderer.has_moved(&app, &content)? => Ok(content),
        _ => renderer.render(&app, spec, &earlier).map(Arc::new),
    });
    let last = earlier.first().map(|it| &*it.content);
    let result = result.map_err(|problem| Unrendered { problem, inputs: renderer.inputs(&app, last) });
    Rendered { app, serial, result, settings: spec.ok().map(|spec| spec.settings) }
}

impl Rendering {
    pub fn examine(
        &self,
        examination: Examination,
        api: Arc<Connection>,
        reconciler: &Reconciler,
        tasks: &mut JoinSet<Done>,
    ) {
        let Some((cluster, fetcher)) = self.offered.clone() else { return };
        let Examination { apps, variables: known_variables, catalog, chart_owners, .. } = examination;
        let facts = Arc::new(live_facts::facts(&api, reconciler, &catalog, chart_owners));
        let pool = self.pool.clone().unwrap_or_default();
        tasks.spawn(async move {
            let (vars, variables) = live_facts::variables(&api, &catalog, &cluster).await;
            let examine = move || {
                let renderer =
                    vars.map(|vars| Arc::new(Renderer { pool, ..Renderer::new(cluster, vars, facts, fetcher) }));
                let examine_one = |known: KnownApp| match &renderer {
                    Ok(renderer) => freshness(renderer, &known).map(|freshness| (known.name, freshness)),
                    Err(problem) => Some((
                        known.name,
                        Freshness::Faulty(Unrendered { problem: problem.clone(), inputs: Digest::default() }),
                    )),
                };
                let due = apps.into_iter().filter(|known| known.is_due || variables != known_variables);
                Done::Examined(Examined { variables, apps: due.filter_map(examine_one).collect() }, renderer.ok())
            };
            spawn_blocking(examine).await.unwrap_or_else(Done::Panicked)
        });
    }

    pub fn render(&mut self, request: RenderRequest, tasks: &mut JoinSet<Done>) {
        let Some(renderer) = self.renderer.clone() else { return };
        let serial = request.serial;
        let task = tasks.spawn(async move {
            let turn = if request.is_remote { &REMOTE_TURNS } else { &LOCAL_TURNS }.acquire().await;
            // The turn ends only once its thread is free, or the next render would start another thread.
            let work = move || (Done::Event(Event::Rendered(render(&renderer, request))), turn);
            spawn_blocking(work).await.map_or_else(Done::Panicked, |(done, _)| done)
        });
        self.running.insert(serial, task);
    }

    pub fn cancel(&mut self, serial: u64) {
        self.running.remove(&serial).into_iter().for_each(|task| task.abort());
    }

    /// The poll after an examination asks for all of its renders, and a renderer holds much memory.
    pub fn drop_renderer(&mut self) {
        self.renderer = None;
        if self.running.is_empty() {
            self.running.shrink_to_fit();
        }
    }

    pub fn finish(&mut self, done: Done) -> Result<Event> {
        match done {
            Done::Event(event) => {
                if let Event::Rendered(rendered) = &event {
                    self.running.remove(&rendered.serial);
                }
                Ok(event)
            }
            Done::Examined(examined, renderer) => {
                self.renderer = renderer;
                Ok(Event::Examined(examined))
            }
            Done::Panicked(error) => Err(error).context("a render failed"),
        }
    }
}
