use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;
use crate::manifest::{GroupKind, Json, ObjectId, fields};
use crate::status::Kept;

/// Whether everything in `old` is still in `new`. A later release may add to a record, but not lose from it.
fn survives(old: &Value, new: &Value) -> bool {
    match old {
        Value::Object(map) => map.iter().all(|(key, value)| survives(value, &new[key])),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| survives(item, &new[index])),
        _ => old == new,
    }
}

#[test]
fn records_of_format_1_open_whole() {
    let secrets: Vec<Value> =
        serde_json::from_str(include_str!("../../../tests/fixtures/formats/1/records.json")).unwrap();
    assert_eq!(secrets.iter().map(Json::name).collect::<Vec<_>>(), ["app.web", "cluster"]);
    for secret in &secrets {
        let stored = BASE64_STANDARD.decode(secret.text("/data/record")).unwrap();
        let rewritten = match secret.name() {
            "cluster" => encode(&decode::<ClusterRecord>(1, &stored).unwrap()),
            _ => encode(&decode::<Record>(1, &stored).unwrap()),
        };
        let [old, new] =
            [stored, rewritten].map(|bytes| serde_json::from_str::<Value>(&decompress(&bytes).unwrap()).unwrap());
        assert!(survives(&old["record"], &new["record"]), "{old:#}\n{new:#}");
    }
}

#[test]
fn a_damaged_record_is_told_from_a_newer_one() {
    assert!(decode::<Record>(FORMAT, b"torn").unwrap_err().to_string().starts_with("is damaged ("));
    assert_eq!(decode::<Record>(FORMAT + 1, &encode(&Record::default())), Err(Unreadable::Newer(FORMAT + 1)));
    let newer = decode::<Record>(FORMAT, &compress(br#"{"format":7,"record":[]}"#)).unwrap_err();
    assert_eq!(
        newer.to_string(),
        "has format 7, but this trueup reads up to 2; a newer trueup wrote it, so upgrade this one"
    );
}

fn text_of(record: &impl Storable) -> String {
    decompress(&encode(record)).unwrap()
}

fn from_text<T: Storable>(text: &str) -> T {
    decode(1, &compress(text.as_bytes())).unwrap()
}

/// Between them, the samples use every field and every variant.
#[test]
fn samples_of_format_1_are_written_back_byte_for_byte() {
    for line in include_str!("../../../tests/fixtures/formats/1/apps.jsonl").lines() {
        assert_eq!(text_of(&from_text::<Record>(line)), line);
    }
    for line in include_str!("../../../tests/fixtures/formats/1/clusters.jsonl").lines() {
        assert_eq!(text_of(&from_text::<ClusterRecord>(line)), line);
    }
    for line in include_str!("../../../tests/fixtures/formats/1/requests.jsonl").lines() {
        assert_eq!(Request::decode(line).unwrap().encode(), line);
    }
    assert_eq!(Request::decode(r#"{"action":"unheardOf"}"#), None);
}

#[test]
fn samples_of_format_2_are_written_back_byte_for_byte() {
    for line in include_str!("../../../tests/fixtures/formats/2/apps.jsonl").lines() {
        assert_eq!(text_of(&decode::<Record>(2, &compress(line.as_bytes())).unwrap()), line);
    }
    for line in include_str!("../../../tests/fixtures/formats/2/clusters.jsonl").lines() {
        assert_eq!(text_of(&decode::<ClusterRecord>(2, &compress(line.as_bytes())).unwrap()), line);
    }
}

fn record_with(item: Item) -> Record {
    Record { inventory: [(ObjectId::of_namespace("shop"), item)].into_iter().collect(), ..Record::default() }
}

#[test]
fn optional_fields_are_stored_once_they_are_set() {
    let app =
        Record { was_damaged: true, ..record_with(Item { waived: ["HoldsData".into()].into(), ..Item::default() }) };
    let text = text_of(&app);
    assert!(text.contains(r#""waived":["HoldsData"]"#) && text.contains(r#""wasDamaged":true"#), "{text}");
    assert_eq!(from_text::<Record>(&text), app);

    let cluster = ClusterRecord {
        written_kinds: [GroupKind::parse("Job.batch")].into(),
        untracked: [ObjectId::of_namespace("shop")].into(),
        ..ClusterRecord::default()
    };
    let text = text_of(&cluster);
    assert!(text.contains(r#""writtenKinds":["Job.batch"],"untracked":["Namespace//shop"]"#), "{text}");
    assert_eq!(from_text::<ClusterRecord>(&text), cluster);
}

#[test]
fn untracked_is_never_stored_in_an_apps_record() {
    let untracked = record_with(Item { kept: Some(Kept::Untracked), ..Item::default() });
    assert_eq!(text_of(&untracked), text_of(&record_with(Item::default())));
}

/// If one of these changed, an upgrade would apply every object again, or run a hook twice.
#[test]
fn stored_digests_never_change() {
    let object = json!({"kind": "ConfigMap", "apiVersion": "v1", "metadata": {"name": "web"}, "data": {"a": "1"}});
    let entry = Entry::new(&object, Role::Plain).digest;
    assert_eq!(entry.to_string(), "6b6e36a5776c7f69be9725703b1250b1");

    let time = "2026-01-02T03:04:05.678Z";
    let run = |phase| HookRun::new(entry, HookEvent::Install, phase, time.parse().unwrap());
    assert_eq!(run(HookPhase::Pre).mark(entry).to_string(), "077343701fa898fef107139ecb8a381c");
    assert_eq!(run(HookPhase::Post).mark(entry).to_string(), "1a190f7f0685df97a14308096cdcfc5d");

    let live = json!({"metadata": {"uid": "u", "generation": 2, "managedFields": [
        {"manager": "trueup", "operation": "Apply", "time": time, "fieldsV1": {"f:a": {}}},
        {"manager": "kubectl-edit", "operation": "Update", "time": time, "fieldsV1": {"f:b": {}}},
    ]}});
    assert_eq!(fields::fingerprint(&live, "trueup").to_string(), "8665ff89413ad393e20ba1b13059c3d7");
}

#[test]
fn the_basis_of_a_prune_changes_when_a_kept_object_is_replaced() {
    let kept =
        |uid: &str| record_with(Item { uid: Some(uid.into()), kept: Some(Kept::AppHoldsData), ..Item::default() });
    let prune = Request::prune(Some("web".into()), &[]);
    assert_eq!(prune.basis(&kept("first")), prune.basis(&kept("first")));
    assert_ne!(prune.basis(&kept("first")), prune.basis(&kept("second")));
}
