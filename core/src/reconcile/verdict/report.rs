//! An app's report: its state, with what a person needs beside it.

use std::collections::HashMap;

use super::cause::WORKLOADS;
use super::state::Judged;
use crate::health::is_builtin;
use crate::manifest::{GroupKind, ObjectId};
use crate::reconcile::assess::{Assessment, assess_content};
use crate::reconcile::rollout::has_smoke_tests;
use crate::reconcile::view::AppView;
use crate::reconcile::world::Desired;
use crate::record::{Entry, Item, LAST_WAVE, Outcome, Role, Rollback, changes_between, moved_pins};
use crate::status::{
    AppDetail, AppReport, Health, ObjectReport, Problem, Reason, State, count, list, one_line, short_revision,
};
use crate::step::hooks_of;

const MAX_NOTES: usize = 12;

pub fn report(view: &AppView, judged: Judged, health: &Assessment) -> AppReport {
    let (app, record) = (view.app, &view.app.record);
    let (mut state, mut problem) = (judged.state, judged.problem.map(|problem| view.masked(problem)));
    let mut notes: Vec<String> = health.notes.iter().cloned().chain(judged.note).collect();
    let mut changed = Vec::new();
    let is_restored = record.is_rolled_back() && !matches!(state, State::Suspended | State::Blocked);
    if let Some(rollback) = record.rollback.as_ref().filter(|_| is_restored) {
        notes.extend(
            problem.map(|live| format!("the restored revision is {state} ({}): {}", live.reason, live.sentence())),
        );
        (state, problem) = (State::RolledBack, Some(rolled_back(view, rollback)));
        changed = changes_between(&rollback.to, &rollback.from);
    } else if let (State::Degraded, false, Some(current), Some(past)) =
        (state, record.is_proven, &record.current, record.previous())
    {
        let offer = format!(
            "`trueup rollback {}` restores {}, which was Healthy",
            app.name,
            short_revision(&past.content.revision)
        );
        if let Some(problem) = &mut problem {
            problem.hint = Some(problem.hint.take().map_or_else(|| offer.clone(), |hint| format!("{hint}; {offer}")));
        }
        changed = changes_between(&past.content, current);
    }
    notes.splice(0..0, stage_note(view).into_iter().chain(failure_notes(view, health)));
    notes.extend(advice(view, state));
    let is_shown = |entry: &&Entry| entry.role != Role::Implied && entry.is_lasting();
    let objects = record
        .current
        .as_ref()
        .or(app.asked_content())
        .or(record.waiting_content())
        .map_or(0, |it| it.entries.iter().filter(is_shown).count());
    let summary = || match health.unverified {
        0 => count(objects, "object"),
        unverified => format!("{}, {unverified} unverified", count(objects, "object")),
    };
    AppReport {
        name: app.name.clone(),
        state,
        revision: record.current.as_ref().map(|content| content.revision.clone()),
        content: record.current.as_ref().map(|content| content.digest).unwrap_or_default(),
        reason: problem.as_ref().map(|problem| problem.reason),
        object: problem.as_ref().and_then(|problem| Some(problem.object.as_ref()?.to_string())),
        message: problem.as_ref().map_or_else(summary, |problem| problem.message.clone()),
        evidence: problem.as_ref().map(|problem| problem.evidence.clone()).unwrap_or_default(),
        changed: changed.iter().map(|line| one_line(line, 400)).collect(),
        hint: problem.and_then(|problem| problem.hint),
        notes: notes.iter().take(MAX_NOTES).map(|note| one_line(note, 500)).collect(),
        objects,
        unverified: health.unverified,
        needs: app.settings().needs.clone(),
        generator: app
            .asked_settings()
            .generated
            .clone()
            .or_else(|| view.world.generated(&app.name).cloned().map(Box::new)),
        moved: record
            .previous()
            .zip(record.current.as_ref())
            .filter(|_| record.rollback.is_none())
            .map(|(past, live)| moved_pins(&past.content, live))
            .unwrap_or_default(),
        held: None,
        approval: record.approval.clone().filter(|_| record.rollback.is_none()),
        detail: None,
    }
}

fn rolled_back(view: &AppView, rollback: &Rollback) -> Problem {
    let (restored, name) = (short_revision(&rollback.to.revision), &view.app.name);
    match rollback.cause.clone() {
        Some(cause) => cause
            .with_hint(format!("{restored} is live again; commit a fix, or try once more with `trueup resume {name}`")),
        None => Problem::new(Reason::Requested, format!("{restored} was restored on request"))
            .with_hint(format!("`trueup resume {name}` returns to what git asks for")),
    }
}

/// What the rollout has still to do.
fn stage_note(view: &AppView) -> Option<String> {
    let (record, current) = (&view.app.record, view.app.record.current.as_ref()?);
    if let Some(next) =
        record.next.as_ref().filter(|_| record.obstacle.as_ref().is_some_and(|it| it.state == State::Blocked))
    {
        let is_read =
            |entry: &&Entry| next.entries.iter().filter_map(Entry::hook).any(|it| it.prerequisites.contains(&entry.id));
        let late =
            next.entries.iter().filter(is_read).filter(|entry| entry.hook().is_none() && !view.is_applied(entry));
        let late = Some(list(late.map(|entry| entry.id.spoken()))).filter(|late| !late.is_empty())?;
        return Some(format!("its pre hooks read {late} as it was; with `trueup/hook: pre`, that changes first"));
    }
    if let Some((open, next)) = record.wave.and_then(|open| Some((open, current.wave_after(open)?))) {
        let waiting = current.entries.iter().filter(|entry| entry.wave() == Some(next));
        let (name, objects) = (wave_name(next), list(waiting.map(|entry| entry.id.spoken())));
        return Some(format!("{name} waits until wave {open} is Healthy: {objects}"));
    }
    (record.hook_run.is_none() && has_smoke_tests(view, current))
        .then(|| "its post hooks wait until the rest is Healthy".into())
}

/// Nothing waits for the `failure` hooks, so only a note tells that they have failed or cannot start.
fn failure_notes(view: &AppView, health: &Assessment) -> Vec<String> {
    let record = &view.app.record;
    let hooks = record.failure().into_iter().flat_map(|(run, content)| hooks_of(content, run.phase, run.event));
    let note =
        |id: &ObjectId| match (record.inventory.get(id).and_then(|item| item.outcome.as_ref()), health.hooks.get(id)) {
            (Some(Outcome::Failed { .. }), _) => Some(format!("the failure hook {} has failed too", id.spoken())),
            (_, Some(concern)) if concern.is_failing => Some(format!(
                "the failure hook {} is stuck: {}",
                id.spoken(),
                view.masked(concern.problem.clone()).message
            )),
            _ => None,
        };
    hooks.filter_map(|(_, entry)| note(&entry.id)).collect()
}

fn wave_name(wave: i32) -> String {
    if wave == LAST_WAVE { "the last wave".into() } else { format!("wave {wave}") }
}

/// Notes on the app as a whole.
fn advice(view: &AppView, state: State) -> Vec<String> {
    let (app, record, mut notes) = (view.app, &view.app.record, Vec::new());
    let entries = || record.current.iter().flat_map(|content| &content.entries);
    if state == State::Healthy {
        let runs = |entry: &Entry| WORKLOADS.contains(&entry.id.kind.kind()) || !is_builtin(&entry.id.kind);
        if app.settings().expect.is_empty()
            && entries().any(|it| it.id.is(GroupKind::JOB) && it.hook().is_none())
            && !entries().any(runs)
        {
            notes.push(
                "it runs nothing but a Job; list what that should make under `expect`, so that it is checked".into(),
            );
        }
        let unknown: Vec<_> =
            app.settings().named_kinds().filter(|kind| view.world.catalog.named(kind).is_none()).collect();
        notes.extend(
            (!unknown.is_empty()).then(|| format!("its spec names the kind {}, which is not served", list(unknown))),
        );
    }
    if state == State::Blocked {
        let is_crd_applied = |(id, item): &(&ObjectId, &Item)| {
            let is_current = || entries().any(|entry| entry.id == **id && Some(entry.digest) == item.applied);
            id.kind.is_foundation() && item.applied.is_some() && item.kept.is_none() && !is_current()
        };
        let applied: Vec<_> = record.inventory.iter().filter(is_crd_applied).map(|(id, _)| id.spoken()).collect();
        notes.extend((!applied.is_empty()).then(|| format!("already laid for it: {}", list(applied))));
        notes.extend(record.rollback.as_ref().map(|rollback| {
            let (to, name) = (short_revision(&rollback.to.revision), &app.name);
            format!("this keeps it from being rolled back to {to}; `trueup resume {name}` gives that up")
        }));
    } else if let Desired::Faulty(problem, _) = &app.desired {
        notes.push(format!("in git it is faulty ({}): {}", problem.reason, problem.sentence()));
    }
    notes.extend(record.untried.iter().filter(|_| record.waiting.is_none() && record.rollback.is_none()).cloned());
    if record.was_damaged {
        notes.push("its record was damaged and begun afresh, so its earlier history is lost".into());
    }
    let warnings =
        record.warnings.iter().flat_map(|(id, all)| all.iter().map(move |text| format!("{}: {text}", id.spoken())));
    notes.extend(warnings.chain(record.current.iter().flat_map(|content| content.warnings.clone())).take(MAX_NOTES));
    notes
}

/// Each object's health, and the app's sources and history.
pub fn detail(view: &AppView) -> AppDetail {
    let (world, record, mut health) = (view.world, &view.app.record, Assessment::default());
    let Some(content) = &record.current else {
        return AppDetail {
            resources: Vec::new(),
            sources: Vec::new(),
            history: Vec::new(),
            requests: world.requests(view.app),
        };
    };
    assess_content(view, content, &mut health);
    let own = content.lasting().filter(|(_, entry)| entry.role != Role::Implied).map(|(_, entry)| entry.id.clone());
    let expected = record.settings.expect.iter().filter_map(|expected| world.expected_id(&record.settings, expected));
    let unopened = content.entries.iter().filter(|entry| record.awaits_wave(entry));
    let unopened: HashMap<&ObjectId, i32> = unopened.map(|entry| (&entry.id, entry.marks.wave)).collect();
    let resource = |id: ObjectId| {
        let live = world.live.get(&id).or_else(|| world.live.expected.get(&id)?.as_ref());
        let has_succeeded = record.inventory.get(&id).is_some_and(|item| item.outcome == Some(Outcome::Succeeded));
        let (health, message) = match (health.concerns.iter().find(|it| it.problem.object.as_ref() == Some(&id)), live)
        {
            (Some(it), _) => (
                if it.is_failing { Health::Failed } else { Health::Progressing },
                view.masked(it.problem.clone()).message,
            ),
            _ if let Some(wave) = unopened.get(&id) => (Health::Progressing, format!("it is in {}", wave_name(*wave))),
            _ if has_succeeded => (Health::Healthy, "it has finished".into()),
            (None, Some(live)) if live.verdict.holds_app_back() => (Health::Healthy, String::new()),
            (None, Some(live)) => (live.verdict.health, one_line(&live.verdict.message, 200)),
            (None, None) => (Health::Unknown, String::new()),
        };
        ObjectReport { object: id.to_string(), health, message }
    };
    AppDetail {
        resources: own.chain(expected).map(resource).collect(),
        sources: content.sources(),
        history: view.app.history(),
        requests: world.requests(view.app),
    }
}
