//! One app as a decision sees it: read-only, and noting when it must be looked at again.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::world::{App, Desired, Extent, Management, ObjectRelation, Role, WatchState, World};
use crate::health::{is_builtin, later};
use crate::manifest::workload::REPLICAS;
use crate::manifest::{GroupKind, Masker, ObjectId};
use crate::record::{self, Content, Entry};
use crate::status::{Problem, Reason};
use crate::step::{BATCH, Batch, Method, ObjectTask, Refusal, Scaling};
use crate::time::{Instant, Now, backoff};

/// For this long after a commit, another app's write is a reason to try a refused object again.
const EAGER_RETRY_WINDOW: Duration = Duration::from_secs(120);

/// What makes an app be decided again, besides a change to its own objects.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Triggers {
    pub wake_at: Option<Instant>,
    /// The app waits for something outside itself, so any change in another app is a reason to decide again.
    pub requeues_on_other_apps: bool,
    pub wants_distribution: bool,
    /// Some work is due soon enough that a one-shot run should wait for it.
    has_work_due: bool,
    /// Text from the cluster cannot be shown until the app's secrets have been read.
    wants_masker: bool,
}

pub struct AppView<'a> {
    pub world: &'a World,
    pub app: &'a App,
    pub now: Now,
    /// The positions in the current content of the only objects that need a look. None for all.
    pub focus: Option<Vec<usize>>,
    triggers: Cell<Triggers>,
    triggers_noted: Cell<usize>,
}

/// Methods that note when the app must be decided again.
impl<'a> AppView<'a> {
    pub fn new(world: &'a World, app: &'a App, now: Now) -> Self {
        Self { world, app, now, focus: None, triggers: Cell::default(), triggers_noted: Cell::default() }
    }

    /// Narrows the view to the changed objects and the last decision's to_recheck ones, if only live objects have
    /// changed.
    pub fn focused(self, extent: &Extent) -> Self {
        let (Extent::Objects(changed), Some(to_recheck), Some(current)) =
            (extent, &self.app.status.to_recheck, &self.app.record.current)
        else {
            return self;
        };
        let is_known =
            |id: &&ObjectId| to_recheck.iter().any(|index| current.entries.get(*index).is_some_and(|it| it.id == **id));
        let mut focus = to_recheck.to_vec();
        for id in changed.iter().filter(|id| !is_known(id)) {
            // A hook may have the name of an object that lasts.
            let named = current.entries.iter().enumerate().filter(|(_, it)| it.id == *id);
            focus.extend(named.map(|(index, _)| index));
        }
        focus.sort_unstable();
        Self { focus: Some(focus), ..self }
    }

    pub fn triggers(&self) -> Triggers {
        self.triggers.get()
    }

    pub fn triggers_noted(&self) -> usize {
        self.triggers_noted.get()
    }

    fn trigger(&self, change: impl FnOnce(Triggers) -> Triggers) {
        self.triggers.update(change);
        self.triggers_noted.update(|count| count + 1);
    }

    fn is_due(&self, at: Instant) -> bool {
        if self.now.monotonic < at {
            self.trigger(|it| Triggers { wake_at: Some(it.wake_at.map_or(at, |other| other.min(at))), ..it });
        }
        self.now.monotonic >= at
    }

    /// If `time` has not come, the app is woken then.
    pub fn has_come(&self, time: Timestamp) -> bool {
        time != Timestamp::MAX && self.is_due(self.now.instant_of(time))
    }

    /// If `delay` has not passed since `start`, the app is woken when it has.
    pub fn has_passed(&self, start: Instant, delay: Duration) -> bool {
        self.is_due(start + delay)
    }

    pub fn requeue_on_other_apps(&self) {
        self.trigger(|it| Triggers { requeues_on_other_apps: true, ..it });
    }

    pub fn want_distribution(&self) {
        self.trigger(|it| Triggers { wants_distribution: true, ..it });
    }

    pub fn mark_work_due(&self) {
        self.trigger(|it| Triggers { has_work_due: true, ..it });
    }

    pub fn has_work_due(&self) -> bool {
        self.triggers.get().has_work_due
    }

    pub fn wants_masker(&self) -> bool {
        self.triggers.get().wants_masker
    }
}

/// Questions about the app as a whole.
impl<'a> AppView<'a> {
    pub fn is_writer(&self) -> bool {
        self.world.role == Role::Writer && !self.app.is_passive()
    }

    pub fn is_suspended(&self) -> bool {
        self.app.is_suspended() || self.world.cluster.controls.is_suspended()
    }

    /// Whether some app that may declare or give up this app's objects is being rendered.
    pub fn awaits_renders(&self) -> bool {
        self.world.is_rendering_for(&self.app.name)
    }

    /// Whether it is not known yet what the newest commit gives to this app, and to those that bear on it.
    pub fn awaits_commit(&self) -> bool {
        self.world.commit.is_unexamined || self.awaits_renders()
    }

    pub fn is_forgotten(&self) -> bool {
        self.app.management == Management::Forgotten
    }

    /// No commit has been read, and no rollback says what should be live.
    pub fn is_without_git(&self) -> bool {
        matches!(self.app.desired, Desired::Unknown) && self.app.record.rollback.is_none()
    }

    /// The record does not have the app's target as current yet.
    pub fn has_new_target(&self) -> bool {
        self.app.target().is_some_and(|target| !self.app.is_current(target))
    }

    /// The content whose secrets the app's pods may print.
    pub fn running_content(&self) -> Option<&'a Arc<Content>> {
        self.app.record.next.as_ref().or(self.app.record.current.as_ref())
    }

    pub fn masker(&self) -> Option<&'a Arc<Masker>> {
        let digest = self.running_content()?.digest;
        self.app.memos.masker.as_ref().filter(|(made_for, _)| *made_for == digest).map(|(_, masker)| masker)
    }

    /// Masks the app's secrets in a custom resource's status message. The message is hidden until the masker is loaded.
    pub fn masked(&self, problem: Problem) -> Problem {
        let quotes_a_status =
            problem.reason == Reason::NotReady && problem.object.as_ref().is_some_and(|id| !is_builtin(&id.kind));
        match self.masker() {
            Some(masker) if quotes_a_status => problem.masked(masker),
            None if quotes_a_status && self.running_content().is_some_and(|content| content.manifests.has_secrets) => {
                self.trigger(|it| Triggers { wants_masker: true, ..it });
                Problem { message: "it is not ready".into(), evidence: Vec::new(), ..problem }
            }
            _ => problem.bounded(),
        }
    }
}

/// Questions about one of the app's objects.
impl<'a> AppView<'a> {
    pub fn is_applied(&self, entry: &Entry) -> bool {
        self.app.record.inventory.get(&entry.id).is_some_and(|item| item.applied == Some(entry.digest))
    }

    /// Whether a Namespace or CRD of a new target has gone. Drift repair covers only the current content, and misses
    /// it.
    pub fn has_lost_foundation(&self, id: &ObjectId) -> bool {
        let live = &self.world.live;
        id.kind.is_foundation()
            && self.app.record.inventory.contains_key(id)
            && live.get(id).is_none()
            && live.is_current(&id.kind)
            && self.has_new_target()
    }

    /// The app that owns an object, if that is another.
    pub fn other_owner(&self, id: &ObjectId) -> Option<&'a App> {
        self.world
            .owner(id, &self.app.name)
            .filter(|owner| **owner != self.app.name)
            .and_then(|it| self.world.apps.get(it))
            .map(|it| &**it)
    }

    /// Like `other_owner`, but far quicker. It is valid only for an object that the app's record lists.
    pub fn new_owner(&self, id: &ObjectId) -> Option<&'a App> {
        self.world.relations.is_shared(id).then(|| self.other_owner(id))?
    }

    /// A Namespace or CRD that is not this app's to write.
    pub fn is_managed_elsewhere(&self, entry: &Entry) -> bool {
        let (world, id) = (self.world, &entry.id);
        if !id.kind.is_foundation() {
            return false;
        }
        let is_unseen = matches!(world.live.state(&id.kind), Some(WatchState::Forbidden(_)));
        let is_someone_elses = match world.live.get(id) {
            Some(live) if live.other_installation.is_some() => !self.app.record.inventory.contains_key(id),
            live => {
                let exists = live.is_some_and(|live| !live.is_ours) || is_unseen;
                entry.role == record::Role::Implied && exists && !world.relations.any(id, ObjectRelation::Holds)
            }
        };
        is_someone_elses || !self.may_make(id) && self.other_owner(id).is_some()
    }

    /// Whether this app may create a Namespace that apps only imply. Any of them may, so that none waits for a faulty
    /// one.
    pub fn may_make(&self, namespace: &ObjectId) -> bool {
        let has_none = |relation| self.world.related(namespace, relation, &self.app.name).next().is_none();
        self.world.relations.has(namespace, ObjectRelation::Implies, &self.app.name)
            && has_none(ObjectRelation::Declares)
            && has_none(ObjectRelation::Holds)
    }

    /// Whether applying the entry would replace a live CRD with a version that git no longer asks for.
    pub fn would_downgrade(&self, entry: &Entry) -> bool {
        let has_it = |content: Option<&Arc<Content>>| {
            content.is_some_and(|it| it.entries.iter().any(|it| it.digest == entry.digest))
        };
        // While git's content waits at a gate, the desired content may be one that a rollback has restored.
        let is_asked = || !self.app.record.was_restored || self.is_applied(entry) || has_it(self.app.asked_content());
        entry.definition().is_some()
            && self.world.live.get(&entry.id).is_some()
            && !(has_it(self.app.desired_content()) && is_asked())
    }

    /// A Job of a restored revision did its work when that revision first became Healthy.
    pub fn has_run_before(&self, entry: &Entry) -> bool {
        let record = &self.app.record;
        // The revision stays after its rollback while git's content waits at a gate, does not render or is unread.
        let stays_restored = || record.was_restored && !self.has_new_target() && !self.app.is_current_asked();
        entry.id.is(GroupKind::JOB) && (record.rollback.is_some() || stays_restored())
    }

    /// Whether a Job may have run and been pruned, before its app returned to git and failed to render.
    pub fn may_have_been_pruned(&self, entry: &Entry) -> bool {
        let record = &self.app.record;
        entry.id.is(GroupKind::JOB)
            && (matches!(self.app.desired, Desired::Faulty(..)) || self.is_without_git())
            && record.wave.is_none_or(|open| entry.wave() < Some(open))
            && !record.inventory.contains_key(&entry.id)
    }

    pub fn refusal(&self, entry: &Entry) -> Option<&'a Refusal> {
        self.app.memos.checks.get(&entry.digest)?.result.as_ref().err()
    }

    /// Whether an object that was refused should be tried again now.
    pub fn is_retry_due(&self, entry: &Entry) -> bool {
        let (world, check) = (self.world, self.app.memos.checks.get(&entry.digest));
        let Some((check, refusal)) = check.zip(self.refusal(entry)).filter(|_| world.role == Role::Writer) else {
            return false;
        };
        self.requeue_on_other_apps();
        let crd_change = world.catalog.crd_of(&entry.id.kind).and_then(|crd| world.live.crd_changes.get(&crd));
        let is_eager = !world.process.is_lasting() || self.now.wall < later(self.app.changed_at, EAGER_RETRY_WINDOW);
        let has_cause_changed = crd_change.is_some_and(|at| *at > check.at)
            || is_eager && check.writes != world.counts.writes && !refusal.is_wait;
        if has_cause_changed {
            self.mark_work_due();
        }
        let (first_millis, longest_secs) = match (has_cause_changed, refusal.is_wait) {
            (true, _) => (250, 2),
            (_, true) => (200, 10),
            _ => (5000, 300),
        };
        self.has_passed(
            check.at,
            backoff(Duration::from_millis(first_millis), check.failures, Duration::from_secs(longest_secs)),
        )
    }

    /// How the object's replicas are managed. None if git's count applies.
    fn scaling(&self, id: &ObjectId) -> Option<Scaling> {
        let relations = &self.world.relations;
        let may_lose_claims = id.is("StatefulSet.apps")
            && self.app.record.rollback.as_ref().is_some_and(|rollback| rollback.cause.is_some());
        if self.app.settings().ignored_paths(id).any(|path| path == REPLICAS) {
            Some(Scaling::Never)
        } else if relations.any(id, ObjectRelation::Scales) {
            Some(if relations.any(id, ObjectRelation::ScalesToZero) || may_lose_claims {
                Scaling::Never
            } else {
                Scaling::ToOrFromZero
            })
        } else {
            may_lose_claims.then_some(Scaling::UnlessClaimsAreLost)
        }
    }

    /// JSON pointers to the fields that others may change.
    pub fn ignored(&self, id: &ObjectId) -> Vec<String> {
        let mut ignored: Vec<String> = self.app.settings().ignored_paths(id).cloned().collect();
        if self.scaling(id).is_some() && !ignored.iter().any(|path| path == REPLICAS) {
            ignored.push(REPLICAS.into());
        }
        ignored
    }

    pub fn task(&self, content: &Content, index: usize) -> ObjectTask {
        let (entry, settings) = (&content.entries[index], self.app.settings());
        let item = self.app.record.inventory.get(&entry.id);
        ObjectTask {
            index,
            health_policy: self.world.health_policy(Some(settings), &entry.id.kind),
            ignored: self.ignored(&entry.id),
            scaling: self.scaling(&entry.id).unwrap_or(Scaling::Never),
            method: Method::Plain,
            mode: entry.marks.apply,
            is_adopting: item.is_none_or(|item| item.uid.is_none()),
            withholds_ttl: item.is_none_or(|item| item.outcome.is_none() || item.applied != Some(entry.digest)),
            may_replace: entry.marks.may_recreate || settings.recreate.iter().any(|kind| entry.id.kind.is_named(kind)),
            may_write: true,
            // No watch covers a Job that has lost its label, so the cached one may be gone.
            job_uid: self
                .world
                .live
                .get(&entry.id)
                .filter(|job| job.is_ours && entry.id.is(GroupKind::JOB))
                .map(|job| job.uid.clone()),
        }
    }

    pub fn batch(&self, content: &Arc<Content>, tasks: impl IntoIterator<Item = ObjectTask>) -> Batch {
        let tasks = tasks.into_iter().take(BATCH).collect();
        Batch { content: content.clone(), tasks, explains: self.world.role == Role::Rehearsal }
    }
}
