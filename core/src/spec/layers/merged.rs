//! An app's layers as one document, in which each value still knows its file and line.

use std::sync::Arc;

use super::layer::{Layer, LayerKind};
use super::source_edits::{AppFolder, SOURCE_KEYS, edit_sources};
use crate::manifest::{Fault, Node, Shape};
use crate::spec::vars::Vars;

/// A node has one number for its place, so each file gets a range of this many.
const LINES_PER_FILE: usize = 1 << 22;

pub struct Merged {
    pub keys: Node,
    /// What later layers have replaced, each as a map of one key. A mistake there is still one.
    pub replaced: Vec<Node>,
    /// Each file's name and text, in the order of their ranges.
    files: Vec<(Arc<str>, Arc<str>)>,
}

impl Default for Merged {
    fn default() -> Self {
        Self { keys: Node::empty_map(), replaced: Vec::new(), files: Vec::new() }
    }
}

fn replace_in_key(vars: &mut Vars, key: &str, value: &mut Node) -> Result<(), Fault> {
    let is_patch = |key: &str| key == "patch";
    match (key, &mut value.shape) {
        ("patches", _) => vars.replace_around_yaml(value, is_patch),
        ("kustomize", Shape::Map(entries)) | ("source", Shape::Map(entries)) => entries
            .iter_mut()
            .try_for_each(|(key, value)| replace_in_key(vars, key.as_text().unwrap_or_default(), value)),
        ("sources", Shape::List(sources)) => sources.iter_mut().try_for_each(|it| replace_in_key(vars, "source", it)),
        _ => vars.replace_in(value),
    }
}

impl Merged {
    /// Lays `layer` over those before it. `vars` holds the variables of every layer already.
    pub fn add(&mut self, layer: &Layer, vars: &mut Vars, folder: &AppFolder) -> Result<(), Fault> {
        let entries = match &layer.keys.shape {
            Shape::Map(entries) => entries,
            _ if layer.keys.is_null() => return Ok(()),
            other => {
                let found = if matches!(other, Shape::List(_)) { "a list" } else { "text" };
                return Err(layer.locate(Fault::at(layer.keys.line, format!("expected a map, but found {found}"))));
            }
        };
        let (is_override, mut edits) = (matches!(layer.kind, LayerKind::Override | LayerKind::Pattern), Vec::new());
        let is_template = layer.kind == LayerKind::Spec && layer.keys.has("each");
        for (key, value) in entries {
            let key = key.as_text().unwrap_or_default();
            if matches!(key, "vars" | "varsFrom") || is_template && matches!(key, "each" | "name") {
                continue;
            }
            let mut value = value.clone();
            replace_in_key(vars, key, &mut value).map_err(|fault| layer.locate(fault))?;
            self.place(&mut value, &layer.file, &layer.text);
            let is_edit = SOURCE_KEYS.contains(&key) || key == "sources" && matches!(value.shape, Shape::Map(_));
            match key {
                _ if value.is_null() && (self.keys.get(key).is_some() || is_edit && is_override) => {}
                _ if is_edit && is_override => edits.push((key, value)),
                "patches" => self.keys.append(key, value),
                "images" if matches!(value.shape, Shape::List(_)) => self.merge_images(value),
                "gates" if matches!(value.shape, Shape::Map(_)) => self.merge_gates(value),
                _ => self.replace(key, value),
            }
            let is_misspelt = |known: &&str| is_override && strsim::damerau_levenshtein(key, known) == 1;
            if let Some(known) = SOURCE_KEYS.into_iter().find(is_misspelt) {
                return Err(self.fault_at(key, format!("unknown key `{key}`; did you mean `{known}`?")));
            }
        }
        let is_optional = layer.kind == LayerKind::Pattern;
        edit_sources(&mut self.keys, edits, folder, is_optional).map_err(|fault| self.locate(fault))
    }

    /// An entry replaces the one with its name.
    fn merge_images(&mut self, more: Node) {
        let name = |image: &Node| image.get("name").and_then(Node::as_text).map(String::from);
        let earlier = self.keys.get("images").into_iter().flat_map(Node::items);
        let kept =
            earlier.filter(|image| !more.items().is_empty() && more.items().iter().all(|new| name(new) != name(image)));
        let all = Node { line: more.line, ..Node::list(kept.chain(more.items()).cloned()) };
        self.replace("images", all);
    }

    fn merge_gates(&mut self, more: Node) {
        let Some(mut gates) = self.keys.get("gates").filter(|it| matches!(it.shape, Shape::Map(_))).cloned() else {
            return self.replace("gates", more);
        };
        for (key, value) in more.entries() {
            match key.as_text().unwrap_or_default() {
                "windows" if value.is_null() => {}
                "windows" => gates.append("windows", value.clone()),
                key => gates.set(key, value.clone()),
            }
        }
        self.replace("gates", gates);
    }

    fn replace(&mut self, key: &str, value: Node) {
        if let Some(old) = self.keys.take(key) {
            let mut map = Node { line: old.line, ..Node::empty_map() };
            map.set(key, old);
            self.replaced.push(map);
        }
        self.keys.set(key, value);
    }

    /// Moves the lines of `node` into the range of `file`.
    pub fn place(&mut self, node: &mut Node, file: &Arc<str>, text: &Arc<str>) {
        let index = self.files.iter().position(|known| known.0 == *file && known.1 == *text);
        let index = index.unwrap_or_else(|| {
            self.files.push((file.clone(), text.clone()));
            self.files.len() - 1
        });
        node.visit(&mut |inner| inner.line = (index + 1) * LINES_PER_FILE + inner.line.min(LINES_PER_FILE - 1));
    }

    /// Gives a fault in the document its own file and line.
    pub fn locate(&self, fault: Fault) -> Fault {
        let file = (fault.line / LINES_PER_FILE).checked_sub(1).and_then(|index| self.files.get(index));
        let fault = Fault { line: fault.line % LINES_PER_FILE, ..fault };
        match file.or(self.files.last()) {
            Some((file, text)) => fault.quoting(file, text),
            None => fault,
        }
    }

    /// A fault at one of the document's keys.
    pub fn fault_at(&self, key: &str, message: impl Into<String>) -> Fault {
        self.locate(Fault::at(self.keys.get(key).map_or(0, |value| value.line), message))
    }

    /// Where a value of the document was written, as `FILE:LINE`. None for one that trueup added.
    pub fn origin(&self, node: &Node) -> Option<String> {
        let (file, _) = self.files.get((node.line / LINES_PER_FILE).checked_sub(1)?)?;
        Some(match node.line % LINES_PER_FILE {
            0 => file.to_string(),
            line => format!("{file}:{line}"),
        })
    }
}
