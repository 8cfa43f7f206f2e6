//! The order of kinds within an app.

use crate::health::is_builtin;
use crate::manifest::GroupKind;

/// Lower stages are applied first and deleted last.
pub fn stage(kind: &GroupKind) -> u8 {
    match kind.kind() {
        _ if kind.is_foundation() => 0,
        _ if !is_builtin(kind) => 7,
        "ServiceAccount" | "Role" | "ClusterRole" => 1,
        "RoleBinding" | "ClusterRoleBinding" | "ResourceQuota" | "LimitRange" | "NetworkPolicy" => 2,
        name if name.ends_with("Class") => 3,
        "ConfigMap" | "Secret" | "PersistentVolume" | "PersistentVolumeClaim" | "CSIDriver" => 4,
        "APIService" => 6,
        _ if kind.group() == "admissionregistration.k8s.io" => 6,
        _ => 5,
    }
}
