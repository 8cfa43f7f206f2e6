//! The items that a generator finds in the repository itself: a list, folders or files.

use std::collections::BTreeMap;
use std::sync::Arc;

use globset::Glob;
use trueup_core::manifest::{Budget, Fault, Node};
use trueup_core::spec::{Definitions, Items, Layer, Var, read_document_within};

use super::layout::{invalid, is_hidden};
use crate::source::{Kind, Outcome, Tree, join};

const MAX_PATHS: usize = 100_000;
/// Each level is a copy of those below it.
const MAX_DOTS: usize = 3;

/// The keys of one item. Of two equal keys, the later wins.
pub fn item<'a>(keys: impl IntoIterator<Item = (&'a str, Node)>, origin: &str) -> Definitions {
    let mut all = BTreeMap::new();
    keys.into_iter().for_each(|(key, value)| define(key.into(), value, origin, &mut all));
    Arc::new(all)
}

/// A map's members are keys too, such as `db.size`.
fn define(key: String, value: Node, origin: &str, all: &mut BTreeMap<String, Var>) {
    for (name, member) in keys_of(&value).filter(|_| key.matches('.').count() < MAX_DOTS) {
        define(format!("{key}.{name}"), member, origin, all);
    }
    all.insert(key, Var::plain(value, origin));
}

fn keys_of(map: &Node) -> impl Iterator<Item = (&str, Node)> {
    map.entries().iter().filter_map(|(key, value)| Some((key.as_text()?, value.clone())))
}

/// Each path of this kind that matches, and the names that its wildcards stood for, joined by `-`.
fn matching(pattern: &str, wanted: Kind, template: &Layer, tree: &Tree) -> Outcome<Vec<(String, String)>> {
    let refuse = |why: String| invalid(template.fault_at("each", format!("in `{pattern}`: {why}")));
    if pattern.contains("**") {
        return Err(refuse("`**` is not supported; write one `*` for each level".into()));
    }
    let mut found = vec![(String::new(), Vec::new())];
    for step in tree.relative(pattern).split('/').filter(|step| !["", "."].contains(step)) {
        if !step.contains(['*', '?', '[', '{']) {
            found.iter_mut().for_each(|(path, _)| *path = join(path, step));
            continue;
        }
        let (glob, mut next) =
            (Glob::new(step).map_err(|error| refuse(error.to_string()))?.compile_matcher(), Vec::new());
        for (folder, parts) in found {
            let names = tree.names(&folder)?.into_iter().filter(|name| !is_hidden(name) && glob.is_match(name));
            next.extend(names.map(|name| (join(&folder, &name), [&parts[..], &[name]].concat())));
            if next.len() > MAX_PATHS {
                return Err(refuse("it matches past the limit of 100,000 paths".into()));
            }
        }
        found = next;
    }
    let mut matches = Vec::new();
    for (path, parts) in found {
        let last = path.rsplit('/').next().unwrap_or_default().to_owned();
        match tree.kind(&path)? {
            Some(kind) if kind == wanted => matches.push((path, if parts.is_empty() { last } else { parts.join("-") })),
            None if parts.last() == Some(&last) => return Err(refuse(format!("{path} is a link to nothing"))),
            _ => {}
        }
    }
    Ok(matches)
}

fn from_file(path: &str, name: &str, tree: &Tree, budget: &Budget) -> Outcome<Definitions> {
    let text = tree.text(path)?;
    let map = read_document_within(&text, budget).map_err(|fault| invalid(fault.quoting(path, &text)))?;
    if map.as_text().is_some() || !map.items().is_empty() {
        return Err(invalid(Fault::at(map.line, "a generator's file must be a map").in_file(path)));
    }
    let stem = [".yaml", ".yml", ".json"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    Ok(item([("name", Node::text(stem)), ("path", Node::text(path))].into_iter().chain(keys_of(&map)), path))
}

/// There are none for a generator that asks a forge or another repository.
pub fn local_items(items: &Items, template: &Layer, tree: &Tree, budget: &Budget) -> Outcome<Vec<Definitions>> {
    let from_entry = |entry: &Node| match entry.get("name").filter(|name| !name.is_null()).and_then(Node::as_text) {
        Some(_) => Ok(item(keys_of(entry), &format!("{}:{}", template.file, entry.line))),
        None => Err(invalid(template.locate(Fault::at(entry.line, "each entry of `list` is a map with a `name`")))),
    };
    let from_folder =
        |(path, name): (String, String)| item([("name", Node::text(name)), ("path", Node::text(&path))], &path);
    match items {
        Items::List(entries) => entries.iter().map(from_entry).collect(),
        Items::Folders(pattern) => {
            Ok(matching(pattern, Kind::Folder, template, tree)?.into_iter().map(from_folder).collect())
        }
        Items::Files(pattern) => matching(pattern, Kind::File, template, tree)?
            .iter()
            .map(|(path, name)| from_file(path, name, tree, budget))
            .collect(),
        Items::PullRequests(_) | Items::Repository(_) => Ok(Vec::new()),
    }
}
