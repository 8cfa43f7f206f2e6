//! Gathers a chart, its dependencies and its values.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};
use trueup_core::manifest::{Digest, Node, yaml};
use trueup_core::reconcile::Earlier;
use trueup_core::spec::{Chart, ChartLocation, Range, Remote, Vars, parse_version};

use super::cluster_reads::cluster_reads;
use super::template::{self, Release};
use crate::render::exec::StagingArea;
use crate::render::pass::{Pass, Place, Rendered, collect};
use crate::render::{sops, unrenderable};
use crate::source::{Archive, Kind, Outcome, Tree, join, render_failed};

pub const FILE: &str = "Chart.yaml";
const MAX_NESTING: usize = 10;

pub fn render_packed(
    pass: &mut Pass,
    place: &Place,
    path: &str,
    chart: &Chart,
    objects: &mut Vec<Rendered>,
) -> Outcome<()> {
    let (tree, folder) = unpack(&place.tree.read(path)?)?;
    render(pass, &Place { tree, address: Some(place.name(path)), ..place.clone() }, &folder, chart, objects)
}

fn unpack(bytes: &[u8]) -> Outcome<(Tree, String)> {
    let mut archive = Archive::default();
    archive.unpack(bytes)?;
    let tree = Tree::new(archive);
    let folder = tree.names("")?.pop().unwrap_or_default();
    Ok((tree, folder))
}

fn text_of<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).filter(|value| !value.is_null()).and_then(Node::as_text).unwrap_or_default()
}

/// The first of `names` in the chart, or an empty map.
fn metadata(place: &Place, folder: &str, names: &[&str]) -> Outcome<Node> {
    let Some(path) = place.tree.find(folder, names)? else { return Ok(Node::empty_map()) };
    let text = place.tree.text(&path)?;
    yaml::parse_one(&text).map_err(|fault| unrenderable(fault.quoting(&place.name(&path), &text)))
}

/// Copies a chart to `target` in the staging area, and fetches each dependency that the chart does not include.
fn gather(pass: &mut Pass, place: &Place, folder: &str, target: &str, staging: &mut StagingArea) -> Outcome<()> {
    if target.matches("/charts/").count() > MAX_NESTING {
        return Err(render_failed(format!(
            "{}: its dependencies nest past the limit of {MAX_NESTING}; look for a circle",
            place.name(folder)
        )));
    }
    let mut carried = Vec::new();
    place.tree.walk(folder, |path, kind| {
        let inner = path[folder.len()..].trim_start_matches('/');
        let subchart =
            inner.strip_prefix("charts/").filter(|name| !name.contains('/') && !name.starts_with(['_', '.']));
        let (below, root) = match (kind, subchart) {
            (Kind::Folder, Some(_)) if place.tree.find(path, &[FILE])?.is_some() => (place.clone(), path.to_owned()),
            (Kind::File, Some(name)) if name.ends_with(".tgz") => {
                let (tree, root) = unpack(&place.tree.read(path)?)?;
                (Place { tree, ..place.clone() }, root)
            }
            (Kind::File, _) => {
                let mut bytes = place.tree.read(path)?;
                let is_rendered = inner == "values.yaml" || inner.starts_with("templates/");
                if is_rendered && pass.only_pins.is_none() && sops::looks_encrypted(&bytes) {
                    (bytes, staging.is_secret) = (pass.decrypting(place, path, |keys| keys.file(path, &bytes))?, true);
                }
                return staging.add(join(target, inner), bytes).map(|()| false);
            }
            _ => return Ok(true),
        };
        let about = metadata(&below, &root, &[FILE])?;
        carried.push((text_of(&about, "name").to_owned(), parse_version(text_of(&about, "version"))));
        let into = join(target, inner.trim_end_matches(".tgz"));
        staging.packed.extend((kind == Kind::File).then(|| into.clone()));
        gather(pass, &below, &root, &into, staging).map(|()| false)
    })?;
    let (about, older) = (metadata(place, folder, &[FILE])?, metadata(place, folder, &["requirements.yaml"])?);
    let lock = metadata(place, folder, &["Chart.lock", "requirements.lock"])?;
    let dependencies = |node: &Node| node.get("dependencies").map(|list| list.items().to_vec()).unwrap_or_default();
    let mut added = BTreeSet::new();
    for dependency in dependencies(&about).into_iter().chain(dependencies(&older)) {
        let (name, repository) = (text_of(&dependency, "name"), text_of(&dependency, "repository"));
        let range = Some(text_of(&dependency, "version")).filter(|range| !range.is_empty()).unwrap_or("*");
        let allows = |version: &semver::Version| Range::parse(range).is_ok_and(|range| range.allows(version));
        // A published chart is used as it was packed, even if a subchart's version is outside the declared range.
        let is_carried = |(known, version): &(String, Option<_>)| {
            known == name && (place.address.is_some() || version.as_ref().is_none_or(allows))
        };
        if repository.is_empty() || carried.iter().any(is_carried) || !added.insert((name.to_owned(), range.to_owned()))
        {
            continue;
        }
        let (below, root) = if let Some(path) = repository.strip_prefix("file://") {
            (place.clone(), join(folder, path))
        } else if ["https://", "http://", "oci://"].iter().any(|scheme| repository.starts_with(scheme)) {
            let locked = dependencies(&lock);
            let locked = locked.iter().filter(|it| text_of(it, "name") == name).map(|it| text_of(it, "version"));
            let version = locked
                .into_iter()
                .find(|version| parse_version(version).is_some_and(|version| allows(&version)))
                .unwrap_or(range);
            pass.open(
                &Remote::Chart { location: ChartLocation::new(repository, name), version: version.into() },
                place.follows,
            )?
        } else {
            let file = place.name(&join(folder, FILE));
            return Err(render_failed(format!(
                "{file}: the dependency {name} names its repository as `{repository}`; give its address instead"
            )));
        };
        let into = format!("{target}/charts/dependency-{}", added.len());
        staging.packed.push(into.clone());
        gather(pass, &below, &root, &into, staging)?;
    }
    Ok(())
}

/// Merges values as Helm does: maps merge, and any other value, null included, replaces the earlier one.
fn merge(into: &mut Map<String, Value>, more: Map<String, Value>) {
    for (key, value) in more {
        match (into.get_mut(&key), value) {
            (Some(Value::Object(below)), Value::Object(more)) => merge(below, more),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

fn values(pass: &mut Pass, chart: &Chart) -> Outcome<Value> {
    let mut values = Map::new();
    for path in &chart.values_files {
        for document in pass.documents(&pass.own(), path)? {
            match document.into_json().map_err(|fault| unrenderable(fault.in_file(path)))? {
                Value::Object(more) => merge(&mut values, more),
                _ => return Err(render_failed(format!("{path}: a values file must be a map"))),
            }
        }
    }
    merge(&mut values, chart.values.clone());
    Ok(values.into())
}

fn note_leaves(value: &Value, path: &str, leaves: &mut BTreeMap<String, Digest>) {
    match value {
        Value::Object(map) if path.matches('.').count() < 4 => {
            map.iter()
                .for_each(|(key, member)| note_leaves(member, format!("{path}.{key}").trim_start_matches('.'), leaves));
        }
        _ => drop(leaves.insert(path.into(), Digest::of(value))),
    }
}

pub fn render(pass: &mut Pass, place: &Place, folder: &str, chart: &Chart, objects: &mut Vec<Rendered>) -> Outcome<()> {
    let mut staging = StagingArea::default();
    gather(pass, place, folder, "chart", &mut staging)?;
    if pass.only_pins.is_some() {
        return Ok(());
    }
    let (values, about) = (values(pass, chart)?, metadata(place, folder, &[FILE])?);
    let (settings, facts) = (&pass.spec.settings, &pass.renderer.facts);
    let name = chart.release.as_deref().unwrap_or(pass.app);
    let (key, version) = (format!("{}/{name}", settings.namespace), text_of(&about, "version"));

    let has_release = |it: &&Earlier| it.content.chart.as_ref().is_some_and(|chart| chart.versions.contains_key(&key));
    let earlier: Vec<_> = pass.earlier.iter().filter(has_release).collect();
    let mut is_upgrade =
        earlier.iter().any(|it| it.is_released || it.content.chart.as_ref().is_some_and(|chart| chart.is_upgrade));
    if let (Some(live), true) = (&facts.live, earlier.iter().all(|it| it.content.is_provisional()))
        && let Some(release) = live
            .helm_release(&settings.namespace, name)
            .map_err(|why| render_failed(format!("Helm's releases cannot be read: {why}")))?
    {
        is_upgrade = true;
        pass.helm_objects
            .extend(template::released_objects(&release, version, &values, &settings.namespace).unwrap_or_default());
    }
    let is_upgrade = pass.is_upgrade.unwrap_or(is_upgrade);

    let input = yaml::json(&values).into_bytes();
    let reads = cluster_reads(&staging, &input);
    let has_remote_schema = staging
        .files
        .iter()
        .any(|(path, bytes)| path.ends_with("values.schema.json") && template::has_remote_reference(bytes));
    if has_remote_schema {
        pass.warnings.push(format!(
            "the values of the chart {name} are not checked, as its schema refers to one on the network"
        ));
    }
    let release = Release { name, settings, facts, is_upgrade, values: &input, skips_schema: has_remote_schema };
    let files = staging.file_digests();
    // A chart's .helmignore must not apply to its dependencies, so they are packed into archives.
    if staging.files.get("chart/.helmignore").is_some_and(|rules| !String::from_utf8_lossy(rules).contains("tgz")) {
        staging.pack()?;
    }
    let reads_cluster = reads.looks_up || reads.reads_apis;
    let (output, is_provisional) = if reads_cluster || reads.generates {
        release.template(&staging, reads_cluster)?
    } else {
        let inputs = || Digest::of(&(&files, &key, &values, &facts.version, is_upgrade));
        (pass.renderer.shared(inputs, || Ok(release.template(&staging, false)?.0))?, false)
    };

    if place.address.is_none() && output.contains(Vars::OPENING) {
        let has_reference = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains(Vars::OPENING);
        pass.warnings.extend(staging.files.iter().find(|(_, bytes)| has_reference(bytes)).map(|(path, _)| {
            let path = join(folder, path.trim_start_matches("chart/"));
            format!("{path}: variables are not replaced in a chart's own files; pass them by `values` or `valuesFiles`")
        }));
    }

    pass.generates |= reads.generates;
    let trace = pass.chart.get_or_insert_default();
    trace.inputs = Digest::of(&(trace.inputs, &key, files, &values));
    trace.versions.insert(key, version.into());
    note_leaves(&values, "", &mut trace.values);
    trace.is_upgrade |= is_upgrade;
    trace.is_provisional |= is_provisional;
    if let Some(groups) = reads.groups {
        trace.groups.get_or_insert_default().extend(groups);
    }
    trace.facts = facts.digest(trace.groups.as_ref().filter(|_| !trace.is_provisional));

    let file = format!("the output of the chart {name}");
    // An error quotes no line, because the output holds Secrets.
    for document in yaml::parse(&output).map_err(|fault| unrenderable(fault.in_file(&file)))?.documents {
        if document.get("apiVersion").is_some() || document.get("kind").is_some() {
            collect(document, &file, true, objects)?;
        }
    }
    Ok(())
}
