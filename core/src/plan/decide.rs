//! The one function that says what an app does next.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::assess::Assessment;
use super::edit::Edit;
use super::{App, Batch, Desired, DiagnoseRequest, HealthPolicy, Method, ObjectTask, Role, Step, World};
use crate::health::later;
use crate::manifest::ObjectId;
use crate::record::{Content, Obstacle};
use crate::spec::OnFailure;
use crate::status::{AppDetail, AppReport, Problem, Reason, State};
pub use crate::time::backoff;

/// A step handles at most this many objects, so that a newer commit never waits long.
pub const BATCH: usize = 200;
/// Fingerprints and UIDs can be found again, so saving them may wait for a save that has more to say.
const LAZY_SAVE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Decision {
    pub edit: Option<Edit>,
    pub step: Option<Step>,
    pub inquiry: Option<DiagnoseRequest>,
    /// None for an app that has left git.
    pub report: Option<AppReport>,
    pub pods: Vec<PodWatch>,
    pub wake_at: Option<Timestamp>,
    /// It waits for something outside itself, so any news is a reason to decide again.
    pub follows_news: bool,
    pub wants_distribution: bool,
    pub is_judged: bool,
    pub is_unwell: bool,
    pub is_acknowledged: bool,
    pub is_at_rest: bool,
}

/// Pods whose changes are a cue to look at a workload again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodWatch {
    pub workload: ObjectId,
    pub selector: (&'static str, String),
}

/// Why what should be live is not all applied.
#[derive(Clone, Debug)]
pub struct Hold {
    pub obstacle: Obstacle,
    /// Likely to end in a moment, and so not worth recording.
    pub is_transient: bool,
}

impl Hold {
    pub fn blocked(problem: Problem, is_final: bool) -> Self {
        Self { obstacle: Obstacle { state: State::Blocked, problem, is_final }, is_transient: false }
    }

    pub fn waiting(problem: Problem) -> Self {
        Self { obstacle: Obstacle { state: State::Progressing, problem, is_final: false }, is_transient: false }
    }

    fn recorded(obstacle: Obstacle) -> Self {
        Self { obstacle, is_transient: false }
    }

    pub fn working(what: &str) -> Self {
        Self { is_transient: true, ..Self::waiting(Problem::new(Reason::NotReady, what)) }
    }
}

/// One decision in the making. Its methods are spread over this folder by subject.
pub struct Planner<'a> {
    pub world: &'a World,
    pub app: &'a App,
    pub now: Timestamp,
    pub decision: Decision,
    pub edit: Option<Edit>,
    pub to_diagnose: Vec<(ObjectId, HealthPolicy)>,
    pub notes: Vec<String>,
    /// A look is needed before the app can be judged.
    pub is_undecided: bool,
    /// Something is due soon enough to wait for.
    pub is_expectant: bool,
    pub wants_masker: bool,
}

pub fn decide(world: &World, app: &App, now: Timestamp) -> Decision {
    let mut planner = Planner::new(world, app, now);
    planner.plan();
    planner.decision
}

impl World {
    /// The app's report with its objects, sources and history.
    pub fn detailed_report(&self, app: &App, now: Timestamp) -> Option<AppReport> {
        let detail: AppDetail = Planner::new(self, app, now).detail();
        Some(AppReport { detail: Some(Box::new(detail)), ..app.report.as_deref()?.clone() })
    }
}

impl<'a> Planner<'a> {
    pub fn new(world: &'a World, app: &'a App, now: Timestamp) -> Self {
        let (decision, edit, to_diagnose, notes, is_undecided, is_expectant, wants_masker) = Default::default();
        Self { world, app, now, decision, edit, to_diagnose, notes, is_undecided, is_expectant, wants_masker }
    }

    /// Whether `time` has come. If not, the app is woken then.
    pub fn reached(&mut self, time: Timestamp) -> bool {
        if self.now < time && time != Timestamp::MAX {
            self.decision.wake_at = Some(self.decision.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        self.now >= time
    }

    /// The first step proposed is the one taken.
    pub fn propose(&mut self, step: Step) {
        self.decision.step.get_or_insert(step);
    }

    /// Edits come before any step, so that several share one save.
    pub fn amend(&mut self, edit: Edit) {
        if self.is_writing() {
            self.edit.get_or_insert(edit);
        }
    }

    pub fn is_writing(&self) -> bool {
        self.world.role == Role::Writer && !self.app.is_passive
    }

    pub fn is_suspended(&self) -> bool {
        self.app.is_suspended() || self.world.cluster.is_suspended
    }

    pub fn task(&self, content: &Content, index: usize) -> ObjectTask {
        let (id, settings) = (&content.entries[index].id, self.app.settings());
        let item = self.app.record.inventory.get(id);
        ObjectTask {
            index,
            health_policy: self.world.health_policy(settings, &id.kind),
            ignored: self.ignored(id),
            method: Method::Plain,
            is_adopting: item.is_none_or(|item| item.uid.is_none()),
            withholds_ttl: item
                .is_none_or(|item| item.outcome.is_none() || item.applied != Some(content.entries[index].digest)),
            may_replace: settings.recreate.iter().any(|kind| id.kind.is_named(kind)),
            may_write: true,
        }
    }

    pub fn batch(&self, content: &Arc<Content>, tasks: impl IntoIterator<Item = ObjectTask>) -> Batch {
        Batch {
            content: content.clone(),
            tasks: tasks.into_iter().take(BATCH).collect(),
            explains: self.world.role == Role::Rehearsal,
        }
    }

    fn plan(&mut self) {
        let app = self.app;
        self.take_in_wish();
        let hold = match self.world.role {
            Role::Rehearsal if !app.is_passive => return self.rehearse(),
            _ if app.is_removed() => None,
            _ => self.advance(),
        };
        if !app.is_removed() {
            let assessment =
                app.record.current.as_ref().filter(|_| !self.is_suspended()).map(|current| self.assess(current));
            let assessment = assessment.unwrap_or_default();
            self.judge(hold.as_ref(), &assessment);
            self.prove_or_roll_back(hold.as_ref(), &assessment);
        }
        if self.is_writing() {
            self.prune();
            self.record_obstacle(hold.as_ref());
        }
        self.finish(hold.as_ref());
    }

    fn take_in_wish(&mut self) {
        let (app, record) = (self.app, &self.app.record);
        if app.new_settings.is_some() {
            self.amend(Edit::TakeSettings);
        }
        // The mark of abandonment must be stored first, and the engine holds the wish back until it is.
        if !matches!(app.desired, Desired::Unknown) && app.is_removed() != record.has_left_git {
            self.amend(Edit::LeftGit(app.is_removed()));
        }
        let (Some(wished), Some(recorded)) = (app.desired_content(), record.last_desired()) else { return };
        if wished.digest == recorded.digest && !Arc::ptr_eq(wished, recorded) && !wished.is_provisional() {
            self.amend(Edit::Retrace(wished.clone()));
        }
        if record.rollback.as_ref().is_some_and(|it| it.cause.is_some() && it.from.digest != wished.digest) {
            self.amend(Edit::EndRollback);
        }
    }

    /// What a reader can tell of why the app's target is not all applied.
    fn recorded_hold(&mut self) -> Option<Hold> {
        let (app, record) = (self.app, &self.app.record);
        let not_ready = |what: &str| Problem::new(Reason::NotReady, what);
        let awaits_hooks =
            record.hook_run.is_some() || record.released != record.current.as_ref().and_then(|it| it.release());
        let hold = match (&record.obstacle, &record.rollback) {
            (Some(obstacle), _) => Hold::recorded(obstacle.clone()),
            _ if awaits_hooks => Hold::waiting(not_ready("its hooks have not finished")),
            _ if record.current.is_none() => Hold::blocked(not_ready("it has not been applied"), true),
            (_, Some(rollback)) if !app.is_current(&rollback.to) => Hold::working("it is being rolled back"),
            _ => return None,
        };
        Some(self.hook_in_progress().unwrap_or(hold))
    }

    /// Moves the app towards its target, and says what holds it back.
    fn advance(&mut self) -> Option<Hold> {
        let (app, record) = (self.app, &self.app.record);
        if !self.is_writing() {
            return self.recorded_hold();
        }
        let recorded = || record.obstacle.clone().map(Hold::recorded);
        if app.is_rendering {
            self.is_undecided = true;
            return Some(Hold::working("it is being rendered"));
        }
        let fault = if let Desired::Faulty(problem) = &app.desired {
            Some(Hold::blocked((**problem).clone(), true))
        } else {
            None
        };
        if self.is_suspended() {
            let unapplied =
                Problem::new(Reason::NotReady, "it changed in git while suspended, and that is not applied yet");
            return fault.or_else(|| {
                if matches!(app.desired, Desired::Unknown) {
                    recorded()
                } else {
                    (!app.is_up_to_date()).then(|| Hold::waiting(unapplied))
                }
            });
        }
        // Without git, an obstacle may be about content that this process has never seen.
        let is_blind = matches!(app.desired, Desired::Unknown) && record.rollback.is_none();
        // Going back to the current content would forget the hooks that have begun, and so run them again.
        if (is_blind || fault.is_some()) && record.next.is_some() {
            return fault
                .or_else(recorded)
                .or(Some(Hold::waiting(Problem::new(Reason::NotReady, "its hooks wait for the repository"))));
        }
        let hold = app.target().and_then(|target| self.roll_out(target));
        fault
            .filter(|_| record.rollback.is_none())
            .or_else(|| {
                recorded().filter(|it| {
                    is_blind
                        && (hold.is_some()
                            || it.obstacle.problem.object.is_none()
                            || it.obstacle.state == State::Blocked)
                })
            })
            .or(hold)
    }

    fn prove_or_roll_back(&mut self, hold: Option<&Hold>, assessment: &Assessment) {
        let (app, record) = (self.app, &self.app.record);
        let is_settled =
            app.target().is_some_and(|target| app.is_current(target)) && !self.is_undecided && !self.is_suspended();
        if !is_settled || record.is_proven {
            return;
        }
        if assessment.concerns.is_empty()
            && (hold.is_none()
                || matches!(app.desired, Desired::Faulty(_))
                    && self.decision.step.is_none()
                    && record.hook_run.is_none())
        {
            return self.amend(Edit::Prove);
        }
        let is_degraded = self
            .decision
            .report
            .as_ref()
            .is_some_and(|it| it.state == State::Degraded && it.reason != Some(Reason::Drifted));
        let cause = self.cause(hold, assessment).filter(|_| is_degraded && app.setback.is_none());
        let Some((problem, is_certain)) = cause.map(|cause| (cause.problem, cause.is_final || cause.is_persistent))
        else {
            return;
        };
        if let (OnFailure::Rollback, None, Some(past)) =
            (app.settings().on_failure, &record.rollback, record.previous())
            && (is_certain || self.is_late())
        {
            let cause = Box::new(self.masked(problem));
            self.amend(Edit::RollBack { to: past.content.clone(), cause });
        }
    }

    fn record_obstacle(&mut self, hold: Option<&Hold>) {
        let is_deciding =
            self.is_busy_with_its_wish() || self.app.is_busy || hold.is_some_and(|hold| hold.is_transient);
        let obstacle =
            hold.map(|hold| Obstacle { problem: self.masked(hold.obstacle.problem.clone()), ..hold.obstacle.clone() });
        if !is_deciding && obstacle != self.app.record.obstacle {
            self.amend(Edit::Obstacle(obstacle.map(Box::new)));
        }
    }

    fn is_busy_with_its_wish(&self) -> bool {
        matches!(self.decision.step, Some(Step::Apply(_) | Step::StartHook(..)))
    }

    /// Chooses among what was proposed.
    pub fn finish(&mut self, hold: Option<&Hold>) {
        let (app, world) = (self.app, self.world);
        let can_save = world.role == Role::Writer && !app.is_forgotten;
        let is_closing =
            world.is_closing || world.started_at.is_some() && self.decision.step.is_none() && self.decision.is_at_rest;
        let must_save = can_save && app.saving.is_urgent();
        let is_save_due =
            can_save && !app.saving.is_clean() && (is_closing || self.reached(later(app.saving.since, LAZY_SAVE)));
        let proposed = self.decision.step.take().filter(|_| !world.is_closing);
        let has_edit = self.edit.is_some();
        let step = must_save.then_some(Step::Save).or(proposed).or(is_save_due.then_some(Step::Save));
        let inquiry = self.inquiry();

        let retry_at = app
            .setback
            .as_ref()
            .map(|it| later(it.at, backoff(Duration::from_millis(200), it.count, Duration::from_secs(15))));
        let is_free = retry_at.is_none_or(|at| self.reached(at));
        let is_idle = step.is_none() && !has_edit && !app.is_busy && !self.is_undecided && !self.is_expectant;
        let gave_up = app.setback.as_ref().is_some_and(|setback| setback.count > 3)
            && (world.role != Role::Writer || self.is_overdue());

        let decision = &mut self.decision;
        decision.is_judged = !self.is_undecided;
        decision.is_at_rest = (decision.is_at_rest || app.is_removed()) && is_idle && !app.is_rendering || gave_up;
        let is_recorded = hold.is_none_or(|hold| !hold.is_transient) || app.is_up_to_date() && !app.is_rendering;
        decision.is_acknowledged = is_recorded && !has_edit && !app.saving.is_urgent() && !app.is_rendering;
        decision.edit = self.edit.take().filter(|_| !app.is_busy);
        decision.step = step.filter(|_| !has_edit && !app.is_busy && is_free);
        decision.inquiry = inquiry.filter(|_| is_free && !app.is_inquiring && !world.is_closing);
    }
}
