//! `${vars.NAME}`, replaced in parsed values so that a variable cannot change a file's structure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::unknown_name;
use crate::manifest::{Budget, Digest, Fault, Node, Shape, yaml};

const OPENING: &str = Vars::OPENING;
const MAX_EXPANDED_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Var {
    pub value: Node,
    pub is_secret: bool,
}

#[derive(Clone, Debug)]
enum Level {
    Known(Arc<BTreeMap<String, Var>>),
    /// A source of variables that could not be read, and why. It might define any name, so no less specific definition
    /// may be used.
    Unreadable(Arc<str>),
}

/// Variable definitions, from the least specific to the most, and the names that have been used.
#[derive(Clone, Debug, Default)]
pub struct Vars {
    cluster: Option<Var>,
    levels: Vec<Level>,
    /// The value to use for any name that an unreadable source might define.
    placeholder: Option<Var>,
    pub used: BTreeSet<String>,
    /// The app's. It is kept here because variables are the first thing to expand.
    pub budget: Budget,
}

impl Vars {
    pub const OPENING: &str = "${vars.";
    pub const PLACEHOLDER: &str = "unknown-variable";

    pub fn with_placeholders(self) -> Self {
        Self { placeholder: Some(Var { value: Node::text(Self::PLACEHOLDER), is_secret: false }), ..self }
    }

    /// A copy for one app or one render, which spends nothing of this one's budget.
    pub fn fork(&self) -> Self {
        self.with_budget(self.budget.fork())
    }

    pub fn with_budget(&self, budget: Budget) -> Self {
        Self { budget, ..self.clone() }
    }

    pub fn for_cluster(name: &str) -> Self {
        Self { cluster: Some(Var { value: Node::text(name), is_secret: false }), ..Self::default() }
    }

    pub fn push(&mut self, definitions: BTreeMap<String, Var>) {
        self.levels.push(Level::Known(Arc::new(definitions)));
    }

    pub fn push_unreadable(&mut self, why: &str) {
        self.levels.push(Level::Unreadable(why.into()));
    }

    /// Adds a `vars:` map. Its values may refer to less specific definitions.
    pub fn push_map(&mut self, map: &Node) -> Result<(), Fault> {
        if !map.is_null() && !matches!(map.shape, Shape::Map(_)) {
            return Err(Fault::at(map.line, "variables must be a map of names to values"));
        }
        let mut definitions = BTreeMap::new();
        for (name, value) in map.entries() {
            if name.as_text() == Some("cluster") {
                return Err(Fault::at(
                    name.line,
                    "`cluster` is always the cluster's name; call this variable something else",
                ));
            }
            let (mut value, mut scope) = (value.clone(), Self { used: BTreeSet::new(), ..self.clone() });
            scope.replace_in(&mut value)?;
            let is_secret = scope.used_secrets().next().is_some();
            definitions.insert(name.as_text().unwrap_or_default().into(), Var { value, is_secret });
        }
        self.push(definitions);
        Ok(())
    }

    fn find(&self, name: &str) -> Result<&Var, String> {
        if let ("cluster", Some(cluster)) = (name, &self.cluster) {
            return Ok(cluster);
        }
        let mut names = vec!["cluster"];
        for level in self.levels.iter().rev() {
            match level {
                Level::Unreadable(why) => {
                    return self
                        .placeholder
                        .as_ref()
                        .ok_or_else(|| format!("the variable `{name}` is not known, as {why}"));
                }
                Level::Known(definitions) => match definitions.get(name) {
                    Some(var) => return Ok(var),
                    None => names.extend(definitions.keys().map(String::as_str)),
                },
            }
        }
        Err(format!(
            "{}. Define it under `vars`, or write $${{vars.{name}}} to keep it as text",
            unknown_name("variable", name, names).trim_end_matches('?')
        ))
    }

    /// A digest that changes when the value of one of `names` does.
    pub fn digest<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Digest {
        fn without_lines(node: &Node) -> Digest {
            let shape = matches!(node.shape, Shape::Plain(_) | Shape::Map(_));
            Digest::of(&(shape, node.as_text(), node.children().map(without_lines).collect::<Vec<_>>()))
        }
        let value = |name: &String| self.find(name).ok().map(|var| (without_lines(&var.value), var.is_secret));
        Digest::of(&names.into_iter().map(value).collect::<Vec<_>>())
    }

    pub fn used_secrets(&self) -> impl Iterator<Item = &str> {
        let used = self.used.iter().filter_map(|name| self.find(name).ok());
        used.filter(|var| var.is_secret).flat_map(|var| scalars(&var.value))
    }

    pub fn all_secrets(&self) -> Vec<String> {
        let known = self
            .levels
            .iter()
            .filter_map(|level| if let Level::Known(all) = level { Some(all.values()) } else { None });
        known.flatten().filter(|var| var.is_secret).flat_map(|var| scalars(&var.value)).map(String::from).collect()
    }

    pub fn replace_in(&mut self, node: &mut Node) -> Result<(), Fault> {
        let line = node.line;
        match &mut node.shape {
            Shape::List(items) => items.iter_mut().try_for_each(|item| self.replace_in(item)),
            Shape::Map(entries) => entries.iter_mut().try_for_each(|(key, value)| {
                self.replace_in(key)?;
                self.replace_in(value)
            }),
            Shape::Plain(text) | Shape::Text(text) if !text.contains(OPENING) => Ok(()),
            shape => {
                *shape = self.replace_scalar(shape).map_err(|message| Fault::at(line, message))?;
                Ok(())
            }
        }
    }

    /// Like [`Vars::replace_in`], but text under a key that `holds_yaml`, such as a patch, is parsed first.
    pub fn replace_around_yaml(&mut self, node: &mut Node, holds_yaml: fn(&str) -> bool) -> Result<(), Fault> {
        match &mut node.shape {
            Shape::List(items) => items.iter_mut().try_for_each(|item| self.replace_around_yaml(item, holds_yaml)),
            Shape::Map(entries) => entries.iter_mut().try_for_each(|(key, value)| {
                self.replace_in(key)?;
                match key.as_text().is_some_and(holds_yaml) {
                    true => self.replace_in_yaml(value, holds_yaml),
                    false => self.replace_in(value),
                }
            }),
            _ => self.replace_in(node),
        }
    }

    fn replace_in_yaml(&mut self, node: &mut Node, holds_yaml: fn(&str) -> bool) -> Result<(), Fault> {
        if let Shape::List(items) = &mut node.shape {
            return items.iter_mut().try_for_each(|item| self.replace_in_yaml(item, holds_yaml));
        }
        let Some(text) = node.as_text().filter(|text| text.contains(OPENING)) else {
            return self.replace_around_yaml(node, holds_yaml);
        };
        let (first, last) = (node.line, text.trim_end().matches('\n').count());
        let locate = |fault: Fault| Fault::at(first + fault.line.saturating_sub(1).min(last), fault.message);
        let mut documents = yaml::parse_within(text, &self.budget).map_err(locate)?.documents;
        if documents.iter().any(|document| document.as_text().is_some()) {
            return self.replace_in(node);
        }
        documents.iter_mut().try_for_each(|document| self.replace_around_yaml(document, holds_yaml)).map_err(locate)?;
        node.shape = Shape::Text(yaml::emit(&documents));
        Ok(())
    }

    pub fn check_address(&self, address: &str) -> Result<(), &'static str> {
        if self.used_secrets().any(|secret| secret.len() >= 4 && address.contains(secret)) {
            return Err(
                "an address goes into trueup.lock and into logs, so it cannot use a variable from a Secret; use `credentials` in the config, or a ConfigMap",
            );
        }
        Ok(())
    }

    fn replace_scalar(&mut self, scalar: &Shape) -> Result<Shape, String> {
        let (Shape::Plain(text) | Shape::Text(text)) = scalar else { return Ok(scalar.clone()) };
        let (mut done, mut rest) = (String::new(), text.as_str());
        while let Some((before, after)) = rest.split_once(OPENING) {
            if let Some(before) = before.strip_suffix('$') {
                done.extend([before, OPENING]);
                rest = after;
                continue;
            }
            let (name, after) = after.split_once('}').ok_or("`${vars.` has no closing `}`")?;
            self.used.insert(name.into());
            let value = &self.find(name)?.value;
            self.budget.spend(value.cost()).map_err(|over| over.to_string())?;
            if matches!(scalar, Shape::Plain(_)) && text.len() == OPENING.len() + name.len() + 1 {
                return Ok(value.shape.clone());
            }
            if value.is_null() {
                return Err(format!("the variable `{name}` has no value; write \"\" if it is meant to be empty"));
            }
            let not_text = || format!("the variable `{name}` is a list or a map, so it must stand alone, unquoted");
            done.extend([before, value.as_text().ok_or_else(not_text)?]);
            if done.len() > MAX_EXPANDED_BYTES {
                return Err("variables expand this value past the limit of 16 MiB".into());
            }
            rest = after;
        }
        Ok(Shape::Text(done + rest))
    }
}

fn scalars(node: &Node) -> Vec<&str> {
    let children = node.entries().iter().map(|(_, value)| value).chain(node.items());
    node.as_text().into_iter().chain(children.flat_map(scalars)).collect()
}
