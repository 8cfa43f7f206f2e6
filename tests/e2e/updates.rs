//! Pins that move by themselves, and the commits that move them.

use crate::images::{rendered_image, running};
use crate::support::fixtures::*;
use crate::support::fleet::{Fleet, start};
use crate::support::gitea::Gitea;
use crate::support::registry::Registry;
use crate::support::sshd::ssh_key;
use crate::support::upstream::manifest;
use crate::support::*;

/// An app that follows 1.x, pinned at 1.4.2 and committed.
fn follow_web(s: &Scenario, registry: &Registry) {
    let name = format!("{}/web", registry.host);
    registry.push_image("web", "1.4.2", "1.4.2");
    s.write_spec("web", &format!("{{settle: 0s, images: [{{name: '{name}', version: 1.x, update: auto}}]}}"));
    s.app("web", &[running(&name)]);
    s.trueup("lock").ok();
    s.commit();
}

fn login(s: &Scenario, gitea: &Gitea) -> Value {
    json!([{"host": gitea.host, "username": "ci", "passwordFile": s.write("../token", gitea.new_token())}])
}

fn await_image(s: &Scenario, expected: &str) {
    eventually(&format!("web runs {expected}"), || {
        let seen = s.try_kubectl(&["get", "deployment/web", "-o", "jsonpath={..image}"]).stdout;
        if seen.ends_with(expected) { Ok(()) } else { Err(seen) }
    });
}

#[test]
fn a_pushed_image_reaches_staging_and_after_its_soak_prod_with_no_person() {
    // The registry is on staging's network, so prod runs no pod.
    let idle = "patches: [{target: {kind: Deployment}, patch: [{op: add, path: /spec/replicas, value: 0}]}]";
    let prod = format!("overrides: {{web: {{gates: {{after: {{clusters: [staging], soak: 4s}}}}, {idle}}}}}\n");
    let fleet = Fleet::new("updates-fleet", &prod);
    let s = &fleet.staging;
    let (registry, gitea, chat) = (Registry::start(s, None), Gitea::start(s), Server::start(|_| Reply::new(200, "ok")));
    follow_web(s, &registry);
    gitea.push(s);
    let mut config = fleet.both();
    (config["repo"]["url"], config["credentials"]) = (json!(gitea.url), login(s, &gitea));
    config["updates"] = json!({"every": "1s", "author": "Robot <robot@example.test>"});
    config["notify"] = json!([{"type": "slack", "urlFile": s.write("../chat", &chat.url)}]);
    let (_daemon, _) = start(s, &config);
    fleet.await_both(&s.git("rev-parse HEAD"));

    let digest = registry.push_image("web", "1.4.3", "1.4.3");
    await_image(s, &format!("web:1.4.3@{digest}"));
    // The next one must wait, or prod would never see a version that has soaked.
    let next = registry.push_image("web", "1.4.4", "1.4.4");
    fleet.on_prod(|prod| await_image(prod, &format!("web:1.4.3@{digest}")));
    fleet.on_prod(|prod| await_image(prod, &format!("web:1.4.4@{next}")));
    assert!(s.kubectl("get pods -o jsonpath={..imageID}").contains(&next));
    s.trueup("history web").says("web 1.4.2 → 1.4.3");
    eventually("the chat is told", || {
        let told: String = chat.received().iter().map(|it| String::from_utf8_lossy(&it.body).into_owned()).collect();
        if told.contains("web 1.4.2 → 1.4.3") { Ok(()) } else { Err(told) }
    });
    gitea.pull(s);
    assert_eq!(s.git("log -2 --format=%an:%s"), "Robot:Update web 1.4.3 → 1.4.4\nRobot:Update web 1.4.2 → 1.4.3");
    assert_eq!(s.git("diff --name-only HEAD~2"), "trueup.lock");
}

#[test]
fn a_branch_is_kept_one_commit_ahead_and_a_reverted_version_does_not_come_back() {
    let s = Scenario::offline("updates-branch");
    let (registry, gitea) = (Registry::start(&s, None), Gitea::start(&s));
    follow_web(&s, &registry);
    gitea.push(&s);
    gitea.api("POST", "repos/ci/team/branch_protections", &json!({"rule_name": "main", "enable_push": false}));
    let flag = format!("{} {}", gitea.url, s.config_flag(&json!({"credentials": login(&s, &gitea)}).to_string()));
    let update = |more: &str| s.trueup(&format!("update {flag} --auto --push {more}"));
    let version = |branch: &str| rendered_image(&s, &format!("{flag} --ref {branch}"))[4..9].to_owned();
    let head = || gitea.api("GET", "repos/ci/team/git/refs/heads/pins", &Value::Null)[0]["object"]["sha"].take();

    for tag in ["1.4.3", "1.4.4"] {
        registry.push_image("web", tag, tag);
        update("").exits(2).says("protected");
        update("--branch pins").ok();
        assert_eq!([version("main"), version("pins")], ["1.4.2", tag]);
    }
    let pushed = head();
    update("--branch pins").ok();
    assert!(pushed.is_string() && head() == pushed);
    gitea.api("POST", "repos/ci/team/pulls", &json!({"title": "Pins", "head": "pins", "base": "main"}));
    eventually("it is merged", || {
        let answer = gitea.api("POST", "repos/ci/team/pulls/1/merge", &json!({"Do": "merge"}));
        if version("main") == "1.4.4" { Ok(()) } else { Err(answer.to_string()) }
    });

    gitea.api("DELETE", "repos/ci/team/branch_protections/main", &Value::Null);
    gitea.pull(&s);
    assert_eq!(s.git("rev-list --count HEAD^2"), "2");
    s.git("revert --no-edit -m 1 HEAD");
    gitea.push(&s);
    update("").ok();
    assert_eq!(version("main"), "1.4.2");
    registry.push_image("web", "1.4.5", "1.4.5");
    update("").ok();
    assert_eq!(version("main"), "1.4.5");
}

#[test]
fn a_chart_and_a_git_ref_move_with_their_copies_and_a_lost_race_loses_neither_commit() {
    let (s, upstream) = (Scenario::offline("updates-sources"), Scenario::offline("updates-upstream"));
    let (registry, gitea) = (Registry::start(&s, None), Gitea::start(&s));
    let release = |version: &str| {
        registry.push_demo_chart(version);
        upstream.write("map.yaml", manifest("far", version));
        upstream.commit();
    };
    release("1.0.0");
    let (_server, address) = upstream.serve_repo();
    let chart = format!("chart: 'oci://{}/charts/demo', version: 1.x", registry.host);
    s.write_spec("chart", &format!("sources: [{{{chart}, update: auto}}]"));
    s.write_spec("still", &format!("sources: [{{{chart}}}]"));
    s.write_spec("far", &format!("sources: [{{git: '{address}', ref: main, path: map.yaml, update: auto}}]"));
    ["lock", "vendor"].iter().for_each(|command| drop(s.trueup(command).ok()));
    s.commit();
    gitea.push(&s);
    release("1.1.0");

    // trueup asks for its login to push only after it has made its commit, and a person pushes just then.
    s.app("person", &[config_map("person", "pushed")]);
    s.commit();
    let (credentials, token) = (login(&s, &gitea), s.dir.join("token"));
    let push = format!(
        "git -C {} push -q http://ci:$(cat {})@{}/ci/team.git main",
        s.repo.display(),
        token.display(),
        gitea.host
    );
    let script = s.write("../race", format!("{push} 2>/dev/null; cat {}", token.display()));
    let config =
        json!({"credentials": credentials, "updates": {"credential": {"username": "ci", "command": ["sh", script]}}});
    s.trueup(&format!("update {} {} --auto --push", gitea.url, s.config_flag(&config.to_string()))).ok();
    gitea.pull(&s);
    drop(registry);
    s.empty_cache();
    assert_eq!(s.rendered_keys(""), ["chart-demo=1.1.0", "far=1.1.0", "person=pushed", "still-demo=1.0.0"]);
}

#[test]
fn the_robots_signature_passes_but_vouches_for_nothing_else() {
    let s = Scenario::offline("updates-signed");
    let (registry, gitea) = (Registry::start(&s, None), Gitea::start(&s));
    let [(person, person_public), (robot, robot_public)] = ["person", "robot"].map(|name| ssh_key(&s, name));
    let signers = s.write(
        "../signers",
        format!("test@example.test {person_public}\n\"robot@example.test,trueup-updates\" {robot_public}"),
    );
    let sign = |key: &std::path::Path| {
        s.git(&format!(
            "-c gpg.format=ssh -c user.signingKey={} commit -q -a -S --allow-empty -m signed",
            key.display()
        ));
        gitea.push(&s);
    };
    follow_web(&s, &registry);
    gitea.push(&s);
    registry.push_image("web", "1.4.3", "1.4.3");
    let config = json!({"repo": {"allowedSignersFile": signers}, "credentials": login(&s, &gitea), "updates": {"signingKeyFile": robot}});
    let flag = format!("{} {}", gitea.url, s.config_flag(&config.to_string()));
    let (update, render) = (format!("update {flag} --auto --push"), format!("render {flag}"));
    s.trueup(&update).exits(2).says("has no signature");
    sign(&robot);
    s.trueup(&render).exits(2);

    sign(&person);
    s.trueup(&update).ok();
    assert!(rendered_image(&s, &flag).starts_with("web:1.4.3@"));
    gitea.pull(&s);
    s.git(&format!("-c gpg.ssh.allowedSignersFile={} verify-commit HEAD", signers.display()));
    s.write_spec("web", "suspend: true");
    sign(&robot);
    s.trueup(&render).exits(2);
    let reader = json!({"repo": config["repo"], "credentials": config["credentials"]});
    s.trueup(&format!("render {} {}", gitea.url, s.config_flag(&reader.to_string())))
        .exits(2)
        .says("only for the lock");
}

#[test]
fn a_revert_outlasts_a_merge_and_a_rename_and_a_publisher_may_go_back() {
    let s = Scenario::offline("updates-history");
    let registry = Registry::start(&s, None);
    follow_web(&s, &registry);
    let moves_to = |version: &str| {
        s.trueup("update --auto").ok();
        assert_eq!(&rendered_image(&s, "")[4..9], version);
        s.commit();
    };
    s.git("branch colleague");
    registry.push_image("web", "1.4.3", "1.4.3");
    moves_to("1.4.3");
    s.git("revert --no-edit HEAD");
    s.git("checkout -q colleague");
    s.commit();
    s.git("merge -q --no-edit main");
    moves_to("1.4.2");
    for ending in ["", ".yaml"] {
        s.git(&format!("mv apps/web{ending} apps/site{ending}"));
    }
    s.trueup("lock").ok();
    s.commit();
    moves_to("1.4.2");

    registry.push_image("web", "1.4.4", "1.4.4");
    moves_to("1.4.4");
    registry.push_image("web", "1.4.5", "1.4.2");
    moves_to("1.4.5");
}

#[test]
fn an_app_that_reads_the_clusters_variables_moves_and_one_that_borrowed_its_pin_stays() {
    let s = Scenario::offline("updates-borrowed");
    let registry = Registry::start(&s, None);
    follow_web(&s, &registry);
    let name = format!("{}/web", registry.host);
    s.replace("apps/web.yaml", "settle: 0s", "varsFrom: [{configMap: kube-system/facts}]");
    s.write("apps/web/host.yaml", manifest("host", "web.${vars.domain}"));
    s.write_spec("still", &format!("{{namespace: still, images: [{{name: '{name}', version: 1.x}}]}}"));
    s.app("still", &[running(&name)]);
    registry.push_image("web", "1.4.3", "1.4.3");
    s.trueup("update --auto").ok().says("1.4.2 → 1.4.3");
    assert!(rendered_image(&s, "--app still").starts_with("web:1.4.2@"));
}

#[test]
fn a_commit_that_a_person_has_just_removed_is_not_pushed_back_and_the_default_branch_is_never_replaced() {
    let s = Scenario::offline("updates-forced");
    let (registry, gitea) = (Registry::start(&s, None), Gitea::start(&s));
    follow_web(&s, &registry);
    s.write("leaked.txt", "oops");
    s.commit();
    gitea.push(&s);
    s.git("reset -q --hard HEAD~1");
    registry.push_image("web", "1.4.3", "1.4.3");
    let (credentials, token) = (login(&s, &gitea), s.dir.join("token").display().to_string());
    let force =
        format!("git -C {} push -qf http://ci:$(cat {token})@{}/ci/team.git main", s.repo.display(), gitea.host);
    let script = s.write("../race", format!("mkdir {token}.once 2>/dev/null && {force}; cat {token}"));
    let config =
        json!({"credentials": credentials, "updates": {"credential": {"username": "ci", "command": ["sh", script]}}});
    let update = format!("update {} {} --auto --push", gitea.url, s.config_flag(&config.to_string()));
    s.git("branch feature");
    gitea.push_branch(&s, "feature");
    s.trueup(&format!("{update} --ref feature --branch main")).exits(2).says("never replaced");
    s.trueup(&update).ok();
    gitea.pull(&s);
    assert!(s.lock_text().contains("1.4.3") && !s.repo.join("leaked.txt").exists());
}
