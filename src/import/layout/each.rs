//! Writes an ApplicationSet's apps as one generator, where trueup then makes exactly the same apps of it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use trueup_core::manifest::{Digest, Json, yaml};
use trueup_core::spec::{Settings, Vars, is_app_name};

use crate::import::found::Member;
use crate::import::naming::App;
use crate::import::survey::{Files, Survey};
use crate::import::values::{map_strings, merged};
use crate::repository::Variables;

const MOST_TRIES: usize = 5;

/// What trueup makes of these specs: each app's name, and a digest of all that decides what it deploys.
fn outcome(survey: &Survey, specs: Files) -> Option<BTreeMap<String, Digest>> {
    let cluster = survey.repository(&specs).ok()?.cluster(None).ok()?;
    let digest = |name: &str| {
        let spec = cluster.app(name, &Variables::Offline(None), &Vars::for_cluster(&cluster.name)).ok()?;
        let mut sources = spec.sources;
        sources.iter_mut().for_each(|source| _ = source.chart.release.get_or_insert(name.into()));
        Some((name.into(), Digest::of(&(sources, spec.patches, Settings { generated: None, ..spec.settings }))))
    };
    cluster.apps.iter().map(|name| digest(name)).collect()
}

/// The app's spec, with a variable wherever it has one of these values as a whole word.
fn template(app: &App, keys: &BTreeMap<&String, &String>) -> Value {
    let mut keys: Vec<_> = keys.iter().filter(|(_, value)| !value.is_empty()).collect();
    keys.sort_by_key(|(key, value)| (std::cmp::Reverse(value.len()), **key != "name"));
    let is_word = |letter: Option<char>| letter.is_some_and(char::is_alphanumeric);
    let mut with_variables = |text: &str| {
        let (mut done, mut rest) = (String::new(), text);
        while let Some(letter) = rest.chars().next() {
            let stands_here = |value: &str| {
                !is_word(done.chars().last()) && rest.strip_prefix(value).is_some_and(|it| !is_word(it.chars().next()))
            };
            let (new, length) = match keys.iter().find(|(_, value)| stands_here(value)) {
                Some((key, value)) => (format!("${{each.{key}}}"), value.len()),
                None => (letter.to_string(), letter.len_utf8()),
            };
            (done, rest) = (done + &new, &rest[length..]);
        }
        done.into()
    };
    map_strings(&merged(app.spec.clone(), json!({"name": app.name})), &mut with_variables)
}

fn generator(survey: &Survey, set: &str, apps: &[(&App, &Member)]) -> Option<Value> {
    let file = |name: &str, spec: &Value| (format!("apps/{name}.yaml"), yaml::json(spec));
    let wanted = outcome(survey, apps.iter().map(|(app, _)| file(&app.name, &app.spec)).collect())?;
    let differs = |key: &String, value: &String| apps.iter().any(|(_, other)| other.keys.get(key) != Some(value));
    let candidate = |(app, member): &(&App, &Member), each: &Value| {
        let is_usable = |key: &String| apps.iter().all(|(_, other)| other.keys.contains_key(key));
        let mut spec =
            template(app, &member.keys.iter().filter(|(key, value)| differs(key, value) && is_usable(key)).collect());
        let text = spec.to_string();
        let entry = |(app, member): &(&App, &Member)| {
            let used = member.keys.iter().filter(|(key, _)| text.contains(&format!("${{each.{key}}}")));
            merged(json!({"name": app.name}), used.map(|(key, value)| (key.clone(), json!(value))).collect())
        };
        spec["each"] =
            if each.has("/list") { json!({"list": apps.iter().map(entry).collect::<Vec<_>>()}) } else { each.clone() };
        Some(spec).filter(|spec| outcome(survey, [file(set, spec)].into()).as_ref() == Some(&wanted))
    };
    apps.iter().take(MOST_TRIES).filter(|(_, member)| !member.each.is_null()).find_map(|it| candidate(it, &it.1.each))
}

/// Gives the apps with a generator in place of each set that fits one, on every cluster that the set has apps on.
pub fn fold(survey: &Survey, mut apps: Vec<App>) -> Vec<App> {
    let sets: BTreeSet<String> = apps.iter().filter_map(|app| Some(app.member.as_ref()?.set.clone())).collect();
    for set in sets.into_iter().filter(|set| is_app_name(set)) {
        let is_member = |app: &App| app.member.as_ref().is_some_and(|member| member.set == set);
        let members: Vec<(&App, &Member)> =
            apps.iter().filter(|app| is_member(app)).filter_map(|app| Some((app, app.member.as_ref()?))).collect();
        let fold_one = |members: &[(&App, &Member)]| {
            let spec = (members.len() > 1).then(|| generator(survey, &set, members))??;
            Some(App {
                name: set.clone(),
                spec,
                from: vec![format!("the ApplicationSet {set}")],
                member: None,
                ..members[0].0.clone()
            })
        };
        let generators: Option<Vec<App>> =
            members.chunk_by(|one, other| one.0.cluster == other.0.cluster).map(fold_one).collect();
        // No override can change these two.
        let is_uniform =
            |all: &Vec<App>| all.iter().all(|it| ["each", "name"].iter().all(|key| it.spec[key] == all[0].spec[key]));
        if let Some(generators) = generators.filter(is_uniform).filter(|_| apps.iter().all(|app| app.name != set)) {
            apps.retain(|app| !is_member(app));
            apps.extend(generators);
            apps.sort_by(|one, other| (&one.cluster, &one.name).cmp(&(&other.cluster, &other.name)));
        }
    }
    apps
}
