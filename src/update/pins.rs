//! Pins every app's sources and images, on every cluster.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use serde::Serialize;
use trueup_core::spec::{AppName, Lock, Pin, Remote, Selector, Warning};
use trueup_core::status::Problem;

use crate::render::{Facts, Pinning, Pool, Renderer, in_parallel};
use crate::repository::{Repository, Variables};
use crate::source::{Fetcher, Outcome, Vendor};

/// What renders stand on when there is no cluster.
#[derive(Clone)]
pub struct Pinner {
    pub fetcher: Arc<Fetcher>,
    pub variables: Arc<Variables>,
    pub facts: Arc<Facts>,
    /// Servers are asked each question once.
    pub pool: Pool,
}

impl Pinner {
    /// One for each cluster.
    pub fn renderers(&self, repository: &Arc<Repository>) -> Outcome<Vec<Renderer>> {
        let renderer = |name: &str| {
            let cluster = repository.cluster(Some(name))?.with_examples();
            Ok(Renderer {
                pool: self.pool.clone(),
                ..Renderer::new(cluster.into(), self.variables.clone(), self.facts.clone(), self.fetcher.clone())
            })
        };
        repository.cluster_names().into_iter().map(renderer).collect()
    }

    /// The newest version of what `remote` names, if its range leaves that out.
    pub fn beyond(&self, remote: &Remote, pin: &Pin) -> Option<String> {
        let any = match remote.clone() {
            Remote::Chart { location, .. } => Remote::Chart { location, version: "*".into() },
            Remote::Image { name, selector: Selector::Version(_) } => {
                Remote::Image { name, selector: Selector::Version("*".into()) }
            }
            _ => return None,
        };
        let version = |remote| self.fetcher.version(remote, &self.pool.round).ok().flatten();
        version(&any).filter(|newest| any.is_lower(&pin.label(), newest) && version(remote).as_ref() != Some(newest))
    }
}

#[derive(Serialize)]
pub struct Change {
    pub app: String,
    pub source: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Default)]
pub struct Pinned {
    pub lock: Lock,
    /// What the pins are of.
    pub remotes: HashSet<Remote>,
    pub warnings: BTreeSet<(AppName, Warning)>,
    pub faults: BTreeMap<AppName, Problem>,
}

/// Walks the sources of every app on every cluster. `pinning` gives None for a spec to leave as it is.
pub fn pin_all(
    pinner: &Pinner,
    repository: &Arc<Repository>,
    vendor: Option<&Vendor>,
    pinning: impl Fn(&str) -> Option<Pinning> + Sync,
) -> Outcome<Pinned> {
    let (old, mut pinned, mut clusters) = (repository.lock.clone()?, Pinned::default(), pinner.renderers(repository)?);
    clusters.iter_mut().for_each(|renderer| renderer.vendor = vendor.unwrap_or(&renderer.vendor).clone());
    let apps = clusters.iter().flat_map(|renderer| renderer.cluster.apps.iter().map(move |app| (renderer, app)));
    let jobs: Vec<_> = apps.map(|(renderer, app)| (renderer, app, renderer.cluster.home(app).spec)).collect();
    let results = in_parallel(&jobs, |(renderer, app, spec)| pinning(spec).map(|pinning| renderer.pins(app, pinning)));
    // A spec that is skipped, faulty or on no cluster keeps the pins that it had.
    let in_use: BTreeSet<&str> = jobs.iter().map(|(_, _, spec)| *spec).collect();
    let mut untouched: BTreeSet<&str> =
        repository.apps.iter().map(|it| &**it).filter(|it| !in_use.contains(it)).collect();
    for ((_, app, spec), result) in jobs.iter().zip(results) {
        match result {
            Some(Ok((pins, warnings))) => {
                let locked = pinned.lock.apps.entry(spec.to_string()).or_default();
                for it in pins
                    .iter()
                    .filter(|it| !it.followed && (Pin::of(&it.remote).is_none() || it.pin.verified.is_some()))
                {
                    let key = it.remote.to_string();
                    // Of the clusters that share a pin, only some may say `update: auto`.
                    let is_old = |pin: &Pin| old.find(spec, &key).is_some_and(|old| old.digest == pin.digest);
                    let pin = locked.entry(key.clone()).or_insert_with(|| it.pin.clone());
                    if pin.digest == it.pin.digest {
                        pin.add_marks(&it.pin);
                    } else if is_old(pin) {
                        pin.clone_from(&it.pin);
                    }
                    pinned.remotes.insert(it.remote.clone());
                }
                pinned.warnings.extend(warnings.into_iter().map(|warning| ((*app).clone(), warning)));
            }
            other => {
                pinned.faults.extend(other.and_then(Result::err).map(|problem| ((*app).clone(), problem.bounded())));
                untouched.insert(spec);
            }
        }
    }
    let is_kept = |app: &String| {
        untouched.contains(app.as_str()) || !pinned.faults.is_empty() && !repository.apps.contains(app.as_str())
    };
    for (app, pins) in old.apps.into_iter().filter(|(app, _)| is_kept(app)).collect::<Vec<_>>() {
        pinned.lock.apps.entry(app).or_default().extend(pins);
    }
    pinned.lock.apps.retain(|_, pins| !pins.is_empty());
    Ok(pinned)
}

pub fn changes(old: &Lock, new: &Lock) -> Vec<Change> {
    let (mut changes, none) = (Vec::new(), BTreeMap::new());
    for app in old.apps.keys().chain(new.apps.keys()).collect::<BTreeSet<_>>() {
        let (before, after) = (old.apps.get(app).unwrap_or(&none), new.apps.get(app).unwrap_or(&none));
        for source in before
            .keys()
            .chain(after.keys())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter(|source| before.get(*source) != after.get(*source))
        {
            changes.push(Change {
                app: app.clone(),
                source: source.clone(),
                from: before.get(source).map(Pin::label),
                to: after.get(source).map(Pin::label),
            });
        }
    }
    changes
}
