use std::collections::BTreeSet;

use anyhow::Result;
use console::style;
use serde_json::json;
use trueup_core::reconcile::{App, Desired, World};
use trueup_core::spec::AppName;
use trueup_core::status::{Problem, count, one_line};

use super::desired::{desired_state, in_parallel};
use crate::cli::arguments::{Global, Offline, Repo};
use crate::cli::output::{print, print_json};
use crate::cli::{Ending, show};
use crate::render::Renderer;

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

fn warnings_of(renderer: &Renderer, app: &App) -> Vec<String> {
    let Some(content) = app.desired_content() else { return Vec::new() };
    let floating: BTreeSet<&String> = content.images.values().filter(|image| is_floating(image)).collect();
    let mut warnings = content.warnings.clone();
    warnings.extend(floating.iter().map(|image| format!("the image {image} floats; give it a version or a digest")));
    let again =
        content.chart.as_ref().and_then(|_| renderer.render(&app.name, &renderer.spec(&app.name).ok()?, &[]).ok());
    if again.is_some_and(|again| again.digest != content.digest) {
        warnings.push(
            "its chart's output is random; trueup keeps the generated values until the chart or its values change"
                .into(),
        );
    }
    warnings
}

/// Checks every cluster unless `--cluster` names one.
pub fn check(global: &Global, repo: &Repo, offline: &Offline) -> Result<Ending> {
    let opened = global.open(repo)?;
    let names = global.cluster.as_deref().map_or_else(|| opened.repository.cluster_names(), |name| vec![name]);
    let (mut faults, mut warnings) = (Vec::<(AppName, Problem)>::new(), BTreeSet::new());
    let (mut apps, mut assumption) = (BTreeSet::new(), None);
    for name in &names {
        let renderer = offline.renderer(opened.repository.cluster(Some(name))?, &opened.fetcher)?;
        let world = desired_state(&renderer, None);
        let all: Vec<&App> = world.apps.values().map(|app| &**app).collect();
        for (app, found) in all.iter().zip(in_parallel(&all, |app| warnings_of(&renderer, app))) {
            warnings.extend(found.iter().map(|warning| (app.name.clone(), one_line(warning, 500))));
            for problem in faults_of(&world, app) {
                let is_known =
                    faults.iter().any(|(other, known)| *other == app.name && known.sentence() == problem.sentence());
                let place = (names.len() > 1).then(|| format!("first found on the cluster {name}"));
                faults.extend((!is_known).then(|| (app.name.clone(), problem.with_evidence(place))));
            }
        }
        assumption = assumption.or(offline.assumption(&world));
        apps.extend(world.apps.into_keys());
    }
    assumption.into_iter().for_each(|assumption| tracing::info!("{assumption}"));
    if global.is_json() {
        let faults: Vec<_> = faults.iter().map(|(app, problem)| problem.to_json_for(app)).collect();
        let warnings: Vec<_> = warnings.iter().map(|(app, message)| json!({"app": app, "message": message})).collect();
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
