//! `postBuild`, for the objects that a Kustomization applies and that the import must read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};
use trueup_core::manifest::{Json, Node};
use trueup_core::spec::{Var, Vars, envsubst};

use crate::import::found::Found;
use crate::import::reading::leaves;
use crate::import::values::{escaped, map_strings, text_of};
use crate::import::walk::Walk;

pub const UNRESOLVED: &str = "it has a variable whose value is not in git; write the value into the spec";
const OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute";

/// An escaped `$`, a form that trueup's variables have too, or the start of any other.
static FORMS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$|\$\{(\w+)(?:(?::=|:-|=)([^{}$]*))?\}|\$\{").expect("it is valid"));

static NAMES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\$|\$\{#?(\w+)").expect("it is valid"));

#[derive(Default)]
pub struct Substitution {
    /// Under `substitute`.
    written: BTreeMap<String, String>,
    /// Those, and the keys of the ConfigMaps that git has.
    known: BTreeMap<String, String>,
    /// The keys of the Secrets that git has, and of its encrypted ConfigMaps.
    hidden: BTreeSet<String>,
    /// It reads an object that git lacks, which may have any key.
    reads_unseen: bool,
    vars_from: Vec<Value>,
    is_on: bool,
}

impl Substitution {
    pub fn of(walk: &mut Walk, kustomization: &Found) -> Self {
        let (keys, mut it) = (kustomization.body.at("/spec/postBuild"), Self::default());
        for reference in keys.list("/substituteFrom") {
            let (id, is_secret) = (kustomization.referred(reference, ""), reference["kind"] == "Secret");
            let (_, name) = id.split_once('/').unwrap_or_default();
            it.vars_from.push(json!({if is_secret { "secret" } else { "configMap" }: name}));
            match walk.find(&id) {
                Some(map) if !is_secret && !map.body.has("/sops") => {
                    it.known.extend(map.body.members("/data").map(|(name, value)| (name.clone(), text_of(value))));
                }
                Some(secret) => {
                    let keys = secret.body.members("/data").chain(secret.body.members("/stringData"));
                    it.hidden.extend(keys.map(|(name, _)| name.clone()));
                }
                None => it.reads_unseen = true,
            }
        }
        it.written = keys.members("/substitute").map(|(name, value)| (name.clone(), text_of(value))).collect();
        it.known.extend(it.written.clone());
        it.is_on = !it.written.is_empty() || !it.vars_from.is_empty() || keys["substituteStrategy"] == "Always";
        it
    }

    /// What a Kustomization's parent does to it.
    pub fn above(walk: &mut Walk, found: &Found) -> Self {
        let parent =
            found.parent.map(|parent| walk.units[parent].from.clone()).filter(|it| it.kind() == "Kustomization");
        parent.map(|parent| Self::of(walk, &parent)).filter(|it| it.applies_to(&found.written)).unwrap_or_default()
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    fn applies_to(&self, object: &Value) -> bool {
        self.is_on && ![object.label(OPT_OUT), object.annotation(OPT_OUT)].contains(&"disabled")
    }

    pub fn vars_from(&self) -> &[Value] {
        &self.vars_from
    }

    /// Whether the text has a variable whose value, or whose absence, only the cluster knows.
    fn is_open(&self, text: &str) -> bool {
        let is_open = |name: &str| {
            !self.written.contains_key(name)
                && (self.hidden.contains(name) || self.reads_unseen && !self.known.contains_key(name))
        };
        NAMES.captures_iter(text).filter_map(|found| found.get(1)).any(|name| is_open(name.as_str()))
    }

    /// The fields of a spec that git does not tell the value of, as pointers.
    pub fn unresolved(&self, spec: &Value) -> Vec<String> {
        let mut fields = Vec::new();
        leaves(spec, "", &mut fields);
        let is_unresolved = |text: &str| text.contains("${") && (self.is_open(text) || self.replace(text).is_none());
        fields.retain(|field| self.is_on && is_unresolved(spec.text(field)));
        fields
    }

    /// Whether some value is nothing but a variable whose type git does not show.
    pub fn has_untyped(&self, values: &Value) -> bool {
        let is_alone =
            |text: &str| FORMS.captures(text).is_some_and(|found| &found[0] == text && found.get(2).is_none());
        self.unresolved(values).iter().any(|field| is_alone(values.text(field)))
    }

    /// None if it needs a variable that only the cluster has.
    fn replace(&self, text: &str) -> Option<Value> {
        let (mut vars, mut node) = (Vars::default(), Node::text(text));
        let var = |(name, value): (&String, &String)| (name.clone(), Var::plain(Node::text(value), "postBuild"));
        vars.push(self.known.iter().map(var).collect::<BTreeMap<_, _>>());
        envsubst(&mut node, &mut vars).ok().and_then(|()| node.into_json().ok())
    }

    /// The object as Flux applies it, as far as git tells.
    pub fn resolve(&self, object: &Value) -> Value {
        let mut replace =
            |text: &str| text.contains('$').then(|| self.replace(text)).flatten().unwrap_or_else(|| text.into());
        if self.applies_to(object) { map_strings(object, &mut replace) } else { object.clone() }
    }

    /// For text that goes into a spec. What comes from the cluster becomes one of trueup's variables, and the text that
    /// neither way works for is added to `failed`.
    pub fn translate(&self, value: &Value, failed: &mut Vec<String>) -> Value {
        if !self.is_on {
            return escaped(value);
        }
        map_strings(value, &mut |text| {
            let resolved = if text.contains('$') { self.replace(text) } else { return text.into() };
            let mut is_simple = true;
            let translated = FORMS.replace_all(text, |found: &Captures| {
                match (found.get(1).map(|name| name.as_str()), found.get(2)) {
                    (None, _) => {
                        is_simple &= &found[0] == "$$";
                        found[0][1..].to_owned()
                    }
                    (Some(name), _) if self.written.contains_key(name) => {
                        self.replace(&format!(" {}", &found[0])).map_or_else(String::new, |it| text_of(&it)[1..].into())
                    }
                    (Some(name), None) => format!("${{vars.{name}}}"),
                    (Some(name), Some(default)) => format!("${{vars.{name}:-{}}}", default.as_str()),
                }
            });
            let can_follow = is_simple && !self.vars_from.is_empty() && translated.contains("${vars.");
            // A variable from the cluster is always text, where Flux may make a number of it.
            let is_text = resolved.as_ref().is_none_or(Value::is_string);
            match resolved {
                _ if can_follow && is_text => translated.into(),
                Some(value) if !self.is_open(text) => escaped(&value),
                _ => {
                    failed.push(text.into());
                    text.into()
                }
            }
        })
    }
}
