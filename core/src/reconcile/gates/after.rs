//! `after`: whether the same app has been Healthy on other clusters, with what this commit gives it there.

use jiff::Timestamp;

use super::answer::Answer;
use crate::health::later;
use crate::reconcile::view::AppView;
use crate::reconcile::world::Desired;
use crate::record::{Pinned, Record, Stamp};
use crate::spec::IMPLICIT_CLUSTER;
use crate::status::{Problem, Reason, State, short_revision, spoken_time};
use crate::store::PeerRecords;

pub fn gate(view: &AppView) -> Answer {
    let clusters = view.app.asked_settings().gates.earlier_clusters(&view.world.cluster.cluster);
    clusters.fold(Answer::default(), |answer, cluster| answer.and(on(view, cluster)))
}

fn on(view: &AppView, cluster: &str) -> Answer {
    let (name, gates) = (&view.app.name, &view.app.asked_settings().gates);
    let closed = |why: String, until: Option<Timestamp>| {
        let hint = format!("see `trueup status {name}` on {cluster}; `trueup approve {name}` lets this change through");
        Answer::closed(
            Problem::new(Reason::AwaitsCluster, format!("it waits for {cluster}, {why}")).with_hint(hint),
            until,
        )
    };
    let peer = view.world.peers.get(cluster).filter(|peer| view.now.monotonic < peer.stale_at);
    let records = match peer.map(|peer| &peer.records) {
        Some(Ok(records)) if records.apps.contains_key(name) => records,
        Some(Err(why)) => return closed(format!("which trueup cannot see: {why}"), None),
        _ => return Answer::pending(),
    };
    let soak = gates.after.as_ref().map(|after| after.soak.0).unwrap_or_default();
    let answer = match proved_since(view, cluster, records).map(|since| later(since, soak)) {
        Ok(end) if soak.is_zero() || view.has_come(end) => Answer::default(),
        Ok(end) => closed(format!("where it soaks until {}", spoken_time(end)), Some(end)),
        Err(why) => closed(why, None),
    };
    Answer { untried: untried(view, cluster, records.apps[name].as_ref()), ..answer }
}

/// Since when the other cluster has been Healthy with this change. An `Err` completes "it waits for CLUSTER, ".
fn proved_since(view: &AppView, cluster: &str, records: &PeerRecords) -> Result<Timestamp, String> {
    let (world, app, theirs) = (view.world, view.app, &records.cluster);
    if ![cluster, IMPLICIT_CLUSTER, ""].contains(&theirs.cluster.as_str()) {
        return Err(format!("whose kubeconfig leads to the records of the cluster {}", theirs.cluster));
    }
    let tenant = world.tenant_of(&app.name);
    let commit = world.commit_of(&tenant).ok_or("but its own repository cannot be read")?;
    let accounted = |commit: &str| theirs.accounted.get(&tenant)?.iter().find(|stamp| stamp.commit == commit);
    let taken = accounted(&commit)
        .ok_or_else(|| format!("which has not taken commit {} for all its apps", short_revision(&commit)))?;
    let record = records.apps[&app.name].as_ref();
    if theirs.controls.is_suspended() || record.is_some_and(|it| it.controls.is_suspended() || it.settings.suspend) {
        return Err("where it is Suspended".into());
    }
    let record = match record.filter(|record| !record.has_left_git || record.waiting.is_some()) {
        Some(record) => record,
        None if matches!(app.asked(), Desired::Removed) => {
            let first = app.record.waiting.as_ref().filter(|waiting| waiting.content.is_none());
            return Ok(first.and_then(|waiting| accounted(&waiting.stamp.commit)).unwrap_or(taken).at);
        }
        None => return Err("where it does not run".into()),
    };
    let since = healthy_since(record, taken).map_err(|what| format!("where it {what}"))?;
    match pins(view).find_map(|own| Some((own, counterpart(record, own).filter(|it| it.pin.digest != own.pin.digest)?)))
    {
        Some((own, other)) => Err(format!("where {} is {} and not {}", own.remote, other.pin.label(), own.pin.label())),
        None => Ok(since),
    }
}

/// `taken` is when that cluster's records came to account for the commit in question.
fn healthy_since(record: &Record, taken: &Stamp) -> Result<Timestamp, String> {
    let verdict = |state: State, problem: &Problem| format!("is {state} ({})", problem.reason);
    let closed = record.waiting.as_ref().and_then(|waiting| waiting.closed.as_ref());
    let is_newer = |settled: &&Stamp| settled.commit != taken.commit && settled.at > taken.at;
    Err(match (&record.rollback, &record.obstacle, closed) {
        (Some(rollback), ..) => {
            rollback.cause.as_ref().map_or("is RolledBack".into(), |it| verdict(State::RolledBack, it))
        }
        (_, Some(obstacle), _) => verdict(obstacle.state, &obstacle.problem),
        (.., Some(gate)) => verdict(State::Held, &gate.problem),
        _ if !record.is_settled() => "has not been Healthy on this change".into(),
        _ if record.settled.as_deref().filter(is_newer).is_some() => "has moved on to a later commit".into(),
        _ => return record.healthy_since().ok_or("is Degraded".into()),
    })
}

fn pins<'a>(view: &AppView<'a>) -> impl Iterator<Item = &'a Pinned> {
    view.app.asked_content().into_iter().flat_map(|content| &content.trace.pins)
}

/// The pin that the other cluster has for the same source and selector.
fn counterpart<'a>(record: &'a Record, own: &Pinned) -> Option<&'a Pinned> {
    record.current.as_ref()?.trace.pins.iter().find(|other| other.remote == own.remote)
}

/// Lists this app's pins that the other cluster has not tried, because it selects another version of the source.
fn untried(view: &AppView, cluster: &str, record: Option<&Record>) -> Vec<String> {
    let Some(content) = record.and_then(|record| record.current.as_ref()) else { return Vec::new() };
    let is_untried =
        |own: &&Pinned| content.trace.pins.iter().all(|it| it.remote != own.remote && it.pin.digest != own.pin.digest);
    pins(view).filter(is_untried).map(|own| format!("{} is untried on {cluster}", own.describe())).collect()
}
