//! An OIDC provider that issues whatever token a test asks for, which no real one would.

use std::collections::HashMap;

use super::jwt::RsaKey;
use super::serving::{Answer, exchange, get};
use super::{Reply, Scenario, Server, Value, json};

pub struct Issuer {
    pub server: Server,
    pub key: RsaKey,
}

fn query_of(address: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(address.split_once('?').map_or(address, |(_, query)| query).as_bytes())
        .into_owned()
        .collect()
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    /// As `NAME=VALUE`.
    pub fn cookie(&self, name: &str) -> Option<String> {
        let set = self.head.lines().filter_map(|line| line.strip_prefix("set-cookie: ")?.split(';').next());
        set.filter(|it| it.starts_with(name)).map(String::from).next()
    }
}

pub fn get_as(address: &str, path: &str, cookie: &str) -> Answer {
    exchange(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nCookie: {cookie}\r\n\r\n"))
}

impl Issuer {
    /// A code is the ID token itself.
    pub fn start(s: &Scenario) -> Self {
        let key = RsaKey::generate(s, "issuer.key");
        let keys = json!({"keys": [key.jwk()]});
        let server = Server::start(move |request| {
            let url = format!("http://{}", request.header("host").unwrap());
            let document = match &*request.path {
                "/keys" => keys.clone(),
                "/token" => {
                    let code = query_of(&String::from_utf8_lossy(&request.body)).remove("code");
                    json!({"access_token": "unused", "token_type": "bearer", "id_token": code})
                }
                "/userinfo" => json!({"sub": "thin", "groups": ["staff"]}),
                _ => json!({"issuer": url, "authorization_endpoint": format!("{url}/authorize"),
                            "token_endpoint": format!("{url}/token"), "jwks_uri": format!("{url}/keys"),
                            "userinfo_endpoint": format!("{url}/userinfo"), "response_types_supported": ["code"],
                            "subject_types_supported": ["public"], "id_token_signing_alg_values_supported": ["RS256"]}),
            };
            Reply::new(200, document.to_string()).header("Content-Type", "application/json")
        });
        Self { server, key }
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.key.sign(&json!({"alg": "RS256"}), claims)
    }

    /// Signs in with what `issue` makes of a member's claims, and gives the callback's answer.
    pub fn sign_in_with(&self, console: &str, group: &str, issue: impl FnOnce(Value) -> String) -> Answer {
        let begun = get(console, "/login?cluster=default");
        assert_eq!(begun.status, 303, "{}", begun.body);
        let (asked, now) = (query_of(begun.header("location")), jiff::Timestamp::now().as_second());
        assert_eq!(asked["code_challenge_method"], "S256");
        let token = issue(json!({"iss": self.server.url, "aud": "trueup", "sub": group, "nonce": asked["nonce"],
                                 "iat": now, "exp": now + 300, "email": format!("{group}@example.test"), "groups": [group]}));
        get_as(
            console,
            &format!("/callback?state={}&code={token}", asked["state"]),
            &begun.cookie("trueup-login").unwrap(),
        )
    }

    /// The cookie of a member of `group`.
    pub fn session(&self, console: &str, group: &str) -> String {
        let answer = self.sign_in_with(console, group, |claims| self.sign(&claims));
        answer.cookie("trueup-session").unwrap_or_else(|| panic!("{}", answer.body))
    }
}
