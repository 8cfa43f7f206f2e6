//! A summary of each live object, and how far it can be trusted.
//!
//! Watches and replies arrive in any order, so the higher resourceVersion usually wins. But a restore from a backup
//! takes versions back. So a read that began after something was learnt replaces it, whatever the versions say.

use std::collections::{BTreeSet, HashMap};

use crate::api::LiveObject;
use crate::health::StatusHint;
use crate::manifest::{GroupKind, ObjectId};
use crate::time::Instant;

/// A logical clock that orders the starts of watches and steps, and the observations between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(u64);

/// How well a kind's objects are known. A kind with no state has not been listed yet.
#[derive(Clone, Debug, PartialEq)]
pub enum WatchState {
    Current,
    /// The kind's watch has broken, so what is known may be out of date.
    Relisting,
    Forbidden(String),
    Failed(String),
}

pub enum Observation {
    Present(Box<LiveObject>),
    /// The object is missing, at this resourceVersion if that is known.
    Absent(Option<u64>),
}

#[derive(Clone, Copy)]
pub enum Source {
    Watch,
    /// A step that began at this tick.
    Step(Tick),
    /// A step that began at this tick, and has applied the object or found it free of drift.
    Check(Tick),
}

struct Entry {
    /// None for an object that has gone, so that a late reply cannot bring it back.
    object: Option<Box<LiveObject>>,
    version: u64,
    learnt: Tick,
    /// The object has changed in a way that its fingerprint may not show.
    is_suspect: bool,
}

#[derive(Default)]
pub struct LiveCache {
    objects: HashMap<ObjectId, Entry>,
    states: HashMap<GroupKind, WatchState>,
    watch_starts: HashMap<GroupKind, Tick>,
    clock: Tick,
    pub hints: HashMap<GroupKind, StatusHint>,
    /// Objects that apps `expect`, once they have been looked for.
    pub expected: HashMap<ObjectId, Option<LiveObject>>,
    pub crd_changes: HashMap<ObjectId, Instant>,
}

impl LiveCache {
    pub fn get(&self, id: &ObjectId) -> Option<&LiveObject> {
        self.objects.get(id)?.object.as_deref()
    }

    pub fn is_suspect(&self, id: &ObjectId) -> bool {
        self.objects.get(id).is_some_and(|entry| entry.is_suspect)
    }

    pub fn state(&self, kind: &GroupKind) -> Option<&WatchState> {
        self.states.get(kind)
    }

    pub fn is_current(&self, kind: &GroupKind) -> bool {
        self.state(kind) == Some(&WatchState::Current)
    }

    pub fn is_listing(&self, kind: &GroupKind) -> bool {
        matches!(self.state(kind), None | Some(WatchState::Relisting))
    }

    /// Sets the state of a kind's watch, and says whether it changed.
    pub fn set_state(&mut self, kind: &GroupKind, state: Option<WatchState>) -> bool {
        let old = match state.clone() {
            Some(state) => self.states.insert(kind.clone(), state),
            None => self.states.remove(kind),
        };
        old != state
    }

    pub fn tick(&mut self) -> Tick {
        self.clock.0 += 1;
        self.clock
    }

    pub fn begin_watch(&mut self, kind: &GroupKind) {
        let tick = self.tick();
        self.watch_starts.insert(kind.clone(), tick);
    }

    /// The known objects of a kind that a list lacks.
    pub fn unlisted(&self, kind: &GroupKind, listed: &BTreeSet<ObjectId>) -> BTreeSet<ObjectId> {
        let known = self.objects.iter().filter(|(id, entry)| id.kind == *kind && entry.object.is_some());
        known.map(|(id, _)| id).filter(|id| !listed.contains(id)).cloned().collect()
    }

    /// Gives what was known before, or None if the observation is outdated.
    pub fn put(&mut self, id: &ObjectId, seen: Observation, source: Source) -> Option<Option<Box<LiveObject>>> {
        let watch_start = self.watch_starts.get(&id.kind).copied().unwrap_or_default();
        let began = match source {
            Source::Watch => watch_start,
            // A step that began before the current watch may have read from before a restore, so the new list is
            // trusted.
            Source::Step(began) | Source::Check(began) if began < watch_start => return None,
            Source::Step(began) | Source::Check(began) => began,
        };
        let (version, object) = match seen {
            Observation::Present(object) => (Some(object.version), Some(object)),
            Observation::Absent(version) => (version, None),
        };
        let (is_check, mut is_suspect, mut known_version) = (matches!(source, Source::Check(_)), false, 0);
        if let Some(known) = self.objects.get_mut(id) {
            let both = known.object.as_deref().zip(object.as_deref());
            let alike = both.filter(|(old, new)| old.fingerprint == new.fingerprint);
            if began <= known.learnt && version.is_none_or(|version| version < known.version) {
                let may_differ = |(old, new): (&LiveObject, &LiveObject)| {
                    old.may_hide_rewrite || old.own_metadata != new.own_metadata
                };
                known.is_suspect |= is_check && alike.is_some_and(may_differ);
                return None;
            }
            let has_changed = |(old, new): (&LiveObject, &LiveObject)| {
                known.is_suspect
                    || old.own_metadata != new.own_metadata
                    || new.version < old.version
                    || new.version > old.version && new.may_hide_rewrite
            };
            (is_suspect, known_version) = (!is_check && alike.is_some_and(has_changed), known.version);
        }
        let entry = Entry { object, version: version.unwrap_or(known_version), learnt: self.clock, is_suspect };
        Some(self.objects.insert(id.clone(), entry).and_then(|old| old.object))
    }

    /// Drops the tombstone of a deleted object. No step may be working on it, or a late reply could bring it back.
    pub fn forget_if_gone(&mut self, id: &ObjectId) {
        if self.objects.get(id).is_some_and(|entry| entry.object.is_none()) {
            self.objects.remove(id);
        }
    }

    /// Marks an object as no longer ours, unless its watch restarted after the step `began` and so knows better.
    pub fn disown(&mut self, id: &ObjectId, began: Tick) {
        if self.watch_starts.get(&id.kind).is_none_or(|start| *start < began)
            && let Some(object) = self.objects.get_mut(id).and_then(|entry| entry.object.as_mut())
        {
            object.is_ours = false;
        }
    }

    /// Forgets the kinds that are no longer served. The objects of a kind that `may_return` are kept.
    pub fn retain_kinds(&mut self, is_served: impl Fn(&GroupKind) -> bool, may_return: impl Fn(&GroupKind) -> bool) {
        self.states.retain(|kind, _| is_served(kind));
        self.objects.retain(|id, _| is_served(&id.kind) || may_return(&id.kind));
    }
}
