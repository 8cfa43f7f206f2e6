//! What a workload's manifest says of its pods.

use serde_json::Value;

use super::{GroupKind, Json, ObjectId};

pub const REPLICAS: &str = "/spec/replicas";

/// Whether a pod can name objects of this kind, and fails to start without them. Claims are kept for their data.
pub fn is_read_by_pods(kind: &GroupKind) -> bool {
    matches!(kind.as_str(), "ConfigMap" | "Secret" | "ServiceAccount")
}

/// The ConfigMaps, Secrets and ServiceAccount that a pod's spec names.
pub fn references(spec: &Value, namespace: &str) -> Vec<ObjectId> {
    let mut found = vec![("ServiceAccount", spec.text("/serviceAccountName"))];
    found.extend(spec.list("/imagePullSecrets").iter().map(|secret| ("Secret", secret.text("/name"))));
    let containers =
        ["/initContainers", "/containers", "/ephemeralContainers"].into_iter().flat_map(|it| spec.list(it));
    for container in containers {
        for source in container.list("/envFrom") {
            found
                .extend([("ConfigMap", source.text("/configMapRef/name")), ("Secret", source.text("/secretRef/name"))]);
        }
        for source in container.list("/env").iter().map(|variable| &variable["valueFrom"]) {
            found.extend([
                ("ConfigMap", source.text("/configMapKeyRef/name")),
                ("Secret", source.text("/secretKeyRef/name")),
            ]);
        }
    }
    for volume in spec.list("/volumes") {
        for source in volume.list("/projected/sources").iter().chain([volume]) {
            let secrets = ["/secret/name", "/secret/secretName", "/csi/nodePublishSecretRef/name"];
            found.extend(secrets.map(|pointer| ("Secret", source.text(pointer))));
            found.push(("ConfigMap", source.text("/configMap/name")));
        }
    }
    let named = found.into_iter().filter(|(_, name)| !name.is_empty());
    named.map(|(kind, name)| ObjectId::new(GroupKind::parse(kind), namespace, name)).collect()
}

/// Whether a pod has been unready from its start. The time of a condition moves only when its status does.
pub fn has_never_been_ready(pod: &Value) -> bool {
    let second = |text: &str| text.parse::<jiff::Timestamp>().ok().map(|time| time.as_second());
    let (ready, started) = (pod.condition("Ready"), second(pod.text("/status/startTime")));
    let has_not_moved =
        || second(ready.text("/lastTransitionTime")).zip(started).is_some_and(|(moved, started)| moved <= started + 1);
    ready.is_null() || ready["status"] == "False" && has_not_moved()
}
