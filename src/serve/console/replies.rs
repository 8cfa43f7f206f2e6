//! The console's replies, and the headers that all of them carry.

use http::StatusCode;
use http::header::{self, HeaderValue};
use maud::Markup;

use crate::serve::server::{Reply, plain, reply};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Answer {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: String,
}

impl Answer {
    pub fn html(status: StatusCode, page: Markup) -> Self {
        Self { status, content_type: "text/html; charset=utf-8", body: page.into_string() }
    }

    pub fn json(status: StatusCode, document: &serde_json::Value) -> Self {
        Self { status, content_type: "application/json", body: document.to_string() }
    }

    pub fn into_reply(self) -> Reply {
        reply(self.status, self.content_type, self.body)
    }
}

pub fn with_header(mut reply: Reply, name: header::HeaderName, value: &str) -> Reply {
    if let Ok(value) = HeaderValue::from_str(value) {
        reply.headers_mut().append(name, value);
    }
    reply
}

pub fn see_other(address: &str) -> Reply {
    with_header(plain(StatusCode::SEE_OTHER, "see elsewhere"), header::LOCATION, address)
}

pub fn secured(mut reply: Reply, has_login: bool) -> Reply {
    let headers = reply.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    // What a person saw must not be on the disk after they have signed out.
    headers.insert(
        header::CACHE_CONTROL,
        HeaderValue::from_static(if has_login { "no-store" } else { "private, no-cache" }),
    );
    // Under `no-referrer`, a browser would post the page's own forms with no origin.
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    reply
}
