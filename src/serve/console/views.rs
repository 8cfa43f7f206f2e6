//! From a query to its page.

use http::StatusCode;
use maud::Markup;
use trueup_core::inspect::{Inspector, Log, Tree};
use trueup_core::manifest::ObjectId;
use trueup_core::spec::Grant;
use trueup_core::status::{AppReport, Board, Duty};

use super::reading::{Found, Reading, find};
use super::replies::Answer;
use super::requests;
use crate::serve::Sources;
use crate::serve::access::Viewer;
use crate::serve::page::{Place, Query, View, Visit, app, compare, notice, objects, overview};

/// `whole` is the board before the viewer's roles have narrowed it.
pub async fn page(sources: &Sources, whole: &Board, viewer: &Viewer, query: &Query, reading: &mut Reading) -> Answer {
    let board = viewer.visible(whole);
    let visit = Visit { board: &board, viewer };
    let query = &with_cluster(&board, query);
    let missing = || Answer::html(StatusCode::NOT_FOUND, overview::missing(visit, query));
    let (cluster, name) = match (&query.cluster, &query.app) {
        (Some(cluster), _) if !board.clusters.contains_key(cluster) => return missing(),
        (Some(cluster), Some(name)) => (cluster, name),
        (None, Some(_)) => return missing(),
        (_, None) => return Answer::html(StatusCode::OK, overview::render(visit, query)),
    };
    let place = Place { visit, cluster, app: name };
    let found = find(sources, whole, viewer, cluster, name).await;
    let brief = board.clusters.get(cluster).and_then(|view| view.report.app(name));
    let needed = if matches!(query.view, View::Log { .. }) { Grant::Logs } else { Grant::View };
    let page = match (&query.view, &found, brief) {
        (View::Summary, _, Some(brief)) => Some(summary(place, found.as_ref(), brief, reading).await),
        (View::Summary, Some(_), None) => Some(overview::render(visit, &Query::for_kept(cluster, name))),
        (_, None, _)
            if let Some(view) = board
                .clusters
                .get(cluster)
                .filter(|view| brief.is_some() || !view.is_judged && view.duty != Duty::Observing) =>
        {
            return Answer::html(StatusCode::SERVICE_UNAVAILABLE, overview::unknown(visit, cluster, view));
        }
        (_, None, _) => None,
        _ if !viewer.may(needed, cluster, name) => {
            return Answer::html(StatusCode::FORBIDDEN, notice::not_granted(needed));
        }
        (View::Confirm(asked), Some(found), _) => return requests::confirmation(place, found, asked).await,
        (view, Some(found), _) => closer_look(place, found, view, reading).await,
    };
    page.map_or_else(missing, |page| Answer::html(StatusCode::OK, page))
}

/// An app with no cluster is the only one of that name, or else a search for it.
fn with_cluster(board: &Board, query: &Query) -> Query {
    let (None, Some(app)) = (&query.cluster, &query.app) else { return query.clone() };
    let mut clusters = board.clusters.iter().filter(|(_, view)| view.report.app(app).is_some());
    match (clusters.next(), clusters.next()) {
        (Some((only, _)), None) => Query { cluster: Some(only.clone()), ..query.clone() },
        (Some(_), Some(_)) => Query { words: app.clone(), ..Query::default() },
        (None, _) => query.clone(),
    }
}

async fn summary(place: Place<'_>, found: Option<&Found>, brief: &AppReport, reading: &mut Reading) -> Markup {
    let report = found.and_then(|found| found.subject.report.as_ref()).unwrap_or(brief);
    let flat = |why: Option<&str>| {
        let notes = why.map(|why| format!("Its pods are not shown: {why}.")).into_iter().collect();
        objects::tree(place, &Tree { notes, ..Tree::flat(report.detail.as_ref().map_or(&[], |it| &it.resources)) })
    };
    let found = found.filter(|_| place.may(Grant::View));
    let objects = match found {
        Some(found) => {
            let read = async |inspector: &Inspector<'_>| {
                inspector.tree().await.map(|tree| (objects::tree(place, &tree), tree.triggers))
            };
            reading.part(found, read, |why| flat(Some(why))).await
        }
        None => flat(None),
    };
    app::render(place, report, found.map(|found| &found.subject), &objects)
}

/// None if the address names nothing that the app has.
async fn closer_look(place: Place<'_>, found: &Found, view: &View, reading: &mut Reading) -> Option<Markup> {
    let (title, part) = match view {
        View::Object(object) => {
            let id = ObjectId::parse(object)?;
            let read = async |inspector: &Inspector<'_>| {
                let shown = inspector.object(&id, place.may(Grant::Logs)).await?;
                Ok(shown.map_or_else(
                    || (objects::gone(), Vec::new()),
                    |it| (objects::object(place, &id, &it), it.triggers),
                ))
            };
            (id.spoken(), reading.part(found, read, notice::unread).await)
        }
        View::Log { pod, container, is_previous } => {
            let id = ObjectId::parse(pod)?;
            let read = async |inspector: &Inspector<'_>| {
                let log = inspector.log(&id, container.as_deref(), *is_previous).await?;
                let shown = |log: Log| (objects::log(place, &id, &log, *is_previous), log.triggers);
                Ok(log.map_or_else(|| (objects::gone(), Vec::new()), shown))
            };
            (format!("Log of {}", id.name), reading.part(found, read, notice::unread).await)
        }
        View::Compare { from, to } => {
            let record = &found.subject.record;
            let chosen = compare::Chosen::among(record, from.as_deref(), to.as_deref())?;
            let read = async |inspector: &Inspector<'_>| {
                let comparison = inspector.compare(chosen.old.content, chosen.new.content).await?;
                Ok((compare::differences(&comparison), Vec::new()))
            };
            let differences = reading.part(found, read, notice::unread).await;
            (chosen.title(), compare::render(place, &found.subject, &chosen, &differences))
        }
        View::Summary | View::Confirm(_) => return None,
    };
    Some(app::subpage(place, found.subject.report.as_ref(), &title, &part))
}
