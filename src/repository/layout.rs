//! A repository's layout: its settings, clusters, apps and lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trueup_core::manifest::{Budget, Digest, Fault, Node, interned};
use trueup_core::spec::{
    AppName, ClusterFile, ClusterStack, IMPLICIT_CLUSTER, Layer, LayerKind, Lock, RepoSpec, read_document_within,
};
use trueup_core::status::{Problem, Reason};

use crate::source::{Checkout, Kind, Outcome, Tree, join, split};

/// A file's name and text.
type SpecFile = (Arc<str>, Arc<str>);

pub struct Repository {
    pub revision: String,
    pub tree: Tree,
    pub name: Option<String>,
    /// A damaged lock stops only the apps that need it.
    pub lock: Outcome<Lock>,
    /// Of its text.
    pub(super) lock_digest: Option<Digest>,
    /// The names in `apps/`, of apps and of generators.
    pub apps: Arc<BTreeSet<AppName>>,
    /// The specs that have `each`.
    pub(super) templates: BTreeMap<AppName, Layer>,
    pub(super) defaults: Layer,
    specs: Arc<BTreeMap<AppName, Outcome<SpecFile>>>,
    /// The specs that have `varsFrom`.
    reading_variables: BTreeSet<AppName>,
    /// The names in `apps/` that are links, so that a change anywhere may be theirs.
    linked: BTreeSet<AppName>,
    /// Files that look like an app's spec but have another extension, by app.
    misnamed: BTreeMap<String, String>,
    /// A faulty file stops only the clusters that use it.
    cluster_files: BTreeMap<String, Result<Arc<ClusterFile>, Fault>>,
}

/// Where one commit's files differ from another's.
#[derive(Default)]
pub struct Touched {
    pub(super) paths: BTreeSet<String>,
    /// The names in `apps/` that those paths may concern.
    pub(super) names: BTreeSet<AppName>,
}

pub(super) fn invalid(fault: Fault) -> Problem {
    Problem::from_fault(Reason::InvalidSpec, fault)
}

pub(super) fn yaml_stem(name: &str) -> Option<&str> {
    name.strip_suffix(".yaml").or(name.strip_suffix(".yml"))
}

/// The app that an entry of `apps/` is the spec or the folder of.
fn name_of(entry: &str) -> &str {
    yaml_stem(entry).unwrap_or(entry)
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

    /// The same, but only what differs from `earlier` is read of `apps/`.
    pub fn load_after(checkout: Checkout, earlier: &Self) -> Outcome<Arc<Self>> {
        let budget = Budget::default();
        let mut repository = Self::without_apps(checkout.clone(), &budget, Some(earlier))?;
        match repository.take_apps_from(earlier, &budget) {
            Some(()) => Ok(Arc::new(repository)),
            None => Self::load(checkout),
        }
    }

    /// `budget` is for all that the repository keeps in memory.
    pub(super) fn load_within(checkout: Checkout, budget: &Budget) -> Outcome<Arc<Self>> {
        let mut repository = Self::without_apps(checkout, budget, None)?;
        let (folder, _) = repository.tree.resolve("apps")?;
        for entry in repository.tree.names("apps")?.iter().filter(|name| !is_hidden(name)) {
            repository.add_entry(&folder, entry, budget);
        }
        Ok(Arc::new(repository))
    }

    fn without_apps(Checkout { revision, tree }: Checkout, budget: &Budget, earlier: Option<&Self>) -> Outcome<Self> {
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
        let lock_text = tree.kind(Lock::FILE)?.map(|_| tree.text(Lock::FILE)).transpose();
        let lock_digest = lock_text.as_ref().ok().map(Digest::of);
        let lock = match earlier.filter(|it| lock_digest.is_some() && it.lock_digest == lock_digest) {
            Some(earlier) => earlier.lock.clone(),
            None => lock_text.and_then(|text| text.map_or(Ok(Lock::default()), |it| Lock::parse(&it).map_err(invalid))),
        };
        let (apps, templates, specs, reading_variables, linked, misnamed) = Default::default();
        Ok(Self {
            revision,
            tree,
            name: spec.name,
            lock,
            lock_digest,
            apps,
            templates,
            defaults,
            specs,
            reading_variables,
            linked,
            misnamed,
            cluster_files,
        })
    }

    /// None if anything may differ.
    pub fn touched_since(&self, earlier: &Self) -> Option<Touched> {
        let paths = self.tree.changes_since(&earlier.tree)?;
        let folder =
            Some(self.tree.resolve("apps").ok()?).filter(|it| earlier.tree.resolve("apps").as_ref() == Ok(it))?.0;
        let (prefix, mut names) = (join(&folder, ""), &self.linked | &earlier.linked);
        // A spec that could not be read may have been so for want of a fetch.
        names.extend(earlier.specs.iter().filter(|(_, file)| file.is_err()).map(|(name, _)| name.clone()));
        for path in &paths {
            if prefix.starts_with(&format!("{path}/")) {
                return None;
            }
            let entry = path.strip_prefix(&prefix).and_then(|inside| inside.split('/').next());
            names.extend(
                entry.into_iter().flat_map(|it| [name_of(it)].into_iter().chain(misnamed_stem(it))).map(Into::into),
            );
        }
        Some(Touched { paths, names })
    }

    /// None if `apps/` must be read whole.
    fn take_apps_from(&mut self, earlier: &Self, budget: &Budget) -> Option<()> {
        let (Touched { paths, names }, (folder, _)) = (self.touched_since(earlier)?, self.tree.resolve("apps").ok()?);
        // Only a listing can tell which other spellings of such a file there are.
        let is_misnamed = |path: &String| split(path).0 == folder && misnamed_stem(path).is_some();
        if paths.iter().any(is_misnamed)
            || names.iter().any(|name| earlier.misnamed.contains_key(&**name) || misnamed_stem(name).is_some())
        {
            return None;
        }
        (self.apps, self.specs, self.misnamed) =
            (earlier.apps.clone(), earlier.specs.clone(), earlier.misnamed.clone());
        (self.templates, self.reading_variables) = (earlier.templates.clone(), earlier.reading_variables.clone());
        budget.spend(self.specs.values().flatten().map(|(_, text)| text.len()).sum()).ok()?;
        for name in names.iter().filter(|name| !is_hidden(name)) {
            let spellings = ["", ".yaml", ".yml"].map(|extension| format!("{name}{extension}"));
            let mut entries = Vec::new();
            for entry in spellings.iter().filter(|entry| name_of(entry) == &**name) {
                let kind = self.tree.entry_kind(&folder, entry).ok()?;
                entries.extend(kind.map(|_| entry));
            }
            self.remove_name(name, entries.iter().any(|entry| self.is_app(entry)));
            entries.into_iter().for_each(|entry| self.add_entry(&folder, entry, budget));
        }
        (!budget.is_exhausted()).then_some(())
    }

    /// What is shared with an earlier commit is copied only if it must change.
    fn remove_name(&mut self, name: &AppName, stays: bool) {
        if !stays && self.apps.contains(name) {
            Arc::make_mut(&mut self.apps).remove(name);
        }
        if self.specs.contains_key(name) {
            Arc::make_mut(&mut self.specs).remove(name);
        }
        self.templates.remove(name);
        self.reading_variables.remove(name);
    }

    /// A broken link still counts as an app, so that it is a fault and not a removal.
    fn is_app(&self, entry: &str) -> bool {
        yaml_stem(entry).is_some() || self.tree.kind(&join("apps", entry)) != Ok(Some(Kind::File))
    }

    /// Takes in one file or folder of `apps/`, which is `folder` once links are followed.
    fn add_entry(&mut self, folder: &str, entry: &str, budget: &Budget) {
        if self.tree.entry_kind(folder, entry) == Ok(Some(Kind::Link)) {
            self.linked.insert(name_of(entry).into());
        }
        let is_file = || self.tree.kind(&join("apps", entry)) == Ok(Some(Kind::File));
        if let Some(stem) = misnamed_stem(entry).filter(|_| is_file()) {
            // Other tools keep JSON files here, so one counts as a misnamed spec only if an app has its name.
            Arc::make_mut(&mut self.apps).extend((!entry.ends_with(".json")).then(|| AppName::from(stem)));
            self.misnamed.insert(stem.to_owned(), join("apps", entry));
            return;
        }
        if !self.is_app(entry) {
            return;
        }
        let name = interned(name_of(entry));
        if !self.apps.contains(&name) {
            Arc::make_mut(&mut self.apps).insert(name.clone());
        }
        let file = yaml_stem(entry).and_then(|_| spec_file(&self.tree, &join("apps", &name), budget).transpose());
        let may_be_template = file.clone().and_then(Result::ok).filter(|(_, text)| text.contains("each"));
        let layer = may_be_template.and_then(|file| spec_layer(file, budget).ok());
        self.templates.extend(layer.filter(|layer| layer.keys.has("each")).map(|layer| (name.clone(), layer)));
        if let Some(file) = file {
            self.reading_variables
                .extend(file.as_ref().is_ok_and(|(_, text)| text.contains("varsFrom")).then(|| name.clone()));
            Arc::make_mut(&mut self.specs).insert(name, file);
        }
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
        self.mentions("varsFrom") || self.defaults.text.contains("varsFrom") || !self.reading_variables.is_empty()
    }
}
