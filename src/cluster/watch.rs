//! Lists, then watches, for ever.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::Sender;
use tokio::time::timeout;

use super::api::{Api, Call, unreadable};
use super::error::ApiError;
use trueup_core::health::StatusHint;
use trueup_core::manifest::{Json, ObjectId, set_pointer};

/// The server sends a bookmark each minute, so a longer silence is a dead connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(150);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub path: String,
    pub selector: Option<(&'static str, String)>,
    /// A list's items and metadata leave these out.
    pub api_version: String,
    pub kind: String,
    pub is_metadata_only: bool,
    /// Its events are only cues, so there is no list first.
    pub is_cue: bool,
    /// The CRD that says whether a status is worth waiting for, and its generation.
    pub crd: Option<(Arc<str>, i64)>,
}

pub enum WatchEvent {
    Hint(StatusHint),
    Present(Value),
    Gone(Value),
    /// The end of a list, with its resourceVersion and all that was in it.
    Listed(u64, HashSet<ObjectId>),
    /// The connection broke, so the server may have restarted.
    Interrupted,
    Failed(ApiError),
}

struct Watcher<K> {
    api: Arc<Api>,
    query: Query,
    key: K,
    out: Sender<(K, WatchEvent)>,
    version: Option<String>,
    failures: u32,
}

pub async fn watch<K: Clone>(api: Arc<Api>, query: Query, key: K, out: Sender<(K, WatchEvent)>) {
    let mut watcher = Watcher { api, query, key, out, version: None, failures: 0 };
    while !watcher.out.is_closed() {
        let Err(error) = watcher.follow().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        watcher.failures += 1;
        let is_lasting = watcher.failures >= 3 || error.code == 403;
        let pause = if error.code == 403 {
            Duration::from_secs(15)
        } else {
            Duration::from_millis(100 << watcher.failures.min(6))
        };
        if is_lasting || !error.is_transient() {
            watcher.version = None;
        }
        watcher.tell(if is_lasting { WatchEvent::Failed(error) } else { WatchEvent::Interrupted }).await;
        tokio::time::sleep(pause).await;
    }
}

impl<K: Clone> Watcher<K> {
    async fn tell(&self, sighting: WatchEvent) {
        let _ = self.out.send((self.key.clone(), sighting)).await;
    }

    fn call(&self) -> Call {
        self.query.selector.iter().fold(Call::get(&self.query.path), |call, (name, value)| call.with(name, value))
    }

    fn typed(&self, mut object: Value) -> Value {
        set_pointer(&mut object, "/apiVersion", self.query.api_version.clone().into());
        set_pointer(&mut object, "/kind", self.query.kind.clone().into());
        object
    }

    async fn hint(&self, crd: &str) -> Result<StatusHint, ApiError> {
        // The schemas, which are nearly all of a CRD, are passed over.
        #[derive(Deserialize)]
        struct Slim {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            versions: Vec<Version>,
        }
        #[derive(Deserialize, serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            name: String,
            additional_printer_columns: Option<Value>,
        }
        match self.api.send(Call::get(format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}"))).await {
            Ok(reply) => {
                let slim: Slim = serde_json::from_slice(&reply.body).map_err(unreadable)?;
                let version = self.query.api_version.rsplit('/').next().unwrap_or_default();
                Ok(StatusHint::from_crd(&serde_json::json!({"spec": {"versions": slim.spec.versions}}), version))
            }
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(StatusHint::Unsure),
        }
    }

    async fn list(&self) -> Result<String, ApiError> {
        if let Some((crd, _)) = &self.query.crd {
            self.tell(WatchEvent::Hint(self.hint(crd).await?)).await;
        }
        let call = self.call().bulky();
        let mut pages = self.api.pages(if self.query.is_metadata_only { call.metadata_list() } else { call });
        let mut listed = HashSet::new();
        while let Some(items) = pages.next().await? {
            for item in items {
                let object = self.typed(serde_json::from_slice(&item).map_err(unreadable)?);
                listed.insert(ObjectId::of(&object));
                self.tell(WatchEvent::Present(object)).await;
            }
        }
        self.tell(WatchEvent::Listed(pages.version.parse().unwrap_or(0), listed)).await;
        Ok(pages.version)
    }

    /// Ends well when the server closes the watch.
    async fn follow(&mut self) -> Result<(), ApiError> {
        let version = match self.version.take() {
            Some(version) => version,
            None if self.query.is_cue => "0".into(),
            None => self.list().await?,
        };
        self.version = Some(version.clone());
        let call =
            self.call().with("watch", "true").with("allowWatchBookmarks", "true").with("resourceVersion", version);
        let call = call.with("timeoutSeconds", fastrand::u32(600..1200).to_string());
        let call = if self.query.is_metadata_only { call.metadata_only() } else { call };
        let silent = |_| ApiError::unanswered("the watch went silent");
        let mut body = timeout(Duration::from_secs(30), self.api.open(&call))
            .await
            .map_err(silent)?
            .map_err(|(error, _)| error)?
            .into_body();
        let (mut buffer, opened) = (Vec::new(), std::time::Instant::now());
        while let Ok(Some(frame)) = timeout(LONGEST_SILENCE, body.frame()).await {
            if opened.elapsed() > Duration::from_secs(5) {
                self.failures = 0;
            }
            let Ok(data) = frame.map_err(|error| ApiError::unanswered(error.to_string()))?.into_data() else {
                continue;
            };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                buffer.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    let event = serde_json::from_slice(&std::mem::take(&mut buffer)).map_err(unreadable)?;
                    self.take(event).await?;
                }
            }
        }
        Ok(())
    }

    async fn take(&mut self, mut event: Value) -> Result<(), ApiError> {
        let object = event.get_mut("object").map(Value::take).unwrap_or_default();
        if event["type"] == "ERROR" {
            return Err(ApiError::from_status(u16::try_from(object.number("/code")).unwrap_or(0), &object, b""));
        }
        (self.version, self.failures) = (Some(object.text("/metadata/resourceVersion").into()), 0);
        match event.text("/type") {
            "BOOKMARK" => {}
            "DELETED" => self.tell(WatchEvent::Gone(self.typed(object))).await,
            _ => self.tell(WatchEvent::Present(self.typed(object))).await,
        }
        Ok(())
    }
}
