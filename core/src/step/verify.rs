//! A changed fingerprint is only a reason to look. A dry run tells drift from a change that does no harm.

use super::apply::apply;
use super::dry_run::dry_run;
use super::refusal::Failure;
use super::worker::{Work, Worker, keep_ignored};
use super::{Drift, Effect, Method, ObjectTask, RefusalCause};
use crate::api::LiveObject;
use crate::manifest::Json;
use crate::manifest::diff::{changed_fields, comparable};
use crate::manifest::fields::displaced_managers;
use crate::manifest::stages::ApplyMode;

pub async fn verify(worker: &Worker<'_>, work: &Work<'_>, task: &ObjectTask) -> Result<Vec<Effect>, Failure> {
    let (entry, (mut manifest, _)) = (work.batch.entry(task), worker.manifest(work, task));
    let (id, ignored) = (entry.id.clone(), task.ignored.clone());
    let found =
        worker.get(&id, &entry.version).await.map_err(|error| Failure::TransientError(error.problem().about(&id)))?;
    let live = found.as_ref().map(|object| LiveObject::of(object, &worker.context.identity, &task.health_policy));
    let (drift, method) = match (found, &live) {
        (Some(object), Some(seen)) if task.mode == ApplyMode::Once && seen.deleted_at.is_none() => {
            let label = &worker.context.identity.label;
            let drift = Drift { fields: vec![format!("metadata.labels.{label}")], ..Drift::default() };
            (object.label(label).is_empty().then_some(drift), Ok(Method::Plain))
        }
        (Some(object), Some(seen)) if seen.deleted_at.is_none() => {
            keep_ignored(&mut manifest, &object, task);
            match dry_run(worker, entry, task, &manifest).await {
                Ok(tried) => {
                    let takeover = worker.taking(task, &manifest, &[]).over(&object);
                    let added = takeover.as_ref().zip(tried.result.as_ref());
                    let added =
                        added.map(|(takeover, result)| takeover.additions(result, &worker.context.identity.manager));
                    let mut fields = added.unwrap_or_default();
                    let mut managers = takeover.map(|takeover| takeover.from).unwrap_or_default();
                    match tried.result {
                        Some(result) => {
                            managers.extend(displaced_managers(&object, &result, &worker.context.identity.manager));
                            fields.extend(changed_fields(&comparable(object), &comparable(result)));
                        }
                        None => fields.push("fields that clash with git's".into()),
                    }
                    if let Method::TakeOver(leftovers) = &tried.method {
                        fields.extend(leftovers.iter().map(|pointer| pointer[1..].replace('/', ".")));
                    }
                    [&mut fields, &mut managers].into_iter().for_each(|names| (names.sort(), names.dedup()).1);
                    ((!fields.is_empty()).then_some(Drift { is_missing: false, managers, fields }), Ok(tried.method))
                }
                Err(Failure::Refused(refusal)) if !task.may_write && refusal.cause == RefusalCause::Forbidden => {
                    return Ok(vec![Effect::Unverifiable { id, live: seen.clone(), ignored }]);
                }
                Err(transient @ Failure::TransientError(_)) => return Err(transient),
                Err(refusal) => (
                    Some(Drift { fields: vec!["in a way that cannot be checked".into()], ..Drift::default() }),
                    Err(refusal),
                ),
            }
        }
        (Some(_), _) => (None, Ok(Method::Plain)),
        (None, _) => (Some(Drift { is_missing: true, ..Drift::default() }), Ok(Method::Plain)),
    };
    let Some(drift) = drift.clone().filter(|_| task.may_write) else {
        return Ok(vec![Effect::Verified { id, live, ignored, drift }]);
    };
    let task = &ObjectTask { job_uid: task.job_uid.clone().filter(|_| !drift.is_missing), ..task.clone() };
    let repaired = async { apply(worker, work, task, &method?).await }.await;
    Ok(match repaired {
        Ok(applied) => {
            tracing::info!(app = %worker.context.app, "repaired {}: {}", id.spoken(), if drift.is_missing { "it was missing".into() } else { crate::status::list(&drift.fields) });
            applied.into_iter().chain([Effect::Repaired { id, drift }]).collect()
        }
        Err(failure) => {
            vec![Effect::Verified { id, live, ignored, drift: Some(drift) }, failure.into_effect(entry, work.masker())]
        }
    })
}
