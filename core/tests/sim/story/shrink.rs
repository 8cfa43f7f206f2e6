//! Makes a failing story as short as it can be, and prints it as a test.

use super::action::{Action, Edit, Quirk};

/// Plainer actions that may do the same harm.
fn simpler(action: Action) -> Vec<Action> {
    match action {
        Action::Wait(time) if time % 1000 != 0 => {
            [15_000, time.next_multiple_of(1000), time / 1000 * 1000].map(Action::Wait).into()
        }
        Action::Git(site, Edit::Put(app, object, value, quirk)) if quirk != Quirk::Plain => {
            vec![Action::Git(site, Edit::Put(app, object, value, Quirk::Plain))]
        }
        Action::Git(site, Edit::PutHook(app, object, hook, quirk)) if quirk != Quirk::Plain => {
            vec![Action::Git(site, Edit::PutHook(app, object, hook, Quirk::Plain))]
        }
        _ => Vec::new(),
    }
}

pub fn shrink(mut story: Vec<Action>, fails: impl Fn(&[Action]) -> bool) -> Vec<Action> {
    loop {
        let before = story.clone();
        for length in [8, 4, 2, 1] {
            for start in (0..story.len()).rev() {
                let Some(rest) = story.get(start + length..) else { continue };
                let shorter = [&story[..start], rest].concat();
                if fails(&shorter) {
                    story = shorter;
                }
            }
        }
        for index in 0..story.len() {
            let with = |action| [&story[..index], &[action], &story[index + 1..]].concat();
            if let Some(plainer) = simpler(story[index]).into_iter().map(with).find(|it| fails(it)) {
                story = plainer;
            }
        }
        if story == before {
            return story;
        }
    }
}

pub fn as_test(seed: u64, story: &[Action]) -> String {
    let lines: String = story.iter().map(|action| format!("        {action:?},\n")).collect();
    format!("#[test]\nfn seed_{seed}() {{\n    check({seed}, &[\n{lines}    ]);\n}}")
}
