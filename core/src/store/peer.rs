//! Reads another cluster's records, for `gates.after`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::records::Store;
use super::secret::StoreError;
use crate::api::Api;
use crate::record::{ClusterRecord, Record};
use crate::spec::AppName;

const READS_AT_ONCE: usize = 4;

#[derive(Debug, Default, PartialEq)]
pub struct PeerRecords {
    pub cluster: ClusterRecord,
    /// The records of the apps that were asked for. None for an app that has no record there.
    pub apps: BTreeMap<AppName, Option<Record>>,
}

/// Drops the inventory and the manifests, which are large and which no gate reads.
fn slimmed(mut record: Record) -> Record {
    record.inventory.clear();
    for content in record.contents_mut().map(Arc::make_mut) {
        (content.entries, content.manifests.bytes, content.chart) = (Vec::new(), None, None);
    }
    record
}

impl PeerRecords {
    /// The cluster's record comes first, so that each app's is at least as new as the commit that it names.
    pub async fn read(api: &dyn Api, namespace: &str, apps: Vec<AppName>) -> Result<Self, StoreError> {
        let store = &Store::new(namespace, 0);
        let cluster = store.load_cluster(api).await?.unwrap_or_default();
        let read = |app: AppName| async move { store.load_app(api, &app).await.map(|it| (app, it.map(slimmed))) };
        let apps = stream::iter(apps).map(read).buffer_unordered(READS_AT_ONCE).try_collect().await?;
        Ok(Self { cluster, apps })
    }
}
