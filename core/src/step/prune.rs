//! Looks at objects that have left git, and deletes those that may go.

use super::guards::{guard, templated_data, terminating};
use super::worker::Worker;
use super::{DeleteCheck, Effect, Pruning};
use crate::api::{ApiError, Call, OrMissing};
use crate::manifest::fields::is_managed_by;
use crate::manifest::{Json, ObjectId};
use crate::status::Kept;

const AT_ONCE: usize = 8;

pub async fn prune(worker: &Worker<'_>, pruning: &Pruning, deletes: bool) -> Vec<Effect> {
    let mut effects = Vec::new();
    for objects in pruning.objects.chunks(AT_ONCE) {
        let surveys = futures::future::join_all(
            objects.iter().map(|(id, uid)| survey(worker, id, uid.as_deref(), pruning, deletes)).collect::<Vec<_>>(),
        );
        for ((id, _), survey) in objects.iter().zip(surveys.await) {
            effects.push(match survey {
                Err(error)
                    if !worker.context.catalog.stale.contains(id.kind.group())
                        && (error.is_transient() && !error.message.contains("webhook") || error.code == 401) =>
                {
                    Effect::TransientError(error.problem().about(id))
                }
                survey => Effect::Surveyed {
                    id: id.clone(),
                    survey: survey.unwrap_or_else(|error| DeleteCheck::Refused(error.problem().message)),
                },
            });
        }
    }
    effects
}

/// The guards run again just before a deletion, however lately they passed.
async fn survey(
    worker: &Worker<'_>,
    id: &ObjectId,
    uid: Option<&str>,
    pruning: &Pruning,
    deletes: bool,
) -> Result<DeleteCheck, ApiError> {
    let Some(live) = worker.get(id, "").await? else { return Ok(DeleteCheck::Gone) };
    // With no UID on record, a crash came between the intent and the answer.
    let is_recorded = uid.map_or_else(
        || is_managed_by(&live, &worker.context.identity.manager),
        |uid| uid == live.text("/metadata/uid"),
    );
    if !is_recorded || worker.context.identity.rival(&live).is_some() {
        return Ok(DeleteCheck::Gone);
    }
    let is_waived =
        |kept: &Kept| pruning.confirmed.contains(&(id.clone(), kept.reason())) && kept.yields_to_confirmation();
    let survey = match guard(worker, id, &live, &pruning.leaving).await? {
        DeleteCheck::Deletable if pruning.is_whole_app => templated_data(worker, id, &live).await?,
        survey => survey,
    };
    match survey {
        DeleteCheck::Held(kept) if !is_waived(&kept) => return Ok(DeleteCheck::Held(kept)),
        _ if !deletes => return Ok(DeleteCheck::Deletable),
        _ => {}
    }
    let delete = worker.acting(Call::delete(worker.path(id, "")?, Some(live.text("/metadata/uid"))));
    match worker.api.json(delete).await.or_missing() {
        Ok(Some(answer)) if answer.has("/metadata/deletionTimestamp") => {
            tracing::info!(app = %worker.context.app, "deleting {}", id.spoken());
            Ok(terminating(&answer))
        }
        Ok(_) => {
            tracing::info!(app = %worker.context.app, "deleted {}", id.spoken());
            Ok(DeleteCheck::Gone)
        }
        Err(error) if error.code == 409 => Err(ApiError::unanswered(error.message)),
        Err(error) => Err(error),
    }
}
