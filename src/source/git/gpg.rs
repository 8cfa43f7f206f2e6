//! GPG signatures on commits, checked by the real `gpg` against a keyring that holds only the allowed keys.

use std::path::Path;

use trueup_core::manifest::yaml;

use crate::process::{self, Limits, Scratch, command_with_cleared_environment, scratch_parent};

pub fn verify(keys_file: &Path, signature: &[u8], payload: &[u8]) -> Result<(), String> {
    let unchecked = |why: String| format!("its signature cannot be checked: {why}");
    let home = Scratch::new(&scratch_parent(false)).map_err(|error| unchecked(error.to_string()))?;
    let gpg = |action: &str, files: &[&Path], input: &[u8]| {
        let mut command = command_with_cleared_environment("gpg");
        command.arg("--homedir").arg(home.path()).args(["--batch", "--no-options", "--no-autostart", "--status-fd=1"]);
        command.args(["--trust-model=always", action, "--"]).args(files);
        let output = process::run(&mut command, input, Limits::of_helper());
        let output = output.map_err(|failure| unchecked(format!("gpg {failure}")))?;
        Ok::<_, String>((output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned()))
    };
    let keys = std::fs::read(keys_file).map_err(|error| unchecked(format!("{}: {error}", keys_file.display())))?;
    let armored = Some(yaml::decode(&keys)).filter(|text| text.contains("-----BEGIN PGP"));
    if !gpg("--import", &[], armored.as_ref().map_or(&keys, |text| text.as_bytes()))?.1.contains("[GNUPG:] IMPORT_OK") {
        return Err(unchecked(format!("{} holds no GPG public key", keys_file.display())));
    }
    let file = home.write("signature", signature).map_err(|error| unchecked(error.to_string()))?;
    let (has_succeeded, status) = gpg("--verify", &[&file, Path::new("-")], payload)?;
    verdict(has_succeeded, &status)
}

/// gpg succeeds for an expired or revoked key too, so its status lines decide.
fn verdict(has_succeeded: bool, status: &str) -> Result<(), String> {
    let lines = status.lines().filter_map(|line| line.strip_prefix("[GNUPG:] ")?.split_once(' '));
    let results = ["GOODSIG", "EXPSIG", "EXPKEYSIG", "REVKEYSIG", "BADSIG", "ERRSIG"];
    let signatures: Vec<_> = lines.filter(|(word, _)| results.contains(word)).collect();
    let [(result, details)] = signatures[..] else { return Err("it does not have exactly one GPG signature".into()) };
    let key = details.split(' ').next().unwrap_or_default();
    Err(match result {
        "GOODSIG" if has_succeeded => return Ok(()),
        "EXPSIG" => "its signature has expired".into(),
        "EXPKEYSIG" => format!("its signature is by the key {key}, which has expired"),
        "REVKEYSIG" => format!("its signature is by the key {key}, which is revoked"),
        "ERRSIG" if status.contains("[GNUPG:] NO_PUBKEY") => {
            format!("its signature is by the key {key}, which is not an allowed signer")
        }
        "BADSIG" => "its signature does not match its content".into(),
        _ => format!("gpg does not accept its signature by the key {key}"),
    })
}
