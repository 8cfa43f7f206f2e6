//! SOPS files whose keys are in Vault, in a KMS or in a PGP keyring.

use std::fs;
use std::process::Command;

use crate::support::authoring::locate;
use crate::support::gpg::Keyring;
use crate::support::key_stores::{Kms, Vault, without_metadata};
use crate::support::upstream::base64_of;
use crate::support::*;

const PLAIN: &str = "quiet-otter-swims";

fn secret(password: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: login}}\nstringData: {{password: {password}}}\n")
}

/// Writes `text` to `path`, and gives the command that encrypts it. `flags` name the keys.
fn encrypting(s: &Scenario, path: &str, text: &str, flags: &str) -> Command {
    s.write(path, text);
    let mut sops = s.program("sops");
    without_metadata(&mut sops).args(["encrypt", "--in-place"]).args(flags.split(' ')).arg(path);
    sops
}

fn rendering(s: &Scenario, allow: &str) -> Command {
    let flag = s.config_flag(&format!("sops: {{allow: [{allow}]}}"));
    let mut render = s.command(&format!("render -o json --show-secrets {flag}"));
    without_metadata(&mut render);
    render
}

#[test]
fn vault_decrypts_through_expiry_and_faults() {
    let s = Scenario::new("sops-vault");
    let vault = Vault::start(&s);
    let commit = |password: &str| {
        let flags = format!("--hc-vault-transit {}", vault.key);
        run(encrypting(&s, "apps/web/login.yaml", &secret(password), &flags).env("VAULT_TOKEN", "root")).ok();
        s.commit()
    };
    // Vault's agent keeps this file fresh.
    let log_in = |token: &str| {
        vault.api("auth/token/create", &json!({"id": token})).ok();
        s.write("../home/.vault-token", token);
    };
    let live = || s.get("secret/login")["data"]["password"].clone();
    let (fault, sops) = (s.write("../fault", ""), locate("sops"));
    let script = format!(
        "case $(cat {}) in hangs) sleep 600 ;; rubbish) echo '[{PLAIN}'; exit ;; esac; exec {} \"$@\"",
        fault.display(),
        sops.display()
    );
    let flag = s.config_flag(&format!("sops: {{allow: ['{}']}}", vault.host));
    let mut command = s.command(&format!("run {} --poll 300ms {flag}", s.url()));
    without_metadata(&mut command).env("PATH", s.path_with_script("sops", &script));
    log_in("otter-first");
    let first = commit(PLAIN);
    let daemon = s.background(&mut command);
    s.await_healthy(&first);

    vault.api("auth/token/revoke", &json!({"token": "otter-first"})).ok();
    let mut shown = String::new();
    for (fault, cause) in
        [("", "permission denied"), ("rubbish", "other than its values"), ("hangs", "no answer in 20s")]
    {
        s.write("../fault", fault);
        commit("otter-changed");
        let is_blocked = |it: &Report| it.verdict("web").starts_with("Blocked") && it.story("web").contains(cause);
        shown += &s.await_status(&format!("web is Blocked with {cause:?}"), is_blocked).run.text();
        s.kubectl("delete secret login");
        until("what runs is repaired", || live() == base64_of(PLAIN));
    }
    log_in("otter-second");
    s.write("../fault", "");
    until("the last commit gets through by itself", || live() == base64_of("otter-changed"));
    shown += &daemon.log();
    assert!(!shown.contains("otter") && !shown.contains(&base64_of(PLAIN)), "{shown}");
}

#[test]
fn a_file_cannot_send_the_token_to_a_vault_that_is_not_allowed() {
    let s = Scenario::new("sops-vault-allow");
    let (vault, stranger) = (Vault::start(&s), Server::start(|_| Reply::new(403, "")));
    let flags = format!("--hc-vault-transit {0},{0}2", vault.key);
    run(encrypting(&s, "apps/web/login.yaml", &secret(PLAIN), &flags).env("VAULT_TOKEN", "root")).ok();
    let text = fs::read_to_string(s.repo.join("apps/web/login.yaml")).unwrap();
    s.write("apps/web/login.yaml", text.replacen(&vault.host, &stranger.host, 1));
    let render = |allow: &str| run(rendering(&s, allow).env("VAULT_TOKEN", "root"));
    render("").exits(1).says("sops.allow").says(&stranger.host).says("login.yaml");
    render(&format!("'{}'", vault.host)).ok().says(&base64_of(PLAIN));
    assert!(stranger.received().is_empty());
}

#[test]
fn a_kms_key_opens_every_format_as_sops_would() {
    let s = Scenario::new("sops-kms");
    let kms = Kms::start(&s);
    let arn = kms.create_key();
    let files = [
        ("a.yaml", "z: 1\nlist:\n  - true\n  - \"007\"\n"),
        ("b.env", "pem=BEGIN\\nEND\n"),
        ("c.ini", "[database]\npassword = x\n"),
        ("d.bin", "some bytes"),
    ];
    for (name, text) in files {
        // sops 3.13 cannot read back the context that it writes into a dotenv or INI file.
        let flags = format!("--kms {arn}{}", if name == "a.yaml" { " --encryption-context team:web" } else { "" });
        run(kms.reach(&mut encrypting(&s, &format!("apps/web/{name}"), text, &flags))).ok();
    }
    s.write("apps/web/kustomization.yaml", "secretGenerator: [{name: login, files: [a.yaml, b.env, c.ini, d.bin]}]\n");
    run(kms.reach(&mut rendering(&s, &format!("'{}'", kms.create_key())))).exits(1).says(&arn).says("sops.allow");
    let data = &run(kms.reach(&mut rendering(&s, "'arn:aws:kms:eu-west-1:*:key/*'"))).ok().json_lines()[0]["data"];
    for (name, text) in files {
        assert_eq!(data[name], base64_of(text), "{name}");
    }

    let changed = fs::read_to_string(s.repo.join("apps/web/a.yaml")).unwrap();
    s.write("apps/web/a.yaml", format!("added_unencrypted: x\n{changed}"));
    run(kms.reach(&mut rendering(&s, &format!("'{arn}'")))).exits(1).says("a.yaml").says("MAC does not match");
}

#[test]
fn a_pgp_key_opens_another_repositorys_file_only_with_decrypt() {
    let (s, team) = (Scenario::new("sops-pgp"), Scenario::offline("sops-pgp-team"));
    let keyring = Keyring(&s);
    let fingerprint = keyring.generate("platform", "never");
    let mut sops = encrypting(&team, "deploy/login.yaml", &secret(PLAIN), &format!("--pgp {fingerprint}"));
    run(sops.env("HOME", s.dir.join("home"))).ok();
    let (commit, (_server, url)) = (team.commit(), team.serve_repo());
    let source = format!("git: '{url}', ref: '{commit}', path: deploy");
    s.write_spec("web", &format!("sources: [{{{source}}}]"));
    run(&mut rendering(&s, &fingerprint)).exits(1).says("decrypt: true");
    s.write_spec("web", &format!("sources: [{{{source}, decrypt: true}}]"));
    run(&mut rendering(&s, "")).exits(1).says(&fingerprint).says("sops.allow");
    run(&mut rendering(&s, &fingerprint.to_lowercase())).ok().says(&base64_of(PLAIN));
    // As in the image, which has no agent.
    keyring.gpg(&format!("--output {} --export-secret-keys", s.dir.join("secring.gpg").display()));
    run(rendering(&s, &fingerprint).env("GNUPGHOME", &s.dir).env("SOPS_GPG_EXEC", "false"))
        .ok()
        .says(&base64_of(PLAIN));
    run(rendering(&s, &fingerprint).env("PATH", "/nonexistent")).exits(1).says("install sops");
}
