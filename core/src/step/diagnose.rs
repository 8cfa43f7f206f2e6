//! Gathers a workload's pods, events and last log lines.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::worker::{Worker, store_failure};
use super::{DiagnoseRequest, Effect};
use crate::api::{ApiError, Call, HealthPolicy, LiveObject, OrMissing, escape};
use crate::health::{self, Evidence, Finding, Trouble};
use crate::manifest::{GroupKind, Json, Masker, ObjectId};
use crate::status::{Health, Problem};
use crate::store::StoreError;

/// The events of this many pods are read, the least ready first.
const PODS_EXAMINED: usize = 2;
const LOG_DEADLINE: Duration = Duration::from_secs(4);

pub async fn diagnose(worker: &Worker<'_>, request: &DiagnoseRequest) -> Vec<Effect> {
    let mut gathered = Masker::default();
    for content in request.contents.iter().filter(|content| content.manifests.has_secrets && request.masker.is_none()) {
        match worker.context.store.manifests(worker.api, &worker.context.app, &content.manifests).await {
            Ok(manifests) => gathered.merge(manifests.masker()),
            Err(StoreError::LostManifests(_)) => gathered.hide_all(),
            Err(error) => return store_failure(error),
        }
    }
    let masker = request.masker.clone().unwrap_or_else(|| Arc::new(gathered));
    let looks: Vec<_> = request
        .objects
        .iter()
        .map(|(id, health_policy)| look(worker, id, health_policy, request.settle, &masker))
        .collect();
    let looks = futures::future::join_all(looks).await.into_iter();
    let effects = looks.zip(&request.objects).flat_map(|(look, (id, _))| match look {
        Ok(Some(diagnosed)) => vec![diagnosed],
        // The error spaces the tries out.
        Ok(None) => vec![
            Effect::Missing(id.clone()),
            Effect::TransientError(ApiError::unanswered(format!("{} has just gone", id.spoken())).problem()),
        ],
        Err(error) => vec![Effect::TransientError(error.problem())],
    });
    effects.chain(request.contents.first().map(|newest| Effect::Masker(newest.digest, masker.clone()))).collect()
}

/// None if the object has gone.
async fn look(
    worker: &Worker<'_>,
    id: &ObjectId,
    health_policy: &HealthPolicy,
    settle: Duration,
    masker: &Masker,
) -> Result<Option<Effect>, ApiError> {
    let Some(object) = worker.get(id, "").await? else { return Ok(None) };
    let live = LiveObject::of(&object, &worker.context.identity, health_policy);
    let mut finding = match find(worker, id, object, &live, settle).await {
        Err(error) if error.code == 403 && !live.verdict.holds_app_back() => {
            Finding::Excused(format!("its pods were not checked: {error}"))
        }
        Err(error) if error.code == 403 => Finding::Clear { settles_at: None },
        finding => finding?,
    };
    if let Finding::Trouble(trouble) = &mut finding {
        add_log(worker, id, trouble).await;
        trouble.problem = trouble.problem.clone().masked(masker);
    }
    Ok(Some(Effect::Diagnosed { id: id.clone(), live, finding }))
}

async fn find(
    worker: &Worker<'_>,
    id: &ObjectId,
    object: Value,
    live: &LiveObject,
    settle: Duration,
) -> Result<Finding, ApiError> {
    let clear = Finding::Clear { settles_at: None };
    if id.is(GroupKind::CRD) {
        let verdict = health::judge(&object, None, Default::default());
        return Ok(match verdict.health {
            Health::Healthy => Finding::Excused(String::new()),
            Health::Failed => Finding::Trouble(Box::new(Trouble::new(Problem::new(verdict.reason, verdict.message)))),
            _ => clear,
        });
    }
    // Until the controller has seen the change, every pod is an old one.
    let is_unseen =
        object.at("/status/observedGeneration").as_i64().is_some_and(|seen| seen < live.generation) && !id.is("Pod");
    let in_namespace = |plural: &str| format!("/api/v1/namespaces/{}/{plural}", id.namespace);
    let (list, mut evidence) = (|call: Call| worker.api.list(worker.showing(call)), Evidence::default());
    match &live.verdict.pods {
        _ if is_unseen => return Ok(clear),
        Some(pods) => {
            let selected = |path: String| list(Call::get(path).with(pods.selector.0, &pods.selector.1));
            evidence.pods = selected(in_namespace("pods")).await?;
            if id.is("Deployment.apps") {
                evidence.replica_sets =
                    selected(format!("/apis/apps/v1/namespaces/{}/replicasets", id.namespace)).await?;
            }
        }
        None if id.is("PersistentVolumeClaim") => {
            let class = object.text("/spec/storageClassName");
            if !class.is_empty() {
                let found = worker
                    .api
                    .json(Call::get(format!("/apis/storage.k8s.io/v1/storageclasses/{}", escape(class))))
                    .await;
                evidence.storage_class = found.or_missing()?.unwrap_or_default();
            }
            evidence.pods = list(Call::get(in_namespace("pods")).with("fieldSelector", "status.phase=Pending")).await?;
        }
        None => return Ok(clear),
    }
    evidence.object = object;
    if live.verdict.holds_app_back()
        || matches!(health::diagnose(&evidence, settle, worker.api.now().wall), Finding::Trouble(_) | Finding::Starting)
    {
        let pods = evidence.current_pods().into_iter().take(PODS_EXAMINED);
        let mut uids: Vec<String> =
            [&evidence.object].into_iter().chain(pods).map(|it| it.text("/metadata/uid").to_owned()).collect();
        uids.dedup();
        for uid in uids {
            let events =
                list(Call::get(in_namespace("events")).with("fieldSelector", format!("involvedObject.uid={uid}")))
                    .await;
            evidence
                .events
                .extend(events.or_else(|error| if error.is_transient() { Err(error) } else { Ok(Vec::new()) })?);
        }
    }
    Ok(health::diagnose(&evidence, settle, worker.api.now().wall))
}

async fn add_log(worker: &Worker<'_>, id: &ObjectId, trouble: &mut Trouble) {
    let Some(source) = trouble.log.take() else { return };
    let call = Call::get(format!("/api/v1/namespaces/{}/pods/{}/log", id.namespace, source.pod))
        .accepting("*/*")
        .within(LOG_DEADLINE);
    let call = call.with("container", source.container).with("tailLines", "20").with("limitBytes", "262144");
    match worker.api.send(worker.showing(call.with("previous", source.previous.to_string()))).await {
        Ok(reply) if reply.body.starts_with(b"unable to retrieve container logs") => {}
        Ok(reply) => trouble.add_log(&String::from_utf8_lossy(&reply.body)),
        // The container has just been replaced.
        Err(error) if matches!(error.code, 400 | 404) => {}
        Err(error) => {
            let requests = worker
                .api
                .list(worker.showing(Call::get("/apis/certificates.k8s.io/v1/certificatesigningrequests")))
                .await;
            trouble.add_log_failure(&error.message, &requests.unwrap_or_default());
        }
    }
}
