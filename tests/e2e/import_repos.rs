//! Real repositories from `TRUEUP_DATA`, against what helm and kustomize make of them. They name real hosts, so these
//! tests run on the lab's network.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex::{Captures, Regex};

use crate::support::importing::*;
use crate::support::*;

fn open(repository: &str) -> Scenario {
    let s = Scenario::new(&format!("import-{repository}"));
    s.copy(
        &PathBuf::from(std::env::var_os("TRUEUP_DATA").expect("TRUEUP_DATA is not set")).join("repos").join(repository),
        ".",
    );
    s
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Without what trueup adds or leaves out of any object: empty fields, its marks, and the app's namespace.
fn comparable(objects: impl IntoIterator<Item = Value>) -> BTreeMap<String, Value> {
    fn trim(value: &mut Value) {
        value.as_array_mut().into_iter().flatten().for_each(trim);
        if let Some(map) = value.as_object_mut() {
            map.values_mut().for_each(trim);
            map.retain(|key, member| {
                !key.starts_with("trueup/") && ![Value::Null, json!({}), json!([])].contains(member)
            });
        }
    }
    let keyed = |mut object: Value| {
        let metadata = object["metadata"].as_object_mut().unwrap();
        let (_, name) = (metadata.remove("namespace"), metadata.remove("name").unwrap_or_default());
        let name = metadata.get("generateName").cloned().unwrap_or(name);
        trim(&mut object);
        (format!("{} {name} {}", object["kind"], Value::to_string(&object["metadata"]["labels"])), object)
    };
    objects.into_iter().map(keyed).collect()
}

#[track_caller]
fn assert_same(app: &str, ours: Vec<Value>, theirs: Vec<Value>) {
    let (ours, theirs) = (comparable(ours), comparable(theirs));
    assert_eq!(ours.keys().collect::<Vec<_>>(), theirs.keys().collect::<Vec<_>>(), "{app}");
    ours.iter().for_each(|(name, object)| assert_eq!(*object, theirs[name], "{name} of {app}"));
}

/// Flux takes a folder with a kustomization whole, and looks into any other.
fn resources_in(path: &Path) -> Vec<PathBuf> {
    if path.is_file() || path.join("kustomization.yaml").exists() {
        return vec![Path::new("..").join(path.iter().skip_while(|part| *part != "repo").skip(1).collect::<PathBuf>())];
    }
    std::fs::read_dir(path).unwrap().flat_map(|entry| resources_in(&entry.unwrap().path())).collect()
}

/// What Flux applies for a Kustomization.
fn build(s: &Scenario, kustomization: &Value, folder: &str) -> Vec<Value> {
    let (spec, up) = (&kustomization["spec"], |path: &str| format!("../{folder}/{path}"));
    let components: Vec<_> = spec["components"].as_array().into_iter().flatten().map(|it| up(text(it))).collect();
    let resources = resources_in(&s.repo.join(folder));
    let edits = json!({"resources": resources, "components": components, "namespace": spec["targetNamespace"], "patches": spec["patches"]});
    s.write("oracle/kustomization.yaml", edits.to_string());
    let built =
        run(s.program("kustomize").args(["build", "--load-restrictor=LoadRestrictionsNone", "oracle"])).ok().stdout;
    let value = |found: &Captures| match (found.get(1), found.get(2)) {
        (None, _) => "$".to_owned(),
        (Some(name), default) => spec["postBuild"]["substitute"][name.as_str()]
            .as_str()
            .or(default.map(|it| it.as_str()))
            .unwrap_or("live")
            .into(),
    };
    let forms = Regex::new(r"\$\$|\$\{(\w+)(?::[=-]([^}]*))?\}").unwrap();
    let replace = |document: &str| match spec["postBuild"].is_null() || document.contains("substitute: disabled") {
        true => documents(document),
        false => documents(&forms.replace_all(document, value)),
    };
    built.split("\n---\n").flat_map(replace).collect()
}

/// Compares all that one Kustomization applies. Gives the number of releases among it.
fn compare(s: &Scenario, report: &Value, cluster: &str, kustomization: &Value, objects: Vec<Value>) -> usize {
    let flags =
        format!("--cluster {cluster} --var-file {}", s.write("../vars.yaml", "CLOUDFLARE_TUNNEL_ID: live").display());
    let app_of = |object: &Value| {
        let from = format!(
            "{}/{}/{}",
            text(&object["kind"]),
            text(&object["metadata"]["namespace"]),
            text(&object["metadata"]["name"])
        );
        report["apps"]
            .as_array()
            .unwrap()
            .iter()
            .find(|app| app["from"] == from && app["cluster"] == cluster)
            .map(|app| text(&app["name"]))
    };
    let (fluxs, rest): (Vec<Value>, Vec<Value>) =
        objects.into_iter().partition(|it| text(&it["apiVersion"]).contains("fluxcd"));
    let releases: Vec<_> = fluxs
        .iter()
        .filter(|it| it["kind"] == "HelmRelease" && !text(&it["metadata"]["name"]).starts_with("flux-"))
        .collect();
    for release in &releases {
        let (app, theirs) = (app_of(release).unwrap_or_else(|| panic!("{release} has no app")), &release["spec"]);
        let ours = s.explained(app, &flags);
        let (chart, source) = (
            &ours["sources"][0],
            fluxs
                .iter()
                .find(|it| it["kind"] == "OCIRepository" && it["metadata"]["name"] == theirs["chartRef"]["name"]),
        );
        let versions = source
            .iter()
            .flat_map(|it| [&it["spec"]["ref"]["tag"], &it["spec"]["ref"]["semver"]])
            .chain([&theirs["chart"]["spec"]["version"]]);
        assert_eq!(Some(&chart["version"]), versions.into_iter().find(|it| !it.is_null()), "{app}");
        assert_eq!(
            chart["release"].as_str().unwrap_or(app),
            text(theirs.get("releaseName").unwrap_or(&release["metadata"]["name"]))
        );
        assert_eq!(ours["namespace"], release["metadata"]["namespace"]);
        for (key, value) in
            theirs["values"].as_object().into_iter().flatten().filter(|_| theirs["valuesFrom"].is_null())
        {
            assert_eq!(chart["values"][key], *value, "{key} of {app}");
        }
    }
    let Some(app) = app_of(kustomization) else { return (assert_eq!(rest, [] as [Value; 0]), releases.len()).1 };
    // The chart is out of reach, so only the other source is rendered.
    let mut spec = s.explained(app, &flags);
    spec["sources"].as_array_mut().unwrap().retain(|source| source["chart"].is_null());
    spec["needs"].take();
    spec["vars"].as_object_mut().into_iter().for_each(|vars| vars.retain(|_, value| value != "***"));
    s.write("alone/apps/alone.yaml", spec.to_string());
    assert_same(
        app,
        s.rendered_objects(&format!("--path alone --show-secrets {}", flags.split_once(cluster).unwrap().1)),
        rest,
    );
    releases.len()
}

#[test]
#[ignore = "needs TRUEUP_DATA"]
fn fluxs_example_gives_each_cluster_its_own_objects_and_releases() {
    let s = open("flux-example");
    let report = s.import("clusters/staging clusters/production");
    assert_eq!(report["lost"], json!([]));
    for cluster in ["staging", "production"] {
        let compare_all = |file: &str| -> usize {
            let each = |it: &Value| {
                compare(&s, &report, cluster, it, build(&s, it, &format!("{file}/{}", text(&it["spec"]["path"]))))
            };
            documents(&s.read(&format!("clusters/{cluster}/{file}.yaml"))).iter().map(each).sum()
        };
        assert_eq!(compare_all("infrastructure") + compare_all("apps"), 3);
    }
}

#[test]
#[ignore = "needs TRUEUP_DATA"]
fn a_tenant_keeps_its_branch_and_its_account() {
    let s = open("flux-multi-tenancy");
    let report = s.import("clusters/staging clusters/production");
    assert!(losses(&report).iter().all(|lost| !lost.starts_with('!')), "{report:#}");
    let (team, tenants) =
        (s.explained("dev-team", "--cluster staging"), documents(&s.read("clusters/staging/tenants.yaml")).remove(0));
    assert_eq!(
        [&team["serviceAccount"], &team["sources"][0]["ref"], &team["sources"][0]["path"]],
        ["apps/dev-team", "dev-team", "staging"]
    );
    compare(&s, &report, "staging", &tenants, build(&s, &tenants, "tenants/staging"));
}

#[test]
#[ignore = "needs TRUEUP_DATA"]
fn a_home_cluster_of_nested_kustomizations_comes_over() {
    let s = open("home-ops");
    // The data has no scripts.
    for script in ["refresh-series", "tag-resolution"] {
        s.write(&format!("kubernetes/apps/default/sonarr/app/resources/{script}.sh"), "true");
    }
    let report = s.import("home=kubernetes/flux/cluster");
    assert!(losses(&report).iter().all(|lost| !lost.starts_with('!')), "{report:#}");
    let top = build(&s, &documents(&s.read("kubernetes/flux/cluster/ks.yaml"))[0], "kubernetes/apps");
    let each = |it: &Value| compare(&s, &report, "home", it, build(&s, it, text(&it["spec"]["path"])));
    // Of its 69 releases, two are Flux itself and one is commented out.
    assert_eq!(top.iter().filter(|it| it["kind"] == "Kustomization").map(each).sum::<usize>(), 66);
}

#[test]
#[ignore = "needs TRUEUP_DATA"]
fn an_app_of_apps_that_a_chart_makes_gives_what_helm_gives() {
    let s = open("govuk");
    let helm = |release: &str, chart: &str, flags: &str| {
        documents(
            &run(s
                .program("helm")
                .args(["template", release, chart, "--skip-tests", "--include-crds", "--kube-version", "1.34"])
                .args(flags.split(' ')))
            .ok()
            .stdout,
        )
    };
    let values =
        |cluster: &str| format!("--set-string govukEnvironment={cluster},awsAccountId=100,awsRegion=eu-west-1");
    let clusters = ["integration", "staging", "production"];
    clusters
        .iter()
        .for_each(|it| s.write_objects(&format!("{it}.yaml"), &helm("boot", "charts/argo-bootstrap", &values(it))));
    let report =
        s.import("integration.yaml staging.yaml production.yaml --self https://github.com/alphagov/govuk-helm-charts");
    assert!(
        losses(&report).iter().all(|lost| !lost.starts_with('!')) && report["lost"].to_string().contains("image-tags"),
        "{report:#}"
    );
    assert!(!s.read("trueup/apps/frontend.yaml").contains("_alb-ingress-defaults"));

    let mut queue: Vec<Value> =
        documents(&s.read("staging.yaml")).into_iter().filter(|it| it["kind"] == "Application").collect();
    let mut compared = 0;
    while let Some(application) = queue.pop() {
        let (app, source) = (text(&application["metadata"]["name"]), &application["spec"]["source"]);
        let file = s.write("../values.yaml", text(&source["helm"]["values"]));
        if !source["chart"].is_null() {
            let ours = s.explained(app, "--cluster staging");
            assert_eq!(
                [&ours["sources"][0]["version"], &ours["namespace"]],
                [&source["targetRevision"], &application["spec"]["destination"]["namespace"]]
            );
            assert_eq!(
                ours["sources"][0]["values"],
                documents(text(&source["helm"]["values"])).pop().unwrap_or_default(),
                "{app}"
            );
            continue;
        }
        let files: String = source["helm"]["valueFiles"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| format!("-f {}/{} ", text(&source["path"]), text(it)))
            .collect();
        let flags =
            format!("-n {} {files}-f {}", text(&application["spec"]["destination"]["namespace"]), file.display());
        let (children, rest): (Vec<_>, Vec<_>) =
            helm(app, text(&source["path"]), &flags).into_iter().partition(|it| it["kind"] == "Application");
        queue.extend(children);
        if !rest.is_empty() {
            assert_same(
                app,
                s.rendered_objects(&format!("--path trueup --cluster staging --show-secrets --app {app}")),
                rest,
            );
            compared += 1;
        }
    }
    assert!(compared > 60, "{compared}");
}
