//! Time as the caller tells it. The core never reads a clock.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;

/// Monotonic time, counted from any fixed start. Delays use it, so that a change of the wall clock cannot stretch them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub Duration);

impl Instant {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Now {
    /// For times that are stored, or compared with the API server's.
    pub wall: Timestamp,
    pub monotonic: Instant,
}

impl Now {
    /// When the wall clock will show `time`, or now if it already has.
    pub fn instant_of(self, time: Timestamp) -> Instant {
        self.monotonic + Duration::try_from(time.duration_since(self.wall)).unwrap_or_default()
    }
}

/// A delay that starts at `first` and doubles with each further failure.
pub fn backoff(first: Duration, failures: u32, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(longest)
}
