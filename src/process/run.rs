use std::io::{ErrorKind, IsTerminal};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const DRAIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Limits {
    pub deadline: Duration,
    /// In bytes, for each of the two streams.
    pub output: u64,
    /// In bytes. Only Linux enforces it.
    pub memory: Option<u64>,
}

impl Limits {
    /// For a program that asks a server or a key store, and prints little.
    pub fn of_helper() -> Self {
        Self { deadline: helper_deadline(), output: 1 << 20, memory: None }
    }
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// Its text follows the program's name.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("is not on PATH")]
    Missing,
    #[error("gave no answer in {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("printed past the limit of {} MiB", .0 >> 20)]
    TooMuchOutput(u64),
    #[error("could not be run: {0}")]
    Io(#[from] std::io::Error),
}

/// At a terminal, a person may be typing a passphrase or logging in through a browser.
pub fn helper_deadline() -> Duration {
    Duration::from_secs(if std::io::stdin().is_terminal() { 300 } else { 20 })
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>, limit: u64, bytes: &mut Vec<u8>) -> Result<(), Failure> {
    if let Some(pipe) = pipe
        && pipe.take(limit).read_to_end(bytes).await? as u64 == limit
    {
        return Err(Failure::TooMuchOutput(limit));
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn limit_memory(process: libc::pid_t, bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: it only reads `limit`. It fails, and changes nothing, if the limit is lower already.
    unsafe { libc::prlimit(process, libc::RLIMIT_DATA, &raw const limit, std::ptr::null_mut()) };
}

#[cfg(not(target_os = "linux"))]
fn limit_memory(_: libc::pid_t, _: u64) {}

/// Blocks until the program has ended. One that passes a limit is killed, with whatever it has started.
pub fn run(command: &mut Command, input: &[u8], limits: Limits) -> Result<Output, Failure> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command.env_remove("NOTIFY_SOCKET");
    // Only the terminal's own process group may ask for a passphrase.
    let has_own_group = !std::io::stdin().is_terminal();
    if has_own_group {
        command.process_group(0);
    }
    let work = async {
        let mut child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Failure::Missing,
            _ => error.into(),
        })?;
        let process = child.id().and_then(|id| libc::pid_t::try_from(id).ok());
        if let Some((process, bytes)) = process.zip(limits.memory) {
            limit_memory(process, bytes);
        }
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A program that fails early closes its input, and its standard error says why.
                let _ = stdin.write_all(input).await;
            }
            Ok(())
        };
        let finish = async {
            let (mut printed, mut errors) = (Vec::new(), Vec::new());
            let (out, err) =
                (read_all(stdout, limits.output, &mut printed), read_all(stderr, limits.output, &mut errors));
            // An agent that the program has started may keep the pipes open for ever.
            let has_ended = async {
                let _ = child.wait().await;
                tokio::time::sleep(DRAIN).await;
            };
            tokio::select! {
                biased;
                streams = async { tokio::try_join!(feed, out, err) } => { streams?; },
                () = has_ended => {}
            }
            Ok(Output { status: child.wait().await?, stdout: printed, stderr: String::from_utf8_lossy(&errors).into() })
        };
        let result = tokio::time::timeout(limits.deadline, finish).await;
        let result = result.unwrap_or(Err(Failure::TimedOut(limits.deadline)));
        if let Some(group) = process.filter(|_| has_own_group && result.is_err() && child.id().is_some()) {
            // SAFETY: the child has not been waited for, so the id is still its own.
            unsafe { libc::killpg(group, libc::SIGKILL) };
        }
        result
    };
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work))
}
