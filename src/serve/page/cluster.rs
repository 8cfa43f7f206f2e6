//! One cluster's card. Its size is bounded, however many apps the cluster has.

use maud::{Markup, html};
use trueup_core::status::{AppReport, ClusterView, Duty, Report, State, count};

use super::graph;
use super::parts::{mark, notes, prose, revision};
use super::query::Query;

const MAX_KEPT: usize = 50;

/// How much of a cluster is listed. The rest is only counted.
#[derive(Clone, Copy)]
pub struct CardLimits {
    rows: usize,
    tiles: usize,
    has_graph: bool,
}

impl CardLimits {
    pub fn among(clusters: usize) -> Self {
        match clusters {
            0 | 1 => Self { rows: 200, tiles: 400, has_graph: true },
            2..=5 => Self { rows: 25, tiles: 40, has_graph: true },
            _ => Self { rows: 5, tiles: 0, has_graph: false },
        }
    }
}

/// Gives None if the filter hides the whole cluster.
pub fn card(name: &str, view: &ClusterView, query: &Query, limits: CardLimits) -> Option<Markup> {
    let report: &Report = &view.report;
    let mut apps: Vec<&AppReport> =
        report.apps.iter().map(|app| &**app).filter(|app| query.admits(name, app)).collect();
    let is_whole = !query.is_filtering();
    if apps.is_empty() && !is_whole {
        return None;
    }
    apps.sort_by(|a, b| (a.state, &a.name).cmp(&(b.state, &b.name)));
    let (unhealthy, healthy) = apps.split_at(apps.partition_point(|app| app.state != State::Healthy));
    let tiles = if is_whole { limits.tiles } else { limits.tiles.max(limits.rows) };
    let (rows, tiles) = (&unhealthy[..unhealthy.len().min(limits.rows)], &healthy[..healthy.len().min(tiles)]);
    let unlisted = apps.len() - rows.len() - tiles.len();
    let alone = Query { cluster: Some(name.to_owned()), ..query.clone() }.href();
    let picture = if is_whole && limits.has_graph { graph::of_cluster(name, report) } else { None };
    Some(html! {
        section id=(format!("cluster/{name}")) class="card" {
            header {
                h2 { a href=(alone) { (name) } }
                @if let Some(commit) = &report.revision { (revision(commit)) }
                @if !report.apps.is_empty() { span class="tally" { (report.tally()) } (bar(report)) }
            }
            (duty(view))
            (notes(&report.notes))
            @if !rows.is_empty() {
                ul id=(format!("rows/{name}")) class="rows" { @for app in rows { (row(name, app)) } }
            }
            @if !tiles.is_empty() {
                ul id=(format!("tiles/{name}")) class="tiles" { @for app in tiles { (tile(name, app)) } }
            }
            @if unlisted > 0 && limits.has_graph {
                p class="more" { a href=(alone) { (count(unlisted, "more app")) } ". The filter searches them all." }
            } @else if unlisted > 0 && !(rows.is_empty() && tiles.is_empty()) {
                p class="more" { a href=(alone) { (count(unlisted, "more app")) } }
            }
            @if let Some(picture) = picture {
                details id=(format!("graph/{name}")) open { summary { "Dependencies" } (picture) }
            }
            @if is_whole && !report.kept.is_empty() { (kept(name, report)) }
        }
    })
}

fn duty(view: &ClusterView) -> Markup {
    match &view.duty {
        Duty::Driving if view.is_judged && view.report.apps.is_empty() => html! { p class="note" { "No apps." } },
        Duty::Driving => html! {},
        Duty::Starting => html! { p class="note" { "Connecting." } },
        Duty::Observing => html! { p class="note" { "Only observed, for the clusters that come after it." } },
        Duty::StandingBy(why) => html! { p class="note" { "Standing by: " (prose(why)) } },
        Duty::Failing(why) => html! { p class="alert" { strong { "Not being driven. " } (prose(why)) } },
    }
}

fn row(cluster: &str, app: &AppReport) -> Markup {
    html! {
        li id=(format!("item/{cluster}/{}", app.name)) data-state=(app.state) {
            a id=(format!("app/{cluster}/{}", app.name)) class="app" href=(Query::for_app(cluster, &app.name).href()) {
                (mark(app.state))
                span class="name" { (&*app.name) }
                span class="verdict" { (verdict(app)) }
                span class="cause" { (prose(&app.sentence())) }
                @if let Some(line) = app.evidence.last() { samp { (line) } }
                @if let Some(held) = &app.held { samp { "held: " (held.summary()) } }
            }
        }
    }
}

/// The state, and the reason unless that only repeats it.
pub fn verdict(app: &AppReport) -> Markup {
    let reason = app.reason.map(|reason| reason.to_string()).filter(|reason| *reason != app.state.to_string());
    html! { b { (app.state) } @if let Some(reason) = reason { " " (reason) } }
}

fn tile(cluster: &str, app: &AppReport) -> Markup {
    html! {
        li id=(format!("item/{cluster}/{}", app.name)) data-state=(app.state) {
            a id=(format!("app/{cluster}/{}", app.name)) class="app" href=(Query::for_app(cluster, &app.name).href())
                title=(format!("{}, {}", app.state, count(app.objects, "object"))) {
                (mark(app.state))
                span class="name" { (&*app.name) }
                @if !app.notes.is_empty() { small { (count(app.notes.len(), "note")) } }
            }
        }
    }
}

/// A bar with each state's share of the apps. A state with one app in a thousand is still wide enough to see.
fn bar(report: &Report) -> Markup {
    let mut segments = Vec::new();
    let mut end = 0_usize;
    for state in State::ALL.into_iter().rev() {
        let number = report.apps.iter().filter(|app| app.state == state).count();
        if number > 0 {
            let width = (100 * number / report.apps.len()).max(4);
            segments.push((state, end, width));
            end += width + 1;
        }
    }
    html! {
        svg class="bar" viewBox=(format!("0 0 {} 1", end.saturating_sub(1))) preserveAspectRatio="none" aria-hidden="true" {
            @for (state, start, width) in segments { rect data-state=(state) x=(start) width=(width) height="1" {} }
        }
    }
}

fn kept(cluster: &str, report: &Report) -> Markup {
    html! {
        details id=(format!("kept/{cluster}")) {
            summary { (count(report.kept.len(), "object")) " kept after leaving git" }
            ul class="list" {
                @for kept in report.kept.iter().take(MAX_KEPT) {
                    li { code { (kept.object) } span { (prose(&kept.message)) } }
                }
            }
            p class="more" { (prose("`trueup prune` lists them all.")) }
        }
    }
}
