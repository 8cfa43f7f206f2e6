//! Lists, then watches until the watch breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use serde_json::Value;
use tokio::sync::mpsc::Sender;
use tokio::time::timeout;
use trueup_core::api::{ApiError, Query, WatchEvent};
use trueup_core::inspect::Trigger;
use trueup_core::manifest::Json;
use trueup_core::reconcile::WatchId;

use super::connection::Connection;

/// The server sends a bookmark each minute, but none for a kind whose version stands still. So a longer silence may be
/// a dead connection or a quiet kind, and the watch is opened again.
const LONGEST_SILENCE: Duration = Duration::from_secs(150);
/// A stream that is closed in good order after this long was ended by a time limit, the server's or a proxy's.
const ROUTINE_LIFE: Duration = Duration::from_secs(25);

struct Watcher {
    api: Arc<Connection>,
    query: Query,
    id: WatchId,
    out: Sender<(WatchId, WatchEvent)>,
}

pub async fn watch(api: Arc<Connection>, query: Query, id: WatchId, out: Sender<(WatchId, WatchEvent)>) {
    let watcher = Watcher { api, query, id, out };
    let Err(error) = watcher.run().await;
    watcher.tell(WatchEvent::Failed(error)).await;
}

impl Watcher {
    async fn tell(&self, event: WatchEvent) {
        let _ = self.out.send((self.id, event)).await;
    }

    async fn run(&self) -> Result<std::convert::Infallible, ApiError> {
        let mut version = self.query.list(&*self.api, |event| self.tell(event)).await?;
        loop {
            let began = Instant::now();
            self.follow(&mut version).await?;
            if began.elapsed() < ROUTINE_LIFE {
                return Err(ApiError::unanswered("the watch was closed early"));
            }
        }
    }

    /// Ends well when the server closes the stream, or has been silent for long.
    async fn follow(&self, version: &mut String) -> Result<(), ApiError> {
        let call = self.query.call().with("watch", "true").with("allowWatchBookmarks", "true");
        let call = call.with("resourceVersion", &*version).with("timeoutSeconds", fastrand::u32(600..1200).to_string());
        let call = if self.query.is_metadata_only { call.metadata_only() } else { call };
        let silent = |_| ApiError::unanswered("the watch went silent");
        let opened = timeout(Duration::from_secs(30), self.api.open(&call)).await.map_err(silent)?;
        let (mut body, mut buffer) = (opened.map_err(|(error, _)| error)?.into_body(), Vec::new());
        while let Ok(Some(frame)) = timeout(LONGEST_SILENCE, body.frame()).await {
            let Ok(data) = frame.map_err(|error| ApiError::unanswered(error.to_string()))?.into_data() else {
                continue;
            };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                buffer.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    let event = serde_json::from_slice(&std::mem::take(&mut buffer))?;
                    *version = self.take(event).await?;
                }
            }
        }
        Ok(())
    }

    /// Gives the event's resourceVersion.
    async fn take(&self, mut event: Value) -> Result<String, ApiError> {
        let object = event.get_mut("object").map(Value::take).unwrap_or_default();
        let version = object.text("/metadata/resourceVersion").to_owned();
        match event.text("/type") {
            "ERROR" => {
                return Err(ApiError::from_status(u16::try_from(object.number("/code")).unwrap_or(0), &object, b""));
            }
            "BOOKMARK" => {}
            "DELETED" => self.tell(WatchEvent::Gone(self.query.typed(object))).await,
            _ => self.tell(WatchEvent::Present(self.query.typed(object))).await,
        }
        Ok(version)
    }
}

/// Ends once the trigger's stream has news. One that fails or ends without any never does.
pub async fn await_trigger(api: Arc<Connection>, trigger: Trigger) {
    let has_news = async {
        let (mut body, mut known) = (api.open(&trigger.call).await.ok()?.into_body(), trigger.known.as_slice());
        loop {
            let Ok(data) = body.frame().await?.ok()?.into_data() else { continue };
            let Some(rest) = known.strip_prefix(&*data) else { return Some(()) };
            known = rest;
        }
    };
    if has_news.await.is_none() {
        std::future::pending().await
    }
}
