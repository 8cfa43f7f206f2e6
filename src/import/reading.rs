//! Takes an object's fields one by one, so that whatever remains can be reported.

use serde_json::Value;
use trueup_core::manifest::Json;

use super::found::{Found, Lost};
use super::values::is_empty;

pub struct Reading {
    pub found: Found,
    /// What has not been taken from its `spec`.
    rest: Value,
    lost: Vec<Lost>,
}

/// The pointers of the fields that are set.
pub fn leaves(value: &Value, pointer: &str, found: &mut Vec<String>) {
    match value {
        _ if is_empty(value) || *value == false => {}
        Value::Object(map) => map.iter().for_each(|(key, member)| leaves(member, &format!("{pointer}/{key}"), found)),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| leaves(item, &format!("{pointer}/{index}"), found))
        }
        _ => found.push(pointer.into()),
    }
}

impl Reading {
    pub fn new(found: &Found) -> Self {
        Self { rest: found.body["spec"].clone(), found: found.clone(), lost: Vec::new() }
    }

    /// Pointers start at the `spec`.
    pub fn peek(&self, pointer: &str) -> &Value {
        self.found.body["spec"].at(pointer)
    }

    pub fn take(&mut self, pointer: &str) -> Value {
        self.rest.pointer_mut(pointer).map(Value::take);
        self.peek(pointer).clone()
    }

    /// A version such as 1.2 may have been written without quotes.
    pub fn text(&mut self, pointer: &str) -> Option<String> {
        match self.take(pointer) {
            Value::String(text) => Some(text).filter(|text| !text.is_empty()),
            Value::Number(number) => Some(number.to_string()),
            Value::Null => None,
            _ => {
                self.lose(pointer, "it is not text, so it is left out");
                None
            }
        }
    }

    pub fn flag(&mut self, pointer: &str) -> bool {
        self.take(pointer) == true
    }

    pub fn list(&mut self, pointer: &str) -> Vec<Value> {
        match self.take(pointer) {
            Value::Array(items) => return items,
            Value::Null => {}
            _ => self.lose(pointer, "it is not a list, so it is left out"),
        }
        Vec::new()
    }

    /// For fields that are known not to matter. `names` has spaces between them.
    pub fn pass_over(&mut self, parent: &str, names: &str) {
        names.split_whitespace().for_each(|name| drop(self.take(&format!("{parent}/{name}"))));
    }

    fn report(&mut self, pointer: &str, message: String, changes_deployment: bool) {
        self.take(pointer);
        let field = match pointer.strip_prefix("/metadata") {
            Some(rest) => format!("metadata{}", rest.replacen('/', ".", 2)),
            None => format!("spec{}", pointer.replace('/', ".")),
        };
        let (object, file) = (self.found.id(), self.found.file.clone());
        self.lost.push(Lost { object, field, message, file, changes_deployment });
    }

    /// Without the field, the app would deploy something else.
    pub fn lose(&mut self, pointer: &str, message: impl Into<String>) {
        self.report(pointer, message.into(), true);
    }

    /// Without the field, the app still deploys the same.
    pub fn note(&mut self, pointer: &str, message: impl Into<String>) {
        self.report(pointer, message.into(), false);
    }

    pub fn lose_if_set(&mut self, pointer: &str, message: &str) {
        if !is_empty(&self.take(pointer)) && *self.peek(pointer) != false {
            self.lose(pointer, message);
        }
    }

    pub fn note_if_set(&mut self, pointer: &str, message: &str) {
        if !is_empty(&self.take(pointer)) && *self.peek(pointer) != false {
            self.note(pointer, message);
        }
    }

    /// For an object that does not come over at all, whose other fields are then of no interest.
    pub fn give_up(self) -> Vec<Lost> {
        self.lost
    }

    pub fn finish(mut self) -> Vec<Lost> {
        let mut unread = Vec::new();
        leaves(&self.rest, "", &mut unread);
        unread.iter().for_each(|pointer| self.lose(pointer, "the import does not know this field"));
        self.lost
    }
}
