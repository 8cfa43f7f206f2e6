//! Where one declared object stands on its way into the cluster.

use std::time::Duration;

use super::decide::{Planner, backoff};
use super::ties::{ObjectRelation, kind_key};
use super::{App, Method, Role, WatchState, World};
use crate::health::{is_builtin, later};
use crate::manifest::{GroupKind, ObjectId};
use crate::record::{self, Entry};
use crate::spec::nearest;
use crate::status::{Problem, Reason, State, list};

/// For this long after a commit, another app's write is a reason to try a refused object again.
const EAGER: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub enum ApplyReadiness {
    /// Applied, or someone else's to apply.
    Done,
    Unchecked,
    Ready(Method),
    /// It can be checked in a moment, so the whole app waits and nothing is written unchecked.
    Imminent(Problem),
    /// It waits, and the rest go ahead.
    Deferred(Problem),
    Blocked {
        problem: Problem,
        is_final: bool,
    },
}

impl World {
    pub fn ownership_problem(&self, app: &App, entry: &Entry) -> Option<Problem> {
        let owner = self.owner(&entry.id).filter(|owner| **owner != app.name && !entry.id.kind.is_foundation())?;
        let problem = Problem::new(Reason::OwnedByAnotherApp, format!("the app {owner} declares it too, and owns it"));
        Some(
            problem
                .about(&entry.id)
                .with_hint("remove it from one of the two; moving it in one commit deletes nothing"),
        )
    }
}

impl Planner<'_> {
    /// A Namespace or CRD that is not this app's to write.
    pub fn is_borrowed(&self, entry: &Entry) -> bool {
        let (world, id) = (self.world, &entry.id);
        if !id.kind.is_foundation() {
            return false;
        }
        let is_unseen = matches!(world.sight(&id.kind), Some(WatchState::Forbidden(_)));
        let is_someone_elses = match world.live(id) {
            Some(live) if live.rival.is_some() => !self.app.record.inventory.contains_key(id),
            live => {
                entry.role == record::Role::Implied
                    && (live.is_some() || is_unseen)
                    && world.ties.apps(id, ObjectRelation::Holds).next().is_none()
            }
        };
        is_someone_elses || !self.may_make(id) && world.owner(id).is_some_and(|owner| *owner != self.app.name)
    }

    /// A Namespace that apps only imply is made by whichever gets to it first, so that none waits on another's fault.
    fn may_make(&self, namespace: &ObjectId) -> bool {
        let ties = &self.world.ties;
        ties.has(namespace, ObjectRelation::Implies, &self.app.name)
            && [ObjectRelation::Declares, ObjectRelation::Holds]
                .iter()
                .all(|tie| ties.apps(namespace, *tie).next().is_none())
    }

    /// Earlier content must not put back an older CRD.
    pub fn would_downgrade(&self, entry: &Entry) -> bool {
        let is_wished = || {
            self.app
                .desired_content()
                .is_some_and(|wished| wished.entries.iter().any(|other| other.digest == entry.digest))
        };
        entry.definition().is_some() && self.world.live(&entry.id).is_some() && !is_wished()
    }

    /// A Job of a restored revision did its work when that revision first became Healthy.
    pub fn has_run_before(&self, entry: &Entry) -> bool {
        entry.id.is(GroupKind::JOB) && self.app.record.rollback.is_some()
    }

    /// A rollback does not take back what git has since moved to another app.
    fn has_moved_on(&self, entry: &Entry) -> bool {
        self.app.record.rollback.is_some() && self.world.owner(&entry.id).is_some_and(|owner| *owner != self.app.name)
    }

    pub fn is_applied(&self, entry: &Entry) -> bool {
        self.app.record.inventory.get(&entry.id).is_some_and(|item| item.applied == Some(entry.digest))
    }

    pub fn standing(&mut self, entry: &Entry) -> ApplyReadiness {
        let is_done = self.is_applied(entry) && self.world.role != Role::Rehearsal;
        let is_left_out = self.has_run_before(entry) || self.has_moved_on(entry) || self.would_downgrade(entry);
        if is_done || is_left_out || self.is_borrowed(entry) {
            return ApplyReadiness::Done;
        }
        self.obstruction(entry).unwrap_or_else(|| self.checked(entry))
    }

    /// What keeps the object from even being dry-run.
    pub fn obstruction(&mut self, entry: &Entry) -> Option<ApplyReadiness> {
        let standing = self
            .ownership(entry)
            .or_else(|| self.kind(entry))
            .or_else(|| self.namespace(entry))
            .or_else(|| self.sight(&entry.id))?;
        self.decision.follows_news = true;
        Some(match standing {
            // An app that is still rendering may bring what is missing, or give up what is contested.
            ApplyReadiness::Blocked { problem, .. } if self.world.is_rendering() && !self.was_blocked_by(&problem) => {
                ApplyReadiness::Imminent(problem)
            }
            standing => standing,
        })
    }

    fn was_blocked_by(&self, problem: &Problem) -> bool {
        self.app.is_judged
            && self.app.record.obstacle.as_ref().is_some_and(|obstacle| obstacle.problem.reason == problem.reason)
    }

    fn ownership(&self, entry: &Entry) -> Option<ApplyReadiness> {
        Some(ApplyReadiness::Blocked { problem: self.world.ownership_problem(self.app, entry)?, is_final: true })
    }

    /// Imminent while `provider` is on its way to laying what is awaited; deferred once it is stuck.
    fn awaiting(&self, provider: &App, problem: Problem) -> ApplyReadiness {
        let is_stuck = provider.is_judged
            && provider.report.as_ref().is_some_and(|report| {
                report.state != State::Progressing
                    && report.state != State::Healthy
                    && report.reason != Some(Reason::WaitingForApp)
            });
        if provider.name == self.app.name || !is_stuck && !provider.is_passive {
            ApplyReadiness::Imminent(problem)
        } else {
            ApplyReadiness::Deferred(problem)
        }
    }

    fn kind(&self, entry: &Entry) -> Option<ApplyReadiness> {
        let (world, kind, version) = (self.world, &entry.id.kind, &entry.version);
        let is_served = world.catalog.serves(kind, version);
        let problem = |reason: Reason, message: String| Problem::new(reason, message).about(&entry.id);
        let definition = if is_builtin(kind) { None } else { world.definition(kind) };
        if let Some((provider, crd)) = definition {
            let waits = || {
                problem(
                    Reason::WaitingForKind,
                    format!("it waits for the CRD {}, from the app {}", crd.id.name, provider.name),
                )
            };
            let will_serve = crd.definition().is_some_and(|definition| definition.served_versions.contains(version));
            let is_laid = provider.record.inventory.get(&crd.id).is_some_and(|item| item.applied == Some(crd.digest));
            let is_frozen = provider.record.rollback.is_some()
                || provider.desired_content().is_none()
                || world.live(&crd.id).is_some_and(|live| live.rival.is_some());
            match self.awaiting(provider, waits()) {
                standing if !is_served && will_serve => return Some(standing),
                // Checking against the old schema would refuse what the new one allows.
                standing @ ApplyReadiness::Imminent(_)
                    if is_served && !is_laid && !is_frozen && provider.state() != Some(State::Blocked) =>
                {
                    return Some(standing);
                }
                standing if is_served && !is_laid && !is_frozen && provider.name == self.app.name => {
                    return Some(standing);
                }
                _ => {}
            }
        }
        if is_served {
            return None;
        }
        if let Some(provider) = world
            .ties
            .apps(&kind_key(kind), ObjectRelation::Provides)
            .next()
            .filter(|_| !world.catalog.kinds.contains_key(kind))
        {
            return Some(ApplyReadiness::Deferred(problem(
                Reason::WaitingForKind,
                format!("it waits for the kind {kind}, which the app {provider} provides"),
            )));
        }
        if world.catalog.stale.contains(kind.group()) {
            return Some(ApplyReadiness::Deferred(problem(
                Reason::ApiUnavailable,
                format!("the API {} does not answer", kind.group()),
            )));
        }
        let namesake = world.catalog.kinds.get_key_value(kind).or_else(|| {
            world
                .catalog
                .kinds
                .iter()
                .find(|(other, _)| other.kind() == kind.kind() && is_builtin(other) && is_builtin(kind))
        });
        let problem = match namesake {
            Some((other, served)) => {
                let versions = list(served.versions.iter().map(|version| other.api_version(version)));
                problem(
                    Reason::UnknownKind,
                    format!("the cluster serves {} as {versions}, not as {}", kind.kind(), kind.api_version(version)),
                )
                .with_hint("move the manifest to a served version, or take a newer release of it")
            }
            None => {
                let similar = nearest(
                    kind.kind(),
                    world.catalog.kinds.keys().filter(|other| other.group() == kind.group()).map(GroupKind::kind),
                );
                let hint = format!(
                    "add an app that has its CRD, or name the kind under `provides` in the app that makes it{}",
                    similar.map_or_else(String::new, |name| format!("; or did you mean {name}?"))
                );
                problem(
                    Reason::UnknownKind,
                    format!("the cluster does not serve {kind} {version}, and no app provides it"),
                )
                .with_hint(hint)
            }
        };
        Some(ApplyReadiness::Blocked { problem, is_final: true })
    }

    fn namespace(&self, entry: &Entry) -> Option<ApplyReadiness> {
        if entry.id.namespace.is_empty() {
            return None;
        }
        let (world, namespace) = (self.world, ObjectId::of_namespace(&entry.id.namespace));
        let problem = |reason: Reason, what: &str| {
            Problem::new(reason, format!("its namespace {} {what}", namespace.name)).about(&entry.id)
        };
        match (world.live(&namespace), world.sight(&namespace.kind)) {
            (Some(live), _) => {
                live.deleted_at.map(|_| ApplyReadiness::Imminent(problem(Reason::MissingReference, "is being deleted")))
            }
            (None, Some(WatchState::Forbidden(_))) => None,
            (None, _) => Some(match world.owner(&namespace).and_then(|owner| world.apps.get(owner)) {
                _ if self.may_make(&namespace) => ApplyReadiness::Imminent(problem(Reason::NotReady, "is to be made")),
                Some(owner) => self.awaiting(
                    owner,
                    problem(Reason::WaitingForApp, &format!("is to be made by the app {}", owner.name)),
                ),
                None => {
                    let hint = "declare the Namespace in some app, or make it this app's `namespace`";
                    ApplyReadiness::Blocked {
                        problem: problem(Reason::MissingReference, "does not exist").with_hint(hint),
                        is_final: false,
                    }
                }
            }),
        }
    }

    /// Nothing is written that could not then be watched.
    pub fn sight(&self, id: &ObjectId) -> Option<ApplyReadiness> {
        let problem = |reason: Reason, message: &str| Problem::new(reason, message).about(id);
        match self.world.sight(&id.kind) {
            Some(WatchState::Current) => None,
            None | Some(WatchState::Relisting) => {
                Some(ApplyReadiness::Imminent(problem(Reason::NotReady, "its kind is being listed")))
            }
            Some(WatchState::Failed(why)) => Some(ApplyReadiness::Deferred(problem(
                Reason::ApiUnavailable,
                &format!("its kind cannot be listed: {why}"),
            ))),
            Some(WatchState::Forbidden(why)) => {
                let problem = problem(Reason::Rejected, why).with_hint("grant trueup that verb on that resource");
                Some(ApplyReadiness::Blocked { problem, is_final: true })
            }
        }
    }

    fn checked(&mut self, entry: &Entry) -> ApplyReadiness {
        match self.app.checks.get(&entry.digest).map(|check| &check.result) {
            None => ApplyReadiness::Unchecked,
            Some(Ok(passed)) => ApplyReadiness::Ready(passed.method.clone()),
            Some(Err(refusal))
                if refusal.is_wait && matches!(refusal.problem.reason, Reason::WaitingForKind | Reason::NotReady) =>
            {
                ApplyReadiness::Imminent(refusal.problem.clone())
            }
            Some(Err(refusal)) if refusal.is_wait => ApplyReadiness::Deferred(refusal.problem.clone()),
            Some(Err(refusal)) => {
                ApplyReadiness::Blocked { problem: self.naming_the_crd(entry, refusal.problem.clone()), is_final: true }
            }
        }
    }

    fn naming_the_crd(&self, entry: &Entry, mut problem: Problem) -> Problem {
        let crd = self
            .world
            .catalog
            .crd_of(&entry.id.kind)
            .filter(|crd| self.world.live(crd).is_some() && problem.message.contains("unknown field"));
        let Some(crd) = crd else { return problem };
        let source = self
            .world
            .definition(&entry.id.kind)
            .map_or_else(|| "no app".into(), |(app, _)| format!("the app {}", app.name));
        problem.message += &format!(" in the CRD {}, which {source} provides", crd.name);
        problem.with_hint("correct the field or, if the CRD is out of date, put a newer one in any app")
    }

    /// Whether an object that was refused should be tried again now.
    pub fn is_retry_due(&mut self, entry: &Entry) -> bool {
        let Some((check, Err(refusal))) = self.app.checks.get(&entry.digest).map(|check| (check, &check.result)) else {
            return false;
        };
        if self.world.role != Role::Writer {
            return false;
        }
        self.decision.follows_news = true;
        let (first, longest) = if refusal.is_wait { (200, 10) } else { (5000, 300) };
        let crd_changed = self
            .world
            .catalog
            .crd_of(&entry.id.kind)
            .and_then(|crd| self.world.crd_changes.get(&crd))
            .is_some_and(|at| *at > check.at);
        let is_eager = self.world.started_at.is_some() || self.now < later(self.app.changed_at, EAGER);
        if crd_changed || is_eager && check.epoch != self.world.epoch && !refusal.is_wait {
            self.is_expectant = true;
            return self
                .reached(later(check.at, backoff(Duration::from_millis(250), check.failures, Duration::from_secs(2))));
        }
        self.reached(later(
            check.at,
            backoff(Duration::from_millis(first), check.failures, Duration::from_secs(longest)),
        ))
    }
}
