//! What to watch, what a watch reports, and the list that it starts with.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::Call;
use super::client::{Api, Pages};
use super::error::ApiError;
use crate::health::StatusHint;
use crate::manifest::{ObjectId, set_pointer};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub path: String,
    /// A query parameter, `labelSelector` or `fieldSelector`, and its value.
    pub selector: Option<(&'static str, String)>,
    pub api_version: String,
    pub kind: String,
    pub is_metadata_only: bool,
    /// Only the fact that something changed matters, so there is no list first.
    pub skips_list: bool,
    /// The CRD that says whether a status is worth waiting for, and its generation.
    pub crd: Option<(Arc<str>, i64)>,
}

#[derive(Debug)]
pub enum WatchEvent {
    Hint(StatusHint),
    Present(Value),
    Gone(Value),
    /// The end of a list, with its resourceVersion and all that was in it.
    Listed(u64, BTreeSet<ObjectId>),
    /// The watch has ended, whether by an error, an expired resourceVersion or a broken connection.
    Failed(ApiError),
}

impl Query {
    pub fn call(&self) -> Call {
        self.selector.iter().fold(Call::get(&self.path), |call, (name, value)| call.with(name, value))
    }

    /// The server leaves `apiVersion` and `kind` out of a list's items, and gives others for bare metadata.
    pub fn typed(&self, mut object: Value) -> Value {
        set_pointer(&mut object, "/apiVersion", self.api_version.clone().into());
        set_pointer(&mut object, "/kind", self.kind.clone().into());
        object
    }

    /// Tells what there is now, and gives the resourceVersion to watch from.
    pub async fn list<F: Future>(&self, api: &dyn Api, tell: impl Fn(WatchEvent) -> F) -> Result<String, ApiError> {
        if self.skips_list {
            return Ok("0".into());
        }
        if let Some((crd, _)) = &self.crd {
            let hint = self.status_hint(api, crd).await?;
            tell(WatchEvent::Hint(hint)).await;
        }
        let call = self.call().bulky();
        let mut pages = Pages::new(if self.is_metadata_only { call.metadata_list() } else { call });
        let mut listed = BTreeSet::new();
        while let Some(items) = pages.next(api).await? {
            for item in items {
                let object = self.typed(serde_json::from_slice(&item)?);
                listed.insert(ObjectId::of(&object));
                tell(WatchEvent::Present(object)).await;
            }
        }
        tell(WatchEvent::Listed(pages.version.parse().unwrap_or(0), listed)).await;
        Ok(pages.version)
    }

    async fn status_hint(&self, api: &dyn Api, crd: &str) -> Result<StatusHint, ApiError> {
        // The schemas, which are nearly all of a CRD, are passed over.
        #[derive(Deserialize)]
        struct Slim {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            versions: Vec<Version>,
        }
        #[derive(Deserialize, Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            name: String,
            additional_printer_columns: Option<Value>,
        }
        match api.send(Call::get(format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}"))).await {
            Ok(reply) => {
                let slim: Slim = serde_json::from_slice(&reply.body)?;
                let version = self.api_version.rsplit('/').next().unwrap_or_default();
                Ok(StatusHint::from_crd(&json!({"spec": {"versions": slim.spec.versions}}), version))
            }
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(StatusHint::Unsure),
        }
    }
}
