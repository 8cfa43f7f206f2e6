//! What people do: with kubectl, and by asking trueup.

use std::pin::pin;

use serde_json::{Value, json};
use trueup_core::record;
use trueup_core::status::State;
use trueup_core::store::Mailbox;

use super::port::{Demand, answer_of, request_of};
use super::state::{Due, Letter, SECOND, Simulation, log};
use crate::api_server::{CLAIM, CRD, DEPLOYMENT, JOB, Key, NAMESPACE, Request, WIDGET, is_terminating, items, uid};
use crate::git::{Object, manifest};
use crate::oracle::{Invariant, Verdict, is_subset};
use crate::story::{Ask, Hand, Site};

const FINALIZER: &str = "example.test/hold";
/// How long a person waits for an answer.
const PATIENCE: u64 = 60 * SECOND;
const REPAIR_TIME: u64 = 5 * SECOND;
/// Longer than any back-off after a passing failure, and than a write that hangs.
const CALM: u64 = 45 * SECOND;

impl Simulation {
    fn create(&mut self, object: Value) {
        if let Some(path) = self.truth.server.path_of(&Key { name: String::new(), ..Key::of(&object) }) {
            self.by_hand(&Request::post(&path, object).with("fieldManager", "kubectl-create"));
        }
    }

    fn patch(&mut self, key: &Key, patch: Value) {
        if let Some(path) = self.truth.server.path_of(key) {
            self.by_hand(&Request::merge(&path, patch).with("fieldManager", "kubectl-patch"));
        }
    }

    pub fn delete(&mut self, key: &Key) {
        if let Some(path) = self.truth.server.path_of(key) {
            self.by_hand(&Request::delete(&path, Value::Null));
        }
    }

    pub fn meddle(&mut self, hand: Hand, key: &Key) {
        let count = *self.meddlings.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1);
        let own = |key: &Key| manifest(key, Object::plain(9), "");
        let Some(live) = self.truth.live(key).cloned() else {
            return if hand == Hand::Create { self.create(own(key)) } else { Default::default() };
        };
        let in_metadata = |field: &str, value: Value| json!({"metadata": {field: value}});
        match (hand, key.kind.as_str()) {
            (Hand::Create, _) | (Hand::Change, JOB | CLAIM | CRD | NAMESPACE) => {}
            (Hand::Change, DEPLOYMENT) => self.patch(key, json!({"spec": {"replicas": 1 + count}})),
            (Hand::Change, WIDGET) => self.patch(key, json!({"spec": {"size": 9 + count}})),
            (Hand::Change, _) => self.patch(key, json!({"data": {"key": format!("by{count:02}")}})),
            (Hand::Delete, _) => self.delete(key),
            (Hand::Replace, _) => {
                let mut copy = own(key);
                copy["metadata"]["labels"] = json!(live["metadata"]["labels"].as_object().cloned().unwrap_or_default());
                self.delete(key);
                self.create(copy);
            }
            (Hand::Annotate, _) => self.patch(key, in_metadata("annotations", json!({"trueup/prune": "false"}))),
            (Hand::Unannotate, _) => self.patch(key, in_metadata("annotations", json!({"trueup/prune": null}))),
            (Hand::Unlabel, _) => self.patch(key, in_metadata("labels", json!({Site::A.label(): null}))),
            (Hand::AddFinalizer, _) => {
                let finalizers = [items(&live["metadata"]["finalizers"]), &[FINALIZER.into()]].concat();
                self.patch(key, in_metadata("finalizers", finalizers.into()));
            }
            (Hand::AddData, CRD) => self.create(own(&Key::new(WIDGET, "default", "theirs"))),
            (Hand::AddData, NAMESPACE) => self.create(own(&Key::new(CLAIM, &key.name, "theirs"))),
            (Hand::AddData, _) => {
                let mut claim = own(&Key::new(CLAIM, &key.namespace, &format!("of-{}", key.name)));
                claim["metadata"]["ownerReferences"] = json!([{"apiVersion": live["apiVersion"], "kind": live["kind"], "name": key.name, "uid": uid(&live)}]);
                self.create(claim);
            }
        }
    }

    pub fn remove_finalizers(&mut self) {
        for key in self.meddlings.keys().cloned().collect::<Vec<_>>() {
            let mut finalizers =
                self.truth.live(&key).map_or(Vec::new(), |it| items(&it["metadata"]["finalizers"]).into());
            if finalizers.extract_if(.., |name| name == FINALIZER).count() > 0 {
                self.patch(&key, json!({"metadata": {"finalizers": finalizers}}));
            }
        }
    }

    /// Just before a person changes or deletes the object: if nothing but other apps' webhooks could hold its repair
    /// up, that is due at once.
    pub fn expect_repair(&mut self, key: &Key) {
        let now = self.now();
        let is_simple = ["ConfigMap", "Secret", DEPLOYMENT].contains(&key.kind.as_str())
            && !self.meddlings.contains_key(key)
            && self.truth.live(key).is_some_and(|live| !is_terminating(live));
        let declares = |site: &Site| self.truth.site(*site).declared_at.contains_key(key);
        let [site] = Site::ALL.into_iter().filter(declares).collect::<Vec<_>>()[..] else { return };
        let (Some(reconciler), true) = (self.reconciler(site), is_simple && self.is_calm(site, now)) else { return };
        let (report, commit) = (reconciler.report(), self.truth.site(site).repository.history.last().unwrap());
        let is_healthy = |name: &str| report.apps.iter().any(|it| *it.name == *name && it.state == State::Healthy);
        let has_webhook = |key: &Key| self.webhooks.get(key).is_some_and(|(_, until)| until + CALM > now);
        let owner = commit.declarers(key).find(|(name, _)| is_healthy(name));
        if let Some((name, _)) = owner.filter(|(_, app)| !app.is_hook(key) && !app.manifests.keys().any(has_webhook)) {
            self.schedule(now + REPAIR_TIME, Due::Repair(site, name.clone(), key.clone(), now));
        }
    }

    fn is_calm(&self, site: Site, at: u64) -> bool {
        self.stirred_at + CALM <= at && self.replicas[site as usize].disturbed_until + CALM <= at
    }

    pub fn check_repair(&self, site: Site, app: &str, key: &Key, drifted_at: u64) -> Verdict {
        let is_fair = self.stirred_at == drifted_at && self.replicas[site as usize].disturbed_until < drifted_at;
        let commit = self.truth.site(site).repository.history.last().unwrap();
        if !is_fair || self.truth.live(key).is_some_and(|live| is_subset(&commit.apps[app].manifests[key], live)) {
            return Ok(());
        }
        Invariant::RepairStarved.broken(format!("{key} of {app} is not repaired after {REPAIR_TIME} ms"))
    }

    pub fn ask(&mut self, site: Site, ask: Ask) {
        if self.replicas(site).letter.is_some() || self.outage_until > self.now() {
            return log!(self, "person: cannot ask now");
        }
        let kept = self.reconciler(site).map_or(Vec::new(), |reconciler| reconciler.report().kept);
        let request = match ask {
            Ask::Suspend(app) => record::Request::Suspend { app: Some(app.into()), span: None },
            Ask::Resume(app) => record::Request::Resume { app: Some(app.into()) },
            Ask::Rollback(app) => record::Request::Rollback { app: app.into(), to: None },
            Ask::Prune(app) => record::Request::prune(Some(app.into()), &kept),
            Ask::Forget(app) => record::Request::Forget { app: app.into() },
            Ask::SuspendAll => record::Request::Suspend { app: None, span: None },
            Ask::ResumeAll => record::Request::Resume { app: None },
            Ask::PruneAll => record::Request::prune(None, &kept),
            Ask::Hold(app) => record::Request::Hold { app: Some(app.into()), span: None },
            Ask::Unhold(app) => record::Request::Unhold { app: Some(app.into()) },
            Ask::HoldAll => record::Request::Hold { app: None, span: None },
            Ask::UnholdAll => record::Request::Unhold { app: None },
            Ask::Approve(app) => {
                let Some(waiting) = self.truth.site(site).records.get(app).and_then(|it| it.waiting.as_ref()) else {
                    return;
                };
                record::Request::Approve {
                    app: app.into(),
                    digest: serde_json::from_value(waiting.digest.clone()).unwrap(),
                }
            }
        };
        let Some(name) = self.post(site, &request) else { return };
        if let record::Request::Prune { app, .. } = &request {
            self.truth.waive(site, app.as_deref(), &kept);
        }
        self.truth.observe_request(site, ask);
        let known = self.writer(site).and_then(|pid| self.processes[&pid].examined.as_ref());
        let commit = known.map_or(0, |commit| commit.index);
        self.schedule(self.now() + PATIENCE, Due::GiveUp(site, name.clone()));
        self.replicas(site).letter = Some(Letter { name, ask, commit });
    }

    fn post(&mut self, site: Site, request: &record::Request) -> Option<String> {
        let (port, mailbox) = (self.port.clone(), Mailbox::new(site.namespace()));
        let asked = Default::default();
        let mut post = pin!(mailbox.post(&*port, request, &asked, None, self.rng.u64(..)));
        loop {
            let (name, demands) = port.advance(post.as_mut());
            if let Some(name) = name {
                return name.ok();
            }
            for demand in demands {
                let Demand::Send(call, answer) = demand else { panic!("posting a request takes no pause") };
                let _ = answer.send(answer_of(&self.by_hand(&request_of(&call))));
            }
        }
    }
}
