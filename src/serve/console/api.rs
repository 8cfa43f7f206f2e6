//! GET /api/status.

use http::StatusCode;
use serde_json::{Value, json};
use trueup_core::status::{Board, ClusterView, Duty};

use super::reading::find;
use super::replies::Answer;
use crate::serve::access::Viewer;
use crate::serve::page::Query;
use crate::serve::{Sources, duty_name};

pub async fn document(sources: &Sources, whole: &Board, viewer: &Viewer, query: &Query) -> Answer {
    let board = viewer.visible(whole);
    let document = match (&query.cluster, &query.app) {
        (Some(cluster), Some(name)) => {
            let detailed = find(sources, whole, viewer, cluster, name).await.and_then(|found| found.subject.report);
            let brief = board.clusters.get(cluster).and_then(|view| view.report.app(name));
            brief.map(|brief| json!(detailed.as_ref().unwrap_or(brief)))
        }
        (Some(cluster), None) => board.clusters.get(cluster).map(|view| cluster_document(cluster, view)),
        (None, _) => Some(board_document(&board)),
    };
    match document {
        Some(document) => Answer::json(StatusCode::OK, &document),
        None => Answer::json(StatusCode::NOT_FOUND, &json!({"error": "no such cluster or app"})),
    }
}

fn board_document(board: &Board) -> Value {
    let clusters: Vec<_> = board.clusters.iter().map(|(name, view)| cluster_document(name, view)).collect();
    let fetch = &board.fetch;
    let fetch = json!({"succeededAt": fetch.succeeded_at, "failures": fetch.failures, "error": fetch.error});
    json!({"repository": board.repository, "fetch": fetch, "clusters": clusters})
}

/// What `status -o json` prints, and what this replica does for the cluster.
fn cluster_document(name: &str, view: &ClusterView) -> Value {
    let why = match &view.duty {
        Duty::StandingBy(why) | Duty::Failing(why) => Some(why),
        _ => None,
    };
    let report = &view.report;
    json!({"cluster": name, "duty": duty_name(&view.duty), "why": why, "judged": view.is_judged,
           "revision": report.revision, "apps": report.apps, "kept": report.kept, "notes": report.notes})
}
