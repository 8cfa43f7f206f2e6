//! An app's objects: their tree, one's events and manifest, and a pod's log.

use maud::{Markup, html};
use trueup_core::inspect::{Branch, Inspected, Log, Tree};
use trueup_core::manifest::ObjectId;
use trueup_core::spec::Grant;
use trueup_core::status::{Health, State, count};

use super::parts::{Place, clock_time, notes};
use super::query::View;

const MAX_ROWS: usize = 500;
const MAX_CHILDREN: usize = 50;

/// The app state whose colour, shape and sort order are used for an object's health.
fn display_state(health: Health) -> State {
    match health {
        Health::Failed => State::Degraded,
        Health::Progressing => State::Progressing,
        Health::Suspended | Health::Unknown => State::Suspended,
        Health::Healthy => State::Healthy,
    }
}

fn size(branch: &Branch) -> usize {
    1 + branch.children.iter().map(size).sum::<usize>()
}

fn worst(branch: &Branch) -> State {
    branch.children.iter().map(worst).fold(display_state(branch.report.health), State::min)
}

pub fn tree(place: Place<'_>, tree: &Tree) -> Markup {
    let mut room = MAX_ROWS;
    let rows = branches(place, &tree.branches, MAX_ROWS, &mut room);
    html! {
        section id="objects" class="card" {
            header { h2 { "Objects" } }
            @if tree.branches.is_empty() { p class="note" { "Nothing has been applied." } }
            (notes(&tree.notes))
            ul class="list objects" { (rows) }
        }
    }
}

fn branches(place: Place<'_>, all: &[Branch], most: usize, room: &mut usize) -> Markup {
    let mut sorted: Vec<&Branch> = all.iter().collect();
    sorted.sort_by_cached_key(|branch| (worst(branch), branch.children.is_empty()));
    let mut items = Vec::new();
    for branch in sorted.iter().take(most) {
        let Some(left) = room.checked_sub(1) else { break };
        *room = left;
        let children = branches(place, &branch.children, MAX_CHILDREN, room);
        items.push(html! { li { (row(place, branch)) @if !branch.children.is_empty() { ul { (children) } } } });
    }
    let unlisted: usize = sorted[items.len()..].iter().map(|branch| size(branch)).sum();
    html! { @for item in items { (item) } @if unlisted > 0 { li class="more" { (count(unlisted, "more object")) } } }
}

fn row(place: Place<'_>, Branch { report, id, .. }: &Branch) -> Markup {
    html! {
        div data-state=(display_state(report.health)) {
            b { (format!("{:?}", report.health)) }
            @match id {
                Some(id) => a id={ "object/" (report.object) } href=(place.href(View::Object(id.clone().into()))) { code { (report.object) } },
                None => code { (report.object) },
            }
            span { (report.message) @if let Some(id) = id { " " (log_link(place, id)) } }
        }
    }
}

fn log_href(place: Place<'_>, pod: &ObjectId, container: Option<&str>, is_previous: bool) -> String {
    place.href(View::Log { pod: pod.clone().into(), container: container.map(String::from), is_previous })
}

fn log_link(place: Place<'_>, id: &ObjectId) -> Markup {
    html! { @if id.is("Pod") && place.may(Grant::Logs) { a class="button log" href=(log_href(place, id, None, false)) { "Log" } } }
}

pub fn gone() -> Markup {
    html! { p id="nothing" class="empty" { "The app has no such object now." } }
}

pub fn object(place: Place<'_>, id: &ObjectId, shown: &Inspected) -> Markup {
    html! {
        section id="events" class="card" {
            header { h2 { "Events" } (log_link(place, id)) }
            @match &shown.events {
                Err(error) => p class="note" { (error.to_string()) },
                Ok(events) if events.is_empty() => p class="note" { "The cluster remembers none." },
                Ok(events) => ol class="list" {
                    @for event in events {
                        li data-state=(if event.is_warning { State::Blocked } else { State::Suspended }) {
                            b { (event.reason) @if event.count > 1 { " × " (event.count) } }
                            (event.message)
                            @if let Some(at) = event.at { small { (clock_time(at)) } }
                        }
                    }
                },
            }
        }
        section id="manifest" class="card" {
            header { h2 { "Live manifest" } }
            pre class="text" tabindex="0" { (shown.manifest) }
        }
    }
}

pub fn log(place: Place<'_>, pod: &ObjectId, log: &Log, is_previous: bool) -> Markup {
    let chip = |label: &str, container: &str, previous: bool| {
        let is_chosen = (container, previous) == (&*log.container, is_previous);
        html! { a class="chip" href=(log_href(place, pod, Some(container), previous)) aria-current=[is_chosen.then_some("true")] { (label) } }
    };
    html! {
        nav id="containers" class="chips" aria-label="Containers" {
            @for container in &log.containers { (chip(container, container, false)) }
            @if log.has_restarted { (chip("Before its last restart", &log.container, true)) }
            a class="chip" href=(place.href(View::Object(pod.clone().into()))) { "Events and manifest" }
        }
        section id="log" class="card" {
            @if log.is_cut { p class="note" { "Its last lines are over 1 MiB together, so the newest are left out." } }
            @match &log.text {
                Ok(text) if text.is_empty() => p class="note" { "It has printed nothing." },
                Ok(text) => div class="tail" tabindex="0" role="log" { pre class="text" { (text) } },
                Err(why) => p class="note" { (why) },
            }
        }
    }
}
