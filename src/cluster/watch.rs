//! Lists, then watches, for ever.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::Value;
use tokio::sync::mpsc::Sender;
use tokio::time::timeout;
use trueup_core::api::{ApiError, Query, WatchEvent};
use trueup_core::manifest::Json;

use super::connection::Connection;

/// The server sends a bookmark each minute, so a longer silence is a dead connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(150);

struct Watcher<K> {
    api: Arc<Connection>,
    query: Query,
    key: K,
    out: Sender<(K, WatchEvent)>,
    version: Option<String>,
    failures: u32,
}

pub async fn watch<K: Clone + Sync>(api: Arc<Connection>, query: Query, key: K, out: Sender<(K, WatchEvent)>) {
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

impl<K: Clone + Sync> Watcher<K> {
    async fn tell(&self, sighting: WatchEvent) {
        let _ = self.out.send((self.key.clone(), sighting)).await;
    }

    /// Ends well when the server closes the watch.
    async fn follow(&mut self) -> Result<(), ApiError> {
        let version = match self.version.take() {
            Some(version) => version,

            None => self.query.list(&*self.api, |event| self.tell(event)).await?,
        };
        self.version = Some(version.clone());
        let call = self
            .query
            .call()
            .with("watch", "true")
            .with("allowWatchBookmarks", "true")
            .with("resourceVersion", version);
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
                    let event = serde_json::from_slice(&std::mem::take(&mut buffer))?;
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
            "DELETED" => self.tell(WatchEvent::Gone(self.query.typed(object))).await,
            _ => self.tell(WatchEvent::Present(self.query.typed(object))).await,
        }
        Ok(())
    }
}
