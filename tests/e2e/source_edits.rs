//! A source's `kustomize`, `envsubst` and `exclude`, and a kustomization's `helmCharts`.

use crate::support::charts::*;
use crate::support::fixtures::*;
use crate::support::upstream::manifest;
use crate::support::*;

fn built_by_kustomize(s: &Scenario, words: &str) -> Vec<Value> {
    let printed = run(s.program("kustomize").arg("build").args(words.split(' '))).ok().stdout;
    printed.split("\n---\n").map(|text| serde_saphyr::from_str(text).unwrap()).collect()
}

#[test]
fn edits_give_what_kustomize_gives_for_the_same_keys() {
    let s = Scenario::offline("edits-same");
    let web = shapes::with(deployment("web", "true"), "/spec/template/spec/containers/0/image", "web:1");
    for folder in ["plain", "own"] {
        s.write(&format!("{folder}/web.yaml"), web.to_string());
        s.write(&format!("{folder}/more/a.yaml"), manifest("a", "one"));
    }
    s.write(
        "own/kustomization.yaml",
        "resources: [web.yaml, more/a.yaml]\nnamePrefix: old-\nimages: [{name: web, digest: 'sha256:00'}]\n",
    );
    s.write(
        "extra/kustomization.yaml",
        "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [b.yaml]\n",
    );
    s.write("extra/b.yaml", manifest("b", "two"));
    let edits = json!({
        "namespace": "shop", "namePrefix": "eu-", "nameSuffix": "-v2", "components": ["../extra"],
        "labels": [{"pairs": {"team": "shop"}, "includeSelectors": true}], "images": [{"name": "web", "newTag": "1.20"}],
        "patches": [{"target": {"kind": "Deployment"}, "patch": r#"[{"op": "add", "path": "/spec/paused", "value": true}]"#}],
    });
    s.copy(&s.repo.join("plain"), "reference");
    s.write(
        "reference/kustomization.yaml",
        shapes::with(edits.clone(), "/resources", json!(["web.yaml", "more/a.yaml"])).to_string(),
    );
    let expected = built_by_kustomize(&s, "reference");
    s.commit();
    let (_server, url) = s.serve_repo();
    for source in ["path: plain".into(), "path: own".into(), format!("git: '{url}', path: plain, follow: true")] {
        s.write_spec("web", &format!("sources: [{{{source}, kustomize: {edits}}}]"));
        assert_eq!(s.rendered_objects(""), expected, "{source}");
    }
    write_chart(&s, "chart", "1.0.0", "");
    s.write_spec("web", "sources: [{path: chart, kustomize: {namePrefix: a}}]");
    s.check_fault("web", "RenderFailed").says("is a chart").says("patches");
}

#[test]
fn a_folder_is_shared_with_flux_by_envsubst_and_exclude() {
    let s = Scenario::offline("edits-flux");
    let disabled = shapes::with(
        config_map("c", "${size}"),
        "/metadata/annotations",
        json!({"kustomize.toolkit.fluxcd.io/substitute": "disabled"}),
    );
    let flux =
        json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": {"name": "${unset}"}});
    for (index, object) in
        [config_map("a", "${size}-$${size}"), config_map("b", "${zone:=north}"), disabled, flux].iter().enumerate()
    {
        s.write(&format!("shared/{index}.yaml"), object.to_string());
    }
    s.write_spec("web", "vars: {size: large}\nsources: [{path: shared, envsubst: true, exclude: [GitRepository.source.toolkit.fluxcd.io]}]");
    assert_eq!(s.rendered_keys(""), ["a=large-${size}", "b=north", "c=${size}"]);
    s.write_spec("web", "vars: {size: large}\nsources: [{path: shared, envsubst: true}]");
    s.check_fault("web", "RenderFailed").says("shared/3.yaml").says("unset");
}

#[test]
fn helm_charts_are_pinned_and_render_as_under_kustomize() {
    let s = Scenario::offline("edits-charts");
    s.write("../chart-sources/demo/values.yaml", "{}");
    let charts = demo_repository(&s, &["1.0.0", "1.1.0"]);
    let value = r#"print .Release.Namespace "-" .Values.a "-" .Values.b "-" .Values.c"#;
    write_chart(&s, "apps/web/charts/own", "1.0.0", &map_template(".Release.Name", value));
    s.write("apps/web/charts/own/values.yaml", "{a: chart, b: chart, c: chart}");
    s.write("apps/web/charts/own/crds/widget.json", widget_crd("example.test").to_string());
    s.write("apps/web/first.yaml", "{a: file, b: file}");
    s.write("apps/web/last.yaml", "{c: last}");
    let inline = json!({"a": "inline", "c": "inline"});
    let kustomization = json!({"namespace": "shop", "namePrefix": "eu-", "helmCharts": [
        {"name": "demo", "repo": charts.url, "version": "1.0.0"},
        {"name": "own", "releaseName": "one", "namespace": "shop", "valuesFile": "first.yaml", "valuesInline": inline},
        {"name": "own", "releaseName": "two", "namespace": "shop", "valuesFile": "first.yaml", "valuesInline": inline, "valuesMerge": "merge"},
        {"name": "own", "releaseName": "three", "namespace": "shop", "valuesInline": inline, "additionalValuesFiles": ["last.yaml"]},
    ]});
    s.write("apps/web/kustomization.yaml", kustomization.to_string());
    s.check_fault("web", "NotPinned");
    s.trueup("lock").ok();
    s.trueup("vendor").ok();
    s.copy(&s.repo.join("apps/web"), "reference");
    let built = built_by_kustomize(&s, "--enable-helm reference").into_iter();
    let expected: Vec<_> = built.map(|object| shapes::with(object, "/metadata/namespace", "edits-charts")).collect();
    drop(charts);
    s.empty_cache();
    assert_eq!((s.rendered_objects(""), expected.len()), (expected, 4));
}

#[test]
fn envsubst_may_give_a_namespace_and_masks_what_it_makes_of_a_secret() {
    let s = Scenario::offline("edits-envsubst");
    s.write(
        "base/a.yaml",
        shapes::with(config_map("${name}", "${password^^}"), "/metadata/namespace", "${zone}").to_string(),
    );
    s.write_spec(
        "web",
        "varsFrom: [{secret: a/b}]\nvars: {name: a1, zone: north}\nsources: [{path: base, envsubst: true}]",
    );
    let flag = format!("--var-file {}", s.write("../vars.yaml", "password: hunter2").display());
    for _ in 0..2 {
        assert_eq!(s.rendered_keys(&flag), ["a1=***"]);
        assert_eq!(s.rendered_objects(&flag)[0]["metadata"]["namespace"], "north");
        s.write("base/kustomization.yaml", "resources: [a.yaml]");
    }
}

#[test]
fn a_cluster_promotes_an_image_and_keeps_the_other_edits() {
    let s = Scenario::offline("edits-promote");
    s.write(
        "base/web.yaml",
        shapes::with(deployment("web", "true"), "/spec/template/spec/containers/0/image", "web").to_string(),
    );
    s.write("base/pause.yaml", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {paused: true}}");
    let edits = "{namePrefix: a-, patches: [{path: pause.yaml}], images: [{name: web, newName: registry.test/web, newTag: v1}]}";
    s.write_spec("web", &format!("sources: [{{name: own, path: base, kustomize: {edits}}}]"));
    s.write(
        "clusters/prod.yaml",
        "overrides: {web: {sources: {own: {kustomize: {images: [{name: web, newTag: 1.20}]}}}}}",
    );
    let [web] = &s.rendered_objects("")[..] else { panic!() };
    assert_eq!(web["spec"]["template"]["spec"]["containers"][0]["image"], "registry.test/web:1.20");
    assert!(web["metadata"]["name"] == "a-web" && web["spec"]["paused"] == true);
}
