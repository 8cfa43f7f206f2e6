//! The records of an earlier cluster, which takes each commit a little later and proves whatever can work.

use std::sync::Arc;

use trueup_core::reconcile::{Event, PeerRead};
use trueup_core::record::{ClusterRecord, Past, Record, Stamp};
use trueup_core::store::PeerRecords;

use super::port::time_at;
use super::state::{Input, Pid, Simulation};
use crate::git::{App, Commit, STAGING};
use crate::oracle::STAGING_LAG;

fn stamp(commit: &Commit) -> Stamp {
    Stamp { commit: commit.revision.clone(), at: time_at(commit.made_at + STAGING_LAG).wall }
}

/// `taken` are the commits that it has taken, newest first.
fn record(taken: &[&Commit], name: &str) -> Option<Record> {
    let app = taken.first()?.apps.get(name)?;
    let is_same = |commit: &&&Commit| {
        let state = |it: &App| (it.content.digest, it.is_hopeless());
        commit.apps.get(name).is_some_and(|it| state(it) == state(app))
    };
    let (settled, content) = (stamp(taken.iter().take_while(is_same).last()?), Arc::new(app.content.clone()));
    Some(Record {
        history: vec![Past { content: content.clone(), healthy_at: settled.at, approval: None }],
        current: Some(content),
        is_proven: !app.is_hopeless(),
        settled: Some(Box::new(settled)),
        ..Record::default()
    })
}

impl Simulation {
    pub fn read_staging(&mut self, pid: Pid, PeerRead { cluster, apps, .. }: PeerRead) {
        let (site, now, at) = (self.process(pid).knowledge.site, self.now(), self.soon());
        let history = self.truth.site(site).repository.history.iter().rev();
        let taken: Vec<&Commit> = history.map(|it| &**it).filter(|it| it.made_at + STAGING_LAG <= now).collect();
        let accounted = [(Default::default(), taken.iter().map(|it| stamp(it)).collect())].into();
        let records = PeerRecords {
            cluster: ClusterRecord { cluster: STAGING.into(), accounted, ..ClusterRecord::default() },
            apps: apps.into_iter().map(|name| (name.clone(), record(&taken, &name))).collect(),
        };
        let answer = if self.outage_until > now { Err("it does not answer".into()) } else { Ok(records) };
        self.tell(pid, at, Input::Event(Box::new(Event::Peer(cluster, Box::new(answer)))));
    }
}
