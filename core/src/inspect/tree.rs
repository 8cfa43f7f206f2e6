//! An app's objects down to its pods, found by owner UIDs.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::inspector::{Inspector, MAX_DEPTH, Subject, Trigger};
use crate::api::{ApiError, Pages};
use crate::health::{is_builtin, judge};
use crate::manifest::{GroupKind, Json, Masker, ObjectId};
use crate::record::{Item, Outcome};
use crate::status::{Health, ObjectReport, count, one_line};
use crate::store::StoreError;

const MAX_NAMESPACES: usize = 8;
const MAX_KINDS: usize = 12;
const MAX_PAGES: usize = 40;

#[derive(Default)]
pub struct Tree {
    pub branches: Vec<Branch>,
    /// What could not be looked at.
    pub notes: Vec<String>,
    pub triggers: Vec<Trigger>,
}

#[derive(Clone)]
pub struct Branch {
    pub report: ObjectReport,
    /// None if the app has not applied it, so that it cannot be opened.
    pub id: Option<ObjectId>,
    pub children: Vec<Branch>,
}

/// Live objects with their UIDs, by the UID of their owner.
type Owned = HashMap<String, Vec<(String, Branch)>>;

impl Tree {
    /// The top level alone, which needs no request.
    pub fn flat(resources: &[ObjectReport]) -> Self {
        let branch = |report: &ObjectReport| Branch { report: report.clone(), id: None, children: Vec::new() };
        Self { branches: resources.iter().map(branch).collect(), ..Self::default() }
    }
}

impl Inspector<'_> {
    pub async fn tree(&self) -> Result<Tree, StoreError> {
        let resources = self.subject.report.iter().flat_map(|it| &it.detail).flat_map(|it| &it.resources);
        let (mut tree, mut owned) = (Tree::flat(&resources.cloned().collect::<Vec<_>>()), Owned::new());
        let namespaces = namespaces_of_pods(self.subject);
        let masker = if namespaces.is_empty() { Masker::default() } else { self.masker().await? };
        for namespace in namespaces.iter().take(MAX_NAMESPACES) {
            self.list_owned(namespace, &masker, &mut owned, &mut tree).await?;
        }
        if let Some(first) = namespaces.iter().nth(MAX_NAMESPACES) {
            tree.notes.push(format!("Pods are looked for in {MAX_NAMESPACES} namespaces, so not from {first} on."));
        }
        let positions: HashMap<String, usize> =
            tree.branches.iter().enumerate().map(|(at, branch)| (branch.report.object.clone(), at)).collect();
        for (id, item) in self.subject.record.inventory.iter() {
            let Some(uid) = &item.uid else { continue };
            let (children, object) = (take_children(&mut owned, uid, MAX_DEPTH), id.to_string());
            match positions.get(&object) {
                Some(&at) => (tree.branches[at].id, tree.branches[at].children) = (Some(id.clone()), children),
                None if id.is(GroupKind::NAMESPACE) => {}
                None => tree.branches.push(Branch { report: unlisted(object, item), id: Some(id.clone()), children }),
            }
        }
        Ok(tree)
    }

    /// Lists pods and Jobs, and then whatever kinds own those, so that an operator's own kinds are no gap.
    async fn list_owned(
        &self,
        namespace: &str,
        masker: &Masker,
        owned: &mut Owned,
        tree: &mut Tree,
    ) -> Result<(), ApiError> {
        let (own, mut kinds) = (self.own_uids(), vec![GroupKind::parse("Pod"), GroupKind::parse(GroupKind::JOB)]);
        for index in 0..MAX_KINDS {
            let Some(kind) = kinds.get(index).cloned() else { break };
            let listed = self.list_each(&kind, namespace, |object| {
                let Some(branch) = branch_of(&kind, object, masker) else { return };
                for owner in object.list("/metadata/ownerReferences") {
                    let (uid, kind) = (owner.text("/uid"), GroupKind::of(owner));
                    let is_beneath = !own.contains(uid) && !self.subject.catalog.is_cluster_scoped(&kind);
                    if is_beneath && !kinds.contains(&kind) {
                        kinds.push(kind);
                    }
                    owned.entry(uid.into()).or_default().push((object.text("/metadata/uid").into(), branch.clone()));
                }
            });
            match listed.await {
                Ok(Some(trigger)) => tree.triggers.extend((index == 0).then_some(trigger)),
                Ok(None) => tree.notes.push(format!("{namespace} has too many of the kind {kind} to look at all.")),
                Err(error) if error.is_transient() => return Err(error),
                // An owner's kind may be another app's, so only the kinds that every app has are named.
                Err(error) if is_builtin(&kind) => tree.notes.push(one_line(&error.to_string(), 400)),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// None if the list was cut short.
    async fn list_each(
        &self,
        kind: &GroupKind,
        namespace: &str,
        mut visit: impl FnMut(&Value),
    ) -> Result<Option<Trigger>, ApiError> {
        let list = self.get(self.subject.catalog.collection(kind, "", namespace)?);
        let mut pages = Pages::new(list.clone());
        for _ in 0..=MAX_PAGES {
            let Some(items) = pages.next(self.api).await? else {
                return Ok(Some(Trigger::watching(list, &pages.version)));
            };
            for item in items {
                let mut object: Value = serde_json::from_slice(&item)?;
                // The items of a built-in list do not name their kind.
                if let Some(fields) = object.as_object_mut().filter(|fields| !fields.contains_key("kind")) {
                    fields.insert("apiVersion".into(), kind.api_version("v1").into());
                    fields.insert("kind".into(), kind.kind().into());
                }
                visit(&object);
            }
        }
        Ok(None)
    }
}

fn namespaces_of_pods(subject: &Subject) -> BTreeSet<&str> {
    let may_own = |id: &&ObjectId| matches!(id.kind.group(), "apps" | "batch") || !is_builtin(&id.kind);
    let owners = subject.record.inventory.keys().filter(may_own);
    owners
        .map(|id| if id.namespace.is_empty() { &*subject.record.settings.namespace } else { &*id.namespace })
        .collect()
}

/// Each object is taken once, so owners that name each other end nowhere.
fn take_children(owned: &mut Owned, uid: &str, depth: usize) -> Vec<Branch> {
    let children = if depth == 0 { None } else { owned.remove(uid) };
    let grown = |(uid, branch): (String, Branch)| Branch { children: take_children(owned, &uid, depth - 1), ..branch };
    children.unwrap_or_default().into_iter().map(grown).collect()
}

/// For a hook, or for an object that has left git.
fn unlisted(object: String, item: &Item) -> ObjectReport {
    let (health, message) = match (&item.kept, &item.outcome) {
        (Some(_), _) => (Health::Unknown, "it has left git, and is kept".into()),
        (None, Some(Outcome::Succeeded)) => (Health::Healthy, "it has finished".into()),
        (None, Some(Outcome::Failed { problem, .. })) => (Health::Failed, problem.message.clone()),
        (None, None) => (Health::Unknown, String::new()),
    };
    ObjectReport { object, health, message }
}

/// None for the empty ReplicaSets that a Deployment keeps of its past.
fn branch_of(kind: &GroupKind, object: &Value, masker: &Masker) -> Option<Branch> {
    let (wanted, ready) = (object.number("/spec/replicas"), object.number("/status/readyReplicas"));
    let (health, message) = match kind.as_str() {
        "ReplicaSet.apps" if wanted == 0 && object.number("/status/replicas") == 0 => return None,
        "ReplicaSet.apps" if ready < wanted => (Health::Progressing, format!("{ready} of {wanted} ready")),
        "Pod" => pod_summary(object),
        _ => {
            let verdict = judge(object, None, Default::default());
            (verdict.health, verdict.message)
        }
    };
    let id = ObjectId::of(object);
    let report = ObjectReport { object: id.to_string(), health, message: one_line(&masker.text(&message), 200) };
    Some(Branch { report, id: Some(id), children: Vec::new() })
}

/// Much as `kubectl get pods` has it.
fn pod_summary(pod: &Value) -> (Health, String) {
    let starting: HashSet<&str> = ["", "ContainerCreating", "PodInitializing", "Completed"].into();
    let statuses = || pod.list("/status/initContainerStatuses").iter().chain(pod.list("/status/containerStatuses"));
    let reasons = statuses().flat_map(|it| [it.text("/state/waiting/reason"), it.text("/state/terminated/reason")]);
    let (health, word) = match (reasons.into_iter().find(|it| !starting.contains(it)), pod.text("/status/phase")) {
        _ if pod.has("/metadata/deletionTimestamp") => (Health::Progressing, "Terminating"),
        (_, "Succeeded") => (Health::Healthy, "Completed"),
        (Some(reason), _) => (Health::Failed, reason),
        (None, "Failed") => (Health::Failed, "Failed"),
        (None, _) if pod.is_true("Ready") => (Health::Healthy, "Ready"),
        (None, "Running") => (Health::Progressing, "Not ready"),
        (None, phase) => (Health::Progressing, phase),
    };
    match statuses().map(|status| status["restartCount"].as_u64().unwrap_or(0) as usize).sum() {
        0 => (health, word.into()),
        restarts => (health, format!("{word}, {}", count(restarts, "restart"))),
    }
}
