//! Renders a chart with its values, as the release that it is.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use trueup_core::manifest::stages::{HELM_HOOK, rewrite_helm_test};
use trueup_core::manifest::{Digest, GroupKind, Json, ObjectId, yaml};
use trueup_core::reconcile::Earlier;
use trueup_core::record::Hook;
use trueup_core::spec::{Adopt, Chart, PREVIEW_BINDING, Trust, Warning, WarningCode};

use super::cluster_reads::cluster_reads;
pub use super::gather::FILE;
use super::gather::{ROOT, gather, leave_out_ignored, metadata, text_of, unpack};
use super::template::{self, Release};
use super::{ignore, numbers, release};
use crate::render::exec::{Program, StagingArea};
use crate::render::generate_name::{hook_annotations, name_hook};
use crate::render::pass::{Pass, Place, Rendered, collect};
use crate::render::unrenderable;
use crate::source::{Outcome, join, locked, refuse_lfs_pointer, render_failed};

/// How a kustomization's `helmCharts` entry differs from a release.
pub struct Inflation {
    pub namespace: String,
    pub includes_crds: bool,
}

pub fn render_packed(
    pass: &mut Pass,
    place: &Place,
    path: &str,
    chart: &Chart,
    objects: &mut Vec<Rendered>,
) -> Outcome<()> {
    let (tree, folder) = unpack(&place.tree.read(path)?, &pass.vars.budget)?;
    render(
        pass,
        &Place { tree, address: Some(place.name(path)), is_packed_chart: true, ..place.clone() },
        &folder,
        chart,
        None,
        objects,
    )
}

/// Merges values as Helm does: maps merge, and any other value, null included, replaces the earlier one.
pub fn merge(into: &mut Map<String, Value>, more: Map<String, Value>) {
    for (key, value) in more {
        match (into.get_mut(&key), value) {
            (Some(Value::Object(below)), Value::Object(more)) => merge(below, more),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

pub fn read_values(pass: &mut Pass, place: &Place, path: &str) -> Outcome<Map<String, Value>> {
    let mut values = Map::new();
    for document in pass.documents(place, path)? {
        match document.into_json().map_err(|fault| unrenderable(fault.in_file(path)))? {
            Value::Object(more) => merge(&mut values, more),
            _ => return Err(render_failed(format!("{path}: a values file must be a map"))),
        }
    }
    Ok(values)
}

fn values(pass: &mut Pass, chart: &Chart) -> Outcome<Value> {
    let mut values = Map::new();
    for path in &chart.values_files {
        if !chart.optional_files.contains(path) || pass.tree.kind(path)?.is_some() {
            merge(&mut values, read_values(pass, &pass.own(), path)?);
        }
    }
    merge(&mut values, chart.values.clone());
    Ok(values.into())
}

/// A preview's account may look nothing up until trueup has made its Namespace, in which there is nothing to find.
fn is_unbound_preview(pass: &Pass) -> Outcome<bool> {
    let settings = &pass.spec.settings;
    let Some(live) = pass.renderer.facts.live.as_ref().filter(|_| settings.trust() == Trust::Preview) else {
        return Ok(false);
    };
    let kind = GroupKind::new("rbac.authorization.k8s.io", "RoleBinding");
    let binding = ObjectId::new(kind, &settings.namespace, PREVIEW_BINDING);
    Ok(live.applied(&binding, None).map_err(render_failed)?.is_none())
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

/// What a chart's templates see of their release's history.
struct Stage {
    is_upgrade: bool,
    revision: Option<u32>,
}

/// Where the release `key` stands, going by the app's earlier contents or else by Helm's own record of it.
fn stage(pass: &mut Pass, key: &str, version: &str, values: &Value) -> Outcome<Stage> {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    let tenant = pass.spec.confinement.as_ref().and(pass.spec.settings.service_account.as_deref());
    let has_release = |it: &&Earlier| it.content.chart.as_ref().is_some_and(|chart| chart.versions.contains_key(key));
    let earlier: Vec<_> = pass.earlier.iter().filter(has_release).collect();
    let charts = || earlier.iter().filter_map(|it| it.content.chart.as_ref());
    let recorded = earlier.iter().filter(|it| it.is_recorded).filter_map(|it| it.content.chart.as_ref());
    let last = recorded.map(|chart| chart.revisions.get(key).copied().unwrap_or(1)).max();
    let is_upgrade = earlier.iter().any(|it| it.is_released) || charts().any(|chart| chart.is_upgrade);
    let installed = match (&pass.renderer.facts.live, last) {
        (Some(live), None) => {
            let stored_in = |scope| {
                live.helm_releases(scope, name, tenant)
                    .map_err(|why| render_failed(format!("Helm's releases cannot be read: {why}")))
            };
            let decoded = |text: &String| template::decode_release(text).unwrap_or_default();
            let mut releases: Vec<Value> = stored_in(Some(namespace))?.iter().map(decoded).collect();
            // Flux stores a release beside its HelmRelease, and not where it is installed.
            if releases.is_empty() && pass.spec.adopt == Adopt::Manual {
                releases.extend(stored_in(None)?.iter().map(decoded).filter(|it| it["namespace"] == namespace));
            }
            releases.into_iter().max_by_key(|release| release.number("/version"))
        }
        _ => None,
    };
    let Some(installed) = installed else {
        return Ok(Stage { is_upgrade, revision: Some(last.unwrap_or(0).saturating_add(1)) });
    };
    let live_version = installed.text("/chart/metadata/version");
    if live_version.split('+').next() != version.split('+').next() {
        pass.other_version = Some((live_version.into(), version.into()));
    }
    let objects = template::released_objects(&installed, version, values, namespace);
    // A release that is taken over as it is keeps its number, so that nothing which is named after it changes.
    let revision = u32::try_from(installed.number("/version")).unwrap_or(0).saturating_add(objects.is_none().into());
    for mut object in objects.into_iter().flatten() {
        release::mark_as_owned(&mut object, name, namespace);
        pass.helm_objects.push(object);
    }
    Ok(Stage { is_upgrade: true, revision: Some(revision.max(1)) })
}

/// A file that a chart only carries, such as its icon, may be in LFS.
fn refuse_lfs_pointers(staging: &StagingArea, place: &Place, folder: &str) -> Outcome<()> {
    let reads_files = staging.files.values().any(|bytes| bytes.windows(6).any(|word| word == b".Files"));
    for (path, bytes) in &staging.files {
        if reads_files || ["/templates/", "/crds/", "/values."].iter().any(|part| path.contains(part)) {
            refuse_lfs_pointer(&place.name(&join(folder, &path[ROOT.len() + 1..])), bytes)?;
        }
    }
    Ok(())
}

pub fn render(
    pass: &mut Pass,
    place: &Place,
    folder: &str,
    chart: &Chart,
    inflation: Option<&Inflation>,
    objects: &mut Vec<Rendered>,
) -> Outcome<()> {
    let mut staging = StagingArea::new(&pass.vars.budget);
    gather(pass, place, folder, ROOT, &mut staging)?;
    if pass.only_pins.is_some() {
        return Ok(());
    }
    let (values, about) = (values(pass, chart)?, metadata(place, folder, &[FILE])?);
    let (settings, facts) = (&pass.spec.settings, &pass.renderer.facts);
    let name = chart.release.as_deref().unwrap_or(pass.home.name);
    let namespace = inflation.map_or(&settings.namespace, |inflation| &inflation.namespace);
    let (key, version) = (format!("{namespace}/{name}"), text_of(&about, "version"));
    let found = stage(pass, &key, version, &values)?;
    let repeated =
        pass.repeats.map(|old| Stage { is_upgrade: old.is_upgrade, revision: old.revisions.get(&key).copied() });
    let Stage { is_upgrade, revision } = repeated.unwrap_or(found);

    let (input, files) = (yaml::json(&values).into_bytes(), staging.file_digests());
    let reads = cluster_reads(&staging, &input);
    leave_out_ignored(&mut staging, place.is_packed_chart)
        .map_err(|why| render_failed(format!("{}: {why}", place.name(&join(folder, ignore::FILE)))))?;
    refuse_lfs_pointers(&staging, place, folder)?;
    let seen_revision = revision.filter(|revision| reads.reads_release && *revision > 1);
    seen_revision.map(|revision| release::set_revision(&mut staging, revision)).transpose()?;
    let has_remote_schema = staging
        .files
        .iter()
        .any(|(path, bytes)| path.ends_with("values.schema.json") && template::has_remote_reference(bytes));
    if has_remote_schema {
        pass.warn(
            WarningCode::UncheckedValues,
            format!("the values of the chart {name} are not checked, as its schema refers to one on the network"),
        );
    }
    let includes_crds = inflation.is_none_or(|inflation| inflation.includes_crds);
    let flags = [
        (is_upgrade, "--is-upgrade"),
        (has_remote_schema, "--skip-schema-validation"),
        (includes_crds, "--include-crds"),
    ];
    let flags: Vec<&str> = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
    let reads_cluster = reads.looks_up || reads.reads_apis;
    let live = facts.live.as_deref().filter(|_| reads_cluster);
    let live = if live.is_some() && is_unbound_preview(pass)? { None } else { live };
    let release = Release { name, namespace, spec: pass.spec, facts, live, flags: &flags, values: &input };
    pass.is_transient |= reads.looks_up || reads.varies;
    if reads.varies {
        locked(&pass.renderer.varying).insert(pass.app.into());
    }
    let (output, is_provisional) = if live.is_some() || reads.looks_up || reads.generates {
        release.template(&staging, reads_cluster)?
    } else {
        let cluster = (&facts.version, reads_cluster.then_some(&facts.apis));
        let inputs = Digest::of(&(
            &files,
            &key,
            &values,
            cluster,
            &flags,
            seen_revision,
            place.is_packed_chart,
            &staging.packed,
        ));
        (pass.output_of(Program::Helm, inputs, || Ok(release.template(&staging, reads_cluster)?.0))?, false)
    };
    if place.address.is_none() && pass.vars.appear_in(&output) {
        let has_reference = |bytes: &Vec<u8>| pass.vars.appear_in(&String::from_utf8_lossy(bytes));
        if let Some((path, _)) = staging.files.iter().find(|(_, bytes)| has_reference(bytes)) {
            let path = join(folder, path.trim_start_matches("chart/"));
            let advice = "variables are not replaced in a chart's own files; pass them by `values` or `valuesFiles`";
            pass.warn(WarningCode::VariableInChart, format!("{path}: {advice}"));
        }
    }
    if reads.looks_up && facts.live.is_some() {
        pass.warn(WarningCode::StaleLookup, format!(
            "any `lookup` in the chart {name} is from the time of its last render; `trueup resume {}` renders it again",
            pass.app
        ));
    }

    pass.generates |= reads.generates;
    pass.checks_ownership |= reads.checks_ownership;
    let trace = pass.chart.get_or_insert_default();
    trace.inputs = Digest::of(&(trace.inputs, &key, files, &values));
    trace.versions.insert(key.clone(), version.into());
    note_leaves(&values, "", &mut trace.values);
    trace.is_upgrade |= is_upgrade;
    trace.revisions.extend(revision.map(|revision| (key.clone(), revision)));
    trace.is_provisional |= is_provisional;
    if let Some(groups) = reads.groups {
        trace.groups.get_or_insert_default().extend(groups);
    }
    trace.facts = facts.digest(trace.groups.as_ref().filter(|_| !trace.is_provisional));

    let (file, first, mut prefixes) = (format!("the output of the chart {name}"), objects.len(), Vec::new());
    // An error quotes no line, because the output holds Secrets.
    for mut document in pass.parse(&output).map_err(|fault| unrenderable(fault.in_file(&file)))?.documents {
        if document.get("apiVersion").is_some() || document.get("kind").is_some() {
            name_hook(&mut document, &key, &[&[HELM_HOOK], hook_annotations(pass.spec)].concat(), &mut prefixes);
            collect(document, &file, true, objects)?;
        }
    }
    if chart.runs_tests {
        let tests = objects[first..].iter_mut().map(|it| &mut it.object.body);
        tests.filter(|body| Hook::of_chart(body).is_some_and(|hook| hook.is_test())).for_each(rewrite_helm_test);
    }
    // Content from before revisions were counted has no marks, and gets them with its next change. With no
    // cluster there is no release, and the output is that of `helm template`.
    for rendered in
        objects[first..].iter_mut().filter(|_| revision.is_some() && facts.live.is_some() && inflation.is_none())
    {
        release::mark_as_owned(&mut rendered.object.body, name, namespace);
    }
    let bodies: Vec<&Value> = objects[first..].iter().map(|rendered| &rendered.object.body).collect();
    pass.warnings.extend(number_warnings(&staging, values, name, &bodies));
    Ok(())
}

fn number_warnings(staging: &StagingArea, values: Value, name: &str, bodies: &[&Value]) -> Vec<Warning> {
    let defaults = staging.files.get(&join(ROOT, "values.yaml"));
    let defaults = defaults.and_then(|bytes| yaml::parse_one(&yaml::decode(bytes)).ok()?.into_json().ok());
    let mut all = Map::new();
    for layer in defaults.into_iter().chain([values]) {
        merge(&mut all, if let Value::Object(map) = layer { map } else { Map::new() });
    }
    let warning = |path: String| {
        WarningCode::LargeNumber.with(format!(
            "the chart {name} prints the value {path} with an exponent, as Helm reads it as a float; quote the value"
        ))
    };
    numbers::misprinted(&all.into(), "", bodies).into_iter().map(warning).collect()
}
