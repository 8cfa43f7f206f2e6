//! Gives containers the images that the lock pins.

use std::collections::BTreeSet;

use serde_json::Value;
use trueup_core::spec::{Image, Reference, Remote, Selector, WarningCode};

use crate::render::pass::Pass;
use crate::source::Outcome;

/// At any depth, as custom resources have pod templates in many places.
fn container_images<'a>(value: &'a mut Value, found: &mut Vec<&'a mut String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| container_images(item, found)),
        Value::Object(map) => {
            for (key, member) in map {
                if key != "containers" && key != "initContainers" {
                    container_images(member, found);
                    continue;
                }
                let containers = member.as_array_mut().into_iter().flatten();
                for image in containers.filter_map(|container| container.get_mut("image")) {
                    if let Value::String(text) = image {
                        found.push(text);
                    }
                }
            }
        }
        _ => {}
    }
}

/// The entries whose pins do not depend on what is rendered.
pub fn pin_selected(pass: &mut Pass) -> Outcome<()> {
    let selected = pass.spec.images.iter().filter_map(|entry| Some((entry, entry.remote()?)));
    selected
        .into_iter()
        .try_for_each(|(entry, remote)| pass.pin(&remote, false, entry.verify.as_ref(), entry.update).map(drop))
}

/// An adoption gets no digests, as those would restart its pods.
pub fn pin_containers(bodies: &mut [Value], pass: &mut Pass, is_adoption: bool) -> Outcome<()> {
    let (entries, mut images, mut used) = (&pass.spec.images, Vec::new(), BTreeSet::new());
    pin_selected(pass)?;
    bodies.iter_mut().filter(|_| !entries.is_empty()).for_each(|body| container_images(body, &mut images));
    for text in images {
        let image = Reference::parse(text);
        let covering = entries.iter().filter(|entry| entry.covers(&image));
        let Some(entry) = covering.max_by_key(|entry| (!entry.name.ends_with('*'), entry.name.len())) else { continue };
        used.insert(&entry.name);
        let remote = match (entry.remote(), image.tag.unwrap_or("latest")) {
            (Some(remote), _) => remote,
            (None, Image::UNPINNED) => continue,
            (None, _) if let Some(digest) = image.digest => {
                let written = Remote::Oci { reference: format!("{}@{digest}", image.full_name()) };
                entry
                    .verify
                    .iter()
                    .try_for_each(|signer| pass.pin(&written, false, Some(signer), entry.update).map(drop))?;
                continue;
            }
            (None, tag) => Remote::Image { name: image.full_name(), selector: Selector::Tag(tag.into()) },
        };
        let pin = pass.pin(&remote, false, entry.verify.as_ref(), entry.update)?;
        *text = match is_adoption {
            true if entry.selector.is_none() => continue,
            true => format!("{}:{}", image.name, pin.label()),
            false => format!("{}:{}@{}", image.name, pin.label(), pin.digest),
        };
    }
    // A pattern in `defaults` is for every app, and many have no container.
    for entry in entries.iter().filter(|entry| !used.contains(&entry.name) && entry.var.is_none() && entry.name != "*")
    {
        pass.warn(
            WarningCode::UnusedImage,
            format!("no container has the image {}, and its entry has no `var`", entry.name),
        );
    }
    Ok(())
}
