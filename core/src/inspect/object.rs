//! One live object's manifest and events.

use jiff::Timestamp;
use serde_json::Value;

use super::inspector::{Inspector, Trigger};
use crate::api::{ApiError, escape};
use crate::manifest::{GroupKind, Json, MASK, Masker, ObjectId, remove_pointer, yaml};
use crate::status::{one_line, printable};
use crate::store::StoreError;

const MAX_EVENTS: usize = 20;

pub struct Inspected {
    pub manifest: String,
    /// Newest first.
    pub events: Result<Vec<ObjectEvent>, ApiError>,
    pub triggers: Vec<Trigger>,
}

pub struct ObjectEvent {
    pub at: Option<Timestamp>,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub count: i64,
}

impl Inspector<'_> {
    /// None if it is gone, or is not the app's.
    pub async fn object(&self, id: &ObjectId, shows_logs: bool) -> Result<Option<Inspected>, StoreError> {
        let mut triggers = Vec::from_iter(self.watching(id).await);
        let Some(object) = self.own_object(id).await? else { return Ok(None) };
        let masker = self.masker().await?;
        let namespace = if id.namespace.is_empty() { "default".into() } else { escape(&id.namespace) };
        let list = self.get(format!("/api/v1/namespaces/{namespace}/events"));
        let list = list.with("fieldSelector", format!("involvedObject.uid={}", object.text("/metadata/uid")));
        let events = self.api.json(list.clone().with("limit", "500")).await.map(|listed| {
            triggers.push(Trigger::watching(list, listed.text("/metadata/resourceVersion")));
            let mut events: Vec<_> = listed.list("/items").iter().map(|event| event_of(event, &masker)).collect();
            events.sort_by_key(|event| std::cmp::Reverse(event.at));
            events.truncate(MAX_EVENTS);
            events
        });
        Ok(Some(Inspected { manifest: masked_manifest(object, &masker, shows_logs), events, triggers }))
    }
}

fn event_of(event: &Value, masker: &Masker) -> ObjectEvent {
    let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    ObjectEvent {
        at: times.into_iter().find_map(|pointer| event.text(pointer).parse().ok()),
        is_warning: event["type"] == "Warning",
        reason: one_line(&masker.text(event.text("/reason")), 80),
        message: one_line(&masker.text(&printable(event.text("/message"))), 700),
        count: event.number("/count").max(event.number("/series/count")),
    }
}

fn masked_manifest(mut object: Value, masker: &Masker, shows_logs: bool) -> String {
    remove_pointer(&mut object, "/metadata/managedFields");
    remove_pointer(&mut object, "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration");
    let mut hidden: Vec<String> = Vec::new();
    if GroupKind::of(&object).as_str() == "Secret" {
        // Other tools keep a copy of a whole Secret in an annotation.
        hidden.extend(["/data".into(), "/metadata/annotations".into()]);
    }
    // A container's last words are lines of its log.
    for list in ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"] {
        for index in (0..object.list(&format!("/status/{list}")).len()).filter(|_| !shows_logs) {
            hidden.extend(
                ["state", "lastState"].map(|state| format!("/status/{list}/{index}/{state}/terminated/message")),
            );
        }
    }
    for pointer in hidden {
        match object.pointer_mut(&pointer) {
            Some(Value::Object(members)) => members.values_mut().for_each(|value| *value = MASK.into()),
            Some(value) => *value = MASK.into(),
            None => {}
        }
    }
    masker.object(&mut object);
    printable(&yaml::to_text(&object))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_that_trueup_never_saw_is_masked_with_its_copies() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": "aHVudGVyMg=="},
                            "metadata": {"name": "tls", "annotations": {"example.test/original": "hunter2"}}});
        let shown = masked_manifest(secret, &Masker::default(), true);
        assert!(shown.contains("key:") && !shown.contains("aHVudGVyMg") && !shown.contains("hunter2"), "{shown}");
    }

    #[test]
    fn the_last_words_of_a_container_are_shown_only_with_its_log() {
        let status = json!({"containerStatuses": [{"lastState": {"terminated": {"message": "token=abc"}}}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "status": status});
        let is_shown = |shows_logs| masked_manifest(pod.clone(), &Masker::default(), shows_logs).contains("token=abc");
        assert_eq!([true, false].map(is_shown), [true, false]);
    }
}
