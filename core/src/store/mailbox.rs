//! Requests to the holder of the Lease, and its answers, in annotations on short-lived Secrets.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::Sha256;

use super::secret::LABEL;
use crate::api::{Api, ApiError, Call, OrMissing};
use crate::health::later;
use crate::manifest::{Digest, Json};
use crate::record::{Request, decode_attribution, encode_attribution};
use crate::status::Attribution;

const REQUEST: &str = "trueup/request";
const ASKED: &str = "trueup/asked";
const BASIS: &str = "trueup/basis";
const SIGNATURE: &str = "trueup/signature";
const ANSWER: &str = "trueup/answer";
/// A request expires after this long, because its sender has stopped waiting and no longer expects it to happen.
const LIFE: Duration = Duration::from_secs(300);

/// The key with which a replica signs requests, to vouch for the name of a person who has signed in there.
#[derive(Clone)]
pub struct SigningKey(pub [u8; 32]);

#[derive(Clone)]
pub struct Mailbox {
    collection: String,
    pub key: Option<SigningKey>,
}

impl Mailbox {
    pub fn new(namespace: &str) -> Self {
        Self { collection: format!("/api/v1/namespaces/{namespace}/secrets"), key: None }
    }

    /// The signature covers the Secret's name, so that a copy under another name is not valid.
    fn signature(&self, secret: &Value) -> Option<Hmac<Sha256>> {
        let fields = [REQUEST, ASKED, BASIS].map(|key| secret.annotation(key));
        let signed = json!([secret.name(), fields]);
        Some(Hmac::<Sha256>::new_from_slice(&self.key.as_ref()?.0).ok()?.chain_update(signed.to_string()))
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.collection)
    }

    /// Gives the Secret's name, which is made from the random `number`. See [`Request::basis`].
    pub async fn post(
        &self,
        api: &dyn Api,
        request: &Request,
        asked: &Attribution,
        basis: Option<Digest>,
        number: u64,
    ) -> Result<String, ApiError> {
        let name = format!("request.{number:016x}");
        let annotations = json!({REQUEST: request.encode(), ASKED: encode_attribution(asked)});
        let metadata = json!({"name": name, "labels": {LABEL: "request"}, "annotations": annotations});
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        if let Some(basis) = basis {
            secret["metadata"]["annotations"][BASIS] = basis.to_string().into();
        }
        if let Some(signature) = self.signature(&secret) {
            secret["metadata"]["annotations"][SIGNATURE] = hex::encode(signature.finalize().into_bytes()).into();
        }
        api.send(Call::post(&self.collection, &secret)).await?;
        Ok(name)
    }

    /// What a Secret asks, if it is a request with no answer yet.
    pub fn read(secret: &Value) -> Option<Result<Request, String>> {
        if secret.label(LABEL) != "request" || !secret.annotation(ANSWER).is_empty() {
            return None;
        }
        Some(
            Request::decode(secret.annotation(REQUEST))
                .ok_or_else(|| "the daemon is older than this command, and does not know it".into()),
        )
    }

    /// Anyone who may write the Secret could give any name, so one that is not signed for is only claimed.
    pub fn attribution(&self, secret: &Value) -> Attribution {
        let given = hex::decode(secret.annotation(SIGNATURE)).unwrap_or_default();
        let is_signed = self.signature(secret).is_some_and(|expected| expected.verify_slice(&given).is_ok());
        Attribution { claimed: !is_signed, ..decode_attribution(secret.annotation(ASKED)) }
    }

    pub fn basis(secret: &Value) -> Option<Digest> {
        secret.annotation(BASIS).to_owned().try_into().ok()
    }

    pub fn is_expired(secret: &Value, now: Timestamp) -> bool {
        secret.label(LABEL) == "request"
            && secret.text("/metadata/creationTimestamp").parse().is_ok_and(|at| later(at, LIFE) < now)
    }

    pub async fn answer(&self, api: &dyn Api, name: &str, answer: &Result<(), String>) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"annotations": {ANSWER: json!(answer).to_string()}}});
        api.send(Call::merge(self.path(name), &patch)).await.or_missing().map(drop)
    }

    pub async fn answer_to(&self, api: &dyn Api, name: &str) -> Result<Option<Result<(), String>>, ApiError> {
        Ok(serde_json::from_str(api.json(Call::get(self.path(name))).await?.annotation(ANSWER)).ok())
    }

    pub async fn discard(&self, api: &dyn Api, name: &str) {
        let _ = api.send(Call::delete_record(self.path(name))).await;
    }
}
