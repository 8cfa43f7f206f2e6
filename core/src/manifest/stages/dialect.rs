//! Rewrites Argo CD's, Flux's and Helm's marks as trueup's own. An object's own marks win.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::marks::{APPLY, AWAIT_KIND, HOOK, HOOK_POLICY, PRUNE, RECREATE, WAVE, words};
use crate::manifest::{ARGO_OPTIONS, GroupKind, Json, annotation_pointer, remove_pointer, set_pointer};

pub const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";
const ARGO_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";
pub const HELM_HOOK: &str = "helm.sh/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const HELM_POLICY: &str = "helm.sh/hook-delete-policy";

type Table = &'static [(&'static str, &'static str)];

const ARGO_HOOKS: Table = &[
    ("presync", "pre"),
    ("sync", "sync"),
    ("postsync", "post"),
    ("syncfail", "failure"),
    ("predelete", "pre-delete"),
    ("postdelete", "post-delete"),
];
/// Argo CD cannot tell an install from an upgrade.
const HELM_HOOKS: Table = &[
    ("pre-install", "pre"),
    ("pre-upgrade", "pre"),
    ("post-install", "post"),
    ("post-upgrade", "post"),
    ("pre-delete", "pre-delete"),
    ("post-delete", "post-delete"),
];
const POLICIES: Table = &[
    ("beforehookcreation", "before-hook-creation"),
    ("hooksucceeded", "hook-succeeded"),
    ("hookfailed", "hook-failed"),
    ("before-hook-creation", "before-hook-creation"),
    ("hook-succeeded", "hook-succeeded"),
    ("hook-failed", "hook-failed"),
];
/// A sync option, and the mark that it becomes.
const ARGO_OPTION_MARKS: [(&str, &str, &str); 3] = [
    ("force=true", RECREATE, "true"),
    ("prunelast=true", PRUNE, "last"),
    ("skipdryrunonmissingresource=true", AWAIT_KIND, "true"),
];
/// A label or annotation of Flux's with its value, and the mark that it becomes.
const FLUX_MARKS: [(&str, &str, &str, &str); 5] = [
    ("kustomize.toolkit.fluxcd.io/reconcile", "disabled", APPLY, "never"),
    ("kustomize.toolkit.fluxcd.io/ssa", "Ignore", APPLY, "never"),
    ("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent", APPLY, "once"),
    ("kustomize.toolkit.fluxcd.io/ssa", "Merge", APPLY, "merge"),
    ("kustomize.toolkit.fluxcd.io/force", "enabled", RECREATE, "true"),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Argocd,
    Flux,
}

impl Dialect {
    pub const ALL: [Self; 2] = [Self::Argocd, Self::Flux];

    pub fn name(self) -> &'static str {
        ["argocd", "flux"][self as usize]
    }

    /// The first of this dialect's annotations or labels by which it would treat the object differently.
    pub fn mark_on(self, object: &Value) -> Option<&'static str> {
        if self == Self::Flux {
            return flux_marks(object).next().map(|(key, ..)| key);
        }
        let has_option = ARGO_OPTION_MARKS.iter().any(|(option, ..)| has_word(object, ARGO_OPTIONS, option));
        let is_set = |key: &&str| !["", "0"].contains(&object.annotation(key));
        [ARGO_HOOK, ARGO_WAVE].into_iter().find(is_set).or(has_option.then_some(ARGO_OPTIONS))
    }

    /// Says whether the object is still part of the app.
    pub fn rewrite(self, object: &mut Value) -> bool {
        if self == Self::Argocd {
            return rewrite_argocd(object);
        }
        for (_, _, key, value) in flux_marks(object).collect::<Vec<_>>() {
            mark(object, key, value);
        }
        true
    }
}

fn flux_marks(object: &Value) -> impl Iterator<Item = (&'static str, &'static str, &'static str, &'static str)> {
    FLUX_MARKS.into_iter().filter(|(key, value, ..)| {
        [object.annotation(key), object.label(key)].iter().any(|given| given.eq_ignore_ascii_case(value))
    })
}

fn has_word(object: &Value, key: &str, word: &str) -> bool {
    words(object, key).iter().any(|given| given == word)
}

fn mark(object: &mut Value, key: &str, value: &str) {
    if !value.is_empty() && object.annotation(key).is_empty() {
        set_pointer(object, &annotation_pointer(key), value.into());
    }
}

/// trueup's words for those under `keys`, as an annotation's value.
fn translate(object: &Value, keys: &[&str], table: Table) -> String {
    let known = table.iter().filter(|(theirs, _)| keys.iter().any(|key| has_word(object, key, theirs)));
    let mut ours: Vec<&str> = known.map(|(_, ours)| *ours).collect();
    ours.sort();
    ours.dedup();
    ours.join(",")
}

fn mark_wave(object: &mut Value, keys: &[&str]) {
    let wave = keys.iter().find_map(|key| object.annotation(key).trim().parse::<i32>().ok());
    wave.filter(|wave| *wave != 0).into_iter().for_each(|wave| mark(object, WAVE, &wave.to_string()));
}

fn rewrite_argocd(object: &mut Value) -> bool {
    let mut hook = translate(object, &[ARGO_HOOK], ARGO_HOOKS);
    if hook.is_empty() && has_word(object, ARGO_HOOK, "skip") {
        mark(object, APPLY, "never");
    } else if hook.is_empty() && has_word(object, HELM_HOOK, "crd-install") {
        remove_pointer(object, &annotation_pointer(HELM_HOOK));
    } else if hook.is_empty() && !words(object, HELM_HOOK).is_empty() && object.annotation(HOOK).is_empty() {
        hook = translate(object, &[HELM_HOOK], HELM_HOOKS);
        // It is a test or a rollback hook.
        if hook.is_empty() {
            return false;
        }
    }
    // Argo CD deletes and creates such a Job at each sync, which is how one is run again.
    let is_replaced = ["force=true", "replace=true"].iter().all(|option| has_word(object, ARGO_OPTIONS, option));
    if hook.is_empty() && is_replaced && GroupKind::of(object).runs_to_an_end() {
        hook = "sync".into();
    }
    if !hook.is_empty() {
        mark(object, HOOK, &hook);
        mark(object, HOOK_POLICY, &translate(object, &[ARGO_POLICY, HELM_POLICY], POLICIES));
    }
    mark_wave(object, &[ARGO_WAVE, HELM_WEIGHT]);
    for (option, key, value) in ARGO_OPTION_MARKS {
        if has_word(object, ARGO_OPTIONS, option) {
            mark(object, key, value);
        }
    }
    true
}

/// Makes a chart's `test` hook a smoke test.
pub fn rewrite_helm_test(object: &mut Value) {
    if ["test", "test-success"].iter().any(|event| has_word(object, HELM_HOOK, event)) {
        mark(object, HOOK, "post");
        mark(object, HOOK_POLICY, &translate(object, &[HELM_POLICY], POLICIES));
        mark(object, HOOK_POLICY, "before-hook-creation");
        mark_wave(object, &[HELM_WEIGHT]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// trueup's marks on an object with these annotations, or None if it is dropped.
    fn rewritten(dialect: Dialect, kind: &str, annotations: &[(&str, &str)]) -> Option<String> {
        let version = if kind == "Job" { "batch/v1" } else { "v1" };
        let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}});
        annotations.iter().for_each(|(key, value)| mark(&mut object, key, value));
        dialect.rewrite(&mut object).then_some(())?;
        let own =
            |(key, value): (&String, &Value)| Some(format!("{}={}", key.strip_prefix("trueup/")?, value.as_str()?));
        Some(object.members("/metadata/annotations").filter_map(own).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn argo_cds_marks_become_trueups() {
        let cases: [(&str, Table, Option<&str>); 12] = [
            ("Job", &[(ARGO_HOOK, "PreSync"), (ARGO_WAVE, "-2")], Some("hook=pre wave=-2")),
            ("Job", &[(ARGO_HOOK, "PostSync, SyncFail")], Some("hook=failure,post")),
            ("Job", &[(ARGO_HOOK, "Sync"), (HELM_HOOK, "test"), (HELM_WEIGHT, "3")], Some("hook=sync wave=3")),
            ("Job", &[(ARGO_HOOK, "Presink"), (HELM_HOOK, "pre-install,pre-upgrade")], Some("hook=pre")),
            (
                "Job",
                &[(ARGO_HOOK, "PreDelete"), (ARGO_POLICY, "HookFailed"), (HELM_POLICY, "hook-succeeded")],
                Some("hook=pre-delete hook-delete-policy=hook-failed,hook-succeeded"),
            ),
            ("Job", &[(HELM_HOOK, "pre-rollback,test")], None),
            ("Job", &[(ARGO_OPTIONS, "Force=true,Replace=true")], Some("hook=sync recreate=true")),
            ("Service", &[(ARGO_OPTIONS, "Force=true,Replace=true")], Some("recreate=true")),
            (
                "Service",
                &[(ARGO_OPTIONS, "PruneLast=true, SkipDryRunOnMissingResource=true")],
                Some("await-kind=true prune=last"),
            ),
            ("Secret", &[(ARGO_HOOK, "Skip"), (HELM_HOOK, "pre-install")], Some("apply=never")),
            ("Secret", &[(HELM_HOOK, "crd-install"), (ARGO_WAVE, "soon")], Some("")),
            ("Secret", &[(ARGO_WAVE, "1"), (WAVE, "5")], Some("wave=5")),
        ];
        for (kind, annotations, expected) in cases {
            assert_eq!(rewritten(Dialect::Argocd, kind, annotations).as_deref(), expected, "{annotations:?}");
        }
    }

    #[test]
    fn fluxs_marks_become_trueups_and_leave_the_others_alone() {
        for (key, value, ours, word) in FLUX_MARKS {
            let marks = rewritten(Dialect::Flux, "Secret", &[(key, &value.to_lowercase()), (ARGO_WAVE, "1")]);
            assert_eq!(marks.unwrap(), format!("{}={word}", &ours["trueup/".len()..]));
        }
    }
}
