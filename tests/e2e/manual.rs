//! The README and the manual: their examples parse, their links resolve, and they list every reason.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::authoring::files_under;
use crate::support::fixtures::config_map;
use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<(PathBuf, String)> {
    let mut files = files_under(&Path::new(ROOT).join("docs"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "md"));
    files.push(Path::new(ROOT).join("README.md"));
    files.into_iter().map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

/// A page without its fenced blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The file that a YAML block's first line names, if that is a spec or the configuration.
fn file_of(block: &str) -> Option<&str> {
    let file = block.lines().next()?.strip_prefix("# ")?;
    let is_known = match file.strip_suffix(".yaml")?.split_once('/') {
        Some((folder, name)) => matches!(folder, "apps" | "clusters") && !name.contains('/'),
        None => matches!(file, "trueup.yaml" | "config.yaml"),
    };
    is_known.then_some(file)
}

/// The configuration is read before the kubeconfig, so a complaint about the second means that the first passed.
fn config_refusal(text: &str) -> Option<String> {
    let s = Scenario::offline("manual-config");
    let run = s.trueup(&format!("status --kubeconfig absent.conf {}", s.config_flag(text))).exits(2);
    (!run.stderr.contains("absent.conf cannot be used")).then_some(run.stderr)
}

/// Checks a repository that holds the example, and a stub for each app and cluster that it names.
fn spec_refusal(file: &str, text: &str) -> Option<String> {
    let s = Scenario::offline("manual-spec");
    let spec: Value = serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}:\n{text}"));
    let own = file.strip_prefix("apps/").and_then(|name| name.strip_suffix(".yaml")).unwrap_or("stub");
    let lists = [&spec["apps"], &spec["needs"], &spec["defaults"]["needs"]];
    let listed = lists.into_iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str);
    let overridden = spec["overrides"].as_object().into_iter().flat_map(|apps| apps.keys().map(String::as_str));
    for name in listed.chain(overridden).chain([own]).map(|name| name.replace('*', "stub")) {
        s.app(&name, &[config_map(&name, "stub")]);
    }
    for earlier in
        [&spec["after"], &spec["overrides"]["*"]["gates"]["after"]["clusters"][0]].into_iter().filter_map(Value::as_str)
    {
        s.write(&format!("clusters/{earlier}.yaml"), "{}\n");
    }
    // An override leaves the example's sources parsed and checked, but never fetched.
    s.write("clusters/offline.yaml", format!("overrides: {{{own}: {{sources: []}}}}\n"));
    s.write(file, text);

    let run = s.trueup("check -o json");
    let is_invalid = |fault: &Value| fault["reason"] == "InvalidSpec";
    let is_refused = run.code == 2 || run.json()["faults"].as_array().unwrap().iter().any(is_invalid);
    let run = run.never_says("fetching").never_says("FetchFailed");
    is_refused.then(|| run.text())
}

fn refusal(file: &str, text: &str) -> Option<String> {
    if file == "config.yaml" { config_refusal(text) } else { spec_refusal(file, text) }
}

#[test]
fn every_example_is_accepted() {
    let mut examples = 0;
    for (page, text) in pages() {
        for block in text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("yaml\n")) {
            let Some(file) = file_of(block) else { continue };
            assert_eq!(refusal(file, block), None, "{file} in {}", page.display());
            examples += 1;
        }
    }
    assert!(examples >= 10, "only {examples} examples name their file");
    assert_eq!(config_refusal(include_str!("../../config.example.yaml")), None);
}

#[test]
fn a_wrong_example_would_be_noticed() {
    for (file, text) in [
        ("apps/web.yaml", "sources: [{path: apps/web, mistake: 1}]\n"),
        ("clusters/prod.yaml", "mistake: 1\n"),
        ("trueup.yaml", "defaults: {mistake: 1}\n"),
        ("config.yaml", "repo: {mistake: 1}\n"),
    ] {
        assert!(refusal(file, text).is_some_and(|words| words.contains("mistake")), "{file}");
    }
}

/// The text from `opening` to the next `closing`.
fn between<'a>(text: &'a str, opening: &str, closing: &str) -> &'a str {
    text.split_once(opening).unwrap().1.split_once(closing).unwrap().0
}

#[track_caller]
fn assert_each_has_a_row(names: &[&str], page: &str) {
    assert!(names.len() >= 10, "the source gave only {names:?}");
    let missing: Vec<_> = names.iter().filter(|name| !page.contains(&format!("\n| `{name}` |"))).collect();
    assert!(missing.is_empty(), "no row explains {missing:?}");
}

#[test]
fn every_reason_has_its_remedy() {
    let body = between(include_str!("../../core/src/status/problem.rs"), "pub enum Reason {", "\n}");
    let lines = body.lines().map(str::trim).filter(|line| line.starts_with(char::is_uppercase));
    let variants: Vec<_> = lines.map(|line| line.trim_end_matches(',')).collect();
    assert_each_has_a_row(&variants, include_str!("../../docs/health.md"));
}

#[test]
fn every_reason_to_keep_an_object_is_explained() {
    let body = between(include_str!("../../core/src/status/kept.rs"), "pub fn reason(", "\n    }");
    let strings: Vec<_> = body.split('"').skip(1).step_by(2).collect();
    assert_each_has_a_row(&strings, include_str!("../../docs/deleting.md"));
}

/// Whether a heading of the page has this anchor, as forges make them.
fn has_anchor(page: &str, anchor: &str) -> bool {
    prose(page).lines().filter(|line| line.starts_with('#')).any(|heading| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|character: char| !character.is_alphanumeric() && !"-_".contains(character), "") == anchor
    })
}

#[test]
fn every_relative_link_resolves() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let text = prose(&text);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.parent().unwrap().join(path) };
            if !target.exists() || !anchor.is_empty() && !has_anchor(&fs::read_to_string(&target).unwrap(), anchor) {
                broken.push(format!("{link} in {}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
