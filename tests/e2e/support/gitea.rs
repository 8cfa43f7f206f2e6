//! A real Gitea on loopback, with the user `ci` and her private repository `team`.

use super::upstream::{await_listening, unused_address};
use super::{Background, Scenario, Value, json, run};

pub const PASSWORD: &str = "owners-password";

/// It stops when dropped.
pub struct Gitea<'a> {
    pub host: String,
    /// The repository's address.
    pub url: String,
    scenario: &'a Scenario,
    process: Option<Background>,
}

impl<'a> Gitea<'a> {
    pub fn start(scenario: &'a Scenario) -> Self {
        let host = unused_address();
        let settings = [
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true".into(),
            format!("[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {}", host.rsplit(':').next().unwrap()),
            format!("ROOT_URL = http://{host}/"),
            "DISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3".into(),
            "[security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n".into(),
        ];
        scenario.write("../gitea/app.ini", settings.join("\n"));
        let mut gitea = Self { url: format!("http://{host}/ci/team.git"), host, scenario, process: None };
        gitea.resume();
        let user = format!("--username ci --password {PASSWORD} --email ci@example.test --must-change-password=false");
        run(&mut gitea.command(&format!("admin user create {user}"))).ok();
        gitea.api("POST", "user/repos", &json!({"name": "team", "private": true, "default_branch": "main"}));
        gitea
    }

    fn command(&self, words: &str) -> std::process::Command {
        let (mut command, folder) = (self.scenario.program("gitea"), self.scenario.dir.join("gitea"));
        command.arg("--work-path").arg(&folder).arg("--config").arg(folder.join("app.ini")).args(words.split(' '));
        command
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn resume(&mut self) {
        let process = self.scenario.background(&mut self.command("web"));
        await_listening(&self.host, &process);
        self.process = Some(process);
    }

    /// Makes `ci` a member of `group`, and gives the `login.oidc` of a new client at `console`.
    pub fn oidc_client(&self, console: &str, group: &str) -> Value {
        self.api("POST", "orgs", &json!({"username": group}));
        let client =
            json!({"name": "trueup", "confidential_client": true, "redirect_uris": [format!("{console}/callback")]});
        let made = self.api("POST", "user/applications/oauth2", &client);
        let secret = self.scenario.write("../oidc", made["client_secret"].as_str().unwrap_or_else(|| panic!("{made}")));
        json!({"issuer": format!("http://{}", self.host), "clientId": made["client_id"], "clientSecretFile": secret})
    }

    pub fn api(&self, method: &str, path: &str, body: &Value) -> Value {
        let mut curl = self.scenario.program("curl");
        curl.args(["-sS", "--noproxy", "*", "-u", &format!("ci:{PASSWORD}"), "-X", method]);
        curl.args(["--json", &body.to_string(), &format!("http://{}/api/v1/{path}", self.host)]);
        serde_json::from_str(&run(&mut curl).ok().stdout).unwrap_or_default()
    }

    /// Revokes the token that this gave before.
    pub fn new_token(&self) -> String {
        self.api("DELETE", "users/ci/tokens/trueup", &Value::Null);
        let made = self.api("POST", "users/ci/tokens", &json!({"name": "trueup", "scopes": ["write:repository"]}));
        made["sha1"].as_str().unwrap_or_else(|| panic!("{made}")).into()
    }

    pub fn pull(&self, into: &Scenario) {
        into.git(&format!("pull -q --ff-only http://ci:{PASSWORD}@{}/ci/team.git main", self.host));
    }

    pub fn push(&self, from: &Scenario) {
        self.push_branch(from, "main");
    }

    pub fn push_branch(&self, from: &Scenario, branch: &str) {
        from.git(&format!("push -q http://ci:{PASSWORD}@{}/ci/team.git {branch}", self.host));
    }
}
