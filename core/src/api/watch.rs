//! What to watch, what a watch reports, and the list that it starts with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::Call;
use super::client::{Api, Pages};
use super::error::ApiError;
use crate::health::{StatusHint, speaks_for_its_kind};
use crate::manifest::{Json, ObjectId, set_pointer};

/// How many objects of a kind are read to see whether any has a status.
const SAMPLE: &str = "20";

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
        let call = Call::get(format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}"));
        let hint = match api.send(call).await {
            Ok(reply) => {
                let version = self.api_version.rsplit('/').next().unwrap_or_default();
                StatusHint::from_crd(&json!(serde_json::from_slice::<CrdOutline>(&reply.body)?), version)
            }
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => StatusHint::Unlikely,
        };
        if hint != StatusHint::Possible {
            return Ok(hint);
        }
        // Other people's objects are not watched, but they too show whether the kind has a controller.
        match api.json(Call::get(&self.path).with("limit", SAMPLE)).await {
            Ok(sample) if sample.list("/items").iter().any(speaks_for_its_kind) => Ok(StatusHint::Expected),
            Err(error) if error.is_transient() => Err(error),
            _ => Ok(hint),
        }
    }
}

/// A CRD without the bodies of its schemas, which are nearly all of it.
#[derive(Deserialize, Serialize)]
struct CrdOutline {
    spec: SpecOutline,
}

#[derive(Deserialize, Serialize)]
struct SpecOutline {
    versions: Vec<VersionOutline>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct VersionOutline {
    name: String,
    additional_printer_columns: Option<Value>,
    subresources: Option<Value>,
    schema: Option<BTreeMap<String, SchemaOutline>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct SchemaOutline {
    properties: BTreeMap<String, Unread>,
}

#[derive(Deserialize, Serialize)]
struct Unread {}
