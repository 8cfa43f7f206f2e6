//! SSH host keys, checked against a `known_hosts` file.

use std::path::{Path, PathBuf};

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use ssh_key::public::KeyData;
use ssh_key::{Certificate, HashAlg, PublicKey};

use crate::source::read_configured;

const CERTIFICATE: &str = "-cert-v01@openssh.com";

/// The lines that name one host.
pub struct KnownHosts {
    host: String,
    port: u16,
    file: PathBuf,
    entries: Vec<Entry>,
}

fn name(host: &str, port: u16) -> String {
    if port == 22 { host.to_owned() } else { format!("[{host}]:{port}") }
}

impl KnownHosts {
    /// With no `file`, it reads the user's and the system's. A line that cannot be read is skipped.
    pub fn read(file: Option<&Path>, host: &str, port: u16) -> Self {
        let own = std::env::home_dir().unwrap_or_default().join(".ssh/known_hosts");
        let files = file.map_or_else(|| vec![own.as_path(), Path::new("/etc/ssh/ssh_known_hosts")], |file| vec![file]);
        let texts: Vec<String> = files.iter().filter_map(|file| read_configured(file).ok()).collect();
        let lines = texts.iter().flat_map(|text| text.lines()).map(|line| line.split_whitespace().collect::<Vec<_>>());
        let all: Vec<Entry> = lines.filter_map(|words| words.join(" ").parse().ok()).collect();
        let naming = |name: &str| all.iter().filter(|it| names(it.host_patterns(), name)).cloned().collect::<Vec<_>>();
        // Like OpenSSH, it takes the lines for the bare host if no key is listed with the port.
        let mut entries = naming(&name(host, port));
        if entries.iter().all(|entry| entry.marker().is_some()) {
            entries.extend(naming(host));
        }
        Self { host: host.into(), port, file: files[0].into(), entries }
    }

    fn keys(&self, marker: Option<Marker>) -> impl Iterator<Item = &KeyData> {
        self.entries.iter().filter(move |it| it.marker() == marker.as_ref()).map(|it| it.public_key().key_data())
    }

    /// Algorithms are offered from the lowest rank, so that the server shows a key that can be checked.
    pub fn rank(&self, algorithm: &str) -> u8 {
        let plain = algorithm.trim_end_matches(CERTIFICATE);
        let key_type = if plain.starts_with("rsa-sha2-") { "ssh-rsa" } else { plain };
        let is_listed = self.keys(None).any(|key| key.algorithm().as_str() == key_type);
        match (plain != algorithm, is_listed) {
            (true, _) if self.keys(Some(Marker::CertAuthority)).next().is_some() => 0,
            (false, true) => 1,
            (true, true) => 2,
            (false, false) => 3,
            (true, false) => 4,
        }
    }

    fn check_certificate(&self, certificate: &Certificate, now: Timestamp) -> Result<(), &'static str> {
        let authorities: Vec<_> =
            self.keys(Some(Marker::CertAuthority)).map(|it| it.fingerprint(HashAlg::Sha256)).collect();
        let (now, principals) = (now.as_second().unsigned_abs(), certificate.valid_principals());
        if !(certificate.valid_after()..certificate.valid_before()).contains(&now) {
            Err("has a certificate that has expired, or is not valid yet")
        } else if certificate.validate_at(now, &authorities).is_err() {
            Err("has a certificate from an authority that is not listed")
        } else if !certificate.cert_type().is_host() || !certificate.critical_options().is_empty() {
            Err("has a certificate that is not a plain host certificate")
        } else if !principals.is_empty() && !principals.iter().any(|pattern| fits(pattern, &self.host)) {
            Err("has a certificate for other hosts")
        } else {
            Ok(())
        }
    }

    /// `offered` is the server's key or certificate, in SSH's wire format.
    pub fn check(&self, offered: &[u8], now: Timestamp) -> Result<(), String> {
        let (Self { host, port, .. }, file, name) = (self, self.file.display(), name(&self.host, self.port));
        let certificate = Certificate::from_bytes(offered).ok();
        let key = match &certificate {
            Some(certificate) => certificate.public_key().clone(),
            None => PublicKey::from_bytes(offered)
                .map_err(|error| format!("the host key of {name} cannot be read: {error}"))?
                .into(),
        };
        let subject = format!("the host key of {name} ({})", key.fingerprint(HashAlg::Sha256));
        let signer = certificate.as_ref().map(Certificate::signature_key);
        if self.keys(Some(Marker::Revoked)).any(|revoked| *revoked == key || Some(revoked) == signer) {
            return Err(format!("{subject} is revoked in {file}"));
        }
        if self.keys(None).any(|listed| *listed == key) {
            return Ok(());
        }
        if let Some(certificate) = certificate.filter(|_| self.keys(Some(Marker::CertAuthority)).next().is_some()) {
            return self.check_certificate(&certificate, now).map_err(|why| format!("{subject} {why}; see {file}"));
        }
        let verdict = if self.keys(None).next().is_none() { "is not in" } else { "differs from those in" };
        Err(format!(
            "{subject} {verdict} {file}; once you have verified it, add it with `ssh-keyscan -p {port} {host}`"
        ))
    }
}

fn fits(pattern: &str, name: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern.eq_ignore_ascii_case(name);
    }
    let pattern = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
    regex::Regex::new(&format!("(?i)^{pattern}$")).is_ok_and(|pattern| pattern.is_match(name))
}

fn names(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            Hmac::<sha1::Sha1>::new_from_slice(salt).is_ok_and(|mac| mac.chain_update(name).verify_slice(hash).is_ok())
        }
        HostPatterns::Patterns(patterns) => {
            let excludes = |pattern: &String| pattern.strip_prefix('!').is_some_and(|pattern| fits(pattern, name));
            patterns.iter().any(|pattern| fits(pattern, name)) && !patterns.iter().any(excludes)
        }
    }
}
