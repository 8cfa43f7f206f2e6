//! Parses text into [`Node`]s, and prints values as YAML. No other file uses a YAML crate.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{Event, Parser, ScalarStyle, Tag};
use serde::Serialize;
use serde_json::Value;

use super::node::{MAP_COST, VALUE_COST};
use super::{Node, Shape, scalar};
use crate::manifest::{Budget, Fault};

const MAX_DEPTH: usize = 100;
const MAX_ALIAS_NODES: usize = 1_000_000;
const MAX_ALIAS_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Parsed {
    /// Empty documents are left out.
    pub documents: Vec<Node>,
    /// Keys that were written twice. The last value is used.
    pub duplicates: Vec<Fault>,
    /// Other places that kubectl reads, without a warning, in a way that the author may not expect.
    pub surprises: Vec<Fault>,
}

pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

pub fn to_text(value: &impl Serialize) -> String {
    // A long line is easier to search for, and to edit, than a folded one.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: 100_000 };
    serde_saphyr::to_string_with_options(value, options)
        .unwrap_or_else(|error| format!("# cannot be shown as YAML: {error}\n"))
}

/// Parses a file whose values are soon dropped, and so gives it a budget of its own.
pub fn parse(text: &str) -> Result<Parsed, Fault> {
    load(text, Loader::default())
}

pub fn parse_within(text: &str, budget: &Budget) -> Result<Parsed, Fault> {
    load(text, Loader { budget: budget.clone(), ..Loader::default() })
}

/// Parses a file that Kustomize will read. In Kustomize, `<<` never overrides a map's own keys.
pub fn parse_resource(text: &str, budget: &Budget) -> Result<Parsed, Fault> {
    load(text, Loader { own_keys_win: true, budget: budget.clone(), ..Loader::default() })
}

/// Parses one large document. Of each map that lies `depth` levels below the top, only `keys` are kept.
pub fn parse_pruned(text: &str, depth: usize, keys: &'static [&'static str]) -> Result<Node, Fault> {
    only_document(load(text, Loader { pruning: Some((depth, keys)), ..Loader::default() })?.documents)
}

fn load(text: &str, mut loader: Loader) -> Result<Parsed, Fault> {
    for (lines_before, chunk) in split(text)? {
        let chunk = chunk.trim_start_matches('\u{feff}');
        let chunk = if chunk.ends_with('\n') { Cow::from(chunk) } else { format!("{chunk}\n").into() };
        let start = loader.parsed.documents.len();
        if let Err(fault) = loader.load(&chunk, lines_before) {
            loader.parsed.documents.truncate(start);
            if loader.budget.is_exhausted() || !chunk.trim_start().starts_with('{') {
                return Err(explain(fault, text));
            }
            loader.spend(json_cost(&chunk), lines_before + 1)?;
            loader.parsed.documents.extend(json_stream(&chunk, lines_before + 1).ok_or_else(|| explain(fault, text))?);
        }
    }
    Ok(loader.parsed)
}

/// Parses a file that holds one document. An empty file gives an empty map.
pub fn parse_one(text: &str) -> Result<Node, Fault> {
    only_document(parse(text)?.documents)
}

pub fn only_document(mut documents: Vec<Node>) -> Result<Node, Fault> {
    match documents.get(1) {
        Some(second) => Err(Fault::at(second.line, "this file must hold one YAML document; remove the `---`")),
        None => Ok(documents.pop().unwrap_or_else(Node::empty_map)),
    }
}

/// Applies the merge keys that were written with a tag, as sops writes them. Its MAC covers them unmerged.
pub fn apply_tagged_merges(node: &mut Node) -> Result<(), Fault> {
    match &mut node.shape {
        Shape::List(items) => items.iter_mut().try_for_each(apply_tagged_merges),
        Shape::Map(entries) => {
            let mut children = Vec::new();
            for (mut key, mut value) in entries.drain(..) {
                apply_tagged_merges(&mut value)?;
                if key.as_text() == Some("<<") && value.as_text().is_none() {
                    key.shape = Shape::Plain("<<".into());
                }
                children.extend([key, value]);
            }
            Loader::default().map(children).map(|shape| node.shape = shape)
        }
        Shape::Plain(_) | Shape::Text(_) => Ok(()),
    }
}

/// Splits the text at lines that start with `---`. kubectl also does this before it parses.
fn split(text: &str) -> Result<Vec<(usize, &str)>, Fault> {
    let (mut chunks, mut start, mut start_line, mut offset) = (Vec::new(), 0, 0, 0);
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if let Some(rest) = line.strip_prefix("---") {
            if !(rest.trim().is_empty() || rest.trim().starts_with('#')) {
                return Err(Fault::at(index + 1, "only a comment may follow `---`; move the rest to the next line"));
            }
            chunks.push((start_line, &text[start..offset]));
            (start, start_line) = (offset + line.len(), index + 1);
        }
        offset += line.len();
    }
    chunks.push((start_line, &text[start..]));
    Ok(chunks)
}

/// Parses several JSON objects in a row, which is not valid YAML.
fn json_stream(chunk: &str, line: usize) -> Option<Vec<Node>> {
    let values = serde_json::Deserializer::from_str(chunk).into_iter::<Value>();
    values.map(|value| value.ok().filter(is_shallow_object).map(|value| Node::from_json(&value, line))).collect()
}

/// An upper bound that is known before the text is parsed.
fn json_cost(text: &str) -> usize {
    let cost = |byte: u8| match byte {
        b'{' => MAP_COST,
        b'[' | b',' | b':' => 2 * VALUE_COST,
        _ => 2,
    };
    text.bytes().map(cost).sum()
}

fn is_shallow_object(value: &Value) -> bool {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    value.is_object() && depth(value) <= MAX_DEPTH
}

fn explain(mut fault: Fault, text: &str) -> Fault {
    let line = text.lines().nth(fault.line.saturating_sub(1)).unwrap_or_default();
    let nearby = text.lines().skip(fault.line.saturating_sub(2)).take(2);
    let advice = if nearby.into_iter().any(|line| line.contains('\u{a0}')) {
        "; there is a no-break space (U+00A0) here, so retype it as a plain one"
    } else if line.contains("${vars.") {
        "; inside {...} or [...], YAML needs quotes around \"${vars.NAME}\""
    } else if line.contains("{{") {
        "; this looks like a template, which needs a Chart.yaml to be rendered"
    } else if line.starts_with("<<<<<<<") || line.starts_with("=======") {
        "; this looks like an unresolved merge conflict"
    } else {
        ""
    };
    fault.message.push_str(advice);
    fault
}

struct Open {
    line: usize,
    anchor: usize,
    is_map: bool,
    children: Vec<Node>,
}

#[derive(Default)]
struct Loader {
    parsed: Parsed,
    own_keys_win: bool,
    pruning: Option<(usize, &'static [&'static str])>,
    budget: Budget,
    alias_nodes: usize,
    alias_bytes: usize,
}

impl Loader {
    fn load(&mut self, chunk: &str, lines_before: usize) -> Result<(), Fault> {
        let mut anchors: HashMap<usize, Node> = HashMap::new();
        let mut open: Vec<Open> = Vec::new();
        let first = self.parsed.documents.len();
        for event in Parser::new_from_str(chunk) {
            let (event, span) = event.map_err(|error| {
                Fault::at(lines_before + error.marker().line(), format!("not valid YAML: {}", error.info()))
            })?;
            let line = lines_before + span.start.line();
            let (mut node, anchor) = match event {
                Event::Scalar(text, style, anchor, tag) => (scalar_node(&text, style, tag.as_deref(), line)?, anchor),
                Event::Alias(id) => {
                    let node =
                        anchors.get(&id).ok_or_else(|| Fault::at(line, "an alias cannot be inside its anchor"))?;
                    self.charge_alias(node, open.len(), line)?;
                    self.spend(node.cost() - node.own_cost(), line)?;
                    (node.clone(), 0)
                }
                Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                    check_depth(open.len() + 1, line)?;
                    open.push(Open {
                        line,
                        anchor,
                        is_map: matches!(event, Event::MappingStart(..)),
                        children: vec![],
                    });
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    let Some(Open { line, anchor, is_map, children }) = open.pop() else { continue };
                    (Node { line, shape: if is_map { self.map(children)? } else { Shape::List(children) } }, anchor)
                }
                _ => continue,
            };
            self.spend(node.own_cost(), line)?;
            if anchor != 0 {
                self.charge_alias(&node, 0, line)?;
                anchors.insert(anchor, node.clone());
            }
            self.prune(&mut node, open.len());
            match open.last_mut() {
                Some(parent) => parent.children.push(node),
                None if node.is_null() => {}
                None => {
                    if self.parsed.documents.len() > first {
                        self.surprise(node.line, "kubectl drops a document that follows `...` with no `---`".into());
                    }
                    self.parsed.documents.push(node);
                }
            }
        }
        Ok(())
    }

    fn spend(&self, bytes: usize, line: usize) -> Result<(), Fault> {
        self.budget.spend(bytes).map_err(|over| Fault::at(line, over.to_string()))
    }

    fn prune(&self, node: &mut Node, depth: usize) {
        let Some((_, keys)) = self.pruning.filter(|(at, _)| *at == depth) else { return };
        let Shape::Map(entries) = &mut node.shape else { return };
        let dropped = entries.extract_if(.., |(key, _)| !keys.contains(&key.as_text().unwrap_or_default()));
        self.budget.refund(dropped.map(|(key, value)| key.cost() + value.cost()).sum());
        entries.shrink_to_fit();
    }

    fn surprise(&mut self, line: usize, message: String) {
        self.parsed.surprises.push(Fault::at(line, message));
    }

    fn charge_alias(&mut self, node: &Node, depth: usize, line: usize) -> Result<(), Fault> {
        self.alias_nodes += 1;
        self.alias_bytes += node.as_text().map_or(0, str::len);
        if self.alias_nodes > MAX_ALIAS_NODES || self.alias_bytes > MAX_ALIAS_BYTES {
            return Err(Fault::at(line, "aliases expand past the limit of 1,000,000 values or 64 MiB; use fewer"));
        }
        check_depth(depth, line)?;
        node.children().try_for_each(|child| self.charge_alias(child, depth + 1, line))
    }

    /// The last of two equal keys wins, and `<<` applies where it stands.
    fn map(&mut self, children: Vec<Node>) -> Result<Shape, Fault> {
        let mut entries: Vec<(Node, Node)> = Vec::with_capacity(children.len() / 2);
        // Each key's position, and whether it was written in this map rather than merged in.
        let mut known: HashMap<String, (usize, bool)> = HashMap::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let line = key.line;
            let is_own = !matches!(&key.shape, Shape::Plain(text) if text == "<<");
            for (key, value) in if is_own { vec![(key, value)] } else { merged_entries(value, line)? } {
                let name = key.as_text().ok_or_else(|| Fault::at(line, "a key must be text, not a list or a map"))?;
                if let (Shape::Plain(_), Some(boolean)) = (&key.shape, scalar::boolean(name)) {
                    self.surprise(line, format!("the key `{name}` is read as \"{boolean}\"; quote it to keep it"));
                }
                if self.own_keys_win && !is_own && known.get(name).is_some_and(|(_, was_own)| *was_own) {
                    continue;
                }
                let position = known.get(name).map_or(entries.len(), |(position, _)| *position);
                match known.insert(name.into(), (position, is_own)) {
                    Some((_, true)) if is_own => {
                        self.spend(MAP_COST, line)?;
                        self.parsed.duplicates.push(Fault::at(line, format!("the key `{name}` is written twice")));
                    }
                    Some((_, true)) => self.surprise(line, format!("`<<` overrides the key `{name}` above it")),
                    _ => {}
                }
                match entries.get_mut(position) {
                    Some(entry) => entry.1 = value,
                    None => entries.push((key, value)),
                }
            }
        }
        Ok(Shape::Map(entries))
    }
}

fn check_depth(depth: usize, line: usize) -> Result<(), Fault> {
    if depth > MAX_DEPTH {
        return Err(Fault::at(line, format!("values are nested past the depth limit of {MAX_DEPTH}; flatten them")));
    }
    Ok(())
}

/// The entries that `<<` merges in, ordered so that the first of several maps wins.
fn merged_entries(value: Node, line: usize) -> Result<Vec<(Node, Node)>, Fault> {
    let maps = if let Shape::List(maps) = value.shape { maps } else { vec![value] };
    let mut entries = Vec::new();
    for map in maps.into_iter().rev() {
        let Shape::Map(more) = map.shape else { return Err(Fault::at(line, "`<<` takes a map or a list of maps")) };
        entries.extend(more);
    }
    Ok(entries)
}

fn scalar_node(text: &str, style: ScalarStyle, tag: Option<&Tag>, line: usize) -> Result<Node, Fault> {
    let shape = match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default()).as_deref() {
        None if style == ScalarStyle::Plain => Shape::Plain(text.into()),
        Some(name @ ("int" | "float" | "bool" | "null")) => {
            let value = scalar::resolve(text.into()).map_err(|message| Fault::at(line, message))?;
            if !matches!(
                (name, value),
                ("int" | "float", Value::Number(_)) | ("bool", Value::Bool(_)) | ("null", Value::Null)
            ) {
                return Err(Fault::at(line, format!("this value is not a valid !!{name}")));
            }
            Shape::Plain(text.into())
        }
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            Shape::Text(String::from_utf8_lossy(&bytes.map_err(|_| Fault::at(line, "!!binary needs base64"))?).into())
        }
        _ => Shape::Text(text.into()),
    };
    Ok(Node { line, shape })
}
