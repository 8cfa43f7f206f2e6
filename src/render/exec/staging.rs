use std::collections::BTreeMap;
use std::{fs, io};

use trueup_core::manifest::Digest;

use super::scratch::{self, Scratch};
use crate::source::{Outcome, render_failed};

const MAX_STAGED: usize = 512 << 20;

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
    size: usize,
}

impl StagingArea {
    pub fn add(&mut self, path: String, bytes: Vec<u8>) -> Outcome<()> {
        self.size += bytes.len() + 1024;
        if self.size > MAX_STAGED {
            return Err(render_failed("its files are past the limit of 512 MiB; split the app"));
        }
        self.files.insert(path, bytes);
        Ok(())
    }

    pub fn file_digests(&self) -> Vec<(String, Digest)> {
        self.files.iter().map(|(path, bytes)| (path.clone(), Digest::of_bytes(bytes))).collect()
    }

    pub fn write(&self) -> Outcome<Scratch> {
        let parent = scratch::parent(self.is_secret);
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
