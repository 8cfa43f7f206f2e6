//! Warns about files at the top of an app's folder that look as if they were used, but are not.

use trueup_core::health::is_builtin;
use trueup_core::manifest::{GroupKind, objects_in, yaml};
use trueup_core::spec::{Warning, WarningCode};

use super::helm::chart;
use super::pass::{Pass, is_manifest, is_yaml};
use crate::source::{Outcome, join};

pub fn warnings(pass: &mut Pass) -> Outcome<Vec<Warning>> {
    let (tree, spec, folder) = (&pass.tree, pass.spec, join("apps", pass.home.spec));
    let is = |named: &String, path: &str| named.split('/').filter(|part| !["", "."].contains(part)).eq(path.split('/'));
    let is_source = |path: &str| spec.sources.iter().any(|source| source.remote.is_none() && is(&source.path, path));
    let is_input = |path: &str| {
        let values = spec.sources.iter().flat_map(|source| &source.chart.values_files);
        values.chain(spec.patches.iter().flat_map(|patch| &patch.path)).any(|named| is(named, path))
    };
    let (is_chart, is_whole) = (tree.find(&folder, &[chart::FILE])?.is_some(), is_source(&folder));
    // Another cluster may choose the file, by a variable or in its `overrides`.
    let may_be_chosen = |path: &str| !is_whole && !spec.vars.used.is_empty() || pass.home.repository.mentions(path);
    let kinds_in = |path: &str| -> Vec<GroupKind> {
        let documents = tree.text(path).ok().and_then(|text| Some(yaml::parse(&text).ok()?.documents));
        let objects = documents.into_iter().flatten().flat_map(|document| objects_in(document, "").unwrap_or_default());
        objects.map(|object| GroupKind::of(&object.body)).collect()
    };
    let remedy = |path: &str| match () {
        () if !is_yaml(path) || is_source(path) || is_input(path) || is_whole && !is_chart && is_manifest(path) => None,
        () if is_chart => kinds_in(path).iter().any(is_builtin).then_some("move it into the chart's templates/"),
        () if pass.chart.is_some() && path.ends_with("/values.yaml") => Some("list it under the chart's `valuesFiles`"),
        () => (!kinds_in(path).is_empty()).then_some("list it under `sources`"),
    };
    let paths = tree.names(&folder)?.into_iter().map(|name| join(&folder, &name));
    let unread: Vec<_> = paths.filter_map(|path| Some((remedy(&path)?, path))).collect();
    let unused = unread.iter().filter(|(_, path)| !may_be_chosen(path));
    let warnings =
        unused.map(|(remedy, path)| WarningCode::UnusedFile.with(format!("{path} is not used; {remedy}"))).collect();
    // The clusters' files have had a say, and they are not traced.
    pass.is_transient |= !unread.is_empty();
    Ok(warnings)
}
