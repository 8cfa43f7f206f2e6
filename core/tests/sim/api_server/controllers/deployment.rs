//! A Deployment gets one ReplicaSet for its template, and that gets one pod, which runs or crashes.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::object::{REPLICA_SET, is_owned_by, uid};
use super::super::server::ApiServer;
use super::super::storage::Key;
use super::children::{child, container_name, created_at, script};

const START_TIME: Duration = Duration::from_secs(2);

pub fn reconcile(server: &mut ApiServer, key: &Key, deployment: &Value) -> Option<Timestamp> {
    let (spec, generation) = (&deployment["spec"], &deployment["metadata"]["generation"]);
    let set = newest_replica_set(server, key, deployment);
    let template = &spec["template"];
    let pod = server.ensure(child(&set, ("v1", "Pod"), "0", &template["metadata"]["labels"], &template["spec"]));
    let starts_at = created_at(server.storage.get(&pod)?) + START_TIME;
    let (has_started, crashes) = (starts_at <= server.now, script(deployment).contains("exit 1"));
    let status = match (has_started, crashes) {
        (false, _) => json!({"phase": "Pending"}),
        (true, false) => running(container_name(deployment), starts_at),
        (true, true) => crashing(container_name(deployment), starts_at),
    };
    server.edit(&pod, |pod| pod["status"] = status);
    let is_available = has_started && !crashes;
    let available = json!({"type": "Available", "status": if is_available { "True" } else { "False" },
                           "lastUpdateTime": starts_at.to_string()});
    let replicas = &spec["replicas"];
    let status = json!({"observedGeneration": generation, "replicas": replicas, "updatedReplicas": replicas,
                        "availableReplicas": if is_available { replicas } else { &Value::Null },
                        "conditions": [available]});
    server.edit(key, |deployment| deployment["status"] = status);
    (!has_started).then_some(starts_at)
}

/// Makes it if the template has changed, and deletes the older ones.
fn newest_replica_set(server: &mut ApiServer, key: &Key, deployment: &Value) -> Value {
    let template = &deployment["spec"]["template"];
    let sets = server.storage.of_kind(REPLICA_SET, &key.namespace).filter(|it| is_owned_by(it.1, uid(deployment)));
    let sets: Vec<_> = sets.map(|(key, set)| (key.clone(), set.clone())).collect();
    if let Some((_, set)) = sets.iter().find(|(_, set)| set["spec"]["template"] == *template) {
        return Value::clone(set);
    }
    sets.iter().for_each(|(key, _)| drop(server.begin_deletion(key)));
    let revision = server.storage.version().to_string();
    let (labels, spec) = (&template["metadata"]["labels"], json!({"template": template}));
    let mut set = child(deployment, ("apps/v1", "ReplicaSet"), &revision, labels, &spec);
    set["metadata"]["annotations"] = json!({"deployment.kubernetes.io/revision": revision});
    let key = server.ensure(set);
    Value::clone(server.storage.get(&key).unwrap())
}

fn running(container: &Value, since: Timestamp) -> Value {
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}],
           "containerStatuses": [{"name": container, "ready": true, "restartCount": 0,
                                  "state": {"running": {"startedAt": since.to_string()}}}]})
}

fn crashing(container: &Value, since: Timestamp) -> Value {
    let exit =
        json!({"exitCode": 1, "reason": "Error", "startedAt": since.to_string(), "finishedAt": since.to_string()});
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}],
           "containerStatuses": [{"name": container, "ready": false, "restartCount": 2,
                                  "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                                  "lastState": {"terminated": exit}}]})
}
