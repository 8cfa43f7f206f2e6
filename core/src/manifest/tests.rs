use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::fields::Taking;
use super::*;

fn read(bytes: &[u8]) -> Result<Vec<Value>, Fault> {
    let mut bodies = Vec::new();
    for document in yaml::parse(&yaml::decode(bytes))?.documents {
        bodies.extend(objects_in(document, "test.yaml")?.into_iter().map(|object| object.body));
    }
    Ok(bodies)
}

fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_i64() && b.is_i64() => a == b,
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b))
        }
        _ => a == b,
    }
}

/// In the table's order. `docs/repository.md` explains each.
const DELIBERATE_DIFFERENCES: &[&str] = &[
    "escape-slash",
    "escape-surrogate-pair",
    "escape-single-quote",
    "flow-question-mark",
    "comment-without-space",
    "nel-in-quotes",
    "end-marker-without-start",
];

#[test]
fn manifests_mean_what_they_mean_to_kubectl() {
    let mut differences = Vec::new();
    for line in include_str!("../../../tests/fixtures/yaml-cases.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let bytes = case["bytes_base64"].as_str().map(|encoded| BASE64_STANDARD.decode(encoded).unwrap());
        let agrees = match read(&bytes.unwrap_or_else(|| case.text("/yaml").into())) {
            Ok(objects) => same(&objects.into(), &case["json"]),
            Err(_) => case["error"] == true,
        };
        if !agrees {
            differences.push(case.text("/name").to_owned());
        }
    }
    assert_eq!(differences, DELIBERATE_DIFFERENCES);
}

#[test]
fn printed_yaml_reads_back_the_same() {
    let awkward = ["yes", "n", "on", "0644", "1_000", "0X1F", "1e3", "~", "", "a: b", "x\n---\ny\n", " lead", "1.20"];
    let value = json!({"list": awkward, "map": awkward.iter().map(|text| (*text, *text)).collect::<Value>()});
    assert_eq!(yaml::parse_one(&yaml::to_text(&value)).unwrap().into_json().unwrap(), value);
}

#[test]
fn a_fault_has_its_line_in_the_whole_file_and_never_quotes_a_secret() {
    let text = "a: 1\n---\nb: 2\nc: d: e\n";
    let fault = yaml::parse(text).err().unwrap().quoting("f.yaml", text);
    assert_eq!((fault.line, fault.snippet.as_deref()), (4, Some("4 | c: d: e")));
    let text = "kind: Secret\npassword: hunter2: x\n";
    assert_eq!(yaml::parse(text).err().unwrap().quoting("f.yaml", text).snippet, None);
}

#[test]
fn depth_is_limited_even_through_aliases() {
    let nest = |inner: &str| format!("{}{inner}{}", "[".repeat(60), "]".repeat(60));
    assert!(yaml::parse(&format!("a: &a {}\n", nest("1"))).is_ok());
    let fault = yaml::parse(&format!("a: &a {}\nb: {}\n", nest("1"), nest("*a"))).err().unwrap();
    assert!(fault.message.contains("depth limit"), "{fault}");
}

#[test]
fn overlapping_and_encoded_secrets_are_masked() {
    let masker: Masker = ["abcdef".to_owned(), "defghi".to_owned()].iter().collect();
    assert_eq!(masker.text("é abcdefghi é"), "é *** é");
    let mut object =
        json!({"kind": "Secret", "data": {"url": BASE64_STANDARD.encode("db://u:abcdef@h"), "other": "b2s="}});
    masker.object(&mut object);
    assert_eq!(object["data"], json!({"url": "***", "other": "b2s="}));
}

#[test]
fn a_takeover_leaves_restarts_and_ignored_fields_with_their_writer() {
    let restart = json!({"f:annotations": {".": {}, "f:kubectl.kubernetes.io/restartedAt": {}}});
    let containers = json!({"k:{\"name\":\"main\"}": {"f:image": {}, "f:args": {}}});
    let fields = json!({"f:spec": {"f:template": {"f:metadata": restart, "f:spec": {"f:containers": containers}}}});
    let live = json!({"apiVersion": "apps/v1", "spec": {"template": {"spec": {"containers": [{"name": "main"}]}}},
        "metadata": {"managedFields": [{"manager": "kubectl-edit", "operation": "Update", "fieldsV1": fields}]}});
    let ignored = ["/spec/template/spec/containers/0/image".to_owned()];
    let takeover = Taking {
        manifest: &live,
        manager: "trueup",
        keeps_manual_edits: false,
        adopting: false,
        ignored: &ignored,
        leftovers: &[],
    }
    .over(&live)
    .unwrap();
    assert_eq!(takeover.additions(&live, "trueup"), ["spec.template.spec.containers[name=main].args"]);
    let left = takeover.entries[0].to_string();
    assert!(left.contains("restartedAt") && left.contains("f:image") && !left.contains("f:args"), "{left}");
}

proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_text_panics_the_reader(text in "([-a1:&*!<>|{}\\[\\],'\"#?. é\t\n]|\n---\n|<<: |0x){0,60}") {
        if let Err(fault) = read(text.as_bytes()) {
            proptest::prop_assert!(!fault.message.is_empty());
        }
    }
}

#[test]
fn what_is_emitted_reads_back_as_it_was_read() {
    let cases = include_str!("../../../tests/fixtures/yaml-cases.jsonl").lines();
    let read = |text: &str| -> Option<Vec<_>> {
        super::yaml::parse(text).ok()?.documents.into_iter().map(|it| it.into_json().ok()).collect()
    };
    for case in cases.map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
        let text = case["yaml"].as_str().unwrap();
        if let Some(values) = read(text) {
            assert_eq!(read(&super::yaml::emit(&super::yaml::parse(text).unwrap().documents)), Some(values), "{text}");
        }
    }
}
