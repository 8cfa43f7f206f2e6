//! Records in Secrets. What does not fit in a head goes first, in chunks named by their content.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::api::{Api, ApiError, Call, OrMissing, Pages};
use crate::manifest::{Digest, Json};
use crate::record::{self, ClusterRecord, FORMAT, Manifests, Packed, Record};
use crate::spec::{AppName, is_dns_label};

pub const LABEL: &str = "trueup/record";
const FORMAT_KEY: &str = "trueup/format";
const WRITER_KEY: &str = "trueup/writer";
const APP_KEY: &str = "trueup/app";
const CLUSTER: &str = "cluster";
/// Seven sets of manifests and a record of these sizes fit in a Secret's 1 MiB.
const INLINE_MANIFESTS: usize = 64 << 10;
const INLINE_RECORD: usize = 400 << 10;
const CHUNK: usize = 900 << 10;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Api(#[from] ApiError),
    /// Carrying on could do harm.
    #[error("{0}")]
    Unusable(String),
}

#[derive(Default)]
pub struct Loaded {
    pub cluster: Option<ClusterRecord>,
    pub apps: Vec<(AppName, Record)>,
}

pub struct Store {
    pub namespace: String,
    writer: String,
    /// The resourceVersion of each head.
    versions: Mutex<HashMap<String, String>>,
    chunks: Mutex<BTreeSet<String>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn chunk_prefix(head: &str) -> String {
    format!("chunk.{}.", &Digest::of(&head).to_string()[..12])
}

fn chunk_names(head: &str, digest: Digest, size: usize) -> Vec<String> {
    (0..size.div_ceil(CHUNK)).map(|index| format!("{}{digest}.{index}", chunk_prefix(head))).collect()
}

fn field(secret: &Value, key: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()
}

impl Store {
    /// `seed` must differ from every other process's.
    pub fn new(namespace: &str, seed: u64) -> Arc<Self> {
        let writer = format!("{seed:016x}");
        Arc::new(Self { namespace: namespace.into(), writer, versions: Mutex::default(), chunks: Mutex::default() })
    }

    /// The Secret that holds an app's record.
    pub fn head_of(app: &str) -> String {
        match app.split('.').all(is_dns_label) {
            true => format!("app.{app}"),
            false => format!("app-{}", Digest::of(&app)),
        }
    }

    /// The app whose record a Secret is.
    pub fn app_of(secret: &Value) -> Option<AppName> {
        Some(secret.annotation(APP_KEY)).filter(|name| !name.is_empty()).map(AppName::from)
    }

    pub fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.namespace)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.collection())
    }

    /// Whether this is the version of a head that was last read or written.
    pub fn knows(&self, secret: &Value) -> bool {
        locked(&self.versions)
            .get(secret.name())
            .is_some_and(|version| version == secret.text("/metadata/resourceVersion"))
    }

    async fn join_chunks(&self, api: &dyn Api, head: &str, digest: Digest, size: usize) -> Result<Vec<u8>, StoreError> {
        let mut bytes = Vec::new();
        for name in chunk_names(head, digest, size) {
            let chunk = api.json(Call::get(self.path(&name))).await.or_missing()?;
            bytes.extend(chunk.and_then(|chunk| field(&chunk, "bytes")).unwrap_or_default());
        }
        if Digest::of_bytes(&bytes) != digest {
            let (namespace, remedy) =
                (&self.namespace, "delete it, and trueup adopts the objects again without deleting any");
            return Err(StoreError::Unusable(format!(
                "the record in the Secret {namespace}/{head} has lost a chunk; {remedy}"
            )));
        }
        Ok(bytes)
    }

    async fn open<T: record::Storable>(&self, api: &dyn Api, secret: &Value) -> Result<T, StoreError> {
        let format = secret.annotation(FORMAT_KEY).parse().unwrap_or(FORMAT);
        let bytes = match field(secret, "chunked")
            .and_then(|text| serde_json::from_slice(&text).ok())
            .filter(|_| format <= FORMAT)
        {
            Some((digest, size)) => self.join_chunks(api, secret.name(), digest, size).await?,
            None => field(secret, "record").unwrap_or_default(),
        };
        locked(&self.versions).insert(secret.name().into(), secret.text("/metadata/resourceVersion").into());
        let refuse = |why: record::Unreadable| {
            let remedy = match why {
                record::Unreadable::Newer(_) => "",
                record::Unreadable::Damaged(_) => {
                    "; delete it, and trueup adopts the objects again without deleting any"
                }
            };
            StoreError::Unusable(format!("the record in the Secret {}/{} {why}{remedy}", self.namespace, secret.name()))
        };
        record::decode(format, &bytes).map_err(refuse)
    }

    async fn open_app(&self, api: &dyn Api, secret: &Value) -> Result<Record, StoreError> {
        let mut record: Record = self.open(api, secret).await?;
        // The current content is usually in the history too, and one copy serves both.
        let mut shared: Vec<Arc<record::Content>> = Vec::new();
        for content in record.contents_mut() {
            match shared.iter().find(|known| {
                known.manifests.digest == content.manifests.digest
                    && known.revision == content.revision
                    && known.trace == content.trace
            }) {
                Some(known) => *content = known.clone(),
                None => {
                    let packed = &mut Arc::make_mut(content).manifests;
                    packed.bytes = field(secret, &packed.digest.to_string()).map(Into::into);
                    shared.push(content.clone());
                }
            }
        }
        Ok(record)
    }

    pub async fn load(&self, api: &dyn Api, is_writer: bool) -> Result<Loaded, StoreError> {
        let labelled = |value: &str| Call::get(self.collection()).with("labelSelector", format!("{LABEL}={value}"));
        let (mut loaded, mut pages) = (Loaded::default(), Pages::new(labelled("head").bulky()));
        while let Some(items) = pages.next(api).await? {
            for item in items {
                let secret: Value = serde_json::from_slice(&item).map_err(ApiError::from)?;
                match Self::app_of(&secret) {
                    Some(app) => loaded.apps.push((app, self.open_app(api, &secret).await?)),
                    None if secret.name() == CLUSTER => loaded.cluster = Some(self.open(api, &secret).await?),
                    None => {}
                }
            }
        }
        if is_writer {
            let chunks = api.list(labelled("chunk").metadata_list()).await?;
            locked(&self.chunks).extend(chunks.iter().map(|chunk| chunk.name().to_owned()));
        }
        Ok(loaded)
    }

    pub async fn load_app(&self, api: &dyn Api, app: &str) -> Result<Option<Record>, StoreError> {
        let Some(secret) = api.json(Call::get(self.path(&Self::head_of(app)))).await.or_missing()? else {
            return Ok(None);
        };
        self.open_app(api, &secret).await.map(Some)
    }

    pub async fn load_cluster(&self, api: &dyn Api) -> Result<Option<ClusterRecord>, StoreError> {
        let Some(secret) = api.json(Call::get(self.path(CLUSTER))).await.or_missing()? else { return Ok(None) };
        self.open(api, &secret).await.map(Some)
    }

    /// `packed` may have been stored for `app`, or for the app that it was renamed from.
    async fn bytes(&self, api: &dyn Api, app: &str, packed: &Packed) -> Result<Arc<[u8]>, StoreError> {
        if let Some(bytes) = &packed.bytes {
            return Ok(bytes.clone());
        }
        Ok(self.join_chunks(api, &Self::head_of(app), packed.digest, packed.size).await?.into())
    }

    pub async fn manifests(&self, api: &dyn Api, app: &str, packed: &Packed) -> Result<Manifests, StoreError> {
        Manifests::unpack(&self.bytes(api, app, packed).await?)
            .map_err(|error| StoreError::Unusable(format!("the recorded manifests of {app} are damaged: {error}")))
    }

    fn secret(&self, name: &str, role: &str, data: Map<String, Value>) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "type": "trueup/record", "data": data,
               "metadata": {"name": name, "labels": {LABEL: role}, "annotations": {FORMAT_KEY: FORMAT.to_string(), WRITER_KEY: self.writer}}})
    }

    async fn write_chunks(&self, api: &dyn Api, names: &[String], bytes: &[u8]) -> Result<(), ApiError> {
        for (name, piece) in names.iter().zip(bytes.chunks(CHUNK)) {
            if locked(&self.chunks).contains(name) {
                continue;
            }
            let secret =
                self.secret(name, "chunk", Map::from_iter([("bytes".into(), BASE64_STANDARD.encode(piece).into())]));
            match api.send(Call::post(self.collection(), &secret).metadata_only()).await {
                Err(error) if error.code != 409 => return Err(error),
                _ => locked(&self.chunks).insert(name.clone()),
            };
        }
        Ok(())
    }

    async fn remove_chunks(&self, api: &dyn Api, head: &str, used: &[String]) {
        let prefix = chunk_prefix(head);
        let own = |chunks: &BTreeSet<String>| {
            chunks.range(prefix.clone()..).take_while(|name| name.starts_with(&prefix)).cloned().collect::<Vec<_>>()
        };
        let names = own(&locked(&self.chunks));
        for name in names.iter().filter(|name| !used.contains(name)) {
            // Forgotten first: a delete whose answer is lost must not leave it taken for present.
            locked(&self.chunks).remove(name);
            let _ = api.send(Call::delete(self.path(name), None)).await;
        }
    }

    pub fn forget_chunk(&self, name: &str) {
        locked(&self.chunks).remove(name);
    }

    async fn write_head(&self, api: &dyn Api, mut secret: Value) -> Result<(), StoreError> {
        let name = secret.name().to_owned();
        loop {
            let version = locked(&self.versions).get(&name).cloned();
            secret["metadata"]["resourceVersion"] = version.clone().into();
            let call = if version.is_some() {
                Call::put(self.path(&name), &secret)
            } else {
                Call::post(self.collection(), &secret)
            };
            let (found, is_written) = match api.json(call.metadata_only()).await {
                Ok(written) => (Some(written), true),
                Err(error) if error.code == 404 && version.is_some() => (None, false),
                Err(error) if error.code == 409 => {
                    (api.json(Call::get(self.path(&name)).metadata_only()).await.or_missing()?, false)
                }
                Err(error) => return Err(error.into()),
            };
            // A conflict with our own write means only that its answer was lost.
            let is_ours = |found: &Value| {
                found.annotation(WRITER_KEY) == self.writer && found.annotation(FORMAT_KEY) == FORMAT.to_string()
            };
            match found {
                None => locked(&self.versions).remove(&name),
                Some(found) if is_written || is_ours(&found) => {
                    locked(&self.versions).insert(name.clone(), found.text("/metadata/resourceVersion").into())
                }
                Some(_) => {
                    return Err(StoreError::Unusable(format!(
                        "someone else changed the record {}/{name}",
                        self.namespace
                    )));
                }
            };
            if is_written {
                return Ok(());
            }
        }
    }

    /// `encoded` is the record, and `manifests` are those of all its contents.
    pub async fn save(&self, api: &dyn Api, app: &str, encoded: &[u8], manifests: &[Packed]) -> Result<(), StoreError> {
        let (head, mut data, mut used) = (Self::head_of(app), Map::new(), Vec::new());
        for packed in manifests {
            let names = chunk_names(&head, packed.digest, packed.size);
            match &packed.bytes {
                Some(bytes) if bytes.len() <= INLINE_MANIFESTS => {
                    drop(data.insert(packed.digest.to_string(), BASE64_STANDARD.encode(bytes).into()))
                }
                Some(bytes) => self.write_chunks(api, &names, bytes).await?,
                None => {}
            }
            used.extend(names);
        }
        if encoded.len() <= INLINE_RECORD {
            data.insert("record".into(), BASE64_STANDARD.encode(encoded).into());
        } else {
            let (digest, size) = (Digest::of_bytes(encoded), encoded.len());
            self.write_chunks(api, &chunk_names(&head, digest, size), encoded).await?;
            used.extend(chunk_names(&head, digest, size));
            data.insert("chunked".into(), BASE64_STANDARD.encode(json!([digest, size]).to_string()).into());
        }
        let mut secret = self.secret(&head, "head", data);
        secret["metadata"]["annotations"][APP_KEY] = app.into();
        self.write_head(api, secret).await?;
        self.remove_chunks(api, &head, &used).await;
        Ok(())
    }

    pub async fn save_cluster(&self, api: &dyn Api, record: &ClusterRecord) -> Result<(), StoreError> {
        let data = Map::from_iter([("record".into(), BASE64_STANDARD.encode(record::encode(record)).into())]);
        self.write_head(api, self.secret(CLUSTER, "head", data)).await
    }

    pub async fn erase(&self, api: &dyn Api, app: &str) -> Result<(), ApiError> {
        let head = Self::head_of(app);
        api.send(Call::delete(self.path(&head), None)).await.or_missing()?;
        locked(&self.versions).remove(&head);
        self.remove_chunks(api, &head, &[]).await;
        Ok(())
    }
}
