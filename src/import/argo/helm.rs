//! The `helm` fields of an Application's source.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};
use trueup_core::manifest::Json;

use super::generators::glob;
use crate::import::reading::Reading;
use crate::import::values::{below, compact, escaped, parse_values, set_path, text_of, typed};
use crate::import::walk::Walk;
use crate::source::Kind;

static VARIABLES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(?:\$|\{(\w+)\}|(\w+))").expect("it is valid"));

/// One of an Application's sources.
pub struct Place {
    /// Its pointer in the `spec`.
    pub at: String,
    /// Its folder, if it is in this repository.
    pub folder: Option<String>,
}

impl Place {
    pub fn field(&self, name: &str) -> String {
        format!("{}/{name}", self.at)
    }

    /// Replaces the variables of Argo CD's build environment. Any other is empty there too.
    pub fn expand(&self, it: &mut Reading, field: &str, text: &str) -> String {
        let mut unknown = None;
        let expanded = VARIABLES.replace_all(text, |found: &Captures| {
            let Some(name) = found.get(1).or(found.get(2)).map(|name| name.as_str()) else { return "$".to_owned() };
            text_of(match name {
                "ARGOCD_APP_NAME" => it.found.body.at("/metadata/name"),
                "ARGOCD_APP_NAMESPACE" => it.peek("/destination/namespace"),
                "ARGOCD_APP_PROJECT_NAME" => it.peek("/project"),
                "ARGOCD_APP_SOURCE_PATH" => it.peek(&self.field("path")),
                "ARGOCD_APP_SOURCE_REPO_URL" => it.peek(&self.field("repoURL")),
                "ARGOCD_APP_SOURCE_TARGET_REVISION" => it.peek(&self.field("targetRevision")),
                _ => {
                    unknown = unknown
                        .take()
                        .or((name.starts_with("ARGOCD_APP_") || name.starts_with("KUBE_")).then(|| name.to_owned()));
                    &Value::Null
                }
            })
        });
        unknown
            .into_iter()
            .for_each(|name| it.lose(&self.field(field), format!("trueup has no ${name}, so it is left empty")));
        expanded.into()
    }

    /// The path in this repository of a file that the source names.
    fn file(&self, walk: &Walk, it: &mut Reading, name: &str) -> Option<String> {
        let referred = name.strip_prefix('$').and_then(|rest| rest.split_once('/'));
        let referred = referred
            .and_then(|(alias, path)| Some((it.peek("").list("/sources").iter().find(|it| it["ref"] == alias)?, path)));
        if let Some((source, path)) = referred {
            let is_own =
                walk.is_own(source.text("/repoURL"), source["targetRevision"].as_str().filter(|it| !it.is_empty()));
            return is_own.then(|| below(&self.expand(it, "helm/valueFiles", path), ""));
        }
        let (path, folder) =
            (self.expand(it, "helm/valueFiles", name), self.folder.as_ref().filter(|_| !name.contains("://"))?);
        Some(below(if path.starts_with('/') { "" } else { folder }, &path))
    }

    fn values_files(&self, walk: &Walk, it: &mut Reading) -> Vec<Value> {
        let (optional, mut files) = (it.flag(&self.field("helm/ignoreMissingValueFiles")), Vec::new());
        for (index, name) in it.list(&self.field("helm/valueFiles")).iter().enumerate() {
            // The helm-secrets plugin decrypts with SOPS, as trueup does by itself.
            let name = name.text("").trim_start_matches("secrets://");
            match self.file(walk, it, name) {
                // A chart's own values come first in any case.
                _ if index == 0 && name.trim_start_matches("./") == "values.yaml" => {}
                Some(pattern) if pattern.contains(['*', '?', '[']) => {
                    let (matcher, all) =
                        (glob(&pattern[1..], true).ok(), walk.survey.under("", Kind::File).into_iter());
                    files.extend(
                        all.filter(|file| matcher.as_ref().is_some_and(|it| it.is_match(file)))
                            .map(|file| json!(format!("/{file}"))),
                    );
                }
                Some(path) => files.push(if optional { json!({"path": path, "optional": true}) } else { path.into() }),
                None => it.lose(
                    &self.field(&format!("helm/valueFiles/{index}")),
                    format!("trueup reads values files only from this repository; copy {name} here"),
                ),
            }
        }
        files
    }

    fn values(&self, walk: &Walk, it: &mut Reading, has_files: bool) -> Value {
        let (object, text) =
            (it.take(&self.field("helm/valuesObject")), it.text(&self.field("helm/values")).unwrap_or_default());
        let mut values = if object.is_object() {
            object
        } else {
            parse_values(&text)
                .inspect_err(|why| it.lose(&self.field("helm/values"), format!("it is not valid: {why}")))
                .unwrap_or_default()
        };
        for field in ["helm/parameters", "helm/fileParameters"] {
            for parameter in it.list(&self.field(field)) {
                let (name, text) = (parameter.text("/name"), self.expand(it, field, &text_of(&parameter["value"])));
                let value = match parameter["path"].as_str() {
                    Some(path) => self
                        .file(walk, it, path)
                        .filter(|it| walk.survey.kind(it).is_some())
                        .map(|it| (*walk.survey.text(&it)).into()),
                    None if parameter["forceString"] == true => Some(text.into()),
                    None => Some(typed(&text)),
                };
                if value.and_then(|value| set_path(&mut values, name, value)).is_none() {
                    it.lose(
                        &self.field(field),
                        format!("`{name}` is no path of values, or its file is not in this repository"),
                    );
                } else if has_files && name.contains('[') {
                    it.lose(
                        &self.field(field),
                        format!("`{name}` now replaces the whole list, if a values file has that; write the list out"),
                    );
                }
            }
        }
        escaped(&values)
    }

    /// The keys that a chart takes.
    pub fn chart_keys(&self, walk: &Walk, it: &mut Reading) -> Value {
        it.pass_over(
            &self.field("helm"),
            "version passCredentials skipTests skipSchemaValidation kubeVersion apiVersions",
        );
        it.lose_if_set(
            &self.field("helm/skipCrds"),
            "trueup applies a chart's crds/; `exclude: [CustomResourceDefinition]` leaves out all of its CRDs",
        );
        if it
            .text(&self.field("helm/namespace"))
            .is_some_and(|namespace| *it.peek("/destination/namespace") != namespace)
        {
            it.lose(&self.field("helm/namespace"), "a release is in its app's namespace");
        }
        let (release, files) = (it.text(&self.field("helm/releaseName")), self.values_files(walk, it));
        let release = release.unwrap_or_else(|| it.found.body.name().into());
        compact(json!({"release": release, "values": self.values(walk, it, !files.is_empty()), "valuesFiles": files}))
    }
}
