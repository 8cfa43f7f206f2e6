//! What is known of one cluster while its objects are followed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::{Value, json};
use trueup_core::manifest::{Json, set_pointer};
use trueup_core::status::Problem;

use super::found::{Found, Lost, Unit, is_argos, is_fluxs};
use super::reading::Reading;
use super::survey::{Survey, address_key};

/// Text that a file must hold if it is to give any of the old tool's objects.
const SIGNS: [&[&str]; 3] = [&[".fluxcd.io/v"], &["fluxcd.controlplane.io/v"], &["argoproj.io/v1alpha1", "kind: App"]];

/// The local sources of a unit, as the old tool builds them.
#[derive(Clone)]
pub struct Build {
    /// A spec with no variables and no `exclude`.
    pub spec: Value,
    /// For objects that name none.
    pub namespace: String,
    pub files: Vec<String>,
    pub unit: Option<usize>,
    /// Why not all of its files could be found.
    pub problem: Option<Problem>,
}

pub struct Walk<'a> {
    pub survey: &'a Survey,
    pub cluster: String,
    /// By id.
    pub objects: BTreeMap<String, Found>,
    /// The old tool's objects that have not been read.
    pub queue: VecDeque<Found>,
    pub units: Vec<Unit>,
    pub lost: Vec<Lost>,
    /// The ids of what is the old tool itself.
    pub left_out: Vec<String>,
    /// The addresses and the branches that mean this repository as it is checked out.
    pub addresses: Vec<String>,
    pub branches: BTreeSet<String>,
    /// The builds that can give none of the old tool's objects. One is made only if an object is looked for in it.
    unbuilt: Vec<Build>,
}

impl<'a> Walk<'a> {
    pub fn new(survey: &'a Survey, cluster: &str) -> Self {
        let (objects, queue, units, lost, left_out, branches, unbuilt) = Default::default();
        let addresses = survey.addresses.clone();
        Self { survey, cluster: cluster.into(), objects, queue, units, lost, left_out, addresses, branches, unbuilt }
    }

    pub fn is_own(&self, address: &str, branch: Option<&str>) -> bool {
        let is_checked_out = |branch: &str| self.branches.contains(branch) || self.survey.is_checked_out(branch);
        self.addresses.contains(&address_key(address))
            && branch.map(|it| it.trim_start_matches("refs/heads/")).is_none_or(is_checked_out)
    }

    /// Gives the unit's index. Its children name it as their parent.
    pub fn add_unit(&mut self, from: &Found) -> usize {
        let cluster = from.parent.map_or(&self.cluster, |parent| &self.units[parent].cluster).clone();
        self.units.push(Unit { from: from.clone(), cluster, ..Unit::default() });
        self.units.len() - 1
    }

    pub fn add(&mut self, found: Found) {
        if is_fluxs(&found.body) || is_argos(&found.body) {
            self.queue.push_back(found.clone());
        }
        self.objects.insert(found.id(), found);
    }

    pub fn plan(&self, sources: Value, dialect: &str, namespace: &str, unit: Option<usize>) -> Build {
        let spec = json!({"sources": sources, "dialect": dialect, "namespace": namespace});
        let (files, problem) = self.survey.files(&spec);
        Build { spec, namespace: namespace.into(), files, unit, problem }
    }

    fn mentions(&self, file: &str, words: &[&str]) -> bool {
        let text = self.survey.text(file);
        words.iter().all(|word| text.contains(word))
    }

    /// None if it cannot be built, which is reported at `pointer`, or cannot give any of the old tool's objects.
    pub fn build_if_parent(&mut self, build: &Build, it: &mut Reading, pointer: &str) -> Option<Vec<Found>> {
        let may_be_parent = build.files.iter().any(|file| SIGNS.iter().any(|words| self.mentions(file, words)));
        if !may_be_parent && build.problem.is_none() {
            self.unbuilt.push(build.clone());
            return None;
        }
        let built = self.build(build);
        if let Some(problem) = built.as_ref().err().or(build.problem.as_ref()) {
            let consequence = if built.is_ok() { "" } else { ", so what it leads to is not imported" };
            let cause =
                [&problem.message].into_iter().chain(problem.evidence.last()).map(|it| it.trim()).collect::<Vec<_>>();
            it.lose(pointer, format!("it does not render{consequence}: {}", cause.join(": ")));
        }
        built.ok()
    }

    pub fn build(&self, build: &Build) -> Result<Vec<Found>, Problem> {
        let found = |object: &Value| {
            let mut body = object.clone();
            if body.text("/metadata/namespace").is_empty() {
                set_pointer(&mut body, "/metadata/namespace", build.namespace.as_str().into());
            }
            let file = (is_fluxs(&body) || is_argos(&body)).then(|| self.file_of(&body, build));
            Found::new(body, file.unwrap_or_default(), build.unit)
        };
        Ok(self.survey.objects(&build.spec)?.iter().map(found).collect())
    }

    /// A build does not say where an object came from, so this is the likeliest file.
    fn file_of(&self, object: &Value, build: &Build) -> String {
        let (kind, name) = (format!("kind: {}", object.text("/kind")), format!("name: {}", object.name()));
        let is_candidate = |file: &&String| {
            self.survey.text(file).lines().any(|line| line.trim_end() == kind) && !file.ends_with("/kustomization.yaml")
        };
        let named = build.files.iter().filter(is_candidate).find(|file| self.mentions(file, &[&name]));
        let file = named.or_else(|| build.files.iter().find(is_candidate)).or(build.files.first());
        file.cloned().unwrap_or_default()
    }

    /// An object that git has for this cluster.
    pub fn find(&mut self, id: &str) -> Option<Found> {
        let name = id.rsplit('/').next()?;
        while !self.objects.contains_key(id) {
            let may_have_it = |build: &Build| build.files.iter().any(|file| self.mentions(file, &[name]));
            let build = self.unbuilt.remove(self.unbuilt.iter().position(may_have_it)?);
            self.build(&build).into_iter().flatten().for_each(|found| drop(self.objects.insert(found.id(), found)));
        }
        self.objects.get(id).cloned()
    }
}
