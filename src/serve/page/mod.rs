//! The read-only status page. The server renders everything; a small script keeps it fresh.

mod app;
mod cluster;
mod graph;
mod layout;
mod overview;
mod parts;
mod query;
#[cfg(test)]
mod tests;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::time::Duration;

use http::header::{self, HeaderValue};
use http::uri::Authority;
use http::{HeaderMap, Method, Request, StatusCode};
use hyper::body::Incoming;
use query::Query;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use trueup_core::status::{AppReport, Board, ClusterView, Duty};

use super::server::{Reply, not_found, only_allows, plain, reply, serve};
use super::{Sources, duty_name};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HTML: &str = "text/html; charset=utf-8";
const JSON: &str = "application/json";
const DETAIL_DEADLINE: Duration = Duration::from_secs(3);

/// Serves the page and GET /api/status until dropped.
pub async fn page(listener: TcpListener, sources: Sources) {
    let is_exposed = listener.local_addr().is_ok_and(|address| !address.ip().to_canonical().is_loopback());
    serve(listener, move |request| route(request, sources.clone(), is_exposed)).await;
}

async fn route(request: Request<Incoming>, sources: Sources, is_exposed: bool) -> Reply {
    let (head, _) = request.into_parts();
    // Any web site can point a name of its own at 127.0.0.1, and would then be allowed to read the page.
    let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok());
    if !is_exposed && !host.is_some_and(names_loopback) {
        return plain(StatusCode::FORBIDDEN, "on loopback, this page answers only to localhost or a loopback address");
    }
    if ![Method::GET, Method::HEAD].contains(&head.method) {
        return only_allows("GET, HEAD");
    }
    let query = Query::parse(head.uri.query().unwrap_or_default());
    let (status, content_type, body): (StatusCode, &'static str, String) = match head.uri.path() {
        "/" => view(&sources, &query).await,
        "/api/status" => api(&sources, &query).await,
        "/page.css" => (StatusCode::OK, "text/css; charset=utf-8", include_str!("page.css").into()),
        "/page.js" => (StatusCode::OK, "text/javascript; charset=utf-8", include_str!("page.js").into()),
        "/icon.svg" => (StatusCode::OK, "image/svg+xml", include_str!("icon.svg").into()),
        _ => return not_found(),
    };
    respond(&head.headers, status, content_type, body)
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

async fn view(sources: &Sources, query: &Query) -> (StatusCode, &'static str, String) {
    let board = sources.snapshot();
    let markup = match (&query.cluster, &query.app) {
        (Some(cluster), Some(name)) => {
            find_app(sources, &board, cluster, name).await.map(|found| app::render(&board, cluster, &found))
        }
        (Some(cluster), None) if !board.clusters.contains_key(cluster) => None,
        _ => Some(overview::render(&board, query)),
    };
    match markup {
        Some(markup) => (StatusCode::OK, HTML, markup.into_string()),
        None => (StatusCode::NOT_FOUND, HTML, overview::missing(&board, query).into_string()),
    }
}

async fn api(sources: &Sources, query: &Query) -> (StatusCode, &'static str, String) {
    let board = sources.snapshot();
    let document = match (&query.cluster, &query.app) {
        (Some(cluster), Some(name)) => find_app(sources, &board, cluster, name).await.map(|found| json!(found)),
        (Some(cluster), None) => board.clusters.get(cluster).map(|view| cluster_document(cluster, view)),
        (None, _) => Some(board_document(&board)),
    };
    match document {
        Some(document) => (StatusCode::OK, JSON, document.to_string()),
        None => (StatusCode::NOT_FOUND, JSON, json!({"error": "no such cluster or app"}).to_string()),
    }
}

/// Finds an app's report. If the engine is too busy to give the details in time, the board's shorter report is used.
async fn find_app(sources: &Sources, board: &Board, cluster: &str, name: &str) -> Option<AppReport> {
    let brief = board.clusters.get(cluster)?.report.apps.iter().find(|app| &*app.name == name)?;
    let detail = (sources.detail)(cluster.to_owned(), name.to_owned());
    let detailed = tokio::time::timeout(DETAIL_DEADLINE, detail).await.ok().flatten();
    Some(detailed.unwrap_or_else(|| AppReport::clone(brief)))
}

fn board_document(board: &Board) -> Value {
    let clusters: Vec<_> = board.clusters.iter().map(|(name, view)| cluster_document(name, view)).collect();
    let fetch = &board.fetch;
    let fetch = json!({"succeededAt": fetch.succeeded_at, "failures": fetch.failures, "error": fetch.error});
    json!({"repository": board.repository, "fetch": fetch, "clusters": clusters})
}

/// What `status -o json` prints, and what this replica does for the cluster.
fn cluster_document(name: &str, view: &ClusterView) -> Value {
    let why = match &view.duty {
        Duty::StandingBy(why) | Duty::Failing(why) => Some(why),
        _ => None,
    };
    let report = &view.report;
    json!({"cluster": name, "duty": duty_name(&view.duty), "why": why, "judged": view.is_judged,
           "revision": report.revision, "apps": report.apps, "kept": report.kept, "notes": report.notes})
}

/// Answers with an ETag. An open page polls every second, so an unchanged body is not sent again.
fn respond(request: &HeaderMap, status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut hasher = DefaultHasher::new();
    body.hash(&mut hasher);
    let tag = HeaderValue::from_str(&format!("\"{:x}\"", hasher.finish())).ok();
    let is_known = status.is_success() && tag.is_some() && request.get(header::IF_NONE_MATCH) == tag.as_ref();
    let (status, body) = if is_known { (StatusCode::NOT_MODIFIED, String::new()) } else { (status, body) };
    let mut reply = reply(status, content_type, body);
    let headers = reply.headers_mut();
    if let Some(tag) = tag {
        headers.insert(header::ETAG, tag);
    }
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    reply
}
