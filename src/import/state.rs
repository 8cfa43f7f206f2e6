//! `import.lock`: what the last import read and wrote, so that the next can tell an edit from its own output.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use trueup_core::manifest::{Digest, yaml};
use trueup_core::spec::read_file;
use trueup_core::status::list;

use super::layout::Imported;

const FILE: &str = "import.lock";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    version: u32,
    /// The path of each cluster's objects.
    pub clusters: BTreeMap<String, String>,
    #[serde(rename = "self")]
    pub addresses: Vec<String>,
    files: BTreeMap<String, Digest>,
    apps: BTreeMap<String, Digest>,
}

fn read(path: &Path) -> Result<Option<String>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(yaml::decode(&bytes.with_context(|| format!("{} cannot be read", path.display()))?).into())),
    }
}

/// A checkout may have other line endings than the import wrote.
fn digest(text: &str) -> Digest {
    Digest::of(&text.replace('\r', ""))
}

/// A file is whole or as it was, whenever the command ends.
fn write(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_file_name(".import-draft");
    let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&draft, text));
    written
        .and_then(|()| std::fs::rename(&draft, path))
        .with_context(|| format!("{} cannot be written", path.display()))
}

impl State {
    pub fn load(folder: &Path) -> Result<Self> {
        let (path, name) = (folder.join(FILE), folder.join(FILE).display().to_string());
        let state: Self = read(&path)?.map(|text| read_file(&name, &text)).transpose()?.unwrap_or_default();
        if let Some(path) = state.files.keys().find(|path| path.starts_with('/') || path.contains("..")) {
            bail!("{name} names {path}, which is outside its folder; restore it from git");
        } else if state.version > FORMAT {
            bail!("{name} has format {}, but this trueup reads up to {FORMAT}; upgrade it", state.version);
        }
        Ok(state)
    }

    /// The apps, as `CLUSTER/NAME`, that the old configuration has added or changed since the last import.
    pub fn outdated<'a>(&self, imported: &'a Imported) -> Vec<&'a String> {
        imported
            .digests
            .iter()
            .filter(|(app, digest)| self.apps.get(*app) != Some(digest))
            .map(|(app, _)| app)
            .collect()
    }

    /// Writes all that has changed, or nothing: a spec and its overrides only fit together. An `Ok(Err)` is why not.
    pub fn write(mut self, folder: &Path, imported: &Imported) -> Result<Result<usize, String>> {
        let gone: Vec<&String> = self.apps.keys().filter(|app| !imported.digests.contains_key(*app)).collect();
        if !gone.is_empty() {
            let why = format!("{} has left the old configuration, and leaving it out here would delete it", list(gone));
            return Ok(if self.outdated(imported).is_empty() { Ok(0) } else { Err(why) });
        }
        let (mut due, mut edited) = (Vec::new(), Vec::new());
        for (path, text) in imported.files.iter().filter(|(path, text)| self.files.get(*path) != Some(&digest(text))) {
            match read(&folder.join(path))?.map(|old| digest(&old)) {
                old if old == Some(digest(text)) => {}
                old if old.as_ref() == self.files.get(path) => due.push((path, text)),
                _ => edited.push(path),
            }
        }
        // A spec that is no longer written would go on making apps beside the ones that replace it.
        let obsolete: Vec<String> =
            self.files.keys().filter(|path| !imported.files.contains_key(*path)).cloned().collect();
        for path in &obsolete {
            edited.extend(read(&folder.join(path))?.filter(|old| digest(old) != self.files[path]).map(|_| path));
        }
        if !edited.is_empty() {
            return Ok(Err(format!("{} would change, but is not as the last import left it", list(edited))));
        }
        due.iter().try_for_each(|(path, text)| write(&folder.join(path), text))?;
        for path in obsolete.iter().map(|path| folder.join(path)).filter(|path| path.exists()) {
            std::fs::remove_file(&path).with_context(|| format!("{} cannot be removed", path.display()))?;
        }
        self.files = imported.files.iter().map(|(path, text)| (path.clone(), digest(text))).collect();
        (self.version, self.apps) = (FORMAT, imported.digests.clone());
        write(
            &folder.join(FILE),
            &format!("# Written by `trueup import`. Commit it, and do not edit it.\n{}", yaml::to_text(&self)),
        )?;
        Ok(Ok(due.len()))
    }
}
