//! Dry-runs a batch before any of it is written.

use super::dry_run::{clash, dry_run, holders, remove_claims, with_obstructors};
use super::explain::explain;
use super::refusal::Failure;
use super::worker::{Work, Worker, keep_ignored};
use super::{Effect, ObjectTask, Passed};
use crate::deletion::claims_lost;
use crate::manifest::{Json, Masker};
use crate::status::{Problem, Reason};
use crate::store::StoreError;

pub async fn preflight(worker: &Worker<'_>, work: &Work<'_>) -> Result<Vec<Effect>, StoreError> {
    let mut masker = Masker::default();
    if work.batch.explains {
        masker = work.manifests.input_masker();
        if let Some(current) = worker.context.current.as_ref().filter(|current| current.manifests.has_secrets) {
            masker.merge(
                worker
                    .context
                    .store
                    .manifests(worker.api, &worker.context.app, &current.manifests)
                    .await?
                    .input_masker(),
            );
        }
    }
    Ok(work.each(worker.api, &work.batch.tasks, |task| check(worker, work, task, &masker)).await)
}

async fn check(
    worker: &Worker<'_>,
    work: &Work<'_>,
    task: &ObjectTask,
    masker: &Masker,
) -> Result<Vec<Effect>, Failure> {
    let (entry, (mut manifest, _)) = (work.batch.entry(task), worker.manifest(work, task));
    if let Some(live) = worker.created(entry).await.map_err(|error| Failure::of(&entry.id, &error))? {
        return match worker.context.identity.other_installation(&live) {
            Some(other_installation) => Err(Failure::foreign(&entry.id, &other_installation)),
            None => {
                Ok(vec![Effect::Checked { id: entry.id.clone(), digest: entry.digest, result: Ok(Passed::default()) }])
            }
        };
    }
    let wants_live = work.batch.explains || !task.ignored.is_empty();
    let live = if wants_live {
        worker.get(&entry.id, &entry.version).await.map_err(|error| Failure::of(&entry.id, &error))?
    } else {
        None
    };
    live.iter().for_each(|live| keep_ignored(&mut manifest, live, task));
    let holder = holders(worker, &entry.id, &manifest).await.map_err(|error| Failure::of(&entry.id, &error))?.pop();
    if holder.is_some() {
        // The server stops validating at a taken port. The dry run leaves the claims out, so that their holder is not
        // pruned for a Service that is invalid anyway.
        remove_claims(&mut manifest);
    }
    let tried = match dry_run(worker, entry, task, &manifest).await {
        Err(failure) => return Err(with_obstructors(worker, &entry.id, failure).await),
        Ok(tried) => tried,
    };
    if let Some((holder, why)) = holder {
        let problem = Problem::new(Reason::Rejected, format!("it asks for what is already allocated: {why}"));
        let problem = problem.about(&entry.id).with_hint("choose another, or free it in a commit of its own");
        let wanted = work.manifests.get(task.index);
        let declared = work.batch.content.entries.iter().position(|other| other.id == holder);
        let keeps_it = declared.is_some_and(|index| clash(&work.manifests.get(index), &wanted).is_some());
        return Err(if keeps_it { Failure::refused(problem) } else { Failure::obstructed(problem, vec![holder]) });
    }
    let difference =
        if work.batch.explains { explain(worker, entry, task, manifest, live, &tried, masker).await } else { None };
    let loss = tried.result.as_ref().and_then(|result| claims_lost(result, result.number("/status/replicas")));
    if let Some(loss) = loss.as_ref().filter(|_| !work.batch.explains) {
        tracing::warn!(app = %worker.context.app, "{}: {loss}", entry.id.spoken());
    }
    let warnings = tried.warnings.iter().chain(&loss).map(|warning| work.masker().text(warning)).collect();
    Ok(vec![Effect::Checked {
        id: entry.id.clone(),
        digest: entry.digest,
        result: Ok(Passed { method: tried.method, warnings, difference }),
    }])
}
