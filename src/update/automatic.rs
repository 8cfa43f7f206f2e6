//! Which of the pins that say `update: auto` may move now.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use trueup_core::reconcile::PeerRead;
use trueup_core::spec::{AppName, AppSpec, Image, Lock, Pin};

use super::pins::{Pinned, Pinner, pin_all};
use crate::engine::peers::Peers;
use crate::render::{Pinning, Renderer, in_parallel};
use crate::repository::Repository;
use crate::source::{Checkout, Origin, Outcome};

/// Where to learn that a soak has ended early.
pub struct Soaks {
    pub peers: Peers,
    pub namespace: String,
}

struct Automatic<'a> {
    renderer: &'a Renderer,
    app: &'a AppName,
    spec: AppSpec,
}

impl Automatic<'_> {
    /// The name of its entry in the lock.
    fn entry(&self) -> &str {
        self.renderer.cluster.home(self.app).spec
    }

    /// How long after a commit its cluster may still wait for that to prove itself elsewhere.
    fn longest_wait(&self) -> Option<Duration> {
        let settings = &self.spec.settings;
        settings.gates.earlier_clusters(&self.renderer.cluster.name).next()?;
        Some(settings.gates.after.as_ref()?.soak.0 + settings.timeout)
    }

    /// Whether the cluster's records say that nothing of this commit waits there.
    fn is_through(&self, soaks: &Soaks) -> bool {
        let (cluster, config) = (&self.renderer.cluster, &self.renderer.fetcher.config);
        let read = PeerRead {
            cluster: cluster.name.clone(),
            namespace: soaks.namespace.clone(),
            apps: vec![self.app.clone()],
        };
        tokio::runtime::Handle::current().block_on(soaks.peers.read(config, read)).is_ok_and(|records| {
            records.cluster.accounted.values().flatten().any(|stamp| stamp.commit == cluster.repository.revision)
                && records.apps.values().flatten().all(|record| record.waiting.is_none())
        })
    }
}

fn apps(renderers: &[Renderer]) -> Vec<Automatic<'_>> {
    let all = renderers.iter().flat_map(|renderer| renderer.cluster.apps.iter().map(move |app| (renderer, app)));
    all.filter_map(|(renderer, app)| Some(Automatic { renderer, app, spec: renderer.spec_for_pins(app).ok()? }))
        .collect()
}

/// A version never goes down by itself, so one that has been there before was taken back by a person. A tag or a ref may
/// be pointed back by its publisher, so there the lock must have returned to `old`. `history` has the newest first.
fn was_reverted(history: &[&Pin], old: &Pin, new: &Pin) -> bool {
    if new.version != old.version {
        return history.iter().any(|earlier| earlier.version == new.version);
    }
    let Some(last_held) = history.iter().position(|earlier| earlier.digest == new.digest) else { return false };
    history[last_held..].iter().any(|earlier| earlier.digest == old.digest)
}

/// An app that has no pin of its own yet borrows another's, and must not move with that.
fn borrowed_pins(all: &[Automatic], old: &Lock, is_moving: impl Fn(&str) -> bool) -> Vec<(String, String, Pin)> {
    let borrowed = |it: &Automatic| {
        let remotes = it.spec.sources.iter().filter(|source| !source.follow).filter_map(|source| source.remote.clone());
        let keys = remotes.chain(it.spec.images.iter().filter_map(Image::remote)).map(|remote| remote.to_string());
        let lacked = keys.filter(|key| old.apps.get(it.entry()).is_none_or(|own| !own.contains_key(key)));
        lacked
            .filter_map(|key| Some((it.entry().to_owned(), key.clone(), old.find(it.entry(), &key)?.clone())))
            .collect::<Vec<_>>()
    };
    all.iter().filter(|it| !is_moving(it.entry())).flat_map(borrowed).collect()
}

pub fn with_lock(checkout: &Checkout, lock: &Lock) -> Outcome<Arc<Repository>> {
    let mut repository = Repository::load(checkout.clone())?;
    Arc::get_mut(&mut repository).into_iter().for_each(|repository| repository.lock = Ok(lock.clone()));
    Ok(repository)
}

/// The lock with the pins that may move, and the faults that keep others where they are.
pub fn moves(
    pinner: &Pinner,
    origin: &Origin,
    checkout: &Checkout,
    soaks: &Soaks,
    only: Option<&BTreeSet<AppName>>,
) -> Outcome<Pinned> {
    let repository = Repository::load(checkout.clone())?;
    let (old, renderers) = (repository.lock.clone()?, pinner.renderers(&repository)?);
    let all = apps(&renderers);
    let is_chosen =
        |it: &&Automatic| it.spec.has_automatic_updates() && only.is_none_or(|only| only.contains(it.entry()));
    let chosen: BTreeSet<&str> = all.iter().filter(is_chosen).map(Automatic::entry).collect();
    let mut pinned = pin_all(pinner, &repository, None, |entry| chosen.contains(entry).then_some(Pinning::Auto))?;
    let mut moved: BTreeMap<String, _> = std::mem::replace(&mut pinned.lock, old.clone()).apps;
    let is_new = |entry: &str, key: &String, pin: &Pin| old.find(entry, key).is_none_or(|old| old.digest != pin.digest);
    moved.retain(|entry, pins| pins.iter().any(|(key, pin)| is_new(entry, key, pin)));
    if moved.is_empty() {
        return Ok(pinned);
    }
    let parsed = |(at, text): (Timestamp, String)| Some((at, Lock::parse(&text).ok()?));
    let pins = moved.iter().flat_map(|(entry, pins)| pins.iter().filter(|(key, pin)| is_new(entry, key, pin)));
    let digests: Vec<&str> = pins.map(|(_, pin)| &*pin.digest).collect();
    let history: Vec<(Timestamp, Lock)> =
        origin.lock_history(&checkout.revision, &digests)?.into_iter().filter_map(parsed).collect();
    for (entry, pins) in &mut moved {
        let mut has_reverted = false;
        for (key, pin) in pins.iter_mut() {
            let Some(known) = old.find(entry, key).filter(|known| known.digest != pin.digest) else { continue };
            // An entry that has left the lock may be this app's, under an earlier name.
            let entries = history.iter().flat_map(|(_, lock)| &lock.apps);
            let own = entries.filter(|(name, _)| *name == entry || !old.apps.contains_key(*name));
            if was_reverted(&own.filter_map(|(_, pins)| pins.get(key)).collect::<Vec<_>>(), known, pin) {
                tracing::info!("{entry}: {key} stays, as {} has been reverted", pin.label());
                pin.clone_from(known);
                has_reverted = true;
            }
        }
        // The version that stays needs what it led to.
        for (key, pin) in old.apps.get(entry).into_iter().flatten().filter(|_| has_reverted) {
            pins.entry(key.clone()).or_insert_with(|| pin.clone());
        }
    }
    let is_soaking = |it: &&Automatic| {
        let same = history.iter().take_while(|(_, lock)| lock.apps.get(it.entry()) == old.apps.get(it.entry()));
        let age = same.last().map(|(at, _)| Timestamp::now().duration_since(*at).unsigned_abs());
        moved.contains_key(it.entry())
            && it.longest_wait().zip(age).is_some_and(|(wait, age)| age < wait)
            && !it.is_through(soaks)
    };
    let soaking: BTreeSet<&str> = all.iter().filter(is_soaking).map(Automatic::entry).collect();
    // Only what a reverted version led to may be left, such as the dependencies of a chart.
    let has_moved = |entry: &str, key: &String, pin: &Pin| old.find(entry, key).is_some() && is_new(entry, key, pin);
    moved.retain(|entry, pins| !soaking.contains(&**entry) && pins.iter().any(|(key, pin)| has_moved(entry, key, pin)));
    pinned.lock.apps.extend(moved.clone());

    let renderers = pinner.renderers(&with_lock(checkout, &pinned.lock)?)?;
    let changed: Vec<Automatic> = apps(&renderers).into_iter().filter(|it| moved.contains_key(it.entry())).collect();
    let faults = in_parallel(&changed, |it| {
        // What only the cluster knows is no fault of the new pins.
        let spec = AppSpec { vars: it.spec.vars.clone().with_placeholders(), ..it.spec.clone() };
        it.renderer.render(it.app, &spec, &[]).err()
    });
    for (it, problem) in changed.iter().zip(faults).filter_map(|(it, fault)| Some((it, fault?))) {
        pinned.faults.insert(it.app.clone(), problem.with_evidence(["so its pins stay where they are"]).bounded());
        pinned.lock.apps.remove(it.entry());
        pinned.lock.apps.extend(old.apps.get(it.entry()).map(|pins| (it.entry().to_owned(), pins.clone())));
    }
    if pinned.lock != old {
        for (entry, key, pin) in borrowed_pins(&all, &old, |entry| pinned.lock.apps.get(entry) != old.apps.get(entry)) {
            pinned.lock.apps.entry(entry).or_default().insert(key, pin);
        }
    }
    Ok(pinned)
}
