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
fn statuses_of_unusual_shapes_are_read() {
    let condition = |name: &str, status: &str, reason: &str| json!({"type": name, "status": status, "reason": reason});
    let ready = condition("Ready", "True", "");
    for (status, expected) in [
        (json!({"cluster": {"status": "ONLINE"}}), Health::Healthy),
        (json!({"cluster": {"status": "ONLINE_PARTIAL"}}), Health::Progressing),
        (json!({"zones": {"east": {"state": "Accepted"}, "west": {"state": "Rejected"}}}), Health::Failed),
        (json!({"phase": "Ready", "ceph": {"health": "HEALTH_WARN"}}), Health::Progressing),
        (json!({"state": "Attaching"}), Health::Progressing),
        (json!({"state": "OutOfSync"}), Health::Progressing),
        (json!({"state": "UpgradingComplete"}), Health::Healthy),
        (json!({"valid": false}), Health::Progressing),
        (json!({"created": true, "byPod": [{"errors": [{"message": "bad rule"}]}]}), Health::Failed),
        (json!({"created": true, "byPod": [{"errors": []}]}), Health::Healthy),
        (json!({"message": "Decryption error"}), Health::Failed),
        (json!({"phase": "Running", "message": "the last backup failed"}), Health::Healthy),
        (json!({"phase": "Running", "racks": [{"members": 3, "readyMembers": 2}]}), Health::Progressing),
        (json!({"desiredWorkers": 2, "readyWorkers": 2}), Health::Healthy),
        (json!({"totalAddresses": 250, "availableAddresses": 3}), Health::Unknown),
        (json!({"conditions": [condition("PoolConflict", "True", "")]}), Health::Failed),
        (json!({"conditions": [condition("Degraded", "False", "")]}), Health::Healthy),
        (json!({"conditions": [ready, condition("DeadLetterSinkResolved", "True", "")]}), Health::Healthy),
        (json!({"statusConditions": {"conditions": [condition("Ready", "False", "")]}}), Health::Progressing),
        (json!({"conditions": {"Ready": {"status": "False", "reason": "SetupFailed"}}}), Health::Failed),
        (json!({"components": {"api": "Running", "db": "Failed"}}), Health::Failed),
        (json!({"state": "RUNNING", "operationStatus": "NO_OPERATION"}), Health::Healthy),
        (json!({"phase": "Ready", "lastSyncGeneration": 1}), Health::Progressing),
        (json!({"conditions": [condition("Launched", "False", "")]}), Health::Progressing),
        (json!({"conditions": [condition("Completed", "True", "Failed")]}), Health::Failed),
        (json!({"conditions": [ready, condition("Updated", "Unknown", "Waiting")]}), Health::Progressing),
        (json!({"conditions": [ready, condition("LicenseValid", "False", "NotPresent")]}), Health::Healthy),
    ] {
        assert_eq!(health(widget(status.clone())), expected, "{status}");
    }
    let run =
        |phase: &str| json!({"apiVersion": "example.test/v1", "kind": "WidgetBackup", "status": {"phase": phase}});
    assert_eq!([health(run("Running")), health(run("Completed"))], [Health::Progressing, Health::Healthy]);
}

#[test]
fn well_known_kinds_are_not_failed_while_they_start_nor_healthy_while_they_roll() {
    let object = |api_version: &str, kind: &str, mut status: Value, conditions: &[[&str; 4]]| {
        let condition = |[name, status, reason, message]: &[&str; 4]| json!({"type": name, "status": status, "reason": reason, "message": message});
        status["conditions"] = conditions.iter().map(condition).collect();
        judge(
            &json!({"apiVersion": api_version, "kind": kind, "spec": {"replicas": 3}, "status": status}),
            None,
            StatusHint::Unlikely,
        )
    };
    let (cluster_api, available) = ("cluster.x-k8s.io/v1beta2", ["Available", "True", "", ""]);
    let machines = |up_to_date: u32| json!({"phase": "Running", "readyReplicas": 3, "upToDateReplicas": up_to_date});
    let check = |allowed: &str| {
        let counts = json!({"expectedMachines": 3, "currentHealthy": 1});
        object(cluster_api, "MachineHealthCheck", counts, &[["RemediationAllowed", allowed, "", ""]])
    };
    let package = |message: &str| {
        let conditions = [["Installed", "True", "", ""], ["Healthy", "False", "UnhealthyPackageRevision", message]];
        object("pkg.crossplane.io/v1", "Provider", json!({}), &conditions)
    };
    let certificate = |status: Value, issuing: &str| {
        let conditions =
            [["Ready", "False", "DoesNotExist", ""], ["Issuing", issuing, "Failed", "the order was refused"]];
        object("cert-manager.io/v1", "Certificate", status, &conditions)
    };
    let has_failed = json!({"lastFailureTime": "2030-01-01T00:00:00Z"});
    for (verdict, expected) in [
        (object(cluster_api, "MachineDeployment", machines(1), &[available]), Health::Progressing),
        (
            object(cluster_api, "MachinePool", machines(3), &[available, ["RollingOut", "True", "", ""]]),
            Health::Progressing,
        ),
        (
            object(cluster_api, "MachineDeployment", machines(3), &[available, ["RollingOut", "False", "", ""]]),
            Health::Healthy,
        ),
        (
            object(
                cluster_api,
                "Cluster",
                json!({"phase": "Provisioned"}),
                &[available, ["RollingOut", "True", "", ""]],
            ),
            Health::Progressing,
        ),
        (check("True"), Health::Progressing),
        (check("False"), Health::Failed),
        (package(r#"Package revision health is "Unknown""#), Health::Progressing),
        (
            package(r#"Package revision health is "False": Deployment does not have minimum availability."#),
            Health::Progressing,
        ),
        (package(r#"Package revision health is "False""#), Health::Failed),
        (certificate(has_failed.clone(), "True"), Health::Progressing),
        (certificate(has_failed.clone(), "False"), Health::Failed),
    ] {
        assert_eq!(verdict.health, expected, "{}", verdict.message);
    }
    assert!(certificate(has_failed, "False").message.contains("the order was refused"));
}

#[test]
fn a_status_for_each_consumer_promises_none_to_other_objects() {
    let accepted = json!({"conditions": [{"type": "Accepted", "status": "True"}]});
    assert!(speaks_for_its_kind(&widget(accepted.clone())));
    assert!(!speaks_for_its_kind(&widget(json!({"bindings": [accepted]}))));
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
