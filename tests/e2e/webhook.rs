//! POST /webhook: who is let in, and what a delivery causes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::Engine;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::support::fixtures::config_map;
use crate::support::serving::{Serving, exchange, get, post};
use crate::support::upstream::base64_of;
use crate::support::*;

const BODY: &str = r#"{"ref":"refs/heads/main"}"#;

/// A daemon that would not fetch again by itself within any test.
fn waiting_for_pushes(name: &str) -> (Scenario, Serving) {
    let s = Scenario::new(name);
    s.app("web", &[config_map("settings", "first")]);
    let commit = s.commit();
    s.write("../secret", "right\n");
    let serving = Serving::start(&s, &s.url(), "1h", "webhookSecretFile: secret");
    s.await_healthy(&commit);
    (s, serving)
}

fn sign(secret: &str, text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

/// The header by which GitHub, Gitea, Forgejo, Bitbucket, GitLab and Azure DevOps each prove a delivery.
fn proofs(secret: &str) -> [String; 6] {
    let signature = hex::encode(sign(secret, BODY));
    [
        format!("X-Hub-Signature-256: sha256={signature}"),
        format!("X-Gitea-Signature: {signature}"),
        format!("X-Forgejo-Signature: {signature}"),
        format!("X-Hub-Signature: sha256={signature}"),
        format!("X-Gitlab-Token: {secret}"),
        format!("Authorization: Basic {}", upstream::base64_of(&format!("anyone:{secret}"))),
    ]
}

fn deliver(serving: &Serving, headers: &[String]) -> u16 {
    post(&serving.operations, "/webhook", headers, BODY).status
}

#[test]
fn a_delivery_from_each_forge_brings_the_new_commit() {
    let (s, serving) = waiting_for_pushes("hook-forges");
    for (number, proof) in proofs("right").into_iter().enumerate() {
        let value = format!("push-{number}");
        s.app("web", &[config_map("settings", &value)]);
        s.commit();
        assert_eq!(deliver(&serving, &[proof]), 202);
        until("the commit is live", || s.live_key("settings") == value);
    }
}

#[test]
fn a_delivery_without_the_secret_is_refused_and_a_rotated_secret_counts_at_once() {
    let (s, serving) = waiting_for_pushes("hook-refused");
    assert_eq!(deliver(&serving, &[]), 401);
    for proof in proofs("next") {
        assert_eq!(deliver(&serving, &[proof]), 401);
    }
    assert_eq!(post(&serving.operations, "/webhook", &proofs("right")[..1], "another body").status, 401);
    assert_eq!(get(&serving.operations, "/webhook").status, 405);
    serving.await_metric(r#"trueup_webhook_deliveries_total{outcome="refused"} 8"#);

    s.write("../secret", "next\n");
    assert_eq!(deliver(&serving, &proofs("right")[..1]), 401);
    assert_eq!(deliver(&serving, &proofs("next")[..1]), 202);
    s.write("../secret", "\n");
    assert_eq!(deliver(&serving, &proofs("")[..1]), 503);
}

#[test]
fn a_timestamped_delivery_is_good_only_while_it_is_fresh() {
    let (s, serving) = waiting_for_pushes("hook-timestamped");
    s.write("../secret", format!("whsec_{}", base64_of("key")));
    for (age, status) in [(0, 202), (3600, 401)] {
        let sent = jiff::Timestamp::now().as_second() - age;
        let signature = base64::engine::general_purpose::STANDARD.encode(sign("key", &format!("one.{sent}.{BODY}")));
        let headers = [
            "webhook-id: one".to_owned(),
            format!("webhook-timestamp: {sent}"),
            format!("webhook-signature: v1,{signature}"),
        ];
        assert_eq!(deliver(&serving, &headers), status);
    }
}

#[test]
fn large_bodies_and_slow_clients_are_cut_off_and_keep_nobody_out() {
    let (_s, serving) = waiting_for_pushes("hook-bounds");
    let address = &serving.operations;
    let large = "POST /webhook HTTP/1.1\r\nHost: localhost\r\nContent-Length: 30000000\r\n\r\n";
    assert_eq!(exchange(address, large).status, 413);

    let _idle: Vec<_> = (0..200).map(|_| TcpStream::connect(address).unwrap()).collect();
    let mut slow = TcpStream::connect(address).unwrap();
    slow.write_all(b"POST /webhook HTTP/1.1\r\n").unwrap();
    assert_eq!(get(address, "/healthz").status, 200);
    assert_eq!(deliver(&serving, &proofs("right")[..1]), 202);
    slow.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    slow.read_to_end(&mut Vec::new()).expect("the server hangs up");
}

#[test]
fn with_no_secret_configured_there_is_no_webhook() {
    let s = Scenario::new("hook-absent");
    s.commit();
    let serving = Serving::start(&s, &s.url(), "1h", "{}");
    assert_eq!(deliver(&serving, &proofs("")[..1]), 404);
}
