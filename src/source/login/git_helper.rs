//! The login that a `credential.helper` in git's own configuration gives.

use url::{Position, Url};

use super::helper;
use super::secret::Login;
use crate::source::Outcome;

pub fn from_git_helper(url: &Url) -> Outcome<Option<Login>> {
    let Ok(config) = git2::Config::open_default() else { return Ok(None) };
    let host = &url[Position::BeforeHost..Position::AfterPort];
    let scopes = [url.as_str(), &format!("{}://{host}", url.scheme())].map(|address| format!("credential.{address}"));
    let portless = format!("credential.{}://{}", url.scheme(), url.host_str().unwrap_or_default());
    let mut scopes: Vec<String> = scopes.into_iter().chain([portless, "credential".into()]).collect();
    scopes.dedup();
    let values = |key: &str| -> Vec<String> {
        scopes.iter().filter_map(|scope| config.get_string(&format!("{scope}.{key}")).ok()).collect()
    };
    let mut username = Some(url.username().to_owned()).filter(|name| !name.is_empty());
    username = username.or_else(|| values("username").into_iter().next());
    let mut question = format!("protocol={}\nhost={host}\n", url.scheme());
    if scopes.iter().find_map(|scope| config.get_bool(&format!("{scope}.useHttpPath")).ok()) == Some(true) {
        question += &format!("path={}\n", url.path().trim_start_matches('/'));
    }
    question.extend(username.iter().map(|name| format!("username={name}\n")));
    for setting in values("helper").into_iter().filter(|setting| !setting.is_empty()) {
        // git defines the setting as a shell command, and completes a bare name.
        let script = match setting.strip_prefix('!') {
            Some(script) => script.into(),
            None if setting.starts_with('/') => setting,
            None => format!("git credential-{setting}"),
        };
        let output = helper::run("sh", &["-c", &format!("{script} get")], &question);
        let output = output.map_err(|failure| helper::failed("git's `credential.helper`", failure))?;
        let answer = String::from_utf8_lossy(&output.stdout);
        let field = |name: &str| answer.lines().find_map(|line| line.strip_prefix(name)).map(String::from);
        username = username.or(field("username="));
        if let Some(password) = field("password=").filter(|_| output.status.success()) {
            return Ok(Some(Login::new(username, password)));
        }
    }
    Ok(None)
}
