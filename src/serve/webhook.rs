//! Authenticating a forge's delivery. The body is hashed as it arrives, and never kept or parsed.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// GitHub sends nothing larger.
const MAX_BODY: u64 = 25 * 1024 * 1024;
const MAX_CLOCK_SKEW_SECONDS: u64 = 300;

/// Headers that hold a hex HMAC of the body, each with its value's prefix. GitHub also sends the last, with SHA-1.
const HEX_SIGNATURES: [(&str, &str); 4] = [
    ("x-hub-signature-256", "sha256="),
    ("x-forgejo-signature", ""),
    ("x-gitea-signature", ""),
    ("x-hub-signature", "sha256="),
];

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the delivery has no SHA-256 signature or token: give the webhook a secret")]
    Unsigned,
    #[error("the signature or token does not match the secret")]
    Mismatch,
    #[error("the delivery's timestamp is more than five minutes from now")]
    Stale,
    #[error("the body is larger than 25 MiB")]
    TooLarge,
    #[error("the body ended early")]
    Truncated,
    #[error("the webhook secret cannot be read")]
    NoSecret,
}

impl Refusal {
    pub fn status(self) -> StatusCode {
        match self {
            Self::Unsigned | Self::Mismatch | Self::Stale => StatusCode::UNAUTHORIZED,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Truncated => StatusCode::BAD_REQUEST,
            Self::NoSecret => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

pub async fn authenticate(request: Request<Incoming>, secret_file: &Path) -> Result<(), Refusal> {
    let (head, mut body) = request.into_parts();
    if body.size_hint().lower() > MAX_BODY {
        return Err(Refusal::TooLarge);
    }
    let secret = super::secret::read(secret_file).await.map_err(|error| {
        tracing::warn!("a webhook delivery was turned away: {error:#}");
        Refusal::NoSecret
    });
    let mut proof = secret.and_then(|secret| Proof::of(&head.headers, &secret, Timestamp::now()));
    // Even a refused body is read: closing on unread bytes resets the connection, and the sender never learns why.
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        let Ok(bytes) = frame.map_err(|_| Refusal::Truncated)?.into_data() else { continue };
        length += bytes.len() as u64;
        if length > MAX_BODY {
            return Err(Refusal::TooLarge);
        }
        if let Ok(proof) = &mut proof {
            proof.feed(&bytes);
        }
    }
    proof?.verify()
}

/// What a delivery's headers offer as proof.
enum Proof {
    Token { is_right: bool },
    Signed { mac: Box<Hmac<Sha256>>, signatures: Vec<Vec<u8>> },
}

impl Proof {
    fn of(headers: &HeaderMap, secret: &str, now: Timestamp) -> Result<Self, Refusal> {
        if let (Some(signatures), Some(key)) = (header(headers, "webhook-signature"), secret.strip_prefix("whsec_")) {
            return Self::timestamped(headers, signatures, key, now);
        }
        let in_hex = HEX_SIGNATURES.iter().find_map(|(name, prefix)| header(headers, name)?.strip_prefix(*prefix));
        if let Some(signature) = in_hex {
            return Self::signed(secret.as_bytes(), hex::decode(signature).into_iter().collect());
        }
        let token = headers.get("x-gitlab-token").map(|token| token.as_bytes().to_vec());
        let token = token.or_else(|| basic_password(headers)).ok_or(Refusal::Unsigned)?;
        // Comparing digests hides the secret's length too.
        let (offered, wanted) = (Sha256::digest(token), Sha256::digest(secret.as_bytes()));
        Ok(Self::Token { is_right: offered[..].ct_eq(&wanted[..]).into() })
    }

    /// Reads a signature made with GitLab's signing token, which has the Standard Webhooks form.
    fn timestamped(headers: &HeaderMap, signatures: &str, key: &str, now: Timestamp) -> Result<Self, Refusal> {
        let id = header(headers, "webhook-id").ok_or(Refusal::Unsigned)?;
        let sent = header(headers, "webhook-timestamp").ok_or(Refusal::Unsigned)?;
        if !sent.parse::<i64>().is_ok_and(|sent| sent.abs_diff(now.as_second()) <= MAX_CLOCK_SKEW_SECONDS) {
            return Err(Refusal::Stale);
        }
        let key = STANDARD.decode(key).ok().filter(|key| !key.is_empty()).ok_or(Refusal::NoSecret)?;
        let signatures = signatures.split(' ').filter_map(|entry| STANDARD.decode(entry.strip_prefix("v1,")?).ok());
        let mut proof = Self::signed(&key, signatures.collect())?;
        proof.feed(format!("{id}.{sent}.").as_bytes());
        Ok(proof)
    }

    fn signed(key: &[u8], signatures: Vec<Vec<u8>>) -> Result<Self, Refusal> {
        let mac = <Hmac<Sha256> as KeyInit>::new_from_slice(key).map_err(|_| Refusal::NoSecret)?;
        Ok(Self::Signed { mac: Box::new(mac), signatures })
    }

    fn feed(&mut self, bytes: &[u8]) {
        if let Self::Signed { mac, .. } = self {
            Mac::update(&mut **mac, bytes);
        }
    }

    fn verify(self) -> Result<(), Refusal> {
        let is_right = match self {
            Self::Token { is_right } => is_right,
            Self::Signed { mac, signatures } => {
                let wanted = Mac::finalize(*mac).into_bytes();
                signatures.iter().any(|offered| bool::from(offered[..].ct_eq(&wanted[..])))
            }
        };
        if is_right { Ok(()) } else { Err(Refusal::Mismatch) }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Azure DevOps signs nothing, and offers basic authentication. Any user name will do.
fn basic_password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, encoded) = header(headers, "authorization")?.split_once(' ')?;
    let pair = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    pair.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `printf body | openssl dgst -sha256 -hmac secret`.
    const SIGNATURE: &str = "dc46983557fea127b43af721467eb9b3fde2338fe3e14f51952aa8478c13d355";
    /// Of `id.1000.body`, with the same key.
    const TIMESTAMPED: &str = "v1,AAAA v1,FlbV4Kd6FLOUuJJUzJoaMuu+KHhEZb/01DsFXMTwLfc=";

    fn judge(headers: &[(&'static str, &str)], secret: &str, body: &str, now: i64) -> Result<(), Refusal> {
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.insert(*name, value.parse().unwrap());
        }
        let mut proof = Proof::of(&map, secret, Timestamp::from_second(now).unwrap())?;
        proof.feed(body.as_bytes());
        proof.verify()
    }

    #[test]
    fn a_hex_signature_binds_the_secret_and_the_body() {
        for (name, prefix) in HEX_SIGNATURES {
            let value = format!("{prefix}{SIGNATURE}");
            assert_eq!(judge(&[(name, &value)], "secret", "body", 0), Ok(()));
            assert_eq!(judge(&[(name, &value)], "other", "body", 0), Err(Refusal::Mismatch));
            assert_eq!(judge(&[(name, &value)], "secret", "other", 0), Err(Refusal::Mismatch));
            assert_eq!(judge(&[(name, &value[..value.len() - 2])], "secret", "body", 0), Err(Refusal::Mismatch));
            assert_eq!(judge(&[(name, prefix)], "secret", "body", 0), Err(Refusal::Mismatch));
        }
    }

    #[test]
    fn a_token_must_be_the_whole_secret_and_sha1_is_no_proof() {
        assert_eq!(judge(&[("x-gitlab-token", "secret"), ("webhook-id", "id")], "secret", "", 0), Ok(()));
        assert_eq!(judge(&[("x-gitlab-token", "secre")], "secret", "", 0), Err(Refusal::Mismatch));
        assert_eq!(judge(&[("x-hub-signature", "sha1=00")], "secret", "", 0), Err(Refusal::Unsigned));
    }

    #[test]
    fn a_basic_password_must_be_the_secret_whatever_the_user_name() {
        let with =
            |pair: &str| judge(&[("authorization", &format!("Basic {}", STANDARD.encode(pair)))], "se:cret", "", 0);
        assert_eq!([with("azure:se:cret"), with(":se:cret")], [Ok(()), Ok(())]);
        assert_eq!([with("se:cret"), with("azure:")], [Err(Refusal::Mismatch), Err(Refusal::Mismatch)]);
    }

    #[test]
    fn a_timestamped_signature_expires() {
        let headers = [("webhook-id", "id"), ("webhook-timestamp", "1000"), ("webhook-signature", TIMESTAMPED)];
        assert_eq!(judge(&headers, "whsec_c2VjcmV0", "body", 1300), Ok(()));
        assert_eq!(judge(&headers, "whsec_c2VjcmV0", "body", 1301), Err(Refusal::Stale));
        assert_eq!(judge(&headers, "whsec_c2VjcmV0", "other", 1000), Err(Refusal::Mismatch));
    }
}
