//! Boards for unit tests.

use std::sync::Arc;

use jiff::Timestamp;
use trueup_core::status::{AppReport, Attribution, Board, ClusterView, Duty, HeldChange, Reason, Report, State};

pub const COMMIT: &str = "4be1c07aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

pub fn app(name: &str, state: State, reason: Option<Reason>) -> AppReport {
    AppReport {
        name: name.into(),
        state,
        revision: Some(COMMIT.into()),
        content: Default::default(),
        reason,
        object: None,
        message: String::new(),
        evidence: Vec::new(),
        changed: Vec::new(),
        hint: None,
        notes: Vec::new(),
        unverified: 0,
        objects: 1,
        needs: Vec::new(),
        generator: None,
        moved: Vec::new(),
        held: None,
        approval: None,
        detail: None,
    }
}

pub fn healthy(name: &str) -> AppReport {
    app(name, State::Healthy, None)
}

pub fn starting(name: &str) -> AppReport {
    app(name, State::Progressing, Some(Reason::NotReady))
}

pub fn crashing(name: &str) -> AppReport {
    AppReport { message: "exits with code 1".into(), ..app(name, State::Degraded, Some(Reason::CrashLoop)) }
}

pub fn held(name: &str, reason: Reason) -> AppReport {
    let change = HeldChange {
        revision: COMMIT.into(),
        digest: "5eed".into(),
        since: Timestamp::constant(1_800_000_000, 0),
        until: Some(Timestamp::constant(1_800_003_600, 0)),
        reason,
        message: "it waits".into(),
        changes: vec!["its install".into()],
        approval: None,
    };
    AppReport { held: Some(Box::new(change)), ..app(name, State::Held, Some(reason)) }
}

pub fn approved(app: AppReport) -> AppReport {
    let approval = Attribution {
        by: Some("on-call".into()),
        claimed: true,
        at: Timestamp::constant(1_800_000_060, 0),
        reason: Some("hot fix".into()),
    };
    AppReport { approval: Some(Box::new(approval)), ..app }
}

pub fn report(apps: impl IntoIterator<Item = AppReport>) -> Report {
    let apps = apps.into_iter().map(Arc::new).collect();
    Report { cluster: "prod".into(), revision: Some(COMMIT.into()), apps, ..Report::default() }
}

/// One cluster, `prod`, which is driven and judged.
pub fn board(apps: impl IntoIterator<Item = AppReport>) -> Board {
    let report = Arc::new(report(apps));
    let view = ClusterView { duty: Duty::Driving, report, is_judged: true, ..ClusterView::default() };
    Board { clusters: [("prod".to_owned(), view)].into(), ..Board::default() }
}
