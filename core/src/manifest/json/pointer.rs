use std::borrow::Cow;

use serde_json::{Map, Value};

/// Reads fields by JSON pointer. A field that is missing or of another type gives an empty value instead of an error.
pub trait Json {
    fn at(&self, pointer: &str) -> &Value;

    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    fn number(&self, pointer: &str) -> i64 {
        self.at(pointer).as_i64().unwrap_or_default()
    }

    fn list(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    fn has(&self, pointer: &str) -> bool {
        !self.at(pointer).is_null()
    }

    fn members(&self, pointer: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(pointer).as_object().into_iter().flatten()
    }

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn annotation(&self, key: &str) -> &str {
        self.at("/metadata/annotations")[key].as_str().unwrap_or_default()
    }

    fn label(&self, key: &str) -> &str {
        self.at("/metadata/labels")[key].as_str().unwrap_or_default()
    }

    /// The status condition of this type, or null.
    fn condition(&self, name: &str) -> &Value {
        self.list("/status/conditions").iter().rfind(|condition| condition["type"] == name).unwrap_or(&Value::Null)
    }

    fn is_true(&self, condition: &str) -> bool {
        self.condition(condition)["status"] == "True"
    }
}

impl Json for Value {
    /// `Value::pointer` allocates twice for each segment, and nearly every field is read through this.
    fn at(&self, pointer: &str) -> &Value {
        let mut segments = pointer.split('/');
        let root = if segments.next() == Some("") { self } else { &Value::Null };
        segments.fold(root, |value, segment| match value {
            Value::Array(items) => segment.parse().ok().and_then(|index: usize| items.get(index)).unwrap_or_default(),
            _ => &value[&*unescape(segment)],
        })
    }
}

fn unescape(segment: &str) -> Cow<'_, str> {
    if segment.contains('~') { segment.replace("~1", "/").replace("~0", "~").into() } else { segment.into() }
}

/// Removes a map's member.
pub fn remove_pointer(value: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, key) = pointer.rsplit_once('/')?;
    value.pointer_mut(parent)?.as_object_mut()?.remove(&*unescape(key))
}

/// Sets a value, making the maps above it. Does nothing where the path meets a scalar or leaves a list.
pub fn set_pointer(mut value: &mut Value, pointer: &str, new: Value) {
    for segment in pointer.split('/').skip(1) {
        if value.is_null() {
            *value = Map::new().into();
        }
        let next = match value {
            Value::Object(map) => Some(map.entry(unescape(segment)).or_insert(Value::Null)),
            Value::Array(items) => segment.parse::<usize>().ok().and_then(|index| items.get_mut(index)),
            _ => None,
        };
        let Some(next) = next else { return };
        value = next;
    }
    *value = new;
}
