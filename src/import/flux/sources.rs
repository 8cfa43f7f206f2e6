//! Flux's sources, as the keys of trueup's.

use serde_json::{Value, json};
use trueup_core::manifest::Json;

use super::common::NAMESPACE;
use super::substitution::{Substitution, UNRESOLVED};
use crate::import::found::Found;
use crate::import::reading::Reading;
use crate::import::values::{below, compact, is_release};
use crate::import::walk::Walk;

/// `flux bootstrap` and the Flux Operator make it, so git need not have it.
fn is_bootstrap(id: &str) -> bool {
    id.ends_with(&format!("Repository/{NAMESPACE}/{NAMESPACE}")) && !id.starts_with("Helm")
}

pub fn is_known(walk: &Walk, user: &Found, reference: &Value) -> bool {
    let id = user.referred(reference, "");
    is_bootstrap(&id) || walk.objects.contains_key(&id) || generator_of(walk, &id).is_some()
}

/// The ArtifactGenerator that makes an ExternalArtifact, and its entry for it.
fn generator_of(walk: &Walk, id: &str) -> Option<(Found, Value)> {
    walk.objects.values().filter(|_| id.starts_with("ExternalArtifact/")).find_map(|found| {
        let makes_it = |artifact: &&Value| found.referred(artifact, "ExternalArtifact") == id;
        let artifact = found.body.list("/spec/artifacts").iter().find(makes_it)?;
        (found.kind() == "ArtifactGenerator").then(|| (found.clone(), artifact.clone()))
    })
}

/// Reads the source that `user` names at `pointer`.
fn with_source(
    walk: &mut Walk,
    user: &mut Reading,
    pointer: &str,
    read: impl FnOnce(&mut Walk, &mut Reading) -> Option<Value>,
) -> Option<Value> {
    let reference = user.take(pointer);
    let id = user.found.referred(&reference, "");
    let mut source = walk.objects.get(&id).map(Reading::new);
    let keys = source.as_mut().and_then(|source| {
        if !Substitution::above(walk, &source.found).unresolved(&source.found.written["spec"]).is_empty() {
            user.lose(pointer, format!("{id}: {UNRESOLVED}"));
        }
        source.pass_over(
            "",
            "interval timeout suspend accessFrom passCredentials type layerSelector recurseSubmodules sparseCheckout",
        );
        for login in ["secretRef", "certSecretRef", "proxySecretRef", "serviceAccountName"] {
            source.note_if_set(&format!("/{login}"), "logins go under `credentials` in the daemon's configuration");
        }
        if source.text("/provider").is_some_and(|provider| provider != "generic") {
            source.note(
                "/provider",
                "a cloud's login needs its helper under `credentials` in the daemon's configuration",
            );
        }
        source.note_if_set("/insecure", "trueup reaches a registry over HTTP only on loopback");
        source.note_if_set(
            "/verify",
            "signatures are checked by `verify` on the source, or for this repository by `repo` in the configuration",
        );
        source.note_if_set("/ignore", "trueup has no such filter; check that it hides no manifest");
        read(walk, source)
    });
    match (&keys, source) {
        (Some(_), Some(source)) => walk.lost.extend(source.finish()),
        (_, Some(_)) => user.lose(pointer, format!("trueup has no source like {id}, so this is left out")),
        (_, None) => user.lose(pointer, format!("{id} is not in git, so this is left out")),
    }
    keys.map(compact)
}

fn git(walk: &Walk, it: &mut Reading, path: &str) -> Option<Value> {
    let (url, branch, name) = (it.text("/url")?, it.text("/ref/branch"), it.text("/ref/name"));
    let (commit, tag, range) = (it.text("/ref/commit"), it.text("/ref/tag"), it.text("/ref/semver"));
    if range.is_some() && commit.is_none() && name.is_none() {
        it.lose("/ref/semver", "trueup has no ranges of git tags; write the tag under `ref`");
    }
    let fixed = commit.or(name.clone().filter(|name| name.starts_with("refs/tags/"))).or(tag).or(range);
    let branch = name.or(branch).map(|name| name.trim_start_matches("refs/heads/").to_owned());
    let other = fixed.as_ref().or(branch.as_ref().filter(|branch| !walk.survey.is_checked_out(branch)));
    if let Some(other) = other.filter(|_| is_bootstrap(&it.found.id())) {
        it.lose("/ref", format!("Flux deploys {other}, and not what is checked out; import there, and set `repo.ref` in the daemon's configuration"));
    }
    if is_bootstrap(&it.found.id()) || fixed.is_none() && walk.is_own(&url, branch.as_deref()) {
        return Some(json!({"path": below(path, "")}));
    }
    let follow = fixed.is_none().then_some(true);
    Some(
        json!({"git": url, "ref": fixed.or(branch).unwrap_or("master".into()), "path": below(path, "")[1..], "follow": follow}),
    )
}

fn artifact(it: &mut Reading, path: &str) -> Option<Value> {
    let (url, tag) = (it.text("/url")?.replace("oci://", ""), it.text("/ref/tag").unwrap_or("latest".into()));
    let digest = it.text("/ref/digest");
    if it.text("/ref/semver").is_some() && digest.is_none() {
        it.lose("/ref/semver", "trueup has no ranges for an artifact that is no chart; write the tag under `oci`");
    }
    let follow = (digest.is_none() && !is_release(&tag)).then_some(true);
    let name = digest.map_or_else(|| format!("{url}:{tag}"), |digest| format!("{url}@{digest}"));
    Some(json!({"oci": name, "path": below(path, "")[1..], "follow": follow}))
}

/// An artifact that is made by copying folders is only another name for them.
fn copied(walk: &mut Walk, generator: &Found, artifact: &Value, path: &str) -> Option<Value> {
    let (path, copies) = (below(path, ""), artifact.list("/copy"));
    if copies.iter().any(|copy| copy.has("/exclude") || !["", "Overwrite"].contains(&copy.text("/strategy"))) {
        return None;
    }
    copies.iter().rev().find_map(|copy| {
        let (alias, from) = copy.text("/from").strip_prefix('@')?.split_once('/')?;
        let folder = from.strip_suffix("**").filter(|folder| !folder.contains(['*', '?', '{']))?;
        let to = below(copy.text("/to").strip_prefix("@artifact")?, "");
        let rest =
            path.strip_prefix(to.trim_end_matches('/')).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        let index = generator.body.list("/spec/sources").iter().position(|source| source["alias"] == alias)?;
        let is_plain = generator.body["spec"]["sources"][index]["kind"] != "ExternalArtifact";
        is_plain
            .then(|| locate(walk, &mut Reading::new(generator), &format!("/sources/{index}"), &below(folder, rest)))?
    })
}

/// The keys of a source for `path`, inside what `user` names at `pointer`.
pub fn locate(walk: &mut Walk, user: &mut Reading, pointer: &str, path: &str) -> Option<Value> {
    let reference = user.take(pointer);
    let id = user.found.referred(&reference, "");
    if is_bootstrap(&id) && !(id.starts_with("Git") && walk.objects.contains_key(&id)) {
        return Some(json!({"path": below(path, "")}));
    }
    if let Some((generator, artifact)) = generator_of(walk, &id) {
        let keys = copied(walk, &generator, &artifact, path);
        if keys.is_none() {
            user.lose(pointer, format!("{} does more than copy folders for it, so this is left out", generator.id()));
        }
        return keys;
    }
    with_source(walk, user, pointer, |walk, source| match source.found.kind() {
        "GitRepository" => git(walk, source, path),
        "OCIRepository" => artifact(source, path),
        _ => None,
    })
}

/// Flux takes the newest release in a range by itself.
fn versioned(mut keys: Value, version: String) -> Value {
    keys["follow"] = json!((!is_release(&version)).then_some(true));
    keys["version"] = version.into();
    keys
}

/// For the fields of a HelmChart, which are at `at` in `user`.
pub fn chart(walk: &mut Walk, user: &mut Reading, at: &str) -> Option<Value> {
    let field = |name: &str| format!("{at}/{name}");
    user.pass_over(at, "interval reconcileStrategy suspend");
    user.note_if_set(&field("verify"), "signatures are checked by `verify` on the source");
    let (name, version) = (user.text(&field("chart")).unwrap_or_default(), user.text(&field("version")));
    let mut files = user.list(&field("valuesFiles"));
    files.extend(user.text(&field("valuesFile")).map(Value::from));
    let optional = user.flag(&field("ignoreMissingValuesFiles"));
    let mut keys = match user.peek(&field("sourceRef/kind")).as_str() {
        Some("HelmRepository") => with_source(walk, user, &field("sourceRef"), |_, source| {
            Some(versioned(json!({"chart": name, "repo": source.text("/url")?}), version.unwrap_or("*".into())))
        })?,
        _ => locate(walk, user, &field("sourceRef"), &name)?,
    };
    if is_local(&keys) {
        let defaults = below(keys.text("/path"), "values.yaml");
        if !files.is_empty()
            && walk.survey.kind(&defaults).is_some()
            && files.iter().all(|it| below(it.text(""), "") != defaults)
        {
            user.lose(
                &field("valuesFiles"),
                "Flux uses these in place of the chart's values.yaml, and trueup on top of it",
            );
        }
        let file = |path: String| if optional { json!({"path": path, "optional": true}) } else { path.into() };
        let files: Vec<Value> = files.iter().map(|path| file(below(path.text(""), ""))).collect();
        keys = json!({"chart": keys["path"], "valuesFiles": files});
    } else if files.iter().any(|file| !below(file.text(""), "").ends_with("/values.yaml")) {
        user.lose(&field("valuesFiles"), "trueup reads values files only from this repository; copy them here");
    }
    Some(keys)
}

pub fn chart_by_reference(walk: &mut Walk, user: &mut Reading) -> Option<Value> {
    if user.peek("/chartRef/kind") == "ExternalArtifact" {
        let keys = locate(walk, user, "/chartRef", "")?;
        return Some(if is_local(&keys) { json!({"chart": keys["path"]}) } else { keys });
    }
    with_source(walk, user, "/chartRef", |walk, source| {
        let version =
            source.peek("/ref/semver").as_str().or(source.peek("/ref/tag").as_str().filter(|tag| is_release(tag)));
        match (source.found.kind(), version.map(|version| version.replace('_', "+"))) {
            ("HelmChart", _) => chart(walk, source, ""),
            ("OCIRepository", Some(version)) if !source.peek("/ref").has("/digest") => {
                source.pass_over("/ref", "semver tag");
                Some(versioned(json!({"chart": source.text("/url")?}), version))
            }
            ("OCIRepository", _) => artifact(source, ""),
            _ => None,
        }
    })
}

pub fn is_local(keys: &Value) -> bool {
    !["/git", "/oci", "/repo"].iter().any(|key| keys.has(key)) && !keys.text("/chart").starts_with("oci://")
}
