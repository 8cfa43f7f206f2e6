//! Renders a kustomization's `helmCharts` from pinned charts, so that Kustomize fetches nothing.

use serde::Deserialize;
use serde_json::{Map, Value};
use trueup_core::manifest::{Node, Shape, set_pointer, yaml};
use trueup_core::record::Hook;
use trueup_core::spec::{Chart, ChartLocation, Remote, read};

use super::references::folded;
use crate::render::helm::chart::{self, Inflation, merge, read_values};
use crate::render::pass::{Pass, Place};
use crate::render::unrenderable;
use crate::source::{Outcome, join, render_failed};

/// Kustomize leaves the namespace of such an object alone, and drops the mark.
const FROM_CHART: &str = "/metadata/annotations/internal.config.kubernetes.io~1helm-generated";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    name: String,
    repo: Option<String>,
    version: Option<String>,
    release_name: Option<String>,
    namespace: Option<String>,
    values_file: Option<String>,
    additional_values_files: Vec<String>,
    values_merge: ValuesMerge,
    #[serde(rename = "includeCRDs")]
    includes_crds: bool,
    skip_hooks: bool,
    // Tests are always left out, and the cluster gives its own version and APIs.
    #[serde(rename = "skipTests")]
    _skip_tests: bool,
    #[serde(rename = "debug")]
    _debug: bool,
    #[serde(rename = "kubeVersion")]
    _kube_version: Option<String>,
    #[serde(rename = "apiVersions")]
    _api_versions: Vec<String>,
}

/// How `valuesInline` meets `valuesFile`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ValuesMerge {
    #[default]
    Override,
    Merge,
    Replace,
}

fn take_folded(kustomization: &mut Node, key: &str) -> Option<Node> {
    let Shape::Map(entries) = &mut kustomization.shape else { return None };
    entries
        .extract_if(.., |(name, _)| name.as_text().map(folded).as_deref() == Some(key))
        .last()
        .map(|(_, value)| value)
}

/// The chart's files: in the chart home if they are there, and else from its repository.
fn open(pass: &mut Pass, place: &Place, home: &str, entry: &Entry) -> Outcome<(Place, String)> {
    let Entry { name, repo, version, .. } = entry;
    let versioned = repo.as_ref().and(version.as_ref()).map(|version| format!("{name}-{version}/{name}"));
    let local = join(home, versioned.as_ref().unwrap_or(name));
    if place.tree.find(&local, &[chart::FILE])?.is_some() {
        return Ok((place.clone(), place.tree.resolve(&local)?.0));
    }
    let repo = repo.as_ref().ok_or_else(|| render_failed(format!("there is no chart in {local}; give its `repo`")))?;
    let remote =
        Remote::Chart { location: ChartLocation::new(repo, name), version: version.as_deref().unwrap_or("*").into() };
    pass.vars.check_address(&remote.to_string()).map_err(render_failed)?;
    pass.open(&remote, place.follows, None)
}

fn values(
    pass: &mut Pass,
    own: (&Place, &str),
    chart: (&Place, &str),
    entry: &Entry,
    inline: Map<String, Value>,
) -> Outcome<Map<String, Value>> {
    let from_file = match (&entry.values_file, &entry.values_merge) {
        (_, ValuesMerge::Replace) if !inline.is_empty() => Map::new(),
        (Some(file), _) => read_values(pass, own.0, &join(own.1, file))?,
        (None, ValuesMerge::Merge) => read_values(pass, chart.0, &join(chart.1, "values.yaml"))?,
        (None, _) => Map::new(),
    };
    let (mut values, stronger) =
        if matches!(entry.values_merge, ValuesMerge::Merge) { (inline, from_file) } else { (from_file, inline) };
    merge(&mut values, stronger);
    for file in &entry.additional_values_files {
        merge(&mut values, read_values(pass, own.0, &join(own.1, file))?);
    }
    Ok(values)
}

/// Takes the charts out of the kustomization in `folder`, and gives their objects as YAML.
pub fn inflate(pass: &mut Pass, place: &Place, folder: &str, kustomization: &mut Node) -> Outcome<Option<String>> {
    let Some(mut charts) = take_folded(kustomization, "helmcharts") else { return Ok(None) };
    if !matches!(charts.shape, Shape::List(_)) && !charts.is_null() {
        return Err(render_failed("`helmCharts` must be a list; put `-` before each chart"));
    }
    let globals = take_folded(kustomization, "helmglobals");
    let home = globals.as_ref().and_then(|globals| globals.get("chartHome")?.as_text()).unwrap_or("charts");
    let namespace = kustomization.get("namespace").and_then(Node::as_text).unwrap_or(&pass.spec.settings.namespace);
    let mut objects = Vec::new();
    for keys in charts.items_mut() {
        let inline = keys.take("valuesInline").map(Node::into_json).transpose().map_err(unrenderable)?;
        let inline = if let Some(Value::Object(map)) = inline { map } else { Map::new() };
        if keys.has("nameTemplate") {
            return Err(render_failed("`nameTemplate` in `helmCharts` is not supported; give a `releaseName`"));
        }
        let entry: Entry = read(keys).map_err(unrenderable)?;
        let (files, root) = open(pass, place, &join(folder, home), &entry)?;
        let values = if pass.only_pins.is_some() {
            inline
        } else {
            values(pass, (place, folder), (&files, &root), &entry, inline)?
        };
        // This is the name that `helm template --generate-name` gives.
        let chart = Chart { release: entry.release_name.or(Some("release-name".into())), values, ..Chart::default() };
        let inflation =
            Inflation { namespace: entry.namespace.unwrap_or(namespace.into()), includes_crds: entry.includes_crds };
        let first = objects.len();
        chart::render(pass, &files, &root, &chart, Some(&inflation), &mut objects)?;
        objects
            .extract_if(first.., |it| {
                Hook::of_chart(&it.object.body).is_some_and(|hook| entry.skip_hooks || hook.is_test())
            })
            .for_each(drop);
    }
    objects.iter_mut().for_each(|it| set_pointer(&mut it.object.body, FROM_CHART, "true".into()));
    let documents: Vec<Node> = objects.iter().map(|it| Node::from_json(&it.object.body, 0)).collect();
    Ok((!documents.is_empty()).then(|| yaml::emit(&documents)))
}
