//! What git and the records say against deleting an object, before the cluster is asked.

use super::decide::Planner;
use super::prune::Fate;
use super::ties::{ObjectRelation, kind_key};
use super::{App, Desired, Role};
use crate::manifest::{GroupKind, ObjectId};
use crate::record::{Entry, Item};
use crate::status::Kept;

impl Planner<'_> {
    /// Reasons that need no look at the cluster, and that no confirmation overrides.
    pub(super) fn claimed(&mut self, id: &ObjectId, item: &Item) -> Option<Fate> {
        let (world, name) = (self.world, &self.app.name);
        if let Some(heir) = world.owner(id).filter(|owner| *owner != name).and_then(|owner| world.apps.get(owner)) {
            let has_taken =
                heir.record.inventory.get(id).is_some_and(|item| item.uid.is_some()) && !heir.saving.is_urgent();
            return Some(if has_taken {
                Fate::Release { has_moved: !id.kind.is_foundation() }
            } else {
                Fate::Keep(Kept::MovedTo(heir.name.clone()))
            });
        }
        if matches!(self.app.desired, Desired::Unknown)
            && let Some(kept @ (Kept::MovedTo(_) | Kept::KindDeclaredBy(_) | Kept::NamespaceProtectedBy(_))) =
                &item.kept
        {
            return Some(Fate::Keep(kept.clone()));
        }
        let kept = match id.kind.as_str() {
            _ if self.is_suspended() => Kept::Suspended,
            GroupKind::NAMESPACE => Kept::NamespaceProtectedBy(format!(
                "objects of the app {}",
                world.ties.apps(id, ObjectRelation::ResidesIn).next()?
            )),
            GroupKind::CRD => Kept::KindDeclaredBy(
                world.ties.apps(&kind_key(world.catalog.kind_of_crd(&id.name)?), ObjectRelation::Uses).next()?.clone(),
            ),
            _ => return None,
        };
        Some(Fate::Keep(kept))
    }

    /// Reasons to wait, which `prune --yes` overrides.
    pub(super) fn caution(&self, id: &ObjectId, item: &Item) -> Option<Kept> {
        let (world, app, record) = (self.world, self.app, &self.app.record);
        let is_proven = record.is_proven && app.target().is_some_and(|target| app.is_current(target));
        match world.rendering.first().or(world.faulty.first()) {
            _ if world.cluster.abandoned.contains(&app.name) => Some(Kept::NoAppRemains),
            Some(other) => Some(Kept::AwaitsRender(other.clone())),
            None if matches!(app.desired, Desired::Unknown)
                && (record.rollback.is_none() || item.kept.is_some() && item.kept != Some(Kept::AwaitsHealth)) =>
            {
                Some(item.kept.clone().unwrap_or_else(|| Kept::Unverified("the repository has not been read".into())))
            }
            None if !app.is_removed() && !is_proven && world.role != Role::Rehearsal => Some(Kept::AwaitsHealth),
            None => self.awaited_heir(id, item).or_else(|| self.old_pods(id)),
        }
    }

    /// An app that is not applied yet, and came as this one went or brings an object of the same name.
    fn awaited_heir(&self, id: &ObjectId, item: &Item) -> Option<Kept> {
        let world = self.world;
        let may_be_heir = |other: &&App| {
            let is_awaited =
                matches!(&item.kept, Some(Kept::AwaitsApply(name) | Kept::AwaitsRender(name)) if *name == other.name);
            let is_namesake =
                |entry: &Entry| entry.id.name == id.name && !other.record.inventory.contains_key(&entry.id);
            self.app.is_removed()
                && other.record.current.is_none()
                && (is_awaited || world.arrivals.contains(&other.name))
                || other.desired_content().is_some_and(|wished| wished.entries.iter().any(is_namesake))
        };
        // A rehearsal applies nothing, so there only an app that would be refused counts.
        let is_held = |other: &&App| {
            world.role != Role::Rehearsal
                || other.is_suspended()
                || Planner::new(world, other, self.now).refusal().is_some()
        };
        let others = world.unapplied.iter().filter(|name| **name != self.app.name);
        let heir = others.filter_map(|name| Some(&**world.apps.get(name)?)).filter(may_be_heir).find(is_held)?;
        Some(Kept::AwaitsApply(heir.name.clone()))
    }

    /// A pod of an older template cannot restart without what that template names.
    fn old_pods(&self, id: &ObjectId) -> Option<Kept> {
        if self.app.is_removed() || !["ConfigMap", "Secret", "ServiceAccount"].contains(&id.kind.as_str()) {
            return None;
        }
        let has_old_pods = |other: &&ObjectId| {
            other.namespace == id.namespace && self.world.live(other).is_some_and(|live| live.verdict.has_old_pods)
        };
        let mut declared = self.app.target()?.entries.iter().map(|entry| &entry.id);
        declared.find(has_old_pods).map(|workload| Kept::AwaitsOldPods(workload.spoken()))
    }
}
