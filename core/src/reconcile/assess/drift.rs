//! Finds changes made outside git by their fingerprints, with no polling.

use std::time::Duration;

use super::concern::{Assessment, Concern};
use crate::api::LiveObject;
use crate::manifest::{Digest, ObjectId};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{is_repair_loop, repair_backoff, stored_fingerprint};
use crate::record::{Content, Item};
use crate::spec;
use crate::status::{Problem, Reason, list};
use crate::step::{Drift, ObjectTask};

const POLL_GAP: Duration = Duration::from_secs(10);

fn describe(id: &ObjectId, drift: &Drift) -> Problem {
    let by = if drift.managers.is_empty() { String::new() } else { format!(" by {}", list(&drift.managers)) };
    let message = if drift.is_missing {
        "it is missing from the cluster".into()
    } else {
        format!("it was changed{by}: {}", list(&drift.fields))
    };
    Problem::new(Reason::Drifted, message).about(id)
}

/// Whether an applied object is as it was left. One that must be looked at is added to those to verify.
pub fn drift_concern(
    view: &AppView,
    content: &Content,
    index: usize,
    item: &Item,
    health: &mut Assessment,
) -> Option<Concern> {
    let (world, entry, settings) = (view.world, &content.entries[index], view.app.settings());
    let (id, live, memo) = (&entry.id, world.live.get(&entry.id), view.app.memos.drifts.get(&entry.id));
    let fingerprint = live.map(|live| stored_fingerprint(live, &view.ignored(id)));
    if live.is_some_and(|live| live.judged_by != settings.health_rule(&id.kind).map(Digest::of)) {
        health.pending_check(id, "is being judged by the app's rule");
        health.to_diagnose.insert(id.clone());
    }
    let is_poll_due = || memo.and_then(|memo| memo.polled_at).is_none_or(|at| view.has_passed(at, POLL_GAP));
    if live.is_some_and(LiveObject::is_going_unwatched) && is_poll_due() {
        health.to_verify.push(ObjectTask { may_write: false, ..view.task(content, index) });
    }
    let is_unchanged = fingerprint == Some(item.fingerprint) && !world.live.is_suspect(id);
    if is_unchanged || live.is_some_and(|live| live.deleted_at.is_some()) {
        if memo.is_some_and(|memo| memo.is_unverifiable) {
            health
                .notes
                .push(format!("{} may have been changed; telling takes the right to dry-run a patch", id.spoken()));
        }
        return None;
    }
    // A hook of the next content replaces it, and the two would take turns for as long as the hook fails.
    let mut next = view.app.record.next.iter().flat_map(|next| &next.entries);
    let is_taken_by_hook = next.any(|other| other.id == *id && other.hook().is_some());
    let may_repair =
        !is_taken_by_hook && view.is_writer() && settings.drift == spec::Drift::Repair && !view.would_downgrade(entry);
    let repair_loop = memo.filter(|memo| may_repair && is_repair_loop(memo.repairs));
    let is_paused = repair_loop.is_some_and(|memo| !view.has_passed(memo.repaired_at, repair_backoff(memo.repairs)));
    let refusal = view.refusal(entry).filter(|_| may_repair);
    let mut task = view.task(content, index);
    // A repair may delete the object to make it again, and git may be about to give it to another app.
    let awaits_git = task.may_replace && (world.commit.is_unexamined || world.is_rendering());
    if awaits_git {
        view.requeue_on_other_apps();
        task.may_replace = false;
    }
    let must_wait = is_paused || awaits_git && live.is_some();
    let may_write = may_repair && !must_wait && (refusal.is_none() || view.is_retry_due(entry));
    let seen = memo.and_then(|memo| memo.seen.as_ref()).filter(|(at, _)| *at == fingerprint).map(|(_, drift)| drift);
    if may_write || seen.is_none() {
        health.to_verify.push(ObjectTask { may_write, ..task });
    }
    let Some(drift) = seen else {
        health.pending_check(
            id,
            if live.is_some() { "has changed, and is being checked" } else { "is missing, and is being checked" },
        );
        return None;
    };
    let namespace = ObjectId::of_namespace(&id.namespace);
    if drift.is_missing && world.live.get(&namespace).is_some_and(|live| live.deleted_at.is_some()) {
        view.requeue_on_other_apps();
        let message = format!("it is being deleted, so {} cannot be made again yet", id.spoken());
        let hint = format!("`kubectl describe namespace {}` names the finalizers that hold it", id.namespace);
        return Some(Concern::failing(
            Problem::new(Reason::MissingReference, message).about(&namespace).with_hint(hint),
        ));
    }
    let problem =
        describe(id, drift).with_evidence(refusal.map(|it| format!("it cannot be repaired: {}", it.problem.message)));
    let hint = match settings.drift {
        _ if repair_loop.is_some() => {
            "it keeps being changed back, so repairs are slowed; list the field under `ignore`, or stop the other writer"
        }
        _ if refusal.is_some() => "remove what keeps it from being repaired, or put the change in git",
        spec::Drift::Report => "put the change in git, or undo it; `drift: report` leaves it in place",
        spec::Drift::Repair => "`trueup sync` repairs it",
    };
    Some(Concern { is_final: !may_repair, ..Concern::failing(problem.with_hint(hint)) })
}
