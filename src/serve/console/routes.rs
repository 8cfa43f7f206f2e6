//! Every route of the page's listener, and what each needs of a request.

use std::net::IpAddr;
use std::sync::Arc;

use http::request::Parts;
use http::uri::Authority;
use http::{Method, Request, StatusCode, header};
use hyper::body::Incoming;
use tokio::net::TcpListener;
use trueup_core::spec::ConsoleLogin;
use url::Url;

use super::poll::{self, Format};
use super::replies::{Answer, secured};
use super::sign_in::SignIn;
use super::{requests, session};
use crate::serve::Sources;
use crate::serve::page::notice;
use crate::serve::server::{Reply, only_allows, plain, serve};

/// Each visible tab holds one.
const MAX_CONNECTIONS: usize = 512;

struct Console {
    sources: Sources,
    sign_in: SignIn,
    is_exposed: bool,
}

/// Serves the page and GET /api/status until dropped.
pub async fn console(listener: TcpListener, sources: Sources) {
    let is_exposed = listener.local_addr().is_ok_and(|address| !address.ip().to_canonical().is_loopback());
    let console = Arc::new(Console { sources, sign_in: SignIn::default(), is_exposed });
    serve(listener, MAX_CONNECTIONS, move |request| answer(console.clone(), request)).await;
}

async fn answer(console: Arc<Console>, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let config = console.sources.config.borrow().clone();
    let is_read = [Method::GET, Method::HEAD].contains(&head.method);
    let reply = match (&config.login, head.uri.path()) {
        // Any web site can point a name of its own at 127.0.0.1, and would then be allowed to read the page.
        (None, _) if !console.is_exposed && !names_loopback(text_of(&head, header::HOST)) => {
            plain(StatusCode::FORBIDDEN, "on loopback, this page answers only to localhost or a loopback address")
        }
        (Some(_), "/request" | "/logout") if head.method != Method::POST => only_allows("POST"),
        (Some(login), "/request" | "/logout") if !is_same_origin(&head, login) => {
            let why = format!("Nothing was done, as the request did not come from {}.", login.url);
            Answer::html(StatusCode::FORBIDDEN, notice::failure("Refused", &why)).into_reply()
        }
        (Some(_), "/request") => match session::identify(&config, &head).await {
            Ok(viewer) => requests::send(&console.sources, &config, &viewer, body).await,
            Err(refusal) => refusal.page("").into_reply(),
        },
        (Some(login), "/logout") => session::end(login),
        _ if !is_read => only_allows("GET, HEAD"),
        (Some(login), "/login") => console.sign_in.begin(&config, login, &head).await,
        (Some(login), "/callback") => console.sign_in.finish(&config, login, &head).await,
        (_, "/") => poll::answer(&console.sources, &head, Format::Page).await,
        (_, "/api/status") => poll::answer(&console.sources, &head, Format::Json).await,
        (_, path) => poll::tagged(&head, asset(path)),
    };
    secured(reply, config.login.is_some() && is_personal(head.uri.path()))
}

fn is_personal(path: &str) -> bool {
    !matches!(path, "/page.css" | "/page.js" | "/icon.svg")
}

fn asset(path: &str) -> Answer {
    let (content_type, body) = match path {
        "/page.css" => ("text/css; charset=utf-8", include_str!("../page/assets/page.css")),
        "/page.js" => ("text/javascript; charset=utf-8", include_str!("../page/assets/page.js")),
        "/icon.svg" => ("image/svg+xml", include_str!("../page/assets/icon.svg")),
        _ => return Answer::html(StatusCode::NOT_FOUND, notice::unknown_path(path)),
    };
    Answer { status: StatusCode::OK, content_type, body: body.into() }
}

fn text_of(head: &Parts, name: header::HeaderName) -> &str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A cookie's `SameSite` alone would let a neighbouring subdomain act in a person's name.
fn is_same_origin(head: &Parts, login: &ConsoleLogin) -> bool {
    Url::parse(&login.url).is_ok_and(|url| url.origin().ascii_serialization() == text_of(head, header::ORIGIN))
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_count_as_loopback() {
        for host in ["localhost", "LOCALHOST:8485", "127.0.0.1:1", "[::1]:8485"] {
            assert!(names_loopback(host), "{host}");
        }
        for host in ["", "example.test", "localhost.example.test", "127.0.0.1.example.test:80", "192.0.2.1"] {
            assert!(!names_loopback(host), "{host}");
        }
    }
}
