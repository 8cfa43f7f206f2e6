//! An object's health, and a root cause from gathered evidence. Pure.

mod builtin;
mod diagnose;
mod general;
mod pod;
mod rules;
#[cfg(test)]
mod tests;
mod trouble;
mod verdict;
mod workload;

pub use builtin::{has_status, is_builtin};
pub use diagnose::{Evidence, Finding, diagnose};
pub use pod::later;
use serde_json::Value;
pub use trouble::{Trouble, chain_position};
pub use verdict::{Pods, StatusHint, Verdict};

use crate::manifest::GroupKind;
use crate::spec::HealthRule;

/// Judges an object by the app's rule if there is one, else by a built-in rule, else by general signals.
pub fn judge(object: &Value, rule: Option<&HealthRule>, hint: StatusHint) -> Verdict {
    let kind = GroupKind::of(object);
    if let Some(leaving) = general::deletion(object) {
        return leaving;
    }
    match rule {
        Some(rule) => general::staleness(object).unwrap_or_else(|| rules::by_app_rule(object, rule)),
        None if is_builtin(&kind) => builtin::judge(object, &kind),
        None => rules::by_builtin_rule(object, &kind).unwrap_or_else(|| general::judge(object, hint)),
    }
}
