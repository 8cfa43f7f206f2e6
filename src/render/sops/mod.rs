//! Recognises and decrypts SOPS files. Plain text stays in memory.

mod age;
mod allow;
mod decrypter;
mod flat;
mod program;
mod values;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use decrypter::Decrypter;
use trueup_core::manifest::{Json, Node, Object, yaml};
use values::OPENING;

pub fn is_encrypted(documents: &[Node]) -> bool {
    documents.iter().any(|document| document.get("sops").and_then(|sops| sops.get("mac")).is_some())
}

pub fn looks_encrypted(bytes: &[u8]) -> bool {
    let text = yaml::decode(bytes);
    text.contains(OPENING)
        && (text.contains("\nsops_mac=")
            || text.contains("[sops]")
            || yaml::parse(&text).is_ok_and(|parsed| is_encrypted(&parsed.documents)))
}

/// Refuses a Secret whose value is still encrypted. A whole encrypted file may be meant for the pod, so that only
/// warns.
pub fn check_decrypted(object: &Object) -> Result<Option<String>, String> {
    let values = object.body.members("/data").filter(|_| object.body["kind"] == "Secret");
    let mut warning = None;
    for (key, bytes) in values.filter_map(|(key, value)| Some((key, BASE64_STANDARD.decode(value.as_str()?).ok()?))) {
        let said = |what: &str| format!("{}: `{key}` in the Secret {} {what}", object.origin(), object.body.name());
        if bytes.starts_with(OPENING.as_bytes()) {
            return Err(said("is still encrypted, as its file has lost the `sops` block; restore that"));
        }
        if String::from_utf8_lossy(&bytes).contains(OPENING) {
            warning = Some(said("holds SOPS ciphertext; to have it decrypted, pass it as a values file"));
        }
    }
    Ok(warning)
}
