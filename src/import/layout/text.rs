//! YAML with the keys in the order that people expect.

use serde::{Serialize, Serializer};
use serde_json::Value;
use trueup_core::manifest::yaml;

/// The short and telling keys come first. Any other follows them, before the long ones.
const FIRST: &str =
    "version extends apps each name namespace chart repo git oci ref path release allow deny for zone kind target";
const LAST: &str = "vars varsFrom needs sources patches valuesFiles values overrides";

struct Ordered<'a>(&'a Value, bool);

fn rank(key: &str, is_top: bool) -> usize {
    let position = |names: &str| names.split(' ').position(|name| name == key);
    match key {
        "version" if !is_top => 8,
        _ => position(FIRST).or(position(LAST).map(|at| at + 100)).unwrap_or(50),
    }
}

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Member<'a> {
            Ours(Ordered<'a>),
            Theirs(&'a Value),
        }
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(|item| Ordered(item, false))),
            Value::Object(map) => {
                let mut members: Vec<_> = map.iter().collect();
                members.sort_by_key(|(key, _)| rank(key, self.1));
                let is_theirs = |key: &str| ["values", "vars", "patch"].contains(&key);
                let member = |key, value| {
                    if is_theirs(key) { Member::Theirs(value) } else { Member::Ours(Ordered(value, false)) }
                };
                serializer.collect_map(members.into_iter().map(|(key, value)| (key, member(key, value))))
            }
            other => other.serialize(serializer),
        }
    }
}

pub fn spec_text(keys: &Value) -> String {
    yaml::to_text(&Ordered(keys, true))
}
