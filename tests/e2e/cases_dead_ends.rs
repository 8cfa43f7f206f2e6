//! Commits that describe a state which the cluster can hold, but that a plain apply and prune do not reach.

use crate::support::fixtures::*;
use crate::support::shapes::*;
use crate::support::*;

#[test]
fn an_account_that_leaves_git_leaves_the_pod_template() {
    let s = Scenario::new("account-name-removed");
    sync_case(&s, 1);
    s.commit_case(2);
    assert!(s.trueup("diff").stdout.contains("serviceAccountName"));
    s.sync().all_healthy();
    assert!(!s.get("deployment/web")["spec"].to_string().contains("worker"));
    assert!(!s.exists("serviceaccount/worker"));
    assert_eq!(s.writes_during(|| drop(s.sync().all_healthy())), [""; 0]);
}

#[test]
fn the_deprecated_name_of_the_account_can_change() {
    let s = Scenario::new("account-alias");
    for account in ["first", "second"] {
        s.app("web", &[with(idle_deployment("web"), "/spec/template/spec/serviceAccount", account)]);
        converge(&s);
        assert_eq!(s.get("deployment/web")["spec"]["template"]["spec"]["serviceAccountName"], account);
    }
}

#[test]
fn a_container_leaves_although_another_manager_has_changed_it() {
    let s = Scenario::new("foreign-field");
    let container = |name: &str| json!({"name": name, "image": BUSYBOX});
    let web = |names: &[&str]| {
        with(
            idle_deployment("web"),
            "/spec/template/spec/containers",
            names.iter().map(|it| container(it)).collect::<Value>(),
        )
    };
    s.app("web", &[web(&["main", "valid", "invalid"])]);
    converge(&s);
    // An apply alone would leave `invalid` with no image, and `valid` running.
    s.kubectl("set env deployment/web --containers=*in* RELOADED=1 --field-manager=reloader");
    let claimed = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}});
    let patch =
        with(claimed, "/spec/template/spec/containers", json!([{"name": "valid", "image": "example.test/other:1"}]));
    s.try_kubectl(&["patch", "deployment/web", "--field-manager=updater", "-p", &patch.to_string()]).ok();
    for names in [&["main", "invalid"][..], &["main"]] {
        s.app("web", &[web(names)]);
        converge(&s);
        let live = s.get("deployment/web")["spec"]["template"]["spec"]["containers"].take();
        assert_eq!(live.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect::<Vec<_>>(), names);
        assert_eq!(live[0]["env"][0]["name"], "RELOADED");
    }
}

#[test]
fn a_service_does_not_stay_headless_unnoticed() {
    let s = Scenario::new("headless");
    s.app("web", &[with(service("web"), "/spec/clusterIP", "None")]);
    converge(&s);
    s.app("web", &[service("web")]);
    s.commit();
    s.sync().has("web", "Blocked/ImmutableField").tells("web", "recreate: [Service]");
    s.write_spec("web", "recreate: [Service]");
    converge(&s);
    assert_ne!(s.get("service/web")["spec"]["clusterIP"], "None");
}

#[test]
fn a_default_that_a_rule_of_its_parent_refuses_is_removed() {
    let s = Scenario::new("refused-default");
    let group = "refused-default.example.test";
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}, "spare": {"type": "integer"}}});
    let crd = |spec: &Value| {
        with(
            widget_crd(group),
            "/spec/versions/0/schema/openAPIV3Schema",
            json!({"type": "object", "properties": {"spec": spec}}),
        )
    };
    s.app("web", &[crd(&with(spec.clone(), "/properties/spare/default", 1)), widget(group, "one")]);
    converge(&s);
    let spec = with(spec, "/x-kubernetes-validations", json!([{"rule": "self.size == 1 || !has(self.spare)"}]));
    s.app("web", &[crd(&spec), with(widget(group, "one"), "/spec/size", 2)]);
    converge(&s);
    assert_eq!(s.get(&format!("widgets.{group}/one"))["spec"], json!({"size": 2}));
}

#[test]
fn git_scales_to_and_from_zero_under_an_autoscaler() {
    let s = Scenario::new("autoscaler-at-zero");
    for (step, replicas) in [(1, 1), (2, 0), (3, 1)] {
        sync_case(&s, step);
        assert_eq!(s.get("deployment/web")["spec"]["replicas"], replicas);
    }
}

#[test]
fn a_target_that_keda_has_scaled_to_zero_stays_there() {
    let s = Scenario::new("keda-at-zero");
    let autoscaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "web", "ownerReferences": [{"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "web", "uid": "1"}]},
        "spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3}});
    s.app("web", &[idle_deployment("web")]);
    converge(&s);
    s.by_hand("create", &[autoscaler]);
    s.app("web", &[with(deployment("web", "echo changed"), "/spec/replicas", 1)]);
    converge(&s);
    assert_eq!(s.get("deployment/web")["spec"]["replicas"], 0);
}

#[test]
fn a_budget_over_the_pods_of_a_job_is_healthy() {
    let s = Scenario::new("budget-for-jobs");
    sync_case(&s, 1);
    s.sync().all_healthy();
}

#[test]
fn an_object_moves_to_a_version_with_a_new_default() {
    let (s, one) = (Scenario::new("crd-new-default"), "widgets.crd-new-default.example.test/one");
    sync_case(&s, 1);
    let uid = s.uid(one);
    // The server refuses the apply only once it stores the new version, so that comes first.
    let second = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cases/crd-new-default/2/apps/demo/all.yaml");
    let crd = std::fs::read_to_string(second).unwrap().split("---").next().unwrap().to_owned();
    s.kubectl(&format!("replace -f {}", s.write("../crd.yaml", crd).display()));
    until("the default is in force", || {
        s.try_kubectl(&[
            "annotate",
            one,
            "--overwrite",
            "--field-manager=operator",
            &format!("seen={}", fastrand::u32(..)),
        ]);
        s.try_kubectl(&["get", "widgets.v2.crd-new-default.example.test/one", "-o=jsonpath={.spec.mode}"]).stdout
            == "quiet"
    });
    sync_case(&s, 2);
    assert_eq!((s.uid(one), s.get(one)["spec"]["size"].take()), (uid, json!(2)));
}

#[test]
fn an_object_outlives_the_version_in_which_another_manager_wrote_it() {
    let (s, one) = (Scenario::new("crd-version-dropped"), "widgets.crd-version-dropped.example.test/one");
    sync_case(&s, 1);
    let uid = s.uid(one);
    s.kubectl("annotate widgets.v1.crd-version-dropped.example.test/one seen=yes --field-manager=operator");
    sync_case(&s, 2);
    sync_case(&s, 3);
    assert_eq!((s.uid(one), s.get(one)["spec"]["size"].take()), (uid, json!(2)));
    assert_eq!(s.get(one)["metadata"]["annotations"]["seen"], "yes");
}

#[test]
fn a_config_map_stays_while_a_job_may_start_a_pod_with_it() {
    let s = Scenario::new("running-job-config");
    sync_case(&s, 1);
    // A scheduled run would take up to a minute to come, and would start again once it is deleted.
    s.kubectl("create job run --from=cronjob/export");
    let second = s.commit_case(2);
    let _daemon = s.daemon();
    s.await_healthy(&second);
    s.await_status("it is kept", |report| report.kept("ConfigMap/running-job-config/settings-1") == Some("InUse"));
    s.kubectl("delete jobs --all");
    await_gone(&s, "configmap/settings-1");
}

#[test]
fn a_secret_stays_while_a_pod_of_another_app_mounts_it_and_goes_with_its_own_workload() {
    let s = Scenario::new("secret-in-use");
    let volumes = json!([{"name": "login", "secret": {"secretName": "login"}}]);
    s.app("login", &[opaque_secret("login", "x")]);
    s.app("web", &[with(deployment("web", ""), "/spec/template/spec/volumes", volumes)]);
    write_settings(&s, "other", "stays");
    converge(&s);
    s.remove("apps/login");
    assert_eq!(converge(&s).kept("Secret/secret-in-use/login"), Some("InUse"));
    s.remove("apps/web");
    assert_eq!(converge(&s).json["kept"], json!([]));
    assert!(!s.exists("secret/login"));
}

#[test]
fn a_fix_reaches_a_stateful_set_whose_pod_never_became_ready() {
    let s = Scenario::new("statefulset-stuck");
    sync_case(&s, 1);
    let broken = s.commit_case(2);
    let _daemon = s.daemon();
    s.await_status("it crashes", |it| {
        it.app("demo")["revision"] == broken && it.verdict("demo").starts_with("Degraded")
    });
    assert_eq!(s.deletions(), [""; 0]);
    s.await_healthy(&s.commit_case(3));
    assert!(s.get("pod/web-0")["spec"].to_string().contains("mended"));
    assert_eq!(s.deletions(), ["pods/web-0"]);
}

#[test]
fn a_team_leaves_together_with_its_account() {
    let s = Scenario::new("tenant-removal");
    sync_case(&s, 1);
    assert_eq!(sync_case(&s, 2).json["kept"], json!([]));
    for what in ["deployment/web", "configmap/web", "sa/web", "sa/deployer", "rolebinding/deployer"] {
        assert!(!s.exists(what), "{what}");
    }
}

#[test]
fn an_account_stays_for_as_long_as_its_team_has_data() {
    let s = Scenario::new("tenant-data");
    create_lazy_class(&s);
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "deployer"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": s.ns}]});
    s.app(
        "accounts",
        &[json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "deployer"}}), binding],
    );
    s.app("tenant", &[claim("data", &s.ns), config_map("settings", "x")]);
    s.write_spec("tenant", "{serviceAccount: deployer, needs: [accounts]}");
    write_settings(&s, "other", "stays");
    converge(&s);
    ["apps/accounts", "apps/tenant", "apps/tenant.yaml"].iter().for_each(|path| s.remove(path));
    assert_eq!(converge(&s).kept("ServiceAccount/tenant-data/deployer"), Some("InUse"));
    s.trueup("prune --yes").ok();
    ["pvc/data", "configmap/settings", "sa/deployer", "rolebinding/deployer"]
        .iter()
        .for_each(|what| await_gone(&s, what));
}

#[test]
fn an_app_that_does_not_render_holds_back_only_the_removals_that_came_with_its_changes() {
    let s = Scenario::new("faulty-bystander");
    let keep_only = |names: &[&str]| s.app("web", &names.iter().map(|name| config_map(name, "x")).collect::<Vec<_>>());
    let sync = || {
        s.commit();
        let report = s.sync().has("web", "Healthy");
        ["first", "second", "third"]
            .map(|name| report.kept(&format!("ConfigMap/{}/{name}", s.ns)) == Some("AwaitsRender"))
    };
    keep_only(&["web", "first", "second", "third"]);
    write_settings(&s, "other", "x");
    converge(&s);

    s.write("apps/other/more.yaml", "broken: [");
    keep_only(&["web", "second", "third"]);
    assert_eq!(sync(), [true, false, false]);
    keep_only(&["web", "third"]);
    assert_eq!(sync(), [true, false, false]);
    assert_eq!(s.deletions(), ["configmaps/second"]);
    s.write("apps/other/more.yaml", "still broken: [");
    keep_only(&["web"]);
    assert_eq!(sync(), [true, false, true]);
    assert_eq!(s.deletions(), ["configmaps/second"]);
}

#[test]
fn fewer_replicas_that_lose_claims_are_announced_and_never_come_of_an_automatic_rollback() {
    let s = Scenario::new("when-scaled");
    create_lazy_class(&s);
    // The claims never bind, so only a rule can call the set Healthy, and a marker decides whether it is.
    s.write_spec("db", "onFailure: rollback\nhealth: [{kind: StatefulSet, healthy: 'self.status.replicas == self.spec.replicas', failed: '\"bad\" in self.metadata.labels'}]");
    let database = |replicas: u32, label: &str| {
        let mut set = with(workload("StatefulSet", "db", pod_spec("")), &format!("/metadata/labels/{label}"), "yes");
        (set["spec"]["replicas"], set["spec"]["podManagementPolicy"]) = (replicas.into(), "Parallel".into());
        set["spec"]["volumeClaimTemplates"] =
            json!([{"metadata": {"name": "data"}, "spec": claim("data", &s.ns)["spec"]}]);
        s.app("db", &[with(set, "/spec/persistentVolumeClaimRetentionPolicy/whenScaled", "Delete")]);
        s.commit();
    };
    database(1, "good");
    s.sync().all_healthy();
    database(2, "bad");
    s.sync().has("db", "RolledBack/NotReady");
    assert_eq!(s.get("statefulset/db")["spec"]["replicas"], 2);

    // This commit ends the rollback, and leaves the restored revision live.
    database(2, "-refused-");
    assert_eq!(s.sync().app("db")["state"], "Blocked");
    assert_eq!(s.get("statefulset/db")["spec"]["replicas"], 2);

    database(2, "good");
    s.sync().all_healthy();
    database(1, "better");
    assert!(s.trueup("diff").text().contains("deletes the data in data-db-1"));
    assert!(s.trueup("rollback db").stderr.lines().next().unwrap().contains("deletes the data in data-db-1"));
}
