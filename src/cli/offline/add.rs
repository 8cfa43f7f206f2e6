use std::path::Path;

use anyhow::{Result, bail};
use trueup_core::manifest::yaml;
use trueup_core::spec::{is_dns_label, parse_version};

use super::lock::{replace_file, write_and_report};
use crate::cli::Ending;
use crate::cli::arguments::{Global, NewApp, Repo};
use crate::render::Pinning;
use crate::update::pin_all;

fn is_chart(new: &NewApp) -> bool {
    new.repo.is_some() || new.source.starts_with("oci://")
}

fn compatible_range(version: String) -> String {
    match parse_version(&version).filter(|it| it.pre.is_empty()) {
        Some(it) if it.major == 0 => format!("0.{}.x", it.minor),
        Some(it) => format!("{}.x", it.major),
        None => version,
    }
}

fn spec_text(new: &NewApp, version: Option<&str>, has_schema: bool) -> Result<String> {
    let source = new.source.as_str();
    let is_git = source.ends_with(".git")
        || ["git@", "ssh://", "git://", "file://"].iter().any(|start| source.starts_with(start))
        || new.reference.is_some();
    let misplaced = [
        (new.version.is_some() && !is_chart(new), "--version is for a chart, which needs --repo or an oci:// address"),
        (new.reference.is_some() && is_chart(new), "--ref is for a git address; a chart takes --version"),
        (new.source_path.is_some() && is_chart(new), "--source-path is for a git address or an archive, not a chart"),
    ];
    if let Some((_, message)) = misplaced.iter().find(|(is_misplaced, _)| *is_misplaced) {
        bail!(*message);
    }
    let keys = match () {
        () if is_chart(new) => vec![
            ("chart", Some(source)),
            ("repo", new.repo.as_deref()),
            ("version", version),
            ("release", Some(&new.name)),
        ],
        () if is_git => {
            vec![("git", Some(source)), ("ref", new.reference.as_deref()), ("path", new.source_path.as_deref())]
        }
        () if source.contains("://") => vec![("url", Some(source)), ("path", new.source_path.as_deref())],
        () => {
            bail!("`{source}` is not a URL or a git address; for a chart of that name, give its repository with --repo")
        }
    };
    let scalar = |text: &str| yaml::to_text(&text).trim_end().to_owned();
    let lines: Vec<String> =
        keys.into_iter().filter_map(|(key, value)| Some(format!("{key}: {}", scalar(value?)))).collect();
    let schema = if has_schema { "# yaml-language-server: $schema=../.trueup/app.schema.json\n" } else { "" };
    let namespace = new.namespace.as_deref().map(|name| format!("namespace: {}\n", scalar(name))).unwrap_or_default();
    Ok(format!("{schema}{namespace}sources:\n  - {}\n", lines.join("\n    ")))
}

pub fn add(global: &Global, new: &NewApp) -> Result<Ending> {
    if !is_dns_label(&new.name) {
        bail!("`{}` cannot name an app; use a-z, 0-9 and `-`", new.name);
    }
    let (root, repo) = (Path::new(&new.path), Repo { address: Some(new.path.clone()), ..Repo::default() });
    let file = root.join(format!("apps/{}.yaml", new.name));
    if let Some(existing) = [file.clone(), file.with_extension("yml")].iter().find(|file| file.exists()) {
        bail!("{} exists; edit it, or choose another name", existing.display());
    }
    let pin = |version: Option<&str>| {
        replace_file(&file, &spec_text(new, version, root.join(".trueup/app.schema.json").exists())?)?;
        let opened = global.open(&repo)?;
        let mut pinned = pin_all(&new.offline.pinner(&opened.fetcher)?, &opened.repository, None, |app| {
            (app == new.name).then_some(Pinning::Renew)
        })?;
        match pinned.faults.pop_first() {
            Some((_, problem)) => Err(anyhow::anyhow!(problem)),
            None => Ok((opened, pinned)),
        }
    };
    let added = pin(new.version.as_deref()).and_then(|(opened, pinned)| {
        // Within such a range, `trueup update` brings no breaking change.
        let newest = pinned
            .lock
            .apps
            .get(&new.name)
            .and_then(|pins| pins.iter().find(|(source, _)| source.ends_with(" *"))?.1.version.clone());
        if is_chart(new) && new.version.is_none() && newest.is_some() {
            pin(newest.map(compatible_range).as_deref())
        } else {
            Ok((opened, pinned))
        }
    });
    let (opened, pinned) = added.inspect_err(|_| drop(std::fs::remove_file(&file)))?;
    tracing::info!("wrote {}", file.display());
    let runs_it = |name: &&str| {
        opened.repository.cluster(Some(name)).is_ok_and(|cluster| cluster.apps.contains(new.name.as_str()))
    };
    let Some(cluster) = opened.repository.cluster_names().into_iter().find(runs_it) else {
        tracing::warn!(
            "no cluster runs it yet, so it is not pinned: add it to a cluster's `apps`, then run `trueup lock`"
        );
        return Ok(Ending::Well);
    };
    let ending = write_and_report(global, &opened, &pinned, &[])?;
    // A chart may only lack its values, so this is no reason to take the spec back.
    let opened = global.open(&repo)?;
    let renderer = new.offline.renderer(opened.repository.cluster(Some(cluster))?, &opened.fetcher)?;
    let render = || renderer.render(&new.name, &renderer.spec(&new.name)?, &[]);
    if let Err(problem) = tokio::task::block_in_place(render) {
        tracing::warn!("it does not render yet: {}", problem.bounded());
    }
    Ok(ending)
}
