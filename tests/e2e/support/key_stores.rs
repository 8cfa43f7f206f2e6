//! A real Vault, and moto as AWS KMS. Start them on the lab's network, which has no route out.

use std::process::Command;

use super::upstream::{await_listening, unused_address};
use super::{Background, Run, Scenario, Value, json, run, until};

/// Stops the cloud SDKs in sops from looking for a metadata server.
pub fn without_metadata(command: &mut Command) -> &mut Command {
    command.envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential"),
        ("GOOGLE_OAUTH_ACCESS_TOKEN", "none"),
    ])
}

/// It has one transit key, and stops when dropped.
pub struct Vault<'a> {
    pub host: String,
    /// The key's address, as sops takes it.
    pub key: String,
    scenario: &'a Scenario,
    _process: Background,
}

impl<'a> Vault<'a> {
    pub fn start(scenario: &'a Scenario) -> Self {
        let host = unused_address();
        let flags = format!("server -dev -dev-no-store-token -dev-root-token-id=root -dev-listen-address={host}");
        let process = scenario.background(without_metadata(&mut scenario.program("vault")).args(flags.split(' ')));
        let vault = Self { key: format!("http://{host}/v1/transit/keys/main"), host, scenario, _process: process };
        until("Vault is unsealed", || vault.api("sys/mounts/transit", &json!({"type": "transit"})).code == 0);
        vault.api("transit/keys/main", &json!({})).ok();
        vault
    }

    /// Posts as the root user.
    pub fn api(&self, path: &str, body: &Value) -> Run {
        let mut curl = self.scenario.program("curl");
        curl.args(["-fsS", "--noproxy", "*", "-H", "X-Vault-Token: root", "--json", &body.to_string()]);
        run(curl.arg(format!("http://{}/v1/{path}", self.host)))
    }
}

/// It stops when dropped.
pub struct Kms<'a> {
    url: String,
    scenario: &'a Scenario,
    _process: Background,
}

impl<'a> Kms<'a> {
    pub fn start(scenario: &'a Scenario) -> Self {
        let host = unused_address();
        let mut moto = scenario.program("moto_server");
        moto.args(["--host", "127.0.0.1", "--port", host.rsplit(':').next().unwrap()]);
        let process = scenario.background(without_metadata(&mut moto));
        await_listening(&host, &process);
        Self { url: format!("http://{host}"), scenario, _process: process }
    }

    /// Gives the new key's ARN.
    pub fn create_key(&self) -> String {
        let mut curl = self.scenario.program("curl");
        curl.args(["-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:eu-west-1:kms", "-u", "test:test", "-d", "{}"]);
        curl.args(["-H", "X-Amz-Target: TrentService.CreateKey", "-H", "Content-Type: application/x-amz-json-1.1"]);
        run(curl.arg(&self.url)).ok().json()["KeyMetadata"]["Arn"].as_str().unwrap().into()
    }

    /// Points the AWS SDK in `command`, or in the sops that it runs, at this server.
    pub fn reach<'b>(&self, command: &'b mut Command) -> &'b mut Command {
        let login = [("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")];
        without_metadata(command).env("AWS_ENDPOINT_URL", &self.url).envs(login)
    }
}
