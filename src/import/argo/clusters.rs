//! The clusters that an Argo CD knows.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use trueup_core::manifest::Json;

use super::template::normalize;
use crate::import::walk::Walk;

const OWN_SERVER: &str = "https://kubernetes.default.svc";
const OWN_NAME: &str = "in-cluster";

/// Each as `{name, server, project, metadata}`. Nothing else is read from their Secrets.
pub fn registered(walk: &Walk) -> Vec<Value> {
    let secrets = walk
        .objects
        .values()
        .map(|found| &found.body)
        .filter(|it| it.label("argocd.argoproj.io/secret-type") == "cluster");
    let cluster = |secret: &Value| {
        let decoded = |key: &str| String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok();
        let text = |key: &str| {
            secret["stringData"][key].as_str().map(String::from).or_else(|| decoded(key)).unwrap_or_default()
        };
        let metadata =
            json!({"labels": secret.at("/metadata/labels"), "annotations": secret.at("/metadata/annotations")});
        json!({"name": text("name"), "server": text("server"), "project": text("project"), "metadata": metadata})
    };
    let mut all: Vec<Value> = secrets.map(cluster).collect();
    if all.iter().all(|cluster| cluster["server"] != OWN_SERVER) {
        all.push(json!({"name": OWN_NAME, "server": OWN_SERVER, "project": ""}));
    }
    all
}

/// trueup's name for a destination. None for the cluster that Argo CD runs in.
pub fn name_of(walk: &Walk, name: Option<String>, server: Option<String>) -> Option<String> {
    let server = server.map(|server| server.trim_end_matches('/').trim_end_matches(":443").to_owned());
    let is_it = |cluster: &Value| {
        cluster["name"].as_str() == name.as_deref() || cluster["server"].as_str() == server.as_deref()
    };
    match (registered(walk).into_iter().find(is_it), server) {
        (Some(cluster), _) => (cluster["server"] != OWN_SERVER).then(|| normalize(cluster.text("/name"))),
        (None, Some(server)) if server.starts_with(OWN_SERVER) => None,
        (None, server) => {
            Some(normalize(&name.or(server.map(|it| it.replace("https://", "")))?)).filter(|it| it != OWN_NAME)
        }
    }
}

/// Whether a label selector takes these labels.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |rule: &Value| {
        let value = &labels[rule.text("/key")];
        match rule.text("/operator") {
            "In" => rule.list("/values").contains(value),
            "NotIn" => !rule.list("/values").contains(value),
            operator => value.is_null() == (operator == "DoesNotExist"),
        }
    };
    selector.members("/matchLabels").all(|(key, value)| labels[key] == *value)
        && selector.list("/matchExpressions").iter().all(holds)
}
