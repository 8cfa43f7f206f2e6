//! Keeps what has been told in each cluster, so that the next holder of its Lease neither repeats nor misses any.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use trueup_core::status::Board;
use trueup_core::store::NotifiedSecret;

use super::changes::{ChangeDetector, Updates};
use crate::serve::{Sources, is_authoritative};

/// Other clusters' notifications wait this long at most.
const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Saving {
    unsaved: BTreeSet<String>,
}

impl Saving {
    /// A cluster that does not answer is asked again at the next sample.
    pub async fn resume(&mut self, sources: &Sources, board: &Board, detector: &mut ChangeDetector) {
        let load = async |cluster: String| {
            let (contact, secret) = (sources.contact(&cluster)?, NotifiedSecret::new(&sources.state_namespace));
            match timeout(DEADLINE, secret.load(&*contact.api)).await.ok()? {
                Err(error) if error.is_transient() => None,
                stored => Some((cluster, stored.ok().flatten())),
            }
        };
        for (cluster, stored) in
            join_all(detector.newly_driven(board).into_iter().map(load)).await.into_iter().flatten()
        {
            self.unsaved.extend(stored.is_none().then(|| cluster.clone()));
            detector.resume(cluster, stored.unwrap_or_default());
        }
    }

    pub fn note(&mut self, updates: &Updates) {
        let of_statuses = updates.statuses.iter().filter_map(|status| status.cluster.split('/').next());
        self.unsaved.extend(updates.changes.iter().map(|change| &*change.cluster).chain(of_statuses).map(String::from));
    }

    pub fn is_behind(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub async fn save(&mut self, sources: &Sources, detector: &ChangeDetector) {
        let board = sources.snapshot();
        // Gives the cluster back if it is to be tried again.
        let save = async |cluster: String| {
            let (notified, contact) = (detector.notified(&cluster)?, sources.contact(&cluster)?);
            if !board.clusters.get(&cluster).is_some_and(is_authoritative) {
                return Some(cluster);
            }
            match timeout(DEADLINE, NotifiedSecret::new(&sources.state_namespace).save(&*contact.api, notified)).await {
                Ok(Ok(())) => None,
                Ok(Err(error)) if !error.is_transient() => {
                    tracing::warn!(
                        "what was notified of {cluster} is not stored, so a new leader may repeat it: {error}"
                    );
                    None
                }
                _ => Some(cluster),
            }
        };
        self.unsaved =
            join_all(std::mem::take(&mut self.unsaved).into_iter().map(save)).await.into_iter().flatten().collect();
    }
}
