//! Delivers one notification. No error here holds an address or a token, because a chat webhook's address is a secret.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER, USER_AGENT};
use reqwest::{Client, RequestBuilder};
use trueup_core::spec::{Forge, Notify};
use url::Url;

use super::changes::CommitStatus;
use super::chat::Batch;
use super::forge;
use crate::serve::secret;

const DEADLINE: Duration = Duration::from_secs(10);
const PAUSES_IN_SECONDS: [u64; 4] = [1, 4, 15, 40];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub enum Notification {
    Batch(Arc<Batch>),
    Status { repository: String, status: CommitStatus },
}

impl Notification {
    /// A forge shows only the last status of a commit and a cluster.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Status { status: new, .. }, Self::Status { status: old, .. }) => {
                new.cluster == old.cluster && new.commit == old.commit
            }
            _ => false,
        }
    }
}

enum Failure {
    Lasting(anyhow::Error),
    Passing { error: anyhow::Error, retry_after: Duration },
}

pub async fn send(client: &Client, receiver: &Notify, notification: &Notification) -> Result<()> {
    let mut pauses = PAUSES_IN_SECONDS.into_iter();
    loop {
        let request = prepare(client, receiver, notification).await?;
        match attempt(request).await {
            Ok(()) => return Ok(()),
            Err(Failure::Lasting(error)) => return Err(error),
            Err(Failure::Passing { error, retry_after }) => {
                let Some(pause) = pauses.next().map(Duration::from_secs) else { return Err(error) };
                tracing::info!("a {:?} notification will be tried again: {error}", receiver.kind);
                let jitter = Duration::from_millis(fastrand::u64(..500));
                tokio::time::sleep(retry_after.clamp(pause, LONGEST_PAUSE) + jitter).await;
            }
        }
    }
}

async fn prepare(client: &Client, receiver: &Notify, notification: &Notification) -> Result<RequestBuilder> {
    let (request, body) = match notification {
        Notification::Batch(batch) => {
            let file = receiver.url_file.as_deref().context("it has no `urlFile`")?;
            let address = secret::read(file).await?;
            let url = Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.with_context(|| format!("{} does not hold an HTTP address", file.display()))?;
            (client.post(url), if receiver.kind == Forge::Slack { batch.for_slack() } else { batch.for_webhook() })
        }
        Notification::Status { repository, status } => {
            let file = receiver.token_file.as_deref().context("it has no `tokenFile`")?;
            let token = secret::read(file).await?;
            let mut proof = HeaderValue::from_str(&forge::authorization(receiver.kind, &token))
                .with_context(|| format!("{} does not hold a token on one line", file.display()))?;
            proof.set_sensitive(true);
            let url = forge::status_url(receiver.kind, receiver.api_url.as_deref(), repository, &status.commit)?;
            (client.post(url).header(AUTHORIZATION, proof), forge::status_body(receiver.kind, status))
        }
    };
    Ok(request
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, concat!("trueup/", env!("CARGO_PKG_VERSION")))
        .timeout(DEADLINE)
        .body(body.to_string()))
}

/// The reply's body is never read: it is unbounded, and may repeat the address.
async fn attempt(request: RequestBuilder) -> Result<(), Failure> {
    let response = request.send().await.map_err(|error| {
        let words = if error.is_timeout() {
            "it did not answer in time"
        } else if error.is_dns() {
            "its host's name did not resolve"
        } else if error.is_connect() {
            "the connection or its TLS handshake failed"
        } else {
            "the request broke off"
        };
        Failure::Passing { error: anyhow!(words), retry_after: Duration::ZERO }
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let error = anyhow!("it answered {status}");
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    // GitHub limits rates with a 403 and Retry-After. GitLab answers 409 while it writes another status.
    let is_busy = [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT, StatusCode::CONFLICT].contains(&status);
    if is_busy || status.is_server_error() || seconds.is_some() {
        Err(Failure::Passing { error, retry_after: Duration::from_secs(seconds.unwrap_or(0)) })
    } else {
        Err(Failure::Lasting(error))
    }
}
