//! Which controller looks at which object, and when.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::object::{CLAIM, CRD, DEPLOYMENT, JOB, NAMESPACE, is_terminating, items, uid};
use super::super::server::ApiServer;
use super::super::storage::{Change, Key};
use super::{cleanup, deployment, job};

const REACTION_TIME: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct Controllers {
    queue: BTreeSet<(Timestamp, Key)>,
}

impl Controllers {
    /// Queues whatever may have to react to a change.
    pub fn notice(&mut self, server: &ApiServer, change: &Change) {
        let mut keys = Vec::new();
        match (&change.before, &change.after) {
            (_, Some(object)) if has_controller(&change.key, object) => keys.push(change.key.clone()),
            (Some(gone), None) => {
                keys.extend(server.dependents(uid(gone)));
                keys.push(Key::new(NAMESPACE, "", &change.key.namespace));
                keys.extend(server.storage.of_kind(CRD, "").filter(|it| is_terminating(it.1)).map(|it| it.0.clone()));
            }
            _ => {}
        }
        self.queue.extend(keys.into_iter().map(|key| (server.now + REACTION_TIME, key)));
    }

    /// Looks at everything again, as controllers do when they start.
    pub fn resync(&mut self, server: &ApiServer) {
        self.queue = server.storage.all().map(|(key, _)| (server.now + REACTION_TIME, key.clone())).collect();
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.queue.first().map(|(at, _)| *at)
    }

    pub fn run_due(&mut self, server: &mut ApiServer) {
        while self.next_due().is_some_and(|at| at <= server.now) {
            let (_, key) = self.queue.pop_first().unwrap();
            if let Some(again_at) = reconcile(server, &key) {
                self.queue.insert((again_at, key));
            }
        }
    }
}

fn has_controller(key: &Key, object: &Value) -> bool {
    [CLAIM, CRD, DEPLOYMENT, JOB, NAMESPACE].contains(&key.kind.as_str())
        || !items(&object["metadata"]["ownerReferences"]).is_empty()
}

/// Gives the time at which to look again, if nothing changes before then.
fn reconcile(server: &mut ApiServer, key: &Key) -> Option<Timestamp> {
    let object = server.storage.get(key)?.clone();
    match key.kind.as_str() {
        _ if is_terminating(&object) => cleanup::finalize(server, key),
        _ if cleanup::is_orphan(server, &object) => drop(server.begin_deletion(key)),
        DEPLOYMENT => return deployment::reconcile(server, key, &object),
        JOB => return job::reconcile(server, key, &object),
        CLAIM => server.edit(key, |claim| claim["status"] = json!({"phase": "Bound"})),
        CRD => server.edit(key, |crd| {
            let conditions = ["NamesAccepted", "Established"].map(|name| json!({"type": name, "status": "True"}));
            crd["status"] = json!({"conditions": conditions});
        }),
        NAMESPACE => {
            let metadata = json!({"name": "kube-root-ca.crt", "namespace": key.name});
            server.ensure(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
        }
        _ => {}
    }
    None
}
