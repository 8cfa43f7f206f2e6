//! Manifests and steps for tests of health, and of sharing a cluster with other writers.

use super::fixtures::{config_map, deployment};
use super::{Report, Scenario, Value, eventually, json, until};

pub const TEMPLATE: &str = "/spec/template/spec";

/// Sets the field at a JSON pointer, making the maps that lead to it.
pub fn with(mut object: Value, pointer: &str, value: impl Into<Value>) -> Value {
    let mut field = &mut object;
    for step in pointer.split('/').skip(1) {
        field = match step.parse::<usize>() {
            Ok(index) => &mut field[index],
            Err(_) => &mut field[step.replace("~1", "/")],
        };
    }
    *field = value.into();
    object
}

/// A Deployment that wants no pods.
pub fn idle_deployment(name: &str) -> Value {
    with(deployment(name, ""), "/spec/replicas", 0)
}

pub fn opaque_secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"key": value}})
}

pub fn service(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}})
}

pub fn claim(name: &str, class: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
           "spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"],
                    "resources": {"requests": {"storage": "1Mi"}}}})
}

/// An APIService for `group` whose Service does not exist. It spoils discovery for the whole cluster.
pub fn dead_api_service(group: &str) -> Value {
    json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1.{group}")},
           "spec": {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
                    "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "absent"}}})
}

/// Has Helm treat `object` as a hook for `events`.
pub fn hook(object: Value, events: &str) -> Value {
    with(object, "/metadata/annotations/helm.sh~1hook", events)
}

/// `marks` are annotations, as `KEY=VALUE` with spaces between them.
pub fn marked(object: Value, marks: &str) -> Value {
    let marks = marks.split_whitespace().map(|mark| mark.split_once('=').unwrap());
    marks.fold(object, |object, (key, value)| {
        with(object, &format!("/metadata/annotations/{}", key.replace('/', "~1")), value)
    })
}

/// What trueup has created, changed or deleted outside the state namespace since `from` requests had been made, in order.
pub fn changes_since(s: &Scenario, from: usize) -> Vec<String> {
    let requests = s.requests().into_iter().skip(from);
    let writes =
        requests.filter(|it| it.is_write() && it.namespace == s.ns && it.resource != "namespaces" && it.code < 300);
    let mut changes: Vec<_> =
        writes.map(|it| format!("{}{}", if it.verb == "delete" { "-" } else { "" }, it.name)).collect();
    changes.dedup();
    changes
}

/// A ConfigMap that Helm treats as a hook for `events`.
pub fn marker_hook(name: &str, events: &str) -> Value {
    hook(config_map(name, "ran"), events)
}

/// Text that hardly compresses, and is the same at each call.
pub fn noise(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..length).map(|_| random.alphanumeric()).collect()
}

/// Makes a StorageClass named after the scenario. Its claims are healthy while no pod uses them.
pub fn create_lazy_class(s: &Scenario) {
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": s.ns},
                       "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    s.by_hand("create", &[class]);
}

/// Makes the app one ConfigMap of the same name.
pub fn write_settings(s: &Scenario, app: &str, value: &str) {
    s.app(app, &[config_map(app, value)]);
}

/// Writes `charts/NAME`. Strings in `objects` may hold template actions.
pub fn write_chart(s: &Scenario, name: &str, version: &str, objects: &[Value]) {
    let documents: Vec<_> = objects.iter().map(|object| format!("{object:#}\n")).collect();
    s.write(&format!("charts/{name}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: {version}\n"));
    s.write(&format!("charts/{name}/templates/all.yaml"), documents.join("---\n"));
}

/// Makes the app a chart of the same name.
pub fn write_app_chart(s: &Scenario, app: &str, objects: &[Value]) {
    write_chart(s, app, "1.0.0", objects);
    s.write_spec(app, &format!("sources: [{{chart: charts/{app}}}]"));
}

/// Commits, syncs and expects every app to be Healthy.
#[track_caller]
pub fn converge(s: &Scenario) -> Report {
    s.commit();
    s.sync().all_healthy()
}

/// The same, for a step of the scenario's case.
#[track_caller]
pub fn sync_case(s: &Scenario, step: u32) -> Report {
    s.commit_case(step);
    s.sync().all_healthy()
}

/// The value of a ConfigMap made by [`config_map`]; null if there is none.
#[track_caller]
pub fn setting(s: &Scenario, name: &str) -> Value {
    s.get(&format!("configmap/{name}"))["data"]["key"].clone()
}

/// Waits until the live object has `wanted` at a JSON pointer. Null stands for a missing field.
#[track_caller]
pub fn await_field(s: &Scenario, what: &str, pointer: &str, wanted: impl Into<Value>) {
    let wanted = wanted.into();
    eventually(&format!("{what} has {wanted} at {pointer}"), || {
        let found = s.get(what).pointer(pointer).cloned().unwrap_or_default();
        if found == wanted { Ok(()) } else { Err(found.to_string()) }
    });
}

#[track_caller]
pub fn await_gone(s: &Scenario, what: &str) {
    until(&format!("{what} is gone"), || !s.exists(what));
}

/// Sends a change to the app `canary` through a running daemon, which has by then seen what happened earlier.
/// A test calls this before it asserts that the daemon did nothing.
#[track_caller]
pub fn catch_up(s: &Scenario) -> Report {
    let mark = s.git("rev-parse HEAD");
    s.app("canary", &[config_map("canary", &mark)]);
    let commit = s.commit();
    s.await_status("the canary is through", |report| {
        report.app("canary")["revision"] == commit && report.verdict("canary") == "Healthy"
    })
}

/// The UIDs of the pods labelled `app: NAME`.
#[track_caller]
pub fn pod_uids(s: &Scenario, name: &str) -> String {
    s.kubectl(&format!("get pods -l app={name} -o jsonpath={{.items[*].metadata.uid}}"))
}

/// How many pods Jobs of this name have started, counting Jobs that are gone.
#[track_caller]
pub fn job_runs(s: &Scenario, name: &str) -> usize {
    let selector = format!("involvedObject.name={name},reason=SuccessfulCreate");
    s.kubectl(&format!("get events -o name --field-selector {selector}")).lines().count()
}

/// Writes a status of one Ready condition, as an operator would. Null leaves the generation out.
#[track_caller]
pub fn report_ready(s: &Scenario, what: &str, status: &str, generation: Value) {
    let mut condition = json!({"type": "Ready", "status": status});
    if !generation.is_null() {
        condition["observedGeneration"] = generation;
    }
    write_status(s, what, json!({"conditions": [condition]}));
}

#[track_caller]
pub fn write_status(s: &Scenario, what: &str, status: Value) {
    let patch = json!({"status": status}).to_string();
    s.try_kubectl(&["patch", what, "--subresource=status", "--field-manager=operator", "--type=merge", "-p", &patch])
        .ok();
}
