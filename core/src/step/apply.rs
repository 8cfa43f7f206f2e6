//! The one place where an app's objects are written.

use std::time::Duration;

use serde_json::{Value, json};

use super::dry_run::dry_run;
use super::guards::guard;
use super::refusal::Failure;
use super::worker::{Work, Worker, keep_ignored};
use super::{DeleteCheck, Effect, Method, ObjectTask, Refusal};
use crate::api::{ApiError, Call, LiveObject, OrMissing};
use crate::manifest::{Digest, Json, set_pointer};
use crate::record::Entry;
use crate::status::{Kept, Problem, Reason};

const RUN_KEY: &str = "trueup/run";
const CONFLICTS: usize = 6;

pub async fn apply(
    worker: &Worker<'_>,
    work: &Work<'_>,
    task: &ObjectTask,
    method: &Method,
) -> Result<Vec<Effect>, Failure> {
    let (entry, (manifest, withheld_ttl)) = (work.batch.entry(task), worker.manifest(work, task));
    if *method == Method::Recreate {
        // Time has passed since the preflight, and a deletion must rest on what is true now.
        if dry_run(worker, entry, task, &manifest).await?.method == Method::Recreate {
            make_way(worker, entry, None).await?;
        }
    }
    let (object, warnings) =
        write(worker, entry, task, manifest, method).await.map_err(|error| Failure::of(&entry.id, &error))?;
    Ok(vec![applied(worker, work, task, entry.digest, &object, warnings, withheld_ttl)])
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
    mut manifest: Value,
    method: &Method,
) -> Result<(Value, Vec<String>), ApiError> {
    let path = worker.path(&entry.id, &entry.version)?;
    let mut conflicts = 0;
    loop {
        let attempt = async {
            let is_plain = task.ignored.is_empty() && !matches!(method, Method::TakeOver(_));
            if let Some(mut live) = if is_plain { None } else { worker.get(&entry.id, &entry.version).await? } {
                if let Method::TakeOver(leftovers) = method
                    && let Some(takeover) = worker.taking(task, leftovers).over(&live)
                {
                    let metadata = json!({"resourceVersion": live.at("/metadata/resourceVersion"), "managedFields": takeover.entries});
                    live = worker.api.json(worker.acting(Call::merge(&path, &json!({"metadata": metadata})))).await?;
                }
                if !task.ignored.is_empty() {
                    // Without this, a scaling between the read and the write would be undone.
                    set_pointer(
                        &mut manifest,
                        "/metadata/resourceVersion",
                        live.at("/metadata/resourceVersion").clone(),
                    );
                    keep_ignored(&mut manifest, &live, &task.ignored);
                }
            }
            let reply =
                worker.api.send(worker.acting(Call::apply(&path, &manifest, &worker.context.identity.manager))).await?;
            Ok::<_, ApiError>((reply.json()?, reply.warnings))
        };
        match attempt.await {
            Err(error) if error.code == 409 && conflicts < CONFLICTS => conflicts += 1,
            result => return result,
        }
    }
}

/// Deletes an object so that it can be made again, and waits a while for it to go.
async fn make_way(worker: &Worker<'_>, entry: &Entry, found: Option<Value>) -> Result<(), Failure> {
    let (id, failed) = (&entry.id, |error: ApiError| Failure::of(&entry.id, &error));
    let Some(live) = (if found.is_some() { found } else { worker.get(id, &entry.version).await.map_err(failed)? })
    else {
        return Ok(());
    };
    let delete = Call::delete(worker.path(id, &entry.version).map_err(failed)?, Some(live.text("/metadata/uid")));
    if !live.has("/metadata/deletionTimestamp") {
        worker.api.send(worker.acting(delete)).await.or_missing().map_err(failed)?;
    }
    for attempt in 0..6 {
        if worker.get(id, &entry.version).await.map_err(failed)?.is_none() {
            return Ok(());
        }
        worker.api.sleep(Duration::from_millis(50 << attempt)).await;
    }
    let problem = Problem::new(Reason::NotReady, "its earlier worker is still being deleted").about(id);
    Err(Failure::Refused(Refusal { problem, is_wait: true }))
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
        if live.annotation(RUN_KEY) == mark.to_string() {
            return Ok(vec![applied(worker, work, task, mark, &live, Vec::new(), ttl)]);
        }
        let may_go = matches!(
            guard(worker, &entry.id, &live, &[]).await.map_err(failed)?,
            DeleteCheck::Deletable | DeleteCheck::Held(Kept::Terminating { .. })
        );
        if task.may_replace && may_go {
            make_way(worker, entry, Some(live)).await?;
        }
    }
    let (object, warnings) = write(worker, entry, task, manifest, &Method::Plain).await.map_err(failed)?;
    Ok(vec![applied(worker, work, task, mark, &object, warnings, ttl)])
}
