//! What a status condition says. Its name gives its polarity.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::words::{
    BAD, BUSY, DOUBTFUL, GOOD, PAUSED, is_activity, is_in, is_negated, is_opposite_of_good, last_word, mentions,
    state_health, words,
};
use crate::health::verdict::{Verdict, describe};
use crate::manifest::Json;
use crate::status::Health;

/// Condition types that describe the whole object.
const SUMMARIES: &str = "ready available healthy synced succeeded successful complete completed reconciled accepted \
    programmed established admitted";
/// A condition with one of these reasons is false because its subject is not in use.
const UNUSED: &str = "disabled required needed applicable configured enabled requested skipped present";

pub fn is_summary(condition: &Value) -> bool {
    is_in(SUMMARIES, &condition.text("/type").to_lowercase())
}

/// Conditions say "True", and some operators say true.
pub fn truth(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok())
}

/// Whether a condition of this name is true when something is wrong.
pub fn is_negative(name: &str) -> bool {
    // Its last word decides, as in "DeadLetterSinkResolved" and "ErrorPagesReady".
    mentions(BAD, name) && !is_negated(name) && !is_in(GOOD, &last_word(name))
        || mentions("found", name) && mentions("not", name)
}

/// The conditions of a status, whether a list or a map by type, and whatever their key begins with. Those that are only
/// a log of stages, with no truth, come down to the last.
pub fn conditions_of(status: &Value) -> Vec<Cow<'_, Value>> {
    let mut all = Vec::new();
    for (_, conditions) in status.members("").filter(|(key, _)| last_word(key) == "conditions") {
        let typed = |name: &str, condition: &Value| {
            let mut typed = if condition.is_object() { condition.clone() } else { json!({"status": condition}) };
            typed["type"] = name.into();
            Cow::Owned(typed)
        };
        let is_log = |it: &Value| it.has("/type") && !it.has("/status") && !it.has("/state");
        match conditions.list("") {
            log @ [.., last] if log.iter().all(is_log) => {
                all.push(Cow::Owned(json!({"type": "Stage", "state": last["type"], "message": last["message"]})))
            }
            list => all.extend(list.iter().filter_map(|it| match it["name"].as_str() {
                _ if it.has("/type") => Some(Cow::Borrowed(it)),
                name => Some(typed(name?, it)),
            })),
        }
        match conditions.get("conditions") {
            Some(_) => all.extend(conditions_of(conditions)),
            None => all.extend(conditions.members("").map(|(name, condition)| typed(name, condition))),
        }
    }
    all
}

/// With `has_summary`, another condition speaks for the whole object, so this one counts only if it is bad news.
pub fn condition_signal(condition: &Value, has_summary: bool) -> Option<Verdict> {
    let (name, reason, last) = (condition.text("/type"), condition.text("/reason"), last_word(condition.text("/type")));
    let holds = truth(&condition["status"]);
    let (is_true, is_false) = (holds == Some(true), holds == Some(false));
    let has_failed = mentions(BAD, reason) && !mentions("no without", reason) || condition["severity"] == "Error";
    let word = ["/status", "/state"].iter().map(|it| condition.text(it)).find(|it| !it.is_empty() && *it != "Unknown");
    let health = if let Some(word) = word.filter(|_| holds.is_none()) {
        // Some operators give a condition a state in place of a truth.
        match truth(&word.into()) {
            Some(holds) => {
                return condition_signal(&json!({"type": name, "status": holds, "reason": reason}), has_summary);
            }
            None => state_health(word).filter(|health| *health != Health::Suspended)?,
        }
    } else if is_negative(name) {
        is_true.then_some(Health::Failed)?
    } else if mentions(BAD, name) && !is_negated(name) {
        // It is about the handling of failures, which may never be needed.
        return None;
    } else if is_in(PAUSED, &last) {
        (is_true && last != "disabled" && !mentions("complete completed succeeded", reason))
            .then_some(Health::Suspended)?
    } else if mentions("not", name) && mentions(GOOD, name) || is_opposite_of_good(&last) {
        is_true.then_some(Health::Progressing)?
    } else if mentions("partially", name) || name == "Progressing" && holds.is_none() && condition.has("/status") {
        (!is_false).then_some(Health::Progressing)?
    } else if last == "running" {
        // This condition means that the controller is working, and not that the work is done.
        (is_false && !has_summary && (has_failed || name == "Running")).then_some(if has_failed {
            Health::Failed
        } else {
            Health::Progressing
        })?
    } else if (mentions(BUSY, name) || is_activity(&last) && !has_summary) && !is_in(GOOD, &last) && last != "scheduled"
    {
        // As on a Deployment, Progressing may stay true after the work is done.
        let is_over = mentions("available complete completed succeeded succeed successfully deployed", reason);
        if is_false && has_failed { Health::Failed } else { (is_true && !is_over).then_some(Health::Progressing)? }
    } else if is_summary(condition)
        || !has_summary && (is_in(GOOD, &last) || last == "date" || name.starts_with("Ready"))
    {
        match () {
            _ if is_true && is_in("failed failure error", &reason.to_lowercase()) => Health::Failed,
            _ if is_true && mentions("partially partial", reason) => Health::Progressing,
            // These come at the start, and stay true whatever follows.
            _ if is_true && is_in("Initialized Created", name) => return None,
            _ if is_true => return Some(Verdict::healthy()),
            _ if is_false && has_failed => Health::Failed,
            _ if !is_summary(condition) && is_unused(reason) => return None,
            _ => Health::Progressing,
        }
    } else if is_false && has_failed {
        Health::Failed
    } else {
        let is_needed = is_in("installed resolvedrefs", &name.to_lowercase());
        let is_under_way = (is_in(GOOD, &last) || last.ends_with("ed"))
            && (mentions(BUSY, reason) || is_activity(&last_word(reason)))
            && !mentions("unknown", reason);
        (is_false && is_needed || !is_true && is_under_way || is_true && reason.ends_with("InProgress"))
            .then_some(Health::Progressing)?
    };
    Some(if health == Health::Healthy { Verdict::healthy() } else { Verdict::new(health, describe(condition)) })
}

/// Some operators leave a stage or an error true once it has passed. It is over if a success came after it.
pub fn is_past_stage(object: &Value, condition: &Value) -> bool {
    let (name, began) = (condition.text("/type"), condition.text("/lastTransitionTime"));
    let is_stage =
        is_activity(&last_word(name)) && !is_in("Progressing Reconciling Running", name) && !is_negative(name);
    let successes = match name {
        "ReconcileError" => "ReconcileSuccess",
        _ if is_stage => "Ready Running Complete Completed Succeeded",
        _ => return false,
    };
    let is_later = |other: &str| object.is_true(other) && began < object.condition(other).text("/lastTransitionTime");
    !began.is_empty() && successes.split(' ').any(is_later)
}

fn is_unused(reason: &str) -> bool {
    mentions("disabled skipped", reason) || is_negated(reason) && mentions(UNUSED, reason)
}

/// For an object of which nothing else is known: a step that is named in the past tense, or a fault that is absent.
pub fn faint_signal(condition: &Value) -> Option<Verdict> {
    let (name, reason, holds) = (condition.text("/type"), condition.text("/reason"), truth(&condition["status"]));
    match last_word(name) {
        last if is_in("initialized ignored", &last) && holds == Some(true) => None,
        // The absence of one particular fault says little.
        _ if is_negative(name) => (holds == Some(false)
            && (words(name).len() == 1 || is_in("available ready healthy", &last_word(reason))))
        .then(Verdict::healthy),
        _ if holds.is_some() && (mentions(BAD, reason) || mentions(DOUBTFUL, reason)) && !mentions("no", reason) => {
            Some(Verdict::progressing(describe(condition)))
        }
        _ if holds == Some(false)
            && mentions("not", reason)
            && !is_unused(reason)
            && !is_activity(&last_word(name))
            && !is_in(PAUSED, &last_word(name)) =>
        {
            Some(Verdict::progressing(describe(condition)))
        }
        _ if holds == Some(true) && is_in("succeeded successful success", &last_word(reason)) => {
            Some(Verdict::healthy())
        }
        last if last == "running" && holds == Some(false) => Some(Verdict::progressing(describe(condition))),
        last if !last.ends_with("ed") || is_in(PAUSED, &last) || is_negated(name) => None,
        _ if holds == Some(true) => Some(Verdict::healthy()),
        _ => (!is_unused(reason)).then(|| Verdict::progressing(describe(condition))),
    }
}
