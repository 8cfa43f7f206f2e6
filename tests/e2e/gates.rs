//! Approval, windows and holds. `gates_after.rs` has the gate that needs two clusters.

use crate::support::fixtures::*;
use crate::support::serving::{Serving, get};
use crate::support::shapes::*;
use crate::support::*;

const FREEZE: &str = "{windows: [{deny: '* * * * *', for: 1h}]}";

fn set_gates(s: &Scenario, gates: &str) {
    s.write("trueup.yaml", format!("defaults: {{namespace: {}, settle: 1s, gates: {gates}}}\n", s.ns));
}

fn ask(s: &Scenario, words: &str, reason: &str) -> Run {
    run(s.command(words).args(["--reason", reason]))
}

#[track_caller]
fn await_held(s: &Scenario, app: &str, commit: &str, reason: &str) -> Report {
    s.await_status(&format!("{app} is Held by {reason}"), |it| {
        it.verdict(app) == format!("Held/{reason}") && it.app(app)["held"]["revision"] == commit
    })
}

#[test]
fn an_install_a_change_and_a_removal_each_wait_for_their_own_approval() {
    let s = Scenario::new("gates-approval");
    write_settings(&s, "free", "one");
    write_settings(&s, "web", "one");
    s.write_spec("web", "gates: {approval: true}");
    let first = s.commit();
    assert_eq!(s.sync().has("free", "Healthy").has("web", "Held/AwaitsApproval").run.code, 1);
    assert_eq!((s.status().has("web", "Held/AwaitsApproval").run.code, setting(&s, "web")), (0, Value::Null));
    s.trueup("approve free").exits(2).says("no change of free waits");
    s.trueup(&format!("approve web --revision {}", &first[..7])).ok();
    s.status().tells("web", "it is approved, and waits for the next sync");
    s.sync().all_healthy();

    // The approval of one change does not pass the one that overtakes it.
    write_settings(&s, "web", "two");
    let second = s.commit();
    s.sync().has("web", "Held/AwaitsApproval");
    s.trueup("diff").exits(1).says("key: two").says("Held");
    s.trueup("approve web").ok();
    write_settings(&s, "web", "three");
    s.commit();
    s.sync().has("web", "Held/AwaitsApproval");
    s.trueup(&format!("approve web --revision {second}")).exits(2).says("does not name it");
    assert_eq!(setting(&s, "web"), "one");

    // A later commit that leaves the app alone names the same change.
    write_settings(&s, "free", "two");
    let later = s.commit();
    s.sync().has("web", "Held/AwaitsApproval");
    s.trueup(&format!("approve web --revision {later}")).ok();
    s.sync().all_healthy();
    assert_eq!(setting(&s, "web"), "three");

    s.remove("apps/web");
    s.remove("apps/web.yaml");
    s.commit();
    s.sync().has("web", "Held/AwaitsApproval");
    s.trueup("history web").ok().says("its removal");
    assert!(s.deletions().is_empty());
    s.trueup("approve web").ok();
    s.sync().all_healthy();
    assert_eq!(s.deletions(), ["configmaps/web"]);
}

#[test]
fn in_a_freeze_drift_is_repaired_and_only_the_approved_hot_fix_goes_out() {
    let (s, forge) = (Scenario::new("gates-freeze"), Server::start(|_| Reply::new(200, "ok")));
    ["shop", "blog"].into_iter().for_each(|app| write_settings(&s, app, "one"));
    converge(&s);
    set_gates(&s, FREEZE);
    ["shop", "blog"].into_iter().for_each(|app| write_settings(&s, app, "two"));
    let commit = s.commit();
    s.link("../ops/fleet.git", s.repo.join(".git"));
    s.write("../token", "secret");
    let (git, config) =
        (Server::git(s.dir.clone()), format!("notify: [{{type: github, tokenFile: token, apiUrl: '{}'}}]", forge.url));
    let start = || Serving::start(&s, &format!("{}/ops/fleet.git", git.url), "300ms", &config);
    let await_status = |words: &str| {
        until(words, || forge.received().iter().any(|it| String::from_utf8_lossy(&it.body).contains(words)))
    };
    let serving = start();
    await_held(&s, "shop", &commit, "OutsideWindow");
    let since = await_held(&s, "blog", &commit, "OutsideWindow").app("blog")["held"]["since"].clone();
    await_status("is Held (OutsideWindow) since");

    drop(serving);
    s.kubectl("delete configmap/blog");
    let serving = start();
    await_field(&s, "configmap/blog", "/data/key", "one");
    ask(&s, "approve shop", "checkout <is> down").ok();
    let report = s.await_verdict("shop", "Healthy").has("blog", "Held/OutsideWindow");
    assert_eq!((setting(&s, "shop"), setting(&s, "blog")), (json!("two"), json!("one")));
    assert_eq!(report.app("blog")["held"]["since"], since);

    let approval = &report.app("shop")["approval"];
    assert_eq!(
        [&approval["by"], &approval["claimed"], &approval["reason"]],
        [&json!("tool"), &json!(true), &json!("checkout <is> down")]
    );
    for command in ["status shop", "history shop"] {
        s.trueup(command).ok().says("by tool (claimed) at").says("checkout <is> down");
    }
    for command in ["status blog", "history blog"] {
        s.trueup(command).ok().says("OutsideWindow").says(" since ").says("ConfigMap");
    }
    let seconds = |at: &Value| at.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let labels = format!(r#"cluster="default",app="blog",reason="OutsideWindow",revision="{}""#, &commit[..7]);
    serving.await_metric(&format!("trueup_app_held_since_timestamp_seconds{{{labels}}} {}", seconds(&since)));
    let labels = r#"cluster="default",app="shop",approver="tool (claimed)""#;
    serving.await_metric(&format!("trueup_app_approved_timestamp_seconds{{{labels}}} {}", seconds(&approval["at"])));
    for (query, words) in
        [("", "1 app is Held"), ("&app=blog", "Held change"), ("&app=shop", "checkout &lt;is&gt; down")]
    {
        until(words, || get(&serving.page, &format!("/?cluster=default{query}")).body.contains(words));
    }
    ask(&s, "approve blog", "so is the blog").ok();
    await_status("2 Healthy; blog approved by tool (claimed); shop approved by tool (claimed)");
}

#[test]
fn what_a_freeze_held_goes_out_when_it_ends() {
    let s = Scenario::new("gates-thaw");
    write_settings(&s, "web", "one");
    let (first, _daemon) = (s.commit(), s.daemon());
    s.await_healthy(&first);
    let now = jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC);
    let end = now.timestamp().as_second() + 15;
    set_gates(
        &s,
        &format!("{{windows: [{{deny: '{} {} * * *', for: {}s}}]}}", now.minute(), now.hour(), now.second() + 15),
    );
    write_settings(&s, "web", "two");
    let commit = s.commit();
    s.await_healthy(&commit);
    let history = s.trueup("history web -o json").json();
    assert_eq!(history[0]["revision"], commit);
    let applied =
        s.get("configmap/web")["metadata"]["managedFields"][0]["time"].as_str().unwrap().parse::<jiff::Timestamp>();
    assert!(applied.unwrap().as_second() >= end);
}

#[test]
fn a_hold_stops_changes_and_approvals_but_not_a_rollback_and_it_can_expire() {
    let s = Scenario::new("gates-hold");
    for value in ["one", "two"] {
        write_settings(&s, "web", value);
        converge(&s);
    }
    ask(&s, "hold --all", "incident 7").ok().says("the cluster is on hold");
    write_settings(&s, "web", "three");
    write_settings(&s, "new", "one");
    let (commit, _daemon) = (s.commit(), s.daemon());
    await_held(&s, "web", &commit, "OnHold").tells("web", "incident 7");
    s.trueup("approve web").ok().says("no approval passes a hold");
    s.trueup("unhold web").ok().says("the whole cluster is still on hold");
    s.trueup("rollback web").ok();
    assert_eq!(setting(&s, "web"), "one");
    s.trueup("resume web").ok();
    await_held(&s, "web", &commit, "OnHold");
    assert_eq!((setting(&s, "web"), setting(&s, "new")), (json!("one"), Value::Null));

    // The end of a short hold leaves the longer one, and the end of the cluster's leaves the app's.
    s.trueup("hold new").ok();
    s.trueup("hold new --for 1s").ok().says("on hold, until `trueup unhold`");
    s.trueup("unhold --all").ok();
    s.trueup("hold --all --for 2s").ok();
    s.trueup("suspend web --for 3s").ok();
    await_field(&s, "configmap/web", "/data/key", "three");
    s.await_verdict("web", "Healthy").has("new", "Held/OnHold");
    s.trueup("history web").says("rollback").says("hold --all by tool (claimed)");
}

#[test]
fn a_held_app_lays_nothing_holds_those_that_need_it_and_is_degraded_when_what_is_live_fails() {
    let s = Scenario::new("gates-needs");
    s.app("db", &[deployment("db", "")]);
    s.write_spec("web", "needs: [db]");
    write_settings(&s, "web", "one");
    converge(&s);
    s.write_spec("db", "gates: {approval: true}");
    s.app("db", &[deployment("db", ""), namespace("gates-needs-extra"), widget_crd("gates-needs.example.test")]);
    write_settings(&s, "web", "two");
    let (commit, _daemon) = (s.commit(), s.daemon());
    await_held(&s, "web", &commit, "AwaitsApproval").tells("web", "it needs db, which is Held");
    s.trueup("approve web").ok();
    s.await_verdict("web", "Healthy");
    assert!(!s.exists("namespace/gates-needs-extra") && !s.exists("crd/widgets.gates-needs.example.test"));

    s.kubectl("create quota none --hard=pods=0");
    s.kubectl("delete pods -l app=db --wait=false");
    s.await_status("db is Degraded", |it| it.app("db")["state"] == "Degraded")
        .tells("db", "is held too (AwaitsApproval)");
}

#[test]
fn an_object_that_changes_app_passes_both_apps_gates_and_is_repaired_meanwhile() {
    let s = Scenario::new("gates-move");
    s.app("old", &[config_map("old", "one"), config_map("moving", "one")]);
    write_settings(&s, "new", "one");
    converge(&s);
    s.write_spec("new", "gates: {approval: true}");
    write_settings(&s, "old", "one");
    s.app("new", &[config_map("new", "one"), config_map("moving", "two")]);
    let (commit, _daemon) = (s.commit(), s.daemon());
    await_held(&s, "new", &commit, "AwaitsApproval");
    catch_up(&s);
    s.kubectl("delete configmap/moving");
    await_field(&s, "configmap/moving", "/data/key", "one");

    s.trueup("hold old").ok();
    s.trueup("approve new").ok();
    await_field(&s, "configmap/moving", "/data/key", "two");
    assert!(s.deletions().is_empty());
}

#[test]
fn a_freeze_holds_a_removal_that_comes_with_it_and_ends_no_rollback() {
    let s = Scenario::new("gates-late-freeze");
    ["web", "old"].into_iter().for_each(|app| write_settings(&s, app, "one"));
    s.write_spec("web", "onFailure: rollback");
    converge(&s);
    s.app("web", &[config_map("web", "two"), job("check", "false")]);
    s.commit();
    s.sync().has("web", "RolledBack/JobFailed");
    set_gates(&s, FREEZE);
    s.remove("apps/old");
    s.commit();
    s.sync().has("web", "RolledBack/JobFailed").has("old", "Held/OutsideWindow");
    assert_eq!(setting(&s, "old"), "one");
}

#[test]
fn the_revert_of_a_refused_change_needs_no_approval() {
    let s = Scenario::new("gates-revert");
    write_settings(&s, "web", "one");
    converge(&s);
    s.write_spec("web", "gates: {approval: true}");
    converge(&s);
    s.write_spec("web", "{gates: {approval: true}, drift: report}");
    s.app("web", &[config_map("web", "two"), config_map("Bad_Name", "one")]);
    s.commit();
    s.sync().has("web", "Held/AwaitsApproval");
    s.trueup("approve web").ok();
    s.sync().has("web", "Blocked/Rejected");
    s.git("revert --no-edit HEAD");
    s.kubectl("delete configmap/web");
    s.sync().all_healthy();
    assert_eq!(setting(&s, "web"), "one");
}

#[test]
fn a_commit_no_longer_names_a_change_that_a_variable_has_added_to() {
    let s = Scenario::new("gates-variable");
    s.by_hand("apply", &[namespace(&s.ns), config_map("vars", "one")]);
    s.write_spec("web", &format!("{{gates: {{approval: true}}, varsFrom: [{{configMap: {}/vars}}]}}", s.ns));
    write_settings(&s, "web", "${vars.key}");
    let commit = s.commit();
    s.sync().has("web", "Held/AwaitsApproval");
    s.by_hand("apply", &[config_map("vars", "two")]);
    let digest = s.sync().app("web")["held"]["digest"].as_str().unwrap()[..7].to_owned();
    s.trueup(&format!("approve web --revision {commit}")).exits(2).says(&digest);
    s.trueup(&format!("approve web --revision {digest}")).ok();
    s.sync().all_healthy();
    assert_eq!(setting(&s, "web"), "two");
}
