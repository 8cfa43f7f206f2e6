use std::fmt;

use serde::{Deserialize, Serialize};

use super::one_line;
use crate::manifest::{Fault, Masker, ObjectId};

const MAX_MESSAGE: usize = 700;
const MAX_EVIDENCE_LINES: usize = 20;
const MAX_EVIDENCE_WIDTH: usize = 400;

/// Why an app is not Healthy. `docs/health.md` gives each one's remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Reason {
    InvalidSpec,
    NotPinned,
    DigestMismatch,
    NotVerified,
    NotAllowed,
    LimitReached,
    FetchFailed,
    RenderFailed,
    EmptyRender,
    RequirementNotMet,
    UnknownKind,
    Rejected,
    ImmutableField,
    OwnedByAnotherApp,
    WaitingForApp,
    WaitingForKind,
    DependencyCycle,
    WebhookUnavailable,
    HookFailed,
    JobFailed,
    CrashLoop,
    OutOfMemory,
    ImagePull,
    Unschedulable,
    ProbeFailing,
    MissingReference,
    PodsNotCreated,
    VolumePending,
    ApiUnavailable,
    ExpectedObjectMissing,
    Drifted,
    NotReady,
    Suspended,
    Requested,
    AwaitsApproval,
    AwaitsCluster,
    OutsideWindow,
    OnHold,
    AwaitsAdoption,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A cause, its evidence and a next step.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub reason: Reason,
    pub object: Option<ObjectId>,
    pub message: String,
    pub evidence: Vec<String>,
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, object: None, message: message.into(), evidence: Vec::new(), hint: None }
    }

    pub fn from_fault(reason: Reason, fault: Fault) -> Self {
        Self::new(reason, fault.to_string()).with_evidence(fault.snippet)
    }

    pub fn about(mut self, object: &ObjectId) -> Self {
        self.object = Some(object.clone());
        self
    }

    pub fn with_evidence(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.evidence.extend(lines.into_iter().map(Into::into));
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// The message, prefixed with the object that it is about.
    pub fn sentence(&self) -> String {
        self.object.as_ref().map_or_else(|| self.message.clone(), |id| format!("{}: {}", id.spoken(), self.message))
    }

    /// The problem as commands print it in JSON.
    pub fn to_json(&self) -> serde_json::Value {
        let object = self.object.as_ref().map(ToString::to_string);
        serde_json::json!({"reason": self.reason, "object": object, "message": self.message, "evidence": self.evidence, "hint": self.hint})
    }

    pub fn to_json_for(&self, app: &str) -> serde_json::Value {
        let mut json = self.to_json();
        json["app"] = app.into();
        json
    }

    /// The first of `problems`, with the others as its evidence.
    pub fn first_of(problems: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut problems = problems.into_iter();
        let first = problems.next()?;
        Some(first.with_evidence(problems.map(|other| format!("also {}", other.sentence()))))
    }

    /// Makes the problem safe to store and show. Secrets are masked before text is shortened, so no cut can split one.
    pub fn masked(mut self, masker: &Masker) -> Self {
        for text in [&mut self.message].into_iter().chain(&mut self.evidence).chain(&mut self.hint) {
            *text = masker.text(&super::printable(text));
        }
        self.bounded()
    }

    pub fn bounded(mut self) -> Self {
        self.message = one_line(&self.message, MAX_MESSAGE);
        self.hint = self.hint.map(|hint| one_line(&hint, MAX_MESSAGE));
        if self.evidence.len() > MAX_EVIDENCE_LINES {
            let more = self.evidence.split_off(MAX_EVIDENCE_LINES - 1).len();
            self.evidence.push(format!("and {more} more"));
        }
        self.evidence.iter_mut().for_each(|line| *line = one_line(line, MAX_EVIDENCE_WIDTH));
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence())?;
        self.evidence.iter().try_for_each(|line| write!(f, "\n  │ {line}"))?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n  hint: {hint}"))
    }
}

impl std::error::Error for Problem {}
