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
