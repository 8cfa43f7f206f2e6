//! Reads typed values from [`Node`]s. Text fields keep what was typed, and errors have their line.

use std::fmt::Display;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::unknown_name;
use crate::manifest::{Budget, Fault, Node, Shape, yaml};

impl de::Error for Fault {
    fn custom<T: Display>(message: T) -> Self {
        Self::at(0, message.to_string())
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(unknown_name("key", field, expected.iter().copied()))
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(unknown_name("value", variant, expected.iter().copied()))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom(format!("the key `{field}` is missing"))
    }

    // The value itself is left out, as it may be a secret.
    fn invalid_type(found: Unexpected, expected: &dyn de::Expected) -> Self {
        let found = match found {
            Unexpected::Seq => "a list",
            Unexpected::Map => "a map",
            Unexpected::Unit => "nothing",
            Unexpected::Str(_) => "text",
            Unexpected::Bool(_) => "a boolean",
            _ => "a number",
        };
        let expected = match expected.to_string() {
            text if text.starts_with("struct") => "a map".into(),
            text => text.replace("a sequence", "a list").replace("a string", "text").replace("usize", "a number"),
        };
        Self::custom(format!("expected {expected}, but found {found}"))
    }
}

pub fn read<T: DeserializeOwned>(node: &Node) -> Result<T, Fault> {
    T::deserialize(Reader(node))
}

/// The one document in a spec. Unlike in a manifest, a key written twice is an error.
pub fn read_document(text: &str) -> Result<Node, Fault> {
    read_document_within(text, &Budget::default())
}

pub fn read_document_within(text: &str, budget: &Budget) -> Result<Node, Fault> {
    let parsed = yaml::parse_within(text, budget)?;
    parsed.duplicates.into_iter().next().map_or_else(|| yaml::only_document(parsed.documents), Err)
}

pub fn read_file<T: DeserializeOwned>(file: &str, text: &str) -> Result<T, Fault> {
    read_document(text).and_then(|node| read(&node)).map_err(|fault| fault.quoting(file, text))
}

/// A part of a spec that is interpreted later, once its variables are known.
#[derive(Clone, Debug)]
pub struct Raw(pub Node);

pub type Skipped = de::IgnoredAny;

const RAW: &str = "trueup::Raw";

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "trueup::Raw")]
        struct Passed(Node);
        Passed::deserialize(deserializer).map(|Passed(node)| Self(node))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a>(&'a Node);

impl Reader<'_> {
    fn locate<T>(self, result: Result<T, Fault>) -> Result<T, Fault> {
        result.map_err(|fault| if fault.line == 0 { Fault { line: self.0.line, ..fault } } else { fault })
    }
}

impl<'de> IntoDeserializer<'de, Fault> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.locate(match &self.0.shape {
            Shape::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Reader))),
            Shape::Map(_) => self.deserialize_map(visitor),
            Shape::Text(text) => visitor.visit_str(text),
            Shape::Plain(_) => match self.0.clone().into_json()? {
                serde_json::Value::String(text) => visitor.visit_string(text),
                serde_json::Value::Bool(boolean) => visitor.visit_bool(boolean),
                serde_json::Value::Null => visitor.visit_unit(),
                number => number.deserialize_any(visitor).map_err(Fault::custom),
            },
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let entries = self.0.entries().iter().map(|(key, value)| (Reader(key), Reader(value)));
        match &self.0.shape {
            Shape::Map(_) => self.locate(visitor.visit_map(MapDeserializer::new(entries))),
            _ if self.0.is_null() => self.locate(visitor.visit_map(MapDeserializer::new(entries))),
            Shape::List(_) => self.locate(Err(Fault::invalid_type(Unexpected::Seq, &visitor))),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_map(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.0.is_null() {
            return visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<Self>()));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.0.as_text().filter(|_| !self.0.is_null()) {
            Some(text) => self.locate(visitor.visit_str(text)),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.locate(if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) })
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault> {
        self.locate(visitor.visit_enum(self.0.as_text().unwrap_or_default().into_deserializer()))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Fault> {
        if name != RAW {
            return self.locate(visitor.visit_newtype_struct(self));
        }
        serde_json::to_value(self.0).and_then(|node| visitor.visit_newtype_struct(node)).map_err(Fault::custom)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct
    }
}
