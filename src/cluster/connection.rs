//! Requests as raw JSON, with deadlines, bounds on concurrency, and a fence on writes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Method, Response};
use kube::client::Body;
use trueup_core::api::{Api, ApiError, Call, HttpMethod, Reply, RequestClass, Reservation};
use trueup_core::time::Now;

use super::clock::now;
use super::connect::{Session, Target, describe};
use super::fence::Fence;
use super::memory;
use super::slots::Slots;
use crate::source::locked;

const ATTEMPTS: u32 = 4;

pub struct Connection {
    pub target: Target,
    pub server: String,
    session: Mutex<(Arc<Session>, Instant)>,
    slots: Slots,
    pub fence: Fence,
}

impl Connection {
    pub async fn connect(target: Target) -> Result<Arc<Self>, ApiError> {
        let (session, server) = target.connect().await.map_err(ApiError::unanswered)?;
        let session = Mutex::new((Arc::new(session), Instant::now()));
        Ok(Arc::new(Self { target, server, session, slots: Slots::default(), fence: Fence::default() }))
    }

    /// Whether no request is under way, apart from watches, the Lease and slow ones.
    pub(super) fn is_idle(&self) -> bool {
        self.slots.are_all_free()
    }

    /// A token, a certificate or the kubeconfig itself may have been replaced.
    async fn renew_credentials(&self) -> bool {
        let is_due =
            std::mem::replace(&mut locked(&self.session).1, Instant::now()).elapsed() > Duration::from_millis(500);
        is_due && self.reconnect().await == Some(true)
    }

    /// Reads the kubeconfig again. Says whether it still names this server, if it can be read.
    pub async fn reconnect(&self) -> Option<bool> {
        let (session, server) = self.target.connect().await.ok()?;
        if server == self.server {
            locked(&self.session).0 = Arc::new(session);
        }
        Some(server == self.server)
    }

    /// A successful response, with its body still to come.
    pub(super) async fn open(&self, call: &Call) -> Result<Response<Body>, (ApiError, Option<Duration>)> {
        let failed = |why: String| {
            (ApiError::unanswered(format!("the API server at {} cannot be reached: {why}", self.server)), None)
        };
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&call.query).finish();
        let method = match call.method {
            HttpMethod::Get => Method::GET,
            HttpMethod::Post => Method::POST,
            HttpMethod::Put => Method::PUT,
            HttpMethod::Patch => Method::PATCH,
            HttpMethod::Delete => Method::DELETE,
        };
        let request = http::Request::builder().method(method).uri(format!("{}?{query}", call.path));
        let mut request =
            request.header("accept", call.accept).header("user-agent", concat!("trueup/", env!("CARGO_PKG_VERSION")));
        for (name, value) in [
            ("content-type", call.body.as_ref().map(|(kind, _)| *kind)),
            ("impersonate-user", call.user.as_deref()),
            ("connection", call.closes_connection.then_some("close")),
        ] {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        let session = locked(&self.session).0.clone();
        // The server would add the kubeconfig's groups to an app's account.
        for (name, value) in session.impersonation.iter().filter(|_| call.user.is_none()) {
            request = request.header(name, value);
        }
        let request = request.body(call.body.as_ref().map_or_else(Body::empty, |(_, bytes)| bytes.clone().into()));
        let response = session
            .client
            .send(request.map_err(|error| failed(error.to_string()))?)
            .await
            .map_err(|error| failed(describe(&error)))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let code = response.status().as_u16();
        let retry_after = response
            .headers()
            .get("retry-after")
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .map(Duration::from_secs);
        let body = response.into_body().collect_bytes().await.unwrap_or_default();
        let retry_after =
            if code == 401 && self.renew_credentials().await { Some(Duration::ZERO) } else { retry_after };
        Err((ApiError::from_status(code, &serde_json::from_slice(&body).unwrap_or_default(), &body), retry_after))
    }

    async fn once(&self, call: &Call) -> Result<Reply, (ApiError, Option<Duration>)> {
        if let Some(error) = call.withdrawal(now().monotonic) {
            return Err((error, None));
        }
        if call.is_write() && call.class != RequestClass::Lease && self.fence.closed_for().is_some() {
            return Err((ApiError::unanswered("the Lease could not be renewed, so nothing is written"), None));
        }
        let exchange = async {
            let response = self.open(call).await?;
            let warning = |value: &http::HeaderValue| {
                Some(
                    String::from_utf8_lossy(value.as_bytes())
                        .split_once('"')?
                        .1
                        .trim_end_matches('"')
                        .replace("\\\"", "\""),
                )
            };
            let warnings = response.headers().get_all("warning").iter().filter_map(warning).take(4).collect();
            let body = response
                .into_body()
                .collect_bytes()
                .await
                .map_err(|error| (ApiError::unanswered(describe(&error)), None))?;
            Ok(Reply { body, warnings })
        };
        let late = || {
            ApiError::unanswered(format!(
                "the API server at {} gave no answer in {} s",
                self.server,
                call.deadline.as_secs()
            ))
        };
        tokio::time::timeout(call.deadline, exchange).await.map_err(|_| (late(), None))?
    }

    async fn send_with_retries(&self, call: Call) -> Result<Reply, ApiError> {
        let started = Instant::now();
        let mut attempt = 0;
        loop {
            attempt += 1;
            let (error, retry_after) = match self.once(&call).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let may_repeat = retry_after.is_some()
                || error.code == 429
                || call.method == HttpMethod::Get && error.is_transient() && call.deadline >= Call::DEADLINE;
            if !may_repeat || attempt == ATTEMPTS || started.elapsed() > Call::DEADLINE / 2 {
                return Err(error);
            }
            tokio::time::sleep(retry_after.unwrap_or(Duration::from_millis(50 << attempt)).min(Call::DEADLINE)).await;
        }
    }
}

impl Api for Connection {
    fn send(&self, call: Call) -> BoxFuture<'_, Result<Reply, ApiError>> {
        // The slot is kept between tries, so that a server which asks for less gets less.
        async { self.slots.run(call.class, Box::pin(self.send_with_retries(call))).await }.boxed()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        tokio::time::sleep(duration).boxed()
    }

    fn now(&self) -> Now {
        now()
    }

    fn reserve(&self, bytes: usize, class: RequestClass) -> BoxFuture<'_, Reservation> {
        memory::reserve(bytes, class).boxed()
    }
}
