//! The claims that a StatefulSet's controller deletes when it is scaled down.

use serde_json::Value;

use crate::manifest::workload::REPLICAS;
use crate::manifest::{GroupKind, Json};
use crate::status::list;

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
