//! Looks into the repository's own files with the renderer that will deploy them. It fetches and decrypts nothing.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Value, json};
use trueup_core::manifest::{Budget, Digest, yaml};
use trueup_core::spec::AppSpec;
use trueup_core::status::{Problem, Reason};

use crate::render::{Facts, Reach, Renderer};
use crate::repository::{Repository, Variables};
use crate::source::{Archive, Checkout, Fetcher, Folder, Kind, Outcome, Overlay, Tree, join, locked};

/// The root of a repository that exists only in memory.
const SCRATCH: &str = ".trueup-import";
const APP: &str = "survey";

pub type Files = BTreeMap<String, String>;
type Built = Outcome<Arc<Vec<Value>>>;

pub struct Survey {
    pub tree: Tree,
    /// This repository's, as [`address_key`] gives them.
    pub addresses: Vec<String>,
    /// The one that is checked out.
    branch: String,
    /// Where the import writes, which it must not read back.
    pub output: String,
    folder: Arc<Folder>,
    fetcher: Arc<Fetcher>,
    /// Empty files that stand in for missing ones.
    pub stand_ins: Vec<String>,
    texts: Mutex<HashMap<String, Arc<str>>>,
    /// Clusters share most of their builds.
    built: Mutex<HashMap<Digest, Arc<OnceLock<Built>>>>,
}

/// What the forms of one git address have in common.
pub fn address_key(address: &str) -> String {
    let address = address.to_lowercase();
    let (has_scheme, rest) = address.split_once("://").map_or((false, &*address), |(_, rest)| (true, rest));
    let rest = rest.split_once('@').map_or(rest, |(_, rest)| rest);
    let (host, path) = rest.split_once(if has_scheme { &['/'][..] } else { &[':', '/'] }).unwrap_or((rest, ""));
    let path = path.trim_matches('/');
    format!("{}/{}", host.split(':').next().unwrap_or_default(), path.strip_suffix(".git").unwrap_or(path))
}

impl Survey {
    pub fn new(top: &Path, addresses: &[String], branch: String) -> Self {
        let (stand_ins, texts, built) = Default::default();
        Self {
            tree: Tree::new(Folder::new(top.into())),
            addresses: addresses.iter().map(|address| address_key(address)).collect(),
            branch,
            output: String::new(),
            folder: Arc::new(Folder::new(top.into())),
            fetcher: Fetcher::new(Arc::default()),
            stand_ins,
            texts,
            built,
        }
    }

    /// An import is often made on a branch of its own, which stands for the main one.
    pub fn is_checked_out(&self, branch: &str) -> bool {
        let is_main = |branch: &str| ["main", "master"].contains(&branch);
        branch == "HEAD" || branch == self.branch || is_main(branch) && !is_main(&self.branch)
    }

    /// A repository of `files`, in which paths that start with `/` lead to the real ones.
    pub fn repository(&self, files: &Files) -> Outcome<Arc<Repository>> {
        let mut archive = Archive::new(&Budget::default());
        files.iter().try_for_each(|(path, text)| archive.add_file(&join(SCRATCH, path), text.clone().into()))?;
        self.stand_ins.iter().try_for_each(|path| archive.add_file(path, Vec::new()))?;
        let tree = Tree::new(Overlay { files: archive, below: self.folder.clone() }).under(SCRATCH)?;
        Repository::load(Checkout { revision: String::new(), tree })
    }

    fn renderer(&self, spec: &Value, mut files: Files) -> Outcome<(Renderer, AppSpec)> {
        files.insert(format!("apps/{APP}.yaml"), yaml::json(spec));
        let (cluster, facts) = (self.repository(&files)?.cluster(None)?, Facts::offline(Facts::ASSUMED_VERSION));
        let renderer =
            Renderer::new(cluster.into(), Variables::Offline(None).into(), facts.into(), self.fetcher.clone());
        let spec = renderer.spec(APP).map_err(|problem| {
            let message = problem.message.split_once(": ").map_or(&*problem.message, |(_, rest)| rest);
            Problem::new(problem.reason, message)
        })?;
        Ok((Renderer { reach: Reach::PlainFiles, ..renderer }, spec))
    }

    /// Empty if it cannot be read.
    pub fn text(&self, path: &str) -> Arc<str> {
        let path = path.trim_start_matches('/');
        let known = locked(&self.texts).get(path).cloned();
        let text = known.unwrap_or_else(|| self.tree.text(path).unwrap_or_default().into());
        locked(&self.texts).insert(path.into(), text.clone());
        text
    }

    pub fn kind(&self, path: &str) -> Option<Kind> {
        self.tree.kind(path.trim_start_matches('/')).ok().flatten()
    }

    /// What is of this kind at or below `path`, hidden names and the output aside. The paths have no `/` in front.
    pub fn under(&self, path: &str, wanted: Kind) -> Vec<String> {
        let path = path.trim_start_matches('/');
        let mut found = Vec::from_iter((wanted == Kind::File && self.kind(path) == Some(wanted)).then(|| path.into()));
        // A broken link ends the walk, and is reported by the render that meets it.
        let _ = self.tree.walk(path, |path, kind| {
            let is_hidden = path == self.output || path.rsplit('/').next().is_some_and(|name| name.starts_with('.'));
            found.extend((kind == wanted && !is_hidden).then(|| path.to_owned()));
            Ok(!is_hidden)
        });
        found
    }

    /// The files that a spec's sources lead to, and why they cannot be rendered, if that shows already.
    pub fn files(&self, spec: &Value) -> (Vec<String>, Option<Problem>) {
        let (paths, outcome) = match self.renderer(spec, Files::new()) {
            Ok((renderer, spec)) => renderer.reached(APP, &spec),
            Err(problem) => (Vec::new(), Err(problem)),
        };
        let mut files: Vec<String> = paths.iter().flat_map(|path| self.under(path, Kind::File)).collect();
        files.sort();
        files.dedup();
        (files, outcome.err().filter(|problem| problem.reason != Reason::NotPinned))
    }

    pub fn objects(&self, spec: &Value) -> Built {
        self.objects_with(spec, Files::new())
    }

    fn objects_with(&self, spec: &Value, files: Files) -> Built {
        let slot = locked(&self.built).entry(Digest::of(&(spec, &files))).or_default().clone();
        let build = || self.renderer(spec, files).and_then(|(renderer, spec)| renderer.unedited(APP, &spec));
        slot.get_or_init(|| build().map(Arc::new)).clone()
    }

    /// The objects of a chart that has only this template.
    pub fn run_template(&self, template: String, values: &Value) -> Built {
        let files = [
            ("chart/Chart.yaml", "{apiVersion: v2, name: template, version: 1.0.0}".into()),
            ("chart/values.yaml", yaml::json(values)),
            ("chart/templates/all.yaml", template),
        ];
        self.objects_with(
            &json!({"sources": [{"chart": "chart"}]}),
            files.map(|(path, text)| (path.into(), text)).into(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::address_key;

    #[test]
    fn the_forms_of_an_address_have_one_key() {
        let forms = [
            "git@git.example.com:Ops/fleet.git",
            "ssh://git@git.example.com:22/ops/fleet",
            "git@git.example.com/ops/fleet",
        ];
        assert!(forms.iter().all(|form| address_key(form) == address_key("https://git.example.com/ops/fleet.git/")));
    }
}
