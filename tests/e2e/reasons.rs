//! Each reason for not being Healthy, from a real failure.

use crate::support::fixtures::*;
use crate::support::shapes::{await_field, claim, converge, opaque_secret, report_ready, with, write_status};
use crate::support::*;

const KINDS: [&str; 5] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"];
/// The kinds that restart a container. A Job fails instead.
const SERVERS: [&str; 4] = ["Deployment", "StatefulSet", "DaemonSet", "Pod"];
/// The kinds whose pods a controller creates.
const CONTROLLERS: [&str; 4] = ["Deployment", "StatefulSet", "DaemonSet", "Job"];

/// Apps that are each meant to fail in a known way, under one daemon.
struct Ward {
    s: Scenario,
    /// App, kind, reason, and words that explain it.
    expected: Vec<[String; 4]>,
}

impl Ward {
    fn new(name: &str) -> Self {
        Self { s: Scenario::new(name), expected: Vec::new() }
    }

    /// Adds an app called `PREFIX-KIND` for each kind.
    fn admit(&mut self, prefix: &str, kinds: &[&str], pod: &Value, reason: &str, words: &str) {
        for kind in kinds {
            let name = format!("{prefix}-{}", kind.to_lowercase());
            self.s.app(&name, &[workload(kind, &name, pod.clone())]);
            self.expected.push([name, (*kind).into(), reason.into(), words.into()]);
        }
    }

    /// For signs that a pod may also show while it starts normally.
    fn shorten_timeout(&self) {
        self.s.write("trueup.yaml", format!("defaults: {{namespace: {}, settle: 1s, timeout: 10s}}\n", self.s.ns));
    }

    /// The default timeout is longer than this waits, so it passes only if diagnosis starts earlier.
    #[track_caller]
    fn await_diagnoses(&self) -> Report {
        self.s.commit();
        let _daemon = self.s.daemon();
        self.s.await_status("every app is diagnosed", |report| {
            self.expected.iter().all(|[name, kind, reason, words]| {
                report.verdict(name) == format!("Degraded/{reason}")
                    && report.app(name)["object"] == format!("{kind}/{}/{name}", self.s.ns)
                    && report.story(name).contains(words.as_str())
            })
        })
    }
}

fn container_with(field: &str, value: impl Into<Value>) -> Value {
    with(pod_spec(""), &format!("/containers/0/{field}"), value)
}

/// Turns the pod's container into an init container called `prepare`.
fn in_init(pod: &Value) -> Value {
    with(pod_spec(""), "/initContainers", json!([with(pod["containers"][0].clone(), "/name", "prepare")]))
}

fn env_from(source: &str, name: &str, key: &str) -> Value {
    json!([{"name": "VALUE", "valueFrom": {source: {"name": name, "key": key}}}])
}

#[test]
fn a_crash_comes_with_the_exit_code_and_the_last_words() {
    let mut ward = Ward::new("reason-crash");
    let pod = pod_spec("echo the schema is too old; exit 3");
    ward.admit("main", &SERVERS, &pod, "CrashLoop", "the schema is too old");
    ward.admit("main", &["Job"], &pod, "JobFailed", "the schema is too old");
    ward.await_diagnoses().tells("main-deployment", "code 3");
}

#[test]
fn a_crash_in_an_init_container_names_it() {
    let mut ward = Ward::new("reason-init");
    let pod = in_init(&pod_spec("echo no such bucket; exit 1"));
    ward.admit("init", &SERVERS, &pod, "CrashLoop", "no such bucket");
    ward.admit("init", &["Job"], &pod, "JobFailed", "no such bucket");
    ward.await_diagnoses().tells("init-deployment", "prepare");
}

#[test]
fn a_container_killed_for_memory_is_told_from_a_crash() {
    let mut ward = Ward::new("reason-memory");
    let pod = with(pod_spec("exec tail /dev/zero"), "/containers/0/resources/limits/memory", "24Mi");
    ward.admit("main", &SERVERS, &pod, "OutOfMemory", "24Mi");
    ward.admit("main", &["Job"], &pod, "JobFailed", "memory");
    ward.admit("init", &["Deployment"], &in_init(&pod), "OutOfMemory", "prepare");
    ward.await_diagnoses();
}

#[test]
fn a_failed_pull_names_the_image_and_outranks_what_follows_from_it() {
    let mut ward = Ward::new("reason-pull");
    let image = "example.test/absent:1";
    let pod = container_with("image", image);
    ward.admit("main", &KINDS, &pod, "ImagePull", image);
    ward.admit("init", &["Deployment"], &in_init(&pod), "ImagePull", image);
    // The first workload lacks a Secret that the unpulled program would have made.
    let consumer = container_with("env", env_from("secretKeyRef", "generated", "key"));
    let objects = [workload("Deployment", "a-consumer", consumer), workload("Deployment", "main-deployment", pod)];
    ward.s.app("main-deployment", &objects);
    ward.await_diagnoses();
}

#[test]
fn an_unschedulable_pod_comes_with_the_schedulers_reason() {
    let mut ward = Ward::new("reason-schedule");
    ward.admit("big", &KINDS, &container_with("resources/requests/cpu", "999"), "Unschedulable", "Insufficient cpu");
    ward.await_diagnoses();
}

#[test]
fn a_failing_probe_comes_with_its_output() {
    let mut ward = Ward::new("reason-probe");
    ward.shorten_timeout();
    let probe = json!({"exec": {"command": ["sh", "-c", "echo database is away; exit 1"]},
                       "periodSeconds": 2, "timeoutSeconds": 10});
    ward.admit("ready", &SERVERS, &container_with("readinessProbe", probe), "ProbeFailing", "database is away");
    ward.await_diagnoses();
}

#[test]
fn a_missing_reference_is_named() {
    let mut ward = Ward::new("reason-reference");
    ward.s.by_hand("create", &[namespace("reason-reference"), config_map("present", "one")]);
    let reason = "MissingReference";
    let secret = container_with("env", env_from("secretKeyRef", "absent-secret", "key"));
    ward.admit("secret", &KINDS, &secret, reason, "absent-secret");
    ward.admit("init", &["Deployment"], &in_init(&secret), reason, "absent-secret");
    let key = container_with("env", env_from("configMapKeyRef", "present", "absent-key"));
    ward.admit("key", &["Deployment"], &key, reason, "absent-key");
    let mount = container_with("volumeMounts", json!([{"name": "files", "mountPath": "/files"}]));
    let volume = with(mount, "/volumes", json!([{"name": "files", "configMap": {"name": "absent-map"}}]));
    ward.admit("volume", &["Deployment"], &volume, reason, "absent-map");
    let account = with(pod_spec(""), "/serviceAccountName", "absent-account");
    ward.admit("account", &CONTROLLERS, &account, reason, "absent-account");
    ward.await_diagnoses();
}

#[test]
fn pods_that_a_quota_forbids_name_the_quota() {
    let mut ward = Ward::new("reason-quota");
    ward.s.kubectl("create namespace reason-quota");
    ward.s.kubectl("create quota no-pods --hard pods=0");
    await_field(&ward.s, "quota/no-pods", "/status/hard/pods", "0");
    ward.admit("over", &CONTROLLERS, &pod_spec(""), "PodsNotCreated", "no-pods");
    ward.await_diagnoses();
}

#[test]
fn pods_that_admission_forbids_name_the_rule() {
    let mut ward = Ward::new("reason-admission");
    ward.s.kubectl("create namespace reason-admission");
    ward.s.kubectl("label namespace reason-admission pod-security.kubernetes.io/enforce=restricted");
    ward.admit("root", &CONTROLLERS, &pod_spec(""), "PodsNotCreated", "PodSecurity");
    ward.await_diagnoses();
}

#[test]
fn a_pod_that_awaits_a_volume_names_the_claim() {
    let mut ward = Ward::new("reason-volume");
    ward.shorten_timeout();
    ward.s.by_hand("create", &[namespace("reason-volume"), claim("ledger", "absent-class")]);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "ledger"}}]);
    ward.admit("user", &KINDS, &with(pod_spec(""), "/volumes", volumes), "VolumePending", "ledger");
    ward.s.app("unbound", &[claim("unbound", "absent-class")]);
    ward.expected.push(["unbound", "PersistentVolumeClaim", "VolumePending", "absent-class"].map(String::from));
    ward.await_diagnoses();
}

#[test]
fn a_pod_that_dies_before_it_has_settled_is_never_healthy() {
    let s = Scenario::new("settle");
    s.app("web", &[deployment("web", "sleep 3; exit 1")]);
    s.write("apps/web.yaml", "settle: 60s\n");
    s.commit();
    let _daemon = s.daemon();
    s.await_status("the crash is seen", |report| {
        assert_ne!(report.verdict("web"), "Healthy");
        report.verdict("web") == "Degraded/CrashLoop"
    });
    assert_eq!(s.trueup("history web -o json").json(), json!([]));
}

/// The app `web`, which is ready unless its pod holds `/tmp/broken`.
fn breakable(name: &str) -> Scenario {
    let s = Scenario::new(name);
    let probe = json!({"exec": {"command": ["test", "!", "-e", "/tmp/broken"]},
                       "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1});
    s.app("web", &[workload("Deployment", "web", container_with("readinessProbe", probe))]);
    s.write("apps/web.yaml", "timeout: 10s\n");
    s
}

#[test]
fn an_app_that_breaks_after_converging_turns_degraded_and_recovers_by_itself() {
    let s = breakable("breaks-later");
    let commit = s.commit();
    let daemon = s.daemon();
    s.await_healthy(&commit);
    s.kubectl("exec deployment/web -- touch /tmp/broken");
    s.await_verdict("web", "Degraded/ProbeFailing");
    daemon.await_log("ProbeFailing");
    s.kubectl("exec deployment/web -- rm /tmp/broken");
    s.await_healthy(&commit);
}

#[test]
fn status_with_no_daemon_never_repeats_a_stale_healthy() {
    let s = breakable("no-stale-healthy");
    converge(&s);
    s.kubectl("exec deployment/web -- touch /tmp/broken");
    await_field(&s, "deployment/web", "/status/readyReplicas", Value::Null);
    s.trueup("status").exits(1);
    s.await_verdict("web", "Degraded/ProbeFailing");

    s.kubectl("exec deployment/web -- rm /tmp/broken");
    s.await_verdict("web", "Healthy");
    s.kubectl("delete deployment/web");
    s.trueup("status").exits(1).says("Deployment no-stale-healthy/web");
}

#[test]
fn evidence_is_bounded_and_free_of_escapes_and_secrets() {
    let s = Scenario::new("evidence");
    let password = "correct-horse-battery";
    // The pause lets the runtime drain the output, whose end it otherwise drops.
    let script = r"seq 20000; head -c 20000 /dev/zero | tr '\0' x; echo
                   printf '\033]0;title\007\033[31mlogin with %s refused\033[0m\n' $VALUE | tee /dev/termination-log
                   sleep 2; exit 1";
    let pod = with(pod_spec(script), "/containers/0/env", env_from("secretKeyRef", "login", "key"));
    s.app("web", &[opaque_secret("login", password), workload("Deployment", "web", pod)]);
    s.commit();
    let daemon = s.daemon();
    let report = s.await_status("the log is shown", |report| report.story("web").contains("login with *** refused"));
    let story = report.story("web");
    assert!(story.len() < 10_000, "{} bytes of evidence", story.len());
    for output in [story, s.trueup("status web").text(), daemon.log()] {
        for unwanted in [password, "\x1b", "\x07", "[31m"] {
            assert!(!output.contains(unwanted), "{unwanted:?} in:\n{output}");
        }
    }
}

fn crd_with_status(group: &str) -> Value {
    with(widget_crd(group), "/spec/versions/0/subresources", json!({"status": {}}))
}

#[test]
fn a_cel_rule_decides_a_custom_resources_health() {
    let s = Scenario::new("cel-rule");
    let (group, thing) = ("cel-rule.example.test", "widgets.cel-rule.example.test/thing");
    s.app("shop", &[crd_with_status(group), widget(group, "thing")]);
    let rule = json!({"kind": format!("Widget.{group}"),
                      "healthy": "self.status.mood == 'calm'", "failed": "self.status.mood == 'cross'"});
    s.write("apps/shop.yaml", json!({"health": [rule]}).to_string());
    s.app("typo", &[config_map("typo", "one")]);
    s.write("apps/typo.yaml", json!({"health": [with(rule, "/healthy", "self.status.mood ==")]}).to_string());
    s.commit();
    let _daemon = s.daemon();
    s.await_verdict("typo", "Blocked/InvalidSpec").tells("typo", "apps/typo.yaml");
    until("the Widget exists", || s.try_kubectl(&["get", thing]).code == 0);
    s.await_verdict("shop", "Progressing/NotReady");

    // The rule outranks a Ready condition.
    report_ready(&s, thing, "True", json!(1));
    s.status().has("shop", "Progressing/NotReady");
    write_status(&s, thing, json!({"mood": "cross"}));
    s.await_verdict("shop", "Degraded/NotReady").tells("shop", "Widget/cel-rule/thing");
    write_status(&s, thing, json!({"mood": "calm"}));
    s.await_verdict("shop", "Healthy");
}

#[test]
fn a_custom_resources_crd_tells_whether_a_status_is_worth_waiting_for() {
    let s = Scenario::new("general-signals");
    let (shown, silent) = ("shown.general-signals.example.test", "silent.general-signals.example.test");
    let thing = &format!("widgets.{shown}/thing");
    let column = json!([{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[0].status"}]);
    let crd = with(crd_with_status(shown), "/spec/versions/0/additionalPrinterColumns", column);
    s.app("shown", &[crd.clone(), widget(shown, "thing")]);
    s.app("silent", &[crd_with_status(silent), widget(silent, "unseen")]);
    s.commit();
    let _daemon = s.daemon();
    s.await_verdict("silent", "Healthy").tells("silent", "unseen");
    until("the Widget exists", || s.try_kubectl(&["get", thing]).code == 0);
    s.await_verdict("shown", "Progressing/NotReady");
    report_ready(&s, thing, "True", json!(1));
    s.await_verdict("shown", "Healthy");

    s.app("shown", &[crd, with(widget(shown, "thing"), "/spec/size", 2)]);
    let commit = s.commit();
    await_field(&s, thing, "/spec/size", 2);
    s.status().has("shown", "Progressing/NotReady");
    report_ready(&s, thing, "True", json!(2));
    s.await_healthy(&commit);
}

#[test]
fn status_knows_that_an_app_which_was_healthy_has_been_unready_for_longer_than_its_timeout() {
    let s = Scenario::new("late-on-record");
    let (group, thing) = ("late-on-record.example.test", "widgets.late-on-record.example.test/thing");
    s.app("shop", &[crd_with_status(group), widget(group, "thing")]);
    s.write_spec("shop", "timeout: 2s");
    let commit = s.commit();
    let daemon = s.daemon();
    until("the Widget exists", || s.try_kubectl(&["get", thing]).code == 0);
    report_ready(&s, thing, "True", json!(1));
    s.await_healthy(&commit);

    report_ready(&s, thing, "Unknown", json!(1));
    s.await_verdict("shop", "Degraded/NotReady").tells("shop", "its timeout of 2s has passed");
    daemon.stop();
    s.status().has("shop", "Degraded/NotReady");

    // The next trouble gets a timeout of its own.
    report_ready(&s, thing, "True", json!(1));
    s.sync().all_healthy();
    report_ready(&s, thing, "Unknown", json!(1));
    s.status().has("shop", "Progressing/NotReady");
}

#[test]
fn a_pod_that_passes_its_probe_between_crashes_is_not_healthy() {
    let s = Scenario::new("reason-between");
    let probe = json!({"exec": {"command": ["true"]}, "periodSeconds": 1});
    let pod = with(pod_spec("sleep 12; exit 1"), "/containers/0/readinessProbe", probe);
    for (name, kind) in [("web", "Deployment"), ("db", "StatefulSet")] {
        s.app(name, &[workload(kind, name, pod.clone())]);
    }
    s.commit();
    s.sync_with("--timeout 1s");
    for name in ["web", "db"] {
        until("it has restarted and is ready", || {
            let status = &s.get(&format!("pods -l app={name}"))["items"][0]["status"]["containerStatuses"][0];
            status["ready"] == true && status["restartCount"].as_u64() > Some(0)
        });
        s.status().has(name, "Degraded/CrashLoop");
    }
}

#[test]
fn a_pod_that_only_waits_says_for_what() {
    let mut ward = Ward::new("reason-held-up");
    ward.shorten_timeout();
    let init = with(pod_spec("echo waiting for the database")["containers"][0].clone(), "/name", "prepare");
    ward.admit(
        "init",
        &["Deployment"],
        &with(pod_spec(""), "/initContainers", json!([init])),
        "NotReady",
        "waiting for the database",
    );
    let gated = with(pod_spec(""), "/readinessGates", json!([{"conditionType": "example.test/attached"}]));
    ward.admit("gate", &["Deployment"], &gated, "NotReady", "example.test/attached");
    ward.await_diagnoses();
}

#[test]
fn a_scheduled_run_that_cannot_start_degrades_its_app() {
    let s = Scenario::new("reason-cron");
    let run = with(job("report", "")["spec"].clone(), "/template/spec/containers/0/image", "example.test/absent:1");
    let spec = json!({"schedule": "* * * * *", "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": run}});
    let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": spec});
    s.app("web", std::slice::from_ref(&cron_job));
    s.commit();
    let daemon = s.daemon();
    daemon.await_log("web is Degraded (ImagePull)");
    s.status().has("web", "Degraded/ImagePull").tells("web", "delete the Job");

    // Times in the cluster are whole seconds.
    let started: jiff::Timestamp =
        s.kubectl("get pods -o jsonpath={.items[0].metadata.creationTimestamp}").parse().unwrap();
    until("a second has passed", || jiff::Timestamp::now().as_second() > started.as_second());
    s.app("web", &[with(cron_job, "/spec/jobTemplate/spec/template/spec/containers/0/image", BUSYBOX)]);
    s.await_healthy(&s.commit()).tells("web", "an earlier run is stuck");
    drop(daemon);
    s.kubectl("delete cronjob/report");
}

#[test]
fn a_namespace_that_is_being_deleted_is_the_cause_of_what_is_missing_from_it() {
    let s = Scenario::new("reason-terminating");
    s.app("web", &[config_map("settings", "one")]);
    converge(&s);
    s.by_hand("create", &[with(config_map("stuck", "one"), "/metadata/finalizers", json!(["example.test/hold"]))]);
    s.kubectl("delete namespace reason-terminating --wait=false");
    s.await_verdict("web", "Degraded/MissingReference")
        .tells("web", "Namespace/reason-terminating")
        .tells("web", "finalizers");
    s.trueup("diff").exits(1).says("settings");
    s.kubectl(r#"patch configmap/stuck --type=merge -p {"metadata":{"finalizers":null}}"#);
}
