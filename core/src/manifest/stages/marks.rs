//! trueup's own annotations for hooks, waves and applying.

use serde_json::Value;

use crate::manifest::Json;

pub const WAVE: &str = "trueup/wave";
pub const HOOK: &str = "trueup/hook";
pub const HOOK_POLICY: &str = "trueup/hook-delete-policy";
pub const APPLY: &str = "trueup/apply";
pub const RECREATE: &str = "trueup/recreate";
pub const AWAIT_KIND: &str = "trueup/await-kind";
pub const PRUNE: &str = "trueup/prune";

/// The annotations that take a list of words, with the words.
const LISTS: [(&str, &[&str]); 2] = [
    (HOOK, &["pre", "sync", "post", "failure", "pre-delete", "post-delete"]),
    (HOOK_POLICY, &["before-hook-creation", "hook-succeeded", "hook-failed"]),
];
/// Those that take one word.
const CHOICES: [(&str, &[&str]); 3] =
    [(APPLY, &["merge", "once", "never"]), (RECREATE, &["true", "false"]), (AWAIT_KIND, &["true", "false"])];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks {
    pub wave: i32,
    pub apply: ApplyMode,
    /// As if the app's `recreate` named its kind.
    pub may_recreate: bool,
    /// Its kind is made at run time, so the kind's absence only defers it.
    pub awaits_kind: bool,
    pub is_pruned_last: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ApplyMode {
    #[default]
    Always,
    /// Fields that kubectl has added stay.
    Merge,
    /// It is created if it is missing, and never changed.
    Once,
    /// It is neither applied nor deleted.
    Never,
}

impl Marks {
    pub fn of(object: &Value) -> Self {
        let apply = match object.annotation(APPLY) {
            "merge" => ApplyMode::Merge,
            "once" => ApplyMode::Once,
            "never" => ApplyMode::Never,
            _ => ApplyMode::Always,
        };
        Self {
            wave: object.annotation(WAVE).trim().parse().unwrap_or(0),
            apply,
            may_recreate: object.annotation(RECREATE) == "true",
            awaits_kind: object.annotation(AWAIT_KIND) == "true",
            is_pruned_last: object.annotation(PRUNE) == "last",
        }
    }
}

/// An annotation's comma-separated words, in lower case.
pub fn words(object: &Value, key: &str) -> Vec<String> {
    let all = object.annotation(key).split(',').map(|word| word.trim().to_lowercase());
    all.filter(|word| !word.is_empty()).collect()
}

/// A misspelt hook would otherwise be applied with the rest, or never run.
pub fn check_marks(object: &Value) -> Result<(), String> {
    for (key, value) in object.members("/metadata/annotations") {
        let allowed = |table: &[(&str, &'static [&str])]| table.iter().find(|it| it.0 == key).map(|it| it.1);
        let (given, allowed) = match (value.as_str(), allowed(&LISTS), allowed(&CHOICES)) {
            (_, None, None) if key != WAVE => continue,
            (None, ..) => return Err(format!("the annotation {key} must be text; quote it")),
            (Some(_), Some(allowed), _) => (words(object, key), allowed),
            (Some(text), _, Some(allowed)) => (vec![text.into()], allowed),
            (Some(text), ..) if text.trim().parse::<i32>().is_ok() => continue,
            (Some(text), ..) => return Err(format!("{WAVE} must be a whole number, but is `{text}`")),
        };
        if let Some(word) = given.iter().find(|word| !allowed.contains(&word.as_str())) {
            return Err(format!("{key} cannot be `{word}`; it takes {}", allowed.join(", ")));
        }
    }
    Ok(())
}
