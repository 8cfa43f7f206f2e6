//! How the current content is doing, object by object.

use std::sync::Arc;
use std::time::Duration;

use super::absorb::success;
use super::decide::Planner;
use super::edit::Edit;
use super::standing::ApplyReadiness;
use super::{DiagnoseRequest, LiveObject, PodWatch, Role, Step, stage};
use crate::health::{Finding, later};
use crate::manifest::{GroupKind, Masker, ObjectId};
use crate::record::{self, Content, Entry, Outcome};
use crate::status::{Health, Problem, Reason, list};

/// Looks at one workload are at least this far apart.
const LOOK_GAP: Duration = Duration::from_millis(500);

/// Longer than a turn of the slowest crash loop.
const STEADY: Duration = Duration::from_secs(900);

/// A reason that an app is not Healthy.
#[derive(Clone, Debug)]
pub struct Concern {
    pub problem: Problem,
    pub is_failing: bool,
    /// Waiting will not help.
    pub is_final: bool,
    pub is_persistent: bool,
}

impl Concern {
    pub fn waiting(problem: Problem) -> Self {
        Self { problem, is_failing: false, is_final: false, is_persistent: false }
    }

    pub fn failing(problem: Problem) -> Self {
        Self { is_failing: true, ..Self::waiting(problem) }
    }
}

#[derive(Default)]
pub struct Assessment {
    pub concerns: Vec<Concern>,
}

impl<'a> Planner<'a> {
    pub fn assess(&mut self, content: &'a Arc<Content>) -> Assessment {
        let (mut concerns, mut tasks, mut silent) = (Vec::new(), Vec::new(), Vec::new());
        let (world, record) = (self.world, &self.app.record);
        for (index, entry) in content.lasting() {
            let (id, item) = (&entry.id, record.inventory.get(&entry.id));
            let has_moved = world.owner(id).is_some_and(|owner| *owner != self.app.name);
            let concern = match item.filter(|item| item.applied == Some(entry.digest) && !has_moved) {
                None if self.has_run_before(entry) => None,
                None if self.is_borrowed(entry) || self.would_downgrade(entry) => self.borrowed_concern(entry),
                None if has_moved || !self.app.is_up_to_date() && item.is_some_and(|item| item.applied.is_some()) => {
                    None
                }
                None => Some(Concern::waiting(Problem::new(Reason::NotReady, "it has not been applied yet").about(id))),
                Some(item) => match (&item.outcome, world.live(id)) {
                    (Some(Outcome::Succeeded), _) => None,
                    // Deleting a failed Job by hand is how one asks for another try.
                    (Some(Outcome::Failed { problem, expires }), live) if *expires || live.is_some() => {
                        Some(Concern { is_final: true, ..Concern::failing((**problem).clone()) })
                    }
                    // Git asks only that it exists, so labels that people give it stay.
                    (_, Some(_)) if entry.role == record::Role::Implied => self.object_concern(entry),
                    _ => self
                        .unseen(entry)
                        .or_else(|| self.drift(content, index, item, &mut tasks))
                        .or_else(|| self.object_concern(entry)),
                },
            };
            match world
                .live(id)
                .map(|live| &live.verdict)
                .filter(|verdict| concern.is_none() && verdict.health == Health::Unknown)
            {
                Some(verdict) if crate::health::is_builtin(&id.kind) => {
                    self.notes.push(format!("{}: {}", id.spoken(), verdict.message))
                }
                Some(_) => silent.push(id.spoken()),
                None => {}
            }
            concerns.extend(concern);
        }
        if !silent.is_empty() {
            self.notes.push(format!("no health is reported by {}", list(silent)));
        }
        if !tasks.is_empty() && world.role != Role::Rehearsal {
            tasks.sort_by_key(|task| stage(&content.entries[task.index].id.kind));
            // A repair does not wait behind a new revision that is refused again and again.
            self.decision.step.take_if(|step| matches!(step, Step::Preflight(_)));
            self.propose(Step::Verify(self.batch(content, tasks)));
        }
        concerns.extend(self.expectations());
        self.release_ttls();
        Assessment { concerns }
    }

    /// Why an applied object cannot be judged.
    fn unseen(&mut self, entry: &Entry) -> Option<Concern> {
        let (catalog, id) = (&self.world.catalog, &entry.id);
        if !catalog.kinds.contains_key(&id.kind) {
            let (reason, what) = if catalog.stale.contains(id.kind.group()) {
                (Reason::ApiUnavailable, "does not answer")
            } else {
                (Reason::UnknownKind, "is no longer served")
            };
            return Some(Concern::failing(Problem::new(reason, format!("the API of {} {what}", id.kind)).about(id)));
        }
        match self.sight(id)? {
            ApplyReadiness::Deferred(problem) | ApplyReadiness::Blocked { problem, .. } => {
                Some(Concern::failing(problem))
            }
            ApplyReadiness::Imminent(problem) => {
                self.is_undecided = true;
                Some(Concern::waiting(problem))
            }
            _ => None,
        }
    }

    fn borrowed_concern(&mut self, entry: &Entry) -> Option<Concern> {
        let (world, id) = (self.world, &entry.id);
        let owner = world.owner(id).and_then(|owner| world.apps.get(owner)).filter(|owner| owner.name != self.app.name);
        let applied = owner.and_then(|owner| owner.record.inventory.get(id)?.applied);
        if let (Some(owner), true) =
            (owner, entry.role != record::Role::Implied && applied.is_some_and(|digest| digest != entry.digest))
        {
            self.notes.push(format!(
                "{} is applied as the app {} declares it, which may differ",
                id.spoken(),
                owner.name
            ));
        }
        if world.live(id).is_some() || world.sight(&id.kind) != Some(&super::WatchState::Current) {
            return None;
        }
        self.decision.follows_news = true;
        let problem =
            Problem::new(Reason::WaitingForApp, format!("it does not exist, and the app {} owns it", owner?.name));
        Some(Concern::waiting(problem.about(id)))
    }

    /// By its own status, and its pods'.
    pub fn object_concern(&mut self, entry: &Entry) -> Option<Concern> {
        let (id, live) = (&entry.id, self.world.live(&entry.id)?);
        if let Some(outcome) = success(live) {
            self.amend(Edit::Finished(id.clone(), outcome));
            return None;
        }
        let is_unserved = entry.definition().is_some_and(|it| !self.world.catalog.kinds.contains_key(&it.kind));
        let concern = self.live_concern(id, live, is_unserved)?;
        if concern.is_final {
            let expires = self.app.record.inventory.get(id).is_some_and(|item| item.withheld_ttl.is_some());
            let problem = Box::new(self.masked(concern.problem.clone()));
            if !self.is_undecided {
                self.amend(Edit::Finished(id.clone(), Outcome::Failed { problem, expires }));
            }
        }
        Some(concern)
    }

    fn live_concern(&mut self, id: &ObjectId, live: &LiveObject, is_unserved: bool) -> Option<Concern> {
        let verdict = &live.verdict;
        let is_well = !verdict.holds_app_back() && !is_unserved;
        let own_words = || {
            Problem::new(verdict.reason, if is_unserved { "it is not established yet" } else { &verdict.message })
                .about(id)
        };
        let by_status = (!is_well)
            .then(|| Concern { is_failing: verdict.health == Health::Failed, ..Concern::waiting(own_words()) });
        if is_well && verdict.health != Health::Unknown && !verdict.message.is_empty() {
            self.notes.push(own_words().sentence());
        }
        let diagnosis = self.app.diagnoses.get(id).filter(|it| it.uid == live.uid && it.generation == live.generation);
        let was_troubled = diagnosis.is_some_and(|it| matches!(it.finding, Finding::Trouble(_)));
        let is_worth_a_look = match &verdict.pods {
            Some(pods) => {
                let proof = STEADY.max(self.app.settings().settle * 2);
                !is_well || was_troubled || pods.steady_since.is_none_or(|since| later(since, proof) > self.now)
            }
            None => is_unserved || !is_well && id.is("PersistentVolumeClaim"),
        };
        if !is_worth_a_look || live.deleted_at.is_some() {
            return by_status;
        }

        let is_current = diagnosis.is_some_and(|it| it.version >= live.version && !it.is_cued);
        let settles_at = diagnosis.and_then(|it| {
            if let Finding::Clear { settles_at } = it.finding { settles_at.filter(|at| *at > it.at) } else { None }
        });
        let is_starting = diagnosis.is_some_and(|it| it.finding == Finding::Starting);
        let is_settled = is_well && is_current && !was_troubled && !is_starting && settles_at.is_none();
        let is_over = verdict.is_finished && is_current;
        let is_due = match diagnosis {
            None => true,
            Some(_) if is_settled || is_over => false,
            Some(it) if !is_current => self.reached(later(it.at, LOOK_GAP)),
            // Events and logs change with no sign on the pod.
            Some(it) => {
                settles_at.is_some_and(|at| self.reached(at))
                    || self.reached(later(it.at, Duration::from_secs(2 * u64::from(it.rounds.min(15)))))
            }
        };
        if is_due {
            self.to_diagnose.push((id.clone(), self.world.health_policy(self.app.settings(), &id.kind)));
        }
        if let (Some(pods), false) = (&verdict.pods, is_settled || verdict.is_finished) {
            self.decision.pods.push(PodWatch { workload: id.clone(), selector: pods.selector.clone() });
        }
        let is_first_word = diagnosis.is_none() && (is_well || !self.is_writing() || self.app.record.is_proven);
        self.is_undecided |=
            is_first_word || !is_current && (verdict.is_finished || is_well && !was_troubled && settles_at.is_none());

        let mut concern = match diagnosis.map(|it| &it.finding) {
            Some(Finding::Excused(note)) => {
                self.notes.extend((!note.is_empty()).then(|| format!("{}: {note}", id.spoken())));
                return None;
            }
            Some(Finding::Trouble(trouble)) => {
                let is_failing = trouble.fails_at.is_none_or(|at| self.reached(at)) || verdict.health == Health::Failed;
                Concern {
                    is_failing,
                    is_persistent: trouble.is_persistent,
                    ..Concern::waiting(trouble.problem.clone().about(id))
                }
            }
            _ if is_settled || is_well && id.is("CronJob.batch") => return None,
            _ => by_status.unwrap_or_else(|| {
                Concern::waiting(
                    Problem::new(Reason::NotReady, "its pods must stay up a little longer to count").about(id),
                )
            }),
        };
        if is_over {
            (concern.is_failing, concern.is_final, concern.problem.reason) = (true, true, Reason::JobFailed);
            concern.problem.hint.get_or_insert_with(|| "commit a fix, or delete it to run it again".into());
        }
        Some(concern)
    }

    fn expectations(&mut self) -> Vec<Concern> {
        let (world, settings) = (self.world, self.app.settings());
        let mut concerns = Vec::new();
        for expected in &settings.expect {
            let missing = |message: String| {
                let hint = "read the logs of the Job or the operator that should make it, or correct `expect`";
                Problem::new(Reason::ExpectedObjectMissing, message).with_hint(hint)
            };
            let Some(id) = world.expected_id(settings, expected) else {
                concerns.push(Concern::waiting(missing(format!(
                    "it expects {} {}, but the cluster has no such kind",
                    expected.kind, expected.name
                ))));
                continue;
            };
            match world.expected.get(&id) {
                Some(Some(live)) => concerns
                    .extend(self.live_concern(&id, live, false).map(|concern| Concern { is_final: false, ..concern })),
                known => {
                    self.is_undecided |= known.is_none();
                    let is_failing = self.app.record.is_proven;
                    concerns.push(Concern {
                        is_failing,
                        ..Concern::waiting(missing("it is expected, but does not exist".into()).about(&id))
                    });
                }
            }
        }
        concerns
    }

    /// A Job gets its TTL only once its outcome is saved, so that it cannot vanish unrecorded.
    pub fn release_ttls(&mut self) {
        let finished =
            self.app.record.inventory.iter().filter(|(id, item)| item.outcome.is_some() && id.is(GroupKind::JOB));
        let due: Vec<_> = finished.filter_map(|(id, item)| Some((id.clone(), item.withheld_ttl?))).collect();
        if !due.is_empty() && self.is_writing() {
            self.propose(Step::ReleaseTtl(due));
        }
    }

    /// The content whose secrets the app's pods may print.
    fn running(&self) -> Option<&'a Arc<Content>> {
        self.app.record.next.as_ref().or(self.app.record.current.as_ref())
    }

    fn masker(&self) -> Option<&'a Arc<Masker>> {
        let digest = self.running()?.digest;
        self.app.masker.as_ref().filter(|(made_for, _)| *made_for == digest).map(|(_, masker)| masker)
    }

    /// Words from the cluster are shown only once the app's secrets are at hand to mask them.
    pub fn masked(&mut self, problem: Problem) -> Problem {
        let quotes_a_status = problem.reason == Reason::NotReady
            && problem.object.as_ref().is_some_and(|id| !crate::health::is_builtin(&id.kind));
        match self.masker() {
            Some(masker) if quotes_a_status => problem.masked(masker),
            None if quotes_a_status && self.running().is_some_and(|content| content.manifests.has_secrets) => {
                (self.is_undecided, self.wants_masker) = (true, true);
                Problem { message: "it is not ready".into(), evidence: Vec::new(), ..problem }
            }
            _ => problem.bounded(),
        }
    }

    pub fn inquiry(&mut self) -> Option<DiagnoseRequest> {
        let newest = self.running().filter(|_| self.wants_masker || !self.to_diagnose.is_empty())?;
        let earlier = self.app.record.current.iter().chain(self.app.record.previous().map(|past| &past.content));
        let contents = [newest].into_iter().chain(earlier.filter(|it| it.digest != newest.digest)).cloned().collect();
        let mut objects = std::mem::take(&mut self.to_diagnose);
        objects.dedup_by(|a, b| a.0 == b.0);
        Some(DiagnoseRequest { objects, settle: self.app.settings().settle, contents, masker: self.masker().cloned() })
    }
}
