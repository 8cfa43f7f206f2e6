//! What the cluster's own record says of commits, and of objects that belong to no app.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::app::App;
use super::changes::Aspect;
use super::relations::ObjectRelation;
use super::state::{World, difference};
use crate::manifest::ObjectId;
use crate::record::Stamp;
use crate::spec::{AppName, Trust};
use crate::time::Now;

/// The cluster's record lists at most this many untracked objects.
const MAX_UNTRACKED: usize = 1000;
/// With this many departed objects, an app that does not render holds back every removal.
const MAX_DEPARTURES: usize = 1000;
/// With more faulty apps than this, a new fault holds back every removal, as a shared file may be broken.
const MAX_FAULTS: usize = 10;
/// A later cluster may be this many commits behind, and still find its commit in this cluster's record.
const ACCOUNTED: usize = 20;
const ACCOUNTED_BY_TENANT: usize = 2;

/// The apps whose removal looks like a mistake: all of `apps` if git has none of them, or else all of a generator's
/// apps if it had several and git has none.
pub fn abandoned_apps<'a>(apps: impl Iterator<Item = &'a App>, in_git: &BTreeSet<AppName>) -> BTreeSet<AppName> {
    let mut by_generator = BTreeMap::<_, Vec<&AppName>>::new();
    for app in apps {
        let generated = app.settings().generated.as_ref();
        let inner = generated.and_then(|it| Some((&it.generator, Some(it.inner.as_ref()?))));
        for generator in [generated.map(|it| (&it.generator, None))].into_iter().chain(inner.map(Some)) {
            by_generator.entry(generator).or_default().push(&app.name);
        }
    }
    let is_lost = |apps: &Vec<&AppName>| !apps.iter().any(|app| in_git.contains(*app));
    let is_all_lost = by_generator.values().all(is_lost);
    let lost = by_generator
        .iter()
        .filter(|(generator, apps)| is_all_lost || generator.is_some() && apps.len() > 1 && is_lost(apps));
    lost.flat_map(|(_, apps)| apps).map(|name| (*name).clone()).collect()
}

/// Notes which apps a commit has, and which it has abandoned.
pub fn note_apps_in_git(world: &mut World, in_git: &BTreeSet<AppName>) {
    let is_unapplied = |app: &App| app.record.current.is_none() && app.record.obstacle.is_none();
    let is_still_new =
        |name: &&AppName| in_git.contains(*name) && world.apps.get(*name).is_some_and(|it| is_unapplied(it));
    let are_all_known = in_git.len() + world.apps_outside(in_git).len() == world.apps.len();
    let new = (!are_all_known).then(|| difference(in_git.iter(), world.apps.keys())).into_iter().flatten();
    let earlier = world.commit.arrivals.iter().filter(is_still_new);
    world.commit.arrivals = earlier.chain(new).cloned().collect();
    // A preview is removed only once its pull request is read as closed, so its removal never looks like a mistake.
    let is_open_preview = |app: &App| app.settings().trust() == Trust::Preview && world.is_active_tenant(&app.name);
    let recorded = world.apps.values().filter(|app| !app.record.has_left_git && !app.record.inventory.is_empty());
    if world.apps_outside(in_git).iter().any(|app| !app.record.has_left_git) {
        let lost = abandoned_apps(recorded.map(|app| &**app).filter(|app| !is_open_preview(app)), in_git);
        world.cluster.abandoned.extend(lost);
    }
    world.cluster.abandoned.retain(|name| !in_git.contains(name) && world.apps.contains_key(name));
}

/// Records `revision` once every app has accounted for it, and as proved once all that changed since the last proved
/// one is Healthy. Tenants' apps count for neither.
pub fn note_revision(world: &mut World, revision: &str) {
    let own = || world.active_apps().filter(|app| !world.is_tenant(&app.name));
    let (is_new, is_proved) =
        (world.cluster.revision.as_deref() != Some(revision), world.cluster.proved.as_deref() == Some(revision));
    let is_accounted_for = || own().all(|app| app.status.is_acknowledged && !app.is_passive());
    if !is_new && is_proved || !world.changes.apps.is_empty() || !is_accounted_for() {
        return;
    }
    let has_changed = |app: &&App| {
        let is_this_commits = is_new && app.record.current.as_ref().is_some_and(|content| content.revision == revision);
        app.withheld.is_some()
            || !app.is_removed() && (!app.is_up_to_date() || !app.record.is_proven || is_this_commits)
    };
    let changed: Vec<AppName> = own().filter(has_changed).map(|app| app.name.clone()).collect();
    let (cluster, apps) = (&mut world.cluster, &world.apps);
    if is_new {
        cluster.revision = Some(revision.into());
        world.changes.mark(Aspect::Report);
    }
    cluster.promoted.take_if(|promoted| promoted == revision);
    if is_proved {
        return;
    }
    cluster.unproved.extend(changed);
    let has_proved = |app: &App| app.is_removed() && app.withheld.is_none() || app.is_healthy_and_current();
    if cluster.unproved.iter().filter_map(|name| apps.get(name)).all(|app| has_proved(app)) {
        cluster.unproved.clear();
        cluster.proved = Some(revision.into());
    }
}

/// Notes the commit that each tenant's apps, and the platform's, have all accounted for. Another cluster's
/// `gates.after` trusts an app's record only for such a commit.
pub fn note_accounted(world: &mut World, now: Now) {
    let generators = world.commit.generators.clone();
    let is_new = |(tenant, commit): &(AppName, String)| {
        world.cluster.accounted.get(tenant).and_then(|all| all.first()).is_none_or(|last| last.commit != *commit)
    };
    let tenants = generators.versions.keys().cloned().chain([AppName::default()]);
    let commits = tenants.filter_map(|tenant| world.commit_of(&tenant).map(|commit| (tenant, commit)));
    let mut due: BTreeMap<AppName, String> = commits.filter(is_new).collect();
    if due.is_empty() || !world.changes.apps.is_empty() {
        return;
    }
    let is_behind =
        |app: &App| !app.status.is_acknowledged || app.is_passive() || world.commit.rechecking.contains(&app.name);
    for app in world.active_apps().filter(|app| is_behind(app)) {
        due.remove(&world.tenant_of(&app.name));
    }
    for (tenant, commit) in due {
        let most = if tenant.is_empty() { ACCOUNTED } else { ACCOUNTED_BY_TENANT };
        let stamps = world.cluster.accounted.entry(tenant).or_default();
        stamps.retain(|stamp| stamp.commit != commit);
        stamps.insert(0, Stamp { commit, at: now.wall });
        stamps.truncate(most);
    }
    world.cluster.accounted.retain(|tenant, _| tenant.is_empty() || generators.all.contains(tenant));
}

/// Whenever an app that does not render changes, notes the objects that have left other apps, as they may have moved to
/// it. Objects that leave later need not wait for that app.
pub fn note_faults(world: &mut World) {
    // Tenants could fill the record, so one that does not render simply holds back all that its own team removes.
    let (mut faulty, mut faults) = (world.commit.faulty.clone(), world.cluster.faults.clone());
    faulty.retain(|name, _| !world.is_tenant(name));
    faults.retain(|name, _| faulty.contains_key(name));
    let has_changed = |name: &AppName| {
        faulty.get(name).is_some_and(|inputs| world.cluster.faults.get(name).map(|fault| fault.inputs) != *inputs)
    };
    for (name, inputs) in faulty.iter().filter(|(name, _)| has_changed(name) && faulty.len() <= MAX_FAULTS) {
        let fault = faults.entry(name.clone()).or_default();
        fault.inputs = inputs.unwrap_or_default();
        for app in world.apps.values().filter(|app| app.name != *name) {
            // Another app that does not render may have dropped anything.
            let declared: HashSet<&ObjectId> =
                app.asked_content().iter().flat_map(|it| &it.entries).map(|it| &it.id).collect();
            // A rollback or a repair may bring back what has already been pruned.
            let past = app.record.history.iter().map(|past| &past.content).chain(&app.record.current);
            // A rollout that has begun its hooks is finished even if newer content waits at a gate.
            let past = past.chain(&app.record.next);
            let past = past.flat_map(|content| &content.entries).map(|entry| &entry.id);
            let left = app.record.inventory.keys().chain(past).filter(|id| !declared.contains(id));
            fault.departures.extend(left.cloned());
            if fault.departures.len() >= MAX_DEPARTURES {
                faults.remove(name);
                break;
            }
        }
    }
    if faults != world.cluster.faults {
        world.change_cluster_record(|cluster| cluster.faults = faults);
        world.changes.mark(Aspect::OtherApps);
    }
}

/// Lists the objects that this installation applied, and that no app holds or declares. A write that lands after its
/// sender has lost the Lease leaves one, and so does a lost record. A label alone never leads to a deletion.
pub fn note_untracked(world: &mut World) {
    let is_known = |id: &ObjectId| world.live.is_current(&id.kind) || !world.catalog.kinds.contains_key(&id.kind);
    let unseen = world.cluster.untracked.iter().filter(|id| !is_known(id));
    let seen = world.unheld.iter().filter(|id| is_known(id));
    let claims = [ObjectRelation::Declares, ObjectRelation::Implies, ObjectRelation::DeclaresBehindGate];
    let is_declared = |id: &ObjectId| claims.into_iter().any(|claim| world.relations.any(id, claim));
    let all = unseen.chain(seen).filter(|id| !is_declared(id));
    let untracked: BTreeSet<ObjectId> = all.take(MAX_UNTRACKED).cloned().collect();
    if untracked != world.cluster.untracked {
        world.change_cluster_record(|cluster| cluster.untracked = untracked);
    }
}
