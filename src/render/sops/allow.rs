//! Which of a file's keys sops may try. A file names the servers that would get trueup's tokens, so sops is shown a
//! `sops` block that is built anew, from the keys under `sops.allow` alone. Pure but for the proxy settings.

use globset::GlobBuilder;
use serde_json::{Map, Value};
use trueup_core::manifest::{Json, Node};
use url::{Position, Url};

use super::values::text;
use crate::source::is_private;

/// Each type of key, and its fields beside `enc` and `created_at`. `aws_profile` is left out, as it would let a file
/// choose among this machine's identities.
const KEY_TYPES: &[(&str, &[&str])] = &[
    ("age", &["recipient"]),
    ("pgp", &["fp"]),
    ("kms", &["arn", "role"]),
    ("gcp_kms", &["resource_id"]),
    ("hckms", &["key_id"]),
    ("azure_kv", &["vault_url", "name", "version"]),
    ("hc_vault", &["vault_address", "engine_path", "key_name"]),
];
const SETTINGS: &[&str] = &[
    "lastmodified",
    "mac",
    "version",
    "unencrypted_suffix",
    "encrypted_suffix",
    "unencrypted_regex",
    "encrypted_regex",
];

#[derive(Default)]
pub struct Keys {
    /// The `sops` block with only the allowed keys.
    pub metadata: Map<String, Value>,
    /// The allowed keys that the built-in code cannot use, as messages name them.
    pub for_sops: Vec<String>,
    pub refused: Vec<String>,
}

/// A pattern allows a name, and whatever lies under it. Its `*` stops at a `/`.
fn is_listed(allow: &[String], name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/._@+=,-![] ".contains(&byte));
    let names: Vec<&str> = name.match_indices('/').map(|(end, _)| &name[..end]).chain([name]).collect();
    let fits = |pattern: &str| {
        let glob = GlobBuilder::new(pattern).literal_separator(true).build().map(|glob| glob.compile_matcher());
        names.iter().any(|name| *name == pattern || glob.as_ref().is_ok_and(|glob| glob.is_match(name)))
    };
    is_plain && !name.contains("..") && allow.iter().any(|pattern| fits(pattern.trim_end_matches('/')))
}

/// Rewrites the address in `field` as it was understood here, so that sops cannot read it another way.
fn check_server(allow: &[String], key: &mut Value, field: &str, path: &str) -> Result<String, String> {
    let url = Url::parse(key.text(&format!("/{field}"))).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    let url = url.ok_or("with no HTTP address")?;
    let address = format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
    let name = format!("{address}/{path}");
    key[field] = address.into();
    // A bare host must not let a file choose plain HTTP.
    let hosts = [&url[Position::BeforeHost..Position::AfterPort], url.host_str().unwrap_or_default()];
    let by_host =
        is_private(&url) && is_listed(&["*".into()], &name) && hosts.iter().any(|host| is_listed(allow, host));
    if by_host || is_listed(allow, &name) { Ok(name) } else { Err(name) }
}

/// The recipients of age's plugins and of SSH keys have other lengths.
fn is_x25519(recipient: &str) -> bool {
    recipient.starts_with("age1") && recipient.len() == 62
}

/// Gives the key's name, as an error if it is not allowed.
fn check(allow: &[String], kind: &str, key: &mut Value) -> Result<String, String> {
    let field = |name: &str| key[name].as_str().unwrap_or_default().to_owned();
    let listed = |name: String| if is_listed(allow, &name) { Ok(name) } else { Err(name) };
    match kind {
        // An age key needs no server, and its identity is one that trueup was given.
        "age" => Ok(field("recipient")),
        "pgp" => {
            let allow: Vec<String> = allow.iter().map(|it| it.replace(' ', "").to_uppercase()).collect();
            let name = field("fp").replace([' ', '!'], "").to_uppercase();
            if is_listed(&allow, &name) { Ok(name) } else { Err(name) }
        }
        "kms" if field("role").is_empty() => listed(field("arn")),
        "kms" => listed(field("arn")).and_then(|arn| listed(field("role")).map(|_| arn)),
        "azure_kv" => {
            let path = format!("keys/{}/{}", field("name"), field("version"));
            check_server(allow, key, "vault_url", &path)
        }
        "hc_vault" => {
            let path = format!("v1/{}/keys/{}", field("engine_path"), field("key_name"));
            check_server(allow, key, "vault_address", &path)
        }
        _ => listed(field("resource_id") + &field("key_id")),
    }
}

fn copy<'a>(node: &Node, fields: impl IntoIterator<Item = &'a &'a str>) -> Map<String, Value> {
    let set = fields.into_iter().filter(|field| node.get(field).is_some_and(|value| !value.is_null()));
    set.map(|field| ((*field).into(), text(node, field).into())).collect()
}

impl Keys {
    pub fn of(sops: &Node, allow: &[String]) -> Self {
        let mut keys = Self::default();
        let groups = sops.get("key_groups").map(Node::items).unwrap_or_default();
        let mut metadata = copy(sops, SETTINGS);
        if groups.is_empty() {
            metadata.extend(keys.group(sops, allow, false));
        } else {
            let groups = groups.iter().map(|group| Value::from(keys.group(group, allow, true)));
            metadata.insert("key_groups".into(), groups.collect());
        }
        metadata.extend(
            text(sops, "shamir_threshold").parse::<u8>().map(|count| ("shamir_threshold".into(), count.into())),
        );
        metadata.insert("mac_only_encrypted".into(), (text(sops, "mac_only_encrypted") == "true").into());
        Self { metadata, ..keys }
    }

    fn group(&mut self, group: &Node, allow: &[String], is_split: bool) -> Map<String, Value> {
        let mut allowed = Map::new();
        for (kind, fields) in KEY_TYPES {
            let mut kept = Vec::new();
            for written in group.get(kind).map(Node::items).unwrap_or_default() {
                let mut key = Value::from(copy(written, fields.iter().chain(&["enc", "created_at"])));
                if let Some(context) = written.get("context").filter(|it| *kind == "kms" && !it.entries().is_empty()) {
                    let names: Vec<&str> = context.entries().iter().filter_map(|(name, _)| name.as_text()).collect();
                    key["context"] = copy(context, &names).into();
                }
                match check(allow, kind, &mut key) {
                    Ok(name) => {
                        let is_built_in = !is_split && *kind == "age" && is_x25519(&name);
                        self.for_sops.extend((!is_built_in).then(|| format!("{kind} {name}")));
                        kept.push(key);
                    }
                    Err(name) => self.refused.push(format!("{kind} {name}")),
                }
            }
            allowed.extend((!kept.is_empty()).then(|| ((*kind).into(), kept.into())));
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_allowed(pattern: &str, kind: &str, key: Value) -> bool {
        let keys = Keys::of(&Node::from_json(&json!({kind: [key]}), 0), &[pattern.into()]);
        assert_eq!(keys.metadata.contains_key(kind), keys.refused.is_empty());
        keys.refused.is_empty()
    }

    #[test]
    fn a_vault_is_allowed_by_its_host_or_by_whole_segments_of_its_address() {
        for (pattern, address, engine, expected) in [
            ("vault.example.test", "https://vault.example.test:8200", "transit", true),
            ("vault.example.test:8200", "https://vault.example.test:8201", "transit", false),
            ("vault.example.test", "http://vault.example.test", "transit", false),
            ("http://vault.example.test/", "http://vault.example.test", "transit", true),
            ("vault.example.test", "https://vault.example.test@other.test", "transit", false),
            ("https://vault.example.test", "https://vault.example.test.other.test", "transit", false),
            ("https://*.example.test", "https://other.test/.example.test", "transit", false),
            ("https://vault.example.test/v1/ours", "https://vault.example.test", "ours", true),
            ("https://vault.example.test/v1/ours", "https://vault.example.test", "ours/../theirs", false),
            ("vault.example.test", "https://vault.example.test", "sys/seal?", false),
        ] {
            let key = json!({"vault_address": address, "engine_path": engine, "key_name": "k"});
            assert_eq!(is_allowed(pattern, "hc_vault", key), expected, "{pattern} for {address} {engine}");
        }
    }

    #[test]
    fn a_kms_role_must_be_allowed_too_and_a_profile_is_dropped() {
        let arn = "arn:aws:kms:eu-west-1:111122223333:key/abc";
        assert!(is_allowed("arn:aws:kms:*:111122223333:key/*", "kms", json!({"arn": arn})));
        assert!(!is_allowed(arn, "kms", json!({"arn": arn, "role": "arn:aws:iam::111122223333:role/admin"})));
        let sops = json!({"kms": [{"arn": arn, "aws_profile": "root", "context": {"a": "b"}}], "future_kms": [{}]});
        let keys = Keys::of(&Node::from_json(&sops, 0), &[arn.into()]);
        assert_eq!(
            Value::from(keys.metadata),
            json!({"kms": [{"arn": arn, "context": {"a": "b"}}], "mac_only_encrypted": false})
        );
    }
}
