//! `import`, from Flux.

use crate::support::authoring::files_under;
use crate::support::charts::{map_template, write_chart};
use crate::support::fixtures::*;
use crate::support::importing::*;
use crate::support::shapes::with;
use crate::support::*;

const OWN: &str = "sourceRef: {kind: GitRepository, name: flux-system}";

fn kustomization(name: &str, keys: &str) -> Value {
    old("Kustomization", &format!("flux-system/{name}"), &format!("{{interval: 1h, prune: true, {OWN}, {keys}}}"))
}

fn release(name: &str, keys: &str) -> Value {
    let chart = "chart: {spec: {chart: redis, version: 1.2.3, sourceRef: {kind: HelmRepository, name: charts, namespace: flux-system}}}";
    old("HelmRelease", name, &format!("{{{chart}, {keys}}}"))
}

fn repository() -> Value {
    old("HelmRepository", "flux-system/charts", "url: https://charts.example.test")
}

fn in_namespace(object: Value, namespace: &str) -> Value {
    with(object, "/metadata/namespace", namespace)
}

fn fleet(s: &Scenario, clusters: &[&str]) -> String {
    s.write_objects(
        "base/cache/all.yaml",
        &[repository(), release("shop/cache", "values: {size: '${SIZE}', host: 'db.${DOMAIN}', tier: '${TIER:=low}'}")],
    );
    s.write_objects("base/web/all.yaml", &[config_map("web", "${DOMAIN} costs $$5")]);
    for (index, cluster) in clusters.iter().enumerate() {
        let keys = "postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]}";
        let settings = with(
            in_namespace(config_map("settings", ""), "flux-system"),
            "/data",
            json!({"SIZE": (index + 1).to_string(), "DOMAIN": "example.test"}),
        );
        s.write_objects(
            &format!("clusters/{cluster}/all.yaml"),
            &[
                settings,
                kustomization("cache", &format!("path: ./base/cache, {keys}")),
                kustomization(
                    "web",
                    &format!("path: base/web, targetNamespace: shop, dependsOn: [{{name: cache}}], {keys}"),
                ),
            ],
        );
    }
    clusters.iter().map(|cluster| format!("clusters/{cluster} ")).collect()
}

#[test]
fn variables_stay_variables_and_clusters_share_one_spec() {
    let s = Scenario::offline("import-variables");
    let report = s.import(&fleet(&s, &["staging", "prod"]));
    assert_eq!(report["lost"], json!([]));
    assert!(
        report["apps"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "cache", "cluster": "prod", "from": "HelmRelease/shop/cache"}))
    );
    let flags = format!("--cluster prod --var-file {}", s.write("../vars.yaml", "DOMAIN: live.test").display());
    assert_eq!(
        s.explained("cache", &flags)["sources"][0]["values"],
        json!({"size": 2, "host": "db.live.test", "tier": "low"})
    );
    assert_eq!(s.explained("web", &flags)["needs"], json!(["cache"]));
    let web = s.rendered_objects(&format!("--path trueup --app web {flags}")).remove(0);
    assert_eq!([&web["metadata"]["namespace"], &web["data"]["key"]], ["shop", "live.test costs $5"]);
    assert_eq!(s.rendered_objects(&format!("--path trueup --app flux-system {flags}")).len(), 1);
    assert_eq!(
        s.read("trueup/clusters/prod.yaml"),
        "apps:\n- \"*\"\noverrides:\n  cache:\n    values:\n      size: 2\n"
    );
}

#[test]
fn a_second_import_changes_nothing_and_overwrites_no_edit() {
    let s = Scenario::offline("import-twice");
    let clusters = fleet(&s, &["prod"]);
    s.commit();
    s.import(&clusters);
    assert_eq!(s.git("status --porcelain"), "?? trueup/");
    s.write("trueup/apps/web.yaml", s.read("trueup/apps/web.yaml") + "timeout: 9m\n");
    s.commit();
    s.import(&clusters);
    s.trueup("import --check").ok();
    assert_eq!(s.git("status --porcelain"), "");

    s.replace("base/cache/all.yaml", "1.2.3", "1.2.4");
    s.trueup("import --check").exits(1).says("prod/cache").never_says("prod/web");
    s.import("");
    assert!(s.read("trueup/apps/cache.yaml").contains("1.2.4") && s.read("trueup/apps/web.yaml").contains("9m"));

    s.replace("clusters/prod/all.yaml", "targetNamespace: shop", "targetNamespace: mall");
    s.commit();
    s.trueup("import").exits(1).says("apps/web.yaml would change");
    // An app that has moved over leaves the old configuration, and must stay in the new one.
    s.write_objects("base/cache/all.yaml", &[repository()]);
    s.commit();
    s.trueup("import").exits(1).says("prod/cache has left the old configuration");
    assert_eq!(s.git("status --porcelain"), "");
}

#[test]
fn a_release_keeps_its_name_and_its_values_from_everywhere() {
    let s = Scenario::offline("import-release");
    let values = with(
        in_namespace(config_map("values", ""), "shop"),
        "/data",
        json!({"values.yaml": "a: {x: 1, z: 1}\nb: ${HOME}", "count": "3"}),
    );
    let from = "valuesFrom: [{kind: ConfigMap, name: values}, {kind: ConfigMap, name: values, valuesKey: count, targetPath: 'a.list[0]'},
        {kind: Secret, name: login, valuesKey: password, targetPath: auth.password}]";
    let long = "a-name-that-is-much-longer-than-helm-allows-for-a-release";
    write_chart(&s, "charts/own", "1.0.0", &map_template("\"own\"", ".Release.Name"));
    s.write_objects("other/all.yaml", &[values]);
    s.write_objects(
        "prod/all.yaml",
        &[
            repository(),
            kustomization("other", "path: other"),
            release("shop/cache", &format!("targetNamespace: data, {from}, values: {{a: {{z: 2}}}}")),
            release("blog/cache", &format!("releaseName: {long}, dependsOn: [{{name: cache, namespace: shop}}]")),
            old(
                "HelmRelease",
                "flux-system/own",
                &format!("{{targetNamespace: shop, chart: {{spec: {{chart: ./charts/own, {OWN}}}}}}}"),
            ),
        ],
    );
    assert_eq!(s.import("prod")["lost"], json!([]));
    let spec =
        s.explained("shop-cache", &format!("--var-file {}", s.write("../vars.yaml", "password: live").display()));
    assert_eq!(
        [&spec["namespace"], &spec["sources"][0]["release"], &spec["sources"][0]["version"]],
        ["data", "data-cache", "1.2.3"]
    );
    let values = &spec["sources"][0]["values"];
    assert_eq!((&values["a"], &values["b"]), (&json!({"x": 1, "z": 2, "list": [3]}), &json!("${HOME}")));
    assert!(s.read("trueup/apps/shop-cache.yaml").contains("${vars.password}"));
    let spec = s.explained("blog-cache", "");
    assert_eq!(spec["sources"][0]["release"], format!("{}-{}", &long[..40], &upstream::sha256(long)[..12]));
    assert_eq!(spec["needs"], json!(["shop-cache"]));
    assert_eq!(s.rendered_objects("--path trueup --app own")[0]["data"]["key"], "shop-own");
}

#[test]
fn a_kustomization_may_read_files_outside_its_folder_as_under_flux() {
    let s = Scenario::offline("import-outside");
    s.write_objects("shared/map.yaml", &[config_map("shared", "one")]);
    s.write("shared/app.conf", "two");
    s.write(
        "web/kustomization.yaml",
        "resources: [../shared/map.yaml]\nconfigMapGenerator: [{name: conf, files: [../shared/app.conf]}]\n",
    );
    s.write_objects("prod/all.yaml", &[kustomization("web", "path: web, commonMetadata: {labels: {team: shop}}")]);
    s.import("prod");
    let objects = s.rendered_objects("--path trueup");
    assert_eq!(
        [&objects[0]["data"]["app.conf"], &objects[1]["data"]["key"], &objects[1]["metadata"]["labels"]["team"]],
        ["two", "one", "shop"]
    );
}

#[test]
fn what_cannot_come_over_is_listed_and_nothing_panics() {
    let s = Scenario::offline("import-faults");
    s.write_objects("web/all.yaml", &[config_map("web", "one")]);
    s.write_objects("loop/all.yaml", &[kustomization("loop", "path: loop")]);
    s.write("broken/all.yaml", "kind: [fluxcd.io/v1 x.fluxcd.io/v1");
    s.write_objects(
        "prod/all.yaml",
        &[
            repository(),
            kustomization("loop", "path: loop"),
            kustomization("missing", "path: nowhere"),
            kustomization("outside", "path: ../.."),
            kustomization("broken", "path: broken"),
            kustomization("hen", "path: web, dependsOn: [{name: egg}, {name: nobody}], novel: {field: 1}"),
            kustomization("egg", "path: web, dependsOn: [{name: hen}], patches: 7"),
            kustomization("remote", "path: web, kubeConfig: {secretRef: {name: other}}"),
            old("Kustomization", "flux-system/lost", "{path: web, sourceRef: {kind: Bucket, name: none}}"),
            old("HelmRelease", "shop/empty", "7"),
            release("shop/secret", "valuesFrom: [{kind: Secret, name: values}], timeout: soon"),
        ],
    );
    assert_eq!(
        losses(&s.import("prod")),
        [
            "!HelmRelease/shop/empty spec",
            "!HelmRelease/shop/secret spec",
            "!HelmRelease/shop/secret spec.valuesFrom.0",
            "!Kustomization/flux-system/broken spec.path",
            "Kustomization/flux-system/egg spec.dependsOn",
            "!Kustomization/flux-system/egg spec.patches",
            "Kustomization/flux-system/hen spec.dependsOn",
            "!Kustomization/flux-system/hen spec.novel.field",
            "!Kustomization/flux-system/lost spec.sourceRef",
            "!Kustomization/flux-system/missing spec.path",
            "!Kustomization/flux-system/outside spec.path",
            "!Kustomization/flux-system/remote spec.kubeConfig",
        ]
    );
    assert!(s.read("trueup/apps/secret.yaml").contains("# NOT CARRIED OVER, spec.valuesFrom.0"));
    s.trueup("import web --into other").exits(2).says("web holds none of Flux's or Argo CD's objects");
    s.trueup("import nowhere --into other").exits(2).says("nowhere cannot be read");
}

#[test]
fn many_clusters_share_layers_and_values_files_and_each_still_gets_its_own() {
    let s = Scenario::offline("import-fleet");
    let names = ["prod-eu", "prod-us", "prod-asia", "test-eu", "test-us", "test-asia"];
    let values = |cluster: &str, app: usize| {
        let global = json!({"registry": "r".repeat(200), "region": cluster.split('-').next_back(), "name": cluster});
        let own = if cluster.starts_with("prod") {
            json!({"replicas": 3, "gone": null})
        } else {
            json!({"replicas": 1, "debug": {}})
        };
        with(own, "/global", if app == 3 { with(global, "/extra", true) } else { global })
    };
    for cluster in names {
        let releases = (0..4).map(|app| {
            with(
                release(&format!("shop/app-{app}"), &format!("timeout: {}m", if cluster < "q" { 9 } else { 2 })),
                "/spec/values",
                values(cluster, app),
            )
        });
        s.write_objects(&format!("{cluster}/all.yaml"), &releases.chain([repository()]).collect::<Vec<_>>());
    }
    s.import(&names.join(" "));
    for (cluster, app) in names.into_iter().flat_map(|cluster| [(cluster, 0), (cluster, 3)]) {
        assert_eq!(
            s.explained(&format!("app-{app}"), &format!("--cluster {cluster}"))["sources"][0]["values"],
            values(cluster, app)
        );
    }
    assert!(s.read("trueup/clusters/prod-eu.yaml").contains("_prod"));
    let all: String = files_under(&s.repo.join("trueup"))
        .iter()
        .map(|file| std::fs::read_to_string(s.repo.join("trueup").join(file)).unwrap())
        .collect();
    assert_eq!(all.matches(&"r".repeat(200)).count(), 2, "{all}");
}

#[test]
fn the_old_tools_objects_in_an_app_get_a_hint_to_import_and_jsonnet_is_named() {
    let s = Scenario::new("import-hints");
    s.app("flux", &[with(old("OCIRepository", "shop/web", "{}"), "/metadata/namespace", &*s.ns)]);
    s.write("apps/jsonnet/main.jsonnet", "{}");
    s.commit();
    s.sync()
        .has("flux", "Blocked/UnknownKind")
        .tells("flux", "`trueup import`")
        .tells("jsonnet", "main.jsonnet is skipped");
}

#[test]
fn a_variable_that_only_the_cluster_has_is_followed_or_listed_and_never_guessed() {
    let s = Scenario::offline("import-hidden");
    let renderers = "postRenderers: [{kustomize: {patches: [{target: {kind: Ingress}, patch: \"- op: add\\n  path: /host\\n  value: a.${DOMAIN}\"}]}}]";
    s.write_objects("web/all.yaml", &[config_map("web", "one")]);
    s.write_objects(
        "base/all.yaml",
        &[
            repository(),
            release("shop/patched", renderers),
            release("shop/switched", "values: {on: '${ON:=false}'}"),
            release("shop/counted", "values: {replicas: '${REPLICAS}'}"),
            kustomization("web", "path: '${FOLDER:=web}'"),
        ],
    );
    s.write_objects(
        "prod/all.yaml",
        &[kustomization("base", "path: base, postBuild: {substituteFrom: [{kind: Secret, name: hidden}]}")],
    );
    assert_eq!(
        losses(&s.import("prod")),
        [
            "HelmRelease/shop/counted spec.values",
            "!HelmRelease/shop/switched spec.values",
            "!Kustomization/flux-system/web spec.path"
        ]
    );
    let spec = s.read("trueup/apps/patched.yaml");
    assert!(spec.contains("a.${vars.DOMAIN}") && spec.contains("flux-system/hidden"), "{spec}");
}

#[test]
fn a_values_file_keeps_its_quotes_and_a_secret_one_is_never_copied() {
    let s = Scenario::offline("import-files");
    let from = "valuesFrom: [{kind: Secret, name: login}, {kind: ConfigMap, name: values}]";
    s.write_objects("base/all.yaml", &[repository(), release("shop/cache", from)]);
    s.write("base/values.yaml", "tag: \"${VERSION}\"\nsize: ${SIZE}\n");
    s.write("base/login.yaml", "password: hunter2\n");
    s.write(
        "base/kustomization.yaml",
        "{resources: [all.yaml], generatorOptions: {disableNameSuffixHash: true},
          configMapGenerator: [{name: values, namespace: shop, files: [values.yaml]}],
          secretGenerator: [{name: login, namespace: shop, files: [values.yaml=login.yaml]}]}",
    );
    s.write_objects(
        "prod/all.yaml",
        &[kustomization("base", "path: base, postBuild: {substitute: {VERSION: '1.20', SIZE: '3'}}")],
    );
    assert_eq!(s.import("prod")["lost"], json!([]));
    assert_eq!(
        s.explained("cache", "")["sources"][0]["values"],
        json!({"password": "hunter2", "size": 3, "tag": "1.20"})
    );
    assert!(!s.read("trueup/apps/cache.yaml").contains("hunter2"));
}

#[test]
fn another_branch_an_ignored_file_and_replaced_defaults_are_listed() {
    let s = Scenario::offline("import-unseen");
    ["web/a.yaml", "web/old/b.yaml", "web/old/kept.yaml"]
        .iter()
        .enumerate()
        .for_each(|(at, file)| s.write_objects(file, &[config_map(&format!("m{at}"), "")]));
    s.write(".sourceignore", "# Not for Flux.\n\nold/\n!kept.yaml\n");
    write_chart(&s, "own", "1.0.0", &map_template("\"own\"", ".Release.Name"));
    s.write("own/values.yaml", "debug: true");
    s.write("own/prod.yaml", "size: 2");
    s.write_objects(
        "prod/all.yaml",
        &[
            old(
                "GitRepository",
                "flux-system/flux-system",
                "{url: 'https://git.example.test/fleet', ref: {branch: production}}",
            ),
            kustomization("web", "path: web"),
            old(
                "HelmRelease",
                "flux-system/own",
                &format!("{{chart: {{spec: {{chart: own, valuesFiles: [own/prod.yaml], {OWN}}}}}}}"),
            ),
        ],
    );
    s.commit();
    let report = s.import("prod");
    assert_eq!(
        losses(&report),
        [
            "!GitRepository/flux-system/flux-system spec.ref",
            "!HelmRelease/flux-system/own spec.chart.spec.valuesFiles",
            "!Kustomization/flux-system/web spec.path"
        ]
    );
    assert!(report.to_string().contains("web/old/b.yaml"));
}

#[test]
fn an_image_policy_becomes_an_entry_of_the_app_that_has_its_marker() {
    let s = Scenario::offline("import-images");
    let image =
        |kind: &str, spec: &str| with(old(kind, "flux-system/web", spec), "/apiVersion", "image.toolkit.fluxcd.io/v1");
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - name: web\n    image:";
    s.write(
        "web/pod.yaml",
        format!("{pod} registry.example.test/web:1.0.0 # {{\"$imagepolicy\": \"flux-system:web\"}}\n"),
    );
    s.write_objects(
        "prod/all.yaml",
        &[
            kustomization("web", "path: web"),
            image("ImageRepository", "image: registry.example.test/web"),
            image("ImagePolicy", "{imageRepositoryRef: {name: web}, policy: {semver: {range: 1.x}}}"),
        ],
    );
    assert_eq!(s.import("prod")["lost"], json!([]));
    assert_eq!(
        s.explained("web", "")["images"],
        json!([{"name": "registry.example.test/web", "update": "auto", "version": "1.x"}])
    );
}
