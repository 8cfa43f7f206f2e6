//! One object's health, by its own status and its pods'.

use std::time::Duration;

use super::concern::{Assessment, Concern};
use super::drift::POLL_GAP;
use super::silence::missing_status_concern;
use crate::api::LiveObject;
use crate::deletion::{Deletion, Purpose};
use crate::health::{Finding, later};
use crate::manifest::ObjectId;
use crate::reconcile::view::AppView;
use crate::reconcile::world::{Diagnosis, PodWatch};
use crate::record::{Entry, Outcome};
use crate::status::{Health, Problem, Reason};

/// Diagnoses of one workload are at least this far apart.
const DIAGNOSIS_GAP: Duration = Duration::from_millis(500);
/// A workload is diagnosed until its pods have been steady this long, which exceeds one cycle of any crash loop.
const STEADY: Duration = Duration::from_secs(900);

/// Also notes the outcome of a Job or a Pod that has ended.
pub fn object_concern(view: &AppView, entry: &Entry, health: &mut Assessment) -> Option<Concern> {
    let (id, live) = (&entry.id, view.world.live.get(&entry.id)?);
    let item = view.app.record.inventory.get(id);
    // An earlier Job of the same name may be all that the watch has shown so far.
    let is_recorded = item.is_some_and(|item| item.uid.as_deref() == Some(&live.uid));
    if live.verdict.is_finished && !is_recorded {
        return Some(Concern::waiting(Problem::new(Reason::NotReady, "it has not been seen yet").about(id)));
    }
    if live.verdict.is_finished && !live.verdict.holds_app_back() {
        health.finished.push((id.clone(), Outcome::Succeeded));
        return None;
    }
    let is_unserved = entry.definition().is_some_and(|it| !view.world.catalog.kinds.contains_key(&it.kind));
    let concern = live_concern(view, id, live, is_unserved, health)?;
    health.stuck_pods.extend(stuck_pod(view, id, live).filter(|_| is_recorded));
    if concern.is_final {
        let (problem, expires) =
            (Box::new(view.masked(concern.problem.clone())), item.is_some_and(|it| it.withheld_ttl.is_some()));
        health.finished.push((id.clone(), Outcome::Failed { problem, expires }));
    }
    Some(concern)
}

/// What a running hook waits for. A check of the hook itself counts, and a check of another object does not.
pub fn hook_concern(view: &AppView, entry: &Entry, health: &mut Assessment) -> Option<Concern> {
    let (id, checks) = (&entry.id, health.pending_checks);
    let is_poll_due = || view.app.memos.diagnoses.get(id).is_none_or(|it| view.has_passed(it.at.monotonic, POLL_GAP));
    if view.world.live.get(id).is_some_and(LiveObject::is_unwatched) && is_poll_due() {
        health.to_diagnose.insert(id.clone());
    }
    let being_checked = || Concern::waiting(Problem::new(Reason::NotReady, "it is being checked").about(id));
    object_concern(view, entry, health).or_else(|| (health.pending_checks > checks).then(being_checked))
}

/// Each diagnosis leads to at most one try at deleting the pod that it names.
fn stuck_pod(view: &AppView, id: &ObjectId, live: &LiveObject) -> Option<Deletion> {
    let memos = &view.app.memos;
    let diagnosis = memos.diagnoses.get(id).filter(|it| it.uid == live.uid && it.generation == live.generation)?;
    let Finding::Trouble(trouble) = &diagnosis.finding else { return None };
    let (pod, uid) = trouble.stuck_pod.as_ref()?;
    let is_untried = memos.deletions.get(pod).is_none_or(|tried| tried.at.monotonic < diagnosis.at.monotonic);
    is_untried.then(|| Deletion { recorded_uid: Some(uid.clone()), ..Deletion::new(pod, Purpose::ReplaceStuckPod) })
}

/// An object's last diagnosis, and whether that is still current.
struct LastDiagnosis<'a> {
    diagnosis: Option<&'a Diagnosis>,
    /// Neither the object nor its pods have changed since.
    is_current: bool,
}

impl LastDiagnosis<'_> {
    fn finding(&self) -> Option<&Finding> {
        self.diagnosis.map(|it| &it.finding)
    }

    fn found_trouble(&self) -> bool {
        matches!(self.finding(), Some(Finding::Trouble(_)))
    }

    /// When the pods will have stayed up for long enough, if they had not at the time of the diagnosis.
    fn settles_at(&self) -> Option<jiff::Timestamp> {
        let Diagnosis { finding: Finding::Clear { settles_at }, at, .. } = self.diagnosis? else { return None };
        settles_at.filter(|time| *time > at.wall)
    }

    fn found_nothing(&self) -> bool {
        !self.found_trouble() && self.settles_at().is_none()
    }

    fn is_due_again(&self, view: &AppView) -> bool {
        match self.diagnosis {
            None => true,
            Some(it) if !self.is_current => view.has_passed(it.at.monotonic, DIAGNOSIS_GAP),
            // Events and logs change with no sign on the pod.
            Some(it) => {
                let pause = Duration::from_secs(2 * u64::from(it.rounds.min(15)));
                self.settles_at().is_some_and(|at| view.has_come(at)) || view.has_passed(it.at.monotonic, pause)
            }
        }
    }
}

/// Judges an object by its status and its last diagnosis. `is_unserved` marks a CRD whose kind discovery lacks.
pub fn live_concern(
    view: &AppView,
    id: &ObjectId,
    live: &LiveObject,
    is_unserved: bool,
    health: &mut Assessment,
) -> Option<Concern> {
    let verdict = &live.verdict;
    if let Some(concern) = verdict.doubt.as_ref().and_then(|doubt| missing_status_concern(view, id, **doubt, health)) {
        return Some(concern);
    }
    let is_well = !verdict.holds_app_back() && !is_unserved;
    let own_words = || {
        Problem::new(verdict.reason, if is_unserved { "it is not established yet" } else { &verdict.message }).about(id)
    };
    let by_status =
        (!is_well).then(|| Concern { is_failing: verdict.health == Health::Failed, ..Concern::waiting(own_words()) });
    if is_well && verdict.health != Health::Unknown && !verdict.message.is_empty() {
        health.notes.push(own_words().sentence());
    }
    let diagnosis =
        view.app.memos.diagnoses.get(id).filter(|it| it.uid == live.uid && it.generation == live.generation);
    let last = LastDiagnosis {
        diagnosis,
        is_current: diagnosis.is_some_and(|it| it.version == live.version && !it.is_outdated),
    };
    let is_worth_a_look = match &verdict.pods {
        Some(pods) => {
            let proof = STEADY.max(view.app.settings().settle * 2);
            !is_well
                || last.found_trouble()
                || pods.steady_since.is_none_or(|since| later(since, proof) > view.now.wall)
        }
        None => is_unserved || !is_well && id.is("PersistentVolumeClaim"),
    };
    if !is_worth_a_look || live.deleted_at.is_some() {
        return by_status;
    }

    let is_settled = is_well && last.is_current && last.found_nothing() && last.finding() != Some(&Finding::Starting);
    let has_failed = verdict.is_finished && last.is_current;
    if !is_settled && !has_failed && last.is_due_again(view) {
        health.to_diagnose.insert(id.clone());
    }
    if let (Some(pods), false) = (&verdict.pods, is_settled || verdict.is_finished) {
        health.pods.push(PodWatch { workload: id.clone(), selector: pods.selector.clone() });
    }
    let needs_first_look = diagnosis.is_none() && (is_well || !view.is_writer() || view.app.record.is_proven);
    if needs_first_look || !last.is_current && (verdict.is_finished || is_well && last.found_nothing()) {
        health.pending_check(id, "is being checked");
    }

    let mut concern = match last.finding() {
        Some(Finding::Excused(note)) => {
            health.notes.extend((!note.is_empty()).then(|| format!("{}: {note}", id.spoken())));
            return None;
        }
        Some(Finding::Trouble(trouble)) => Concern {
            is_failing: trouble.fails_at.is_none_or(|at| view.has_come(at)) || verdict.health == Health::Failed,
            is_persistent: trouble.is_persistent,
            ..Concern::waiting(trouble.problem.clone().about(id))
        },
        _ if is_settled || is_well && id.is("CronJob.batch") => return None,
        _ => by_status.unwrap_or_else(|| {
            Concern::waiting(Problem::new(Reason::NotReady, "its pods must stay up a little longer to count").about(id))
        }),
    };
    if has_failed {
        (concern.is_failing, concern.is_final, concern.problem.reason) = (true, true, Reason::JobFailed);
        concern.problem.hint.get_or_insert_with(|| "commit a fix, or delete it to run it again".into());
    }
    Some(concern)
}
