//! A HelmRelease.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use trueup_core::manifest::Json;

use super::substitution::Substitution;
use super::{common, health, sources};
use crate::import::found::Found;
use crate::import::reading::Reading;
use crate::import::values::{compact, escaped, merge, merged, parse_values, set_path, typed};
use crate::import::walk::Walk;
use crate::source::Kind;

const OWN_CHARTS: [&str; 4] = ["flux2", "flux2-sync", "flux-operator", "flux-instance"];
/// Helm's limit.
const LONGEST_NAME: usize = 53;

fn release_name(it: &mut Reading, target: Option<&str>) -> String {
    let own = it.found.body.name().to_owned();
    let name =
        it.text("/releaseName").unwrap_or_else(|| target.map_or(own.clone(), |target| format!("{target}-{own}")));
    match name.get(..40).filter(|_| name.len() > LONGEST_NAME) {
        Some(start) => format!("{start}-{}", &hex::encode(Sha256::digest(&name))[..12]),
        None => name,
    }
}

/// The text under a key of a ConfigMap or a Secret, as it is written in git.
fn entry(object: &Found, key: &str) -> Option<String> {
    let (data, plain) = (object.written["data"][key].as_str(), object.written["stringData"][key].as_str());
    match object.kind() {
        _ if object.written.has("/sops") => None,
        "Secret" if plain.is_none() => String::from_utf8(BASE64_STANDARD.decode(data?.replace('\n', "")).ok()?).ok(),
        _ => plain.or(data).map(String::from),
    }
}

/// Inside a file, quotes around a variable outlast kustomize, so its value stays text.
fn keep_quoted(values: &mut Value, applied: &Value) {
    match values {
        Value::Object(map) => map.iter_mut().for_each(|(key, member)| keep_quoted(member, &applied[key])),
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(at, item)| keep_quoted(item, &applied[at])),
        _ if applied.is_string() && !values.is_string() => *values = escaped(applied),
        _ => {}
    }
}

#[derive(Default)]
struct Values {
    files: Vec<Value>,
    inline: Value,
    patches: Value,
    vars_from: Vec<Value>,
    /// Text with a variable that cannot be carried over.
    failed: Vec<String>,
    has_untyped: bool,
}

impl Values {
    fn translated(&mut self, walk: &mut Walk, holder: &Found, values: &Value) -> Value {
        let substitution = Substitution::above(walk, holder);
        self.has_untyped |= substitution.has_untyped(values);
        let values = substitution.translate(values, &mut self.failed);
        let is_used = values.to_string().replace("$${vars.", "").contains("${vars.");
        let new: Vec<Value> =
            substitution.vars_from().iter().filter(|it| is_used && !self.vars_from.contains(it)).cloned().collect();
        self.vars_from.extend(new);
        values
    }

    /// Secret values are never copied. If a generator has made the object of a file, trueup reads that where it is.
    fn add_secret(&mut self, walk: &Walk, text: &str) -> Result<(), String> {
        let files = walk.survey.under("", Kind::File).into_iter();
        let file = files.filter(|file| file.ends_with("ml")).find(|file| *walk.survey.text(file) == *text);
        let file = file
            .filter(|_| self.inline.is_null())
            .ok_or("its values are secret, so they are not copied; put them into a SOPS file under `valuesFiles`")?;
        self.files.push(format!("/{file}").into());
        Ok(())
    }

    fn add_reference(&mut self, walk: &mut Walk, release: &Found, reference: &Value) -> Result<(), String> {
        let (id, target) = (release.referred(reference, ""), reference.text("/targetPath"));
        let key = reference["valuesKey"].as_str().unwrap_or("values.yaml");
        let object = walk.find(&id);
        let value = match object.as_ref().and_then(|object| Some((object, entry(object, key)?))) {
            Some((object, text)) if (object.kind() == "Secret" || text.contains("ENC[")) && target.is_empty() => {
                return self.add_secret(walk, &text);
            }
            Some((object, text)) if target.is_empty() => {
                let values = parse_values(&text).map_err(|why| format!("{key} of {id} holds no values: {why}"))?;
                let mut values = self.translated(walk, object, &values);
                let applied = Substitution::above(walk, object).resolve(&object.written);
                keep_quoted(&mut values, &parse_values(applied["data"][key].text("")).unwrap_or_default());
                merge(&mut self.inline, values);
                return Ok(());
            }
            Some((object, _)) if object.kind() == "ConfigMap" => {
                let text = object.body["data"][key].as_str().unwrap_or_default();
                let unquoted = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote));
                escaped(
                    &unquoted
                        .or((reference["literal"] == true).then_some(text))
                        .map_or_else(|| typed(text), Value::from),
                )
            }
            _ if target.is_empty() => {
                return Err(format!(
                    "git has no plain {key} in {id}; put those values into a file under `valuesFiles`, which SOPS may encrypt"
                ));
            }
            _ => {
                let (kind, name) = id.split_once('/').unwrap_or_default();
                let from = json!({if kind == "Secret" { "secret" } else { "configMap" }: name});
                self.vars_from.extend((!self.vars_from.contains(&from)).then_some(from));
                format!("${{vars.{key}}}").into()
            }
        };
        set_path(&mut self.inline, target, value).ok_or_else(|| format!("`{target}` is no path of values"))
    }

    fn of(walk: &mut Walk, it: &mut Reading) -> Self {
        let (mut values, references) = (Self::default(), it.list("/valuesFrom"));
        for (index, reference) in references.iter().enumerate() {
            let is_rival = |other: &Value| {
                other["valuesKey"] == reference["valuesKey"]
                    && other["name"] != reference["name"]
                    && other.has("/targetPath")
            };
            let is_variable = reference.has("/targetPath") && reference["kind"] == "Secret";
            let added = match is_variable && references.iter().any(is_rival) {
                true => Err("two objects have this key, and trueup's variables go by the key alone; rename one".into()),
                false => values.add_reference(walk, &it.found, reference),
            };
            if is_variable && reference["optional"] == true {
                it.note(
                    &format!("/valuesFrom/{index}/optional"),
                    "what `varsFrom` names must exist; remove it where it does not",
                );
            }
            added.unwrap_or_else(|why| it.lose(&format!("/valuesFrom/{index}"), why));
        }
        it.pass_over("", "values");
        let own = values.translated(walk, &it.found, it.found.written.at("/spec/values"));
        merge(&mut values.inline, own);
        let mut written = Reading::new(&Found { body: it.found.written.clone(), ..Found::default() });
        values.patches = values.translated(walk, &it.found, &post_renderers(&mut written).into());
        post_renderers(it);
        if values.has_untyped {
            it.note("/values", "a value that is only a variable from the cluster is text, where Flux makes a number of digits; write any number into the spec");
        }
        values.failed.iter().for_each(|text| {
            it.lose("/values", format!("a variable in `{text}` has no value in git, or a form that trueup lacks"))
        });
        values
    }
}

fn post_renderers(it: &mut Reading) -> Vec<Value> {
    let mut patches = Vec::new();
    for index in 0..it.peek("").list("/postRenderers").len() {
        let field = |name: &str| format!("/postRenderers/{index}/kustomize/{name}");
        patches.extend(it.list(&field("patches")));
        patches.extend(it.list(&field("patchesStrategicMerge")).into_iter().map(|patch| json!({"patch": patch})));
        patches.extend(it.list(&field("patchesJson6902")));
        it.lose_if_set(
            &field("images"),
            "trueup cannot replace a chart's images by name; set them by `values` or `patches`",
        );
    }
    patches
}

/// The keys for how it is installed, upgraded and repaired.
fn behaviour(it: &mut Reading) -> Value {
    let remediation = it.take("/upgrade/remediation");
    let rolls_back = (remediation.number("/retries") != 0 || remediation["remediateLastFailure"] == true)
        && it.peek("/upgrade/strategy/name") != "RetryOnFailure";
    if it.peek("/install/crds") == "Skip" || it.flag("/install/skipCRDs") {
        it.lose(
            "/install/crds",
            "trueup applies a chart's crds/; `exclude: [CustomResourceDefinition]` leaves out all of its CRDs",
        );
    }
    let forces = it.flag("/upgrade/force");
    for action in ["/install", "/upgrade"] {
        it.lose_if_set(&format!("{action}/disableHooks"), "trueup runs a chart's hooks");
        it.pass_over(
            action,
            "crds createNamespace remediation strategy timeout cleanupOnFail replace serverSideApply disableWait",
        );
        it.pass_over(
            action,
            "disableWaitForJobs disableOpenAPIValidation disableSchemaValidation disableTakeOwnership",
        );
    }
    it.pass_over("", "rollback uninstall maxHistory persistentClient storageNamespace waitStrategy postRenderStrategy");
    let rule = |rule: &Value| {
        let target = &rule["target"];
        compact(
            json!({"kind": target["kind"], "name": target["name"], "namespace": target["namespace"], "paths": rule["paths"]}),
        )
    };
    json!({
        "onFailure": rolls_back.then_some("rollback"),
        "recreate": forces.then_some(common::RECREATED),
        "drift": (it.text("/driftDetection/mode").as_deref() == Some("warn")).then_some("report"),
        "ignore": it.list("/driftDetection/ignore").iter().map(rule).collect::<Vec<_>>(),
        "health": health::rules(it),
    })
}

pub fn read(walk: &mut Walk, it: &mut Reading) -> Option<()> {
    let unit = walk.add_unit(&it.found);
    let spec = common::keys(walk, it, unit)?;
    it.pass_over("/chart", "metadata");
    let chart = match it.peek("").has("/chartRef") {
        true => sources::chart_by_reference(walk, it)?,
        false => sources::chart(walk, it, "/chart/spec")?,
    };
    if OWN_CHARTS.contains(&chart.text("/chart").rsplit('/').next()?) {
        walk.left_out.push(it.found.id());
        return None;
    }
    let (target, values) = (it.text("/targetNamespace"), Values::of(walk, it));
    let files = [chart.list("/valuesFiles"), &values.files].concat();
    it.note_if_set("/test/ignoreFailures", "a test that fails makes the app Degraded");
    it.pass_over("/test", "timeout");
    let keys = json!({
        "release": release_name(it, target.as_deref()),
        "valuesFiles": files,
        "values": values.inline,
        "test": it.flag("/test/enable").then_some(true),
    });
    let own = json!({
        "namespace": target.unwrap_or_else(|| it.found.namespace().into()),
        "sources": [compact(merged(chart, keys))],
        "varsFrom": values.vars_from,
        "patches": ([values.patches.list(""), escaped(&Vec::from_iter(common::metadata_patch(it)).into()).list("")].concat()),
    });
    walk.units[unit].spec = Some(compact(merged(merged(spec, own), behaviour(it))));
    Some(())
}
