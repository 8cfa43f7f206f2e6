//! Steps for tests of `import`.

use trueup_core::manifest::yaml;

use super::{Scenario, Value, json};

pub fn documents(text: &str) -> Vec<Value> {
    yaml::parse(text)
        .unwrap()
        .documents
        .into_iter()
        .map(|it| it.into_json().unwrap())
        .filter(|it| !it.is_null())
        .collect()
}

/// One of Flux's or Argo CD's objects. `name` is `NAMESPACE/NAME`, and `spec` is YAML.
pub fn old(kind: &str, name: &str, spec: &str) -> Value {
    let version = match kind {
        "Kustomization" => "kustomize.toolkit.fluxcd.io/v1",
        "HelmRelease" => "helm.toolkit.fluxcd.io/v2",
        "Application" | "ApplicationSet" | "AppProject" => "argoproj.io/v1alpha1",
        _ => "source.toolkit.fluxcd.io/v1",
    };
    let (namespace, name) = name.split_once('/').unwrap();
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": documents(spec)[0]})
}

impl Scenario {
    pub fn write_objects(&self, path: &str, objects: &[Value]) {
        self.write(path, objects.iter().map(|object| format!("---\n{}", yaml::to_text(object))).collect::<String>());
    }

    /// Gives the report. It must exit 1 if anything is lost, and else 0.
    #[track_caller]
    pub fn import(&self, arguments: &str) -> Value {
        let run = self.trueup(&format!("import -o json {arguments}"));
        let report = run.json();
        run.exits(i32::from(report["lost"] != json!([])));
        report
    }

    /// The spec of an imported app as it is in force.
    #[track_caller]
    pub fn explained(&self, app: &str, flags: &str) -> Value {
        self.trueup(&format!("explain {app} --path trueup -o json {flags}")).ok().json()["spec"].take()
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.repo.join(path)).unwrap()
    }
}

/// Each as `OBJECT FIELD`, with a `!` in front if it changes what is deployed.
pub fn losses(report: &Value) -> Vec<String> {
    let line = |it: &Value| {
        let mark = if it["changesDeployment"] == true { "!" } else { "" };
        format!("{mark}{} {}", it["object"].as_str().unwrap(), it["field"].as_str().unwrap())
    };
    report["lost"].as_array().unwrap().iter().map(line).collect()
}
