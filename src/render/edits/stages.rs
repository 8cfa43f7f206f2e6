//! Gives an app's objects the marks that the reconciler stages them by.

use std::collections::HashMap;

use serde_json::Value;
use trueup_core::manifest::stages::{Dialect, HOOK_POLICY, check_marks, prerequisites};
use trueup_core::manifest::{GroupKind, Json, ObjectId, annotation_pointer, set_pointer};
use trueup_core::record::{Entry, Hook, Role};
use trueup_core::spec::WarningCode;

use crate::render::pass::{Pass, Rendered};
use crate::source::{Outcome, render_failed};

pub fn mark(mut objects: Vec<Rendered>, pass: &mut Pass) -> Outcome<Vec<Rendered>> {
    let dialect = pass.spec.dialect;
    let ignored = objects.iter().filter(|_| dialect.is_none()).find_map(|Rendered { object, .. }| {
        Dialect::ALL.into_iter().find_map(|dialect| Some((object, dialect, dialect.mark_on(&object.body)?)))
    });
    if let Some((object, dialect, key)) = ignored {
        let (origin, kind, name, dialect) =
            (object.origin(), object.body.text("/kind"), object.body.name(), dialect.name());
        pass.warn(
            WarningCode::IgnoredMarks,
            format!("{origin}: {key} on the {kind} {name} is ignored; `dialect: {dialect}` obeys it"),
        );
    }
    objects.retain_mut(|it| dialect.is_none_or(|dialect| dialect.rewrite(&mut it.object.body)));
    for Rendered { object, .. } in &mut objects {
        check_marks(&object.body).map_err(|why| render_failed(format!("{}: {why}", object.origin())))?;
        replace_if_generated(&mut object.body);
    }
    order_post_hooks(&mut objects);
    Ok(without_namesakes(objects))
}

/// A hook that asks for a new name is a new object at each run.
fn replace_if_generated(body: &mut Value) {
    if let Some(mut hook) = Hook::own(body).filter(|_| body.has("/metadata/generateName")) {
        hook.policies.push("before-hook-creation".into());
        set_pointer(body, &annotation_pointer(HOOK_POLICY), hook.policies.join(",").into());
    }
}

/// A `post` hook that lasts goes out before the smoke tests. One that must follow them, or also runs at a failure, does
/// not last.
fn order_post_hooks(objects: &mut [Rendered]) {
    let post = |body: &Value| {
        Hook::own(body).filter(|hook| hook.has_event("post")).map(|hook| (hook.is_lasting(&GroupKind::of(body)), hook))
    };
    let tests = objects.iter().filter_map(|it| post(&it.object.body)).filter(|(lasts, _)| !lasts);
    let first_test = tests.map(|(_, hook)| hook.weight).min().unwrap_or(i64::MAX);
    for Rendered { object, .. } in objects {
        if post(&object.body)
            .is_some_and(|(lasts, hook)| lasts && (hook.weight > first_test || hook.has_event("failure")))
        {
            set_pointer(&mut object.body, &annotation_pointer(HOOK_POLICY), "before-hook-creation".into());
        }
    }
}

/// Charts give one name to hooks for different events, which a dialect may make one event. The last one wins, unless
/// the other is no hook.
fn without_namesakes(objects: Vec<Rendered>) -> Vec<Rendered> {
    let lasts = |body: &Value| Hook::own(body).is_none_or(|hook| hook.is_lasting(&GroupKind::of(body)));
    let clash = |one: &Value, other: &Value| match (Hook::own(one), Hook::own(other)) {
        (None, None) => false,
        (Some(one), Some(other)) if one.events.iter().any(|event| other.has_event(event)) => true,
        _ => lasts(one) && lasts(other),
    };
    let (mut places, mut kept) = (HashMap::<ObjectId, Vec<usize>>::new(), Vec::<Rendered>::new());
    for new in objects {
        let places = places.entry(ObjectId::of(&new.object.body)).or_default();
        match places.iter().copied().find(|place| clash(&kept[*place].object.body, &new.object.body)) {
            Some(place) if Hook::own(&kept[place].object.body).is_some() => kept[place] = new,
            Some(_) => {}
            None => {
                places.push(kept.len());
                kept.push(new);
            }
        }
    }
    kept
}

/// Notes in each `pre` hook's entry what must exist before it.
pub fn note_prerequisites(entries: &mut [Entry], bodies: &[Value], id_of: impl Fn(&Value) -> ObjectId) {
    for (entry, body) in entries.iter_mut().zip(bodies) {
        if let Role::Hook(hook) = &mut entry.role
            && hook.is_own
            && hook.has_event("pre")
        {
            let objects = prerequisites(body, bodies).into_iter();
            hook.prerequisites = objects
                .filter(|it| Hook::own(it).is_none_or(|hook| hook.is_lasting(&GroupKind::of(it))))
                .map(&id_of)
                .collect();
        }
    }
}
