//! Arguments in, exit status out. `docs/architecture.md` describes the modules.

mod cli;
mod cluster;
mod daemon;
mod engine;
mod import;
mod process;
mod render;
mod repository;
mod serve;
mod source;
mod update;

use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, ClosedPipe, Command, Ending};

fn main() -> ExitCode {
    let cli = Cli::parse();
    cli::start_logging(&cli);
    // SAFETY: no other thread exists yet.
    unsafe {
        source::configure_git(matches!(cli.command, Command::Run { .. }));
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        {
            // Each arena keeps its own free memory, and by default there are eight for every core.
            libc::mallopt(libc::M_ARENA_MAX, 2);
            // By default the first large buffer that is freed raises this, and later ones then leave holes in the heap.
            libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10);
            libc::mallopt(libc::M_TOP_PAD, 0);
            // Small blocks that are freed would else stay apart, and keep their pages.
            libc::mallopt(libc::M_MXFAST, 0);
        }
    }
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but it is what kube uses, and a second provider would make the binary larger"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let ending =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_stack_size(8 << 20).enable_all().build();
    let ending = ending.map_err(anyhow::Error::from).and_then(|runtime| {
        let ending = runtime.block_on(cli::execute(cli));
        // A fetch that is still under way cannot be cancelled, and is not worth waiting for.
        runtime.shutdown_background();
        process::remove_scratch();
        ending
    });
    ExitCode::from(match ending {
        Ok(Ending::Well) => 0,
        Ok(Ending::Unwell) => 1,
        Ok(Ending::Interrupted) => 130,
        Err(error) if error.is::<ClosedPipe>() => 141,
        Err(error) => {
            tracing::error!("error: {error:#}");
            2
        }
    })
}
