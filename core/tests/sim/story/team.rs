//! Weaves a team's apps, and trouble with its repository, into a story.

use fastrand::Rng;

use super::action::Action;
use super::action::words::*;

const APPS: [(&str, &str); 3] = [
    ("team.a", "ConfigMap/default/team-a"),
    ("team.b", "ConfigMap/default/team-b"),
    ("team.c", "ConfigMap/default/team-c"),
];

fn put((app, object): (&'static str, &'static str), value: u8) -> Vec<Action> {
    vec![Git(A, Put(app, object, value, Plain)), Git(A, Set(app, Team))]
}

pub fn add_team(story: &mut Vec<Action>, rng: &mut Rng) {
    for _ in 0..rng.usize(2..6) {
        let (seconds, index) = ([8, 30, 70][rng.usize(..3)], rng.usize(..APPS.len()));
        let away = Inject(A, TeamAway(rng.u8(..3), seconds));
        let actions = match rng.u8(..8) {
            0..2 => vec![away],
            2..4 => vec![away, Inject(A, Crash(1))],
            4 => [vec![Inject(A, TeamSlow(seconds))], put(APPS[index], rng.u8(2..5))].concat(),
            5 => put(APPS[index], rng.u8(2..5)),
            // The last app stays, so that the team never loses all of them.
            6 => vec![Git(A, Remove(APPS[index % 2].0))],
            _ => vec![Git(A, Set(APPS[index].0, Broken(rng.bool())))],
        };
        let waits: Vec<usize> = (0..story.len()).filter(|at| matches!(story[*at], Wait(_))).collect();
        let at = waits[rng.usize(..waits.len())] + 1;
        story.splice(at..at, actions.into_iter().chain([Wait(rng.u64(..5000))]));
    }
    story.splice(1..1, APPS.into_iter().flat_map(|app| put(app, 1)));
}
