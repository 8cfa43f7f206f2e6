//! Where `check` and `diff --base` keep renders, and which builds of the programs made them.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use sha2::{Digest as _, Sha256};
use trueup_core::manifest::Digest;

use super::program::Program;
use crate::source::Cache;

pub struct RenderCache {
    cache: Cache,
    /// By program. None if it cannot be told apart from another build, so that nothing of it is kept.
    builds: [OnceLock<Option<Digest>>; 2],
    own_build: OnceLock<Option<String>>,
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

/// A version manager's shim stays the same when the program behind it changes, so what that says counts too.
fn build_of(program: Program) -> Option<Digest> {
    let path = std::env::var_os("PATH")?;
    let file = std::env::split_paths(&path).map(|folder| folder.join(program.name())).find(|it| is_executable(it))?;
    std::thread::scope(|scope| {
        let digest = scope.spawn(|| digest_of_file(file));
        Some(Digest::of(&(program.version().ok()?.ok()?, digest.join().ok()?.ok()?)))
    })
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

impl RenderCache {
    pub fn new(cache: Cache) -> Self {
        Self { cache, builds: Default::default(), own_build: OnceLock::new() }
    }

    pub fn build_of(&self, program: Program) -> Option<Digest> {
        *self.builds[program as usize].get_or_init(|| build_of(program))
    }

    /// An entry is read only by the build of trueup that wrote it.
    fn address(&self, key: Digest) -> Option<String> {
        let build = self.own_build.get_or_init(|| std::env::current_exe().and_then(digest_of_file).ok());
        Some(format!("render {} {key}", build.as_ref()?))
    }

    /// None if it is missing or damaged.
    pub fn get(&self, key: Digest) -> Option<Vec<u8>> {
        self.cache.get_summary(&self.address(key)?)
    }

    pub fn put(&self, key: Digest, bytes: &[u8]) {
        self.address(key).into_iter().for_each(|address| self.cache.put_summary(&address, bytes));
    }
}

impl Drop for RenderCache {
    fn drop(&mut self) {
        self.cache.trim();
    }
}
