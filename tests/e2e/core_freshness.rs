//! A report stays true when the cluster goes back in time, a write lands late, or the server keeps failing one.

use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::admission::{Admission, Answer, guarded};
use crate::support::fixtures::*;
use crate::support::serving::Serving;
use crate::support::shapes::{await_field, catch_up, service, setting};
use crate::support::*;

const COMPLAINT: &str = "the policy database is down";

#[test]
fn after_etcd_is_restored_gits_content_is_applied_again_and_drift_is_repaired() {
    let s = Scenario::on("etcd-restore", Lab::start(&["--no-node"]));
    s.app("web", &[config_map("settings", "one")]);
    let first = s.commit();
    let daemon = s.daemon();
    s.await_healthy(&first);
    s.lab().control("snapshot-etcd", &[]);

    // These put the daemon's watches far ahead of any resource version that the restored cluster will soon reach.
    s.by_hand("create", &(0..600).map(|index| config_map(&format!("other-{index}"), "")).collect::<Vec<_>>());
    s.app("web", &[config_map("settings", "two")]);
    let second = s.commit();
    s.await_healthy(&second);
    s.lab().control("restore-etcd", &[]);
    assert!(!s.exists("configmap/other-0"));

    within(Duration::from_secs(60), "git's content is applied again", || setting(&s, "settings") == "two");
    s.await_healthy(&second);
    s.kubectl(r#"patch configmap/settings -p {"data":{"key":"by-hand"}}"#);
    await_field(&s, "configmap/settings", "/data/key", "two");
    daemon.stop();
}

/// Whether the stored inventory of `web` mentions `text`. No command shows an entry whose object does not exist.
fn is_in_inventory(s: &Scenario, text: &str) -> bool {
    let secret = s.get(&format!("secret/app.web -n {}", s.state_ns));
    let packed = BASE64_STANDARD.decode(secret["data"]["record"].as_str().unwrap()).unwrap();
    let mut json = String::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut json).unwrap();
    serde_json::from_str::<Value>(&json).unwrap()["record"]["inventory"].to_string().contains(text)
}

#[test]
fn an_object_that_a_deposed_leader_creates_late_is_pruned_or_listed_as_untracked() {
    let s = Scenario::new("late-write");
    let gate = Gate::default();
    let wait = gate.waiter();
    let _webhook = Admission::start(&s, move |review| {
        if !review.is_dry_run {
            wait();
        }
        Answer::Allow
    });
    s.app("web", &[config_map("settings", "one")]);
    let first = s.commit();
    let leader = s.daemon();
    s.await_healthy(&first);
    let standby = Serving::start(&s, &s.url(), "300ms", "{}");
    standby.await_metric(r#"trueup_cluster_duty{cluster="default",duty="StandingBy"} 1"#);

    s.app("web", &[config_map("settings", "one"), guarded(config_map("latecomer", "one"))]);
    s.commit();
    until("the leader's create waits in the webhook", || gate.arrivals() > 0);
    leader.signal("STOP");
    assert!(is_in_inventory(&s, "latecomer"));
    s.app("web", &[config_map("settings", "two")]);
    let revert = s.commit();
    // The API server gives up on the webhook after 30 seconds, so the Lease is freed rather than waited out.
    let free = json!({"spec": {"holderIdentity": ""}});
    s.kubectl(&format!("patch lease/trueup -n {} --type merge -p {free}", s.state_ns));
    s.await_healthy(&revert);
    until("the record has let the object go", || !is_in_inventory(&s, "latecomer"));

    drop(gate);
    until("the late write lands", || {
        s.requests().iter().any(|it| it.is_write() && it.name == "latecomer" && it.code == 201)
    });
    let object = format!("ConfigMap/{}/latecomer", s.ns);
    let is_accounted_for =
        |report: &Report| report.kept(&object) == Some("Untracked") || !s.exists("configmap/latecomer");
    s.await_status("the object is pruned or listed", is_accounted_for);

    leader.signal("CONT");
    let report = catch_up(&s).has("web", "Healthy");
    assert!(is_accounted_for(&report), "{}", report.run.text());
    assert_eq!(setting(&s, "settings"), "two");
}

/// Has a webhook give `failure` for one new object of a commit. `words` are in the server's message.
fn assert_status_agrees_with_the_daemon(name: &str, failure: Answer, words: &str) {
    let s = Scenario::new(name);
    let answer = Arc::new(Mutex::new(failure));
    let current = answer.clone();
    let _webhook = Admission::start(&s, move |_| *current.lock().unwrap());
    s.write_spec("web", "timeout: 2s");
    s.app("web", &[config_map("settings", "one")]);
    let first = s.commit();
    let serving = Serving::start(&s, &s.url(), "300ms", "{}");
    s.await_healthy(&first);

    s.app("web", &[config_map("settings", "one"), guarded(config_map("added", "one"))]);
    let second = s.commit();
    let served = || serving.api_status("web");
    let has_failed =
        |app: &Value| (app["state"] == "Blocked" || app["state"] == "Degraded") && app.to_string().contains(words);
    eventually("the daemon reports the failure", || {
        if has_failed(&served()) { Ok(()) } else { Err(served().to_string()) }
    });
    let report = s.await_status("status says what the daemon says", |report| {
        let (app, served) = (report.app("web"), served());
        has_failed(app) && (&app["state"], &app["reason"]) == (&served["state"], &served["reason"])
    });
    report.tells("web", words).run.exits(1);

    *answer.lock().unwrap() = Answer::Allow;
    await_field(&s, "configmap/added", "/data/key", "one");
    s.await_healthy(&second);
}

#[test]
fn status_agrees_with_the_daemon_while_a_webhook_refuses_with_an_internal_error() {
    assert_status_agrees_with_the_daemon("webhook-500", Answer::InternalError(COMPLAINT), COMPLAINT);
}

#[test]
fn status_agrees_with_the_daemon_while_a_webhook_answers_with_an_http_error() {
    assert_status_agrees_with_the_daemon("webhook-broken", Answer::Broken, "guard.example.test");
}

/// Commits a Deployment that crashes, beside a Service that passes its dry run and then fails each write.
/// Gives the times of those writes.
fn crash_beside_a_failing_write(s: &Scenario) -> (Admission<'_>, Arc<Mutex<Vec<Instant>>>) {
    let calls = Arc::<Mutex<Vec<Instant>>>::default();
    let log = calls.clone();
    let webhook = Admission::start(s, move |review| {
        if review.is_dry_run {
            return Answer::Allow;
        }
        log.lock().unwrap().push(Instant::now());
        Answer::InternalError(COMPLAINT)
    });
    s.write_spec("web", "timeout: 2s");
    s.app("web", &[deployment("web", "exit 1"), guarded(service("web"))]);
    s.commit();
    (webhook, calls)
}

#[test]
fn a_failing_write_backs_off_although_the_apps_pods_crash() {
    let s = Scenario::new("backoff-crashing");
    let (_webhook, calls) = crash_beside_a_failing_write(&s);
    let _daemon = s.daemon();
    eventually("the pause between writes has grown", || {
        let pauses: Vec<_> = calls.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]).collect();
        // Pauses that double from a fifth of a second get there in seven steps.
        assert!(pauses.len() < 16, "the back-off starts again: {pauses:.1?}");
        if pauses.iter().any(|pause| pause.as_secs() >= 8) { Ok(()) } else { Err(format!("{pauses:.1?}")) }
    });
    assert!(s.requests().iter().any(|it| it.verb == "list" && it.resource == "pods"), "the crash was never diagnosed");
}

#[test]
fn status_knows_that_a_deployment_is_applied_while_another_write_keeps_failing() {
    let s = Scenario::new("backoff-recorded");
    let _webhook = crash_beside_a_failing_write(&s);
    let _daemon = s.daemon();
    until("the Deployment exists", || s.exists("deployment/web"));
    let object = format!("Deployment/{}/web", s.ns);
    eventually("status calls the Deployment applied", || {
        let report = Report::of(s.trueup("status web -o json"));
        let resource = report.app("web")["resources"].as_array().unwrap().iter().find(|it| it["object"] == object);
        let is_applied = resource.is_some_and(|it| !it["message"].to_string().contains("not been applied"));
        if is_applied { Ok(()) } else { Err(report.run.text()) }
    });
    let uid = s.uid("deployment/web");
    until("the record holds the Deployment's UID", || is_in_inventory(&s, &uid));
}
