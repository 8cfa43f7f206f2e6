use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use console::Style;
use serde_json::{Value, json};
use trueup_core::manifest::diff::unified;
use trueup_core::manifest::{Json, Masker, ObjectId, asks_to_stay};
use trueup_core::reconcile::{Action, AppPreview, Change, Desired, Options, PruneTime, Role, World};
use trueup_core::spec::AppName;
use trueup_core::status::{Kept, count, printable};

use super::sync::settle;
use crate::cli::arguments::{Apps, Format, Global, Offline, Repo};
use crate::cli::offline::desired::desired_state;
use crate::cli::offline::render::objects_of;
use crate::cli::output::{print, print_json};
use crate::cli::{Ending, show};
use crate::cluster::now;
use crate::engine::Engine;
use crate::render::Repository;

/// A forge takes about 65,000 characters in a comment.
const MAX_COMMENT: usize = 60_000;

pub async fn against_cluster(global: &Global, repo: &Repo, apps: &Apps) -> Result<Ending> {
    let opened = global.open(repo)?;
    let cluster = opened.repository.cluster(global.cluster_name(&opened.fetcher.config).as_deref())?;
    let options = Options { only: apps.among(cluster.apps.iter())?, ..global.engine_options(Role::Rehearsal) };
    let mut engine = Engine::start(global.connect().await?, options).await?;
    engine.offer(cluster.into(), opened.fetcher)?;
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
    finish(global, previews)
}

/// Every object of every app that rendered, with its app.
fn declared(world: &World, masker: &mut Masker) -> Result<BTreeMap<ObjectId, (AppName, Value)>> {
    let mut all = BTreeMap::new();
    for (app, content) in world.apps.values().filter_map(|app| Some((app, app.desired_content()?))) {
        let (objects, secrets) = objects_of(content)?;
        masker.merge(secrets);
        all.extend(
            objects.into_iter().map(|(index, object)| (content.entries[index].id.clone(), (app.name.clone(), object))),
        );
    }
    Ok(all)
}

/// What can be told from an object's manifest alone of why it would be kept.
fn kept_offline(before: &World, app: &AppName, id: &ObjectId, object: &Value) -> Option<Kept> {
    match id.kind.as_str() {
        _ if asks_to_stay(object) => Some(Kept::Annotated),
        _ if before.apps.get(app).is_some_and(|app| !app.settings().prune) => Some(Kept::PruneOff),
        "PersistentVolumeClaim" | "PersistentVolume" => Some(Kept::HoldsData { claims: Vec::new() }),
        _ => None,
    }
}

pub fn against_base(global: &Global, repo: &Repo, apps: &Apps, base: &str, offline: &Offline) -> Result<Ending> {
    let opened = global.open(repo)?;
    let head = opened.repository.cluster(global.cluster_name(&opened.fetcher.config).as_deref())?;
    let checkout = tokio::task::block_in_place(|| opened.origin.at(base))?;
    // The base may be from before this cluster, or the repository, existed.
    let earlier = Repository::load(checkout).and_then(|repository| repository.cluster(Some(&head.name)));
    let earlier = earlier.inspect_err(|problem| tracing::warn!("{base} is taken as empty: {}", problem.message)).ok();
    let only = apps.among(head.apps.iter().chain(earlier.iter().flat_map(|cluster| &cluster.apps)))?;
    let renderer = offline.renderer(head, &opened.fetcher)?;
    let before = match earlier {
        Some(cluster) => desired_state(&offline.renderer(cluster, &opened.fetcher)?, only.as_ref()),
        None => desired_state(&renderer, Some(&Default::default())),
    };
    let mut after = desired_state(&renderer, only.as_ref());
    // A chart's random values are no change unless the chart or its values changed.
    let same_chart = |app: &trueup_core::reconcile::App| {
        let (old, new) = (before.apps.get(&app.name)?.desired_content()?, app.desired_content()?);
        (old.chart.as_ref()?.inputs == new.chart.as_ref()?.inputs && old.trace.inputs == new.trace.inputs)
            .then(|| (app.name.clone(), old.clone()))
    };
    for (name, old) in after.apps.values().filter_map(|app| same_chart(app)).collect::<Vec<_>>() {
        after.set_desired(&name, Desired::Content(old), None, now());
    }
    offline.assumption(&after).into_iter().for_each(|assumption| tracing::info!("{assumption}"));

    let mut masker = Masker::default();
    let (mut old, new) = (declared(&before, &mut masker)?, declared(&after, &mut masker)?);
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
    let is_faulty = |name: &AppName| after.apps.get(name).is_some_and(|app| app.desired_content().is_none());
    for (id, (app, object)) in old.iter().filter(|(_, (app, _))| !is_faulty(app)) {
        let time = if after.apps.contains_key(app) { PruneTime::OnceHealthy } else { PruneTime::AtOnce };
        let change = || {
            kept_offline(&before, app, id, object)
                .map_or_else(|| Change::pruned(id, time), |kept| Change::kept(id, &kept))
        };
        add(app, &mut |preview| preview.changes.push(change()));
    }
    for app in after.apps.values() {
        if let Desired::Faulty(problem, _) = &app.desired {
            add(&app.name, &mut |preview| preview.problem = Some((**problem).clone()));
        }
    }
    finish(global, previews.into_values().collect())
}

fn title(change: &Change) -> String {
    let note = change.message.as_ref().map(|message| format!(" ({message})")).unwrap_or_default();
    printable(&format!("{} {}{note}", json!(change.action).text(""), change.object.replacen('/', " ", 1)))
}

fn summary<'a>(changes: impl Iterator<Item = &'a Change> + Clone) -> String {
    let actions = [Action::Create, Action::Change, Action::Recreate, Action::Prune, Action::Keep];
    let counts =
        actions.iter().map(|action| (changes.clone().filter(|change| change.action == *action).count(), action));
    let parts: Vec<_> = counts
        .filter(|(number, _)| *number > 0)
        .map(|(number, action)| format!("{number} to {}", json!(action).text("")))
        .collect();
    if parts.is_empty() { "no changes".into() } else { parts.join(", ") }
}

fn as_text(preview: &AppPreview) -> String {
    let mut text = preview.problem.as_ref().map_or_else(
        || format!("{}\n", console::style(&preview.name).bold()),
        |problem| show::fault(&preview.name, problem),
    );
    for change in &preview.changes {
        let _ = writeln!(text, "  {}", console::style(title(change)).bold());
        for line in printable(&change.diff).lines() {
            let colour = match line.bytes().next() {
                Some(b'+') => Style::new().green(),
                Some(b'-') => Style::new().red(),
                _ => Style::new().dim(),
            };
            let _ = writeln!(text, "    {}", colour.apply_to(line));
        }
    }
    text.extend(
        preview
            .warnings
            .iter()
            .map(|warning| format!("  {} {}\n", console::style("warning:").yellow(), printable(warning))),
    );
    text + "\n"
}

/// All that users wrote goes inside a fence longer than any in it, so it stays text.
fn as_markdown(preview: &AppPreview, room: usize) -> String {
    let problem = preview.problem.iter().map(|problem| format!("- {}: {problem}\n", problem.reason));
    let warnings = preview.warnings.iter().map(|warning| format!("! {warning}\n"));
    let whole = preview.changes.iter().map(|change| change.diff.len()).sum::<usize>() < room;
    let changes =
        preview.changes.iter().map(|change| format!("# {}\n{}", title(change), if whole { &change.diff } else { "" }));
    let mut body = printable(&problem.chain(warnings).chain(changes).collect::<String>());
    if !whole {
        body.truncate(body.floor_char_boundary(room.max(200)));
        body += "\n# Too long to show here; run `trueup diff` for all of it.\n";
    }
    let fence = "`".repeat(body.split(|character| character != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let (name, state) = (
        maud::html!((&*preview.name)).into_string(),
        if preview.problem.is_some() { "blocked".into() } else { summary(preview.changes.iter()) },
    );
    format!(
        "<details{}><summary><b>{name}</b>: {state}</summary>\n\n{fence}diff\n{body}{fence}\n\n</details>\n\n",
        if body.len() < 3000 { " open" } else { "" }
    )
}

fn finish(global: &Global, mut previews: Vec<AppPreview>) -> Result<Ending> {
    for unchanged in previews.extract_if(.., |preview| preview.problem.is_none() && preview.changes.is_empty()) {
        unchanged.warnings.iter().for_each(|warning| tracing::warn!("{}: {warning}", unchanged.name));
    }
    let blocked = previews.iter().filter(|preview| preview.problem.is_some()).count();
    let total = summary(previews.iter().flat_map(|preview| &preview.changes))
        + &if blocked > 0 { format!("; {} blocked", count(blocked, "app")) } else { String::new() };
    match global.output {
        Format::Json => print_json(&json!({"apps": previews})),
        Format::Markdown => {
            let sections: String =
                previews.iter().map(|preview| as_markdown(preview, MAX_COMMENT / previews.len())).collect();
            print(&format!("**trueup diff**: {total}\n\n{sections}"))
        }
        _ => print(&format!("{}{total}\n", previews.iter().map(as_text).collect::<String>())),
    }?;
    Ok(Ending::of(previews.is_empty()))
}
