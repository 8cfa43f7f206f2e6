//! SSH signatures on commits, checked against an allowed signers file.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ssh_key::{HashAlg, PublicKey, SshSig};

/// `signed` is the commit's signature and the text that it covers.
pub fn verify(signers: &str, signed: Option<(Vec<u8>, Vec<u8>)>, now: Timestamp) -> Result<(), String> {
    let (signature, payload) = signed.ok_or("it has no signature")?;
    let signature = SshSig::from_pem(signature).map_err(|_| "its signature is not an SSH signature")?;
    let signer =
        signers.lines().filter_map(|line| allowed_key(line, now)).find(|key| key.key_data() == signature.public_key());
    let stranger = || {
        format!(
            "its signature is by {}, which is not an allowed signer",
            signature.public_key().fingerprint(HashAlg::Sha256)
        )
    };
    signer
        .ok_or_else(stranger)?
        .verify("git", &payload, &signature)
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
