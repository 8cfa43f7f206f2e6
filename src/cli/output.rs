//! Results go to standard output, and progress to standard error.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use console::Term;
use serde::Serialize;
use tracing_subscriber::EnvFilter;

use super::arguments::{Cli, Command, LogFormat};

/// Whoever was reading has stopped, which is no fault.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct ClosedPipe;

pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => Ok(written?),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&format!("{}\n", serde_json::to_string_pretty(value)?))
}

/// How many lines of the terminal the live display takes now.
static DRAWN: AtomicUsize = AtomicUsize::new(0);

/// What fits on the screen.
pub struct Room {
    pub lines: usize,
    pub columns: usize,
}

impl Room {
    pub const ENDLESS: Self = Self { lines: usize::MAX, columns: usize::MAX };
}

/// A few lines that are redrawn in place, on a terminal only.
pub struct Display(Option<Term>);

impl Display {
    pub fn new(is_wanted: bool) -> Self {
        let is_capable = std::io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|name| name != "dumb");
        Self((is_wanted && is_capable).then(Term::stderr))
    }

    pub fn is_live(&self) -> bool {
        self.0.is_some()
    }

    pub fn draw(&self, lines: impl FnOnce(Room) -> Vec<String>) {
        let Some(term) = &self.0 else { return };
        let (height, width) = term.size();
        let room = usize::from(height).saturating_sub(2).max(1);
        let lines: Vec<_> = lines(Room { lines: room, columns: width.into() })
            .into_iter()
            .take(room)
            .map(|line| format!("{}\x1b[K\n", console::truncate_str(&line, usize::from(width).saturating_sub(1), "…")))
            .collect();
        let _ = write!(
            std::io::stderr().lock(),
            "{}{}\x1b[J",
            rewind(DRAWN.swap(lines.len(), Ordering::Relaxed)),
            lines.concat()
        );
    }
}

fn rewind(lines: usize) -> String {
    if lines == 0 { String::new() } else { format!("\r\x1b[{lines}A") }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.draw(|_| Vec::new());
    }
}

/// Writes log lines as plain text, above the live display.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let mut out = std::io::stderr().lock();
        let erase = match DRAWN.swap(0, Ordering::Relaxed) {
            0 => String::new(),
            lines => rewind(lines) + "\x1b[J",
        };
        let _ = write!(out, "{erase}{}", trueup_core::status::printable(&String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn start_logging(cli: &Cli) {
    // Other crates stay quiet whatever the level, as their traces hold headers and bodies.
    let level = std::env::var("TRUEUP_LOG").ok().filter(|level| level.parse::<tracing::Level>().is_ok());
    let filter = EnvFilter::new(format!("trueup={}", level.as_deref().unwrap_or("info")));
    let logger =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| LogWriter).with_ansi(false).with_target(false);
    match (cli.global.log_format, &cli.command) {
        (LogFormat::Json, _) => logger.json().flatten_event(true).with_span_list(false).init(),
        (LogFormat::Text, Command::Run { .. }) => logger.init(),
        (LogFormat::Text, _) if level.is_some() => logger.init(),
        (LogFormat::Text, _) => logger.without_time().with_level(false).init(),
    }
}
