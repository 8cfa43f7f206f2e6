use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use serde::Serialize;
use serde_json::Value;

use super::Json;
use super::intern::{Interner, interned};

/// A kind without its version. Written `Kind.group`, or `Kind` in the core group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(transparent)]
pub struct GroupKind(Arc<str>);

impl GroupKind {
    pub const CRD: &str = "CustomResourceDefinition.apiextensions.k8s.io";
    pub const API_SERVICE: &str = "APIService.apiregistration.k8s.io";
    pub const NAMESPACE: &str = "Namespace";
    pub const JOB: &str = "Job.batch";

    pub fn new(group: &str, kind: &str) -> Self {
        if group.is_empty() { Self::parse(kind) } else { Self::parse(&format!("{kind}.{group}")) }
    }

    pub fn parse(text: &str) -> Self {
        Self(interned(text))
    }

    /// The kind of any value that has an `apiVersion` and a `kind`.
    pub fn of(object: &Value) -> Self {
        Self::new(object.text("/apiVersion").split_once('/').map_or("", |(group, _)| group), object.text("/kind"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn kind(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(kind, _)| kind)
    }

    pub fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }

    /// `apps/v1`, or `v1` in the core group.
    pub fn api_version(&self, version: &str) -> String {
        if self.group().is_empty() { version.into() } else { format!("{}/{version}", self.group()) }
    }

    /// Whether a user's `Kind` or `Kind.group` means this one.
    pub fn is_named(&self, name: &str) -> bool {
        self.as_str() == name || self.kind() == name
    }

    /// Whether this is Namespace or CRD. Other objects depend on those, and several apps may declare the same one.
    pub fn is_foundation(&self) -> bool {
        matches!(self.as_str(), Self::CRD | Self::NAMESPACE)
    }

    /// Whether this is Job or Pod. A hook of another kind has succeeded as soon as it is made.
    pub fn runs_to_an_end(&self) -> bool {
        matches!(self.as_str(), Self::JOB | "Pod")
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An object's identity. It leaves out the version, so a new API version is not a new object.
///
/// Equal identities are one allocation, so they are compared and hashed by address.
#[derive(Clone, Debug, Eq, Serialize)]
#[serde(into = "String")]
pub struct ObjectId(Arc<IdParts>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IdParts {
    pub kind: GroupKind,
    /// Empty for a cluster-scoped object.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Deref for ObjectId {
    type Target = IdParts;

    fn deref(&self) -> &IdParts {
        &self.0
    }
}

impl PartialEq for ObjectId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Hash for ObjectId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Ord for ObjectId {
    fn cmp(&self, other: &Self) -> Ordering {
        let cmp =
            |one: &Arc<str>, other: &Arc<str>| if Arc::ptr_eq(one, other) { Ordering::Equal } else { one.cmp(other) };
        if self == other {
            return Ordering::Equal;
        }
        cmp(&self.kind.0, &other.kind.0)
            .then_with(|| cmp(&self.namespace, &other.namespace))
            .then_with(|| cmp(&self.name, &other.name))
    }
}

impl PartialOrd for ObjectId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl ObjectId {
    pub fn new(kind: GroupKind, namespace: &str, name: &str) -> Self {
        static KNOWN: LazyLock<Interner<IdParts>> = LazyLock::new(Interner::new);
        let parts = IdParts { kind, namespace: interned(namespace), name: interned(name) };
        Self(KNOWN.get(&parts, || parts.clone().into()))
    }

    pub fn without_namespace(&self) -> Self {
        Self::new(self.kind.clone(), "", &self.name)
    }

    pub fn of(object: &Value) -> Self {
        Self::new(GroupKind::of(object), object.text("/metadata/namespace"), object.name())
    }

    /// Reads `Kind.group/namespace/name`, which is what an identity becomes as a `String`.
    pub fn parse(text: &str) -> Option<Self> {
        let [kind, namespace, name] = text.split('/').collect::<Vec<_>>().try_into().ok()?;
        let is_segment = |text: &str| !matches!(text, "." | "..");
        (!name.is_empty() && is_segment(name) && is_segment(namespace))
            .then(|| Self::new(GroupKind::parse(kind), namespace, name))
    }

    pub fn of_namespace(name: &str) -> Self {
        Self::new(GroupKind::parse(GroupKind::NAMESPACE), "", name)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind.as_str() == kind
    }

    /// The identity as it is written in messages: `Deployment shop/web`.
    pub fn spoken(&self) -> String {
        self.to_string().replacen('/', " ", 1)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}/{}{separator}{}", self.kind.kind(), self.namespace, self.name)
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        format!("{}/{}/{}", id.kind, id.namespace, id.name)
    }
}

/// Whether a built-in kind is cluster-scoped. This replaces API discovery when there is no cluster to ask.
pub fn is_builtin_cluster_scoped(kind: &GroupKind) -> bool {
    let name = kind.kind();
    match kind.group() {
        "" => matches!(name, "Namespace" | "Node" | "PersistentVolume" | "ComponentStatus"),
        "rbac.authorization.k8s.io" => name.starts_with("Cluster"),
        "networking.k8s.io" => matches!(name, "IngressClass" | "IPAddress" | "ServiceCIDR"),
        "storage.k8s.io" => name != "CSIStorageCapacity",
        "resource.k8s.io" => !name.starts_with("ResourceClaim"),
        "certificates.k8s.io" => name != "PodCertificateRequest",
        "policy" => name == "PodSecurityPolicy",
        "admissionregistration.k8s.io" | "apiextensions.k8s.io" | "apiregistration.k8s.io" => true,
        "flowcontrol.apiserver.k8s.io" | "node.k8s.io" | "scheduling.k8s.io" => true,
        _ => false,
    }
}
