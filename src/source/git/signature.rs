//! Whether a commit is signed by an allowed SSH or GPG key.

use git2::{ObjectFormat, Oid};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ssh_key::{HashAlg, PrivateKey, PublicKey, SshSig};
use trueup_core::spec::Config;
use trueup_core::status::short_revision;

use super::{Mirror, gpg};
use crate::source::{Outcome, fetch_failed, read_configured};

/// The principal that marks the key of `updates` in an allowed signers file.
const UPDATES: &str = "trueup-updates";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vouches {
    ForAll,
    /// The key of `updates` signed it.
    ForPins,
}

pub fn updates_key(config: &Config) -> Outcome<Option<PrivateKey>> {
    let Some(file) = config.updates.as_ref().and_then(|updates| updates.signing_key_file.as_ref()) else {
        return Ok(None);
    };
    let key = PrivateKey::from_openssh(read_configured(file)?).ok().filter(|key| !key.is_encrypted());
    key.map(Some).ok_or_else(|| fetch_failed(format!("{} is no SSH private key without a passphrase", file.display())))
}

pub fn check(config: &Config, mirror: &Mirror, commit: Oid) -> Outcome<Vouches> {
    let repo = &config.repo;
    let files = [&repo.allowed_signers_file, &repo.gpg_keys_file].into_iter().flatten();
    let files: Vec<String> = files.map(|file| file.display().to_string()).collect();
    if files.is_empty() {
        return Ok(Vouches::ForAll);
    }
    let header = if commit.object_format() == ObjectFormat::Sha256 { "gpgsig-sha256" } else { "gpgsig" };
    let signed = mirror.read(commit, |repository| {
        let found = repository.extract_signature(&commit, Some(header)).ok();
        Ok(found.map(|(signature, payload)| (signature.to_vec(), payload.to_vec())))
    })?;
    let verdict = match (signed, &repo.gpg_keys_file) {
        (None, _) => Err("it has no signature".into()),
        (Some((signature, payload)), Some(keys)) if signature.starts_with(b"-----BEGIN PGP") => {
            gpg::verify(keys, &signature, &payload).map(|()| Vouches::ForAll)
        }
        (Some((signature, payload)), _) => {
            let own = updates_key(config)?
                .and_then(|key| key.public_key().to_openssh().ok())
                .map(|key| format!("{UPDATES} {key}"));
            let listed = repo.allowed_signers_file.as_deref().map(read_configured).transpose()?;
            match own.is_some() || listed.is_some() {
                true => verify_ssh(
                    &[own, listed].map(Option::unwrap_or_default).join("\n"),
                    &signature,
                    &payload,
                    Timestamp::now(),
                ),
                false => Err("its signature is not a GPG signature".into()),
            }
        }
    };
    verdict.map_err(|why| {
        fetch_failed(format!("commit {} is refused, as {why}", short_revision(&commit.to_string())))
            .with_hint(format!("sign it with a key from {}", files.join(" or ")))
    })
}

/// `signers` is the text of an allowed signers file.
fn verify_ssh(signers: &str, signature: &[u8], payload: &[u8], now: Timestamp) -> Result<Vouches, String> {
    let signature = SshSig::from_pem(signature).map_err(|_| "its signature is not an SSH signature")?;
    let has_signed = |line: &&str| allowed_key(line, now).is_some_and(|key| key.key_data() == signature.public_key());
    let principals = signers.lines().filter(has_signed).filter_map(|line| line.split_whitespace().next());
    let is_for_updates = principals.flat_map(|list| list.split([',', '"'])).any(|principal| principal == UPDATES);
    let signer = signers.lines().find(has_signed).and_then(|line| allowed_key(line, now));
    let stranger = || {
        format!(
            "its signature is by {}, which is not an allowed signer",
            signature.public_key().fingerprint(HashAlg::Sha256)
        )
    };
    signer
        .ok_or_else(stranger)?
        .verify("git", payload, &signature)
        .map(|()| if is_for_updates { Vouches::ForPins } else { Vouches::ForAll })
        .map_err(|_| "its signature does not match its content".into())
}

/// The key on a line of principals, options and a key. A line with an unknown option allows no key.
fn allowed_key(line: &str, now: Timestamp) -> Option<PublicKey> {
    let words: Vec<&str> = line.split_whitespace().collect();
    words.first().filter(|word| !word.starts_with('#'))?;
    let (position, key) =
        (1..words.len()).find_map(|at| Some((at, PublicKey::from_openssh(&words.get(at..at + 2)?.join(" ")).ok()?)))?;
    let options = words[1..position].join(" ");
    let pairs: Vec<&str> = options.split('"').collect();
    let allows = |pair: &[&str]| match (pair[0].trim_start_matches(',').to_lowercase().as_str(), pair.get(1)) {
        ("", None) => true,
        ("namespaces=", Some(names)) => names.split(',').any(|name| matches!(name, "git" | "*")),
        ("valid-after=", Some(text)) => time(text).is_some_and(|start| start <= now),
        ("valid-before=", Some(text)) => time(text).is_some_and(|end| now <= end),
        _ => false,
    };
    pairs.chunks(2).all(allows).then_some(key)
}

fn time(text: &str) -> Option<Timestamp> {
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{:0<14}", text.trim_end_matches('Z'))).ok()?;
    TimeZone::UTC.to_timestamp(time).ok()
}
