//! Which workloads read which of their app's ConfigMaps and Secrets.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::marks::{ApplyMode, HOOK, Marks};
use crate::manifest::workload::references;
use crate::manifest::{Digest, GroupKind, Json, ObjectId};

/// A workload whose pods are replaced when its template changes.
pub struct Reader {
    /// Among the app's objects.
    pub index: usize,
    pub template: Digest,
    /// The digest of each object's data.
    pub reads: BTreeMap<ObjectId, Digest>,
}

pub fn readers(objects: &[Value]) -> BTreeMap<ObjectId, Reader> {
    let follows_git = |object: &Value| matches!(Marks::of(object).apply, ApplyMode::Always | ApplyMode::Merge);
    let configs =
        objects.iter().filter(|it| matches!(GroupKind::of(it).as_str(), "ConfigMap" | "Secret") && follows_git(it));
    let data: HashMap<ObjectId, Digest> =
        configs.map(|it| (ObjectId::of(it), Digest::of(&(&it["data"], &it["binaryData"])))).collect();
    let reader = |(index, object): (usize, &Value)| {
        let (id, template) = (ObjectId::of(object), object.at("/spec/template"));
        if !template.has("/spec/containers") || id.kind.runs_to_an_end() || !object.annotation(HOOK).is_empty() {
            return None;
        }
        // Only the kubelet reads those, and it reads them afresh.
        let mut pod = template["spec"].clone();
        pod["imagePullSecrets"].take();
        let read = references(&pod, &id.namespace).into_iter();
        let reads: BTreeMap<_, _> = read.filter_map(|id| data.get(&id).map(|digest| (id, *digest))).collect();
        (!reads.is_empty()).then(|| (id, Reader { index, template: Digest::of(template), reads }))
    };
    objects.iter().enumerate().filter_map(reader).collect()
}

impl Reader {
    /// Of all that it reads.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.reads.iter().map(|(id, data)| (id.to_string(), data)).collect::<Vec<_>>())
    }
}
