//! Copies a chart and its dependencies to a staging area.

use std::collections::BTreeSet;

use trueup_core::manifest::{Budget, Node, yaml};
use trueup_core::spec::{ChartLocation, Range, Remote, parse_version};

use super::ignore::{self, Ignore};
use crate::render::exec::StagingArea;
use crate::render::pass::{Pass, Place};
use crate::render::{sops, unrenderable};
use crate::source::{Archive, Kind, MAX_FILE, Outcome, Tree, join, render_failed};

pub const FILE: &str = "Chart.yaml";
/// The chart's folder in the staging area.
pub const ROOT: &str = "chart";
const MAX_NESTING: usize = 10;

pub fn unpack(bytes: &[u8], budget: &Budget) -> Outcome<(Tree, String)> {
    let mut archive = Archive::new(budget);
    archive.unpack(bytes)?;
    let tree = Tree::new(archive);
    let folder = tree.names("")?.pop().unwrap_or_default();
    Ok((tree, folder))
}

pub fn text_of<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).filter(|value| !value.is_null()).and_then(Node::as_text).unwrap_or_default()
}

/// The first of `names` in the chart, or an empty map.
pub fn metadata(place: &Place, folder: &str, names: &[&str]) -> Outcome<Node> {
    let Some(path) = place.tree.find(folder, names)? else { return Ok(Node::empty_map()) };
    let text = place.tree.text(&path)?;
    yaml::parse_one(&text).map_err(|fault| unrenderable(fault.quoting(&place.name(&path), &text)))
}

/// Copies a chart to `target` in the staging area, and fetches each dependency that the chart does not include.
pub fn gather(pass: &mut Pass, place: &Place, folder: &str, target: &str, staging: &mut StagingArea) -> Outcome<()> {
    if target.matches("/charts/").count() > MAX_NESTING {
        return Err(render_failed(format!(
            "{}: its dependencies nest past the limit of {MAX_NESTING}; look for a circle",
            place.name(folder)
        )));
    }
    let mut carried = Vec::new();
    place.tree.walk(folder, |path, kind| {
        let inner = path[folder.len()..].trim_start_matches('/');
        let subchart =
            inner.strip_prefix("charts/").filter(|name| !name.contains('/') && !name.starts_with(['_', '.']));
        let (below, root) = match (kind, subchart) {
            (Kind::Folder, Some(_)) if place.tree.find(path, &[FILE])?.is_some() => (place.clone(), path.to_owned()),
            (Kind::File, Some(name)) if name.ends_with(".tgz") => {
                let (tree, root) = unpack(&place.tree.read(path)?, &pass.vars.budget)?;
                (Place { tree, ..place.clone() }, root)
            }
            (Kind::File, _) => {
                let mut bytes = place.tree.read_up_to(path, MAX_FILE)?;
                let is_rendered = inner == "values.yaml" || inner.starts_with("templates/");
                if is_rendered && pass.only_pins.is_none() && sops::looks_encrypted(&bytes) {
                    (bytes, staging.is_secret) = (pass.decrypting(place, path, |keys| keys.file(path, &bytes))?, true);
                }
                return staging.add(join(target, inner), bytes).map(|()| false);
            }
            _ => return Ok(true),
        };
        let about = metadata(&below, &root, &[FILE])?;
        carried.push((text_of(&about, "name").to_owned(), parse_version(text_of(&about, "version"))));
        let into = join(target, inner.trim_end_matches(".tgz"));
        staging.packed.extend((kind == Kind::File).then(|| into.clone()));
        gather(pass, &below, &root, &into, staging).map(|()| false)
    })?;
    let (about, older) = (metadata(place, folder, &[FILE])?, metadata(place, folder, &["requirements.yaml"])?);
    let lock = metadata(place, folder, &["Chart.lock", "requirements.lock"])?;
    let dependencies = |node: &Node| node.get("dependencies").map(|list| list.items().to_vec()).unwrap_or_default();
    let mut added = BTreeSet::new();
    for dependency in dependencies(&about).into_iter().chain(dependencies(&older)) {
        let (name, repository) = (text_of(&dependency, "name"), text_of(&dependency, "repository"));
        let range = Some(text_of(&dependency, "version")).filter(|range| !range.is_empty()).unwrap_or("*");
        let allows = |version: &semver::Version| Range::parse(range).is_ok_and(|range| range.allows(version));
        // A published chart is used as it was packed, even if a subchart's version is outside the declared range.
        let is_carried = |(known, version): &(String, Option<_>)| {
            known == name && (place.address.is_some() || version.as_ref().is_none_or(allows))
        };
        if repository.is_empty() || carried.iter().any(is_carried) || !added.insert((name.to_owned(), range.to_owned()))
        {
            continue;
        }
        let (below, root) = if let Some(path) = repository.strip_prefix("file://") {
            (place.clone(), join(folder, path))
        } else if ["https://", "http://", "oci://"].iter().any(|scheme| repository.starts_with(scheme)) {
            let locked = dependencies(&lock);
            let locked = locked.iter().filter(|it| text_of(it, "name") == name).map(|it| text_of(it, "version"));
            let version = locked
                .into_iter()
                .find(|version| parse_version(version).is_some_and(|version| allows(&version)))
                .unwrap_or(range);
            pass.open(
                &Remote::Chart { location: ChartLocation::new(repository, name), version: version.into() },
                place.follows,
                None,
            )?
        } else {
            let file = place.name(&join(folder, FILE));
            return Err(render_failed(format!(
                "{file}: the dependency {name} names its repository as `{repository}`; give its address instead"
            )));
        };
        let into = format!("{target}/charts/dependency-{}", added.len());
        staging.packed.push(into.clone());
        gather(pass, &below, &root, &into, staging)?;
    }
    Ok(())
}

/// Removes what `.helmignore` hides. Helm applies it only while it walks a folder, and never inside an archive. As
/// every chart is staged as a folder, helm must not see the file.
pub fn leave_out_ignored(staging: &mut StagingArea, is_archive: bool) -> Result<(), String> {
    let Some(rules) = staging.files.remove(&join(ROOT, ignore::FILE)).filter(|_| !is_archive) else { return Ok(()) };
    let (ignore, packed) = (Ignore::parse(&yaml::decode(&rules))?, &staging.packed);
    let is_packed =
        |path: &str| packed.iter().any(|folder| path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/')));
    staging.files.retain(|path, _| is_packed(path) || !ignore.hides(&path[ROOT.len() + 1..]));
    Ok(())
}
