//! An Application.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};
use trueup_core::manifest::Json;

use super::{clusters, sources};
use crate::import::found::{ARGO_KINDS, is_argos};
use crate::import::reading::Reading;
use crate::import::values::{compact, merged};
use crate::import::walk::{Build, Walk};

/// With a server-side apply and a Namespace that is made when it is missing, these have nothing to decide.
const IDLE_OPTIONS: [&str; 10] = [
    "CreateNamespace",
    "ServerSideApply",
    "ApplyOutOfSyncOnly",
    "PrunePropagationPolicy",
    "PruneLast",
    "RespectIgnoreDifferences",
    "SkipDryRunOnMissingResource",
    "FailOnSharedResource",
    "ClientSideApplyMigration",
    "Validate",
];

/// One step of a jq path: a name, a quoted name, an index, an item chosen by a field, or every item.
static JQ_STEP: LazyLock<Regex> = LazyLock::new(|| {
    let chosen = r#"\[\]\??\s*\|\s*select\(\s*\.(?<key>\w+)\s*==\s*"(?<value>[^"/]*)"\s*\)"#;
    let pattern = format!(
        r#"^\s*\|?\s*(?:\.(?<name>\w+)|\.?\[?"(?<quoted>[^"]+)"\]?|\.?\[(?<index>\d+)\]|\.?{chosen}|\.?\[\])\??"#
    );
    Regex::new(&pattern).expect("it is valid")
});

fn pointer_of(mut jq: &str) -> Option<String> {
    let mut pointer = String::new();
    while !jq.trim().is_empty() {
        let step = JQ_STEP.captures(jq)?;
        let name = ["name", "quoted", "index"].iter().find_map(|group| step.name(group));
        pointer += &match (name, step.name("key")) {
            (Some(name), _) => format!("/{}", name.as_str().replace('~', "~0").replace('/', "~1")),
            (_, Some(key)) => format!("/[{}={}]", key.as_str(), &step["value"]),
            _ => "/*".into(),
        };
        jq = &jq[step[0].len()..];
    }
    Some(pointer)
}

fn ignored(it: &mut Reading) -> Vec<Value> {
    let mut rules = Vec::new();
    for (index, rule) in it.list("/ignoreDifferences").iter().enumerate() {
        let (mut paths, field) =
            (rule.list("/jsonPointers").to_vec(), |name: &str| format!("/ignoreDifferences/{index}/{name}"));
        for jq in rule.list("/jqPathExpressions").iter().map(|it| it.text("")) {
            match pointer_of(jq) {
                Some(pointer) => paths.push(pointer.into()),
                None => it.note(&field("jqPathExpressions"), format!("`{jq}` has no form as a path under `ignore`")),
            }
        }
        it.note_if_set(
            &field("managedFieldsManagers"),
            "trueup leaves what others add, but repairs what git declares; list such fields under `ignore`",
        );
        let kind = Some(rule.text("/kind")).filter(|kind| *kind != "*");
        let rule = compact(json!({"kind": kind, "name": rule["name"], "namespace": rule["namespace"], "paths": paths}));
        rules.extend(rule.has("/paths").then_some(rule));
    }
    rules
}

fn policy(it: &mut Reading) -> Value {
    let automated = it.take("/syncPolicy/automated");
    let (is_automatic, mut prunes) =
        (automated.is_object() && automated["enabled"] != false, automated["prune"] == true);
    for (index, option) in it.list("/syncPolicy/syncOptions").iter().enumerate() {
        match option.text("").split_once('=').unwrap_or_default() {
            ("Prune" | "Delete", "false" | "confirm") => prunes = false,
            (name, value)
                if IDLE_OPTIONS.contains(&name) || ["Prune", "Delete"].contains(&name) || value == "false" => {}
            _ => it.note(
                &format!("/syncPolicy/syncOptions/{index}"),
                format!("trueup applies server-side, with no {}; see `recreate`", option.text("")),
            ),
        }
    }
    it.pass_over("/syncPolicy", "retry");
    it.lose_if_set(
        "/syncPolicy/managedNamespaceMetadata",
        "declare the Namespace, with these, among the app's manifests",
    );
    json!({
        "gates": (!is_automatic).then(|| json!({"approval": true})),
        "prune": (!prunes).then_some(false),
        "drift": (automated["selfHeal"] != true).then_some("report"),
        "allowEmpty": (automated["allowEmpty"] == true).then_some(true),
    })
}

fn note_annotations(it: &mut Reading) {
    let addons = [
        ("notifications.argoproj.io", "notifications are set under `notify` in the daemon's configuration"),
        ("argocd-image-updater.argoproj.io", "list the images under `images`, with `update: auto`"),
    ];
    for (prefix, message) in addons {
        if it.found.body.members("/metadata/annotations").any(|(key, _)| key.starts_with(prefix)) {
            it.note(&format!("/metadata/annotations/{prefix}"), message);
        }
    }
}

/// A chart of Applications reads data, such as a file for each image's tag, whose values are now in the specs.
fn note_copied_inputs(it: &mut Reading, at: &str, source: &Value, build: &Build) {
    let Some(chart) = source["chart"].as_str().map(|chart| format!("{}/", chart.trim_start_matches('/'))) else {
        return;
    };
    let is_given = |file: &str| source["valuesFiles"].to_string().contains(&format!("\"/{file}\""));
    let input = |file: &String| match file.strip_prefix(&chart).map(|inner| inner.split('/').next().unwrap_or(inner)) {
        _ if is_given(file) => Some(file.clone()),
        Some("Chart.yaml" | "Chart.lock" | "templates" | "charts" | "crds") | None => None,
        Some(name) => (name == "values.yaml" || !name.starts_with("values") && !name.ends_with(".md"))
            .then(|| format!("{chart}{name}")),
    };
    let inputs = Vec::from_iter(build.files.iter().filter_map(input).collect::<BTreeSet<_>>()).join(", ");
    if !inputs.is_empty() {
        it.note(at, format!("its Applications are copied, and no longer follow {inputs}; `trueup import --check` tells when those change them"));
    }
}

/// Takes Argo CD's objects out of a source in this repository. None if nothing else remains.
fn follow(walk: &mut Walk, it: &mut Reading, at: &str, mut source: Value, unit: usize) -> Option<Value> {
    let namespace = it.peek("/destination/namespace").as_str().filter(|it| !it.is_empty()).unwrap_or("default");
    let build = walk.plan(json!([source]), "argocd", namespace, Some(unit));
    let objects = walk.build_if_parent(&build, it, at).unwrap_or_default();
    let (children, others): (Vec<_>, Vec<_>) = objects.into_iter().partition(|found| is_argos(&found.body));
    let is_only_a_parent = others.is_empty() && !children.is_empty();
    if !children.is_empty() {
        note_copied_inputs(it, at, &source, &build);
        source["exclude"] = json!(ARGO_KINDS);
    }
    others.into_iter().chain(children).for_each(|found| walk.add(found));
    (!is_only_a_parent).then_some(source)
}

pub fn read(walk: &mut Walk, it: &mut Reading) -> Option<()> {
    sources::apply_overrides(walk, &mut it.found.body);
    *it = Reading::new(&it.found);
    let unit = walk.add_unit(&it.found);
    if let Some(cluster) = clusters::name_of(walk, it.text("/destination/name"), it.text("/destination/server")) {
        walk.units[unit].cluster = cluster;
    }
    walk.units[unit].wave = Some(it.found.body.annotation("argocd.argoproj.io/sync-wave").trim().parse().unwrap_or(0));
    it.pass_over("", "project info revisionHistoryLimit");
    let mut all = Vec::new();
    for at in sources::pointers(it.peek("")) {
        let (converted, is_local) = sources::convert(walk, it, at.clone())?;
        let is_argo_cd = |source: &Value| {
            source.text("/chart").rsplit('/').next() == Some("argo-cd")
                || source.text("/git").contains("argoproj/argo-cd") && source.text("/path").starts_with("manifests")
        };
        if !is_local && converted.iter().any(is_argo_cd) {
            walk.left_out.push(it.found.id());
            return None;
        }
        all.extend(
            converted
                .into_iter()
                .filter_map(|source| if is_local { follow(walk, it, &at, source, unit) } else { Some(source) }),
        );
    }
    note_annotations(it);
    let keys = json!({"adopt": "manual", "dialect": "argocd", "namespace": it.text("/destination/namespace"), "ignore": ignored(it), "sources": all});
    let spec = compact(merged(keys, policy(it)));
    walk.units[unit].spec = spec.has("/sources").then_some(spec);
    Some(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn simple_jq_paths_become_pointers() {
        for (jq, pointer) in [
            (".webhooks[]?.clientConfig.caBundle", Some("/webhooks/*/clientConfig/caBundle")),
            (r#".metadata.annotations["a/b"]"#, Some("/metadata/annotations/a~1b")),
            (r#".spec.containers[] | select(.name == "proxy") | .image"#, Some("/spec/containers/[name=proxy]/image")),
            (".spec | keys", None),
        ] {
            assert_eq!(super::pointer_of(jq).as_deref(), pointer);
        }
    }
}
