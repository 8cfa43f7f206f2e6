use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::convert::{list, stored_struct};
use crate::manifest::Digest;
use crate::{record, status};

stored_struct! {
    Attribution for status::Attribution { by: Option<String>, claimed: bool, at: Timestamp, reason: Option<String> }
}

/// What format 1 did not have. Its `isSuspended` and `requests` stay where they were, in the record itself.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    suspension: Option<Pause>,
    hold: Option<Pause>,
    log: Vec<PastRequest>,
}

#[derive(Serialize, Deserialize)]
struct Pause {
    until: Option<Timestamp>,
    asked: Attribution,
}

#[derive(Serialize, Deserialize)]
struct PastRequest {
    action: String,
    revision: Option<String>,
    until: Option<Timestamp>,
    asked: Attribution,
}

impl Controls {
    /// None if there is nothing to store.
    pub fn of(controls: &record::Controls) -> Option<Self> {
        let record::Controls { suspension, hold, log, marks: _ } = controls;
        let suspension = suspension.as_deref().filter(|it| **it != record::Pause::default()).map(Into::into);
        let stored = Self { suspension, hold: hold.as_deref().map(Into::into), log: list(log) };
        (stored.suspension.is_some() || hold.is_some() || !log.is_empty()).then_some(stored)
    }

    pub fn load(stored: Option<Self>, is_suspended: bool, marks: Vec<Digest>) -> record::Controls {
        let Self { suspension, hold, log } = stored.unwrap_or_default();
        record::Controls {
            suspension: is_suspended.then(|| Box::new(suspension.map(Into::into).unwrap_or_default())),
            hold: hold.map(|hold| Box::new(hold.into())),
            log: list(log).into(),
            marks: marks.into(),
        }
    }
}

impl From<&record::Pause> for Pause {
    fn from(record::Pause { until, asked }: &record::Pause) -> Self {
        Self { until: *until, asked: asked.into() }
    }
}

impl From<Pause> for record::Pause {
    fn from(Pause { until, asked }: Pause) -> Self {
        Self { until, asked: asked.into() }
    }
}

impl From<&status::PastRequest> for PastRequest {
    fn from(status::PastRequest { action, revision, until, asked }: &status::PastRequest) -> Self {
        Self { action: action.clone(), revision: revision.clone(), until: *until, asked: asked.into() }
    }
}

impl From<PastRequest> for status::PastRequest {
    fn from(PastRequest { action, revision, until, asked }: PastRequest) -> Self {
        Self { action, revision, until, asked: asked.into() }
    }
}
