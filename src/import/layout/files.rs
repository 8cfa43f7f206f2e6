//! The files of the new repository.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::{Value, json};
use trueup_core::manifest::{Digest, Json};
use trueup_core::spec::Vars;
use trueup_core::status::{list, one_line};

use super::text::spec_text;
use super::{each, factor, shared_values};
use crate::import::discovery::Discovery;
use crate::import::found::Lost;
use crate::import::naming::{self, App};
use crate::import::survey::{Files, Survey};
use crate::import::values::compact;
use crate::repository::Variables;

/// A layer must save this many entries to be worth a file.
const LEAST_SAVING: usize = 4;

#[derive(Serialize)]
pub struct Origin {
    pub name: String,
    pub cluster: String,
    pub from: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Imported {
    pub apps: Vec<Origin>,
    pub lost: BTreeSet<Lost>,
    /// What is the old tool itself.
    pub left_out: BTreeSet<String>,
    #[serde(skip)]
    pub files: Files,
    /// Of each app's whole spec, by `CLUSTER/NAME`.
    #[serde(skip)]
    pub digests: BTreeMap<String, Digest>,
}

/// Takes the keys that every app has out of them.
fn take_defaults(apps: &mut [App]) -> Value {
    let mut defaults = json!({});
    for key in ["adopt", "dialect", "onFailure", "drift"] {
        let value = apps
            .first()
            .map(|app| app.spec[key].clone())
            .filter(|value| apps.iter().all(|app| app.spec[key] == *value));
        for app in apps.iter_mut().filter(|_| value.is_some()) {
            app.spec.as_object_mut().map(|spec| spec.remove(key));
        }
        defaults[key] = value.unwrap_or_default();
    }
    compact(defaults)
}

fn heading(versions: &[&App], lost: &BTreeSet<Lost>) -> String {
    let from: BTreeSet<&String> = versions.iter().flat_map(|app| &app.from).collect();
    let gaps = lost.iter().filter(|lost| lost.changes_deployment && from.contains(&lost.object));
    let gaps = gaps.map(|lost| format!("NOT CARRIED OVER, {}: {}", lost.field, lost.message));
    [format!("From {}", list(from.iter()))]
        .into_iter()
        .chain(gaps)
        .map(|line| format!("# {}\n", one_line(&line, 300)))
        .collect()
}

/// Moves the overrides that several clusters have alike into layers, which those extend.
fn share_overrides(clusters: &mut BTreeMap<String, Value>) {
    let mut users = BTreeMap::<(String, String, String), (Value, Vec<String>)>::new();
    for (cluster, file) in clusters.iter() {
        for (app, keys) in file.members("/overrides") {
            // A list of sources must come before the edits to it.
            for (key, value) in keys.members("").filter(|_| !keys["sources"].is_array()) {
                let entry = users.entry((app.clone(), key.clone(), value.to_string()));
                entry.or_insert_with(|| (value.clone(), Vec::new())).1.push(cluster.clone());
            }
        }
    }
    let mut layers = BTreeMap::<Vec<String>, Vec<(String, String, Value)>>::new();
    users
        .into_iter()
        .for_each(|((app, key, _), (value, users))| layers.entry(users).or_default().push((app, key, value)));
    for (users, entries) in
        layers.into_iter().filter(|(users, entries)| (users.len() - 1) * entries.len() >= LEAST_SAVING)
    {
        let is_shared = |word: &&str| users.iter().all(|cluster| cluster.split('-').any(|other| other == *word));
        let stem = Some(users[0].split('-').filter(is_shared).collect::<Vec<_>>().join("-"))
            .filter(|it| !it.is_empty())
            .unwrap_or("shared".into());
        let mut names = [format!("_{stem}")].into_iter().chain((2..).map(|number| format!("_{stem}-{number}")));
        let (name, mut layer) = (names.find(|name| !clusters.contains_key(name)).unwrap_or_default(), json!({}));
        for (_, file) in clusters.iter_mut().filter(|(cluster, _)| users.contains(cluster)) {
            entries
                .iter()
                .for_each(|(app, key, _)| drop(file["overrides"][app].as_object_mut().map(|keys| keys.remove(key))));
            (file["overrides"], file["extends"]) =
                (compact(file["overrides"].take()), [file.list("/extends"), &[json!(name)]].concat().into());
        }
        entries.into_iter().for_each(|(app, key, value)| layer["overrides"][app][key] = value);
        clusters.insert(name, layer);
    }
}

fn files(mut apps: Vec<App>, clusters: BTreeSet<String>, lost: &BTreeSet<Lost>) -> Files {
    let (defaults, mut files) = (take_defaults(&mut apps), shared_values::hoist(&mut apps));
    files.insert("trueup.yaml".into(), spec_text(&compact(json!({"version": 1, "defaults": defaults}))));
    let mut by_name = BTreeMap::<&String, Vec<&App>>::new();
    apps.iter().for_each(|app| by_name.entry(&app.name).or_default().push(app));
    let roster = |cluster: String| {
        let (own, others): (Vec<_>, Vec<_>) =
            by_name.iter().partition(|(_, versions)| versions.iter().any(|app| app.cluster == cluster));
        let names: Vec<String> = match others.len() < own.len() {
            true => ["*".into()].into_iter().chain(others.iter().map(|(name, _)| format!("!{name}"))).collect(),
            false => own.iter().map(|(name, _)| name.to_string()).collect(),
        };
        (cluster, json!({"apps": names}))
    };
    let mut clusters: BTreeMap<String, Value> = clusters.into_iter().map(roster).collect();
    for (name, versions) in &by_name {
        let split = factor::spec(&versions.iter().map(|app| (&*app.cluster, Some(&app.spec))).collect::<Vec<_>>());
        files.insert(
            format!("apps/{name}.yaml"),
            heading(versions, lost) + &spec_text(&split.shared.unwrap_or_else(|| json!({}))),
        );
        for (app, own) in versions.iter().zip(split.own) {
            own.into_iter().for_each(|own| clusters.entry(app.cluster.clone()).or_default()["overrides"][name] = own);
        }
    }
    share_overrides(&mut clusters);
    for (name, mut file) in clusters {
        file.as_object_mut().into_iter().for_each(|file| file.retain(|_, value| *value != json!({})));
        files.insert(format!("clusters/{name}.yaml"), spec_text(&file));
    }
    files
}

/// Reads the result as trueup will. A value that the old tool took and trueup does not shows here.
fn refusals(survey: &Survey, files: &Files, apps: &[App]) -> Result<Vec<Lost>> {
    let (repository, mut lost) = (survey.repository(files)?, Vec::new());
    for apps in apps.chunk_by(|one, other| one.cluster == other.cluster) {
        let cluster = repository.cluster(Some(&apps[0].cluster))?;
        for app in apps {
            let Err(problem) =
                cluster.app(&app.name, &Variables::Offline(None), &Vars::for_cluster(&app.cluster).with_placeholders())
            else {
                continue;
            };
            let (object, file) = (app.from.last().cloned().unwrap_or_default(), format!("apps/{}.yaml", app.name));
            lost.push(Lost {
                object,
                field: "spec".into(),
                message: format!("its spec needs mending: {}", problem.message),
                file,
                changes_deployment: true,
            });
        }
    }
    Ok(lost)
}

pub fn lay_out(survey: &Survey, discoveries: Vec<Discovery>) -> Result<Imported> {
    let (mut apps, mut lost, mut left_out, mut clusters) = (Vec::new(), Vec::new(), BTreeSet::new(), BTreeSet::new());
    for discovery in discoveries {
        lost.extend(discovery.lost);
        left_out.extend(discovery.left_out);
        clusters.insert(discovery.cluster);
        apps.extend(naming::apps(discovery.units, &mut lost));
    }
    apps.sort_by(|one, other| (&one.cluster, &one.name).cmp(&(&other.cluster, &other.name)));
    if let Some([app, _]) =
        apps.windows(2).find(|pair| (&pair[0].cluster, &pair[0].name) == (&pair[1].cluster, &pair[1].name))
    {
        bail!("two of the inputs deploy an app {} to the cluster {}; import each by itself", app.name, app.cluster);
    }
    clusters.extend(apps.iter().map(|app| app.cluster.clone()));
    let mut lost: BTreeSet<Lost> = lost.into_iter().collect();
    let files = files(each::fold(survey, apps.clone()), clusters, &lost);
    lost.extend(refusals(survey, &files, &apps)?);
    let origin =
        |app: &App, from: &String| Origin { name: app.name.clone(), cluster: app.cluster.clone(), from: from.clone() };
    Ok(Imported {
        apps: apps.iter().flat_map(|app| app.from.iter().map(|from| origin(app, from))).collect(),
        digests: apps.iter().map(|app| (format!("{}/{}", app.cluster, app.name), Digest::of(&app.spec))).collect(),
        lost,
        left_out,
        files,
    })
}
