//! Decrypts SOPS files that have an age recipient, in memory.

use std::io::Read;
use std::path::PathBuf;

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, KeyInit, Nonce};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256, Sha512};
use trueup_core::manifest::{Json, Node, Object, Shape, yaml};
use trueup_core::status::list;

const OPENING: &str = "ENC[AES256_GCM,";
const OTHER_KEY_TYPES: &[&str] = &["pgp", "kms", "gcp_kms", "azure_kv", "hc_vault"];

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

pub struct Decrypter<'a> {
    pub key_file: Option<PathBuf>,
    /// Every decrypted value is added to this list.
    pub secrets: &'a mut Vec<String>,
}

fn text<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).and_then(Node::as_text).unwrap_or_default()
}

/// One file's key, and the hash of its values so far.
struct Reader<'a> {
    cipher: AesGcm<Aes256, U32>,
    hash: Sha512,
    hashes_plain_values: bool,
    secrets: &'a mut Vec<String>,
}

impl Decrypter<'_> {
    fn data_key(&self, sops: &Node) -> Result<Vec<u8>, String> {
        let recipients = sops.get("age").map(Node::items).unwrap_or_default();
        if recipients.is_empty() && sops.get("key_groups").is_some() {
            return Err(
                "its key is split between `key_groups`, which trueup cannot join; encrypt it for one group".into()
            );
        }
        if recipients.is_empty() {
            let used =
                OTHER_KEY_TYPES.iter().filter(|name| sops.get(name).is_some_and(|keys| !keys.items().is_empty()));
            return Err(format!(
                "it is encrypted for {}, but trueup reads only age; add an age recipient with `sops updatekeys`",
                list(used)
            ));
        }
        let file = self.key_file.clone().or_else(|| std::env::var_os("SOPS_AGE_KEY_FILE").map(PathBuf::from));
        let file =
            file.ok_or("it is encrypted, but no key is given; set SOPS_AGE_KEY_FILE, or `ageKeyFile` in the config")?;
        let keys =
            std::fs::read(&file).map_err(|error| format!("the key file {} cannot be read: {error}", file.display()))?;
        let identities: Vec<age::x25519::Identity> =
            yaml::decode(&keys).lines().filter_map(|line| line.trim().parse().ok()).collect();
        let open = |recipient: &Node| {
            let decryptor =
                age::Decryptor::new(age::armor::ArmoredReader::new(text(recipient, "enc").as_bytes())).ok()?;
            let mut key = Vec::new();
            decryptor
                .decrypt(identities.iter().map(|identity| identity as &dyn age::Identity))
                .ok()?
                .read_to_end(&mut key)
                .ok()?;
            Some(key)
        };
        let names = list(recipients.iter().map(|recipient| text(recipient, "recipient")));
        recipients
            .iter()
            .find_map(open)
            .ok_or_else(|| format!("no key in {} can decrypt it; it is encrypted for {names}", file.display()))
    }

    /// Runs `read` over a file's values, then checks its MAC.
    fn verified<T>(&mut self, sops: &Node, read: impl FnOnce(&mut Reader) -> Result<T, String>) -> Result<T, String> {
        let cipher = AesGcm::new_from_slice(&self.data_key(sops)?).map_err(|_| "its data key is damaged")?;
        let hashes_plain_values = text(sops, "mac_only_encrypted") != "true";
        let mut reader = Reader { cipher, hash: Sha512::new(), hashes_plain_values, secrets: self.secrets };
        if !hashes_plain_values {
            reader.hash.update(Sha256::digest("sops"));
        }
        let result = read(&mut reader)?;
        let mac = reader.open(text(sops, "mac"), text(sops, "lastmodified")).map(|(mac, _)| mac);
        if mac != Some(hex::encode_upper(reader.hash.finalize()).into_bytes()) {
            return Err(
                "its MAC does not match, so it was changed outside sops; restore it, and edit it with `sops edit`"
                    .into(),
            );
        }
        Ok(result)
    }

    pub fn documents(&mut self, documents: &mut Vec<Node>) -> Result<(), String> {
        let sops =
            documents.iter_mut().filter_map(|document| document.take("sops")).last().unwrap_or_else(Node::empty_map);
        // sops turns a document that held only comments into one that holds only its own key.
        documents.retain(|document| !document.entries().is_empty());
        self.verified(&sops, |reader| documents.iter_mut().try_for_each(|document| reader.node(document, "")))
    }

    /// Decrypts a whole file. sops stores a file of no known format as JSON, under `data`.
    pub fn file(&mut self, name: &str, bytes: &[u8]) -> Result<Vec<u8>, String> {
        let content = yaml::decode(bytes);
        if content.contains("\nsops_mac=") {
            return self.dotenv(&content);
        }
        if content.lines().any(|line| line.trim() == "[sops]") {
            return Err(
                "it is in SOPS's INI format, which trueup does not read; encrypt it with `--input-type binary`".into(),
            );
        }
        let mut documents = yaml::parse(&content).map_err(|fault| fault.message)?.documents;
        let is_json = content.trim_start().starts_with('{');
        if let ([only], true) = (&documents[..], is_json && !name.ends_with(".json"))
            && only.entries().len() == 2
            && let Some(data) = only.get("data").and_then(Node::as_text)
        {
            return self.verified(only.get("sops").unwrap_or(only), |reader| Ok(reader.value(data, "data:")?.0));
        }
        self.documents(&mut documents)?;
        match documents.pop_if(|_| is_json) {
            Some(only) => Ok(format!("{:#}\n", only.into_json().map_err(|fault| fault.message)?).into()),
            None => Ok(yaml::emit(&documents).into()),
        }
    }

    fn dotenv(&mut self, content: &str) -> Result<Vec<u8>, String> {
        let pairs = content.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
        let (metadata, values): (Vec<_>, Vec<_>) = pairs.partition(|(key, _)| key.starts_with("sops_"));
        let mut sops = serde_json::json!({"age": []});
        for (key, value) in metadata {
            let value = serde_json::Value::from(value.replace("\\n", "\n"));
            match key["sops_".len()..].split("__").collect::<Vec<_>>()[..] {
                [name] if name != "age" => sops[name] = value,
                ["age", _, "map_enc"] => {
                    sops["age"].as_array_mut().into_iter().for_each(|all| all.push(serde_json::json!({"enc": value})))
                }
                ["age", _, "map_recipient"] => sops["age"]
                    .as_array_mut()
                    .and_then(|all| all.last_mut())
                    .into_iter()
                    .for_each(|it| it["recipient"] = value.clone()),
                [kind, ..] if kind != "age" => sops[kind] = serde_json::json!([value]),
                _ => {}
            }
        }
        self.verified(&Node::from_json(&sops, 0), |reader| {
            let mut lines = String::new();
            for (key, value) in values {
                // In a dotenv file sops reads `\n` as a line break, and writes it back so.
                let (plain, _) = reader.value(&value.replace("\\n", "\n"), &format!("{key}:"))?;
                lines += &format!("{key}={}\n", String::from_utf8_lossy(&plain).replace('\n', "\\n"));
            }
            Ok(lines.into())
        })
    }
}

impl Reader<'_> {
    /// The plain bytes of an `ENC[...]`, and its type.
    fn open(&self, sealed: &str, context: &str) -> Option<(Vec<u8>, String)> {
        let fields: Vec<_> = sealed
            .strip_prefix(OPENING)?
            .strip_suffix(']')?
            .split(',')
            .filter_map(|field| field.split_once(':'))
            .collect();
        let [("data", data), ("iv", nonce), ("tag", tag), ("type", kind)] = fields[..] else { return None };
        let decode = |text: &str| BASE64_STANDARD.decode(text).ok();
        let nonce = Nonce::<U32>::try_from(&decode(nonce)?[..]).ok()?;
        let plain = self
            .cipher
            .decrypt(&nonce, Payload { msg: &[decode(data)?, decode(tag)?].concat(), aad: context.as_bytes() });
        Some((plain.ok()?, kind.into()))
    }

    /// Decrypts a value if it is encrypted, and counts it towards the MAC.
    fn value(&mut self, text: &str, path: &str) -> Result<(Vec<u8>, String), String> {
        if !text.starts_with(OPENING) {
            self.hash.update(if self.hashes_plain_values { text } else { "" });
            return Ok((text.into(), "str".into()));
        }
        let moved = || {
            format!(
                "the value at {} does not decrypt; it was moved or edited outside sops",
                path.trim_end_matches(':').replace(':', ".")
            )
        };
        let (plain, kind) = self.open(text, path).ok_or_else(moved)?;
        self.hash.update(&plain);
        // An object's kind and name appear in every report, so masking them would hide nothing.
        let names_the_object = ["apiVersion:", "kind:", "metadata:name:", "metadata:namespace:"].contains(&path);
        if kind != "bool" && !names_the_object {
            self.secrets.push(String::from_utf8(plain.clone()).unwrap_or_else(|_| BASE64_STANDARD.encode(&plain)));
        }
        Ok((plain, kind))
    }

    fn node(&mut self, node: &mut Node, path: &str) -> Result<(), String> {
        let is_null = node.is_null();
        match &mut node.shape {
            Shape::Map(entries) => {
                entries.iter_mut().try_for_each(|(key, value)| {
                    self.node(value, &format!("{path}{}:", key.as_text().unwrap_or_default()))
                })?;
            }
            Shape::List(items) => {
                items.retain(|item| {
                    !item.as_text().is_some_and(|text| text.starts_with(OPENING) && text.ends_with("type:comment]"))
                });
                items.iter_mut().try_for_each(|item| self.node(item, path))?;
            }
            Shape::Plain(text) | Shape::Text(text) if text.starts_with(OPENING) => {
                let (plain, kind) = self.value(text, path)?;
                let plain = String::from_utf8_lossy(&plain).into();
                node.shape = if matches!(kind.as_str(), "int" | "float" | "bool") {
                    Shape::Plain(plain)
                } else {
                    Shape::Text(plain)
                };
            }
            Shape::Plain(_) if is_null => {}
            Shape::Plain(text) => {
                // The forms in which sops hashes booleans and numbers.
                let hashed = match (text.as_str(), text.parse::<f64>()) {
                    ("true", _) => "True".into(),
                    ("false", _) => "False".into(),
                    (_, Ok(number)) if number.is_finite() && text.contains(['e', '.']) => number.to_string(),
                    _ => text.clone(),
                };
                self.value(&hashed, path)?;
            }
            Shape::Text(text) => drop(self.value(text, path)?),
        }
        Ok(())
    }
}
