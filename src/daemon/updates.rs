//! Moves the pins that say `update: auto`, and pushes them.

use std::sync::Arc;
use std::time::Duration;

use trueup_core::status::one_line;

use super::shared::Shared;
use crate::engine::peers::Peers;
use crate::render::{Facts, Pool};
use crate::repository::Variables;
use crate::source::{Fetcher, Origin, locked};
use crate::update::{Pinner, Soaks, push_moves};

const DEFAULT_GAP: Duration = Duration::from_secs(300);
const SHORTEST_GAP: Duration = Duration::from_secs(1);

/// Gives what could not be done.
fn pass(shared: &Shared, fetcher: Arc<Fetcher>, origin: &Origin, peers: Peers) -> Vec<String> {
    let (variables, facts) = (Variables::Offline(None).into(), Facts::offline(Facts::ASSUMED_VERSION).into());
    let (pinner, soaks) = (
        Pinner { fetcher, variables, facts, pool: Pool::default() },
        Soaks { peers, namespace: shared.namespace.clone() },
    );
    match push_moves(&pinner, origin, &soaks, None) {
        Ok((old, pinned)) => {
            if old != pinned.lock {
                shared.fetch_now.notify_one();
            }
            pinned.faults.iter().map(|(app, problem)| format!("{app}: {problem}")).collect()
        }
        Err(error) => vec![format!("{error:#}")],
    }
}

pub async fn keep_updating(shared: Arc<Shared>) {
    let (mut configs, peers) = (shared.config.subscribe(), Peers::default());
    loop {
        let config = configs.borrow_and_update().clone();
        let fetcher = Fetcher::new(config.clone());
        let origin = Arc::new(Origin::new(&fetcher));
        let passes = async {
            let Some(updates) = &config.updates else { return std::future::pending().await };
            loop {
                // A standby would only repeat the work of the replica that drives.
                while *locked(&shared.driving) == 0 {
                    tokio::time::sleep(SHORTEST_GAP).await;
                }
                let own = (shared.clone(), fetcher.clone(), origin.clone(), peers.clone());
                let failures = tokio::task::spawn_blocking(move || pass(&own.0, own.1, &own.2, own.3)).await;
                let failures = failures.unwrap_or_else(|error| vec![error.to_string()]);
                shared.board.send_if_modified(|board| {
                    let new = failures.iter().filter(|failure| !board.update_failures.contains(failure));
                    new.for_each(|failure| tracing::error!("updates: {}", one_line(failure, 1000)));
                    std::mem::replace(&mut board.update_failures, failures.clone()) != failures
                });
                tokio::time::sleep(updates.every.map_or(DEFAULT_GAP, |every| every.0).max(SHORTEST_GAP)).await;
            }
        };
        tokio::select! {
            () = passes => {}
            _ = configs.changed() => shared.board.send_modify(|board| board.update_failures.clear()),
        }
    }
}
