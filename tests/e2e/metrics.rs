//! /metrics, the probes and the alert rules.

use std::fs::{self, File};
use std::process::Command;

use crate::support::fixtures::{config_map, deployment};
use crate::support::serving::{Serving, get};
use crate::support::upstream::unused_address;
use crate::support::*;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/prometheus");

#[test]
fn the_alert_rules_are_valid_and_pass_their_tests() {
    run(Command::new("promtool").current_dir(RULES).args(["check", "rules", "alerts.yaml"])).ok();
    run(Command::new("promtool").current_dir(RULES).args(["test", "rules", "alerts.test.yaml"])).ok();
}

#[test]
fn the_metrics_follow_commits_and_repairs_and_hold_all_that_the_alerts_read() {
    let s = Scenario::new("metrics-follow");
    s.app("web", &[config_map("settings", "one")]);
    let commit = s.commit();
    let serving = Serving::start(&s, &s.url(), "300ms", "{}");
    s.await_healthy(&commit);
    serving.await_metric(r#"trueup_app_state{cluster="default",app="web",state="Healthy",reason=""} 1"#);

    s.app("other", &[config_map("other", "one")]);
    s.commit();
    serving.await_metric(r#"trueup_apps{cluster="default",state="Healthy"} 2"#);
    until("a commit is timed", || get(&serving.operations, "/metrics").body.contains("push_to_healthy_seconds_count{"));
    s.kubectl("delete configmap/settings --wait=false");
    serving.await_metric(r#"trueup_drift_repairs_total{cluster="default"} 1"#);

    // A gate's metrics have series only while a change waits.
    s.trueup("hold web --for 1h").ok();
    s.app("web", &[config_map("settings", "two")]);
    s.commit();
    s.await_verdict("web", "Held/OnHold");
    s.trueup("approve web").ok();
    until("the approval shows", || get(&serving.operations, "/metrics").body.contains("approved_timestamp_seconds{"));

    let metrics = get(&serving.operations, "/metrics").body;
    let scrape = File::open(s.write("../scrape", &metrics)).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(scrape)).ok();
    let rules = fs::read_to_string(format!("{RULES}/alerts.yaml")).unwrap();
    for name in regex::Regex::new(r"trueup_\w+").unwrap().find_iter(&rules) {
        assert!(metrics.contains(&format!("# TYPE {} ", name.as_str())), "no {} in:\n{metrics}", name.as_str());
    }
}

#[test]
fn a_failing_app_and_a_lost_remote_show_in_the_metrics_and_fail_no_probe() {
    let s = Scenario::new("metrics-failing");
    s.app("web", &[deployment("web", "exit 1")]);
    s.commit();
    let serving = Serving::start(&s, &s.url(), "300ms", "{}");
    serving.await_metric(r#"trueup_app_state{cluster="default",app="web",state="Degraded",reason="CrashLoop"} 1"#);
    fs::rename(s.repo.join(".git"), s.dir.join("away")).unwrap();
    serving.await_metric("trueup_fetch_failing 1");
    assert!(!get(&serving.operations, "/metrics").body.contains("trueup_fetch_failures_total 0\n"));
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(get(&serving.operations, probe).status, 200);
    }
}

#[test]
fn every_query_of_the_dashboard_finds_something_in_a_real_prometheus() {
    let s = Scenario::new("metrics-dashboard");
    s.app("web", &[config_map("web", "one")]);
    let commit = s.commit();
    let serving = Serving::start(&s, &s.url(), "300ms", "{}");
    s.await_healthy(&commit);
    s.app("other", &[config_map("other", "one")]);
    s.await_healthy(&s.commit());
    until("a commit is timed", || get(&serving.operations, "/metrics").body.contains("push_to_healthy_seconds_count{"));
    s.write_spec("web", "gates: {approval: true}");
    s.app("web", &[config_map("web", "two")]);
    s.commit();

    let scrapes = json!({"global": {"scrape_interval": "1s"},
                         "scrape_configs": [{"job_name": "trueup", "static_configs": [{"targets": [serving.operations]}]}]});
    let (address, mut prometheus) = (unused_address(), s.program("prometheus"));
    prometheus.arg(format!("--config.file={}", s.write("../prometheus.yaml", scrapes.to_string()).display()));
    prometheus.args([
        format!("--storage.tsdb.path={}", s.dir.join("tsdb").display()),
        format!("--web.listen-address={address}"),
    ]);
    let _prometheus = s.background(&mut prometheus);
    let dashboard: Value = serde_json::from_str(include_str!("../../deploy/grafana/trueup.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for query in targets.map(|target| target["expr"].as_str().unwrap().replace("$cluster", "default")) {
        eventually(&query, || {
            let found = run(s.program("promtool").args(["query", "instant", &format!("http://{address}"), &query]));
            if found.stdout.contains("=>") { Ok(()) } else { Err(found.text()) }
        });
    }
}
