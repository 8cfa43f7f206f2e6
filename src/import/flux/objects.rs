//! Says what becomes of each of Flux's kinds.

use serde_json::json;
use trueup_core::manifest::Json;

use super::common::NAMESPACE;
use super::substitution::{Substitution, UNRESOLVED};
use super::{kustomization, release, sources};
use crate::import::found::Found;
use crate::import::reading::Reading;
use crate::import::survey::address_key;
use crate::import::values::below;
use crate::import::walk::Walk;

/// None if the object's other fields are of no interest.
pub fn read(walk: &mut Walk, it: &mut Reading) -> Option<()> {
    // Most fields are copied with their variables replaced.
    if ["Kustomization", "HelmRelease"].contains(&it.found.kind()) {
        let keeps_variables = |field: &String| {
            ["/values/", "/postRenderers/", "/postBuild/substitute/"].iter().any(|it| field.starts_with(it))
        };
        let fields = Substitution::above(walk, &it.found).unresolved(&it.found.written["spec"]);
        fields.iter().filter(|field| !keeps_variables(field)).for_each(|field| it.lose(field, UNRESOLVED));
    }
    match it.found.kind() {
        "Kustomization" => return kustomization::read(walk, it),
        "HelmRelease" => return release::read(walk, it),
        // Each is read with what uses it.
        "GitRepository" | "OCIRepository" | "HelmRepository" | "HelmChart" | "Bucket" | "ArtifactGenerator" => {}
        "FluxInstance" | "FluxReport" => walk.left_out.push(it.found.id()),
        "Alert" | "Provider" => it.note("", "notifications are set under `notify` in the daemon's configuration"),
        "Receiver" => it.note("", "point the forge's webhook at the daemon's /webhook instead"),
        // They are read once the apps that they are for have been.
        "ImageRepository" | "ImagePolicy" => {}
        "ImageUpdateAutomation" => {
            it.note("", "set `updates` in the daemon's configuration, and it moves the pins under `images`")
        }
        _ => it.lose("", "the import does not know this kind"),
    }
    None
}

/// Whether the source and the ConfigMaps that a Kustomization refers to have been found.
pub fn has_its_inputs(walk: &Walk, found: &Found) -> bool {
    let source = found.body.at("/spec/sourceRef");
    let maps = found.body.list("/spec/postBuild/substituteFrom").iter().filter(|it| it["kind"] == "ConfigMap");
    sources::is_known(walk, found, source)
        && maps.into_iter().all(|it| walk.objects.contains_key(&found.referred(it, "")))
}

/// Flux applies a cluster's folder by a Kustomization, which is usually in that folder itself.
pub fn begin_at_folder(walk: &mut Walk, folder: &str, objects: Vec<Found>) {
    let is_root =
        |it: &&Found| it.kind() == "Kustomization" && below(it.body.text("/spec/path"), "") == below(folder, "");
    let made_up = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization",
        "metadata": {"name": NAMESPACE, "namespace": NAMESPACE},
        "spec": {"path": folder, "prune": true, "sourceRef": {"kind": "GitRepository", "name": NAMESPACE}},
    });
    let root = objects.iter().find(is_root).cloned().unwrap_or_else(|| Found::new(made_up, folder.into(), None));
    let source = root.referred(root.body.at("/spec/sourceRef"), "");
    for own in objects.into_iter().filter(|it| it.id() == source) {
        walk.addresses.push(address_key(own.body.text("/spec/url")));
        walk.branches.insert(own.body.text("/spec/ref/branch").into());
        walk.add(own);
    }
    walk.add(root);
}
