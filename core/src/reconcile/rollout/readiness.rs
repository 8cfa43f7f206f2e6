//! Whether one declared object can be applied now, and if not, what it waits for.

use crate::health::is_builtin;
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::assess::{Concern, watch_concern};
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, ObjectRelation, Role, WatchState, World, kind_key};
use crate::record::Entry;
use crate::spec::nearest;
use crate::status::{Problem, Reason, State, list};
use crate::step::{Method, Refusal, RefusalCause};

#[derive(Debug)]
pub enum ApplyReadiness {
    /// The object is already applied, or is not this app's to apply.
    Done,
    Unchecked,
    Ready(Method),
    /// The object can be dry-run soon, so the whole app waits and nothing is written unchecked.
    HoldsWholeApp(Problem),
    /// The object waits, and the app's other objects go ahead.
    Deferred(Problem),
    Blocked {
        problem: Problem,
        is_final: bool,
    },
}

use ApplyReadiness::{Blocked, Deferred, Done, HoldsWholeApp, Ready, Unchecked};

pub fn readiness(view: &AppView, entry: &Entry) -> ApplyReadiness {
    // A rollback does not take back what git has since moved to another app.
    let has_moved_on = || view.app.record.rollback.is_some() && view.other_owner(&entry.id).is_some();
    // Two records may list one object. What this app once applied does not count while the other owns it.
    let is_applied = view.is_applied(entry)
        && (entry.id.kind.is_foundation() || view.new_owner(&entry.id).is_none())
        && !view.has_lost_foundation(&entry.id)
        && view.world.role != Role::Rehearsal;
    if is_applied
        || view.has_run_before(entry)
        || has_moved_on()
        || view.would_downgrade(entry)
        || view.is_managed_elsewhere(entry)
    {
        return Done;
    }
    obstruction(view, entry).unwrap_or_else(|| match view.app.memos.checks.get(&entry.digest).map(|it| &it.result) {
        _ if view.may_have_been_pruned(entry) => Deferred(
            Problem::new(Reason::NotReady, "it waits for the repository, as it may have run before").about(&entry.id),
        ),
        None => Unchecked,
        Some(Ok(passed)) => Ready(passed.method.clone()),
        Some(Err(refusal)) => refused(view, entry, refusal),
    })
}

/// What keeps the object from even being dry-run.
pub fn obstruction(view: &AppView, entry: &Entry) -> Option<ApplyReadiness> {
    let contested = view.world.ownership_problem(view.app, entry).map(|problem| Blocked { problem, is_final: true });
    let readiness = contested
        .or_else(|| kind(view, entry))
        .or_else(|| namespace(view, entry))
        .or_else(|| rights(view, entry))
        .or_else(|| watch(view, entry))?;
    view.requeue_on_other_apps();
    let was_blocked_by = |problem: &Problem| {
        let obstacle = view.app.record.obstacle.as_ref();
        view.app.status.is_judged && obstacle.is_some_and(|obstacle| obstacle.problem.reason == problem.reason)
    };
    Some(match readiness {
        // An app that is still rendering may bring what is missing, or give up what is contested.
        Blocked { problem, .. } if view.awaits_renders() && !was_blocked_by(&problem) => HoldsWholeApp(problem),
        // An object that blocks a Namespace or CRD is pruned only once the rollout has begun, so the app must not wait.
        HoldsWholeApp(problem) if view.app.memos.foundation_awaits_removal() => Deferred(problem),
        readiness => readiness,
    })
}

/// Holds a preview's objects until its RoleBinding exists, because its account has no rights before that.
fn rights(view: &AppView, entry: &Entry) -> Option<ApplyReadiness> {
    let binding = view.app.settings().preview_binding().filter(|_| !entry.id.kind.is_foundation())?;
    if view.app.record.inventory.get(&binding).is_some_and(|item| item.uid.is_some()) {
        return None;
    }
    if binding == entry.id {
        return shared_namespace(view, &ObjectId::of_namespace(&binding.namespace));
    }
    Some(HoldsWholeApp(Problem::new(Reason::NotReady, "its account is to be given the Namespace").about(&entry.id)))
}

/// Blocks a preview whose Namespace is not its own, because the pull request gets rights in that Namespace.
fn shared_namespace(view: &AppView, namespace: &ObjectId) -> Option<ApplyReadiness> {
    let (world, app) = (view.world, view.app);
    let others = |relation| world.related(namespace, relation, &app.name).find(|other| **other != app.name);
    let why = match others(ObjectRelation::Holds).or_else(|| others(ObjectRelation::ResidesIn)) {
        Some(other) => format!("the app {other} uses it"),
        None if app.record.inventory.contains_key(namespace) || world.live.get(namespace)?.is_ours => return None,
        None => "it exists already".into(),
    };
    let problem = Problem::new(Reason::NotAllowed, format!("a preview needs a Namespace of its own, but {why}"));
    let problem = problem.about(namespace).with_hint("change `namespace` or `name` in the previews' spec");
    Some(Blocked { problem, is_final: true })
}

/// Nothing is written that could not then be watched.
fn watch(view: &AppView, entry: &Entry) -> Option<ApplyReadiness> {
    Some(match watch_concern(view.world, &entry.id)? {
        Concern { problem, is_final: true, .. } => Blocked { problem, is_final: true },
        Concern { problem, is_failing: true, .. } => Deferred(problem),
        Concern { problem, .. } => HoldsWholeApp(problem),
    })
}

/// The whole app waits while `provider` is about to apply what is awaited. Once that is stuck, only the object waits.
fn awaiting(view: &AppView, provider: &App, problem: Problem) -> ApplyReadiness {
    // A provider whose checks keep failing is never judged.
    let is_known = provider.status.is_judged || provider.lanes.has_failed(2);
    let is_stuck = provider.status.report.as_ref().filter(|_| is_known).is_some_and(|report| {
        !matches!(report.state, State::Progressing | State::Healthy) && report.reason != Some(Reason::WaitingForApp)
    });
    if provider.name == view.app.name || !is_stuck && !provider.is_passive() {
        HoldsWholeApp(problem)
    } else {
        Deferred(problem)
    }
}

fn kind(view: &AppView, entry: &Entry) -> Option<ApplyReadiness> {
    let (world, kind) = (view.world, &entry.id.kind);
    let is_served = world.catalog.serves(kind, &entry.version);
    let awaited = if is_builtin(kind) { None } else { awaited_crd(view, entry, is_served) };
    if awaited.is_some() || is_served {
        return awaited;
    }
    let problem = |reason: Reason, message: String| Problem::new(reason, message).about(&entry.id);
    let provider = world.relations.apps(&kind_key(kind), ObjectRelation::Provides).next();
    Some(match provider.filter(|_| !world.catalog.kinds.contains_key(kind)) {
        Some(app) => Deferred(problem(
            Reason::WaitingForKind,
            format!("it waits for the kind {kind}, which the app {app} provides"),
        )),
        None if world.catalog.stale.contains(kind.group()) => {
            Deferred(problem(Reason::ApiUnavailable, format!("the API {} does not answer", kind.group())))
        }
        None => Blocked { problem: unknown_kind(world, kind, &entry.version).about(&entry.id), is_final: true },
    })
}

/// The wait for a CRD that some app declares, if it is not applied or not served yet.
fn awaited_crd(view: &AppView, entry: &Entry, is_served: bool) -> Option<ApplyReadiness> {
    let (provider, crd) = view.world.definition(&entry.id.kind, &view.app.name)?;
    let message = format!("it waits for the CRD {}, from the app {}", crd.id.name, provider.name);
    let wait = awaiting(view, provider, Problem::new(Reason::WaitingForKind, message).about(&entry.id));
    if !is_served {
        return crd
            .definition()
            .is_some_and(|it| it.served_versions.iter().any(|served| **served == *entry.version))
            .then_some(wait);
    }
    // Checking against the old schema would refuse what the new one allows.
    let is_crd_applied = provider.record.inventory.get(&crd.id).is_some_and(|item| item.applied == Some(crd.digest));
    let is_frozen = provider.record.rollback.is_some()
        || provider.desired_content().is_none()
        // The CRD's current owner, such as a suspended app, has not handed it over to the provider yet.
        || view.world.owner(&crd.id, &view.app.name).is_some_and(|owner| *owner != provider.name)
        || view.world.live.get(&crd.id).is_some_and(|live| live.other_installation.is_some());
    let is_coming =
        provider.name == view.app.name || matches!(wait, HoldsWholeApp(_)) && provider.state() != Some(State::Blocked);
    (!is_crd_applied && !is_frozen && is_coming).then_some(wait)
}

fn unknown_kind(world: &World, kind: &GroupKind, version: &str) -> Problem {
    let kinds = &world.catalog.kinds;
    let has_moved_group = |other: &GroupKind| other.kind() == kind.kind() && is_builtin(other) && is_builtin(kind);
    if let Some((other, served)) =
        kinds.get_key_value(kind).or_else(|| kinds.iter().find(|(it, _)| has_moved_group(it)))
    {
        let versions = list(served.versions.iter().map(|version| other.api_version(version)));
        let message = format!("the cluster serves {} as {versions}, not as {}", kind.kind(), kind.api_version(version));
        let hint = "move the manifest to a served version, or take a newer release of it";
        return Problem::new(Reason::UnknownKind, message).with_hint(hint);
    }
    let is_argo_cds = kind.group() == "argoproj.io" && kind.kind().starts_with("App");
    if is_argo_cds || kind.group().ends_with(".fluxcd.io") {
        let tool = if is_argo_cds { "Argo CD" } else { "Flux" };
        let hint = format!(
            "this is one of {tool}'s own objects, which trueup does not need; `trueup import` makes apps of them"
        );
        return Problem::new(Reason::UnknownKind, format!("the cluster does not serve {kind} {version}"))
            .with_hint(hint);
    }
    let similar = nearest(kind.kind(), kinds.keys().filter(|other| other.group() == kind.group()).map(GroupKind::kind));
    let hint = format!(
        "add an app that has its CRD, or name the kind under `provides` in the app that makes it{}",
        similar.map_or_else(String::new, |name| format!("; or did you mean {name}?"))
    );
    Problem::new(Reason::UnknownKind, format!("the cluster does not serve {kind} {version}, and no app provides it"))
        .with_hint(hint)
}

fn namespace(view: &AppView, entry: &Entry) -> Option<ApplyReadiness> {
    if entry.id.namespace.is_empty() {
        return None;
    }
    let (world, namespace) = (view.world, ObjectId::of_namespace(&entry.id.namespace));
    let problem = |reason: Reason, what: &str| {
        Problem::new(reason, format!("its namespace {} {what}", namespace.name)).about(&entry.id)
    };
    if let Some(live) = world.live.get(&namespace) {
        return live.deleted_at.map(|_| HoldsWholeApp(problem(Reason::MissingReference, "is being deleted")));
    }
    Some(match world.owner(&namespace, &view.app.name).and_then(|owner| world.apps.get(owner)) {
        _ if matches!(world.live.state(&namespace.kind), Some(WatchState::Forbidden(_))) => return None,
        _ if view.may_make(&namespace) => HoldsWholeApp(problem(Reason::NotReady, "is to be made")),
        Some(owner) => {
            awaiting(view, owner, problem(Reason::WaitingForApp, &format!("is to be made by the app {}", owner.name)))
        }
        None => {
            let hint = "declare the Namespace in some app, or make it this app's `namespace`";
            Blocked { problem: problem(Reason::MissingReference, "does not exist").with_hint(hint), is_final: false }
        }
    })
}

fn refused(view: &AppView, entry: &Entry, refusal: &Refusal) -> ApplyReadiness {
    let (world, mut problem) = (view.world, refusal.problem.clone());
    if refusal.is_wait {
        let holds_whole_app = matches!(problem.reason, Reason::WaitingForKind | Reason::NotReady);
        return if holds_whole_app { HoldsWholeApp(problem) } else { Deferred(problem) };
    }
    let crd = world.catalog.crd_of(&entry.id.kind).filter(|crd| world.live.get(crd).is_some());
    if let (Some(crd), RefusalCause::UnknownField) = (crd, &refusal.cause) {
        let source = world
            .definition(&entry.id.kind, &view.app.name)
            .map_or_else(|| "no app".into(), |(app, _)| format!("the app {}", app.name));
        problem.message += &format!(" in the CRD {}, which {source} provides", crd.name);
        problem = problem.with_hint("correct the field or, if the CRD is out of date, put a newer one in any app");
    }
    Blocked { problem, is_final: true }
}
