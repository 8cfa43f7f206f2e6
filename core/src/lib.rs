//! trueup's decisions, with no I/O and no clock. `docs/architecture.md` describes the modules.

pub mod api;
pub mod deletion;
pub mod health;
pub mod inspect;
pub mod manifest;
pub mod reconcile;
pub mod record;
pub mod spec;
pub mod status;
pub mod step;
pub mod store;
pub mod time;

/// Property tests try the same cases at every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
