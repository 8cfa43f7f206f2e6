//! What git and the records say against deleting an object, before the cluster is asked.

use crate::manifest::workload::is_read_by_pods;
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::rollout;
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, Desired, ObjectRelation, Role, kind_key};
use crate::record::{Entry, Item};
use crate::spec::{AppName, Trust};
use crate::status::Kept;
use crate::step::grants_rights;

/// Every reason that git and the records give for keeping the object.
pub fn objections(view: &AppView, id: &ObjectId, item: &Item) -> Vec<Kept> {
    let (world, app) = (view.world, view.app);
    let is_proven = app.record.is_proven && app.target().is_some_and(|target| app.is_current(target));
    // Under a rollback, an app still owns what it declares in git alone.
    let other_declarer = || world.related(id, ObjectRelation::Declares, &app.name).find(|name| **name != app.name);
    // An object that blocks the creation of its replacement is pruned without waiting for the app to be Healthy.
    let awaits_health = !app.is_removed() && !is_proven && !app.memos.is_awaited(id);
    let found = [
        view.other_owner(id)
            .map(|new_owner| &new_owner.name)
            .or_else(other_declarer)
            .or_else(|| world.held_new_owner(id, &app.name))
            .cloned()
            .map(Kept::MovedTo),
        (view.is_suspended() && world.role != Role::Rehearsal).then_some(Kept::Suspended),
        still_in_use(view, id),
        world.cluster.abandoned.contains(&app.name).then_some(Kept::NoAppRemains),
        world
            .unrendered_new_owners(id, &app.name)
            .next()
            .or_else(|| unlisted_new_owner(view, item))
            .cloned()
            .map(Kept::AwaitsRender),
        (awaits_health && world.role != Role::Rehearsal).then_some(Kept::AwaitsHealth),
        awaited_new_owner(view, id, item),
        old_pods(view, id),
        account_in_use(view, id, item),
        // `prune: false` takes effect at once, even while its commit waits at a gate.
        (!app.settings().prune || !app.asked_settings().prune).then_some(Kept::PruneOff),
    ];
    let mut all = recorded_reasons(view, item);
    for kept in found.into_iter().flatten() {
        if !all.contains(&kept) {
            all.push(kept);
        }
    }

    all
}

/// A possible new owner that cannot be checked, because a generator's list of apps is not known. It is the app's own
/// team, or else the app that the object was already kept for.
fn unlisted_new_owner<'a>(view: &AppView<'a>, item: &'a Item) -> Option<&'a AppName> {
    let world = view.world;
    let team = world.generated(&view.app.name).filter(|it| it.trust == Trust::Team);
    if let Some(team) = team.and_then(|it| world.commit.generators.unknown.get(&it.generator)) {
        return Some(team);
    }
    let is_unlisted = |app: &App| matches!(app.desired, Desired::Unknown) && !app.is_removed();
    item.reasons_kept().find_map(|kept| match kept {
        Kept::AwaitsRender(name) if world.apps.get(name).is_some_and(|app| is_unlisted(app)) => Some(name),
        _ => None,
    })
}

/// With no commit read, the reasons that the last writer recorded for keeping the object still apply.
fn recorded_reasons(view: &AppView, item: &Item) -> Vec<Kept> {
    if !matches!(view.app.desired, Desired::Unknown) {
        return Vec::new();
    }
    let is_rolled_back = view.app.record.rollback.is_some();
    let first = match &item.kept {
        Some(Kept::Terminating { .. }) => None,
        // A rollback needs no git: the record has its target, and says whether that is Healthy.
        None | Some(Kept::AwaitsHealth) if is_rolled_back => None,
        None => Some(Kept::Unverified("the repository has not been read".into())),
        listed => listed.clone(),
    };
    let needs_git = |kept: &&Kept| matches!(kept, Kept::AwaitsRender(_) | Kept::AwaitsApply(_));
    first.into_iter().chain(item.also_kept.iter().filter(needs_git).cloned()).collect()
}

/// Keeps a Namespace or a CRD whose deletion would take declared objects with it.
fn still_in_use(view: &AppView, id: &ObjectId) -> Option<Kept> {
    let first = |key: &ObjectId, relation| {
        view.world.relations.apps(key, relation).find(|other| view.world.can_affect(other, &view.app.name))
    };
    match id.kind.as_str() {
        GroupKind::NAMESPACE => {
            let resident = first(id, ObjectRelation::ResidesIn)?;
            Some(Kept::NamespaceProtectedBy(format!("objects of the app {resident}")))
        }
        GroupKind::CRD => {
            let kind = kind_key(view.world.catalog.kind_of_crd(&id.name)?);
            first(&kind, ObjectRelation::Uses).cloned().map(Kept::KindDeclaredBy)
        }
        _ => None,
    }
}

/// Keeps an object that an unapplied app may take over: one that was added as this app was removed, or one that
/// declares an object of the same name.
fn awaited_new_owner(view: &AppView, id: &ObjectId, item: &Item) -> Option<Kept> {
    let world = view.world;
    let may_be_new_owner = |other: &&App| {
        let names_it =
            |kept: &Kept| matches!(kept, Kept::AwaitsApply(name) | Kept::AwaitsRender(name) if *name == other.name);
        let is_arrival = item.reasons_kept().any(names_it) || world.commit.arrivals.contains(&other.name);
        let is_namesake = |entry: &Entry| entry.id.name == id.name && !other.record.inventory.contains_key(&entry.id);
        view.app.is_removed() && other.record.current.is_none() && is_arrival
            || other.asked_content().is_some_and(|desired| desired.entries.iter().any(is_namesake))
    };
    // A rehearsal applies nothing, so there only an app that would be refused counts.
    let is_held = |other: &&App| {
        world.role != Role::Rehearsal
            || other.is_suspended()
            || rollout::refusal(&AppView::new(world, other, view.now)).is_some()
    };
    let others =
        world.commit.unapplied.iter().filter(|name| **name != view.app.name && world.can_affect(name, &view.app.name));
    let new_owner = others.filter_map(|name| Some(&**world.apps.get(name)?)).filter(may_be_new_owner).find(is_held)?;
    Some(Kept::AwaitsApply(new_owner.name.clone()))
}

/// Keeps what pods read while pods of an older template remain, because they could not restart without it.
fn old_pods(view: &AppView, id: &ObjectId) -> Option<Kept> {
    if !is_read_by_pods(&id.kind) {
        return None;
    }
    let has_old_pods = |other: &&ObjectId| {
        other.namespace == id.namespace && view.world.live.get(other).is_some_and(|live| live.verdict.has_old_pods)
    };
    let mut declared = view.app.target()?.entries.iter().map(|entry| &entry.id);
    declared.find(has_old_pods).map(|workload| Kept::AwaitsOldPods(workload.spoken()))
}

/// Keeps a ServiceAccount and its RBAC objects while a removed app needs that account to delete what it left behind.
fn account_in_use(view: &AppView, id: &ObjectId, item: &Item) -> Option<Kept> {
    if !grants_rights(&id.kind) {
        return None;
    }
    let has_remains = |other: &&App| {
        let remains = |item: &Item| item.kept.as_ref().is_some_and(Kept::yields_to_confirmation);
        other.is_removed()
            && !view.world.is_active_tenant(&other.name)
            && other.record.inventory.iter().any(|(id, item)| !id.kind.is_foundation() && remains(item))
    };
    let is_leaving = |account: ObjectId| {
        // An RBAC object that leaves git later than the account is a deliberate revocation, so it is not kept.
        let is_listed = |item: &Item| item.reasons_kept().any(|it| matches!(it, Kept::InUse(_)));
        view.app.record.inventory.get(&account).is_some_and(|account| !is_listed(account) || is_listed(item))
            && !view.world.relations.any(&account, ObjectRelation::Declares)
    };
    let others = view.world.apps.values().map(|other| &**other).filter(|other| other.name != view.app.name);
    let user = others.filter(has_remains).find(|other| other.account().is_some_and(is_leaving))?;
    Some(Kept::InUse(format!("the app {}", user.name)))
}
