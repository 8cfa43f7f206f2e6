//! `adopt: manual` and `trueup adopt`. The peers' controllers do not run here, so their objects are made by hand.

use std::sync::Once;

use crate::support::fixtures::*;
use crate::support::importing::old;
use crate::support::shapes::*;
use crate::support::*;

const TRACKED: &str = "argocd.argoproj.io/tracking-id";

/// Makes the namespace, and the kinds that all of these tests share.
fn scenario(name: &str) -> Scenario {
    static KINDS: Once = Once::new();
    let s = Scenario::new(name);
    KINDS.call_once(|| {
        for kind in ["Kustomization", "HelmRelease", "Application", "ApplicationSet"] {
            let (object, plural) = (old(kind, "/", "{}"), format!("{}s", kind.to_lowercase()));
            let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
            let crd = with(
                with(widget_crd(group), "/spec/names", json!({"kind": kind, "plural": plural})),
                "/spec/versions/0/name",
                version,
            );
            s.by_hand("create", &[with(crd, "/metadata/name", format!("{plural}.{group}"))]);
            s.kubectl(&format!("wait crd/{plural}.{group} --for condition=Established"));
        }
    });
    s.by_hand("create", &[namespace(name)]);
    s
}

fn by_flux(s: &Scenario, object: Value, group: &str, owner: &str) -> Value {
    let label = |key: &str| format!("/metadata/labels/{group}.toolkit.fluxcd.io~1{key}");
    with(with(object, &label("name"), owner), &label("namespace"), &*s.ns)
}

fn identity(s: &Scenario) -> [String; 3] {
    [s.uid("deployment/web"), s.kubectl("get replicasets -o name"), pod_uids(s, "web")]
}

fn await_pods(s: &Scenario) {
    s.kubectl("rollout status deployment/web --timeout 120s");
}

#[test]
fn a_flux_app_waits_holds_no_one_and_is_taken_over_in_place_through_any_kill() {
    let s = scenario("adopt-flux-command");
    let child =
        |name: &str| by_flux(&s, old("Kustomization", &format!("{}/{name}", s.ns), "prune: true"), "kustomize", "root");
    s.by_hand("create", &[child("root"), child("web"), child("sibling")]);
    let objects = [deployment("web", ""), config_map("settings", "one")];
    s.by_hand(
        "apply --server-side --field-manager kustomize-controller",
        &objects.clone().map(|it| by_flux(&s, it, "kustomize", "web")),
    );
    await_pods(&s);
    let before = identity(&s);
    s.write_spec("web", "{adopt: manual, gates: {windows: [{deny: '* * * * *', for: 1h}]}}");
    s.app("web", &[deployment("web", "echo other"), objects[1].clone()]);
    s.write_spec("new", "{adopt: manual, needs: [web]}");
    write_settings(&s, "new", "one");
    s.commit();
    s.sync().has("web", "Held/AwaitsAdoption").has("new", "Healthy").tells("web", "Kustomization");
    s.trueup("approve web").exits(2).says("trueup adopt web");
    s.trueup("adopt web --yes").exits(1).says("would restart");

    ["apps/web", "apps/web.yaml", "apps/new.yaml"].into_iter().for_each(|path| s.remove(path));
    converge(&s);
    s.git("revert --no-edit HEAD");
    s.app("web", &objects);
    s.trueup("adopt web").ok().says("/sibling").says("/root");
    assert_eq!(
        (s.get("kustomization/root")["spec"]["suspend"].clone(), changes_since(&s, 0)),
        (Value::Null, vec!["new".into()])
    );

    for words in
        ["stopped the Kustomization adopt-flux-command/root", "stopped the Kustomization adopt-flux-command/web"]
    {
        s.background(&mut s.command("adopt web --yes")).await_log(words);
    }
    s.trueup("adopt web --yes --reason moving").ok().says("remove the Kustomization adopt-flux-command/web from git");
    assert_eq!(
        ["root", "web", "sibling"].map(|name| s.get(&format!("kustomization/{name}"))["spec"]["suspend"] == true),
        [true, true, false]
    );
    assert!(!s.get("deployment/web").to_string().contains("kustomize"));
    assert_eq!((identity(&s), s.deletions()), (before, Vec::new()));
    s.trueup("diff").ok();
}

#[test]
fn an_argo_cd_chart_keeps_its_password_and_runs_no_hook_under_a_daemon() {
    let s = scenario("adopt-argo-command");
    let name = |name: &str| format!("{}/{name}", s.ns);
    s.by_hand("create", &[old("ApplicationSet", &name("adopted-set"), "{}")]);
    let finalizers = json!([
        "resources-finalizer.argocd.argoproj.io",
        "pre-delete-finalizer.argocd.argoproj.io/cleanup",
        "example.test/other"
    ]);
    let set = json!([{"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "name": "adopted-set", "uid": s.uid("applicationset/adopted-set")}]);
    let application = with(
        old("Application", &name("adopted"), "syncPolicy: {automated: {prune: true}}"),
        "/metadata/finalizers",
        finalizers,
    );
    s.by_hand(
        "create",
        &[with(with(application, "/metadata/ownerReferences", set), "/operation", json!({"sync": {}}))],
    );
    let objects = |password: &str| {
        [
            with(deployment("web", ""), "/spec/template/metadata/annotations/sum", password),
            opaque_secret("login", password),
        ]
    };
    s.by_hand(
        "apply --field-manager argocd-controller",
        &objects("made-once").map(|it| marked(it, &format!("{TRACKED}=adopted:any"))),
    );
    await_pods(&s);
    let before = identity(&s);
    let hooks = [
        marked(job("migrate", "true"), "argocd.argoproj.io/hook=PreSync"),
        hook(job("announce", "true"), "post-install"),
    ];
    let write = |more: &[Value]| {
        write_chart(&s, "web", "1.0.0", &[&objects("{{ randAlphaNum 9 }}")[..], &hooks, more].concat())
    };
    write(&[]);
    s.write_spec("web", "{adopt: manual, dialect: argocd, sources: [{chart: charts/web}]}");
    s.commit();
    let _daemon = s.daemon();
    s.await_verdict("web", "Held/AwaitsAdoption");
    let adopt = format!("adopt web {} --yes", s.url());
    s.trueup(&adopt).exits(1).says("is syncing");
    s.kubectl(r#"patch application/adopted --type merge -p {"operation":null}"#);
    s.trueup(&adopt).ok().says("Healthy");

    let application = s.get("application/adopted");
    assert_eq!(application["metadata"]["finalizers"], json!(["example.test/other"]));
    assert_eq!(
        [
            &application["metadata"]["annotations"]["argocd.argoproj.io/skip-reconcile"],
            &application["spec"]["syncPolicy"]
        ],
        [&json!("true"), &json!({})]
    );
    assert_eq!(s.get("applicationset/adopted-set")["spec"]["syncPolicy"]["preserveResourcesOnDeletion"], true);
    assert_eq!((identity(&s), s.kubectl("get jobs -o name")), (before, String::new()));
    assert_eq!(s.get("secret/login")["data"]["key"], "bWFkZS1vbmNl");
    assert!(!s.get("secret/login").to_string().contains(TRACKED));

    write(&[config_map("more", "one")]);
    s.await_healthy(&s.commit());
    assert_eq!(job_runs(&s, "migrate"), 1);
}

#[test]
fn a_real_helm_release_is_adopted_only_at_its_own_version() {
    let s = scenario("adopt-helm-command");
    let objects = [
        deployment("web", ""),
        opaque_secret("login", "{{ randAlphaNum 9 }}"),
        marker_hook("upgraded", "pre-upgrade,post-upgrade"),
    ];
    write_chart(&s, "web", "1.0.0", &objects);
    run(s.program("helm").args(["install", "web", "charts/web", "-n", &s.ns])).ok();
    await_pods(&s);
    let (before, password) = (identity(&s), s.get("secret/login")["data"].clone());
    s.write_spec("web", "{adopt: manual, sources: [{chart: charts/web}]}");
    write_chart(&s, "web", "1.1.0", &objects);
    s.trueup("adopt web --yes").exits(1).says("the live chart is 1.0.0");
    write_chart(&s, "web", "1.0.0", &objects);
    s.trueup("adopt web --yes").ok().says("never run `helm uninstall`");
    assert_eq!(
        (identity(&s), s.get("secret/login")["data"].clone(), s.exists("configmap/upgraded")),
        (before, password, false)
    );
    write_chart(&s, "web", "1.1.0", &objects);
    converge(&s);
    assert!(s.exists("configmap/upgraded"));
}

#[test]
fn a_release_that_is_stored_elsewhere_is_found_and_a_password_that_changes_during_the_wait_is_kept() {
    let s = scenario("adopt-stored");
    let objects =
        [opaque_secret("login", "{{ randAlphaNum 9 }}"), config_map("stage", "install {{ .Release.IsInstall }}")];
    write_chart(&s, "web", "1.0.0", &objects);
    ["install", "upgrade"]
        .iter()
        .for_each(|verb| drop(run(s.program("helm").args([verb, "stored", "charts/web", "-n", &s.ns])).ok()));
    let stored = s.get("secret/sh.helm.release.v1.stored.v2");
    let metadata = json!({"name": "stored", "namespace": "adopt-storage", "labels": stored["metadata"]["labels"]});
    s.by_hand("create", &[namespace("adopt-storage")]);
    s.kubectl(&format!(
        "create -n adopt-storage -f {}",
        s.write("../stored.json", with(stored, "/metadata", metadata).to_string()).display()
    ));
    s.kubectl("delete secrets -l owner=helm");
    s.write_spec("web", "{adopt: manual, sources: [{chart: charts/web, release: stored}]}");
    s.commit();
    let _daemon = s.daemon();
    s.await_verdict("web", "Held/AwaitsAdoption");

    s.kubectl(r#"patch secret/login -p {"data":{"key":"cm90YXRlZA=="}}"#);
    let adopt = format!("adopt web {} --yes", s.url());
    s.trueup(&adopt).exits(2).says("trueup resume web");
    s.trueup("resume web").ok();
    eventually("it is adopted", || {
        Some(s.trueup(&adopt)).filter(|it| it.stdout.contains("Healthy")).ok_or("not yet".into())
    });
    assert_eq!([&s.get("secret/login")["data"]["key"], &setting(&s, "stage")], ["cm90YXRlZA==", "install false"]);
}

#[test]
fn an_account_that_gets_its_rights_late_and_argo_cds_other_label_do_not_skip_the_wait() {
    let s = scenario("adopt-unseen");
    let labelled = with(config_map("cache", "old"), "/metadata/labels/argocd.argoproj.io~1instance", "elsewhere");
    s.by_hand("create", &[by_flux(&s, config_map("web", "old"), "kustomize", "web"), labelled]);
    s.write_spec("web", "{adopt: manual, serviceAccount: deployer}");
    s.write_spec("cache", "adopt: manual");
    ["web", "cache"].iter().for_each(|app| write_settings(&s, app, "new"));
    s.commit();
    s.sync().has("web", "Held/AwaitsAdoption").has("cache", "Held/AwaitsAdoption");
    s.trueup("adopt cache").ok().says("the Application elsewhere is not in this cluster");
}

#[test]
fn nothing_is_left_without_a_manager_unsaid_and_a_second_run_stops_nothing() {
    let s = scenario("adopt-split");
    s.by_hand("create", &[old("Kustomization", &format!("{}/all", s.ns), "prune: true")]);
    let (sick, late) = (job("sick", "false"), marked(config_map("late", "one"), "trueup/wave=1"));
    let objects = [with(sick, "/spec/backoffLimit", 0), late, config_map("two", "one")];
    s.by_hand(
        "apply --server-side --field-manager kustomize-controller",
        &objects.clone().map(|it| by_flux(&s, it, "kustomize", "all")),
    );
    ["one", "two"].iter().for_each(|app| s.write_spec(app, "adopt: manual"));
    s.app("two", &[objects[2].clone(), widget_crd("adopt-split.example.test")]);
    s.app("one", &[&objects[..2], &[widget("adopt-split.example.test", "new")]].concat());
    s.trueup("adopt one --yes").exits(1).says("does not serve");
    s.app("one", &objects[..2]);
    s.trueup("adopt one").ok().says("the app two, which has no manager");
    s.trueup("adopt one --yes").exits(1).never_says("from git");
    assert!(!s.get("configmap/late").to_string().contains("kustomize"));

    s.trueup("adopt two --yes").ok();
    s.kubectl(r#"patch kustomization/all --type merge -p {"spec":{"suspend":false}}"#);
    s.trueup("adopt two --yes").ok();
    write_settings(&s, "two", "changed");
    s.trueup("adopt two --yes").exits(2).says("already");
    assert_eq!(s.get("kustomization/all")["spec"]["suspend"], false);
}
