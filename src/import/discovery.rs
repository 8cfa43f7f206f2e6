//! Follows a cluster's objects to all that they lead to.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;
use trueup_core::manifest::{Json, objects_in, set_pointer, yaml};

use super::found::{Found, Lost, Unit, is_argos, is_fluxs};
use super::reading::Reading;
use super::survey::Survey;
use super::values::below;
use super::walk::Walk;
use super::{argo, flux};
use crate::source::Kind;

/// A template may name new objects for ever.
const MAX_UNITS: usize = 10_000;

pub struct Discovery {
    pub cluster: String,
    pub units: Vec<Unit>,
    pub lost: Vec<Lost>,
    pub left_out: Vec<String>,
}

/// An export may lie anywhere.
fn read_file(walk: &mut Walk, path: &str) -> Result<()> {
    let bytes = std::fs::read(path).with_context(|| format!("{path} cannot be read"))?;
    let locate = |fault: trueup_core::manifest::Fault| anyhow!(fault.in_file(path));
    for document in yaml::parse(&yaml::decode(&bytes)).map_err(locate)?.documents {
        for mut object in objects_in(document, path).map_err(locate)? {
            if object.body.text("/metadata/namespace").is_empty() {
                let namespace = if is_fluxs(&object.body) { flux::NAMESPACE } else { argo::NAMESPACE };
                set_pointer(&mut object.body, "/metadata/namespace", namespace.into());
            }
            walk.add(Found::new(object.body, path.into(), None));
        }
    }
    Ok(())
}

fn read_folder(walk: &mut Walk, path: &str) -> Result<()> {
    let build = walk.plan(json!([{"path": below(path, "")}]), "flux", argo::NAMESPACE, None);
    let objects = walk.build(&build)?;
    match objects.iter().any(|found| is_fluxs(&found.body)) {
        true => flux::begin_at_folder(walk, path, objects),
        false => objects.into_iter().for_each(|found| walk.add(found)),
    }
    Ok(())
}

/// Lower goes first. What an object refers to may be in the output of any other, and what git makes wins over an export of it.
fn turn(walk: &Walk, found: &Found) -> u8 {
    match found.kind() {
        "Kustomization" if flux::has_its_inputs(walk, found) => 0,
        "Application" if argo::is_made_by_another(found) => 4,
        "Application" => 0,
        "ApplicationSet" => 1,
        "Kustomization" => 2,
        "HelmRelease" => 3,
        _ => 5,
    }
}

/// `path` is a folder of the repository, or a file.
pub fn discover(survey: &Survey, cluster: &str, path: &str) -> Result<Discovery> {
    let (mut walk, mut seen) = (Walk::new(survey, cluster), BTreeSet::new());
    match survey.kind(path) {
        Some(Kind::Folder) => read_folder(&mut walk, path).with_context(|| format!("{path} cannot be read"))?,
        _ => read_file(&mut walk, path)?,
    }
    if walk.queue.is_empty() {
        bail!(
            "{path} holds none of Flux's or Argo CD's objects; name a cluster's folder, or an export of its Applications"
        );
    }
    loop {
        let is_first = |found: &Found| turn(&walk, found) == 0;
        let least = || (0..walk.queue.len()).min_by_key(|index| turn(&walk, &walk.queue[*index]));
        let Some(found) =
            walk.queue.iter().position(is_first).or_else(least).and_then(|index| walk.queue.remove(index))
        else {
            break;
        };
        if walk.units.len() > MAX_UNITS {
            bail!("{path} leads to more than {MAX_UNITS} apps, the last being {}; look for a cycle", found.id());
        }
        // An object may lead back to itself, as Flux's first Kustomization does.
        if !seen.insert(found.id()) {
            continue;
        }
        let mut reading = Reading::new(&found);
        let is_read = match found.body["spec"].is_object() {
            true if is_argos(&found.body) => argo::read(&mut walk, &mut reading),
            true => flux::read(&mut walk, &mut reading),
            false => {
                reading.lose("", "it has no `spec`, so it is left out");
                None
            }
        };
        walk.lost.extend(if is_read.is_some() { reading.finish() } else { reading.give_up() });
    }
    argo::apply_projects(&mut walk);
    flux::apply_image_policies(&mut walk);
    Ok(Discovery { cluster: walk.cluster, units: walk.units, lost: walk.lost, left_out: walk.left_out })
}
