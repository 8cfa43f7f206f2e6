//! Commits signed with GPG, and artifacts signed with cosign.

use std::fs;

use crate::support::fixtures::config_map;
use crate::support::gpg::Keyring;
use crate::support::registry::Registry;
use crate::support::sshd::ssh_key;
use crate::support::token_service::TokenRegistry;
use crate::support::upstream::{base64_of, manifest};
use crate::support::*;

#[test]
fn a_commit_needs_a_gpg_key_that_is_listed_and_neither_expired_nor_revoked() {
    for format in ["sha1", "sha256"] {
        let s = Scenario::offline("signed-gpg");
        s.remove(".git");
        s.git(&format!("init -q -b main --object-format={format}"));
        s.app("web", &[config_map("web", "x")]);
        let keyring = Keyring(&s);
        let [good, revoked, stranger] = ["good", "revoked", "stranger"].map(|name| keyring.generate(name, "never"));
        let expired = keyring.generate("expired", "1y");
        s.path_with_script("gpg-in-2020", "exec gpg --faked-system-time 20200601T000000 \"$@\"");
        s.git(&format!("config gpg.program {}", s.dir.join("bin/gpg-in-2020").display()));
        let unsigned = s.commit();
        let sign = |flags: String| {
            s.git(&format!("{flags} commit -q -S --allow-empty -m signed"));
            s.git("rev-parse HEAD")
        };
        let commits = [&good, &revoked, &stranger, &expired].map(|key| sign(format!("-c user.signingKey={key}")));
        let revocation = fs::read_to_string(s.dir.join(format!("home/.gnupg/openpgp-revocs.d/{revoked}.rev"))).unwrap();
        s.write("../revocation", revocation.replace(":-----BEGIN", "-----BEGIN"));
        keyring.gpg("--import ../revocation");
        let keys = keyring.gpg(&format!("--armor --export {good} {revoked} {expired}")).stdout;
        s.write("../keys.asc", format!("\u{feff}{}", keys.replace('\n', "\r\n")));
        let (ssh_file, ssh_public) = ssh_key(&s, "signer");
        let by_ssh = sign(format!("-c gpg.format=ssh -c user.signingKey={}", ssh_file.display()));
        s.write("../signers", format!("test@example.test {ssh_public}"));

        let render = |commit: &str, more: &str| {
            let flag = s.config_flag(&format!("repo: {{gpgKeysFile: keys.asc, {more}}}"));
            s.trueup(&format!("render {} --ref {commit} {flag}", s.url()))
        };
        render(&commits[0], "").ok();
        render(&commits[1], "").exits(2).says("which is revoked");
        render(&commits[2], "").exits(2).says("not an allowed signer");
        render(&commits[3], "").exits(2).says("which has expired");
        render(&unsigned, "").exits(2).says("has no signature");
        render(&by_ssh, "").exits(2).says("not a GPG signature");
        for commit in [&by_ssh, &commits[0]] {
            render(commit, "allowedSignersFile: signers").ok();
        }
        s.write("../forged", s.git(&format!("cat-file commit {}", commits[0])) + " and more\n");
        s.git(&format!("branch forged {}", s.git("hash-object -w -t commit ../forged")));
        render("forged", "").exits(2).says("does not match its content");
        s.write("../keys.asc", "not a key");
        render(&commits[0], "").exits(2).says("keys.asc holds no GPG public key");
    }
}

fn cosign(s: &Scenario, words: &str) {
    run(s.program("cosign").env("COSIGN_PASSWORD", "").args(words.split(' '))).ok();
}

/// Makes `keys/NAME.pub` in the repository, and the private key outside it.
pub fn generate_key(s: &Scenario, name: &str) {
    cosign(s, &format!("generate-key-pair --output-key-prefix ../{name}"));
    s.write(&format!("keys/{name}.pub"), fs::read(s.dir.join(format!("{name}.pub"))).unwrap());
}

/// `is_bundle` chooses cosign 3's format over that of cosign 2.
pub fn sign(s: &Scenario, key: &str, reference: &str, is_bundle: bool) {
    let offline = "--yes --use-signing-config=false --tlog-upload=false --allow-http-registry";
    cosign(s, &format!("sign {offline} --new-bundle-format={is_bundle} --key ../{key}.key {reference}"));
}

// These run on the lab's network, as cosign would otherwise ask the public Sigstore for its roots.
#[test]
fn a_pin_is_made_only_for_what_the_key_has_signed() {
    let s = Scenario::new("signed-pin");
    let (writer, tokens) = (Registry::start(&s, None), TokenRegistry::start(&s));
    let host = &tokens.registry.host;
    s.write("../secret", "quiet-otter");
    s.write("../home/.docker/config.json", json!({"auths": {host: {"auth": base64_of("ci:quiet-otter")}}}).to_string());
    for name in ["publisher", "stranger"] {
        generate_key(&s, name);
    }
    writer.push_archive("web", "1", &[("a.yaml", &manifest("web", "one"))]);
    writer.push_demo_chart("1.0.0");
    let write_specs = |verify: &str| {
        s.write_spec("web", &format!("sources: [{{oci: '{host}/web:1', verify: {verify}}}]"));
        s.write_spec("chart", &format!("sources: [{{chart: 'oci://{host}/charts/demo', verify: {verify}}}]"));
    };
    write_specs("{key: keys/publisher.pub}");
    sign(&s, "stranger", &format!("{}/web:1", writer.host), false);
    s.trueup("lock").exits(1).says("/web@sha256:").says("/charts/demo@sha256:").says("is not verified");
    s.check_fault("web", "NotPinned");

    sign(&s, "publisher", &format!("{}/web:1", writer.host), false);
    sign(&s, "publisher", &format!("{}/charts/demo:1.0.0", writer.host), true);
    s.trueup("lock").ok();
    let digest = writer.push_archive("web", "1", &[("a.yaml", &manifest("web", "one"))]);
    let source = format!("{{oci: '{host}/web@{digest}', verify: {{key: keys/publisher.pub}}}}");
    s.write_spec("twice", &format!("namespace: other\nsources: [{source}, {{oci: '{host}/web@{digest}'}}]"));
    s.trueup("lock").ok();
    let without_cosign = s.path_with_script("cosign", "exit 1");
    let rendered = run(s.command("render -o json").env("PATH", without_cosign)).ok();
    assert_eq!(rendered.keys(), ["chart-demo=1.0.0", "web=one", "web=one"]);

    let (locked, unsigned) = (s.lock_text(), writer.push_archive("web", "1", &[("a.yaml", &manifest("web", "two"))]));
    s.trueup("update").exits(1).says("is not verified");
    assert_eq!(s.lock_text(), locked);
    let signed = locked.lines().filter_map(|line| line.split_once("digest: ")).next_back().unwrap().1;
    let (before, after) = locked.rsplit_once(signed).unwrap();
    s.write("trueup.lock", format!("{before}{unsigned}{after}"));
    s.check_fault("web", "NotVerified");

    s.write("trueup.lock", &locked);
    write_specs("{key: keys/stranger.pub}");
    s.check_fault("chart", "NotVerified");
    s.write_spec("web", &format!("sources: [{{oci: '{host}/web@{unsigned}', verify: {{key: keys/publisher.pub}}}}]"));
    s.check_fault("web", "NotVerified");
}

#[test]
fn a_followed_artifact_moves_only_once_it_is_signed() {
    let s = Scenario::new("signed-follow");
    let registry = Registry::start(&s, None);
    let reference = format!("{}/web:stable", registry.host);
    let push = |value: &str| registry.push_archive("web", "stable", &[("a.yaml", &manifest("web", value))]);
    generate_key(&s, "publisher");
    push("one");
    sign(&s, "publisher", &reference, true);
    s.write_spec(
        "web",
        &format!("sources: [{{oci: '{reference}', follow: true, verify: {{key: keys/publisher.pub}}}}]"),
    );
    let commit = s.commit();
    let _daemon = s.daemon();
    s.await_healthy(&commit);

    let unsigned = push("two");
    s.await_verdict("web", "Blocked/NotVerified").tells("web", &unsigned);
    s.kubectl("delete configmap web");
    until("what runs is repaired", || s.live_key("web") == "one");
    sign(&s, "publisher", &reference, true);
    until("the signed artifact is live", || s.live_key("web") == "two");
}
