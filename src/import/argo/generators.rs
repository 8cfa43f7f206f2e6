//! An ApplicationSet's generators.

use std::collections::BTreeMap;

use globset::{GlobBuilder, GlobMatcher};
use serde_json::{Value, json};
use trueup_core::manifest::{Json, yaml};

use super::clusters::{registered, selects};
use super::template::{Engine, flatten, normalize};
use crate::import::values::{below, compact, merge, merged, text_of};
use crate::import::walk::Walk;
use crate::source::{Kind, split};

const MAX_ITEMS: usize = 10_000;
/// Argo CD nests a matrix or a merge once.
const MAX_DEPTH: usize = 2;

#[derive(Clone, Default)]
pub struct Item {
    pub parameters: Value,
    /// As in a `Member`.
    pub each: Value,
    pub keys: BTreeMap<String, String>,
}

pub struct Generators<'a, 'b> {
    pub walk: &'a Walk<'b>,
    pub engine: Engine<'b>,
}

pub fn glob(pattern: &str, stops_at_slashes: bool) -> Result<GlobMatcher, String> {
    let glob = GlobBuilder::new(pattern).literal_separator(stops_at_slashes).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| error.to_string())
}

fn keys_of(value: &Value) -> BTreeMap<String, String> {
    flatten(value).members("").map(|(key, value)| (key.clone(), text_of(value))).collect()
}

/// The name that trueup gives the item at `path`.
fn item_name(pattern: &str, path: &str) -> String {
    let matched = pattern.split('/').zip(path.split('/')).filter(|(step, _)| step.contains(['*', '?', '[', '{']));
    let name = matched.map(|(_, name)| name).collect::<Vec<_>>().join("-");
    [".yaml", ".yml", ".json"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name).into()
}

impl Generators<'_, '_> {
    fn shaped(&self, parameters: Value) -> Value {
        if self.engine.is_go { parameters } else { flatten(&parameters) }
    }

    pub fn items(&self, generator: &Value, depth: usize) -> Result<Vec<Item>, String> {
        let (kind, keys) = generator.members("").find(|(key, _)| *key != "selector").ok_or("a generator is empty")?;
        let mut items = match kind.as_str() {
            "matrix" | "merge" if depth == MAX_DEPTH => return Err("its generators are nested too deeply".into()),
            "list" => self.list(keys)?,
            "clusters" => self.clusters(keys)?,
            "git" => self.git(keys)?,
            "matrix" => self.matrix(keys.list("/generators"), depth)?,
            "merge" => self.merge(keys, depth)?,
            "pullRequest" => return Err("the import asks no forge; write a spec with `each.pullRequests`".into()),
            _ => {
                return Err(format!(
                    "trueup has no generator like {kind}; export its Applications too, and they come over one by one"
                ));
            }
        };
        if kind == "git" && generator.has("/selector") {
            items.iter_mut().for_each(|item| item.each = Value::Null);
        }
        if keys.has("/values") {
            let values =
                self.engine.render(&keys["values"], &items.iter().map(|item| &item.parameters).collect::<Vec<_>>())?;
            items
                .iter_mut()
                .zip(values)
                .for_each(|(item, values)| merge(&mut item.parameters, self.shaped(json!({"values": values}))));
        }
        items.retain(|item| selects(&generator["selector"], &flatten(&item.parameters)));
        Ok(items)
    }

    fn list(&self, keys: &Value) -> Result<Vec<Item>, String> {
        let written = yaml::parse_one(keys.text("/elementsYaml")).and_then(|node| node.into_json());
        let written = written.map_err(|fault| format!("its elementsYaml is not valid: {}", fault.message))?;
        let item = |element: &Value| Item {
            parameters: self.shaped(element.clone()),
            each: json!({"list": []}),
            keys: keys_of(element),
        };
        Ok(keys.list("/elements").iter().chain(written.list("")).map(item).collect())
    }

    fn clusters(&self, keys: &Value) -> Result<Vec<Item>, String> {
        let (selector, all) = (&keys["selector"], registered(self.walk));
        let has_no_secret = |cluster: &Value| !cluster.has("/metadata");
        let is_narrowed = compact(selector.clone()).members("").next().is_some();
        if keys["flatList"] == true {
            return Err("the import does not know `flatList`".into());
        } else if is_narrowed && all.iter().all(has_no_secret) {
            let export = "kubectl get secrets -l argocd.argoproj.io/secret-type=cluster -A -o yaml";
            return Err(format!("it selects clusters by their labels; add `{export}` to the input"));
        }
        let is_chosen = |cluster: &Value| {
            !is_narrowed || !has_no_secret(cluster) && selects(selector, cluster.at("/metadata/labels"))
        };
        let item = |cluster: Value| {
            let name = json!({"nameNormalized": normalize(cluster.text("/name"))});
            Item { parameters: self.shaped(merged(cluster, name)), ..Item::default() }
        };
        Ok(all.into_iter().filter(is_chosen).map(item).collect())
    }

    fn path_parameters(&self, folder: &str, file: Option<&str>, prefix: &str) -> Value {
        let (name, segments) = (split(folder).1, folder.split('/'));
        let mut path = json!({"basename": name, "basenameNormalized": normalize(name)});
        merge(&mut path, json!(file.map(|file| json!({"filename": file, "filenameNormalized": normalize(file)}))));
        let named = |parameters: Value| if prefix.is_empty() { parameters } else { json!({prefix: parameters}) };
        if self.engine.is_go {
            return named(
                json!({"path": merged(path, json!({"path": folder, "segments": segments.collect::<Vec<_>>()}))}),
            );
        }
        let mut flat = merged(flatten(&json!({"path": path})), json!({"path": folder}));
        segments.enumerate().for_each(|(index, segment)| flat[format!("path[{index}]")] = segment.into());
        flatten(&named(flat))
    }

    fn git(&self, keys: &Value) -> Result<Vec<Item>, String> {
        let (survey, address) = (self.walk.survey, keys.text("/repoURL"));
        if !self.walk.is_own(address, keys["revision"].as_str().filter(|it| !it.is_empty())) {
            return Err("it lists another repository or revision; export its Applications too, or name this repository by --self".into());
        }
        let (key, wanted, each) = if keys.has("/files") {
            ("/files", Kind::File, "files")
        } else {
            ("/directories", Kind::Folder, "folders")
        };
        let rule = |rule: &Value| {
            let pattern = below(rule.text("/path"), "")[1..].to_owned();
            Ok::<_, String>((glob(&pattern, wanted == Kind::Folder)?, pattern, rule["exclude"] == true))
        };
        let (rules, mut items) = (keys.list(key).iter().map(rule).collect::<Result<Vec<_>, _>>()?, Vec::new());
        for path in survey.under("", wanted) {
            let mut matching = rules.iter().filter(|(glob, ..)| glob.is_match(&path));
            let Some((_, pattern, _)) =
                matching.clone().next().filter(|_| matching.all(|(.., is_excluded)| !is_excluded))
            else {
                continue;
            };
            let (own, contents) = match wanted {
                Kind::File => {
                    let content = yaml::parse_one(&survey.text(&path)).and_then(|node| node.into_json());
                    let content = content.map_err(|fault| fault.in_file(&path).to_string())?;
                    let own = self.path_parameters(split(&path).0, Some(split(&path).1), keys.text("/pathParamPrefix"));
                    (own, content.as_array().cloned().unwrap_or_else(|| vec![content]))
                }
                _ => (self.path_parameters(&path, None, keys.text("/pathParamPrefix")), vec![json!({})]),
            };
            items.extend(contents.into_iter().map(|content| Item {
                keys: keys_of(&merged(json!({"name": item_name(pattern, &path)}), content.clone())),
                parameters: merged(self.shaped(content), own.clone()),
                // `each` cannot leave out a folder that is added later.
                each: if rules.iter().any(|(.., is_excluded)| *is_excluded) {
                    Value::Null
                } else {
                    json!({each: format!("/{pattern}")})
                },
            }));
        }
        Ok(items)
    }

    fn matrix(&self, generators: &[Value], depth: usize) -> Result<Vec<Item>, String> {
        let [first, second] = generators else { return Err("a matrix takes two generators".into()) };
        let (firsts, mut items) = (self.items(first, depth + 1)?, Vec::new());
        // The second may use the first's parameters. Its `values` may use its own too, so they wait.
        let (mut template, kind) =
            (second.clone(), second.members("").map(|(key, _)| key).find(|key| *key != "selector"));
        let values = kind.and_then(|kind| template[kind].as_object_mut()?.remove("values")).unwrap_or_default();
        let seconds = self.engine.render(&template, &firsts.iter().map(|item| &item.parameters).collect::<Vec<_>>())?;
        for (one, second) in firsts.iter().zip(seconds) {
            for other in self.items(&second, depth + 1)? {
                let keys = one.keys.clone().into_iter().chain(other.keys).collect();
                let each = match (&one.each, other.each) {
                    (Value::Null, each) => each,
                    (each, Value::Null) => each.clone(),
                    _ => json!({"list": []}),
                };
                items.push(Item { parameters: merged(other.parameters, one.parameters.clone()), each, keys });
            }
            if items.len() > MAX_ITEMS {
                return Err(format!("it is past the limit of {MAX_ITEMS} items"));
            }
        }
        let values = self.engine.render(&values, &items.iter().map(|item| &item.parameters).collect::<Vec<_>>())?;
        for (item, values) in items.iter_mut().zip(values).filter(|(_, values)| !values.is_null()) {
            merge(&mut item.parameters, self.shaped(json!({"values": values})));
        }
        Ok(items)
    }

    fn merge(&self, keys: &Value, depth: usize) -> Result<Vec<Item>, String> {
        let (first, others) = keys.list("/generators").split_first().ok_or("a merge takes generators")?;
        let key_of = |item: &Item| -> Vec<Value> {
            let flat = flatten(&item.parameters);
            keys.list("/mergeKeys").iter().map(|key| flat[key.text("")].clone()).collect()
        };
        let mut items = self.items(first, depth + 1)?;
        for generator in others {
            for other in self.items(generator, depth + 1)? {
                let key = key_of(&other);
                for item in items.iter_mut().filter(|item| key_of(item) == key) {
                    merge(&mut item.parameters, other.parameters.clone());
                    item.keys.extend(other.keys.clone());
                }
            }
        }
        Ok(items)
    }
}
