//! A custom resource's health from the conventions that operators share: conditions, phase words and counts.
//! Any bad signal outweighs all the good ones.

use serde_json::Value;

use super::silence::{StatusHint, is_silent};
use super::verdict::{Verdict, describe};
use crate::manifest::Json;
use crate::status::Health;

/// Condition types that describe the whole object.
const SUMMARIES: &str = "ready available healthy synced succeeded successful complete completed reconciled accepted \
    programmed established admitted";
const GOOD: &str = "ready available healthy synced succeeded successful success complete completed reconciled accepted \
    programmed established admitted running active bound deployed installed provisioned created applied valid \
    configured initialized ok online up green normal stable connected approved issued enabled finished done current \
    resolved compliant latest";
const BAD: &str = "fail failed failure failing error errors err errored degraded stalled invalid unhealthy crash \
    crashed broken denied rejected refused aborted exceeded lost down red offline unavailable unreachable terminal \
    timeout noncompliant misconfigured fatal critical fallback disconnected expired";
const BUSY: &str = "pending progressing progress reconciling creating updating upgrading provisioning initializing \
    initialising starting installing deploying waiting issuing scaling restarting rolling deleting terminating \
    stopping syncing processing preparing applying migrating restoring building bootstrapping unknown new queued \
    scheduled scheduling init yellow unready notready inactive partially";
const PAUSED: &str = "paused suspended stopped hibernating hibernated";
const MAX_PART_DEPTH: usize = 3;
const PHASE_FIELDS: &str = "phase state status health";

/// Splits text such as "ReconcileError" or "not_ready" into lower-case words.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in text.chars() {
        if character.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphanumeric() { character.to_ascii_lowercase() } else { ' ' });
        previous = character;
    }
    spaced.split_whitespace().map(String::from).collect()
}

fn is_in(vocabulary: &str, word: &str) -> bool {
    vocabulary.split_whitespace().any(|known| known == word)
}

fn mentions(vocabulary: &str, text: &str) -> bool {
    words(text).iter().any(|word| is_in(vocabulary, word))
}

fn is_negated(text: &str) -> bool {
    mentions("not no non", text)
}

fn generation(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn is_stale(object: &Value, part: &Value) -> bool {
    generation(&part["observedGeneration"]).is_some_and(|seen| seen < object.number("/metadata/generation"))
}

fn is_summary(condition: &Value) -> bool {
    is_in(SUMMARIES, &condition.text("/type").to_lowercase())
}

pub fn deletion(object: &Value) -> Option<Verdict> {
    object.has("/metadata/deletionTimestamp").then(|| Verdict::progressing("it is being deleted"))
}

/// A verdict if the status describes an older generation. Some operators never update minor conditions, so the status
/// is stale only if a summary condition is, or else if all conditions are.
pub fn staleness(object: &Value) -> Option<Verdict> {
    let conditions = conditions(&object["status"]);
    let all_stale = !conditions.is_empty() && conditions.iter().all(|condition| is_stale(object, condition));
    // A Gateway API route keeps the condition of a parent that it no longer names.
    let is_superseded = |old: &Value| {
        old["status"] == "False" && conditions.iter().any(|new| new["type"] == old["type"] && !is_stale(object, new))
    };
    let summary_stale = conditions.iter().any(|it| is_summary(it) && is_stale(object, it) && !is_superseded(it));
    (is_stale(object, &object["status"]) || all_stale || summary_stale)
        .then(|| Verdict::progressing("its controller has not seen the latest change"))
}

/// The object's own conditions or, with none, those that it keeps for each parent or part.
fn conditions(status: &Value) -> Vec<&Value> {
    let own = status.list("/conditions");
    let parts = status
        .members("")
        .flat_map(|(_, member)| member.as_array().map_or(std::slice::from_ref(member), Vec::as_slice));
    let all: Vec<&Value> =
        if own.is_empty() { parts.flat_map(|part| part.list("/conditions")).collect() } else { own.iter().collect() };
    all.into_iter().filter(|condition| condition.has("/type")).collect()
}

pub fn judge(object: &Value, hint: StatusHint) -> Verdict {
    let status = &object["status"];
    if ["/spec/suspend", "/spec/suspended", "/spec/paused"].iter().any(|pointer| object.at(pointer) == true) {
        // A paused object that has failed still counts as failed.
        let summaries = status.list("/conditions").iter().filter(|condition| is_summary(condition));
        let failure =
            summaries.filter_map(|it| condition_signal(it, true)).find(|signal| signal.health == Health::Failed);
        return failure.unwrap_or_else(|| Verdict::new(Health::Suspended, "its spec pauses it"));
    }
    if is_silent(object) && hint == StatusHint::Expected {
        return Verdict::progressing("no controller has written its status");
    }
    if let Some(stale) = deletion(object).or_else(|| staleness(object)) {
        return stale;
    }
    let conditions: Vec<&Value> =
        conditions(status).into_iter().filter(|condition| !is_stale(object, condition)).collect();
    // Synced means only that the controller has applied the spec, so it is no summary here.
    let has_summary = conditions.iter().any(|condition| is_summary(condition) && condition["type"] != "Synced");
    let from_conditions = conditions.iter().filter_map(|condition| condition_signal(condition, has_summary));
    let signals = from_conditions
        .chain(field_signals(status))
        .chain(count_signals(object))
        .chain(part_signals(object, status, 0));
    let severity = |verdict: &Verdict| {
        [Health::Failed, Health::Suspended, Health::Progressing, Health::Healthy]
            .iter()
            .position(|it| *it == verdict.health)
    };
    signals.min_by_key(severity).unwrap_or_else(|| Verdict::new(Health::Unknown, "it reports no health"))
}

fn condition_signal(condition: &Value, has_summary: bool) -> Option<Verdict> {
    let (name, reason) = (condition.text("/type"), condition.text("/reason"));
    let is_true = condition.text("/status").eq_ignore_ascii_case("true") || condition["status"] == true;
    let is_false = condition.text("/status").eq_ignore_ascii_case("false") || condition["status"] == false;
    let last_word = words(name).pop().unwrap_or_default();
    let health = if mentions(BAD, name) && !is_negated(name) {
        is_true.then_some(Health::Failed)?
    } else if is_in(PAUSED, &last_word) {
        is_true.then_some(Health::Suspended)?
    } else if is_negated(name) && mentions(GOOD, name) {
        is_true.then_some(Health::Progressing)?
    } else if mentions("partially", name) || name == "Progressing" && !is_true && !is_false && condition.has("/status")
    {
        (!is_false).then_some(Health::Progressing)?
    } else if last_word == "running" {
        // This condition means that the controller is working, and not that the work is done.
        (is_false && !has_summary).then_some(Health::Progressing)?
    } else if mentions(BUSY, name) && !is_in(GOOD, &last_word) && last_word != "scheduled" {
        // As on a Deployment, Progressing may stay true after the work is done.
        let is_over = mentions("available complete completed succeeded", reason);
        if is_false && mentions(BAD, reason) {
            Health::Failed
        } else {
            (is_true && !is_over).then_some(Health::Progressing)?
        }
    } else if is_summary(condition) || !has_summary && (is_in(GOOD, &last_word) || last_word == "date") {
        match is_true {
            true => return Some(Verdict::healthy()),
            false if is_false && mentions(BAD, reason) => Health::Failed,
            false => Health::Progressing,
        }
    } else {
        let is_needed = is_in("installed resolvedrefs", &name.to_lowercase());
        (is_false && mentions(BAD, reason))
            .then_some(Health::Failed)
            .or((is_false && is_needed).then_some(Health::Progressing))?
    };
    Some(Verdict::new(health, describe(condition)))
}

fn field_signals(status: &Value) -> impl Iterator<Item = Verdict> {
    let message = ["/message", "/reason", "/error"].iter().map(|key| status.text(key)).find(|text| !text.is_empty());
    let fields = status.members("").map(|(key, value)| (key.as_str(), value)).chain([("status", status)]);
    fields.filter_map(move |(key, value)| {
        let key_words = words(key);
        let last_word = key_words.last()?;
        let is_about_now = !mentions("desired last previous target", key) || key.starts_with("lastOperation");
        let is_summary = key == "health" || last_word == "state";
        let value = [&value["status"], &value["state"], &value["phase"]]
            .into_iter()
            .find(|inner| is_summary && inner.is_string())
            .unwrap_or(value);
        let health = match value {
            Value::Bool(holds) if is_in("ready readyToUse healthy available applied", key) => {
                if *holds {
                    Health::Healthy
                } else {
                    Health::Progressing
                }
            }
            Value::String(text) if key == "ready" && is_short(text) => Health::Progressing,
            Value::String(text) if is_about_now && is_in(PHASE_FIELDS, last_word) => phase_signal(text)?,
            Value::String(text)
                if is_about_now
                    && !text.is_empty()
                    && is_in("error errormessage failuremessage failurereason", &key_words.concat()) =>
            {
                Health::Failed
            }
            _ => return None,
        };
        let shown = value.as_str().map_or_else(|| value.to_string(), String::from);
        let detail =
            message.filter(|message| *message != shown).map_or_else(String::new, |message| format!(": {message}"));
        Some(if health == Health::Healthy {
            Verdict::healthy()
        } else {
            Verdict::new(health, format!("{key} is {shown}{detail}"))
        })
    })
}

/// The bad signals in the status of the object's parts, such as listeners or member clusters. A healthy part does not
/// make the whole object healthy, and lists of past events are ignored.
fn part_signals(object: &Value, status: &Value, depth: usize) -> Vec<Verdict> {
    let is_about_now = |key: &str| {
        key != "conditions"
            && !mentions("last previous history recent transition transitions desired events results", key)
    };
    let members = status.members("").filter(|(key, _)| is_about_now(key) && depth < MAX_PART_DEPTH);
    let parts = members.flat_map(|(key, member)| {
        member.as_array().map_or(std::slice::from_ref(member), Vec::as_slice).iter().map(move |part| (key, part))
    });
    let mut signals = Vec::new();
    for (key, part) in parts.filter(|(_, part)| part.is_object()) {
        let conditions = part.list("/conditions").iter().filter(|condition| !is_stale(object, condition));
        let own =
            conditions.filter_map(|condition| condition_signal(condition, !condition.text("/type").ends_with("Ready")));
        // A part that reports nothing gives no signal.
        let own = own.chain(field_signals(part).filter(|signal| !signal.message.to_lowercase().ends_with("unknown")));
        let trouble = own.chain(part_signals(object, part, depth + 1)).filter(Verdict::holds_app_back);
        signals.extend(trouble.map(|signal| Verdict::new(signal.health, format!("in {key}, {}", signal.message))));
    }
    signals
}

/// Whether a `ready` field says "false", or gives an incomplete count such as "0/3".
fn is_short(ready: &str) -> bool {
    let counts = ready.split_once('/').and_then(|(have, want)| Some((have.parse::<u64>().ok()?, want.parse().ok()?)));
    ready.eq_ignore_ascii_case("false") || counts.is_some_and(|(have, want)| have < want)
}

fn phase_signal(phase: &str) -> Option<Health> {
    let vocabularies =
        [(BAD, Health::Failed), (PAUSED, Health::Suspended), (BUSY, Health::Progressing), (GOOD, Health::Healthy)];
    let (_, health) = vocabularies.into_iter().find(|(vocabulary, _)| mentions(vocabulary, phase))?;
    Some(if health == Health::Healthy && is_negated(phase) { Health::Progressing } else { health })
}

fn count_signals(object: &Value) -> impl Iterator<Item = Verdict> {
    let wanted = ["/status/desiredNumberScheduled", "/status/desiredReplicas", "/spec/replicas", "/status/replicas"];
    let wanted = wanted.iter().find_map(|pointer| object.at(pointer).as_i64());
    let counts = [
        "readyReplicas",
        "availableReplicas",
        "updatedReplicas",
        "updatedReadyReplicas",
        "numberReady",
        "numberAvailable",
    ];
    let replicas = counts.into_iter().filter_map(move |key| {
        let (have, want) = (object["status"][key].as_i64()?, wanted?);
        if have < want {
            return Some(Verdict::progressing(format!("{key} is {have} of {want}")));
        }
        (key != "updatedReplicas" && (want > 0 || !key.starts_with("number"))).then(Verdict::healthy)
    });
    // As on a Job: `active` counts work that has not finished.
    let is_unfinished = object.number("/status/active") > 0 && object.has("/status/succeeded");
    replicas.chain(is_unfinished.then(|| Verdict::progressing("it has not finished")))
}
