//! The garbage collector, and the controllers behind Kubernetes' own finalizers.

use serde_json::{Value, json};

use super::super::delete::CRD_CLEANUP;
use super::super::object::{NAMESPACE, items, text, uid};
use super::super::server::ApiServer;
use super::super::storage::Key;
use super::super::validate::CLAIM_PROTECTION;

/// It had owners, and all of them are gone.
pub fn is_orphan(server: &ApiServer, object: &Value) -> bool {
    let exists = |owner: &Value| {
        let kind = Key::of(owner).kind;
        server.storage.of_kind(&kind, "").any(|(_, found)| uid(found) == text(&owner["uid"]))
    };
    let owners = items(&object["metadata"]["ownerReferences"]);
    !owners.is_empty() && !owners.iter().any(exists)
}

/// Empties a Namespace or a CRD that is being deleted, and then lets go of the object.
pub fn finalize(server: &mut ApiServer, key: &Key) {
    for content in server.contents(key) {
        server.begin_deletion(&content);
    }
    if !server.contents(key).is_empty() {
        return;
    }
    server.edit(key, |object| {
        if key.kind == NAMESPACE {
            object["spec"] = json!({});
        }
        if let Some(Value::Array(finalizers)) = object["metadata"].get_mut("finalizers") {
            finalizers.retain(|name| name != CRD_CLEANUP && name != CLAIM_PROTECTION);
        }
    });
}
