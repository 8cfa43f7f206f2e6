//! Who has the address or the node port that a Service asks for. A dry run does not say, and may not even notice.

use serde_json::Value;

use crate::api::{ApiError, Call};
use crate::manifest::{Json, ObjectId, remove_pointer};
use crate::step::worker::Worker;

const USUAL_NODE_PORTS: std::ops::RangeInclusive<i64> = 30_000..=32_767;

fn claims(service: &Value) -> impl Iterator<Item = &Value> {
    let ports = service.list("/spec/ports").iter().map(|port| &port["nodePort"]);
    let single = ["/spec/clusterIP", "/spec/healthCheckNodePort"].map(|pointer| service.at(pointer));
    let all = ports.chain(single).chain(service.list("/spec/clusterIPs"));
    all.filter(|claim| !claim.is_null() && **claim != "None" && **claim != "" && **claim != 0)
}

/// An address or a node port that both Services have.
pub fn clash<'a>(one: &'a Value, other: &Value) -> Option<&'a Value> {
    claims(one).find(|claim| claims(other).any(|wanted| wanted == *claim))
}

/// Leaves it to the server to choose the address and the node ports.
pub fn remove_claims(service: &mut Value) {
    let ports = (0..service.list("/spec/ports").len()).map(|index| format!("/spec/ports/{index}/nodePort"));
    for pointer in ports.chain(["/spec/clusterIP", "/spec/clusterIPs", "/spec/healthCheckNodePort"].map(String::from)) {
        remove_pointer(service, &pointer);
    }
}

/// The other Services that have an address or a node port which `manifest` asks for, each with a sentence.
pub async fn holders(
    worker: &Worker<'_>,
    id: &ObjectId,
    manifest: &Value,
) -> Result<Vec<(ObjectId, String)>, ApiError> {
    if !id.is("Service") || claims(manifest).next().is_none() {
        return Ok(Vec::new());
    }
    let services = match worker.api.list(Call::get("/api/v1/services")).await {
        Err(error) if error.code == 403 => Vec::new(),
        listed => listed?,
    };
    let holder = |service: &Value| {
        let other = ObjectId::new(id.kind.clone(), service.text("/metadata/namespace"), service.name());
        let claim = clash(service, manifest).filter(|_| other != *id)?;
        let why = format!("{} has {claim}", other.spoken());
        Some((other, why))
    };
    Ok(services.iter().filter_map(holder).collect())
}

/// Why a new node port may be refused, although no one has it.
pub fn unusual_port(manifest: &Value, live: &Value) -> Option<String> {
    let new = claims(manifest).filter(|claim| !claims(live).any(|old| old == *claim));
    let port = new.filter_map(Value::as_i64).find(|port| !USUAL_NODE_PORTS.contains(port))?;
    Some(format!("the node port {port} is outside the usual range, and may be refused"))
}
