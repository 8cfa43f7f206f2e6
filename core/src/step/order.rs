//! The order of kinds and of hooks within an app.

use crate::health::is_builtin;
use crate::manifest::GroupKind;
use crate::record::{Content, Entry, HookEvent, HookPhase};

/// The rank of custom resources, which is the highest.
pub const CUSTOM_RANK: u8 = 7;

/// Lower ranks are applied first and deleted last.
pub fn kind_rank(kind: &GroupKind) -> u8 {
    match kind.kind() {
        _ if kind.is_foundation() => 0,
        _ if !is_builtin(kind) => CUSTOM_RANK,
        "ServiceAccount" | "Role" | "ClusterRole" => 1,
        "RoleBinding" | "ClusterRoleBinding" | "ResourceQuota" | "LimitRange" | "NetworkPolicy" => 2,
        name if name.ends_with("Class") => 3,
        "ConfigMap" | "Secret" | "PersistentVolume" | "PersistentVolumeClaim" | "CSIDriver" => 4,
        "APIService" => 6,
        _ if kind.group() == "admissionregistration.k8s.io" => 6,
        _ => 5,
    }
}

/// Whether objects of this kind make up an account and its rights.
pub fn grants_rights(kind: &GroupKind) -> bool {
    kind.as_str() == "ServiceAccount" || kind.group() == "rbac.authorization.k8s.io"
}

/// The hooks of one phase, with their positions in the content, in the order in which they start.
pub fn hooks_of(content: &Content, phase: HookPhase, event: HookEvent) -> Vec<(usize, &Entry)> {
    let runs = |entry: &Entry| entry.hook().is_some_and(|hook| hook.runs(phase, event));
    let is_also_lasting = |entry: &Entry| content.lasting().any(|(_, other)| other.id == entry.id);
    let mut hooks: Vec<_> = content.entries.iter().enumerate().filter(|(_, entry)| runs(entry)).collect();
    hooks.retain(|(_, entry)| phase == HookPhase::Pre || !is_also_lasting(entry));
    hooks.sort_by_key(|(_, entry)| {
        // Helm orders hooks of equal weight by name, whatever their kind.
        let (rank, weight) = (kind_rank(&entry.id.kind), entry.hook().map(|hook| hook.weight));
        (weight, entry.own_hook().map(|_| rank), &entry.id.name, rank)
    });
    hooks
}
