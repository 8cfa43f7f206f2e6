//! `gates.after`: each app is promoted by itself.

use crate::support::fixtures::*;
use crate::support::fleet::{Fleet, start};
use crate::support::shapes::*;
use crate::support::*;

const AFTER_STAGING: &str = "apps: ['*']\noverrides: {'*': {gates: {after: {clusters: [staging], soak: 5s}}}}\n";

fn write_shop(s: &Scenario, value: &str, smoke_test: &str) {
    s.write_spec("shop", "onFailure: rollback");
    s.app("shop", &[config_map("shop", value), marked(job("smoke", smoke_test), "trueup/hook=post")]);
}

fn healthy_at(s: &Scenario, app: &str) -> jiff::Timestamp {
    s.trueup(&format!("history {app} -o json")).json()[0]["healthyAt"].as_str().unwrap().parse().unwrap()
}

#[test]
fn of_two_apps_in_one_commit_the_one_that_fails_on_staging_is_held_and_the_other_soaks_and_goes_on() {
    let fleet = Fleet::new("gates-after", AFTER_STAGING);
    let s = &fleet.staging;
    write_shop(s, "one", "true");
    write_settings(s, "blog", "one");
    let first = s.commit();
    let (_daemon, _) = start(s, &fleet.both());
    fleet.await_both(&first);

    write_shop(s, "two", "false");
    write_settings(s, "blog", "two");
    s.commit();
    fleet.on_prod(|prod| {
        await_field(prod, "configmap/blog", "/data/key", "two");
        prod.await_status("shop is held", |it| it.story("shop").contains("where it is RolledBack"))
            .has("shop", "Held/AwaitsCluster");
        prod.await_verdict("blog", "Healthy");
        assert_eq!((setting(prod, "shop"), job_runs(prod, "smoke")), (json!("one"), 1));
    });
    let soaked = fleet.on_prod(|prod| healthy_at(prod, "blog")).duration_since(healthy_at(s, "blog"));
    assert!(soaked.as_secs() >= 5, "{soaked:?}");

    write_shop(s, "three", "true");
    fleet.await_both(&s.commit());
    assert_eq!(fleet.on_prod(|prod| setting(prod, "shop")), "three");
}

#[test]
fn sync_takes_only_what_staging_has_proved() {
    let fleet = Fleet::new("gates-after-sync", &AFTER_STAGING.replace("5s", "0s"));
    let s = &fleet.staging;
    let flag = s.config_flag(&fleet.both().to_string());
    let sync = |cluster: &str| s.sync_with(&format!("--cluster {cluster} {flag}"));
    ["shop", "blog"].into_iter().for_each(|app| write_settings(s, app, "one"));
    s.commit();
    sync("prod").has("shop", "Held/AwaitsCluster").tells("shop", "has not taken commit");
    let blind =
        s.sync_with(&format!("--cluster prod --kubeconfig {}", fleet.prod_entry["kubeconfig"].as_str().unwrap()));
    blind.has("shop", "Held/AwaitsCluster").tells("shop", "give a --config");
    sync("staging").all_healthy();
    sync("prod").all_healthy();

    s.app("shop", &[widget("gates-after-sync.example.test", "unknown")]);
    write_settings(s, "blog", "two");
    s.commit();
    s.sync_with(&format!("--cluster staging {flag} --timeout 2s")).has("shop", "Blocked/UnknownKind");
    assert_eq!(sync("prod").has("blog", "Healthy").tells("shop", "where it is Blocked (UnknownKind)").run.code, 1);

    // A removal is promoted too.
    s.remove("apps/blog");
    write_settings(s, "shop", "one");
    s.commit();
    sync("prod").has("blog", "Held/AwaitsCluster").has("shop", "Healthy");
    s.trueup("suspend blog").ok();
    sync("staging");
    sync("prod").tells("blog", "where it is Suspended");
    s.trueup("resume blog").ok();
    sync("staging").all_healthy();
    sync("prod").all_healthy();
    assert!(!fleet.on_prod(|prod| prod.exists("configmap/blog")));
}

#[test]
fn check_fails_for_a_gate_that_could_never_open() {
    let s = Scenario::offline("gates-after-check");
    ["shop", "blog"].into_iter().for_each(|app| write_settings(&s, app, "one"));
    s.write("clusters/prod.yaml", AFTER_STAGING);
    for (staging, words) in [
        ("apps: [blog]".to_owned(), "shop does not run on staging"),
        (AFTER_STAGING.replace("staging", "prod"), "neither could go first"),
        (AFTER_STAGING.replace("staging", "prd"), "prd"),
    ] {
        s.write("clusters/staging.yaml", staging);
        s.trueup("check").exits(1).says(words).says("clusters/");
    }
    s.write("clusters/staging.yaml", AFTER_STAGING);
    s.trueup("check").ok();
}
