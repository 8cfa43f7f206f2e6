//! Puts the daemon into a cluster. It keeps no record of this, so that the repository may take it over.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use trueup_core::api::{Call, DEFAULT_NAMESPACE, Identity, discover};
use trueup_core::health::Finding;
use trueup_core::manifest::fields::INSTALLER;
use trueup_core::manifest::{Node, ObjectId, set_pointer, yaml};
use trueup_core::status::{Problem, Reason};
use trueup_core::step::{AppContext, DiagnoseRequest, Effect, Worker, diagnose};
use trueup_core::store::Store;

use crate::cli::arguments::{Global, Installation};
use crate::cli::context::read_text;
use crate::cli::output::print;
use crate::cli::{Ending, show};
use crate::cluster::Connection;
use crate::source::is_local;

const MANIFESTS: &str = include_str!("../../../deploy/kubernetes/base/trueup.yaml");
const HOST_NETWORK: [(&str, &str); 2] = [
    ("Deployment", include_str!("../../../deploy/kubernetes/host-network/deployment.yaml")),
    ("Namespace", include_str!("../../../deploy/kubernetes/host-network/namespace.yaml")),
];

/// All but the Secret.
pub fn manifests(namespace: &str) -> Result<Vec<Value>> {
    let documents = yaml::parse(&MANIFESTS.replace(DEFAULT_NAMESPACE, &json!(namespace).to_string()))?.documents;
    let mut objects = documents.into_iter().map(Node::into_json).collect::<Result<Vec<_>, _>>()?;
    // A second installation must not take the first one's binding.
    for binding in
        objects.iter_mut().filter(|object| object["kind"] == "ClusterRoleBinding" && namespace != DEFAULT_NAMESPACE)
    {
        set_pointer(binding, "/metadata/name", format!("trueup-{namespace}").into());
    }
    Ok(objects)
}

/// Moves each file that the configuration names into `data`, under a name that the configuration then gives.
fn embed_files(value: &mut Value, folder: &Path, data: &mut Map<String, Value>) -> Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| embed_files(item, folder, data)),
        Value::Object(map) => map.iter_mut().try_for_each(|(key, member)| {
            let Some(file) =
                member.as_str().filter(|_| key.ends_with("File") || key == "kubeconfig").map(|path| folder.join(path))
            else {
                return embed_files(member, folder, data);
            };
            let (name, bytes) = (
                format!("{key}-{}", data.len() + 1),
                std::fs::read(&file).with_context(|| format!("{} cannot be read", file.display()))?,
            );
            data.insert(name.clone(), BASE64_STANDARD.encode(bytes).into());
            *member = name.into();
            Ok(())
        }),
        _ => Ok(()),
    }
}

fn secret(global: &Global, options: &Installation) -> Result<Value> {
    let (parsed, mut data) = (global.config(&options.repo)?, Map::new());
    let url = parsed
        .repo
        .url
        .clone()
        .filter(|url| !is_local(url))
        .context("the daemon needs a git address that it can reach from the cluster")?;
    for (host, program) in parsed.credentials.iter().filter_map(|it| Some((&it.host, it.command.as_ref()?.first()?))) {
        tracing::warn!("the `command` for {host} is not copied; add {program} to the image, which has no shell");
    }
    let mut config = json!({});
    if let Some(file) = &global.config {
        config = yaml::parse_one(&read_text(file)?)?.into_json()?;
    }
    for (key, value) in [("url", Some(url)), ("ref", parsed.repo.reference.clone()), ("path", parsed.repo.path.clone())]
    {
        value.into_iter().for_each(|value| set_pointer(&mut config, &format!("/repo/{key}"), value.into()));
    }
    // The cluster that it is installed into is reached with the pod's own credentials.
    if let Some(name) = global.cluster_name(&parsed) {
        let observed = config["clusters"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|cluster| cluster["observe"] == true && cluster["name"] != name);
        config["clusters"] = [json!({"name": name})].into_iter().chain(observed.cloned()).collect();
    }
    embed_files(&mut config, global.config.as_deref().and_then(Path::parent).unwrap_or(Path::new("")), &mut data)?;
    data.insert("config.yaml".into(), BASE64_STANDARD.encode(yaml::to_text(&config)).into());
    Ok(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "trueup-config", "namespace": global.state_namespace}, "data": data}),
    )
}

pub async fn worker<'a>(api: &'a Connection, namespace: &str) -> Result<Worker<'a>> {
    let (catalog, store) = (Arc::new(discover(api).await?), Store::new(namespace, fastrand::u64(..)));
    let identity = Identity::new(namespace);
    Ok(Worker {
        api,
        context: AppContext {
            store,
            catalog,
            identity,
            app: "trueup".into(),
            account: None,
            trust: Default::default(),
            current: None,
            held: Vec::new(),
        },
    })
}

pub async fn install(global: &Global, options: &Installation) -> Result<Ending> {
    let mut objects = manifests(&global.state_namespace)?;
    for object in &mut objects {
        for (_, patch) in
            HOST_NETWORK.iter().filter(|(kind, _)| options.host_network && object["kind"] == *kind).collect::<Vec<_>>()
        {
            json_patch::patch(
                object,
                &serde_json::from_value::<json_patch::Patch>(yaml::parse_one(patch)?.into_json()?)?,
            )?;
        }
        if let (Some(image), true) = (&options.image, object["kind"] == "Deployment") {
            set_pointer(object, "/spec/template/spec/containers/0/image", image.clone().into());
        }
    }
    objects.insert(1, secret(global, options)?);
    if options.print {
        return objects
            .iter()
            .try_for_each(|object| print(&format!("---\n{}", yaml::to_text(object))))
            .map(|()| Ending::Well);
    }
    let api = global.connect().await?;
    let worker = worker(&api, &global.state_namespace).await?;
    // The Namespace is applied first, and the rest is checked whole before any of it is written.
    for (batch, is_dry_run) in [(&objects[..1], false), (&objects[1..], true), (&objects[1..], false)] {
        for object in batch {
            let id = ObjectId::of(object);
            let call = Call::apply(worker.context.catalog.path(&id, "v1")?, object, INSTALLER);
            worker
                .api
                .send(if is_dry_run { call.dry_run() } else { call })
                .await
                .with_context(|| format!("{} is refused", id.spoken()))?;
        }
    }
    let Some(deployment) = objects.iter().find(|object| object["kind"] == "Deployment").map(ObjectId::of) else {
        bail!("the manifests have no Deployment")
    };
    match await_running(&worker, &deployment, options.timeout.0).await {
        None => print("The daemon is running. `trueup status --watch` follows its work.\n").map(|()| Ending::Well),
        Some(problem) => print(&show::fault("trueup", &problem.about(&deployment))).map(|()| Ending::Unwell),
    }
}

/// Gives what is wrong once the time is up.
async fn await_running(worker: &Worker<'_>, deployment: &ObjectId, timeout: Duration) -> Option<Problem> {
    let (began, mut last) = (Instant::now(), Problem::new(Reason::NotReady, ""));
    while began.elapsed() < timeout {
        let request = DiagnoseRequest {
            objects: vec![(deployment.clone(), Default::default())],
            settle: Duration::ZERO,
            contents: Vec::new(),
            masker: None,
        };
        let problem = match diagnose(worker, &request).await.into_iter().next() {
            Some(Effect::Diagnosed { finding: Finding::Trouble(trouble), .. }) => trouble.problem,
            Some(Effect::Diagnosed { live, .. }) if live.verdict.holds_app_back() => {
                Problem::new(live.verdict.reason, live.verdict.message)
            }
            Some(Effect::TransientError(problem)) => problem,
            _ => return None,
        };
        if problem.message != last.message {
            tracing::info!("waiting for the daemon: {}", problem.message);
        }
        last = problem;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Some(last)
}
