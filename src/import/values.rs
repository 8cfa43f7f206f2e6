//! Small edits to the JSON that specs and Helm values are made of.

use serde_json::{Value, json};
use trueup_core::manifest::yaml;
use trueup_core::spec::parse_version;

use crate::render::merge_values;

const MAX_INDEX: usize = 1000;

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}

/// The map without its empty members. Theirs stay.
pub fn compact(mut map: Value) -> Value {
    map.as_object_mut().into_iter().for_each(|map| map.retain(|_, member| !is_empty(member)));
    map
}

/// Merges as Helm does. Whatever is no map counts as an empty one.
pub fn merge(into: &mut Value, more: Value) {
    if !into.is_object() {
        *into = json!({});
    }
    if let (Value::Object(into), Value::Object(more)) = (into, more) {
        merge_values(into, more);
    }
}

pub fn merged(mut map: Value, more: Value) -> Value {
    merge(&mut map, more);
    map
}

/// Edits every string, and every key.
pub fn map_strings(value: &Value, edit: &mut dyn FnMut(&str) -> Value) -> Value {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter().map(|item| map_strings(item, edit)).collect(),
        Value::Object(map) => {
            Value::Object(map.iter().map(|(key, member)| (text_of(&edit(key)), map_strings(member, edit))).collect())
        }
        other => other.clone(),
    }
}

pub fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// So that text which looks like one of trueup's variables stays text in a spec.
pub fn escaped(value: &Value) -> Value {
    map_strings(value, &mut |text| text.replace("${vars.", "$${vars.").replace("${each.", "$${each.").into())
}

/// The documents of a values file, merged.
pub fn parse_values(text: &str) -> Result<Value, String> {
    let mut values = json!({});
    for document in yaml::parse(text).map_err(|fault| fault.message)?.documents {
        match document.into_json().map_err(|fault| fault.message)? {
            map @ (Value::Object(_) | Value::Null) => merge(&mut values, map),
            _ => return Err("it is not a map".into()),
        }
    }
    Ok(values)
}

/// What `--set` makes of a value.
pub fn typed(text: &str) -> Value {
    let is_number = text == "0" || !text.starts_with('0');
    match (text.to_lowercase().as_str(), text.strip_prefix('{').and_then(|it| it.strip_suffix('}'))) {
        (_, Some(items)) => items.split(',').filter(|item| !item.is_empty()).map(typed).collect(),
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        ("null", _) => Value::Null,
        _ => {
            text.parse::<i64>().ok().filter(|_| is_number).map_or_else(|| text.replace("\\,", ",").into(), Value::from)
        }
    }
}

/// Sets a path as `--set` writes them, such as `ingress.hosts[0].name`. None if it is no such path.
pub fn set_path(mut values: &mut Value, path: &str, new: Value) -> Option<()> {
    for step in path.replace("\\.", "\0").split('.') {
        let mut parts = step.split('[');
        let key = parts.next().filter(|key| !key.is_empty())?.replace('\0', ".");
        merge(values, Value::Null);
        values = &mut values[key];
        for index in parts {
            let index: usize = index.strip_suffix(']')?.parse().ok().filter(|index| *index < MAX_INDEX)?;
            let mut items = values.as_array().cloned().unwrap_or_default();
            items.resize(items.len().max(index + 1), Value::Null);
            *values = items.into();
            values = &mut values[index];
        }
    }
    *values = new;
    Some(())
}

/// Whether it names one release, as opposed to a range or a branch.
pub fn is_release(version: &str) -> bool {
    let numbers = version.trim_start_matches('v').split(['-', '+', '_']).next().unwrap_or_default();
    numbers.split('.').count() == 3
        && !numbers.contains(['x', 'X', '*'])
        && parse_version(numbers).is_some()
        && !version.contains([' ', '|', ','])
}

/// `path` below `folder`, from the top of the repository.
pub fn below(folder: &str, path: &str) -> String {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')).filter(|part| !["", "."].contains(part)) {
        if part == ".." && parts.last().is_some_and(|last| *last != "..") {
            parts.pop();
        } else {
            parts.push(part)
        }
    }
    format!("/{}", parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_values_are_read_as_helms_set_reads_them() {
        let mut values = json!({"a": {"kept": 1}, "flat": 1});
        for (path, text) in [(r"a.b\.c", "007"), ("a.list[1].on", "TRUE"), ("flat.deep", "{1,x}"), ("n", "-3")] {
            set_path(&mut values, path, typed(text)).unwrap();
        }
        let a = json!({"kept": 1, "b.c": "007", "list": [null, {"on": true}]});
        assert_eq!(values, json!({"a": a, "flat": {"deep": [1, "x"]}, "n": -3}));
        assert!(["", "a..b", "a[x]", "a[99999999]"].iter().all(|path| set_path(&mut values, path, json!(1)).is_none()));
    }
}
