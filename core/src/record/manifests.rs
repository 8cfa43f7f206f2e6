use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::manifest::{Digest, Masker};

/// No record that trueup writes is larger than this when unpacked.
const MAX_UNPACKED: u64 = 1 << 30;
const SECRET_MARK: &str = r#""kind":"Secret""#;

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(4));
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default()
}

pub fn decompress(bytes: &[u8]) -> io::Result<String> {
    io::read_to_string(GzDecoder::new(bytes).take(MAX_UNPACKED))
}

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
        let mut text = Vec::new();
        for line in std::iter::once(serde_json::to_vec(secrets)).chain(objects.map(serde_json::to_vec)) {
            text.extend(line.unwrap_or_default());
            text.push(b'\n');
        }
        let has_secrets = !secrets.is_empty() || String::from_utf8_lossy(&text).contains(SECRET_MARK);
        let bytes = compress(&text);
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

/// An app's manifests, decompressed. Each is parsed only when it is asked for.
#[derive(Default)]
pub struct Manifests {
    secrets: Vec<String>,
    text: String,
    /// Where each entry's line ends in `text`, after where the secrets' does.
    ends: Vec<usize>,
}

impl Manifests {
    pub fn unpack(bytes: &[u8]) -> io::Result<Self> {
        let mut text = decompress(bytes)?;
        text.shrink_to_fit();
        let secrets = serde_json::from_str(text.lines().next().unwrap_or_default())?;
        Ok(Self { secrets, ends: text.match_indices('\n').map(|(at, _)| at).collect(), text })
    }

    pub fn json(&self, index: usize) -> &str {
        self.ends.get(index..index + 2).map_or("", |ends| &self.text[ends[0] + 1..ends[1]])
    }

    pub fn get(&self, index: usize) -> Value {
        serde_json::from_str(self.json(index)).unwrap_or_default()
    }

    fn indexes(&self) -> Range<usize> {
        0..self.ends.len().saturating_sub(1)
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
        for index in self.indexes().filter(|index| self.json(*index).contains(SECRET_MARK)) {
            masker.add_secret_data(&self.get(index));
        }
        masker
    }
}
