//! What people ask of the holder of the Lease.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::app::{App, Management};
use super::changes::Aspect;
use super::edit::end_cluster_pauses;
use super::process::Lifetime;
use super::state::World;
use crate::health::later;
use crate::manifest::Digest;
use crate::record::{Controls, Entry, HookEvent, Item, Obstacle, Outcome, Pause, Request, Rollback, Waiting};
use crate::spec::{AppName, unknown_name};
use crate::status::{Attribution, Kept, KeptObject, PastRequest, Problem, Reason, State, short_revision};
use crate::time::Now;

/// Whether a hook has failed, or is listed as holding up its app's removal.
fn has_failed_hook(app: &App) -> bool {
    let record = &app.record;
    let Some(run) = &record.hook_run else { return false };
    let is_stuck = |item: &Item| matches!(item.kept, Some(Kept::Unverified(_)));
    let has_failed = |item: &Item| match item.outcome {
        None => is_stuck(item),
        Some(Outcome::Failed { .. }) => true,
        Some(_) => false,
    };
    // A delete hook that cannot be started still has the outcome of its last run.
    let cannot_start = |entry: &Entry| {
        entry.hook().is_some_and(|hook| hook.runs(run.phase, run.event))
            && record.inventory.get(&entry.id).is_some_and(|it| is_stuck(it) && !run.has_started(entry.digest, it))
    };
    let hooks = record.contents().flat_map(|content| &content.entries).filter(|entry| entry.hook().is_some());
    hooks.filter_map(|entry| record.inventory.get(&entry.id)).any(has_failed)
        || run.event == HookEvent::Delete
            && record.current.iter().flat_map(|content| &content.entries).any(cannot_start)
}

/// Makes a chart's content stale, so that its `lookup` reads the cluster again.
fn forget_inputs(app: &mut App) {
    for content in app.asked_contents_mut().filter(|content| content.chart.is_some()) {
        Arc::make_mut(content).trace.inputs = Digest::default();
    }
}

fn resume(app: &mut App) {
    if has_failed_hook(app) {
        app.record.hook_run = None;
    } else if !app.record.controls.is_suspended() && app.record.rollback.is_none() {
        forget_inputs(app);
    }
    app.record.controls.suspension = None;
    app.record.failure_run.take_if(|_| app.record.rollback.is_some());
    app.memos.checks.clear();
    if app.record.rollback.take().is_some() {
        let problem =
            Problem::new(Reason::NotReady, "its rollback has ended, and the next sync takes up what git asks for");
        app.record.obstacle = Some(Obstacle { state: State::Progressing, problem, is_final: false });
    }
}

fn roll_back(app: &mut App, to: Option<&str>) -> Result<(), String> {
    let record = &mut app.record;
    let past = record.to_restore(to).map_err(|why| format!("{} {why}", app.name))?;
    let from = record
        .last_desired()
        .filter(|_| !record.has_left_git)
        .ok_or_else(|| format!("{} has left git; restore it there", app.name))?;
    if record.controls.is_suspended() || record.settings.suspend {
        return Err(format!("{} is suspended; resume it first", app.name));
    }
    record.rollback = Some(Rollback { to: past.content.clone(), from: from.clone(), cause: None });
    (record.obstacle, record.next, record.hook_run, record.failure_run) = (None, None, None, None);
    app.lanes.cancel(|_| true);
    Ok(())
}

/// Waives the reason that is listed for each object, and no other. Says whether there was any.
fn waive(app: &mut App, listed: Option<&BTreeSet<Digest>>, uids: Option<&BTreeSet<Digest>>) -> bool {
    let mut has_waived = false;
    app.memos.deletions.clear();
    for (id, item) in app.record.inventory.iter_mut() {
        let was_seen =
            |kept: &Kept| listed.is_none_or(|it| it.contains(&KeptObject::new(&app.name, id, kept).digest()));
        let is_the_same = uids.is_none_or(|uids| uids.contains(&Digest::of(&item.uid)));
        if let Some(kept) =
            item.kept.as_ref().filter(|kept| kept.yields_to_confirmation() && is_the_same && was_seen(kept))
        {
            let others = item.waived.iter().filter(|reason| **reason != kept.waiver()).cloned();
            (item.waived, has_waived) = (others.chain([kept.waiver()]).collect(), true);
        }
    }
    if has_waived && app.is_removed() && has_failed_hook(app) {
        (app.record.released, app.record.hook_run) = (None, None);
    }
    has_waived
}

impl World {
    /// The change that waits for this app, if `revision` names it. That may be its digest, the commit that brought it, or a
    /// later commit that has left it as it was.
    pub fn to_approve<'a>(&self, app: &'a App, revision: Option<&str>) -> Result<&'a Waiting, String> {
        let name = &app.name;
        let waiting = app.record.waiting.as_deref().ok_or_else(|| {
            format!("no change of {name} waits at a gate; it can be approved once `trueup status {name}` shows it")
        })?;
        let Some(revision) = revision else { return Ok(waiting) };
        let accounted = || self.cluster.accounted.get(&self.tenant_of(name)).into_iter().flatten();
        // A variable or a followed source may have changed the waiting content since its commit was accounted for.
        let has_come_later =
            accounted().any(|stamp| stamp.commit == waiting.stamp.commit && stamp.at < waiting.stamp.at);
        let later = accounted().filter(|stamp| stamp.at >= waiting.stamp.at).map(|stamp| &*stamp.commit);
        let digest = waiting.digest.to_string();
        let mut names = later.chain([&*digest]).chain((!has_come_later).then(|| waiting.revision()));
        if revision.len() >= 4 && names.any(|it| it.starts_with(revision)) {
            return Ok(waiting);
        }
        let (when, commit) = (if has_come_later { "after" } else { "with" }, short_revision(waiting.revision()));
        Err(format!(
            "what waits for {name} came {when} {commit}, so {revision} does not name it; look at `trueup diff`, and then give `--revision {}`",
            short_revision(&digest)
        ))
    }
}

/// Gives the revision that is approved.
fn approve(app: &mut App, digest: Digest, asked: &Attribution) -> Result<String, String> {
    let name = &app.name;
    let waiting = app.record.waiting.as_mut().ok_or_else(|| format!("no change of {name} waits any longer"))?;
    if waiting.digest != digest {
        return Err(format!("what waits for {name} has just changed; look at `trueup diff`, and approve it again"));
    }
    waiting.approval = Some(asked.clone());
    Ok(waiting.revision().into())
}

/// Holds and suspensions work alike on an app and on a cluster.
fn change_controls(controls: &mut Controls, request: &Request, entry: &PastRequest) {
    let pause = Pause { until: entry.until, asked: entry.asked.clone() };
    let longer =
        |earlier: Option<Box<Pause>>| earlier.filter(|it| it.outlasts(&pause)).or(Some(Box::new(pause.clone())));
    match request {
        Request::Suspend { .. } => controls.suspension = longer(controls.suspension.take()),
        Request::Hold { .. } => controls.hold = longer(controls.hold.take()),
        Request::Resume { .. } => controls.suspension = None,
        Request::Unhold { .. } => controls.hold = None,
        _ => {}
    }
}

/// Says whether the app's record must be saved.
fn change_app(app: &mut App, request: &Request, entry: &mut PastRequest) -> Result<bool, String> {
    match request {
        Request::Suspend { app: Some(_), .. }
        | Request::Hold { app: Some(_), .. }
        | Request::Unhold { app: Some(_) } => change_controls(&mut app.record.controls, request, entry),
        Request::Approve { digest, .. } => entry.revision = Some(approve(app, *digest, &entry.asked)?),
        Request::Resume { app: Some(_) } => resume(app),
        Request::Rollback { to, .. } => {
            roll_back(app, to.as_deref())?;
            entry.revision = app.record.rollback.as_ref().map(|rollback| rollback.to.revision.clone());
        }
        Request::Forget { .. } if app.is_removed() => app.management = Management::Forgotten,
        Request::Forget { .. } if app.record.waiting.as_ref().is_some_and(|waiting| waiting.content.is_none()) => {
            return Err(format!(
                "the removal of {} waits at a gate, and it can be forgotten only after that",
                app.name
            ));
        }
        Request::Forget { .. } => {
            return Err(format!(
                "{} is still in git; remove it there with `prune: false` set first, then forget it",
                app.name
            ));
        }
        Request::Prune { listed, uids, .. } => return Ok(waive(app, listed.as_ref(), uids.as_ref())),
        _ => return Ok(false),
    }
    Ok(true)
}

fn log_entry(request: &Request, asked: Attribution, now: Now) -> PastRequest {
    let span = if let Request::Suspend { span, .. } | Request::Hold { span, .. } = request { *span } else { None };
    let revision = if let Request::Promote { revision } = request { Some(revision.clone()) } else { None };
    let is_for_all = request.app().is_none() && !matches!(request, Request::Promote { .. } | Request::Prune { .. });
    PastRequest {
        action: format!("{}{}", request.action(), if is_for_all { " --all" } else { "" }),
        revision,
        until: span.map(|span| later(now.wall, span.0)),
        asked: asked.received(now.wall),
    }
}

/// Refuses a request if the app has changed since its sender looked. A request that an earlier holder of the Lease
/// carried out passes, because it made that change itself.
pub fn check_basis(world: &World, request: &Request, basis: Option<Digest>, posted_as: &str) -> Result<(), String> {
    let Some((app, basis)) = request.app().and_then(|name| world.apps.get(name)).zip(basis) else { return Ok(()) };
    let is_repeated = app.record.controls.has_carried_out(Some(Digest::of(&posted_as)));
    if is_repeated || request.basis(&app.record) == basis {
        return Ok(());
    }
    Err(format!("{} has changed since you looked, so nothing was done; look again", app.name))
}

/// `posted_as` is the name of the request's Secret, if it was ever posted.
pub fn carry_out(
    world: &mut World,
    request: &Request,
    asked: Attribution,
    posted_as: Option<&str>,
    now: Now,
) -> Result<(), String> {
    let names: Vec<AppName> = match request.app() {
        Some(name) if world.apps.contains_key(name) => vec![name.clone()],
        Some(name) => return Err(unknown_name("app", name, world.apps.keys().map(|name| &**name))),
        None => world.apps.keys().cloned().collect(),
    };
    end_cluster_pauses(world, now);
    for name in &names {
        world.app_mut(name).record.controls.end_pauses(now.wall);
    }
    // An earlier holder may have stored the request's effect and died before it answered. Carried out again, a
    // rollback would go further back, and a `prune --yes` would waive a reason that no one has seen. Forgetting is
    // not stored, and does no harm twice.
    let mark = posted_as.filter(|_| !matches!(request, Request::Forget { .. })).map(|name| Digest::of(&name));
    let (mut entry, cluster) = (log_entry(request, asked, now), &mut world.cluster);
    match request {
        Request::Resume { app: Some(_) } => world.changes.mark(Aspect::Contents),
        Request::Rollback { .. } if cluster.controls.is_suspended() => {
            return Err("the whole cluster is suspended; `trueup resume --all` comes first".into());
        }
        // Each app's own record has what `prune` changes.
        _ if request.app().is_some()
            || matches!(request, Request::Prune { .. })
            || cluster.controls.has_carried_out(mark) => {}
        _ => {
            cluster.promoted = entry.revision.clone().or(cluster.promoted.take());
            change_controls(&mut cluster.controls, request, &entry);
            cluster.controls.remember(entry.clone(), mark);
        }
    }
    world.cancel_deletions();
    for name in names {
        let app = world.app_mut(&name);
        if !app.record.controls.has_carried_out(mark) && change_app(app, request, &mut entry)? {
            app.record.controls.remember(entry.clone(), mark);
            app.saving.touch(true, now.monotonic);
        }
        app.changed_at = now.wall;
        (app.status.is_at_rest, app.status.is_judged, app.status.is_pruning) = (false, false, true);
        world.reindex(&name);
    }
    [Aspect::OtherApps, Aspect::WatchSet, Aspect::Report].into_iter().for_each(|aspect| world.changes.mark(aspect));
    Ok(())
}

fn has_waivers(app: &App) -> bool {
    app.record.inventory.values().any(|item| !item.waived.is_empty())
}

/// For a `prune --yes` with no daemon, which should neither repair other apps nor wait for any app's health.
pub fn do_nothing_but_prune(world: &mut World) {
    world
        .apps
        .values_mut()
        .filter(|app| !has_waivers(app) && !app.saving.is_urgent())
        .for_each(|app| app.management = Management::Passive);
    world.process.lifetime = Lifetime::UntilPruned;
}

/// Whether all that `request` changed is stored, and in force.
pub fn is_carried_out(world: &World, request: &Request) -> bool {
    let is_in_force = |app: &App| match request {
        Request::Suspend { .. } => !app.lanes.may_be_writing(),
        Request::Hold { .. } => app.withheld.is_none() || !app.lanes.is_change_cancelled(),
        Request::Prune { .. } => !app.status.is_pruning || !has_waivers(app),
        _ => app.management != Management::Forgotten,
    };
    let mut apps = world.apps.values().filter(|app| request.app().is_none_or(|name| *name == app.name));
    apps.all(|app| !app.saving.is_urgent() && is_in_force(app))
}

/// The answer to a request that has been carried out. A suspension or a hold fails if its app's record has gone.
pub fn outcome(world: &World, request: &Request, posted_as: &str) -> Result<(), String> {
    let (Request::Suspend { app: Some(name), .. } | Request::Hold { app: Some(name), .. }) = request else {
        return Ok(());
    };
    let remembers = |app: &App| {
        let controls = &app.record.controls;
        controls.pauses().next().is_some() || controls.has_carried_out(Some(Digest::of(&posted_as)))
    };
    world
        .apps
        .get(name)
        .filter(|app| remembers(app))
        .map(drop)
        .ok_or_else(|| format!("{name} has been removed meanwhile"))
}
