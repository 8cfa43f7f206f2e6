//! The same chart through real `helm install`, `upgrade`, `rollback` and `uninstall`, and through trueup.
//!
//! Each tool has a namespace of its own. After each operation, both must have made the same hooks in the same order,
//! have the same objects, and have kept the same UIDs. `docs/sources.md` lists the differences that are allowed for.

use std::collections::BTreeMap;

use crate::support::shapes::write_settings;
use crate::support::*;

const OPERATIONS: [&str; 4] = ["install", "upgrade", "rollback", "delete"];
/// A hook's name ends in a digit, whose bits choose among these.
const POLICIES: [&str; 3] = ["before-hook-creation", "hook-succeeded", "hook-failed"];

/// `.Values.hooks` lists the hooks. A Job that wants no completions succeeds without a pod, and one that has no time
/// fails without one. Another kind fails by being refused.
const TEMPLATE: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-main, labels: {app.kubernetes.io/managed-by: other}}
data: {step: "{{ .Values.step }}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-only-{{ .Values.step }}}
{{- range .Values.hooks }}
---
apiVersion: {{ eq .kind "Job" | ternary "batch/v1" "v1" }}
kind: {{ .kind }}
metadata:
  name: {{ $.Release.Name }}-{{ .name }}
  annotations:
    helm.sh/hook: {{ .events }}
    helm.sh/hook-weight: "{{ .weight }}"
    {{- with .policy }}
    helm.sh/hook-delete-policy: {{ . }}
    {{- end }}
{{- if eq .kind "Job" }}
spec:
  {{ .fails | ternary "activeDeadlineSeconds" "completions" }}: 0
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: "example.test/busybox:1"}]}}
{{- else }}
data: {{ .fails | ternary "{not a key: x}" "{key: x}" }}
{{- end }}
{{- end }}
"#;

fn hook(kind: &str, events: &str, policies: usize, weight: usize, fails: bool) -> Value {
    let chosen = POLICIES.iter().enumerate().filter(|(bit, _)| policies >> bit & 1 == 1).map(|(_, policy)| *policy);
    let name = format!("{}-{}-{weight}-{policies}", kind.to_lowercase(), events.split(',').next().unwrap());
    json!({"kind": kind, "name": name, "events": events, "weight": weight, "fails": fails,
           "policy": chosen.collect::<Vec<_>>().join(",")})
}

fn events() -> impl Iterator<Item = String> {
    OPERATIONS.into_iter().flat_map(|operation| ["pre", "post"].map(|phase| format!("{phase}-{operation}")))
}

/// What one operation did to one release.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    hooks_made: Vec<String>,
    /// With whether each is the object that had the name before.
    objects: BTreeMap<String, bool>,
}

struct Side {
    s: Scenario,
    uids: BTreeMap<String, String>,
}

impl Side {
    fn new(name: &str) -> Self {
        let s = Scenario::new(name);
        s.kubectl(&format!("create namespace {name}"));
        charts::write_chart(&s, "charts/demo", "1.0.0", TEMPLATE);
        write_settings(&s, "stays", "x");
        Self { s, uids: BTreeMap::new() }
    }

    /// By release.
    fn observe(&mut self, operate: impl FnOnce(&Scenario)) -> BTreeMap<String, Outcome> {
        let (s, mut outcomes) = (&self.s, BTreeMap::<String, Outcome>::new());
        let before = s.requests().len();
        operate(s);
        let release_of =
            |name: &str| name.split_once('-').map(|(release, _)| release.to_owned()).filter(|it| it != "kube");
        for request in s.requests().into_iter().skip(before) {
            let is_hook = request.name.contains("-job-") || request.name.contains("-configmap-");
            if is_hook && request.is_write() && request.verb != "delete" && request.code < 300 {
                outcomes.entry(release_of(&request.name).unwrap()).or_default().hooks_made.push(request.name);
            }
        }
        let listed = s.get("configmaps,jobs")["items"].take();
        let mut uids = BTreeMap::new();
        for metadata in
            listed.as_array().unwrap().iter().map(|it| &it["metadata"]).filter(|it| it["deletionTimestamp"].is_null())
        {
            let (name, uid) = (metadata["name"].as_str().unwrap().to_owned(), metadata["uid"].to_string());
            if let Some(release) = release_of(&name) {
                outcomes.entry(release).or_default().objects.insert(name.clone(), self.uids.get(&name) == Some(&uid));
                uids.insert(name, uid);
            }
        }
        self.uids = uids;
        outcomes
    }
}

/// The hooks of each release, by its name.
type Releases = BTreeMap<String, Vec<Value>>;

fn by_helm(s: &Scenario, releases: &Releases, operation: &str) {
    let one = |(name, hooks): (&String, &Vec<Value>)| {
        let values = s.write(&format!("../{name}.json"), json!({"step": operation, "hooks": hooks}).to_string());
        let words = match operation {
            "rollback" => format!("rollback {name} 1"),
            "delete" => format!("uninstall {name}"),
            _ => format!("{operation} {name} charts/demo --values {}", values.display()),
        };
        run(s.program("helm").args(words.split(' ')).args(["--namespace", &s.ns, "--timeout=120s"]));
    };
    let all: Vec<_> = releases.iter().collect();
    std::thread::scope(|scope| {
        for share in all.chunks(all.len().div_ceil(4)) {
            scope.spawn(|| share.iter().copied().for_each(one));
        }
    });
}

fn by_trueup(s: &Scenario, releases: &Releases, operation: &str) {
    for (name, hooks) in releases {
        let source = json!({"chart": "charts/demo", "values": {"step": operation, "hooks": hooks}});
        match operation {
            "rollback" => drop(s.trueup(&format!("rollback {name}"))),
            "delete" => s.remove(&format!("apps/{name}.yaml")),
            _ => s.write_spec(name, &json!({"sources": [source]}).to_string()),
        }
    }
    s.commit();
    s.sync();
}

struct Pair {
    helm: Side,
    trueup: Side,
}

impl Pair {
    fn new(name: &str) -> Self {
        Self { helm: Side::new(&format!("{name}-helm")), trueup: Side::new(&format!("{name}-trueup")) }
    }

    /// `allow` turns Helm's outcome for a release into trueup's, where the manual says that they differ.
    #[track_caller]
    fn compare(&mut self, releases: &Releases, operation: &str, allow: impl Fn(&str, &mut Outcome)) {
        let mut expected = self.helm.observe(|s| by_helm(s, releases, operation));
        let mut found = self.trueup.observe(|s| by_trueup(s, releases, operation));
        let mut differences = Vec::new();
        for name in releases.keys() {
            let (mut expected, found) =
                (expected.remove(name).unwrap_or_default(), found.remove(name).unwrap_or_default());
            assert_ne!(expected, Outcome::default(), "helm did nothing in the {operation} of {name}");
            allow(name, &mut expected);
            differences
                .extend((expected != found).then(|| format!("{name}\n  helm   {expected:?}\n  trueup {found:?}")));
        }
        assert!(differences.is_empty(), "the {operation} differs for {}", differences.join("\n"));
    }
}

#[test]
fn hooks_that_succeed_run_and_go_as_under_helm() {
    let mut pair = Pair::new("succeeding");
    let all_events = events().collect::<Vec<_>>().join(",");
    let hooks_for = |policies: usize| {
        let of_kind = |kind: &'static str| events().map(move |event| hook(kind, &event, policies, 2, false));
        // A hook for several events meets its own earlier object.
        let repeated =
            [hook("ConfigMap", &all_events, policies, 1, false), hook("Job", &all_events, policies, 3, false)];
        (format!("p{policies}"), of_kind("Job").chain(of_kind("ConfigMap")).chain(repeated).collect())
    };
    let releases: Releases = (0..8).map(hooks_for).collect();
    for operation in OPERATIONS {
        pair.compare(&releases, operation, |release, outcome| {
            // With only hook-failed, Helm takes the earlier Job for this run.
            if let Some(is_same) = outcome.objects.get_mut("p4-job-pre-install-3-4").filter(|_| release == "p4") {
                *is_same = false;
            }
            // Helm leaves the objects of hooks behind for good.
            outcome.objects.retain(|_, _| operation != "delete");
        });
        if operation == "upgrade" {
            let marks = |side: &Side| {
                let metadata = side.s.get("configmap/p0-main")["metadata"].take();
                let is_own_namespace = metadata["annotations"]["meta.helm.sh/release-namespace"] == side.s.ns;
                json!([
                    metadata["labels"]["app.kubernetes.io/managed-by"],
                    metadata["annotations"]["meta.helm.sh/release-name"],
                    is_own_namespace
                ])
            };
            assert_eq!(marks(&pair.trueup), marks(&pair.helm));
        }
    }
}

/// For each phase and each combination of policies, a hook of `operation` fails between others that would succeed.
fn compare_failures(operation: &str) {
    let mut pair = Pair::new(&format!("failing-{operation}"));
    let mut releases = Releases::new();
    for (phase, policies) in ["pre", "post"].into_iter().flat_map(|phase| (0..8).map(move |policies| (phase, policies)))
    {
        let event = format!("{phase}-{operation}");
        for kind in ["Job", "ConfigMap"] {
            let hooks =
                [("ConfigMap", false), ("Job", false), (kind, true), ("ConfigMap", false)].into_iter().enumerate();
            let hooks = hooks.map(|(weight, (kind, fails))| hook(kind, &event, policies, weight, fails));
            releases.insert(format!("{phase}{}{policies}", kind.to_lowercase()), hooks.collect());
        }
    }
    let earlier: &[&str] = match operation {
        "install" => &[],
        "rollback" => &["install", "upgrade"],
        _ => &["install"],
    };
    earlier.iter().for_each(|operation| pair.compare(&releases, operation, |_, _| {}));
    pair.compare(&releases, operation, |release, outcome| {
        // Helm prunes before the post hooks, and trueup only once the app is Healthy.
        if let Some(replaced) = earlier.last().filter(|_| release.starts_with("post") && operation != "delete") {
            outcome.objects.insert(format!("{release}-only-{replaced}"), true);
        }
    });
}

#[test]
fn an_install_hook_fails_as_under_helm() {
    compare_failures("install");
}

#[test]
fn an_upgrade_hook_fails_as_under_helm() {
    compare_failures("upgrade");
}

#[test]
fn a_rollback_hook_fails_as_under_helm() {
    compare_failures("rollback");
}

#[test]
fn a_delete_hook_fails_as_under_helm() {
    compare_failures("delete");
}
