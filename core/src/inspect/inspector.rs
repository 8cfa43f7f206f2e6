//! What every reading of an app works with.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use crate::api::{Api, ApiError, Call, Catalog, OrMissing};
use crate::manifest::{GroupKind, Json, Masker, ObjectId};
use crate::record::{Content, Controls, Manifests, Record};
use crate::spec::AppName;
use crate::status::AppReport;
use crate::store::{Store, StoreError};

/// An object is not looked for further than this beneath what its app applied.
pub(super) const MAX_DEPTH: usize = 8;

/// One app, as a reconciler knew it.
#[derive(Clone)]
pub struct Subject {
    pub name: AppName,
    pub record: Record,
    /// With its details. None for an app that has left git, or is not judged yet.
    pub report: Option<AppReport>,
    pub catalog: Arc<Catalog>,
    pub cluster_controls: Controls,
}

/// A stream that tells when a reading is out of date: it is, once the stream gives more than `known`.
#[derive(Clone)]
pub struct Trigger {
    pub call: Call,
    pub known: Vec<u8>,
}

impl Trigger {
    pub(super) fn watching(list: Call, version: &str) -> Self {
        Self { call: list.with("watch", "true").with("resourceVersion", version).metadata_only(), known: Vec::new() }
    }
}

pub struct Inspector<'a> {
    pub(super) api: &'a dyn Api,
    pub(super) subject: &'a Subject,
    store: Arc<Store>,
}

impl<'a> Inspector<'a> {
    pub fn new(api: &'a dyn Api, state_namespace: &str, subject: &'a Subject) -> Self {
        Self { api, subject, store: Store::new(state_namespace, 0) }
    }

    /// Nothing is shown that the app's account cannot read.
    pub(super) fn get(&self, path: String) -> Call {
        Call::get(path).acting_as(self.subject.record.settings.service_account.as_deref())
    }

    pub(super) async fn manifests(&self, content: &Content) -> Result<Manifests, StoreError> {
        self.store.manifests(self.api, &self.subject.name, &content.manifests).await
    }

    /// For the secrets of every revision on record, as a pod of an earlier one may still run.
    pub(super) async fn masker(&self) -> Result<Masker, StoreError> {
        let (mut masker, mut seen) = (Masker::default(), HashSet::new());
        for content in self.subject.record.contents().chain(&self.subject.record.deferred) {
            if content.manifests.has_secrets && seen.insert(content.manifests.digest) {
                masker.merge(self.manifests(content).await?.masker());
            }
        }
        Ok(masker)
    }

    /// The UIDs of what the app has applied.
    pub(super) fn own_uids(&self) -> HashSet<&str> {
        self.subject.record.inventory.values().filter_map(|item| item.uid.as_deref()).collect()
    }

    /// The live object, if the app applied it or its owners lead to one that it did. Labels prove nothing.
    pub(super) async fn own_object(&self, id: &ObjectId) -> Result<Option<Value>, ApiError> {
        let own = self.own_uids();
        let Some(object) = self.read(id).await? else { return Ok(None) };
        if own.contains(object.text("/metadata/uid")) {
            return Ok(Some(object));
        }
        let mut child = object.clone();
        for _ in 0..MAX_DEPTH {
            let owners = child.list("/metadata/ownerReferences");
            if owners.iter().any(|owner| own.contains(owner.text("/uid"))) {
                return Ok(Some(object));
            }
            let Some(owner) = owners.iter().find(|it| it["controller"] == true).or(owners.first()) else { break };
            let parent = self.read(&ObjectId::new(GroupKind::of(owner), &id.namespace, owner.text("/name"))).await?;
            let Some(parent) = parent.filter(|it| it.text("/metadata/uid") == owner.text("/uid")) else { break };
            child = parent;
        }
        Ok(None)
    }

    async fn read(&self, id: &ObjectId) -> Result<Option<Value>, ApiError> {
        async { self.api.json(self.get(self.subject.catalog.path(id, "")?)).await }.await.or_missing()
    }

    /// For any later change of the object. Its own version may be too old to watch from, so a list gives one.
    pub(super) async fn watching(&self, id: &ObjectId) -> Option<Trigger> {
        let list = self.get(self.subject.catalog.collection(&id.kind, "", &id.namespace).ok()?);
        let list = list.with("fieldSelector", format!("metadata.name={}", id.name));
        let listed = self.api.json(list.clone().metadata_list()).await.ok()?;
        Some(Trigger::watching(list, listed.text("/metadata/resourceVersion")))
    }
}
