//! Says what becomes of each of Argo CD's kinds.

use serde_json::{Value, json};
use trueup_core::manifest::{Json, set_pointer};

use super::application;
use super::generators::{Generators, Item};
use super::template::Engine;
use crate::import::found::{Found, Member};
use crate::import::reading::Reading;
use crate::import::values::{is_empty, parse_values};
use crate::import::walk::Walk;

pub const NAMESPACE: &str = "argocd";

/// In an export, an Application that git makes too comes beside its maker.
pub fn is_made_by_another(found: &Found) -> bool {
    let body = &found.body;
    found.parent.is_none()
        && (body.has("/metadata/ownerReferences")
            || !body.annotation("argocd.argoproj.io/tracking-id").is_empty()
            || !body.label("app.kubernetes.io/instance").is_empty())
}

/// None if the object's other fields are of no interest.
pub fn read(walk: &mut Walk, it: &mut Reading) -> Option<()> {
    match it.found.kind() {
        "Application" => application::read(walk, it),
        "ApplicationSet" => expand(walk, it),
        // Projects are read once all their Applications have been.
        _ => None,
    }
}

/// An export writes out a generator's empty template, which must replace nothing.
fn overlay(template: &mut Value, more: &Value) {
    match more {
        Value::Object(map) if template.is_object() => {
            map.iter().filter(|(_, value)| !is_empty(value)).for_each(|(key, value)| overlay(&mut template[key], value))
        }
        _ if is_empty(more) => {}
        _ => *template = more.clone(),
    }
}

fn applications(walk: &mut Walk, it: &Reading, generator: &Value) -> Result<Vec<Found>, String> {
    let engine = Engine { survey: walk.survey, is_go: *it.peek("/goTemplate") == true };
    let items: Vec<Item> = Generators { walk, engine }.items(generator, 0)?;
    let mut template = it.peek("/template").clone();
    generator.members("").for_each(|(_, keys)| overlay(&mut template, &keys["template"]));
    let parameters: Vec<&Value> = items.iter().map(|item| &item.parameters).collect();
    let rendered = engine.render(&json!([template, it.peek("/templatePatch")]), &parameters)?;
    let application = |(item, mut rendered): (&Item, Value)| {
        let mut body = rendered[0].take();
        json_patch::merge(
            &mut body,
            &parse_values(rendered.text("/1")).map_err(|why| format!("its templatePatch gives no map: {why}"))?,
        );
        json_patch::merge(&mut body, &json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}));
        set_pointer(&mut body, "/metadata/namespace", it.found.namespace().into());
        let member = Member { set: it.found.body.name().into(), each: item.each.clone(), keys: item.keys.clone() };
        Ok(Found { member: Some(member), ..Found::new(body, it.found.file.clone(), it.found.parent) })
    };
    items.iter().zip(rendered).map(application).collect()
}

/// Makes the Applications that the set makes now.
fn expand(walk: &mut Walk, it: &mut Reading) -> Option<()> {
    it.pass_over("", "goTemplate goTemplateOptions template templatePatch applyNestedSelectors");
    it.pass_over("", "syncPolicy preservedFields ignoreApplicationDifferences");
    if it.take("/strategy")["type"] == "RollingSync" {
        it.note("/strategy", "order the apps by `needs`, or the clusters by `gates.after`");
    }
    for (index, generator) in it.list("/generators").iter().enumerate() {
        match applications(walk, it, generator) {
            Ok(all) => all.into_iter().for_each(|found| walk.add(found)),
            Err(why) => it.lose(&format!("/generators/{index}"), why),
        }
    }
    Some(())
}
