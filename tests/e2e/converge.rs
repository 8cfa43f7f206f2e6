//! `sync` and `status`: one pass from a commit to a cluster.

use crate::support::fixtures::*;
use crate::support::*;

#[test]
fn sync_creates_changes_and_prunes_and_status_agrees() {
    let s = Scenario::new("sync-life");
    s.app("web", &[deployment("web", "true"), config_map("settings", "one"), config_map("old", "one")]);
    s.app("still", &[config_map("still", "one")]);
    let first = s.commit();
    let report = s.sync().all_healthy();
    assert_eq!(report.json["cluster"], "default");
    assert_eq!(report.json["revision"], first);
    let web = s.get("deployment/web");
    assert_eq!(web["status"]["readyReplicas"], 1);
    assert_eq!(web["metadata"]["labels"][format!("owner.trueup/{}", s.state_ns)], "true");
    assert_eq!(web["spec"]["template"]["metadata"]["labels"], json!({"app": "web"}));
    let manager = format!("trueup/{}", s.state_ns);
    let managers = web["metadata"]["managedFields"].as_array().unwrap();
    assert!(managers.iter().any(|entry| entry["manager"] == manager && entry["operation"] == "Apply"), "{web:#}");

    s.app("web", &[deployment("web", "true"), config_map("settings", "two")]);
    let second = s.commit();
    s.sync().all_healthy();
    assert_eq!(s.live_key("settings"), "two");
    assert_eq!(s.deletions(), ["configmaps/old"]);
    let status = s.status().all_healthy();
    assert_eq!(status.json["revision"], second);
    assert_eq!(status.app("web")["revision"], second);
    assert_eq!(status.app("still")["revision"], first);
    s.trueup("status").ok().says("still").says("Healthy");
    s.trueup("status web").ok().says("Deployment").says("settings");

    s.empty_cache();
    let writes = s.writes_during(|| drop(s.sync().all_healthy()));
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn status_judges_the_live_objects_with_no_daemon_and_sync_repairs_them() {
    let s = Scenario::new("sync-live-status");
    s.app("web", &[config_map("settings", "one")]);
    s.commit();
    s.sync().all_healthy();
    s.kubectl("delete configmap/settings");
    let writes = s.writes_during(|| drop(s.status().tells("web", "settings").run.exits(1)));
    assert!(writes.is_empty(), "{writes:?}");
    s.sync().all_healthy();
    assert_eq!(s.live_key("settings"), "one");
}

#[test]
fn a_git_url_means_the_commit_and_a_folder_means_its_files() {
    let s = Scenario::new("sync-folder");
    s.app("web", &[config_map("settings", "committed")]);
    s.commit();
    s.app("web", &[config_map("settings", "edited")]);
    s.sync().all_healthy();
    assert_eq!(s.live_key("settings"), "committed");
    assert!(s.trueup("sync").ok().stdout.contains("Healthy"));
    assert_eq!(s.live_key("settings"), "edited");
}

#[test]
fn the_app_flag_leaves_every_other_app_alone() {
    let s = Scenario::new("sync-narrowed");
    for value in ["one", "two"] {
        for name in ["a", "b", "c"] {
            s.app(name, &[config_map(name, value)]);
        }
        s.commit();
        s.sync_with(if value == "one" { "" } else { "--app a --app c" }).run.ok();
    }
    assert_eq!(["a", "b", "c"].map(|name| s.live_key(name)), ["two", "one", "two"]);
    assert!(s.deletions().is_empty(), "{:?}", s.deletions());
    s.trueup("sync --app absent").exits(2).says("absent");
}

#[test]
fn one_apps_fault_is_its_own_and_never_reads_as_a_removal() {
    let s = Scenario::new("sync-own-fault");
    for name in ["good", "spec", "manifest", "kind"] {
        s.app(name, &[config_map(name, "one")]);
    }
    s.commit();
    s.sync().all_healthy();

    s.app("good", &[config_map("good", "two")]);
    s.write_spec("spec", "needs: [unclosed");
    s.write("apps/manifest/app.yaml", "data: {unclosed\n");
    s.app("kind", &[config_map("kind", "two"), widget("sync-own-fault.example.test", "lost")]);
    s.commit();
    let report = s.sync().has("good", "Healthy").has("spec", "Blocked/InvalidSpec").tells("spec", "apps/spec.yaml");
    let report = report.has("manifest", "Blocked/RenderFailed").tells("manifest", "apps/manifest/app.yaml");
    report.has("kind", "Blocked/UnknownKind").tells("kind", "Widget").run.exits(1);
    assert_eq!(["good", "spec", "manifest", "kind"].map(|name| s.live_key(name)), ["two", "one", "one", "one"]);
    s.status().has("spec", "Blocked/InvalidSpec").run.exits(1);
}

#[test]
fn preflight_reports_every_refusal_and_writes_nothing() {
    let s = Scenario::new("sync-preflight");
    s.app("web", &[config_map("fine", "one")]);
    s.commit();
    s.sync().all_healthy();
    let mut typo = config_map("typo", "one");
    typo["dtaa"] = json!({"a": "b"});
    s.app("web", &[config_map("fine", "two"), typo, config_map("Bad_Name", "one")]);
    s.commit();
    s.sync().has("web", "Blocked/Rejected").tells("web", "dtaa").tells("web", "Bad_Name");
    assert_eq!(s.live_key("fine"), "one");
    assert!(!s.exists("configmap/typo"));
}

#[test]
fn objects_wait_for_namespaces_and_crds_that_other_apps_declare() {
    let s = Scenario::new("sync-inferred");
    let (left, right) = ("left.sync-inferred.example.test", "right.sync-inferred.example.test");
    let mut guest = config_map("guest", "one");
    guest["metadata"]["namespace"] = "sync-inferred-other".into();
    s.app("a", &[widget_crd(left), widget(right, "of-a"), guest]);
    s.app("b", &[widget_crd(right), widget(left, "of-b"), namespace("sync-inferred-other")]);
    s.commit();
    s.sync().all_healthy();
    assert!(s.exists(&format!("widgets.{right}/of-a")) && s.exists(&format!("widgets.{left}/of-b")));
    assert!(s.exists("configmap/guest -n sync-inferred-other"));
}

#[test]
fn a_namespace_that_nobody_declares_blocks_its_app() {
    let s = Scenario::new("sync-no-namespace");
    let mut lost = config_map("lost", "one");
    lost["metadata"]["namespace"] = "sync-nowhere".into();
    s.app("web", &[lost]);
    s.commit();
    s.sync_with("--timeout 3s").has("web", "Blocked/MissingReference").tells("web", "sync-nowhere");
}

#[test]
fn a_cycle_of_needs_blocks_only_the_apps_in_it() {
    let s = Scenario::new("sync-cycle");
    for name in ["hen", "egg", "free"] {
        s.app(name, &[config_map(name, "one")]);
    }
    s.write_spec("hen", "needs: [egg]");
    s.write_spec("egg", "needs: [hen]");
    s.commit();
    s.check_fault("hen", "DependencyCycle").says("egg");
    let report = s.sync().has("free", "Healthy").has("hen", "Blocked/DependencyCycle").tells("hen", "egg");
    report.has("egg", "Blocked/DependencyCycle");
    assert!(!s.exists("configmap/hen") && !s.exists("configmap/egg"));
}

#[test]
fn sync_gives_up_on_an_app_that_needs_a_blocked_one() {
    let s = Scenario::new("sync-needs-blocked");
    s.app("base", &[config_map("Bad_Name", "one")]);
    s.app("web", &[config_map("web", "one")]);
    s.write_spec("web", "needs: [base]");
    s.commit();
    s.sync().has("base", "Blocked/Rejected").has("web", "Blocked/WaitingForApp").tells("web", "base").run.exits(1);
    assert!(!s.exists("configmap/web"));
}

#[test]
fn an_app_that_outlasts_its_timeout_is_degraded() {
    let s = Scenario::new("sync-timeout");
    let mut stuck = deployment("web", "true");
    stuck["spec"]["template"]["spec"]["schedulingGates"] = json!([{"name": "example.test/never"}]);
    s.app("web", &[stuck]);
    s.write_spec("web", "timeout: 3s");
    s.commit();
    let report = s.sync_with("");
    assert_eq!(report.app("web")["state"], "Degraded");
    assert_eq!(report.app("web")["object"], "Deployment/sync-timeout/web");
    report.run.exits(1);
}

#[test]
fn a_pod_that_dies_while_settling_is_never_healthy() {
    let s = Scenario::new("sync-settle");
    s.app("web", &[deployment("web", "sleep 2; exit 3")]);
    s.write_spec("web", "settle: 1m");
    s.commit();
    assert_eq!(s.sync_with("--timeout 12s").app("web")["state"], "Degraded");
}

#[test]
fn prune_false_keeps_objects_even_once_the_spec_is_gone() {
    let s = Scenario::new("sync-prune-off");
    s.app("stays", &[config_map("stays", "one")]);
    s.app("goes", &[config_map("goes", "one")]);
    s.app("kept", &[config_map("kept", "one")]);
    s.write_spec("kept", "prune: false");
    s.commit();
    s.sync().all_healthy();
    for path in ["apps/goes", "apps/kept", "apps/kept.yaml"] {
        s.remove(path);
    }
    s.commit();
    let report = s.sync().all_healthy();
    assert_eq!(report.kept("ConfigMap/sync-prune-off/kept"), Some("PruneOff"));
    assert!(report.app("goes").is_null());
    assert_eq!(s.deletions(), ["configmaps/goes"]);
}

#[test]
fn another_repository_or_cluster_name_is_refused() {
    let s = Scenario::new("sync-identity");
    let name_it = |name: &str| {
        s.write("trueup.yaml", format!("name: {name}\ndefaults: {{namespace: sync-identity}}\n"));
        s.app("web", &[config_map("settings", name)]);
    };
    s.write("clusters/staging.yaml", "apps: [web]\n");
    s.write("clusters/prod.yaml", "apps: [web]\n");
    name_it("acme");
    s.trueup("sync --cluster staging").ok();
    let writes = s.writes_during(|| {
        s.trueup("sync --cluster prod").exits(2).says("staging").says("prod");
        name_it("globex");
        assert_eq!(s.trueup("sync --cluster staging -o json").exits(2).says("acme").says("globex").stdout, "");
    });
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn records_of_a_newer_format_are_refused() {
    let s = Scenario::new("sync-newer-records");
    s.app("web", &[config_map("settings", "one")]);
    s.trueup("sync").ok();
    s.kubectl(&format!("annotate secret/cluster secret/app.web trueup/format=99 --overwrite -n {}", s.state_ns));
    s.app("web", &[config_map("settings", "two")]);
    s.trueup("sync").exits(2).says("format");
    assert_eq!(s.live_key("settings"), "one");
}

#[test]
fn a_missing_cluster_or_a_wrong_flag_is_exit_status_two() {
    let s = Scenario::offline("sync-no-cluster");
    s.app("web", &[config_map("settings", "one")]);
    for words in ["sync --kubeconfig absent.conf", "status --kubeconfig absent.conf", "render --no-such-flag"] {
        let run = s.trueup(words).exits(2);
        assert_eq!(run.stdout, "", "{words}");
        run.says(words.rsplit(' ').next().unwrap());
    }
}

#[test]
fn vars_come_from_the_cluster_and_a_secrets_are_masked() {
    let s = Scenario::new("sync-vars-from");
    let outputs = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "outputs"},
                         "stringData": {"token": "quiet-otter"}});
    s.by_hand("create", &[namespace(&s.ns), outputs, config_map("facts", "eu-1")]);
    s.write("clusters/prod.yaml", "varsFrom: [{secret: sync-vars-from/outputs}, {configMap: sync-vars-from/facts}]\n");
    s.app("web", &[config_map("settings", "${vars.key} ${vars.token}")]);
    s.commit();
    s.trueup("diff").exits(1).says("eu-1 ***").never_says("quiet-otter");
    s.sync().all_healthy().run.never_says("quiet-otter");
    assert_eq!(s.live_key("settings"), "eu-1 quiet-otter");
}

#[test]
fn time_spent_waiting_for_a_needed_app_is_not_part_of_the_timeout() {
    let s = Scenario::new("sync-needs-timeout");
    s.app("base", &[job("prepare", "sleep 6")]);
    s.app("web", &[config_map("web", "one")]);
    s.write_spec("web", "needs: [base]\ntimeout: 5s");
    s.commit();
    s.sync_with("").all_healthy();
}
