use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::scalar;
use crate::manifest::Fault;

/// A YAML value as it was typed: in order, with its line, and with scalars not yet interpreted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub line: usize,
    pub shape: Shape,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// An unquoted scalar, which may be a number, a boolean or null.
    Plain(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// About what a value, and a map, take in memory beside their text.
pub(super) const VALUE_COST: usize = 64;
pub(super) const MAP_COST: usize = 640;

impl Node {
    pub fn text(text: impl Into<String>) -> Self {
        Self { line: 0, shape: Shape::Text(text.into()) }
    }

    pub fn list(items: impl IntoIterator<Item = Node>) -> Self {
        Self { line: 0, shape: Shape::List(items.into_iter().collect()) }
    }

    pub fn empty_map() -> Self {
        Self { line: 0, shape: Shape::Map(Vec::new()) }
    }

    pub fn from_json(value: &Value, line: usize) -> Self {
        let shape = match value {
            Value::String(text) => Shape::Text(text.clone()),
            Value::Array(items) => Shape::List(items.iter().map(|item| Self::from_json(item, line)).collect()),
            Value::Object(map) => {
                Shape::Map(map.iter().map(|(key, value)| (Self::text(key), Self::from_json(value, line))).collect())
            }
            scalar => Shape::Plain(scalar.to_string()),
        };
        Self { line, shape }
    }

    /// A scalar's text, as typed.
    pub fn as_text(&self) -> Option<&str> {
        match &self.shape {
            Shape::Plain(text) | Shape::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.shape, Shape::Plain(text) if scalar::is_null(text))
    }

    pub fn entries(&self) -> &[(Node, Node)] {
        if let Shape::Map(entries) = &self.shape { entries } else { &[] }
    }

    pub fn items(&self) -> &[Node] {
        if let Shape::List(items) = &self.shape { items } else { &[] }
    }

    pub fn children(&self) -> impl Iterator<Item = &Node> {
        self.entries().iter().flat_map(|(key, value)| [key, value]).chain(self.items())
    }

    /// What it takes of a [`crate::manifest::Budget`], without its children. A render holds text twice: as a value,
    /// and packed for the record.
    pub(super) fn own_cost(&self) -> usize {
        match &self.shape {
            Shape::Plain(text) | Shape::Text(text) => VALUE_COST + 2 * text.len(),
            Shape::List(_) => VALUE_COST,
            Shape::Map(_) => MAP_COST,
        }
    }

    pub fn cost(&self) -> usize {
        self.own_cost() + self.children().map(Self::cost).sum::<usize>()
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name.as_text() == Some(key)).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Shape::Map(entries) = &mut self.shape else { return None };
        entries.iter_mut().find(|(name, _)| name.as_text() == Some(key)).map(|(_, value)| value)
    }

    /// Whether this is a map whose `key` is set to something other than null.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !value.is_null())
    }

    /// Sets a map's key. Null becomes a map first, and any other value stays as it is.
    pub fn set(&mut self, key: &str, value: Node) {
        if self.is_null() {
            self.shape = Shape::Map(Vec::new());
        }
        if let Some(old) = self.get_mut(key) {
            *old = value;
        } else if let Shape::Map(entries) = &mut self.shape {
            entries.push((Self { line: value.line, ..Self::text(key) }, value));
        }
    }

    /// Adds the items of the list `more` to the list at `key`. If either is no list, `more` takes its place.
    pub fn append(&mut self, key: &str, more: Node) {
        match (self.get_mut(key).map(|old| &mut old.shape), more.shape) {
            (Some(Shape::List(items)), Shape::List(more)) => items.extend(more),
            (_, shape) => self.set(key, Self { line: more.line, shape }),
        }
    }

    /// Merges as Helm merges values: maps merge, and any other value, null included, replaces the earlier one.
    pub fn merge(&mut self, more: Node) {
        match (&self.shape, more.shape) {
            (Shape::Map(_), Shape::Map(entries)) => {
                for (key, value) in entries {
                    match (self.get_mut(key.as_text().unwrap_or_default()), value) {
                        (Some(old), value) => old.merge(value),
                        (None, value) => self.push_entry(key, value),
                    }
                }
            }
            (_, shape) => *self = Self { line: more.line, shape },
        }
    }

    fn push_entry(&mut self, key: Node, value: Node) {
        if let Shape::Map(entries) = &mut self.shape {
            entries.push((key, value));
        }
    }

    pub fn items_mut(&mut self) -> &mut [Node] {
        if let Shape::List(items) = &mut self.shape { items } else { &mut [] }
    }

    /// Calls `visit` for this value, and for every key and value in it.
    pub fn visit(&mut self, visit: &mut impl FnMut(&mut Node)) {
        visit(self);
        match &mut self.shape {
            Shape::List(items) => items.iter_mut().for_each(|item| item.visit(visit)),
            Shape::Map(entries) => {
                entries.iter_mut().flat_map(|(key, value)| [key, value]).for_each(|it| it.visit(visit))
            }
            Shape::Plain(_) | Shape::Text(_) => {}
        }
    }

    pub fn take(&mut self, key: &str) -> Option<Node> {
        let Shape::Map(entries) = &mut self.shape else { return None };
        let position = entries.iter().position(|(name, _)| name.as_text() == Some(key))?;
        Some(entries.remove(position).1)
    }

    /// Converts the value to JSON as kubectl would.
    pub fn into_json(self) -> Result<Value, Fault> {
        Ok(match self.shape {
            Shape::Plain(text) => scalar::resolve(text).map_err(|message| Fault::at(self.line, message))?,
            Shape::Text(text) => Value::String(text),
            Shape::List(items) => Value::Array(items.into_iter().map(Self::into_json).collect::<Result<_, _>>()?),
            Shape::Map(entries) => {
                let mut map = Map::new();
                for (key, value) in entries {
                    map.insert(key.into_key()?, value.into_json()?);
                }
                Value::Object(map)
            }
        })
    }

    fn into_key(self) -> Result<String, Fault> {
        let line = self.line;
        match self.into_json()? {
            Value::String(text) => Ok(text),
            scalar @ (Value::Bool(_) | Value::Number(_)) => Ok(scalar.to_string()),
            _ => Err(Fault::at(line, "a key must be text; quote it")),
        }
    }
}
