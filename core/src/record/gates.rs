//! What is remembered of changes that wait, and of the gates that people close by hand.

use std::sync::Arc;

use jiff::Timestamp;

use super::content::Content;
use crate::manifest::Digest;
use crate::spec::AppName;
use crate::status::{Attribution, Problem, spoken_time};

/// A change that has met a closed gate. It is on record until it has begun, or git no longer asks for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    /// Of the content and the settings together.
    pub digest: Digest,
    /// It is stored, since another render of the same commit could differ. None for a removal.
    pub content: Option<Arc<Content>>,
    /// The keys whose values it changes.
    pub settings: Vec<String>,
    /// It has `prune: false`, which a removal that overtakes it must obey.
    pub keeps_objects: bool,
    /// When this change came.
    pub stamp: Stamp,
    /// When the app began to wait, for this change or an earlier one.
    pub since: Timestamp,
    /// None once its gates are open.
    pub closed: Option<ClosedGate>,
    pub approval: Option<Attribution>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClosedGate {
    pub problem: Problem,
    /// When it opens by itself, if it does.
    pub until: Option<Timestamp>,
    /// Whose gate it is, if not the app's own.
    pub app: Option<AppName>,
}

/// A moment, and the commit that was in force.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stamp {
    /// Empty if git had not been read. A tenant's is `OWN+PLATFORM`, as both repositories decide its apps.
    pub commit: String,
    pub at: Timestamp,
}

/// A hold, or a suspension.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pause {
    pub until: Option<Timestamp>,
    pub asked: Attribution,
}

impl Pause {
    /// What follows "it is on hold". It is empty for one from an earlier release, or from a damaged record.
    pub fn terms(&self) -> String {
        let until = self.until.map(|at| format!(" until {}", spoken_time(at)));
        let asked = (self.asked != Attribution::default()).then(|| format!(", {}", self.asked));
        until.into_iter().chain(asked).collect()
    }

    pub fn has_ended(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// A pause for an hour does not cut short someone else's for a day.
    pub fn outlasts(&self, other: &Self) -> bool {
        self.until.unwrap_or(Timestamp::MAX) > other.until.unwrap_or(Timestamp::MAX)
    }
}

/// Whether the live content has been Degraded since it proved itself.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Soak {
    #[default]
    Unbroken,
    Broken,
    /// It has been Healthy again since then.
    Since(Timestamp),
}

impl Waiting {
    /// The commit that people know it by.
    pub fn revision(&self) -> &str {
        self.stamp.commit.split('+').next().unwrap_or_default()
    }
}
