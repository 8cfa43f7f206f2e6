use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::status::{Health, Reason};

fn health(object: Value) -> Health {
    judge(&object, None, StatusHint::Unlikely).health
}

fn widget(status: Value) -> Value {
    json!({"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"generation": 2}, "status": status})
}

#[test]
fn every_builtin_rule_compiles() {
    assert!(rules::BUILTIN_RULES.len() > 10);
    for (_, source) in rules::BUILTIN_RULES.iter().flat_map(|rule| rule.sources()) {
        assert!(HealthRule::compile(source).is_ok(), "{source}");
    }
}

#[test]
fn a_bad_or_stale_sign_outweighs_a_good_one() {
    let ready = json!({"type": "Ready", "status": "True"});
    for (status, expected) in [
        (json!({"conditions": [ready]}), Health::Healthy),
        (json!({"conditions": [ready], "observedGeneration": 1}), Health::Progressing),
        (json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}), Health::Progressing),
        (json!({"conditions": [ready, {"type": "Degraded", "status": "True"}]}), Health::Failed),
        (json!({"conditions": [ready], "replicas": 3, "readyReplicas": 2}), Health::Progressing),
        (json!({"phase": "NotReady"}), Health::Progressing),
        (json!({"phase": "Running"}), Health::Healthy),
        (json!({"phase": "Running", "ready": "0/3"}), Health::Progressing),
        (json!({"phase": "Disconnected"}), Health::Failed),
        (
            json!({"conditions": [{"type": "Synced", "status": "True"}, {"type": "DatabaseReady", "status": "False"}]}),
            Health::Progressing,
        ),
        (json!({"colour": "blue"}), Health::Unknown),
        (Value::Null, Health::Unknown),
    ] {
        assert_eq!(health(widget(status.clone())), expected, "{status}");
    }
    let mut paused = widget(json!({"conditions": [{"type": "Ready", "status": "False", "reason": "InstallFailed"}]}));
    paused["spec"] = json!({"suspend": true});
    assert_eq!(health(paused), Health::Failed);
    assert_eq!(judge(&widget(Value::Null), None, StatusHint::Expected).health, Health::Progressing);
}

#[test]
fn a_container_between_crashes_has_not_recovered_until_it_outlives_its_last_run() {
    let exit = json!({"exitCode": 1, "startedAt": "2030-01-01T00:00:00Z", "finishedAt": "2030-01-01T00:00:20Z"});
    let status = json!({"name": "main", "ready": true, "restartCount": 3, "lastState": {"terminated": exit},
                        "state": {"running": {"startedAt": "2030-01-01T00:01:00Z"}}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": "1"}, "status": {"containerStatuses": [status]},
                     "spec": {"restartPolicy": "Always", "containers": [{"name": "main"}]}});
    let evidence = Evidence { object: pod.clone(), pods: vec![pod], ..Evidence::default() };
    let at = |time: &str| diagnose(&evidence, Duration::from_secs(5), time.parse::<Timestamp>().unwrap());
    assert!(
        matches!(at("2030-01-01T00:01:15Z"), Finding::Trouble(trouble) if trouble.problem.reason == Reason::CrashLoop)
    );
    assert!(matches!(at("2030-01-01T00:01:45Z"), Finding::Clear { .. }));
}

#[test]
fn a_deployments_status_rules_out_a_crash_loop_only_if_it_can_spare_no_pod() {
    for (replicas, surge, is_steady) in [(3, json!("25%"), true), (4, json!("25%"), false), (1, json!(0), false)] {
        let available = json!({"type": "Available", "status": "True", "lastUpdateTime": "2030-01-01T00:00:00Z"});
        let strategy = json!({"rollingUpdate": {"maxUnavailable": "25%", "maxSurge": surge}});
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "status": {"conditions": [available]},
                                "spec": {"replicas": replicas, "strategy": strategy}});
        let pods = judge(&deployment, None, StatusHint::Unlikely).pods.unwrap();
        assert_eq!(pods.steady_since.is_some(), is_steady, "{deployment}");
    }
}
