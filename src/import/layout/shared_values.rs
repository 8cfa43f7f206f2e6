//! Moves the Helm values that many of a cluster's apps repeat into a file of their own.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use trueup_core::manifest::{Json, yaml};

use super::factor::{self, CLUSTER};
use crate::import::naming::App;
use crate::import::survey::Files;
use crate::import::values::{compact, merged};

const FEWEST_APPS: usize = 3;
/// In bytes of JSON. Less than this is easier to read where it is.
const SMALLEST: usize = 200;

fn values_of(app: &App) -> &Value {
    app.spec.at("/sources/0/values")
}

/// The top keys that the apps have, each with a value and the number of apps that have it so.
fn tally(apps: &[&mut App]) -> Vec<(String, Value, usize)> {
    let mut counts = BTreeMap::<(&String, String), (&Value, usize)>::new();
    for (key, value) in apps.iter().flat_map(|app| values_of(app).members("")) {
        counts.entry((key, value.to_string())).or_insert((value, 0)).1 += 1;
    }
    counts.into_iter().map(|((key, _), (value, count))| (key.clone(), value.clone(), count)).collect()
}

/// Takes the next group out of `apps`, with the values that it shares.
fn next_group<'a>(apps: &mut Vec<&'a mut App>) -> Option<(Vec<&'a mut App>, Value)> {
    let repeated = tally(apps).into_iter().filter(|(.., count)| *count >= FEWEST_APPS);
    let (key, value, _) = repeated.max_by_key(|(_, value, count)| count * count * value.to_string().len())?;
    let group: Vec<_> = apps.extract_if(.., |app| values_of(app).get(&key) == Some(&value)).collect();
    // An app that has another value must come to just that, once it is laid over the file's.
    let suits_all = |key: &str, value: &Value| {
        let suits = |own: &Value| merged(json!({key: value}), json!({key: own}))[key] == *own;
        group.iter().all(|app| values_of(app).get(key).is_some_and(suits))
    };
    let shared =
        tally(&group).into_iter().filter(|(key, value, count)| 2 * count > group.len() && suits_all(key, value));
    let shared = shared.map(|(key, value, _)| (key, value)).collect();
    Some((group, shared))
}

/// Gives the files, which are named after what made the apps.
pub fn hoist(apps: &mut [App]) -> Files {
    let mut groups = BTreeMap::<String, Vec<(Vec<&mut App>, Value)>>::new();
    for cluster in apps.chunk_by_mut(|one, other| one.cluster == other.cluster) {
        let (mut rest, mut names) =
            (cluster.iter_mut().filter(|app| !app.spec.has("/each")).collect(), BTreeSet::new());
        while let Some((group, shared)) = next_group(&mut rest) {
            let stem =
                Some(group[0].parent.replace('/', "-")).filter(|parent| !parent.is_empty()).unwrap_or("shared".into());
            let mut free = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
            if let Some(name) =
                (shared.to_string().len() >= SMALLEST).then(|| free.find(|name| names.insert(name.clone()))).flatten()
            {
                groups.entry(name).or_default().push((group, shared));
            }
        }
    }
    let mut files = Files::new();
    for (name, mut clusters) in groups {
        let names: Vec<String> = clusters.iter().map(|(group, _)| group[0].cluster.clone()).collect();
        let split = factor::values(
            &names.iter().zip(&clusters).map(|(name, (_, shared))| (&**name, Some(shared))).collect::<Vec<_>>(),
        );
        let mut paths = Vec::from_iter(split.shared.iter().map(|_| json!(format!("values/{name}.yaml"))));
        files.extend(split.shared.iter().map(|shared| (format!("values/{name}.yaml"), yaml::to_text(shared))));
        if split.own.iter().any(Option::is_some) {
            let path = format!("values/{name}-{CLUSTER}.yaml");
            files.extend(
                names
                    .iter()
                    .zip(&split.own)
                    .filter_map(|(cluster, own)| Some((path.replace(CLUSTER, cluster), yaml::to_text(own.as_ref()?)))),
            );
            paths.push(if split.own.contains(&None) { json!({"path": path, "optional": true}) } else { path.into() });
        }
        for (app, shared) in clusters.iter_mut().flat_map(|(group, shared)| group.iter_mut().map(|app| (app, &*shared)))
        {
            let source = &mut app.spec["sources"][0];
            source["values"]
                .as_object_mut()
                .into_iter()
                .for_each(|values| values.retain(|key, value| shared.get(key) != Some(value)));
            source["valuesFiles"] = [source.list("/valuesFiles"), &paths].concat().into();
            *source = compact(source.take());
        }
    }
    files
}
