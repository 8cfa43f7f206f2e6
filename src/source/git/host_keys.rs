//! SSH host keys, checked against a `known_hosts` file.

use std::path::Path;

use hmac::{Hmac, KeyInit, Mac};
use ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use ssh_key::{HashAlg, PublicKey};

pub fn check(file: Option<&Path>, host: &str, port: u16, offered: &[u8]) -> Result<(), String> {
    let own = std::env::home_dir().unwrap_or_default().join(".ssh/known_hosts");
    let files = file.map_or_else(|| vec![own.as_path(), Path::new("/etc/ssh/ssh_known_hosts")], |file| vec![file]);
    let name = if port == 22 { host.to_owned() } else { format!("[{host}]:{port}") };
    let offered =
        PublicKey::from_bytes(offered).map_err(|error| format!("the host key of {name} cannot be read: {error}"))?;
    let texts: Vec<String> =
        files.iter().filter_map(|file| crate::source::credentials::read_secret(file).ok()).collect();
    let entries = texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.trim().parse::<Entry>().ok());
    let entries: Vec<Entry> = entries.filter(|entry| names(entry.host_patterns(), &name)).collect();
    let lists = |marker: Option<&Marker>| {
        entries.iter().any(|it| it.marker() == marker && it.public_key().key_data() == offered.key_data())
    };
    if lists(None) && !lists(Some(&Marker::Revoked)) {
        return Ok(());
    }
    let (fingerprint, file) = (offered.fingerprint(HashAlg::Sha256), files[0].display());
    let verdict = if entries.is_empty() { "is not in" } else { "differs from those in" };
    Err(format!(
        "the host key of {name} ({fingerprint}) {verdict} {file}; once you have verified it, add it with `ssh-keyscan -p {port} {host}`"
    ))
}

fn names(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            Hmac::<sha1::Sha1>::new_from_slice(salt).is_ok_and(|mac| mac.chain_update(name).verify_slice(hash).is_ok())
        }
        HostPatterns::Patterns(patterns) => {
            let fits = |pattern: &str| {
                let pattern = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
                regex::Regex::new(&format!("(?i)^{pattern}$")).is_ok_and(|pattern| pattern.is_match(name))
            };
            patterns.iter().any(|it| fits(it)) && !patterns.iter().any(|it| it.strip_prefix('!').is_some_and(fits))
        }
    }
}
