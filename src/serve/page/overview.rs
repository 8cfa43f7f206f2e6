//! The front page: a summary, then each cluster, with the worst first.

use jiff::Timestamp;
use maud::{Markup, html};
use trueup_core::spec::Grant;
use trueup_core::status::{AppReport, Board, ClusterView, Duty, Reason, State, count};

use super::cluster::{self, CardLimits, Matches};
use super::parts::{Visit, frame, hidden_fields, mark, timestamp};
use super::query::{Only, Query, View};
use crate::serve::is_in_trouble;

type Cluster<'a> = (&'a String, &'a ClusterView);

pub fn render(visit: Visit<'_>, query: &Query) -> Markup {
    let (board, is_chosen) = (visit.board, |name: &String| query.cluster.as_ref().is_none_or(|chosen| chosen == name));
    let mut clusters: Vec<Cluster<'_>> = board.clusters.iter().filter(|(name, _)| is_chosen(name)).collect();
    clusters.sort_by_cached_key(|(_, view)| urgency(view));
    let apps: Vec<&AppReport> = clusters.iter().flat_map(|(_, view)| &view.report.apps).map(|app| &**app).collect();
    let (state, headline) = headline(board, &clusters, &apps);
    let limits = CardLimits::among(clusters.len(), query);
    let matches: Vec<Matches<'_>> = clusters.iter().map(|(name, view)| Matches::of(name, view, query)).collect();
    let cards: Vec<Markup> = matches.iter().filter_map(|it| cluster::card(visit, it, query, limits)).collect();
    let waiting =
        apps.iter().filter(|app| app.state == State::Blocked && app.reason == Some(Reason::WaitingForApp)).count();
    let content = html! {
        @if let Some(cluster) = &query.cluster {
            nav id="trail" aria-label="Breadcrumb" { a href="./" { "All clusters" } span { (cluster) } }
        }
        section id="summary" data-state=(state) {
            h1 { (mark(state)) (headline) }
            div class="facts" {
                span { (count(apps.len(), "app")) " on " (count(clusters.len(), "cluster")) }
                @if waiting > 0 { span { (waiting) " only blocked by another app" } }
                // Replicas fetch at different seconds, and should give the same page.
                @if let Some(at) = board.fetch.succeeded_at.and_then(|at| Timestamp::from_second(at.as_second() / 60 * 60).ok()) {
                    span { "fetched " (timestamp(at)) }
                }
                @if visit.viewer.may_anywhere(Grant::Operate) {
                    form id="fetch" method="post" action="request" data-done="Fetching." {
                        input type="hidden" name="ask" value="fetch";
                        button class="link" { "Fetch now" }
                    }
                }
            }
        }
        @if let Some(error) = &board.fetch.error {
            p id="fetch-error" class="alert" { strong { "New commits are not arriving. " } (error) }
        }
        (filter(query, &matches))
        @for card in &cards { (card) }
        @if cards.is_empty() && query.is_filtering() {
            p id="nothing" class="empty" { "Nothing matches. " a href="./" { "Show everything" } }
        }
    };
    frame(visit, &headline, &content)
}

/// For an app that cannot be looked up now, and may well exist.
pub fn unknown(visit: Visit<'_>, cluster: &str, view: &ClusterView) -> Markup {
    let content = html! {
        section id="summary" {
            h1 { "Not known yet" }
            p class="facts" { span { "This replica is busy with " code { (cluster) } ", or cannot reach it." } span { a href="./" { "Show everything" } } }
        }
        (cluster::duty(view))
    };
    frame(visit, "Not known yet", &content)
}

pub fn missing(visit: Visit<'_>, query: &Query) -> Markup {
    let content = html! {
        section id="summary" {
            h1 { "Not here" }
            p class="facts" {
                span {
                    "This replica knows of no such "
                    @match (&query.view, &query.app) {
                        (View::Summary, Some(app)) => { "app as " code { (app) } }
                        (_, Some(app)) => { "object or revision of " code { (app) } }
                        (_, None) => "cluster",
                    }
                    @if let (Some(cluster), Some(_)) = (&query.cluster, &query.app) { " on " code { (cluster) } }
                    "."
                }
                @if let (Some(cluster), Some(app), false) = (&query.cluster, &query.app, query.view == View::Summary) {
                    span { a href=(Query::for_app(cluster, app).href()) { "Show the app" } }
                }
                span { a href="./" { "Show everything" } }
            }
        }
    };
    frame(visit, "Not here", &content)
}

/// Sorts failing clusters first, then the others by their worst app, then those with nothing to show.
fn urgency(view: &ClusterView) -> (bool, bool, Option<State>) {
    let worst = view.report.apps.iter().map(|app| app.state).min();
    (view.duty.neglect().is_none(), worst.is_none(), worst)
}

fn headline(board: &Board, clusters: &[Cluster<'_>], apps: &[&AppReport]) -> (State, String) {
    let subject = |number: usize, noun: &str, one: &str, several: &str| {
        format!("{} {}", count(number, noun), if number == 1 { one } else { several })
    };
    let failing = clusters.iter().filter(|(_, view)| view.duty.neglect().is_some()).count();
    let troubled = apps.iter().filter(|app| is_in_trouble(app)).count();
    let moving = apps.iter().filter(|app| !app.state.is_well()).count();
    let suspended = apps.iter().filter(|app| app.state == State::Suspended).count();
    let held = apps.iter().filter(|app| app.state == State::Held).count();
    let is_unjudged = |view: &ClusterView| view.duty != Duty::Observing && !view.is_judged;
    if failing > 0 {
        (State::Degraded, subject(failing, "cluster", "needs attention", "need attention"))
    } else if troubled > 0 {
        (State::Degraded, subject(troubled, "app", "needs attention", "need attention"))
    } else if board.fetch.error.is_some() || clusters.iter().any(|(_, view)| view.report.has_refusal()) {
        (State::Blocked, "The repository needs attention".to_owned())
    } else if moving > 0 {
        (State::Progressing, subject(moving, "app", "is on its way", "are on their way"))
    } else if clusters.iter().any(|(_, view)| is_unjudged(view)) {
        (State::Progressing, "Checking the apps".to_owned())
    } else if apps.is_empty() {
        (State::Suspended, "There are no apps to show".to_owned())
    } else if held > 0 {
        (State::Held, subject(held, "app", "is Held", "are Held"))
    } else if suspended > 0 {
        (State::Suspended, subject(suspended, "app", "is Suspended", "are Suspended"))
    } else {
        (State::Healthy, "Every app is Healthy".to_owned())
    }
}

fn filter(query: &Query, matches: &[Matches<'_>]) -> Markup {
    html! {
        form id="filters" role="search" action="./" {
            input id="filter" type="search" name="q" value=(query.words) placeholder="Filter by name, reason or message"
                aria-label="Filter apps" aria-keyshortcuts="/" autocomplete="off" spellcheck="false";
            (hidden_fields(&Query { words: String::new(), ..query.clone() }))
            div class="chips" { @for only in Only::all() { (chip(query, matches, only)) } }
        }
    }
}

/// Narrows the list to as many as it counts, or widens it again if it is chosen already.
fn chip(query: &Query, matches: &[Matches<'_>], only: Only) -> Markup {
    let number: usize = matches.iter().map(|it| it.count(only)).sum();
    let is_chosen = query.only == Some(only);
    let target = Query { only: (!is_chosen).then_some(only), ..query.clone() };
    let (state, label) = match only {
        Only::State(state) => (Some(state), state.to_string()),
        Only::Failing => (None, if number == 1 { "needs attention" } else { "need attention" }.into()),
        Only::Kept => (None, "kept".into()),
    };
    html! {
        @if number > 0 || is_chosen {
            a id=(format!("only-{only}")) class="chip" data-state=[state] href=(target.href())
                aria-current=[is_chosen.then_some("true")] { @if let Some(state) = state { (mark(state)) } b { (number) } (label) }
        }
    }
}
