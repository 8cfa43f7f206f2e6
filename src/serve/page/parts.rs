//! The frame and the small pieces that every view uses. Maud escapes whatever is spliced in.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use trueup_core::spec::Grant;
use trueup_core::status::{Board, Report, State, short_revision, spoken_time};

use super::query::{Asked, Query, View};
use crate::serve::access::{Viewer, words};
use crate::serve::plan::Action;

const KEYS: [(&str, &str); 6] = [
    ("/", "Go to the filter"),
    ("↓ j", "The next app"),
    ("↑ k", "The previous app"),
    ("Enter", "Open it"),
    ("Esc", "Clear the filter, or go up a level"),
    ("?", "This list"),
];

/// A viewer, and the board as they may see it.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    pub board: &'a Board,
    pub viewer: &'a Viewer,
}

/// A visit to one app.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub visit: Visit<'a>,
    pub cluster: &'a str,
    pub app: &'a str,
}

impl Place<'_> {
    pub fn may(&self, grant: Grant) -> bool {
        self.visit.viewer.may(grant, self.cluster, self.app)
    }

    pub fn report(&self) -> Option<&Report> {
        self.visit.board.clusters.get(self.cluster).map(|view| &*view.report)
    }

    pub fn query(&self, view: View) -> Query {
        Query { view, ..Query::for_app(self.cluster, self.app) }
    }

    pub fn href(&self, view: View) -> String {
        self.query(view).href()
    }

    /// A link that the script opens as a dialog, if the viewer may take the action.
    pub fn button(&self, action: Action, to: Option<&str>) -> Markup {
        let href = self.href(View::Confirm(Asked { action, to: to.map(String::from) }));
        html! { @if self.may(action.grant()) { a class="button" data-ask=(action.command()) href=(href) { (action.label()) } } }
    }

    /// A sentence about this app, in which the other apps that it names are links.
    pub fn linked(&self, text: &str) -> Markup {
        let is_other = |word: &&str| *word != self.app && self.report().is_some_and(|it| it.app(word).is_some());
        html! {
            @for piece in text.split_inclusive(' ') {
                @match words(piece).find(is_other).and_then(|name| Some((name, piece.split_once(name)?))) {
                    Some((name, (before, after))) => { (before) a href=(Query::for_app(self.cluster, name).href()) { (name) } (after) }
                    None => (piece),
                }
            }
        }
    }
}

/// A page that the script keeps fresh.
pub fn frame(visit: Visit<'_>, title: &str, content: &Markup) -> Markup {
    document("", title, &top(visit), &html! { main { (content) } })
}

pub fn top(visit: Visit<'_>) -> Markup {
    html! {
        span class="repository" { (visit.board.repository) }
        span id="connection" role="status" {}
        @if let Some(name) = visit.viewer.name() { (sign_out(name)) }
    }
}

pub fn sign_out(name: &str) -> Markup {
    html! { form id="person" method="post" action="logout" { span { (name) } button { "Sign out" } } }
}

/// `root` leads from the page's own path to the console's.
pub fn document(root: &str, title: &str, top: &Markup, main: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · trueup" }
                link rel="icon" href={ (root) "icon.svg" };
                link rel="stylesheet" href={ (root) "page.css" };
                script src={ (root) "page.js" } defer {}
            }
            body {
                header class="top" {
                    a class="brand" href={ "./" (root) } { img src={ (root) "icon.svg" } alt="" width="22" height="22"; "trueup" }
                    (top)
                    button id="help" type="button" aria-label="List the keys" aria-keyshortcuts="?" { "?" }
                    button id="theme" type="button" aria-label="Switch between light and dark" {}
                }
                (main)
                p id="toast" role="status" {}
                dialog id="dialog" aria-labelledby="question" {}
                dialog id="keys" aria-label="Keys" {
                    h2 { "Keys" }
                    dl { @for (key, meaning) in KEYS { dt { kbd { (key) } } dd { (meaning) } } }
                    form method="dialog" { button class="button" { "Close" } }
                }
            }
        }
    }
}

pub fn hidden_fields(query: &Query) -> Markup {
    html! { @for (name, value) in query.pairs() { input type="hidden" name=(name) value=(value); } }
}

/// Each state has a shape as well as a colour. The strokes fit a square of 16.
pub fn glyph(state: State) -> Markup {
    let strokes = match state {
        State::Degraded => "M5.5 5.5l5 5m0-5l-5 5",
        State::Blocked => "M4.8 8h6.4",
        State::RolledBack => "M11.3 8H4.9m2.6-2.8L4.7 8l2.8 2.8",
        State::Progressing => "M8 4.5V8l2.3 1.6",
        State::Held => "M5 11.2V4.8m6 6.4V4.8M5 6.8h6M5 9.2h6",
        State::Suspended => "M6.3 5.4v5.2m3.4-5.2v5.2",
        State::Healthy => "M4.9 8.3l2.1 2.1 4.1-4.6",
    };
    html! { g class="glyph" { circle cx="8" cy="8" r="8" {} path d=(strokes) {} } }
}

pub fn mark(state: State) -> Markup {
    html! { svg class="mark" viewBox="0 0 16 16" aria-hidden="true" { (glyph(state)) } }
}

pub fn revision(revision: &str) -> Markup {
    html! { code class="revision" title=(revision) { (short_revision(revision)) } }
}

/// A time, which the page's script rewrites as an age.
pub fn timestamp(at: Timestamp) -> Markup {
    let spoken = spoken_time(at);
    html! { time datetime=(at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()) title=(spoken) { (spoken) } }
}

/// A time that stays readable, with its age beside it.
pub fn clock_time(at: Timestamp) -> Markup {
    html! { (spoken_time(at)) span class="age" { " (" (timestamp(at)) ")" } }
}

/// A sentence in which `backticks` mark commands.
pub fn prose(text: &str) -> Markup {
    let is_balanced = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_balanced {
            @for (index, piece) in text.split('`').enumerate() {
                @if index.is_multiple_of(2) { (piece) } @else { code { (piece) } }
            }
        } @else {
            (text)
        }
    }
}

pub fn notes(notes: &[String]) -> Markup {
    html! { @for note in notes { p class="note" { (prose(note)) } } }
}
