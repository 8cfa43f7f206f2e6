use std::io::Read;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use trueup_core::health::{StatusHint, judge};
use trueup_core::manifest::{Fault, GroupKind, Json, ObjectId, yaml};
use trueup_core::spec::{Settings, Vars};
use trueup_core::status::one_line;

use crate::cli::Ending;
use crate::cli::arguments::{Apps, Global, Repo};
use crate::cli::context::read_text;
use crate::cli::output::print;
use crate::repository::Variables;

fn objects_in(text: &str) -> Result<Vec<Value>, Fault> {
    let mut objects = Vec::new();
    for document in yaml::parse(text)?.documents {
        let (line, object) = (document.line, document.into_json()?);
        match object.text("/kind") {
            "" => return Err(Fault::at(line, "this is not a Kubernetes object, as it has no `kind`")),
            kind if kind.ends_with("List") && object["items"].is_array() => {
                objects.extend(object.list("/items").iter().cloned())
            }
            _ => objects.push(object),
        }
    }
    Ok(objects)
}

fn settings_of(global: &Global, app: String) -> Result<Settings> {
    let opened = global.open(&Repo::default())?;
    let cluster = opened.cluster(global)?;
    Apps { names: vec![app.clone()] }.among(cluster.apps.iter())?;
    Ok(cluster.app(&app, &Variables::Offline(None), &Vars::for_cluster(&cluster.name).with_placeholders())?.settings)
}

pub fn health(global: &Global, file: &Path, app: Option<String>) -> Result<Ending> {
    let settings = app.map(|app| settings_of(global, app)).transpose()?.unwrap_or_default();
    let text = if file == Path::new("-") {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes)?;
        yaml::decode(&bytes).into()
    } else {
        read_text(file)?
    };
    let objects = objects_in(&text).map_err(|fault| fault.in_file(&file.display().to_string()))?;
    let mut is_well = true;
    for object in &objects {
        // A CRD beside its objects says whether a missing status is worth waiting for.
        let defines_it = |crd: &&Value| {
            GroupKind::new(crd.text("/spec/group"), crd.text("/spec/names/kind")) == GroupKind::of(object)
        };
        let version = object.text("/apiVersion").rsplit('/').next().unwrap_or_default();
        let hint = objects.iter().find(defines_it).map(|crd| StatusHint::from_crd(crd, version)).unwrap_or_default();
        let (id, verdict) = (ObjectId::of(object), judge(object, settings.health_rule(&GroupKind::of(object)), hint));
        is_well &= !verdict.holds_app_back();
        let line = match global.is_json() {
            true => json!({"object": id.to_string(), "health": verdict.health, "message": verdict.message}).to_string(),
            false => {
                one_line(&format!("{:<12} {}  {}", format!("{:?}", verdict.health), id.spoken(), verdict.message), 1000)
            }
        };
        print(&(line + "\n"))?;
    }
    Ok(Ending::of(is_well))
}
