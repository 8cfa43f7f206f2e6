//! The front page: a summary, then each cluster, with the worst first.

use maud::{Markup, html};
use trueup_core::status::{AppReport, Board, ClusterView, Duty, State, count};

use super::cluster::{self, CardLimits};
use super::parts::{frame, mark, timestamp};
use super::query::Query;
use crate::serve::is_in_trouble;

type Cluster<'a> = (&'a String, &'a ClusterView);

pub fn render(board: &Board, query: &Query) -> Markup {
    let is_chosen = |name: &String| query.cluster.as_ref().is_none_or(|chosen| chosen == name);
    let mut clusters: Vec<Cluster<'_>> = board.clusters.iter().filter(|(name, _)| is_chosen(name)).collect();
    clusters.sort_by_cached_key(|(_, view)| urgency(view));
    let apps: Vec<&AppReport> = clusters.iter().flat_map(|(_, view)| &view.report.apps).map(|app| &**app).collect();
    let (state, headline) = headline(board, &clusters, &apps);
    let limits = CardLimits::among(clusters.len());
    let cards: Vec<Markup> =
        clusters.iter().filter_map(|(name, view)| cluster::card(name, view, query, limits)).collect();
    let content = html! {
        @if let Some(cluster) = &query.cluster {
            nav id="trail" aria-label="Breadcrumb" { a href="./" { "All clusters" } span { (cluster) } }
        }
        section id="summary" data-state=(state) {
            h1 { (mark(state)) (headline) }
            p class="facts" {
                span { (count(apps.len(), "app")) " on " (count(clusters.len(), "cluster")) }
                @if let Some(at) = board.fetch.succeeded_at { span { "fetched " (timestamp(at)) } }
            }
        }
        @if let Some(error) = &board.fetch.error {
            p id="fetch-error" class="alert" { strong { "New commits are not arriving. " } (error) }
        }
        (filter(query, &apps))
        @for card in &cards { (card) }
        @if cards.is_empty() && query.is_filtering() {
            p id="nothing" class="empty" { "No app matches. " a href="./" { "Show everything" } }
        }
    };
    frame(board, &headline, &content)
}

pub fn missing(board: &Board, query: &Query) -> Markup {
    let cluster = query.cluster.as_deref().unwrap_or_default();
    let content = html! {
        section id="summary" {
            h1 { "Not here" }
            p class="facts" {
                span {
                    "This replica knows of no "
                    @if let Some(app) = &query.app { "app " code { (app) } " on the " }
                    "cluster " code { (cluster) } "."
                }
                span { a href="./" { "Show everything" } }
            }
        }
    };
    frame(board, "Not here", &content)
}

/// Sorts failing clusters first, then the others by their worst app, then those with nothing to show.
fn urgency(view: &ClusterView) -> (bool, bool, Option<State>) {
    let worst = view.report.apps.iter().map(|app| app.state).min();
    (!matches!(view.duty, Duty::Failing(_)), worst.is_none(), worst)
}

fn headline(board: &Board, clusters: &[Cluster<'_>], apps: &[&AppReport]) -> (State, String) {
    let subject = |number: usize, noun: &str, one: &str, several: &str| {
        format!("{} {}", count(number, noun), if number == 1 { one } else { several })
    };
    let failing = clusters.iter().filter(|(_, view)| matches!(view.duty, Duty::Failing(_))).count();
    let troubled = apps.iter().filter(|app| is_in_trouble(app)).count();
    let moving = apps.iter().filter(|app| !app.state.is_well()).count();
    let suspended = apps.iter().filter(|app| app.state == State::Suspended).count();
    let held = apps.iter().filter(|app| app.state == State::Held).count();
    let is_unjudged =
        |view: &ClusterView| view.duty == Duty::Starting || (view.duty == Duty::Driving && !view.is_judged);
    if failing > 0 {
        (State::Degraded, subject(failing, "cluster", "needs attention", "need attention"))
    } else if troubled > 0 {
        (State::Degraded, subject(troubled, "app", "needs attention", "need attention"))
    } else if board.fetch.error.is_some() {
        (State::Blocked, "The repository needs attention".to_owned())
    } else if moving > 0 {
        (State::Progressing, subject(moving, "app", "is on its way", "are on their way"))
    } else if clusters.iter().any(|(_, view)| is_unjudged(view)) {
        (State::Progressing, "Checking the apps".to_owned())
    } else if apps.is_empty() {
        (State::Suspended, "This replica drives no apps".to_owned())
    } else if held > 0 {
        (State::Held, subject(held, "app", "is Held", "are Held"))
    } else if suspended > 0 {
        (State::Suspended, subject(suspended, "app", "is Suspended", "are Suspended"))
    } else {
        (State::Healthy, "Every app is Healthy".to_owned())
    }
}

fn filter(query: &Query, apps: &[&AppReport]) -> Markup {
    html! {
        form id="filters" role="search" action="./" {
            input id="filter" type="search" name="q" value=(query.words) placeholder="Filter by name, reason or message"
                aria-label="Filter apps" aria-keyshortcuts="/" autocomplete="off" spellcheck="false";
            @if let Some(cluster) = &query.cluster { input type="hidden" name="cluster" value=(cluster); }
            @if let Some(state) = query.state { input type="hidden" name="state" value=(state); }
            div class="chips" { @for state in State::ALL { (chip(query, apps, state)) } }
        }
    }
}

/// A filter button that shows only the apps in one state, or clears the filter if that state is already chosen.
fn chip(query: &Query, apps: &[&AppReport], state: State) -> Markup {
    let number = apps.iter().filter(|app| app.state == state).count();
    let is_chosen = query.state == Some(state);
    let target = Query { state: (!is_chosen).then_some(state), ..query.clone() };
    html! {
        @if number > 0 || is_chosen {
            a id=(format!("only-{state}")) class="chip" data-state=(state) href=(target.href())
                aria-current=[is_chosen.then_some("true")] { (mark(state)) b { (number) } (state) }
        }
    }
}
