use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::controls::Attribution;
use super::convert::stored_struct;
use super::status::Problem;
use crate::manifest::Digest;
use crate::record;

stored_struct! { Stamp for record::Stamp { commit: String, at: Timestamp } }

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    digest: Digest,
    content: Option<Content>,
    settings: Vec<String>,
    keeps_objects: bool,
    stamp: Stamp,
    since: Timestamp,
    closed: Option<ClosedGate>,
    approval: Option<Attribution>,
}

#[derive(Serialize, Deserialize)]
struct ClosedGate {
    problem: Problem,
    until: Option<Timestamp>,
    app: Option<Arc<str>>,
}

impl From<&record::Waiting> for Waiting {
    fn from(waiting: &record::Waiting) -> Self {
        let record::Waiting { digest, content, settings, keeps_objects, stamp, since, closed, approval } = waiting;
        let gate = |record::ClosedGate { problem, until, app }: &_| ClosedGate {
            problem: problem.into(),
            until: *until,
            app: app.clone(),
        };
        Self {
            digest: *digest,
            content: content.as_deref().map(Into::into),
            settings: settings.clone(),
            keeps_objects: *keeps_objects,
            stamp: stamp.into(),
            since: *since,
            closed: closed.as_ref().map(gate),
            approval: approval.as_ref().map(Into::into),
        }
    }
}

impl From<Waiting> for record::Waiting {
    fn from(waiting: Waiting) -> Self {
        let Waiting { digest, content, settings, keeps_objects, stamp, since, closed, approval } = waiting;
        Self {
            digest,
            content: content.map(|content| Arc::new(content.into())),
            settings,
            keeps_objects,
            stamp: stamp.into(),
            since,
            closed: closed.map(|ClosedGate { problem, until, app }| record::ClosedGate {
                problem: problem.load(),
                until,
                app,
            }),
            approval: approval.map(Into::into),
        }
    }
}

/// A soak that is unbroken is left out.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Soak {
    Broken,
    Since(Timestamp),
}

impl Soak {
    pub fn of(soak: record::Soak) -> Option<Self> {
        match soak {
            record::Soak::Unbroken => None,
            record::Soak::Broken => Some(Self::Broken),
            record::Soak::Since(at) => Some(Self::Since(at)),
        }
    }

    pub fn load(soak: Option<Self>) -> record::Soak {
        match soak {
            None => record::Soak::Unbroken,
            Some(Self::Broken) => record::Soak::Broken,
            Some(Self::Since(at)) => record::Soak::Since(at),
        }
    }
}
