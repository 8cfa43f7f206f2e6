//! `diff --base`: what a change to the repository does to each cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use trueup_core::manifest::diff::unified;
use trueup_core::manifest::{Digest, Masker, ObjectId, protection};
use trueup_core::reconcile::{Action, App, AppPreview, Change, Desired, PruneTime, World, abandoned_apps};
use trueup_core::record::{Content, Role};
use trueup_core::spec::AppName;
use trueup_core::status::{Kept, Problem};

use super::desired::{desired_state, desired_state_after};
use super::render::objects_of;
use crate::cli::Ending;
use crate::cli::arguments::{Apps, Global, Offline, Repo};
use crate::cli::differences::{Difference, finish};
use crate::cluster::now;
use crate::render::{Pool, Renderer, few_at_a_time};
use crate::repository::{Cluster, Repository};

/// Every object of every app that rendered, with its app. An app that `other` has unchanged is left out.
fn declared(world: &World, other: &World, masker: &mut Masker) -> Result<BTreeMap<ObjectId, (AppName, Value)>> {
    let mut all = BTreeMap::new();
    for (app, content) in world.apps.values().filter_map(|app| Some((app, app.desired_content()?))) {
        let is_same = |it: &Arc<Content>| Arc::ptr_eq(it, content) && !content.manifests.has_secrets;
        if other.apps.get(&app.name).and_then(|it| it.desired_content()).is_some_and(is_same)
            && !is_shared(world, other, app)
        {
            continue;
        }
        let (objects, secrets) = objects_of(content)?;
        masker.merge(secrets);
        all.extend(
            objects.into_iter().map(|(index, object)| (content.entries[index].id.clone(), (app.name.clone(), object))),
        );
    }
    Ok(all)
}

/// Whether another app of either world declares one of its objects, which may then have moved.
fn is_shared(world: &World, other: &World, app: &App) -> bool {
    let entries = app.desired_content().into_iter().flat_map(|content| &content.entries);
    let mut own = entries.filter(|entry| entry.role != Role::Implied);
    own.any(|entry| [world, other].iter().any(|it| it.declarers(&entry.id).any(|name| *name != app.name)))
}

/// What can be told from an object's manifest alone of why it would be kept.
fn kept_offline(
    before: &World,
    app: &AppName,
    id: &ObjectId,
    object: &Value,
    abandoned: &BTreeSet<AppName>,
) -> Option<Kept> {
    match id.kind.as_str() {
        _ if protection(object).is_some() => Some(Kept::Annotated),
        _ if before.apps.get(app).is_some_and(|app| !app.settings().prune) => Some(Kept::PruneOff),
        _ if abandoned.contains(app) => Some(Kept::NoAppRemains),
        _ if before.apps.get(app).is_some_and(|app| app.settings().disposable) => None,
        "PersistentVolumeClaim" | "PersistentVolume" => Some(Kept::HoldsData { claims: Vec::new() }),
        _ => None,
    }
}

fn compare(before: &World, after: &mut World, head: &Cluster, is_whole: bool) -> Result<Vec<AppPreview>> {
    let (unknown, abandoned) =
        (&head.listed.unknown, abandoned_apps(before.apps.values().map(|app| &**app), &head.apps));
    // With `--app`, the apps that remain are not all here.
    let abandoned = if is_whole { abandoned } else { BTreeSet::new() };
    // A chart's random values are no change unless the chart or its values changed.
    let same_chart = |app: &App| {
        let (old, new) = (before.apps.get(&app.name)?.desired_content()?, app.desired_content()?);
        (old.chart.as_ref()?.inputs == new.chart.as_ref()?.inputs && old.trace.inputs == new.trace.inputs)
            .then(|| (app.name.clone(), old.clone()))
    };
    for (name, old) in after.apps.values().filter_map(|app| same_chart(app)).collect::<Vec<_>>() {
        after.set_desired(&name, Desired::Content(old), None, now());
    }

    let mut masker = Masker::default();
    let (mut old, new) = (declared(before, after, &mut masker)?, declared(after, before, &mut masker)?);
    let mut previews: BTreeMap<AppName, AppPreview> = BTreeMap::new();
    let mut add = |name: &AppName, fill: &mut dyn FnMut(&mut AppPreview)| {
        fill(previews.entry(name.clone()).or_insert_with(|| AppPreview { name: name.clone(), ..AppPreview::default() }))
    };
    for (id, (app, object)) in new {
        let was = old.remove(&id).map_or(Value::Null, |(_, was)| was);
        if was != object {
            let action = if was.is_null() { Action::Create } else { Action::Change };
            let mut change = Some(Change::new(action, &id, unified(was, object, &masker)));
            add(&app, &mut |preview| preview.changes.extend(change.take()));
        }
    }
    let is_unlisted = |name: &AppName| before.generated(name).is_some_and(|it| unknown.contains(&it.generator));
    let is_faulty =
        |name: &AppName| after.apps.get(name).map_or(is_unlisted(name), |app| app.desired_content().is_none());
    for (id, (app, object)) in old.iter().filter(|(_, (app, _))| !is_faulty(app)) {
        let time = if after.apps.contains_key(app) { PruneTime::OnceHealthy } else { PruneTime::AtOnce };
        let change = || {
            kept_offline(before, app, id, object, &abandoned)
                .map_or_else(|| Change::pruned(id, time), |kept| Change::kept(id, &kept))
        };
        add(app, &mut |preview| preview.changes.push(change()));
    }
    for app in after.apps.values() {
        if let Desired::Faulty(problem, _) = &app.desired {
            add(&app.name, &mut |preview| preview.problem = Some((**problem).clone()));
        }
    }
    Ok(previews.into_values().collect())
}

/// Two diffs are equal if they change the same lines, whatever stands around those.
fn essence(preview: &AppPreview) -> Digest {
    let changed =
        |diff: &str| Digest::of(&diff.lines().filter(|line| line.starts_with(['+', '-'])).collect::<Vec<_>>());
    let changes: Vec<_> =
        preview.changes.iter().map(|it| (it.action, &it.object, &it.message, changed(&it.diff))).collect();
    Digest::of(&(preview.problem.as_ref().map(Problem::sentence), changes))
}

pub fn against_base(global: &Global, repo: &Repo, apps: &Apps, base: &str, offline: &Offline) -> Result<Ending> {
    let opened = global.open(repo)?;
    let heads = opened.clusters(global.cluster_name(&opened.fetcher.config).as_deref())?;
    let repository = Repository::load(tokio::task::block_in_place(|| opened.origin.at(base))?);
    // The base may be from before a cluster, or the repository, existed.
    let earlier = |name: &str| {
        let cluster = repository.clone().and_then(|repository| repository.cluster(Some(name)));
        let is_new = repository.as_ref().is_ok_and(|repository| !repository.cluster_names().contains(&name));
        let why =
            |problem: &Problem| if is_new { format!("it has no cluster {name}") } else { problem.message.clone() };
        cluster.inspect_err(|problem| tracing::warn!("{base} is taken as empty: {}", why(problem))).ok()
    };
    let names = opened.repository.cluster_names();
    for name in repository.iter().flat_map(|it| it.cluster_names()).filter(|name| !names.contains(name)) {
        tracing::warn!("the cluster {name} has no file any more, so it will refuse this commit and keep what it runs");
    }
    let bases: Vec<_> = heads.iter().map(|head| earlier(&head.name)).collect();
    let (only, is_fleet) = (apps.on(heads.iter().chain(bases.iter().flatten()))?, heads.len() > 1);
    let disk = Pool::with_disk(&opened.fetcher.cache);
    let pools = [(); 2].map(|()| disk.renewed(heads.len()));
    let renderer = |cluster, pool: &Pool| {
        anyhow::Ok(Renderer { pool: pool.clone(), ..offline.renderer(cluster, &opened.fetcher)? })
    };
    let (mut differences, mut assumption) = (Vec::<(Digest, Difference)>::new(), None);
    let render = |(head, earlier): &(Cluster, Option<Cluster>)| {
        let earlier = earlier.clone().map(|cluster| renderer(cluster, &pools[0])).transpose()?;
        let before = earlier.as_ref().map_or_else(World::offline, |earlier| desired_state(earlier, only.as_ref()));
        let mut after = desired_state_after(
            earlier.as_ref().zip(Some(&before)),
            &renderer(head.clone(), &pools[1])?,
            only.as_ref(),
        );
        anyhow::Ok((head.name.clone(), offline.assumption(&after), compare(&before, &mut after, head, only.is_none())?))
    };
    let pairs: Vec<_> = heads.into_iter().zip(bases).collect();
    for compared in few_at_a_time(&pairs, render) {
        let (name, assumed, previews) = compared?;
        assumption = assumption.or(assumed);
        for preview in previews {
            let key = Digest::of(&(&preview.name, essence(&preview)));
            match differences.iter_mut().find(|(known, _)| *known == key) {
                Some((_, equal)) => equal.clusters.push(name.clone()),
                None => differences
                    .push((key, Difference { preview, clusters: Vec::from_iter(is_fleet.then(|| name.clone())) })),
            }
        }
    }
    assumption.into_iter().for_each(|assumption| tracing::info!("{assumption}"));
    differences.sort_by(|(_, one), (_, other)| one.preview.name.cmp(&other.preview.name));
    finish(global, differences.into_iter().map(|(_, difference)| difference).collect())
}
