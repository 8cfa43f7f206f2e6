use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::ties::ObjectRelation;
use super::{DeleteCheck, Drift, Passed, Refusal};
use crate::health::Finding;
use crate::manifest::{Digest, Masker, ObjectId};
use crate::record::{Content, Past, Record};
use crate::spec::{AppName, Settings};
use crate::status::{AppReport, PastRevision, Problem, State};

/// What git asks of an app.
#[derive(Clone, Debug, Default)]
pub enum Desired {
    /// No commit has been read.
    #[default]
    Unknown,
    Faulty(Box<Problem>),
    Content(Arc<Content>),
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Change,
    Diagnose,
}

/// An app's record, and what this process has learnt beside it.
#[derive(Default)]
pub struct App {
    pub name: AppName,
    pub record: Record,
    pub desired: Desired,
    /// From git, until the record takes them.
    pub(super) new_settings: Option<Box<Settings>>,
    pub changed_at: Timestamp,
    pub is_rendering: bool,
    /// Only watched: it is outside `--app`.
    pub is_passive: bool,
    pub is_busy: bool,
    pub is_inquiring: bool,
    pub is_forgotten: bool,
    pub saving: Saving,
    pub lost_manifests: Vec<Digest>,
    pub(super) setback: Option<Box<TransientError>>,
    /// By the entry's digest.
    pub(super) checks: HashMap<Digest, Check>,
    pub(super) drifts: HashMap<ObjectId, DriftMemo>,
    pub(super) surveys: HashMap<ObjectId, SurveyMemo>,
    pub(super) diagnoses: HashMap<ObjectId, Diagnosis>,
    pub(super) masker: Option<(Digest, Arc<Masker>)>,
    /// Objects that `prune --yes` has released, each with the reason that was listed. It waives no other.
    pub(super) confirmed: HashMap<ObjectId, &'static str>,
    pub(super) ties: Vec<(ObjectId, ObjectRelation)>,
    /// When an app that had been Healthy stopped being so.
    pub(super) unwell_since: Option<Timestamp>,
    pub report: Option<Arc<AppReport>>,
    /// `report` was judged from all that is known now.
    pub is_judged: bool,
    /// The record accounts for the wish.
    pub is_acknowledged: bool,
    /// Nothing more is expected of it within its timeout.
    pub is_at_rest: bool,
}

/// Counts changes to the record, so that one made during a save is not taken for saved.
#[derive(Default)]
pub struct Saving {
    pub changes: u64,
    saved: u64,
    urgent: u64,
    pub(super) since: Timestamp,
}

impl Saving {
    pub fn touch(&mut self, is_urgent: bool, now: Timestamp) {
        if self.is_clean() {
            self.since = now;
        }
        self.changes += 1;
        if is_urgent {
            self.urgent = self.changes;
        }
    }

    pub fn done(&mut self, changes: u64) {
        self.saved = changes;
    }

    pub fn is_clean(&self) -> bool {
        self.saved == self.changes
    }

    pub fn is_urgent(&self) -> bool {
        self.saved < self.urgent
    }
}

pub struct TransientError {
    pub problem: Problem,
    pub at: Timestamp,
    pub count: u32,
}

pub struct Check {
    pub result: Result<Passed, Refusal>,
    pub at: Timestamp,
    /// The world's at that time.
    pub epoch: u64,
    pub failures: u32,
}

#[derive(Default)]
pub struct DriftMemo {
    /// Drift that was left in place, and the fingerprint that it was seen at.
    pub seen: Option<(Option<Digest>, Drift)>,
    pub is_unverifiable: bool,
    /// Repairs in a row after the same managers.
    pub repairs: u32,
    pub managers: Vec<String>,
    pub repaired_at: Timestamp,
}

pub struct SurveyMemo {
    pub survey: DeleteCheck,
    pub at: Timestamp,
    pub deletions: u64,
    /// How many surveys before this one found the same.
    pub repeats: u32,
    /// The object's resourceVersion at that time.
    pub version: Option<u64>,
}

pub struct Diagnosis {
    pub finding: Finding,
    pub at: Timestamp,
    pub uid: Box<str>,
    pub version: u64,
    pub generation: i64,
    pub rounds: u32,
    /// One of its pods has changed since the look began.
    pub is_cued: bool,
}

impl App {
    pub fn settings(&self) -> &Settings {
        self.new_settings.as_deref().unwrap_or(&self.record.settings)
    }

    pub fn desired_content(&self) -> Option<&Arc<Content>> {
        if let Desired::Content(content) = &self.desired { Some(content) } else { None }
    }

    pub fn is_saving(&self) -> bool {
        self.is_busy
    }

    pub fn has_lost(&self, content: &Content) -> bool {
        content.manifests.bytes.is_none() && self.lost_manifests.contains(&content.manifests.digest)
    }

    pub fn is_removed(&self) -> bool {
        match self.desired {
            Desired::Removed => true,
            Desired::Unknown => self.record.has_left_git,
            _ => false,
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.record.is_suspended || self.settings().suspend
    }

    /// What should be live.
    pub fn target(&self) -> Option<&Arc<Content>> {
        let rolled_back = self.record.rollback.as_ref().map(|rollback| &rollback.to);
        rolled_back.or(self.desired_content()).or(self.record.current.as_ref()).filter(|_| !self.is_removed())
    }

    pub fn is_current(&self, content: &Content) -> bool {
        self.record.current.as_ref().is_some_and(|current| current.digest == content.digest)
    }

    /// What git asks for is what the record has as live.
    pub fn is_up_to_date(&self) -> bool {
        match &self.desired {
            Desired::Content(content) => self.is_current(content) && self.record.rollback.is_none(),
            Desired::Faulty(_) => false,
            Desired::Unknown | Desired::Removed => true,
        }
    }

    /// Whether the revision that it is rolled back to is all applied, hooks included. None while that is under way.
    pub fn rollback_outcome(&self) -> Option<bool> {
        let record = &self.record;
        let is_stuck = record.obstacle.as_ref().is_some_and(|obstacle| obstacle.state != State::Progressing);
        let Some(rollback) = record.rollback.as_ref().filter(|_| !is_stuck) else { return Some(false) };
        let mut items = rollback.to.lasting().filter_map(|(_, entry)| record.inventory.get(&entry.id));
        let has_run_hooks = record.hook_run.is_none() && record.released == rollback.to.release();
        (self.is_current(&rollback.to) && has_run_hooks && items.all(|item| item.applied.is_some())).then_some(true)
    }

    pub fn history(&self) -> Vec<PastRevision> {
        let shown = |past: &Past| PastRevision {
            revision: past.content.revision.clone(),
            healthy_at: past.healthy_at,
            live: self.is_current(&past.content),
            sources: past.content.sources(),
        };
        self.record.history.iter().map(shown).collect()
    }

    pub fn state(&self) -> Option<State> {
        self.report.as_ref().map(|report| report.state)
    }

    /// Healthy, with no change to come.
    pub fn is_dependable(&self) -> bool {
        self.is_judged
            && !self.is_rendering
            && self.state() == Some(State::Healthy)
            && (self.is_passive || self.is_up_to_date())
    }
}
