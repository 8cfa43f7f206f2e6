use anyhow::Result;
use serde_json::Value;
use trueup_core::manifest::diff::unified;
use trueup_core::reconcile::{AppPreview, Options, Role};

use super::sync::settle;
use crate::cli::Ending;
use crate::cli::arguments::{Apps, Global, Repo};
use crate::cli::differences::{Difference, finish};
use crate::cli::offline::render::objects_of;
use crate::cluster::now;
use crate::engine::Engine;

pub async fn against_cluster(global: &Global, repo: &Repo, apps: &Apps) -> Result<Ending> {
    let (_, previews) = rehearse(global, repo, apps).await?;
    finish(global, previews.into_iter().map(|preview| Difference { preview, clusters: Vec::new() }).collect())
}

/// What a sync would do to each app, and the engine that has found that out.
pub async fn rehearse(global: &Global, repo: &Repo, apps: &Apps) -> Result<(Engine, Vec<AppPreview>)> {
    let opened = global.open(repo)?;
    let cluster = opened.cluster(global)?;
    let options = Options { only: apps.on([&cluster])?, ..global.engine_options(Role::Rehearsal) };
    let mut engine = Engine::start(global.connect().await?, options).await?;
    engine.offer(cluster.into(), opened.fetcher, None)?;
    settle(global, &mut engine).await?;
    let mut previews = Vec::new();
    for (app, mut preview) in engine.reconciler.preview(now()) {
        if let Some(content) =
            app.desired_content().filter(|_| preview.changes.iter().any(|change| change.unchecked.is_some()))
        {
            let (mut objects, masker) = objects_of(content)?;
            for change in &mut preview.changes {
                let object = objects.iter_mut().find(|(index, _)| Some(*index) == change.unchecked);
                object.into_iter().for_each(|(_, object)| change.diff = unified(Value::Null, object.take(), &masker));
            }
        }
        previews.push(preview);
    }
    Ok((engine, previews))
}
