//! Gathers the facts that the deletion policy asks for, and deletes what it permits.

mod dependents;
mod users;

use futures::StreamExt;
use serde_json::Value;

use self::users::Users;
use super::effect::{DeleteCheck, Effect};
use super::input::Pruning;
use super::refusal::is_outage;
use super::worker::{OBJECTS_AT_ONCE, Worker};
use crate::api::{ApiError, OrMissing};
use crate::deletion::{Deletion, Fact, Facts, Lookup, ObjectFacts, Ruling, rule};
use crate::manifest::workload::is_read_by_pods;
use crate::manifest::{Json, ObjectId};

/// A delete is retried after this many conflicts, as a controller may change the object between the read and the
/// delete.
const CONFLICTS: usize = 5;

/// What the deletions of one step share.
#[derive(Default)]
pub struct Surroundings<'a> {
    /// Objects that would be deleted first.
    leaving: &'a [ObjectId],
    users: Users,
}

/// Adds to `facts` until the policy lacks none.
pub async fn judge(
    worker: &Worker<'_>,
    deletion: &Deletion,
    surroundings: &Surroundings<'_>,
    facts: &mut Facts,
) -> Result<Ruling, ApiError> {
    let (id, mut live) = (&deletion.id, Value::Null);
    loop {
        match rule(deletion, facts) {
            Ruling::Lacks(Fact::Object) => {
                if facts.dependents.is_none() {
                    facts.read_at = worker.api.now().monotonic;
                }
                live = worker.get(id, "").await?.unwrap_or_default();
                facts.object = lookup(worker, id, &live);
            }
            Ruling::Lacks(Fact::Dependents) => {
                let Surroundings { leaving, users } = surroundings;
                let mut dependents = dependents::gather(worker, id, &live, leaving).await?;
                if deletion.purpose.is_for_good() && is_read_by_pods(&id.kind) {
                    dependents.user = users.of(worker, id, leaving).await?.map(|workload| workload.spoken());
                }
                facts.dependents = Some(dependents);
            }
            ruling => return Ok(ruling),
        }
    }
}

fn lookup(worker: &Worker<'_>, id: &ObjectId, live: &Value) -> Lookup {
    if live.is_null() { Lookup::Absent } else { Lookup::Present(ObjectFacts::of(id, live, &worker.context.identity)) }
}

/// Deletes the object if fresh facts permit it, and gives the facts as they are afterwards.
pub async fn delete(worker: &Worker<'_>, deletion: &Deletion) -> Result<Facts, ApiError> {
    delete_among(worker, deletion, &Surroundings::default()).await
}

async fn delete_among(
    worker: &Worker<'_>,
    deletion: &Deletion,
    surroundings: &Surroundings<'_>,
) -> Result<Facts, ApiError> {
    let (id, mut facts, mut conflicts, mut was_slow) = (&deletion.id, Facts::default(), 0, false);
    let mut deletion = deletion.clone();
    while let Ruling::Permit(permit) = judge(worker, &deletion, surroundings, &mut facts).await? {
        // The UID is pinned, so that a retry after a conflict cannot delete a new object of the same name.
        deletion.recorded_uid = Some(permit.uid().into());
        if permit.has_expired(worker.api.now().monotonic) {
            if std::mem::replace(&mut was_slow, true) {
                let message = "the checks before its deletion take too long to be relied on; delete it by hand";
                return Err(ApiError { code: 412, ..ApiError::unanswered(message) });
            }
            facts = Facts::default();
            continue;
        }
        facts.object = match worker.api.json(worker.deleting(permit.into_call(worker.path(id, "")?))).await.or_missing()
        {
            Ok(Some(answer)) if answer.has("/metadata/deletionTimestamp") => {
                tracing::info!(app = %worker.context.app, "deleting {}", id.spoken());
                lookup(worker, id, &answer)
            }
            Ok(_) => {
                tracing::info!(app = %worker.context.app, "deleted {}", id.spoken());
                Lookup::Absent
            }
            Err(error) if error.code == 409 && conflicts < CONFLICTS => {
                conflicts += 1;
                Lookup::Unread
            }
            Err(error) if error.code == 409 => return Err(ApiError::unanswered(error.message)),
            Err(error) => return Err(error),
        };
    }
    Ok(facts)
}

pub async fn check_all(worker: &Worker<'_>, pruning: &Pruning) -> Vec<Effect> {
    let surroundings = Surroundings { leaving: &pruning.leaving, ..Surroundings::default() };
    each(worker, pruning, |deletion| async {
        let mut facts = Facts::default();
        judge(worker, deletion, &surroundings, &mut facts).await.map(|_| facts)
    })
    .await
}

pub async fn delete_all(worker: &Worker<'_>, pruning: &Pruning) -> Vec<Effect> {
    let surroundings = Surroundings::default();
    each(worker, pruning, |deletion| delete_among(worker, deletion, &surroundings)).await
}

async fn each<'a, F>(worker: &Worker<'_>, pruning: &'a Pruning, work: impl Fn(&'a Deletion) -> F) -> Vec<Effect>
where
    F: Future<Output = Result<Facts, ApiError>>,
{
    let mut all = Vec::new();
    for deletion in &pruning.deletions {
        let (id, work) = (deletion.id.clone(), Box::pin(work(deletion)));
        all.push(async move {
            match work.await {
                Ok(facts) => Effect::DeleteChecked(id, DeleteCheck::Facts(Box::new(facts))),
                // An API group that is known to be down would otherwise hold up the app's other deletions.
                Err(error) if is_outage(&error) && !worker.context.catalog.stale.contains(id.kind.group()) => {
                    Effect::TransientError(error.problem().about(&id))
                }
                Err(error) => Effect::DeleteChecked(id, DeleteCheck::Refused(error.problem().message)),
            }
        });
    }
    futures::stream::iter(all).buffer_unordered(OBJECTS_AT_ONCE).collect().await
}
