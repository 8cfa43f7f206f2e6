//! Scores the rules against labelled objects. With `TRUEUP_SHOW_MISSES` set, each miss is printed.

use std::collections::BTreeMap;

use serde_json::Value;

use super::*;

/// In percent.
#[derive(Debug)]
struct Score {
    /// Of the unhealthy objects.
    called_healthy: f64,
    /// Of the unhealthy objects, those that would not hold their app back.
    let_through: f64,
    /// Of the healthy ones.
    recognised: f64,
    held_back: f64,
}

fn read_cases(path: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap();
    let cases = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    cases.filter(|case| ["Healthy", "Progressing", "Degraded"].contains(&case.text("/expect"))).collect()
}

/// Cases with the same value at `unit` count once between them. With None, each case counts.
fn score(name: &str, cases: &[Value], unit: Option<&str>, judge: impl Fn(&Value) -> Verdict) -> Score {
    let mut units = BTreeMap::<(bool, String), Vec<Verdict>>::new();
    for (index, case) in cases.iter().enumerate() {
        let (verdict, is_healthy) = (judge(&case["object"]), case["expect"] == "Healthy");
        let is_right = if is_healthy { verdict.health == Health::Healthy } else { verdict.holds_app_back() };
        if !is_right && std::env::var_os("TRUEUP_SHOW_MISSES").is_some() {
            println!(
                "{name}: {index} {} is {}, not {:?}: {}",
                case["kind"], case["expect"], verdict.health, verdict.message
            );
        }
        let unit = unit.map_or(index.to_string(), |pointer| case.text(pointer).into());
        units.entry((is_healthy, unit)).or_default().push(verdict);
    }
    let share = |of_healthy: bool, holds: fn(&Verdict) -> bool| {
        let of_unit = |all: &Vec<Verdict>| all.iter().filter(|it| holds(it)).count() as f64 / all.len() as f64;
        let shares: Vec<f64> =
            units.iter().filter(|(key, _)| key.0 == of_healthy).map(|(_, all)| of_unit(all)).collect();
        100.0 * shares.iter().sum::<f64>() / shares.len() as f64
    };
    let score = Score {
        called_healthy: share(false, |it| it.health == Health::Healthy),
        let_through: share(false, |it| !it.holds_app_back()),
        recognised: share(true, |it| it.health == Health::Healthy),
        held_back: share(true, Verdict::holds_app_back),
    };
    println!("{name}: {score:.1?}");
    score
}

fn by_signals(object: &Value) -> Verdict {
    general::judge(object, StatusHint::Unlikely)
}

/// These sets estimate how kinds that trueup has never met are judged, so do not tune the rules on them.
#[test]
fn model_labelled_objects_are_judged_within_the_targets() {
    for name in ["from-memory", "from-source"] {
        let cases = read_cases(&format!("{}/tests/health/{name}.jsonl", env!("CARGO_MANIFEST_DIR")));
        let score = score(name, &cases, Some("/group"), by_signals);
        assert!(score.called_healthy <= 3.0 && score.let_through <= 10.0 && score.recognised >= 85.0, "{score:?}");
    }
}

#[test]
#[ignore = "needs TRUEUP_DATA"]
fn labelled_objects_are_judged_within_the_targets() {
    let by_all_rules = |object: &Value| judge(object, None, StatusHint::Unlikely);
    let cases = read_cases(&(std::env::var("TRUEUP_DATA").unwrap() + "/health/cases.jsonl"));
    let all = score("all rules", &cases, None, by_all_rules);
    let custom: Vec<Value> = cases.into_iter().filter(|case| !is_builtin(&GroupKind::of(&case["object"]))).collect();
    let general = score("general signals", &custom, None, by_signals);
    assert!(all.called_healthy <= 2.0 && all.recognised >= 90.0, "{all:?}");
    assert!(general.called_healthy <= 6.0 && general.recognised >= 75.0, "{general:?}");
    assert!(general.let_through <= 25.0 && general.held_back <= 10.0, "{general:?}");
}
