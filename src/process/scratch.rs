//! Private folders for other programs. They may hold secrets, so none is left behind.

use std::fs::{self, DirEntry, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use tempfile::TempDir;

const PREFIX: &str = "trueup-stage-";
/// A younger folder may belong to a process that has not locked it yet.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

static OWN_PREFIX: OnceLock<String> = OnceLock::new();

pub struct Scratch {
    folder: TempDir,
    /// Tells other processes that the folder is in use.
    _lock: File,
}

/// A folder for secrets is in memory, so that they never reach a disk.
pub fn scratch_parent(is_secret: bool) -> PathBuf {
    if is_secret { "/dev/shm".into() } else { std::env::temp_dir() }
}

impl Scratch {
    pub fn new(parent: &Path) -> io::Result<Self> {
        static SWEEP: Once = Once::new();
        SWEEP.call_once(|| remove(PREFIX, is_abandoned));
        let prefix = OWN_PREFIX.get_or_init(|| format!("{PREFIX}{:08x}-", fastrand::u32(..)));
        let folder =
            tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        let _ = lock.try_lock();
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file into the folder, and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> io::Result<PathBuf> {
        let file = self.path().join(name);
        fs::write(&file, content).map(|()| file)
    }
}

/// Removes this process's scratch folders, in case it ends while a render is under way.
pub fn remove_scratch() {
    OWN_PREFIX.get().into_iter().for_each(|prefix| remove(prefix, |_| true));
}

/// Whether the folder was left behind by a process that was killed.
fn is_abandoned(entry: &DirEntry) -> bool {
    let age =
        entry.metadata().ok().filter(fs::Metadata::is_dir).and_then(|found| found.modified().ok()?.elapsed().ok());
    age > Some(ABANDONED_AFTER) && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
}

fn remove(prefix: &str, is_unused: impl Fn(&DirEntry) -> bool) {
    let entries =
        [true, false].into_iter().flat_map(|is_secret| fs::read_dir(scratch_parent(is_secret))).flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix) && is_unused(entry)) {
        let _ = fs::remove_dir_all(entry.path());
    }
}
