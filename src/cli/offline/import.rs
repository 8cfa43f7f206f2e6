use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use console::style;
use serde_json::json;
use trueup_core::spec::is_app_name;
use trueup_core::status::{count, list, printable};

use crate::cli::Ending;
use crate::cli::arguments::{Global, Import};
use crate::cli::output::{print, print_json};
use crate::import::{Imported, Lost, State, Survey, discover, lay_out};
use crate::render::in_parallel;
use crate::source::shown;

/// From `[NAME=]PATH`, with the path as seen from `top`.
fn cluster(argument: &str, top: &Path) -> Result<(String, String)> {
    let named = argument.split_once('=').filter(|_| !Path::new(argument).exists());
    let path = named.map_or(argument, |(_, path)| path);
    let full = Path::new(path).canonicalize().with_context(|| format!("{path} cannot be read"))?;
    let stem = if full.is_dir() { full.file_name() } else { full.file_stem() };
    let name = named.map_or_else(|| stem.unwrap_or_default().to_string_lossy().into(), |(name, _)| name.to_owned());
    if !is_app_name(&name) {
        bail!("`{name}` cannot name a cluster; write NAME={path}");
    } else if full.is_dir() && !full.starts_with(top) {
        bail!("{path} is outside the repository; run the import at the top of the one that holds it");
    }
    Ok((name, full.strip_prefix(top).unwrap_or(&full).to_string_lossy().into()))
}

/// The repository's addresses, and the branch that is checked out.
fn ask_git(top: &Path) -> Result<(Vec<String>, String)> {
    let Ok(git) = git2::Repository::discover(top) else { return Ok(Default::default()) };
    if git.workdir().and_then(|folder| folder.canonicalize().ok()).is_some_and(|folder| folder != top) {
        bail!("paths start at the top of the git repository, so run the import there");
    }
    let remotes = git.remotes()?;
    let addresses = remotes.iter_bytes().filter_map(|name| git.find_remote(str::from_utf8(name).ok()?).ok());
    let addresses = addresses.map(|remote| shown(&String::from_utf8_lossy(remote.url_bytes()))).collect();
    let branch = git.head().map(|head| String::from_utf8_lossy(head.shorthand_bytes()).into());
    Ok((addresses, branch.unwrap_or_default()))
}

/// One paragraph for each cause, as a parent's default may cost a hundred apps the same field.
fn losses(text: &mut String, title: &str, lost: Vec<&Lost>) {
    let mut causes = BTreeMap::<(&String, &String), Vec<&Lost>>::new();
    lost.into_iter().for_each(|lost| causes.entry((&lost.message, &lost.field)).or_default().push(lost));
    text.extend((!causes.is_empty()).then(|| format!("{}\n", style(title).bold())));
    for ((message, field), lost) in causes {
        let files: BTreeSet<&String> = lost.iter().map(|lost| &lost.file).collect();
        let objects: BTreeSet<&String> = lost.iter().map(|lost| &lost.object).collect();
        let _ = writeln!(
            text,
            "{}",
            printable(&format!("  {field} of {}\n    in {}\n    {message}", list(objects), list(files)))
        );
    }
}

fn report(imported: &Imported) -> String {
    let mut text = String::new();
    let (deployed, others) = imported.lost.iter().partition(|lost| lost.changes_deployment);
    losses(&mut text, "Not carried over, with no effect on what is deployed:", others);
    losses(&mut text, "Not carried over, and what is deployed would differ:", deployed);
    text.extend(
        (!imported.left_out.is_empty())
            .then(|| printable(&format!("Left out, as the old tool itself: {}\n", list(&imported.left_out)))),
    );
    let is_affected = |from: &String| imported.lost.iter().any(|lost| lost.changes_deployment && lost.object == *from);
    let apps: BTreeSet<&String> = imported.apps.iter().map(|app| &app.name).collect();
    let affected: BTreeSet<&String> =
        imported.apps.iter().filter(|app| is_affected(&app.from)).map(|app| &app.name).collect();
    let clusters: BTreeSet<&String> = imported.apps.iter().map(|app| &app.cluster).collect();
    text + &format!(
        "{} on {}, {} of them whole\n",
        count(apps.len(), "app"),
        count(clusters.len(), "cluster"),
        apps.len() - affected.len()
    )
}

fn check(global: &Global, state: &State, imported: &Imported) -> Result<Ending> {
    let outdated = state.outdated(imported);
    match &outdated[..] {
        _ if global.is_json() => print_json(&json!({"outdated": outdated})),
        [] => print("Nothing that the import copied has changed.\n"),
        apps => print(&printable(&format!(
            "Changed in the old configuration: {}\n`trueup import` takes that in.\n",
            list(apps)
        ))),
    }?;
    Ok(Ending::of(outdated.is_empty()))
}

pub fn import(global: &Global, Import { clusters, into, addresses, check: only_checks }: &Import) -> Result<Ending> {
    let (top, mut state) = (PathBuf::from(".").canonicalize()?, State::load(into)?);
    if !clusters.is_empty() {
        state.clusters = clusters.iter().map(|argument| cluster(argument, &top)).collect::<Result<_>>()?;
        if state.clusters.len() < clusters.len() {
            bail!("two of the clusters have one name; write them as NAME=PATH");
        }
    } else if state.clusters.is_empty() {
        bail!("{} has no earlier import; name each cluster's folder, or an export of its Applications", into.display());
    }
    if !addresses.is_empty() {
        state.addresses = addresses.iter().map(|address| shown(address)).collect();
    }
    let (remotes, branch) = ask_git(&top)?;
    let mut survey = Survey::new(&top, if state.addresses.is_empty() { &remotes } else { &state.addresses }, branch);
    survey.output =
        top.join(into).strip_prefix(&top).unwrap_or(into).components().collect::<PathBuf>().to_string_lossy().into();
    // The import leaves Flux's controllers out, so their manifests need not be there.
    survey.stand_ins = state.clusters.values().map(|path| format!("{path}/flux-system/gotk-components.yaml")).collect();
    survey.stand_ins.retain(|file| Path::new(file).is_relative() && Path::new(file).parent().is_some_and(Path::is_dir));
    let inputs: Vec<_> = state.clusters.iter().collect();
    let discoveries = in_parallel(&inputs, |(cluster, path)| discover(&survey, cluster, path));
    let imported = lay_out(&survey, discoveries.into_iter().collect::<Result<_>>()?)?;
    if *only_checks {
        return check(global, &state, &imported);
    }
    let (written, folder) = (state.write(into, &imported)?, into.display());
    if global.is_json() { print_json(&imported) } else { print(&report(&imported)) }?;
    match &written {
        Ok(0) => tracing::info!("{folder} is up to date"),
        Ok(files) => tracing::info!(
            "wrote {} in {folder}; next, `trueup lock --path {folder}` and `trueup check --path {folder}`",
            count(*files, "file")
        ),
        Err(why) => tracing::error!("nothing is written: {why}; import into another folder, and merge by hand"),
    }
    Ok(Ending::of(written.is_ok() && imported.lost.is_empty()))
}
