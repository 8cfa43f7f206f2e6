//! OpenID Connect's code flow, with PKCE.
//!
//! The provider's document and keys are read at each sign-in, so a rotated key needs no path of its own.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::FutureExt;
use futures::future::BoxFuture;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim, CoreProviderMetadata,
};
use openidconnect::{
    AdditionalClaims, AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use trueup_core::spec::{ConsoleLogin, is_confidential};
use trueup_core::status::one_line;
use url::Url;

use super::session::Person;
use crate::serve::secret;

const DEADLINE: Duration = Duration::from_secs(6);
const MAX_REPLY: usize = 1 << 20;

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// What ties the provider's answer to the browser that asked.
#[derive(Serialize, Deserialize)]
pub struct Proofs {
    nonce: Nonce,
    verifier: PkceCodeVerifier,
}

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

pub struct Provider<'a> {
    login: &'a ConsoleLogin,
    transport: Transport,
    client: Client,
    offers_groups: bool,
}

impl<'a> Provider<'a> {
    /// `http` must follow no redirect.
    pub async fn discover(login: &'a ConsoleLogin, http: reqwest::Client) -> Result<Self> {
        let (oidc, transport) = (&login.oidc, Transport(http));
        let metadata = CoreProviderMetadata::discover_async(IssuerUrl::new(oidc.issuer.clone())?, &transport).await;
        let metadata = metadata.with_context(|| format!("the provider at {} cannot be used", oidc.issuer))?;
        let offers_groups = metadata.scopes_supported().into_iter().flatten().any(|scope| **scope == "groups");
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic = methods.is_none_or(|all| all.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client_secret = match &oidc.client_secret_file {
            Some(file) => Some(ClientSecret::new(secret::read(file).await?)),
            None => None,
        };
        let client = CoreClient::from_provider_metadata(metadata, ClientId::new(oidc.client_id.clone()), client_secret)
            .set_redirect_uri(RedirectUrl::new(login.address_of("callback"))?)
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
        Ok(Self { login, transport, client, offers_groups })
    }

    /// Where to send the browser, and the `state` that it will come back with.
    pub fn authorization(&self) -> (Url, String, Proofs) {
        let usual = ["profile", "email"].into_iter().chain(self.offers_groups.then_some("groups")).map(String::from);
        let scopes = self.login.oidc.scopes.clone().unwrap_or_else(|| usual.collect());
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = self
            .client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
            .add_scopes(scopes.into_iter().filter(|scope| scope != "openid").map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        (url, state.into_secret(), Proofs { nonce, verifier })
    }

    pub async fn redeem(&self, code: String, proofs: Proofs) -> Result<Person> {
        let exchange = self.client.exchange_code(AuthorizationCode::new(code))?.set_pkce_verifier(proofs.verifier);
        let tokens = exchange.request_async(&self.transport).await.context("the provider gave no token")?;
        let token = tokens.extra_fields().id_token().context("the provider gave no ID token")?;
        let verifier = self.client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
        let verified = token.claims(&verifier, &proofs.nonce).context("the ID token is refused")?;
        let is_ours = |party: &ClientId| **party == self.login.oidc.client_id;
        let is_for_us = verified.authorized_party().map_or(verified.audiences().len() == 1, is_ours);
        ensure!(is_for_us, "the ID token is refused: it was issued to another client");

        // The crate's types leave out the claims that no standard names, and groups are among those.
        let payload = BASE64_URL_SAFE_NO_PAD.decode(token.to_string().split('.').nth(1).unwrap_or_default())?;
        let mut claims: Map<String, Value> = serde_json::from_slice(&payload)?;
        let groups_claim = self.login.oidc.groups_claim.as_deref().unwrap_or("groups");
        let user_info = self.client.user_info(tokens.access_token().clone(), Some(verified.subject().clone()));
        if let (false, Ok(request)) = (claims.contains_key(groups_claim), user_info) {
            let more: UserInfoClaims<OtherClaims, CoreGenderClaim> =
                request.request_async(&self.transport).await.context("the provider did not name the groups")?;
            claims = serde_json::from_value::<Map<String, Value>>(serde_json::to_value(more)?)?
                .into_iter()
                .chain(claims)
                .collect();
        }
        Ok(person_of(claims, groups_claim))
    }
}

fn person_of(mut claims: Map<String, Value>, groups_claim: &str) -> Person {
    // Anyone can type another's address into a profile.
    if claims.get("email_verified").is_some_and(|it| *it == false || it == "false") {
        claims.remove("email");
    }
    let name = ["email", "preferred_username", "sub"]
        .into_iter()
        .find_map(|key| claims.get(key)?.as_str().filter(|it| !it.is_empty()));
    let listed =
        claims.get(groups_claim).map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    Person {
        name: one_line(name.unwrap_or_default(), 200),
        groups: listed.iter().filter_map(Value::as_str).map(String::from).collect(),
    }
}

struct Transport(reqwest::Client);

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct TransportError(anyhow::Error);

impl Transport {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse> {
        let mut request = reqwest::Request::try_from(request)?;
        if !is_confidential(request.url()) {
            bail!("{} is plain HTTP to another machine", request.url().origin().ascii_serialization());
        }
        *request.timeout_mut() = Some(DEADLINE);
        let mut response = self.0.execute(request).await.map_err(|error| anyhow!(error.without_url()))?;
        let mut reply = HttpResponse::new(Vec::new());
        (*reply.status_mut(), *reply.headers_mut()) = (response.status(), response.headers().clone());
        while let Some(chunk) = response.chunk().await? {
            ensure!(reply.body().len() + chunk.len() <= MAX_REPLY, "its answer is over 1 MiB");
            reply.body_mut().extend(chunk);
        }
        Ok(reply)
    }
}

impl<'c> AsyncHttpClient<'c> for Transport {
    type Error = TransportError;
    type Future = BoxFuture<'c, Result<HttpResponse, TransportError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        async { self.send(request).await.map_err(TransportError) }.boxed()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unverified_address_is_neither_a_name_nor_a_group() {
        for (is_verified, name, groups) in [(true, "a@example.test", 1), (false, "17", 0)] {
            let claims = json!({"sub": "17", "email": "a@example.test", "email_verified": is_verified});
            let person = person_of(serde_json::from_value(claims).unwrap(), "email");
            assert_eq!((&*person.name, person.groups.len()), (name, groups));
        }
    }
}
