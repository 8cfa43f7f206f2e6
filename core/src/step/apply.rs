//! The one place where an app's objects are written.

use std::borrow::Cow;
use std::time::Duration;

use serde_json::{Value, json};

use super::delete::delete;
use super::dry_run::{dry_run, with_obstructors};
use super::refusal::Failure;
use super::worker::{Work, Worker, keep_ignored};
use super::{Effect, Method, ObjectTask, Scaling};
use crate::api::{ApiError, Call, Identity, LiveObject};
use crate::deletion::{Deletion, Lookup, Purpose, Ruling, claims_lost, rule};
use crate::manifest::fields::in_one_version;
use crate::manifest::workload::REPLICAS;
use crate::manifest::{Digest, GroupKind, Json, set_pointer};
use crate::record::Entry;
use crate::status::{Kept, Problem, Reason};

const RUN_KEY: &str = "trueup/run";
const CONFLICTS: usize = 6;
/// Records store this text among an object's warnings, and drift repair looks for it there.
pub const KEPT_REPLICAS: &str = "the rollback has kept its replicas";

pub async fn apply(
    worker: &Worker<'_>,
    work: &Work<'_>,
    task: &ObjectTask,
    method: &Method,
) -> Result<Vec<Effect>, Failure> {
    let (entry, (mut manifest, withheld_ttl)) = (work.batch.entry(task), worker.manifest(work, task));
    if *method == Method::Recreate {
        delete_if_immutable(worker, entry, task, &manifest).await?;
    } else if let Some(uid) = job_uid(worker, entry, task).await? {
        set_pointer(&mut manifest, "/metadata/uid", (*uid).into());
    }
    match write(worker, entry, task, manifest, method).await {
        Ok((object, warnings)) => Ok(vec![applied(worker, work, task, entry.digest, &object, warnings, withheld_ttl)]),
        Err(error) => Err(with_obstructors(worker, &entry.id, Failure::of(&entry.id, &error)).await),
    }
}

/// The UID of an existing Job. An earlier writer may have made it and died, and the watch misses a Job with no label.
async fn job_uid(worker: &Worker<'_>, entry: &Entry, task: &ObjectTask) -> Result<Option<Box<str>>, Failure> {
    if task.job_uid.is_some() || !entry.id.is(GroupKind::JOB) {
        return Ok(task.job_uid.clone());
    }
    let live = worker.get(&entry.id, &entry.version).await.map_err(|error| Failure::of(&entry.id, &error))?;
    Ok(live.map(|job| job.text("/metadata/uid").into()))
}

fn applied(
    worker: &Worker<'_>,
    work: &Work,
    task: &ObjectTask,
    digest: Digest,
    object: &Value,
    warnings: Vec<String>,
    withheld_ttl: Option<i64>,
) -> Effect {
    let warnings = warnings.iter().map(|warning| crate::status::one_line(&work.masker().text(warning), 400)).collect();
    let (id, live) =
        (work.batch.entry(task).id.clone(), LiveObject::of(object, &worker.context.identity, &task.health_policy));
    Effect::Applied { id, digest, live, ignored: task.ignored.clone(), warnings, withheld_ttl }
}

async fn write(
    worker: &Worker<'_>,
    entry: &Entry,
    task: &ObjectTask,
    manifest: Value,
    method: &Method,
) -> Result<(Value, Vec<String>), ApiError> {
    let path = worker.path(&entry.id, &entry.version)?;
    if let Some(live) = worker.created(entry).await? {
        // A create-only object still gets the label, or no watch would report its deletion.
        let Identity { label, manager, .. } = &worker.context.identity;
        let patch = Call::merge(&path, &json!({"metadata": {"labels": {label: "true"}}})).with("fieldManager", manager);
        let is_labelled = !live.label(label).is_empty();
        return Ok((
            if is_labelled { live } else { worker.api.json(worker.writing(&entry.id, patch)).await? },
            Vec::new(),
        ));
    }
    let mut conflicts = 0;
    loop {
        let attempt = async {
            // A CRD takes megabytes, so the manifest is copied only if it must be changed.
            let (mut manifest, mut notes) = (Cow::Borrowed(&manifest), Vec::new());
            let is_plain = task.ignored.is_empty() && matches!(method, Method::Plain | Method::Recreate);
            if let Some(mut live) = if is_plain { None } else { worker.get(&entry.id, &entry.version).await? } {
                let entries = match method {
                    Method::TakeOver(leftovers) => {
                        worker.taking(task, &manifest, leftovers).over(&live).map(|it| it.entries)
                    }
                    Method::Convert => in_one_version(&live),
                    Method::Plain | Method::Recreate => None,
                };
                if let Some(entries) = entries {
                    let metadata =
                        json!({"resourceVersion": live.at("/metadata/resourceVersion"), "managedFields": entries});
                    live = worker
                        .api
                        .json(worker.writing(&entry.id, Call::merge(&path, &json!({"metadata": metadata}))))
                        .await?;
                }
                if !task.ignored.is_empty() {
                    // Without this, a scaling between the read and the write would be undone.
                    set_pointer(
                        manifest.to_mut(),
                        "/metadata/resourceVersion",
                        live.at("/metadata/resourceVersion").clone(),
                    );
                    let spared = claims_lost(&manifest, live.number(REPLICAS))
                        .filter(|_| task.scaling == Scaling::UnlessClaimsAreLost);
                    notes.extend(spared.map(|loss| format!("{KEPT_REPLICAS}, as {loss}")));
                    keep_ignored(manifest.to_mut(), &live, task);
                }
            }
            let reply = worker
                .api
                .send(worker.writing(&entry.id, Call::apply(&path, &manifest, &worker.context.identity.manager)))
                .await?;
            let object = reply.json()?;
            // The status in the reply is still from before the apply.
            notes.extend(reply.warnings.into_iter().chain(claims_lost(&object, object.number("/status/replicas"))));
            Ok::<_, ApiError>((object, notes))
        };
        match attempt.await {
            Err(error) if error.code == 409 && conflicts < CONFLICTS => conflicts += 1,
            result => return result,
        }
    }
}

/// Time has passed since the preflight, so the object is deleted only if the server still refuses to change it.
async fn delete_if_immutable(
    worker: &Worker<'_>,
    entry: &Entry,
    task: &ObjectTask,
    manifest: &Value,
) -> Result<(), Failure> {
    // The UID is read before the dry run, so that an object which someone makes meanwhile is not deleted untried.
    let live = worker.get(&entry.id, &entry.version).await.map_err(|error| Failure::of(&entry.id, &error))?;
    let Some(uid) = live.map(|live| live.text("/metadata/uid").to_owned()) else { return Ok(()) };
    if dry_run(worker, entry, task, manifest).await?.method != Method::Recreate {
        return Ok(());
    }
    let deletion = Deletion { recorded_uid: Some(uid), ..Deletion::new(&entry.id, Purpose::Recreate) };
    delete_for_replacement(worker, entry, deletion).await.map(drop)
}

/// Deletes an object so that it can be made again, and waits a while for it to go. One that must be kept is left,
/// and the reason is given.
async fn delete_for_replacement(
    worker: &Worker<'_>,
    entry: &Entry,
    deletion: Deletion,
) -> Result<Option<Kept>, Failure> {
    let (id, failed) = (&entry.id, |error: ApiError| Failure::of(&entry.id, &error));
    let facts = delete(worker, &deletion).await.map_err(failed)?;
    match rule(&deletion, &facts) {
        // What has the name now has had no dry run, and may be another installation's.
        Ruling::Gone if matches!(facts.object, Lookup::Present(_)) => {
            return Err(Failure::TransientError(Problem::new(Reason::NotReady, "it has just been replaced").about(id)));
        }
        Ruling::Foreign(other_installation) => return Err(Failure::foreign(id, &other_installation)),
        Ruling::Terminating(_) => {}
        Ruling::Keep(reasons) => return Ok(reasons.into_iter().next()),
        _ => return Ok(None),
    }
    for attempt in 0..6 {
        if worker.get(id, &entry.version).await.map_err(failed)?.is_none() {
            return Ok(None);
        }
        worker.api.sleep(Duration::from_millis(50 << attempt)).await;
    }
    Err(Failure::terminating(id))
}

/// An object that bears this run's mark is taken as started, so a crash runs no hook twice.
pub async fn start_hook(
    worker: &Worker<'_>,
    work: &Work<'_>,
    task: &ObjectTask,
    mark: Digest,
) -> Result<Vec<Effect>, Failure> {
    let (entry, (mut manifest, ttl)) = (work.batch.entry(task), worker.manifest(work, task));
    let failed = |error: ApiError| Failure::of(&entry.id, &error);
    set_pointer(
        &mut manifest,
        &format!("/metadata/annotations/{}", RUN_KEY.replace('/', "~1")),
        mark.to_string().into(),
    );
    if let Some(live) = worker.get(&entry.id, &entry.version).await.map_err(failed)? {
        if let Some(other_installation) = worker.context.identity.other_installation(&live) {
            return Err(Failure::foreign(&entry.id, &other_installation));
        }
        if live.annotation(RUN_KEY) == mark.to_string() {
            return Ok(vec![applied(worker, work, task, mark, &live, Vec::new(), ttl)]);
        }
        if task.may_replace {
            let kept = delete_for_replacement(worker, entry, Deletion::new(&entry.id, Purpose::ReplaceHook)).await?;
            // An apply over the old Job would run nothing, and its old outcome would count for this run.
            if let Some(kept) = kept.filter(|_| entry.id.kind.runs_to_an_end()) {
                let message = format!("it cannot run until you delete its last run, which is kept: {kept}");
                return Err(Failure::refused(Problem::new(Reason::Rejected, message).about(&entry.id)));
            }
        }
    }
    let (object, warnings) = write(worker, entry, task, manifest, &Method::Plain).await.map_err(failed)?;
    Ok(vec![applied(worker, work, task, mark, &object, warnings, ttl)])
}
