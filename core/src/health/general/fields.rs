//! What the plain fields of a status say: states, flags and errors.

use serde_json::Value;

use super::conditions::truth;
use super::words::{BUSY, is_in, is_plain_state, last_word, mentions, state_health, words};
use crate::health::verdict::Verdict;
use crate::manifest::Json;
use crate::status::Health;

const STATE_KEYS: &str = "phase state status health result stage robustness condition outcome readiness verdict progress compliant compliance";
const GOOD_FLAGS: &str = "ready healthy available applied enforced";
/// These are false in many parts that are merely not in use, so they count only for the whole object.
const WHOLE_FLAGS: &str = "ok readytouse valid synced reconciled succeeded success successful accepted installed \
    deployed provisioned initialized";
/// Fields that end so hold a name or a setting, which may look like a state.
const NAME_KEYS: &str = "name names namespace id type kind mode policy strategy version tag action operation reason \
    message description ref level severity role branch label key value target source color colour class path host";
const ERROR_KEYS: &str =
    "error errors err errormessage errormsg errorreason failuremessage failurereason problems issues";

/// Whether a field of this name tells of the present.
pub fn is_about_now(key: &str) -> bool {
    !mentions("desired last previous prev target history recent transition transitions events results", key)
}

fn has_content(value: &Value) -> bool {
    match value {
        Value::String(text) => !["", "none", "nil", "<nil>", "null"].contains(&text.to_lowercase().as_str()),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => map.values().any(has_content),
        _ => false,
    }
}

/// The message of an error, in whatever shape it comes.
fn shown(value: &Value) -> String {
    let first = value.get(0).unwrap_or(value);
    first["message"].as_str().or(first.as_str()).map_or_else(|| first.to_string(), String::from)
}

fn signal(status: &Value, key: &str, value: &Value, health: Health) -> Verdict {
    let (shown, details) = (shown(value), ["/message", "/reason", "/error"].map(|pointer| status.text(pointer)));
    let detail = details.into_iter().find(|text| !text.is_empty()).filter(|text| *text != shown);
    match health {
        Health::Healthy => Verdict::healthy(),
        _ => {
            Verdict::new(health, format!("{key} is {shown}{}", detail.map(|it| format!(": {it}")).unwrap_or_default()))
        }
    }
}

/// What each of the state words in `status` says.
pub fn stated_health(status: &Value) -> impl Iterator<Item = Health> {
    let states = status.members("").filter(|(key, _)| is_about_now(key) && is_in(STATE_KEYS, &last_word(key)));
    states.filter_map(|(_, state)| state_health(state.as_str()?))
}

/// `is_whole` for the object's own status, and not a part's.
pub fn field_signals(status: &Value, is_whole: bool) -> impl Iterator<Item = Verdict> {
    let fields = status.members("").map(|(key, value)| (key.as_str(), value)).chain([("status", status)]);
    let current = fields
        .filter(|(key, _)| is_about_now(key) || ["lastOperation", "transition"].iter().any(|it| key.starts_with(it)));
    current.filter_map(move |(key, value)| {
        let key_words = words(key);
        let (last, whole_key) = (key_words.last()?, key_words.concat());
        let inner = [&value["status"], &value["state"], &value["phase"], &value["type"]]
            .into_iter()
            .find(|inner| inner.is_string());
        let value = inner.filter(|_| is_in("health condition lastOperation", key) || last == "state").unwrap_or(value);
        let is_flag = is_in(GOOD_FLAGS, if is_whole { last } else { whole_key.trim_start_matches("is") })
            || is_whole && is_in(WHOLE_FLAGS, whole_key.strip_prefix("is").unwrap_or(&whole_key));
        let health = match (truth(value), value.as_str()) {
            (Some(true), _) if is_in("failed error stalled degraded", &whole_key) => Health::Failed,
            (Some(holds), _) if is_flag || is_whole && key == "status" => {
                if holds {
                    Health::Healthy
                } else {
                    Health::Progressing
                }
            }
            (_, Some(text)) if is_in(STATE_KEYS, last) || key == "lastOperation" || key == "ready" => {
                state_health(text)?
            }
            (Some(true), _) if is_under_way(&whole_key) || key_words[0] == "is" && mentions(BUSY, key) => {
                Health::Progressing
            }
            _ if is_whole && key == "progress" && percent(value).is_some_and(|percent| (1..100).contains(&percent)) => {
                Health::Progressing
            }
            _ if is_in(ERROR_KEYS, &whole_key) && has_content(value) => Health::Failed,
            _ if is_whole && is_in("error failure", last) && has_content(value) => Health::Failed,
            // Members that are listed under their state, and a state under a member's name.
            _ if value.get(0).is_some() && is_in("failed failing failures", &key_words[0]) => Health::Failed,
            _ if value.get(0).is_some() && is_under_way(&whole_key) => Health::Progressing,
            (None, Some(text)) if !is_in(NAME_KEYS, last) && is_plain_state(text) => {
                state_health(text).filter(|health| !is_whole || *health != Health::Healthy)?
            }
            _ => return None,
        };
        Some(signal(status, key, value, health))
    })
}

fn percent(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.strip_suffix('%')?.parse().ok())
}

/// Whether the object's own state is a word that trueup does not know. Its parts then cannot vouch for it.
pub fn has_unknown_state(status: &Value) -> bool {
    ["/phase", "/state", "/status"]
        .iter()
        .any(|it| !status.text(it).is_empty() && state_health(status.text(it)).is_none())
}

fn is_under_way(key: &str) -> bool {
    key.ends_with("inprogress") || key.ends_with("ing") && is_in(BUSY, key.trim_start_matches("is"))
}

/// For an object of which nothing else is known: its last error, or else the gist of its message.
pub fn faint_signals(status: &Value) -> impl Iterator<Item = Verdict> {
    status.members("").filter_map(move |(key, value)| {
        let last = words(key).pop()?;
        let health = match value.as_str() {
            _ if is_in("error errors", &last) && has_content(value) => Health::Failed,
            Some(text)
                if is_in("message reason description summary msg", &last)
                    || is_in(STATE_KEYS, &last) && mentions("last", key)
                    || !is_in(NAME_KEYS, &last) && is_about_now(key) && is_plain_state(text) =>
            {
                state_health(text)?
            }
            _ if is_in("created done finished completed complete running active", key) && truth(value)? => {
                Health::Healthy
            }
            _ => return None,
        };
        Some(signal(status, key, value, health))
    })
}
