//! Custom resources under a real operator process that is slow, silent, stale or wrong.

use crate::support::fixtures::*;
use crate::support::shapes::{await_field, converge, with, write_settings};
use crate::support::*;

fn group(s: &Scenario) -> String {
    format!("{}.example.test", s.ns)
}

fn resource(s: &Scenario) -> String {
    format!("widgets.{}", group(s))
}

/// The CRD allows a status, and says no more.
fn start_operator(s: &Scenario) -> Background {
    let crd = with(widget_crd(&group(s)), "/spec/versions/0/subresources/status", json!({}));
    s.by_hand("create", &[namespace(&s.ns), crd]);
    until("the kind is served", || s.try_kubectl(&["get", &resource(s)]).code == 0);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/widget_operator.py");
    let mut command = s.program("python3");
    s.background(command.args([script, &resource(s), &s.ns]).env("KUBECONFIG", s.lab().dir.join("admin.conf")))
}

fn behaving(s: &Scenario, name: &str, behaviour: &str) -> Value {
    with(widget(&group(s), name), "/spec/behaviour", behaviour)
}

fn commit_widget(s: &Scenario, name: &str, behaviour: &str) {
    s.app("web", &[behaving(s, name, behaviour)]);
    s.commit();
}

#[test]
fn a_replacement_that_fails_slowly_prunes_nothing_starts_nothing_and_is_rolled_back() {
    let s = Scenario::new("slow-operator");
    let _operator = start_operator(&s);
    s.write_spec("web", "{onFailure: rollback, timeout: 10s}");
    commit_widget(&s, "old", "works");
    assert_eq!(s.sync().all_healthy().app("web")["unverified"], 0);
    let old = s.uid(&format!("{}/old", resource(&s)));

    write_settings(&s, "after", "x");
    s.write_spec("after", "needs: [web]");
    commit_widget(&s, "new", "slowly-fails");
    s.sync_with("").has("web", "RolledBack/NotReady").tells("web", "the widget broke");
    assert_eq!(s.uid(&format!("{}/old", resource(&s))), old);
    assert!(!s.exists("configmap/after"));
}

#[test]
fn a_status_that_is_stale_wrong_or_from_before_the_change_is_not_health() {
    let s = Scenario::new("odd-operator");
    let _operator = start_operator(&s);
    s.write_spec("web", "settle: 8s");
    commit_widget(&s, "one", "undated");
    s.sync().all_healthy();
    let _daemon = s.daemon();
    for (behaviour, words) in
        [("slowly-fails-undated", "the widget broke"), ("stale", "has not seen"), ("wrong", "readyReplicas is 0 of 2")]
    {
        commit_widget(&s, "one", behaviour);
        let commit = s.git("rev-parse HEAD");
        s.await_status(behaviour, |report| {
            let is_applied = report.app("web")["revision"] == commit;
            assert!(!is_applied || report.verdict("web") != "Healthy", "{}", report.run.text());
            is_applied && report.story("web").contains(words)
        });
    }
}

#[test]
fn a_silent_kind_is_waited_for_once_and_again_when_someone_elses_object_has_a_status() {
    let s = Scenario::new("silent-operator");
    let _operator = start_operator(&s);
    commit_widget(&s, "first", "silent");
    let daemon = s.daemon();
    s.await_status("it waits", |report| report.story("web").contains("may yet be given a status"));
    let report = s.await_verdict("web", "Healthy");
    assert_eq!(report.app("web")["unverified"], 1);
    assert!(s.trueup("status").stdout.contains("1 unverified"));
    daemon.stop();

    commit_widget(&s, "second", "silent");
    let daemon = s.daemon();
    let commit = s.git("rev-parse HEAD");
    s.await_status("it is Healthy at once", |report| {
        assert!(!report.story("web").contains("may yet"), "{}", report.run.text());
        report.app("web")["revision"] == commit && report.verdict("web") == "Healthy"
    });
    daemon.stop();

    s.by_hand("create", &[behaving(&s, "foreign", "works")]);
    until("it has a status", || s.get(&format!("{}/foreign", resource(&s)))["status"].is_object());
    commit_widget(&s, "third", "silent");
    s.sync_with("--timeout 3s").has("web", "Degraded/NotReady").tells("web", "no controller has written its status");
    assert!(s.exists(&format!("{}/second", resource(&s))));
}

#[test]
fn the_wait_for_a_first_status_begins_once_the_rest_of_the_app_is_well() {
    let s = Scenario::new("late-operator");
    let _operator = start_operator(&s);
    s.app("web", &[behaving(&s, "first", "silent"), with(deployment("operator", ""), "/spec/minReadySeconds", 30)]);
    s.commit();
    let _daemon = s.daemon();
    await_field(&s, "deployment/operator", "/status/availableReplicas", 1);
    s.await_status("it still waits", |report| {
        assert_ne!(report.verdict("web"), "Healthy");
        report.app("web")["message"] == "it may yet be given a status"
    });
}

#[test]
fn the_wait_for_a_silent_kind_ends_with_a_short_timeout_and_never_degrades() {
    let s = Scenario::new("silent-timeout");
    let _operator = start_operator(&s);
    s.write_spec("web", "{onFailure: rollback, timeout: 5s}");
    write_settings(&s, "web", "x");
    converge(&s);
    commit_widget(&s, "first", "silent");
    assert_eq!(s.sync_with("").all_healthy().app("web")["unverified"], 1);
}
