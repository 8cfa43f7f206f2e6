//! Reads other clusters' records, for a cluster's `after` and an app's `gates.after`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use trueup_core::reconcile::PeerRead;
use trueup_core::spec::Config;
use trueup_core::store::PeerRecords;

use crate::cluster::{Connection, Target};
use crate::source::locked;

const DEADLINE: Duration = Duration::from_secs(20);
const DEADLINE_PER_APP: Duration = Duration::from_millis(100);

/// The connections that last worked. Clones share them.
#[derive(Clone, Default)]
pub struct Peers(Arc<Mutex<HashMap<String, Arc<Connection>>>>);

impl Peers {
    /// An `Err` is why the cluster cannot be seen.
    pub async fn read(&self, config: &Config, read: PeerRead) -> Result<PeerRecords, String> {
        let PeerRead { cluster, namespace, apps } = read;
        let listed = config.clusters.iter().find(|listed| listed.name == cluster);
        let listed = listed.ok_or("give a --config that lists it under `clusters`")?;
        let target = Target { kubeconfig: listed.kubeconfig.clone(), context: listed.context.clone() };
        // After a failure the kubeconfig is read again, as it may have been mended.
        let known = locked(&self.0).remove(&cluster).filter(|api| api.target == target);
        let deadline = DEADLINE + DEADLINE_PER_APP * apps.len() as u32;
        let read = async {
            let api = match known {
                Some(api) => api,
                None => Connection::connect(target).await?,
            };
            let records = PeerRecords::read(&*api, &namespace, apps).await?;
            locked(&self.0).insert(cluster, api);
            anyhow::Ok(records)
        };
        let answer = tokio::time::timeout(deadline, read).await.map_err(|_| "it does not answer")?;
        answer.map_err(|error| error.to_string())
    }
}
