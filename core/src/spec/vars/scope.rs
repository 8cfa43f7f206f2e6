//! `${vars.NAME}`, replaced in parsed values so that a variable cannot change a file's structure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::manifest::{Budget, Digest, Fault, Node, Shape, yaml};
use crate::spec::unknown_name;

const EACH: &str = "each.";
const MAX_EXPANDED_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Var {
    pub value: Node,
    pub is_secret: bool,
    /// The file or the object that defines it.
    pub origin: Arc<str>,
}

pub type Definitions = Arc<BTreeMap<String, Var>>;

impl Var {
    pub fn plain(value: Node, origin: &str) -> Self {
        Self { value, is_secret: false, origin: origin.into() }
    }
}

#[derive(Clone, Debug)]
enum Level {
    Known(Definitions),
    /// A source of variables that could not be read, and why. It might define any name, so no less specific definition
    /// may be used.
    Unreadable(Arc<str>),
}

/// Variable definitions, from the least specific to the most, and the names that have been used.
#[derive(Clone, Debug, Default)]
pub struct Vars {
    cluster: Option<Var>,
    /// The keys of the item that a generator makes the app from. They are used under names such as `each.path`.
    item: Option<Definitions>,
    levels: Vec<Level>,
    /// Secrets that another scope has put into the app, or that were made from one.
    inherited_secrets: Vec<String>,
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
        Self { placeholder: Some(Var::plain(Node::text(Self::PLACEHOLDER), "")), ..self }
    }

    /// A copy for one app or one render, which spends nothing of this one's budget.
    pub fn fork(&self) -> Self {
        self.with_budget(self.budget.fork())
    }

    pub fn with_budget(&self, budget: Budget) -> Self {
        Self { budget, ..self.clone() }
    }

    pub fn for_cluster(name: &str) -> Self {
        Self { cluster: Some(Var::plain(Node::text(name), "")), ..Self::default() }
    }

    /// A scope for one app, in which `${vars.app}` is its name unless that is defined again.
    pub fn for_app(&self, name: &str, item: Option<Definitions>) -> Self {
        let mut vars = Self { item, ..self.clone() };
        vars.push(BTreeMap::from([("app".into(), Var::plain(Node::text(name), ""))]));
        vars
    }

    pub fn push(&mut self, definitions: impl Into<Definitions>) {
        self.levels.push(Level::Known(definitions.into()));
    }

    /// The definitions of `names`, for a scope that may see no others.
    pub fn hand_over<'a>(&self, names: impl Iterator<Item = &'a str>) -> Definitions {
        Arc::new(names.filter_map(|name| Some((name.to_owned(), self.find(name).ok()??.clone()))).collect())
    }

    pub fn inherit_secrets(&mut self, other: &Self) {
        self.inherited_secrets.extend(other.used_secrets().map(String::from));
    }

    /// Each variable that a file or an object defines, as it is in force.
    pub fn in_force(&self) -> BTreeMap<&String, &Var> {
        let known = self.levels.iter().filter_map(|it| if let Level::Known(all) = it { Some(&**all) } else { None });
        known.flatten().filter(|(_, var)| !var.origin.is_empty()).collect()
    }

    /// Whether the text has anything to replace.
    pub fn appear_in(&self, text: &str) -> bool {
        self.next_reference(text).is_some()
    }

    /// The text before the first reference, its opening, and the text after that.
    fn next_reference<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str, &'a str)> {
        let is_ours = |rest: &str| rest.starts_with("vars.") || self.item.is_some() && rest.starts_with(EACH);
        let (start, _) = text.match_indices("${").find(|(start, _)| is_ours(&text[start + 2..]))?;
        let end = start + Self::OPENING.len();
        Some((&text[..start], &text[start..end], &text[end..]))
    }

    pub fn push_unreadable(&mut self, why: &str) {
        self.levels.push(Level::Unreadable(why.into()));
    }

    /// Adds a `vars:` map. Its values may refer to less specific definitions.
    pub fn push_map(&mut self, map: &Node, file: &Arc<str>) -> Result<(), Fault> {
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
            let (mut value, mut scope) =
                (value.clone(), Self { used: BTreeSet::new(), inherited_secrets: Vec::new(), ..self.clone() });
            scope.replace_in(&mut value)?;
            let is_secret = scope.used_secrets().next().is_some();
            definitions
                .insert(name.as_text().unwrap_or_default().into(), Var { value, is_secret, origin: file.clone() });
        }
        self.push(definitions);
        Ok(())
    }

    /// None if it is not defined. An error if that cannot be known.
    fn find(&self, name: &str) -> Result<Option<&Var>, String> {
        if let ("cluster", Some(cluster)) = (name, &self.cluster) {
            return Ok(Some(cluster));
        }
        if let Some((item, key)) = self.item.as_ref().zip(name.strip_prefix(EACH)) {
            return Ok(item.get(key));
        }
        for level in self.levels.iter().rev() {
            match level {
                Level::Unreadable(_) if self.placeholder.is_some() => return Ok(self.placeholder.as_ref()),
                Level::Unreadable(why) => return Err(format!("the variable `{name}` is not known, as {why}")),
                Level::Known(definitions) if definitions.contains_key(name) => return Ok(definitions.get(name)),
                Level::Known(_) => {}
            }
        }
        Ok(None)
    }

    /// Notes that the variable is used, and pays for a copy of it. None if it is not defined.
    pub(super) fn take(&mut self, name: &str) -> Result<Option<&Node>, String> {
        self.used.insert(name.into());
        let value = self.find(name)?.map(|var| &var.value);
        self.budget.spend(value.map_or(0, Node::cost)).map_err(|over| over.to_string())?;
        Ok(value)
    }

    /// Notes that `text` was made from the variable `name`.
    pub(super) fn derive(&mut self, name: &str, text: &str) {
        if self.find(name).is_ok_and(|var| var.is_some_and(|var| var.is_secret)) {
            self.inherited_secrets.push(text.into());
        }
    }

    pub(super) fn undefined(&self, name: &str) -> String {
        if let Some((item, key)) = self.item.as_ref().zip(name.strip_prefix(EACH)) {
            return format!(
                "in `${{{name}}}`: {}",
                unknown_name("key", key, item.keys().map(String::as_str)).trim_end_matches('?')
            );
        }
        let names = ["cluster", "app"].into_iter().chain(self.in_force().into_keys().map(String::as_str));
        format!("{}. Define it under `vars`", unknown_name("variable", name, names).trim_end_matches('?'))
    }

    /// A digest that changes when the value of one of `names` does.
    pub fn digest<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Digest {
        fn without_lines(node: &Node) -> Digest {
            let shape = matches!(node.shape, Shape::Plain(_) | Shape::Map(_));
            Digest::of(&(shape, node.as_text(), node.children().map(without_lines).collect::<Vec<_>>()))
        }
        let value =
            |name: &String| self.find(name).ok().flatten().map(|var| (without_lines(&var.value), var.is_secret));
        Digest::of(&names.into_iter().map(value).collect::<Vec<_>>())
    }

    pub fn used_secrets(&self) -> impl Iterator<Item = &str> {
        let used = self.used.iter().filter_map(|name| self.find(name).ok()?);
        let own = used.filter(|var| var.is_secret).flat_map(|var| scalars(&var.value));
        own.chain(self.inherited_secrets.iter().map(String::as_str))
    }

    pub fn replace_in(&mut self, node: &mut Node) -> Result<(), Fault> {
        let line = node.line;
        match &mut node.shape {
            Shape::List(items) => items.iter_mut().try_for_each(|item| self.replace_in(item)),
            Shape::Map(entries) => entries.iter_mut().try_for_each(|(key, value)| {
                self.replace_in(key)?;
                self.replace_in(value)
            }),
            Shape::Plain(text) | Shape::Text(text) if !self.appear_in(text) => Ok(()),
            shape => {
                *shape = self.replace_scalar(shape).map_err(|message| Fault::at(line, message))?;
                // A list or a map has brought the lines of another file.
                node.visit(&mut |inner| inner.line = line);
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
        let Some(text) = node.as_text().filter(|text| self.appear_in(text)) else {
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
        while let Some((before, opening, after)) = self.next_reference(rest) {
            if let Some(before) = before.strip_suffix('$') {
                done.extend([before, opening]);
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').ok_or_else(|| format!("`{opening}` has no closing `}}`"))?;
            let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
            let name = &if opening == Self::OPENING { name.to_owned() } else { format!("{EACH}{name}") };
            if default.is_some_and(|text| self.appear_in(text)) {
                return Err(format!(
                    "the default of `{name}` holds a variable; define `{name}` in a weaker layer instead"
                ));
            }
            let typed = |text: &str| if text.is_empty() { Shape::Text(text.into()) } else { Shape::Plain(text.into()) };
            let default = default.map(|text| Node { line: 0, shape: typed(text) });
            let defined = self.take(name)?.filter(|value| default.is_none() || !value.is_null());
            let Some(value) = defined.or(default.as_ref()) else {
                return Err(format!("{}, or write ${opening}{inside}}} to keep it as text", self.undefined(name)));
            };
            if matches!(scalar, Shape::Plain(_)) && text.len() == opening.len() + inside.len() + 1 {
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
