//! Teams that ship from their own repository: `follow` and `serviceAccount`.

use crate::support::charts::*;
use crate::support::fixtures::*;
use crate::support::registry::Registry;
use crate::support::upstream::{base64_of, manifest};
use crate::support::*;

const ALL_VERBS: &[&str] = &["get", "list", "watch", "create", "patch", "update", "delete"];

/// A platform repository whose app `web` follows a team's `deploy` folder, as the account `team`.
struct Tenancy {
    s: Scenario,
    team: Scenario,
    _server: Server,
}

/// The account may do `verbs` to ConfigMaps in the scenario's namespace, and nothing else.
fn tenancy(name: &str, verbs: &[&str]) -> Tenancy {
    let (s, team) = (Scenario::new(name), Scenario::offline(&format!("{name}-team")));
    let (rbac, metadata) = ("rbac.authorization.k8s.io", json!({"name": "team"}));
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    let role = json!({"apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata,
                      "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]});
    let binding = json!({"apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": metadata,
                         "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "team"},
                         "subjects": [{"kind": "ServiceAccount", "name": "team", "namespace": name}]});
    s.app("access", &[account, role, binding]);
    let (server, url) = team.serve_repo();
    let source = format!("{{git: '{url}', ref: main, path: deploy, follow: true}}");
    s.write_spec("web", &format!("serviceAccount: team\nneeds: [access]\nsources: [{source}]"));
    s.commit();
    Tenancy { s, team, _server: server }
}

#[test]
fn a_followed_repository_chart_and_artifact_deploy_with_no_commit_here() {
    let (s, team) = (Scenario::new("team-follow"), Scenario::offline("team-follow-team"));
    let (charts, registry) = (demo_repository(&s, &["1.0.0"]), Registry::start(&s, None));
    let push = |value: &str| registry.push_archive("web", "stable", &[("a.yaml", &manifest("artifact", value))]);
    push("one");
    let first = team.ship("one");
    let (_server, url) = team.serve_repo();
    s.write_spec("git", &format!("sources: [{{git: '{url}', ref: main, path: deploy, follow: true}}]"));
    s.write_spec("chart", &format!("{}\n  follow: true", demo_spec(&charts, "1.x")));
    s.write_spec("oci", &format!("sources: [{{oci: '{}/web:stable', follow: true}}]", registry.host));
    let commit = s.commit();
    let _daemon = s.daemon();
    s.await_healthy(&commit);
    let live = || ["shipped", "chart-demo", "artifact"].map(|name| s.live_key(name));
    assert_eq!(live(), ["one", "1.0.0", "one"]);

    let second = team.ship("two");
    publish_chart(&s, "demo", &["1.1.0", "2.0.0"]);
    push("two");
    until("all three have moved", || live() == ["two", "1.1.0", "two"]);
    eventually("the history holds both of the team's commits", || {
        let history = s.trueup("history git -o json").ok().json();
        let holds = |index: usize, commit: &str| history[index]["sources"].to_string().contains(&commit[..7]);
        if holds(0, &second) && holds(1, &first) { Ok(()) } else { Err(history.to_string()) }
    });
}

#[test]
fn a_team_creates_and_adopts_only_what_its_account_may() {
    let t = tenancy("team-writes", ALL_VERBS);
    t.team.ship("one");
    t.s.sync().all_healthy();
    let mut theirs = config_map("theirs", "taken");
    theirs["metadata"]["namespace"] = "team-writes-other".into();
    t.s.kubectl("create namespace team-writes-other");
    t.s.kubectl("create configmap theirs --from-literal key=untouched -n team-writes-other");

    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}});
    for object in [secret, namespace("team-writes-new"), widget_crd("team-writes.example.test"), theirs] {
        t.team.write("deploy/more.json", object.to_string());
        t.team.ship("two");
        let report = t.s.sync().has("web", "Blocked/Rejected");
        report.tells("web", "forbidden").tells("web", "system:serviceaccount:team-writes:team");
        assert_eq!(t.s.live_key("shipped"), "one");
    }
    for object in ["secret/login", "namespace/team-writes-new", "crd/widgets.team-writes.example.test"] {
        assert!(!t.s.exists(object), "{object}");
    }
    assert!(t.s.get("configmap/theirs -n team-writes-other")["metadata"]["labels"].is_null());
}

#[test]
fn a_team_deletes_only_what_its_account_may() {
    let t = tenancy("team-deletes", &["get", "list", "watch", "create", "patch", "update"]);
    t.team.write("deploy/old.yaml", manifest("old", "one"));
    t.team.ship("one");
    t.s.sync().all_healthy();
    t.team.remove("deploy/old.yaml");
    t.team.ship("two");
    t.s.sync_with("--timeout 10s").run.says("forbidden");
    assert_eq!(["shipped", "old"].map(|name| t.s.live_key(name)), ["two", "one"]);

    t.s.remove("apps/web.yaml");
    t.s.commit();
    t.s.sync_with("--timeout 10s");
    assert_eq!(["shipped", "old"].map(|name| t.s.live_key(name)), ["two", "one"]);
}

#[test]
fn a_teams_chart_looks_up_only_what_its_account_may() {
    let t = tenancy("team-lookup", ALL_VERBS);
    t.s.by_hand("create", &[namespace(&t.s.ns), config_map("open", "readable")]);
    t.s.kubectl("create secret generic closed --from-literal key=quiet-otter");
    let look_up = |kind: &str, name: &str| {
        let value = format!(r#"dig "data" "key" "unseen" (lookup "v1" "{kind}" .Release.Namespace "{name}")"#);
        write_chart(&t.team, "deploy", "1.0.0", &map_template("\"copy\"", &value));
        t.team.commit();
        t.s.sync()
    };
    look_up("ConfigMap", "open").all_healthy();
    assert_eq!(t.s.live_key("copy"), "readable");
    let report = look_up("Secret", "closed").has("web", "Blocked/RenderFailed").tells("web", "forbidden");
    report.run.never_says(&base64_of("quiet-otter"));
    assert_eq!(t.s.live_key("copy"), "readable");
}

#[test]
fn a_kubeconfigs_own_groups_do_not_widen_a_teams_account() {
    let t = tenancy("team-as-groups", ALL_VERBS);
    let mut config = run(t.s.program("kubectl").args(["config", "view", "--raw", "-o", "json"])).ok().json();
    config["users"][0]["user"]["as"] = "operator".into();
    config["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
    t.s.write("../kubeconfig", config.to_string());
    t.team.ship("one");
    t.s.sync().all_healthy();

    t.team.write("deploy/more.json", namespace("team-as-groups-new").to_string());
    t.team.commit();
    t.s.sync().has("web", "Blocked/Rejected").tells("web", "forbidden");
    t.team.remove("deploy");
    let value = r#"len (lookup "v1" "Secret" "kube-system" "")"#;
    write_chart(&t.team, "deploy", "1.0.0", &map_template("\"copy\"", value));
    t.team.commit();
    t.s.sync().has("web", "Blocked/RenderFailed").tells("web", "forbidden");
}

#[test]
fn a_teams_chart_is_rendered_again_once_its_rights_have_come() {
    let t = tenancy("team-late-rights", ALL_VERBS);
    t.s.by_hand("create", &[namespace(&t.s.ns), config_map("open", "readable")]);
    // The rights wait for this Job, which outlasts the chart's first render.
    t.s.app("first", &[job("first", "sleep 4")]);
    t.s.write_spec("access", "needs: [first]");
    let value = r#"dig "data" "key" "unseen" (lookup "v1" "ConfigMap" .Release.Namespace "open")"#;
    write_chart(&t.team, "deploy", "1.0.0", &map_template("\"copy\"", value));
    t.team.commit();
    t.s.commit();
    t.s.sync().all_healthy();
    assert_eq!(t.s.live_key("copy"), "readable");
}

#[test]
fn a_teams_files_see_no_variable_and_nothing_of_ours() {
    let t = tenancy("team-variables", ALL_VERBS);
    t.s.write("clusters/prod.yaml", "vars: {token: quiet-otter}\n");
    let ours = t.s.write("private/a.yaml", manifest("ours", "quiet-otter"));
    t.s.commit();
    t.team.ship("${vars.token}");
    t.s.sync().all_healthy();
    assert_eq!(t.s.live_key("shipped"), "${vars.token}");

    t.team.link("deploy/link.yaml", ours);
    t.team.commit();
    assert_eq!(t.s.sync().tells("web", "link.yaml").app("web")["state"], "Blocked");
    assert!(!t.s.exists("configmap/ours"));
}
