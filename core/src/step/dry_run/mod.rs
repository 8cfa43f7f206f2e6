//! Asks the server what an apply would do, and finds a way where a plain one fails.

mod addresses;
mod obstructors;

pub use addresses::{clash, holders, remove_claims};
pub use obstructors::with_obstructors;
use serde_json::Value;

use super::delete::{Surroundings, judge};
use super::refusal::{self, Failure};
use super::worker::Worker;
use super::{Method, ObjectTask};
use crate::api::{ApiError, Call};
use crate::deletion::{Deletion, Facts, Purpose, Ruling};
use crate::manifest::fields::in_one_version;
use crate::manifest::leftovers::{has_orphaned_item, stale_aliases, stays_headless, undeclared};
use crate::manifest::{Json, set_pointer};
use crate::record::Entry;
use crate::status::list;

pub struct DryRun {
    /// The object as it would be. None where a plain apply fails.
    pub result: Option<Value>,
    pub method: Method,
    pub warnings: Vec<String>,
}

pub async fn dry_run_replacement(
    worker: &Worker<'_>,
    entry: &Entry,
    manifest: &Value,
    live: &Value,
) -> Result<Value, ApiError> {
    let mut whole = manifest.clone();
    set_pointer(&mut whole, "/metadata/resourceVersion", live.at("/metadata/resourceVersion").clone());
    let replace = Call::put(worker.path(&entry.id, &entry.version)?, &whole).strict(&worker.context.identity.manager);
    worker.api.json(worker.writing(&entry.id, replace.dry_run())).await
}

pub async fn dry_run(
    worker: &Worker<'_>,
    entry: &Entry,
    task: &ObjectTask,
    manifest: &Value,
) -> Result<DryRun, Failure> {
    let (id, failed) = (&entry.id, |error: ApiError| Failure::of(&entry.id, &error));
    let path = worker.path(id, &entry.version).map_err(failed)?;
    let reply = match worker
        .api
        .send(worker.writing(&entry.id, Call::apply(&path, manifest, &worker.context.identity.manager).dry_run()))
        .await
    {
        Err(error) if error.code == 422 => {
            return try_other_ways(worker, entry, task, manifest, &error).await;
        }
        Err(error) if refusal::is_unconvertible(&error) => return convert(worker, entry, manifest, &error).await,
        reply => reply.map_err(failed)?,
    };
    let result = reply.json().map_err(failed)?;
    if let Some(other_installation) =
        worker.context.identity.other_installation(&result).filter(|_| !id.kind.is_foundation())
    {
        return Err(Failure::foreign(id, &other_installation));
    }
    if stays_headless(manifest, &result) {
        let causes = vec![("spec.clusterIP".into(), "may not change once set".into())];
        return try_other_ways(worker, entry, task, manifest, &ApiError { code: 422, causes, ..ApiError::default() })
            .await;
    }
    let leftovers = stale_aliases(manifest, &result);
    let must_take_over =
        has_orphaned_item(&result) || worker.taking(task, manifest, &leftovers).over(&result).is_some();
    let method = if must_take_over { Method::TakeOver(leftovers) } else { Method::Plain };
    Ok(DryRun { result: Some(result), method, warnings: reply.warnings })
}

/// The server cannot read the object's `managedFields`, which name a version that its CRD has since changed or lost.
async fn convert(worker: &Worker<'_>, entry: &Entry, manifest: &Value, error: &ApiError) -> Result<DryRun, Failure> {
    let (id, failed) = (&entry.id, |error: ApiError| Failure::of(&entry.id, &error));
    let live = worker.get(id, &entry.version).await.map_err(failed)?;
    let live = live.filter(|live| in_one_version(live).is_some()).ok_or_else(|| Failure::of(id, error))?;
    if let Some(other_installation) = worker.context.identity.other_installation(&live) {
        return Err(Failure::foreign(id, &other_installation));
    }
    dry_run_replacement(worker, entry, manifest, &live).await.map_err(failed)?;
    Ok(DryRun { result: None, method: Method::Convert, warnings: Vec::new() })
}

/// The merged object is invalid. That may be the fault of what is live rather than of the manifest.
async fn try_other_ways(
    worker: &Worker<'_>,
    entry: &Entry,
    task: &ObjectTask,
    manifest: &Value,
    error: &ApiError,
) -> Result<DryRun, Failure> {
    let (id, failed) = (&entry.id, |error: ApiError| Failure::of(&entry.id, &error));
    let by = |method: Method| Ok(DryRun { result: None, method, warnings: Vec::new() });
    let Some(live) = worker.get(id, &entry.version).await.map_err(failed)? else {
        return Err(Failure::rejected(id, error));
    };
    if let Some(other_installation) =
        worker.context.identity.other_installation(&live).filter(|_| !id.kind.is_foundation())
    {
        return Err(Failure::foreign(id, &other_installation));
    }
    if error.causes.is_empty() || !error.causes.iter().all(refusal::is_immutable) {
        // The cause may be an unowned default, such as rollingUpdate under Recreate, or a port changed by hand.
        let fields = error.causes.iter().map(|(field, _)| field.as_str()).filter(|field| !field.contains('['));
        let pointer = |field: &str| {
            if matches!(field, "" | "<nil>") { String::new() } else { format!("/{}", field.replace('.', "/")) }
        };
        let pointers: Vec<String> = fields.map(pointer).collect();
        let leftovers: Vec<String> = pointers.iter().flat_map(|pointer| undeclared(manifest, &live, pointer)).collect();
        // A replacement drops a null that an apply refuses, so it would pass and prove nothing.
        let has_null =
            pointers.iter().any(|pointer| live.has(pointer) && manifest.pointer(pointer) == Some(&Value::Null));
        if !has_null && worker.taking(task, manifest, &leftovers).over(&live).is_some() {
            match dry_run_replacement(worker, entry, manifest, &live).await {
                Ok(_) => return by(Method::TakeOver(leftovers)),
                Err(other) if other.is_transient() || other.code == 409 => return Err(failed(other)),
                Err(_) => {}
            }
        }
        return Err(Failure::rejected(id, error));
    }
    let problem = refusal::immutable(id, error);
    if !task.may_replace {
        let hint =
            format!("undo the change, rename the object, or allow `recreate: [{}]` in the app's spec", id.kind.kind());
        return Err(Failure::refused(problem.with_hint(hint)));
    }
    match judge(worker, &Deletion::new(id, Purpose::Recreate), &Surroundings::default(), &mut Facts::default())
        .await
        .map_err(failed)?
    {
        Ruling::Foreign(other_installation) => return Err(Failure::foreign(id, &other_installation)),
        Ruling::Terminating(_) => return Err(Failure::terminating(id)),
        Ruling::Keep(reasons) => {
            let kept = list(reasons.first());
            let hint = format!("`recreate` does not apply, as {kept}; undo the change, or delete it by hand");
            return Err(Failure::refused(problem.with_hint(hint)));
        }
        Ruling::Permit(_) | Ruling::Gone | Ruling::Lacks(_) => {}
    }
    if id.is("Service") {
        let taken = holders(worker, id, manifest).await.map_err(failed)?.pop().map(|(_, why)| why);
        if let Some(why) = taken.or_else(|| addresses::unusual_port(manifest, &live)) {
            return Err(Failure::refused(problem.with_hint(format!("`recreate` does not apply, as {why}"))));
        }
    }
    // A 409 means that the manifest is valid, as the server validates a new object before it finds the name taken.
    let create = Call::post(
        worker.context.catalog.collection(&id.kind, &entry.version, &id.namespace).map_err(failed)?,
        manifest,
    );
    match worker.api.send(worker.writing(&entry.id, create.strict(&worker.context.identity.manager).dry_run())).await {
        Err(other) if other.code != 409 => Err(failed(other)),
        _ => by(Method::Recreate),
    }
}
