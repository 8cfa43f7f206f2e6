//! Finds changes made outside git by their fingerprints. Only objects that no watch covers are polled.

use std::time::Duration;

use super::concern::{Assessment, Concern};
use crate::api::LiveObject;
use crate::manifest::{Digest, ObjectId};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{ObjectRelation, is_repair_loop, repair_backoff, stored_fingerprint};
use crate::record::{Content, Item};
use crate::spec;
use crate::status::{Problem, Reason, list};
use crate::step::{Drift, KEPT_REPLICAS, ObjectTask, Refusal};

pub const POLL_GAP: Duration = Duration::from_secs(10);
const FOREIGN_POLL_GAP: Duration = Duration::from_secs(300);

fn describe(id: &ObjectId, drift: &Drift) -> Problem {
    let by = if drift.managers.is_empty() { String::new() } else { format!(" by {}", list(&drift.managers)) };
    let message = if drift.is_missing {
        "it is missing from the cluster".into()
    } else {
        format!("it was changed{by}: {}", list(&drift.fields))
    };
    Problem::new(Reason::Drifted, message).about(id)
}

/// What may be done about one object's drift.
struct Repair<'a> {
    is_allowed: bool,
    /// Another writer keeps undoing the repairs.
    is_loop: bool,
    refusal: Option<&'a Refusal>,
    /// The task has `may_write` only if a repair is due now.
    task: ObjectTask,
}

/// Reports the drift of an applied object. An object that needs a dry run or a repair is added to `to_verify`.
pub fn drift_concern(
    view: &AppView,
    content: &Content,
    index: usize,
    item: &Item,
    health: &mut Assessment,
) -> Option<Concern> {
    let (world, id) = (view.world, &content.entries[index].id);
    let (live, memo) = (world.live.get(id), view.app.memos.drifts.get(id));
    live.into_iter().for_each(|live| ask_for_reads(view, content, index, live, health));
    let fingerprint = live.map(|live| stored_fingerprint(live, &view.ignored(id)));
    // A late apply of an earlier writer, or a restore from backup, may have come while no one was watching.
    let is_rewritten =
        |live: &LiveObject| live.rewrite_check().zip(item.rewrite_check).is_some_and(|(now, then)| now != then);
    let is_unchanged =
        fingerprint == Some(item.fingerprint) && !world.live.is_suspect(id) && !live.is_some_and(is_rewritten);
    if is_unchanged || live.is_some_and(|live| live.deleted_at.is_some()) {
        let note = || format!("{} may have been changed; telling takes the right to dry-run a patch", id.spoken());
        health.notes.extend(memo.is_some_and(|memo| memo.is_unverifiable).then(note));
        return None;
    }
    let repair = plan_repair(view, content, index);
    let seen = memo.and_then(|memo| memo.seen.as_ref()).filter(|(at, _)| *at == fingerprint).map(|(_, drift)| drift);
    if repair.task.may_write || seen.is_none() {
        health.to_verify.push(repair.task.clone());
    }
    let Some(drift) = seen else {
        let what =
            if live.is_some() { "has changed, and is being checked" } else { "is missing, and is being checked" };
        health.pending_check(id, what);
        return None;
    };
    Some(
        namespace_concern(view, id)
            .filter(|_| drift.is_missing)
            .unwrap_or_else(|| unrepaired(view, id, drift, &repair)),
    )
}

/// Asks for the reads that a watch cannot replace: after a health rule changes, and for an object that no watch covers.
fn ask_for_reads(view: &AppView, content: &Content, index: usize, live: &LiveObject, health: &mut Assessment) {
    let id = &content.entries[index].id;
    if live.judged_by != view.app.settings().health_rule(&id.kind).map(Digest::of) {
        health.pending_check(id, "is being judged by the app's rule");
        health.to_diagnose.insert(id.clone());
    }
    poll_unwatched(view, content, index, live, health);
}

pub fn poll_unwatched(view: &AppView, content: &Content, index: usize, live: &LiveObject, health: &mut Assessment) {
    let gap = if live.deleted_at.is_some() { POLL_GAP } else { FOREIGN_POLL_GAP };
    let polled_at = || view.app.memos.drifts.get(&content.entries[index].id)?.polled_at;
    if live.is_unwatched() && polled_at().is_none_or(|at| view.has_passed(at, gap)) {
        health.to_verify.push(ObjectTask { may_write: false, ..view.task(content, index) });
    }
}

fn plan_repair<'a>(view: &AppView<'a>, content: &Content, index: usize) -> Repair<'a> {
    let (world, entry) = (view.world, &content.entries[index]);
    // An object that a hook of the next content replaces is not repaired, or each would keep undoing the other.
    let mut next = view.app.record.next.iter().flat_map(|next| &next.entries);
    // An object that git has taken from this app is not repaired while another app lists it. A missing Namespace or
    // CRD is still made again.
    let is_given_up = (!entry.id.kind.is_foundation() || world.live.get(&entry.id).is_some())
        && !world.relations.has(&entry.id, ObjectRelation::Declares, &view.app.name)
        && world.related(&entry.id, ObjectRelation::Holds, &view.app.name).any(|other| *other != view.app.name);
    let is_allowed = !next.any(|other| other.id == entry.id && other.hook().is_some())
        && !is_given_up
        && view.is_writer()
        && view.app.settings().drift == spec::Drift::Repair
        && !view.would_downgrade(entry);
    let repair_loop = view.app.memos.drifts.get(&entry.id).filter(|memo| is_allowed && is_repair_loop(memo.repairs));
    let is_paused = repair_loop.is_some_and(|memo| !view.has_passed(memo.repaired_at, repair_backoff(memo.repairs)));
    let refusal = view.refusal(entry).filter(|_| is_allowed);
    let mut task = view.task(content, index);
    // A repair may delete the object to make it again, and git may be about to give it to another app.
    let awaits_git = task.may_replace && view.awaits_commit();
    if awaits_git {
        view.requeue_on_other_apps();
        task.may_replace = false;
    }
    // Once a rollback has ended, a repair would scale the StatefulSet down and delete the claims that the rollback
    // kept.
    let mut warnings = view.app.record.warnings.get(&entry.id).into_iter().flatten();
    let may_lose_claims =
        view.has_new_target() && view.app.record.rollback.is_none() && warnings.any(|it| it.starts_with(KEPT_REPLICAS));
    let must_wait = is_paused || (awaits_git || may_lose_claims) && world.live.get(&entry.id).is_some();
    task.may_write = is_allowed && !must_wait && (refusal.is_none() || view.is_retry_due(entry));
    Repair { is_allowed, is_loop: repair_loop.is_some(), refusal, task }
}

fn namespace_concern(view: &AppView, id: &ObjectId) -> Option<Concern> {
    let namespace = ObjectId::of_namespace(&id.namespace);
    view.world.live.get(&namespace)?.deleted_at?;
    view.requeue_on_other_apps();
    let message = format!("it is being deleted, so {} cannot be made again yet", id.spoken());
    let hint = format!("`kubectl describe namespace {}` names the finalizers that hold it", id.namespace);
    Some(Concern::failing(Problem::new(Reason::MissingReference, message).about(&namespace).with_hint(hint)))
}

fn unrepaired(view: &AppView, id: &ObjectId, drift: &Drift, repair: &Repair) -> Concern {
    let evidence = repair.refusal.map(|it| format!("it cannot be repaired: {}", it.problem.message));
    let hint = match view.app.settings().drift {
        _ if repair.is_loop => {
            "it keeps being changed back, so repairs are slowed; list the field under `ignore`, or stop the other writer"
        }
        _ if repair.refusal.is_some() => "remove what keeps it from being repaired, or put the change in git",
        spec::Drift::Report => "put the change in git, or undo it; `drift: report` leaves it in place",
        spec::Drift::Repair => "`trueup sync` repairs it",
    };
    let problem = describe(id, drift).with_evidence(evidence).with_hint(hint);
    Concern { is_final: !repair.is_allowed, ..Concern::failing(problem) }
}
