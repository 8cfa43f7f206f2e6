use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use litemap::LiteMap;

use super::controls::Controls;
use super::gates::{Soak, Stamp, Waiting};
use super::{Content, Entry, HookEvent, HookPhase};
use crate::manifest::{Digest, GroupKind, ObjectId};
use crate::spec::{AppName, Settings};
use crate::status::{Attribution, Kept, KeptObject, Problem, State, list, short_revision};

/// All that is remembered of an app.
///
/// Most apps are small, and a `BTreeMap` makes room for eleven entries at once, so `LiteMap` is used where there are
/// always a few.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub settings: Settings,
    /// The content that is live, or is being applied.
    pub current: Option<Arc<Content>>,
    /// The content whose pre hooks have begun. Rendering it again could give other random values.
    pub next: Option<Arc<Content>>,
    pub applied_at: Option<Timestamp>,
    /// Whether `current` has been Healthy since it was applied.
    pub is_proven: bool,
    /// Healthy revisions, newest first.
    pub history: Vec<Past>,
    /// Every object that trueup may have written for this app. Nothing else is ever deleted.
    pub inventory: LiteMap<ObjectId, Item>,
    /// The highest wave of `current` that is open, until all have had their turn.
    pub wave: Option<i32>,
    /// Content that was never Healthy, and whose objects are still live because their next wave is not open.
    pub superseded: Vec<Arc<Content>>,
    pub hook_run: Option<HookRun>,
    /// Of the `failure` hooks, which run beside a rollback.
    pub failure_run: Option<Box<HookRun>>,
    /// The chart release whose hooks have all run.
    pub released: Option<Digest>,
    /// What last blocked the app. It is stored for readers that have no repository.
    pub obstacle: Option<Obstacle>,
    /// The warnings that the API server gave for each object.
    pub warnings: BTreeMap<ObjectId, Vec<String>>,
    pub controls: Controls,
    pub rollback: Option<Rollback>,
    pub has_left_git: bool,
    /// This record replaces one that could not be read.
    pub was_damaged: bool,
    /// The current content was proved under the app's earlier name.
    pub was_renamed: bool,
    /// A rollback made the content current, and git has not asked for it since. So its Jobs are not due.
    pub was_restored: bool,
    pub waiting: Option<Box<Waiting>>,
    /// What a `resume` would apply, if git has moved on. It is stored only to be shown on any replica.
    pub deferred: Option<Arc<Content>>,
    /// Who let the last change through, if it was approved.
    pub approval: Option<Box<Attribution>>,
    /// The pins of the last change that no earlier cluster had tried, as sentences.
    pub untried: Box<[String]>,
    /// Names what git asked for before a change whose settings are in force, and whose content has not begun.
    pub before_change: Option<Digest>,
    pub soak: Soak,
    /// When a proven app stopped being Healthy. It is recorded only once the app is Degraded.
    pub unwell_since: Option<Timestamp>,
    /// When it last came into line with git.
    pub settled: Option<Box<Stamp>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Past {
    pub content: Arc<Content>,
    pub healthy_at: Timestamp,
    pub approval: Option<Box<Attribution>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item {
    /// None until the server has answered an apply.
    pub uid: Option<String>,
    /// The digest of the entry that is live. None while a write is intended.
    pub applied: Option<Digest>,
    pub fingerprint: Digest,
    /// `LiveObject::rewrite_check` of the object that was checked.
    pub rewrite_check: Option<u64>,
    pub outcome: Option<Outcome>,
    /// A Job's `ttlSecondsAfterFinished`, which is set only once `outcome` is stored.
    pub withheld_ttl: Option<i64>,
    /// Why the object is still in the cluster, if it has left git.
    pub kept: Option<Kept>,
    /// Further reasons, which a process with no repository could not work out for itself.
    pub also_kept: Box<[Kept]>,
    /// The reasons to keep the object that a person waived with `prune --yes`.
    pub waived: Box<[String]>,
}

impl Item {
    /// Every reason for which the object is kept. The first is the one that is shown.
    pub fn reasons_kept(&self) -> impl Iterator<Item = &Kept> {
        self.kept.iter().chain(&self.also_kept)
    }

    /// How reports list the object, if it is kept.
    pub fn as_kept(&self, app: &AppName, id: &ObjectId) -> Option<KeptObject> {
        Some(KeptObject { uid: self.uid.clone(), ..KeptObject::new(app, id, self.kept.as_ref()?) })
    }

    /// An outcome counts too, because a hook may have run and then been deleted.
    pub fn is_written(&self) -> bool {
        self.uid.is_some() || self.outcome.is_some()
    }

    /// Whether both items are of one run of a Job, and only `other` says how it ended.
    pub fn lacks_outcome_of(&self, other: &Self) -> bool {
        let is_same_run = self.uid.is_some() && (&self.uid, self.applied) == (&other.uid, other.applied);
        is_same_run && self.outcome.is_none() && other.outcome.is_some()
    }
}

/// How a Job or a Pod ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Succeeded,
    Failed { problem: Box<Problem>, expires: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub struct HookRun {
    pub release: Digest,
    pub event: HookEvent,
    pub phase: HookPhase,
    /// The start time distinguishes this run's hook objects from those of an earlier run.
    pub started: Timestamp,
    /// When one of its hooks last succeeded.
    pub advanced: Option<Timestamp>,
}

impl HookRun {
    pub fn new(release: Digest, event: HookEvent, phase: HookPhase, started: Timestamp) -> Self {
        Self { release, event, phase, started, advanced: None }
    }

    /// From when the timeout counts. As in Helm, each hook has all of it.
    pub fn waiting_since(&self) -> Timestamp {
        self.advanced.unwrap_or(self.started)
    }

    /// A digest that identifies the object which this run, in its current phase, makes from a hook's entry.
    ///
    /// The mark is stored in the inventory, so what is hashed must never change.
    pub fn mark(&self, entry_digest: Digest) -> Digest {
        let phase = match self.phase {
            HookPhase::Pre => "pre",
            HookPhase::During => "during",
            HookPhase::Post if self.event == HookEvent::Failure => "failure",
            HookPhase::Post => "post",
        };
        Digest::of(&(self.started, phase, entry_digest))
    }

    /// Whether this run made the item's object from the hook's entry.
    pub fn has_started(&self, entry_digest: Digest, item: &Item) -> bool {
        item.applied == Some(self.mark(entry_digest))
    }
}

/// Why an app's desired content is not fully applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub state: State,
    pub problem: Problem,
    /// Retrying will not help.
    pub is_final: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollback {
    pub to: Arc<Content>,
    pub from: Arc<Content>,
    /// The failure behind an automatic rollback.
    pub cause: Option<Problem>,
}

impl Record {
    pub fn contents(&self) -> impl Iterator<Item = &Arc<Content>> {
        self.begun_contents().chain(self.waiting_content())
    }

    pub fn waiting_content(&self) -> Option<&Arc<Content>> {
        self.waiting.as_ref()?.content.as_ref()
    }

    /// Those whose rollout has begun at some time.
    pub fn begun_contents(&self) -> impl Iterator<Item = &Arc<Content>> {
        let rollback = self.rollback.iter().flat_map(|rollback| [&rollback.from, &rollback.to]);
        let earlier = self.superseded.iter().chain(self.history.iter().map(|past| &past.content));
        self.current.iter().chain(&self.next).chain(rollback).chain(earlier)
    }

    pub fn contents_mut(&mut self) -> impl Iterator<Item = &mut Arc<Content>> {
        let rollback = self.rollback.iter_mut().flat_map(|rollback| [&mut rollback.from, &mut rollback.to]);
        self.current
            .iter_mut()
            .chain(&mut self.next)
            .chain(rollback)
            .chain(&mut self.superseded)
            .chain(self.history.iter_mut().map(|past| &mut past.content))
            .chain(self.waiting.iter_mut().flat_map(|waiting| &mut waiting.content))
            .chain(&mut self.deferred)
    }

    /// The run of the `failure` hooks, and the content that has failed.
    pub fn failure(&self) -> Option<(&HookRun, &Arc<Content>)> {
        let run = self.failure_run.as_deref()?;
        Some((run, self.contents().find(|content| content.digest == run.release)?))
    }

    /// Whether `entry` of the current content is in a wave that is not open yet.
    pub fn awaits_wave(&self, entry: &Entry) -> bool {
        self.wave.zip(entry.wave()).is_some_and(|(open, own)| own > open)
    }

    /// Whether what git asked for is all live and has been Healthy, with nothing else under way.
    pub fn is_settled(&self) -> bool {
        let is_pending = self.waiting.is_some() || self.obstacle.is_some() || self.next.is_some();
        self.is_proven && !is_pending && self.rollback.is_none() && !self.has_left_git
    }

    /// Since when the current content has been Healthy, or at least not Degraded.
    pub fn healthy_since(&self) -> Option<Timestamp> {
        let current = self.current.as_ref().filter(|_| self.is_proven)?;
        match self.soak {
            Soak::Unbroken => {
                self.history.iter().find(|past| past.content.digest == current.digest).map(|past| past.healthy_at)
            }
            Soak::Broken => None,
            Soak::Since(at) => Some(at),
        }
    }

    /// The newest content that git asked for, of those that have begun.
    pub fn last_desired(&self) -> Option<&Arc<Content>> {
        self.rollback.as_ref().map(|rollback| &rollback.from).or(self.next.as_ref()).or(self.current.as_ref())
    }

    /// Whether the app's own hooks have run for this content already, under another tool or another name.
    pub fn inherits_hooks(&self, content: &Content) -> bool {
        content.adoption.is_some()
            || self.was_renamed && self.current.as_ref().is_some_and(|it| it.digest == content.digest)
    }

    /// What is applied once a suspension or a rollback has ended.
    pub fn resumed(&self) -> Option<&Arc<Content>> {
        self.deferred.as_ref().or(self.last_desired())
    }

    /// The Healthy revision that starts with `to`, or else the previous one. The error's subject is the app.
    pub fn to_restore(&self, to: Option<&str>) -> Result<&Past, String> {
        let Some(to) = to else { return self.previous().ok_or("has no earlier Healthy revision to restore".into()) };
        let known = || list(self.history.iter().map(|past| short_revision(&past.content.revision)));
        let found = self.history.iter().find(|past| to.len() >= 4 && past.content.revision.starts_with(to));
        found.ok_or_else(|| format!("has no Healthy revision {to}; it has: {}", known()))
    }

    /// The Healthy revision before the live one.
    pub fn previous(&self) -> Option<&Past> {
        let live = self.current.as_ref()?.digest;
        let position = self
            .history
            .iter()
            .position(|past| past.content.digest == live)
            .filter(|_| self.is_proven || self.rollback.is_some());
        self.history[position.unwrap_or(0)..].iter().find(|past| past.content.digest != live)
    }

    /// Whether the app has left git together with all others, so that its objects wait for a person.
    pub fn is_abandoned(&self) -> bool {
        let mut reasons = self.inventory.values().flat_map(Item::reasons_kept);
        self.has_left_git && reasons.any(|kept| *kept == Kept::NoAppRemains)
    }

    /// Whether a rollback is in force, and its revision is the current one.
    pub fn is_rolled_back(&self) -> bool {
        self.rollback.as_ref().zip(self.current.as_ref()).is_some_and(|(it, current)| it.to.digest == current.digest)
    }
}

/// What is remembered of the installation as a whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterRecord {
    pub cluster: String,
    pub repository: Option<String>,
    /// The newest commit that every app's record accounts for.
    pub revision: Option<String>,
    /// The newest commit that has proved itself here.
    pub proved: Option<String>,
    /// Apps that have changed since `proved`.
    pub unproved: BTreeSet<AppName>,
    /// A commit that `trueup promote` let past `after`.
    pub promoted: Option<String>,
    pub controls: Controls,
    /// The last commits that every app has accounted for, newest first. A tenant's are under its generator's name, and
    /// the platform's under the empty one.
    pub accounted: BTreeMap<AppName, Vec<Stamp>>,
    /// Apps that left git together with every other recorded app.
    pub abandoned: BTreeSet<AppName>,
    /// Why a newer commit is not in force.
    pub notes: Vec<String>,
    /// The kinds that trueup has written here. They stay watched, so that a write which lands late is seen.
    pub written_kinds: BTreeSet<GroupKind>,
    /// Live objects that trueup applied and that no record lists.
    pub untracked: BTreeSet<ObjectId>,
    /// The apps that do not render.
    pub faults: BTreeMap<AppName, RenderFault>,
    /// Kinds whose CRD allows a status, and whose objects were given none in time.
    pub silent_kinds: BTreeSet<GroupKind>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RenderFault {
    /// The digest of what git has for the app.
    pub inputs: Digest,
    /// The objects that had left other apps when those inputs changed, so that they may have moved to this one.
    pub departures: BTreeSet<ObjectId>,
}
