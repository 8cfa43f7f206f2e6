use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::controls::{Attribution, Controls};
use super::convert::{is_false, list, map, stored_enum};
use super::id::Id;
use super::settings::Settings;
use super::status::{Kept, Problem, State};
use super::waiting::{Soak, Stamp, Waiting};
use crate::manifest::Digest;
use crate::record;

/// An empty `LiteMap` would be written as a list, so it is left out.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    settings: Settings,
    current: Option<Content>,
    next: Option<Content>,
    applied_at: Option<Timestamp>,
    is_proven: bool,
    history: Vec<Past>,
    #[serde(skip_serializing_if = "LiteMap::is_empty")]
    inventory: LiteMap<Id, Item>,
    hook_run: Option<HookRun>,
    released: Option<Digest>,
    obstacle: Option<Obstacle>,
    warnings: BTreeMap<Id, Vec<String>>,
    is_suspended: bool,
    rollback: Option<Rollback>,
    has_left_git: bool,
    #[serde(skip_serializing_if = "is_false")]
    was_damaged: bool,
    #[serde(skip_serializing_if = "is_false")]
    was_renamed: bool,
    /// Left out while the rollback implies it.
    #[serde(skip_serializing_if = "is_false")]
    was_restored: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    requests: Vec<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wave: Option<i32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    superseded: Vec<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure_run: Option<HookRun>,
    #[serde(skip_serializing_if = "Option::is_none")]
    controls: Option<Controls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting: Option<Waiting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<Attribution>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    untried: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    soak: Option<Soak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unwell_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    settled: Option<Stamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    before_change: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deferred: Option<Content>,
}

impl From<&record::Record> for Record {
    fn from(record: &record::Record) -> Self {
        let record::Record {
            settings,
            current,
            next,
            applied_at,
            is_proven,
            history,
            inventory,
            hook_run,
            released,
            obstacle,
            warnings,
            rollback,
            has_left_git,
            was_damaged,
            was_renamed,
            was_restored,
            wave,
            superseded,
            failure_run,
            controls,
            waiting,
            approval,
            untried,
            soak,
            unwell_since,
            settled,
            before_change,
            deferred,
        } = record;
        Self {
            settings: settings.into(),
            current: current.as_deref().map(Into::into),
            next: next.as_deref().map(Into::into),
            applied_at: *applied_at,
            is_proven: *is_proven,
            history: list(history),
            inventory: map(inventory.len(), inventory.iter()),
            hook_run: hook_run.as_ref().map(Into::into),
            released: *released,
            obstacle: obstacle.as_ref().map(Into::into),
            warnings: warnings.iter().map(|(id, lines)| (id.into(), lines.clone())).collect(),
            is_suspended: controls.is_suspended(),
            rollback: rollback.as_ref().map(Into::into),
            has_left_git: *has_left_git,
            was_damaged: *was_damaged,
            was_renamed: *was_renamed,
            was_restored: *was_restored && !record.is_rolled_back(),
            requests: controls.marks.to_vec(),
            controls: Controls::of(controls),
            waiting: waiting.as_deref().map(Into::into),
            approval: approval.as_deref().map(Into::into),
            untried: untried.to_vec(),
            soak: Soak::of(*soak),
            unwell_since: *unwell_since,
            settled: settled.as_deref().map(Into::into),
            before_change: *before_change,
            deferred: deferred.as_deref().map(Into::into),
            wave: *wave,
            superseded: list(superseded.iter().map(|content| &**content)),
            failure_run: failure_run.as_deref().map(Into::into),
        }
    }
}

impl From<Record> for record::Record {
    fn from(record: Record) -> Self {
        let Record {
            settings,
            current,
            next,
            applied_at,
            is_proven,
            history,
            inventory,
            hook_run,
            released,
            obstacle,
            warnings,
            is_suspended,
            rollback,
            has_left_git,
            was_damaged,
            was_renamed,
            was_restored,
            requests,
            wave,
            superseded,
            failure_run,
            controls,
            waiting,
            approval,
            untried,
            soak,
            unwell_since,
            settled,
            before_change,
            deferred,
        } = record;
        let loaded = Self {
            settings: settings.into(),
            current: current.map(|content| Arc::new(content.into())),
            next: next.map(|content| Arc::new(content.into())),
            applied_at,
            is_proven,
            history: list(history),
            inventory: map(inventory.len(), inventory),
            hook_run: hook_run.map(Into::into),
            released,
            obstacle: obstacle.map(Into::into),
            warnings: warnings.into_iter().map(|(id, lines)| (id.into(), list(lines))).collect(),
            rollback: rollback.map(Into::into),
            has_left_git,
            was_damaged,
            was_renamed,
            was_restored,
            controls: Controls::load(controls, is_suspended, requests),
            waiting: waiting.map(|it| Box::new(it.into())),
            approval: approval.map(|it| Box::new(it.into())),
            untried: untried.into(),
            soak: Soak::load(soak),
            unwell_since,
            settled: settled.map(|it| Box::new(it.into())),
            before_change,
            deferred: deferred.map(|content| Arc::new(content.into())),
            wave,
            superseded: superseded.into_iter().map(|content| Arc::new(content.into())).collect(),
            failure_run: failure_run.map(|run| Box::new(run.into())),
        };
        Self { was_restored: was_restored || loaded.is_rolled_back(), ..loaded }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Past {
    content: Content,
    healthy_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    approval: Option<Attribution>,
}

impl From<&record::Past> for Past {
    fn from(past: &record::Past) -> Self {
        let record::Past { content, healthy_at, approval } = past;
        Self {
            content: content.as_ref().into(),
            healthy_at: *healthy_at,
            approval: approval.as_deref().map(Into::into),
        }
    }
}

impl From<Past> for record::Past {
    fn from(past: Past) -> Self {
        let Past { content, healthy_at, approval } = past;
        Self { content: Arc::new(content.into()), healthy_at, approval: approval.map(|it| Box::new(it.into())) }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Item {
    uid: Option<String>,
    applied: Option<Digest>,
    fingerprint: Digest,
    /// The resourceVersion or, for an object with a generation, a hash of its own labels and annotations.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    withheld_ttl: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kept: Option<Kept>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    also_kept: Vec<Kept>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waived: Vec<String>,
}

impl From<&record::Item> for Item {
    fn from(item: &record::Item) -> Self {
        let record::Item { uid, applied, fingerprint, rewrite_check, outcome, withheld_ttl, kept, also_kept, waived } =
            item;
        Self {
            uid: uid.clone(),
            applied: *applied,
            fingerprint: *fingerprint,
            version: *rewrite_check,
            outcome: outcome.as_ref().map(Into::into),
            withheld_ttl: *withheld_ttl,
            kept: kept.as_ref().and_then(Kept::of),
            also_kept: also_kept.iter().filter_map(Kept::of).collect(),
            waived: waived.to_vec(),
        }
    }
}

impl From<Item> for record::Item {
    fn from(item: Item) -> Self {
        let Item { uid, applied, fingerprint, version, outcome, withheld_ttl, kept, also_kept, waived } = item;
        Self {
            uid,
            applied,
            fingerprint,
            rewrite_check: version,
            outcome: outcome.map(Into::into),
            withheld_ttl,
            kept: kept.map(Into::into),
            also_kept: also_kept.into_iter().map(Into::into).collect(),
            waived: waived.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Succeeded,
    Failed { problem: Box<Problem>, expires: bool },
}

impl From<&record::Outcome> for Outcome {
    fn from(outcome: &record::Outcome) -> Self {
        match outcome {
            record::Outcome::Succeeded => Self::Succeeded,
            record::Outcome::Failed { problem, expires } => {
                Self::Failed { problem: Box::new(problem.as_ref().into()), expires: *expires }
            }
        }
    }
}

impl From<Outcome> for record::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Succeeded,
            Outcome::Failed { problem, expires } => Self::Failed { problem: Box::new(problem.load()), expires },
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct HookRun {
    release: Digest,
    event: HookEvent,
    phase: HookPhase,
    started: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    advanced: Option<Timestamp>,
}

impl From<&record::HookRun> for HookRun {
    fn from(run: &record::HookRun) -> Self {
        let record::HookRun { release, event, phase, started, advanced } = run;
        Self {
            release: *release,
            event: (*event).into(),
            phase: (*phase).into(),
            started: *started,
            advanced: *advanced,
        }
    }
}

impl From<HookRun> for record::HookRun {
    fn from(run: HookRun) -> Self {
        let HookRun { release, event, phase, started, advanced } = run;
        Self { release, event: event.into(), phase: phase.into(), started, advanced }
    }
}

stored_enum! {
    #[serde(rename_all = "lowercase")]
    HookEvent for record::HookEvent { Install, Upgrade, Rollback, Delete, Sync, Failure }
}

stored_enum! {
    #[serde(rename_all = "lowercase")]
    HookPhase for record::HookPhase { Pre, During, Post }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Obstacle {
    state: State,
    problem: Problem,
    is_final: bool,
}

impl From<&record::Obstacle> for Obstacle {
    fn from(obstacle: &record::Obstacle) -> Self {
        let record::Obstacle { state, problem, is_final } = obstacle;
        Self { state: (*state).into(), problem: problem.into(), is_final: *is_final }
    }
}

impl From<Obstacle> for record::Obstacle {
    fn from(obstacle: Obstacle) -> Self {
        let Obstacle { state, problem, is_final } = obstacle;
        Self { state: state.into(), problem: problem.load(), is_final }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Rollback {
    to: Content,
    from: Content,
    cause: Option<Problem>,
}

impl From<&record::Rollback> for Rollback {
    fn from(rollback: &record::Rollback) -> Self {
        let record::Rollback { to, from, cause } = rollback;
        Self { to: to.as_ref().into(), from: from.as_ref().into(), cause: cause.as_ref().map(Into::into) }
    }
}

impl From<Rollback> for record::Rollback {
    fn from(rollback: Rollback) -> Self {
        let Rollback { to, from, cause } = rollback;
        Self { to: Arc::new(to.into()), from: Arc::new(from.into()), cause: cause.map(Problem::load) }
    }
}
