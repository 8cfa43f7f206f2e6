//! What happens to objects that have left git. Every reason to keep one is a [`Kept`].

use std::collections::HashSet;
use std::time::Duration;

use super::decide::{BATCH, Planner};
use super::edit::Edit;
use super::hooks::hooks_of;
use super::ties::ObjectRelation;
use super::{DeleteCheck, Desired, Pruning, Role, Step, stage};
use crate::health::{is_builtin, later};
use crate::manifest::{GroupKind, ObjectId};
use crate::record::{HookEvent, HookPhase, Item, Outcome};
use crate::status::{Kept, State};

/// How long later stages wait for an object to finish terminating. A custom resource gets the app's timeout.
const GRACE: Duration = Duration::from_secs(15);
/// What holds an object back, such as someone's instance of a CRD, is not watched.
const SURVEY_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// It is gone, or another app has taken it.
    Release {
        has_moved: bool,
    },
    Keep(Kept),
    Unsurveyed,
    Delete,
}

pub type Fates<'a> = Vec<(&'a ObjectId, &'a Item, Fate)>;

impl<'a> Planner<'a> {
    /// What the record lists and the app no longer declares.
    fn leavers(&self) -> Vec<(&'a ObjectId, &'a Item)> {
        let (app, record) = (self.app, &self.app.record);
        let is_rehearsal = self.world.role == Role::Rehearsal;
        let live = record.current.as_ref().filter(|_| !app.is_removed() && !is_rehearsal);
        let mut declared: HashSet<&ObjectId> = HashSet::new();
        declared
            .extend(app.target().into_iter().chain(live).flat_map(|content| &content.entries).map(|entry| &entry.id));
        // A rollback leaves the Namespaces and CRDs that git still asks for, and the Jobs that `resume` must not run again.
        let has_succeeded =
            |id: &ObjectId| record.inventory.get(id).is_some_and(|item| item.outcome == Some(Outcome::Succeeded));
        let wished = app.desired_content().or(record.last_desired()).filter(|_| !app.is_removed());
        declared.extend(
            wished
                .into_iter()
                .flat_map(|content| &content.entries)
                .map(|entry| &entry.id)
                .filter(|id| id.kind.is_foundation() || has_succeeded(id)),
        );
        if let Some(content) = record.current.as_ref().filter(|_| app.is_removed() && self.has_delete_hooks()) {
            let hooks = [HookPhase::Pre, HookPhase::Post]
                .into_iter()
                .flat_map(|phase| hooks_of(content, phase, HookEvent::Delete));
            declared.extend(hooks.map(|(_, entry)| &entry.id));
        }
        let is_borrowed = |id: &ObjectId| self.world.owner(id).is_some_and(|owner| *owner != app.name);
        let is_home =
            |id: &ObjectId| id.is(GroupKind::NAMESPACE) && *id.name == *app.settings().namespace && !app.is_removed();
        // With no commit read, only what the last writer listed is known to have left.
        let is_blind = matches!(app.desired, Desired::Unknown | Desired::Faulty(_))
            && record.rollback.is_none()
            && !app.is_removed();
        record
            .inventory
            .iter()
            .filter(|(id, item)| {
                (!declared.contains(id) && !is_home(id) || is_borrowed(id)) && (!is_blind || item.kept.is_some())
            })
            .collect()
    }

    fn has_delete_hooks(&self) -> bool {
        let has = |content: &crate::record::Content| {
            [HookPhase::Pre, HookPhase::Post]
                .iter()
                .any(|phase| !hooks_of(content, *phase, HookEvent::Delete).is_empty())
        };
        self.app.record.released.is_some() && self.app.record.current.as_deref().is_some_and(has)
    }

    fn fate(&mut self, id: &ObjectId, item: &Item) -> Fate {
        if let Some(fate) = self.claimed(id, item) {
            return fate;
        }
        let waived = self.app.confirmed.get(id).copied();
        if let Some(kept) = self.caution(id, item).filter(|_| waived.is_none()) {
            return Fate::Keep(kept);
        }
        let Some(memo) = self.app.surveys.get(id) else { return Fate::Unsurveyed };
        // The watch may report an object gone before its deletion is answered.
        let may_have_gone = matches!(memo.survey, DeleteCheck::Held(Kept::Terminating { .. }))
            && memo.version.is_none()
            && memo.repeats < 3;
        let has_changed = may_have_gone
            || memo.version != self.world.live(id).map(|live| live.version)
            || id.kind.is_foundation() && memo.deletions != self.world.deletions;
        match &memo.survey {
            DeleteCheck::Gone => Fate::Release { has_moved: false },
            DeleteCheck::Deletable if self.app.settings().prune => Fate::Delete,
            _ if has_changed && self.reached(later(memo.at, Duration::from_millis(200))) => Fate::Unsurveyed,
            _ if self.world.role == Role::Writer && self.reached(later(memo.at, SURVEY_LIFE)) => Fate::Unsurveyed,
            survey => {
                self.is_expectant |= has_changed;
                match survey {
                    DeleteCheck::Held(kept @ (Kept::Terminating { .. } | Kept::Annotated)) => Fate::Keep(kept.clone()),
                    _ if !self.app.settings().prune => Fate::Keep(Kept::PruneOff),
                    DeleteCheck::Held(kept) if waived == Some(kept.reason()) && kept.yields_to_confirmation() => {
                        Fate::Delete
                    }
                    DeleteCheck::Held(kept) => Fate::Keep(kept.clone()),
                    DeleteCheck::Refused(why) => Fate::Keep(Kept::Unverified(why.clone())),
                    _ => Fate::Delete,
                }
            }
        }
    }

    pub fn fates(&mut self) -> Fates<'a> {
        let mut fates: Fates = self.leavers().into_iter().map(|(id, item)| (id, item, self.fate(id, item))).collect();
        self.decision.follows_news |= !fates.is_empty();
        let holds_data = fates.iter().any(|(id, _, fate)| match fate {
            Fate::Keep(Kept::Annotated | Kept::Unverified(_)) => id.kind.kind().starts_with("PersistentVolume"),
            fate => matches!(fate, Fate::Keep(Kept::HoldsData { .. } | Kept::UsesData { .. })),
        });
        if holds_data && self.app.is_removed() {
            let spared = fates
                .iter_mut()
                .filter(|(id, _, fate)| *fate == Fate::Delete || *fate == Fate::Unsurveyed && id.kind.is_foundation());
            let is_waived = |id: &ObjectId| {
                self.app.confirmed.get(id).is_some_and(|reason| ["AppHoldsData", "HoldsData"].contains(reason))
            };
            spared.filter(|(id, ..)| !is_waived(id)).for_each(|(.., fate)| *fate = Fate::Keep(Kept::AppHoldsData));
        }
        fates
    }

    pub fn pruning<'b>(
        &self,
        objects: impl Iterator<Item = &'b (&'b ObjectId, &'b Item, Fate)>,
        leaving: Vec<ObjectId>,
    ) -> Pruning {
        let objects: Vec<_> = objects.take(BATCH).map(|(id, item, _)| ((*id).clone(), item.uid.clone())).collect();
        let confirmed = objects.iter().filter_map(|(id, _)| Some((id.clone(), *self.app.confirmed.get(id)?))).collect();
        Pruning { objects, leaving, confirmed, is_whole_app: self.app.is_removed() }
    }

    pub fn prune(&mut self) {
        let (app, record) = (self.app, &self.app.record);
        if app.is_forgotten {
            let is_anothers =
                |id: &&ObjectId| self.world.ties.apps(id, ObjectRelation::Holds).any(|other| *other != app.name);
            let own: Vec<_> = record.inventory.keys().filter(|id| !is_anothers(id)).take(BATCH).cloned().collect();
            return self.propose(if own.is_empty() { Step::Erase } else { Step::Unlabel(own) });
        }
        if app.is_rendering {
            return;
        }
        let mut fates = self.fates();
        if fates.is_empty()
            && app.is_removed()
            && (record.inventory.is_empty() || !self.has_delete_hooks())
            && record.hook_run.is_none()
        {
            return self.propose(Step::Erase);
        }
        let released = fates.iter().filter(|(.., fate)| matches!(fate, Fate::Release { .. }));
        if released.clone().next().is_some() {
            let have_moved = released.clone().any(|(.., fate)| *fate == Fate::Release { has_moved: true });
            return self.amend(Edit::Release { objects: released.map(|(id, ..)| (*id).clone()).collect(), have_moved });
        }
        if let Some(why) = self.delete_in_order(&fates) {
            let waiting = fates.iter_mut().filter(|(.., fate)| matches!(fate, Fate::Delete | Fate::Unsurveyed));
            waiting.for_each(|(.., fate)| *fate = Fate::Keep(Kept::Unverified(why.clone())));
        }
        self.record_kept(&fates);
    }

    /// Reasons that last a moment in every rollout are not worth a write.
    fn record_kept(&mut self, fates: &Fates) {
        let is_starting = self.decision.report.as_ref().is_some_and(|report| report.state == State::Progressing)
            && self.world.started_at.is_some();
        let is_new = self.app.record.applied_at.is_some_and(|at| !self.reached(later(at, Duration::from_secs(10))));
        let is_healing = self.decision.report.as_ref().is_none_or(|report| report.state == State::Progressing);
        let mut reasons = Vec::new();
        for (id, item, fate) in fates {
            match fate {
                Fate::Keep(Kept::AwaitsRender(_)) if self.world.is_rendering() => {}
                Fate::Keep(Kept::AwaitsHealth) if is_starting || is_new && is_healing => {}
                // A foundation that the app still declares has not left git.
                Fate::Keep(Kept::MovedTo(_))
                    if self.world.ties.has(id, ObjectRelation::Declares, &self.app.name)
                        || self.world.ties.has(id, ObjectRelation::Implies, &self.app.name) => {}
                Fate::Keep(kept) if item.kept.as_ref() != Some(kept) => {
                    reasons.push(((*id).clone(), Some(kept.clone())))
                }
                _ => {}
            }
        }
        let leavers: HashSet<&ObjectId> = fates.iter().map(|(id, ..)| *id).collect();
        let returned =
            self.app.record.inventory.iter().filter(|(id, item)| item.kept.is_some() && !leavers.contains(id));
        reasons.extend(returned.map(|(id, _)| (id.clone(), None)));
        if !reasons.is_empty() && self.decision.step.is_none() && !self.app.is_busy {
            self.amend(Edit::Keep(reasons));
        }
    }

    /// Surveys, runs the delete hooks, and deletes from the last stage to the first. Gives a hook's failure.
    fn delete_in_order(&mut self, fates: &Fates) -> Option<String> {
        let of = |fate: Fate, foundations: bool| {
            fates.iter().filter(move |(id, _, its)| *its == fate && id.kind.is_foundation() == foundations)
        };
        if of(Fate::Unsurveyed, false).next().is_some() {
            self.propose(Step::CheckDelete(self.pruning(of(Fate::Unsurveyed, false), Vec::new())));
            return None;
        }
        let is_held = |(.., fate): &(_, _, Fate)| matches!(fate, Fate::Keep(kept) if !matches!(kept, Kept::Annotated | Kept::Terminating { .. }));
        let runs_hooks = self.app.is_removed() && self.has_delete_hooks();
        if runs_hooks && fates.iter().filter(|(id, ..)| !id.kind.is_foundation()).any(is_held) {
            return Some("the app's delete hooks wait until all of it can go".into());
        }
        let is_past_pre = self
            .app
            .record
            .hook_run
            .as_ref()
            .is_some_and(|run| run.event == HookEvent::Delete && run.phase == HookPhase::Post);
        if runs_hooks
            && !is_past_pre
            && let Some(failure) = self.delete_hooks(HookPhase::Pre)
        {
            return failure;
        }
        let next = of(Fate::Delete, false).map(|(id, ..)| stage(&id.kind)).max().unwrap_or(0);
        if self.is_awaiting_termination(fates, next) || next < 7 && self.serves_other_leavers() {
            self.is_expectant = true;
        } else if next > 0 {
            self.propose(Step::Delete(
                self.pruning(of(Fate::Delete, false).filter(|(id, ..)| stage(&id.kind) == next), Vec::new()),
            ));
        } else if runs_hooks {
            return self.delete_hooks(HookPhase::Post).unwrap_or_else(|| {
                self.amend(Edit::EndHooks(None));
                None
            });
        } else if of(Fate::Unsurveyed, true).next().is_some() {
            self.propose(Step::CheckDelete(self.pruning(of(Fate::Unsurveyed, true), Vec::new())));
        } else if of(Fate::Delete, true).next().is_some() {
            self.propose(Step::Delete(self.pruning(of(Fate::Delete, true), Vec::new())));
        }
        None
    }

    /// None once they are over; else the failure, if there is one.
    fn delete_hooks(&mut self, phase: HookPhase) -> Option<Option<String>> {
        let content = self.app.record.current.as_ref()?;
        let hold = self.run_hooks(content, phase, HookEvent::Delete)?;
        self.release_ttls();
        let started = self.app.record.hook_run.as_ref().map_or(self.now, |run| run.started);
        let is_stuck =
            hold.obstacle.state != State::Progressing || self.reached(later(started, self.world.timeout_of(self.app)));
        self.is_expectant |= !is_stuck;
        Some(is_stuck.then(|| hold.obstacle.problem.sentence()))
    }

    /// Whether an object of `next` or a later stage is terminating, and has not had its time yet.
    fn is_awaiting_termination(&mut self, fates: &Fates, next: u8) -> bool {
        let terminating = fates.iter().filter(|(id, _, fate)| {
            matches!(fate, Fate::Keep(Kept::Terminating { .. })) && (stage(&id.kind) > next || next == 0)
        });
        let deadlines = terminating.filter_map(|(id, ..)| {
            let since = self.world.live(id).and_then(|live| live.deleted_at).or(self
                .app
                .surveys
                .get(id)
                .map(|memo| memo.at))?;
            Some(later(since, if is_builtin(&id.kind) { GRACE } else { self.world.timeout_of(self.app) }))
        });
        deadlines.max().is_some_and(|deadline| !self.reached(deadline))
    }

    /// An operator outlives the custom resources that other apps are still deleting.
    fn serves_other_leavers(&self) -> bool {
        let entries =
            self.app.record.current.iter().filter(|_| self.app.is_removed()).flat_map(|content| &content.entries);
        let kinds: Vec<&GroupKind> =
            entries.filter_map(|entry| Some(&entry.definition()?.kind)).chain(&self.app.settings().provides).collect();
        let is_deleting = |other: &super::App| {
            let is_leaving = |id: &ObjectId, item: &Item| {
                matches!(item.kept, None | Some(Kept::Terminating { .. }))
                    && !self.world.ties.has(id, ObjectRelation::Declares, &other.name)
            };
            other.name != self.app.name
                && !other.is_at_rest
                && other.record.inventory.iter().any(|(id, item)| kinds.contains(&&id.kind) && is_leaving(id, item))
        };
        !kinds.is_empty() && self.app.is_removed() && self.world.apps.values().any(|other| is_deleting(other))
    }
}
