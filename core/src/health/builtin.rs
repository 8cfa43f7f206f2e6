//! The kinds that Kubernetes itself serves.

use serde_json::Value;

use super::verdict::{Pods, Verdict, describe};
use super::workload;
use crate::manifest::{GroupKind, Json};
use crate::status::{Health, Reason};

const GROUPS: &[&str] = &[
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

pub fn is_builtin(kind: &GroupKind) -> bool {
    !kind.group().contains('.') || kind.group().strip_suffix(".k8s.io").is_some_and(|group| GROUPS.contains(&group))
}

fn rule_for(kind: &GroupKind) -> Option<fn(&Value) -> Verdict> {
    Some(match kind.as_str() {
        "Deployment.apps" => workload::deployment,
        "StatefulSet.apps" => workload::stateful_set,
        "DaemonSet.apps" => workload::daemon_set,
        "ReplicaSet.apps" | "ReplicationController" => workload::replica_set,
        GroupKind::JOB => workload::job,
        "CronJob.batch" => cron_job,
        "PodDisruptionBudget.policy" => disruption_budget,
        "Pod" => workload::pod,
        "PersistentVolumeClaim" => claim,
        "PersistentVolume" => volume,
        "Service" => service,
        "Ingress.networking.k8s.io" | "Ingress.extensions" => ingress,
        "HorizontalPodAutoscaler.autoscaling" => autoscaler,
        GroupKind::API_SERVICE => api_service,
        GroupKind::CRD => crd,
        _ => return None,
    })
}

/// Whether health depends on more than the object's metadata.
pub fn has_status(kind: &GroupKind) -> bool {
    !is_builtin(kind) || rule_for(kind).is_some()
}

pub fn judge(object: &Value, kind: &GroupKind) -> Verdict {
    rule_for(kind).map_or_else(Verdict::healthy, |rule| rule(object))
}

/// A failed run only adds a note. It says little about the next run, and no commit could fix it before that run.
fn cron_job(job: &Value) -> Verdict {
    let has_failed = job.text("/status/lastScheduleTime") > job.text("/status/lastSuccessfulTime")
        && job.list("/status/active").is_empty();
    let running: Vec<&str> = job.list("/status/active").iter().map(|run| run.text("/name")).collect();
    let pods = Pods { selector: ("labelSelector", format!("job-name in ({})", running.join(","))), steady_since: None };
    if has_failed {
        return Verdict::new(Health::Unknown, "its last run did not succeed");
    }
    let note = if job.at("/spec/suspend") == true { "it is suspended, so it starts no run" } else { "" };
    Verdict { pods: (!running.is_empty()).then(|| pods.into()), ..Verdict::new(Health::Healthy, note) }
}

/// Too few healthy pods is reported on their workload, and not on the PodDisruptionBudget.
fn disruption_budget(budget: &Value) -> Verdict {
    const UNCOUNTABLE: [&str; 3] =
        ["scale subresource", "found no controller", "could not find the requested resource"];
    match budget.condition("DisruptionAllowed") {
        // The pods of a Job cannot be counted. The budget then allows no eviction, which is what its author wants.
        failure if UNCOUNTABLE.iter().any(|phrase| failure.text("/message").contains(phrase)) => {
            Verdict::new(Health::Healthy, format!("it allows no eviction: {}", failure.text("/message")))
        }
        failure if failure["reason"] == "SyncFailed" => Verdict::failed(describe(failure)),
        _ if !budget.has("/status/observedGeneration") => Verdict::progressing("its controller has not seen it yet"),
        _ => Verdict::healthy(),
    }
}

fn claim(claim: &Value) -> Verdict {
    match claim.text("/status/phase") {
        "Bound" => Verdict::healthy(),
        "Lost" => Verdict::failed("its volume is gone").because(Reason::VolumePending),
        _ => Verdict::progressing("no volume is bound to it yet").because(Reason::VolumePending),
    }
}

fn volume(volume: &Value) -> Verdict {
    match volume.text("/status/phase") {
        "Failed" => Verdict::failed(format!("it has failed: {}", volume.text("/status/message"))),
        "Pending" | "" => Verdict::progressing("it is not available yet"),
        _ => Verdict::healthy(),
    }
}

fn service(service: &Value) -> Verdict {
    if service.text("/spec/type") == "LoadBalancer" && service.list("/status/loadBalancer/ingress").is_empty() {
        return Verdict::progressing("no load balancer has given it an address");
    }
    Verdict::healthy()
}

fn ingress(ingress: &Value) -> Verdict {
    if ingress.list("/status/loadBalancer/ingress").is_empty() {
        return Verdict::new(Health::Unknown, "it has no address, but many controllers never write one");
    }
    Verdict::healthy()
}

/// Missing metrics only add a note, because metrics lag behind every rollout and the workload runs without them.
fn autoscaler(autoscaler: &Value) -> Verdict {
    // autoscaling/v1 has no field for conditions, and keeps them in an annotation.
    let older = serde_json::from_str::<Value>(autoscaler.annotation("autoscaling.alpha.kubernetes.io/conditions")).ok();
    let older = older.map(|conditions| serde_json::json!({"status": {"conditions": conditions}}));
    let autoscaler = older.as_ref().unwrap_or(autoscaler);
    let (able, active) = (autoscaler.condition("AbleToScale"), autoscaler.condition("ScalingActive"));
    if able["status"] == "False" && able.text("/reason").starts_with("Failed") {
        Verdict::failed(describe(able))
    } else if active["status"] == "False" && active["reason"] != "ScalingDisabled" {
        Verdict::new(Health::Unknown, describe(active))
    } else if able.is_null() || active.is_null() {
        Verdict::new(Health::Unknown, "it has not reported yet")
    } else {
        Verdict::healthy()
    }
}

fn api_service(service: &Value) -> Verdict {
    let available = service.condition("Available");
    match available.text("/status") {
        "True" => Verdict::healthy(),
        "False" => Verdict::failed(describe(available)).because(Reason::ApiUnavailable),
        _ => Verdict::progressing("it has not been found available yet").because(Reason::ApiUnavailable),
    }
}

fn crd(crd: &Value) -> Verdict {
    let (names, established) = (crd.condition("NamesAccepted"), crd.condition("Established"));
    match established.text("/status") {
        _ if names["status"] == "False" => Verdict::failed(describe(names)),
        _ if crd.is_true("NonStructuralSchema") => Verdict::failed(describe(crd.condition("NonStructuralSchema"))),
        "True" => Verdict::healthy(),
        "False" if established["reason"] != "Installing" => Verdict::failed(describe(established)),
        _ => Verdict::progressing("it is not established yet"),
    }
}
