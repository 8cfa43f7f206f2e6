//! Decrypts a file that has an age recipient, in memory and with no other program.

use std::io::Read;
use std::path::{Path, PathBuf};

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, KeyInit, Nonce};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256, Sha512};
use trueup_core::manifest::{Node, Shape, yaml};
use trueup_core::status::list;

use super::values::{OPENING, revealed, text};

/// One file's key, and the hash of its values so far.
pub struct Reader<'a> {
    cipher: AesGcm<Aes256, U32>,
    hash: Sha512,
    hashes_plain_values: bool,
    secrets: &'a mut Vec<String>,
}

pub fn data_key(key_file: Option<&Path>, sops: &Node) -> Result<Vec<u8>, String> {
    let recipients = sops.get("age").map(Node::items).unwrap_or_default();
    let file = key_file.map(PathBuf::from).or_else(|| std::env::var_os("SOPS_AGE_KEY_FILE").map(PathBuf::from));
    let file =
        file.ok_or("it is encrypted, but no key is given; set SOPS_AGE_KEY_FILE, or `ageKeyFile` in the config")?;
    let keys =
        std::fs::read(&file).map_err(|error| format!("the key file {} cannot be read: {error}", file.display()))?;
    let identities: Vec<age::x25519::Identity> =
        yaml::decode(&keys).lines().filter_map(|line| line.trim().parse().ok()).collect();
    let open = |recipient: &Node| {
        let decryptor = age::Decryptor::new(age::armor::ArmoredReader::new(text(recipient, "enc").as_bytes())).ok()?;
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
pub fn verified<T>(
    key: &[u8],
    sops: &Node,
    secrets: &mut Vec<String>,
    read: impl FnOnce(&mut Reader) -> Result<T, String>,
) -> Result<T, String> {
    let cipher = AesGcm::new_from_slice(key).map_err(|_| "its data key is damaged")?;
    let hashes_plain_values = text(sops, "mac_only_encrypted") != "true";
    let mut reader = Reader { cipher, hash: Sha512::new(), hashes_plain_values, secrets };
    if !hashes_plain_values {
        reader.hash.update(Sha256::digest("sops"));
    }
    let result = read(&mut reader)?;
    let mac = reader.open(text(sops, "mac"), text(sops, "lastmodified"));
    if mac != Some(hex::encode_upper(reader.hash.finalize()).into_bytes()) {
        return Err(
            "its MAC does not match, so it was changed outside sops; restore it, and edit it with `sops edit`".into()
        );
    }
    Ok(result)
}

impl Reader<'_> {
    /// The plain bytes of an `ENC[...]`.
    fn open(&self, sealed: &str, context: &str) -> Option<Vec<u8>> {
        let fields: Vec<_> = sealed
            .strip_prefix(OPENING)?
            .strip_suffix(']')?
            .split(',')
            .filter_map(|field| field.split_once(':'))
            .collect();
        let [("data", data), ("iv", nonce), ("tag", tag), ("type", _)] = fields[..] else { return None };
        let decode = |text: &str| BASE64_STANDARD.decode(text).ok();
        let nonce = Nonce::<U32>::try_from(&decode(nonce)?[..]).ok()?;
        let plain = self
            .cipher
            .decrypt(&nonce, Payload { msg: &[decode(data)?, decode(tag)?].concat(), aad: context.as_bytes() });
        plain.ok()
    }

    /// Decrypts a value, and counts it towards the MAC.
    pub fn value(&mut self, sealed: &str, path: &str) -> Result<(Vec<u8>, Shape), String> {
        let moved = || {
            format!(
                "the value at {} does not decrypt; it was moved or edited outside sops",
                path.trim_end_matches(':').replace(':', ".")
            )
        };
        let plain = self.open(sealed, path).ok_or_else(moved)?;
        self.hash.update(&plain);
        let shape = revealed(sealed, &plain, path, self.secrets);
        Ok((plain, shape))
    }

    pub fn node(&mut self, node: &mut Node, path: &str) -> Result<(), String> {
        let is_null = node.is_null();
        match &mut node.shape {
            Shape::Map(entries) => {
                entries.iter_mut().try_for_each(|(key, value)| {
                    self.node(value, &format!("{path}{}:", key.as_text().unwrap_or_default()))
                })?;
            }
            Shape::List(items) => items.iter_mut().try_for_each(|item| self.node(item, path))?,
            Shape::Plain(text) | Shape::Text(text) if text.starts_with(OPENING) => {
                node.shape = self.value(text, path)?.1
            }
            _ if is_null || !self.hashes_plain_values => {}
            Shape::Plain(text) => {
                // The forms in which sops hashes booleans and numbers.
                let hashed = match (text.as_str(), text.parse::<f64>()) {
                    ("true", _) => "True".into(),
                    ("false", _) => "False".into(),
                    (_, Ok(number)) if number.is_finite() && text.contains(['e', '.']) => number.to_string(),
                    _ => text.clone(),
                };
                self.hash.update(hashed);
            }
            Shape::Text(text) => self.hash.update(text),
        }
        Ok(())
    }
}
