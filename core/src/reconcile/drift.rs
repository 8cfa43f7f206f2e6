//! Proposes the drift checks, repairs and diagnoses that an assessment calls for.

use super::assess::Assessment;
use super::proposal::{Intent, Proposal};
use super::view::AppView;
use super::world::Role;
use crate::manifest::ObjectId;
use crate::step::{DiagnoseRequest, Pruning, Step, kind_rank};

pub fn repair(view: &AppView, health: &mut Assessment) -> Option<Proposal> {
    let current = (view.app.record.current.clone()?, std::mem::take(&mut health.to_verify));
    let (content, mut tasks) = if current.1.is_empty() { health.postponed.take()? } else { current };
    if view.world.role == Role::Rehearsal {
        return None;
    }
    tasks.sort_by_key(|task| kind_rank(&content.entries[task.index].id.kind));
    let intent = if tasks.iter().any(|task| task.may_write) { Intent::Repair } else { Intent::Read };
    intent.step(Step::Verify(view.batch(&content, tasks)))
}

pub fn replace_stuck_pods(health: &mut Assessment) -> Option<Proposal> {
    let deletions = Some(std::mem::take(&mut health.stuck_pods)).filter(|pods| !pods.is_empty())?;
    Intent::Repair.step(Step::Delete(Pruning { deletions, leaving: Vec::new() }))
}

pub fn diagnose(view: &AppView, health: &mut Assessment) -> Option<Proposal> {
    let (record, settings) = (&view.app.record, view.app.settings());
    let newest = view.running_content().filter(|_| view.wants_masker() || !health.to_diagnose.is_empty())?;
    let failed = record.failure().map(|(_, content)| content);
    let earlier = record.current.iter().chain(record.previous().map(|past| &past.content)).chain(failed);
    let contents = [newest].into_iter().chain(earlier.filter(|it| it.digest != newest.digest)).cloned().collect();
    let with_policy = |id: ObjectId| (id.clone(), view.world.health_policy(Some(settings), &id.kind));
    let objects = std::mem::take(&mut health.to_diagnose).into_iter().map(with_policy).collect();
    Intent::Read.step(Step::Diagnose(DiagnoseRequest {
        objects,
        settle: settings.settle,
        contents,
        masker: view.masker().cloned(),
    }))
}
