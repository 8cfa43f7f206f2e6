//! The Secrets that hold records: their names, marks and fields.

use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::api::ApiError;
use crate::manifest::{Digest, Json};
use crate::spec::{AppName, is_dns_label};

pub const LABEL: &str = "trueup/record";
pub const FORMAT_KEY: &str = "trueup/format";
pub const WRITER_KEY: &str = "trueup/writer";
/// A digest of what was written, for watches, which do not show a Secret's data.
pub const CONTENT_KEY: &str = "trueup/content";
pub const APP_KEY: &str = "trueup/app";
/// Set during a suspension, a rollback or a hold, so that these outlast damage to the record.
pub const STOPPED_KEY: &str = "trueup/stopped";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Api(#[from] ApiError),
    /// With the digest of the packed manifests.
    #[error("its recorded manifests are lost or damaged")]
    LostManifests(Digest),
    /// Carrying on could do harm.
    #[error("{0}")]
    Unusable(String),
}

/// Whose record a Secret holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Head {
    Cluster,
    App(AppName),
}

impl Head {
    pub fn of(secret: &Value) -> Option<Self> {
        let named = Some(secret.annotation(APP_KEY)).filter(|name| !name.is_empty());
        match named.or(secret.name().strip_prefix("app.")) {
            Some(app) => Some(Self::App(app.into())),
            None => (secret.name() == "cluster").then_some(Self::Cluster),
        }
    }

    /// The Secret's name.
    pub fn name(&self) -> String {
        match self {
            Self::Cluster => "cluster".into(),
            Self::App(app) if app.split('.').all(is_dns_label) => format!("app.{app}"),
            Self::App(app) => format!("app-{}", Digest::of(app)),
        }
    }
}

/// The state namespace, and this process as a writer to it.
#[derive(Clone)]
pub struct Secrets {
    pub namespace: String,
    pub writer: String,
}

impl Secrets {
    pub fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.namespace)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.collection())
    }

    /// `role` is the value of [`LABEL`].
    pub fn make(&self, name: &str, role: &str, data: Map<String, Value>) -> Value {
        let annotations = json!({FORMAT_KEY: "1", WRITER_KEY: self.writer});
        let metadata = json!({"name": name, "labels": {LABEL: role}, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Secret", "type": "trueup/record", "data": data, "metadata": metadata})
    }
}

pub fn field(secret: &Value, key: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()
}

pub fn new_field(key: &str, bytes: &[u8]) -> (String, Value) {
    (key.into(), BASE64_STANDARD.encode(bytes).into())
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
