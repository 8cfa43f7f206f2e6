//! A real Gitea on loopback, with the user `ci` and her private repository `team`.

use super::upstream::{await_listening, unused_address};
use super::{Background, Scenario, Value, json, run};

const PASSWORD: &str = "owners-password";

/// It stops when dropped.
pub struct Gitea<'a> {
    pub host: String,
    /// The repository's address.
    pub url: String,
    scenario: &'a Scenario,
    _process: Background,
}

impl<'a> Gitea<'a> {
    pub fn start(scenario: &'a Scenario) -> Self {
        let host = unused_address();
        let settings = [
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true".into(),
            format!("[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {}", host.rsplit(':').next().unwrap()),
            "DISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3".into(),
            "[security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n".into(),
        ];
        let file = scenario.write("../gitea/app.ini", settings.join("\n"));
        let gitea = |words: &str| {
            let mut command = scenario.program("gitea");
            command
                .arg("--work-path")
                .arg(scenario.dir.join("gitea"))
                .arg("--config")
                .arg(&file)
                .args(words.split(' '));
            command
        };
        let process = scenario.background(&mut gitea("web"));
        await_listening(&host, &process);
        let user = format!("--username ci --password {PASSWORD} --email ci@example.test --must-change-password=false");
        run(&mut gitea(&format!("admin user create {user}"))).ok();
        let gitea = Self { url: format!("http://{host}/ci/team.git"), host, scenario, _process: process };
        gitea.api("POST", "user/repos", &json!({"name": "team", "private": true, "default_branch": "main"}));
        gitea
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
