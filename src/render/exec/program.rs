//! Runs helm or kustomize, with a deadline and a bound on output.

use std::io::ErrorKind;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::source::{Outcome, render_failed};

const MAX_OUTPUT: u64 = 256 << 20;

/// Limits how many programs run at once. With more, each would miss its deadline.
static RUNNING: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8)));

fn deadline() -> Duration {
    let chosen = std::env::var("TRUEUP_RENDER_TIMEOUT").ok().and_then(|text| humantime::parse_duration(&text).ok());
    chosen.unwrap_or(Duration::from_secs(120))
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(MAX_OUTPUT).read_to_end(&mut bytes).await? as u64 == MAX_OUTPUT
    {
        return Err(std::io::Error::other("its output is past the limit of 256 MiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Gives the program's standard output if it succeeded, or else its standard error.
pub fn run(command: &mut Command, input: &[u8]) -> Outcome<Result<String, String>> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // These Go programs are short-lived, and spend much of their time collecting garbage.
    command.env("GOGC", "400").env_remove("NOTIFY_SOCKET");
    let run = async {
        let mut child = command.spawn()?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A program that fails early closes its input, and its standard error says why.
                let _ = stdin.write_all(input).await;
            }
            Ok(())
        };
        let ((), output, errors, status) = tokio::try_join!(feed, read_all(stdout), read_all(stderr), child.wait())?;
        Ok::<_, std::io::Error>(if status.success() {
            Ok(output)
        } else if errors.trim().is_empty() {
            Err(status.to_string())
        } else {
            Err(errors)
        })
    };
    let finished = tokio::runtime::Handle::current().block_on(async {
        let _turn = RUNNING.acquire().await;
        tokio::time::timeout(deadline(), run).await
    });
    match finished {
        Ok(Ok(printed)) => Ok(printed),
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => {
            Err(render_failed(format!("it needs {name}, which is not on PATH")).with_hint(format!(
                "install {name} where trueup runs, for example with `conda install -c conda-forge {}`",
                name.replace("helm", "kubernetes-helm")
            )))
        }
        Ok(Err(error)) => Err(render_failed(format!("{name} could not be run: {error}"))),
        Err(_) => {
            Err(render_failed(format!("{name} was stopped at the limit of {}", humantime::format_duration(deadline())))
                .with_hint("look for an endless loop, or raise TRUEUP_RENDER_TIMEOUT"))
        }
    }
}

/// Makes a problem from a program's standard error, without the scratch folder's name and the lines that add nothing.
pub fn failure(what: &str, errors: &str, folder: &std::path::Path) -> trueup_core::status::Problem {
    let errors = errors.replace(&format!("{}/", folder.display()), "");
    let is_noise = |line: &&str| {
        line.trim().is_empty() || ["Use --debug", "level=", "# Warning:"].iter().any(|start| line.starts_with(start))
    };
    let mut lines = errors.lines().filter(|line| !is_noise(line));
    let first = lines.next().unwrap_or("it failed").trim_start_matches("Error: ");
    render_failed(format!("{what}: {first}")).with_evidence(lines)
}
