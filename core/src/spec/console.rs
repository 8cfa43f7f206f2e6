//! Who may sign in to the console, and what each may do.

use std::path::PathBuf;
use std::sync::Arc;

use globset::{Glob, GlobSet};
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ConsoleLogin {
    /// Where browsers reach the page. The provider must accept URL/callback as a redirect address.
    pub url: String,
    pub oidc: Oidc,
    /// At least 32 random characters, the same on every replica. Changing them ends every session.
    pub session_key_file: PathBuf,
    pub roles: Vec<ConsoleRole>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Oidc {
    /// Exactly as the provider's tokens give it.
    pub issuer: String,
    pub client_id: String,
    /// Leave it out for a public client.
    pub client_secret_file: Option<PathBuf>,
    /// Asked for beside `openid`. Default: profile, email, and groups if the provider offers it.
    pub scopes: Option<Vec<String>>,
    /// The claim that lists a person's groups. Default: groups.
    pub groups_claim: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsoleRole {
    /// A member of any of these has the role.
    pub groups: Vec<String>,
    /// Default: every app.
    #[serde(default)]
    pub apps: Names,
    /// Default: every cluster.
    #[serde(default)]
    pub clusters: Names,
    pub can: Vec<Grant>,
}

/// Each of the others includes `view`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Grant {
    View,
    Logs,
    Operate,
    Approve,
    Delete,
}

/// Names or patterns, such as "shop.*". One that starts with `!` takes names away again.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
#[schemars(with = "Vec<String>")]
pub struct Names(Option<Arc<Patterns>>);

#[derive(Debug)]
struct Patterns {
    included: GlobSet,
    excluded: GlobSet,
}

impl TryFrom<Vec<String>> for Names {
    type Error = String;

    fn try_from(texts: Vec<String>) -> Result<Self, String> {
        if texts == ["*"] {
            return Ok(Self(None));
        }
        let (excluded, included): (Vec<&String>, Vec<&String>) = texts.iter().partition(|it| it.starts_with('!'));
        if included.is_empty() {
            return Err("this list includes nothing; begin it with a name, or with \"*\" for all".into());
        }
        let set = |texts: Vec<&String>| {
            let globs: Result<Vec<Glob>, _> = texts.iter().map(|it| Glob::new(it.trim_start_matches('!'))).collect();
            globs.and_then(GlobSet::new).map_err(|error| error.to_string())
        };
        Ok(Self(Some(Arc::new(Patterns { included: set(included)?, excluded: set(excluded)? }))))
    }
}

impl Names {
    pub fn is_all(&self) -> bool {
        self.0.is_none()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|it| it.included.is_match(name) && !it.excluded.is_match(name))
    }
}

impl ConsoleRole {
    pub fn grants(&self, grant: Grant) -> bool {
        grant == Grant::View || self.can.contains(&grant)
    }
}

/// Whether no one on the network can read what is sent there.
pub fn is_confidential(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    url.scheme() == "https" || url.scheme() == "http" && is_loopback
}

impl ConsoleLogin {
    /// The address of one of the console's routes.
    pub fn address_of(&self, route: &str) -> String {
        format!("{}/{route}", self.url.trim_end_matches('/'))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        for (key, address) in [("login.url", &self.url), ("login.oidc.issuer", &self.oidc.issuer)] {
            let is_plain = |url: &Url| url.query().is_none() && url.fragment().is_none() && url.username().is_empty();
            if !Url::parse(address).is_ok_and(|url| is_confidential(&url) && is_plain(&url)) {
                return Err(format!("`{key}` must be an https address with no query, or an http one on loopback"));
            }
        }
        if self.roles.is_empty() || self.roles.iter().any(|role| role.groups.is_empty() || role.can.is_empty()) {
            return Err("`login.roles` needs entries like {groups: [sre], can: [view]}, with neither list empty".into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::spec::Config;

    fn parsed(url: &str, role: &str) -> Result<Config, String> {
        let oidc = "{issuer: 'https://id.example.test', clientId: trueup}";
        let text = format!("login: {{url: '{url}', oidc: {oidc}, sessionKeyFile: key, roles: [{role}]}}");
        Config::parse(Path::new("config.yaml"), &text).map_err(|fault| fault.to_string())
    }

    #[test]
    fn a_role_covers_the_names_that_its_patterns_leave() {
        let config = parsed("https://a.test", "{groups: [shop], apps: ['shop.*', '!shop.keys'], can: [logs]}");
        let role = config.unwrap().login.unwrap().roles.remove(0);
        assert_eq!(["shop.web", "shop.keys", "shopping"].map(|app| role.apps.has(app)), [true, false, false]);
        assert!(role.clusters.has("prod"));
    }

    #[test]
    fn a_list_that_is_left_blank_never_grants_everything() {
        for apps in ["", "null", "[]", "['!vault']", "['[']"] {
            assert!(
                parsed("https://a.test", &format!("{{groups: [a], can: [view], apps: {apps} }}")).is_err(),
                "{apps}"
            );
        }
    }

    #[test]
    fn a_session_never_crosses_a_network_in_the_clear() {
        let role = "{groups: [sre], can: [view]}";
        assert!(parsed("http://trueup.example.test", role).unwrap_err().contains("`login.url` must be an https"));
        assert!(parsed("http://localhost:8485", role).is_ok());
    }
}
