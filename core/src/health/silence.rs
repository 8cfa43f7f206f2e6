//! Whether a custom resource's controller has had its say.

use serde::Serialize;
use serde_json::Value;

use super::pod::time;
use super::verdict::Doubt;
use crate::manifest::Json;

/// Whether a custom resource with no status is worth waiting for. Each is stronger than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum StatusHint {
    /// Its CRD has no place for a status, or cannot be read.
    #[default]
    Unlikely,
    Possible,
    /// Its CRD prints a status, or another object of its kind has one.
    Expected,
}

impl StatusHint {
    pub fn from_crd(crd: &Value, version: &str) -> Self {
        let version = crd.list("/spec/versions").iter().find(|it| it["name"] == version).unwrap_or(&Value::Null);
        let shows_status = |column: &Value| column.text("/jsonPath").starts_with(".status");
        match () {
            _ if version.list("/additionalPrinterColumns").iter().any(shows_status) => Self::Expected,
            _ if version.has("/subresources/status") || version.has("/schema/openAPIV3Schema/properties/status") => {
                Self::Possible
            }
            _ => Self::Unlikely,
        }
    }
}

pub fn is_silent(object: &Value) -> bool {
    let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    object.members("/status").all(|(key, value)| key == "observedGeneration" || is_empty(value))
        && !object["status"].is_string()
}

pub fn doubt(object: &Value) -> Option<Doubt> {
    if is_silent(object) {
        return Some(Doubt::Silent);
    }
    let mut dated = object.list("/status/conditions").iter().chain([&object["status"]]);
    if object.number("/metadata/generation") <= 1 || dated.any(|part| part.has("/observedGeneration")) {
        return None;
    }
    let written = |field: &str| {
        let writers =
            object.list("/metadata/managedFields").iter().filter(|entry| entry["fieldsV1"].get(field).is_some());
        writers.filter_map(|entry| time(entry, "/time")).max()
    };
    written("f:spec").filter(|changed| written("f:status") <= Some(*changed)).map(Doubt::Undated)
}
