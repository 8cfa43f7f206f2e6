//! The listener for the webhook, the metrics and the probes.

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use jiff::{SignedDuration, Timestamp};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::net::TcpListener;

use super::server::{Reply, not_found, only_allows, plain, reply, serve};
use super::{Metrics, Sources, webhook};

const MAX_CONNECTIONS: usize = 128;
const MAX_HEARTBEAT_AGE: SignedDuration = SignedDuration::from_secs(60);

/// Serves POST /webhook and GET /metrics, /healthz and /readyz until dropped.
pub async fn operations(listener: TcpListener, sources: Sources, metrics: Metrics) {
    serve(listener, MAX_CONNECTIONS, move |request| route(request, sources.clone(), metrics.clone())).await;
}

async fn route(request: Request<Incoming>, sources: Sources, metrics: Metrics) -> Reply {
    if request.uri().path() == "/webhook" {
        return deliver(request, &sources, &metrics).await;
    }
    let is_read = [Method::GET, Method::HEAD].contains(request.method());
    match request.uri().path() {
        "/metrics" | "/healthz" | "/readyz" if !is_read => only_allows("GET, HEAD"),
        "/metrics" => match metrics.encode(&sources.snapshot(), Timestamp::now()) {
            Ok(text) => reply(StatusCode::OK, CONTENT_TYPE, text),
            Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be written"),
        },
        "/healthz" if is_stalled(sources.board.borrow().heartbeat, Timestamp::now()) => {
            plain(StatusCode::SERVICE_UNAVAILABLE, "an engine has not gone round its loop for over a minute")
        }
        "/healthz" | "/readyz" => plain(StatusCode::OK, "ok"),
        _ => not_found(),
    }
}

async fn deliver(request: Request<Incoming>, sources: &Sources, metrics: &Metrics) -> Reply {
    let secret_file = sources.config.borrow().webhook_secret_file.clone();
    let Some(secret_file) = secret_file else { return not_found() };
    if request.method() != Method::POST {
        return only_allows("POST");
    }
    let verdict = webhook::authenticate(request, &secret_file).await;
    metrics.count_delivery(verdict.is_ok());
    match verdict {
        Ok(()) => {
            sources.fetch_now.notify_one();
            plain(StatusCode::ACCEPTED, "fetching")
        }
        Err(refusal) => plain(refusal.status(), &refusal.to_string()),
    }
}

fn is_stalled(heartbeat: Option<Timestamp>, now: Timestamp) -> bool {
    heartbeat.is_some_and(|beat| now.duration_since(beat) > MAX_HEARTBEAT_AGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_heartbeat_over_a_minute_old_is_a_stall() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert!(!is_stalled(None, at(1000)));
        assert!(!is_stalled(Some(at(0)), at(60)));
        assert!(is_stalled(Some(at(0)), at(61)));
    }
}
