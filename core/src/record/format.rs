use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::manifests::{compress, decompress};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    record: T,
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    compress(&serde_json::to_vec(&Envelope { format: FORMAT, record }).unwrap_or_default())
}

/// `declared` is the format that the record's annotation claims, which is read even if the rest cannot be.
pub fn decode<T: DeserializeOwned>(declared: u32, bytes: &[u8]) -> Result<T, String> {
    let newer = |format: u32| {
        format!(
            "has format {format}, but this trueup reads up to {FORMAT}; a newer trueup wrote it, so upgrade this one"
        )
    };
    let damaged = |why: String| {
        format!("is damaged ({why}); delete it, and trueup adopts the objects again without deleting any")
    };
    if declared > FORMAT {
        return Err(newer(declared));
    }
    let text = decompress(bytes).map_err(|error| damaged(error.to_string()))?;
    let unreadable = |error: serde_json::Error| damaged(format!("at column {}", error.column()));
    let envelope: Envelope<&serde_json::value::RawValue> = serde_json::from_str(&text).map_err(unreadable)?;
    if envelope.format > FORMAT {
        return Err(newer(envelope.format));
    }
    serde_json::from_str(envelope.record.get()).map_err(unreadable)
}
