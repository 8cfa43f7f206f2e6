//! Examines commits and renders apps for the reconciler, on blocking threads.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinError, JoinSet, spawn_blocking};
use trueup_core::reconcile::{Event, Examination, Examined, Reconciler, RenderRequest, Rendered, Unrendered};
use trueup_core::spec::AppName;
use trueup_core::status::Reason;

use super::{freshness, live_facts};
use crate::cluster::Connection;
use crate::render::{Pool, Renderer};
use crate::repository::{Cluster, Variables};
use crate::source::Fetcher;

/// These limit concurrent renders across all clusters. Local renders have their own, so no slow server delays them.
static REMOTE_PERMITS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(12));
static LOCAL_PERMITS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(4));
/// Tenants have their own permits, so that they cannot delay the platform. The second semaphore is for apps whose last
/// fetch failed, so that servers which hang cannot take every permit.
static TENANT_PERMITS: LazyLock<[Semaphore; 2]> = LazyLock::new(|| [Semaphore::new(12), Semaphore::new(6)]);
const PERMITS_PER_TENANT: usize = 2;

/// What a task of the engine ends with.
pub enum Done {
    Event(Event),
    /// An examination's result, with the renderer for the apps that it found stale.
    Examined(Examined, Arc<Renderer>),
    Panicked(JoinError),
}

#[derive(Default)]
pub struct Rendering {
    pub offered: Option<(Arc<Cluster>, Arc<Fetcher>)>,
    /// The work that the daemon shares between renders. Without a pool, each examination starts afresh.
    pub pool: Option<Pool>,
    renderer: Option<Arc<Renderer>>,
    /// The revision and the `varsFrom` values of the last examination and its renders.
    variables: Option<(String, Arc<Variables>)>,
    running: HashMap<u64, Running>,
    /// Each tenant's own permits, by the name of its generator.
    tenant_permits: HashMap<AppName, Arc<Semaphore>>,
    failed_fetches: HashSet<AppName>,
}

struct Running {
    app: AppName,
    cluster: Arc<Cluster>,
    task: AbortHandle,
}

fn render(renderer: &Renderer, request: RenderRequest) -> Rendered {
    let RenderRequest { app, serial, unless_moved, earlier, .. } = request;
    let spec = renderer.spec(&app);
    let result = spec.as_ref().map_err(Clone::clone).and_then(|spec| match unless_moved {
        Some(content) if renderer.is_fresh(&app, spec, &content) && !renderer.has_moved(&app, spec, &content)? => {
            Ok(content)
        }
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
        let Examination { apps, variables: known_variables, catalog, chunk_owners, .. } = examination;
        let facts = Arc::new(live_facts::facts(&api, reconciler, &catalog, chunk_owners));
        let pool = self.pool.clone().unwrap_or_default();
        let variables = Arc::new(live_facts::variables(api, catalog));
        let earlier = self.variables.as_ref().filter(|(revision, _)| *revision == cluster.repository.revision);
        let earlier = earlier.map(|(_, earlier)| earlier.clone());
        // A team that pushes all the time must not restart the renders of others.
        let is_still_valid =
            |it: &&Running| !Arc::ptr_eq(&it.cluster, &cluster) && it.cluster.has_same_input(&cluster, &it.app);
        let under_way: HashSet<AppName> =
            self.running.values().filter(is_still_valid).map(|it| it.app.clone()).collect();
        tasks.spawn(async move {
            let examine = move || {
                // This waits for any read that a render has under way, so it must stay off the engine's loop.
                earlier.iter().flat_map(|it| it.objects()).for_each(|id| drop(variables.read(&id)));
                let have_changed = variables.digest() != known_variables;
                let renderer = Arc::new(Renderer { pool, ..Renderer::new(cluster, variables, facts, fetcher) });
                let due =
                    apps.into_iter().filter(|known| have_changed || known.is_due && !under_way.contains(&known.name));
                let apps =
                    due.filter_map(|known| freshness::examine(&renderer, &known).map(|it| (known.name, it))).collect();
                Done::Examined(Examined { variables: renderer.variables.digest(), apps }, renderer)
            };
            spawn_blocking(examine).await.unwrap_or_else(Done::Panicked)
        });
    }

    pub fn render(&mut self, request: RenderRequest, tasks: &mut JoinSet<Done>) {
        let Some(renderer) = self.renderer.clone() else { return };
        let (serial, app, cluster) = (request.serial, request.app.clone(), renderer.cluster.clone());
        let tenant = cluster.listed.apps.get(&app).filter(|generated| generated.trust.is_tenant());
        let own_permits = tenant.map(|generated| {
            let permits = self.tenant_permits.entry(generated.generator.clone());
            permits.or_insert_with(|| Semaphore::new(PERMITS_PER_TENANT).into()).clone()
        });
        let permits = match request.is_remote {
            _ if tenant.is_some() => &TENANT_PERMITS[usize::from(self.failed_fetches.contains(&app))],
            true => &*REMOTE_PERMITS,
            false => &*LOCAL_PERMITS,
        };
        let task = tasks.spawn(async move {
            let permit = (OptionFuture::from(own_permits.map(Semaphore::acquire_owned)).await, permits.acquire().await);
            // The permits are released only once the thread is free, or the next render would start another thread.
            let work = move || (Done::Event(Event::Rendered(render(&renderer, request))), permit);
            spawn_blocking(work).await.map_or_else(Done::Panicked, |(done, _)| done)
        });
        self.running.insert(serial, Running { app, cluster, task });
    }

    pub fn cancel(&mut self, serial: u64) {
        self.running.remove(&serial).into_iter().for_each(|running| running.task.abort());
    }

    /// Frees the renderer, which holds much memory. The poll after an examination has started all of its renders.
    pub fn drop_renderer(&mut self) {
        self.renderer = None;
        if self.running.is_empty() {
            self.running.shrink_to_fit();
            self.tenant_permits.retain(|_, permits| permits.available_permits() < PERMITS_PER_TENANT);
        }
    }

    pub fn finish(&mut self, done: Done) -> Result<Event> {
        match done {
            Done::Event(event) => {
                if let Event::Rendered(rendered) = &event {
                    self.running.remove(&rendered.serial);
                    match rendered.result.as_ref().is_err_and(|it| it.problem.reason == Reason::FetchFailed) {
                        true => self.failed_fetches.insert(rendered.app.clone()),
                        false => self.failed_fetches.remove(&rendered.app),
                    };
                }
                Ok(event)
            }
            Done::Examined(examined, renderer) => {
                self.variables = Some((renderer.cluster.repository.revision.clone(), renderer.variables.clone()));
                self.renderer = Some(renderer);
                Ok(Event::Examined(examined))
            }
            Done::Panicked(error) => Err(error).context("a render failed"),
        }
    }
}
