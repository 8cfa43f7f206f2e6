//! What comes of a step.

use std::sync::Arc;

use super::input::Method;
use crate::api::LiveObject;
use crate::deletion::{Facts, Lookup, ObjectFacts};
use crate::health::Finding;
use crate::manifest::{Digest, Masker, ObjectId};
use crate::status::Problem;

pub enum Effect {
    Checked {
        id: ObjectId,
        digest: Digest,
        result: Result<Passed, Refusal>,
    },
    Applied {
        id: ObjectId,
        digest: Digest,
        live: LiveObject,
        ignored: Vec<String>,
        warnings: Vec<String>,
        withheld_ttl: Option<i64>,
    },
    /// Follows `Applied`.
    Repaired {
        id: ObjectId,
        drift: Drift,
    },
    /// `live` is None for an object that is not there.
    Verified {
        id: ObjectId,
        live: Option<LiveObject>,
        ignored: Vec<String>,
        drift: Option<Drift>,
    },
    /// The object that was to be diagnosed is not there.
    Missing(ObjectId),
    /// The server refused the dry run that would show whether the object has drifted.
    Unverifiable {
        id: ObjectId,
        live: LiveObject,
        ignored: Vec<String>,
    },
    DeleteChecked(ObjectId, DeleteCheck),
    Diagnosed {
        id: ObjectId,
        live: LiveObject,
        finding: Finding,
    },
    Masker(Digest, Arc<Masker>),
    /// The packed manifests with this digest cannot be read.
    ManifestsLost(Digest),
    TtlReleased(ObjectId),
    Unlabelled(ObjectId),
    /// The record was saved with this count of changes.
    Saved(u64),
    Erased,
    /// A failure that says nothing about the app, such as a lost connection.
    TransientError(Problem),
}

#[derive(Clone, Debug, Default)]
pub struct Passed {
    pub method: Method,
    pub warnings: Vec<String>,
    pub difference: Option<Difference>,
}

#[derive(Clone, Debug)]
pub struct Difference {
    pub is_new: bool,
    /// The pod template changes.
    pub restarts_pods: bool,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub problem: Problem,
    /// The refusal is expected to pass, so the object waits instead of blocking the app.
    pub is_wait: bool,
    pub cause: RefusalCause,
}

/// What the server's message means, as far as a decision depends on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum RefusalCause {
    /// The object refers to something that does not exist. One of these words is its name.
    MissingObject(Vec<String>),
    /// RBAC does not allow the request.
    Forbidden,
    UnknownField,
    /// One of these other objects stands in its way, such as a quota, or a Service that has its port.
    Obstructed(Vec<ObjectId>),
    #[default]
    Other,
}

impl Refusal {
    pub fn blocking(problem: Problem) -> Self {
        Self { problem, is_wait: false, cause: RefusalCause::Other }
    }

    /// The objects whose change or removal it waits for.
    pub fn awaited(&self) -> &[ObjectId] {
        match &self.cause {
            RefusalCause::Obstructed(by) if self.is_wait => by,
            _ => &[],
        }
    }

    pub fn waiting(problem: Problem) -> Self {
        Self { is_wait: true, ..Self::blocking(problem) }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Drift {
    pub is_missing: bool,
    pub managers: Vec<String>,
    pub fields: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum DeleteCheck {
    Facts(Box<Facts>),
    /// The server refused a read or the deletion.
    Refused(String),
}

impl DeleteCheck {
    /// The object, if the check found one.
    pub fn object(&self) -> Option<&ObjectFacts> {
        let Self::Facts(facts) = self else { return None };
        if let Lookup::Present(object) = &facts.object { Some(object) } else { None }
    }
}
