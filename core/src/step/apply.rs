//! The one place where an app's objects are written.

use std::time::Duration;

use serde_json::{Value, json};

use super::refusal::Failure;
use super::worker::{Work, Worker, keep_ignored};
use super::{DeleteCheck, Effect, Method, ObjectTask, Refusal, stage};
use crate::api::{ApiError, Call, LiveObject, OrMissing};
use crate::manifest::{Digest, Json, set_pointer};
use crate::record::Entry;
use crate::status::{Kept, Problem, Reason};

const RUN_KEY: &str = "trueup/run";
const CONFLICTS: usize = 6;

impl Worker<'_> {
    /// Concurrently inside a stage. A refusal or a setback stops the later stages; a wait does not.
    pub(super) async fn in_stages(&self, work: &Work<'_>, is_verifying: bool) -> Vec<Effect> {
        let stage_of = |task: &ObjectTask| stage(&work.batch.entry(task).id.kind);
        let stages: Vec<&[ObjectTask]> = work.batch.tasks.chunk_by(|a, b| stage_of(a) == stage_of(b)).collect();
        let mut effects = Vec::new();
        for tasks in stages {
            effects.extend(match is_verifying {
                true => work.each(tasks, |task| self.verify(work, task)).await,
                false => work.each(tasks, |task| self.apply(work, task, &task.method)).await,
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

    pub(super) async fn apply(
        &self,
        work: &Work<'_>,
        task: &ObjectTask,
        method: &Method,
    ) -> Result<Vec<Effect>, Failure> {
        let (entry, (manifest, withheld_ttl)) = (work.batch.entry(task), self.manifest(work, task));
        if *method == Method::Recreate {
            // Time has passed since the preflight, and a deletion must rest on what is true now.
            if self.rehearse(entry, task, &manifest).await?.method == Method::Recreate {
                self.make_way(entry, None).await?;
            }
        }
        let (object, warnings) =
            self.write(entry, task, manifest, method).await.map_err(|error| Failure::of(&entry.id, &error))?;
        Ok(vec![self.applied(work, task, entry.digest, &object, warnings, withheld_ttl)])
    }

    fn applied(
        &self,
        work: &Work,
        task: &ObjectTask,
        digest: Digest,
        object: &Value,
        warnings: Vec<String>,
        withheld_ttl: Option<i64>,
    ) -> Effect {
        let warnings =
            warnings.iter().map(|warning| crate::status::one_line(&work.masker().text(warning), 400)).collect();
        let (id, live) =
            (work.batch.entry(task).id.clone(), LiveObject::of(object, &self.context.identity, &task.health_policy));
        Effect::Applied { id, digest, live, ignored: task.ignored.clone(), warnings, withheld_ttl }
    }

    async fn write(
        &self,
        entry: &Entry,
        task: &ObjectTask,
        mut manifest: Value,
        method: &Method,
    ) -> Result<(Value, Vec<String>), ApiError> {
        let path = self.context.catalog.path(&entry.id, &entry.version)?;
        let mut conflicts = 0;
        loop {
            let attempt = async {
                let is_plain = task.ignored.is_empty() && !matches!(method, Method::TakeOver(_));
                if let Some(mut live) = if is_plain { None } else { self.get(&entry.id, &entry.version).await? } {
                    if let Method::TakeOver(leftovers) = method
                        && let Some(takeover) = self.taking(task, leftovers).over(&live)
                    {
                        let metadata = json!({"resourceVersion": live.at("/metadata/resourceVersion"), "managedFields": takeover.entries});
                        live = self.api.json(self.acting(Call::merge(&path, &json!({"metadata": metadata})))).await?;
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
                    self.api.send(self.acting(Call::apply(&path, &manifest, &self.context.identity.manager))).await?;
                Ok::<_, ApiError>((reply.json()?, reply.warnings))
            };
            match attempt.await {
                Err(error) if error.code == 409 && conflicts < CONFLICTS => conflicts += 1,
                result => return result,
            }
        }
    }

    /// Deletes an object so that it can be made again, and waits a while for it to go.
    async fn make_way(&self, entry: &Entry, found: Option<Value>) -> Result<(), Failure> {
        let (id, failed) = (&entry.id, |error: ApiError| Failure::of(&entry.id, &error));
        let Some(live) = (if found.is_some() { found } else { self.get(id, &entry.version).await.map_err(failed)? })
        else {
            return Ok(());
        };
        let delete = Call::delete(
            self.context.catalog.path(id, &entry.version).map_err(failed)?,
            Some(live.text("/metadata/uid")),
        );
        if !live.has("/metadata/deletionTimestamp") {
            self.api.send(self.acting(delete)).await.or_missing().map_err(failed)?;
        }
        for attempt in 0..6 {
            if self.get(id, &entry.version).await.map_err(failed)?.is_none() {
                return Ok(());
            }
            self.api.sleep(Duration::from_millis(50 << attempt)).await;
        }
        let problem = Problem::new(Reason::NotReady, "its earlier self is still being deleted").about(id);
        Err(Failure::Refused(Refusal { problem, is_wait: true }))
    }

    /// An object that bears this run's mark is taken as started, so a crash runs no hook twice.
    pub(super) async fn start_hook(
        &self,
        work: &Work<'_>,
        task: &ObjectTask,
        mark: Digest,
    ) -> Result<Vec<Effect>, Failure> {
        let (entry, (mut manifest, ttl)) = (work.batch.entry(task), self.manifest(work, task));
        let failed = |error: ApiError| Failure::of(&entry.id, &error);
        set_pointer(
            &mut manifest,
            &format!("/metadata/annotations/{}", RUN_KEY.replace('/', "~1")),
            mark.to_string().into(),
        );
        if let Some(live) = self.get(&entry.id, &entry.version).await.map_err(failed)? {
            if live.annotation(RUN_KEY) == mark.to_string() {
                return Ok(vec![self.applied(work, task, mark, &live, Vec::new(), ttl)]);
            }
            let may_go = matches!(
                self.guard(&entry.id, &live, &[]).await.map_err(failed)?,
                DeleteCheck::Deletable | DeleteCheck::Held(Kept::Terminating { .. })
            );
            if task.may_replace && may_go {
                self.make_way(entry, Some(live)).await?;
            }
        }
        let (object, warnings) = self.write(entry, task, manifest, &Method::Plain).await.map_err(failed)?;
        Ok(vec![self.applied(work, task, mark, &object, warnings, ttl)])
    }
}
