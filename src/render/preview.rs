//! Keeps a pull request's objects inside the Namespace that trueup makes for them.

use serde_json::{Value, json};
use trueup_core::manifest::{Object, ObjectId};
use trueup_core::spec::{PREVIEW_BINDING, Settings, Vars};
use trueup_core::status::{Problem, Reason};

use crate::source::Outcome;

pub fn check_object(object: &Object, id: &ObjectId, namespace: &str) -> Outcome<()> {
    let (why, hint) = match () {
        () if *id.namespace != *namespace => (
            format!("is outside the preview's Namespace {namespace}"),
            "name no namespace in it, or leave its kind out with the source's `exclude`",
        ),
        () if id.kind.kind() == "RoleBinding" && *id.name == *PREVIEW_BINDING => {
            ("is trueup's own".into(), "rename it")
        }
        () => return Ok(()),
    };
    Err(Problem::new(Reason::NotAllowed, format!("{}: {} {why}", object.origin(), id.spoken())).with_hint(hint))
}

pub fn check_variables(vars: &Vars) -> Outcome<()> {
    let message = "a preview runs a pull request's code, so it may use no variable from a Secret";
    vars.used_secrets().next().map_or(Ok(()), |_| Err(Problem::new(Reason::NotAllowed, message)))
}

pub fn binding(settings: &Settings) -> Value {
    let (namespace, name) = settings.service_account.as_deref().and_then(|it| it.split_once('/')).unwrap_or_default();
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": PREVIEW_BINDING, "namespace": settings.namespace},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
    })
}
