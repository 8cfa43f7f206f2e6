use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::json;
use trueup_core::api::Call;
use trueup_core::deletion::{Deletion, Purpose, Ruling, rule};
use trueup_core::manifest::ObjectId;
use trueup_core::status::list;
use trueup_core::step::{self, Worker};

use super::install::{manifests, worker};
use crate::cli::Ending;
use crate::cli::arguments::Global;
use crate::cli::output::print;
use crate::cluster::{Attempt, Contender};

/// Pods take their grace period to stop, and a killed one's Lease 15 s more to lapse.
const PATIENCE: Duration = Duration::from_secs(60);

async fn delete(worker: &Worker<'_>, id: &ObjectId) -> Result<()> {
    let deletion = Deletion::new(id, Purpose::Uninstall);
    if let Ruling::Keep(reasons) = rule(&deletion, &step::delete(worker, &deletion).await?) {
        tracing::info!("the {} {} stays, as {}", id.kind.kind().to_lowercase(), id.name, list(reasons));
    }
    Ok(())
}

pub async fn uninstall(global: &Global) -> Result<Ending> {
    let namespace = &global.state_namespace;
    let api = global.connect().await?;
    let worker = worker(&api, namespace).await?;
    global.check_cluster(&worker.context.store.load_cluster(&*api).await.ok().flatten().unwrap_or_default().cluster)?;
    let own = |api_version: &str, kind: &str, name: &str| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}});
    let objects = manifests(namespace)?
        .into_iter()
        .chain([own("v1", "Secret", "trueup-config"), own("coordination.k8s.io/v1", "Lease", "trueup")]);
    let ids: Vec<ObjectId> =
        objects.map(|object| ObjectId::of(&object)).filter(|id| !id.kind.is_foundation()).collect();
    for deployment in ids.iter().filter(|id| id.is("Deployment.apps")) {
        delete(&worker, deployment).await?;
    }
    // A daemon that still ran would write its records again.
    let (mut contender, began) = (Contender::new(api.clone(), namespace, "uninstall"), Instant::now());
    let pods = Call::get(format!("/api/v1/namespaces/{namespace}/pods"))
        .with("labelSelector", "app.kubernetes.io/name=trueup")
        .metadata_list();
    while began.elapsed() < PATIENCE && !worker.api.list(pods.clone()).await?.is_empty() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let lease = loop {
        match contender.attempt(|| Some(())).await? {
            Attempt::Won(lease, ()) => break lease,
            Attempt::Held { by, is_alive: true } => {
                bail!("{by} still holds the Lease; stop it, and run `trueup uninstall` again")
            }
            Attempt::Held { .. } => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    };
    let erased = worker.context.store.erase_all(&*api).await;
    lease.release().await;
    erased?;
    // A connection that has given up the Lease writes nothing more.
    let api = global.connect().await?;
    let worker = super::install::worker(&api, namespace).await?;
    for id in &ids {
        delete(&worker, id).await?;
    }
    if namespace != "default" && !namespace.starts_with("kube-") {
        delete(&worker, &ObjectId::of_namespace(namespace)).await?;
    }
    print("trueup and its records are removed. Every app is left running.\n").map(|()| Ending::Well)
}
