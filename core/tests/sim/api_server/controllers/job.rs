//! A Job runs one pod to its end, and is deleted once its TTL has passed.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::object::uid;
use super::super::server::ApiServer;
use super::super::storage::Key;
use super::children::{child, container_name, created_at, script};

pub fn reconcile(server: &mut ApiServer, key: &Key, job: &Value) -> Option<Timestamp> {
    let sleep = script(job).strip_prefix("sleep ").and_then(|rest| rest.split(';').next()?.parse().ok());
    let ends_at = created_at(job) + Duration::from_secs(1 + sleep.unwrap_or(0));
    let expires_at = job["spec"]["ttlSecondsAfterFinished"].as_u64().map(|ttl| ends_at + Duration::from_secs(ttl));
    let has_finished = !job["status"]["conditions"].is_null();
    if has_finished {
        if expires_at? > server.now {
            return expires_at;
        }
        server.begin_deletion(key);
        return None;
    }
    let mut labels = job["spec"]["selector"]["matchLabels"].clone();
    labels["job-name"] = key.name.as_str().into();
    let pod = server.ensure(child(job, ("v1", "Pod"), uid(job), &labels, &job["spec"]["template"]["spec"]));
    if ends_at > server.now {
        server.edit(&pod, |pod| pod["status"] = json!({"phase": "Running"}));
        server.edit(key, |job| job["status"] = json!({"active": 1}));
        return Some(ends_at);
    }
    let (phase, code, condition) = match script(job).contains("exit 1") {
        false => ("Succeeded", 0, json!({"type": "Complete", "status": "True"})),
        true => {
            let message = "Job has reached the specified backoff limit";
            (
                "Failed",
                1,
                json!({"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded", "message": message}),
            )
        }
    };
    let container =
        json!({"name": container_name(job), "restartCount": 0, "state": {"terminated": {"exitCode": code}}});
    server.edit(&pod, |pod| pod["status"] = json!({"phase": phase, "containerStatuses": [container]}));
    server.edit(key, |job| job["status"] = json!({"conditions": [condition]}));
    None
}
