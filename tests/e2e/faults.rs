//! Single faults in what trueup stands on: its disk, its credentials, its connection and its records.

use std::path::PathBuf;

use crate::support::fixtures::*;
use crate::support::flaky::FlakyApi;
use crate::support::shapes::{await_field, converge, service, setting};
use crate::support::*;

/// Makes the ServiceAccount `robot`, and a kubeconfig that reads its token from a file.
fn robot_kubeconfig(s: &Scenario) -> PathBuf {
    s.by_hand("create", &[namespace(&s.ns), namespace(&s.state_ns)]);
    s.kubectl("create serviceaccount robot");
    let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority": s.lab().dir.join("ca.crt")});
    let config = json!({"apiVersion": "v1", "kind": "Config", "current-context": "robot",
                        "contexts": [{"name": "robot", "context": {"cluster": "lab", "user": "robot"}}],
                        "clusters": [{"name": "lab", "cluster": cluster}],
                        "users": [{"name": "robot", "user": {"tokenFile": s.dir.join("token")}}]});
    s.write("../robot.conf", config.to_string())
}

/// Gives `robot` a token that is valid for as long as the Secret `name` exists.
fn issue_token(s: &Scenario, name: &str) {
    s.kubectl(&format!("create secret generic {name}"));
    let token = s.kubectl(&format!("create token robot --bound-object-kind Secret --bound-object-name {name}"));
    s.write("../token", token.trim());
}

#[test]
fn a_full_cache_disk_is_named_harms_nothing_and_is_recovered_from() {
    let s = Scenario::new("full-disk");
    s.app("web", &[config_map("settings", "one")]);
    converge(&s);
    s.app("web", &[config_map("settings", "two")]);
    let commit = s.commit();

    // The small disk is mounted where only this script and its children see it.
    let script = r#"mount -t tmpfs -o size=4m tmpfs "$XDG_CACHE_HOME" || exit 9
                    cat /dev/zero > "$XDG_CACHE_HOME/filler" 2> /dev/null
                    "$0" sync "$1" > ../full.out 2>&1
                    echo "full: $?, $(kubectl -n full-disk get configmap/settings -o 'jsonpath={.data.key}')"
                    rm "$XDG_CACHE_HOME/filler"
                    "$0" sync "$1""#;
    std::fs::create_dir_all(s.dir.join("cache")).unwrap();
    let (_server, url) = s.serve_repo();
    let mut confined = s.program("unshare");
    confined.args(["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_trueup"), &url]);
    run(&mut confined).ok().says("full: 2, one");
    let complaint = std::fs::read_to_string(s.dir.join("full.out")).unwrap();
    assert!(complaint.contains("No space left"), "{complaint}");
    assert_eq!(s.status().all_healthy().json["revision"], commit);
    assert_eq!(setting(&s, "settings"), "two");
    assert!(s.deletions().is_empty(), "{:?}", s.deletions());
}

#[test]
fn an_expired_token_is_named_and_a_daemon_takes_up_its_successor() {
    let s = Scenario::new("expired-token");
    let kubeconfig = robot_kubeconfig(&s);
    s.kubectl(
        "create clusterrolebinding expired-token --clusterrole cluster-admin --serviceaccount expired-token:robot",
    );
    issue_token(&s, "first");
    s.app("web", &[config_map("settings", "one")]);
    let commit = s.commit();
    let as_robot = |words: &str| s.command(&format!("{words} --kubeconfig {}", kubeconfig.display()));
    let _daemon = s.background(&mut as_robot(&format!("run {} --poll 300ms", s.url())));
    s.await_healthy(&commit);

    s.kubectl("delete secret/first");
    until("the server refuses the token", || run(&mut as_robot("status")).code == 2);
    s.app("web", &[config_map("settings", "two")]);
    let commit = s.commit();
    run(&mut as_robot(&format!("sync {}", s.url()))).exits(2).says("Unauthorized");
    assert_eq!(setting(&s, "settings"), "one");

    issue_token(&s, "second");
    s.await_healthy(&commit);
    assert_eq!(setting(&s, "settings"), "two");
}

#[test]
fn a_missing_permission_is_named_by_verb_and_resource() {
    let s = Scenario::new("missing-rbac");
    let flags = format!("--timeout 120s --kubeconfig {}", robot_kubeconfig(&s).display());
    issue_token(&s, "token");
    let role = |writable: &[&str]| {
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": s.ns},
               "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
                         {"apiGroups": ["*"], "resources": writable, "verbs": ["*"]}]})
    };
    let await_right = |resource: &str| {
        let question = ["auth", "can-i", "patch", resource, "--as", "system:serviceaccount:missing-rbac:robot"];
        until("the right is granted", || s.try_kubectl(&question).code == 0);
    };
    s.by_hand("create", &[role(&["namespaces", "secrets", "leases", "events", "configmaps"])]);
    s.kubectl("create clusterrolebinding missing-rbac --clusterrole missing-rbac --serviceaccount missing-rbac:robot");
    await_right("configmaps");
    s.app("allowed", &[config_map("allowed", "one")]);
    s.app("web", &[config_map("settings", "one"), service("web")]);
    s.commit();
    let report = s.sync_with(&flags).has("allowed", "Healthy").has("web", "Blocked/Rejected");
    report.tells("web", r#"cannot patch resource "services""#);
    assert!(!s.exists("configmap/settings"));

    s.by_hand("replace", &[role(&["*"])]);
    await_right("services");
    s.sync_with(&flags).all_healthy();
}

#[test]
fn a_write_that_is_never_answered_is_given_up_and_tried_again() {
    let s = Scenario::new("endless-stall");
    let api = FlakyApi::start(&s);
    s.app("web", &[config_map("settings", "one")]);
    let commit = s.commit();
    let words = format!("run {} --poll 300ms --kubeconfig {}", s.url(), api.kubeconfig.display());
    let _daemon = s.background(&mut s.command(&words));
    s.await_healthy(&commit);

    api.hold_after(0);
    s.app("web", &[config_map("settings", "two")]);
    let commit = s.commit();
    await_field(&s, "configmap/settings", "/data/key", "two");
    s.await_healthy(&commit);
    assert!(api.is_holding());
}

#[test]
fn after_its_record_is_deleted_an_app_is_adopted_again_and_nothing_is_deleted() {
    let s = Scenario::new("deleted-record");
    s.app("web", &["settings", "dropped", "later"].map(|name| config_map(name, "one")));
    converge(&s);
    let uid = s.uid("configmap/settings");
    s.app("web", &[config_map("settings", "two"), config_map("later", "one")]);
    for records in ["secret/app.web", "secrets --all"] {
        s.kubectl(&format!("delete {records} -n {}", s.state_ns));
        converge(&s);
        assert_eq!((s.uid("configmap/settings"), setting(&s, "settings")), (uid.clone(), json!("two")));
        assert!(s.deletions().is_empty(), "{:?}", s.deletions());
    }

    s.app("web", &[config_map("settings", "two")]);
    converge(&s);
    assert_eq!(s.deletions(), ["configmaps/later"]);
}

#[test]
fn a_record_of_a_newer_format_is_refused_and_nothing_changes() {
    let s = Scenario::new("newer-format");
    s.app("web", &[config_map("settings", "one")]);
    converge(&s);
    s.app("web", &[config_map("other", "one")]);
    s.commit();
    for record in ["app.web", "cluster"] {
        let mark = |format: u32| {
            s.kubectl(&format!("annotate secret/{record} trueup/format={format} --overwrite -n {}", s.state_ns));
        };
        mark(99);
        let writes = s.writes_during(|| {
            for command in [format!("sync {}", s.url()), "status".into(), "prune --yes".into()] {
                s.trueup(&command).exits(2).says("newer");
            }
        });
        assert!(writes.is_empty(), "{record}: {writes:?}");
        mark(1);
    }
    s.sync().all_healthy();
}
