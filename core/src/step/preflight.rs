//! Asks the server what an apply would do, and finds a way where a plain one fails.

use serde_json::Value;

use super::refusal::{self, Failure};
use super::worker::{Work, Worker, keep_ignored};
use super::{DeleteCheck, Effect, Method, ObjectTask, Passed};
use crate::api::{ApiError, Call};
use crate::manifest::fields::Taking;
use crate::manifest::{Json, Masker, ObjectId, set_pointer};
use crate::record::Entry;
use crate::status::{Problem, Reason};
use crate::store::StoreError;

pub struct Rehearsed {
    /// The object as it would be. None where a plain apply fails.
    pub result: Option<Value>,
    pub method: Method,
    pub warnings: Vec<String>,
}

impl Worker<'_> {
    pub(super) fn taking<'a>(&'a self, task: &'a ObjectTask, leftovers: &'a [String]) -> Taking<'a> {
        Taking {
            manager: &self.context.identity.manager,
            adopting: task.is_adopting,
            ignored: &task.ignored,
            leftovers,
        }
    }

    pub(super) async fn preflight(&self, work: &Work<'_>) -> Result<Vec<Effect>, StoreError> {
        let mut masker = Masker::default();
        if work.batch.explains {
            masker = work.manifests.input_masker();
            if let Some(current) = self.context.current.as_ref().filter(|current| current.manifests.has_secrets) {
                masker.merge(
                    self.context.store.manifests(self.api, &self.context.app, &current.manifests).await?.input_masker(),
                );
            }
        }
        Ok(work.each(&work.batch.tasks, |task| self.check(work, task, &masker)).await)
    }

    async fn check(&self, work: &Work<'_>, task: &ObjectTask, masker: &Masker) -> Result<Vec<Effect>, Failure> {
        let (entry, (mut manifest, _)) = (work.batch.entry(task), self.manifest(work, task));
        let wants_live = work.batch.explains || !task.ignored.is_empty();
        let live = if wants_live {
            self.get(&entry.id, &entry.version).await.map_err(|error| Failure::of(&entry.id, &error))?
        } else {
            None
        };
        live.iter().for_each(|live| keep_ignored(&mut manifest, live, &task.ignored));
        let rehearsed = self.rehearse(entry, task, &manifest).await?;
        let difference = if work.batch.explains {
            self.explain(entry, task, manifest, live, &rehearsed, masker).await
        } else {
            None
        };
        let warnings = rehearsed.warnings.iter().map(|warning| work.masker().text(warning)).collect();
        Ok(vec![Effect::Checked {
            id: entry.id.clone(),
            digest: entry.digest,
            result: Ok(Passed { method: rehearsed.method, warnings, difference }),
        }])
    }

    pub(super) async fn rehearse_replacement(
        &self,
        entry: &Entry,
        manifest: &Value,
        live: &Value,
    ) -> Result<Value, ApiError> {
        let mut whole = manifest.clone();
        set_pointer(&mut whole, "/metadata/resourceVersion", live.at("/metadata/resourceVersion").clone());
        let replace = Call::put(self.context.catalog.path(&entry.id, &entry.version)?, &whole)
            .strict(&self.context.identity.manager);
        self.api.json(self.acting(replace.dry_run())).await
    }

    pub(super) async fn rehearse(
        &self,
        entry: &Entry,
        task: &ObjectTask,
        manifest: &Value,
    ) -> Result<Rehearsed, Failure> {
        let (id, failed) = (&entry.id, |error: ApiError| Failure::of(&entry.id, &error));
        let path = self.context.catalog.path(id, &entry.version).map_err(failed)?;
        let reply = match self
            .api
            .send(self.acting(Call::apply(&path, manifest, &self.context.identity.manager).dry_run()))
            .await
        {
            Err(error) if error.code == 422 => {
                return self.rehearse_other_ways(entry, task, manifest, &error).await;
            }
            reply => reply.map_err(failed)?,
        };
        let result = reply.json().map_err(failed)?;
        if let Some(rival) = self.context.identity.rival(&result).filter(|_| !id.kind.is_foundation()) {
            let problem = Problem::new(
                Reason::OwnedByAnotherApp,
                format!("it belongs to the installation whose records are in {rival}"),
            )
            .about(id);
            return Err(Failure::refused(problem.with_hint(format!(
                "remove it from one repository; if that installation is gone, remove the label owner.trueup/{rival}"
            ))));
        }
        let method =
            if self.taking(task, &[]).over(&result).is_some() { Method::TakeOver(Vec::new()) } else { Method::Plain };
        Ok(Rehearsed { result: Some(result), method, warnings: reply.warnings })
    }

    /// The merged object is invalid. That may be the fault of what is live rather than of the manifest.
    async fn rehearse_other_ways(
        &self,
        entry: &Entry,
        task: &ObjectTask,
        manifest: &Value,
        error: &ApiError,
    ) -> Result<Rehearsed, Failure> {
        let (id, failed) = (&entry.id, |error: ApiError| Failure::of(&entry.id, &error));
        let by = |method: Method| Ok(Rehearsed { result: None, method, warnings: Vec::new() });
        let Some(live) = self.get(id, &entry.version).await.map_err(failed)? else {
            return Err(Failure::refused(refusal::rejected(id, error)));
        };
        if error.causes.is_empty() || !error.causes.iter().all(refusal::is_immutable) {
            // A default that no one owns, such as rollingUpdate under a Recreate strategy, or a port changed by hand.
            let pointers = error
                .causes
                .iter()
                .filter(|(field, _)| !field.contains('['))
                .map(|(field, _)| format!("/{}", field.replace('.', "/")));
            let (written, leftovers): (Vec<String>, Vec<String>) =
                pointers.filter(|pointer| live.has(pointer)).partition(|pointer| manifest.pointer(pointer).is_some());
            // A replacement drops a null that an apply refuses, so it would pass and prove nothing.
            let has_null = written.iter().any(|pointer| !manifest.has(pointer));
            if !has_null && self.taking(task, &leftovers).over(&live).is_some() {
                match self.rehearse_replacement(entry, manifest, &live).await {
                    Ok(_) => return by(Method::TakeOver(leftovers)),
                    Err(other) if other.is_transient() || other.code == 409 => return Err(failed(other)),
                    Err(_) => {}
                }
            }
            return Err(Failure::refused(refusal::rejected(id, error)));
        }
        let problem = refusal::immutable(id, error);
        if !task.may_replace {
            let hint = format!(
                "undo the change, rename the object, or allow `recreate: [{}]` in the app's spec",
                id.kind.kind()
            );
            return Err(Failure::refused(problem.with_hint(hint)));
        }
        if let DeleteCheck::Held(kept) = self.guard(id, &live, &[]).await.map_err(failed)? {
            return Err(Failure::refused(
                problem
                    .with_hint(format!("`recreate` does not apply, as {kept}; undo the change, or delete it by hand")),
            ));
        }
        if id.is("Service") {
            let others = self.api.list(Call::get("/api/v1/services")).await.map_err(failed)?;
            if let Some(why) = unallocatable(manifest, &live, &others) {
                return Err(Failure::refused(problem.with_hint(format!("`recreate` does not apply, as {why}"))));
            }
        }
        // The server checks a new object fully before it finds the name taken.
        let create = Call::post(
            self.context.catalog.collection(&id.kind, &entry.version, &id.namespace).map_err(failed)?,
            manifest,
        );
        match self.api.send(self.acting(create.strict(&self.context.identity.manager).dry_run())).await {
            Err(other) if other.code != 409 => Err(failed(other)),
            _ => by(Method::Recreate),
        }
    }
}

/// A dry run allocates nothing, so it passes a Service whose address or node port is not to be had.
fn unallocatable(manifest: &Value, live: &Value, all: &[Value]) -> Option<String> {
    const USUAL_NODE_PORTS: std::ops::RangeInclusive<i64> = 30_000..=32_767;
    fn claims(service: &Value) -> Vec<&Value> {
        let ports = service.list("/spec/ports").iter().map(|port| &port["nodePort"]);
        let single = ["/spec/clusterIP", "/spec/healthCheckNodePort"].map(|pointer| service.at(pointer));
        let all = ports.chain(single).chain(service.list("/spec/clusterIPs"));
        all.filter(|claim| !claim.is_null() && **claim != "None" && **claim != "" && **claim != 0).collect()
    }
    claims(manifest).into_iter().filter(|claim| !claims(live).contains(claim)).find_map(|claim| {
        let holder = all.iter().find(|other| claims(other).contains(&claim));
        let taken = holder.map(|other| format!("{} has {claim}", ObjectId::of(other).spoken()));
        let unusual = claim.as_i64().filter(|port| !USUAL_NODE_PORTS.contains(port));
        taken.or(unusual.map(|port| format!("the node port {port} is outside the usual range, and may be refused")))
    })
}
