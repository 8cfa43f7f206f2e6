use std::io;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::blocks::{Lines, compress_lines};
use crate::manifest::{Digest, Masker};

const SECRET_MARK: &str = r#""kind":"Secret""#;

/// An app's manifests, compressed: a line of secret values to mask, then a line for each entry.
#[derive(Clone, Default)]
pub struct Packed {
    pub digest: Digest,
    pub size: usize,
    /// Whether there is anything to mask.
    pub has_secrets: bool,
    /// The bytes are stored beside the record. Large ones are None until they are needed.
    pub bytes: Option<Arc<[u8]>>,
}

impl Packed {
    pub fn new<'a>(secrets: &[String], objects: impl Iterator<Item = &'a Value>) -> Self {
        let mut has_secrets = !secrets.is_empty();
        let lines = std::iter::once(serde_json::to_string(secrets)).chain(objects.map(serde_json::to_string));
        let lines = lines.map(Result::unwrap_or_default).inspect(|line| has_secrets |= line.contains(SECRET_MARK));
        let bytes = compress_lines(lines.map(String::into_bytes));
        Self { digest: Digest::of_bytes(&bytes), size: bytes.len(), has_secrets, bytes: Some(bytes.into()) }
    }
}

/// The digest stands for the bytes, so it makes no difference whether they are loaded.
impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        (self.digest, self.size, self.has_secrets) == (other.digest, other.size, other.has_secrets)
    }
}

impl std::fmt::Debug for Packed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Packed({})", self.digest)
    }
}

/// An app's manifests, opened. Each is unpacked and parsed only when it is asked for.
#[derive(Default)]
pub struct Manifests {
    secrets: Vec<String>,
    lines: Lines,
}

impl Manifests {
    pub fn unpack(bytes: Arc<[u8]>) -> io::Result<Self> {
        let lines = Lines::open(bytes)?;
        Ok(Self { secrets: lines.read(0, |line| serde_json::from_str(line))?, lines })
    }

    /// In bytes of JSON.
    pub fn size(&self, index: usize) -> usize {
        self.lines.length(index + 1)
    }

    pub fn get(&self, index: usize) -> Value {
        self.lines.read(index + 1, |line| serde_json::from_str(line).unwrap_or_default())
    }

    fn indexes(&self) -> Range<usize> {
        0..self.lines.count().saturating_sub(1)
    }

    pub fn all(&self) -> impl Iterator<Item = Value> {
        self.indexes().map(|index| self.get(index))
    }

    /// A masker for the values that came from SOPS files and `varsFrom` Secrets.
    pub fn input_masker(&self) -> Masker {
        self.secrets.iter().collect()
    }

    /// A masker for the same values as [`Self::input_masker`], and for those of the app's own Secrets.
    pub fn masker(&self) -> Masker {
        let mut masker = self.input_masker();
        for index in self.indexes().filter(|index| self.lines.read(index + 1, |line| line.contains(SECRET_MARK))) {
            masker.add_secret_data(&self.get(index));
        }
        masker
    }
}
