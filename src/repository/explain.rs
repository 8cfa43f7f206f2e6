//! An app's spec as it is in force, with the file and line of each value.

use std::collections::BTreeMap;

use serde_json::Value;
use trueup_core::manifest::{Fault, MASK, Masker, Node, Shape, yaml};
use trueup_core::spec::{Chart, Merged, Vars};

use super::cluster::Cluster;
use super::layout::invalid;
use super::variables::Variables;
use crate::source::{Outcome, Tree};

pub struct Explanation {
    pub spec: Value,
    /// `FILE:LINE`, by the JSON pointer of each value in `spec` that has no parts.
    pub origins: BTreeMap<String, String>,
}

/// The chart's values files in order, and then its `values`. Encrypted values are masked, so no key is needed.
fn all_values(source: &mut Node, chart: &Chart, tree: &Tree, merged: &mut Merged, vars: &mut Vars) -> Outcome<()> {
    let mut values = Node { line: source.line, ..Node::empty_map() };
    for path in &chart.values_files {
        if chart.optional_files.contains(path) && tree.kind(path)?.is_none() {
            continue;
        }
        let text = tree.text(path)?;
        let locate = |fault: Fault| invalid(fault.quoting(path, &text));
        for mut document in yaml::parse_within(&text, &vars.budget).map_err(locate)?.documents {
            if document.get("sops").is_some_and(|sops| sops.has("mac")) {
                document.take("sops");
                yaml::apply_tagged_merges(&mut document).map_err(locate)?;
                document.visit(&mut |node| {
                    if node.as_text().is_some_and(|text| text.starts_with("ENC[")) {
                        node.shape = Shape::Text(MASK.into());
                    }
                });
            }
            if !matches!(document.shape, Shape::Map(_)) {
                return Err(locate(Fault::at(document.line, "a values file must be a map")));
            }
            vars.replace_in(&mut document).map_err(locate)?;
            merged.place(&mut document, &path.as_str().into(), &"".into());
            values.merge(document);
        }
    }
    source.take("values").filter(|own| !own.is_null()).into_iter().for_each(|own| values.merge(own));
    source.set("values", values);
    Ok(())
}

fn note_origins(node: &Node, pointer: &str, merged: &Merged, origins: &mut BTreeMap<String, String>) {
    let name = |key: &Node| key.as_text().unwrap_or_default().replace('~', "~0").replace('/', "~1");
    let members = node.entries().iter().map(|(key, value)| (name(key), value));
    for (step, child) in members.chain(node.items().iter().enumerate().map(|(index, it)| (index.to_string(), it))) {
        note_origins(child, &format!("{pointer}/{step}"), merged, origins);
    }
    origins.extend(merged.origin(node).filter(|_| node.children().next().is_none()).map(|it| (pointer.into(), it)));
}

pub fn explain(cluster: &Cluster, app: &str, variables: &Variables) -> Outcome<Explanation> {
    let (mut spec, mut merged) = cluster.resolve(app, variables, &Vars::for_cluster(&cluster.name))?;
    let mut keys = std::mem::replace(&mut merged.keys, Node::empty_map());
    let sources = keys.get_mut("sources").map(Node::items_mut).unwrap_or_default();
    // A made-up pull request's own sources are not read, so the two lists may differ.
    let is_aligned = sources.len() == spec.sources.len();
    for (index, source) in sources.iter_mut().enumerate() {
        for key in ["version", "ref"] {
            // A version keeps what was typed, so 1.20 is not 1.2.
            source
                .get_mut(key)
                .into_iter()
                .for_each(|it| it.shape = Shape::Text(it.as_text().unwrap_or_default().into()));
        }
        if let Some(chart) =
            spec.sources.get(index).map(|it| &it.chart).filter(|it| is_aligned && !it.values_files.is_empty())
        {
            all_values(source, chart, &cluster.home(app).repository.tree, &mut merged, &mut spec.vars)?;
        }
    }
    let mut vars = Node::empty_map();
    for (name, var) in spec.vars.in_force() {
        let mut value =
            if var.is_secret { Node { line: var.value.line, ..Node::text(MASK) } } else { var.value.clone() };
        merged.place(&mut value, &var.origin, &"".into());
        vars.set(name, value);
    }
    if !vars.entries().is_empty() {
        keys.set("vars", vars);
    }
    let secrets: Vec<String> = spec.vars.used_secrets().map(String::from).collect();
    let masker: Masker = secrets.iter().collect();
    let mask = |text: &str| if secrets.iter().any(|secret| secret == text) { MASK.into() } else { masker.text(text) };
    keys.visit(&mut |node| {
        let masked = node.as_text().map(mask).filter(|masked| Some(&**masked) != node.as_text());
        masked.into_iter().for_each(|text| node.shape = Shape::Text(text));
    });
    let mut origins = BTreeMap::new();
    note_origins(&keys, "", &merged, &mut origins);
    if let Some((index, last)) = keys.get("sources").and_then(|all| all.items().iter().enumerate().next_back()) {
        // No file lists the app's own folder.
        let folder = last.get("path").filter(|path| merged.origin(path).is_none()).and_then(Node::as_text);
        origins.extend(folder.map(|folder| (format!("/sources/{index}/path"), folder.into())));
    }
    Ok(Explanation { spec: keys.into_json().map_err(|fault| invalid(merged.locate(fault)))?, origins })
}
