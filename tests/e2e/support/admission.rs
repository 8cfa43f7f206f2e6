//! A validating webhook that the test answers. It sees only [`guarded`] objects in the scenario's namespace.

use super::fixtures::{config_map, namespace};
use super::shapes::with;
use super::tls::Tls;
use super::upstream::base64_of;
use super::{Reply, Scenario, Server, Value, json, until};

const LABEL: &str = "guarded";
const PROBE: &str = "admission-probe";

/// Labels an object so that the webhook is asked about it.
pub fn guarded(object: Value) -> Value {
    with(object, &format!("/metadata/labels/{LABEL}"), "true")
}

/// A request to create or change an object.
pub struct Review {
    pub is_dry_run: bool,
}

#[derive(Clone, Copy)]
pub enum Answer {
    Allow,
    Deny,
    /// A proper review that refuses with the code 500, which the API server passes on with this message.
    InternalError(&'static str),
    /// An HTTP 500 in place of a review.
    Broken,
}

pub struct Admission<'a> {
    s: &'a Scenario,
    _front: Tls,
    _server: Server,
}

impl<'a> Admission<'a> {
    /// Returns once the API server calls the webhook. It waits 30 seconds for an answer, the most that it can.
    pub fn start(s: &'a Scenario, answer: impl Fn(Review) -> Answer + Send + Sync + 'static) -> Self {
        let server = Server::start(move |received| {
            let request = &serde_json::from_slice::<Value>(&received.body).unwrap()["request"];
            let review = Review { is_dry_run: request["dryRun"] == true };
            let response = match if request["name"] == PROBE { Answer::Allow } else { answer(review) } {
                Answer::Allow => json!({"uid": request["uid"], "allowed": true}),
                Answer::Deny => json!({"uid": request["uid"], "allowed": false}),
                Answer::InternalError(message) => {
                    json!({"uid": request["uid"], "allowed": false, "status": {"code": 500, "message": message}})
                }
                Answer::Broken => return Reply::new(500, "broken"),
            };
            let body = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
            Reply::new(200, body.to_string()).header("Content-Type", "application/json")
        });
        let front = Tls::start(s, &server);
        let authority = base64_of(&std::fs::read_to_string(&front.authority).unwrap());
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": s.ns},
            "webhooks": [{"name": "guard.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                          "timeoutSeconds": 30, "clientConfig": {"url": front.url, "caBundle": authority},
                          "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": s.ns}},
                          "objectSelector": {"matchLabels": {LABEL: "true"}},
                          "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps", "services"],
                                     "operations": ["CREATE", "UPDATE"]}]}]});
        s.by_hand("create", &[namespace(&s.ns), configuration]);
        until("the webhook is called", || {
            s.by_hand("create --dry-run=server", &[guarded(config_map(PROBE, ""))]);
            !server.received().is_empty()
        });
        Self { s, _front: front, _server: server }
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.s.try_kubectl(&["delete", "validatingwebhookconfiguration", &self.s.ns, "--request-timeout=10s"]);
    }
}
