//! Manifests that were written for Argo CD or for Flux.

use crate::support::fixtures::*;
use crate::support::shapes::*;
use crate::support::*;

fn argo(object: Value, marks: &str) -> Value {
    marked(object, &marks.split_whitespace().map(|mark| format!("argocd.argoproj.io/{mark} ")).collect::<String>())
}

fn write_shop(s: &Scenario, value: &str, script: &str) -> String {
    let mut migrate = argo(job("migrate", "true"), "hook=PreSync hook-delete-policy=HookSucceeded");
    migrate["metadata"].as_object_mut().unwrap().remove("name");
    s.app(
        "shop",
        &[
            argo(config_map("late", value), "sync-wave=2"),
            argo(job("notify", "true"), "hook=PostSync"),
            argo(deployment("db", script), "sync-wave=1"),
            argo(config_map("schema", value), "hook=PreSync sync-wave=-1"),
            argo(config_map("skipped", value), "hook=Skip"),
            with(migrate, "/metadata/generateName", "migrate-"),
            config_map("plain", value),
        ],
    );
    s.commit()
}

#[test]
fn argo_cds_hooks_and_waves_run_in_its_order_and_a_waiting_wave_says_why() {
    let s = Scenario::new("dialect-argocd");
    write_shop(&s, "one", "");
    s.trueup("check").says("dialect: argocd");
    s.write_spec("shop", "dialect: argocd");
    converge(&s);
    let order = |from| -> Vec<String> {
        let short = |name: String| {
            if name.contains("migrate") { name.split_inclusive("migrate").next().unwrap().into() } else { name }
        };
        // A hook that stays is applied once more, with the objects.
        let mut seen = std::collections::HashSet::new();
        changes_since(&s, from)
            .into_iter()
            .map(short)
            .filter(|name| name != "schema" || seen.insert(name.clone()))
            .collect()
    };
    // The Job is deleted only once the whole sync has succeeded.
    assert_eq!(order(0), ["schema", "migrate", "plain", "db", "late", "notify", "-migrate"]);

    let (_daemon, before) = (s.daemon(), s.requests().len());
    write_shop(&s, "two", "echo bad schema; exit 1");
    s.await_verdict("shop", "Degraded/CrashLoop").tells("shop", "bad schema").tells("shop", "wave 2");
    assert_eq!(order(before), ["schema", "migrate", "plain", "db"]);
    s.await_healthy(&write_shop(&s, "two", ""));
    assert_eq!((setting(&s, "late"), job_runs(&s, "notify"), s.exists("configmap/skipped")), (json!("two"), 2, false));
}

#[test]
fn argo_cds_sync_options_are_obeyed() {
    let s = Scenario::new("dialect-options");
    s.write_spec("shop", "dialect: argocd");
    let write = |value: &str, others: &[Value]| {
        let sealed =
            argo(with(config_map("sealed", value), "/immutable", true), "sync-options=Force=true,Replace=true");
        s.app("shop", &[&[sealed], others].concat());
        converge(&s)
    };
    write(
        "one",
        &[argo(config_map("last", "one"), "sync-options=PruneLast=true sync-wave=5"), config_map("first", "one")],
    );
    write("two", &[]);
    assert_eq!(setting(&s, "sealed"), "two");
    assert_eq!(s.deletions(), ["configmaps/sealed", "configmaps/first", "configmaps/last"]);
}

#[test]
fn both_peers_marks_against_deletion_are_obeyed_with_no_dialect() {
    let s = Scenario::new("dialect-keeps");
    let options = ["Prune=false", "Delete=false", "Prune=confirm", "Validate=false,Delete=confirm"];
    let mut objects: Vec<_> = (0..4)
        .map(|at| argo(config_map(&format!("kept-{at}"), "one"), &format!("sync-options={}", options[at])))
        .collect();
    objects.push(marked(config_map("kept-4", "one"), "kustomize.toolkit.fluxcd.io/prune=disabled"));
    objects.push(with(config_map("kept-5", "one"), "/metadata/labels/kustomize.toolkit.fluxcd.io~1prune", "disabled"));
    s.app("web", &[objects, vec![config_map("plain", "one")]].concat());
    converge(&s);
    write_settings(&s, "web", "one");
    assert_eq!(converge(&s).json["kept"].as_array().unwrap().len(), 6);
    assert_eq!(s.deletions(), ["configmaps/plain"]);
}

#[test]
fn fluxs_marks_are_obeyed() {
    let s = Scenario::new("dialect-flux");
    s.write_spec("web", "dialect: flux");
    let write = |value: &str| {
        let flux =
            |name: &str, mark: &str| marked(config_map(name, value), &format!("kustomize.toolkit.fluxcd.io/{mark}"));
        s.app(
            "web",
            &[
                flux("once", "ssa=IfNotPresent"),
                flux("merged", "ssa=Merge"),
                flux("ignored", "reconcile=disabled"),
                with(flux("sealed", "force=enabled"), "/immutable", true),
            ],
        );
        converge(&s);
    };
    write("one");
    s.kubectl(r#"patch configmap/merged -p {"data":{"extra":"mine"}}"#);
    write("two");
    assert_eq!(
        ["once", "merged", "ignored", "sealed"].map(|name| setting(&s, name)),
        [json!("one"), json!("two"), Value::Null, json!("two")]
    );
    assert_eq!(s.get("configmap/merged")["data"]["extra"], "mine");
}
