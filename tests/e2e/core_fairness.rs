//! Repair and shutdown wait neither for other apps' requests nor for git.

use std::time::Duration;

use crate::support::admission::{Admission, Answer, guarded};
use crate::support::fixtures::*;
use crate::support::serving::Serving;
use crate::support::shapes::write_settings;
use crate::support::*;

/// Ample on a busy machine, and far less than the 30 seconds for which a webhook can hold a request.
const PROMPTLY: Duration = Duration::from_secs(10);

#[track_caller]
fn assert_repaired_promptly(s: &Scenario, app: &str) {
    let object = format!("configmap/{app}");
    s.kubectl(&format!("delete {object} --wait=false"));
    within(PROMPTLY, &format!("{object} is repaired"), || s.exists(&object));
}

#[test]
fn drift_is_repaired_while_a_webhook_holds_the_requests_of_other_apps() {
    repair_beside_a_hanging_webhook("starved-repair", true);
}

#[test]
fn drift_is_repaired_while_a_webhook_holds_only_the_real_writes_of_other_apps() {
    repair_beside_a_hanging_webhook("starved-by-writes", false);
}

fn repair_beside_a_hanging_webhook(name: &str, holds_dry_runs: bool) {
    let s = Scenario::new(name);
    let gate = Gate::default();
    let wait = gate.waiter();
    let _webhook = Admission::start(&s, move |review| {
        if holds_dry_runs || !review.is_dry_run {
            wait();
        }
        Answer::Allow
    });
    let bystanders = ["first", "second", "third"];
    for app in bystanders {
        write_settings(&s, app, "one");
    }
    let commit = s.commit();
    let serving = Serving::start(&s, &s.url(), "300ms", "{}");
    s.await_healthy(&commit);

    for app in 0..12 {
        let objects: Vec<_> = (0..8).map(|index| guarded(config_map(&format!("slow-{app}-{index}"), "one"))).collect();
        s.app(&format!("slow-{app}"), &objects);
    }
    let commit = s.commit();
    until("the daemon has every app, and the webhook holds requests", || {
        serving.api_status("")["apps"].as_array().is_some_and(|apps| apps.len() == 15) && gate.arrivals() > 0
    });

    // The first repair might slip through before the held requests have piled up, so there are several.
    for app in bystanders {
        assert_repaired_promptly(&s, app);
    }
    drop(gate);
    s.await_healthy(&commit);
}

/// Polls ask for the newest commit alone.
fn asks_for_history(request: &Received) -> bool {
    request.method == "POST" && !String::from_utf8_lossy(&request.body).contains("deepen")
}

/// Starts a daemon, and returns once the git server hangs on the history that `after` needs.
fn daemon_awaiting_history(s: &Scenario) -> (Background, Server) {
    let root = s.dir.clone();
    let git = Server::start(
        move |request| if asks_for_history(request) { Reply::endless() } else { Reply::git(&root, request) },
    );
    s.write("clusters/staging.yaml", "apps: [web]\n");
    s.write("clusters/prod.yaml", "apps: [web]\n");
    write_settings(s, "web", "one");
    let commit = s.commit();
    let daemon = s.background(&mut s.command(&format!("run {}/repo --cluster prod --poll 300ms", git.url)));
    s.await_healthy(&commit);

    s.write("clusters/prod.yaml", "apps: [web]\nafter: staging\n");
    s.commit();
    until("the daemon asks for the history", || git.received().iter().any(asks_for_history));
    (daemon, git)
}

#[test]
fn drift_is_repaired_while_the_fetch_of_history_hangs() {
    let s = Scenario::new("hung-git-repair");
    let _running = daemon_awaiting_history(&s);
    assert_repaired_promptly(&s, "web");
}

#[test]
fn the_daemon_stops_cleanly_while_the_fetch_of_history_hangs() {
    let s = Scenario::new("hung-git-stop");
    let (mut daemon, _git) = daemon_awaiting_history(&s);
    daemon.signal("TERM");
    // The daemon may spend some seconds on saving its records.
    within(PROMPTLY + Duration::from_secs(5), "the daemon has ended", || daemon.has_ended());
    assert_eq!(daemon.wait(), 0, "{}", daemon.log());
    let lease = s.get(&format!("lease/trueup -n {}", s.state_ns));
    assert_eq!(lease["spec"]["holderIdentity"].as_str().unwrap_or_default(), "", "the Lease was not released");
}

#[test]
fn drift_is_repaired_while_a_generator_waits_for_a_submodule() {
    let (s, team) = (Scenario::new("hung-submodule"), Scenario::offline("hung-submodule-team"));
    write_settings(&s, "web", "one");
    let commit = s.commit();
    let _daemon = s.background(&mut s.command(&format!("run {} --poll 300ms", s.url())));
    s.await_healthy(&commit);

    team.ship("one");
    let (_server, url) = team.serve_repo();
    s.git(&format!("submodule add -q {url} modules/team"));
    let hung = Server::start(|_| Reply::endless());
    s.git(&format!("config -f .gitmodules submodule.modules/team.url {}/project.git", hung.url));
    s.write_spec("team", "each: {folders: modules/team/*}");
    s.commit();
    until("the daemon asks for the submodule", || !hung.received().is_empty());
    assert_repaired_promptly(&s, "web");
}
