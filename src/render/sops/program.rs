//! Decrypts with the real `sops`, for keys that are in a KMS, in Vault or in a PGP keyring.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use serde_json::Value;
use tokio::process::Command;
use trueup_core::manifest::{Node, Shape, yaml};
use trueup_core::spec::Config;
use trueup_core::status::list;

use super::allow::Keys;
use super::values::{OPENING, revealed};
use crate::process::{self, Failure, Limits};
use crate::source::{MAX_FILE, locked};

/// When each set of keys last gave no answer. Every app that uses them would otherwise wait its turn to find out.
static SILENT_SINCE: Mutex<BTreeMap<Vec<String>, Instant>> = Mutex::new(BTreeMap::new());

/// sops never sees the file itself, only `documents` as trueup has read them, so the two cannot disagree on its keys.
pub fn decrypt(config: &Config, keys: &Keys, documents: &[Node], output_type: &str) -> Result<Vec<u8>, String> {
    let mut input = documents.to_vec();
    if let Some(Shape::Map(entries)) = input.first_mut().map(|document| &mut document.shape) {
        entries.push((Node::text("sops"), Node::from_json(&Value::from(keys.metadata.clone()), 0)));
    }
    let mut command = Command::new("sops");
    command.args([
        "--config",
        "/dev/null",
        "decrypt",
        "--filename-override",
        "file.yaml",
        "--output-type",
        output_type,
    ]);
    command.envs(config.age_key_file.iter().map(|file| ("SOPS_AGE_KEY_FILE", file)));
    command.envs(config.ca_file.iter().map(|file| ("SSL_CERT_FILE", file)));
    let limits = Limits { output: MAX_FILE, ..Limits::of_helper() };
    let failed = |why: String| format!("sops cannot decrypt it with {}: {why}", list(&keys.for_sops));
    if locked(&SILENT_SINCE).get(&keys.for_sops).is_some_and(|since| since.elapsed() < limits.deadline) {
        return Err(failed(format!("it {}", Failure::TimedOut(limits.deadline))));
    }
    match process::run(&mut command, yaml::emit(&input).as_bytes(), limits) {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(failed(cause(&output.stderr).unwrap_or_else(|| output.status.to_string()))),
        Err(Failure::Missing) => Err(failed("it is not on PATH; install sops 3.10 or later where trueup runs".into())),
        Err(failure) => {
            if matches!(failure, Failure::TimedOut(_)) {
                locked(&SILENT_SINCE).insert(keys.for_sops.clone(), Instant::now());
            }
            Err(failed(format!("it {failure}")))
        }
    }
}

/// sops draws each key's error in a box, among paragraphs that are always the same.
fn cause(errors: &str) -> Option<String> {
    if errors.contains("MAC mismatch") {
        return Some("its MAC does not match, so it was changed outside sops".into());
    }
    let boxed = errors.lines().filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix('|'));
    let words: Vec<&str> = boxed.flat_map(str::split_whitespace).collect();
    if words.is_empty() {
        errors.lines().find(|line| !line.trim().is_empty()).map(String::from)
    } else {
        Some(words.join(" "))
    }
}

/// Replaces each encrypted value with the one that sops printed in its place. The rest stays as it was typed.
pub fn fill(sealed: &mut Node, plain: &Node, path: &str, secrets: &mut Vec<String>) -> Option<()> {
    match &mut sealed.shape {
        Shape::Map(entries) if entries.len() == plain.entries().len() => {
            entries.iter_mut().zip(plain.entries()).try_for_each(|((key, value), (_, plain))| {
                fill(value, plain, &format!("{path}{}:", key.as_text()?), secrets)
            })
        }
        Shape::List(items) if items.len() == plain.items().len() => {
            items.iter_mut().zip(plain.items()).try_for_each(|(item, plain)| fill(item, plain, path, secrets))
        }
        Shape::Map(_) | Shape::List(_) => None,
        Shape::Plain(text) | Shape::Text(text) if text.starts_with(OPENING) => {
            let plain = plain.as_text().filter(|plain| plain != text)?;
            sealed.shape = revealed(text, plain.as_bytes(), path, secrets);
            Some(())
        }
        Shape::Plain(_) | Shape::Text(_) => Some(()),
    }
}
