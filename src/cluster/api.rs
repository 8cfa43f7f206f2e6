//! Requests as raw JSON, with deadlines, one bound on concurrency, and a fence on writes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, Response};
use kube::Client;
use kube::client::Body;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::connect::{Target, describe};
use super::error::ApiError;
use crate::source::locked;
use trueup_core::manifest::{GroupKind, ObjectId, yaml};
use trueup_core::plan::Catalog;

const CONCURRENT_REQUESTS: usize = 32;
/// Longer than the 30 s that the server gives a webhook, so that its message about one arrives.
const DEADLINE: Duration = Duration::from_secs(35);
const ATTEMPTS: u32 = 4;
/// A page is held whole, and every kind is listed at once.
const PAGE: &str = "250";

#[derive(Clone)]
pub struct Call {
    method: Method,
    path: String,
    query: Vec<(&'static str, String)>,
    body: Option<(&'static str, Bytes)>,
    accept: &'static str,
    account: Option<String>,
    deadline: Duration,
    /// The Lease's own calls, which neither queue nor stop at the fence.
    is_vital: bool,
    closes_connection: bool,
}

impl Call {
    fn new(method: Method, path: impl Into<String>, body: Option<(&'static str, &Value)>) -> Self {
        let body = body.map(|(kind, body)| (kind, yaml::json(body).into()));
        Self {
            method,
            path: path.into(),
            query: Vec::new(),
            body,
            accept: "application/json",
            account: None,
            deadline: DEADLINE,
            is_vital: false,
            closes_connection: false,
        }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path, None)
    }

    pub fn post(path: impl Into<String>, body: &Value) -> Self {
        Self::new(Method::POST, path, Some(("application/json", body)))
    }

    pub fn put(path: impl Into<String>, body: &Value) -> Self {
        Self::new(Method::PUT, path, Some(("application/json", body)))
    }

    /// With a UID, only that very object is deleted.
    pub fn delete(path: impl Into<String>, uid: Option<&str>) -> Self {
        let options = serde_json::json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        Self::new(Method::DELETE, path, Some(("application/json", &options)))
    }

    pub fn merge(path: impl Into<String>, patch: &Value) -> Self {
        Self::new(Method::PATCH, path, Some(("application/merge-patch+json", patch)))
    }

    pub fn apply(path: impl Into<String>, manifest: &Value, manager: &str) -> Self {
        Self::new(Method::PATCH, path, Some(("application/apply-patch+yaml", manifest)))
            .with("force", "true")
            .strict(manager)
    }

    pub fn strict(self, manager: &str) -> Self {
        self.with("fieldManager", manager).with("fieldValidation", "Strict")
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.query.push((name, value.into()));
        self
    }

    pub fn dry_run(self) -> Self {
        self.with("dryRun", "All")
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn metadata_only(self) -> Self {
        self.accepting("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
    }

    pub fn metadata_list(self) -> Self {
        self.accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json")
    }

    /// With the rights of a ServiceAccount, given as NAMESPACE/NAME.
    pub fn acting_as(self, account: Option<&str>) -> Self {
        Self { account: account.map(|account| format!("system:serviceaccount:{}", account.replace('/', ":"))), ..self }
    }

    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// For a large answer: a connection keeps the buffer that it grew for as long as it lives.
    pub(super) fn bulky(self) -> Self {
        Self { closes_connection: true, ..self }
    }

    pub(super) fn vital(self) -> Self {
        Self { is_vital: true, deadline: Duration::from_secs(5), ..self }
    }

    fn is_write(&self) -> bool {
        self.method != Method::GET && !self.query.iter().any(|(name, _)| *name == "dryRun")
    }
}

pub struct Reply {
    pub body: Bytes,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn json(&self) -> Result<Value, ApiError> {
        serde_json::from_slice(&self.body).map_err(unreadable)
    }
}

pub fn unreadable(error: serde_json::Error) -> ApiError {
    ApiError::unanswered(format!("the API server's answer is not the JSON expected, at column {}", error.column()))
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Reads a list a page at a time, and each page an item at a time.
pub struct Pages<'a> {
    api: &'a Api,
    call: Call,
    next: Option<String>,
    pub version: String,
}

impl Pages<'_> {
    pub async fn next(&mut self) -> Result<Option<Vec<Bytes>>, ApiError> {
        let Some(token) = self.next.take() else { return Ok(None) };
        let call = self.call.clone().with("limit", PAGE);
        let body = self.api.send(if token.is_empty() { call } else { call.with("continue", token) }).await?.body;
        let page: Page = serde_json::from_slice(&body).map_err(unreadable)?;
        self.version = page.metadata["resourceVersion"].as_str().unwrap_or_default().into();
        self.next = page.metadata["continue"].as_str().filter(|token| !token.is_empty()).map(String::from);
        Ok(Some(page.items.unwrap_or_default().iter().map(|item| body.slice_ref(item.get().as_bytes())).collect()))
    }
}

pub struct Api {
    pub target: Target,
    pub server: String,
    client: Mutex<(Client, Instant)>,
    permits: Semaphore,
    /// Writes stop at this time, unless the Lease is renewed.
    fence: Mutex<Option<Instant>>,
}

impl Api {
    pub async fn connect(target: Target) -> Result<Arc<Self>, ApiError> {
        let (client, server) = target.connect().await.map_err(ApiError::unanswered)?;
        let client = Mutex::new((client, Instant::now()));
        Ok(Arc::new(Self {
            target,
            server,
            client,
            permits: Semaphore::new(CONCURRENT_REQUESTS),
            fence: Mutex::default(),
        }))
    }

    pub(super) fn set_fence(&self, until: Option<Instant>) {
        *locked(&self.fence) = until;
    }

    /// For how long the Lease has gone unrenewed past its time.
    pub fn fenced_for(&self) -> Option<Duration> {
        Instant::now().checked_duration_since((*locked(&self.fence))?)
    }

    /// A token, a certificate or the kubeconfig itself may have been replaced.
    async fn renew_credentials(&self) -> bool {
        let is_due =
            std::mem::replace(&mut locked(&self.client).1, Instant::now()).elapsed() > Duration::from_millis(500);
        is_due && self.reconnect().await == Some(true)
    }

    /// Reads the kubeconfig again. Says whether it still names this server, if it can be read.
    pub async fn reconnect(&self) -> Option<bool> {
        let (client, server) = self.target.connect().await.ok()?;
        if server == self.server {
            locked(&self.client).0 = client;
        }
        Some(server == self.server)
    }

    /// A successful response, with its body still to come.
    pub(super) async fn open(&self, call: &Call) -> Result<Response<Body>, (ApiError, Option<Duration>)> {
        let failed = |why: String| {
            (ApiError::unanswered(format!("the API server at {} cannot be reached: {why}", self.server)), None)
        };
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&call.query).finish();
        let request = http::Request::builder().method(call.method.clone()).uri(format!("{}?{query}", call.path));
        let mut request =
            request.header("accept", call.accept).header("user-agent", concat!("trueup/", env!("CARGO_PKG_VERSION")));
        for (name, value) in [
            ("content-type", call.body.as_ref().map(|(kind, _)| *kind)),
            ("impersonate-user", call.account.as_deref()),
            ("connection", call.closes_connection.then_some("close")),
        ] {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        let request = request.body(call.body.as_ref().map_or_else(Body::empty, |(_, bytes)| bytes.clone().into()));
        let client = locked(&self.client).0.clone();
        let response = client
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
        if call.is_write() && !call.is_vital && self.fenced_for().is_some() {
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

    pub async fn send(&self, call: Call) -> Result<Reply, ApiError> {
        // The permit is kept through a wait, so that a server which asks for less gets less.
        let _permit = if call.is_vital { None } else { self.permits.acquire().await.ok() };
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
                || call.method == Method::GET && error.is_transient() && call.deadline >= DEADLINE;
            if !may_repeat || attempt == ATTEMPTS || started.elapsed() > DEADLINE / 2 {
                return Err(error);
            }
            tokio::time::sleep(retry_after.unwrap_or(Duration::from_millis(50 << attempt)).min(DEADLINE)).await;
        }
    }

    pub async fn json(&self, call: Call) -> Result<Value, ApiError> {
        self.send(call).await?.json()
    }

    pub fn pages(&self, call: Call) -> Pages<'_> {
        Pages { api: self, call, next: Some(String::new()), version: String::new() }
    }

    pub async fn list(&self, call: Call) -> Result<Vec<Value>, ApiError> {
        let (mut pages, mut all) = (self.pages(call), Vec::new());
        while let Some(items) = pages.next().await? {
            for item in items {
                let mut item: Value = serde_json::from_slice(&item).map_err(unreadable)?;
                trueup_core::manifest::remove_pointer(&mut item, "/metadata/managedFields");
                all.push(item);
            }
        }
        Ok(all)
    }
}

/// Where objects are, by what discovery says.
pub trait Paths {
    /// An empty version is the preferred one, and an empty namespace is every namespace.
    fn collection(&self, kind: &GroupKind, version: &str, namespace: &str) -> Result<String, ApiError>;

    fn path(&self, id: &ObjectId, version: &str) -> Result<String, ApiError> {
        Ok(format!("{}/{}", self.collection(&id.kind, version, &id.namespace)?, escape(&id.name)))
    }
}

pub fn escape(segment: &str) -> String {
    url::form_urlencoded::byte_serialize(segment.as_bytes()).collect::<String>().replace('+', "%20")
}

impl Paths for Catalog {
    fn collection(&self, kind: &GroupKind, version: &str, namespace: &str) -> Result<String, ApiError> {
        let Some(served) = self.kinds.get(kind) else {
            let code = if self.stale.contains(kind.group()) { 503 } else { 404 };
            return Err(ApiError { code, ..ApiError::unanswered(format!("the cluster does not serve {kind} now")) });
        };
        let version =
            served.versions.iter().find(|it| *it == version).or(served.versions.first()).map_or("", String::as_str);
        let root = if kind.group().is_empty() { "/api".into() } else { format!("/apis/{}", kind.group()) };
        let scope = if namespace.is_empty() || !served.is_namespaced {
            String::new()
        } else {
            format!("/namespaces/{}", escape(namespace))
        };
        Ok(format!("{root}/{version}{scope}/{}", served.plural))
    }
}
