//! The result of judging an object by its own status.

use serde_json::Value;

use crate::manifest::Json;
use crate::status::{Health, Reason, one_line};

/// What an object's own status says.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub health: Health,
    pub reason: Reason,
    /// Why the object is not Healthy. On a Healthy object, it is a note for the app's report.
    pub message: String,
    /// The object is a Job or a Pod that has run to its end.
    pub is_finished: bool,
    /// Some pods stay on an older template, because the update strategy asks for that.
    pub has_old_pods: bool,
    pub pods: Option<Box<Pods>>,
    pub doubt: Option<Box<Doubt>>,
}

/// Why a custom resource's status may not be its controller's last word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// It has none.
    Silent,
    /// Its status names no generation, and has not been written since its spec changed at this time.
    Undated(jiff::Timestamp),
}

/// The pods that an object runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Pods {
    /// The query parameter and value that list the pods.
    pub selector: (&'static str, String),
    /// The time since which the object's status shows that no pod has crashed. Without it the pods must be read,
    /// because a crashing pod is ready between crashes.
    pub steady_since: Option<jiff::Timestamp>,
}

impl Verdict {
    pub fn new(health: Health, message: impl AsRef<str>) -> Self {
        Self {
            health,
            reason: Reason::NotReady,
            message: one_line(message.as_ref(), 2000),
            is_finished: false,
            has_old_pods: false,
            pods: None,
            doubt: None,
        }
    }

    pub fn healthy() -> Self {
        Self::new(Health::Healthy, "")
    }

    pub(super) fn progressing(message: impl AsRef<str>) -> Self {
        Self::new(Health::Progressing, message)
    }

    pub(super) fn failed(message: impl AsRef<str>) -> Self {
        Self::new(Health::Failed, message)
    }

    pub(super) fn because(self, reason: Reason) -> Self {
        Self { reason, ..self }
    }

    pub fn holds_app_back(&self) -> bool {
        matches!(self.health, Health::Progressing | Health::Failed)
            || self.health == Health::Suspended && self.has_old_pods
    }
}

/// Formats a condition for a message: "Ready is False (Reason): message".
pub(super) fn describe(condition: &Value) -> String {
    let status = condition.get("status").unwrap_or(&condition["state"]);
    let mut text =
        format!("{} is {}", condition.text("/type"), status.as_str().map_or_else(|| status.to_string(), String::from));
    if !condition.text("/reason").is_empty() {
        text += &format!(" ({})", condition.text("/reason"));
    }
    if !condition.text("/message").is_empty() {
        text += &format!(": {}", condition.text("/message"));
    }
    text
}
