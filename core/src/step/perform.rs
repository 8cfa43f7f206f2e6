//! Hands each step to its procedure.

use serde_json::{Value, json};

use super::apply::{apply, start_hook};
use super::delete::{check_all, delete_all};
use super::diagnose::diagnose;
use super::preflight::preflight;
use super::verify::verify;
use super::worker::{Work, Worker, store_failure};
use super::{Batch, Effect, ObjectTask, Refusal, Step, kind_rank};
use crate::api::{Call, OrMissing};
use crate::manifest::ObjectId;
use crate::store::StoreError;

/// Carries out a step. `Save` and `Erase` do nothing here, because the store handles them.
pub async fn perform(worker: &Worker<'_>, step: Step) -> Vec<Effect> {
    let done = match &step {
        Step::Preflight(batch) | Step::Apply(batch) | Step::Verify(batch) | Step::StartHook(batch, _) => {
            on_batch(worker, &step, batch).await
        }
        Step::CheckDelete(pruning) => Ok(check_all(worker, pruning).await),
        Step::Delete(pruning) => Ok(delete_all(worker, pruning).await),
        Step::Diagnose(request) => Ok(diagnose(worker, request).await),
        Step::ReleaseTtl(jobs) => {
            // A patch that arrives late must not give the TTL to a newer Job, which could then expire unrecorded.
            let patches = jobs.iter().map(|(id, uid, ttl)| {
                let patch = json!({"metadata": {"uid": uid}, "spec": {"ttlSecondsAfterFinished": ttl}});
                (id, patch, Effect::TtlReleased(id.clone()))
            });
            Ok(patch_all(worker, patches.collect()).await)
        }
        Step::Unlabel(ids) => {
            let patch = json!({"metadata": {"labels": {&worker.context.identity.label: null}}});
            Ok(patch_all(worker, ids.iter().map(|id| (id, patch.clone(), Effect::Unlabelled(id.clone()))).collect())
                .await)
        }
        Step::Save | Step::Erase => Ok(Vec::new()),
    };
    done.unwrap_or_else(store_failure)
}

async fn on_batch(worker: &Worker<'_>, step: &Step, batch: &Batch) -> Result<Vec<Effect>, StoreError> {
    let manifests = worker.context.store.manifests(worker.api, &worker.context.app, &batch.content.manifests).await?;
    let work = Work::new(batch, manifests);
    Ok(match step {
        Step::Preflight(_) => preflight(worker, &work).await?,
        Step::StartHook(_, mark) => {
            work.each(worker.api, &batch.tasks, |task| start_hook(worker, &work, task, *mark)).await
        }
        _ => in_order(worker, &work, matches!(step, Step::Verify(_))).await,
    })
}

/// These patches undo trueup's own marks, so they use its own rights. The app's account may be gone by now.
async fn patch_all(worker: &Worker<'_>, patches: Vec<(&ObjectId, Value, Effect)>) -> Vec<Effect> {
    let mut effects = Vec::new();
    for (id, patch, done) in patches {
        let send = async {
            worker
                .api
                .send(Call::merge(worker.path(id, "")?, &patch).with("fieldManager", &worker.context.identity.manager))
                .await
        };
        effects.push(match send.await.or_missing() {
            // A refused UID means that the object has gone, and another has its name.
            Err(error) if !error.causes.iter().any(|(field, _)| field == "metadata.uid") => {
                Effect::TransientError(error.problem().about(id))
            }
            _ => done,
        });
    }
    effects
}

/// Applies or verifies rank by rank, and concurrently within a rank. In an apply, a refusal or a transient error stops
/// the later ranks, but a wait does not.
async fn in_order(worker: &Worker<'_>, work: &Work<'_>, is_verifying: bool) -> Vec<Effect> {
    let rank_of = |task: &ObjectTask| kind_rank(&work.batch.entry(task).id.kind);
    let ranks: Vec<&[ObjectTask]> = work.batch.tasks.chunk_by(|a, b| rank_of(a) == rank_of(b)).collect();
    let mut effects = Vec::new();
    for tasks in ranks {
        effects.extend(match is_verifying {
            true => work.each(worker.api, tasks, |task| verify(worker, work, task)).await,
            false => work.each(worker.api, tasks, |task| apply(worker, work, task, &task.method)).await,
        });
        let stops = |effect: &Effect| {
            matches!(
                effect,
                Effect::TransientError(_) | Effect::Checked { result: Err(Refusal { is_wait: false, .. }), .. }
            )
        };
        if !is_verifying && effects.iter().any(stops) {
            break;
        }
    }
    effects
}
