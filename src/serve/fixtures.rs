//! Boards for unit tests.

use std::sync::Arc;

use trueup_core::status::{AppReport, Board, ClusterView, Duty, Reason, Report, State};

pub const COMMIT: &str = "4be1c07aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

pub fn app(name: &str, state: State, reason: Option<Reason>) -> AppReport {
    AppReport {
        name: name.into(),
        state,
        revision: Some(COMMIT.into()),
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
