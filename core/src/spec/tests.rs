use serde_json::json;

use super::*;
use crate::manifest::{Digest, Fault};

/// The first text is the app's spec, and the rest are overrides.
fn resolve(texts: &[&str]) -> Result<AppSpec, Fault> {
    let layer = |(index, text): (usize, &&str)| {
        let (kind, file) =
            if index == 0 { (LayerKind::Spec, "apps/web.yaml") } else { (LayerKind::Override, "prod.yaml") };
        Layer { kind, file: file.into(), text: (*text).into(), keys: read_document(text).unwrap() }
    };
    let layers: Vec<Layer> = texts.iter().enumerate().map(layer).collect();
    let (mut vars, mut merged) = (Vars::for_cluster("prod").for_app("web", None), Merged::default());
    layers.iter().try_for_each(|layer| layer.push_vars(&mut vars))?;
    let folder = AppFolder { path: None, is_chart: &|path| path == "charts/local" };
    layers.iter().try_for_each(|layer| merged.add(layer, &mut vars, &folder))?;
    AppSpec::read(&merged, vars)
}

#[test]
fn an_override_edits_the_one_source_that_takes_its_keys() {
    let spec = "sources:\n- {git: 'https://a.test/r', path: k}\n- {chart: 'oci://a.test/c:1.0.0', valuesFiles: [a], \
                values: {keep: 1, map: {a: 1, b: 1}, list: [1]}}";
    let edits =
        "{version: 2.x, ref: v2, valuesFiles: [{path: b, optional: true}], values: {map: {b: 2, a: null}, list: [2]}}";
    let sources = resolve(&[spec, edits]).unwrap().sources;
    let remotes = sources.iter().map(|source| source.remote.as_ref().unwrap().to_string()).collect::<Vec<_>>();
    assert_eq!(remotes, ["git https://a.test/r v2", "chart oci://a.test/c 2.x"]);
    assert_eq!(json!(sources[1].chart.values), json!({"keep": 1, "map": {"a": null, "b": 2}, "list": [2]}));
    assert_eq!(json!([sources[1].chart.values_files, sources[1].chart.optional_files]), json!([["a", "b"], ["b"]]));
}

#[test]
fn among_several_charts_an_override_names_one() {
    let spec = "sources: [{path: charts/local, name: app}, {chart: 'oci://a.test/c', release: cache}]";
    let sources = resolve(&[spec, "sources: {app: {values: {a: 1}}, cache: {values: {b: 2}}}"]).unwrap().sources;
    assert_eq!(json!([sources[0].chart.values, sources[1].chart.values]), json!([{"a": 1}, {"b": 2}]));
    for (edit, expected) in [
        ("prune: true\nvalues: {a: 1}", "prod.yaml:2: several sources of this app take `values`"),
        ("ref: main", "prod.yaml:1: no source of this app takes `ref`"),
        ("sources:\n  cahce: {version: 1}", "prod.yaml:2: unknown source `cahce`; did you mean `cache`"),
        ("sources:\n  cache:\n    valuse: {}", "prod.yaml:3: unknown key `valuse`"),
    ] {
        let fault = resolve(&[spec, edit]).unwrap_err().to_string();
        assert!(fault.starts_with(expected), "{fault}");
    }
}

#[test]
fn a_reference_may_have_a_default() {
    let values = "vars: {none: null, set: x}\nsources:\n- chart: c\n  values:\n    typed: ${vars.n:-3}\n    \
                  text: ${vars.app}-${vars.set:-y}-${vars.none:-z}${vars.n:-}\n    kept: ${each.name}";
    let expected = json!({"typed": 3, "text": "web-x-z", "kept": "${each.name}"});
    assert_eq!(json!(resolve(&[values]).unwrap().sources[0].chart.values), expected);
}

fn stack_of(files: &[(&str, &str)]) -> Result<ClusterStack, Fault> {
    let parse = |(name, text): &(&str, &str)| {
        (name.to_string(), ClusterFile::parse((*name).into(), (*text).into(), &Default::default()).map(Into::into))
    };
    ClusterStack::of("prod", &files.iter().map(parse).collect())
}

#[test]
fn the_last_entry_of_apps_that_matches_decides() {
    for (base, own, expected) in [
        ("{}", "", "web debug-a debug-b"),
        ("apps: []", "", ""),
        ("apps: ['!debug-*']", "", "web"),
        ("apps: ['*', '!debug-*']", "apps: [debug-a]", "web debug-a"),
        ("apps: [web]", "apps: ['!web', 'debug-?']", "debug-a debug-b"),
    ] {
        let stack = stack_of(&[("_base", base), ("prod", &format!("extends: [_base]\n{own}"))]).unwrap();
        let running: Vec<_> = ["web", "debug-a", "debug-b"].into_iter().filter(|app| stack.runs(app, None)).collect();
        assert_eq!(running.join(" "), expected, "{base} {own}");
    }
}

#[test]
fn a_layer_applies_once_and_a_circle_is_refused() {
    let own = ("prod", "extends: [_a, _b]\noverrides: {web: {}, 'w*': {}}");
    let (base, a) = (("_base", "overrides: {web: {}}"), ("_a", "extends: [_base]\noverrides: {web: {}}"));
    let stack = stack_of(&[base, a, ("_b", "extends: [_base]"), own]).unwrap();
    let order: Vec<_> = stack.overrides("web", None).iter().map(|it| format!("{} {:?}", it.file, it.kind)).collect();
    assert_eq!(order, ["_base Override", "_a Override", "prod Pattern", "prod Override"]);
    let circle = stack_of(&[("_base", "extends: [prod]"), a, ("_b", "{}"), own]).err().unwrap().to_string();
    assert_eq!(circle, "_base:1: `extends` leads in a circle, prod → _a → _base → prod; remove one step");
}

#[test]
fn a_generator_is_asked_only_where_one_of_its_apps_may_run() {
    let naming = Naming::new(&"shop".into(), "shop.${each.name}");
    for (apps, expected) in [
        ("[web]", false),
        ("['team-*']", false),
        ("[shop]", true),
        ("[shop.web]", true),
        ("['*.web']", true),
        ("['!shop.web']", true),
        ("['!shop.?']", true),
        ("['*', '!shop.*']", false),
        ("['*', '!shop']", false),
    ] {
        assert_eq!(stack_of(&[("prod", &format!("apps: {apps}"))]).unwrap().may_run(&naming), expected, "{apps}");
    }
}

#[test]
fn faults_name_the_file_the_line_and_the_remedy() {
    for (text, expected) in [
        ("prune: true\ntimeuot: 1m", "apps/web.yaml:2: unknown key `timeuot`; did you mean `timeout`?"),
        ("drift: reprot", "apps/web.yaml:1: unknown value `reprot`; did you mean `report`?"),
        ("prune: true\ntimeout: 300", "apps/web.yaml:2: `300` is not a duration; write it like 90s, 5m or 1h"),
        ("needs: db", "apps/web.yaml:1: expected a list, but found text"),
        ("sources:\n- path: a\n- {path: b, ref: main}", "apps/web.yaml:3: `ref` goes only with `git`"),
    ] {
        assert_eq!(resolve(&[text]).unwrap_err().to_string(), expected);
    }
}

#[test]
fn text_fields_keep_what_was_typed_even_through_a_variable() {
    for text in [
        "sources:\n- chart: oci://r.test/c\n  version: 1.20",
        "vars: {v: 1.20}\nsources:\n- chart: oci://r.test/c\n  version: ${vars.v}",
    ] {
        assert_eq!(
            resolve(&[text]).unwrap().sources[0].remote.as_ref().unwrap().to_string(),
            "chart oci://r.test/c 1.20"
        );
    }
}

#[test]
fn the_most_specific_variable_wins_and_cannot_change_the_structure() {
    let values = "sources:\n- chart: c\n  values:\n    typed: ${vars.n}\n    quoted: \"${vars.n}\"\n    list: ${vars.l}\n    \
                  text: ${vars.t}\n    mixed: ${vars.cluster}-$${vars.n}-${HOME}-$$";
    let spec = resolve(&["vars: {n: 1, l: [a], t: \"x\\nb: c\"}", values, "vars: {n: 6}"]).unwrap();
    let expected =
        json!({"typed": 6, "quoted": "6", "list": ["a"], "text": "x\nb: c", "mixed": "prod-${vars.n}-${HOME}-$$"});
    assert_eq!(json!(spec.sources[0].chart.values), expected);
}

#[test]
fn a_default_is_not_used_in_place_of_a_source_that_could_not_be_read() {
    let mut vars = Vars::default();
    vars.push_map(&read_document("size: 1").unwrap(), &"trueup.yaml".into()).unwrap();
    vars.push_unreadable("Secret a/b does not exist");
    let fault = vars.replace_in(&mut read_document("a: ${vars.size:-2}").unwrap()).unwrap_err();
    assert_eq!(fault.message, "the variable `size` is not known, as Secret a/b does not exist");
}

#[test]
fn ranges_choose_what_helm_chooses() {
    let versions = ["0.0.3", "0.2.1", "0.3.0", "1.2.3", "1.2.9", "1.3.0-rc.1", "v1.4.2", "1.20.0", "2.0.0", "latest"];
    for (range, expected) in [
        ("1.2.3", Some("1.2.3")),
        ("1.2", Some("1.2.9")),
        ("v1.2.x", Some("1.2.9")),
        ("*", Some("2.0.0")),
        ("^1.2", Some("1.20.0")),
        ("^0.2.0", Some("0.2.1")),
        ("~> 1.2.3", Some("1.2.9")),
        ("1.2 - 1.4", Some("v1.4.2")),
        (">= 1.2, <1.4", Some("1.2.9")),
        (">=1.2.0-0 <1.4.0-0", Some("1.3.0-rc.1")),
        ("<2 !=1.20.0", Some("v1.4.2")),
        ("0.0.x || 0.3", Some("0.3.0")),
        (">2", None),
    ] {
        assert_eq!(Range::parse(range).unwrap().newest(versions, |version| version.to_string()), expected, "{range}");
    }
    assert!(Range::parse("newest").is_err());
}

#[test]
fn a_lock_of_format_1_opens_and_is_written_back_unchanged() {
    let text = include_str!("../../../tests/fixtures/formats/1/trueup.lock");
    assert_eq!(Lock::parse(text).unwrap().to_text(), text);
    assert!(Lock::parse("version: 2\nnew: key").unwrap_err().message.contains("upgrade trueup"));
}

/// Records store this digest, and it is made from the names of the spec's fields.
#[test]
fn the_digest_of_a_renders_inputs_never_changes() {
    let spec = resolve(&["
namespace: shop
serviceAccount: deployer
vars: {size: 3}
sources:
- path: apps/web
- url: https://example.com/a.yaml
- {chart: c, repo: 'https://example.com', version: 1.0.0, release: r, valuesFiles: [v.yaml], values: {a: 1}}
- {chart: 'oci://example.com/c', version: 1.0.0}
- oci: example.com/m:1
- {git: 'https://example.com/r.git', ref: main, path: k, follow: true}
patches:
- {path: p.yaml, target: {kind: Job}}
"]);

    let digest = spec.unwrap().inputs_digest(&[("apps/web", Digest::default())].into(), &["size".into()].into());
    assert_eq!(digest.to_string(), "0248d7c749f5cffdee52c2bf7ec46447");
}
