//! The specs of teams' apps and previews, and the limits that bind them.

use trueup_core::manifest::{Fault, Node};
use trueup_core::spec::{AppName, AppSpec, Confinement, Layer, Merged, Signer, Vars};
use trueup_core::status::{Problem, Reason};

use super::cluster::Cluster;
use super::generator::Generator;
use super::layout::invalid;
use super::stack::{AppStack, implied_layer};
use super::variables::Variables;
use crate::source::{Outcome, Tree};

fn not_allowed(fault: Fault) -> Problem {
    Problem::from_fault(Reason::NotAllowed, fault)
}

/// A scope with nothing but what the generator's spec and its overrides define under `vars`.
pub fn handed_vars(platform: &AppStack, all: &Vars, mut bare: Vars) -> Vars {
    bare.push(all.hand_over(platform.layers().flat_map(Layer::var_names)));
    bare
}

/// The keys that the platform has not given a team, in any file of its repository.
fn check_team_keys(team: &AppStack) -> Outcome<()> {
    for layer in team.all_layers().chain(team.cluster.stack.layers()) {
        let mut keys = ["name", "provides", "varsFrom", "disposable"].into_iter();
        if let Some(key) = keys.find(|key| layer.keys.has(key)) {
            return Err(not_allowed(layer.fault_at(key, format!("a team's app may not set `{key}`; remove it"))));
        }
    }
    Ok(())
}

/// A team's app is rendered from the team's files alone.
fn check_names_no_file(layer: &Layer) -> Outcome<()> {
    let (keys, edits) = (&layer.keys, layer.keys.get("sources"));
    let mut changes = edits.into_iter().flat_map(Node::entries).map(|(_, changes)| changes).chain([keys]);
    let key = match () {
        _ if edits.is_some_and(|sources| !sources.items().is_empty()) => "sources",
        _ if changes.any(|it| it.has("valuesFiles")) => "valuesFiles",
        _ if keys.get("patches").is_some_and(|all| all.items().iter().any(|patch| patch.has("path"))) => "patches",
        _ => return Ok(()),
    };
    let message =
        format!("`{key}` names files here, but a team's app has only the team's; write values and patches in place");
    Err(invalid(layer.fault_at(key, message)))
}

fn check_account(platform: &AppStack) -> Outcome<()> {
    let message = "with `repository` or `pullRequests`, the spec must set `serviceAccount`, or others would get all of trueup's rights";
    platform.setter("serviceAccount").map(drop).ok_or_else(|| invalid(platform.own.fault_at("each", message)))
}

/// `needs` names the team's own apps first.
fn team_needs(merged: &mut Merged, team: &Cluster, generator: &str) -> Option<Node> {
    let mut needs = merged.keys.take("needs")?;
    for need in needs.items_mut() {
        if let Some(name) = need.as_text().filter(|name| team.apps.contains(*name)) {
            *need = Node { line: need.line, ..Node::text(format!("{generator}.{name}")) };
        }
    }
    Some(needs)
}

/// The platform's defaults, then the team's layers, then the platform's spec and overrides. `own` has the variables of
/// the platform, and `bare` those of the team's app before any file has defined one.
pub fn merge_team(platform: &AppStack, team: Option<&AppStack>, mut own: Vars, bare: Vars) -> Outcome<(Merged, Vars)> {
    let defaults = &platform.cluster.repository.defaults;
    check_account(platform)?;
    [defaults].into_iter().chain(platform.layers()).try_for_each(check_names_no_file)?;
    let (mut merged, mut vars) = (Merged::default(), handed_vars(platform, &own, bare));
    platform.merge([defaults], &mut merged, &mut own)?;
    // The platform's usual namespace is not one that the team's account may write to.
    merged.keys.take("namespace");
    let mut needs = None;
    if let Some(team) = team {
        check_team_keys(team)?;
        team.push_vars(&Variables::Offline(None), &mut vars)?;
        vars = handed_vars(platform, &own, vars);
        team.merge(team.all_layers(), &mut merged, &mut vars)?;
        if team.all_layers().any(|layer| layer.keys.has("needs")) {
            needs = team_needs(&mut merged, team.cluster, platform.folder.trim_start_matches("apps/"));
        }
        team.merge(platform.layers(), &mut merged, &mut own)?;
        team.add_folder(&mut merged)?;
    } else {
        platform.merge([&platform.own], &mut merged, &mut own)?;
    }
    needs.into_iter().for_each(|needs| merged.keys.append("needs", needs));
    let account = merged.keys.get("serviceAccount").cloned().unwrap_or_else(Node::empty_map);
    match account.as_text().and_then(|name| name.split_once('/')) {
        Some((namespace, _)) if !merged.keys.has("namespace") => {
            merged.keys.set("namespace", Node { line: account.line, ..Node::text(namespace) });
        }
        None if platform.setter("namespace").is_none() => {
            let message = "write `serviceAccount` as NAMESPACE/NAME, or set `namespace` too; the team could otherwise choose the account";
            return Err(invalid(merged.fault_at("serviceAccount", message)));
        }
        _ => {}
    }
    vars.inherit_secrets(&own);
    Ok((merged, vars))
}

pub fn merge_preview(stack: &AppStack, app: &AppName, own: &mut Vars) -> Outcome<Merged> {
    check_account(stack)?;
    let is_unique = |text: &str| ["${each.name}", "${vars.app}"].iter().any(|reference| text.contains(reference));
    let is_shared = |layer: &&Layer| !layer.keys.get("namespace").and_then(Node::as_text).is_some_and(is_unique);
    if let Some(layer) = stack.setter("namespace").filter(is_shared) {
        let message = "each preview needs a Namespace of its own, so `namespace` must hold ${each.name}";
        return Err(invalid(layer.fault_at("namespace", message)));
    }
    let namespace = Node::text(app.to_lowercase().replace(['.', '_'], "-"));
    let yes = || Node::from_json(&true.into(), 0);
    let implied = implied_layer([("namespace", namespace), ("disposable", yes()), ("prune", yes())], &stack.own);
    let (defaults, mut merged) = (&stack.cluster.repository.defaults, Merged::default());
    stack.merge([defaults, &implied].into_iter().chain(stack.layers()), &mut merged, own)?;
    stack.add_folder(&mut merged)?;
    if own.used_secrets().next().is_some() {
        let message = "a preview runs a pull request's code, so its spec may use no variable from a Secret";
        return Err(not_allowed(stack.own.fault_at("each", message)));
    }
    Ok(merged)
}

/// `also_allowed` are further addresses that the platform has written itself.
pub fn confine(
    spec: &mut AppSpec,
    merged: &Merged,
    generator: &Generator,
    tree: &Tree,
    also_allowed: Vec<String>,
) -> Outcome<()> {
    if spec.sources.iter().any(|source| source.decrypt) {
        let message = "a team's app or a preview gets no decryption; remove `decrypt`";
        return Err(not_allowed(merged.fault_at("sources", message)));
    }
    let each = generator.each.as_ref().map_err(Clone::clone)?;
    let verify = match &each.verify {
        Some(Signer::Key(path)) => Some(Signer::key(&tree.text(&tree.relative(path))?)),
        other => other.clone(),
    };
    spec.confinement = Some(Confinement { allow_sources: [each.allow_sources.clone(), also_allowed].concat(), verify });
    Ok(())
}
