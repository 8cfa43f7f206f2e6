//! Helm reads every number in its values as a float, and prints one of a million or more with an exponent.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// As Go prints it, such as `2.5e+07`.
fn with_exponent(number: f64) -> Option<String> {
    let printed = format!("{number:e}");
    let (digits, exponent) = printed.split_once('e').filter(|_| number.abs() >= 1e6)?;
    Some(format!("{digits}e+{exponent:0>2}"))
}

fn quotes(value: &Value, texts: &[String; 2]) -> bool {
    match value {
        Value::String(text) => text.contains(&texts[0]) || *text == texts[1],
        Value::Array(items) => items.iter().any(|item| quotes(item, texts)),
        Value::Object(map) => map.values().any(|member| quotes(member, texts)),
        _ => false,
    }
}

/// The paths of the numbers in `values` that some text in `objects` has with an exponent.
pub fn misprinted(values: &Value, path: &str, objects: &[&Value]) -> Vec<String> {
    let below = |key: &dyn std::fmt::Display, value: &Value| {
        misprinted(value, format!("{path}.{key}").trim_start_matches('.'), objects)
    };
    match values {
        Value::Object(map) => map.iter().flat_map(|(key, member)| below(key, member)).collect(),
        Value::Array(items) => items.iter().enumerate().flat_map(|(index, item)| below(&index, item)).collect(),
        number => {
            let texts =
                number.as_f64().and_then(with_exponent).map(|text| [text.clone(), BASE64_STANDARD.encode(text)]);
            Vec::from_iter(texts.filter(|texts| objects.iter().any(|it| quotes(it, texts))).map(|_| path.to_owned()))
        }
    }
}
