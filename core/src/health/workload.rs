//! The kinds that run pods, judged by their own status.

use jiff::Timestamp;
use serde_json::Value;

use super::pod::time;
use super::verdict::{Pods, Verdict, describe};
use crate::manifest::Json;
use crate::status::{Health, Reason};

const OLD_TEMPLATE: &str = "its pods may still run the old template, as OnDelete updates a pod only when it is deleted";

fn wanted(object: &Value) -> i64 {
    object.at("/spec/replicas").as_i64().unwrap_or(1)
}

fn short_of(have: i64, want: i64, what: &str) -> Option<Verdict> {
    (have < want).then(|| Verdict::progressing(format!("{have} of {want} pods are {what}")))
}

fn surplus(object: &Value) -> Option<Verdict> {
    (object.number("/status/replicas") > wanted(object)).then(|| Verdict::progressing("old pods are still running"))
}

fn cannot_create(object: &Value) -> Option<Verdict> {
    let failure = object.condition("ReplicaFailure");
    (failure["status"] == "True").then(|| Verdict::failed(failure.text("/message")).because(Reason::PodsNotCreated))
}

/// Judges by `rule`, but only once the status describes the current spec.
fn controller(object: &Value, wants_pods: bool, rule: impl FnOnce() -> Option<Verdict>) -> Verdict {
    let is_current = object.number("/status/observedGeneration") >= object.number("/metadata/generation");
    let verdict =
        if is_current { rule() } else { Some(Verdict::progressing("its controller has not seen the latest change")) };
    let well = || Verdict::new(Health::Healthy, if wants_pods { "" } else { "it is scaled to zero" });
    Verdict { pods: wants_pods.then(|| template_pods(object)), ..verdict.unwrap_or_else(well) }
}

pub fn deployment(object: &Value) -> Verdict {
    let want = wanted(object);
    controller(object, want > 0, || {
        let progress = object.condition("Progressing");
        let unavailable = short_of(object.number("/status/availableReplicas"), want, "available");
        let outdated = short_of(object.number("/status/updatedReplicas"), want, "updated");
        if object.at("/spec/paused") == true {
            let paused = |what: &str| format!("its rollout is paused{what}");
            return Some(match (unavailable, outdated) {
                (Some(short), _) => Verdict::progressing(paused(&format!(", and {}", short.message))),
                (None, Some(short)) => {
                    let message = paused(&format!(", and {}; `kubectl rollout resume` goes on", short.message));
                    Verdict { has_old_pods: true, ..Verdict::new(Health::Suspended, message) }
                }
                (None, None) => Verdict::new(Health::Suspended, paused("")),
            });
        }
        let unfinished = outdated.or(unavailable).or_else(|| surplus(object))?;
        let stalled = (progress["reason"] == "ProgressDeadlineExceeded").then(|| Verdict::failed(describe(progress)));
        cannot_create(object).or(stalled).or(Some(unfinished))
    })
}

pub fn replica_set(object: &Value) -> Verdict {
    controller(object, wanted(object) > 0, || {
        let unavailable = short_of(object.number("/status/availableReplicas"), wanted(object), "available");
        cannot_create(object).or(unavailable).or_else(|| surplus(object))
    })
}

pub fn stateful_set(object: &Value) -> Verdict {
    let want = wanted(object);
    controller(object, want > 0, || {
        let counted = if object.number("/spec/minReadySeconds") > 0 { "availableReplicas" } else { "readyReplicas" };
        let unready = short_of(object.number(&format!("/status/{counted}")), want, "ready").or_else(|| surplus(object));
        let is_one_revision = object.at("/status/currentRevision") == object.at("/status/updateRevision");
        let updated = if is_one_revision && !object.has("/status/updatedReplicas") {
            want
        } else {
            object.number("/status/updatedReplicas")
        };
        let held_back = object.number("/spec/updateStrategy/rollingUpdate/partition");
        unready.or_else(|| update_progress(object, updated, want, held_back))
    })
}

pub fn daemon_set(object: &Value) -> Verdict {
    let want = object.number("/status/desiredNumberScheduled");
    controller(object, want > 0, || {
        let idle = (want == 0).then(|| Verdict::new(Health::Healthy, "it matches no node, so it runs nothing"));
        idle.or_else(|| short_of(object.number("/status/numberAvailable"), want, "available"))
            .or_else(|| update_progress(object, object.number("/status/updatedNumberScheduled"), want, 0))
    })
}

fn update_progress(object: &Value, updated: i64, want: i64, held_back: i64) -> Option<Verdict> {
    if updated >= want {
        return None;
    }
    let noted = |note: &str| Verdict { has_old_pods: true, ..Verdict::new(Health::Healthy, note) };
    if object.text("/spec/updateStrategy/type") == "OnDelete" {
        return Some(noted(OLD_TEMPLATE));
    }
    let partitioned = noted("the pods below its partition still run the old template");
    short_of(updated, want.saturating_sub(held_back), "updated").or(Some(partitioned))
}

pub fn job(job: &Value) -> Verdict {
    let pods = Some(template_pods(job));
    if job.is_true("Complete") {
        Verdict { is_finished: true, ..Verdict::healthy() }
    } else if job.is_true("Failed") {
        let failure = job.condition("Failed");
        let message = format!("{} ({})", failure.text("/message"), failure.text("/reason"));
        Verdict { is_finished: true, pods, ..Verdict::failed(message).because(Reason::JobFailed) }
    } else if job.at("/spec/suspend") == true || job.is_true("Suspended") {
        Verdict::new(Health::Suspended, "it is suspended")
    } else {
        Verdict { pods, ..Verdict::progressing("it has not finished") }
    }
}

pub fn pod(pod: &Value) -> Verdict {
    let selector = ("fieldSelector", format!("metadata.name={}", pod.name()));
    let pods = Some(Box::new(Pods { selector, steady_since: None }));
    let mut statuses = pod.list("/status/initContainerStatuses").iter().chain(pod.list("/status/containerStatuses"));
    let stuck = statuses.find_map(|status| Some((status, super::pod::waiting_reason(status)?)));
    let verdict = match (pod.text("/status/phase"), stuck) {
        ("Succeeded", _) => return Verdict { is_finished: true, ..Verdict::healthy() },
        ("Failed", _) => {
            let message = format!("it has failed. {}", pod.text("/status/message"));
            Verdict { is_finished: true, ..Verdict::failed(message).because(Reason::JobFailed) }
        }
        (_, Some((status, reason))) => {
            let message = format!("container {}: {}", status.text("/name"), status.text("/state/waiting/reason"));
            Verdict::failed(message).because(reason)
        }
        ("Running", None) if matches!(pod.text("/spec/restartPolicy"), "Never" | "OnFailure") => {
            Verdict::progressing("it has not finished")
        }
        ("Running", None) if pod.is_true("Ready") => Verdict::healthy(),
        _ => Verdict::progressing("it is not ready"),
    };
    Verdict { pods, ..verdict }
}

/// The time since which no pod has crashed. It is known for a Deployment that allows no unavailable pod, because every
/// crash then changes its Available condition.
fn steady_since(object: &Value) -> Option<Timestamp> {
    let spare = object.at("/spec/strategy/rollingUpdate/maxUnavailable");
    let percent = spare.as_str().and_then(|text| text.strip_suffix('%')?.parse::<i64>().ok());
    let spare = percent.map_or(spare.number(""), |percent| percent.saturating_mul(wanted(object)) / 100);
    let updates = object.list("/status/conditions").iter().filter_map(|condition| time(condition, "/lastUpdateTime"));
    // If maxSurge is zero too, Kubernetes allows one unavailable pod.
    let surge = object.at("/spec/strategy/rollingUpdate/maxSurge");
    updates.max().filter(|_| spare == 0 && *surge != 0 && *surge != "0%" && object.is_true("Available"))
}

fn template_pods(object: &Value) -> Box<Pods> {
    let selector = object.at("/spec/selector");
    let is_plain_map = !selector.has("/matchLabels") && !selector.has("/matchExpressions");
    let labels = selector.members(if is_plain_map { "" } else { "/matchLabels" });
    let equalities = labels.map(|(key, value)| format!("{key}={}", value.text("")));
    let expressions = selector.list("/matchExpressions").iter().map(|expression| {
        let values: Vec<_> = expression.list("/values").iter().map(|value| value.text("")).collect();
        match (expression.text("/key"), expression.text("/operator")) {
            (key, "Exists") => key.into(),
            (key, "DoesNotExist") => format!("!{key}"),
            (key, operator) => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    });
    let selector = ("labelSelector", equalities.chain(expressions).collect::<Vec<_>>().join(","));
    Box::new(Pods { selector, steady_since: steady_since(object) })
}
