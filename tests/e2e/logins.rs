//! Logins that a credential helper, a command or a GitHub App issues.

use std::cell::RefCell;
use std::fs;
use std::process::Command;

use crate::support::fixtures::config_map;
use crate::support::gitea::Gitea;
use crate::support::jwt::RsaKey;
use crate::support::registry::Registry;
use crate::support::token_service::TokenRegistry;
use crate::support::upstream::{base64_of, behind_login, manifest, sha256};
use crate::support::*;

/// Prints `../secret` in `format`, or misbehaves as `../fault` says. Gives a `PATH` that has it as `name`.
fn write_issuer(s: &Scenario, name: &str, format: &str) -> String {
    let script = format!(
        r#"cd {}; echo >>runs; secret=$(cat secret)
case $(cat fault) in
  stale) secret=stale-$secret ;;
  fails) echo "error: the session has ended token=$secret" >&2; exit 1 ;;
  rubbish) echo "<html> $secret </html>"; exit ;;
  hangs) echo "$secret"; touch hanging; sleep 600 ;;
esac
printf '{format}' "$secret""#,
        s.dir.display()
    );
    s.write("../fault", "");
    s.path_with_script(name, &script)
}

fn runs(s: &Scenario) -> usize {
    fs::read(s.dir.join("runs")).unwrap_or_default().len()
}

fn random_secret() -> String {
    format!("otter{}", fastrand::u64(..))
}

/// Takes a daemon whose app `web` follows a private source through the expiry of its login, and each of `faults`.
/// `renew` ends the login and gives the next, and `publish` sets the value of the source's ConfigMap `shipped`.
fn outlives(
    s: &Scenario,
    daemon: &mut Command,
    renew: impl Fn() -> String,
    publish: impl Fn(&str),
    faults: &[(&str, &str)],
) {
    let (secrets, mut shown) = (RefCell::new(Vec::new()), String::new());
    let expire = || {
        let secret = renew();
        fs::rename(s.write("../next-secret", &secret), s.dir.join("secret")).unwrap();
        secrets.borrow_mut().extend([base64_of(&format!("ci:{secret}")), secret]);
    };
    let deploy = |value: &str| {
        publish(value);
        until("the source's change is live", || s.live_key("shipped") == value);
        s.await_verdict("web", "Healthy");
    };
    expire();
    publish("first");
    s.commit();
    let daemon = s.background(daemon);
    deploy("second");
    deploy("third");
    assert_eq!(runs(s), 1, "a login is kept while it works");
    expire();
    deploy("fourth");

    for (fault, cause) in faults {
        s.write("../fault", fault);
        expire();
        if *fault == "hangs" {
            until("the issuer hangs", || s.dir.join("hanging").exists());
            s.app("other", &[config_map("other", "new")]);
            s.commit();
            until("another app's commit is live", || s.live_key("other") == "new");
        }
        let is_blocked = |it: &Report| it.verdict("web") == "Blocked/FetchFailed" && it.story("web").contains(cause);
        shown += &s.await_status(&format!("web is Blocked with {cause:?}"), is_blocked).run.text();
        s.kubectl("delete configmap shipped");
        until("what runs is repaired", || s.live_key("shipped") == "fourth");
    }
    s.write("../fault", "");
    deploy("last");
    shown += &(daemon.log() + &s.trueup("history web -o json").text() + &s.kubectl("get events -A -o json"));
    assert_eq!(secrets.borrow().iter().find(|secret| shown.contains(*secret)), None, "{shown}");
}

fn daemon_with(s: &Scenario, config: &str) -> Command {
    s.command(&format!("run {} --poll 500ms {}", s.url(), s.config_flag(config)))
}

#[test]
fn a_credential_helper_logs_in_to_a_registry_through_expiry_and_faults() {
    let s = Scenario::new("login-helper");
    let (writer, tokens) = (Registry::start(&s, None), TokenRegistry::start(&s));
    let host = &tokens.registry.host;
    let path = write_issuer(&s, "docker-credential-cloud", r#"{"Username": "ci", "Secret": "%s"}"#);
    s.write("../home/.docker/config.json", json!({"credHelpers": {host: "cloud"}}).to_string());
    s.write_spec("web", &format!("sources: [{{oci: '{host}/team/web:stable', follow: true}}]"));
    let publish =
        |value: &str| drop(writer.push_archive("team/web", "stable", &[("a.yaml", &manifest("shipped", value))]));
    let faults = [
        ("stale", "refused the login from docker-credential-cloud"),
        ("fails", "the session has ended"),
        ("rubbish", "printed no login"),
        ("hangs", "docker-credential-cloud gave no answer in 20s"),
    ];
    outlives(&s, daemon_with(&s, "{}").env("PATH", path), random_secret, publish, &faults);
}

#[test]
fn a_command_logs_in_to_gitea_through_expiry_and_faults() {
    let (s, team) = (Scenario::new("login-command"), Scenario::offline("login-command-team"));
    let gitea = Gitea::start(&s);
    write_issuer(&s, "print-token", r"%s\n");
    s.write_spec("web", &format!("sources: [{{git: '{}', ref: main, path: deploy, follow: true}}]", gitea.url));
    let config =
        format!("credentials: [{{host: '{}', username: ci, command: [bin/print-token, --quiet]}}]", gitea.host);
    let publish = |value: &str| {
        team.ship(value);
        gitea.push(&team);
    };
    let faults = [
        ("stale", "refused the login from the `command`"),
        ("fails", "the session has ended"),
        ("rubbish", "printed no token"),
        ("hangs", "gave no answer in 20s"),
    ];
    outlives(&s, &mut daemon_with(&s, &config), || gitea.new_token(), publish, &faults);
}

/// A GitHub Enterprise with the App 7, installed as 42. It serves `repo` of `team` to the holder of `../secret`.
fn github(s: &Scenario, team: &Scenario) -> (Server, String) {
    let (key, folder, root) = (RsaKey::generate(s, "app.pem"), s.dir.clone(), team.dir.clone());
    s.write("../fault", "");
    let server = Server::start(move |request| {
        let [secret, fault] = ["secret", "fault"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
        let proof = request.header("authorization").unwrap_or_default();
        if request.path != "/api/v3/app/installations/42/access_tokens" {
            return match proof.split_once(' ') {
                Some(("Basic", pair)) if pair == base64_of(&format!("x-access-token:{secret}")) => {
                    if request.path.starts_with("/api/") { Reply::new(201, "{}") } else { Reply::git(&root, request) }
                }
                Some(("Bearer", token)) if token == secret => Reply::new(201, "{}"),
                _ => Reply::new(401, "").header("WWW-Authenticate", "Basic realm=\"GitHub\""),
            };
        }
        let (claims, now) =
            (key.claims(proof.trim_start_matches("Bearer ")).unwrap_or_default(), jiff::Timestamp::now());
        let lifetime = claims["exp"].as_i64().unwrap_or(0) - now.as_second();
        fs::write(folder.join("runs"), [fs::read(folder.join("runs")).unwrap_or_default(), vec![0]].concat()).unwrap();
        let granted = |token: String| json!({"token": token, "expires_at": now + jiff::SignedDuration::from_hours(1)});
        match fault.as_str() {
            _ if request.method != "POST" || claims["iss"] != 7 || !(1..=600).contains(&lifetime) => {
                Reply::new(401, "")
            }
            "stale" => Reply::new(201, granted(format!("stale-{secret}")).to_string()),
            "fails" => Reply::new(403, "This installation has been suspended"),
            "rubbish" => Reply::new(200, format!("<html> {secret} </html>")),
            "hangs" => fs::write(folder.join("hanging"), "").map(|()| Reply::endless()).unwrap(),
            _ => Reply::new(201, granted(secret).to_string()),
        }
    });
    let app = "{id: 7, installation: 42, keyFile: app.pem}";
    let config = format!("credentials: [{{host: '{}', githubApp: {app}}}]", server.host);
    (server, config)
}

#[test]
fn a_github_app_logs_in_through_expiry_and_faults() {
    let (s, team) = (Scenario::new("login-app"), Scenario::offline("login-app-team"));
    let (server, config) = github(&s, &team);
    s.write_spec("web", &format!("sources: [{{git: '{}/repo', ref: main, path: deploy, follow: true}}]", server.url));
    let faults = [
        ("stale", "refused the login from the GitHub App 7"),
        ("fails", "answers 403"),
        ("rubbish", "got no token"),
        ("hangs", "gave no answer in 20s"),
    ];
    outlives(&s, &mut daemon_with(&s, &config), random_secret, |value| drop(team.ship(value)), &faults);
}

#[test]
fn a_github_app_fetches_the_main_repository_and_posts_its_statuses() {
    let s = Scenario::new("login-app-statuses");
    s.write("../secret", random_secret());
    s.link("../ops/fleet.git", s.repo.join(".git"));
    let (server, config) = github(&s, &s);
    s.app("web", &[config_map("web", "one")]);
    let commit = s.commit();
    let flag = s.config_flag(&format!("{config}\nnotify: [{{type: github}}]"));
    let _daemon = s.background(&mut s.command(&format!("run {}/ops/fleet.git {flag}", server.url)));
    until("the commit's status is a success", || {
        let mut posts = server.received().into_iter();
        posts.any(|post| {
            post.path == format!("/api/v3/repos/ops/fleet/statuses/{commit}")
                && post.header("authorization").is_some_and(|proof| proof.contains("otter"))
                && String::from_utf8_lossy(&post.body).contains("success")
        })
    });
    assert_eq!(runs(&s), 1);
}

#[test]
fn only_a_stored_login_crosses_the_network_in_the_clear_and_it_warns() {
    // The lab's bridge stands for another machine.
    let s = Scenario::new("login-plain-http");
    let root = s.dir.clone();
    let server = Server::start_at("10.244.0.1:0", move |request| {
        behind_login("quiet-otter", request, || match request.path.as_str() {
            "/a.yaml" => Reply::new(200, manifest("web", "x")),
            _ => Reply::git(&root, request),
        })
    });
    s.write("../secret", "quiet-otter");
    write_issuer(&s, "print-token", "%s");
    RsaKey::generate(&s, "app.pem");
    let commit = s.ship("x");
    s.write_spec(
        "url",
        &format!("sources: [{{url: '{}/a.yaml', sha256: {}}}]", server.url, sha256(manifest("web", "x"))),
    );
    s.write_spec("git", &format!("sources: [{{git: '{}/repo', ref: '{commit}', path: deploy}}]", server.url));
    for issuer in ["username: ci, command: [bin/print-token]", "githubApp: {id: 7, installation: 42, keyFile: app.pem}"]
    {
        let flag = s.config_flag(&format!("credentials: [{{host: 10.244.0.1, {issuer}}}]"));
        for app in ["url", "git"] {
            s.trueup(&format!("render --app {app} {flag}")).exits(1).says("is not sent to").says("plain HTTP");
        }
    }
    assert!(server.received().iter().all(|request| request.header("authorization").is_none()));
    let flag = s.login_flag("10.244.0.1", "ci", "quiet-otter");
    for app in ["url", "git"] {
        s.trueup(&format!("render --app {app} {flag}")).ok().says("sent over plain HTTP").never_says("otter");
    }
}

#[test]
fn a_store_that_is_missing_or_has_no_login_falls_back_to_auths() {
    let s = Scenario::offline("login-store");
    let registry = Registry::start(&s, Some("quiet-otter"));
    registry.push_archive("web", "1", &[("a.yaml", &manifest("web", "x"))]);
    s.write_spec("web", &format!("sources: [{{oci: '{}/web:1'}}]", registry.host));
    let auths = json!({&registry.host: {"auth": base64_of("ci:quiet-otter")}});
    s.write("../home/.docker/config.json", json!({"credsStore": "laptop", "auths": auths}).to_string());
    s.trueup("lock").ok().says("docker-credential-laptop is not on PATH");
    let path = s.path_with_script("docker-credential-laptop", "echo credentials not found in native keychain; exit 1");
    run(s.command("update").env("PATH", path)).ok().never_says("laptop");

    s.write("../home/.docker/config.json", json!({"credHelpers": {&registry.host: "cloud"}}).to_string());
    s.trueup("update").exits(1).says("docker-credential-cloud is not on PATH");
}

#[test]
fn a_broken_store_matters_only_where_a_login_is_needed() {
    let s = Scenario::offline("login-broken-store");
    let (writer, tokens) = (Registry::start(&s, None), TokenRegistry::start(&s));
    s.write("../home/.docker/config.json", r#"{"credsStore": "desktop"}"#);
    let path = s.path_with_script("docker-credential-desktop", "echo Cannot autolaunch D-Bus without X11; exit 1");
    let lock = |name: &str| {
        writer.push_archive(name, "1", &[("a.yaml", &manifest("web", "x"))]);
        s.write_spec("web", &format!("sources: [{{oci: '{}/{name}:1'}}]", tokens.registry.host));
        run(s.command("lock").env("PATH", &path))
    };
    lock("public/web").ok();
    lock("team/web").exits(1).says("Cannot autolaunch D-Bus without X11");
}

#[test]
fn a_ready_made_token_is_renewed_and_its_command_may_leave_a_child_behind() {
    let s = Scenario::offline("login-ready-token");
    let registry = Registry::start(&s, None);
    registry.push_archive("web", "1", &[("a.yaml", &manifest("web", "x"))]);
    let (behind, tokens) = (registry.host.clone(), Server::start(|_| Reply::new(401, "")));
    let challenge = format!("Bearer realm=\"{}\"", tokens.url);
    let front = Server::start(move |request| match request.header("authorization") {
        Some("Bearer new") => Reply::new(307, "").header("Location", &format!("http://{behind}{}", request.path)),
        _ => Reply::new(401, "").header("WWW-Authenticate", &challenge),
    });
    s.write("../token", "old");
    s.path_with_script("print-token", "cat ../token; echo new >../token; sleep 25 &");
    s.write_spec("web", &format!("sources: [{{oci: '{}/web:1'}}]", front.host));
    let flag = s.config_flag(&format!("credentials: [{{host: '{}', command: [bin/print-token]}}]", front.host));
    s.trueup(&format!("lock {flag}")).ok();
}
