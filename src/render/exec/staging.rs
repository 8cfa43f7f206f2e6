use std::collections::BTreeMap;
use std::{fs, io};

use trueup_core::manifest::{Budget, Digest};

use crate::process::{Scratch, scratch_parent};
use crate::source::{Outcome, render_failed};

/// Files gathered in memory for a program to read.
#[derive(Default)]
pub struct StagingArea {
    pub files: BTreeMap<String, Vec<u8>>,
    /// Links to folders: both ends are paths in the staging area.
    pub links: BTreeMap<String, String>,
    /// Some file is decrypted, so none may reach a disk.
    pub is_secret: bool,
    /// The folders of a chart's dependencies that came as archives, or from elsewhere.
    pub packed: Vec<String>,
    budget: Budget,
}

impl StagingArea {
    pub fn new(budget: &Budget) -> Self {
        Self { budget: budget.clone(), ..Self::default() }
    }

    pub fn add(&mut self, path: String, bytes: Vec<u8>) -> Outcome<()> {
        self.budget.spend(bytes.len() + 1024).map_err(|over| render_failed(over.to_string()))?;
        self.files.insert(path, bytes);
        Ok(())
    }

    pub fn file_digests(&self) -> Vec<(String, Digest)> {
        self.files.iter().map(|(path, bytes)| (path.clone(), Digest::of_bytes(bytes))).collect()
    }

    pub fn write(&self) -> Outcome<Scratch> {
        let parent = scratch_parent(self.is_secret);
        let write = || -> io::Result<Scratch> {
            let folder = Scratch::new(&parent)?;
            let prepare = |path: &str| {
                let full = folder.path().join(path);
                fs::create_dir_all(full.parent().unwrap_or(folder.path())).map(|()| full)
            };
            for (path, bytes) in &self.files {
                fs::write(prepare(path)?, bytes)?;
            }
            for (path, target) in &self.links {
                let link = prepare(path)?;
                if !link.exists() {
                    std::os::unix::fs::symlink(folder.path().join(target), link)?;
                }
            }
            Ok(folder)
        };
        write().map_err(|error| render_failed(format!("files cannot be laid out in {}: {error}", parent.display())))
    }
}
