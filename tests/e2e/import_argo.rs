//! `import`, from Argo CD.

use crate::support::charts::write_chart;
use crate::support::fixtures::*;
use crate::support::importing::*;
use crate::support::shapes::marked;
use crate::support::*;

const REPO: &str = "repoURL: 'git@git.example.test:ops/fleet.git'";
const AUTOMATIC: &str = "project: default, syncPolicy: {automated: {prune: true, selfHeal: true}}";
const HERE: &str = "destination: {server: 'https://kubernetes.default.svc', namespace: shop}";

fn import(s: &Scenario, objects: &[Value]) -> Value {
    s.git("remote add origin https://git.example.test/ops/fleet");
    s.write("prod.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    s.import("prod.json")
}

fn application(name: &str, keys: &str) -> Value {
    old("Application", &format!("argocd/{name}"), &format!("{{{AUTOMATIC}, {HERE}, {keys}}}"))
}

fn set(name: &str, keys: &str, app: &str, spec: &str) -> Value {
    old(
        "ApplicationSet",
        &format!("argocd/{name}"),
        &format!("{{{keys}, template: {{metadata: {{name: '{app}'}}, spec: {{{AUTOMATIC}, {spec}}}}}}}"),
    )
}

fn cluster(name: &str, tier: &str) -> Value {
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "tier": tier});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels},
           "stringData": {"name": name, "server": format!("https://{name}.example.test"), "config": "top secret"}})
}

/// The chart's one object shows its release and its values.
fn write_echo(s: &Scenario) {
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}'}, data: {key: {{ toJson .Values | quote }}}}";
    write_chart(s, "echo", "1.0.0", template);
}

/// Each object as `NAMESPACE/NAME VALUE`.
fn deployed(s: &Scenario, flags: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let line = |it: &Value| {
        format!("{}/{} {}", text(&it["metadata"]["namespace"]), text(&it["metadata"]["name"]), text(&it["data"]["key"]))
    };
    s.rendered_objects(&format!("--path trueup {flags}")).iter().map(line).collect()
}

#[test]
fn each_kind_of_source_gives_what_argo_cd_would_apply() {
    let s = Scenario::offline("import-sources");
    write_echo(&s);
    s.write("settings/prod.yaml", "{a: file, b: file, c: file}");
    s.write_objects("plain/top.yaml", &[config_map("top", "one")]);
    s.write_objects("plain/below/deep.yaml", &[config_map("deep", "one")]);
    s.write_objects("built/map.yaml", &[config_map("built", "one"), deployment("web", "")]);
    s.write("built/kustomization.yaml", "resources: [map.yaml]");
    s.write("built/.argocd-source.yaml", "kustomize: {nameSuffix: -late}");
    let helm = "helm: {releaseName: other, valueFiles: [$own/settings/prod.yaml], values: 'z: 0', valuesObject: {b: object, c: object},
        parameters: [{name: c, value: $ARGOCD_APP_NAME}, {name: d.e, value: '1'}, {name: f, value: '1', forceString: true}]}";
    let edits = "kustomize: {images: ['example.test/busybox=example.test/other:2'], replicas: [{name: web, count: '3'}], commonAnnotations: {a: b}}";
    let report = import(
        &s,
        &[
            application("chart", &format!("sources: [{{{REPO}, ref: own}}, {{{REPO}, path: echo, {helm}}}]")),
            application("plain", &format!("source: {{{REPO}, path: plain, targetRevision: HEAD}}")),
            application("built", &format!("source: {{{REPO}, path: built, {edits}}}")),
        ],
    );
    assert_eq!(losses(&report), ["Application/argocd/plain spec.source.path"]);
    assert_eq!(
        deployed(&s, "--app chart"),
        [r#"shop/other {"a":"file","b":"object","c":"chart","d":{"e":1},"f":"1"}"#]
    );
    assert_eq!(deployed(&s, "--app plain"), ["shop/top one"]);
    let web = s.rendered_objects("--path trueup --app built").pop().unwrap();
    let template = &web["spec"]["template"];
    assert_eq!(
        [
            &web["metadata"]["name"],
            &template["spec"]["containers"][0]["image"],
            &template["metadata"]["annotations"]["a"]
        ],
        ["web-late", "example.test/other:2", "b"]
    );
    assert_eq!(web["spec"]["replicas"], 3);
}

#[test]
fn policies_windows_and_waves_come_over_and_the_rest_is_listed() {
    let s = Scenario::offline("import-policies");
    let remote = "source: {repoURL: registry.example.test/charts, chart: redis, targetRevision: 1.x}";
    let manual = old(
        "Application",
        "argocd/manual",
        &format!(
            "{{project: shop, {HERE}, {remote}, ignoreDifferences: [{{kind: Deployment, jsonPointers: [/spec/replicas]}}]}}"
        ),
    );
    s.write_objects(
        "children/all.yaml",
        &[marked(manual, "argocd.argoproj.io/sync-wave=1"), application("first", remote)],
    );
    s.write("jsonnet/main.jsonnet", "{}");
    let window = "{kind: deny, schedule: '0 15 * * 5', duration: 64h, timeZone: Europe/Berlin, applications: ['man*']}";
    let report = import(
        &s,
        &[
            application("root", &format!("source: {{{REPO}, path: children}}")),
            old(
                "AppProject",
                "argocd/shop",
                &format!(
                    "{{sourceRepos: ['*'], destinations: [{{namespace: shop, server: '*'}}], syncWindows: [{window}]}}"
                ),
            ),
            application("plugged", &format!("source: {{{REPO}, path: children, plugin: {{name: own}}}}")),
            application("jsonnet", &format!("source: {{{REPO}, path: jsonnet}}")),
            application(
                "argo",
                "source: {repoURL: 'https://argoproj.example.test', chart: argo-cd, targetRevision: 8.0.0}",
            ),
        ],
    );
    assert_eq!(
        losses(&report),
        [
            "AppProject/argocd/shop spec.destinations",
            "!Application/argocd/jsonnet spec.source.path",
            "!Application/argocd/plugged spec.source.plugin"
        ]
    );
    assert_eq!(report["leftOut"], json!(["Application/argocd/argo"]));
    let spec = s.explained("manual", "");
    assert_eq!(
        spec["gates"],
        json!({"approval": true, "windows": [{"deny": "0 15 * * 5", "for": "64h", "zone": "Europe/Berlin"}]})
    );
    assert_eq!(
        [&spec["prune"], &spec["needs"], &spec["ignore"][0]["paths"]],
        [&json!(false), &json!(["first"]), &json!(["/spec/replicas"])]
    );
    assert_eq!(
        spec["sources"],
        json!([{"chart": "oci://registry.example.test/charts/redis", "version": "1.x", "follow": true}])
    );
    assert!(!s.repo.join("trueup/apps/root.yaml").exists());
}

#[test]
fn sets_over_folders_files_and_lists_become_generators() {
    let s = Scenario::offline("import-each");
    write_echo(&s);
    for name in ["cart", "search"] {
        s.write_objects(&format!("services/{name}/all.yaml"), &[config_map(name, "one")]);
        s.write(
            &format!("tenants/{name}.yaml"),
            format!("team: {{colour: {}}}", if name == "cart" { "red" } else { "blue" }),
        );
    }
    let echo = |value: &str| {
        format!("{HERE}, source: {{{REPO}, path: echo, helm: {{parameters: [{{name: v, value: '{value}'}}]}}}}")
    };
    let folders = format!(
        "destination: {{name: in-cluster, namespace: '{{{{path.basename}}}}'}}, source: {{{REPO}, path: '{{{{path}}}}'}}"
    );
    let report = import(
        &s,
        &[
            set(
                "services",
                &format!("generators: [{{git: {{{REPO}, revision: HEAD, directories: [{{path: 'services/*'}}]}}}}]"),
                "{{path.basename}}",
                &folders,
            ),
            set(
                "tenants",
                &format!("goTemplate: true, generators: [{{git: {{{REPO}, files: [{{path: 'tenants/*.yaml'}}]}}}}]"),
                r#"t-{{ .path.filename | trimSuffix ".yaml" | normalize }}"#,
                &echo("{{ .team.colour }}"),
            ),
            set(
                "sizes",
                "generators: [{list: {elements: [{size: small, cpu: 100m}, {size: large, cpu: 900m}]}}]",
                "{{size}}",
                &echo("{{cpu}}"),
            ),
            set(
                "shouts",
                "goTemplate: true, generators: [{list: {elements: [{word: hey}, {word: ho}]}}]",
                "{{.word}}",
                &echo("{{ upper .word }}"),
            ),
        ],
    );
    assert_eq!(report["lost"], json!([]));
    let mut specs: Vec<_> =
        std::fs::read_dir(s.repo.join("trueup/apps")).unwrap().map(|it| it.unwrap().file_name()).collect();
    specs.sort();
    assert_eq!(specs, ["hey.yaml", "ho.yaml", "services.yaml", "sizes.yaml", "tenants.yaml"]);
    let echoed = |name: &str, value: &str| format!(r#"shop/{name} {{"v":"{value}"}}"#);
    assert_eq!(
        deployed(&s, ""),
        [
            "cart/cart one".into(),
            echoed("hey", "HEY"),
            echoed("ho", "HO"),
            echoed("large", "900m"),
            "search/search one".into(),
            echoed("small", "100m"),
            echoed("t-cart", "red"),
            echoed("t-search", "blue"),
        ]
    );
    s.write_objects("services/new/all.yaml", &[config_map("new", "one")]);
    assert_eq!(deployed(&s, "--app new"), ["new/new one"]);
}

#[test]
fn sets_over_clusters_become_overrides() {
    let s = Scenario::offline("import-clusters");
    write_echo(&s);
    ["a", "b", "skipped"]
        .into_iter()
        .for_each(|name| s.write_objects(&format!("addons/{name}/all.yaml"), &[config_map(name, "one")]));
    let there = "destination: {server: '{{server}}', namespace: shop}";
    let remote = "{clusters: {selector: {matchExpressions: [{key: tier, operator: Exists}]}, values: {size: 'small-{{metadata.labels.tier}}'}}}";
    let merge = format!(
        "generators: [{{merge: {{mergeKeys: [name], generators: [{remote}, {{list: {{elements: [{{name: eu, values.size: large}}]}}}}]}}}}]"
    );
    let folders =
        format!("{{git: {{{REPO}, directories: [{{path: 'addons/*'}}, {{path: addons/skipped, exclude: true}}]}}}}");
    let matrix = format!(
        "generators: [{{matrix: {{generators: [{folders}, {{clusters: {{selector: {{matchLabels: {{tier: live}}}}}}}}]}}}}]"
    );
    let report = import(
        &s,
        &[
            cluster("eu", "live"),
            cluster("lab", "test"),
            set(
                "web",
                &merge,
                "{{name}}-web",
                &format!("{there}, source: {{{REPO}, path: echo, helm: {{values: 'size: {{{{values.size}}}}'}}}}"),
            ),
            set(
                "addons",
                &matrix,
                "{{path.basename}}-{{name}}",
                &format!("{there}, source: {{{REPO}, path: '{{{{path}}}}'}}"),
            ),
            set("reviews", "generators: [{scmProvider: {}}]", "{{repository}}", there),
        ],
    );
    assert_eq!(losses(&report), ["!ApplicationSet/argocd/reviews spec.generators.0"]);
    assert_eq!(deployed(&s, "--cluster eu"), ["shop/a one", "shop/b one", r#"shop/eu-web {"size":"large"}"#]);
    assert_eq!(deployed(&s, "--cluster lab"), [r#"shop/lab-web {"size":"small-test"}"#]);
    assert!(
        s.read("trueup/apps/web.yaml").contains("${vars.cluster}-web") && deployed(&s, "--cluster prod").is_empty()
    );
    assert_eq!(run(s.program("grep").args(["-r", "top secret", "trueup"])).code, 1);
}

#[test]
fn a_name_that_may_be_a_releases_is_kept_and_what_is_excluded_stays_so() {
    let s = Scenario::offline("import-edges");
    s.write_objects("apps/web/all.yaml", &[config_map("web", "one")]);
    let own = "repoURL: 'https://git.example.test/ops/fleet'";
    let folders = format!(
        "generators: [{{git: {{{own}, directories: [{{path: 'apps/*'}}, {{path: 'apps/wip-*', exclude: true}}]}}}}]"
    );
    let one = "generators: [{list: {elements: [{on: prod}]}}]";
    let report = import(
        &s,
        &[
            set("folders", &folders, "{{path.basename}}", &format!("{HERE}, source: {{{own}, path: '{{{{path}}}}'}}")),
            set(
                "far",
                one,
                "prod-far",
                &format!(
                    "{HERE}, source: {{repoURL: 'https://git.example.test/other', path: far, targetRevision: 1.2.x}}"
                ),
            ),
            set(
                "near",
                one,
                "addon-prod-near",
                &format!(
                    "{HERE}, source: {{repoURL: 'https://charts.example.test', chart: near, targetRevision: 1.0.0}}"
                ),
            ),
            application("example", "source: {repoURL: 'https://git.example.test/argoproj/argo-cd', path: examples}"),
        ],
    );
    let names: Vec<&Value> = report["apps"].as_array().unwrap().iter().map(|app| &app["name"]).collect();
    assert_eq!(names, ["addon-near", "example", "prod-far", "web"]);
    assert_eq!(losses(&report), ["!Application/argocd/prod-far spec.source.targetRevision"]);
    assert!(!s.read("trueup/apps/web.yaml").contains("each"));
}

#[test]
fn the_import_does_not_read_its_own_output() {
    let s = Scenario::offline("import-top");
    s.write_objects("web/all.yaml", &[config_map("web", "one")]);
    let own = "repoURL: 'https://git.example.test/ops/fleet'";
    let folders = format!("generators: [{{git: {{{own}, directories: [{{path: '*'}}]}}}}]");
    import(&s, &[set("folders", &folders, "{{path}}", &format!("{HERE}, source: {{{own}, path: '{{{{path}}}}'}}"))]);
    s.trueup("import --check").ok();
    assert_eq!(deployed(&s, ""), ["shop/web one"]);
}
