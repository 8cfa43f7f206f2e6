//! A custom resource's health from the conventions that operators share: conditions, state words, flags and counts.
//! Any bad signal outweighs all the good ones, and faint signals count only where there is no other.

mod conditions;
mod counts;
mod fields;
mod words;

use std::borrow::Cow;

use conditions::{condition_signal, conditions_of, faint_signal, is_past_stage, is_summary, truth};
use counts::{count_signals, faint_count_signals, version_signal};
use fields::{faint_signals, field_signals, has_unknown_state, is_about_now, stated_health};
use serde_json::Value;
use words::{is_in, last_word, mentions};

use super::silence::{StatusHint, is_silent};
use super::verdict::Verdict;
use crate::manifest::Json;
use crate::status::Health;

const MAX_PART_DEPTH: usize = 3;
/// An object of a kind that ends so runs to an end, like a Job.
const RUNS: &str = "job run backup restore migration workflow task build test experiment trial maintenance promotion operation upgrade";
const ENDS: &str = "succeeded succeed success successful complete completed finished done passed executed";

fn generation(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn is_stale(object: &Value, part: &Value) -> bool {
    generation(&part["observedGeneration"]).is_some_and(|seen| seen < object.number("/metadata/generation"))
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
    (is_stale(object, &object["status"]) || all_stale || summary_stale || is_otherwise_stale(object))
        .then(|| Verdict::progressing("its controller has not seen the latest change"))
}

/// The object's own conditions or, with none, those that it keeps for each parent or part.
fn conditions(status: &Value) -> Vec<Cow<'_, Value>> {
    let own = conditions_of(status);
    if own.is_empty() { parts(status).flat_map(|(_, part)| conditions_of(part)).collect() } else { own }
}

fn parts(status: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let members = status.members("").filter(|(key, _)| last_word(key) != "conditions" && is_about_now(key));
    let all = members.flat_map(|(key, member)| {
        member.as_array().map_or(std::slice::from_ref(member), Vec::as_slice).iter().map(move |part| (key, part))
    });
    all.filter(|(_, part)| part.is_object())
}

/// For a status with no `observedGeneration`: whether it names an older generation in some other way.
fn is_otherwise_stale(object: &Value) -> bool {
    let status = &object["status"];
    let is_ours = |key: &str| {
        last_word(key) == "generation"
            && words::words(key)
                .iter()
                .all(|it| is_in("last observed reconciled sync synced applied processed evaluated generation", it))
    };
    let named = status
        .members("")
        .filter(|(key, _)| is_ours(key))
        .map(|(_, seen)| seen)
        .chain([status.at("/generations/reconciled")]);
    // A part with replicas is another object's status, and has that object's generation.
    let reporters = parts(status)
        .map(|(_, part)| part)
        .filter(|part| !status.has("/conditions") && !part.has("/replicas") && !part.has("/generation"));
    let newest = named.chain(reporters.map(|part| &part["observedGeneration"])).filter_map(generation).max();
    !status.has("/observedGeneration") && newest.is_some_and(|seen| seen < object.number("/metadata/generation"))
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
    let conditions: Vec<Cow<Value>> =
        conditions(status).into_iter().filter(|it| !is_stale(object, it) && !is_past_stage(object, it)).collect();
    // These mean only that the controller has taken the spec in, so they are no summary here.
    let has_summary = conditions
        .iter()
        .any(|condition| is_summary(condition) && !is_in("Synced Accepted Admitted", condition.text("/type")));
    let (part_trouble, well_parts): (Vec<_>, Vec<_>) =
        part_signals(object, status, 0).into_iter().partition(Verdict::holds_app_back);
    let signals = conditions.iter().filter_map(|condition| condition_signal(condition, has_summary));
    let signals = signals
        .chain(field_signals(status, true))
        .chain(count_signals(status, &object["spec"]))
        .chain(version_signal(status))
        .chain(part_trouble)
        .chain(unfinished_run(object, &conditions));
    let faint = || {
        let parts = well_parts
            .into_iter()
            .filter(|signal| signal.health == Health::Healthy && conditions.is_empty() && !has_unknown_state(status));
        worst(
            conditions
                .iter()
                .filter_map(|condition| faint_signal(condition))
                .chain(faint_signals(status))
                .chain(faint_count_signals(status, &object["spec"]))
                .chain(parts),
        )
    };
    worst(signals).or_else(faint).unwrap_or_else(|| Verdict::new(Health::Unknown, "it reports no health"))
}

fn worst(signals: impl Iterator<Item = Verdict>) -> Option<Verdict> {
    const ORDER: [Health; 4] = [Health::Failed, Health::Suspended, Health::Progressing, Health::Healthy];
    signals.min_by_key(|verdict| ORDER.iter().position(|health| *health == verdict.health))
}

/// For a kind that runs to an end, "Running" or "Created" is not well yet.
fn unfinished_run(object: &Value, conditions: &[Cow<Value>]) -> Option<Verdict> {
    let (kind, status) = (object.text("/kind"), &object["status"]);
    let is_run = is_in(RUNS, &last_word(kind.trim_end_matches("Session")));
    if !is_run || mentions("cron scheduled schedule scaled periodic", kind) || kind.ends_with("SessionJob") {
        return None;
    }
    let states = status.members("").filter(|(key, _)| is_in("phase state status stage", &last_word(key)));
    let states = states.map(|(_, state)| state.as_str().unwrap_or(state.text("/phase")));
    let reached = conditions.iter().filter(|it| truth(&it["status"]) == Some(true)).map(|it| it.text("/type"));
    let all: Vec<&str> = states.chain(reached).collect();
    let is_under_way = all.iter().any(|state| mentions("running started created active approved", state));
    (is_under_way && !all.iter().any(|state| mentions(ENDS, state)))
        .then(|| Verdict::progressing("it has not finished"))
}

/// The signals in the status of the object's parts, such as listeners or member clusters. Lists of past events are
/// ignored.
fn part_signals(object: &Value, status: &Value, depth: usize) -> Vec<Verdict> {
    let mut signals = Vec::new();
    for (key, part) in parts(status).filter(|_| depth < MAX_PART_DEPTH) {
        let conditions = conditions_of(part).into_iter().filter(|condition| !is_stale(object, condition));
        let own = conditions
            .filter_map(|condition| condition_signal(&condition, !condition.text("/type").ends_with("Ready")));
        // A part that reports nothing gives no signal.
        let fields = field_signals(part, false).filter(|signal| !signal.message.to_lowercase().ends_with("unknown"));
        // A part that calls itself well is not judged by its own parts, or by an error that it has left behind.
        let states: Vec<_> = stated_health(part).collect();
        let is_well = !states.is_empty() && states.iter().all(|health| *health == Health::Healthy);
        let fields = fields.filter(|signal| !is_well || signal.health != Health::Failed);
        let below = if is_well { Vec::new() } else { part_signals(object, part, depth + 1) };
        let all = own.chain(fields).chain(count_signals(part, &Value::Null)).chain(below);
        signals.extend(all.map(|signal| match signal.holds_app_back() {
            true => Verdict::new(signal.health, format!("in {key}, {}", signal.message)),
            false => signal,
        }));
    }
    signals
}
