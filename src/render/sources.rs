//! Walks an app's sources, and sends each file or folder to Helm, Kustomize or the YAML reader.

use trueup_core::manifest::{GroupKind, NOT_AN_OBJECT};
use trueup_core::spec::{Chart, Source, WarningCode};
use trueup_core::status::{Problem, list};

use super::helm::chart;
use super::pass::{Pass, Place, Rendered, is_manifest};
use super::{kustomize, unread};
use crate::source::{Kind, Outcome, join, render_failed};

pub fn render(pass: &mut Pass) -> Outcome<Vec<Rendered>> {
    let mut objects = Vec::new();
    for source in &pass.spec.sources {
        let first = objects.len();
        pass.source = Some(source);
        render_source(pass, source, &mut objects)?;
        objects.extract_if(first.., |it| source.excludes(&GroupKind::of(&it.object.body))).for_each(drop);
    }
    if pass.built.is_empty() && pass.only_pins.is_none() {
        let unread = unread::warnings(pass)?;
        pass.warnings.extend(unread);
    }
    Ok(objects)
}

fn render_source(pass: &mut Pass, source: &Source, objects: &mut Vec<Rendered>) -> Outcome<()> {
    let (place, default) = match &source.remote {
        Some(remote) => {
            let (place, default) = pass.open(remote, source.follow, source.verify.as_ref())?;
            (Place { decrypts: source.decrypt, ..place }, default)
        }
        None => (pass.own(), String::new()),
    };
    let path =
        if source.path.is_empty() { &default } else { source.path.trim_start_matches("./").trim_end_matches('/') };
    let name_source = |problem: Problem| match &place.address {
        Some(address) if !problem.message.contains(address) => {
            Problem { message: format!("{address}: {}", problem.message), ..problem }
        }
        _ => problem,
    };
    let result = match place.tree.kind(path).map_err(name_source)? {
        None => Err(render_failed(format!(
            "there is no file or folder {}; {}",
            place.name(path),
            match place.address {
                None =>
                    format!("check that {} is committed, from the top of the git repository", place.tree.absolute(path)),
                Some(_) => format!("a path starts at its top, which holds {}", list(place.tree.names("")?)),
            }
        ))),
        Some(_) if source.kustomize.is_some() => {
            kustomize::build(pass, &place, path, source.kustomize.as_deref(), objects)
        }
        Some(Kind::File) if path.ends_with(".tgz") => chart::render_packed(pass, &place, path, &source.chart, objects),
        _ if source.chart.expected && place.tree.find(path, &[chart::FILE])?.is_none() => Err(render_failed(format!(
            "{} is not a chart, as it has no Chart.yaml; a chart from a repository needs `repo`",
            place.name(path)
        ))),
        Some(Kind::File) => read_manifest(pass, &place, path, objects),
        Some(_) => render_folder(pass, &place, path, &source.chart, objects),
    };
    result.map_err(name_source)
}

fn render_folder(
    pass: &mut Pass,
    place: &Place,
    folder: &str,
    chart: &Chart,
    objects: &mut Vec<Rendered>,
) -> Outcome<()> {
    // Listing first makes the whole folder one entry of the trace.
    place.tree.names(folder)?;
    if render_chart_or_kustomization(pass, place, folder, chart, objects)? {
        return Ok(());
    }
    let sources = pass.spec.sources.iter();
    let inputs =
        sources.flat_map(|it| &it.chart.values_files).chain(pass.spec.patches.iter().flat_map(|patch| &patch.path));
    let inputs: Vec<&str> =
        inputs.map(|path| path.trim_start_matches("./")).filter(|_| place.address.is_none()).collect();
    place.tree.walk(folder, |path, kind| match kind {
        _ if path.rsplit('/').next().is_some_and(|name| name.starts_with('.')) => Ok(false),
        Kind::Folder => Ok(!render_chart_or_kustomization(pass, place, path, &Chart::default(), objects)?),
        _ if is_manifest(path) && !inputs.contains(&path) => read_manifest(pass, place, path, objects).map(|()| false),
        _ if path.ends_with(".jsonnet") => {
            pass.warn(
                WarningCode::UnusedFile,
                format!("{} is skipped, as trueup does not run Jsonnet; commit what it gives", place.name(path)),
            );
            Ok(false)
        }
        _ => Ok(false),
    })
}

/// Renders `folder` if it is a chart or a kustomization.
fn render_chart_or_kustomization(
    pass: &mut Pass,
    place: &Place,
    folder: &str,
    chart: &Chart,
    objects: &mut Vec<Rendered>,
) -> Outcome<bool> {
    if !chart.expected && place.tree.find(folder, kustomize::FILES)?.is_some() {
        kustomize::build(pass, place, folder, None, objects)?;
    } else if place.tree.kind(&join(folder, chart::FILE))?.is_some() {
        chart::render(pass, place, folder, chart, None, objects)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn read_manifest(pass: &mut Pass, place: &Place, path: &str, objects: &mut Vec<Rendered>) -> Outcome<()> {
    if pass.only_pins.is_some() {
        return Ok(());
    }
    let hint = match &place.address {
        None => "add it, move the file out of the folder, or name it values*.yaml",
        Some(_) => "check that the address gives the raw file and not a web page, or narrow it with `path`",
    };
    let advise =
        |problem: Problem| if problem.message.contains(NOT_AN_OBJECT) { problem.with_hint(hint) } else { problem };
    let mut documents = pass.documents(place, path)?.into_iter();
    documents.try_for_each(|document| pass.collect_built(document, &place.name(path), false, objects)).map_err(advise)
}
