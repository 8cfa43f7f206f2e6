//! Which of an app's concerns is the one to report.

use crate::health::chain_position;
use crate::reconcile::assess::{Assessment, Concern};
use crate::reconcile::proposal::Blocker;
use crate::reconcile::view::AppView;
use crate::status::{Reason, State};

pub const WORKLOADS: &[&str] = &["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "CronJob", "Pod"];

/// The concern to report: failing ones come first, and then the earliest in the chain of causes.
pub fn cause(view: &AppView, blocker: Option<&Blocker>, health: &Assessment) -> Option<Concern> {
    let blocking = blocker.map(|Blocker { obstacle, .. }| Concern {
        is_failing: obstacle.state != State::Progressing,
        is_final: obstacle.is_final,
        ..Concern::waiting(obstacle.problem.clone())
    });
    let concerns = || blocking.iter().chain(&health.concerns);
    let is_starting = |kinds: &[&str]| {
        let is_one = |it: &Concern| {
            !it.is_failing && it.problem.object.as_ref().is_some_and(|id| kinds.contains(&id.kind.kind()))
        };
        !view.app.record.is_proven && concerns().any(is_one)
    };
    // A missing reference is normal while the app's Job starts, and an unavailable API while its workloads start.
    let is_excused = |it: &Concern| match it.problem.reason {
        Reason::MissingReference => is_starting(&["Job"]),
        Reason::ApiUnavailable => is_starting(WORKLOADS),
        _ => false,
    };
    let is_failing = |it: &Concern| it.is_failing && (it.is_final || !is_excused(it));
    let cause = concerns().min_by_key(|it| (!is_failing(it), chain_position(it.problem.reason), &it.problem.object))?;
    Some(Concern { is_failing: is_failing(cause), is_final: concerns().any(|it| it.is_final), ..cause.clone() })
}
