use trueup_core::spec::{Forge, NotifyEvent};
use trueup_core::status::{AppReport, Duty, Reason, State};

use super::changes::{ChangeDetector, Outcome};
use super::chat::Batch;
use super::forge::{status_body, status_url};
use crate::serve::fixtures::{app, approved, board, crashing, healthy, held, starting};

fn detector() -> ChangeDetector {
    let mut detector = ChangeDetector::default();
    detector.resume("prod".into(), Default::default());
    detector
}

/// The verdicts and the commit outcomes that are notified as one app goes through `life`.
fn notified(life: impl IntoIterator<Item = AppReport>) -> (Vec<String>, Vec<Outcome>) {
    let mut detector = detector();
    let usual: trueup_core::spec::Notify = serde_json::from_str(r#"{"type": "slack"}"#).unwrap();
    let (mut verdicts, mut outcomes) = (Vec::new(), Vec::new());
    for app in life {
        let updates = detector.read(&board([app]));
        verdicts.extend(
            updates
                .changes
                .iter()
                .filter(|it| usual.wants("prod", "web", &it.events))
                .map(|change| change.app.verdict()),
        );
        outcomes.extend(updates.statuses.iter().map(|status| status.outcome));
    }
    (verdicts, outcomes)
}

fn batch(apps: impl IntoIterator<Item = AppReport>) -> Batch {
    Batch::of(detector().read(&board(apps)).changes).unwrap()
}

#[test]
fn a_routine_rollout_makes_two_statuses_and_no_message() {
    let waiting = app("web", State::Blocked, Some(Reason::WaitingForApp));
    let (verdicts, outcomes) = notified([waiting, starting("web"), healthy("web"), starting("web"), healthy("web")]);
    assert!(verdicts.is_empty());
    assert_eq!(outcomes, [Outcome::Pending, Outcome::Success]);
}

#[test]
fn a_held_commit_is_pending_with_each_cause_and_then_names_who_let_it_through() {
    let mut detector = detector();
    let soaking = || held("web", Reason::AwaitsCluster);
    let life = [
        soaking(),
        soaking(),
        held("web", Reason::AwaitsApproval),
        approved(starting("web")),
        approved(healthy("web")),
        soaking(),
    ];
    let statuses = life.into_iter().flat_map(|app| detector.read(&board([app])).statuses);
    let said: Vec<_> = statuses.map(|status| (status.outcome, status.description)).collect();
    let held = |reason| (Outcome::Held, format!("web is Held ({reason}) since 2027-01-15 08:00:00 UTC: "));
    let after = |outcome, state| (outcome, format!("1 {state}; web approved by on-call (claimed)"));
    assert_eq!(
        said,
        [
            held("AwaitsCluster"),
            held("AwaitsApproval"),
            after(Outcome::Pending, "Progressing"),
            after(Outcome::Success, "Healthy")
        ]
    );
}

#[test]
fn a_flapping_app_is_notified_once_for_each_reason_and_once_when_it_recovers() {
    let probing = || app("web", State::Degraded, Some(Reason::ProbeFailing));
    let life =
        [crashing("web"), starting("web"), probing(), crashing("web"), probing(), healthy("web"), healthy("web")];
    let (verdicts, outcomes) = notified(life);
    assert_eq!(verdicts, ["Degraded (CrashLoop)", "Degraded (ProbeFailing)", "Healthy"]);
    assert_eq!(outcomes, [Outcome::Failure, Outcome::Failure, Outcome::Success]);
}

#[test]
fn a_fix_that_fails_the_same_way_is_notified_again() {
    let (verdicts, _) = notified([crashing("web"), AppReport { revision: Some("next".into()), ..crashing("web") }]);
    assert_eq!(verdicts.len(), 2);
}

#[test]
fn only_a_driven_and_judged_cluster_causes_notifications() {
    for (duty, is_judged) in [(Duty::Driving, false), (Duty::Observing, true)] {
        let mut board = board([crashing("web")]);
        let view = board.clusters.get_mut("prod").unwrap();
        (view.duty, view.is_judged) = (duty, is_judged);
        let updates = detector().read(&board);
        assert!(updates.changes.is_empty() && updates.statuses.is_empty());
    }
}

#[test]
fn a_thousand_failures_make_one_short_message() {
    let batch = batch((0..1000).map(|number| crashing(&format!("app-{number}"))));
    let slack = batch.for_slack();
    assert_eq!(slack["text"], "1000 apps changed: 1000 Degraded");
    assert_eq!(slack["blocks"][11]["text"]["text"], "and 990 more");
    assert_eq!(batch.for_webhook()["changes"].as_array().unwrap().len(), 100);
}

#[test]
fn a_log_line_cannot_mention_anyone_in_slack() {
    let slack = batch([AppReport { evidence: vec!["<!channel>".into()], ..crashing("web") }]).for_slack();
    assert_eq!(slack["blocks"][0]["text"]["type"], "plain_text");
    assert!(slack.to_string().contains("&lt;!channel&gt;"));
}

#[test]
fn the_api_is_worked_out_from_the_repository() {
    let cases = [
        (Forge::Github, "git@github.com:ops/fleet.git", "https://api.github.com/repos/ops/fleet"),
        (Forge::Github, "ssh://git@example.test:2222/ops/fleet", "https://example.test/api/v3/repos/ops/fleet"),
        (Forge::Github, "https://acme.ghe.com/ops/fleet.git", "https://api.acme.ghe.com/repos/ops/fleet"),
        (Forge::Github, "acme@acme.ghe.com:ops/fleet.git", "https://api.acme.ghe.com/repos/ops/fleet"),
        (Forge::Gitlab, "https://ci@example.test/a/b/c.git/", "https://example.test/api/v4/projects/a%2Fb%2Fc"),
        (Forge::Gitea, "http://example.test:3000/git/a/b.git", "http://example.test:3000/git/api/v1/repos/a/b"),
    ];
    for (forge, repository, project) in cases {
        assert_eq!(status_url(forge, None, repository, "abc").unwrap().as_str(), format!("{project}/statuses/abc"));
    }
    assert!(status_url(Forge::Github, None, "/srv/ops/fleet", "abc").is_err());
}

#[test]
fn a_status_fits_each_forge() {
    let wordy = AppReport { message: "é".repeat(500), ..crashing("web") };
    let status = detector().read(&board([wordy])).statuses.remove(0);
    let (github, gitlab) = (status_body(Forge::Github, &status), status_body(Forge::Gitlab, &status));
    assert_eq!([&github["state"], &github["context"]], ["failure", "trueup/prod"]);
    assert_eq!([&gitlab["state"], &gitlab["name"]], ["failed", "trueup/prod"]);
    assert_eq!(github["description"].as_str().unwrap().chars().count(), 140);
}

#[test]
fn the_folder_that_gitlab_is_served_under_is_no_part_of_the_project() {
    let api = "https://example.test/gitlab/api/v4";
    for (repository, project) in [
        ("https://example.test/gitlab/team/app.git", "team%2Fapp"),
        ("https://example.test/gitlab/gitlab/app.git", "gitlab%2Fapp"),
        ("git@example.test:gitlab/app.git", "gitlab%2Fapp"),
    ] {
        let url = status_url(Forge::Gitlab, Some(api), repository, "abc").unwrap();
        assert_eq!(url.as_str(), format!("{api}/projects/{project}/statuses/abc"));
    }
}

#[test]
fn a_commit_that_is_replaced_before_its_verdict_is_canceled_on_gitlab() {
    let mut detector = detector();
    let mut read = |digit: &str, app: AppReport| {
        let mut board = board([app]);
        std::sync::Arc::make_mut(&mut board.clusters.get_mut("prod").unwrap().report).revision = Some(digit.repeat(40));
        let statuses = detector.read(&board).statuses;
        statuses
            .iter()
            .map(|it| format!("{} {}", &it.commit[..1], status_body(Forge::Gitlab, it)["state"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(read("a", starting("web")), [r#"a "running""#]);
    assert_eq!(read("b", healthy("web")), [r#"a "canceled""#, r#"b "success""#]);
    assert_eq!(read("c", starting("web")), [r#"c "running""#]);
}

#[test]
fn each_event_is_told_once_however_often_the_leader_changes() {
    use NotifyEvent::*;
    let next = |app: AppReport| AppReport { revision: Some("next".into()), ..app };
    let waiting = || held("web", Reason::AwaitsApproval);
    let life = [healthy("web"), waiting(), starting("web"), waiting(), next(crashing("web")), next(healthy("web"))];
    let (mut stored, mut told) = ("{}".to_owned(), Vec::new());
    for app in life.iter().flat_map(|app| [app, app]) {
        let mut detector = ChangeDetector::default();
        detector.resume("prod".into(), serde_json::from_str(&stored).unwrap());
        told.extend(detector.read(&board([app.clone()])).changes.into_iter().flat_map(|change| change.events));
        stored = serde_json::to_string(detector.notified("prod").unwrap()).unwrap();
    }
    assert_eq!(told, [Held, Failed, Recovered, Deployed]);
}

#[test]
fn what_was_stored_in_format_1_still_keeps_a_message_from_being_repeated() {
    let stored = include_str!("../../../tests/fixtures/formats/notified-1.json");
    let mut detector = ChangeDetector::default();
    detector.resume("prod".into(), serde_json::from_str(stored).unwrap());
    let updates = detector.read(&board([crashing("web")]));
    assert!(updates.changes.is_empty() && updates.statuses.is_empty(), "{updates:?}");
}

#[test]
fn a_teams_message_takes_no_markdown_and_fits_its_limit() {
    let wordy = |number| AppReport { message: "[é](x)".repeat(900), ..crashing(&format!("app-{number}")) };
    let message = batch((0..1000).map(wordy)).for_teams();
    assert_eq!(message["attachments"][0]["content"]["body"][1]["inlines"][0]["type"], "TextRun");
    assert!(message.to_string().len() < 28_000);
}
