//! A cluster's file, with those that it extends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::file::{Choice, ClusterFile};
use super::pattern::Pattern;
use crate::manifest::Fault;
use crate::spec::generator::Naming;
use crate::spec::{AppName, Layer, unknown_name};

const MAX_DEPTH: usize = 32;

/// The files from the weakest to the cluster's own. Each is there once.
#[derive(Clone, Default)]
pub struct ClusterStack(Vec<Arc<ClusterFile>>);

type Files = BTreeMap<String, Result<Arc<ClusterFile>, Fault>>;

impl ClusterStack {
    /// `files` has every file of `clusters/`, by its name without the extension.
    pub fn of(name: &str, files: &Files) -> Result<Self, Fault> {
        let mut stack = Self::default();
        if let Some(file) = files.get(name) {
            stack.add(file.as_ref().map_err(Clone::clone)?, files, &mut vec![name])?;
        }
        Ok(stack)
    }

    /// `chain` names the files that lead to `file`, and ends with it.
    fn add<'a>(&mut self, file: &'a Arc<ClusterFile>, files: &'a Files, chain: &mut Vec<&'a str>) -> Result<(), Fault> {
        let refuse = |message: String| Err(file.layer.fault_at("extends", message));
        for name in &file.extends {
            let Some(other) = files.get(name) else {
                return refuse(format!(
                    "in `extends`: {}",
                    unknown_name("file", name, files.keys().map(String::as_str))
                ));
            };
            if chain.contains(&name.as_str()) {
                return refuse(format!("`extends` leads in a circle, {} → {name}; remove one step", chain.join(" → ")));
            }
            if chain.len() >= MAX_DEPTH {
                return refuse(format!("`extends` is nested past the limit of {MAX_DEPTH}"));
            }
            let other = other.as_ref().map_err(Clone::clone)?;
            if !self.0.iter().any(|known| Arc::ptr_eq(known, other)) {
                chain.push(name);
                self.add(other, files, chain)?;
                chain.pop();
            }
        }
        self.0.push(file.clone());
        Ok(())
    }

    /// Each file's `vars` and `varsFrom`.
    pub fn layers(&self) -> impl Iterator<Item = &Layer> + Clone {
        self.0.iter().map(|file| &file.layer)
    }

    /// The cluster that this one takes its commits after, and the file that says so.
    pub fn after(&self) -> Option<(&str, &Layer)> {
        let file = self.0.iter().rfind(|file| file.layer.keys.get("after").is_some())?;
        Some((file.after.as_deref()?, &file.layer))
    }

    /// In each file, patterns come first, then the generator's name, and then the app's own.
    pub fn overrides(&self, app: &str, generator: Option<&str>) -> Vec<&Layer> {
        let mut layers = Vec::new();
        for file in &self.0 {
            let mut matching: Vec<_> = file.overrides.iter().filter(|(it, _)| it.matches(app, generator)).collect();
            matching.sort_by_key(|(pattern, _)| (pattern.is_exact(), pattern.text == app));
            layers.extend(matching.into_iter().map(|(_, layer)| layer));
        }
        layers
    }

    /// What the last entry of `apps` that `applies` says.
    fn choose(&self, applies: impl Fn(&Choice) -> bool) -> bool {
        let lists = || self.0.iter().filter_map(|file| file.apps.as_ref());
        // `apps: []` runs nothing, and exclusions alone start from every app.
        let by_default = || lists().all(|list| !list.is_empty() && list.iter().all(|choice| choice.is_excluded));
        lists().flatten().rfind(|choice| applies(choice)).map_or_else(by_default, |choice| !choice.is_excluded)
    }

    pub fn runs(&self, app: &str, generator: Option<&str>) -> bool {
        self.choose(|choice| choice.pattern.matches(app, generator))
    }

    /// Whether any app that the generator could make would run here.
    pub fn may_run(&self, naming: &Naming) -> bool {
        self.choose(|it| if it.is_excluded { it.pattern.covers(naming) } else { it.pattern.could_match(naming) })
    }

    /// Refuses an entry that matches nothing, as a typo would otherwise remove an app or leave out an override. A
    /// pattern that excludes or overrides is a rule for apps that may come and go.
    pub fn check_names(&self, apps: &BTreeSet<AppName>, generators: &[&Naming]) -> Result<(), Fault> {
        let is_idle = |pattern: &&Pattern| {
            let matches_some = !pattern.is_exact() && apps.iter().any(|app| pattern.matches(app, None));
            !apps.contains(&*pattern.text) && !matches_some && !generators.iter().any(|it| pattern.could_match(it))
        };
        for file in &self.0 {
            let overridden = file
                .overrides
                .iter()
                .filter(|(pattern, _)| pattern.is_exact())
                .map(|(pattern, _)| (pattern, "in `overrides`"));
            let chosen = file
                .apps
                .iter()
                .flatten()
                .filter(|it| !it.is_excluded || it.pattern.is_exact())
                .map(|it| (&it.pattern, "an entry of `apps` matches no app"));
            if let Some((pattern, place)) = overridden.chain(chosen).find(|(pattern, _)| is_idle(pattern)) {
                let unknown = unknown_name("app", &pattern.text, apps.iter().map(|name| &**name));
                return Err(file.layer.locate(Fault::at(pattern.line, format!("{place}: {unknown}"))));
            }
        }
        Ok(())
    }
}
