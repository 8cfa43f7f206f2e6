//! `lock`, `update` and `vendor`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use console::style;
use serde::Serialize;
use serde_json::json;
use trueup_core::spec::{AppName, Lock, Pin, Warning};
use trueup_core::status::{Problem, count, printable};

use super::desired::in_parallel;
use crate::cli::arguments::{Apps, Global, Offline, Repo};
use crate::cli::context::{Opened, read_text};
use crate::cli::output::{print, print_json};
use crate::cli::{Ending, show};
use crate::render::{Pinning, Pool};
use crate::source::Vendor;

#[derive(Serialize)]
struct Change {
    app: String,
    source: String,
    from: Option<String>,
    to: Option<String>,
}

#[derive(Default)]
pub struct Pinned {
    pub lock: Lock,
    warnings: BTreeSet<(AppName, Warning)>,
    pub faults: BTreeMap<AppName, Problem>,
}

pub fn root_of(opened: &Opened) -> Result<PathBuf> {
    opened.origin.folder().context("this command writes into the repository, so give it a folder, not a git address")
}

/// Walks the sources of every app on every cluster. `pinning` gives None for a spec to leave as it is.
pub fn pin_all(
    opened: &Opened,
    offline: &Offline,
    vendor: Option<&Vendor>,
    pinning: impl Fn(&str) -> Option<Pinning> + Sync,
) -> Result<Pinned> {
    let (old, mut pinned, pool) = (opened.repository.lock.clone()?, Pinned::default(), Pool::default());
    let mut clusters = Vec::new();
    for cluster in opened.clusters(None)? {
        let mut renderer = offline.renderer(cluster.with_examples(), &opened.fetcher)?;
        (renderer.pool, renderer.vendor) = (pool.clone(), vendor.cloned().unwrap_or(renderer.vendor));
        clusters.push(renderer);
    }
    let apps = clusters.iter().flat_map(|renderer| renderer.cluster.apps.iter().map(move |app| (renderer, app)));
    let jobs: Vec<_> = apps.map(|(renderer, app)| (renderer, app, renderer.cluster.home(app).spec)).collect();
    let results = in_parallel(&jobs, |(renderer, app, spec)| pinning(spec).map(|pinning| renderer.pins(app, pinning)));
    // A spec that is skipped, faulty or on no cluster keeps the pins that it had.
    let in_use: BTreeSet<&str> = jobs.iter().map(|(_, _, spec)| *spec).collect();
    let mut untouched: BTreeSet<&str> =
        opened.repository.apps.iter().map(|it| &**it).filter(|it| !in_use.contains(it)).collect();
    for ((_, app, spec), result) in jobs.iter().zip(results) {
        match result {
            Some(Ok((pins, warnings))) => {
                let locked = pinned.lock.apps.entry(spec.to_string()).or_default();
                for it in pins
                    .iter()
                    .filter(|it| !it.followed && (Pin::of(&it.remote).is_none() || it.pin.verified.is_some()))
                {
                    locked.entry(it.remote.to_string()).or_insert_with(|| it.pin.clone()).add_marks(&it.pin);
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
        untouched.contains(app.as_str()) || !pinned.faults.is_empty() && !opened.repository.apps.contains(app.as_str())
    };
    for (app, pins) in old.apps.into_iter().filter(|(app, _)| is_kept(app)).collect::<Vec<_>>() {
        pinned.lock.apps.entry(app).or_default().extend(pins);
    }
    pinned.lock.apps.retain(|_, pins| !pins.is_empty());
    Ok(pinned)
}

/// In one step, so that an interruption leaves the old file or the new.
pub fn replace_file(file: &Path, text: &str) -> Result<()> {
    let write = || {
        let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let mut new = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
            .tempfile_in(folder)?;
        new.write_all(text.as_bytes())?;
        anyhow::Ok(new.persist(file).map(drop)?)
    };
    write().with_context(|| format!("{} cannot be written", file.display()))
}

fn changes(old: &Lock, new: &Lock) -> Vec<Change> {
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

/// Writes the lock if it has changed, and says what did.
pub fn write_and_report(global: &Global, opened: &Opened, pinned: &Pinned) -> Result<Ending> {
    let changes = changes(opened.repository.lock.as_ref().map_err(Clone::clone)?, &pinned.lock);
    if !changes.is_empty() {
        replace_file(&root_of(opened)?.join(Lock::FILE), &pinned.lock.to_text())?;
    }
    if global.is_json() {
        let warnings: Vec<_> = pinned
            .warnings
            .iter()
            .map(|(app, it)| json!({"app": app, "message": it.message, "code": it.code}))
            .collect();
        print_json(&json!({"changes": changes, "warnings": warnings, "faults": faults_json(pinned)}))?;
    } else {
        for Change { app, source, from, to } in &changes {
            print(&printable(&format!(
                "{app}: {source}  {} → {}\n",
                from.as_deref().unwrap_or("unpinned"),
                to.as_deref().unwrap_or("removed")
            )))?;
        }
        pinned.warnings.iter().try_for_each(|(app, message)| {
            print(&format!("{} {app}: {}\n", style("!").yellow(), printable(&message.to_string())))
        })?;
        pinned.faults.iter().try_for_each(|(app, problem)| print(&show::fault(app, problem)))?;
        if changes.is_empty() && pinned.faults.is_empty() {
            print("Every source is pinned, and no pin has moved.\n")?;
        }
    }
    Ok(Ending::of(pinned.faults.is_empty()))
}

fn faults_json(pinned: &Pinned) -> Vec<serde_json::Value> {
    pinned.faults.iter().map(|(app, problem)| problem.to_json_for(app)).collect()
}

pub fn lock(global: &Global, repo: &Repo, offline: &Offline, pinning: Pinning, apps: &Apps) -> Result<Ending> {
    let mut opened = global.open(repo)?;
    let file = root_of(&opened)?.join(Lock::FILE);
    if let Some(joined) = read_text(&file).ok().as_deref().and_then(Lock::joined) {
        replace_file(&file, &joined.to_text())?;
        tracing::info!("joined both sides of the merge conflict in {}", Lock::FILE);
        opened = global.open(repo)?;
    }
    // A generator's apps share its pins.
    let clusters = opened.clusters(None)?;
    let spec_of = |app: &String| {
        clusters.iter().find(|it| it.apps.contains(app.as_str())).map_or(app.clone(), |it| it.home(app).spec.into())
    };
    let only = Apps { names: apps.names.iter().map(spec_of).collect() }.among(opened.repository.apps.iter())?;
    let pinned =
        pin_all(&opened, offline, None, |app| only.as_ref().is_none_or(|only| only.contains(app)).then_some(pinning))?;
    write_and_report(global, &opened, &pinned)
}

pub fn vendor(global: &Global, repo: &Repo, offline: &Offline) -> Result<Ending> {
    let opened = global.open(repo)?;
    let vendor = Vendor::filling(&opened.repository.tree, &root_of(&opened)?);
    let pinned = pin_all(&opened, offline, Some(&vendor), |_| Some(Pinning::Obey))?;
    // While an app is faulty, a copy that looks unused may be its only one.
    let files =
        if pinned.faults.is_empty() { vendor.sweep().context("vendor/ cannot be tidied")? } else { BTreeSet::new() };
    if global.is_json() {
        print_json(&json!({"files": files, "faults": faults_json(&pinned)}))?;
    } else if pinned.faults.is_empty() {
        print(&format!("vendor/ holds {}; commit it.\n", count(files.len(), "pinned file")))?;
    } else {
        pinned.faults.iter().try_for_each(|(app, problem)| print(&show::fault(app, problem)))?;
    }
    Ok(Ending::of(pinned.faults.is_empty()))
}
