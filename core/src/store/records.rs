//! Loads and saves records. A damaged record loses only its own history.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::chunks::{self, Chunks};
use super::heads::{Heads, chunked, format_of};
use super::secret::{APP_KEY, FORMAT_KEY, Head, LABEL, STOPPED_KEY, Secrets, StoreError, field, new_field};
use crate::api::{Api, ApiError, Call, Pages};
use crate::manifest::{Digest, Json};
use crate::record::{self, ClusterRecord, Content, Controls, FORMAT, Manifests, Packed, Record, Storable, Unreadable};
use crate::spec::AppName;

const INLINE_MANIFESTS: usize = 64 << 10;
const INLINE_RECORD: usize = 400 << 10;
/// A Secret holds 1 MiB. This much of it is shared by a record and its inline manifests.
const INLINE_TOTAL: usize = 1000 << 10;

#[derive(Default)]
pub struct Loaded {
    /// The cluster's record as it is stored, or None if it is missing or damaged.
    pub stored_cluster: Option<ClusterRecord>,
    pub cluster: ClusterRecord,
    pub apps: Vec<(AppName, Record)>,
}

/// An app's record, ready to be saved.
pub struct Draft {
    encoded: Vec<u8>,
    format: u32,
    manifests: Vec<Packed>,
    stops: &'static str,
}

impl Draft {
    /// `also` is content that the record does not name, but whose chunks must stay.
    pub fn new(record: &Record, also: Option<&Arc<Content>>) -> Self {
        Self {
            encoded: record::encode(record),
            format: record.format(),
            manifests: record
                .contents()
                .chain(&record.deferred)
                .chain(also)
                .map(|content| content.manifests.clone())
                .collect(),
            stops: stops(&record.controls, record.rollback.is_some()),
        }
    }
}

pub struct Store {
    secrets: Secrets,
    heads: Heads,
    chunks: Chunks,
}

/// The value of the `trueup/stopped` annotation, which keeps a suspension, rollback or hold if the record is damaged.
fn stops(controls: &Controls, is_rolled_back: bool) -> &'static str {
    match (controls.is_suspended() || is_rolled_back, controls.hold.is_some()) {
        (true, true) => "true,hold",
        (true, false) => "true",
        (false, true) => "hold",
        (false, false) => "",
    }
}

/// Restores a damaged record's suspension and hold from its annotation. Who asked, and until when, is lost.
fn stops_of(secret: &Value) -> Controls {
    let stop = |word: &str| secret.annotation(STOPPED_KEY).split(',').any(|it| it == word).then(Box::default);
    Controls { suspension: stop("true"), hold: stop("hold"), ..Controls::default() }
}

impl Store {
    /// `seed` must differ from every other process's.
    pub fn new(namespace: &str, seed: u64) -> Arc<Self> {
        let secrets = Secrets { namespace: namespace.into(), writer: format!("{seed:016x}") };
        Arc::new(Self { heads: Heads::new(secrets.clone()), chunks: Chunks::new(secrets.clone()), secrets })
    }

    /// The resourceVersion at which a record was last read or written.
    pub fn version(&self, head: &Head) -> Option<u64> {
        self.heads.version(head)
    }

    pub fn has_gone_back(&self, head: &Head, secret: &Value) -> bool {
        self.heads.has_gone_back(head, secret)
    }

    /// Every record that is believed to be stored.
    pub fn heads(&self) -> Vec<Head> {
        self.heads.all()
    }

    pub async fn is_intact(&self, api: &dyn Api, head: &Head) -> Result<bool, ApiError> {
        self.heads.is_intact(api, head).await
    }

    /// Forgets the chunks that are gone, and says whether any of them was believed to be stored.
    pub fn forget_chunks(&self, is_gone: impl Fn(&str) -> bool) -> bool {
        self.chunks.forget(is_gone)
    }

    /// Whether a writer knows of chunks that these manifests need, and that are not stored.
    pub fn lacks_chunks(&self, app: &AppName, packed: &Packed) -> bool {
        let is_inline = packed.bytes.as_ref().is_some_and(|bytes| bytes.len() <= INLINE_MANIFESTS);
        !is_inline && !self.chunks.are_stored(&Head::App(app.clone()), packed.digest, packed.size)
    }

    /// Decodes the record in a Secret, or gives None if it is damaged.
    async fn open<T: Storable>(&self, api: &dyn Api, head: &Head, secret: &Value) -> Result<Option<T>, StoreError> {
        let format = format_of(secret);
        let bytes = match chunked(secret).filter(|_| format <= FORMAT) {
            Some((digest, size)) => self.chunks.read(api, head, digest, size).await?,
            None => field(secret, "record"),
        };
        self.heads.note(head, secret);
        match record::decode(format, &bytes.unwrap_or_default()) {
            Ok(record) => Ok(Some(record)),
            Err(newer @ Unreadable::Newer(_)) => Err(self.heads.unusable(head, newer)),
            Err(damaged) => {
                tracing::warn!("{}, so it is begun afresh", self.heads.unusable(head, damaged));
                Ok(None)
            }
        }
    }

    async fn open_app(&self, api: &dyn Api, head: &Head, secret: &Value) -> Result<Record, StoreError> {
        let Some(mut record) = self.open::<Record>(api, head, secret).await? else {
            // A writer may have replaced a large record's chunks while they were being read.
            let again = if chunked(secret).is_some() { self.heads.get(api, head).await? } else { None };
            return match again.filter(|again| chunked(again) != chunked(secret)) {
                Some(newer) => Box::pin(self.open_app(api, head, &newer)).await,
                None => Ok(Record { was_damaged: true, controls: stops_of(secret), ..Record::default() }),
            };
        };
        // The current content is usually in the history too, and one copy serves both.
        let mut shared: Vec<Arc<Content>> = Vec::new();
        for content in record.contents_mut() {
            let is_same = |known: &&Arc<Content>| {
                (known.manifests.digest, &known.revision, &known.trace)
                    == (content.manifests.digest, &content.revision, &content.trace)
            };
            match shared.iter().find(is_same) {
                Some(known) => *content = known.clone(),
                None => {
                    let packed = &mut Arc::make_mut(content).manifests;
                    let bytes = field(secret, &packed.digest.to_string());
                    packed.bytes = bytes.filter(|bytes| Digest::of_bytes(bytes) == packed.digest).map(Into::into);
                    shared.push(content.clone());
                }
            }
        }
        Ok(record)
    }

    pub async fn load(&self, api: &dyn Api, is_writer: bool) -> Result<Loaded, StoreError> {
        let heads = Call::get(self.secrets.collection()).with("labelSelector", format!("{LABEL}=head"));
        let (mut loaded, mut pages, mut is_cluster_damaged) = (Loaded::default(), Pages::new(heads.bulky()), false);
        if is_writer {
            self.chunks.list(api).await?;
        }
        while let Some(items) = pages.next(api).await? {
            for item in items {
                let secret: Value = serde_json::from_slice(&item).map_err(ApiError::from)?;
                match &Head::of(&secret) {
                    Some(head @ Head::App(app)) => {
                        loaded.apps.push((app.clone(), self.open_app(api, head, &secret).await?))
                    }
                    Some(head @ Head::Cluster) => {
                        loaded.stored_cluster = self.open(api, head, &secret).await?;
                        is_cluster_damaged = loaded.stored_cluster.is_none();
                        loaded.cluster.controls = stops_of(&secret);
                    }
                    None => {}
                }
            }
        }
        if let Some(stored) = &loaded.stored_cluster {
            loaded.cluster = stored.clone();
        }
        // Losing the cluster's record, or a restore that takes it back, must not release the apps that it kept.
        let kept = loaded.apps.iter().filter(|(_, it)| it.has_left_git && is_cluster_damaged || it.is_abandoned());
        loaded.cluster.abandoned.extend(kept.map(|(app, _)| app.clone()));
        Ok(loaded)
    }

    pub async fn load_app(&self, api: &dyn Api, app: &AppName) -> Result<Option<Record>, StoreError> {
        let head = Head::App(app.clone());
        let Some(secret) = self.heads.get(api, &head).await? else { return Ok(None) };
        self.open_app(api, &head, &secret).await.map(Some)
    }

    pub async fn load_cluster(&self, api: &dyn Api) -> Result<Option<ClusterRecord>, StoreError> {
        let Some(secret) = self.heads.get(api, &Head::Cluster).await? else { return Ok(None) };
        let afresh = || ClusterRecord { controls: stops_of(&secret), ..ClusterRecord::default() };
        Ok(Some(self.open(api, &Head::Cluster, &secret).await?.unwrap_or_else(afresh)))
    }

    /// `packed` may have been stored for `app`, or for the app that it was renamed from.
    pub async fn manifests(&self, api: &dyn Api, app: &AppName, packed: &Packed) -> Result<Manifests, StoreError> {
        let unpacked = match &packed.bytes {
            Some(bytes) => Manifests::unpack(bytes.clone()).ok(),
            None => {
                let bytes = self.chunks.read(api, &Head::App(app.clone()), packed.digest, packed.size).await?;
                bytes.and_then(|bytes| Manifests::unpack(bytes.into()).ok())
            }
        };
        unpacked.ok_or(StoreError::LostManifests(packed.digest))
    }

    fn head_secret(&self, head: &Head, data: Map<String, Value>, format: u32, stops: &str) -> Value {
        let mut secret = self.secrets.make(&head.name(), "head", data);
        secret["metadata"]["annotations"][FORMAT_KEY] = format.to_string().into();
        if let Head::App(app) = head {
            secret["metadata"]["annotations"][APP_KEY] = (**app).into();
        }
        if !stops.is_empty() {
            secret["metadata"]["annotations"][STOPPED_KEY] = stops.into();
        }
        secret
    }

    /// Chunks are written before the record that names them.
    pub async fn save(&self, api: &dyn Api, app: &AppName, draft: &Draft) -> Result<(), StoreError> {
        let (head, mut data, mut used) = (Head::App(app.clone()), Map::new(), Vec::new());
        for packed in &draft.manifests {
            match &packed.bytes {
                Some(bytes) if bytes.len() <= INLINE_MANIFESTS => {
                    data.extend([new_field(&packed.digest.to_string(), bytes)])
                }
                Some(bytes) => self.chunks.write(api, &head, packed.digest, bytes).await?,
                None => {}
            }
            used.extend(chunks::names(&head, packed.digest, packed.size));
        }
        if draft.encoded.len() <= INLINE_RECORD.min(INLINE_TOTAL.saturating_sub(data.len() * INLINE_MANIFESTS)) {
            data.extend([new_field("record", &draft.encoded)]);
        } else {
            let (digest, size) = (Digest::of_bytes(&draft.encoded), draft.encoded.len());
            self.chunks.write(api, &head, digest, &draft.encoded).await?;
            used.extend(chunks::names(&head, digest, size));
            data.extend([new_field("chunked", json!([digest, size]).to_string().as_bytes())]);
        }
        self.heads.write(api, &head, self.head_secret(&head, data, draft.format, draft.stops)).await?;
        self.chunks.remove_unused(api, &head, &used).await;
        Ok(())
    }

    pub async fn save_cluster(&self, api: &dyn Api, record: &ClusterRecord) -> Result<(), StoreError> {
        let data = Map::from_iter([new_field("record", &record::encode(record))]);
        self.heads
            .write(
                api,
                &Head::Cluster,
                self.head_secret(&Head::Cluster, data, record.format(), stops(&record.controls, false)),
            )
            .await
    }

    pub async fn erase(&self, api: &dyn Api, app: &AppName) -> Result<(), ApiError> {
        let head = Head::App(app.clone());
        self.heads.delete(api, &head).await?;
        self.chunks.remove_unused(api, &head, &[]).await;
        Ok(())
    }

    /// Deletes every record, chunk and request.
    pub async fn erase_all(&self, api: &dyn Api) -> Result<(), ApiError> {
        api.send(Call::delete_record(self.secrets.collection()).with("labelSelector", LABEL)).await.map(drop)
    }
}
