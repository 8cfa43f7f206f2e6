//! From an app's concerns to one state, one cause and a next step.

use jiff::Timestamp;

use super::assess::{Assessment, Concern};
use super::decide::{Hold, Planner};
use super::{Desired, World};
use crate::health::{chain_position, later};
use crate::manifest::GroupKind;
use crate::record::{self, Outcome, changes_between};
use crate::status::{
    AppDetail, AppReport, Health, KeptObject, ObjectReport, Problem, Reason, Report, State, count, list, one_line,
    short_revision,
};

const MAX_NOTES: usize = 12;
const WORKLOADS: &[&str] = &["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "CronJob", "Pod"];

impl World {
    /// Of every app, or of those that `--app` chose.
    pub fn report(&self) -> Report {
        let apps = self.apps.values().filter(|app| !app.is_passive);
        let kept = apps.clone().flat_map(|app| {
            app.record
                .inventory
                .iter()
                .filter_map(|(id, item)| Some(KeptObject::new(&app.name, id, item.kept.as_ref()?)))
        });
        Report {
            cluster: self.cluster.cluster.clone(),
            revision: self.cluster.revision.clone(),
            apps: apps.filter_map(|app| app.report.clone()).collect(),
            kept: kept.collect(),
            notes: self.cluster.notes.clone(),
        }
    }
}

impl Planner<'_> {
    /// From when the timeout counts.
    fn since(&self) -> Timestamp {
        let (app, record) = (self.app, &self.app.record);
        match record.applied_at {
            _ if app.target().is_none_or(|target| !app.is_current(target)) => {
                record.hook_run.as_ref().map_or(app.changed_at, |run| run.started.max(app.changed_at))
            }
            _ if record.next.is_some() => record.hook_run.as_ref().map_or(self.now, |run| run.started),
            Some(applied_at) if !record.is_proven => applied_at,
            _ => app.unwell_since.unwrap_or(self.now),
        }
    }

    pub fn is_late(&mut self) -> bool {
        self.reached(later(self.since(), self.world.timeout_of(self.app)))
    }

    /// A run that ends gives every app its whole timeout, however long ago it was applied.
    pub fn is_overdue(&mut self) -> bool {
        let since = if self.app.record.is_proven && self.app.is_up_to_date() && self.app.unwell_since.is_none() {
            Timestamp::MIN
        } else {
            self.since()
        };
        self.world
            .started_at
            .is_some_and(|started| self.reached(later(since.max(started), self.world.timeout_of(self.app))))
    }

    /// The earliest link in the chain, among what is failing if anything is.
    pub fn cause(&self, hold: Option<&Hold>, assessment: &Assessment) -> Option<Concern> {
        let held = hold.map(|Hold { obstacle, .. }| Concern {
            is_failing: obstacle.state != State::Progressing,
            is_final: obstacle.is_final,
            ..Concern::waiting(obstacle.problem.clone())
        });
        let concerns = || held.iter().chain(&assessment.concerns);
        let is_starting = |kinds: &[&str]| {
            let is_one = |it: &Concern| {
                !it.is_failing && it.problem.object.as_ref().is_some_and(|id| kinds.contains(&id.kind.kind()))
            };
            !self.app.record.is_proven && concerns().any(is_one)
        };
        // These are normal while the app's own Job or server is still starting.
        let is_excused = |it: &Concern| match it.problem.reason {
            Reason::MissingReference => is_starting(&["Job"]),
            Reason::ApiUnavailable => is_starting(WORKLOADS),
            _ => false,
        };
        let is_failing = |it: &Concern| it.is_failing && (it.is_final || !is_excused(it));
        let rank = |it: &&Concern| (!is_failing(it), chain_position(it.problem.reason), it.problem.object.clone());
        let cause = concerns().min_by_key(rank)?;
        Some(Concern { is_failing: is_failing(cause), is_final: concerns().any(|it| it.is_final), ..cause.clone() })
    }

    /// The state, its cause, and whether waiting is of no use.
    fn verdict(&mut self, hold: Option<&Hold>, assessment: &Assessment) -> (State, Option<Problem>, bool) {
        let (app, record) = (self.app, &self.app.record);
        if self.is_suspended() {
            let (message, hint) = match (app.settings().suspend, record.is_suspended) {
                (true, _) => ("its spec says `suspend: true`", "remove that line to go on".to_owned()),
                (_, true) => ("it is suspended on request", format!("`trueup resume {}` goes on", app.name)),
                _ => ("the whole cluster is suspended on request", "`trueup resume --all` goes on".to_owned()),
            };
            return (State::Suspended, Some(Problem::new(Reason::Suspended, message).with_hint(hint)), true);
        }
        if let Some(setback) = app.setback.as_ref().filter(|setback| setback.count > 1) {
            return (
                if self.is_late() { State::Degraded } else { State::Progressing },
                Some(setback.problem.clone()),
                false,
            );
        }
        let is_unapplied = record.next.is_some() || app.target().is_none_or(|target| !app.is_current(target));
        if let Some(Hold { obstacle, .. }) = hold.filter(|hold| is_unapplied || hold.obstacle.state == State::Blocked) {
            if let Some(live) = self.cause(None, assessment).filter(|cause| cause.is_failing) {
                let live = self.masked(live.problem);
                self.notes.push(format!("what is live is failing too ({}): {}", live.reason, live.sentence()));
            }
            if obstacle.problem.reason == Reason::WaitingForApp && obstacle.problem.object.is_none() {
                let (problem, is_final) = self.explain_needs();
                return (State::Blocked, Some(problem), is_final);
            }
            let is_blocked =
                obstacle.state != State::Progressing || !hold.is_some_and(|hold| hold.is_transient) && self.is_late();
            return (
                if is_blocked { State::Blocked } else { State::Progressing },
                Some(obstacle.problem.clone()),
                obstacle.is_final,
            );
        }
        let Some(cause) = self.cause(hold, assessment) else {
            let unchecked = self.is_undecided.then(|| Problem::new(Reason::NotReady, "it is being checked"));
            return (if self.is_undecided { State::Progressing } else { State::Healthy }, unchecked, true);
        };
        self.decision.is_unwell = true;
        let mut problem = cause.problem;
        let others = assessment.concerns.iter().filter(|other| other.problem.object != problem.object);
        if others.clone().next().is_some() {
            self.notes.push(format!(
                "also not ready: {}",
                list(others.filter_map(|other| Some(other.problem.object.as_ref()?.spoken())))
            ));
        }
        let is_late = !cause.is_failing && !hold.is_some_and(|hold| hold.is_transient) && self.is_late();
        if is_late {
            problem
                .evidence
                .push(format!("its timeout of {} has passed", humantime::format_duration(self.world.timeout_of(app))));
        }
        (if cause.is_failing || is_late { State::Degraded } else { State::Progressing }, Some(problem), cause.is_final)
    }

    pub fn judge(&mut self, hold: Option<&Hold>, assessment: &Assessment) {
        let (app, record) = (self.app, &self.app.record);
        let (mut state, problem, is_final) = self.verdict(hold, assessment);
        let mut problem = problem.map(|problem| self.masked(problem));
        let is_waiting_for_app =
            problem.as_ref().is_some_and(|it| it.reason == Reason::WaitingForApp && it.object.is_none());
        let is_working = hold.is_some_and(|hold| hold.is_transient) && self.world.is_rendering();
        self.decision.is_at_rest =
            is_final || !self.is_writing() || !is_waiting_for_app && !is_working && self.is_overdue();

        let (mut suspect, mut last_good) =
            (record.current.as_ref().filter(|_| state == State::Degraded && !record.is_proven), record.previous());
        if let Some(rollback) = record
            .rollback
            .as_ref()
            .filter(|it| state != State::Suspended && state != State::Blocked && app.is_current(&it.to))
        {
            self.notes.extend(
                problem.map(|live| format!("the restored revision is {state} ({}): {}", live.reason, live.sentence())),
            );
            let restored = short_revision(&rollback.to.revision);
            let requested = Problem::new(Reason::Requested, format!("{restored} was restored on request"));
            let hint = match rollback.cause {
                Some(_) => format!(
                    "{restored} is live again; commit a fix, or try once more with `trueup resume {}`",
                    app.name
                ),
                None => format!("`trueup resume {}` returns to what git asks for", app.name),
            };
            (state, problem) = (State::RolledBack, Some(rollback.cause.clone().unwrap_or(requested).with_hint(hint)));
            (suspect, last_good) =
                (Some(&rollback.from), record.history.iter().find(|past| past.content.digest == rollback.to.digest));
        } else if let (Some(_), Some(past), Some(problem)) = (suspect, last_good, &mut problem) {
            let offer = format!(
                "`trueup rollback {}` restores {}, which was Healthy",
                app.name,
                short_revision(&past.content.revision)
            );
            problem.hint = Some(problem.hint.take().map_or_else(|| offer.clone(), |hint| format!("{hint}; {offer}")));
        }
        let changed = suspect.zip(last_good).map(|(new, old)| changes_between(&old.content, new)).unwrap_or_default();

        self.add_notes(state);
        let content = record.current.as_ref().or(app.desired_content());
        let is_shown = |entry: &&record::Entry| entry.role != record::Role::Implied && entry.hook().is_none();
        let objects = content.map_or(0, |content| content.entries.iter().filter(is_shown).count());
        self.decision.report = Some(AppReport {
            name: app.name.clone(),
            state,
            revision: record.current.as_ref().map(|content| content.revision.clone()),
            reason: problem.as_ref().map(|problem| problem.reason),
            object: problem.as_ref().and_then(|problem| Some(problem.object.as_ref()?.to_string())),
            message: problem.as_ref().map_or_else(|| count(objects, "object"), |problem| problem.message.clone()),
            evidence: problem.as_ref().map(|problem| problem.evidence.clone()).unwrap_or_default(),
            changed: changed.iter().map(|line| one_line(line, 400)).collect(),
            hint: problem.and_then(|problem| problem.hint),
            notes: self.notes.iter().take(MAX_NOTES).map(|note| one_line(note, 500)).collect(),
            objects,
            needs: app.settings().needs.clone(),
            detail: None,
        });
    }

    fn add_notes(&mut self, state: State) {
        let (app, record) = (self.app, &self.app.record);
        let entries = || record.current.iter().flat_map(|content| &content.entries);
        let runs = |entry: &record::Entry| {
            WORKLOADS.contains(&entry.id.kind.kind()) || !crate::health::is_builtin(&entry.id.kind)
        };
        if state == State::Healthy
            && app.settings().expect.is_empty()
            && entries().any(|it| it.id.is(GroupKind::JOB))
            && !entries().any(runs)
        {
            self.notes.push(
                "it runs nothing but a Job; list what that should make under `expect`, so that it is checked".into(),
            );
        }
        if state == State::Blocked {
            let is_current = |id: &crate::manifest::ObjectId, digest| {
                entries().any(|entry| entry.id == *id && Some(entry.digest) == digest)
            };
            let laid = record
                .inventory
                .iter()
                .filter(|(id, item)| id.kind.is_foundation() && item.applied.is_some() && item.kept.is_none());
            let laid: Vec<_> =
                laid.filter(|(id, item)| !is_current(id, item.applied)).map(|(id, _)| id.spoken()).collect();
            self.notes.extend((!laid.is_empty()).then(|| format!("already laid for it: {}", list(laid))));
        }
        if let (Some(rollback), State::Blocked) = (&record.rollback, state) {
            let (to, name) = (short_revision(&rollback.to.revision), &app.name);
            self.notes
                .push(format!("this keeps it from being rolled back to {to}; `trueup resume {name}` gives that up"));
        }
        let is_unknown = |kind: &&String| self.world.catalog.named(kind).is_none() && state == State::Healthy;
        let unknown: Vec<_> = app.settings().named_kinds().filter(is_unknown).collect();
        self.notes.extend(
            (!unknown.is_empty()).then(|| format!("its spec names the kind {}, which is not served", list(unknown))),
        );
        if let (Desired::Faulty(problem), true) = (&app.desired, state != State::Blocked) {
            self.notes.push(format!("in git it is faulty ({}): {}", problem.reason, problem.sentence()));
        }
        if record.was_damaged {
            self.notes.push("its record was damaged and begun afresh, so its earlier history is lost".into());
        }
        let warnings = record
            .warnings
            .iter()
            .flat_map(|(id, warnings)| warnings.iter().map(move |text| format!("{}: {text}", id.spoken())));
        self.notes
            .extend(warnings.chain(record.current.iter().flat_map(|content| content.warnings.clone())).take(MAX_NOTES));
    }

    pub fn detail(&mut self) -> AppDetail {
        let record = &self.app.record;
        let Some(content) = &record.current else {
            return AppDetail { resources: Vec::new(), sources: Vec::new(), history: Vec::new() };
        };
        let concerns = self.assess(content).concerns;
        let own = content
            .lasting()
            .filter(|(_, entry)| entry.role != record::Role::Implied)
            .map(|(_, entry)| entry.id.clone());
        let expected =
            record.settings.expect.iter().filter_map(|expected| self.world.expected_id(&record.settings, expected));
        let mut resources = Vec::new();
        for id in own.chain(expected).collect::<Vec<_>>() {
            let live = self.world.live(&id).or_else(|| self.world.expected.get(&id)?.as_ref());
            let (health, message) = match (concerns.iter().find(|it| it.problem.object.as_ref() == Some(&id)), live) {
                (Some(it), _) => (
                    if it.is_failing { Health::Failed } else { Health::Progressing },
                    self.masked(it.problem.clone()).message,
                ),
                _ if record.inventory.get(&id).is_some_and(|item| item.outcome == Some(Outcome::Succeeded)) => {
                    (Health::Healthy, "it has finished".into())
                }
                (None, Some(live)) if live.verdict.holds_app_back() => (Health::Healthy, String::new()),
                (None, Some(live)) => (live.verdict.health, one_line(&live.verdict.message, 200)),
                (None, None) => (Health::Unknown, String::new()),
            };
            resources.push(ObjectReport { object: id.to_string(), health, message });
        }
        AppDetail { resources, sources: content.sources(), history: self.app.history() }
    }
}
