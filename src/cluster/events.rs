use jiff::Timestamp;
use serde_json::json;
use trueup_core::api::{Api, Call};
use trueup_core::status::{AppReport, one_line};
use trueup_core::store::Head;

/// A Kubernetes Event about an app's record. It is only a courtesy, so a failure is only logged.
pub async fn announce(api: &dyn Api, namespace: &str, report: &AppReport) {
    let (head, now) =
        (Head::App(report.name.clone()).name(), Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": format!("{head}-")},
        "involvedObject": {"apiVersion": "v1", "kind": "Secret", "namespace": namespace, "name": head},
        "type": if report.state.is_well() { "Normal" } else { "Warning" },
        "reason": report.reason.map_or_else(|| report.state.to_string(), |reason| reason.to_string()),
        "message": one_line(&format!("{} is {}: {}", report.name, report.state, report.sentence()), 1000),
        "source": {"component": "trueup"}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
    });
    if let Err(error) = api.send(Call::post(format!("/api/v1/namespaces/{namespace}/events"), &event)).await {
        tracing::debug!("an Event was not recorded: {error}");
    }
}
