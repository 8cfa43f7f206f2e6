use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::held::{Attribution, HeldChange, PastRequest};
use super::{KeptObject, Reason};
use crate::manifest::Digest;
use crate::spec::{AppName, Generated};

/// An app's state. The worst sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub enum State {
    Degraded,
    Blocked,
    RolledBack,
    Progressing,
    Held,
    Suspended,
    Healthy,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Degraded,
        Self::Blocked,
        Self::RolledBack,
        Self::Progressing,
        Self::Held,
        Self::Suspended,
        Self::Healthy,
    ];

    pub fn is_well(self) -> bool {
        matches!(self, Self::Healthy | Self::Held | Self::Suspended)
    }

    /// Whether it says that what is live, if anything is, was found healthy.
    pub fn claims_health(self) -> bool {
        matches!(self, Self::Healthy | Self::Held)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

/// The health of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    Healthy,
    Progressing,
    Failed,
    Suspended,
    /// The object reports nothing about its health.
    Unknown,
}

/// One cluster, as `sync` and `status` print it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    pub cluster: String,
    pub revision: Option<String>,
    /// Sorted by name.
    pub apps: Vec<Arc<AppReport>>,
    pub kept: Vec<KeptObject>,
    pub notes: Vec<String>,
}

impl Report {
    pub fn app(&self, name: &str) -> Option<&Arc<AppReport>> {
        self.apps.binary_search_by(|app| (*app.name).cmp(name)).ok().map(|index| &self.apps[index])
    }

    /// Whether a newer commit is refused as a whole. Only the notes tell a replica that stands by.
    pub fn has_refusal(&self) -> bool {
        self.notes.iter().any(|note| note.contains(" is refused"))
    }

    pub fn is_well(&self) -> bool {
        self.apps.iter().all(|app| app.state.is_well())
    }

    /// Well, and with no change that waits at a gate.
    pub fn is_converged(&self) -> bool {
        self.is_well() && self.apps.iter().all(|app| app.state != State::Held)
    }

    /// The number of apps in each state, such as "3 Healthy, 1 Degraded".
    pub fn tally(&self) -> String {
        let counts =
            State::ALL.iter().rev().map(|state| (self.apps.iter().filter(|app| app.state == *state).count(), state));
        let parts: Vec<_> =
            counts.filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}")).collect();
        if parts.is_empty() { "no apps".into() } else { parts.join(", ") }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AppReport {
    pub name: AppName,
    pub state: State,
    /// The commit that last changed the app.
    pub revision: Option<String>,
    /// Of what is live. A followed source or a variable changes it with no commit.
    #[serde(skip)]
    pub content: Digest,
    pub reason: Option<Reason>,
    pub object: Option<String>,
    pub message: String,
    pub evidence: Vec<String>,
    /// What has changed since the last Healthy revision.
    pub changed: Vec<String>,
    pub hint: Option<String>,
    pub notes: Vec<String>,
    pub objects: usize,
    /// How many of them say nothing of their health.
    pub unverified: usize,
    pub needs: Vec<AppName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generator: Option<Box<Generated>>,
    /// The pins that its live revision has moved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<String>,
    /// It is there whatever the state of what is live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Box<HeldChange>>,
    /// Who let the last change through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<Attribution>>,
    #[serde(flatten)]
    pub detail: Option<Box<AppDetail>>,
}

impl AppReport {
    /// Whether it is a team's app or a preview.
    pub fn is_tenant(&self) -> bool {
        self.generator.as_ref().is_some_and(|generated| generated.trust.is_tenant())
    }

    /// The message, prefixed with the object that it is about.
    pub fn sentence(&self) -> String {
        match &self.object {
            Some(object) => format!("{}: {}", object.replacen('/', " ", 1), self.message),
            None => self.message.clone(),
        }
    }

    /// The state and the reason, such as "Degraded (CrashLoop)".
    pub fn verdict(&self) -> String {
        self.reason.map_or_else(|| self.state.to_string(), |reason| format!("{} ({reason})", self.state))
    }
}

/// The details that only `status APP` and the status page show.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AppDetail {
    pub resources: Vec<ObjectReport>,
    pub sources: Vec<String>,
    pub history: Vec<PastRevision>,
    /// About this app or the whole cluster, newest first.
    pub requests: Vec<PastRequest>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ObjectReport {
    pub object: String,
    pub health: Health,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PastRevision {
    pub revision: String,
    pub healthy_at: Timestamp,
    pub live: bool,
    pub sources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Attribution>,
}
