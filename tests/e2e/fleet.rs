//! One daemon for many clusters, and many daemons for one fleet.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::support::authoring::locate;
use crate::support::charts::{map_template, write_chart};
use crate::support::fixtures::*;
use crate::support::fleet::{Fleet, config, start};
use crate::support::shapes::catch_up;
use crate::support::upstream::{manifest, sha256, unused_address};
use crate::support::*;

fn commit_settings(s: &Scenario, value: &str) -> String {
    s.app("web", &[config_map("settings", value)]);
    s.commit()
}

#[test]
fn a_commit_that_crashes_on_staging_never_reaches_prod_and_its_fix_reaches_both() {
    let fleet = Fleet::new("fleet-after", "after: staging\n");
    let s = &fleet.staging;
    s.app("web", &[deployment("web", "echo first")]);
    let first = s.commit();
    let (_daemon, flag) = start(s, &fleet.both());
    fleet.await_both(&first);

    s.app("web", &[deployment("web", "echo broken; exit 1")]);
    s.commit();
    s.await_verdict("web", "Degraded/CrashLoop");
    // A later commit that is sound in itself still carries the broken one.
    catch_up(s);
    fleet.await_prod_note(&flag, "waits");
    assert_eq!(fleet.on_prod(|prod| prod.status().all_healthy()).json["revision"], first);

    s.app("web", &[deployment("web", "echo fixed")]);
    fleet.await_both(&s.commit());
    let rollouts = fleet.on_prod(|prod| prod.get("replicasets")).to_string();
    assert!(rollouts.contains("echo fixed") && !rollouts.contains("echo broken"), "{rollouts}");
}

#[test]
fn promote_lets_one_commit_past_a_failing_staging() {
    let fleet = Fleet::new("fleet-promote", "apps: [web]\nafter: staging\n");
    let s = &fleet.staging;
    let first = commit_settings(s, "one");
    let (_daemon, flag) = start(s, &fleet.both());
    fleet.await_both(&first);

    s.app("trial", &[widget("fleet-promote.example.test", "first")]);
    let urgent = commit_settings(s, "urgent");
    s.await_verdict("trial", "Blocked/UnknownKind");
    commit_settings(s, "later");
    until("staging has the later commit", || s.live_key("settings") == "later");
    fleet.await_prod_note(&flag, "trial");
    assert_eq!(fleet.on_prod(|prod| prod.live_key("settings")), "one");

    s.trueup(&format!("promote {urgent} --cluster prod {flag}")).ok();
    fleet.on_prod(|prod| prod.await_healthy(&urgent));
    assert_eq!(fleet.on_prod(|prod| prod.live_key("settings")), "urgent");
    s.trueup(&format!("promote --cluster prod {flag}")).ok();
    fleet.on_prod(|prod| until("the head is promoted", || prod.live_key("settings") == "later"));
    fleet.on_prod(|prod| prod.await_healthy(&s.git("rev-parse HEAD")));
    s.trueup(&format!("promote {urgent} --cluster prod {flag}")).exits(2).says("revert");
}

#[test]
fn prod_takes_nothing_from_another_branch_or_another_cluster_and_a_force_push_does_not_move_it_back() {
    let fleet = Fleet::new("fleet-branches", "after: staging\n");
    let s = &fleet.staging;
    let (_git, url) = s.serve_repo();
    let prove =
        |reference: &str| s.sync_with(&format!("--cluster staging --ref {reference} --timeout 120s")).all_healthy();
    let mut config = fleet.both();
    config["repo"] = json!({"url": url, "ref": "main"});
    let flag = s.config_flag(&format!("{config:#}"));
    let sync_prod = || s.trueup(&format!("sync --cluster prod {flag}"));
    let first = commit_settings(s, "one");
    sync_prod().exits(1);
    s.trueup(&format!("promote {first} --cluster prod {flag}")).ok();
    commit_settings(s, "two");
    prove("main");
    sync_prod().ok();

    s.git("checkout -q -b experiment");
    commit_settings(s, "unmerged");
    prove("experiment");
    s.trueup(&format!("promote experiment --cluster prod {flag}")).exits(2).says("not on the branch");
    s.git("checkout -q main");
    sync_prod().ok();
    s.git("commit -q --amend -m reworded");
    for _ in 0..2 {
        sync_prod().exits(1).says("waits");
        assert_eq!(fleet.on_prod(|prod| prod.live_key("settings")), "two");
        s.empty_cache();
    }

    config["clusters"][0]["kubeconfig"] = fleet.prod_entry["kubeconfig"].clone();
    s.config_flag(&format!("{config:#}"));
    sync_prod().exits(1).says("cannot see staging").says("the cluster prod");
    s.write("clusters/staging.yaml", "after: prod\n");
    s.trueup("check").exits(2).says("leads back");
}

#[test]
fn prod_says_when_the_history_cannot_be_fetched_and_goes_on_once_it_can() {
    let fleet = Fleet::new("fleet-history", "after: staging\n");
    let s = &fleet.staging;
    let proved = commit_settings(s, "one");
    s.sync_with("--cluster staging --timeout 120s").all_healthy();
    commit_settings(s, "two");
    let (root, is_down) = (s.dir.clone(), Arc::new(AtomicBool::new(true)));
    let is_refusing = is_down.clone();
    let git = Server::start(move |request| {
        let is_whole = request.method == "POST" && !String::from_utf8_lossy(&request.body).contains("deepen");
        if is_whole && is_refusing.load(Ordering::SeqCst) {
            Reply::new(503, "busy")
        } else {
            Reply::git(&root, request)
        }
    });
    let mut config = fleet.both();
    (config["repo"]["url"], config["clusters"][0]["observe"]) = (format!("{}/repo", git.url).into(), true.into());
    let _daemon = start(s, &config);
    fleet
        .on_prod(|prod| prod.await_status("prod says why it waits", |it| it.json["notes"].to_string().contains("503")));
    is_down.store(false, Ordering::SeqCst);
    fleet.on_prod(|prod| prod.await_healthy(&proved));
}

#[test]
fn a_daemon_that_cannot_see_staging_waits_until_it_may_observe_it() {
    let fleet = Fleet::new("fleet-observe", "after: staging\n");
    let s = &fleet.staging;
    let commit = commit_settings(s, "one");
    s.sync_with("--cluster staging --timeout 120s").all_healthy();
    let (_daemon, flag) = start(s, &config(s, json!([fleet.prod_entry])));
    fleet.await_prod_note(&flag, "cannot see");
    assert!(!fleet.on_prod(|prod| prod.exists("configmap/settings")));

    let mut observed = fleet.staging_entry.clone();
    observed["observe"] = true.into();
    let writes = s.writes_during(|| {
        s.config_flag(&format!("{:#}", config(s, json!([observed, fleet.prod_entry]))));
        fleet.on_prod(|prod| prod.await_healthy(&commit));
    });
    assert!(writes.is_empty(), "{writes:?}");
    assert_eq!(fleet.drivers()[0], "");
}

#[test]
fn replicas_share_the_clusters_and_a_spare_replaces_a_dead_one_within_20_seconds() {
    let fleet = Fleet::new("fleet-replicas", "apps: [web]\n");
    let s = &fleet.staging;
    let commit = commit_settings(s, "one");
    let mut config = fleet.both();
    config["maxClusters"] = 1.into();
    let flag = s.config_flag(&format!("{config:#}"));
    // With a cache each, as on separate machines: a shared one would reveal a death at once.
    let replica = |name: &str| {
        let mut command = s.command(&format!("run {flag} --listen 127.0.0.1:0"));
        let daemon = s.background(command.env("XDG_CACHE_HOME", s.dir.join(name)));
        daemon.await_log("listening on");
        daemon
    };
    let first = replica("first");
    let taken = eventually("the first drives a cluster", || {
        fleet.drivers().iter().position(|driver| !driver.is_empty()).ok_or_else(|| first.log())
    });
    let _second = replica("second");
    fleet.await_both(&commit);
    let before = fleet.drivers();
    assert_ne!(before[0], before[1]);

    let _spare = replica("spare");
    drop(first);
    let died = Instant::now();
    let after = eventually("the spare takes over", || {
        let now = fleet.drivers();
        if now[taken].is_empty() || now[taken] == before[taken] { Err(format!("{now:?}")) } else { Ok(now) }
    });
    assert!(died.elapsed() < Duration::from_secs(20), "{:?}", died.elapsed());
    assert_eq!(after[1 - taken], before[1 - taken]);
    assert_ne!(after[0], after[1]);
    fleet.await_both(&commit_settings(s, "two"));
}

#[test]
fn clusters_share_fetches_and_renders_but_no_generated_password() {
    let fleet = Fleet::new("fleet-sharing", "apps: ['*']\n");
    let s = &fleet.staging;
    let charts = [
        ("plain", "1", "{}"),
        ("varied", ".Values.place", "{place: '${vars.cluster}'}"),
        ("random", "randAlphaNum 20", "{}"),
    ];
    for (name, value, values) in charts {
        write_chart(s, &format!("charts/{name}"), "1.0.0", &map_template(".Release.Name", value));
        s.write_spec(name, &format!("sources: [{{chart: charts/{name}, values: {values}}}]"));
    }
    s.write("apps/built/kustomization.yaml", "resources: [map.yaml]\n");
    s.write("apps/built/map.yaml", manifest("built", "one"));
    let www = Server::start(|request| Reply::new(200, manifest(&request.path[1..], "one")));
    let digest = sha256(manifest("pinned", "one"));
    s.write_spec("pinned", &format!("sources: [{{url: '{}/pinned', sha256: '{digest}'}}]", www.url));
    let team = Scenario::offline("fleet-sharing-team");
    team.ship("one");
    let (git, url) = team.serve_repo();
    s.write_spec("team", &format!("sources: [{{git: '{url}', ref: main, path: deploy, follow: true}}]"));
    let commit = s.commit();

    let runs = s.dir.join("runs");
    let counted = |name: &str| {
        let script = format!("echo {name} \"$@\" >>{}; exec {} \"$@\"", runs.display(), locate(name).display());
        s.path_with_script(name, &script)
    };
    counted("kustomize");
    let mut config = fleet.both();
    config["repo"]["poll"] = "1h".into();
    let mut command = s.command(&format!("run {}", s.config_flag(&format!("{config:#}"))));
    let daemon = s.background(command.env("PATH", counted("helm")));
    fleet.await_both(&commit);

    let runs = std::fs::read_to_string(runs).unwrap();
    let count = |words: &str| runs.matches(words).count();
    assert_eq!(["-- plain", "kustomize build", "-- varied", "-- random"].map(count), [1, 1, 2, 2], "{runs}");
    assert_eq!(www.received().len(), 1);
    assert_eq!([s.live_key("varied"), fleet.on_prod(|prod| prod.live_key("varied"))], ["staging", "prod"]);
    assert_ne!(s.live_key("random"), fleet.on_prod(|prod| prod.live_key("random")));

    let before = git.received().len();
    team.ship("two");
    daemon.signal("HUP");
    until("both have the team's push", || {
        s.live_key("shipped") == "two" && fleet.on_prod(|prod| prod.live_key("shipped")) == "two"
    });
    let asked = git.received().split_off(before);
    assert_eq!(asked.iter().filter(|request| request.method == "GET").count(), 1, "{asked:#?}");
}

#[test]
fn clusters_that_refuse_or_never_answer_affect_no_other() {
    let s = Scenario::new("fleet-unreachable");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let clusters = json!([
        {"name": "down", "kubeconfig": s.kubeconfig_at(&unused_address())},
        {"name": "silent", "kubeconfig": s.kubeconfig_at(&silent.local_addr().unwrap().to_string())},
        {"name": "up", "kubeconfig": s.dir.join("kubeconfig")},
    ]);
    for name in ["down", "silent", "up"] {
        s.write(&format!("clusters/{name}.yaml"), "apps: [web]\n");
    }
    let commit = commit_settings(&s, "one");
    let (daemon, _) = start(&s, &config(&s, clusters));
    s.await_healthy(&commit);

    // Waiting out even one connection's timeout would take longer.
    let pushed = Instant::now();
    s.await_healthy(&commit_settings(&s, "two"));
    assert!(pushed.elapsed() < Duration::from_secs(20), "{:?}", pushed.elapsed());
    daemon.stop();
}

/// The app's Events with this reason.
fn events(s: &Scenario, app: &str, reason: &str) -> Vec<Value> {
    let selector = format!("involvedObject.kind=Secret,involvedObject.name=app.{app},reason={reason}");
    let list = s.kubectl(&format!("get events -n {} --field-selector {selector} -o json", s.state_ns));
    serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone()
}

#[test]
fn each_change_of_state_is_one_kubernetes_event() {
    let s = Scenario::new("fleet-events");
    commit_settings(&s, "one");
    let _daemon = s.daemon();
    until("Healthy is announced", || !events(&s, "web", "Healthy").is_empty());
    assert_eq!(events(&s, "web", "Healthy")[0]["type"], "Normal");

    s.app("web", &[widget("fleet-events.example.test", "first")]);
    s.commit();
    until("the fault is announced", || !events(&s, "web", "UnknownKind").is_empty());
    catch_up(&s);
    until("a later change is announced", || !events(&s, "canary", "Healthy").is_empty());
    let faults = events(&s, "web", "UnknownKind");
    assert!(faults.len() == 1 && faults[0]["count"].as_u64() <= Some(1), "{faults:#?}");
    assert_eq!(faults[0]["type"], "Warning");
    assert!(faults[0]["message"].as_str().unwrap().contains("Widget"), "{faults:#?}");
}
