//! An object's health, and a root cause from gathered evidence. Pure.

#[cfg(test)]
mod accuracy_tests;
mod builtin;
mod diagnose;
mod general;
mod pod;
mod rules;
mod silence;
#[cfg(test)]
mod tests;
mod trouble;
mod verdict;
mod workload;

pub use builtin::{has_status, is_builtin};
pub use diagnose::{Evidence, Finding, diagnose};
pub use pod::later;
use serde_json::Value;
pub use silence::StatusHint;
pub use trouble::{Trouble, chain_position};
pub use verdict::{Doubt, Pods, Verdict};

use crate::manifest::{GroupKind, Json};
use crate::spec::HealthRule;
use crate::status::Health;

/// Judges an object by the app's rule if there is one, else by a built-in rule, else by general signals.
pub fn judge(object: &Value, rule: Option<&HealthRule>, hint: StatusHint) -> Verdict {
    let kind = GroupKind::of(object);
    if let Some(leaving) = general::deletion(object) {
        return leaving;
    }
    match rule {
        Some(rule) => general::staleness(object).unwrap_or_else(|| rules::by_app_rule(object, rule)),
        None if is_builtin(&kind) => builtin::judge(object, &kind),
        None => {
            let verdict = rules::by_builtin_rule(object, &kind).unwrap_or_else(|| general::judge(object, hint));
            let matters = |doubt: &Doubt| match doubt {
                Doubt::Silent => verdict.health == Health::Unknown,
                Doubt::Undated(_) => verdict.health == Health::Healthy,
            };
            Verdict { doubt: silence::doubt(object).filter(matters).map(Box::new), ..verdict }
        }
    }
}

/// Whether a custom resource shows that its kind has a controller which reports on every object. A status for each
/// parent or consumer does not, as an object that none of them selects gets none.
pub fn speaks_for_its_kind(object: &Value) -> bool {
    let own = object.members("/status").filter(|(key, value)| *key == "conditions" || !value.is_array());
    let own = serde_json::json!({"status": own.map(|(key, value)| (key.clone(), value.clone())).collect::<Value>()});
    general::judge(&own, StatusHint::Unlikely).health != Health::Unknown
}
