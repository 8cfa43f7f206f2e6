//! The page for one app: its root cause, then its objects, sources and history.

use maud::{Markup, html};
use trueup_core::status::{
    AppDetail, AppReport, Attribution, Board, Health, HeldChange, ObjectReport, PastRequest, State, count,
};

use super::cluster::verdict;
use super::graph;
use super::parts::{frame, mark, notes, prose, revision, timestamp};
use super::query::Query;

const MAX_OBJECTS: usize = 500;

pub fn render(board: &Board, cluster: &str, app: &AppReport) -> Markup {
    let picture = board.clusters.get(cluster).and_then(|view| graph::around(cluster, &view.report, &app.name));
    let content = html! {
        nav id="trail" aria-label="Breadcrumb" {
            a href="./" { "All clusters" }
            a href=(Query::for_cluster(cluster).href()) { (cluster) }
            span { (&*app.name) }
        }
        section id="summary" data-state=(app.state) {
            h1 { (mark(app.state)) (&*app.name) }
            p class="facts" {
                span class="verdict" { (verdict(app)) }
                span { (count(app.objects, "object")) }
                @if let Some(commit) = &app.revision { span { "last changed in " (revision(commit)) } }
            }
        }
        @if app.state != State::Healthy { (cause(app)) }
        @if let Some(change) = &app.held { (held(change)) }
        @if !app.notes.is_empty() {
            section id="notes" class="card" { header { h2 { "Notes" } } (notes(&app.notes)) }
        }
        @if let Some(picture) = picture {
            section id="dependencies" class="card" { header { h2 { "Dependencies" } } (picture) }
        }
        @if let Some(detail) = &app.detail {
            (objects(&detail.resources))
            div id="provenance" class="pair" { (sources(detail)) (history(detail)) }
            @if !detail.requests.is_empty() { (requests(&detail.requests)) }
        } @else {
            p id="nothing" class="empty" { "Waiting for its objects, sources and history." }
        }
    };
    frame(board, &format!("{} on {cluster} is {}", app.name, app.state), &content)
}

fn cause(app: &AppReport) -> Markup {
    let heading =
        if matches!(app.state, State::Progressing | State::Held | State::Suspended) { "Why" } else { "Root cause" };
    html! {
        section id="cause" class="card" data-state=(app.state) {
            h2 { (heading) }
            @if let Some(object) = &app.object { code class="object" { (object) } }
            p class="message" { (prose(&app.message)) }
            @if !app.evidence.is_empty() { pre aria-label="Evidence" { (app.evidence.join("\n")) } }
            dl {
                @if !app.changed.is_empty() {
                    dt { "What changed" }
                    @for line in &app.changed { dd { (line) } }
                }
                @if let Some(hint) = &app.hint { dt { "What to try" } dd { (prose(hint)) } }
            }
        }
    }
}

fn attribution(asked: &Attribution) -> Markup {
    html! { "by " (asked.who()) ", " (timestamp(asked.at)) @if let Some(reason) = &asked.reason { ": " (reason) } }
}

fn held(change: &HeldChange) -> Markup {
    html! {
        section id="held" class="card" data-state=(State::Held) {
            header { h2 { "Held change" } }
            ul class="list" {
                li {
                    (revision(&change.revision))
                    b { (change.reason) }
                    span { "held " (timestamp(change.since)) }
                    small { (prose(&change.message)) }
                    @if let Some(approval) = &change.approval { small { "approved " (attribution(approval)) } }
                }
                @for line in &change.changes { li { (line) } }
            }
        }
    }
}

fn requests(requests: &[PastRequest]) -> Markup {
    html! {
        section id="requests" class="card" {
            header { h2 { "Requests" } }
            ol class="list" {
                @for request in requests { li { code { (request.title()) } span { (attribution(&request.asked)) } } }
            }
        }
    }
}

/// The app state whose colour, shape and sort order are used for an object's health.
fn display_state(health: Health) -> State {
    match health {
        Health::Failed => State::Degraded,
        Health::Progressing => State::Progressing,
        Health::Suspended | Health::Unknown => State::Suspended,
        Health::Healthy => State::Healthy,
    }
}

fn objects(resources: &[ObjectReport]) -> Markup {
    let mut sorted: Vec<&ObjectReport> = resources.iter().collect();
    sorted.sort_by_key(|resource| display_state(resource.health));
    let unlisted = sorted.len().saturating_sub(MAX_OBJECTS);
    html! {
        section id="objects" class="card" {
            header { h2 { "Objects" } }
            @if sorted.is_empty() { p class="note" { "Nothing has been applied." } }
            ul class="list objects" {
                @for resource in sorted.iter().take(MAX_OBJECTS) {
                    li data-state=(display_state(resource.health)) {
                        b { (format!("{:?}", resource.health)) }
                        code { (resource.object) }
                        span { (resource.message) }
                    }
                }
            }
            @if unlisted > 0 { p class="more" { (count(unlisted, "more object")) } }
        }
    }
}

fn sources(detail: &AppDetail) -> Markup {
    html! {
        section id="sources" class="card" {
            header { h2 { "Pinned sources" } }
            @if detail.sources.is_empty() { p class="note" { "Nothing from outside the repository." } }
            ul class="list" { @for source in &detail.sources { li { code { (source) } } } }
        }
    }
}

fn history(detail: &AppDetail) -> Markup {
    html! {
        section id="history" class="card" {
            header { h2 { "History" } }
            @if detail.history.is_empty() { p class="note" { "It has not been Healthy yet." } }
            ol class="list" {
                @for past in &detail.history {
                    li {
                        (revision(&past.revision))
                        span { "Healthy " (timestamp(past.healthy_at)) }
                        @if past.live { b data-state="Healthy" { "live" } }
                        @for line in &past.moved { small { (line) } }
                        @if let Some(approval) = &past.approval { small { "approved " (attribution(approval)) } }
                        @for source in &past.sources { small { (source) } }
                    }
                }
            }
        }
    }
}
