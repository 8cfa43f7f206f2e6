use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::Result;
use console::style;
use serde_json::json;
use trueup_core::manifest::Digest;
use trueup_core::reconcile::{App, Desired, World};
use trueup_core::spec::{AppName, Warning, WarningCode};
use trueup_core::status::{Problem, count, one_line};

use super::desired::desired_state;
use crate::cli::arguments::{Apps, Global, Offline, Repo};
use crate::cli::output::{print, print_json};
use crate::cli::{Ending, show};
use crate::render::{Pool, Renderer, in_parallel};
use crate::repository::{Cluster, Fleet};
use crate::source::locked;

fn is_floating(image: &str) -> bool {
    let tag = image.rsplit('/').next().and_then(|name| name.split_once(':')).map(|(_, tag)| tag);
    !image.contains('@')
        && tag.is_none_or(|tag| ["latest", "main", "master", "stable", "edge", "nightly", "dev"].contains(&tag))
}

fn faults_of(world: &World, app: &App) -> Vec<Problem> {
    let unrendered = if let Desired::Faulty(problem, _) = &app.desired { Some((**problem).clone()) } else { None };
    let contested = app
        .desired_content()
        .into_iter()
        .flat_map(|content| &content.entries)
        .filter_map(|entry| world.ownership_problem(app, entry));
    unrendered.into_iter().chain(world.cycle_problem(app)).chain(contested).collect()
}

/// `repeated` has the charts and values that have been rendered twice already, for this cluster or another.
fn warnings_of(renderer: &Renderer, app: &App, repeated: &Mutex<BTreeSet<Digest>>) -> Vec<Warning> {
    let Some((content, spec)) = app.desired_content().zip(renderer.spec(&app.name).ok()) else { return Vec::new() };
    let floating: BTreeSet<_> = content.images.values().filter(|image| is_floating(image)).collect();
    let mut warnings: Vec<Warning> = content.warnings.iter().filter_map(|text| Warning::parse(text)).collect();
    let floats = |image| {
        WarningCode::FloatingImage
            .with(format!("the image {image} floats; give it a version, or pin it under `images`"))
    };
    warnings.extend(floating.into_iter().map(floats));
    let chart = content.chart.as_ref().filter(|chart| {
        renderer.may_vary(&app.name) && locked(repeated).insert(Digest::of(&(&app.name, chart.inputs)))
    });
    if chart
        .and_then(|_| renderer.render(&app.name, &spec, &[]).ok())
        .is_some_and(|again| again.digest != content.digest)
    {
        let message =
            "its chart's output is random; trueup keeps the generated values until the chart or its values change";
        warnings.push(WarningCode::RandomOutput.with(message));
    }
    warnings.retain(|warning| !spec.allowed_warnings.contains(&warning.code));
    warnings
}

/// Checks every cluster unless `--cluster` names one.
pub fn check(global: &Global, repo: &Repo, apps: &Apps, offline: &Offline) -> Result<Ending> {
    let opened = global.open(repo)?;
    let clusters: Vec<Cluster> =
        opened.clusters(global.cluster.as_deref())?.iter().map(Cluster::with_examples).collect();
    let (only, is_fleet, pool) =
        (apps.on(&clusters)?, clusters.len() > 1, Pool::with_disk(&opened.fetcher.cache).renewed(clusters.len()));
    let (mut faults, mut warnings) = (Vec::<(AppName, Problem)>::new(), BTreeSet::new());
    let (mut apps, mut assumption, repeated) = (BTreeSet::new(), None, Mutex::default());
    let (mut idle, variables) = (BTreeSet::new(), offline.variables()?);
    let fleet = LazyCell::new(|| Fleet::new(&opened.repository, &variables));
    for cluster in clusters {
        let renderer = Renderer { pool: pool.clone(), ..offline.renderer(cluster, &opened.fetcher)? };
        let (name, world) = (&renderer.cluster.name, desired_state(&renderer, only.as_ref()));
        let all: Vec<&App> = world.apps.values().map(|app| &**app).collect();
        for (app, found) in all.iter().zip(in_parallel(&all, |app| warnings_of(&renderer, app, &repeated))) {
            warnings.extend(found.iter().map(|it| (app.name.clone(), it.code.with(one_line(&it.message, 500)))));
            let after =
                app.settings().gates.after.as_ref().and_then(|_| fleet.check_after(&renderer.cluster, &app.name));
            for problem in faults_of(&world, app).into_iter().chain(after) {
                let is_known =
                    faults.iter().any(|(other, known)| *other == app.name && known.sentence() == problem.sentence());
                let place = is_fleet.then(|| format!("first found on the cluster {name}"));
                faults.extend((!is_known).then(|| (app.name.clone(), problem.with_evidence(place))));
            }
        }
        let listed = &renderer.cluster.listed;
        idle.extend(listed.all.iter().filter(|name| !listed.apps.values().any(|it| it.generator == **name)).cloned());
        assumption = assumption.or(offline.assumption(&world));
        apps.extend(world.apps.into_keys());
    }
    idle.iter().for_each(|name| tracing::warn!("the generator {name} makes no app on some cluster; check its `each`"));
    assumption.into_iter().for_each(|assumption| tracing::info!("{assumption}"));
    if global.is_json() {
        let faults: Vec<_> = faults.iter().map(|(app, problem)| problem.to_json_for(app)).collect();
        let warnings: Vec<_> =
            warnings.iter().map(|(app, it)| json!({"app": app, "message": it.message, "code": it.code})).collect();
        print_json(&json!({"faults": faults, "warnings": warnings}))?;
    } else {
        warnings.iter().try_for_each(|(app, message)| print(&format!("{} {app}: {message}\n", style("!").yellow())))?;
        faults.iter().try_for_each(|(app, problem)| print(&show::fault(app, problem)))?;
        print(&format!(
            "{} checked: {}, {}\n",
            count(apps.len(), "app"),
            count(faults.len(), "fault"),
            count(warnings.len(), "warning")
        ))?;
    }
    Ok(Ending::of(faults.is_empty()))
}
