//! Content that does not fit in a record's own Secret, in further Secrets that are named by its digest.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::Map;

use super::secret::{Head, LABEL, Secrets, field, locked, new_field};
use crate::api::{Api, ApiError, Call, OrMissing};
use crate::manifest::{Digest, Json};

const CHUNK: usize = 900 << 10;

pub struct Chunks {
    secrets: Secrets,
    /// The chunks that a writer knows to be stored.
    stored: Mutex<BTreeSet<String>>,
}

fn prefix(head: &Head) -> String {
    format!("chunk.{}.", &Digest::of(&head.name()).to_string()[..12])
}

pub fn names(head: &Head, digest: Digest, size: usize) -> impl Iterator<Item = String> + use<> {
    let prefix = prefix(head);
    (0..size.div_ceil(CHUNK)).map(move |index| format!("{prefix}{digest}.{index}"))
}

impl Chunks {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, stored: Mutex::default() }
    }

    pub async fn list(&self, api: &dyn Api) -> Result<(), ApiError> {
        let call = Call::get(self.secrets.collection()).with("labelSelector", format!("{LABEL}=chunk"));
        let chunks = api.list(call.metadata_list()).await?;
        locked(&self.stored).extend(chunks.iter().map(|chunk| chunk.name().to_owned()));
        Ok(())
    }

    pub fn are_stored(&self, head: &Head, digest: Digest, size: usize) -> bool {
        names(head, digest, size).all(|name| locked(&self.stored).contains(&name))
    }

    /// Forgets the chunks that are gone, and says whether any of them was believed to be stored.
    pub fn forget(&self, is_gone: impl Fn(&str) -> bool) -> bool {
        locked(&self.stored).extract_if(.., |name| is_gone(name)).count() > 0
    }

    /// None if a chunk is missing or damaged.
    pub async fn read(
        &self,
        api: &dyn Api,
        head: &Head,
        digest: Digest,
        size: usize,
    ) -> Result<Option<Vec<u8>>, ApiError> {
        let mut bytes = Vec::new();
        for name in names(head, digest, size) {
            let Some(chunk) = api.json(Call::get(self.secrets.path(&name))).await.or_missing()? else { break };
            bytes.extend(field(&chunk, "bytes").unwrap_or_default());
        }
        if Digest::of_bytes(&bytes) == digest {
            return Ok(Some(bytes));
        }
        self.forget(|name| name.starts_with(&format!("{}{digest}.", prefix(head))));
        Ok(None)
    }

    pub async fn write(&self, api: &dyn Api, head: &Head, digest: Digest, bytes: &[u8]) -> Result<(), ApiError> {
        for (name, piece) in names(head, digest, bytes.len()).zip(bytes.chunks(CHUNK)) {
            // The chunk is noted before it is sent, so that its loss counts even before the answer has come.
            if !locked(&self.stored).insert(name.clone()) {
                continue;
            }
            let secret = self.secrets.make(&name, "chunk", Map::from_iter([new_field("bytes", piece)]));
            match api.send(Call::post(self.secrets.collection(), &secret).metadata_only()).await {
                // The existing Secret may be the very chunk that was found damaged, so it is overwritten.
                Err(error) if error.code == 409 => {
                    api.send(Call::put(self.secrets.path(&name), &secret).metadata_only()).await
                }
                created => created,
            }
            .inspect_err(|_| _ = locked(&self.stored).remove(&name))?;
        }
        Ok(())
    }

    pub async fn remove_unused(&self, api: &dyn Api, head: &Head, used: &[String]) {
        let prefix = prefix(head);
        let own = prefix.clone()..format!("{prefix}~");
        // Chunks are forgotten first, so that a delete whose answer is lost leaves none believed to be stored.
        let unused: Vec<String> = locked(&self.stored).extract_if(own, |name| !used.contains(name)).collect();
        for name in unused {
            let _ = api.send(Call::delete_record(self.secrets.path(&name))).await;
        }
    }
}
