//! Which other tool manages a live object.

use std::fmt;

use serde_json::Value;

use super::json::Json;

/// The object of Flux's or Argo CD's that applies another, or a release of Helm's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    /// Kustomization, HelmRelease, Application, ApplicationSet or [`Owner::RELEASE`].
    pub kind: String,
    /// Empty for an Application in Argo CD's own namespace.
    pub namespace: String,
    pub name: String,
}

impl Owner {
    pub const RELEASE: &str = "Helm release";

    pub fn of(object: &Value) -> Option<Self> {
        let owner = |kind: &str, namespace: &str, name: &str| {
            (!name.is_empty()).then(|| Self { kind: kind.into(), namespace: namespace.into(), name: name.into() })
        };
        let flux = |kind: &str, group: &str| {
            let label = |key: &str| object.label(&format!("{group}.toolkit.fluxcd.io/{key}"));
            owner(kind, label("namespace"), label("name"))
        };
        let set = object.list("/metadata/ownerReferences").iter().find(|it| it["kind"] == "ApplicationSet");
        let argo_cd = || {
            // Charts set that label too.
            let is_argos =
                object.list("/metadata/managedFields").iter().any(|it| it.text("/manager").starts_with("argocd"));
            let tracked = object.annotation("argocd.argoproj.io/tracking-id").split_once(':').map(|(app, _)| app);
            let custom = Some(object.label("argocd.argoproj.io/instance")).filter(|app| !app.is_empty());
            let app = tracked.or(custom).or(is_argos.then(|| object.label("app.kubernetes.io/instance")))?;
            let (namespace, name) = app.split_once(['_', '/']).unwrap_or(("", app));
            owner("Application", namespace, name)
        };
        let release = |key: &str| object.annotation(&format!("meta.helm.sh/release-{key}"));
        flux("HelmRelease", "helm")
            .or_else(|| flux("Kustomization", "kustomize"))
            .or_else(|| owner("ApplicationSet", object.text("/metadata/namespace"), set?.text("/name")))
            .or_else(argo_cd)
            .or_else(|| owner(Self::RELEASE, release("namespace"), release("name")))
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "the {} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}
