//! What is deleted when it leaves git, what is held back, and how to release it.

use crate::support::fixtures::*;
use crate::support::shapes::{
    await_field, await_gone, claim, converge, create_lazy_class, dead_api_service, marker_hook, setting, with,
    write_chart,
};
use crate::support::*;

/// A scenario with an app that stays, since removing every app is a guard of its own.
fn anchored(s: Scenario) -> Scenario {
    s.app("anchor", &[config_map("anchor", "one")]);
    s
}

/// What `prune` lists, as `object reason`, sorted.
#[track_caller]
fn held_back(s: &Scenario) -> Vec<String> {
    let listing = s.trueup("prune -o json").ok().json();
    let line = |kept: &Value| format!("{} {}", kept["object"].as_str().unwrap(), kept["reason"].as_str().unwrap());
    let mut lines: Vec<_> = listing["kept"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_nothing_deleted(s: &Scenario) {
    assert!(s.deletions().is_empty(), "{:?}", s.deletions());
}

#[test]
fn volumes_and_their_owners_are_held_back_until_released() {
    let s = Scenario::new("prune-data");
    create_lazy_class(&s);
    let group = "prune-data.example.test";
    let database = format!("widgets.{group}/database");
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "prune-data"},
                        "spec": {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"],
                                 "storageClassName": "prune-data-unused", "hostPath": {"path": "/run/unused"}}});
    s.app(
        "db",
        &[widget_crd(group), widget(group, "database"), claim("data", &s.ns), volume, config_map("old", "one")],
    );
    converge(&s);
    let owner = json!([{"apiVersion": format!("{group}/v1"), "kind": "Widget", "name": "database",
                        "uid": s.uid(&database)}]);
    s.by_hand("create", &[with(claim("database-0", &s.ns), "/metadata/ownerReferences", owner)]);

    s.app("db", &[widget_crd(group)]);
    converge(&s);
    let expected = [
        "PersistentVolume/prune-data HoldsData",
        "PersistentVolumeClaim/prune-data/data HoldsData",
        "Widget/prune-data/database HoldsData",
    ];
    assert_eq!(held_back(&s), expected);
    s.trueup("prune").ok().says("--yes");
    assert_eq!(s.deletions(), ["configmaps/old"]);

    s.trueup("prune --yes").ok();
    assert!(!s.exists("pvc/data") && !s.exists("pv/prune-data") && !s.exists(&database));
    assert!(held_back(&s).is_empty());
}

#[test]
fn a_removed_app_with_data_is_kept_whole_and_its_delete_hooks_wait() {
    let s = anchored(Scenario::new("prune-whole"));
    create_lazy_class(&s);
    let objects = [claim("data", &s.ns), config_map("settings", "one"), marker_hook("farewell", "pre-delete")];
    write_chart(&s, "db", "1.0.0", &objects);
    s.write("apps/db.yaml", "sources: [{chart: charts/db}]\n");
    s.app("queue", &[claim("queue", &s.ns)]);
    converge(&s);

    s.remove("apps/db.yaml");
    s.remove("apps/queue");
    let report = converge(&s);
    assert!(report.app("db").is_null());
    assert_eq!(report.kept("PersistentVolumeClaim/prune-whole/data"), Some("HoldsData"));
    assert_eq!(report.kept("ConfigMap/prune-whole/settings"), Some("AppHoldsData"));
    assert!(!s.exists("configmap/farewell"));
    assert_nothing_deleted(&s);

    // This time a daemon holds the Lease, and does the deleting.
    let _daemon = s.daemon();
    s.await_healthy(&s.commit());
    let writes = s.writes_during(|| drop(s.trueup("prune db --yes").ok()));
    assert!(writes.iter().any(|write| write.ends_with("configmaps/farewell")), "{writes:?}");
    assert!(!s.exists("pvc/data") && !s.exists("configmap/settings"));
    assert_eq!(held_back(&s), ["PersistentVolumeClaim/prune-whole/queue HoldsData"]);
}

#[test]
fn a_crd_is_held_back_only_by_instances_that_are_not_leaving_with_it() {
    let s = anchored(Scenario::new("prune-crds"));
    let (used, unused) = ("used.prune-crds.example.test", "unused.prune-crds.example.test");
    s.app("used", &[widget_crd(used)]);
    s.app("unused", &[widget_crd(unused), config_map("operator", "one"), widget(unused, "ours")]);
    converge(&s);
    s.by_hand("create", &[widget(used, "theirs")]);

    s.remove("apps/used");
    s.remove("apps/unused");
    let report = converge(&s);
    assert_eq!(report.kept(&format!("CustomResourceDefinition/widgets.{used}")), Some("HasInstances"));
    let crd = format!("customresourcedefinitions/widgets.{unused}");
    assert_eq!(s.deletions(), ["widgets/ours", "configmaps/operator", crd.as_str()]);
    s.trueup("prune --yes").ok();
    assert!(!s.exists(&format!("crd/widgets.{used}")));
}

#[test]
fn a_namespace_goes_only_when_it_is_known_to_hold_nothing_of_value() {
    let s = anchored(Scenario::on("prune-namespaces", Lab::start(&["--no-node"])));
    create_lazy_class(&s);
    let inside = |object: Value, name: &str| with(object, "/metadata/namespace", name);
    let mut objects = ["empty", "shared", "stateful", "unverified"].map(namespace).to_vec();
    objects.extend([inside(config_map("ours", "one"), "empty"), inside(claim("data", &s.ns), "stateful")]);
    s.app("spaces", &objects);
    converge(&s);
    s.kubectl("create configmap theirs -n shared");

    s.app("spaces", &[namespace("unverified")]);
    let report = converge(&s);
    assert_eq!(report.kept("Namespace/shared"), Some("NamespaceInUse"));
    assert_eq!(report.kept("Namespace/stateful"), Some("NamespaceInUse"));
    assert_eq!(s.deletions(), ["configmaps/ours", "namespaces/empty"]);
    await_gone(&s, "namespace/empty");

    s.by_hand("create", &[dead_api_service("silent.example.test")]);
    await_field(&s, "apiservice/v1.silent.example.test", "/status/conditions/0/status", "False");
    until("discovery lists the group", || s.kubectl("get --raw /apis").contains("silent.example.test"));
    s.app("spaces", &[config_map("placeholder", "one")]);
    assert_eq!(converge(&s).kept("Namespace/unverified"), Some("Unverified"));
    assert_eq!(s.deletions().len(), 2, "{:?}", s.deletions());
}

#[test]
fn the_state_namespace_is_never_pruned_by_a_commit() {
    let s = anchored(Scenario::new("prune-self"));
    s.app("trueup", &[namespace(&s.state_ns)]);
    converge(&s);
    s.remove("apps/trueup");
    assert_eq!(converge(&s).kept("Namespace/prune-self-state"), Some("OwnInstallation"));
    assert_eq!(s.get("namespace/prune-self-state")["status"]["phase"], "Active");
}

#[test]
fn nothing_is_deleted_when_no_recorded_app_remains_in_git() {
    let s = Scenario::new("prune-everything");
    s.app("web", &[config_map("web", "one")]);
    converge(&s);
    s.remove("apps/web");
    s.app("stranger", &[config_map("stranger", "one")]);
    assert_eq!(converge(&s).kept("ConfigMap/prune-everything/web"), Some("NoAppRemains"));
    s.sync().all_healthy();
    assert_nothing_deleted(&s);
    s.trueup("prune --yes").ok();
    assert_eq!(s.deletions(), ["configmaps/web"]);
}

#[test]
fn what_is_marked_to_stay_outlasts_even_prune_yes() {
    let s = anchored(Scenario::new("prune-marked"));
    let marked = |name: &str, key: &str, value: &str| {
        with(config_map(name, "one"), "/metadata/annotations", json!({key: value}))
    };
    s.app("web", &[marked("ours", "trueup/prune", "false"), marked("helms", "helm.sh/resource-policy", "keep")]);
    s.app("off", &[config_map("off", "one")]);
    s.write("apps/off.yaml", "prune: false\n");
    converge(&s);
    for path in ["apps/web", "apps/off", "apps/off.yaml"] {
        s.remove(path);
    }
    converge(&s);
    let expected = [
        "ConfigMap/prune-marked/helms Annotated",
        "ConfigMap/prune-marked/off PruneOff",
        "ConfigMap/prune-marked/ours Annotated",
    ];
    assert_eq!(held_back(&s), expected);
    s.trueup("prune --yes").ok();
    assert_nothing_deleted(&s);
}

#[test]
fn the_marks_of_flux_and_argo_cd_forbid_pruning() {
    let s = anchored(Scenario::new("prune-peers"));
    let (flux, argo) = ("kustomize.toolkit.fluxcd.io/prune", "argocd.argoproj.io/sync-options");
    let marks = [
        ("a", "annotations", flux, "disabled"),
        ("b", "labels", flux, "Disabled"),
        ("c", "annotations", argo, "Prune=false"),
        ("d", "annotations", argo, "ServerSideApply=true, Delete=false"),
        ("e", "annotations", argo, "Prune=confirm"),
        ("goes", "annotations", argo, "PruneLast=true,Validate=false"),
    ];
    let marked = |(name, section, key, value): (&str, &str, &str, &str)| {
        with(config_map(name, "one"), &format!("/metadata/{section}"), json!({key: value}))
    };
    s.app("web", &marks.map(marked));
    converge(&s);
    s.remove("apps/web");
    converge(&s);
    assert_eq!(held_back(&s), ["a", "b", "c", "d", "e"].map(|name| format!("ConfigMap/prune-peers/{name} Annotated")));
    assert!(!s.exists("configmap/goes"));
}

#[test]
fn only_the_very_object_that_a_record_lists_is_deleted() {
    let s = anchored(Scenario::new("prune-uid"));
    s.app("web", &[config_map("replaced", "one"), config_map("original", "one")]);
    converge(&s);
    let labels = s.get("configmap/original")["metadata"]["labels"].clone();
    s.kubectl("delete configmap/replaced");
    let theirs = ["replaced", "copy"].map(|name| with(config_map(name, "theirs"), "/metadata/labels", labels.clone()));
    s.by_hand("create", &theirs);

    s.remove("apps/web");
    converge(&s);
    assert!(!s.exists("configmap/original"));
    assert_eq!([setting(&s, "replaced"), setting(&s, "copy")], ["theirs", "theirs"]);
    assert!(held_back(&s).is_empty());
}

#[test]
fn a_rename_with_a_typo_in_the_same_commit_deletes_nothing() {
    let s = anchored(Scenario::new("prune-rename"));
    s.app("web", &[config_map("settings", "one")]);
    converge(&s);
    let uid = s.uid("configmap/settings");

    s.git("mv apps/web apps/shop");
    s.write("apps/shop.yaml", "timeuot: 1m\n");
    s.commit();
    let report = s.sync().has("shop", "Blocked/InvalidSpec");
    assert_eq!(report.kept("ConfigMap/prune-rename/settings"), Some("AwaitsRender"));

    // Now the new app renders, and the server refuses it.
    s.remove("apps/shop.yaml");
    s.app("shop", &[with(config_map("settings", "one"), "/dtaa", "one")]);
    s.commit();
    assert_eq!(s.sync().has("shop", "Blocked/Rejected").kept("ConfigMap/prune-rename/settings"), Some("MovedTo"));
    s.trueup("prune --yes").ok();

    s.app("shop", &[config_map("settings", "one")]);
    converge(&s);
    assert_eq!(s.uid("configmap/settings"), uid);
    assert!(held_back(&s).is_empty());
    assert_nothing_deleted(&s);
}

#[test]
fn an_app_that_is_broken_empty_or_suspended_loses_nothing() {
    let s = anchored(Scenario::new("prune-broken"));
    for name in ["broken", "empty", "suspended"] {
        s.app(name, &[config_map(name, "one")]);
    }
    converge(&s);
    s.write("apps/suspended.yaml", "suspend: true\n");
    s.app("suspended", &[config_map("successor", "one")]);
    s.commit();
    s.sync().has("suspended", "Suspended/Suspended");

    s.write("apps/broken.yaml", "{not yaml\n");
    s.write("apps/empty/app.yaml", "# Nothing is left.\n");
    s.commit();
    s.sync().has("broken", "Blocked/InvalidSpec").has("empty", "Blocked/EmptyRender");
    assert_nothing_deleted(&s);
}

#[test]
fn old_objects_stay_until_their_successors_are_healthy() {
    let s = Scenario::new("prune-after-health");
    s.app("web", &[config_map("old", "one")]);
    converge(&s);
    s.app("web", &[config_map("new", "one"), job("migrate", "false")]);
    s.commit();
    let report = s.sync().has("web", "Degraded/JobFailed");
    assert_eq!(report.kept("ConfigMap/prune-after-health/old"), Some("AwaitsHealth"));
    assert_nothing_deleted(&s);
    s.app("web", &[config_map("new", "one")]);
    converge(&s);
    assert_eq!(s.deletions(), ["jobs/migrate", "configmaps/old"]);
}

#[test]
fn a_forgotten_app_keeps_running_and_is_no_longer_tracked() {
    let s = anchored(Scenario::new("forget"));
    create_lazy_class(&s);
    s.app("db", &[claim("data", &s.ns), config_map("settings", "one")]);
    converge(&s);
    s.trueup("forget db").exits(2).says("git");

    s.remove("apps/db");
    converge(&s);
    s.trueup("forget db").ok();
    assert!(held_back(&s).is_empty());
    s.trueup("prune --yes").ok();
    converge(&s);
    assert!(s.exists("pvc/data") && s.exists("configmap/settings"));
    assert!(!s.exists("secret/app.db -n forget-state"));
}

#[test]
fn a_deletion_stuck_on_a_finalizer_is_named_and_blocks_nothing_else() {
    let s = Scenario::new("prune-finalizer");
    let stuck = "ConfigMap/prune-finalizer/stuck";
    s.app("web", &[config_map("settings", "one"), config_map("stuck", "one"), config_map("free", "one")]);
    converge(&s);
    s.kubectl(r#"patch configmap/stuck --field-manager backup -p {"metadata":{"finalizers":["example.test/backup"]}}"#);

    for value in ["two", "three"] {
        s.app("web", &[config_map("settings", value)]);
        let report = converge(&s);
        assert_eq!(report.kept(stuck), Some("Terminating"));
        report.run.says("example.test/backup");
        assert_eq!(setting(&s, "settings"), value);
        assert!(!s.exists("configmap/free"));
    }

    s.kubectl(r#"patch configmap/stuck --type merge -p {"metadata":{"finalizers":null}}"#);
    assert_eq!(s.sync().all_healthy().kept(stuck), None);
}

#[test]
fn a_confirmation_waives_only_the_reason_that_was_listed() {
    let s = Scenario::new("prune-listed");
    let (group, crd) = ("prune-listed.example.test", "CustomResourceDefinition/widgets.prune-listed.example.test");
    s.app("operator", &[widget_crd(group)]);
    converge(&s);
    s.by_hand("create", &[namespace(&s.ns), widget(group, "theirs")]);
    s.remove("apps/operator");
    s.app("stranger", &[config_map("stranger", "one")]);
    assert_eq!(converge(&s).kept(crd), Some("NoAppRemains"));

    s.trueup("prune --yes").exits(1).says("1 instance");
    assert_nothing_deleted(&s);
    s.trueup("prune --yes").ok();
    assert!(!s.exists(&format!("crd/widgets.{group}")));
}

#[test]
fn a_claim_that_asks_to_stay_keeps_the_rest_of_its_removed_app() {
    let s = anchored(Scenario::new("prune-kept-claim"));
    create_lazy_class(&s);
    let data = with(claim("data", &s.ns), "/metadata/annotations", json!({"helm.sh/resource-policy": "keep"}));
    s.app("db", &[data, config_map("password", "one")]);
    converge(&s);
    s.remove("apps/db");
    assert_eq!(converge(&s).kept("ConfigMap/prune-kept-claim/password"), Some("AppHoldsData"));
    s.trueup("prune --yes").ok();
    assert_eq!(s.deletions(), ["configmaps/password"]);
}

#[test]
fn an_object_that_moved_out_of_a_blocked_app_stays_with_its_new_one() {
    let s = Scenario::new("prune-moved-blocked");
    s.app("a", &[config_map("stays", "one"), config_map("moves", "one")]);
    converge(&s);
    s.app("a", &[with(config_map("stays", "one"), "/dtaa", "one")]);
    s.app("b", &[config_map("moves", "two")]);
    s.commit();
    s.sync().has("a", "Blocked/Rejected").has("b", "Healthy");

    s.write("apps/a.yaml", "{not yaml\n");
    s.commit();
    s.sync().has("a", "Blocked/InvalidSpec").has("b", "Healthy");
    assert_eq!(setting(&s, "moves"), "two");
    s.kubectl("delete configmap/moves");
    s.status().has("b", "Degraded/Drifted");
}
