use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::manifest::Json;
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

/// The percentages of unhealthy objects called Healthy, and of Healthy ones recognised.
fn score(name: &str, cases: &[Value], judge: impl Fn(&Value) -> Verdict) -> (f64, f64) {
    let (mut wrong, mut silent, mut unhealthy, mut recognised, mut healthy) = (0, 0, 0, 0, 0);
    for case in cases {
        let health = judge(&case["object"]).health;
        let is_healthy = case["expect"] == "Healthy";
        if is_healthy != (health == Health::Healthy) && std::env::var_os("TRUEUP_SHOW_MISSES").is_some() {
            println!(
                "{name}: {} is {}, not {health:?}: {}",
                case["file"],
                case["expect"],
                judge(&case["object"]).message
            );
        }
        if is_healthy {
            healthy += 1;
            recognised += u32::from(health == Health::Healthy);
        } else {
            unhealthy += 1;
            wrong += u32::from(health == Health::Healthy);
            silent += u32::from(health == Health::Unknown);
        }
    }
    println!(
        "{name}: of {unhealthy} unhealthy, {wrong} Healthy and {silent} Unknown; of {healthy} Healthy, {recognised} recognised"
    );
    (100.0 * f64::from(wrong) / f64::from(unhealthy), 100.0 * f64::from(recognised) / f64::from(healthy))
}

#[test]
#[ignore = "needs TRUEUP_DATA"]
fn labelled_objects_are_judged_within_the_targets() {
    let text = std::fs::read_to_string(std::env::var("TRUEUP_DATA").unwrap() + "/health/cases.jsonl").unwrap();
    let cases = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let cases: Vec<Value> =
        cases.filter(|case| ["Healthy", "Progressing", "Degraded"].contains(&case.text("/expect"))).collect();
    let all = score("all rules", &cases, |object| judge(object, None, StatusHint::Unlikely));
    let custom: Vec<Value> = cases.into_iter().filter(|case| !is_builtin(&GroupKind::of(&case["object"]))).collect();
    let general = score("general rule", &custom, |object| general::judge(object, StatusHint::Unlikely));
    assert!(all.0 <= 2.0 && all.1 >= 90.0, "{all:?}");
    assert!(general.0 <= 6.0 && general.1 >= 75.0, "{general:?}");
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
