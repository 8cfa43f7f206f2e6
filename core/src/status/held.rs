//! What waits at a gate, and who has asked for what.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::problem::Reason;
use super::text::{one_line, short_revision, spoken_time};

const MAX_NAME: usize = 200;
const MAX_REASON: usize = 300;

/// A change that a gate holds back.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HeldChange {
    /// The commit that brought it.
    pub revision: String,
    /// What an approval names.
    pub digest: String,
    /// The app has had a change waiting ever since.
    pub since: Timestamp,
    /// When this gate opens by itself, if it does.
    pub until: Option<Timestamp>,
    pub reason: Reason,
    pub message: String,
    pub changes: Vec<String>,
    /// It is approved, and waits all the same.
    pub approval: Option<Attribution>,
}

impl HeldChange {
    /// What waits, and since when.
    pub fn summary(&self) -> String {
        let changes = if self.changes.is_empty() { String::new() } else { format!(": {}", self.changes.join("; ")) };
        format!("{} since {}{changes}", short_revision(&self.revision), spoken_time(self.since))
    }
}

/// Who asked, when and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Attribution {
    pub by: Option<String>,
    /// The name is the sender's own word. Whoever may post a request could give any.
    pub claimed: bool,
    pub at: Timestamp,
    pub reason: Option<String>,
}

impl Attribution {
    /// The same, as it is recorded at `at`.
    pub fn received(self, at: Timestamp) -> Self {
        let bounded = |text: Option<String>, limit| text.map(|it| one_line(&it, limit)).filter(|it| !it.is_empty());
        Self { by: bounded(self.by, MAX_NAME), claimed: self.claimed, at, reason: bounded(self.reason, MAX_REASON) }
    }

    pub fn who(&self) -> String {
        match &self.by {
            Some(name) if self.claimed => format!("{name} (claimed)"),
            Some(name) => name.clone(),
            None => "someone".into(),
        }
    }
}

impl fmt::Display for Attribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by {} at {}", self.who(), spoken_time(self.at))?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// A request that has been carried out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PastRequest {
    /// The command, such as `approve` or `hold --all`.
    pub action: String,
    /// What was approved, restored or promoted.
    pub revision: Option<String>,
    /// When the hold or the suspension ends.
    pub until: Option<Timestamp>,
    #[serde(flatten)]
    pub asked: Attribution,
}

impl PastRequest {
    /// The action with what it named, such as "approve 1a2b3c4".
    pub fn title(&self) -> String {
        let revision = self.revision.iter().map(|revision| format!(" {}", short_revision(revision)));
        let until = self.until.map(|at| format!(" until {}", spoken_time(at)));
        [self.action.clone()].into_iter().chain(revision).chain(until).collect()
    }
}
