//! The frame and the small pieces that every view uses. Maud escapes whatever is spliced in.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use trueup_core::status::{Board, State, short_revision, spoken_time};

pub fn frame(board: &Board, title: &str, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · trueup" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="page.css";
                script src="page.js" defer {}
            }
            body {
                header class="top" {
                    a class="brand" href="./" { img src="icon.svg" alt="" width="22" height="22"; "trueup" }
                    span class="repository" { (board.repository) }
                    span id="connection" role="status" {}
                    button id="theme" type="button" aria-label="Switch between light and dark" {}
                }
                main { (content) }
            }
        }
    }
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
