//! The difference between two revisions of an app, or between the live one and what waits.

use maud::{Markup, html};
use trueup_core::inspect::{Comparison, Subject};
use trueup_core::record::{Content, Record};
use trueup_core::status::{count, short_revision, spoken_time};

use super::parts::{Place, hidden_fields, prose};
use super::query::View;
use crate::serve::plan::Action;

pub const LIVE: &str = "live";
pub const WAITING: &str = "waiting";
/// The Healthy revision before the live one.
pub const PREVIOUS: &str = "previous";

#[derive(Clone)]
pub struct Side<'a> {
    /// One of the words above, or a content's digest, as one commit may have rendered to several.
    key: String,
    label: String,
    /// None where the app is not installed.
    pub content: Option<&'a Content>,
}

pub struct Chosen<'a> {
    pub old: Side<'a>,
    pub new: Side<'a>,
    all: Vec<Side<'a>>,
}

impl<'a> Chosen<'a> {
    /// None if the record has no such revision.
    pub fn among(record: &'a Record, from: Option<&str>, to: Option<&str>) -> Option<Self> {
        let side = |key: &str, what: &str, revision: &str, content: Option<&'a Content>| Side {
            key: key.into(),
            label: format!("{} ({what})", content.map_or("nothing", |_| short_revision(revision))),
            content,
        };
        let of = |key: &str, what: &str, content: &'a Content| side(key, what, &content.revision, Some(content));
        let live = record.current.as_deref().filter(|_| !record.has_left_git);
        let waiting = record.waiting.iter().map(|it| side(WAITING, "waiting", it.revision(), it.content.as_deref()));
        let mut all: Vec<Side> =
            waiting.chain([side(LIVE, "live", live.map_or("", |it| &it.revision), live)]).collect();
        all.extend(record.rollback.iter().map(|it| of(&it.from.digest.to_string(), "rolled back", &it.from)));
        for past in &record.history {
            let what = format!("Healthy {}", spoken_time(past.healthy_at));
            all.push(of(&past.content.digest.to_string(), &what, &past.content));
        }
        let previous = record.previous().map(|past| past.content.digest.to_string());
        let find = |key: &str| {
            let key = if key == PREVIOUS { previous.as_deref()? } else { key };
            all.iter().find(|side| side.key == key).cloned()
        };
        Some(Self { old: find(from.unwrap_or(LIVE))?, new: find(to.unwrap_or(LIVE))?, all })
    }

    pub fn title(&self) -> String {
        if self.new.key == WAITING { "Held change" } else { "Compare revisions" }.into()
    }
}

pub fn href(place: Place<'_>, from: &str, to: &str) -> String {
    place.href(View::Compare { from: Some(from.into()), to: Some(to.into()) })
}

pub fn render(place: Place<'_>, subject: &Subject, chosen: &Chosen<'_>, differences: &Markup) -> Markup {
    let choice = |name: &str, label: &str, selected: &Side<'_>| {
        html! {
            label { (label) " " select name=(name) {
                @for side in &chosen.all { option value=(side.key) selected[side.key == selected.key] { (side.label) } }
            } }
        }
    };
    let waiting = subject.record.waiting.as_deref().filter(|_| chosen.new.key == WAITING);
    let restorable = chosen.old.content.filter(|old| {
        let restored = subject.record.to_restore(Some(&old.revision));
        chosen.old.key != LIVE && chosen.new.key == LIVE && restored.is_ok_and(|it| it.content.digest == old.digest)
    });
    html! {
        form id="revisions" class="actions" action="./" {
            (hidden_fields(&place.query(View::Summary)))
            (choice("from", "From", &chosen.old)) (choice("to", "to", &chosen.new))
            button class="button" { "Compare" }
            @if waiting.is_some_and(|it| it.approval.is_none()) { (place.button(Action::Approve, None)) }
            @if let Some(old) = restorable { (place.button(Action::Rollback, Some(&old.revision))) }
        }
        @for key in waiting.iter().flat_map(|it| &it.settings) { p { (prose(&format!("It changes the setting `{key}`."))) } }
        (differences)
    }
}

pub fn differences(comparison: &Comparison) -> Markup {
    let class = |line: &str| match line.bytes().next() {
        Some(b'+') => Some("added"),
        Some(b'-') => Some("removed"),
        Some(b'@') => Some("hunk"),
        _ => None,
    };
    html! {
        @if comparison.differences.is_empty() { p class="empty" { "No object differs." } }
        @for difference in &comparison.differences {
            section class="card difference" {
                header {
                    code { (difference.object.spoken()) }
                    @if difference.is_new { b class="added" { "new" } }
                    @if difference.is_removed { b class="removed" { "removed" } }
                }
                @match &difference.lines {
                    Some(lines) => pre class="text" { @for line in lines.split_inclusive('\n') { span class=[class(line)] { (line) } } },
                    None => p class="note" { (prose("There is no room for its lines here; `trueup diff` has all.")) },
                }
            }
        }
        @if comparison.unlisted > 0 { p class="more" { (count(comparison.unlisted, "more object")) " changed." } }
    }
}
