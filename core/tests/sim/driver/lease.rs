//! The Lease, with the timing of `src/cluster/lease.rs`. It is not an object of the model, so it costs no requests.

use serde_json::json;
use trueup_core::reconcile::{Event, LeaseState, Role};

use super::state::{Due, Input, Lease, Pid, SECOND, Simulation, log};
use crate::api_server::{Key, NAMESPACE, Request, is_terminating};
use crate::story::Site;

const DURATION: u64 = 15 * SECOND;
const RENEW_EVERY: u64 = 5 * SECOND;
pub const TRUSTED_FOR: u64 = 12 * SECOND;
/// A writer that goes undisturbed for this long has stored again whatever was lost.
const RECOVERY: u64 = 20 * SECOND;

impl Simulation {
    pub fn campaign_at(&mut self, site: Site, at: u64) {
        if !std::mem::replace(&mut self.replicas(site).is_campaigning, true) {
            self.schedule(at, Due::Campaign(site));
        }
    }

    /// Whoever writes the Lease makes its namespace first.
    fn has_namespace(&mut self, site: Site) -> bool {
        let key = Key::new(NAMESPACE, "", site.namespace());
        if self.truth.live(&key).is_none() {
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.name}});
            self.by_hand(&Request::post("/api/v1/namespaces", namespace));
        }
        !is_terminating(self.truth.live(&key).unwrap())
    }

    /// Says whether a replica has won. One keeps trying for as long as the holder may fail to renew.
    pub fn campaign(&mut self, site: Site) -> bool {
        let now = self.now();
        self.replicas(site).is_campaigning = false;
        let holder = self.replicas[site as usize].lease.as_ref().map(|lease| (lease.holder, lease.renewed_at));
        let is_free = holder.is_none_or(|(_, renewed_at)| renewed_at + DURATION < now);
        if is_free && self.outage_until <= now && self.has_namespace(site) {
            return true;
        }
        let holder = holder.and_then(|(pid, _)| self.processes.get(&pid));
        if holder.is_none_or(|it| it.has_lapsed || it.frozen_until.max(it.cut_off_until) > now) {
            self.campaign_at(site, now + SECOND);
        }
        false
    }

    pub fn take_lease(&mut self, site: Site, pid: Pid) {
        self.replicas(site).lease = Some(Lease { holder: pid, renewed_at: self.now(), is_disturbed: false });
        self.tell(pid, self.now() + RENEW_EVERY, Input::Renew);
        self.lose_memory(site);
    }

    pub fn renew(&mut self, pid: Pid) {
        let (now, site) = (self.now(), self.process(pid).knowledge.site);
        let is_reachable = self.outage_until.max(self.process(pid).cut_off_until) <= now;
        let lease = self.replicas(site).lease.as_ref().filter(|lease| lease.holder == pid);
        let (is_holder, is_disturbed) = (lease.is_some(), lease.is_some_and(|lease| lease.is_disturbed));
        if is_reachable && (is_disturbed || !is_holder) {
            self.process(pid).fence = now;
        }
        if self.process(pid).fence <= now {
            self.set_lease_state(pid, LeaseState::Lapsed);
        }
        if is_reachable && !is_holder {
            log!(self, "{site:?}{pid} has lost the Lease");
            let at = self.soon();
            return self.tell(pid, at, Input::Exit);
        }
        if !is_reachable || is_disturbed && !self.has_namespace(site) {
            return self.tell(pid, now + SECOND / 2, Input::Renew);
        }
        self.replicas(site).lease = Some(Lease { holder: pid, renewed_at: now, is_disturbed: false });
        self.process(pid).fence = now + TRUSTED_FOR;
        self.set_lease_state(pid, LeaseState::Held);
        self.tell(pid, now + RENEW_EVERY, Input::Renew);
        let replicas = self.replicas(site);
        if replicas.disturbed_until + RECOVERY < now {
            replicas.loss = None;
        }
    }

    fn set_lease_state(&mut self, pid: Pid, state: LeaseState) {
        let (has_lapsed, site) = (state == LeaseState::Lapsed, self.process(pid).knowledge.site);
        if has_lapsed {
            self.disturb(site, self.now());
        }
        if std::mem::replace(&mut self.process(pid).has_lapsed, has_lapsed) != has_lapsed {
            log!(self, "{site:?}{pid} Lease {state:?}");
            self.handle(pid, Event::Lease(state));
        }
    }

    /// A new writer cannot know what only its predecessor's memory held.
    pub fn lose_memory(&mut self, site: Site) {
        let Some(loss) = self.replicas(site).loss.take() else { return };
        let (now, own) = (self.now(), self.truth.site_mut(site));
        own.lost_memory_at = Some(now);
        own.runs.0.retain(|key, _| !loss.objects.contains(key) && !loss.hooks.contains(key));
        own.untracked.extend(loss.objects);
        loss.holds.iter().for_each(|app| own.holds.of(app).make_unsure());
        own.holds.on_hold.retain(|app, _| !loss.holds.contains(app));
        own.floors.clear();
    }

    /// The process ends, and another may have the Lease after `pause`. Its requests in flight still arrive.
    pub fn exit(&mut self, pid: Pid, pause: u64) {
        let Some(process) = self.processes.remove(&pid) else { return };
        let (site, now) = (process.knowledge.site, self.now());
        log!(self, "{site:?}{pid} ends");
        if process.role == Role::Writer && self.replicas(site).lease.take_if(|lease| lease.holder == pid).is_some() {
            self.disturb(site, now + pause);
            self.campaign_at(site, now + pause);
        }
    }
}
