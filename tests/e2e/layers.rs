//! Cluster files that extend others, overrides, `explain`, and `diff --base` for a fleet.

use crate::support::charts::*;
use crate::support::fixtures::*;
use crate::support::*;

fn fleet(name: &str) -> Scenario {
    let s = Scenario::offline(name);
    s.copy_example("fleet");
    s.commit();
    s
}

#[test]
fn every_example_passes_check_with_no_network() {
    for (name, apps) in [
        ("fleet", "2 apps"),
        ("services", "4 apps"),
        ("previews", "1 app"),
        ("teams/platform", "2 apps"),
        ("teams/shop", "2 apps"),
    ] {
        let s = Scenario::offline("examples");
        s.copy_example(name);
        s.trueup("check").ok().says(&format!("{apps} checked: 0 faults, 0 warnings")).never_says("fetching");
    }
}

#[test]
fn a_tiers_version_is_one_line_and_one_diff() {
    let s = fleet("layers-diff");
    s.write("clusters/prod-eu-7.yaml", "extends:\n  - _prod\n  - _eu\n");
    let added = s.trueup("diff --base HEAD --cluster prod-eu-7").exits(1);
    added.says("create ConfigMap web/web").says("replicas: \"6\"").never_says("debug-tools");
    s.commit();

    s.replace("clusters/_prod.yaml", "1.0.0", "1.1.0");
    let json = s.trueup("diff --base HEAD -o json").exits(1).json();
    let [only] = &json["apps"].as_array().unwrap()[..] else { panic!("{json:#}") };
    let clusters = only["clusters"].as_array().unwrap();
    assert!(
        clusters.len() == 13 && clusters.iter().all(|name| name.as_str().unwrap().starts_with("prod-")),
        "{only:#}"
    );
    s.trueup("diff --base HEAD -o markdown").exits(1).says("1 to change").says("web on prod-eu-1, prod-eu-2");

    s.replace("clusters/_eu.yaml", "eu}", "europe}");
    let json = s.trueup("diff --base HEAD -o json").exits(1).json();
    let sizes: Vec<_> =
        json["apps"].as_array().unwrap().iter().map(|it| it["clusters"].as_array().unwrap().len()).collect();
    assert_eq!(sizes, [4, 7, 6], "{json:#}");
}

#[test]
fn explain_says_where_each_value_came_from() {
    let s = fleet("layers-explain");
    s.remove("vendor");
    let json = s.trueup("explain web --cluster prod-eu-1 -o json").ok().json();
    for (pointer, value, origin) in [
        ("/sources/0/version", json!("1.0.0"), "clusters/_prod.yaml:6"),
        ("/sources/0/values/replicas", json!(6), "clusters/_prod.yaml:7"),
        ("/sources/0/values/greeting", json!("Hallo"), "values/web-prod-eu-1.yaml:1"),
        ("/sources/0/values/region", json!("eu"), "apps/web.yaml:10"),
        ("/vars/region", json!("eu"), "clusters/_eu.yaml:1"),
        ("/onFailure", json!("rollback"), "clusters/_prod.yaml:4"),
        ("/timeout", json!("3m"), "trueup.yaml:2"),
    ] {
        assert_eq!(
            (json["spec"].pointer(pointer), json["origins"][pointer].as_str()),
            (Some(&value), Some(origin)),
            "{json:#}"
        );
    }
    s.trueup("explain web --cluster dev-us-1")
        .ok()
        .says("sources[0].values.greeting: \"Hello\"")
        .says("# values/web.yaml:2");
    s.trueup("explain debug-tools --cluster prod-eu-1").exits(2).says("debug-tools");
}

#[test]
fn a_fault_in_a_layer_names_its_file_and_line() {
    let s = fleet("layers-faults");
    s.write("clusters/_eu.yaml", "extends: [_us]\n");
    s.write("clusters/_us.yaml", "vars: {}\nextends: [_eu]\n");
    s.trueup("check").exits(2).says("clusters/_us.yaml:2").says("_eu");
    s.git("checkout .");
    s.replace("clusters/dev-eu-1.yaml", "_dev", "_dve");
    s.trueup("check").exits(2).says("clusters/dev-eu-1.yaml:").says("_dev");
    s.trueup("check --cluster dev-eu-2").ok();
    s.git("checkout .");
    s.replace("clusters/_prod.yaml", "values:", "valeus:");
    s.trueup("check --cluster prod-us-1").says("clusters/_prod.yaml:7").says("values");
}

#[test]
fn an_override_reaches_one_of_several_charts_by_its_name() {
    let s = Scenario::offline("layers-named");
    write_chart(
        &s,
        "charts/one",
        "1.0.0",
        &map_template(".Release.Name", r#"print .Values.a "-" .Values.b.c "-" .Values.b.d"#),
    );
    let values = "values: {a: 1, b: {c: 2, d: 3}}";
    s.write_spec("web", &format!("sources:\n- {{chart: charts/one, release: x, {values}}}\n- {{chart: charts/one, release: y1, name: second, {values}}}"));
    s.write(
        "clusters/prod.yaml",
        "overrides:\n  web: {sources: {second: {values: {b: {c: 9}}}, x: {values: {a: 7}}}}\n",
    );
    assert_eq!(s.rendered_keys(""), ["x=7-2-3", "y1=1-9-3"]);
    s.write("clusters/prod.yaml", "overrides:\n  web: {values: {a: 7}}\n");
    s.check_fault("web", "InvalidSpec").says("clusters/prod.yaml:2").says("sources");
}

#[test]
fn a_warning_has_a_code_by_which_its_app_may_allow_it() {
    let s = Scenario::offline("layers-allow");
    let floating = shapes::with(deployment("web", "true"), "/spec/template/spec/containers/0/image", "web:latest");
    s.app("web", &[floating]);
    s.write("apps/web/twice.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: b, a: c}}");
    s.write("apps/broken/a.yaml", "{");
    let codes = || -> Vec<Value> {
        s.trueup("check --app web -o json").ok().json()["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["code"].clone())
            .collect()
    };
    assert_eq!(codes(), ["DuplicateKey", "FloatingImage"]);
    s.write_spec("web", "allow: [DuplicateKey]");
    assert_eq!(codes(), ["FloatingImage"]);
    s.write_spec("web", "allow: [DuplicateKey, FloatingImage]");
    assert!(codes().is_empty());
}

#[test]
fn a_path_from_the_top_reaches_above_the_root() {
    let s = Scenario::offline("layers-top");
    s.write("base/a.yaml", upstream::manifest("a", "${vars.app}-${vars.size:-small}"));
    s.write("deploy/apps/web.yaml", "sources: [{path: /base}]\n");
    s.commit();
    assert_eq!(s.rendered_keys("--path deploy"), ["a=web-small"]);
    assert_eq!(s.rendered_keys(&format!("{} --path deploy", s.url())), ["a=web-small"]);
}

#[test]
fn an_apps_own_variables_are_followed_and_a_default_never_stands_in_for_unreadable_ones() {
    let s = Scenario::new("layers-vars");
    s.app("web", &[config_map("web", "${vars.size:-small}")]);
    s.write_spec("web", "varsFrom: [{configMap: layers-vars/sizes}]");
    s.app("other", &[config_map("other", "${vars.size:-small}")]);
    s.commit();
    let _daemon = s.daemon();
    s.await_verdict("other", "Healthy");
    s.await_verdict("web", "Blocked/RenderFailed").tells("web", "sizes");
    s.kubectl("create configmap sizes --from-literal size=large");
    s.await_verdict("web", "Healthy");
    assert_eq!([s.live_key("web"), s.live_key("other")], ["large", "small"]);
    s.kubectl(r#"patch configmap sizes -p {"data":{"size":"huge"}}"#);
    until("the new value is applied", || s.live_key("web") == "huge");
}

#[test]
fn an_app_that_may_be_empty_is_pruned_but_keeps_its_data() {
    let s = Scenario::new("layers-empty");
    shapes::create_lazy_class(&s);
    s.app("web", &[config_map("web", "one"), shapes::claim("disk", "layers-empty")]);
    s.app("plain", &[config_map("plain", "one")]);
    s.write("clusters/default.yaml", "overrides: {'*': {allowEmpty: true}}");
    shapes::converge(&s);
    s.write("apps/web/app.yaml", "# nothing\n");
    s.write("apps/plain/app.yaml", "");
    s.commit();
    let report = s.sync().all_healthy();
    assert_eq!(report.kept("PersistentVolumeClaim/layers-empty/disk"), Some("HoldsData"));
    assert_eq!(report.kept("ConfigMap/layers-empty/web"), Some("AppHoldsData"));
    assert!(s.exists("configmap/web") && s.exists("pvc/disk") && !s.exists("configmap/plain"));
}

#[test]
fn an_ignored_path_may_pick_a_container_by_name() {
    let s = Scenario::new("layers-ignore");
    let mut web = shapes::idle_deployment("web");
    let containers = web["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap();
    containers.push(shapes::with(containers[0].clone(), "/name", "sidecar"));
    let main = containers[0]["name"].as_str().unwrap().to_owned();
    s.app("web", &[web]);
    s.write_spec("web", "ignore: [{kind: Deployment, paths: ['/spec/template/spec/containers/[name=sidecar]/image']}]");
    shapes::converge(&s);
    s.kubectl(&format!("set image deployment/web sidecar=theirs:1 {main}=theirs:1"));
    s.sync().all_healthy();
    let live = s.get("deployment/web");
    let is_theirs = |index: usize| live["spec"]["template"]["spec"]["containers"][index]["image"] == "theirs:1";
    assert_eq!([is_theirs(0), is_theirs(1)], [false, true]);
}

#[test]
fn a_patterns_values_reach_a_remote_that_turns_out_to_be_a_chart() {
    let (s, other) = (Scenario::offline("layers-pattern"), Scenario::offline("other"));
    write_chart(&other, "chart", "1.0.0", &map_template(".Release.Name", ".Values.size"));
    other.ship("plain");
    for path in ["chart", "deploy"] {
        s.write_spec(path, &format!("sources: [{{git: '{}', path: {path}, follow: true}}]", other.url()));
    }
    s.write(
        "clusters/prod.yaml",
        "apps: ['!debug-*']\noverrides: {'*': {values: {size: large}}, 'team-*': {prune: false}}",
    );
    assert_eq!(s.rendered_keys(""), ["chart=large", "shipped=plain"]);
    s.write("clusters/prod.yaml", "overrides:\n  chart: {values: [a]}");
    s.check_fault("chart", "InvalidSpec").says("clusters/prod.yaml:2");
}

#[test]
fn explain_neither_invents_a_value_nor_shows_a_short_secret() {
    let s = Scenario::offline("layers-secret");
    write_chart(&s, "apps/web", "1.0.0", "");
    s.write(
        "clusters/_all.yaml",
        "after: staging\nvarsFrom: [{secret: a/b}]\noverrides: {web: {values: {pin: '${vars.pin}'}}}",
    );
    s.write("clusters/staging.yaml", "extends: [_all]\nafter: null");
    s.trueup("explain web").exits(2).says("--var-file");
    let file = s.write("../vars.yaml", "pin: 739");
    s.trueup(&format!("explain web --var-file {}", file.display())).ok().says("values.pin: \"***\"").never_says("739");
}
