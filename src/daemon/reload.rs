use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use trueup_core::spec::Config;

/// Where the configuration comes from, and whether it or a file that it names has changed.
pub struct ConfigSource {
    read: Box<dyn Fn() -> Result<Config>>,
    file: Option<PathBuf>,
    stamps: Vec<(PathBuf, Stamp)>,
}

type Stamp = Option<(SystemTime, u64)>;

fn stamp(file: &PathBuf) -> Stamp {
    std::fs::metadata(file).ok().and_then(|found| Some((found.modified().ok()?, found.len())))
}

impl ConfigSource {
    /// `read` gives `file` with the command's flags laid over it.
    pub fn new(file: Option<PathBuf>, read: impl Fn() -> Result<Config> + 'static) -> Self {
        Self { read: Box::new(read), file, stamps: Vec::new() }
    }

    pub(super) fn load(&mut self) -> Result<Config> {
        self.stamps = self.file.iter().map(|file| (file.clone(), stamp(file))).collect();
        let mut config = (self.read)()?;
        // A kubeconfig may appear after the daemon starts, as its cluster may.
        let kubeconfigs: Vec<PathBuf> =
            config.clusters.iter().filter_map(|cluster| cluster.kubeconfig.clone()).collect();
        let named: Vec<PathBuf> =
            config.files_mut().map(|file| file.clone()).filter(|file| !kubeconfigs.contains(file)).collect();
        self.stamps.extend(named.iter().map(|file| (file.clone(), stamp(file))));
        for file in named {
            std::fs::File::open(&file)
                .with_context(|| format!("{}, which the configuration names, cannot be read", file.display()))?;
        }
        Ok(config)
    }

    pub(super) fn has_changed(&self) -> bool {
        self.stamps.iter().any(|(file, known)| stamp(file) != *known)
    }
}
