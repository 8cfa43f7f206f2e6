//! What a hook's pod cannot start or work without.

use serde_json::Value;

use crate::manifest::workload::references;
use crate::manifest::{GroupKind, Json, ObjectId};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Those of `objects` that `hook` refers to: what its pod reads and mounts, what makes its Secrets, and its account
/// with the account's rights.
pub fn prerequisites<'a>(hook: &Value, objects: &'a [Value]) -> Vec<&'a Value> {
    let namespace = hook.text("/metadata/namespace");
    let pod = if hook.has("/spec/template/spec") { hook.at("/spec/template/spec") } else { hook.at("/spec") };
    let in_namespace = |kind: &str, name: &str| ObjectId::new(GroupKind::parse(kind), namespace, name);
    let claims = pod.list("/volumes").iter().filter_map(|it| it.at("/persistentVolumeClaim/claimName").as_str());
    let mut wanted = references(pod, namespace);
    wanted.extend(claims.map(|name| in_namespace("PersistentVolumeClaim", name)));

    let account = pod["serviceAccountName"].as_str().unwrap_or("default");
    let own_account = objects.iter().find(|it| ObjectId::of(it) == in_namespace("ServiceAccount", account));
    wanted.extend(own_account.into_iter().flat_map(|it| references(it, namespace)));
    let grants = |object: &&Value| {
        let is_account = |subject: &Value| {
            let home = subject["namespace"].as_str().unwrap_or(object.text("/metadata/namespace"));
            subject["kind"] == "ServiceAccount" && subject["name"] == account && home == namespace
        };
        GroupKind::of(object).group() == RBAC && object.list("/subjects").iter().any(is_account)
    };
    let bindings: Vec<&Value> = objects.iter().filter(grants).collect();
    let is_role_of = |object: &Value, binding: &Value| {
        let is_in_scope = object["kind"] == "ClusterRole"
            || object.text("/metadata/namespace") == binding.text("/metadata/namespace");
        is_in_scope && binding["roleRef"]["kind"] == object["kind"] && binding["roleRef"]["name"] == object.name()
    };
    let is_wanted = |object: &&Value| {
        let id = ObjectId::of(object);
        let secret = secret_made_by(object).filter(|_| *id.namespace == *namespace);
        wanted.contains(&id)
            || secret.is_some_and(|name| wanted.contains(&in_namespace("Secret", name)))
            || bindings.iter().any(|binding| std::ptr::eq(*binding, *object) || is_role_of(object, binding))
    };
    objects.iter().filter(is_wanted).collect()
}

/// The name of the Secret that an operator makes from this object.
fn secret_made_by(object: &Value) -> Option<&str> {
    let pointer = match object.text("/kind") {
        "ExternalSecret" => "/spec/target/name",
        "SealedSecret" => "/spec/template/metadata/name",
        "Certificate" => "/spec/secretName",
        _ => return None,
    };
    Some(object.at(pointer).as_str().unwrap_or(object.name()))
}
