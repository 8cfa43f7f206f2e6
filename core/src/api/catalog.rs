use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::error::ApiError;
use crate::manifest::{GroupKind, Json, ObjectId};
use crate::spec::Expected;

/// What the API server serves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub version: String,
    pub kinds: BTreeMap<GroupKind, Served>,
    /// Groups whose server does not answer. Their kinds are unknown, not gone.
    pub stale: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    pub plural: String,
    pub is_namespaced: bool,
    /// The preferred one first.
    pub versions: Vec<String>,
    /// It can be listed and deleted, unlike a review or a metric.
    pub is_stored: bool,
}

pub fn escape(segment: &str) -> String {
    url::form_urlencoded::byte_serialize(segment.as_bytes()).collect::<String>().replace('+', "%20")
}

impl Catalog {
    /// An empty version is the preferred one, and an empty namespace is every namespace.
    pub fn collection(&self, kind: &GroupKind, version: &str, namespace: &str) -> Result<String, ApiError> {
        let Some(served) = self.kinds.get(kind) else {
            let code = if self.stale.contains(kind.group()) { 503 } else { 404 };
            return Err(ApiError { code, ..ApiError::unanswered(format!("the cluster does not serve {kind} now")) });
        };
        let version =
            served.versions.iter().find(|it| *it == version).or(served.versions.first()).map_or("", String::as_str);
        let root = if kind.group().is_empty() { "/api".into() } else { format!("/apis/{}", kind.group()) };
        let scope = if namespace.is_empty() || !served.is_namespaced {
            String::new()
        } else {
            format!("/namespaces/{}", escape(namespace))
        };
        Ok(format!("{root}/{version}{scope}/{}", served.plural))
    }

    pub fn path(&self, id: &ObjectId, version: &str) -> Result<String, ApiError> {
        Ok(format!("{}/{}", self.collection(&id.kind, version, &id.namespace)?, escape(&id.name)))
    }

    pub fn serves(&self, kind: &GroupKind, version: &str) -> bool {
        self.kinds.get(kind).is_some_and(|served| served.versions.iter().any(|known| known == version))
    }

    /// The object that an entry of `expect` means in an app's `namespace`, if its kind is served.
    pub fn expected_id(&self, expected: &Expected, namespace: &str) -> Option<ObjectId> {
        let kind = self.named(&expected.kind)?;
        let namespace =
            if self.is_cluster_scoped(kind) { "" } else { expected.namespace.as_deref().unwrap_or(namespace) };
        Some(ObjectId::new(kind.clone(), namespace, &expected.name))
    }

    pub fn is_cluster_scoped(&self, kind: &GroupKind) -> bool {
        self.kinds.get(kind).is_some_and(|served| !served.is_namespaced)
    }

    pub fn crd_of(&self, kind: &GroupKind) -> Option<ObjectId> {
        let name = format!("{}.{}", self.kinds.get(kind)?.plural, kind.group());
        Some(ObjectId::new(GroupKind::parse(GroupKind::CRD), "", &name))
    }

    pub fn kind_of_crd(&self, name: &str) -> Option<&GroupKind> {
        let (plural, group) = name.split_once('.')?;
        self.kinds.iter().find(|(kind, served)| served.plural == plural && kind.group() == group).map(|(kind, _)| kind)
    }

    /// The kind that a user's `Kind` or `Kind.group` means. Kubernetes' own come first.
    pub fn named(&self, name: &str) -> Option<&GroupKind> {
        self.kinds.keys().filter(|kind| kind.is_named(name)).min_by_key(|kind| (kind.group().len(), kind.group()))
    }

    /// GROUP/VERSION and GROUP/VERSION/Kind.
    pub fn apis(&self) -> BTreeSet<String> {
        let versions =
            self.kinds.iter().flat_map(|(kind, served)| served.versions.iter().map(move |version| (kind, version)));
        let both = |(kind, version): (&GroupKind, &String)| {
            let api = kind.api_version(version);
            [format!("{api}/{}", kind.kind()), api]
        };
        versions.flat_map(both).collect()
    }
}

/// What the cluster is, by the marks that distributions leave; `generic` if there are none.
pub fn distributions(catalog: &Catalog, nodes: &[Value]) -> Vec<String> {
    const MARKS: &[(&str, &[&str])] = &[
        ("talos", &["talos"]),
        ("k3s", &["+k3s"]),
        ("rke2", &["+rke2"]),
        ("k0s", &["+k0s"]),
        ("eks", &["-eks-", "eks.amazonaws.com/"]),
        ("gke", &["-gke.", "cloud.google.com/gke-"]),
        ("aks", &["kubernetes.azure.com/cluster"]),
        ("doks", &["doks.digitalocean.com/"]),
        ("openshift", &["config.openshift.io"]),
        ("microk8s", &["microk8s.io/cluster"]),
        ("minikube", &["minikube.k8s.io/"]),
        ("kind", &["kind://"]),
    ];
    let mut signs: Vec<&str> =
        catalog.kinds.keys().map(GroupKind::group).filter(|group| group.contains("openshift")).collect();
    signs.push(&catalog.version);
    for node in nodes {
        signs.extend(
            ["/status/nodeInfo/osImage", "/status/nodeInfo/kubeletVersion", "/spec/providerID"]
                .map(|pointer| node.text(pointer)),
        );
        signs.extend(node.members("/metadata/labels").map(|(key, _)| key.as_str()));
    }
    let signs = signs.join(" ").to_lowercase();
    let found = MARKS.iter().filter(|(_, marks)| marks.iter().any(|mark| signs.contains(mark)));
    let found: Vec<String> = found.map(|(name, _)| (*name).into()).collect();
    if found.is_empty() { vec!["generic".into()] } else { found }
}
