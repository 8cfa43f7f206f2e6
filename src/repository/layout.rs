//! A repository's layout: its settings, clusters, apps and lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trueup_core::manifest::{Budget, Fault, Node};
use trueup_core::spec::{
    AppName, ClusterFile, ClusterStack, IMPLICIT_CLUSTER, Layer, LayerKind, Lock, RepoSpec, read_document_within,
};
use trueup_core::status::{Problem, Reason};

use crate::source::{Checkout, Kind, Outcome, Tree, join};

/// A file's name and text.
type SpecFile = (Arc<str>, Arc<str>);

pub struct Repository {
    pub revision: String,
    pub tree: Tree,
    pub name: Option<String>,
    /// A damaged lock stops only the apps that need it.
    pub lock: Outcome<Lock>,
    /// The names in `apps/`, of apps and of generators.
    pub apps: BTreeSet<AppName>,
    /// The specs that have `each`.
    pub(super) templates: BTreeMap<AppName, Layer>,
    pub(super) defaults: Layer,
    specs: BTreeMap<AppName, Outcome<SpecFile>>,
    /// Files that look like an app's spec but have another extension, by app.
    misnamed: BTreeMap<String, String>,
    /// A faulty file stops only the clusters that use it.
    cluster_files: BTreeMap<String, Result<Arc<ClusterFile>, Fault>>,
}

pub(super) fn invalid(fault: Fault) -> Problem {
    Problem::from_fault(Reason::InvalidSpec, fault)
}

pub(super) fn yaml_stem(name: &str) -> Option<&str> {
    name.strip_suffix(".yaml").or(name.strip_suffix(".yml"))
}

fn misnamed_stem(name: &str) -> Option<&str> {
    let (stem, extension) = name.rsplit_once('.').filter(|_| yaml_stem(name).is_none())?;
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)).then_some(stem)
}

pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// The file `STEM.yaml` or `STEM.yml`.
fn spec_file(tree: &Tree, stem: &str, budget: &Budget) -> Outcome<Option<SpecFile>> {
    let [long, short] = ["yaml", "yml"].map(|extension| format!("{stem}.{extension}"));
    let file = match (tree.kind(&long)?, tree.kind(&short)?) {
        (Some(_), Some(_)) => {
            return Err(invalid(Fault::at(0, format!("{short} exists too; keep one of them")).in_file(&long)));
        }
        (Some(_), None) => long,
        (None, Some(_)) => short,
        (None, None) => return Ok(None),
    };
    let text = tree.text(&file)?;
    budget.spend(text.len()).map_err(|over| invalid(Fault::at(0, over.to_string()).in_file(&file)))?;
    Ok(Some((file.into(), text.into())))
}

fn spec_layer((file, text): SpecFile, budget: &Budget) -> Outcome<Layer> {
    let keys = read_document_within(&text, budget).map_err(|fault| invalid(fault.quoting(&file, &text)))?;
    Ok(Layer { kind: LayerKind::Spec, file, text, keys })
}

/// Every YAML file of `clusters/`, by its name without the extension.
fn cluster_files(tree: &Tree, budget: &Budget) -> Outcome<BTreeMap<String, Result<Arc<ClusterFile>, Fault>>> {
    let names = tree.names("clusters")?;
    let stems = names.iter().filter(|name| !name.starts_with('.')).filter_map(|name| yaml_stem(name));
    // Without this, the cluster `default` would run every app.
    let is_meant = |name: &&String| {
        !is_hidden(name)
            && (misnamed_stem(name).is_some() || tree.kind(&join("clusters", name)) == Ok(Some(Kind::Folder)))
    };
    if let Some(name) = names.iter().find(is_meant).filter(|_| stems.clone().all(is_hidden)) {
        let message = "this is not read as a cluster; each cluster is one file, clusters/NAME.yaml";
        return Err(invalid(Fault::at(0, message).in_file(&join("clusters", name))));
    }
    let parse = |stem: &str| {
        let found = spec_file(tree, &join("clusters", stem), budget).map_err(|it| Fault::at(0, it.message))?;
        let (file, text) = found.unwrap_or_default();
        ClusterFile::parse(file, text, budget).map(Arc::new)
    };
    Ok(stems.map(|stem| (stem.to_owned(), parse(stem))).collect())
}

impl Repository {
    pub fn load(checkout: Checkout) -> Outcome<Arc<Self>> {
        Self::load_within(checkout, &Budget::default())
    }

    /// `budget` is for all that the repository keeps in memory.
    pub(super) fn load_within(Checkout { revision, tree }: Checkout, budget: &Budget) -> Outcome<Arc<Self>> {
        let settings = spec_file(&tree, "trueup", budget)?;
        if settings.is_none() && tree.kind("apps")?.is_none() && tree.kind("clusters")?.is_none() {
            return Err(Problem::new(
                Reason::InvalidSpec,
                "this is not a trueup repository, as it has no apps/ folder and no trueup.yaml",
            )
            .with_hint("check the address and `--path`, or start one with `trueup init`"));
        }
        let (file, text) = settings.unwrap_or_else(|| ("trueup.yaml".into(), "".into()));
        let (spec, defaults) = RepoSpec::parse(&file, &text, budget).map_err(invalid)?;
        let cluster_files = cluster_files(&tree, budget)?;
        let lock = match tree.kind(Lock::FILE)? {
            Some(_) => tree.text(Lock::FILE).and_then(|text| Lock::parse(&text).map_err(invalid)),
            None => Ok(Lock::default()),
        };
        let (apps, templates, specs, misnamed) = Default::default();
        let mut repository =
            Self { revision, tree, name: spec.name, lock, apps, templates, defaults, specs, misnamed, cluster_files };
        for name in repository.tree.names("apps")?.iter().filter(|name| !is_hidden(name)) {
            repository.add_entry(name, budget);
        }
        Ok(Arc::new(repository))
    }

    /// Takes in one file or folder of `apps/`.
    fn add_entry(&mut self, entry: &str, budget: &Budget) {
        let is_file = || self.tree.kind(&join("apps", entry)) == Ok(Some(Kind::File));
        if let Some(stem) = misnamed_stem(entry).filter(|_| is_file()) {
            // Other tools keep JSON files here, so one counts as a misnamed spec only if an app has its name.
            self.apps.extend((!entry.ends_with(".json")).then(|| AppName::from(stem)));
            self.misnamed.insert(stem.to_owned(), join("apps", entry));
            return;
        }
        // A broken link still counts as an app, so that it is a fault and not a removal.
        let Some(name) = yaml_stem(entry).or_else(|| (!is_file()).then_some(entry)).map(AppName::from) else { return };
        self.apps.insert(name.clone());
        let file = yaml_stem(entry).and_then(|_| spec_file(&self.tree, &join("apps", &name), budget).transpose());
        let may_be_template = file.clone().and_then(Result::ok).filter(|(_, text)| text.contains("each"));
        let layer = may_be_template.and_then(|file| spec_layer(file, budget).ok());
        self.templates.extend(layer.filter(|layer| layer.keys.has("each")).map(|layer| (name.clone(), layer)));
        self.specs.extend(file.map(|file| (name, file)));
    }

    /// The spec `apps/NAME.yaml`. It has no keys and no file's name if the app is only a folder.
    pub(super) fn spec(&self, name: &str, budget: &Budget) -> Outcome<Layer> {
        let refuse = |file: &str, message: String| Err(invalid(Fault::at(0, message).in_file(file)));
        let Some(file) = self.specs.get(name) else {
            return match self.misnamed.get(name) {
                Some(other) => refuse(other, format!("this is not read as a spec; rename it apps/{name}.yaml")),
                None => Ok(Layer { kind: LayerKind::Spec, file: "".into(), text: "".into(), keys: Node::empty_map() }),
            };
        };
        let layer = spec_layer(file.clone()?, budget)?;
        if layer.keys.get("apiVersion").is_some() && layer.keys.get("kind").is_some() {
            return refuse(&layer.file, format!("this is a manifest, not an app's spec; move it into apps/{name}/"));
        }
        Ok(layer)
    }

    /// What [`Repository::spec`] would parse, unless it would refuse.
    pub(super) fn spec_text(&self, name: &str) -> Option<&str> {
        match self.specs.get(name) {
            Some(file) => file.as_ref().ok().map(|(_, text)| &**text),
            None => (!self.misnamed.contains_key(name)).then_some(""),
        }
    }

    pub fn cluster_names(&self) -> Vec<&str> {
        let names: Vec<&str> = self.cluster_files.keys().map(String::as_str).filter(|name| !is_hidden(name)).collect();
        if names.is_empty() { vec![IMPLICIT_CLUSTER] } else { names }
    }

    pub(super) fn stack(&self, cluster: &str) -> Outcome<ClusterStack> {
        ClusterStack::of(cluster, &self.cluster_files).map_err(invalid)
    }

    /// Whether any cluster's file has `text` in it.
    pub fn mentions(&self, text: &str) -> bool {
        self.cluster_files.values().flatten().any(|file| file.layer.text.contains(text))
    }

    /// Whether any app may take variables from a cluster.
    pub fn reads_variables(&self) -> bool {
        let mut texts = self.specs.values().flatten().map(|(_, text)| text).chain([&self.defaults.text]);
        self.mentions("varsFrom") || texts.any(|text| text.contains("varsFrom"))
    }
}
