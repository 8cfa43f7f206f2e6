//! What steps have found out about an app's objects. None of it is stored, as all of it can be found again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::api::LiveObject;
use crate::health::Finding;
use crate::manifest::{Digest, Masker, ObjectId};
use crate::status::{Problem, Reason};
use crate::step::{DeleteCheck, Drift, Passed, Refusal};
use crate::time::{Instant, Now, backoff};

/// Repairs further apart than this are not one loop.
const REPAIR_LOOP_GAP: Duration = Duration::from_secs(30);
const REPAIRS_IN_A_LOOP: u32 = 4;

#[derive(Default)]
pub struct Memos {
    /// The results of dry runs, by the entry's digest.
    pub checks: HashMap<Digest, Check>,
    /// Every object that a refusal in `checks` has waited for. It saves scanning `checks` for each object of a large
    /// app.
    pub once_awaited: BTreeSet<ObjectId>,
    pub drifts: HashMap<ObjectId, DriftMemo>,
    pub deletions: HashMap<ObjectId, DeleteMemo>,
    pub diagnoses: HashMap<ObjectId, Diagnosis>,
    /// The masker of the app's secrets, with the digest of the content that it was made for.
    pub masker: Option<(Digest, Arc<Masker>)>,
    /// The digests of packed manifests that cannot be read.
    pub lost_manifests: Vec<Digest>,
    /// When objects that stood in the way of others were changed or deleted.
    pub cleared: BTreeMap<ObjectId, Instant>,
}

impl Memos {
    pub fn foundation_awaits_removal(&self) -> bool {
        let mut refusals = self.checks.values().filter_map(|check| check.result.as_ref().err());
        !self.once_awaited.is_empty()
            && refusals.any(|refusal| {
                let Problem { reason, object, .. } = &refusal.problem;
                !refusal.awaited().is_empty()
                    && *reason == Reason::Rejected
                    && object.as_ref().is_some_and(|id| id.kind.is_foundation())
            })
    }

    /// Whether another object of the app was refused because of this one, and waits for it to change or go.
    pub fn is_awaited(&self, id: &ObjectId) -> bool {
        self.once_awaited.contains(id)
            && self
                .checks
                .values()
                .any(|check| check.result.as_ref().is_err_and(|refusal| refusal.awaited().contains(id)))
    }
}

/// The result of a dry run, or a refused write.
pub struct Check {
    pub result: Result<Passed, Refusal>,
    pub at: Instant,
    /// The world's count of writes at that time.
    pub writes: u64,
    pub failures: u32,
}

#[derive(Default)]
pub struct DriftMemo {
    /// Drift that was left in place, and the fingerprint that it was seen at.
    pub seen: Option<(Option<Digest>, Drift)>,
    pub is_unverifiable: bool,
    /// How many repairs in a row have undone changes by the same field managers.
    pub repairs: u32,
    pub managers: Vec<String>,
    pub repaired_at: Instant,
    /// When the object was last polled because no watch covers it.
    pub polled_at: Option<Instant>,
}

impl DriftMemo {
    pub fn note_repair(&mut self, managers: Vec<String>, now: Instant) {
        let goes_on =
            self.managers == managers && now.since(self.repaired_at) < REPAIR_LOOP_GAP + repair_backoff(self.repairs);
        (self.repairs, self.managers, self.repaired_at) = (if goes_on { self.repairs + 1 } else { 1 }, managers, now);
    }
}

/// Whether so many repairs in a row mean that another writer keeps undoing them.
pub fn is_repair_loop(repairs: u32) -> bool {
    repairs >= REPAIRS_IN_A_LOOP
}

pub fn repair_backoff(repairs: u32) -> Duration {
    let rounds = (repairs + 1).saturating_sub(REPAIRS_IN_A_LOOP);
    if rounds == 0 { Duration::ZERO } else { backoff(Duration::from_secs(5), rounds, Duration::from_secs(300)) }
}

/// The fingerprint as the inventory stores it. It holds only while the same fields are ignored.
pub fn stored_fingerprint(live: &LiveObject, ignored: &[String]) -> Digest {
    if ignored.is_empty() { live.fingerprint } else { Digest::of(&(live.fingerprint, ignored)) }
}

pub struct DeleteMemo {
    pub check: DeleteCheck,
    pub at: Now,
    /// The world's count of deletions at that time.
    pub deletions: u64,
    /// How many checks in a row have found the object terminating.
    pub times_terminating: u32,
    /// The resourceVersion that the watch had shown at that time.
    pub version: Option<u64>,
}

pub struct Diagnosis {
    pub finding: Finding,
    pub at: Now,
    pub uid: Box<str>,
    pub version: u64,
    pub generation: i64,
    pub rounds: u32,
    /// One of the workload's pods has changed since the diagnosis began.
    pub is_outdated: bool,
}
