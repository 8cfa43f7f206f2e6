//! Which objects have left git, and what the deletion policy says of each.

use std::collections::HashSet;
use std::time::Duration;

use super::objections::objections;
use crate::deletion::{Deletion, Facts, Purpose, Ruling, rule};
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, DeleteMemo, Role};
use crate::record::{Content, Entry, HookEvent, HookPhase, Item, Outcome};
use crate::status::Kept;
use crate::step::{DeleteCheck, hooks_of};

/// What holds an object back, such as someone's instance of a CRD, is not watched. So it is checked again this often.
const CHECK_LIFE: Duration = Duration::from_secs(600);
const CHECK_GAP: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// It is gone, or another app has taken it.
    Release {
        has_moved: bool,
    },
    /// With every reason that is known.
    Keep(Vec<Kept>),
    Unchecked,
    Delete,
}

pub struct Leaver<'a> {
    pub item: &'a Item,
    pub deletion: Deletion,
    pub fate: Fate,
}

impl Leaver<'_> {
    /// The reason that is shown.
    pub fn kept(&self) -> Option<&Kept> {
        if let Fate::Keep(reasons) = &self.fate { reasons.first() } else { None }
    }

    pub fn is_foundation(&self) -> bool {
        self.deletion.id.kind.is_foundation()
    }

    fn holds_data(&self) -> bool {
        let Fate::Keep(reasons) = &self.fate else { return false };
        let is_volume = self.deletion.id.kind.kind().starts_with("PersistentVolume");
        let shows_data = |kept: &Kept| match kept {
            Kept::Annotated | Kept::Unverified(_) => is_volume,
            kept => matches!(kept, Kept::HoldsData { .. } | Kept::UsesData { .. }),
        };
        reasons.iter().any(shows_data)
    }
}

fn delete_hooks(content: &Content) -> impl Iterator<Item = &Entry> {
    let phases = [HookPhase::Pre, HookPhase::Post].into_iter();
    phases.flat_map(|phase| hooks_of(content, phase, HookEvent::Delete)).map(|(_, entry)| entry)
}

pub fn has_delete_hooks(view: &AppView) -> bool {
    let record = &view.app.record;
    record.released.is_some() && record.current.as_ref().is_some_and(|content| delete_hooks(content).next().is_some())
}

/// What the app still has a use for.
fn still_declared<'a>(view: &AppView<'a>) -> HashSet<&'a ObjectId> {
    let (app, record) = (view.app, &view.app.record);
    if app.is_removed() {
        let hooks = record.current.iter().filter(|_| has_delete_hooks(view)).flat_map(|content| delete_hooks(content));
        return hooks.map(|entry| &entry.id).collect();
    }
    let live = record.current.as_ref().filter(|_| view.world.role != Role::Rehearsal);
    let in_use = app
        .target()
        .into_iter()
        .chain(live)
        .chain(&record.next)
        .flat_map(|content| &content.entries)
        .map(|entry| &entry.id);
    // A rollback leaves the Namespaces and CRDs that git still asks for, and the Jobs that `resume` must not run again.
    let has_succeeded =
        |id: &ObjectId| record.inventory.get(id).is_some_and(|it| it.outcome == Some(Outcome::Succeeded));
    let desired = app.desired_content().or(record.last_desired()).into_iter().flat_map(|content| &content.entries);
    in_use.chain(desired.map(|entry| &entry.id).filter(|id| id.kind.is_foundation() || has_succeeded(id))).collect()
}

/// What the record lists and the app no longer declares, each with its fate.
pub fn leavers<'a>(view: &AppView<'a>) -> Vec<Leaver<'a>> {
    let (app, record, declared) = (view.app, &view.app.record, still_declared(view));
    let is_home =
        |id: &ObjectId| id.is(GroupKind::NAMESPACE) && *id.name == *app.settings().namespace && !app.is_removed();
    // With no commit read, only what the last writer listed is known to have left.
    let is_blind = view.is_without_git() && !app.is_removed();
    let has_left = |(id, item): &(&ObjectId, &Item)| {
        (!declared.contains(id) && !is_home(id) || view.other_owner(id).is_some()) && (!is_blind || item.kept.is_some())
    };
    let purpose = if app.is_removed() { Purpose::RemoveApp } else { Purpose::Prune };
    let leaver = |(id, item): (&ObjectId, &'a Item)| {
        let (recorded_uid, objections, waived) = (item.uid.clone(), objections(view, id, item), item.waived.clone());
        let deletion = Deletion { id: id.clone(), purpose, recorded_uid, objections, waived };
        Leaver { item, fate: fate(view, &deletion), deletion }
    };
    let mut leavers: Vec<Leaver> = record.inventory.iter().filter(has_left).map(leaver).collect();
    if !leavers.is_empty() {
        view.follow_news();
    }
    if app.is_removed() && leavers.iter().any(Leaver::holds_data) {
        for leaver in &mut leavers {
            let would_go = leaver.fate == Fate::Delete || leaver.fate == Fate::Unchecked && leaver.is_foundation();
            if would_go && !leaver.item.waived.iter().any(|reason| reason == "HoldsData") {
                leaver.deletion.objections.push(Kept::AppHoldsData);
                leaver.fate = fate(view, &leaver.deletion);
            }
        }
    }
    leavers
}

fn fate(view: &AppView, deletion: &Deletion) -> Fate {
    let id = &deletion.id;
    let has_taken = |heir: &&App| {
        heir.record.inventory.get(id).is_some_and(|item| item.uid.is_some() || deletion.recorded_uid.is_none())
            && !heir.saving.is_urgent()
    };
    if view.other_owner(id).filter(has_taken).is_some() {
        return Fate::Release { has_moved: !id.kind.is_foundation() };
    }
    if let Ruling::Keep(reasons) = rule(deletion, &Facts::default()) {
        return Fate::Keep(reasons);
    }
    let Some(memo) = view.app.memos.deletions.get(id) else { return Fate::Unchecked };
    let reasons = match &memo.check {
        DeleteCheck::Refused(_) if !view.app.settings().prune => Fate::Keep(vec![Kept::PruneOff]),
        DeleteCheck::Refused(why) => Fate::Keep(vec![Kept::Unverified(why.clone())]),
        DeleteCheck::Facts(facts) => match rule(deletion, facts) {
            Ruling::Gone | Ruling::Foreign(_) => return Fate::Release { has_moved: false },
            // This permit is too old to use. The step that deletes gathers the facts again.
            Ruling::Permit(_) => return Fate::Delete,
            Ruling::Lacks(_) => return Fate::Unchecked,
            Ruling::Keep(reasons) => Fate::Keep(reasons),
            Ruling::Terminating(finalizers) => Fate::Keep(vec![Kept::Terminating { finalizers }]),
        },
    };
    if is_outdated(view, id, memo) { Fate::Unchecked } else { reasons }
}

fn is_outdated(view: &AppView, id: &ObjectId, memo: &DeleteMemo) -> bool {
    // The watch may report an object gone before its deletion is answered.
    let may_have_gone = (1..=3).contains(&memo.times_terminating) && memo.version.is_none();
    let has_changed = may_have_gone
        || memo.version != view.world.live.get(id).map(|live| live.version)
        || id.kind.is_foundation() && memo.deletions != view.world.counts.deletions;
    if has_changed {
        view.expect_soon();
    }
    let at = memo.at.monotonic;
    has_changed && view.has_passed(at, CHECK_GAP) || view.world.role == Role::Writer && view.has_passed(at, CHECK_LIFE)
}
