//! Keeps a chart's generated values when nothing that the user wrote has changed.

use serde_json::Value;
use trueup_core::manifest::ObjectId;

/// Where two renders differ, the value is random, and the recorded one is put back.
pub fn keep_recorded(first: &mut [Value], second: &[Value], recorded: &[Value]) {
    let ids: Vec<ObjectId> = recorded.iter().map(ObjectId::of).collect();
    for (index, (body, again)) in first.iter_mut().zip(second).enumerate() {
        let id = ObjectId::of(body);
        let by_name = || recorded.iter().zip(&ids).find(|(_, known)| **known == id).map(|(old, _)| old);
        // An object whose name is random can be matched only by its position.
        let in_place =
            ids.get(index).is_some_and(|known| *known == id || known.kind == id.kind && id != ObjectId::of(again));
        if let Some(old) = if in_place { recorded.get(index) } else { by_name() } {
            restore(body, again, old);
        }
    }
}

/// The same for live objects, which are in no order.
pub fn keep_live(first: &mut [Value], second: &[Value], live: &[Value]) {
    for (body, again) in first.iter_mut().zip(second) {
        let id = ObjectId::of(body);
        live.iter().filter(|live| ObjectId::of(live) == id).for_each(|live| restore(body, again, live));
    }
}

fn restore(value: &mut Value, again: &Value, old: &Value) {
    match value {
        _ if value == again || old.is_null() => {}
        Value::Object(map) => map.iter_mut().for_each(|(key, member)| restore(member, &again[key], &old[key])),
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| restore(item, &again[index], &old[index]))
        }
        _ => *value = old.clone(),
    }
}
