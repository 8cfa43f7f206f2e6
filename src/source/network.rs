//! What every HTTP client shares: deadlines, proxies from the environment, and the authorities in `caFile`.

use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Certificate, Client, ClientBuilder, redirect};
use trueup_core::spec::Config;
use trueup_core::status::Problem;
use url::{Host, Url};

use super::{Outcome, fetch_failed, read_configured};

/// Docker Hub's names. The last serves its API.
pub const DOCKER_HUB: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];
pub const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
pub const TRANSFER_DEADLINE: Duration = Duration::from_secs(600);

/// It follows no redirect, because each hop needs a new decision about the login.
pub fn client_builder() -> ClientBuilder {
    Client::builder().redirect(redirect::Policy::none()).connect_timeout(CONNECT_DEADLINE).timeout(TRANSFER_DEADLINE)
}

pub fn setup_failed(error: impl std::error::Error + 'static) -> Problem {
    fetch_failed(format!("HTTP cannot be set up: {}", error_chain(&error)))
}

fn authorities<T, E>(config: &Config, parse: impl Fn(&[u8]) -> Result<Vec<T>, E>) -> Outcome<Vec<T>> {
    let Some(file) = &config.ca_file else { return Ok(Vec::new()) };
    let bundle = parse(read_configured(file)?.as_bytes()).ok().filter(|all| !all.is_empty());
    bundle.ok_or_else(|| fetch_failed(format!("`caFile` {} holds no PEM certificate", file.display())))
}

pub fn download_client(config: &Config) -> Outcome<Client> {
    let builder =
        client_builder().tls_backend_rustls().tls_certs_merge(authorities(config, Certificate::from_pem_bundle)?);
    let builder = builder.user_agent(concat!("trueup/", env!("CARGO_PKG_VERSION")));
    builder.read_timeout(Duration::from_secs(30)).build().map_err(setup_failed)
}

/// git servers are checked by the system's TLS library, as git checks them. rustls refuses the self-signed
/// certificates that many of them have.
pub fn git_tls(config: &Config) -> Outcome<native_tls::TlsConnector> {
    let mut builder = native_tls::TlsConnector::builder();
    for authority in authorities(config, native_tls::Certificate::stack_from_pem)? {
        builder.add_root_certificate(authority);
    }
    builder.build().map_err(setup_failed)
}

/// Parses a git address, which may also have the form `git@host:path`. A place on this machine gives None.
pub fn parse_address(address: &str) -> Option<Url> {
    if address.contains("://") {
        return Url::parse(address).ok().filter(|url| url.scheme() != "file");
    }
    let (host, path) = address.split_once(':').filter(|(host, _)| !host.contains('/'))?;
    Url::parse(&format!("ssh://{host}/{path}")).ok()
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(Host::Domain("localhost")),
    }
}

/// Whether no other machine can read what is sent to this address.
pub fn is_private(url: &Url) -> bool {
    let is_direct = || {
        let proxy = url.origin().ascii_serialization().parse().ok().and_then(|uri| Matcher::from_env().intercept(&uri));
        proxy.is_none_or(|proxy| Url::parse(&proxy.uri().to_string()).is_ok_and(|proxy| is_loopback(&proxy)))
    };
    url.scheme() != "http" || is_loopback(url) && is_direct()
}

/// An error and its causes, without the repeats.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}
