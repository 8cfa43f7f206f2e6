//! Chat messages and commit statuses, as their receivers see them.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::fixtures::{config_map, deployment};
use crate::support::gitea::Gitea;
use crate::support::serving::{Serving, get};
use crate::support::upstream::{manifest, sha256, unused_address};
use crate::support::*;

const CHATS: &str = "notify: [{type: slack, urlFile: slack}, {type: webhook, urlFile: hook}]";

fn receiver() -> Server {
    Server::start(|_| Reply::new(200, "ok"))
}

fn bodies(server: &Server, path: &str) -> Vec<Value> {
    let requests = server.received().into_iter().filter(|request| request.path == path);
    requests.map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
}

/// Waits for a body at `path` that holds `words`, and gives all so far.
#[track_caller]
fn await_words(server: &Server, path: &str, words: &str) -> Vec<Value> {
    eventually(&format!("{path} is told {words:?}"), || {
        let bodies = bodies(server, path);
        if bodies.iter().any(|body| body.to_string().contains(words)) {
            Ok(bodies)
        } else {
            Err(format!("{bodies:#?}"))
        }
    })
}

fn commit_bad_spec(s: &Scenario, app: &str) -> String {
    s.write_spec(app, "nmespace: typo");
    s.commit()
}

#[test]
fn a_failure_is_told_once_with_its_cause_and_so_is_the_recovery() {
    let (s, chat) = (Scenario::new("notify-chat"), receiver());
    s.write("../slack", format!("{}/slack\n", chat.url));
    s.write("../hook", format!("{}/hook\n", chat.url));
    s.app("quiet", &[config_map("settings", "one")]);
    s.app("web", &[deployment("web", "echo 'no database <!channel>'; exit 1")]);
    s.commit();
    let _serving = Serving::start(&s, &s.url(), "300ms", CHATS);
    let slack = json!(await_words(&chat, "/slack", "CrashLoop")).to_string();
    assert!(slack.contains("no database &lt;!channel&gt;") && !slack.contains("<!channel>"), "{slack}");
    await_words(&chat, "/hook", "CrashLoop");

    s.app("web", &[deployment("web", "")]);
    s.commit();
    let messages = await_words(&chat, "/hook", "web on default is Healthy");
    let changes = messages.iter().flat_map(|message| message["changes"].as_array().unwrap());
    let told: Vec<_> = changes.map(|change| json!([change["cluster"], change["name"], change["state"]])).collect();
    assert_eq!(told, [json!(["default", "web", "Degraded"]), json!(["default", "web", "Healthy"])]);
}

#[test]
fn each_forge_gets_the_status_of_each_commit() {
    let (s, forge) = (Scenario::new("notify-forges"), receiver());
    s.app("web", &[config_map("settings", "one")]);
    let good = s.commit();
    s.link("../ops/fleet.git", s.repo.join(".git"));
    let git = Server::git(s.dir.clone());
    s.write("../token", "first\n");
    let entries = ["github", "gitlab", "gitea"]
        .map(|kind| format!("{{type: {kind}, tokenFile: token, apiUrl: '{}/{kind}'}}", forge.url));
    let config = format!("notify: [{}]", entries.join(", "));
    let _serving = Serving::start(&s, &format!("{}/ops/fleet.git", git.url), "300ms", &config);
    let forges = [
        ("/github/repos/ops/fleet", "failure", "Bearer second"),
        ("/gitlab/projects/ops%2Ffleet", "failed", "Bearer second"),
        ("/gitea/repos/ops/fleet", "failure", "token second"),
    ];
    for (project, _, _) in forges {
        await_words(&forge, &format!("{project}/statuses/{good}"), "success");
    }

    s.write("../token", "second\n");
    let bad = commit_bad_spec(&s, "web");
    for (project, state, authorization) in forges {
        let path = format!("{project}/statuses/{bad}");
        let status = await_words(&forge, &path, "web is Blocked (InvalidSpec)").pop().unwrap();
        assert_eq!(status["state"], state);
        assert!(status.to_string().contains("trueup/default"), "{status}");
        let request = forge.received().into_iter().find(|request| request.path == path).unwrap();
        assert_eq!(request.header("authorization"), Some(authorization));
    }
}

#[test]
fn dead_receivers_hold_up_nothing_and_their_addresses_stay_out_of_the_log() {
    let s = Scenario::new("notify-dead");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let has_failed = AtomicBool::new(false);
    let flaky = Server::start(move |_| Reply::new(if has_failed.swap(true, Ordering::SeqCst) { 200 } else { 503 }, ""));
    s.write("../silent", format!("http://{}/hush-hush", silent.local_addr().unwrap()));
    s.write("../closed", format!("http://{}/hush-hush", unused_address()));
    s.write("../flaky", format!("{}/hush-hush", flaky.url));
    let entries = ["silent", "closed", "flaky"].map(|file| format!("{{type: webhook, urlFile: {file}}}"));
    commit_bad_spec(&s, "broken");
    let serving = Serving::start(&s, &s.url(), "300ms", &format!("notify: [{}]", entries.join(", ")));
    until("the flaky receiver is tried again", || flaky.received().len() == 2);

    s.app("web", &[config_map("settings", "one")]);
    s.commit();
    until("the next commit is live", || s.live_key("settings") == "one");
    serving.daemon.await_log("the connection or its TLS handshake failed");
    assert!(!serving.daemon.log().contains("hush-hush"));
}

#[test]
fn many_apps_that_fail_together_make_one_message() {
    let (s, chat) = (Scenario::new("notify-digest"), receiver());
    s.write("../hook", format!("{}/hook", chat.url));
    for number in 0..40 {
        s.write_spec(&format!("app-{number}"), "nmespace: typo");
    }
    s.commit();
    let _serving = Serving::start(&s, &s.url(), "300ms", "notify: [{type: webhook, urlFile: hook}]");
    assert_eq!(await_words(&chat, "/hook", "40 apps changed: 40 Blocked").len(), 1);
}

#[test]
fn a_verdict_goes_only_to_the_commit_that_caused_it_even_one_that_is_refused() {
    let (s, forge) = (Scenario::new("notify-blame"), receiver());
    s.app("web", &[config_map("settings", "one")]);
    let good = s.commit();
    s.link("../ops/fleet.git", s.repo.join(".git"));
    let git = Server::git(s.dir.clone());
    s.write("../token", "token\n");
    let config = format!("notify: [{{type: github, tokenFile: token, apiUrl: '{}'}}]", forge.url);
    let serving = Serving::start(&s, &format!("{}/ops/fleet.git", git.url), "300ms", &config);
    let path = |commit: &str| format!("/repos/ops/fleet/statuses/{commit}");
    await_words(&forge, &path(&good), "success");

    // The commit is not in force until this download has ended, and it ends once the other app's failure is known.
    let operations = serving.operations.clone();
    let slow = Server::start(move |_| {
        until("web is Blocked", || get(&operations, "/metrics").body.contains(r#"app="web",state="Blocked""#));
        Reply::new(200, manifest("slow", "one"))
    });
    s.write_spec("slow", &format!("sources: [{{url: '{}', sha256: '{}'}}]", slow.url, sha256(manifest("slow", "one"))));
    await_words(&forge, &path(&commit_bad_spec(&s, "web")), "failure");
    assert_eq!(bodies(&forge, &path(&good)).pop().unwrap()["state"], "success");

    for file in ["clusters/default.yaml", "trueup.yaml"] {
        s.write(file, "aftr: staging\n");
        await_words(&forge, &path(&s.commit()), &format!("refused: {file}"));
        serving.await_metric("trueup_fetch_failing 1");
        serving.await_metric(r#"trueup_cluster_behind{cluster="default"} 1"#);
    }
}

#[test]
fn a_real_gitea_shows_the_status_of_each_commit() {
    let s = Scenario::new("notify-gitea");
    let gitea = Gitea::start(&s);
    s.write("../token", gitea.new_token());
    let config = "credentials: [{host: 127.0.0.1, passwordFile: token}]\nnotify: [{type: gitea, tokenFile: token}]";
    let await_status = |commit: String, state: &str| {
        gitea.push(&s);
        let status = || gitea.api("GET", &format!("repos/ci/team/commits/{commit}/status"), &Value::Null);
        until(&format!("the commit's status is {state}"), || status()["state"] == state);
    };
    let _serving = Serving::start(&s, &gitea.url, "300ms", config);
    s.app("web", &[config_map("web", "one")]);
    await_status(s.commit(), "success");
    await_status(commit_bad_spec(&s, "web"), "failure");
}

#[test]
fn each_channel_hears_its_own_apps_and_a_new_leader_repeats_nothing_and_misses_nothing() {
    let (s, chat) = (Scenario::new("notify-teams"), receiver());
    for channel in ["shop", "blog", "prod"] {
        s.write(&format!("../{channel}"), format!("{}/{channel}", chat.url));
    }
    let config = "notify:
      - {type: webhook, urlFile: shop, apps: ['shop.*'], events: [failed, recovered, held, deployed]}
      - {type: teams, urlFile: blog, apps: ['*', '!shop.*']}
      - {type: slack, urlFile: prod, clusters: [prod]}";
    for app in ["shop.web", "blog"] {
        s.app(app, &[config_map(app, "one")]);
        commit_bad_spec(&s, app);
    }
    let leader = Serving::start(&s, &s.url(), "300ms", config);
    await_words(&chat, "/shop", "shop.web on default is Blocked");
    await_words(&chat, "/blog", "AdaptiveCard");
    let stored = || s.get(&format!("secret/notified -n {}", s.state_ns));
    until("what was told is stored", || !stored().is_null());
    drop(leader);

    s.remove("apps/shop.web.yaml");
    s.commit();
    let _next = Serving::start(&s, &s.url(), "300ms", config);
    await_words(&chat, "/shop", "deployed");
    s.write_spec("shop.web", "gates: {approval: true}");
    s.app("shop.web", &[config_map("shop.web", "two")]);
    s.commit();
    let told = await_words(&chat, "/shop", "AwaitsApproval");
    let changes = told.iter().flat_map(|message| message["changes"].as_array().unwrap());
    let events: Vec<_> = changes.map(|change| json!([change["name"], change["events"]])).collect();
    assert_eq!(
        events,
        [json!(["failed"]), json!(["recovered", "deployed"]), json!(["held"])].map(|it| json!(["shop.web", it]))
    );
    let blog = bodies(&chat, "/blog");
    assert!(blog.len() == 1 && !json!(blog).to_string().contains("shop"), "{blog:?}");
    assert!(bodies(&chat, "/prod").is_empty());
}
