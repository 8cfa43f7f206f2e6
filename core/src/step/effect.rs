//! What comes of a step.

use std::sync::Arc;

use super::input::Method;
use crate::api::LiveObject;
use crate::health::Finding;
use crate::manifest::{Digest, Masker, ObjectId};
use crate::status::{Kept, Problem};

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
    /// The server refused the dry run that would tell.
    Unverifiable {
        id: ObjectId,
        live: LiveObject,
        ignored: Vec<String>,
    },
    Surveyed {
        id: ObjectId,
        survey: DeleteCheck,
    },
    Diagnosed {
        id: ObjectId,
        live: LiveObject,
        finding: Finding,
    },
    Masker(Digest, Arc<Masker>),
    /// With the digest of packed manifests that cannot be read.
    ManifestsLost(Digest),
    TtlReleased(ObjectId),
    Unlabelled(ObjectId),
    /// With the count of changes that it held.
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
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub problem: Problem,
    /// It only defers the object.
    pub is_wait: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Drift {
    pub is_missing: bool,
    pub managers: Vec<String>,
    pub fields: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeleteCheck {
    /// Not there, or not the object that was recorded.
    Gone,
    Deletable,
    Held(Kept),
    /// The server refused the deletion.
    Refused(String),
}
