//! What a story's faults do.

use serde_json::json;
use trueup_core::api::ApiError;
use trueup_core::reconcile::Event;

use super::state::{Due, Input, Pid, SECOND, Simulation};
use super::watches::expired;
use crate::api_server::{Key, NAMESPACE, Request};
use crate::oracle::{CLUSTER, is_owned_by};
use crate::story::{Fault, Site};

const LONGEST_SHUTDOWN: u64 = 5 * SECOND;
/// A step back in time must be noticed within this long.
const RESTORE_NOTICE: u64 = 60 * SECOND;
/// A backup that is older has missed a renewal of the Lease, which is the only sign of a quiet restore.
const LEASE_RENEWAL: u64 = 6 * SECOND;

/// The Secret that holds an app's record, or the cluster's.
fn head(site: Site, name: &str) -> Key {
    Key::new("Secret", site.namespace(), &if name == CLUSTER { "cluster".into() } else { format!("app.{name}") })
}

impl Simulation {
    pub fn inject(&mut self, site: Site, fault: Fault) {
        let now = self.now();
        let after = |seconds: u64| now + seconds * SECOND;
        self.disturb(site, now);
        match fault {
            Fault::LoseRecord(app) => {
                self.risk(site, Some(app), true);
                self.delete(&head(site, app));
            }
            Fault::DamageRecord(app) => {
                self.risk(site, Some(app), false);
                let path = self.truth.server.path_of(&head(site, app)).unwrap();
                let patch = json!({"data": {"record": "ZGFtYWdl"}});
                self.by_hand(&Request::merge(&path, patch).with("fieldManager", "kubectl-patch"));
            }
            Fault::LoseChunks => self.secrets(site, "chunk.").iter().for_each(|chunk| self.delete(chunk)),
            Fault::DeleteStateNamespace => {
                self.risk(site, None, true);
                self.delete(&Key::new(NAMESPACE, "", site.namespace()));
            }
            Fault::SlowRenders(seconds) => self.replicas(site).slow_renders_until = after(seconds),
            Fault::FailRenders(seconds) => self.replicas(site).failing_renders_until = after(seconds),
            Fault::GitAway(seconds) => self.replicas(site).git_away_until = after(seconds),
            Fault::TeamSlow(seconds) => self.replicas(site).slow_team_until = after(seconds),
            Fault::TeamAway(listed, seconds) => {
                self.replicas(site).team_away = (listed, after(seconds));
                [0, seconds].into_iter().for_each(|seconds| self.schedule(after(seconds), Due::Fetch(site)));
            }
            _ => self.writer(site).into_iter().for_each(|pid| self.harm(site, pid, fault)),
        }
        if let Fault::SlowRenders(seconds)
        | Fault::FailRenders(seconds)
        | Fault::GitAway(seconds)
        | Fault::TeamAway(_, seconds)
        | Fault::TeamSlow(seconds)
        | Fault::Freeze(seconds)
        | Fault::Partition(seconds)
        | Fault::Lag(_, seconds) = fault
        {
            self.disturb(site, after(seconds));
        }
    }

    fn harm(&mut self, site: Site, pid: Pid, fault: Fault) {
        let (now, process) = (self.now(), self.process(pid));
        let extend = |until: &mut u64, seconds: u64| *until = (*until).max(now + seconds * SECOND);
        match fault {
            Fault::Crash(seconds) => self.exit(pid, seconds * SECOND),
            Fault::Terminate => {
                process.is_closing = true;
                self.tell(pid, now, Input::Event(Box::new(Event::Shutdown)));
                self.tell(pid, now + LONGEST_SHUTDOWN, Input::Exit);
            }
            Fault::Freeze(seconds) => {
                // A frozen process reports nothing, so its grace begins again when it wakes.
                process.suspicions = Default::default();
                extend(&mut process.frozen_until, seconds);
                extend(&mut process.blind_until, seconds);
                self.campaign_at(site, now);
            }
            Fault::Partition(seconds) => {
                extend(&mut process.cut_off_until, seconds);
                extend(&mut process.blind_until, seconds);
                self.campaign_at(site, now);
            }
            Fault::Lag(kind, seconds) => {
                extend(process.lags.entry(kind).or_default(), seconds);
                extend(&mut process.blind_until, seconds);
            }
            _ => self.break_watches(pid, &ApiError::unanswered("connection reset")),
        }
    }

    fn secrets(&self, site: Site, prefix: &str) -> Vec<Key> {
        let all = self.truth.server.storage.of_kind("Secret", site.namespace());
        all.map(|(key, _)| key).filter(|key| key.name.starts_with(prefix)).cloned().collect()
    }

    /// From now until the writer has stored them again, only its memory has an app's record, or every app's.
    /// Damage leaves the note of a hold that is beside the record.
    pub fn risk(&mut self, site: Site, app: Option<&str>, takes_holds: bool) {
        let (own, is_hit) = (self.truth.site(site), |name: &&String| app.is_none_or(|app| app == *name));
        let loss = self.replicas[site as usize].loss.get_or_insert_default();
        loss.objects.extend(own.records.iter().filter(|(name, _)| is_hit(name)).flat_map(|(_, record)| record.keys()));
        let live = own.records.iter().filter(|(name, _)| is_hit(name)).flat_map(|(_, record)| &record.current);
        for app in live.map(|content| &own.repository.versions[&content.digest]) {
            loss.hooks.extend(app.manifests.keys().filter(|key| app.is_hook(key)).cloned());
        }
        // What a restore or a late write has brought is listed in the cluster's record alone.
        let owned = self.truth.server.storage.all().filter(|(_, object)| app.is_none() && is_owned_by(object, site));
        loss.objects.extend(owned.map(|(key, _)| key.clone()));
        loss.holds.extend(
            own.holds.apps.keys().chain(own.holds.on_hold.keys()).filter(|name| takes_holds && is_hit(name)).cloned(),
        );
        if app.is_none() {
            self.truth.site_mut(site).lost_all_at = Some(self.now());
        }
        if self.reconciler(site).is_none() {
            self.lose_memory(site);
        }
    }

    /// A backup that was taken while a record was lost lacks that record's hold, however old.
    fn risk_unstored_holds(&mut self, site: Site) {
        let holds = &self.truth.site(site).holds;
        let names = holds.apps.keys().chain(holds.on_hold.keys());
        let unstored: Vec<String> = names.filter(|it| self.truth.live(&head(site, it)).is_none()).cloned().collect();
        unstored.iter().for_each(|name| self.risk(site, Some(name), true));
    }

    fn break_all_watches(&mut self, error: &ApiError) {
        self.processes.keys().copied().collect::<Vec<_>>().into_iter().for_each(|pid| self.break_watches(pid, error));
    }

    pub fn begin_outage(&mut self, seconds: u64) {
        self.outage_until = self.outage_until.max(self.now() + seconds * SECOND);
        Site::ALL.into_iter().for_each(|site| self.disturb(site, self.outage_until));
        self.break_all_watches(&ApiError::unanswered("connection reset"));
    }

    pub fn compact(&mut self) {
        self.truth.server.storage.compact();
        self.break_all_watches(&expired());
    }

    pub fn restore(&mut self, is_quiet: bool) {
        let Some((snapshot, taken_at)) = self.backup.clone() else { return };
        let now = self.now();
        for site in Site::ALL {
            self.risk(site, None, false);
            self.disturb(site, now);
            self.replicas(site).lease.iter_mut().for_each(|lease| lease.is_disturbed |= lease.renewed_at >= taken_at);
        }
        self.truth.server.storage.restore(snapshot);
        self.controllers.resync(&self.truth.server);
        self.truth.observe_restore(taken_at);
        for site in Site::ALL {
            self.risk_unstored_holds(site);
            // A backup that was taken while every record was lost does not say what else it has brought back.
            if self.truth.live(&head(site, CLUSTER)).is_none() {
                self.risk(site, None, false);
            }
            // No one waits for the requests that have come back.
            let open = self.replicas(site).letter.as_ref().map(|letter| letter.name.clone());
            let names = self.secrets(site, "request.").into_iter().map(|key| key.name).chain(open);
            names.for_each(|name| self.end_request(site, &name, None));
        }
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            let process = self.process(pid);
            process.blind_until = process.blind_until.max(now + RESTORE_NOTICE);
            self.audit_soon(pid);
        }
        if !is_quiet || now < taken_at + LEASE_RENEWAL {
            self.begin_outage(1);
        }
    }
}
