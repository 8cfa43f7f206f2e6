//! The page for one app: its root cause, then its objects, sources and history.

use maud::{Markup, html};
use trueup_core::inspect::Subject;
use trueup_core::spec::Grant;
use trueup_core::status::{
    AppDetail, AppReport, Attribution, HeldChange, KeptObject, PastRequest, Reason, State, count,
};

use super::cluster::{kept_list, verdict};
use super::compare::{self, LIVE, PREVIOUS, WAITING};
use super::graph;
use super::parts::{Place, clock_time, frame, mark, notes, prose, revision, timestamp};
use super::query::{Query, View};
use crate::serve::plan::{Action, offered};

fn trail(place: Place<'_>, here: Option<&str>) -> Markup {
    html! {
        nav id="trail" aria-label="Breadcrumb" {
            a href="./" data-list { "All clusters" }
            a href=(Query::for_cluster(place.cluster).href()) data-list { (place.cluster) }
            @match here {
                Some(here) => { a href=(place.href(View::Summary)) { (place.app) } span { (here) } }
                None => span { (place.app) },
            }
        }
    }
}

/// `subject` is there if the viewer may look closer than the report.
pub fn render(place: Place<'_>, app: &AppReport, subject: Option<&Subject>, objects: &Markup) -> Markup {
    let picture = place.report().and_then(|report| graph::around(place.cluster, report, &app.name));
    let kept = place.report().map_or(&[][..], |report| &report.kept);
    let own_kept: Vec<&KeptObject> = kept.iter().filter(|kept| kept.app == app.name).collect();
    let content = html! {
        (trail(place, None))
        section id="summary" data-state=(app.state) {
            h1 { (mark(app.state)) (&*app.name) }
            p class="facts" {
                span class="verdict" { (verdict(app)) }
                span { (count(app.objects, "object")) }
                @if let Some(commit) = &app.revision { span { "last changed in " (revision(commit)) } }
            }
        }
        @if app.state != State::Healthy { (cause(place, app)) }
        @if let Some(subject) = subject {
            div id="actions" class="actions" {
                @if subject.record.previous().is_some() {
                    a id="compare" class="button" href=(compare::href(place, PREVIOUS, LIVE)) { "Compare with the last Healthy" }
                }
                @for action in offered(subject).filter(|action| *action != Action::Prune) { (place.button(action, None)) }
            }
        }
        @if let Some(change) = &app.held { (held(place, change)) }
        @if !app.notes.is_empty() {
            section id="notes" class="card" { header { h2 { "Notes" } } (notes(&app.notes)) }
        }
        @if !own_kept.is_empty() {
            section id="kept" class="card" {
                header { h2 { "Kept after leaving git" } }
                (kept_list(place.visit, place.cluster, &own_kept))
            }
        }
        @if app.detail.is_some() { (objects) }
        @if let Some(picture) = picture {
            section id="dependencies" class="card" { header { h2 { "Dependencies" } } (picture) }
        }
        @if let Some(detail) = &app.detail {
            div id="provenance" class="pair" { (sources(detail)) (history(place, detail, subject)) }
            @if !detail.requests.is_empty() { (requests(&detail.requests)) }
        } @else {
            p id="nothing" class="empty" { "Waiting for its objects, sources and history." }
        }
    };
    frame(place.visit, &format!("{} on {} is {}", app.name, place.cluster, app.state), &content)
}

/// A closer look at the app, under its present verdict.
pub fn subpage(place: Place<'_>, app: Option<&AppReport>, title: &str, part: &Markup) -> Markup {
    let content = html! {
        (trail(place, Some(title)))
        section id="summary" data-state=[app.map(|app| app.state)] {
            h1 { (title) }
            @if let Some(app) = app { p class="facts" { span class="verdict" { (place.app) " is " (verdict(app)) } } }
        }
        (part)
    };
    frame(place.visit, &format!("{title} · {}", place.app), &content)
}

/// The app that a hint sends the reader to.
fn referred_app(hint: &str) -> Option<&str> {
    hint.strip_prefix("see `trueup status ")?.strip_suffix('`')
}

fn cause(place: Place<'_>, app: &AppReport) -> Markup {
    let heading =
        if matches!(app.state, State::Progressing | State::Held | State::Suspended) { "Why" } else { "Root cause" };
    let referred = app.hint.as_deref().and_then(referred_app).filter(|other| *other != place.app);
    let reasons = [Reason::WaitingForApp, Reason::WaitingForKind, Reason::OwnedByAnotherApp, Reason::DependencyCycle];
    let names_apps = referred.is_some() || app.reason.is_some_and(|reason| reasons.contains(&reason));
    html! {
        section id="cause" class="card" data-state=(app.state) {
            h2 { (heading) }
            @if let Some(object) = &app.object { code class="object" { (object) } }
            p class="message" { @if names_apps { (place.linked(&app.message)) } @else { (prose(&app.message)) } }
            @if !app.evidence.is_empty() { pre aria-label="Evidence" { (app.evidence.join("\n")) } }
            dl {
                @if !app.changed.is_empty() {
                    dt { "What changed" }
                    @for line in &app.changed { dd { (line) } }
                }
                @if let Some(hint) = &app.hint {
                    dt { "What to try" }
                    dd { @if let Some(other) = referred { (place.linked(&format!("see {other}"))) } @else { (prose(hint)) } }
                }
            }
        }
    }
}

fn attribution(asked: &Attribution) -> Markup {
    html! { "by " (asked.who()) ", " (clock_time(asked.at)) @if let Some(reason) = &asked.reason { ": " (reason) } }
}

fn held(place: Place<'_>, change: &HeldChange) -> Markup {
    html! {
        section id="held" class="card" data-state=(State::Held) {
            header {
                h2 { "Held change" }
                @if place.may(Grant::View) { a class="button" href=(compare::href(place, LIVE, WAITING)) { "Read the diff" } }
            }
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

fn sources(detail: &AppDetail) -> Markup {
    html! {
        section id="sources" class="card" {
            header { h2 { "Pinned sources" } }
            @if detail.sources.is_empty() { p class="note" { "Nothing from outside the repository." } }
            ul class="list" { @for source in &detail.sources { li { code { (source) } } } }
        }
    }
}

fn history(place: Place<'_>, detail: &AppDetail, subject: Option<&Subject>) -> Markup {
    let digest_at = |index: usize| Some(subject?.record.history.get(index)?.content.digest.to_string());
    html! {
        section id="history" class="card" {
            header { h2 { "History" } }
            @if detail.history.is_empty() { p class="note" { "It has not been Healthy yet." } }
            ol class="list" {
                @for (index, past) in detail.history.iter().enumerate() {
                    li {
                        (revision(&past.revision))
                        span { "Healthy " (clock_time(past.healthy_at)) }
                        @if past.live { b data-state="Healthy" { "live" } }
                        @else if let Some(digest) = digest_at(index) { a class="link" href=(compare::href(place, &digest, LIVE)) { "Compare" } }
                        @for line in &past.moved { small { (line) } }
                        @if let Some(approval) = &past.approval { small { "approved " (attribution(approval)) } }
                        @for source in &past.sources { small { (source) } }
                    }
                }
            }
        }
    }
}
