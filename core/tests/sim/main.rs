//! The simulator: real reconcilers against a model of the API server, through commits and faults that a seed decides.
//!
//! | Variable | Does |
//! |---|---|
//! | `SEEDS` | How many schedules to run. The default is 300 |
//! | `FIRST_SEED` | Where to start. The default is 0 |
//! | `SIM_LOG` | If set, prints the log of each story that fails, or of the only seed |

mod api_server;
mod driver;
mod git;
mod oracle;
mod rules;
mod stories;
mod story;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use driver::{run, run_aloud};
use oracle::Invariant;
use story::{Action, as_test, generate, shrink};

fn number(variable: &str, default: u64) -> u64 {
    let given = std::env::var(variable).ok().filter(|text| !text.is_empty());
    given.map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

/// The seeds that fail, by the invariant that they break.
fn search(seeds: Range<u64>) -> BTreeMap<Invariant, Vec<u64>> {
    let (next, failures) = (AtomicU64::new(seeds.start), Mutex::new(BTreeMap::<_, Vec<_>>::new()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed)) {
            if let Err(violation) = run(seed, &generate(seed), false).verdict {
                failures.lock().unwrap().entry(violation.invariant).or_default().push(seed);
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let mut failures = failures.into_inner().unwrap();
    failures.values_mut().for_each(|seeds| seeds.sort());
    failures
}

fn print_shrunk(seed: u64, invariant: Invariant) {
    let fails = |story: &[Action]| run(seed, story, false).verdict.is_err_and(|it| it.invariant == invariant);
    let story = shrink(generate(seed), fails);
    let violation = run_aloud(seed, &story).verdict.expect_err("the seed does not fail twice alike");
    println!("// {}\n{}\n", violation.message, as_test(seed, &story));
}

#[test]
fn no_schedule_breaks_an_invariant() {
    let (first, count, began) = (number("FIRST_SEED", 0), number("SEEDS", 300), std::time::Instant::now());
    let failures = search(first..first + count);
    println!("{count} schedules from the seed {first} took {:.1?}\n", began.elapsed());
    if count == 1 && failures.is_empty() {
        println!("{} events", run_aloud(first, &generate(first)).events);
    }
    for (invariant, seeds) in &failures {
        println!("// {invariant:?}: {} seeds, first {:?}", seeds.len(), &seeds[..seeds.len().min(8)]);
        print_shrunk(seeds[0], *invariant);
    }
    assert!(failures.is_empty(), "{} schedules break an invariant", failures.values().map(Vec::len).sum::<usize>());
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| run(seed, &generate(seed), true).log);
        let difference = first.iter().zip(&second).find(|(one, other)| one != other);
        assert!(difference.is_none() && first.len() == second.len(), "the seed {seed} differs at {difference:?}");
    }
}
