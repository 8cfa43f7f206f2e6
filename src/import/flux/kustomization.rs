//! A Kustomization.

use globset::GlobBuilder;
use serde_json::{Value, json};
use trueup_core::manifest::{Json, yaml};

use super::substitution::Substitution;
use super::{common, health, images, sources};
use crate::import::found::{ARGO_KINDS, Found, is_argos, is_fluxs};
use crate::import::reading::Reading;
use crate::import::values::{compact, escaped, merge, merged, text_of};
use crate::import::walk::{Build, Walk};
use crate::source::split;

const PART_OF_FLUX: &str = "app.kubernetes.io/part-of=flux";
const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

fn is_controller(object: &Value) -> bool {
    object.label("app.kubernetes.io/part-of") == "flux"
}

fn edits(it: &mut Reading) -> Value {
    let mut patches = it.list("/patches");
    patches.extend(it.list("/patchesStrategicMerge").into_iter().map(|patch| json!({"patch": patch})));
    patches.extend(it.list("/patchesJson6902"));
    patches.extend(common::metadata_patch(it));
    it.pass_over("", "ignoreMissingComponents");
    compact(json!({
        "namespace": it.text("/targetNamespace"),
        "namePrefix": it.text("/namePrefix"),
        "nameSuffix": it.text("/nameSuffix"),
        "components": it.list("/components"),
        "images": it.list("/images"),
        "patches": patches,
    }))
}

/// Such a patch has done its work once the import has read those objects.
fn is_for_flux(patch: &Value) -> bool {
    let own = || yaml::parse_one(patch.text("/patch")).and_then(|node| node.into_json()).unwrap_or_default();
    let (target, kinds) =
        (&patch["target"], ["HelmRelease", "Kustomization", "OCIRepository", "GitRepository", "HelmRepository"]);
    target.text("/group").ends_with(".fluxcd.io")
        || kinds.contains(&target.text("/kind"))
        || target.is_null() && is_fluxs(&own())
}

/// By the `.sourceignore` files above it, in which the last line that matches decides.
fn is_ignored(walk: &Walk, file: &str) -> bool {
    let folders = [0].into_iter().chain(file.match_indices('/').map(|(at, _)| at + 1)).map(|at| file.split_at(at));
    let verdict = |(folder, inner): (&str, &str)| {
        walk.survey.text(&format!("{folder}.sourceignore")).lines().rev().find_map(|line| {
            let rule = line.trim().trim_start_matches('!').trim_end_matches('/');
            let rule = if rule.contains('/') { rule.trim_start_matches('/').into() } else { format!("**/{rule}") };
            let glob = GlobBuilder::new(&format!("{{{rule},{rule}/**}}")).literal_separator(true).build().ok()?;
            (!line.trim().is_empty() && glob.compile_matcher().is_match(inner)).then(|| !line.starts_with('!'))
        })
    };
    folders.rev().find_map(verdict).unwrap_or(false)
}

/// Flux and trueup choose the files of a folder without a kustomization by different rules.
fn check_plain_folder(walk: &Walk, it: &mut Reading, path: &str, build: &Build) {
    let is_plain =
        |folder: &str| KUSTOMIZATION_FILES.iter().all(|name| walk.survey.kind(&format!("{folder}/{name}")).is_none());
    let top = path.trim_start_matches('/');
    let is_loose = |file: &&String| {
        let mut folders =
            std::iter::successors(Some(split(file).0), |it| (!it.is_empty() && *it != top).then(|| split(it).0));
        file.starts_with(top) && folders.all(is_plain)
    };
    for file in build.files.iter().filter(is_loose) {
        let name = split(file).1.to_lowercase();
        if name.ends_with("ml") && is_ignored(walk, file) {
            it.lose("/path", format!("trueup reads {file}, which a .sourceignore hides from Flux; move it, or list the folder's files in a kustomization.yaml"));
        } else if name.ends_with(".json") {
            it.lose(
                "/path",
                format!("trueup reads {file}, which Flux skips; list the folder's files in a kustomization.yaml"),
            );
        } else if name.starts_with("values") && walk.survey.text(file).contains("apiVersion:") {
            it.lose(
                "/path",
                format!("trueup skips {file} for its name; list the folder's files in a kustomization.yaml"),
            );
        }
    }
}

/// Takes Flux's objects out of the source, and says whether any others remain.
fn follow(walk: &mut Walk, it: &mut Reading, source: &mut Value, substitution: &Substitution, unit: usize) -> bool {
    let build = walk.plan(json!([escaped(source)]), "flux", "default", Some(unit));
    check_plain_folder(walk, it, source.text("/path"), &build);
    walk.units[unit].policies =
        build.files.iter().flat_map(|file| images::markers(&walk.survey.text(file)).collect::<Vec<_>>()).collect();
    let Some(objects) = walk.build_if_parent(&build, it, "/path") else { return true };
    let has = |test: fn(&Value) -> bool| objects.iter().any(|found| test(&found.body));
    let mut kinds = Vec::from_iter(has(is_fluxs).then_some("*.fluxcd.io"));
    kinds.extend(
        has(|it| it.text("/apiVersion").starts_with("fluxcd.controlplane.io")).then_some("*.fluxcd.controlplane.io"),
    );
    kinds.extend(ARGO_KINDS.iter().filter(|_| has(is_argos)));
    let mut patches: Vec<Value> =
        source.list("/kustomize/patches").iter().filter(|it| !is_for_flux(it)).cloned().collect();
    if has(is_controller) {
        let patch = json!({"$patch": "delete", "apiVersion": "v1", "kind": "Any", "metadata": {"name": "any"}});
        patches.push(json!({"target": {"labelSelector": PART_OF_FLUX}, "patch": patch}));
        walk.left_out.push(format!("what has the label {PART_OF_FLUX}"));
    }
    source["kustomize"] = compact(merged(source["kustomize"].take(), json!({"patches": patches})));
    source["exclude"] = kinds.into();
    let has_rest = has(|it| !is_fluxs(it) && !is_argos(it) && !is_controller(it));
    for found in objects {
        walk.add(Found { body: substitution.resolve(&found.body), ..found });
    }
    has_rest
}

/// The app's `vars` and `varsFrom`. Its parent may have put variables into them.
fn variables(walk: &mut Walk, it: &mut Reading, own: &Substitution) -> Value {
    let (above, mut failed) = (Substitution::above(walk, &it.found), Vec::new());
    let written = above.translate(it.found.written.at("/spec/postBuild/substitute"), &mut failed);
    let mut vars: serde_json::Map<_, _> =
        written.members("").map(|(name, value)| (name.clone(), text_of(value).into())).collect();
    failed.iter().for_each(|text| it.lose("/postBuild/substitute", format!("`{text}` has no value in git")));
    if vars.remove("cluster").is_some_and(|name| name != *walk.cluster) {
        it.lose("/postBuild/substitute/cluster", "in trueup, the variable `cluster` is always the cluster's name");
    }
    for (index, reference) in it.list("/postBuild/substituteFrom").iter().enumerate() {
        if reference["optional"] == true && walk.find(&it.found.referred(reference, "")).is_none() {
            it.note(
                &format!("/postBuild/substituteFrom/{index}/optional"),
                "what `varsFrom` names must exist; remove it where it does not",
            );
        }
    }
    it.pass_over("/postBuild", "substitute substituteStrategy");
    let inherited = above
        .vars_from()
        .iter()
        .filter(|from| written.to_string().contains("${vars.") && !own.vars_from().contains(from));
    json!({"vars": vars, "varsFrom": inherited.chain(own.vars_from()).collect::<Vec<_>>()})
}

pub fn read(walk: &mut Walk, it: &mut Reading) -> Option<()> {
    let unit = walk.add_unit(&it.found);
    let mut spec = common::keys(walk, it, unit)?;
    let path = it.text("/path").unwrap_or_default();
    let mut source = sources::locate(walk, it, "/sourceRef", &path)?;
    let (substitution, decrypts) = (Substitution::of(walk, &it.found), !it.take("/decryption").is_null());
    source["kustomize"] = edits(it);
    source = compact(source);
    let has_objects = !sources::is_local(&source) || follow(walk, it, &mut source, &substitution, unit);
    if !sources::is_local(&source) {
        it.note(
            "/sourceRef",
            "the import does not look into another repository; any of Flux's objects there are applied as they are",
        );
        source["decrypt"] = json!((decrypts && source.has("/git")).then_some(true));
    }
    source["envsubst"] = json!(substitution.is_on().then_some(true));

    let (of_flux, others): (Vec<Value>, Vec<Value>) = it.list("/healthChecks").into_iter().partition(is_fluxs);
    let mut awaits: Vec<String> = of_flux.iter().map(|check| it.found.referred(check, "")).collect();
    let is_waited_for = it.flag("/wait");
    let children = walk.queue.iter().filter(|child| child.parent == Some(unit));
    awaits.extend(children.filter(|child| is_waited_for || child.kind() == "HelmRelease").map(Found::id));
    let is_orphaned = it.text("/deletionPolicy").is_some_and(|policy| policy == "Orphan");
    if is_orphaned && *it.peek("/prune") == true {
        it.note("/deletionPolicy", "it becomes `prune: false`, which also keeps single objects that leave git");
    }
    merge(&mut spec, variables(walk, it, &substitution));
    merge(
        &mut spec,
        json!({
            "namespace": it.text("/targetNamespace"),
            "sources": [escaped(&compact(source))],
            "prune": (!it.flag("/prune") || is_orphaned).then_some(false),
            "recreate": it.flag("/force").then_some(common::RECREATED),
            "expect": others.iter().filter(|_| !is_waited_for).map(health::expected).collect::<Vec<_>>(),
            "health": health::rules(it),
        }),
    );
    (walk.units[unit].spec, walk.units[unit].awaits) = (has_objects.then(|| compact(spec)), awaits);
    Some(())
}
