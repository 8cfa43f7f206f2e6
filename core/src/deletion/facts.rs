//! What the cluster says about an object that is to be deleted.

use serde_json::Value;

use crate::api::Identity;
use crate::manifest::workload::has_never_been_ready;
use crate::manifest::{GroupKind, Json, ObjectId, Protection, protection};
use crate::time::Instant;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// When the oldest of these facts was asked for.
    pub read_at: Instant,
    pub object: Lookup,
    pub dependents: Option<Dependents>,
}

#[derive(Clone, Debug, Default)]
pub enum Lookup {
    #[default]
    Unread,
    Absent,
    Present(ObjectFacts),
}

#[derive(Clone, Debug, Default)]
pub struct ObjectFacts {
    pub uid: String,
    pub version: String,
    /// This installation has applied it, and has not let it go since.
    pub is_managed: bool,
    /// The state namespace of another installation that has applied it.
    pub other_installation: Option<String>,
    /// Its finalizers, if it is being deleted.
    pub terminating: Option<Vec<String>>,
    pub protection: Option<Protection>,
    /// The object is part of trueup's own installation.
    pub is_own_installation: bool,
    /// The object is a Job that has succeeded.
    pub has_succeeded: bool,
    /// The object is a Pod that has never been ready.
    pub has_never_been_ready: bool,
}

/// What would go with an object, or be stranded without it.
#[derive(Clone, Debug, Default)]
pub struct Dependents {
    /// The UID of the object that these dependents were gathered for.
    pub owner: String,
    /// How many instances a CRD has.
    pub instances: usize,
    /// An instance whose annotation asks to keep it.
    pub protected_instance: Option<String>,
    /// The objects in a Namespace.
    pub residents: Vec<String>,
    /// A resident whose annotation asks to keep it.
    pub protected_resident: Option<String>,
    /// Claims and volumes that the garbage collector would delete.
    pub owned_claims: Vec<String>,
    /// The claims of a StatefulSet, which by default it does not own.
    pub templated_claims: Vec<String>,
    /// A workload whose pods use the object.
    pub user: Option<String>,
    /// Why there may be more dependents than were found.
    pub unseen: Option<String>,
}

impl ObjectFacts {
    pub fn of(id: &ObjectId, object: &Value, identity: &Identity) -> Self {
        let finalizers = object.list("/metadata/finalizers").iter().chain(object.list("/spec/finalizers"));
        let finalizers = finalizers.map(|name| name.text("").to_owned());
        Self {
            uid: object.text("/metadata/uid").into(),
            version: object.text("/metadata/resourceVersion").into(),
            is_managed: identity.owns(object),
            other_installation: identity.other_installation(object),
            terminating: object.has("/metadata/deletionTimestamp").then(|| finalizers.collect()),
            protection: protection(object),
            is_own_installation: is_own_installation(id, object, &identity.namespace),
            has_succeeded: object.is_true("Complete"),
            has_never_been_ready: has_never_been_ready(object),
        }
    }
}

impl Facts {
    pub fn is_terminating(&self) -> bool {
        matches!(&self.object, Lookup::Present(object) if object.terminating.is_some())
    }
}

fn is_own_installation(id: &ObjectId, object: &Value, namespace: &str) -> bool {
    match id.kind.kind() {
        GroupKind::NAMESPACE => *id.name == *namespace,
        "ClusterRoleBinding" | "RoleBinding" => {
            object.list("/subjects").iter().any(|subject| subject["namespace"] == namespace)
        }
        "ClusterRole" => id.name.starts_with("trueup"),
        _ => *id.namespace == *namespace,
    }
}
