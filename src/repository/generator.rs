//! A spec with `each`, as one cluster sees it.

use std::collections::BTreeMap;

use trueup_core::manifest::{Digest, Fault, Node};
use trueup_core::spec::{AppName, Definitions, Each, Items, Layer, Naming, Trust, Vars, is_app_name, read};

use super::layout::invalid;
use super::local_items::local_items;
use crate::source::{AllowList, Outcome, Tree};

pub struct Generator {
    pub naming: Naming,
    pub each: Outcome<Each>,
    pub(super) template: Layer,
    /// Its apps, if the repository itself lists them.
    pub(super) local: Outcome<Vec<(AppName, Definitions)>>,
    /// What `each` and `name` may use: the variables that need no cluster.
    vars: Vars,
}

fn read_each(template: &Layer, vars: &Vars) -> Result<Each, Fault> {
    let mut node = template.keys.get("each").cloned().unwrap_or_else(Node::empty_map);
    vars.fork().replace_in(&mut node)?;
    let each: Each = read(&node)?;
    AllowList::check_entries(each.allow_sources.iter().skip(1)).map_err(|why| Fault::at(node.line, why))?;
    if each.items.trust() == Trust::Team && template.keys.has("name") {
        return Err(template.fault_at("name", "a team's apps are always named SPEC.NAME; remove `name`"));
    }
    Ok(each)
}

impl Generator {
    pub(super) fn new(name: &AppName, template: &Layer, vars: &Vars, tree: &Tree) -> Self {
        let each = read_each(template, vars).map_err(|fault| invalid(template.locate(fault)));
        let is_team = template.keys.get("each").is_some_and(|each| each.has("repository"));
        let usual = format!("{name}{}${{each.name}}", if is_team { '.' } else { '-' });
        let naming = Naming::new(name, template.keys.get("name").and_then(Node::as_text).unwrap_or(&usual));
        let mut generator = Self { naming, each, template: template.clone(), local: Ok(Vec::new()), vars: vars.fork() };
        generator.local = generator.each.as_ref().map_err(Clone::clone).and_then(|each| {
            generator.named(local_items(&each.items, template, tree, &generator.vars.budget)?, |keys| keys)
        });
        generator
    }

    pub fn name(&self) -> &AppName {
        &self.naming.generator
    }

    pub fn trust(&self) -> Trust {
        self.each.as_ref().map_or(Trust::Platform, |each| each.items.trust())
    }

    /// What it asks a forge or a team's repository, if anything. An answer holds only while this is the same.
    pub fn question(&self) -> Option<Digest> {
        let each = self
            .each
            .as_ref()
            .ok()
            .filter(|each| matches!(each.items, Items::PullRequests(_) | Items::Repository(_)))?;
        Some(Digest::of(&(&each.items, &each.allow_sources)))
    }

    /// Gives each item its app's name.
    pub(super) fn named<T>(&self, items: Vec<T>, keys_of: impl Fn(&T) -> &Definitions) -> Outcome<Vec<(AppName, T)>> {
        let (mut named, mut seen) = (Vec::new(), BTreeMap::new());
        for item in items {
            let keys = keys_of(&item);
            let origin = keys.get("name").map(|var| var.origin.clone()).unwrap_or_default();
            let locate = |fault: Fault| {
                self.template.locate(Fault { message: format!("for {origin}: {}", fault.message), ..fault })
            };
            let name = self.name_of(keys).map_err(|fault| invalid(locate(fault)))?;
            if let Some(first) = seen.insert(name.clone(), origin.clone()) {
                let message = format!("{first} and {origin} both make the app {name}; rename one, or change `name`");
                return Err(invalid(self.template.fault_at("each", message)));
            }
            named.push((name, item));
        }
        Ok(named)
    }

    fn name_of(&self, keys: &Definitions) -> Result<AppName, Fault> {
        let usual = || Node::text(format!("{}${{each.name}}", self.naming.prefix));
        let mut name = self.template.keys.get("name").cloned().unwrap_or_else(usual);
        self.vars.fork().for_app(self.name(), Some(keys.clone())).replace_in(&mut name)?;
        name.as_text().map(AppName::from).ok_or_else(|| Fault::at(name.line, "`name` must be text"))
    }
}

pub(super) fn check_name(name: &str, file: &str) -> Outcome<()> {
    if is_app_name(name) {
        return Ok(());
    }
    let message = "an app's name takes at most 63 letters, digits, `-`, `_` and `.`; rename it, or start it with `_` if it is no app";
    Err(invalid(Fault::at(0, message).in_file(file)))
}
