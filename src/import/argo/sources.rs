//! An Application's sources, as trueup's.

use serde_json::{Value, json};
use trueup_core::manifest::Json;
use trueup_core::spec::{is_commit_id, parse_version};

use super::generators::glob;
use super::helm::Place;
use crate::import::reading::Reading;
use crate::import::values::{below, compact, escaped, is_release, merged, parse_values, text_of};
use crate::import::walk::Walk;
use crate::source::{Kind, split};

const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub fn pointers(spec: &Value) -> Vec<String> {
    match spec.list("/sources").len() {
        0 => vec!["/source".into()],
        number => (0..number).map(|index| format!("/sources/{index}")).collect(),
    }
}

pub fn own_folder(walk: &Walk, source: &Value) -> Option<String> {
    let revision = source["targetRevision"].as_str().filter(|it| !it.is_empty());
    (source.text("/chart").is_empty() && walk.is_own(source.text("/repoURL"), revision))
        .then(|| below(source.text("/path"), ""))
}

/// Files in a source's folder may change the source.
pub fn apply_overrides(walk: &Walk, application: &mut Value) {
    let names = [".argocd-source.yaml".into(), format!(".argocd-source-{}.yaml", application.name())];
    for pointer in pointers(&application["spec"]) {
        let Some(source) = application["spec"].pointer_mut(&pointer) else { continue };
        for folder in own_folder(walk, source).into_iter() {
            let patches = names.iter().filter_map(|name| parse_values(&walk.survey.text(&below(&folder, name))).ok());
            patches.for_each(|patch| json_patch::merge(source, &patch));
        }
    }
}

/// From `[NAME=]IMAGE[:TAG][@DIGEST]`.
fn image(text: &str) -> Value {
    let (name, new) = text.split_once('=').map_or((None, text), |(name, new)| (Some(name), new));
    let (new, digest) = new.split_once('@').map_or((new, None), |(new, digest)| (new, Some(digest)));
    let (new, tag) =
        new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or((new, None), |(new, tag)| (new, Some(tag)));
    compact(
        json!({"name": name.unwrap_or(new), "newName": name.filter(|name| *name != new).map(|_| new), "newTag": tag, "digest": digest}),
    )
}

fn kustomize(place: &Place, it: &mut Reading) -> Value {
    let field = |name: &str| place.field(&format!("kustomize/{name}"));
    it.pass_over(
        &place.field("kustomize"),
        "version forceCommonLabels forceCommonAnnotations kubeVersion apiVersions ignoreMissingComponents",
    );
    let expands_annotations = it.flag(&field("commonAnnotationsEnvsubst"));
    let mut map = |name: &str, expands: bool| -> serde_json::Map<String, Value> {
        let value = |it: &mut Reading, text: String| if expands { place.expand(it, "kustomize", &text) } else { text };
        it.take(&field(name)).members("").map(|(key, text)| (key.clone(), value(it, text_of(text)).into())).collect()
    };
    let (pairs, annotations) = (map("commonLabels", true), map("commonAnnotations", expands_annotations));
    let (selectors, templates) = (!it.flag(&field("labelWithoutSelector")), it.flag(&field("labelIncludeTemplates")));
    let labels = compact(
        json!({"pairs": pairs, "includeSelectors": selectors.then_some(true), "includeTemplates": templates.then_some(true)}),
    );
    let replicas = |it: &Value| json!({"name": it["name"], "count": text_of(&it["count"]).parse::<u32>().ok()});
    escaped(&compact(json!({
        "namespace": it.text(&field("namespace")),
        "namePrefix": it.text(&field("namePrefix")),
        "nameSuffix": it.text(&field("nameSuffix")),
        "labels": labels.has("/pairs").then_some([&labels]),
        "commonAnnotations": annotations,
        "images": it.list(&field("images")).iter().map(|text| image(&place.expand(it, "kustomize/images", text.text("")))).collect::<Vec<_>>(),
        "replicas": it.list(&field("replicas")).iter().map(replicas).collect::<Vec<_>>(),
        "components": it.list(&field("components")),
        "patches": it.list(&field("patches")),
    })))
}

/// The folder itself if trueup would read the same files from it as Argo CD does, and else each of those.
fn directory(walk: &Walk, place: &Place, it: &mut Reading, folder: &str) -> Vec<Value> {
    let field = |name: &str| place.field(&format!("directory/{name}"));
    let [include, exclude] =
        ["include", "exclude"].map(|name| it.text(&field(name)).and_then(|pattern| glob(&pattern, false).ok()));
    let (recurses, all) = (it.flag(&field("recurse")), walk.survey.under(folder, Kind::File));
    it.pass_over(&place.field("directory"), "jsonnet");
    let is_manifest = |file: &str| [".yaml", ".yml", ".json"].iter().any(|ending| file.ends_with(ending));
    let is_read = |file: &&String| {
        let inner = file.get(folder.len() - 1..).unwrap_or_default().trim_start_matches('/');
        (recurses || !inner.contains('/'))
            && include.as_ref().is_none_or(|glob| glob.is_match(inner))
            && !exclude.as_ref().is_some_and(|glob| glob.is_match(inner))
    };
    for file in all.iter().filter(is_read).filter(|file| file.ends_with(".jsonnet")) {
        it.lose(
            &place.field("path"),
            format!("trueup does not run Jsonnet, so {file} is skipped; commit what it gives"),
        );
    }
    let is_object = |file: &&String| {
        let text = walk.survey.text(file);
        is_manifest(file)
            && text.contains("apiVersion")
            && text.contains("kind")
            && !text.contains("+argocd:skip-file-rendering")
    };
    let files: Vec<&String> = all.iter().filter(is_read).filter(is_object).collect();
    let is_special = |name: &str| name == "Chart.yaml" || KUSTOMIZATION_FILES.contains(&name);
    let by_trueup = all.iter().filter(|file| is_manifest(file) && !split(file).1.to_lowercase().starts_with("values"));
    // The top folder holds the import's output too.
    if folder != "/" && by_trueup.eq(files.iter().copied()) && !all.iter().any(|file| is_special(split(file).1)) {
        return vec![json!({"path": folder})];
    }
    it.note(
        &place.field("path"),
        "trueup would read other files from this folder, so they are listed, and a new one must be added",
    );
    files.iter().map(|file| json!({"path": format!("/{file}")})).collect()
}

fn local(walk: &Walk, place: &Place, it: &mut Reading, folder: &str) -> Vec<Value> {
    let has = |name: &str| walk.survey.kind(&below(folder, name)) == Some(Kind::File);
    let is_set = |tool: &str| it.peek(&place.at).has(tool);
    match () {
        _ if is_set("/helm") || has("Chart.yaml") && !is_set("/kustomize") && !is_set("/directory") => {
            vec![merged(json!({"chart": folder}), place.chart_keys(walk, it))]
        }
        _ if is_set("/kustomize")
            || KUSTOMIZATION_FILES.iter().any(|name| has(name))
                && !it.peek(&place.field("directory")).has("/recurse") =>
        {
            vec![compact(json!({"path": folder, "kustomize": kustomize(place, it)}))]
        }
        _ => directory(walk, place, it, folder),
    }
}

fn remote(walk: &Walk, place: &Place, it: &mut Reading, address: &str, revision: Option<String>, path: &str) -> Value {
    let is_fixed =
        revision.as_deref().is_some_and(|it| is_release(it) || is_commit_id(it) || it.starts_with("sha256:"));
    let (chart, path) = (it.text(&place.field("chart")), below(path, "")[1..].to_owned());
    let is_chart = chart.is_some() || it.peek(&place.at).has("/helm");
    let mut keys = match (chart, address.strip_prefix("oci://"), revision) {
        (Some(chart), _, version) if address.starts_with("http") => {
            json!({"chart": chart, "repo": address, "version": version})
        }
        (Some(chart), registry, version) => {
            json!({"chart": format!("oci://{}/{chart}", registry.unwrap_or(address).trim_end_matches('/')), "version": version})
        }
        (None, Some(name), tag) => {
            let tag = tag.unwrap_or("latest".into());
            json!({"oci": format!("{name}{}{tag}", if tag.starts_with("sha256:") { "@" } else { ":" }), "path": path})
        }
        (None, None, revision) => {
            if revision.as_deref().is_some_and(|it| {
                it.contains(['*', '^', '~', '<', '>']) || it.ends_with(".x") && parse_version(it).is_some()
            }) {
                it.lose(&place.field("targetRevision"), "trueup has no ranges of git tags; write the tag under `ref`");
            } else if walk.addresses.is_empty() && walk.survey.kind(&path) == Some(Kind::Folder) {
                it.note(
                    &place.field("repoURL"),
                    "it is taken for another repository; if it is this one, give it by --self",
                );
            }
            json!({"git": address, "ref": revision.filter(|it| it != "HEAD"), "path": path})
        }
    };
    keys["follow"] = json!((!is_fixed).then_some(true));
    it.pass_over(&place.field("directory"), "recurse");
    for name in ["include", "exclude", "jsonnet"] {
        it.lose_if_set(
            &place.field(&format!("directory/{name}")),
            "trueup reads every manifest in another repository's folder; list the files as sources",
        );
    }
    let tool = if is_chart { place.chart_keys(walk, it) } else { json!({"kustomize": kustomize(place, it)}) };
    compact(merged(keys, tool))
}

/// trueup's sources for one of the Application's, and whether they are in this repository. None if it cannot come over.
pub fn convert(walk: &Walk, it: &mut Reading, at: String) -> Option<(Vec<Value>, bool)> {
    let place = Place { folder: own_folder(walk, it.peek(&at)), at };
    let Some(address) = it.text(&place.field("repoURL")) else {
        it.lose(&place.at, "it has no repoURL, so the Application is left out");
        return None;
    };
    if it.peek(&place.at).has("/plugin") {
        it.lose(
            &place.field("plugin"),
            "trueup runs no plugins, so the Application is left out; commit what the plugin gives",
        );
        return None;
    }
    let [revision, path, alias] = ["targetRevision", "path", "ref"].map(|name| it.text(&place.field(name)));
    it.pass_over(&place.at, "name");
    Some(match &place.folder {
        // It only lends its files to the others.
        _ if alias.is_some() && path.is_none() && !it.peek(&place.at).has("/chart") => (Vec::new(), true),
        Some(folder) => (local(walk, &place, it, folder), true),
        None => (vec![remote(walk, &place, it, &address, revision, &path.unwrap_or_default())], false),
    })
}
