//! Commits the pins that have moved, and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use trueup_core::spec::{AppName, Lock, Pin};
use trueup_core::status::{count, one_line, short_revision};

use super::automatic::{Soaks, moves, with_lock};
use super::pins::{Pinned, Pinner, pin_all};
use crate::render::Pinning;
use crate::repository::Repository;
use crate::source::{Checkout, Origin, Pushed, Vendor};

/// Each is lost only to someone else's push.
const ATTEMPTS: usize = 5;

/// For a repository that vendors: the copies that the new pins need, and None for those that nothing needs any longer.
fn vendored(pinner: &Pinner, checkout: &Checkout, lock: &Lock) -> Result<BTreeMap<String, Option<Vec<u8>>>> {
    let (known, mut files) = (checkout.tree.names("vendor")?, BTreeMap::new());
    if !known.iter().any(|name| Vendor::is_copy(name)) {
        return Ok(files);
    }
    let folder = tempfile::tempdir()?;
    let vendor = Vendor::filling(&checkout.tree, folder.path());
    let faults = pin_all(pinner, &with_lock(checkout, lock)?, Some(&vendor), |_| Some(Pinning::Obey))?.faults;
    let used = vendor.sweep()?;
    for name in used.iter().filter(|name| !known.contains(name)) {
        files.insert(format!("vendor/{name}"), Some(std::fs::read(folder.path().join("vendor").join(name))?));
    }
    // While an app is faulty, a copy that looks unused may be its only one.
    let unused = known.iter().filter(|name| faults.is_empty() && Vendor::is_copy(name) && !used.contains(*name));
    files.extend(unused.map(|name| (format!("vendor/{name}"), None)));
    Ok(files)
}

fn message(old: &Lock, pinned: &Pinned) -> String {
    let lines = pinned.lock.apps.iter().flat_map(|(app, pins)| pins.iter().map(move |(key, pin)| (app, key, pin)));
    let line = |(app, key, new): (&String, &String, &Pin)| {
        let (old, remote) = (old.find(app, key)?, pinned.remotes.iter().find(|remote| remote.to_string() == *key)?);
        let subject = if remote.short_name() == app { app.clone() } else { format!("{app}: {}", remote.short_name()) };
        (old.digest != new.digest).then(|| one_line(&format!("{subject} {}", old.move_to(new)), 200))
    };
    match &lines.filter_map(line).collect::<Vec<_>>()[..] {
        [only] => format!("Update {only}\n"),
        several => format!("Update {}\n\n{}\n", count(several.len(), "pin"), several.join("\n")),
    }
}

/// Gives the lock that it started from, and what it made of that. It builds only on a commit that passes the signers.
pub fn push_moves(
    pinner: &Pinner,
    origin: &Origin,
    soaks: &Soaks,
    only: Option<&BTreeSet<AppName>>,
) -> Result<(Lock, Pinned)> {
    if origin.folder().is_some() {
        bail!("pins are pushed to a git address, but the repository is a folder");
    }
    for _ in 0..ATTEMPTS {
        let checkout = origin.fetch()?;
        let has_moved = || origin.fetch().is_ok_and(|now| now.revision != checkout.revision);
        let (old, pinned) = match moves(pinner, origin, &checkout, soaks, only) {
            Err(_) if has_moved() => continue,
            pinned => (Repository::load(checkout.clone())?.lock.clone()?, pinned?),
        };
        if pinned.lock == old {
            return Ok((old, pinned));
        }
        let (mut files, message) = (vendored(pinner, &checkout, &pinned.lock)?, message(&old, &pinned));
        files.insert(Lock::FILE.into(), Some(pinned.lock.to_text().into()));
        match origin.push(&checkout.revision, files, message.clone())? {
            Pushed::Commit(commit) => {
                tracing::info!("pushed {}: {}", short_revision(&commit.to_string()), one_line(&message, 300))
            }
            Pushed::Nothing => {}
            Pushed::Refused(_) if has_moved() => continue,
            Pushed::Refused(why) => bail!(
                "the push is refused: {}; if the branch is protected, let this login push to it, or name a `branch` for a pull request",
                one_line(&why, 300)
            ),
        }
        return Ok((old, pinned));
    }
    bail!("the branch has moved {ATTEMPTS} times while the pins were checked; the next pass tries again")
}
