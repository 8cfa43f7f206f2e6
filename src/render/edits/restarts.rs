//! `restartOnChange`, and the note that an app without it gets.

use ring::rand::{SystemRandom, generate};
use serde_json::Value;
use trueup_core::manifest::stages::{Reader, readers};
use trueup_core::manifest::{Digest, Json, ObjectId, set_pointer};
use trueup_core::record::{Content, Entry, Restarts, Role};
use trueup_core::spec::WarningCode;
use trueup_core::status::list;

use crate::render::pass::Pass;
use crate::source::{Outcome, render_failed};

const MARK: &str = "/spec/template/metadata/annotations/trueup~1config";

/// What the app's pods were last given.
fn recorded<'a>(pass: &Pass<'a>) -> Option<&'a Content> {
    pass.earlier.iter().find(|it| it.is_recorded).map(|it| &*it.content)
}

fn objects_of(content: Option<&Content>, pass: &Pass) -> Outcome<Vec<Value>> {
    let Some((content, live)) = content.zip(pass.renderer.facts.live.as_ref()) else { return Ok(Vec::new()) };
    let manifests = live.manifests(&content.manifests).map_err(render_failed)?;
    Ok(manifests.iter().flat_map(|it| it.all()).collect())
}

/// Pods that are restarted before their configuration has changed would keep the old one.
fn check_order(bodies: &[Value], workload: &ObjectId, reader: &Reader) -> Outcome<()> {
    let wave = |body: &Value| Entry::new(body, Role::of(body, false)).wave();
    let own = wave(&bodies[reader.index]);
    let is_late = |body: &&Value| reader.reads.contains_key(&ObjectId::of(body)) && wave(body) > own;
    let Some(late) = bodies.iter().find(is_late) else { return Ok(()) };
    let (workload, late) = (workload.spoken(), ObjectId::of(late).spoken());
    let message =
        format!("`restartOnChange` would restart {workload} before {late} has changed, as that is in a later wave");
    Err(render_failed(message).with_hint("put it into the workload's wave, or an earlier one"))
}

/// Marks the pod template of each workload whose configuration is not what it was at first.
pub fn mark(bodies: &mut [Value], pass: &Pass) -> Outcome<Box<Restarts>> {
    let readers_now = readers(bodies);
    // A renamed app goes on with the marks of the app that had its workloads.
    let known = || pass.earlier.iter().filter_map(|it| it.content.restarts.as_ref());
    let theirs = known().find(|it| it.baselines.keys().any(|id| readers_now.contains_key(id)));
    let mut restarts = match theirs.or(known().next()).cloned() {
        Some(restarts) => restarts,
        None => {
            let random = generate::<[u8; 16]>(&SystemRandom::new());
            let salt =
                Digest::of_bytes(&random.map_err(|_| render_failed("the system gives no random bytes"))?.expose());
            let earlier = readers(&objects_of(recorded(pass), pass)?);
            Box::new(Restarts { salt, baselines: earlier.into_iter().map(|(id, it)| (id, it.digest())).collect() })
        }
    };
    restarts.baselines.retain(|id, _| readers_now.contains_key(id));
    for (id, reader) in readers_now {
        check_order(bodies, &id, &reader)?;
        let digest = reader.digest();
        if *restarts.baselines.entry(id).or_insert(digest) != digest {
            set_pointer(&mut bodies[reader.index], MARK, Digest::of(&(restarts.salt, digest)).to_string().into());
        }
    }
    Ok(restarts)
}

/// Warns of workloads whose configuration this render changes, and whose pods it does not replace.
pub fn warn_of_stale_pods(bodies: &[Value], pass: &mut Pass) -> Outcome<()> {
    let Some(earlier) = recorded(pass) else { return Ok(()) };
    let mut now = readers(bodies);
    // Stakater's Reloader restarts those.
    now.retain(|_, it| !bodies[it.index].members("/metadata/annotations").any(|(key, _)| key.contains("reloader.")));
    let has_changed = |body: &Value| {
        let id = ObjectId::of(body);
        now.values().any(|reader| reader.reads.contains_key(&id))
            && earlier.entries.iter().any(|entry| entry.id == id && entry.digest != Digest::of(body))
    };
    if !bodies.iter().any(has_changed) {
        return Ok(());
    }
    let before = readers(&objects_of(Some(earlier), pass)?);
    for (id, new) in now {
        let Some(old) = before.get(&id).filter(|old| old.template == new.template) else { continue };
        let changed = new.reads.iter().filter(|(id, data)| old.reads.get(id).is_some_and(|old| old != *data));
        let (workload, changed) = (id.spoken(), list(changed.map(|(id, _)| id.spoken())));
        if !changed.is_empty() {
            pass.warn(WarningCode::StalePods, format!(
                "the pods of {workload} still run with the old values of {changed}, unless restarted since; `restartOnChange: true` rolls them at each change"
            ));
        }
    }
    Ok(())
}
