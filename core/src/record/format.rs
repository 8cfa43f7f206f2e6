//! Turns records and requests into what is stored in the cluster, and back.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::blocks::{compress, decompress};
use super::{ClusterRecord, Content, Entry, HookEvent, Record, Request, stored};
use crate::manifest::stages::Marks;
use crate::spec::Remote;
use crate::status::Attribution;

/// The highest format that this release reads.
pub const FORMAT: u32 = 2;

/// A record that [`encode`] and [`decode`] take.
pub trait Storable: Sized {
    /// The type that defines the record's JSON.
    type Stored: Serialize + DeserializeOwned + Into<Self> + for<'a> From<&'a Self>;

    /// The lowest format whose readers understand all that must be obeyed in it.
    fn format(&self) -> u32;
}

impl Storable for Record {
    type Stored = stored::Record;

    fn format(&self) -> u32 {
        let is_staged = |entry: &Entry| entry.marks != Marks::default() || entry.own_hook().is_some();
        let has_stages = self.failure_run.is_some()
            || self.hook_run.as_ref().is_some_and(|run| run.event == HookEvent::Sync)
            || self.contents().any(|content| {
                content.restarts.is_some() || content.adoption.is_some() || content.entries.iter().any(is_staged)
            });
        let has_gates = !self.settings.gates.is_empty() || self.waiting.is_some() || self.controls.need_format_2();
        let has_images =
            self.contents().flat_map(|it| &it.trace.pins).any(|it| matches!(it.remote, Remote::Image { .. }));
        if has_stages || has_gates || has_images { 2 } else { 1 }
    }
}

impl Storable for ClusterRecord {
    type Stored = stored::ClusterRecord;

    fn format(&self) -> u32 {
        if self.controls.need_format_2() { 2 } else { 1 }
    }
}

/// Why a record cannot be decoded. The message completes a sentence whose subject is the record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("has format {0}, but this trueup reads up to {FORMAT}; a newer trueup wrote it, so upgrade this one")]
    Newer(u32),
    #[error("is damaged ({0})")]
    Damaged(String),
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    record: T,
}

pub fn encode<T: Storable>(record: &T) -> Vec<u8> {
    compress(
        &serde_json::to_vec(&Envelope { format: record.format(), record: T::Stored::from(record) }).unwrap_or_default(),
    )
}

/// `declared` is the format that the record's annotation claims, which is read even if the rest cannot be.
pub fn decode<T: Storable>(declared: u32, bytes: &[u8]) -> Result<T, Unreadable> {
    if declared > FORMAT {
        return Err(Unreadable::Newer(declared));
    }
    let text = decompress(bytes).map_err(|error| Unreadable::Damaged(error.to_string()))?;
    // serde's own message is left out, because it may quote a secret.
    let damaged = |error: serde_json::Error| Unreadable::Damaged(format!("at column {}", error.column()));
    let envelope: Envelope<&serde_json::value::RawValue> = serde_json::from_str(&text).map_err(damaged)?;
    if envelope.format > FORMAT {
        return Err(Unreadable::Newer(envelope.format));
    }
    serde_json::from_str::<T::Stored>(envelope.record.get()).map(Into::into).map_err(damaged)
}

impl Request {
    /// The text that is stored in a request Secret's annotation.
    pub fn encode(&self) -> String {
        serde_json::to_string(&stored::Request::from(self)).unwrap_or_default()
    }

    /// Gives None if the text is damaged, or is a request that only a newer trueup knows.
    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_str::<stored::Request>(text).ok().map(Into::into)
    }
}

/// The text that is stored beside a request. Earlier releases ignore it.
pub fn encode_attribution(attribution: &Attribution) -> String {
    serde_json::to_string(&stored::Attribution::from(attribution)).unwrap_or_default()
}

/// A request from an earlier release has none.
pub fn decode_attribution(text: &str) -> Attribution {
    serde_json::from_str::<stored::Attribution>(text).map(Into::into).unwrap_or_default()
}

impl Content {
    /// With its manifests, for a cache that only the same build reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let head = serde_json::to_vec(&stored::Content::from(self)).unwrap_or_default();
        [&head, &b"\n"[..], self.manifests.bytes.as_deref().unwrap_or_default()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let end = bytes.iter().position(|byte| *byte == b'\n')?;
        let mut content = Self::from(serde_json::from_slice::<stored::Content>(&bytes[..end]).ok()?);
        content.manifests.bytes = Some(bytes[end + 1..].into());
        Some(content)
    }
}
