//! A real registry that takes only tokens, and the service that issues them.

use std::collections::HashMap;
use std::fs;

use super::jwt::RsaKey;
use super::registry::Registry;
use super::upstream::base64_of;
use super::{Received, Reply, Scenario, Server, json, run};

/// The registry takes a token for this long after its `exp`.
const LEEWAY_IN_SECONDS: i64 = 60;

pub struct TokenRegistry<'a> {
    pub registry: Registry<'a>,
    pub service: Server,
}

/// `../secret` holds the password of the user `ci`, which is also her refresh token.
fn is_logged_in(request: &Received, form: &HashMap<String, String>, secret: &str) -> bool {
    request.header("authorization") == Some(&format!("Basic {}", base64_of(&format!("ci:{secret}"))))
        || request.method == "POST" && form["grant_type"] == "refresh_token" && form["refresh_token"] == secret
}

impl<'a> TokenRegistry<'a> {
    /// Anyone may read the repositories under `public/`. A token lasts three seconds, but is said to last an hour.
    pub fn start(s: &'a Scenario) -> Self {
        let (key, certificate) = (RsaKey::generate(s, "tokens.key"), s.dir.join("tokens.crt"));
        let request = "req -x509 -days 2 -subj /CN=tokens -key ../tokens.key -out ../tokens.crt";
        run(s.program("openssl").args(request.split(' '))).ok();
        let pem = fs::read_to_string(&certificate).unwrap();
        let chain: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
        let secret_file = s.dir.join("secret");
        let service = Server::start(move |request| {
            let fields = request.path.split_once('?').map_or(&request.body[..], |(_, query)| query.as_bytes());
            let form: HashMap<String, String> = url::form_urlencoded::parse(fields).into_owned().collect();
            let is_known = is_logged_in(request, &form, &fs::read_to_string(&secret_file).unwrap_or_default());
            if !is_known && (request.method == "POST" || request.header("authorization").is_some()) {
                return Reply::new(401, "who are you?");
            }
            let name = form["scope"].split(':').nth(1).unwrap();
            let actions = if is_known || name.starts_with("public/") { json!(["pull"]) } else { json!([]) };
            let claims = json!({
                "iss": "tokens", "aud": form["service"], "sub": "ci", "nbf": 0,
                "exp": jiff::Timestamp::now().as_second() - LEEWAY_IN_SECONDS + 3,
                "access": [{"type": "repository", "name": name, "actions": actions}],
            });
            let token = key.sign(&json!({"typ": "JWT", "alg": "RS256", "x5c": [chain]}), &claims);
            let field = if request.method == "POST" { "access_token" } else { "token" };
            Reply::new(200, json!({field: token, "expires_in": 3600}).to_string())
        });
        let token = json!({"realm": service.url, "service": "test", "issuer": "tokens", "rootcertbundle": certificate});
        Self { registry: Registry::with_auth(s, Some(json!({"token": token}))), service }
    }
}
