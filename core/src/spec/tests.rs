use serde_json::json;

use super::*;
use crate::manifest::{Digest, Fault};

fn resolve(texts: &[&str]) -> Result<AppSpec, Fault> {
    let layer =
        |text: &&str| Layer { file: "apps/web.yaml".into(), text: (*text).into(), keys: read_document(text).unwrap() };
    let layers: Vec<Layer> = texts.iter().map(layer).collect();
    let mut vars = Vars::for_cluster("prod");
    layers.iter().try_for_each(|layer| layer.push_vars(&mut vars))?;
    AppSpec::resolve(&layers.iter().collect::<Vec<_>>(), vars)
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
    vars.push_map(&read_document("size: 1").unwrap()).unwrap();
    vars.push_unreadable("Secret a/b does not exist");
    let fault = vars.replace_in(&mut read_document("a: ${vars.size}").unwrap()).unwrap_err();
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
    let path = String::from("apps/web");
    let digest = spec.unwrap().inputs_digest(&[(&path, Digest::default())].into(), &["size".into()].into());
    assert_eq!(digest.to_string(), "0248d7c749f5cffdee52c2bf7ec46447");
}
