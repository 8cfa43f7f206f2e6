//! The manifest of each kind of object that stories use.

use serde_json::{Value, json};

use crate::api_server::{CLAIM, CRD, DEPLOYMENT, JOB, Key, NAMESPACE, WIDGET, text};
use crate::story::{Hook, Quirk, Webhook};

/// Tells one version of a manifest from every other.
const STAMP: &str = "example.test/version";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Object {
    pub value: u8,
    pub quirk: Quirk,
    pub hook: Option<Hook>,
    pub wave: i8,
}

impl Object {
    pub fn plain(value: u8) -> Self {
        Self { value, quirk: Quirk::Plain, hook: None, wave: 0 }
    }

    /// No reconciler could make it work.
    pub fn is_hopeless(&self, key: &Key) -> bool {
        match self.quirk {
            Quirk::Fails => [DEPLOYMENT, JOB].contains(&key.kind.as_str()),
            Quirk::Invalid => key.kind == DEPLOYMENT,
            quirk => quirk == Quirk::Denied,
        }
    }
}

/// From `Kind/namespace/name` or `Kind/name`.
pub fn key_of(name: &str) -> Key {
    let (kind, rest) = name.split_once('/').unwrap();
    let kind = [CRD, DEPLOYMENT, JOB, WIDGET].into_iter().find(|it| it.split('.').next() == Some(kind)).unwrap_or(kind);
    let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
    Key::new(kind, namespace, name)
}

pub fn name_of(key: &Key) -> String {
    key.to_string().replacen(' ', "/", 1)
}

pub fn stamp(object: &Value) -> &str {
    text(&object["metadata"]["annotations"][STAMP])
}

/// How the admission webhook always treats this manifest.
pub fn webhook_of(manifest: &Value) -> Option<Webhook> {
    let is_in_crowd = text(&manifest["metadata"]["name"]).starts_with("crowd-");
    is_in_crowd.then_some(Webhook::Hangs).or(stamp(manifest).contains("Denied").then_some(Webhook::Errors))
}

fn pod_template(labels: &Value, Object { value, quirk, .. }: Object) -> Value {
    let script = match quirk {
        Quirk::Fails => "exit 1",
        Quirk::Slow => "sleep 20",
        _ => "true",
    };
    let container =
        json!({"name": "main", "image": format!("example.test/app:{value}"), "command": ["sh", "-c", script]});
    json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}})
}

fn body(key: &Key, object: Object) -> Value {
    let (Object { value, quirk, hook, .. }, mut labels) = (object, json!({"app": key.name}));
    let is_immutable = quirk == Quirk::Immutable;
    match key.kind.as_str() {
        NAMESPACE => json!({}),
        DEPLOYMENT => {
            if is_immutable {
                labels["track"] = value.to_string().into();
            }
            json!({"spec": {"replicas": if quirk == Quirk::Invalid { -1 } else { 1 },
                            "selector": {"matchLabels": labels}, "template": pod_template(&labels, object)}})
        }
        JOB if quirk == Quirk::Expires && hook.is_none() => {
            json!({"spec": {"ttlSecondsAfterFinished": 0, "template": pod_template(&labels, object)}})
        }
        JOB => json!({"spec": {"template": pod_template(&labels, object)}}),
        CLAIM => json!({"spec": {"accessModes": [if is_immutable { "ReadWriteMany" } else { "ReadWriteOnce" }]}}),
        CRD => json!({"spec": {"group": "example.test", "scope": "Namespaced",
                               "names": {"kind": "Widget", "plural": "widgets"},
                               "versions": [{"name": "v1", "served": true, "storage": true}]}}),
        WIDGET => json!({"spec": {"size": value}}),
        // Four letters are valid base64, as a Secret needs.
        _ if is_immutable => json!({"immutable": true, "data": {"key": format!("val{value}")}}),
        _ => json!({"data": {"key": format!("val{value}")}}),
    }
}

/// A hook's stamp names its `release`, so that each run can be told from the next release's.
pub fn manifest(key: &Key, object: Object, release: &str) -> Value {
    let mut manifest = body(key, object);
    let (kind, api_version) = match key.kind.split_once('.') {
        Some((kind, group)) => (kind, format!("{group}/v1")),
        None => (key.kind.as_str(), "v1".into()),
    };
    (manifest["kind"], manifest["apiVersion"]) = (kind.into(), api_version.into());
    let Object { value, quirk, hook, wave } = object;
    let mut annotations = json!({STAMP: format!("{value} {quirk:?}")});
    if let Some(hook) = hook {
        annotations[STAMP] = format!("{quirk:?} hook of {release}").into();
        annotations["helm.sh/hook"] = Value::from(match hook {
            Hook::Pre => "pre-install,pre-upgrade,pre-rollback",
            Hook::Post => "post-install,post-upgrade,post-rollback",
            Hook::PreDelete => "pre-delete",
            Hook::PostDelete => "post-delete",
        });
        if quirk == Quirk::Expires {
            let policy = if key.kind == JOB { "before-hook-creation,hook-succeeded" } else { "hook-succeeded" };
            annotations["helm.sh/hook-delete-policy"] = policy.into();
        }
    }
    if wave != 0 {
        annotations[STAMP] = format!("{} in wave {wave}", text(&annotations[STAMP])).into();
        annotations["trueup/wave"] = wave.to_string().into();
    }
    if quirk == Quirk::Annotated {
        annotations["trueup/prune"] = "false".into();
    }
    manifest["metadata"] = json!({"name": key.name, "annotations": annotations});
    if !key.namespace.is_empty() {
        manifest["metadata"]["namespace"] = key.namespace.as_str().into();
    }
    manifest
}

/// Replaces Helm's marks with trueup's. With a policy, a hook that is no Job does not last either.
pub fn make_own_hook(manifest: &mut Value) {
    let annotations = manifest["metadata"]["annotations"].as_object_mut().unwrap();
    let Some(events) = annotations.remove("helm.sh/hook") else { return };
    let policy = annotations.remove("helm.sh/hook-delete-policy").unwrap_or("before-hook-creation".into());
    let event = text(&events).split(',').next().unwrap().trim_end_matches("-install");
    annotations.extend([("trueup/hook".into(), event.into()), ("trueup/hook-delete-policy".into(), policy)]);
}

fn hook_events(object: &Value) -> Option<&str> {
    ["helm.sh/hook", "trueup/hook"].iter().find_map(|key| object["metadata"]["annotations"][key].as_str())
}

pub fn is_hook(object: &Value) -> bool {
    hook_events(object).is_some()
}

pub fn is_delete_hook(object: &Value) -> bool {
    hook_events(object).is_some_and(|events| events.ends_with("-delete"))
}
