//! Finds the objects behind a refusal: the quota, policy or conflicting object that the server or a webhook names.

use crate::manifest::{GroupKind, Json, ObjectId};
use crate::step::Refusal;
use crate::step::refusal::{Denial, Failure, denial, words_of};
use crate::step::worker::Worker;

const ADMISSION: &str = "admissionregistration.k8s.io";

/// Adds to a refusal of the object `id` the objects that are behind it.
pub async fn with_obstructors(worker: &Worker<'_>, id: &ObjectId, failure: Failure) -> Failure {
    let Failure::Refused(Refusal { problem, is_wait: false, .. }) = &failure else { return failure };
    let message = [&problem.message].into_iter().chain(&problem.evidence).cloned().collect::<Vec<_>>().join(" ");
    let found = obstructors(worker, id, &message).await;
    if found.is_empty() { failure } else { Failure::obstructed(problem.clone(), found) }
}

/// `message` is why the object `id` was refused. A lookup that fails only names fewer objects.
async fn obstructors(worker: &Worker<'_>, id: &ObjectId, message: &str) -> Vec<ObjectId> {
    let beside = |kind: &str, name: &str| ObjectId::new(GroupKind::parse(kind), &id.namespace, name);
    let admission = |kind: &str, name: &str| ObjectId::new(GroupKind::new(ADMISSION, kind), "", name);
    let held = worker.context.held.iter().filter(|other| *other != id);
    match denial(message) {
        None => Vec::new(),
        Some(Denial::LimitRange) => {
            held.filter(|other| other.is("LimitRange") && other.namespace == id.namespace).cloned().collect()
        }
        Some(Denial::Quota { name, counts_objects }) => {
            // Each other object of the kind counts against the quota.
            let is_counted =
                |other: &&ObjectId| counts_objects && other.kind == id.kind && other.namespace == id.namespace;
            [beside("ResourceQuota", name)].into_iter().chain(held.filter(is_counted).cloned()).collect()
        }
        Some(Denial::Policy { policy, binding }) => {
            let binding = admission("ValidatingAdmissionPolicyBinding", binding);
            let read = worker.get(&binding, "").await.ok().flatten().unwrap_or_default();
            let parameters = held.filter(|other| *other.name == *read.text("/spec/paramRef/name"));
            [admission("ValidatingAdmissionPolicy", policy), binding].into_iter().chain(parameters.cloned()).collect()
        }
        Some(Denial::Webhook(webhook)) => {
            let mut found = Vec::new();
            for other in held {
                let is_policy =
                    other.kind.kind().ends_with("Policy") || other.kind.group() == "constraints.gatekeeper.sh";
                let is_named = is_policy && words_of(message).any(|word| *word == *other.name)
                    || other.kind == id.kind
                        && message
                            .split([' ', '"', ','])
                            .any(|word| word == format!("{}/{}", other.namespace, other.name));
                let has_webhook = other.kind.group() == ADMISSION && {
                    let read = worker.get(other, "").await.ok().flatten().unwrap_or_default();
                    read.list("/webhooks").iter().any(|it| it["name"] == webhook)
                };
                found.extend((is_named || has_webhook).then(|| other.clone()));
            }
            found
        }
    }
}
