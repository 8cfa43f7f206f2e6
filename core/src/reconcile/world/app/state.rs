use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::lanes::{Lanes, Saving};
use super::memos::Memos;
use crate::manifest::{Digest, GroupKind, ObjectId};
use crate::record::{Content, Entry, Past, Record, moved_pins};
use crate::spec::{AppName, Settings};
use crate::status::{AppReport, PastRevision, Problem, State};
use crate::time::Instant;

/// What git asks of an app.
#[derive(Clone, Debug, Default)]
pub enum Desired {
    /// No commit has been read.
    #[default]
    Unknown,
    /// The app does not render. The digest is of what git has for it.
    Faulty(Box<Problem>, Digest),
    Content(Arc<Content>),
    Removed,
}

/// What git asks of an app, while a gate holds that back.
pub struct Withheld {
    pub desired: Desired,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Management {
    #[default]
    Managed,
    /// The app is outside `--app`, so it is only watched.
    Passive,
    /// `trueup forget` is releasing the app's objects without deleting them.
    Forgotten,
}

#[derive(Default)]
pub struct App {
    pub name: AppName,
    pub record: Record,
    /// What git asks, unless that is withheld.
    pub desired: Desired,
    pub(crate) withheld: Option<Box<Withheld>>,
    /// Settings from git that are not in the record yet.
    pub(crate) new_settings: Option<Box<Settings>>,
    /// When git or a request last changed what the app should be.
    pub(crate) changed_at: Timestamp,
    pub(crate) is_rendering: bool,
    pub(crate) management: Management,
    pub(crate) lanes: Lanes,
    pub(crate) saving: Saving,
    pub(crate) memos: Memos,
    pub(crate) status: Status,
}

/// What the last decision concluded.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// None for an app that has left git.
    pub report: Option<Arc<AppReport>>,
    /// The report was judged from all that is known now.
    pub is_judged: bool,
    /// The stored record accounts for what git asks.
    pub is_acknowledged: bool,
    /// Nothing more is expected of the app within its timeout.
    pub is_at_rest: bool,
    /// Some object that has left git is not yet deleted or listed as kept.
    pub is_pruning: bool,
    /// When an app that had been Healthy stopped being so.
    pub unwell_since: Option<Timestamp>,
    pub unjudged_since: Option<Instant>,
    /// Since when the app has waited only for a first status that may never come.
    pub awaiting_status_since: Option<Instant>,
    /// The positions in the current content of the objects that the next focused decision must look at. None unless the
    /// app had nothing to roll out or to prune, and waited for no other app.
    pub to_recheck: Option<Box<[usize]>>,
}

impl App {
    pub fn settings(&self) -> &Settings {
        self.new_settings.as_deref().unwrap_or(&self.record.settings)
    }

    pub fn desired_content(&self) -> Option<&Arc<Content>> {
        if let Desired::Content(content) = &self.desired { Some(content) } else { None }
    }

    /// The ServiceAccount that trueup impersonates to write the app's objects.
    pub fn account(&self) -> Option<ObjectId> {
        let (namespace, name) = self.settings().service_account.as_ref()?.split_once('/')?;
        Some(ObjectId::new(GroupKind::parse("ServiceAccount"), namespace, name))
    }

    /// The app's entry for the CRD of this kind.
    pub fn definition_of(&self, kind: &GroupKind) -> Option<&Entry> {
        let mut entries = self.desired_content().into_iter().chain(self.target()).flat_map(|content| &content.entries);
        entries.find(|entry| entry.definition().is_some_and(|definition| definition.kind == *kind))
    }

    /// Whether the app has left git, or `allowEmpty` has let it render nothing.
    pub fn is_leaving(&self) -> bool {
        self.is_removed() || self.target().is_some_and(|target| target.entries.is_empty())
    }

    pub fn is_passive(&self) -> bool {
        self.management == Management::Passive
    }

    pub fn has_lost(&self, content: &Content) -> bool {
        content.manifests.bytes.is_none() && self.memos.lost_manifests.contains(&content.manifests.digest)
    }

    pub fn is_removed(&self) -> bool {
        match self.desired {
            Desired::Removed => true,
            Desired::Unknown => self.record.has_left_git,
            _ => false,
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.record.controls.is_suspended() || self.settings().suspend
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
            Desired::Faulty(..) => false,
            Desired::Unknown | Desired::Removed => true,
        }
    }

    /// Whether the rollback is all applied, hooks included. False if it is stuck or has ended, and None while under
    /// way.
    pub fn rollback_outcome(&self) -> Option<bool> {
        let record = &self.record;
        let is_stuck = record.obstacle.as_ref().is_some_and(|obstacle| obstacle.state != State::Progressing);
        let Some(rollback) = record.rollback.as_ref().filter(|_| !is_stuck) else { return Some(false) };
        // A rollback applies no Job.
        let applied = rollback.to.lasting().filter(|(_, entry)| !entry.id.is(GroupKind::JOB));
        let mut items = applied.filter_map(|(_, entry)| record.inventory.get(&entry.id));
        let has_run_hooks = record.hook_run.is_none() && record.released == rollback.to.release();
        (record.is_rolled_back() && has_run_hooks && items.all(|item| item.applied.is_some())).then_some(true)
    }

    pub fn history(&self) -> Vec<PastRevision> {
        let history = &self.record.history;
        let shown = |(index, past): (usize, &Past)| PastRevision {
            revision: past.content.revision.clone(),
            healthy_at: past.healthy_at,
            live: self.is_current(&past.content),
            sources: past.content.sources(),
            moved: history
                .get(index + 1)
                .map(|earlier| moved_pins(&earlier.content, &past.content))
                .unwrap_or_default(),
            approval: past.approval.as_deref().cloned(),
        };
        history.iter().enumerate().map(shown).collect()
    }

    pub fn state(&self) -> Option<State> {
        self.status.report.as_ref().map(|report| report.state)
    }

    /// Whether the app is Healthy with nothing to do, to report as kept or to save, so that sweeps may skip it.
    pub(crate) fn is_idle(&self) -> bool {
        let is_settled = self.status.is_acknowledged && self.status.is_at_rest && self.record.is_proven;
        is_settled
            && self.is_healthy_and_current()
            && !self.is_passive()
            && !self.has_change()
            && self.record.inventory.values().all(|item| item.kept.is_none())
    }

    /// A digest that changes when the app's target or settings call for other watches.
    pub(crate) fn watched(&self) -> Digest {
        let entries = self.target().into_iter().flat_map(|content| &content.entries);
        let kinds: BTreeSet<_> = entries.map(|entry| (&entry.id.kind, &*entry.version)).collect();
        Digest::of(&(kinds, &self.settings().expect, &self.settings().namespace))
    }

    /// Healthy, with no change to come.
    pub fn is_healthy_and_current(&self) -> bool {
        self.status.is_judged
            && !self.is_rendering
            && self.state() == Some(State::Healthy)
            && (self.is_passive() || self.is_up_to_date() && self.withheld.is_none())
    }

    /// Whether the app's own change waits at a gate, while what is live is healthy.
    pub fn is_held_and_healthy(&self) -> bool {
        self.status.is_judged && !self.is_rendering && self.state() == Some(State::Held) && !self.awaits_install()
    }
}
