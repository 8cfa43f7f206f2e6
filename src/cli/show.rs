//! Reports for people.

use std::fmt::Write;

use console::{Style, style};
use trueup_core::status::{
    AppReport, Health, KeptObject, Problem, Reason, Report, State, count, printable, short_revision,
};

use super::output::Room;

/// With more apps than this, Healthy ones are counted rather than listed.
const MOST_LISTED: usize = 40;

fn look(state: State) -> (&'static str, Style) {
    match state {
        State::Healthy => ("✓", Style::new().green()),
        State::Progressing => ("…", Style::new().cyan()),
        State::Blocked => ("·", Style::new().yellow()),
        State::Degraded => ("✗", Style::new().red()),
        State::RolledBack => ("↩", Style::new().magenta()),
        State::Suspended => ("‖", Style::new().dim()),
    }
}

/// Whether the message says it all, and so stands on the app's own line.
fn is_brief(app: &AppReport) -> bool {
    matches!(app.reason, None | Some(Reason::Suspended))
        || app.object.is_none() && app.reason == Some(Reason::WaitingForApp)
}

fn headline(app: &AppReport, width: usize, rest: &str) -> String {
    let (mark, colour) = look(app.state);
    format!(
        "{} {:width$}  {} {rest}",
        colour.apply_to(mark),
        shortened(&printable(&app.name), width),
        colour.apply_to(format!("{:<11}", app.state))
    )
}

fn name_width<'a>(apps: impl Iterator<Item = &'a AppReport>) -> usize {
    apps.map(|app| app.name.chars().count()).max().unwrap_or(0)
}

/// Names tend to differ at their ends, so the middle goes.
fn shortened(name: &str, width: usize) -> String {
    let characters: Vec<char> = name.chars().collect();
    if characters.len() <= width {
        return name.into();
    }
    let (start, end) = (&characters[..(width - 1) / 2], &characters[characters.len() - width / 2..]);
    start.iter().chain(&['…']).chain(end).collect()
}

fn evidence(text: &mut String, lines: &[String]) {
    text.extend(lines.iter().map(|line| format!("    {} {line}\n", style("│").dim())));
}

fn labelled(text: &mut String, label: &str, line: &str) {
    let _ = writeln!(text, "    {} {line}", style(format!("{label}:")).dim());
}

fn app(text: &mut String, app: &AppReport, width: usize) {
    let reason = app.reason.map(|reason| style(reason).bold().to_string()).unwrap_or_default();
    let _ = writeln!(text, "{}", headline(app, width, if is_brief(app) { &app.message } else { &reason }));
    if !is_brief(app) {
        let _ = writeln!(text, "    {}", app.sentence());
        evidence(text, &app.evidence);
    }
    if !app.changed.is_empty() {
        let revision = app
            .revision
            .as_deref()
            .filter(|_| app.state != State::RolledBack)
            .map(|revision| format!(" in {}", short_revision(revision)));
        labelled(text, &format!("changed{}", revision.unwrap_or_default()), &app.changed.join("; "));
    }
    app.hint.iter().filter(|_| !is_brief(app) || app.detail.is_some()).for_each(|hint| labelled(text, "hint", hint));
    app.notes.iter().for_each(|note| labelled(text, "note", note));
    let Some(detail) = &app.detail else { return };
    text.push('\n');
    for object in &detail.resources {
        let state = match object.health {
            Health::Healthy => State::Healthy,
            Health::Failed => State::Degraded,
            Health::Progressing => State::Progressing,
            Health::Suspended | Health::Unknown => State::Suspended,
        };
        let ((mark, colour), name) = (look(state), printable(&object.object.replacen('/', " ", 1)));
        let mark = if object.health == Health::Unknown { "?" } else { mark };
        let _ = writeln!(
            text,
            "{}",
            format!("  {} {name}  {}", colour.apply_to(mark), style(&object.message).dim()).trim_end()
        );
    }
    detail.sources.iter().for_each(|source| labelled(text, "source", &printable(source)));
}

pub fn kept(objects: &[KeptObject]) -> String {
    let mut text = String::new();
    for kept in objects {
        let _ = writeln!(text, "  {} ({}): {}", printable(&kept.object.replacen('/', " ", 1)), kept.app, kept.message);
    }
    text
}

pub fn footer(report: &Report) -> String {
    let revision =
        report.revision.as_deref().map(|revision| format!(" at {}", short_revision(revision))).unwrap_or_default();
    format!("{}{revision}: {}", style(printable(&report.cluster)).bold(), report.tally())
}

/// Trouble comes last, where a terminal leaves it in view.
pub fn report(report: &Report) -> String {
    let mut apps: Vec<&AppReport> = report
        .apps
        .iter()
        .map(|app| &**app)
        .filter(|app| report.apps.len() <= MOST_LISTED || app.state != State::Healthy)
        .collect();
    apps.sort_by_key(|app| std::cmp::Reverse(app.state));
    let (mut text, width) = (String::new(), name_width(apps.iter().copied()));
    apps.iter().for_each(|it| app(&mut text, it, width));
    if !report.kept.is_empty() {
        let more = report.kept.len().saturating_sub(MOST_LISTED);
        let _ = write!(
            text,
            "\n{} left git but not the cluster:\n{}",
            count(report.kept.len(), "object"),
            kept(&report.kept[..report.kept.len() - more])
        );
        let _ = writeln!(
            text,
            "  {}",
            style(if more > 0 { "`trueup prune` lists them all" } else { "`trueup prune` says what can be done" })
                .dim()
        );
    }
    text.extend(report.notes.iter().map(|note| format!("{} {}\n", style("note:").yellow(), printable(note))));
    format!("{text}{}{}\n", if text.is_empty() { "" } else { "\n" }, footer(report))
}

/// One line an app, with trouble first, and a count of those that do not fit.
pub fn live(report: &Report, Room { lines: room, columns }: Room) -> Vec<String> {
    let mut apps: Vec<&AppReport> = report.apps.iter().map(|app| &**app).collect();
    apps.sort_by_key(|app| app.state);
    if apps.len() >= room {
        apps.retain(|app| app.state != State::Healthy);
    }
    apps.truncate(room.saturating_sub(1));
    // The state and the start of its reason matter more than the end of a name.
    let width = name_width(apps.iter().copied()).min(columns.saturating_sub(30).max(8));
    let line = |app: &&AppReport| match app.reason.filter(|reason| !is_brief(app) && *reason != Reason::NotReady) {
        Some(reason) => headline(app, width, &format!("{}  {}", style(reason).bold(), app.sentence())),
        None => headline(app, width, &app.sentence()),
    };
    apps.iter().map(line).chain([footer(report)]).collect()
}

/// A fault that was found with no cluster.
pub fn fault(app: &str, problem: &Problem) -> String {
    let problem = problem.clone().bounded();
    let mut text = format!(
        "{} {}  {}\n    {}\n",
        style("✗").red(),
        printable(app),
        style(problem.reason).bold(),
        printable(&problem.sentence())
    );
    evidence(&mut text, &problem.evidence);
    problem.hint.iter().for_each(|hint| labelled(&mut text, "hint", hint));
    text
}
