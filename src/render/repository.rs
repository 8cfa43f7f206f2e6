//! A repository's layout: its settings, clusters, apps and lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trueup_core::manifest::{Fault, Node, ObjectId};
use trueup_core::spec::{
    AppName, AppSpec, ClusterSpec, IMPLICIT_CLUSTER, Layer, Lock, RepoSpec, Source, Var, Vars, is_dns_label,
    read_document, read_file, unknown_name,
};
use trueup_core::status::{Problem, Reason};

use crate::source::{Checkout, Kind, Outcome, Tree, join};

pub struct Repository {
    pub revision: String,
    pub tree: Tree,
    pub name: Option<String>,
    /// A damaged lock stops only the apps that need it.
    pub lock: Outcome<Lock>,
    pub apps: BTreeSet<AppName>,
    /// Files that look like an app's spec but have another extension, by app.
    misnamed: BTreeMap<String, String>,
    /// Each cluster's file.
    clusters: BTreeMap<String, String>,
    defaults: Layer,
}

/// A repository as one cluster sees it.
pub struct Cluster {
    pub repository: Arc<Repository>,
    pub name: String,
    pub apps: BTreeSet<AppName>,
    pub spec: ClusterSpec,
    file: Layer,
}

fn invalid(fault: Fault) -> Problem {
    Problem::from_fault(Reason::InvalidSpec, fault)
}

fn yaml_stem(name: &str) -> Option<&str> {
    name.strip_suffix(".yaml").or(name.strip_suffix(".yml"))
}

fn misnamed_stem(name: &str) -> Option<&str> {
    let (stem, extension) = name.rsplit_once('.').filter(|_| yaml_stem(name).is_none())?;
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)).then_some(stem)
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// The file `STEM.yaml` or `STEM.yml`, and its text.
fn spec_file(tree: &Tree, stem: &str) -> Outcome<Option<(String, String)>> {
    let [long, short] = ["yaml", "yml"].map(|extension| format!("{stem}.{extension}"));
    match (tree.kind(&long)?, tree.kind(&short)?) {
        (Some(_), Some(_)) => {
            Err(invalid(Fault::at(0, format!("{short} exists too; keep one of them")).in_file(&long)))
        }
        (Some(_), None) => Ok(Some((long.clone(), tree.text(&long)?))),
        (None, Some(_)) => Ok(Some((short.clone(), tree.text(&short)?))),
        (None, None) => Ok(None),
    }
}

impl Repository {
    pub fn load(Checkout { revision, tree }: Checkout) -> Outcome<Arc<Self>> {
        let settings = spec_file(&tree, "trueup")?;
        if settings.is_none() && tree.kind("apps")?.is_none() && tree.kind("clusters")?.is_none() {
            return Err(Problem::new(
                Reason::InvalidSpec,
                "this is not a trueup repository, as it has no apps/ folder and no trueup.yaml",
            )
            .with_hint("check the address and `--path`, or start one with `trueup init`"));
        }
        let (file, text) = settings.unwrap_or_else(|| ("trueup.yaml".into(), String::new()));
        let (spec, defaults) = RepoSpec::parse(&file, &text).map_err(invalid)?;
        let (mut apps, mut misnamed) = (BTreeSet::new(), BTreeMap::new());
        for name in tree.names("apps")?.iter().filter(|name| !is_hidden(name)) {
            if let Some(stem) = misnamed_stem(name).filter(|_| tree.kind(&join("apps", name)) == Ok(Some(Kind::File))) {
                // Other tools keep JSON files here, so one counts as a misnamed spec only if an app has its name.
                apps.extend((!name.ends_with(".json")).then(|| AppName::from(stem)));
                misnamed.insert(stem.to_owned(), join("apps", name));
            }
            // A broken link still counts as an app, so that it is a fault and not a removal.
            let is_folder = || tree.kind(&join("apps", name)) != Ok(Some(Kind::File));
            apps.extend(yaml_stem(name).or_else(|| is_folder().then_some(name)).map(AppName::from));
        }
        let files = tree.names("clusters")?;
        let stems = files.iter().filter(|name| !is_hidden(name)).filter_map(|name| yaml_stem(name));
        let clusters: BTreeMap<_, _> = stems.map(|stem| (stem.to_owned(), join("clusters", stem))).collect();
        // Without this, the cluster `default` would run every app.
        let is_meant = |name: &&String| {
            !is_hidden(name)
                && (misnamed_stem(name).is_some() || tree.kind(&join("clusters", name)) == Ok(Some(Kind::Folder)))
        };
        if let Some(name) = files.iter().filter(|_| clusters.is_empty()).find(is_meant) {
            let message = "this is not read as a cluster; each cluster is one file, clusters/NAME.yaml";
            return Err(invalid(Fault::at(0, message).in_file(&join("clusters", name))));
        }
        let lock = match tree.kind(Lock::FILE)? {
            Some(_) => tree.text(Lock::FILE).and_then(|text| Lock::parse(&text).map_err(invalid)),
            None => Ok(Lock::default()),
        };
        Ok(Arc::new(Self { revision, tree, name: spec.name, lock, apps, misnamed, clusters, defaults }))
    }

    pub fn cluster_names(&self) -> Vec<&str> {
        if self.clusters.is_empty() {
            vec![IMPLICIT_CLUSTER]
        } else {
            self.clusters.keys().map(String::as_str).collect()
        }
    }

    /// Whether any cluster's file has `text` in it.
    pub(super) fn mentions(&self, text: &str) -> bool {
        let mut files = self.clusters.values().filter_map(|stem| spec_file(&self.tree, stem).ok()?);
        files.any(|(_, content)| content.contains(text))
    }

    /// The cluster that `cluster` takes its commits after. An invalid file gives None, so that it affects no other
    /// cluster.
    fn after(&self, cluster: &str) -> Option<String> {
        let (file, text) = spec_file(&self.tree, self.clusters.get(cluster)?).ok()??;
        read_file::<ClusterSpec>(&file, &text).ok()?.after
    }

    pub fn cluster(self: &Arc<Self>, name: Option<&str>) -> Outcome<Cluster> {
        let names = self.cluster_names();
        let refuse = |message: String| Err(Problem::new(Reason::InvalidSpec, message));
        let name = match (name, &names[..]) {
            (Some(name), _) if names.contains(&name) => name,
            (Some(name), _) => return refuse(unknown_name("cluster", name, names.iter().copied())),
            (None, [only]) => only,
            (None, _) => {
                return refuse(format!(
                    "the repository has several clusters; choose with --cluster: {}",
                    names.join(", ")
                ));
            }
        };
        let found = self.clusters.get(name).map_or(Ok(None), |stem| spec_file(&self.tree, stem))?;
        let (file, text) = found.unwrap_or_default();
        let spec: ClusterSpec = read_file(&file, &text).map_err(invalid)?;
        let file = Layer { file: file.into(), text: text.into(), keys: Node::empty_map() };
        let apps = spec.select(&self.apps).map_err(|fault| invalid(file.locate(fault)))?;
        if let Some(other) = spec.after.as_deref().filter(|other| *other == name || !names.contains(other)) {
            let others = names.iter().copied().filter(|known| *known != name);
            return Err(invalid(
                file.locate(Fault::at(0, format!("in `after`: {}", unknown_name("other cluster", other, others)))),
            ));
        }
        if std::iter::successors(spec.after.clone(), |it| self.after(it)).take(names.len()).any(|it| it == name) {
            let message = "its `after` leads back to it, so no commit could go first; remove one";
            return Err(invalid(file.locate(Fault::at(0, message))));
        }
        Ok(Cluster { repository: self.clone(), name: name.into(), apps, spec, file })
    }
}

impl Cluster {
    /// The variables that every app here starts with. `read` gives the keys of a `varsFrom` entry, or why it cannot.
    pub fn vars(&self, mut read: impl FnMut(&ObjectId, &mut Vars)) -> Outcome<Vars> {
        let mut vars = Vars::for_cluster(&self.name);
        self.repository.defaults.push_vars(&mut vars).map_err(invalid)?;
        self.spec.vars_from.iter().for_each(|from| read(&from.0, &mut vars));
        Ok(vars)
    }

    /// The variables for rendering without a cluster. `file` is a map that replaces every `varsFrom`.
    pub fn offline_vars(&self, file: Option<&Node>) -> Outcome<Vars> {
        let is_secret = self.spec.vars_from.iter().any(|from| from.0.is("Secret"));
        let mut vars = self.vars(|id, vars| {
            vars.push_unreadable(&format!("{} is in the cluster; give a stand-in with --var-file", id.spoken()))
        })?;
        if let Some(file) = file {
            vars = self.vars(|_, _| {})?;
            let var = |(name, value): &(Node, Node)| {
                Some((name.as_text()?.to_owned(), Var { value: value.clone(), is_secret }))
            };
            vars.push(file.entries().iter().filter_map(var).collect());
        }
        Ok(vars)
    }

    pub fn app(&self, name: &str, vars: &Vars) -> Outcome<AppSpec> {
        let (repository, folder, mut vars) = (&self.repository, join("apps", name), vars.fork());
        if name.len() > 63 || !name.split(['.', '_']).all(|part| is_dns_label(&part.to_ascii_lowercase())) {
            let message = "an app's name takes at most 63 letters, digits, `-`, `_` and `.`; rename it, or start it with `_` if it is no app";
            return Err(invalid(Fault::at(0, message).in_file(&folder)));
        }
        let (file, text) = spec_file(&repository.tree, &folder)?.unwrap_or_default();
        if let Some(other) = repository.misnamed.get(name).filter(|_| file.is_empty()) {
            return Err(invalid(
                Fault::at(0, format!("this is not read as a spec; rename it {folder}.yaml")).in_file(other),
            ));
        }
        let keys = read_document(&text).map_err(|fault| invalid(fault.quoting(&file, &text)))?;
        if keys.get("apiVersion").is_some() && keys.get("kind").is_some() {
            return Err(invalid(
                Fault::at(0, format!("this is a manifest, not an app's spec; move it into {folder}/")).in_file(&file),
            ));
        }
        let own = Layer { file: file.into(), text: text.into(), keys };
        let overrides = self.spec.overrides(name).map(|keys| Layer { keys: keys.clone(), ..self.file.clone() });
        if let Some(map) = self.spec.vars() {
            vars.push_map(map).map_err(|fault| invalid(self.file.locate(fault)))?;
        }
        let layers: Vec<&Layer> = [&repository.defaults, &own].into_iter().chain(&overrides).collect();
        layers[1..].iter().try_for_each(|layer| layer.push_vars(&mut vars)).map_err(invalid)?;
        let mut spec = AppSpec::resolve(&layers, vars).map_err(invalid)?;

        spec.settings.inherits_prune = own.file.is_empty() && layers.iter().all(|it| it.keys.get("prune").is_none());
        // `defaults: {needs: [cni]}` cannot mean that cni needs itself.
        if layers[1..].iter().all(|layer| layer.keys.get("needs").is_none()) {
            spec.settings.needs.retain(|need| **need != *name);
        }
        if let Some(need) = spec.settings.needs.iter().find(|need| !self.apps.contains(*need)) {
            let message = match repository.apps.contains(need) {
                true => format!("in `needs`: the app {need} does not run on the cluster {}", self.name),
                false => format!("in `needs`: {}", unknown_name("app", need, self.apps.iter().map(|name| &**name))),
            };
            let (layer, line) = layers
                .iter()
                .rev()
                .find_map(|layer| Some((*layer, layer.keys.get("needs")?.line)))
                .unwrap_or((&own, 0));
            return Err(invalid(layer.locate(Fault::at(line, message))));
        }
        let addresses: String =
            spec.sources.iter().filter_map(|source| Some(source.remote.as_ref()?.to_string())).collect();
        spec.vars.check_address(&addresses).map_err(|message| invalid(own.locate(Fault::at(0, message))))?;
        let is_in_folder = |source: &Source| {
            let rest = source.path.trim_start_matches("./").strip_prefix(&folder);
            source.remote.is_none() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        if !spec.sources.iter().any(is_in_folder) && repository.tree.kind(&folder)?.is_some() {
            spec.sources.push(Source::local(folder));
        }
        Ok(spec)
    }
}
