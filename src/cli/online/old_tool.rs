//! Finds the objects by which Flux or Argo CD manages an app, and has them let go of it.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use trueup_core::api::{Api, Call, Catalog, OrMissing};
use trueup_core::manifest::{GroupKind, Json, Owner};

const SKIP: &str = "argocd.argoproj.io/skip-reconcile";
const LONGEST_CHAIN: usize = 20;
const KINDS: [&str; 4] = [
    "Kustomization.kustomize.toolkit.fluxcd.io",
    "HelmRelease.helm.toolkit.fluxcd.io",
    "Application.argoproj.io",
    "ApplicationSet.argoproj.io",
];

/// One of the old tool's live objects.
#[derive(Clone)]
pub struct Manager {
    pub id: Owner,
    /// It applies the app's own objects, and is not only above one that does.
    pub is_direct: bool,
    path: String,
    object: Value,
}

/// All of them in the cluster.
pub async fn managers(api: &dyn Api, catalog: &Catalog) -> Result<Vec<Manager>> {
    let mut all = Vec::new();
    for kind in KINDS.map(GroupKind::parse).iter().filter(|kind| catalog.kinds.contains_key(*kind)) {
        for object in api
            .list(Call::get(catalog.collection(kind, "", "")?))
            .await
            .with_context(|| format!("{kind} cannot be listed"))?
        {
            let id = Owner {
                kind: kind.kind().into(),
                namespace: object.text("/metadata/namespace").into(),
                name: object.name().into(),
            };
            let path = format!("{}/{}", catalog.collection(kind, "", &id.namespace)?, id.name);
            all.push(Manager { id, is_direct: false, path, object });
        }
    }
    Ok(all)
}

impl Manager {
    pub fn is(&self, owner: &Owner) -> bool {
        (&self.id.kind, &self.id.name) == (&owner.kind, &owner.name)
            && [&self.id.namespace, ""].contains(&&*owner.namespace)
    }

    fn is_below(&self, parent: &Self) -> bool {
        self.id != parent.id && Owner::of(&self.object).is_some_and(|owner| parent.is(&owner))
    }

    /// Argo CD finishes a sync that it has begun, hooks and pruning included.
    pub fn is_syncing(&self) -> bool {
        let is_running = ["Running", "Terminating"].contains(&self.object.text("/status/operationState/phase"));
        (is_running || self.object.has("/operation")) && self.object.annotation(SKIP) != "true"
    }

    /// A deleted Application or a set's would otherwise take the objects along, or run its delete hooks against them.
    fn patch(&self) -> Value {
        match self.id.kind.as_str() {
            "Application" => {
                json!({"metadata": {"annotations": {SKIP: "true"}}, "spec": {"syncPolicy": {"automated": null}}})
            }
            "ApplicationSet" => {
                let kept = self.object.list("/spec/preservedFields/annotations").iter().filter(|key| *key != SKIP);
                let policy = json!({"preserveResourcesOnDeletion": true, "applicationsSync": "create-only"});
                json!({"spec": {"syncPolicy": policy, "preservedFields": {"annotations": kept.chain([&json!(SKIP)]).collect::<Vec<_>>()}}})
            }
            _ => json!({"spec": {"suspend": true}}),
        }
    }

    pub async fn stop(&self, api: &dyn Api) -> Result<()> {
        let stopped = api.json(Call::merge(&self.path, &self.patch())).await.or_missing();
        let stopped = stopped.with_context(|| format!("{} cannot be stopped", self.id))?;
        // A reconcile puts the finalizers back, so they go only once there is none.
        let Some(application) = stopped.filter(|_| self.is_direct && self.id.kind == "Application") else {
            return Ok(());
        };
        let others =
            application.list("/metadata/finalizers").iter().filter(|it| !it.text("").contains("argocd.argoproj.io"));
        let metadata = json!({"finalizers": others.collect::<Vec<_>>(), "resourceVersion": application.at("/metadata/resourceVersion")});
        if let Err(error) = api.json(Call::merge(&self.path, &json!({"metadata": metadata}))).await.or_missing() {
            bail!("the finalizers of {} cannot be removed: {error}; run the command again", self.id);
        }
        Ok(())
    }
}

/// The managers of `owners` with all that are above them, parents first.
pub fn chain(all: &[Manager], owners: &[Owner]) -> Vec<Manager> {
    let mut chain = Vec::<Manager>::new();
    for own in all.iter().filter(|manager| owners.iter().any(|owner| manager.is(owner))) {
        let above = std::iter::successors(Some(own), |child| all.iter().find(|parent| child.is_below(parent)));
        for manager in above.take(LONGEST_CHAIN).collect::<Vec<_>>().into_iter().rev() {
            let is_direct = owners.iter().any(|owner| manager.is(owner));
            chain.extend(
                chain.iter().all(|known| known.id != manager.id).then(|| Manager { is_direct, ..manager.clone() }),
            );
        }
    }
    chain
}

/// The other children of those that are stopped. They run on, but no longer get changes to their own specs.
pub fn siblings<'a>(all: &'a [Manager], chain: &[Manager]) -> Vec<&'a Owner> {
    let others = all.iter().filter(|other| chain.iter().all(|it| it.id != other.id));
    others.filter(|other| chain.iter().any(|parent| other.is_below(parent))).map(|other| &other.id).collect()
}
