use serde_json::Value;

use crate::manifest::stages::{HELM_HOOK, HOOK, HOOK_POLICY, Marks, words};
use crate::manifest::{GroupKind, Json, ObjectId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookEvent {
    Install,
    Upgrade,
    Rollback,
    Delete,
    /// A rollout, where none of Helm's hooks is due.
    Sync,
    Failure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookPhase {
    Pre,
    /// With the objects of the hook's wave.
    During,
    Post,
}

impl HookPhase {
    /// The word in the annotation, such as `pre-install`.
    pub fn name(self, event: HookEvent) -> String {
        match (self, event) {
            (_, HookEvent::Failure) => "failure".into(),
            (Self::During, _) => "sync".into(),
            (_, HookEvent::Sync) => format!("{self:?}").to_lowercase(),
            _ => format!("{self:?}-{event:?}").to_lowercase(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub events: Vec<String>,
    pub weight: i64,
    pub policies: Vec<String>,
    /// It is marked by `trueup/hook`, and not by Helm's annotation.
    pub is_own: bool,
    /// The app's objects that a `pre` hook refers to.
    pub prerequisites: Vec<ObjectId>,
}

impl Hook {
    /// From the `helm.sh/hook*` annotations.
    pub fn of_chart(object: &Value) -> Option<Self> {
        let (events, policies) = (words(object, HELM_HOOK), words(object, "helm.sh/hook-delete-policy"));
        let weight = object.annotation("helm.sh/hook-weight").trim().parse().unwrap_or(0);
        (!events.is_empty()).then(|| Self { events, weight, policies, is_own: false, prerequisites: Vec::new() })
    }

    pub fn own(object: &Value) -> Option<Self> {
        let events = Some(words(object, HOOK)).filter(|events| !events.is_empty())?;
        let (weight, policies) = (Marks::of(object).wave.into(), words(object, HOOK_POLICY));
        Some(Self { events, weight, policies, is_own: true, prerequisites: Vec::new() })
    }

    pub fn is_test(&self) -> bool {
        self.events.iter().all(|event| event.starts_with("test"))
    }

    pub fn has_event(&self, event: &str) -> bool {
        self.events.iter().any(|own| own == event)
    }

    pub fn runs(&self, phase: HookPhase, event: HookEvent) -> bool {
        match (phase, event) {
            (_, HookEvent::Sync | HookEvent::Failure) if !self.is_own => false,
            // The two kinds of pre hook share one run, and one order.
            (HookPhase::Pre, HookEvent::Install | HookEvent::Upgrade) if self.is_own => self.has_event("pre"),
            _ => self.has_event(&phase.name(event)),
        }
    }

    /// Whether its object stays and is repaired, as workloads may mount it.
    pub fn is_lasting(&self, kind: &GroupKind) -> bool {
        self.is_own
            && self.policies.is_empty()
            && !kind.runs_to_an_end()
            && ["pre", "sync", "post"].iter().any(|event| self.has_event(event))
    }

    /// With no policy at all, that is Helm's default.
    pub fn is_deleted_before(&self) -> bool {
        self.policies.is_empty() || self.policies.iter().any(|policy| policy == "before-hook-creation")
    }

    pub fn is_deleted_after(&self, success: bool) -> bool {
        self.policies.iter().any(|policy| policy == if success { "hook-succeeded" } else { "hook-failed" })
    }
}
