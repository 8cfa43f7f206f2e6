//! Finds the files and addresses that a kustomization, or a plugin's configuration, names.

use trueup_core::manifest::{Node, Shape, yaml};
use trueup_core::spec::Remote;

use crate::source::{Outcome, is_local};

pub const FILES: &[&str] = &["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// How a kustomization uses a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Yaml,
    /// A plugin's configuration, which names more files.
    Plugin,
    /// A generator's file.
    Data,
    /// A generator's `KEY=value` lines.
    Lines,
}

/// Folds a key's case by Unicode's rules, because Kustomize matches keys that way.
pub fn folded(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

/// Whether a key's value may be YAML inside text.
pub fn holds_yaml(key: &str) -> bool {
    let keys = ["patch", "patches", "patchesjson6902", "patchesstrategicmerge", "jsonop"];
    keys.contains(&folded(key).as_str()) || use_of(&folded(key)) == Some(Use::Plugin)
}

/// Quotes image tags. Kustomize refuses a tag that parses as a number, such as a variable whose value is `1.20`.
pub fn keep_tags_as_typed(node: &mut Node) {
    match &mut node.shape {
        Shape::List(images) => images.iter_mut().for_each(keep_tags_as_typed),
        Shape::Map(entries) => {
            for (key, value) in entries.iter_mut().filter(|(_, value)| !value.is_null()) {
                match (key.as_text(), value.as_text()) {
                    (Some("images"), _) => keep_tags_as_typed(value),
                    (Some("newTag"), Some(tag)) => value.shape = Shape::Text(tag.into()),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn use_of(key: &str) -> Option<Use> {
    Some(match key {
        "resources" | "bases" | "components" | "crds" | "configurations" | "openapi" => Use::Yaml,
        "path" | "paths" | "targetfilepath" | "replacements" => Use::Yaml,
        "patches" | "patchesjson6902" | "patchesstrategicmerge" | "configmapgenerator" | "secretgenerator" => Use::Yaml,
        "transformers" | "generators" | "validators" => Use::Plugin,
        "files" => Use::Data,
        "envs" | "env" => Use::Lines,
        _ => return None,
    })
}

/// Calls `visit` for each path or address in the node. `visit` may give a replacement for it.
pub fn each_reference(node: &mut Node, visit: &mut dyn FnMut(&str, Use) -> Outcome<Option<String>>) -> Outcome<()> {
    let Shape::Map(entries) = &mut node.shape else { return Ok(()) };
    for (key, value) in entries {
        let key = folded(key.as_text().unwrap_or_default());
        let Some(used) = use_of(&key) else { continue };
        let items = match value {
            Node { shape: Shape::List(items), .. } => &mut items[..],
            only => std::slice::from_mut(only),
        };
        for item in items {
            each_reference(item, visit)?;
            let Some(text) = item.as_text().filter(|text| !item.is_null() && !text.is_empty()) else { continue };
            let inline = (holds_yaml(&key) || key == "paths").then(|| yaml::parse(text).ok()).flatten();
            let new = match inline.map(|it| it.documents).filter(|all| all.iter().all(|it| it.as_text().is_none())) {
                // Kustomize treats inline text that it cannot use as a path or an address. Once emitted again, it is
                // neither.
                Some(mut documents) => {
                    let plugins = documents.iter_mut().filter(|_| used == Use::Plugin);
                    plugins.into_iter().try_for_each(|plugin| each_reference(plugin, visit))?;
                    Some(yaml::emit(&documents))
                }
                None if used == Use::Data => {
                    let (name, path) = text.split_once('=').unwrap_or((text.rsplit('/').next().unwrap_or(text), text));
                    visit(path, used)?.map(|path| format!("{name}={path}"))
                }
                None => visit(text, used)?,
            };
            new.into_iter().for_each(|text| item.shape = Shape::Text(text));
        }
    }
    Ok(())
}

/// A remote in Kustomize's notation, and the path inside it.
pub fn parse_remote(reference: &str) -> Option<(Remote, String)> {
    let text = reference.trim_start_matches("git::");
    let text = if text.starts_with("github.com/") { format!("https://{text}") } else { text.into() };
    let is_like_scp = text.split_once(':').is_some_and(|(login, _)| login.contains('@') && !login.contains('/'));
    if !text.contains("://") && !is_like_scp && !text.starts_with("git@") {
        return None;
    }
    let (address, query) = text.split_once('?').unwrap_or((&text, ""));
    let named = url::form_urlencoded::parse(query.as_bytes())
        .find(|(key, _)| key == "ref" || key == "version")
        .map(|(_, name)| name.into_owned());
    let start = address.find("://").map_or(0, |at| at + 3);
    let at_marker = address[start..].find("//").map(|at| start + at).or_else(|| address.find(".git/").map(|at| at + 4));
    let is_file = [".yaml", ".yml", ".json"].iter().any(|extension| address.ends_with(extension));
    let is_git = named.is_some()
        || at_marker.is_some()
        || !address.starts_with("http")
        || address.ends_with(".git")
        || address.contains("://github.com/");
    if !is_git || is_file && at_marker.is_none() && address.starts_with("http") {
        return Some((Remote::Url { url: text, sha256: None }, String::new()));
    }
    // Without a separator, the first two path segments name the repository.
    let after_two =
        || address[start..].match_indices('/').nth(if start == 0 { 1 } else { 2 }).map(|(at, _)| start + at);
    let end = at_marker
        .or_else(|| after_two().filter(|_| !address.ends_with(".git") && !is_local(address)))
        .unwrap_or(address.len());
    let remote = Remote::Git { url: address[..end].into(), reference: named.unwrap_or_else(|| "HEAD".into()) };
    Some((remote, address[end..].trim_matches('/').into()))
}
