//! Keeps what helm and kustomize printed, for `check` and `diff --base`. Nothing that is applied or pinned comes from here.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use sha2::{Digest as _, Sha256};
use trueup_core::manifest::Digest;
use trueup_core::record::{compress, decompress};

use super::program::Program;
use crate::source::{Cache, Outcome, locked};

pub struct RenderCache {
    cache: Cache,
    /// By program. None if it cannot be told apart from another build, so that nothing of it is kept.
    builds: [OnceLock<Option<Digest>>; 2],
    /// Clusters that want one output at the same time take turns, so that only the first runs the program.
    turns: Mutex<HashMap<Digest, Arc<Mutex<()>>>>,
}

fn digest_of_file(path: PathBuf) -> io::Result<String> {
    let (mut file, mut hasher) = (BufReader::with_capacity(64 << 10, File::open(path)?), Sha256::new());
    while let bytes @ [_, ..] = file.fill_buf()? {
        let length = bytes.len();
        hasher.update(bytes);
        file.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// A version manager's shim stays the same when the program behind it changes, so what that says counts too. So does
/// trueup, which chooses the arguments.
fn build_of(program: Program) -> Option<Digest> {
    let path = std::env::var_os("PATH")?;
    let files =
        std::env::split_paths(&path).map(|folder| folder.join(program.name())).filter(|file| is_executable(file));
    let files: Vec<PathBuf> = files.take(1).chain(std::env::current_exe().ok()).collect();
    std::thread::scope(|scope| {
        let digests = scope.spawn(|| files.into_iter().map(digest_of_file).collect::<io::Result<Vec<_>>>());
        let version = program.version().ok()?.ok()?;
        Some(Digest::of(&(version, digests.join().ok()?.ok().filter(|digests| digests.len() == 2)?)))
    })
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

impl RenderCache {
    pub fn new(cache: Cache) -> Self {
        Self { cache, builds: Default::default(), turns: Mutex::default() }
    }

    /// `inputs` must cover every file, argument and byte of input that `run` gives the program.
    pub fn output(&self, program: Program, inputs: Digest, run: impl FnOnce() -> Outcome<String>) -> Outcome<String> {
        let Some(build) = self.builds[program as usize].get_or_init(|| build_of(program)) else { return run() };
        let key = format!("render {build} {inputs}");
        let turns = locked(&self.turns).entry(inputs).or_default().clone();
        let _turn = locked(&turns);
        if let Some(output) = self.cache.get_summary(&key).and_then(|packed| decompress(&packed).ok()) {
            return Ok(output);
        }
        run().inspect(|output| self.cache.put_summary(&key, &compress(output.as_bytes())))
    }
}

impl Drop for RenderCache {
    fn drop(&mut self) {
        self.cache.trim();
    }
}
