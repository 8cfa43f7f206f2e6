//! Prints what `diff` has found.

use std::fmt::Write;

use anyhow::Result;
use console::Style;
use serde::Serialize;
use serde_json::json;
use trueup_core::manifest::Json;
use trueup_core::reconcile::{Action, AppPreview, Change};
use trueup_core::status::{count, printable};

use super::arguments::{Format, Global};
use super::ending::Ending;
use super::output::{print, print_json};
use super::show;

/// A forge takes about 65,000 characters in a comment.
const MAX_COMMENT: usize = 60_000;

#[derive(Serialize)]
pub struct Difference {
    #[serde(flatten)]
    pub preview: AppPreview,
    /// Those on which the app changes in this way, if several were compared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
}

impl Difference {
    fn heading(&self) -> String {
        let place = if self.clusters.is_empty() { String::new() } else { format!(" on {}", self.clusters.join(", ")) };
        printable(&format!("{}{place}", self.preview.name))
    }
}

fn title(change: &Change) -> String {
    let note = change.message.as_ref().map(|message| format!(" ({message})")).unwrap_or_default();
    printable(&format!("{} {}{note}", json!(change.action).text(""), change.object.replacen('/', " ", 1)))
}

fn summary<'a>(changes: impl Iterator<Item = &'a Change> + Clone) -> String {
    let actions = [Action::Create, Action::Change, Action::Recreate, Action::Prune, Action::Keep];
    let counts =
        actions.iter().map(|action| (changes.clone().filter(|change| change.action == *action).count(), action));
    let parts: Vec<_> = counts
        .filter(|(number, _)| *number > 0)
        .map(|(number, action)| format!("{number} to {}", json!(action).text("")))
        .collect();
    if parts.is_empty() { "no changes".into() } else { parts.join(", ") }
}

pub fn as_text(difference @ Difference { preview, .. }: &Difference) -> String {
    let mut text = preview.problem.as_ref().map_or_else(
        || format!("{}\n", console::style(difference.heading()).bold()),
        |problem| show::fault(&difference.heading(), problem),
    );
    for change in &preview.changes {
        let _ = writeln!(text, "  {}", console::style(title(change)).bold());
        for line in printable(&change.diff).lines() {
            let colour = match line.bytes().next() {
                Some(b'+') => Style::new().green(),
                Some(b'-') => Style::new().red(),
                _ => Style::new().dim(),
            };
            let _ = writeln!(text, "    {}", colour.apply_to(line));
        }
    }
    text.extend(
        preview
            .warnings
            .iter()
            .map(|warning| format!("  {} {}\n", console::style("warning:").yellow(), printable(warning))),
    );
    text + "\n"
}

/// All that users wrote goes inside a fence longer than any in it, so it stays text.
fn as_markdown(difference @ Difference { preview, .. }: &Difference, room: usize) -> String {
    let problem = preview.problem.iter().map(|problem| format!("- {}: {problem}\n", problem.reason));
    let warnings = preview.warnings.iter().map(|warning| format!("! {warning}\n"));
    let whole = preview.changes.iter().map(|change| change.diff.len()).sum::<usize>() < room;
    let changes =
        preview.changes.iter().map(|change| format!("# {}\n{}", title(change), if whole { &change.diff } else { "" }));
    let mut body = printable(&problem.chain(warnings).chain(changes).collect::<String>());
    if !whole {
        body.truncate(body.floor_char_boundary(room.max(200)));
        body += "\n# Too long to show here; run `trueup diff` for all of it.\n";
    }
    let fence = "`".repeat(body.split(|character| character != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let (name, state) = (
        maud::html!((difference.heading())).into_string(),
        if preview.problem.is_some() { "blocked".into() } else { summary(preview.changes.iter()) },
    );
    format!(
        "<details{}><summary><b>{name}</b>: {state}</summary>\n\n{fence}diff\n{body}{fence}\n\n</details>\n\n",
        if body.len() < 3000 { " open" } else { "" }
    )
}

pub fn finish(global: &Global, mut previews: Vec<Difference>) -> Result<Ending> {
    let is_empty = |it: &mut Difference| it.preview.problem.is_none() && it.preview.changes.is_empty();
    for Difference { preview: unchanged, .. } in previews.extract_if(.., is_empty) {
        unchanged.warnings.iter().for_each(|warning| tracing::warn!("{}: {warning}", unchanged.name));
    }
    let blocked = previews.iter().filter(|it| it.preview.problem.is_some()).count();
    let total = summary(previews.iter().flat_map(|it| &it.preview.changes))
        + &if blocked > 0 { format!("; {} blocked", count(blocked, "app")) } else { String::new() };
    match global.output {
        Format::Json => print_json(&json!({"apps": previews})),
        Format::Markdown => {
            let sections: String =
                previews.iter().map(|preview| as_markdown(preview, MAX_COMMENT / previews.len())).collect();
            print(&format!("**trueup diff**: {total}\n\n{sections}"))
        }
        _ => print(&format!("{}{total}\n", previews.iter().map(as_text).collect::<String>())),
    }?;
    Ok(Ending::of(previews.is_empty()))
}
