//! A dry run's result, as `diff` shows it.

use serde_json::Value;

use super::dry_run::{DryRun, dry_run_replacement};
use super::worker::Worker;
use super::{Difference, Method, ObjectTask};
use crate::manifest::diff::{comparable, unified};
use crate::manifest::{Json, Masker, remove_pointer};
use crate::record::Entry;
use crate::status::list;

pub async fn explain(
    worker: &Worker<'_>,
    entry: &Entry,
    task: &ObjectTask,
    mut manifest: Value,
    live: Option<Value>,
    tried: &DryRun,
    masker: &Masker,
) -> Option<Difference> {
    let Some(live) = live else {
        remove_pointer(
            &mut manifest,
            &format!("/metadata/labels/{}", worker.context.identity.label.replace('/', "~1")),
        );
        if manifest.members("/metadata/labels").next().is_none() {
            remove_pointer(&mut manifest, "/metadata/labels");
        }
        return Some(Difference { is_new: true, restarts_pods: false, text: unified(Value::Null, manifest, masker) });
    };
    let mut removed = Vec::new();
    if let Some((mut takeover, result)) = worker.taking(task, &manifest, &[]).over(&live).zip(tried.result.as_ref()) {
        // `kubectl create` owns the server's defaults too, and those come straight back.
        if let Ok(plain) = dry_run_replacement(worker, entry, &manifest, &live).await {
            takeover = takeover.without_defaults(&live, &plain);
        }
        removed = takeover.additions(result, &worker.context.identity.manager);
    }
    if let Method::TakeOver(leftovers) = &tried.method {
        removed.extend(leftovers.iter().map(|pointer| pointer[1..].replace('/', ".")));
    }
    let (old, new) = match &tried.result {
        Some(result) => (comparable(live), comparable(result.clone())),
        None => (only_fields_of(&manifest, live), manifest),
    };
    let is_in_template = |field: &String| field.starts_with("spec.template");
    let restarts_pods = old.has("/spec/template/spec/containers")
        && (old.at("/spec/template") != new.at("/spec/template") || removed.iter().any(is_in_template));
    let mut text = unified(old, new, masker);
    if !removed.is_empty() {
        text += &format!("- # set outside git, and so removed or reset to the default: {}\n", list(removed));
    }
    (!text.is_empty()).then_some(Difference { is_new: false, restarts_pods, text })
}

/// `live` cut down to the fields that `manifest` has, which leaves out the server's defaults.
fn only_fields_of(manifest: &Value, live: Value) -> Value {
    match (manifest, live) {
        (Value::Object(wanted), Value::Object(map)) => map
            .into_iter()
            .filter_map(|(key, value)| Some((key.clone(), only_fields_of(wanted.get(&key)?, value))))
            .collect(),
        (Value::Array(wanted), Value::Array(items)) => items
            .into_iter()
            .enumerate()
            .map(|(index, item)| only_fields_of(wanted.get(index).unwrap_or(&Value::Null), item))
            .collect(),
        (_, live) => live,
    }
}
