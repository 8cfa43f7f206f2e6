use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(150);

/// Polls until `probe` gives `Ok`. Its last `Err` explains a failure.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Result<T, String>) -> T {
    poll(PATIENCE, what, probe)
}

#[track_caller]
pub fn until(what: &str, holds: impl FnMut() -> bool) {
    within(PATIENCE, what, holds);
}

/// [`until`], for tests in which the time is part of the promise.
#[track_caller]
pub fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    poll(limit, what, || holds().then_some(()).ok_or_else(String::new));
}

#[track_caller]
fn poll<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(found) => return found,
            Err(seen) => assert!(start.elapsed() < limit, "gave up waiting until {what}\n{seen}"),
        }
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1)));
    }
}
