use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{GroupKind, Json, remove_pointer, set_pointer};

const SET_BY_SERVER: &[&str] = &[
    "/status",
    "/metadata/creationTimestamp",
    "/metadata/generation",
    "/metadata/managedFields",
    "/metadata/resourceVersion",
    "/metadata/selfLink",
    "/metadata/uid",
    "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration",
];

/// Rewrites a manifest so that applying it a second time changes nothing.
pub fn normalise(object: &mut Value) -> Result<(), String> {
    for pointer in SET_BY_SERVER {
        remove_pointer(object, pointer);
    }
    // trueup would own an empty map here, and the next apply would rewrite it.
    for pointer in ["/metadata/labels", "/metadata/annotations"] {
        match object.at(pointer) {
            Value::Object(map) if !map.is_empty() => {}
            Value::Object(_) | Value::Null => drop(remove_pointer(object, pointer)),
            _ => return Err(format!("metadata.{} must be a map", &pointer["/metadata/".len()..])),
        }
    }
    match GroupKind::of(object).as_str() {
        "Secret" => fold_string_data(object)?,
        // The control plane writes an aggregated role's rules.
        "ClusterRole.rbac.authorization.k8s.io" if object.has("/aggregationRule") => {
            remove_pointer(object, "/rules");
        }
        _ => remove_placeholder_ca_bundles(object),
    }
    Ok(())
}

/// Moves `stringData` into `data`. Otherwise the server records ownership of `stringData` only, and a key that is
/// removed from git stays in `data`.
fn fold_string_data(secret: &mut Value) -> Result<(), String> {
    let entries = match remove_pointer(secret, "/stringData") {
        Some(Value::Object(entries)) => entries,
        None | Some(Value::Null) => return Ok(()),
        Some(_) => return Err("stringData must be a map".into()),
    };
    for (key, value) in entries {
        let text = if value.is_null() { Some("") } else { value.as_str() };
        let text = text.ok_or_else(|| format!("stringData.{key} must be text; quote it"))?;
        let pointer = format!("/data/{}", key.replace('~', "~0").replace('/', "~1"));
        set_pointer(secret, &pointer, BASE64_STANDARD.encode(text).into());
    }
    Ok(())
}

/// Removes a placeholder `caBundle`, which keeps a CRD from being established and would overwrite the injected one.
fn remove_placeholder_ca_bundles(object: &mut Value) {
    let pointers: Vec<String> = match GroupKind::of(object).as_str() {
        GroupKind::CRD => vec!["/spec/conversion/webhook/clientConfig/caBundle".into()],
        GroupKind::API_SERVICE => vec!["/spec/caBundle".into()],
        kind if kind.ends_with("WebhookConfiguration.admissionregistration.k8s.io") => {
            (0..object.list("/webhooks").len())
                .map(|index| format!("/webhooks/{index}/clientConfig/caBundle"))
                .collect()
        }
        _ => return,
    };
    let is_injected = object.members("/metadata/annotations").any(|(key, _)| key.contains("/inject-ca"));
    for pointer in pointers {
        let encoded: String = object.text(&pointer).split_whitespace().collect();
        let bundle = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        if is_injected || !String::from_utf8_lossy(&bundle).contains("-----BEGIN") {
            remove_pointer(object, &pointer);
        }
    }
}
