//! `lock`, `update` and `vendor`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use console::style;
use serde_json::json;
use trueup_core::spec::{AppName, Lock};
use trueup_core::status::{count, printable};

use crate::cli::arguments::{Apps, Global, Offline, Repo, Updating};
use crate::cli::context::{Opened, read_text};
use crate::cli::output::{print, print_json};
use crate::cli::{Ending, show};
use crate::engine::peers::Peers;
use crate::render::Pinning;
use crate::source::{Fetcher, Origin, Vendor, work_tree};
use crate::update::{Pinned, Soaks, changes, moves, pin_all, push_moves};

pub fn root_of(opened: &Opened) -> Result<PathBuf> {
    opened.origin.folder().context("this command writes into the repository, so give it a folder, not a git address")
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

/// Writes the lock if it has changed, and says what did. `newer` has the versions that ranges leave out.
pub fn write_and_report(global: &Global, opened: &Opened, pinned: &Pinned, newer: &[Newer]) -> Result<Ending> {
    let old = opened.repository.lock.as_ref().map_err(Clone::clone)?;
    if !changes(old, &pinned.lock).is_empty() {
        replace_file(&root_of(opened)?.join(Lock::FILE), &pinned.lock.to_text())?;
    }
    report(global, old, pinned, newer)
}

#[derive(serde::Serialize)]
pub struct Newer {
    app: String,
    source: String,
    version: String,
}

fn report(global: &Global, old: &Lock, pinned: &Pinned, newer: &[Newer]) -> Result<Ending> {
    let changes = changes(old, &pinned.lock);
    if global.is_json() {
        let warnings: Vec<_> = pinned
            .warnings
            .iter()
            .map(|(app, it)| json!({"app": app, "message": it.message, "code": it.code}))
            .collect();
        print_json(&json!({"changes": changes, "warnings": warnings, "faults": faults_json(pinned), "newer": newer}))?;
    } else {
        for (app, source, from, to) in changes.iter().map(|it| (&it.app, &it.source, &it.from, &it.to)) {
            print(&printable(&format!(
                "{app}: {source}  {} → {}\n",
                from.as_deref().unwrap_or("unpinned"),
                to.as_deref().unwrap_or("removed")
            )))?;
        }
        for Newer { app, source, version } in newer {
            print(&printable(&format!("{app}: {source}  leaves out {version}\n")))?;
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
    let (only, pinner) = (entries(&opened, apps)?, offline.pinner(&opened.fetcher)?);
    let pinned = pin_all(&pinner, &opened.repository, None, |app| {
        only.as_ref().is_none_or(|only| only.contains(app)).then_some(pinning)
    })?;
    let mut newer = Vec::new();
    for remote in pinned.remotes.iter().filter(|_| pinning == Pinning::Renew) {
        let source = remote.to_string();
        for (app, pin) in pinned.lock.apps.iter().filter_map(|(app, pins)| Some((app, pins.get(&source)?))) {
            newer.extend(pinner.beyond(remote, pin).map(|version| Newer {
                app: app.clone(),
                source: source.clone(),
                version,
            }));
        }
    }
    newer.sort_by(|one, other| (&one.app, &one.source).cmp(&(&other.app, &other.source)));
    write_and_report(global, &opened, &pinned, &newer)
}

/// The lock's entries for these apps. A generator's apps share its pins.
fn entries(opened: &Opened, apps: &Apps) -> Result<Option<BTreeSet<AppName>>> {
    let clusters = opened.clusters(None)?;
    let spec_of = |app: &String| {
        clusters.iter().find(|it| it.apps.contains(app.as_str())).map_or(app.clone(), |it| it.home(app).spec.into())
    };
    Apps { names: apps.names.iter().map(spec_of).collect() }.among(opened.repository.apps.iter())
}

/// What a work tree is a checkout of: its remote `origin`, its branch, and its place in that.
fn upstream(folder: &Path) -> Option<Repo> {
    let (top, prefix) = work_tree(folder)?;
    let git = git2::Repository::open(top).ok()?;
    let address = String::from_utf8(git.find_remote("origin").ok()?.url_bytes().into()).ok();
    let reference = git
        .head()
        .ok()
        .filter(|head| head.is_branch())
        .map(|head| String::from_utf8_lossy(head.shorthand_bytes()).into());
    Some(Repo { address, reference, path: Some(prefix.to_string_lossy().into()) })
}

pub fn update(global: &Global, Updating { repo, apps, offline, auto, push, branch }: &Updating) -> Result<Ending> {
    if !auto {
        return lock(global, repo, offline, Pinning::Renew, apps);
    }
    let (opened, soaks) =
        (global.open(repo)?, Soaks { peers: Peers::default(), namespace: global.state_namespace.clone() });
    let only = entries(&opened, apps)?;
    if !push {
        let pinned =
            moves(&offline.pinner(&opened.fetcher)?, &opened.origin, &opened.origin.fetch()?, &soaks, only.as_ref())?;
        return write_and_report(global, &opened, &pinned, &[]);
    }
    let of_folder = |folder: PathBuf| {
        upstream(&folder).context("the folder is in no git repository with a remote `origin`; give a git address")
    };
    let mut config = global.config(&opened.origin.folder().map_or(Ok(repo.clone()), of_folder)?)?;
    let updates = config.updates.get_or_insert_default();
    updates.branch = branch.clone().or(updates.branch.take());
    let fetcher = Fetcher::new(config.into());
    let (old, pinned) = push_moves(&offline.pinner(&fetcher)?, &Origin::new(&fetcher), &soaks, only.as_ref())?;
    report(global, &old, &pinned, &[])
}

pub fn vendor(global: &Global, repo: &Repo, offline: &Offline) -> Result<Ending> {
    let opened = global.open(repo)?;
    let vendor = Vendor::filling(&opened.repository.tree, &root_of(&opened)?);
    let pinned =
        pin_all(&offline.pinner(&opened.fetcher)?, &opened.repository, Some(&vendor), |_| Some(Pinning::Obey))?;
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
