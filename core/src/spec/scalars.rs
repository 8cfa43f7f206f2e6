//! Small values that specs write as text.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type AppName = Arc<str>;

/// A length of time, such as `90s`, `5m` or `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl From<Span> for String {
    fn from(span: Span) -> Self {
        humantime::format_duration(span.0).to_string()
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
        match humantime::parse_duration(&text) {
            Ok(_) if text.contains('M') => Err(format!("`{text}` would mean months; write minutes as `m`")),
            Ok(duration) if duration <= YEAR => Ok(Self(duration)),
            Ok(_) => Err(format!("`{text}` is past the limit of a year")),
            Err(_) => Err(format!("`{text}` is not a duration; write it like 90s, 5m or 1h")),
        }
    }
}

/// A number of bytes, such as `500MiB` or `2GiB`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let units = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("", 0)];
        let size = units.iter().find_map(|(unit, shift)| {
            text.trim_end_matches('B').strip_suffix(unit)?.trim().parse::<u64>().ok()?.checked_mul(1 << shift)
        });
        size.map(Self).ok_or_else(|| format!("`{text}` is not a size; write it like 500MiB or 2GiB"))
    }
}

pub fn is_dns_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && !text.starts_with('-') && !text.ends_with('-')
}

pub fn is_app_name(name: &str) -> bool {
    name.len() <= 63 && name.split(['.', '_']).all(|part| is_dns_label(&part.to_ascii_lowercase()))
}
