//! Makes one cluster's apps of its units: joins them, names them, and says what each needs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use trueup_core::manifest::Json;
use trueup_core::spec::is_app_name;

use super::found::{Lost, Member, Unit};
use super::values::{compact, merged};

const LONGEST_NAME: usize = 60;

#[derive(Clone)]
pub struct App {
    pub name: String,
    pub cluster: String,
    /// The ids of the objects that it was made from.
    pub from: Vec<String>,
    pub spec: Value,
    /// The name of the object that made those.
    pub parent: String,
    pub member: Option<Member>,
}

/// A HelmRelease's keys with those of the Kustomization that applies it. None if one app cannot stand for both.
fn joined(release: &Value, kustomization: &Value) -> Option<Value> {
    let agrees = |key: &str| release[key] == kustomization[key];
    if release.has("/patches") || !["serviceAccount", "suspend"].into_iter().all(agrees) {
        return None;
    }
    let both = |key: &str| {
        let mut all = kustomization.list(key).to_vec();
        all.extend(release.list(key).iter().filter(|item| !kustomization.list(key).contains(item)).cloned());
        all
    };
    let lists = json!({"varsFrom": both("/varsFrom"), "health": both("/health"), "images": both("/images"), "sources": [release["sources"][0], kustomization["sources"][0]]});
    Some(compact(merged(merged(kustomization.clone(), release.clone()), lists)))
}

struct Units {
    all: Vec<Unit>,
    by_id: BTreeMap<String, usize>,
    /// For each unit, the one whose spec is its app's.
    hosts: Vec<usize>,
}

impl Units {
    fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        (0..self.all.len()).filter(move |index| self.all[*index].from.parent == Some(parent))
    }

    fn join_releases(&mut self) {
        for parent in 0..self.all.len() {
            let releases: Vec<usize> =
                self.children(parent).filter(|child| self.all[*child].from.kind() == "HelmRelease").collect();
            let ([release], Some(own)) = (&releases[..], &self.all[parent].spec) else { continue };
            if let Some(spec) = self.all[*release].spec.as_ref().and_then(|it| joined(it, own)) {
                (self.all[*release].spec, self.all[parent].spec, self.hosts[parent]) = (Some(spec), None, *release);
            }
        }
    }

    /// The units that stand for this one to whatever waits for it.
    fn became(&self, unit: usize, found: &mut BTreeSet<usize>) {
        if found.insert(unit) {
            self.all[unit]
                .awaits
                .iter()
                .filter_map(|id| self.by_id.get(id))
                .for_each(|other| self.became(*other, found));
        }
    }

    /// What a unit's parent waited for came before the unit too.
    fn needs(&self, index: usize, lost: &mut Vec<Lost>) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        for unit in std::iter::successors(Some(&self.all[index]), |unit| Some(&self.all[unit.from.parent?])) {
            for id in &unit.after {
                match self.by_id.get(id) {
                    Some(need) => self.became(*need, &mut found),
                    None => lost.push(order_lost(unit, format!("{id} is not in git, so nothing waits for it"))),
                }
            }
            let siblings = || unit.from.parent.into_iter().flat_map(|parent| self.children(parent));
            let before = siblings().filter_map(|it| self.all[it].wave).filter(|wave| Some(*wave) < unit.wave).max();
            found.extend(siblings().filter(|it| before.is_some() && self.all[*it].wave == before));
        }
        let is_app =
            |need: &usize| self.all[*need].spec.is_some() && self.all[*need].cluster == self.all[index].cluster;
        found.into_iter().map(|need| self.hosts[need]).filter(|need| *need != index).filter(is_app).collect()
    }
}

fn order_lost(unit: &Unit, message: String) -> Lost {
    Lost {
        object: unit.from.id(),
        field: "spec.dependsOn".into(),
        message,
        file: unit.from.file.clone(),
        changes_deployment: false,
    }
}

/// One ApplicationSet's app has one name on all clusters, which Argo CD could not give it.
fn own_name(unit: &Unit) -> String {
    let (name, cluster) = (unit.from.body.name(), unit.from.body.text("/spec/destination/name"));
    let without = |cluster: &str| {
        let at_an_end = name.strip_prefix(&format!("{cluster}-")).or_else(|| name.strip_suffix(&format!("-{cluster}")));
        let inside = || name.split_once(&format!("-{cluster}-")).map(|(start, end)| format!("{start}-{end}"));
        at_an_end.map(String::from).or_else(inside)
    };
    // Another repository's folder may be a chart, whose release is named after the app.
    let may_name_a_release =
        |it: &Value| (it.has("/git") || it.has("/oci")) && !it.has("/release") && !it.has("/kustomize");
    let may_rename =
        unit.from.member.is_some() && !unit.spec.iter().flat_map(|spec| spec.list("/sources")).any(may_name_a_release);
    let shared = [&unit.cluster, cluster, "in-cluster"].into_iter().filter(|_| may_rename).find_map(without);
    shared.unwrap_or(name.into())
}

/// Where names clash, a release keeps its own against a Kustomization.
fn names(units: &[(usize, &Unit)]) -> BTreeMap<usize, String> {
    let (mut taken, mut names) = (BTreeSet::new(), BTreeMap::new());
    let rank = |unit: &Unit| unit.from.kind() == "Kustomization";
    let own: Vec<String> = units.iter().map(|(_, unit)| own_name(unit)).collect();
    let mut order: Vec<usize> = (0..units.len()).collect();
    order.sort_by_key(|at| rank(units[*at].1));
    for at in order {
        let (index, unit) = units[at];
        let is_rival = |other: usize| {
            other != at
                && own[other] == own[at]
                && units[other].1.cluster == unit.cluster
                && rank(units[other].1) <= rank(unit)
        };
        let name = if (0..units.len()).any(is_rival) {
            format!("{}-{}", unit.from.namespace(), own[at])
        } else {
            own[at].clone()
        };
        let name: String =
            name.chars().map(|it| if it.is_ascii_alphanumeric() || it == '.' { it } else { '-' }).collect();
        let short = name.get(..LONGEST_NAME).unwrap_or(&name).trim_matches(['-', '.']).to_owned();
        let numbered = (1..).map(|number| {
            if number == 1 { short.clone() } else { format!("{short}-{number}").trim_start_matches('-').into() }
        });
        let free = [name]
            .into_iter()
            .chain(numbered)
            .find(|name| is_app_name(name) && taken.insert((&unit.cluster, name.clone())));
        names.extend(free.map(|name| (index, name)));
    }
    names
}

fn leads_to(needs: &BTreeMap<usize, BTreeSet<usize>>, from: usize, to: usize) -> bool {
    let (mut seen, mut queue) = (BTreeSet::from([from]), vec![from]);
    while let Some(unit) = queue.pop() {
        queue.extend(needs.get(&unit).into_iter().flatten().filter(|need| seen.insert(**need)));
    }
    seen.contains(&to)
}

/// A release is named after its app unless the spec says otherwise.
fn drop_default_release(spec: &mut Value, app: &str) {
    let Some(sources) = spec["sources"].as_array_mut() else { return };
    let is_only = sources.len() == 1;
    for source in sources.iter_mut().filter_map(Value::as_object_mut) {
        // Without `release`, only a `chart` is sure to be read as one.
        if source.get("release").is_some_and(|release| release == app) && (source.contains_key("chart") || is_only) {
            source.remove("release");
        }
    }
}

pub fn apps(all: Vec<Unit>, lost: &mut Vec<Lost>) -> Vec<App> {
    let by_id = all.iter().enumerate().map(|(index, unit)| (unit.from.id(), index)).collect();
    let mut units = Units { hosts: (0..all.len()).collect(), all, by_id };
    units.join_releases();
    let with_specs: Vec<(usize, &Unit)> =
        units.all.iter().enumerate().filter(|(_, unit)| unit.spec.is_some()).collect();
    let (names, mut needs) = (names(&with_specs), BTreeMap::new());
    for (index, unit) in &with_specs {
        let (cyclic, sound): (BTreeSet<usize>, _) =
            units.needs(*index, lost).into_iter().partition(|need| leads_to(&needs, *need, *index));
        lost.extend(cyclic.iter().map(|need| {
            order_lost(unit, format!("{} waits for it in turn, so it does not wait for that", names[need]))
        }));
        needs.insert(*index, sound);
    }
    let app = |(index, unit): &(usize, &Unit)| {
        let needs: BTreeSet<&String> = needs[index].iter().map(|need| &names[need]).collect();
        let (name, mut spec) = (names[index].clone(), compact(merged(unit.spec.clone()?, json!({"needs": needs}))));
        drop_default_release(&mut spec, &name);
        let from = (0..units.all.len())
            .filter(|other| units.hosts[*other] == *index)
            .map(|other| units.all[other].from.id())
            .collect();
        let parent = unit.from.parent.map(|parent| units.all[parent].from.body.name().to_owned()).unwrap_or_default();
        Some(App { name, cluster: unit.cluster.clone(), from, spec, parent, member: unit.from.member.clone() })
    };
    with_specs.iter().filter_map(app).collect()
}
