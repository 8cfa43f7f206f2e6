//! Reports for people.

use std::fmt::Write;

use console::{Style, style};
use trueup_core::status::{
    AppReport, Health, HeldChange, KeptObject, PastRequest, PastRevision, Problem, Reason, Report, State, count,
    printable, short_revision, spoken_time,
};

use super::output::Room;

/// With more apps than this, Healthy ones are counted rather than listed.
const MOST_LISTED: usize = 40;
/// `history` lists the others.
const LAST_REQUESTS: usize = 3;

fn look(state: State) -> (&'static str, Style) {
    match state {
        State::Healthy => ("✓", Style::new().green()),
        State::Progressing => ("…", Style::new().cyan()),
        State::Blocked => ("·", Style::new().yellow()),
        State::Degraded => ("✗", Style::new().red()),
        State::RolledBack => ("↩", Style::new().magenta()),
        State::Held => ("◆", Style::new().blue()),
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
    app.held.iter().for_each(|held| labelled(text, "held", &held.summary()));
    app.held
        .iter()
        .flat_map(|held| &held.approval)
        .for_each(|approval| labelled(text, "approved", &approval.to_string()));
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
    app.approval.iter().for_each(|approval| labelled(text, "its last change was approved", &approval.to_string()));
    detail
        .requests
        .iter()
        .take(LAST_REQUESTS)
        .for_each(|it| labelled(text, "request", &format!("{} {}", it.title(), it.asked)));
}

/// Newest first: what waits, the Healthy revisions, and then what people have asked.
pub fn history(held: Option<&HeldChange>, revisions: &[PastRevision], requests: &[PastRequest]) -> String {
    let (mut text, title) = (String::new(), |revision: &str| style(printable(short_revision(revision))).bold());
    if let Some(held) = held {
        let _ = writeln!(text, "{}  Held since {}  {}", title(&held.revision), spoken_time(held.since), held.reason);
        text.extend([&held.message].into_iter().chain(&held.changes).map(|line| format!("    {line}\n")));
        text.extend(held.approval.iter().map(|approval| format!("    approved {approval}\n")));
    }
    for past in revisions {
        let live = if past.live { style("  live").green().to_string() } else { String::new() };
        let _ = writeln!(text, "{}  Healthy at {}{live}", title(&past.revision), spoken_time(past.healthy_at));
        text.extend(past.moved.iter().map(|line| format!("    {}\n", printable(line))));
        text.extend(past.approval.iter().map(|approval| format!("    approved {approval}\n")));
        text.extend(past.sources.iter().map(|source| format!("    {}\n", printable(source))));
    }
    if !requests.is_empty() {
        text.push_str("\nRequests:\n");
        text.extend(requests.iter().map(|request| format!("  {} {}\n", printable(&request.title()), request.asked)));
    }
    text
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
