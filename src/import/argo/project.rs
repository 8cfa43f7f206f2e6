//! What an AppProject says of its Applications.

use serde_json::{Value, json};
use trueup_core::manifest::Json;

use super::generators::glob;
use crate::import::found::{Found, Unit};
use crate::import::reading::Reading;
use crate::import::values::{compact, merge};
use crate::import::walk::Walk;

fn fits(pattern: &Value, text: &str) -> bool {
    glob(pattern.text(""), false).is_ok_and(|glob| glob.is_match(text))
}

fn is_in_window(window: &Value, application: &Value) -> bool {
    let destination = application.at("/spec/destination");
    let names = [
        ("/applications", [application.name(); 2]),
        ("/namespaces", [destination.text("/namespace"); 2]),
        ("/clusters", [destination.text("/name"), destination.text("/server")]),
    ];
    let given = names.iter().filter(|(key, _)| !window.list(key).is_empty());
    let matches: Vec<bool> =
        given.map(|(key, names)| window.list(key).iter().any(|it| names.iter().any(|name| fits(it, name)))).collect();
    matches.contains(&true) && (window["andOperator"] != true || !matches.contains(&false))
}

/// Says whether the unit has got an account.
fn apply(project: &Found, unit: &mut Unit) -> bool {
    let (application, Some(spec)) = (&unit.from.body, &mut unit.spec) else { return true };
    let window =
        |it: &Value| compact(json!({it.text("/kind"): it["schedule"], "for": it["duration"], "zone": it["timeZone"]}));
    let windows: Vec<Value> =
        project.body.list("/spec/syncWindows").iter().filter(|it| is_in_window(it, application)).map(window).collect();
    if !windows.is_empty() {
        merge(spec, json!({"gates": {"windows": windows}}));
    }
    let destination = application.at("/spec/destination");
    let is_its = |it: &&Value| {
        let fits_if_set = |key: &str| !it.has(key) || !destination.has(key) || fits(it.at(key), destination.text(key));
        fits_if_set("/server") && fits_if_set("/namespace")
    };
    let account = project.body.list("/spec/destinationServiceAccounts").iter().find(is_its);
    account.map(|it| spec["serviceAccount"] = it.text("/defaultServiceAccount").replace(':', "/").into()).is_some()
}

pub fn apply_projects(walk: &mut Walk) {
    for project in walk.objects.values().filter(|found| found.kind() == "AppProject") {
        let units = walk.units.iter_mut().filter(|unit| unit.from.body["spec"]["project"] == project.body.name());
        let has_accounts = units.map(|unit| apply(project, unit)).collect::<Vec<_>>().iter().all(|has| *has);
        let mut it = Reading::new(project);
        it.pass_over("", "description syncWindows destinationServiceAccounts orphanedResources sourceNamespaces permitOnlyProjectScopedClusters");
        it.note_if_set("/roles", "trueup has no roles; who may push and who may write its namespace decide");
        it.note_if_set("/signatureKeys", "commits are checked by `repo.gpgKeysFile` in the daemon's configuration");
        let allows_all =
            |rule: &Value| *rule == "*" || rule.is_object() && rule.members("").all(|(_, pattern)| pattern == "*");
        let limits = "sourceRepos destinations clusterResourceWhitelist namespaceResourceWhitelist clusterResourceBlacklist namespaceResourceBlacklist";
        for limit in limits.split(' ') {
            let rules = it.list(&format!("/{limit}"));
            let is_limit = !rules.is_empty() && (limit.ends_with("Blacklist") || !rules.iter().all(allows_all));
            match limit {
                "sourceRepos" if is_limit => {
                    it.note("/sourceRepos", "sources are limited by `allowSources` in the daemon's configuration")
                }
                _ if is_limit && !has_accounts => it.note(
                    &format!("/{limit}"),
                    "nothing enforces it; give the apps a `serviceAccount` with those rights",
                ),
                _ => {}
            }
        }
        walk.lost.extend(it.finish());
    }
}
