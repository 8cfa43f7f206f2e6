//! Reads and writes a record's own Secret, so that no other writer's record is ever overwritten unread.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::secret::{CONTENT_KEY, FORMAT_KEY, Head, STOPPED_KEY, Secrets, StoreError, WRITER_KEY, field, locked};
use crate::api::{Api, ApiError, Call, LiveObject, OrMissing};
use crate::manifest::{Digest, Json};
use crate::record::{self, ClusterRecord, FORMAT, Record, Unreadable};

/// A Secret as it was last read or written.
#[derive(Clone, Copy)]
struct Known {
    version: u64,
    content: Digest,
}

pub struct Heads {
    secrets: Secrets,
    known: Mutex<HashMap<Head, Known>>,
}

/// A digest of the record in a Secret. It leaves out the labels and annotations that other tools may add.
fn content_of(secret: &Value) -> Digest {
    Digest::of(&(&secret["data"], secret.annotation(FORMAT_KEY), secret.annotation(STOPPED_KEY)))
}

pub fn format_of(secret: &Value) -> u32 {
    secret.annotation(FORMAT_KEY).parse().unwrap_or(1)
}

/// Where a record that is too large for its own Secret is: its digest and size.
pub fn chunked(secret: &Value) -> Option<(Digest, usize)> {
    serde_json::from_slice(&field(secret, "chunked")?).ok()
}

fn decode_error(head: &Head, secret: &Value) -> Option<Unreadable> {
    let (format, bytes) = (format_of(secret), field(secret, "record").unwrap_or_default());
    match head {
        _ if format <= FORMAT && chunked(secret).is_some() => None,
        Head::Cluster => record::decode::<ClusterRecord>(format, &bytes).err(),
        Head::App(_) => record::decode::<Record>(format, &bytes).err(),
    }
}

impl Heads {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, known: Mutex::default() }
    }

    pub fn version(&self, head: &Head) -> Option<u64> {
        locked(&self.known).get(head).map(|known| known.version)
    }

    /// Whether a watch shows an earlier state of the record than the known one. After a restore from backup, it may have
    /// reached the known version again.
    pub fn has_gone_back(&self, head: &Head, secret: &Value) -> bool {
        let (version, content) = (LiveObject::version_of(secret), secret.annotation(CONTENT_KEY));
        let differs = |known: &Known| !content.is_empty() && content != known.content.to_string();
        locked(&self.known).get(head).is_some_and(|it| version < it.version || version == it.version && differs(it))
    }

    pub fn all(&self) -> Vec<Head> {
        let mut heads: Vec<Head> = locked(&self.known).keys().cloned().collect();
        heads.sort();
        heads
    }

    pub fn note(&self, head: &Head, secret: &Value) {
        let known = Known { version: LiveObject::version_of(secret), content: content_of(secret) };
        locked(&self.known).insert(head.clone(), known);
    }

    pub fn unusable(&self, head: &Head, why: impl std::fmt::Display) -> StoreError {
        StoreError::Unusable(format!("the record in the Secret {}/{} {why}", self.secrets.namespace, head.name()))
    }

    pub async fn get(&self, api: &dyn Api, head: &Head) -> Result<Option<Value>, ApiError> {
        api.json(Call::get(self.secrets.path(&head.name()))).await.or_missing()
    }

    /// Whether the Secret still holds what was last read or written.
    pub async fn is_intact(&self, api: &dyn Api, head: &Head) -> Result<bool, ApiError> {
        let before = self.version(head);
        let Some(found) = self.get(api, head).await? else { return Ok(false) };
        let mut all = locked(&self.known);
        let Some(known) = all.get_mut(head).filter(|known| known.content == content_of(&found)) else {
            return Ok(false);
        };
        // A restore may have given the same content a lower version, and later changes are told by theirs.
        if Some(known.version) == before {
            known.version = LiveObject::version_of(&found);
        }
        Ok(true)
    }

    /// A write has conflicted with `found`. Fails if that is another writer's newer work.
    fn allow_overwrite(&self, head: &Head, found: &Value, known: Option<Known>) -> Result<(), StoreError> {
        // A lower version means that the cluster was restored from a backup.
        let is_outdated =
            |known: Known| LiveObject::version_of(found) < known.version || content_of(found) == known.content;
        match decode_error(head, found) {
            Some(newer @ Unreadable::Newer(_)) => Err(self.unusable(head, newer)),
            Some(Unreadable::Damaged(_)) => Ok(()),
            // A conflict with our own write means only that its answer was lost.
            None if found.annotation(WRITER_KEY) == self.secrets.writer || known.is_some_and(is_outdated) => Ok(()),
            None => Err(self.unusable(head, "is not as it was read: someone else changed it")),
        }
    }

    pub async fn write(&self, api: &dyn Api, head: &Head, mut secret: Value) -> Result<(), StoreError> {
        let known = locked(&self.known).get(head).copied();
        let (mut version, content) = (known.map(|known| known.version), content_of(&secret));
        secret["metadata"]["annotations"][CONTENT_KEY] = content.to_string().into();
        // One empty entry makes an update clear `managedFields`, so the server does no field tracking for a record.
        secret["metadata"]["managedFields"] = json!([{}]);
        loop {
            secret["metadata"]["resourceVersion"] = version.map(|version| version.to_string()).into();
            let call = match version {
                Some(_) => Call::put(self.secrets.path(&head.name()), &secret),
                None => Call::post(self.secrets.collection(), &secret),
            };
            version = match api.json(call.metadata_only()).await {
                Ok(written) => {
                    let known = Known { version: LiveObject::version_of(&written), content };
                    locked(&self.known).insert(head.clone(), known);
                    return Ok(());
                }
                Err(error) if error.code == 404 && version.is_some() => None,
                Err(error) if error.code == 409 => {
                    let found = self.get(api, head).await?;
                    found.iter().try_for_each(|found| self.allow_overwrite(head, found, known))?;
                    found.as_ref().map(LiveObject::version_of)
                }
                Err(error) => return Err(error.into()),
            };
        }
    }

    /// The delete names a version, so that one which arrives late spares the record of an app that has come back.
    pub async fn delete(&self, api: &dyn Api, head: &Head) -> Result<(), ApiError> {
        let delete = |version: Option<u64>| {
            // No Secret has the version 0, so a record that was never seen is read first.
            api.send(Call::delete_record_at(self.secrets.path(&head.name()), version.unwrap_or(0)))
        };
        match delete(self.version(head)).await {
            Err(error) if error.code == 409 => {
                delete(self.get(api, head).await?.as_ref().map(LiveObject::version_of)).await
            }
            deleted => deleted,
        }
        .or_missing()?;
        locked(&self.known).remove(head);
        Ok(())
    }
}
