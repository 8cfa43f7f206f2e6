//! What every procedure works with: the API, the app's context, and a batch's manifests.

use std::sync::{Arc, OnceLock};

use futures::StreamExt;
use serde_json::Value;

use super::refusal::Failure;
use super::{Batch, Effect, ObjectTask, Scaling};
use crate::api::{Api, ApiError, Call, Catalog, Identity, OrMissing, RequestClass};
use crate::deletion::claims_lost;
use crate::manifest::fields::Taking;
use crate::manifest::stages::ApplyMode;
use crate::manifest::workload::REPLICAS;
use crate::manifest::{GroupKind, Json, Masker, ObjectId, remove_pointer, set_pointer, wildcard};
use crate::record::{Content, Entry, Manifests};
use crate::spec::{AppName, PREVIEW_BINDING, Trust};
use crate::status::{Problem, Reason};
use crate::store::{Store, StoreError};

/// An app parses only this many objects at a time.
pub const OBJECTS_AT_ONCE: usize = 8;
const TTL: &str = "/spec/ttlSecondsAfterFinished";

pub struct Worker<'a> {
    pub api: &'a dyn Api,
    pub context: AppContext,
}

/// What every step of an app needs to know.
pub struct AppContext {
    pub store: Arc<Store>,
    pub catalog: Arc<Catalog>,
    pub identity: Identity,
    pub app: AppName,
    /// Writes are made with this ServiceAccount's rights.
    pub account: Option<String>,
    pub trust: Trust,
    /// What is live now, whose secrets a diff must mask too.
    pub current: Option<Arc<Content>>,
    /// The objects that the app's record lists, for a step that may be refused because of one of them.
    pub held: Vec<ObjectId>,
}

/// A batch, with its manifests at hand.
pub struct Work<'a> {
    pub batch: &'a Batch,
    pub manifests: Manifests,
    masker: OnceLock<Masker>,
}

impl<'a> Work<'a> {
    pub fn new(batch: &'a Batch, manifests: Manifests) -> Self {
        Self { batch, manifests, masker: OnceLock::new() }
    }

    pub fn masker(&self) -> &Masker {
        self.masker.get_or_init(|| self.manifests.masker())
    }

    /// Runs `work` on some of the tasks, several at a time.
    pub async fn each<'t, F>(
        &self,
        api: &dyn Api,
        tasks: &'t [ObjectTask],
        work: impl Fn(&'t ObjectTask) -> F,
    ) -> Vec<Effect>
    where
        F: Future<Output = Result<Vec<Effect>, Failure>>,
    {
        let mut all = Vec::new();
        for task in tasks {
            let work = Box::pin(work(task));
            all.push(async move {
                let _memory = api.reserve(self.manifests.size(task.index), RequestClass::Change).await;
                work.await.unwrap_or_else(|failure| vec![failure.into_effect(self.batch.entry(task), self.masker())])
            });
        }
        futures::stream::iter(all).buffer_unordered(OBJECTS_AT_ONCE).concat().await
    }
}

pub fn store_failure(error: StoreError) -> Vec<Effect> {
    let problem = Problem::new(Reason::ApiUnavailable, error.to_string()).bounded();
    match error {
        StoreError::LostManifests(digest) => {
            let hint = "trueup renders them again if git still has this revision; if not, commit or `trueup resume`";
            vec![Effect::ManifestsLost(digest), Effect::TransientError(problem.with_hint(hint))]
        }
        _ => vec![Effect::TransientError(problem)],
    }
}

impl Worker<'_> {
    pub fn path(&self, id: &ObjectId, version: &str) -> Result<String, ApiError> {
        self.context.catalog.path(id, version)
    }

    pub fn taking<'a>(&'a self, task: &'a ObjectTask, manifest: &'a Value, leftovers: &'a [String]) -> Taking<'a> {
        Taking {
            manager: &self.context.identity.manager,
            manifest,
            adopting: task.is_adopting,
            keeps_manual_edits: task.mode == ApplyMode::Merge,
            ignored: &task.ignored,
            leftovers,
        }
    }

    /// Impersonates the app's account for a write. trueup itself writes a preview's Namespace and RoleBinding, which no
    /// pull request may declare.
    pub fn writing(&self, id: &ObjectId, call: Call) -> Call {
        let is_grant = id.is(GroupKind::NAMESPACE) || id.kind.kind() == "RoleBinding" && *id.name == *PREVIEW_BINDING;
        call.acting_as(self.context.account.as_deref().filter(|_| self.context.trust != Trust::Preview || !is_grant))
    }

    /// Impersonates the app's account for a delete, except for a preview, whose RoleBinding goes before its last
    /// objects.
    pub fn deleting(&self, call: Call) -> Call {
        call.acting_as(self.context.account.as_deref().filter(|_| self.context.trust != Trust::Preview))
    }

    /// Impersonates a tenant's account for a read whose result is shown, so that it sees only what it may read.
    pub fn showing(&self, call: Call) -> Call {
        call.acting_as(self.context.account.as_deref().filter(|_| self.context.trust.is_tenant()))
    }

    pub async fn get(&self, id: &ObjectId, version: &str) -> Result<Option<Value>, ApiError> {
        async { self.api.json(Call::get(self.context.catalog.path(id, version)?)).await }.await.or_missing()
    }

    /// The live object, if it is to be created only, and exists.
    pub async fn created(&self, entry: &Entry) -> Result<Option<Value>, ApiError> {
        if entry.marks.apply == ApplyMode::Once { self.get(&entry.id, &entry.version).await } else { Ok(None) }
    }

    /// The manifest as it is sent, and the TTL that was left out of it.
    pub fn manifest(&self, work: &Work, task: &ObjectTask) -> (Value, Option<i64>) {
        let entry = work.batch.entry(task);
        let mut manifest = entry.scoped(work.manifests.get(task.index));
        set_pointer(
            &mut manifest,
            &format!("/metadata/labels/{}", self.context.identity.label.replace('/', "~1")),
            "true".into(),
        );
        let ttl = manifest.at(TTL).as_i64().filter(|_| task.withholds_ttl && entry.id.is(GroupKind::JOB));
        if ttl.is_some() {
            remove_pointer(&mut manifest, TTL);
        }
        (manifest, ttl)
    }
}

/// Leaving an ignored field out would remove it where trueup is its only owner, so its live value is sent.
pub fn keep_ignored(manifest: &mut Value, live: &Value, task: &ObjectTask) {
    let scales = match task.scaling {
        Scaling::Never => false,
        Scaling::ToOrFromZero => *manifest.at(REPLICAS) == 0 || *live.at(REPLICAS) == 0,
        Scaling::UnlessClaimsAreLost => claims_lost(manifest, live.number(REPLICAS)).is_none(),
    };
    for pattern in task.ignored.iter().filter(|pattern| !(scales && *pattern == REPLICAS)) {
        for (found, declared) in wildcard::matches(pattern, live, manifest).into_iter().filter(|(at, _)| live.has(at)) {
            declared.into_iter().for_each(|pointer| set_pointer(manifest, &pointer, live.at(&found).clone()));
        }
    }
}
