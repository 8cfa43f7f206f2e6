//! The two routes of signing in: to the provider, and back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use http::StatusCode;
use http::request::Parts;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use trueup_core::spec::{Config, ConsoleLogin};
use trueup_core::status::one_line;

use super::oidc::{Proofs, Provider};
use super::replies::{Answer, see_other};
use super::session::{Cookies, SESSION, SESSION_LIFE, without_cookie};
use crate::serve::page::{Query, notice};
use crate::serve::server::Reply;
use crate::source::{Http, locked};

const ATTEMPT_LIFE: SignedDuration = SignedDuration::from_mins(10);
/// Anyone may begin a sign-in, and each costs the provider two requests.
const DISCOVERIES_AT_ONCE: usize = 8;

/// A sign-in that has begun. Each has a cookie of its own, as several tabs may begin one together.
#[derive(Serialize, Deserialize)]
struct Attempt {
    proofs: Proofs,
    /// The query of the view to go back to.
    view: String,
}

pub struct SignIn {
    http: Mutex<Option<Arc<Http>>>,
    discoveries: Semaphore,
}

impl Default for SignIn {
    fn default() -> Self {
        Self { http: Mutex::default(), discoveries: Semaphore::new(DISCOVERIES_AT_ONCE) }
    }
}

impl SignIn {
    async fn provider<'a>(&self, config: &Arc<Config>, login: &'a ConsoleLogin) -> Result<Provider<'a>> {
        let http = {
            let mut known = locked(&self.http);
            known.take_if(|http| !Arc::ptr_eq(&http.config, config));
            known.get_or_insert_with(|| Http::new(config.clone())).clone()
        };
        let _turn = self.discoveries.acquire().await?;
        Provider::discover(login, http.client()?).await
    }

    pub async fn begin(&self, config: &Arc<Config>, login: &ConsoleLogin, head: &Parts) -> Reply {
        // Only a view's own keys are kept, so the way back cannot lead to another site.
        let view = Query::parse(head.uri.query().unwrap_or_default()).encoded();
        let begun = async {
            let (address, state, proofs) = self.provider(config, login).await?.authorization();
            let attempt = Attempt { proofs, view: view.clone() };
            Cookies::of(login).await?.set(see_other(address.as_str()), &format!("login-{state}"), attempt, ATTEMPT_LIFE)
        };
        begun.await.unwrap_or_else(|error| failed(StatusCode::BAD_GATEWAY, &error, &view))
    }

    pub async fn finish(&self, config: &Arc<Config>, login: &ConsoleLogin, head: &Parts) -> Reply {
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let mut answer: HashMap<String, String> = url::form_urlencoded::parse(query).into_owned().collect();
        let cookie = format!("login-{}", answer.remove("state").unwrap_or_default());
        let finished = async {
            let cookies = Cookies::of(login).await?;
            let attempt: Attempt =
                cookies.get(head, &cookie).context("it was not begun in this browser, or took over ten minutes")?;
            let Some(code) = answer.remove("code") else {
                let why = answer.get("error_description").or(answer.get("error"));
                bail!("the provider refused: {}", why.map_or("it gave no reason", String::as_str));
            };
            let mut person = self.provider(config, login).await?.redeem(code, attempt.proofs).await?;
            // A person may be in hundreds of groups, and a cookie is small.
            person.groups.retain(|group| login.roles.iter().any(|role| role.groups.contains(group)));
            tracing::info!("{} signed in, with roles for the groups [{}]", person.name, person.groups.join(", "));
            let back = see_other(login.address_of(&format!("?{}", attempt.view)).trim_end_matches('?'));
            cookies.set(without_cookie(back, login, &cookie), SESSION, person, SESSION_LIFE)
        };
        finished.await.unwrap_or_else(|error| failed(StatusCode::UNAUTHORIZED, &error, ""))
    }
}

fn failed(status: StatusCode, error: &anyhow::Error, view: &str) -> Reply {
    let why = one_line(&format!("{error:#}"), 500);
    tracing::warn!("a sign-in failed: {why}");
    Answer::html(status, notice::sign_in_failed(&why, view)).into_reply()
}
