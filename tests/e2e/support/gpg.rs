//! Keys in the scenario's own GPG keyring.

use super::{Run, Scenario, run};

/// The agent that gpg starts is stopped when this is dropped.
pub struct Keyring<'a>(pub &'a Scenario);

impl Keyring<'_> {
    /// The words are split at spaces.
    #[track_caller]
    pub fn gpg(&self, words: &str) -> Run {
        run(self.0.program("gpg").args(["--batch", "--passphrase", ""]).args(words.split(' '))).ok()
    }

    /// Makes a key that was created at the start of 2020, and gives its fingerprint. `expires` may be `never`.
    pub fn generate(&self, name: &str, expires: &str) -> String {
        let key = format!("{name}@example.test rsa2048 sign,encrypt {expires}");
        let made = self.gpg(&format!("--status-fd=1 --faked-system-time 20200101T000000 --quick-generate-key {key}"));
        let line = made.stdout.lines().find(|line| line.contains("KEY_CREATED")).unwrap();
        line.split(' ').nth(3).unwrap().into()
    }
}

impl Drop for Keyring<'_> {
    fn drop(&mut self) {
        run(self.0.program("gpgconf").args(["--kill", "all"]));
    }
}
