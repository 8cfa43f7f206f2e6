//! A real sshd on loopback that serves a scenario's repository.

use std::fs;
use std::path::PathBuf;

use super::authoring::locate;
use super::upstream::{await_listening, unused_address};
use super::{Background, Scenario, run};

/// It stops when dropped.
pub struct Sshd {
    /// The repository's address.
    pub url: String,
    /// The one private key that is let in.
    pub client_key: PathBuf,
    /// The public half of the host's key.
    pub host_key: String,
    port: String,
    _process: Background,
}

/// Makes a key pair, and gives the private key's file and the public key's text.
pub fn ssh_key(s: &Scenario, name: &str) -> (PathBuf, String) {
    ssh_key_of_type(s, name, "ed25519")
}

pub fn ssh_key_of_type(s: &Scenario, name: &str, kind: &str) -> (PathBuf, String) {
    let file = s.dir.join(name);
    run(s.program("ssh-keygen").args(["-q", "-t", kind, "-N", "", "-C", "test", "-f"]).arg(&file)).ok();
    let public = fs::read_to_string(file.with_extension("pub")).unwrap();
    (file, public)
}

impl Sshd {
    pub fn start(s: &Scenario) -> Self {
        Self::start_with(s, "")
    }

    /// `settings` are further lines of its configuration.
    pub fn start_with(s: &Scenario, settings: &str) -> Self {
        let (host_file, host_key) = ssh_key(s, "host-key");
        let (client_key, client_public) = ssh_key(s, "client-key");
        let address = unused_address();
        let config = [
            format!("ListenAddress {address}"),
            format!("HostKey {}", host_file.display()),
            format!("AuthorizedKeysFile {}", s.write("../authorized_keys", client_public).display()),
            settings.into(),
            "AuthenticationMethods publickey\nDisableForwarding yes\nPidFile none\nStrictModes no\n".into(),
        ];
        // Run as root, sshd needs this folder, which only its service would otherwise make.
        let _ = fs::create_dir_all("/run/sshd");
        let file = s.write("../sshd_config", config.join("\n"));
        let process = s.background(s.program(locate("sshd").to_str().unwrap()).args(["-D", "-e", "-f"]).arg(file));
        await_listening(&address, &process);
        let user = run(s.program("id").arg("-un")).ok().stdout;
        let url = format!("ssh://{}@{address}{}", user.trim(), s.repo.display());
        Self { url, client_key, host_key, port: address.rsplit(':').next().unwrap().into(), _process: process }
    }

    /// A `known_hosts` line that says this server has `key`.
    pub fn known_as(&self, key: &str) -> String {
        format!("[127.0.0.1]:{} {key}", self.port)
    }
}
