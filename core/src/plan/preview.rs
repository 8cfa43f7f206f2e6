//! The plan as `diff` shows it: the same checks and fates, with nothing written.

use jiff::Timestamp;
use serde::Serialize;

use super::decide::Planner;
use super::prune::Fate;
use super::rollout::refusals;
use super::standing::ApplyReadiness;
use super::{App, Desired, Method, Step, World};
use crate::manifest::ObjectId;
use crate::record::{HookPhase, Role};
use crate::spec::AppName;
use crate::status::{Kept, Problem, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Change,
    Recreate,
    Prune,
    Keep,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub action: Action,
    pub object: String,
    pub diff: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The entry to show, for an object that the server could not dry-run.
    #[serde(skip)]
    pub unchecked: Option<usize>,
}

impl Change {
    pub fn new(action: Action, id: &ObjectId, diff: String) -> Self {
        Self { action, object: id.to_string(), diff, reason: None, message: None, unchecked: None }
    }

    pub fn kept(id: &ObjectId, kept: &Kept) -> Self {
        Self {
            reason: Some(kept.reason()),
            message: Some(kept.to_string()),
            ..Self::new(Action::Keep, id, String::new())
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct AppPreview {
    pub name: AppName,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "shown")]
    pub problem: Option<Problem>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

fn shown<S: serde::Serializer>(problem: &Option<Problem>, serializer: S) -> Result<S::Ok, S::Error> {
    problem.as_ref().map(Problem::to_json).serialize(serializer)
}

impl World {
    pub fn preview(&self, app: &App, now: Timestamp) -> AppPreview {
        Planner::new(self, app, now).preview()
    }
}

impl Planner<'_> {
    /// Dry-runs every object and surveys every leaver.
    pub fn rehearse(&mut self) {
        self.is_undecided = self.world.is_rendering();
        self.decision.follows_news = true;
        if let Some(content) = self.app.target().filter(|_| !self.is_undecided && !self.is_suspended()) {
            self.gate();
            let pending = self.pending(content);
            self.is_undecided |= pending.iter().any(|it| {
                self.world.catalog.kinds.contains_key(&it.entry.id.kind) && !self.world.has_sight(&it.entry.id.kind)
            });
            self.preflight(content, &pending);
        }
        let fates = if self.is_undecided { Vec::new() } else { self.fates() };
        let unsurveyed = |foundations: bool| {
            fates
                .iter()
                .filter(move |(id, _, fate)| *fate == Fate::Unsurveyed && id.kind.is_foundation() == foundations)
        };
        if let Some(foundations) =
            [false, true].into_iter().find(|foundations| unsurveyed(*foundations).next().is_some())
        {
            let leaving =
                fates.iter().filter(|(.., fate)| *fate == Fate::Delete).map(|(id, ..)| (*id).clone()).collect();
            self.propose(Step::CheckDelete(self.pruning(unsurveyed(foundations), leaving)));
        }
        self.decision.is_at_rest = true;
        self.finish(None);
    }

    /// Why the app's target would not be applied, as far as it has been checked.
    pub fn refusal(&mut self) -> Option<Problem> {
        let content = self.app.target()?;
        let gate = (!self.app.is_current(content)).then(|| self.gate()).flatten();
        gate.or_else(|| refusals(&self.pending(content))).map(|hold| hold.obstacle.problem.bounded())
    }

    fn preview(&mut self) -> AppPreview {
        let app = self.app;
        let mut preview = AppPreview { name: app.name.clone(), ..AppPreview::default() };
        if let Some(content) = app.target().filter(|_| !self.is_suspended()) {
            let pending = self.pending(content);
            preview.problem = self.refusal();
            for it in
                pending.iter().filter(|it| it.entry.role != Role::Implied || self.world.live(&it.entry.id).is_none())
            {
                let id = &it.entry.id;
                match (&it.standing, app.checks.get(&it.entry.digest).map(|check| &check.result)) {
                    _ if self.is_applied(it.entry)
                        && app.record.inventory.get(id).is_some_and(|item| item.outcome.is_some()) => {}
                    (ApplyReadiness::Ready(method), Some(Ok(passed))) => {
                        let Some(difference) = &passed.difference else { continue };
                        let action = if *method == Method::Recreate {
                            Action::Recreate
                        } else if difference.is_new {
                            Action::Create
                        } else {
                            Action::Change
                        };
                        preview.changes.push(Change::new(action, id, difference.text.clone()));
                        preview.warnings.extend(passed.warnings.iter().map(|text| format!("{}: {text}", id.spoken())));
                    }
                    (ApplyReadiness::Imminent(why) | ApplyReadiness::Deferred(why), _)
                        if !self.is_applied(it.entry) || self.world.live(id).is_none() =>
                    {
                        let action = if self.world.live(id).is_some() { Action::Change } else { Action::Create };
                        let message = Some(format!("not checked by the server: {}", why.message));
                        preview.changes.push(Change {
                            message,
                            unchecked: Some(it.index),
                            ..Change::new(action, id, String::new())
                        });
                    }
                    _ => {}
                }
            }
            if !app.is_current(content)
                && [HookPhase::Pre, HookPhase::Post].iter().any(|phase| self.has_hooks(content, *phase))
            {
                preview.warnings.push("its chart's hooks will run".into());
            }
        }
        let is_frozen = self.is_suspended() || app.record.rollback.is_some();
        if is_frozen && app.desired_content().is_some_and(|wished| !app.is_current(wished)) {
            preview.warnings.push("it differs in git, but that is not applied until it is resumed".into());
        }
        if let Desired::Faulty(problem) = &app.desired {
            preview.problem = Some((**problem).clone());
        }
        if let Some(setback) = &app.setback {
            preview.problem = Some(Problem { reason: Reason::ApiUnavailable, ..setback.problem.clone() });
        }
        for (id, _, fate) in self.fates() {
            match fate {
                Fate::Delete => preview.changes.push(Change::new(Action::Prune, id, String::new())),
                Fate::Keep(kept)
                    if app.record.inventory.get(id).is_some_and(|item| item.kept.as_ref() != Some(&kept)) =>
                {
                    preview.changes.push(Change::kept(id, &kept))
                }
                _ => {}
            }
        }
        preview
    }
}
