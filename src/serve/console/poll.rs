//! Answers a view. A client that has it already, and says `Prefer: wait`, is answered once it changes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{StatusCode, header};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use trueup_core::status::{Board, ClusterView};

use super::reading::Reading;
use super::replies::{Answer, see_other, with_header};
use super::session::{Refusal, identify};
use super::{api, views};
use crate::serve::Sources;
use crate::serve::page::Query;
use crate::serve::server::Reply;

/// With a last reading, this stays within a connection's deadline.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const SHORTEST_GAP: Duration = Duration::from_millis(250);
/// However much changes, a tab keeps the daemon busy for at most one part in this many.
const REST_RATIO: u32 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Page,
    Json,
}

pub async fn answer(sources: &Sources, head: &Parts, format: Format) -> Reply {
    let is_waiting = head.headers.get("prefer").is_some_and(|value| value.as_bytes().starts_with(b"wait"));
    let (query, until) = (Query::parse(head.uri.query().unwrap_or_default()), Instant::now() + LONGEST_WAIT);
    let (mut boards, mut configs, mut reading) =
        (sources.board.clone(), sources.config.clone(), Reading::new(is_waiting));
    loop {
        let (began, config) = (Instant::now(), configs.borrow_and_update().clone());
        let viewer = match (identify(&config, head).await, &config.login) {
            (Ok(viewer), _) => viewer,
            (Err(refusal), _) if format == Format::Json => {
                return Answer::json(refusal.status(), &json!({"error": refusal.message()})).into_reply();
            }
            (Err(Refusal::NoSession), Some(login)) if !is_waiting => {
                return see_other(&login.address_of(&format!("login?{}", query.encoded())));
            }
            (Err(refusal), _) => return refusal.page(&query.encoded()).into_reply(),
        };
        let board = boards.borrow_and_update().clone();
        let answer = match format {
            Format::Page => views::page(sources, &board, &viewer, &query, &mut reading).await,
            Format::Json => api::document(sources, &board, &viewer, &query).await,
        };
        if !is_waiting || !is_known(head, &tag_of(&answer)) {
            return tagged(head, answer);
        }
        sleep_until(until.min(Instant::now() + SHORTEST_GAP.max(began.elapsed() * REST_RATIO))).await;
        tokio::select! {
            biased;
            () = sleep_until(until) => return tagged(head, answer),
            () = reading.outdated() => {}
            Ok(()) = configs.changed() => {}
            () = changed(&mut boards, &board, query.app.is_some()) => {}
        }
    }
}

/// An app's details are not on the board, so any news may concern them.
async fn changed(boards: &mut watch::Receiver<Board>, shown: &Board, needs_details: bool) {
    while boards.changed().await.is_ok() {
        if needs_details || !looks_alike(&boards.borrow(), shown) {
            return;
        }
    }
    std::future::pending().await
}

fn looks_alike(a: &Board, b: &Board) -> bool {
    let is_same = |(a, b): (&ClusterView, &ClusterView)| {
        Arc::ptr_eq(&a.report, &b.report) && (&a.duty, a.is_judged) == (&b.duty, b.is_judged)
    };
    (a.fetch.succeeded_at, a.fetch.failures, &a.fetch.error) == (b.fetch.succeeded_at, b.fetch.failures, &b.fetch.error)
        && a.clusters.keys().eq(b.clusters.keys())
        && a.clusters.values().zip(b.clusters.values()).all(is_same)
}

/// Every replica gives the same tag for the same body.
fn tag_of(answer: &Answer) -> String {
    let mut hasher = DefaultHasher::new();
    answer.body.hash(&mut hasher);
    format!("\"{:x}\"", hasher.finish())
}

/// A proxy that compresses the body marks its tag as weak.
fn is_known(head: &Parts, tag: &str) -> bool {
    let known = head.headers.get(header::IF_NONE_MATCH).and_then(|known| known.to_str().ok());
    known.is_some_and(|known| known.trim_start_matches("W/") == tag)
}

/// An unchanged body is not sent again.
pub fn tagged(head: &Parts, mut answer: Answer) -> Reply {
    let tag = tag_of(&answer);
    if answer.status.is_success() && is_known(head, &tag) {
        (answer.status, answer.body) = (StatusCode::NOT_MODIFIED, String::new());
    }
    with_header(answer.into_reply(), header::ETAG, &tag)
}
