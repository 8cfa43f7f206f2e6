//! The bodies of Slack, Teams and plain webhook messages. Pure.

use std::collections::HashSet;

use serde_json::{Value, json};
use trueup_core::status::{State, count, one_line, short_revision};

use super::changes::Change;

const MAX_IN_WORDS: usize = 10;
const MAX_IN_JSON: usize = 100;
const MAX_EVIDENCE_LINES: usize = 5;
/// Slack refuses a section of more than 3,000 characters.
const MAX_SECTION: usize = 2900;
/// Teams refuses a message of more than 28 KB.
const MAX_TEAMS_PARAGRAPH: usize = 1200;

/// The changes that are sent as one message, with the worst state first.
#[derive(Debug)]
pub struct Batch {
    headline: String,
    changes: Vec<Change>,
    total: usize,
}

impl Batch {
    /// If an app changed several times, only its last change is kept.
    pub fn of(mut changes: Vec<Change>) -> Option<Self> {
        let mut seen = HashSet::new();
        changes.reverse();
        changes.retain(|change| seen.insert((change.cluster.clone(), change.app.name.clone())));
        changes.sort_by(|a, b| (a.app.state, &a.cluster, &a.app.name).cmp(&(b.app.state, &b.cluster, &b.app.name)));
        let total = changes.len();
        let headline = match changes.as_slice() {
            [] => return None,
            [only] => title(only),
            several => format!("{} changed: {}", count(total, "app"), tally(several)),
        };
        changes.truncate(MAX_IN_JSON);
        Some(Self { headline, changes, total })
    }

    pub fn for_webhook(&self) -> Value {
        let mut paragraphs = self.paragraphs();
        if self.total > 1 {
            paragraphs.insert(0, self.headline.clone());
        }
        json!({"text": paragraphs.join("\n\n"), "changes": self.changes, "total": self.total})
    }

    /// Plain-text blocks, in which nothing from git or a log can become a mention, a link or formatting.
    pub fn for_slack(&self) -> Value {
        let headline = (self.total > 1).then(|| self.headline.clone());
        let section = |text: String| {
            let text: String = escape(&text).chars().take(MAX_SECTION).collect();
            json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}})
        };
        let blocks: Vec<Value> = headline.into_iter().chain(self.paragraphs()).map(section).collect();
        json!({"text": escape(&self.headline), "mrkdwn": false, "unfurl_links": false, "blocks": blocks})
    }

    /// An Adaptive Card, for a Teams workflow. A `TextRun` takes no Markdown, so nothing can become a link.
    pub fn for_teams(&self) -> Value {
        let headline = (self.total > 1).then(|| self.headline.clone());
        let block = |text: String| {
            let text = &text[..text.floor_char_boundary(MAX_TEAMS_PARAGRAPH)];
            json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]})
        };
        let body: Vec<Value> = headline.into_iter().chain(self.paragraphs()).map(block).collect();
        let card = json!({"type": "AdaptiveCard", "version": "1.4", "msteams": {"width": "Full"}, "body": body});
        json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
    }

    fn paragraphs(&self) -> Vec<String> {
        let mut paragraphs: Vec<_> = self.changes.iter().take(MAX_IN_WORDS).map(describe).collect();
        if self.total > MAX_IN_WORDS {
            paragraphs.push(format!("and {} more", self.total - MAX_IN_WORDS));
        }
        paragraphs
    }
}

fn title(change: &Change) -> String {
    let mark = if change.app.state.is_well() { '✓' } else { '✗' };
    format!("{mark} {} on {} is {}", change.app.name, change.cluster, change.app.verdict())
}

fn describe(change: &Change) -> String {
    let app = &change.app;
    let at = app.revision.as_deref().map(|revision| format!(" at {}", short_revision(revision)));
    let mut lines = vec![format!("{}{}", title(change), at.unwrap_or_default())];
    lines.extend(app.moved.iter().map(|line| one_line(line, 240)));
    lines.extend(
        app.held.iter().flat_map(|held| [format!("held: {}", one_line(&held.summary(), 400)), held.message.clone()]),
    );
    if !app.state.is_well() {
        lines.push(app.sentence());
        // The last lines of a log are the likeliest to name the cause.
        let evidence = app.evidence.iter().skip(app.evidence.len().saturating_sub(MAX_EVIDENCE_LINES));
        lines.extend(evidence.map(|line| format!("│ {}", one_line(line, 240))));
        lines.extend(app.changed.first().map(|line| one_line(line, 240)));
        lines.extend(app.hint.as_ref().map(|hint| format!("hint: {hint}")));
    }
    lines.join("\n")
}

fn tally(changes: &[Change]) -> String {
    let part = |state: State| {
        let number = changes.iter().filter(|change| change.app.state == state).count();
        (number > 0).then(|| format!("{number} {state}"))
    };
    State::ALL.into_iter().filter_map(part).collect::<Vec<_>>().join(", ")
}

/// Escapes the three characters that Slack reads as control characters.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
