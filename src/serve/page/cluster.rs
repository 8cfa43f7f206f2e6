//! One cluster's card. Its size is bounded, however many apps the cluster has.

use maud::{Markup, html};
use trueup_core::spec::Grant;
use trueup_core::status::{AppReport, ClusterView, Duty, KeptObject, Report, State, count};

use super::compare::{self, LIVE, WAITING};
use super::graph;
use super::parts::{Place, Visit, mark, notes, prose, revision};
use super::query::{Only, Query};
use crate::serve::plan::Action;

const MAX_KEPT: usize = 50;

/// How much of a cluster is listed. The rest is only counted.
#[derive(Clone, Copy)]
pub struct CardLimits {
    rows: usize,
    tiles: usize,
    has_graph: bool,
}

impl CardLimits {
    /// Whoever narrows the list wants to see what is left of it.
    pub fn among(clusters: usize, query: &Query) -> Self {
        match clusters {
            _ if query.is_filtering() => {
                let rows = (200 / clusters.max(1)).max(25);
                Self { rows, tiles: rows, has_graph: false }
            }
            0 | 1 => Self { rows: 200, tiles: 100, has_graph: true },
            2..=5 => Self { rows: 25, tiles: 40, has_graph: true },
            _ => Self { rows: 5, tiles: 0, has_graph: false },
        }
    }
}

/// What the filter's words find on one cluster.
pub struct Matches<'a> {
    pub name: &'a str,
    pub view: &'a ClusterView,
    pub apps: Vec<&'a AppReport>,
    pub kept: Vec<&'a KeptObject>,
}

impl<'a> Matches<'a> {
    pub fn of(name: &'a str, view: &'a ClusterView, query: &Query) -> Self {
        let apps = view.report.apps.iter().map(|app| &**app).filter(|app| query.finds_app(name, app)).collect();
        Self { name, view, apps, kept: view.report.kept.iter().filter(|kept| query.finds_kept(name, kept)).collect() }
    }

    pub fn count(&self, only: Only) -> usize {
        if only == Only::Kept { self.kept.len() } else { self.apps.iter().filter(|app| only.admits(app)).count() }
    }
}

/// Gives None if the filter hides the whole cluster.
pub fn card(visit: Visit<'_>, matches: &Matches<'_>, query: &Query, limits: CardLimits) -> Option<Markup> {
    let (name, report, is_whole) = (matches.name, &*matches.view.report, !query.is_filtering());
    let apps = matches.apps.iter().copied().filter(|app| query.only.is_none_or(|only| only.admits(app)));
    let (healthy, mut unhealthy): (Vec<&AppReport>, Vec<&AppReport>) =
        apps.partition(|app| app.state == State::Healthy);
    let kept = if query.only.is_none_or(|only| only == Only::Kept) { &matches.kept[..] } else { &[] };
    let duty = duty(matches.view);
    // A cluster that cannot be seen may have more of what is looked for.
    let is_unknown = !matches.view.is_judged && matches.view.duty != Duty::Observing;
    if healthy.is_empty() && unhealthy.is_empty() && kept.is_empty() && !is_whole && !is_unknown {
        return None;
    }
    unhealthy.sort_by_key(|app| app.state);
    let (rows, tiles) = (&unhealthy[..unhealthy.len().min(limits.rows)], &healthy[..healthy.len().min(limits.tiles)]);
    let unlisted = unhealthy.len() + healthy.len() - rows.len() - tiles.len();
    let alone = Query { cluster: Some(name.to_owned()), ..query.clone() }.href();
    let picture = if limits.has_graph { graph::of_cluster(name, report) } else { None };
    Some(html! {
        section id=(format!("cluster/{name}")) class="card" {
            header {
                h2 { a href=(alone) { (name) } }
                @if let Some(commit) = &report.revision { (revision(commit)) }
                @if !report.apps.is_empty() { span class="tally" { (report.tally()) } (bar(report)) }
            }
            (duty)
            (notes(&report.notes))
            @if !rows.is_empty() {
                ul id=(format!("rows/{name}")) class="rows" { @for app in rows { (row(Place { visit, cluster: name, app: &app.name }, app)) } }
            }
            @if !kept.is_empty() {
                details id=(format!("kept/{name}/{is_whole}")) open[!is_whole] {
                    summary { (count(kept.len(), "object")) " kept after leaving git" }
                    (kept_list(visit, name, kept))
                }
            }
            @if !tiles.is_empty() {
                ul id=(format!("tiles/{name}")) class="tiles" { @for app in tiles { (tile(name, app)) } }
            }
            @if unlisted > 0 && !(rows.is_empty() && tiles.is_empty()) {
                p class="more" { a href=(alone) { (count(unlisted, "more app")) } ". The filter searches them all." }
            }
            @if let Some(picture) = picture {
                details id=(format!("graph/{name}")) open { summary { "Dependencies" } (picture) }
            }
        }
    })
}

/// A standby that has judged the apps shows what the holder would, so a tab does not flicker between replicas.
pub fn duty(view: &ClusterView) -> Markup {
    match &view.duty {
        Duty::Observing => html! { p class="note" { "Only observed, for the clusters that come after it." } },
        duty if let Some(why) = duty.neglect() => {
            html! { p class="alert" { strong { "Not being driven. " } (prose(why)) } }
        }
        _ if view.is_judged && view.report.apps.is_empty() => html! { p class="note" { "No apps." } },
        _ if view.is_judged => html! {},
        Duty::Driving | Duty::Failing(_) => html! { p class="note" { "Checking its apps." } },
        Duty::Starting => html! { p class="note" { "Connecting." } },
        Duty::StandingBy(why) => html! { p class="note" { "Checking its apps. Standing by: " (prose(why)) } },
    }
}

fn row(place: Place<'_>, app: &AppReport) -> Markup {
    let cluster = place.cluster;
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
            @if app.held.is_some() && place.may(Grant::View) {
                p class="actions" { a class="button diff" href=(compare::href(place, LIVE, WAITING)) { "Read the diff" } }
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
                title=(format!("{}: {}, {}", app.name, app.state, count(app.objects, "object"))) {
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

pub fn kept_list(visit: Visit<'_>, cluster: &str, kept: &[&KeptObject]) -> Markup {
    let way_out = |kept: &KeptObject| match (kept.prunable, &*kept.app) {
        (true, app) => format!("`trueup prune {app} --yes` deletes it for good, with any data in it."),
        (false, "") => String::new(),
        (false, app) => {
            format!("No command deletes it. Once {app} has left git, `trueup forget {app}` leaves it running.")
        }
    };
    html! {
        ul class="list" {
            @for kept in kept.iter().take(MAX_KEPT) {
                li {
                    code { (kept.object) }
                    @if !kept.app.is_empty() { span { "of " a class="link" href=(Query::for_app(cluster, &kept.app).href()) { (&*kept.app) } } }
                    span { (prose(&kept.message)) }
                    small {
                        (prose(&way_out(kept))) " "
                        @if kept.prunable { (Place { visit, cluster, app: &kept.app }.button(Action::Prune, None)) }
                    }
                }
            }
        }
        @if kept.len() > MAX_KEPT { p class="more" { (count(kept.len() - MAX_KEPT, "more object")) ". The filter searches them all." } }
    }
}
