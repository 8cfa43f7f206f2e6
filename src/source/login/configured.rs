//! The logins under `credentials` in the configuration.

use trueup_core::manifest::{Digest, yaml};
use trueup_core::spec::{Config, Credential};
use url::Url;

use super::secret::{Issuer, Login};
use super::{cache, github_app, helper};
use crate::source::http::{Http, Reply, Request};
use crate::source::{Outcome, read_configured};

/// Finds the entry for an address. An entry that names the port wins over one that does not.
pub fn find<'a>(config: &'a Config, url: &Url) -> Option<&'a Credential> {
    let host = url.host_str()?;
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or(22));
    [&with_port, host].iter().find_map(|name| config.credentials.iter().find(|it| it.host.eq_ignore_ascii_case(name)))
}

pub fn from_config(http: &Http, url: &Url) -> Outcome<Option<Login>> {
    let Some(credential) = find(&http.config, url) else { return Ok(None) };
    if let Some(app) = &credential.github_app {
        return github_app::login(http, app, url);
    }
    if let Some([program, arguments @ ..]) = credential.command.as_deref() {
        return from_command(credential, program, arguments, url);
    }
    let password = credential.password_file.as_deref().map(read_configured).transpose()?;
    Ok(password.map(|password| Login::new(credential.username.clone(), password)))
}

fn from_command(credential: &Credential, program: &str, arguments: &[String], url: &Url) -> Outcome<Option<Login>> {
    // The arguments may hold a secret, so messages leave them out.
    let name = format!("the `command` for {} ({program})", credential.host);
    let key = Digest::of(&(&credential.host, &credential.username, &credential.command));
    let issuer = Issuer { name: name.clone(), key };
    issuer.check_destination(url)?;
    cache::issued(issuer, || {
        let output = helper::run(program, arguments, "").map_err(|failure| helper::failed(&name, failure))?;
        let token = yaml::decode(&output.stdout).trim().to_owned();
        if !output.status.success() {
            let said = token.split_whitespace().fold(output.stderr.clone(), |said, word| said.replace(word, "…"));
            return Err(helper::exited(&name, &output, &said));
        }
        if !helper::is_token(&token) {
            return Err(helper::failed(&name, "printed no token; it must print one word, and nothing else"));
        }
        Ok(Some(Login::new(credential.username.clone(), token)))
    })
}

/// Sends a request with the configured login of each host that it reaches, and once more if an issued one is refused.
pub fn download(http: &Http, request: &Request) -> Outcome<Reply> {
    let attempt = || {
        let mut last = None;
        let reply = http.send(request, |url| {
            last = from_config(http, url)?;
            last.as_ref().map(|login| login.authorization(url)).transpose()
        })?;
        let refused = last.filter(|_| reply.is_refusal());
        Outcome::Ok((reply, refused))
    };
    let first = attempt()?;
    match if first.1.as_ref().is_some_and(Login::discard) { attempt()? } else { first } {
        (reply, Some(login)) => reply.ok().map_err(|refusal| login.blame(refusal)),
        (reply, None) => Ok(reply),
    }
}
