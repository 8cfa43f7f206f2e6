//! JSON Web Tokens, signed and checked by openssl.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tempfile::NamedTempFile;

use super::{Scenario, Value, run};

pub struct RsaKey {
    /// In PKCS #1, as GitHub gives it.
    pub file: PathBuf,
}

impl RsaKey {
    pub fn generate(s: &Scenario, name: &str) -> Self {
        let file = s.dir.join(name);
        run(s.program("openssl").args(["genrsa", "-traditional", "-out"]).arg(&file).arg("2048")).ok();
        Self { file }
    }

    /// The public half, as a provider publishes it.
    pub fn jwk(&self) -> Value {
        let printed =
            run(Command::new("openssl").args(["rsa", "-noout", "-modulus", "-in"]).arg(&self.file)).ok().stdout;
        let modulus = hex::decode(printed.trim().trim_start_matches("Modulus=")).unwrap();
        serde_json::json!({"kty": "RSA", "use": "sig", "e": "AQAB", "n": BASE64_URL_SAFE_NO_PAD.encode(modulus)})
    }

    fn signature(&self, text: &str) -> String {
        let input = NamedTempFile::new().unwrap();
        fs::write(&input, text).unwrap();
        let signed = Command::new("openssl").args(["sha256", "-sign"]).arg(&self.file).arg(input.path()).output();
        BASE64_URL_SAFE_NO_PAD.encode(signed.unwrap().stdout)
    }

    pub fn sign(&self, header: &Value, claims: &Value) -> String {
        let text = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        format!("{text}.{}", self.signature(&text))
    }

    /// The token's claims, if this key signed it. RS256 gives one signature for each text.
    pub fn claims(&self, token: &str) -> Option<Value> {
        let (text, _) = token.rsplit_once('.').filter(|(text, signature)| self.signature(text) == *signature)?;
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text.split_once('.')?.1).ok()?).ok()
    }
}
