//! Runs helm or kustomize, with bounds on time, memory and output.

use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::process::{self, Failure, Limits, Output, command_with_cleared_environment};
use crate::source::{Outcome, render_failed};

const MAX_OUTPUT: u64 = 256 << 20;
const MAX_MEMORY: u64 = 2 << 30;

/// Limits how many programs run at once, for the platform and for tenants. With more, each would miss its deadline.
static RUNNING: LazyLock<[Semaphore; 2]> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
    [cores, cores].map(Semaphore::new)
});

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Program {
    Helm,
    Kustomize,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Helm => "helm",
            Self::Kustomize => "kustomize",
        }
    }

    pub fn version(self) -> Outcome<Result<String, String>> {
        let arguments: &[&str] = if matches!(self, Self::Helm) { &["version", "--short"] } else { &["version"] };
        run(command_with_cleared_environment(self.name()).args(arguments), b"", false)
    }
}

fn deadline() -> Duration {
    let chosen = std::env::var("TRUEUP_RENDER_TIMEOUT").ok().and_then(|text| humantime::parse_duration(&text).ok());
    chosen.unwrap_or(Duration::from_secs(120))
}

/// Gives the program's standard output if it succeeded, or else its standard error.
pub fn run(command: &mut Command, input: &[u8], is_tenant: bool) -> Outcome<Result<String, String>> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    // These Go programs are short-lived, and spend much of their time collecting garbage.
    command.env("GOGC", "400").env("GOMEMLIMIT", (MAX_MEMORY / 2).to_string());
    let _turn = tokio::runtime::Handle::current().block_on(RUNNING[usize::from(is_tenant)].acquire());
    match process::run(command, input, Limits { deadline: deadline(), output: MAX_OUTPUT, memory: Some(MAX_MEMORY) }) {
        Ok(Output { status, stdout, .. }) if status.success() => Ok(Ok(String::from_utf8_lossy(&stdout).into())),
        Ok(Output { stderr, .. }) if is_out_of_memory(&stderr) => {
            Err(render_failed(format!("{name} ran out of memory, of which its limit is 2 GiB"))
                .with_hint("look for aliases or a template that multiply, or split the app"))
        }
        Ok(Output { status, stderr, .. }) => {
            Ok(Err(if stderr.trim().is_empty() { status.to_string() } else { stderr }))
        }
        Err(Failure::Missing) => {
            Err(render_failed(format!("it needs {name}, which is not on PATH")).with_hint(format!(
                "install {name} where trueup runs, for example with `conda install -c conda-forge {}`",
                name.replace("helm", "kubernetes-helm")
            )))
        }
        Err(Failure::TimedOut(limit)) => {
            Err(render_failed(format!("{name} was stopped at the limit of {}", humantime::format_duration(limit)))
                .with_hint("look for an endless loop, or raise TRUEUP_RENDER_TIMEOUT"))
        }
        Err(failure) => Err(render_failed(format!("{name} {failure}"))),
    }
}

/// Go's runtime has several ways to say it.
fn is_out_of_memory(errors: &str) -> bool {
    let says_so = |line: &str| ["out of memory", "cannot allocate memory"].iter().any(|words| line.contains(words));
    errors.lines().any(|line| line.starts_with("fatal error: ") && says_so(line))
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
