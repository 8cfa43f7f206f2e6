//! Downloads, with deadlines, bounded retries and credentials that never leave their host.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::{Certificate, Client, StatusCode, redirect};
use tokio::runtime::Handle;
use trueup_core::spec::Config;
use url::Url;

use crate::source::{Outcome, credentials, fetch_failed, shown};

pub const MAX_DOWNLOAD: u64 = 256 << 20;
const ATTEMPTS: u32 = 4;
const MAX_REDIRECTS: usize = 10;

/// An HTTP client that trusts `caFile`, takes proxies from the environment, and follows no redirect.
pub fn client(config: &Config) -> Outcome<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("trueup/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(Duration::from_secs(30))
        .timeout(Duration::from_secs(600));
    if let Some(file) = &config.ca_file {
        let bundle =
            Certificate::from_pem_bundle(credentials::read_secret(file)?.as_bytes()).ok().filter(|all| !all.is_empty());
        builder = builder.tls_certs_merge(
            bundle.ok_or_else(|| fetch_failed(format!("{} holds no PEM certificate", file.display())))?,
        );
    }
    builder.build().map_err(|error| fetch_failed(format!("HTTP cannot be set up: {}", error_chain(&error))))
}

/// An error and its causes, without the repeats.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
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

pub struct Http {
    config: Arc<Config>,
    runtime: Handle,
    /// The client is built on first use, because loading the system's certificates is slow.
    client: OnceLock<Outcome<Client>>,
}

enum Failure {
    Passing(String),
    Lasting(String),
}

impl Http {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, runtime: Handle::current(), client: OnceLock::new() }
    }

    pub fn get(&self, address: &str) -> Outcome<Reply> {
        self.request(address, "*/*", |url| credentials::authorization(&self.config, url))?.ok()
    }

    /// `authorization` is called again for each address that a redirect leads to.
    pub fn request(
        &self,
        address: &str,
        accept: &str,
        authorization: impl Fn(&Url) -> Outcome<Option<String>>,
    ) -> Outcome<Reply> {
        let failed = |why: String| {
            fetch_failed(format!("{} cannot be fetched: {why}", shown(address))).with_hint(
                "check the address, the network and `caFile`; `trueup vendor` keeps a copy that needs no server",
            )
        };
        let client = self.client.get_or_init(|| client(&self.config)).clone()?;
        let mut url = Url::parse(address).map_err(|error| failed(error.to_string()))?;
        let mut route = Vec::new();
        while route.len() <= MAX_REDIRECTS {
            let reply =
                self.runtime.block_on(with_retries(&client, &url, accept, authorization(&url)?)).map_err(failed)?;
            route.push(url.clone());
            let Some(next) = url.join(reply.header(LOCATION)).ok().filter(|_| reply.status.is_redirection()) else {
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
    accept: &str,
    authorization: Option<String>,
) -> Result<Reply, String> {
    let mut attempt = 0;
    loop {
        attempt += 1;
        let backoff = Duration::from_millis(100 << attempt);
        let wait = match once(client, url, accept, authorization.as_deref()).await {
            Ok(reply) if attempt < ATTEMPTS && matches!(reply.status.as_u16(), 408 | 429 | 500 | 502..=504) => {
                reply.header(RETRY_AFTER).parse().map_or(backoff, |seconds: u64| Duration::from_secs(seconds.min(20)))
            }
            Err(Failure::Passing(_)) if attempt < ATTEMPTS => backoff,
            Ok(reply) => return Ok(reply),
            Err(Failure::Passing(why) | Failure::Lasting(why)) => return Err(why),
        };
        tokio::time::sleep(wait).await;
    }
}

async fn once(client: &Client, url: &Url, accept: &str, authorization: Option<&str>) -> Result<Reply, Failure> {
    let broke = |error: reqwest::Error| match error_chain(&error.without_url()) {
        why if why.contains("certificate") => Failure::Lasting(why),
        why => Failure::Passing(why),
    };
    let mut request = client.get(url.clone()).header(ACCEPT, accept);
    if let Some(authorization) = authorization {
        request = request.header(AUTHORIZATION, authorization);
    }
    let mut response = request.send().await.map_err(broke)?;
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
