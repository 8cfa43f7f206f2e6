//! The fields that a Kustomization and a HelmRelease share.

use serde_json::{Value, json};
use trueup_core::manifest::Json;

use crate::import::reading::Reading;
use crate::import::values::compact;
use crate::import::walk::Walk;

pub const NAMESPACE: &str = "flux-system";
/// `force` covers every kind, and these are the ones with fields that cannot change.
pub const RECREATED: [&str; 9] = [
    "Job",
    "ConfigMap",
    "Secret",
    "Service",
    "Deployment",
    "DaemonSet",
    "RoleBinding",
    "ClusterRoleBinding",
    "StorageClass",
];

fn service_account(walk: &Walk, it: &mut Reading) -> Option<String> {
    let controller = if it.found.kind() == "HelmRelease" { "helm-controller" } else { "kustomize-controller" };
    let by_default = || {
        let deployment = walk.objects.get(&format!("Deployment/{NAMESPACE}/{controller}"))?;
        let mut arguments = deployment.body.list("/spec/template/spec/containers/0/args").iter();
        arguments.find_map(|it| it.as_str()?.strip_prefix("--default-service-account=")).map(String::from)
    };
    let account =
        format!("{}/{}", it.found.namespace().to_owned(), it.text("/serviceAccountName").or_else(by_default)?);
    // These have every right, and go with Flux.
    let is_fluxs =
        ["kustomize-controller", "helm-controller"].iter().any(|name| account == format!("{NAMESPACE}/{name}"));
    (!is_fluxs).then_some(account)
}

/// The app's keys. None if it is for another cluster.
pub fn keys(walk: &mut Walk, it: &mut Reading, unit: usize) -> Option<Value> {
    if it.peek("").has("/kubeConfig") {
        it.lose(
            "/kubeConfig",
            "it is for another cluster, so it is left out; import that cluster's objects by themselves",
        );
        return None;
    }
    it.pass_over("", "interval retryInterval");
    for (index, need) in it.list("/dependsOn").iter().enumerate() {
        walk.units[unit].after.push(it.found.referred(need, it.found.kind()));
        it.note_if_set(
            &format!("/dependsOn/{index}/readyExpr"),
            "`needs` waits until the other app is Healthy instead",
        );
    }
    Some(json!({
        "adopt": "manual",
        "dialect": "flux",
        "serviceAccount": service_account(walk, it),
        "timeout": it.text("/timeout").map(|span| span.replace("m0s", "m").replace("h0m", "h")),
        "suspend": it.flag("/suspend").then_some(true),
    }))
}

/// It touches each object's own metadata, and no selector or template.
pub fn metadata_patch(it: &mut Reading) -> Option<Value> {
    let (labels, annotations) = (it.take("/commonMetadata/labels"), it.take("/commonMetadata/annotations"));
    let mut metadata =
        Some(compact(json!({"labels": labels, "annotations": annotations}))).filter(|it| *it != json!({}))?;
    metadata["name"] = "any".into();
    Some(json!({"target": {"name": ".*"}, "patch": {"apiVersion": "v1", "kind": "Any", "metadata": metadata}}))
}
