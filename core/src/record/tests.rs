use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::*;
use crate::manifest::Json;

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
fn a_damaged_or_newer_record_is_refused_with_its_remedy() {
    assert!(decode::<Record>(FORMAT, b"torn").unwrap_err().contains("delete it"));
    assert!(decode::<Record>(FORMAT + 1, &encode(&Record::default())).unwrap_err().contains("upgrade"));
}
