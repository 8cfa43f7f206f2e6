//! Delivers one notification. No error here holds an address or a token, because a chat webhook's address is a secret.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER, USER_AGENT};
use reqwest::RequestBuilder;
use trueup_core::spec::{Forge, Notify};
use url::Url;

use super::changes::CommitStatus;
use super::chat::Batch;
use super::forge;
use crate::serve::secret;
use crate::source::forge::authorization;
use crate::source::login::{self, Login};
use crate::source::{Http, parse_address};

const DEADLINE: Duration = Duration::from_secs(10);
const PAUSES_IN_SECONDS: [u64; 4] = [1, 4, 15, 40];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSES: usize = 30;

pub enum Notification {
    Batch(Batch),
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
    /// The receiver did not accept the token.
    Refused(anyhow::Error),
    Lasting(anyhow::Error),
    Passing {
        error: anyhow::Error,
        retry_after: Duration,
    },
}

pub async fn send(http: &Arc<Http>, receiver: &Notify, notification: &Notification) -> Result<()> {
    let mut pauses = PAUSES_IN_SECONDS.into_iter().chain(std::iter::repeat_n(LONGEST_PAUSE.as_secs(), LONGEST_PAUSES));
    let mut has_renewed = false;
    loop {
        let (result, login) = match login_for(http, receiver, notification).await {
            Ok(login) => (attempt(prepare(http, receiver, notification, login.as_ref()).await?).await, login),
            Err(failure) => (Err(failure), None),
        };
        match result {
            Ok(()) => return Ok(()),
            Err(Failure::Refused(_)) if !has_renewed && login.is_some_and(|login| login.discard()) => {
                has_renewed = true
            }
            Err(Failure::Refused(error) | Failure::Lasting(error)) => return Err(error),
            Err(Failure::Passing { error, retry_after }) => {
                let Some(pause) = pauses.next().map(Duration::from_secs) else { return Err(error) };
                tracing::info!("a {:?} notification will be tried again: {error}", receiver.kind);
                let jitter = Duration::from_millis(fastrand::u64(..500));
                tokio::time::sleep(retry_after.clamp(pause, LONGEST_PAUSE) + jitter).await;
            }
        }
    }
}

/// A forge's token: from `tokenFile`, or else from the GitHub App of the repository's host.
async fn login_for(http: &Arc<Http>, receiver: &Notify, notification: &Notification) -> Result<Option<Login>, Failure> {
    let Notification::Status { repository, .. } = notification else { return Ok(None) };
    if let Some(file) = &receiver.token_file {
        return Ok(Some(Login::new(None, secret::read(file).await.map_err(Failure::Lasting)?)));
    }
    let has_app = |url: &Url| login::find(&http.config, url).is_some_and(|entry| entry.github_app.is_some());
    let (http, Some(remote)) = (http.clone(), parse_address(repository).filter(has_app)) else { return Ok(None) };
    let issued = tokio::task::spawn_blocking(move || login::from_config(&http, &remote)).await;
    let issued = issued.map_err(|error| Failure::Lasting(error.into()))?;
    issued.map_err(|problem| Failure::Passing { error: anyhow!(problem.message), retry_after: Duration::ZERO })
}

async fn prepare(
    http: &Http,
    receiver: &Notify,
    notification: &Notification,
    login: Option<&Login>,
) -> Result<RequestBuilder> {
    let client = http.client()?;
    let (request, body) = match notification {
        Notification::Batch(batch) => {
            let file = receiver.url_file.as_deref().context("it has no `urlFile`")?;
            let address = secret::read(file).await?;
            let url = Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.with_context(|| format!("{} does not hold an HTTP address", file.display()))?;
            let body = match receiver.kind {
                Forge::Slack => batch.for_slack(),
                Forge::Teams => batch.for_teams(),
                _ => batch.for_webhook(),
            };
            (client.post(url), body)
        }
        Notification::Status { repository, status } => {
            let login = login.context("it has no `tokenFile`, and the repository's host has no `githubApp`")?;
            let url = forge::status_url(receiver.kind, receiver.api_url.as_deref(), repository, &status.commit)?;
            let mut proof = HeaderValue::from_str(&authorization(receiver.kind, login.secret_for(&url)?))
                .context("its `tokenFile` does not hold a token on one line")?;
            proof.set_sensitive(true);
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
    } else if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status) {
        Err(Failure::Refused(error))
    } else {
        Err(Failure::Lasting(error))
    }
}
