//! Keeps reading the clusters that some change waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::reconcile::interface::{Command, PeerRead};
use crate::reconcile::world::{Aspect, Peer, Role, World};
use crate::spec::AppName;
use crate::store::PeerRecords;
use crate::time::{Instant, Now};

const GAP: Duration = Duration::from_secs(5);
/// The gap grows once more than a hundred apps wait, as each costs a request.
const GAP_PER_APP: Duration = Duration::from_millis(50);
/// A reading stops opening gates once the next read is overdue by this much.
const MAX_OVERDUE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Reading {
    wanted: BTreeSet<AppName>,
    /// The apps that the last read asked for.
    asked: BTreeSet<AppName>,
    /// None while a read is under way.
    due_at: Option<Instant>,
}

#[derive(Default)]
pub struct Peers(BTreeMap<String, Reading>);

impl Peers {
    pub fn sweep(&mut self, world: &mut World) {
        self.0.values_mut().for_each(|reading| reading.wanted.clear());
        for app in world.active_apps().take_while(|_| world.role == Role::Writer) {
            for cluster in
                app.asked_settings().gates.earlier_clusters(&world.cluster.cluster).filter(|_| app.has_change())
            {
                let new = || Reading { due_at: Some(Instant::default()), ..Reading::default() };
                self.0.entry(cluster.clone()).or_insert_with(new).wanted.insert(app.name.clone());
            }
        }
        self.0.retain(|_, reading| !reading.wanted.is_empty() || reading.due_at.is_none());
        world.peers.retain(|cluster, _| self.0.contains_key(cluster));
    }

    pub fn poll(&mut self, world: &World, is_sweep: bool, now: Now, commands: &mut Vec<Command>) {
        for (cluster, reading) in &mut self.0 {
            let is_due =
                |at: &mut Instant| *at <= now.monotonic || is_sweep && !reading.wanted.is_subset(&reading.asked);
            if reading.due_at.take_if(is_due).is_some() {
                reading.asked.clone_from(&reading.wanted);
                let (cluster, namespace) = (cluster.clone(), world.identity.namespace.to_string());
                commands.push(Command::ReadPeer(PeerRead {
                    cluster,
                    namespace,
                    apps: reading.asked.iter().cloned().collect(),
                }));
            }
        }
    }

    pub fn take(&mut self, world: &mut World, cluster: String, records: Result<PeerRecords, String>, now: Now) {
        let Some(reading) = self.0.get_mut(&cluster) else { return };
        let due_at = now.monotonic + GAP.max(GAP_PER_APP * reading.asked.len() as u32);
        reading.due_at = Some(due_at);
        let is_same = |known: &Peer| known.records == records && now.monotonic < known.stale_at;
        if !world.peers.get(&cluster).is_some_and(is_same) {
            world.changes.apps.extend(reading.wanted.iter().cloned());
        }
        world.peers.insert(cluster, Peer { records, stale_at: due_at + MAX_OVERDUE });
        world.changes.mark(Aspect::Sweep);
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.0.values().filter_map(|reading| reading.due_at).min()
    }
}
