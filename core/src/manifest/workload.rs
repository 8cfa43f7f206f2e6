//! What a workload's manifest says of its pods and claims.

use serde_json::Value;

use super::{GroupKind, Json, ObjectId};
use crate::status::list;

pub const REPLICAS: &str = "/spec/replicas";
/// A warning names the claims of at most this many pods.
const MAX_PODS_NAMED: usize = 100;

/// A warning, if applying `wanted` to a StatefulSet that now has `replicas` makes its controller delete claims.
pub fn claims_lost(wanted: &Value, replicas: i64) -> Option<String> {
    let deletes_claims = wanted.text("/spec/persistentVolumeClaimRetentionPolicy/whenScaled") == "Delete"
        && GroupKind::of(wanted).as_str() == "StatefulSet.apps";
    let (first, staying) = (wanted.number("/spec/ordinals/start"), wanted.at(REPLICAS).as_i64().unwrap_or(1));
    let pods = (staying..replicas).take(MAX_PODS_NAMED).map(|index| first.saturating_add(index));
    let claims_of = |pod: i64| {
        wanted.list("/spec/volumeClaimTemplates").iter().map(move |it| format!("{}-{}-{pod}", it.name(), wanted.name()))
    };
    let claims: Vec<String> = pods.filter(|_| deletes_claims).flat_map(claims_of).collect();
    (!claims.is_empty()).then(|| {
        format!("scaling it from {replicas} to {staying} deletes the data in {}, by `whenScaled: Delete`", list(claims))
    })
}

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
