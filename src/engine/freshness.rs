//! Finds the apps that a commit has changed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use trueup_core::manifest::Digest;
use trueup_core::reconcile::{Freshness, KnownApp, Unrendered};
use trueup_core::spec::AppName;

use crate::render::Renderer;
use crate::source::Fetcher;

/// The inputs with which each app was last found unchanged. While they stay, its spec need not be read.
#[derive(Default)]
pub struct Unchanged {
    /// A new configuration may allow other sources.
    fetcher: Weak<Fetcher>,
    apps: HashMap<AppName, Entry>,
}

struct Entry {
    inputs: Digest,
    needs: Box<[AppName]>,
}

/// Covers all that [`examine`] would read, or is None.
fn inputs(renderer: &Renderer, shared: Digest, known: &KnownApp) -> Option<Digest> {
    let (cluster, content) = (&renderer.cluster, known.content.as_ref()?);
    let (own, trace, home) = (cluster.own_inputs(&known.name)?, &content.trace, cluster.home(&known.name));
    let files: Option<Vec<_>> =
        trace.paths.iter().map(|it| Some((it, home.repository.tree.identity(it).ok()?))).collect();
    let lock = home.repository.lock.as_ref().ok();
    let pins: Vec<_> =
        trace.pins.iter().map(|it| (it, lock.map(|lock| lock.find(home.spec, &it.remote.to_string())))).collect();
    let facts = content.chart.as_ref().map(|chart| (chart.facts, renderer.facts_read_by(chart)));
    Some(Digest::of(&(shared, own, files?, format!("{pins:?}"), facts, trace.inputs, known.settings?)))
}

/// An `Ok` is for an app that is as it is known, and has what it needs.
fn examine(renderer: &Renderer, known: &KnownApp) -> Result<Vec<AppName>, Freshness> {
    // Even reading a tenant's spec may be slow, so that is left to its render.
    if renderer.cluster.is_tenant(&known.name) {
        return Err(Freshness::Stale { unless_moved: known.content.clone(), is_remote: true });
    }
    let spec = renderer.spec(&known.name).map_err(|problem| {
        Freshness::Faulty(Unrendered { problem, inputs: renderer.inputs(&known.name, known.content.as_deref()) })
    })?;
    let is_remote = spec.sources.iter().any(|source| source.remote.is_some());
    match known.content.clone().filter(|content| renderer.is_fresh(&known.name, &spec, content)) {
        Some(content) if content.follows_a_source() => {
            Err(Freshness::Stale { unless_moved: Some(content), is_remote: true })
        }
        Some(_) if known.settings == Some(Digest::of(&spec.settings)) => Ok(spec.settings.needs),
        Some(content) => Err(Freshness::Fresh(content, Box::new(spec.settings))),
        None => Err(Freshness::Stale { unless_moved: None, is_remote }),
    }
}

impl Unchanged {
    /// Leaves out each app that is as it is known.
    pub fn changes(&mut self, renderer: &Renderer, apps: impl Iterator<Item = KnownApp>) -> Vec<(AppName, Freshness)> {
        let (cluster, fetcher) = (&renderer.cluster, Arc::downgrade(&renderer.fetcher));
        if !self.fetcher.ptr_eq(&fetcher) || self.apps.len() > cluster.apps.len() {
            *self = Self { fetcher, apps: HashMap::new() };
        }
        let (shared, mut changes) = (cluster.shared_inputs(), Vec::new());
        for known in apps {
            let inputs = shared.and_then(|shared| inputs(renderer, shared, &known));
            let holds = |it: &Entry| Some(it.inputs) == inputs && it.needs.iter().all(|need| cluster.may_run(need));
            if self.apps.get(&known.name).is_some_and(holds) {
                continue;
            }
            match examine(renderer, &known) {
                Ok(needs) => self.apps.extend(inputs.map(|inputs| (known.name, Entry { inputs, needs: needs.into() }))),
                Err(freshness) => changes.push((known.name, freshness)),
            }
        }
        changes
    }
}
