//! An override's changes to one of an app's sources, such as one Helm value or a version.

use crate::manifest::{Fault, Node, Shape};
use crate::spec::{Source, read, unknown_name};

/// The keys that an override hands to the one source that takes them.
pub const SOURCE_KEYS: [&str; 4] = ["values", "valuesFiles", "version", "ref"];

/// The app's own folder, which is a source without being listed.
pub struct AppFolder<'a> {
    /// None if it does not exist.
    pub path: Option<&'a str>,
    /// Whether a path in the repository is a chart.
    pub is_chart: &'a dyn Fn(&str) -> bool,
}

fn text<'a>(source: &'a Node, key: &str) -> Option<&'a str> {
    source.get(key).filter(|value| !value.is_null())?.as_text()
}

fn is_remote_chart(source: &Node) -> bool {
    text(source, "chart").is_some_and(|chart| source.has("repo") || chart.starts_with("oci://"))
}

fn local_path(source: &Node) -> Option<&str> {
    let is_remote = is_remote_chart(source) || ["url", "oci", "git"].iter().any(|key| source.has(key));
    text(source, "path").or(text(source, "chart")).filter(|_| !is_remote)
}

impl AppFolder<'_> {
    /// Makes it the last source, unless one of the sources is a path inside it.
    pub fn add_to(&self, keys: &mut Node) {
        let Some(folder) = self.path else { return };
        let is_inside = |path: &str| {
            let rest = path.trim_start_matches("./").strip_prefix(folder);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let sources = keys.get("sources").filter(|sources| !sources.is_null());
        let is_list = sources.is_none_or(|sources| sources.as_text().is_none() && sources.entries().is_empty());
        if is_list && !sources.into_iter().flat_map(Node::items).filter_map(local_path).any(is_inside) {
            let mut source = Node::empty_map();
            source.set("path", Node::text(folder));
            keys.append("sources", Node::list([source]));
        }
    }

    fn takes(&self, source: &Node, key: &str) -> bool {
        match key {
            "version" => is_remote_chart(source),
            "ref" => source.has("git"),
            _ => {
                ["chart", "release", "values", "valuesFiles"].iter().any(|key| source.has(key))
                    || local_path(source).is_some_and(self.is_chart)
            }
        }
    }
}

fn edit(source: &mut Node, key: &str, value: Node) {
    match (key, source.get_mut(key)) {
        _ if value.is_null() => {}
        ("values", Some(values)) => values.merge(value),
        ("kustomize", Some(edits)) if !edits.entries().is_empty() && !value.entries().is_empty() => {
            for (key, value) in value.entries() {
                let lay = if matches!(value.shape, Shape::List(_)) { Node::append } else { Node::set };
                lay(edits, key.as_text().unwrap_or_default(), value.clone());
            }
        }
        ("valuesFiles", _) => source.append(key, value),
        _ => source.set(key, value),
    }
    // A tag in the chart's address is its version too.
    let tagged = text(source, "chart").filter(|chart| key == "version" && !chart.contains('@'));
    if let Some((name, _)) = tagged.and_then(|chart| chart.rsplit_once(':')).filter(|(_, tag)| !tag.contains('/')) {
        source.set("chart", Node { line: source.line, ..Node::text(name) });
    }
}

/// The position of the one source that takes `key`.
fn only_taker(sources: &[Node], key: &str, folder: &AppFolder, is_optional: bool) -> Result<Option<usize>, String> {
    let takers: Vec<usize> = (0..sources.len()).filter(|index| folder.takes(&sources[*index], key)).collect();
    // Whether a remote is a chart is known only once it is fetched.
    let may_be_chart = |index: &usize| {
        let source = &sources[*index];
        key.starts_with("values") && local_path(source).is_none() && !source.has("kustomize") && !source.has("envsubst")
    };
    match (&takers[..], &(0..sources.len()).filter(may_be_chart).collect::<Vec<_>>()[..]) {
        ([only], _) | ([], [only]) => Ok(Some(*only)),
        ([], _) if is_optional => Ok(None),
        ([], []) => Err(format!("no source of this app takes `{key}`; remove it, or replace the list under `sources`")),
        _ => Err(format!(
            "several sources of this app take `{key}`; give one a `name`, and write `sources: {{NAME: {{{key}: ...}}}}`"
        )),
    }
}

/// Once it is merged, a fault in an override's values would be placed in the app's spec.
fn check_alone(key: &str, value: &Node) -> Result<(), Fault> {
    let mut source = Node { line: value.line, ..Node::empty_map() };
    source.set("chart", Node::text("any"));
    source.set(key, value.clone());
    if key.starts_with("values") { read::<Source>(&source).map(drop) } else { Ok(()) }
}

/// With `is_optional`, an edit that no source takes is left out.
pub fn edit_sources(
    keys: &mut Node,
    edits: Vec<(&str, Node)>,
    folder: &AppFolder,
    is_optional: bool,
) -> Result<(), Fault> {
    if edits.iter().any(|(key, _)| key.starts_with("values")) && folder.path.is_some_and(folder.is_chart) {
        folder.add_to(keys);
    }
    let sources = keys.get_mut("sources").map(Node::items_mut).unwrap_or_default();
    for (key, value) in edits {
        if key != "sources" {
            let taker = only_taker(sources, key, folder, is_optional).map_err(|why| Fault::at(value.line, why))?;
            check_alone(key, &value)?;
            if let Some(source) = taker.map(|index| &mut sources[index]) {
                if is_optional && !folder.takes(source, key) {
                    source.set(Source::MAY_BE_CHART, Node::empty_map());
                }
                edit(source, key, value);
            }
            continue;
        }
        for (name, changes) in value.entries() {
            let (line, name) = (name.line, name.as_text().unwrap_or_default());
            if changes.entries().is_empty() && !changes.is_null() {
                return Err(Fault::at(line, "`sources` is a list of sources, or a map such as `NAME: {values: ...}`"));
            }
            let named = |key: &str| sources.iter().position(|source| text(source, key) == Some(name));
            let Some(index) = named("name").or_else(|| named("release")) else {
                let known = sources.iter().filter_map(|source| text(source, "name").or(text(source, "release")));
                let message =
                    format!("{}; a source is known by its `name` or `release`", unknown_name("source", name, known));
                if is_optional { continue } else { return Err(Fault::at(line, message)) }
            };
            for (key, value) in changes.entries() {
                edit(&mut sources[index], key.as_text().unwrap_or_default(), value.clone());
            }
        }
    }
    Ok(())
}
