//! HTTP requests, with deadlines, bounded retries and logins that never follow a redirect to another host.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderName, LOCATION, RETRY_AFTER};
use reqwest::{Client, Method, StatusCode};
use tokio::runtime::Handle;
use trueup_core::spec::Config;
use url::Url;

use super::allow::AllowList;
use super::network::{TRANSFER_DEADLINE, download_client, error_chain, git_tls};
use super::{Outcome, fetch_failed, shown};
use crate::process::helper_deadline;

pub const MAX_DOWNLOAD: u64 = 256 << 20;
pub const MAX_REDIRECTS: usize = 10;
const ATTEMPTS: u32 = 4;
/// A server that asks for a longer pause is not asked again now.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub struct Request {
    pub method: Method,
    pub address: String,
    pub headers: Vec<(HeaderName, String)>,
    pub body: Option<String>,
    /// For each address, with all its retries.
    pub deadline: Duration,
    /// A token service is named by a server that is allowed, and so needs no entry of its own.
    is_for_token: bool,
}

impl Request {
    pub fn new(method: Method, address: &str, accept: &str) -> Self {
        let headers = vec![(ACCEPT, accept.into())];
        Self {
            method,
            address: address.into(),
            headers,
            body: None,
            deadline: TRANSFER_DEADLINE * ATTEMPTS,
            is_for_token: false,
        }
    }

    /// A request for a token, which has as long as a helper has.
    pub fn for_token(method: Method, address: &str, body: Option<String>) -> Self {
        Self { body, deadline: helper_deadline(), is_for_token: true, ..Self::new(method, address, "application/json") }
    }

    pub fn get(address: &str) -> Self {
        Self::new(Method::GET, address, "*/*")
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Every address that was requested, in the order of the redirects.
    pub route: Vec<Url>,
}

impl Reply {
    pub fn header(&self, name: impl reqwest::header::AsHeaderName) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.status.as_u16(), 401 | 403)
    }

    pub fn ok(self) -> Outcome<Self> {
        let hint = match self.status.as_u16() {
            200 => return Ok(self),
            401 | 403 => "add or correct this host's entry under `credentials` in the config",
            404 | 410 => {
                "correct the address and run `trueup lock`; or, where a cache still has the bytes, run `trueup vendor` and commit the copy"
            }
            _ => "try again later; `trueup vendor` keeps a copy that needs no server",
        };
        let address = self.route.first().map(|url| shown(url.as_str())).unwrap_or_default();
        Err(fetch_failed(format!("{address} answers {}", self.status)).with_hint(hint))
    }
}

/// The clients for one configuration. Each is built on first use, because loading the system's certificates is slow.
pub struct Http {
    pub config: Arc<Config>,
    runtime: Handle,
    client: Arc<OnceLock<Outcome<Client>>>,
    git_tls: Arc<OnceLock<Outcome<native_tls::TlsConnector>>>,
    /// For a tenant: all that may be asked for.
    pub(super) allowed: Option<AllowList>,
}

enum Failure {
    Passing(String),
    Lasting(String),
}

impl Http {
    /// This must be called on the tokio runtime, which runs the requests.
    pub fn new(config: Arc<Config>) -> Arc<Self> {
        Arc::new(Self {
            config,
            runtime: Handle::current(),
            client: Arc::default(),
            git_tls: Arc::default(),
            allowed: None,
        })
    }

    pub(super) fn confined(&self, allowed: AllowList) -> Arc<Self> {
        let Self { config, runtime, client, git_tls, .. } = self;
        let (config, runtime, client, git_tls) = (config.clone(), runtime.clone(), client.clone(), git_tls.clone());
        Arc::new(Self { config, runtime, client, git_tls, allowed: Some(allowed) })
    }

    pub(super) fn check_allowed(&self, address: &str) -> Outcome<()> {
        self.allowed.iter().try_for_each(|allowed| allowed.check(address))
    }

    pub fn client(&self) -> Outcome<Client> {
        self.client.get_or_init(|| download_client(&self.config)).clone()
    }

    pub(super) fn git_tls(&self) -> Outcome<native_tls::TlsConnector> {
        self.git_tls.get_or_init(|| git_tls(&self.config)).clone()
    }

    pub(super) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::task::block_in_place(|| self.runtime.block_on(work))
    }

    /// `authorization` is called again for each address that a redirect leads to. A POST follows none.
    pub(super) fn send(
        &self,
        request: &Request,
        mut authorization: impl FnMut(&Url) -> Outcome<Option<String>>,
    ) -> Outcome<Reply> {
        let address = &request.address;
        let failed = |why: String| {
            fetch_failed(format!("{} cannot be fetched: {why}", shown(address))).with_hint(
                "check the address, the network and `caFile`; `trueup vendor` keeps a copy that needs no server",
            )
        };
        let client = self.client()?;
        let mut url = Url::parse(address).map_err(|error| failed(error.to_string()))?;
        let mut route = Vec::new();
        while route.len() <= MAX_REDIRECTS {
            self.allowed
                .iter()
                .filter(|_| !request.is_for_token)
                .try_for_each(|allowed| allowed.check_request(&url))?;
            let attempts = with_retries(&client, &url, request, authorization(&url)?);
            let silent = |_| Err(format!("it gave no answer in {}", humantime::format_duration(request.deadline)));
            let reply = self.block_on(async { tokio::time::timeout(request.deadline, attempts).await });
            let reply = reply.unwrap_or_else(silent).map_err(failed)?;
            route.push(url.clone());
            let is_redirect = reply.status.is_redirection() && reply.headers.contains_key(LOCATION);
            let next = url.join(reply.header(LOCATION)).ok().filter(|_| is_redirect && request.method != Method::POST);
            let Some(next) = next else {
                return Ok(Reply { route, ..reply });
            };
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(failed("a redirect leaves HTTPS".into()));
            }
            url = next;
        }
        Err(failed(format!("it has more than {MAX_REDIRECTS} redirects")))
    }
}

async fn with_retries(
    client: &Client,
    url: &Url,
    request: &Request,
    authorization: Option<String>,
) -> Result<Reply, String> {
    let mut attempt = 0;
    loop {
        attempt += 1;
        let backoff = Duration::from_millis(100 << attempt);
        let wait = match once(client, url, request, authorization.as_deref()).await {
            Ok(reply) if attempt < ATTEMPTS && matches!(reply.status.as_u16(), 408 | 429 | 500 | 502..=504) => {
                match reply.header(RETRY_AFTER).parse().map_or(backoff, Duration::from_secs) {
                    wait if wait > LONGEST_WAIT => return Ok(reply),
                    wait => wait,
                }
            }
            Err(Failure::Passing(_)) if attempt < ATTEMPTS => backoff,
            Ok(reply) => return Ok(reply),
            Err(Failure::Passing(why) | Failure::Lasting(why)) => return Err(why),
        };
        tokio::time::sleep(wait).await;
    }
}

async fn once(client: &Client, url: &Url, request: &Request, authorization: Option<&str>) -> Result<Reply, Failure> {
    let broke = |error: reqwest::Error| match error_chain(&error.without_url()) {
        why if why.contains("certificate") => Failure::Lasting(why),
        why => Failure::Passing(why),
    };
    let mut builder = client.request(request.method.clone(), url.clone());
    for (name, value) in &request.headers {
        builder = builder.header(name, value);
    }
    if let Some(authorization) = authorization {
        builder = builder.header(AUTHORIZATION, authorization);
    }
    if let Some(body) = &request.body {
        builder = builder.body(body.clone());
    }
    let mut response = builder.send().await.map_err(broke)?;
    let (promised, mut body) = (response.content_length().unwrap_or(0), Vec::new());
    loop {
        if promised.max(body.len() as u64) > MAX_DOWNLOAD {
            return Err(Failure::Lasting("it is past the limit of 256 MiB for a download".into()));
        }
        let Some(chunk) = response.chunk().await.map_err(broke)? else { break };
        body.extend_from_slice(&chunk);
    }
    Ok(Reply { status: response.status(), headers: response.headers().clone(), body, route: Vec::new() })
}
