use serde_json::Value;

use crate::manifest::Json;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookEvent {
    Install,
    Upgrade,
    Rollback,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookPhase {
    Pre,
    Post,
}

impl HookPhase {
    /// The name in Helm's annotation, such as `pre-install`.
    pub fn name(self, event: HookEvent) -> String {
        format!("{self:?}-{event:?}").to_lowercase()
    }
}

/// A chart's hook, from its `helm.sh/hook*` annotations.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub events: Vec<String>,
    pub weight: i64,
    pub policies: Vec<String>,
}

impl Hook {
    pub fn of(object: &Value) -> Option<Self> {
        let words = |key: &str| -> Vec<String> {
            object
                .annotation(key)
                .split(',')
                .map(|word| word.trim().to_lowercase())
                .filter(|word| !word.is_empty())
                .collect()
        };
        let events = words("helm.sh/hook");
        let weight = object.annotation("helm.sh/hook-weight").trim().parse().unwrap_or(0);
        (!events.is_empty()).then(|| Self { events, weight, policies: words("helm.sh/hook-delete-policy") })
    }

    pub fn is_test(&self) -> bool {
        self.events.iter().all(|event| event.starts_with("test"))
    }

    pub fn runs(&self, phase: HookPhase, event: HookEvent) -> bool {
        self.events.contains(&phase.name(event))
    }

    /// With no policy at all, that is Helm's default.
    pub fn is_deleted_before(&self) -> bool {
        self.policies.is_empty() || self.policies.iter().any(|policy| policy == "before-hook-creation")
    }

    pub fn is_deleted_after(&self, success: bool) -> bool {
        self.policies.iter().any(|policy| policy == if success { "hook-succeeded" } else { "hook-failed" })
    }
}
