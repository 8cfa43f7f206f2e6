//! Finds the root cause of an object's failure in its pods and events.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::pod::{GRACE, Pod, event_text, later, time};
use super::trouble::{Trouble, chain_position};
use crate::manifest::workload::has_never_been_ready;
use crate::manifest::{GroupKind, Json, ObjectId};
use crate::status::{Problem, Reason};

#[derive(Default)]
pub struct Evidence {
    pub object: Value,
    pub pods: Vec<Value>,
    /// The object's ReplicaSets, if it is a Deployment.
    pub replica_sets: Vec<Value>,
    /// The events about the object and its pods.
    pub events: Vec<Value>,
    /// The object's StorageClass, if it is a PersistentVolumeClaim.
    pub storage_class: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// The object counts as Healthy whatever its own status says. The text is a note for the report.
    Excused(String),
    /// Nothing is wrong. New pods count as Healthy from `settles_at` on.
    Clear {
        settles_at: Option<Timestamp>,
    },
    /// Nothing is wrong, but a CronJob's pod has yet to start.
    Starting,
    Trouble(Box<Trouble>),
}

impl Evidence {
    fn events_about(&self, object: &Value) -> Vec<&Value> {
        let mut events: Vec<_> =
            self.events.iter().filter(|it| it.at("/involvedObject/uid") == object.at("/metadata/uid")).collect();
        events.sort_by_key(|event| time(event, "/lastTimestamp").or_else(|| time(event, "/eventTime")));
        events
    }

    /// The object's own pods of its newest template. Older pods are left out, so their crashes do not count against a
    /// fix.
    pub fn current_pods(&self) -> Vec<&Value> {
        let is_owned_by = |child: &Value, owner: &Value| {
            child
                .list("/metadata/ownerReferences")
                .iter()
                .any(|reference| reference["uid"] == *owner.at("/metadata/uid"))
        };
        let revision = |set: &&Value| set.annotation("deployment.kubernetes.io/revision").parse::<u64>().unwrap_or(0);
        let newest_set = self.replica_sets.iter().filter(|set| is_owned_by(set, &self.object)).max_by_key(revision);
        let owner = newest_set.unwrap_or(&self.object);
        let generation = self.object.annotation("deprecated.daemonset.template.generation");
        let keeps_old_pods = self.object.text("/spec/updateStrategy/type") == "OnDelete";
        let is_current = |pod: &&Value| {
            let mut runs = owner.list("/status/active").iter();
            let is_ours = is_owned_by(pod, owner)
                || pod.at("/metadata/uid") == owner.at("/metadata/uid")
                || runs.any(|run| run["name"] == pod.label("job-name"));
            let is_replaced =
                !keeps_old_pods && pod.label("pod-template-generation") != generation && !pod.is_true("Ready");
            let is_evicted = pod.text("/status/phase") == "Failed" && pod.text("/spec/restartPolicy") == "Always";
            is_ours && !is_replaced && !is_evicted && !pod.has("/metadata/deletionTimestamp")
        };
        let mut pods: Vec<_> = self.pods.iter().filter(is_current).collect();
        pods.sort_by_key(|pod| (pod.is_true("Ready"), std::cmp::Reverse(pod.text("/metadata/creationTimestamp"))));
        pods
    }
}

pub fn diagnose(evidence: &Evidence, settle: Duration, now: Timestamp) -> Finding {
    if GroupKind::of(&evidence.object).as_str() == "PersistentVolumeClaim" {
        return claim(evidence, now);
    }
    let pods: Vec<Pod> = evidence
        .current_pods()
        .into_iter()
        .map(|body| Pod { body, events: evidence.events_about(body), settle, now })
        .collect();
    if evidence.object["kind"] == "CronJob" {
        return scheduled_run(&evidence.object, &pods);
    }
    let troubles = pods.iter().filter_map(|pod| Some(with_stuck_hint(pod.trouble()?, pod.body, &evidence.object)));
    let rank = |trouble: &Trouble| (trouble.stuck_pod.is_none(), chain_position(trouble.problem.reason));
    match troubles.chain(not_created(evidence, now)).min_by_key(rank) {
        Some(trouble) => Finding::Trouble(Box::new(trouble)),
        None => Finding::Clear { settles_at: pods.iter().filter_map(Pod::settles_at).max() },
    }
}

fn edited_at(object: &Value) -> Option<Timestamp> {
    let edits = object.list("/metadata/managedFields").iter().filter(|entry| !entry.has("/subresource"));
    edits.filter_map(|entry| time(entry, "/time")).max()
}

/// Diagnoses a CronJob. A run that cannot start never ends, and may keep every later run from starting.
fn scheduled_run(cron_job: &Value, pods: &[Pod]) -> Finding {
    let cannot_start = |it: &Trouble| matches!(it.problem.reason, Reason::ImagePull | Reason::MissingReference);
    let stuck = pods.iter().filter_map(|pod| Some((pod.body, pod.trouble().filter(cannot_start)?)));
    match stuck.max_by_key(|(pod, _)| time(pod, "/metadata/creationTimestamp")) {
        // A run that began before the CronJob's last change does not count, because that change may be the fix.
        Some((pod, trouble)) if time(pod, "/metadata/creationTimestamp") < edited_at(cron_job) => {
            Finding::Excused(format!(
                "an earlier run is stuck ({}), and may hold up the next; delete the Job {}",
                trouble.problem.reason,
                pod.label("job-name")
            ))
        }
        Some((pod, mut trouble)) => {
            let job = pod.label("job-name");
            trouble.problem.hint = trouble.problem.hint.map(|hint| format!("{hint}; then delete the Job {job}"));
            Finding::Trouble(Box::new(trouble))
        }
        None if pods.is_empty() || pods.iter().any(|pod| pod.body.text("/status/phase") == "Pending") => {
            Finding::Starting
        }
        None => Finding::Clear { settles_at: None },
    }
}

/// A StatefulSet does not replace a pod that never became ready, even once its template is fixed.
fn with_stuck_hint(mut trouble: Trouble, pod: &Value, owner: &Value) -> Trouble {
    let newest = owner.text("/status/updateRevision");
    let ordinal = pod.name().rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0_i64);
    let position = ordinal - owner.number("/spec/ordinals/start");
    let is_held_back = owner.number("/spec/updateStrategy/rollingUpdate/partition") > position;
    if !newest.is_empty() && !is_held_back && pod.label("controller-revision-hash") != newest {
        let namespace = pod.text("/metadata/namespace");
        let hint = format!(
            "this pod runs an older template; `kubectl -n {namespace} delete pod {}` lets the update go on",
            pod.name()
        );
        trouble.problem.hint = Some(hint);
        trouble.is_persistent = false;
        // A pod that was made after the change would come back as it is, and one past the count may take its claims.
        let is_replaceable = owner.text("/spec/updateStrategy/type") == "RollingUpdate"
            && time(pod, "/metadata/creationTimestamp") <= edited_at(owner)
            && position < owner.number("/spec/replicas")
            && has_never_been_ready(pod);
        let id = ObjectId::new(GroupKind::parse("Pod"), namespace, pod.name());
        trouble.stuck_pod = is_replaceable.then(|| (id, pod.text("/metadata/uid").into()));
    }
    trouble
}

fn not_created(evidence: &Evidence, now: Timestamp) -> Option<Trouble> {
    let object = &evidence.object;
    let wanted =
        ["/status/desiredNumberScheduled", "/spec/replicas"].iter().find_map(|pointer| object.at(pointer).as_u64());
    if evidence.current_pods().len() as u64 >= wanted.unwrap_or(1) {
        return None;
    }
    let events = evidence.events_about(object);
    let last_attempt = events.into_iter().rfind(|event| event.text("/reason").ends_with("Create"));
    let message = match object.condition("ReplicaFailure") {
        failure if failure["status"] == "True" => failure.text("/message"),
        _ => event_text(last_attempt.filter(|event| event["reason"] == "FailedCreate")?),
    };
    // The pod's generated name differs at each attempt.
    let cause = message.split_once("is forbidden: ").map_or(message, |(_, cause)| cause);
    let (reason, hint) = if cause.contains("serviceaccount") && cause.contains("not found") {
        (Reason::MissingReference, "create the ServiceAccount, or correct serviceAccountName")
    } else {
        (Reason::PodsNotCreated, "change the pod to meet that rule, or change the rule")
    };
    let created = time(object, "/metadata/creationTimestamp").unwrap_or(now);
    let problem = Problem::new(reason, format!("its pods cannot be created: {cause}")).with_hint(hint);
    Some(Trouble { fails_at: Some(later(created, GRACE)), ..Trouble::new(problem) })
}

fn claim(evidence: &Evidence, now: Timestamp) -> Finding {
    let claim = &evidence.object;
    if claim.text("/status/phase") != "Pending" {
        return Finding::Clear { settles_at: None };
    }
    let mounts_it = |pod: &Value| {
        pod.list("/spec/volumes").iter().any(|it| it.text("/persistentVolumeClaim/claimName") == claim.name())
    };
    if evidence.storage_class["volumeBindingMode"] == "WaitForFirstConsumer" && !evidence.pods.iter().any(mounts_it) {
        return Finding::Excused("it awaits its first consumer, as no pod uses it yet".into());
    }
    let last = evidence.events_about(claim).pop();
    let class = claim.text("/spec/storageClassName");
    let lacks_class = !class.is_empty() && evidence.storage_class.is_null();
    let message = match last {
        _ if lacks_class => format!("its StorageClass {class} does not exist"),
        Some(event) => event_text(event).into(),
        None => return Finding::Clear { settles_at: None },
    };
    let is_failing =
        lacks_class || last.is_some_and(|event| event["type"] == "Warning" || event["reason"] == "FailedBinding");
    let created = time(claim, "/metadata/creationTimestamp").unwrap_or(now);
    let problem = Problem::new(Reason::VolumePending, format!("no volume is bound to it: {message}"))
        .with_hint("check that its StorageClass exists, and has a provisioner or a free volume");
    let fails_at = Some(if is_failing { later(created, GRACE) } else { Timestamp::MAX });
    Finding::Trouble(Box::new(Trouble { fails_at, ..Trouble::new(problem) }))
}
