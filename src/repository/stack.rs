//! The layers that one repository has for one app.

use std::collections::BTreeMap;

use trueup_core::manifest::Node;
use trueup_core::spec::{AppFolder, AppSpec, Image, Layer, LayerKind, Lock, Merged, Pin, Var, Vars};

use super::cluster::Cluster;
use super::layout::invalid;
use super::variables::Variables;
use crate::source::{Kind, Outcome, join};

pub struct AppStack<'a> {
    pub cluster: &'a Cluster,
    /// Under `each.folders`, the item's folder as the source.
    implied: Option<Layer>,
    pub own: Layer,
    pub overrides: Vec<&'a Layer>,
    /// `apps/NAME`, where NAME is that of its spec.
    pub folder: String,
}

/// Keys that trueup gives an app, and that any of its own layers may replace.
pub fn implied_layer<'a>(keys: impl IntoIterator<Item = (&'a str, Node)>, spec: &Layer) -> Layer {
    let mut layer = Layer { kind: LayerKind::Defaults, keys: Node::empty_map(), ..spec.clone() };
    keys.into_iter().for_each(|(key, value)| layer.keys.set(key, value));
    layer
}

impl<'a> AppStack<'a> {
    pub fn new(cluster: &'a Cluster, app: &str, generator: Option<&str>, own: Layer) -> Self {
        let folder = join("apps", generator.unwrap_or(app));
        let implied = own.keys.get("each").filter(|each| each.has("folders")).map(|each| {
            let mut source = Node::empty_map();
            source.set("path", Node { line: each.line, ..Node::text("${each.path}") });
            implied_layer([("sources", Node::list([source]))], &own)
        });
        Self { cluster, implied, own, overrides: cluster.stack.overrides(app, generator), folder }
    }

    /// Those that win over the defaults, from the weakest.
    pub fn layers(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        [&self.own].into_iter().chain(self.overrides.iter().copied())
    }

    pub fn all_layers(&self) -> impl Iterator<Item = &Layer> {
        [&self.cluster.repository.defaults].into_iter().chain(&self.implied).chain(self.layers())
    }

    /// The strongest of [`AppStack::layers`] that sets `key`.
    pub fn setter(&self, key: &str) -> Option<&Layer> {
        self.layers().rfind(|layer| layer.keys.has(key))
    }

    pub fn push_vars(&self, variables: &Variables, vars: &mut Vars) -> Outcome<()> {
        self.cluster.push_vars(variables, vars)?;
        for layer in self.layers() {
            variables.push(&layer.vars_from(vars).map_err(invalid)?, false, vars);
            layer.push_vars(vars).map_err(invalid)?;
        }
        self.push_image_vars(vars)
    }

    /// The spec that these layers would come to if they had no other key. None if they do not have it. It reads no file,
    /// so `key` must not be one that concerns sources.
    pub fn only<'l>(
        &self,
        key: &str,
        layers: impl Iterator<Item = &'l Layer>,
        vars: &Vars,
    ) -> Outcome<Option<AppSpec>> {
        let narrowed = |layer: &Layer| {
            let mut keys = Node::empty_map();
            keys.set(key, layer.keys.get(key)?.clone());
            Some(Layer { keys, ..layer.clone() })
        };
        let (layers, mut merged, mut vars) =
            (layers.filter_map(narrowed).collect::<Vec<_>>(), Merged::default(), vars.fork());
        if layers.is_empty() {
            return Ok(None);
        }
        let no_folder = AppFolder { path: None, is_chart: &|_| false };
        layers.iter().try_for_each(|layer| merged.add(layer, &mut vars, &no_folder)).map_err(invalid)?;
        AppSpec::read(&merged, vars).map(Some).map_err(invalid)
    }

    /// An image that has no pin yet gets a stand-in, so that the spec can be read to make one.
    fn push_image_vars(&self, vars: &mut Vars) -> Outcome<()> {
        let (lock, app) = (self.cluster.repository.lock.as_ref().ok(), self.folder.trim_start_matches("apps/"));
        for image in self.only("images", self.all_layers(), vars)?.map(|spec| spec.images).unwrap_or_default() {
            let Some((name, remote)) = image.var.clone().zip(image.remote()) else { continue };
            let pin = lock.and_then(|lock| lock.find(app, &remote.to_string()));
            let tag = pin.map_or(Image::UNPINNED.into(), Pin::label);
            let reference =
                format!("{}:{tag}{}", image.name, pin.map(|pin| format!("@{}", pin.digest)).unwrap_or_default());
            let var = |text: String| Var::plain(Node::text(text), Lock::FILE);
            vars.push(BTreeMap::from([(format!("{name}_ref"), var(reference)), (name, var(tag))]));
        }
        Ok(())
    }

    fn with_folder<T>(&self, work: impl FnOnce(&AppFolder) -> T) -> Outcome<T> {
        let tree = &self.cluster.repository.tree;
        let is_chart = |path: &str| {
            tree.kind(&join(&tree.relative(path), "Chart.yaml")) == Ok(Some(Kind::File)) || path.ends_with(".tgz")
        };
        Ok(work(&AppFolder { path: tree.kind(&self.folder)?.map(|_| self.folder.as_str()), is_chart: &is_chart }))
    }

    /// Lays `layers`, which may be another repository's, over `merged`.
    pub fn merge<'l>(
        &self,
        layers: impl IntoIterator<Item = &'l Layer>,
        merged: &mut Merged,
        vars: &mut Vars,
    ) -> Outcome<()> {
        self.with_folder(|folder| layers.into_iter().try_for_each(|layer| merged.add(layer, vars, folder)))?
            .map_err(invalid)
    }

    /// Makes the app's folder its last source.
    pub fn add_folder(&self, merged: &mut Merged) -> Outcome<()> {
        self.with_folder(|folder| folder.add_to(&mut merged.keys))
    }
}
