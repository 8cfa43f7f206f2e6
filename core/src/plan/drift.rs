//! Finds changes made outside git by their fingerprints, with no polling.

use std::time::Duration;

use super::assess::Concern;
use super::decide::{Planner, backoff};
use super::ties::ObjectRelation;
use super::{Drift, LiveObject, ObjectTask};
use crate::health::later;
use crate::manifest::{Digest, ObjectId};
use crate::record::{Content, Item};
use crate::spec;
use crate::status::{Problem, Reason, list};

/// Repairs further apart than this are not one fight.
pub const FIGHT_MEMORY: Duration = Duration::from_secs(30);
const REPAIRS_IN_A_FIGHT: u32 = 4;

pub fn fight_pause(repairs: u32) -> Duration {
    let rounds = (repairs + 1).saturating_sub(REPAIRS_IN_A_FIGHT);
    if rounds == 0 { Duration::ZERO } else { backoff(Duration::from_secs(5), rounds, Duration::from_secs(300)) }
}

/// A fingerprint holds only while the same fields are ignored.
pub fn seal(live: &LiveObject, ignored: &[String]) -> Digest {
    if ignored.is_empty() { live.fingerprint } else { Digest::of(&(live.fingerprint, ignored)) }
}

fn describe(id: &ObjectId, drift: &Drift) -> Problem {
    let by = if drift.managers.is_empty() { String::new() } else { format!(" by {}", list(&drift.managers)) };
    let message = if drift.is_missing {
        "it is missing from the cluster".into()
    } else {
        format!("it was changed{by}: {}", list(&drift.fields))
    };
    Problem::new(Reason::Drifted, message).about(id)
}

impl Planner<'_> {
    pub fn ignored(&self, id: &ObjectId) -> Vec<String> {
        let replicas = self.world.ties.apps(id, ObjectRelation::Scales).next().map(|_| "/spec/replicas".to_owned());
        self.app.settings().ignored_paths(id).cloned().chain(replicas).collect()
    }

    /// Whether an applied object is as it was left. One that must be looked at is added to `tasks`.
    pub fn drift(
        &mut self,
        content: &Content,
        index: usize,
        item: &Item,
        tasks: &mut Vec<ObjectTask>,
    ) -> Option<Concern> {
        let (entry, settings) = (&content.entries[index], self.app.settings());
        let (id, live) = (&entry.id, self.world.live(&entry.id));
        let sealed = live.map(|live| seal(live, &self.ignored(id)));
        let memo = self.app.drifts.get(id);
        if live.is_some_and(|live| live.judged_by != settings.health_rule(&id.kind).map(Digest::of)) {
            self.is_undecided = true;
            self.to_diagnose.push((id.clone(), self.world.health_policy(settings, &id.kind)));
        }
        if sealed == Some(item.fingerprint) || live.is_some_and(|live| live.deleted_at.is_some()) {
            if memo.is_some_and(|memo| memo.is_unverifiable) {
                self.notes
                    .push(format!("{} may have been changed; telling takes the right to dry-run a patch", id.spoken()));
            }
            return None;
        }
        let may_repair = self.is_writing() && settings.drift == spec::Drift::Repair && !self.would_downgrade(entry);
        let fight = memo.filter(|memo| may_repair && memo.repairs >= REPAIRS_IN_A_FIGHT);
        let is_paused = fight.is_some_and(|memo| !self.reached(later(memo.repaired_at, fight_pause(memo.repairs))));
        let refusal =
            self.app.checks.get(&entry.digest).and_then(|check| check.result.as_ref().err()).filter(|_| may_repair);
        let may_write = may_repair && !is_paused && (refusal.is_none() || self.is_retry_due(entry));
        let seen = memo.and_then(|memo| memo.seen.as_ref()).filter(|(at, _)| *at == sealed).map(|(_, drift)| drift);
        if may_write || seen.is_none() {
            tasks.push(ObjectTask { may_write, ..self.task(content, index) });
        }
        let Some(drift) = seen else {
            self.is_undecided = true;
            return None;
        };
        let namespace = ObjectId::of_namespace(&id.namespace);
        if drift.is_missing && self.world.live(&namespace).is_some_and(|live| live.deleted_at.is_some()) {
            self.decision.follows_news = true;
            let message = format!("it is being deleted, so {} cannot be made again yet", id.spoken());
            let hint = format!("`kubectl describe namespace {}` names the finalizers that hold it", id.namespace);
            return Some(Concern::failing(
                Problem::new(Reason::MissingReference, message).about(&namespace).with_hint(hint),
            ));
        }
        let problem = describe(id, drift)
            .with_evidence(refusal.map(|refusal| format!("it cannot be repaired: {}", refusal.problem.message)));
        let hint = match settings.drift {
            _ if fight.is_some() => {
                "it keeps being changed back, so repairs are slowed; list the field under `ignore`, or stop the other writer"
            }
            _ if refusal.is_some() => "remove what keeps it from being repaired, or put the change in git",
            spec::Drift::Report => "put the change in git, or undo it; `drift: report` leaves it in place",
            spec::Drift::Repair => "`trueup sync` repairs it",
        };
        Some(Concern { is_final: !may_repair, ..Concern::failing(problem.with_hint(hint)) })
    }
}
