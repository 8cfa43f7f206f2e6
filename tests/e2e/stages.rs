//! An app's own hooks and waves, and `restartOnChange`.

use crate::support::fixtures::*;
use crate::support::shapes::*;
use crate::support::*;

/// Has the pod read a key of the ConfigMap or the Secret `name`.
fn reading(workload: Value, reference: &str, name: &str) -> Value {
    with(workload, &format!("{TEMPLATE}/containers/0/envFrom"), json!([{reference: {"name": name}}]))
}

fn write_web(s: &Scenario, version: &str, migration: &str, smoke_test: &str) {
    let migrate = reading(job("migrate", migration), "secretRef", "login");
    s.app(
        "web",
        &[
            config_map("settings", version),
            opaque_secret("login", "first"),
            marked(migrate, "trueup/hook=pre"),
            marked(job("smoke", smoke_test), "trueup/hook=post"),
            marked(config_map("alarm", version), "trueup/hook=failure"),
        ],
    );
}

#[test]
fn a_migration_runs_before_each_rollout_and_a_smoke_test_after_it() {
    let s = Scenario::new("stages-hooks");
    write_web(&s, "one", "test $key = first", "true");
    converge(&s);
    assert_eq!(changes_since(&s, 0), ["login", "migrate", "settings", "smoke"]);

    let (daemon, before) = (s.daemon(), s.requests().len());
    write_web(&s, "two", "test $key = first", "true");
    s.await_healthy(&s.commit());
    assert_eq!(changes_since(&s, before), ["-migrate", "migrate", "settings", "-smoke", "smoke"]);

    // Neither a repair nor a new process runs them again.
    let before = s.requests().len();
    s.kubectl("delete configmap/settings");
    await_field(&s, "configmap/settings", "/data/key", "two");
    daemon.stop();
    s.sync().all_healthy();
    assert_eq!(changes_since(&s, before), ["settings"]);
}

#[test]
fn a_failed_migration_leaves_the_old_version_and_a_failed_smoke_test_rolls_back() {
    let s = Scenario::new("stages-failures");
    s.write_spec("web", "onFailure: rollback");
    write_web(&s, "one", "true", "true");
    converge(&s);
    write_web(&s, "two", "echo no such table; false", "true");
    s.commit();
    let report = s.sync().tells("web", "no such table").tells("web", "migrate");
    assert_eq!((report.run.code, setting(&s, "settings"), setting(&s, "alarm")), (1, json!("one"), json!("two")));

    let (_daemon, before) = (s.daemon(), s.requests().len());
    write_web(&s, "three", "true", "echo the shop answers 500; false");
    s.commit();
    s.await_status("the smoke test is the cause", |it| {
        it.app("web")["state"] == "RolledBack" && it.story("web").contains("answers 500")
    });
    await_field(&s, "configmap/settings", "/data/key", "one");
    await_field(&s, "configmap/alarm", "/data/key", "three");
    let changes = changes_since(&s, before);
    assert_eq!(changes.iter().filter(|name| *name == "migrate").count(), 1, "{changes:?}");
}

#[test]
fn a_wave_waits_for_the_one_below_is_repaired_meanwhile_and_is_pruned_before_it() {
    let s = Scenario::new("stages-waves");
    let write = |script: &str, value: &str| {
        s.app(
            "web",
            &[
                marked(config_map("late", value), "trueup/wave=1"),
                deployment("db", script),
                marked(config_map("early", value), "trueup/wave=-1"),
            ],
        );
        s.commit()
    };
    let first = write("", "one");
    let _daemon = s.daemon();
    s.await_healthy(&first);
    assert_eq!(changes_since(&s, 0), ["early", "db", "late"]);

    write("echo disk is full; exit 1", "two");
    s.await_verdict("web", "Degraded/CrashLoop").tells("web", "disk is full").tells("web", "wave 1");
    s.kubectl("delete configmap/late");
    await_field(&s, "configmap/late", "/data/key", "one");
    assert_eq!(setting(&s, "early"), "two");

    s.await_healthy(&write("", "two"));
    assert_eq!(setting(&s, "late"), "two");
    s.app("web", &[config_map("rest", "one")]);
    s.commit();
    await_gone(&s, "configmap/early");
    assert_eq!(s.deletions(), ["configmaps/late", "deployments/db", "configmaps/early"]);
}

#[test]
fn delete_hooks_run_around_the_removal() {
    let s = Scenario::new("stages-removal");
    write_settings(&s, "other", "one");
    s.app(
        "web",
        &[
            config_map("settings", "one"),
            marked(job("backup", "true"), "trueup/hook=pre-delete"),
            marked(job("farewell", "true"), "trueup/hook=post-delete"),
        ],
    );
    converge(&s);
    let before = s.requests().len();
    s.remove("apps/web");
    converge(&s);
    assert_eq!(changes_since(&s, before)[..3], ["backup", "-settings", "farewell"]);
}

#[test]
fn a_rotated_secret_restarts_exactly_the_workloads_that_read_it() {
    let s = Scenario::new("stages-restarts");
    let write = |password: &str| {
        let volumes = json!([{"name": "login", "projected": {"sources": [{"secret": {"name": "login"}}]}}]);
        s.app(
            "web",
            &[
                opaque_secret("login", password),
                config_map("login", "same name"),
                reading(deployment("reader", "echo $key"), "secretRef", "login"),
                with(idle_deployment("mounter"), &format!("{TEMPLATE}/volumes"), volumes),
                reading(idle_deployment("bystander"), "configMapRef", "login"),
            ],
        );
    };
    let generations = || {
        ["reader", "mounter", "bystander"]
            .map(|name| s.get(&format!("deployment/{name}"))["metadata"]["generation"].as_u64().unwrap())
    };
    write("first");
    converge(&s);
    write("second");
    converge(&s).tells("web", "still run with the old values");
    s.write_spec("web", "restartOnChange: true");
    converge(&s);
    assert_eq!(generations(), [1, 1, 1]);

    write("third");
    converge(&s);
    assert_eq!(generations(), [2, 2, 1]);
    let _daemon = s.daemon();
    write("fourth");
    s.await_healthy(&s.commit());
    assert_eq!(generations(), [3, 3, 1]);
    until("a pod has the new password", || s.try_kubectl(&["logs", "-l", "app=reader"]).stdout.contains("fourth"));
}

#[test]
fn a_charts_tests_are_smoke_tests_if_the_spec_says_so() {
    let s = Scenario::new("stages-chart-test");
    write_app_chart(&s, "web", &[config_map("settings", "one"), hook(job("probe", "echo no answer; false"), "test")]);
    converge(&s);
    s.write_spec("web", "sources: [{chart: charts/web, test: true}]");
    s.commit();
    assert_eq!(s.sync().tells("web", "no answer").app("web")["state"], "Degraded");
}

#[test]
fn a_misspelt_mark_is_a_fault_that_names_its_file() {
    let s = Scenario::offline("stages-misspelt");
    for (mark, words) in [("trueup/hook=presync", "pre, sync, post"), ("trueup/wave=first", "trueup/wave")] {
        s.app("web", &[marked(job("migrate", "true"), mark)]);
        s.check_fault("web", "RenderFailed").says("apps/web/app.yaml").says(words);
    }
}

#[test]
fn a_new_commit_lets_a_running_migration_finish() {
    let (s, gate) = (Scenario::new("stages-overtaken"), Gate::default());
    let wait = gate.waiter();
    let server = Server::start(move |_| (wait(), Reply::new(200, "go")).1);
    let migrate =
        with(job("migrate", &format!("wget -q -O- {}/go", server.url)), &format!("{TEMPLATE}/hostNetwork"), true);
    s.app("web", &[config_map("settings", "one"), marked(migrate, "trueup/hook=pre")]);
    s.commit();
    let _daemon = s.daemon();
    until("the migration runs", || gate.arrivals() > 0);
    write_web(&s, "two", "true", "true");
    let commit = s.commit();
    s.await_status("the newer revision waits", |report| report.json["revision"] == commit);
    catch_up(&s);
    assert!(s.deletions().is_empty());
    drop(gate);
    await_field(&s, "configmap/settings", "/data/key", "two");
}

#[test]
fn a_hook_that_lasts_comes_before_what_reads_it_and_is_restored_while_a_migration_has_failed() {
    let s = Scenario::new("stages-lasting");
    let migrate = marked(reading(job("migrate", "false"), "configMapRef", "conf"), "trueup/hook=pre trueup/wave=1");
    s.app("web", &[marked(config_map("conf", "one"), "trueup/hook=pre"), migrate]);
    s.commit();
    s.sync().has("web", "Blocked/HookFailed");
    s.kubectl("delete configmap/conf");
    s.sync().has("web", "Blocked/HookFailed");
    assert_eq!((setting(&s, "conf"), job_runs(&s, "migrate")), (json!("one"), 1));

    let migrate = marked(reading(job("migrate", "true"), "configMapRef", "later"), "trueup/hook=pre trueup/wave=-1");
    let announcement = marked(config_map("announcement", "one"), "trueup/hook=post trueup/wave=5");
    s.app(
        "web",
        &[
            marked(config_map("later", "one"), "trueup/hook=pre"),
            migrate,
            marked(job("smoke", "false"), "trueup/hook=post"),
            announcement,
        ],
    );
    s.commit();
    s.trueup("diff").exits(1).says("smoke (a hook)").says("false");
    s.sync().has("web", "Degraded/HookFailed");
    assert!(!s.exists("configmap/announcement"));
}

#[test]
fn a_renamed_app_runs_no_migration_and_restarts_nothing() {
    let s = Scenario::new("stages-renamed");
    let write = |app: &str, value: &str, wave: &str| {
        s.write_spec(app, "restartOnChange: true");
        let reader = reading(idle_deployment("reader"), "configMapRef", "conf");
        s.app(
            app,
            &[
                marked(config_map("conf", value), wave),
                reader,
                marked(config_map("ran", "one"), "trueup/hook=pre trueup/hook-delete-policy=hook-succeeded"),
            ],
        );
    };
    for value in ["one", "two"] {
        write("web", value, "");
        converge(&s);
    }
    let before = s.requests().len();
    ["apps/web", "apps/web.yaml"].into_iter().for_each(|path| s.remove(path));
    write("shop", "two", "");
    converge(&s);
    assert_eq!(s.get("deployment/reader")["metadata"]["generation"], 2);
    assert!(!changes_since(&s, before).contains(&"ran".into()));

    write("shop", "three", "trueup/wave=1");
    s.check_fault("shop", "RenderFailed").says("as that is in a later wave");
}
