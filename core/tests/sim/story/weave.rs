//! Weaves stages and gates into a story.

use fastrand::Rng;

use super::action::Action;
use super::words::*;

pub fn add_stages(story: &mut Vec<Action>, rng: &mut Rng) {
    let has_own_hooks = rng.u8(..4) > 0;
    let mark = |action: Action| match action {
        Git(site, Put(app, object, ..)) if rng.bool() => vec![action, Git(site, Wave(app, object, rng.i8(-1..3)))],
        Git(site, PutHook(app, ..)) if has_own_hooks => vec![action, Git(site, Set(app, OwnHooks))],
        _ => vec![action],
    };
    *story = story.drain(..).flat_map(mark).collect();
}

pub fn add_gates(story: &mut Vec<Action>, rng: &mut Rng, apps: &[&'static str]) {
    let gates = [Approval, Approval, Approval, OddMinutes, AfterStaging, Open];
    let gate = |rng: &mut Rng| gates[rng.usize(..gates.len())];
    let chosen: Vec<_> = apps.iter().map(|app| (*app, gate(rng))).collect();
    // Most installs meet no gate, so that later changes have something live to leave alone.
    let (mut woven, mut is_gated) = (Vec::new(), rng.u8(..4) == 0);
    for action in story.drain(..) {
        woven.push(action);
        let (app, gate_of) = (apps[rng.usize(..apps.len())], |app| chosen.iter().find(|it| it.0 == app));
        match action {
            Git(A, Put(app, ..)) if is_gated => woven.extend(gate_of(app).map(|it| Git(A, Set(app, Gated(it.1))))),
            Wait(_) if !std::mem::replace(&mut is_gated, true) => {
                woven.extend(chosen.iter().map(|(app, gate)| Git(A, Set(app, Gated(*gate)))));
                woven.push(Wait(rng.u64(..5000)));
            }
            Wait(_) if rng.bool() => {
                woven.push(match rng.u8(..12) {
                    0..6 => Trueup(A, Approve(app)),
                    6 => Trueup(A, Hold(app)),
                    7 => Trueup(A, Unhold(app)),
                    8 => Trueup(A, HoldAll),
                    9 => Trueup(A, UnholdAll),
                    10 => Inject(A, Crash(1)),
                    _ => Git(A, Set(app, Gated(gate(rng)))),
                });
                let longest = [20, 300, 5000][rng.usize(..3)];
                woven.push(Wait(rng.u64(..longest)));
            }
            _ => {}
        }
    }
    *story = woven;
}
